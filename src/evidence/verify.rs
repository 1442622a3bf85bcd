//! Opens a record and recomputes all that can be recomputed.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;
use serde_json::value::RawValue;

use super::canonical::StoredRecord;
use super::rows_on_disk::{self, RowsOnDisk};
use super::signature::Signed;
use super::{
    AdaptiveFigures, Classes, EarlierRuns, Evidence, FORMAT, Figures, Record, RecordSummary,
    RunHistory, Score, Variants, file_at, from_journal, judge,
};
use crate::base::stats::Rate;
use crate::base::text::quoted;
use crate::base::{Diagnostic, ErrorKind, Result, Source, json};
use crate::evidence::journal;
use crate::model::{Cause, Outcome, Rules, Verdict};

/// How far a stated bound may be from ours, for builds whose arithmetic differs in the last places.
const TOLERANCE: f64 = 1e-7;

/// A record's file, as it was found.
pub struct CheckedRecord {
    pub sha256: String,
    pub signed: Signed,
    /// `None` if it was altered past reading.
    pub record: Option<Record>,
    /// Each way in which it does not hold together. None, if it is sound.
    pub problems: Vec<String>,
    /// Its journal lies beside it, and was compared.
    pub with_journal: bool,
}

/// Reads the file and checks it. An error means that it is no record at all.
pub fn check(path: &Path) -> Result<CheckedRecord> {
    let path = file_at(path);
    let (source, rows) = rows_on_disk::read(&path).map_err(|error| {
        let history = RunHistory::read(&path.with_file_name("")).ok();
        let Some(newest) = history.and_then(|mut history| history.records.pop()) else {
            return error;
        };
        error.help(format!("name one run; the newest is `{}`", newest.path.display()))
    })?;
    check_source(source, rows, Some(&path.with_file_name(journal::FILE)))
}

/// Compares it with `journal`, if that is there.
pub(super) fn check_source(
    source: Source,
    rows: Option<RowsOnDisk>,
    journal: Option<&Path>,
) -> Result<CheckedRecord> {
    let path = source.path.clone();
    let not_a_record = |cause: Diagnostic| cause.help("this is not an evidence record");
    // serde would also take the three values as a list, which no other reader would.
    if source.text.trim_start().starts_with('[') {
        return Err(not_a_record(diagnostic!("`{}` is a list", path.display())));
    }
    let Evidence { record, sha256, signatures } = source.whole_json().map_err(not_a_record)?;
    let (stored, mut problems) = (StoredRecord::of(record).with_rows(rows.as_ref()), Vec::new());
    match stored.digest() {
        Ok(digest) if digest == sha256 => {}
        Ok(_) => problems.push("the digest does not match the record".to_owned()),
        Err(number) => problems.push(format!("the number {number} cannot stand in a record")),
    }
    let (signed, forged) = Signed::check(&stored, signatures, "record")?;
    let journal = journal.filter(|journal| journal.is_file());
    let mut made = journal.map(|journal| from_journal::record(journal).ok());
    let expected = made.iter_mut().flatten().next().map(|made| std::mem::take(&mut made.cases));
    let (record, head) = (stored.record(expected.unwrap_or_default()), stored.into_head());
    let has_its_rows = matches!(record, Ok((_, true)));
    drop(source);
    let record = match (head.get("format").and_then(Value::as_u64), record) {
        (Some(format), _) if format > u64::from(FORMAT) && problems.is_empty() => {
            let error = diagnostic!("record format {format} is unknown to this evalctl");
            return Err(error.help("check it with a later release"));
        }
        _ if problems.is_empty() && head["rules"].as_u64() > Some(Rules::CURRENT.0.into()) => {
            return Err(Rules::unknown(&head["rules"]));
        }
        (_, Ok((record, _))) if record.format == FORMAT => Some(record),
        _ if !problems.is_empty() && head.get("verdict").is_some() => None,
        (_, found) => {
            let cause =
                found.err().map_or("unknown format".into(), |e| json::explain(&e).to_string());
            return Err(not_a_record(diagnostic!("`{}`: {cause}", path.display())));
        }
    };
    if let Some(record) = &record {
        problems.extend(against_rows(record, &head));
        problems.extend(made.and_then(|made| against_journal(record, made, has_its_rows)));
    }
    problems.extend(forged);
    Ok(CheckedRecord { sha256, signed, record, problems, with_journal: journal.is_some() })
}

impl CheckedRecord {
    /// For commands that go on to rely on the record.
    pub fn require_intact(self, path: &Path) -> Result<Self> {
        if self.problems.is_empty() {
            return Ok(self);
        }
        Err(altered(path, &self.problems))
    }
}

pub(super) fn altered(path: &Path, problems: &[String]) -> Diagnostic {
    diagnostic!("`{}` has been altered: {}", path.display(), problems.join("; "))
        .of_kind(ErrorKind::Altered)
}

/// A record that must be sound.
pub fn open(path: &Path) -> Result<Evidence> {
    let CheckedRecord { sha256, signed, record, .. } = check(path)?.require_intact(path)?;
    let record = record.ok_or_else(|| diagnostic!("`{}` is not a record", path.display()))?;
    Ok(Evidence { record, sha256, signatures: signed.signatures })
}

pub(super) fn digest_holds(path: &Path) -> bool {
    let holds = |(source, rows): (Source, Option<RowsOnDisk>)| {
        let evidence: Evidence<&RawValue> = source.whole_json()?;
        Ok(StoredRecord::of(evidence.record).with_rows(rows.as_ref()).digest()
            == Ok(evidence.sha256))
    };
    rows_on_disk::read(path).and_then(holds).unwrap_or(false)
}

/// Asks something of a record that still lies among its other revisions.
fn with_history<T>(
    path: &Path,
    ask: impl FnOnce(&RunHistory, &RecordSummary) -> Option<T>,
) -> Option<T> {
    let path = file_at(path).canonicalize().ok()?;
    let folder = path.parent()?.parent()?;
    let history = RunHistory::read(folder).ok()?;
    let is_it =
        |summary: &&RecordSummary| summary.path == path && folder.ends_with(&*summary.suite);
    ask(&history, history.records.iter().find(is_it)?)
}

/// What is wrong with the revisions before a record.
pub fn chain_breaks(path: &Path) -> Vec<String> {
    with_history(path, |history, summary| Some(history.breaks(summary, usize::MAX)))
        .unwrap_or_default()
}

/// The control's latest revision and its verdict, if this record is not that.
pub fn superseded(path: &Path) -> Option<(u32, Verdict)> {
    with_history(path, |history, summary| {
        let latest = history
            .of(&summary.control.id)
            .next_back()
            .filter(|it| it.revision > summary.revision)?;
        Some((latest.revision, latest.verdict))
    })
}

/// A run that found a breach which this pass does not answer for.
pub fn contradicted(record: &Record, path: &Path) -> Option<String> {
    with_history(path, |history, summary| {
        let others = EarlierRuns::of(history, &record.control);
        let runs = others.contradicting(record, &summary.path).into_iter();
        runs.map(|run| run.to_string()).find(|_| record.verdict == Verdict::Pass)
    })
}

fn against_rows(record: &Record, stated: &Value) -> Vec<String> {
    let mut ids = HashSet::new();
    for row in &record.cases {
        let kind = row.case.kind;
        let possible =
            [Outcome::of(kind, true), Outcome::of(kind, false), Outcome::Error, Outcome::Vacuous];
        let worst =
            [row.trials.keys().max(), row.attempts.iter().map(|(_, outcome)| outcome).max()];
        let agrees = worst.into_iter().flatten().all(|worst| *worst == row.outcome);
        let is_withheld = row.doubts.iter().any(|doubt| record.gate.withholds(doubt));
        let agrees = agrees
            && (is_withheld || row.cause != Some(Cause::Unproved))
            && row.first.is_none_or(|first| possible[..2].contains(&first));
        if !ids.insert(&row.case.id) || !possible.contains(&row.outcome) || !agrees {
            return vec![format!("the row of `{}` is repeated or contradicts itself", row.case.id)];
        }
    }
    let figures = Figures::of(&record.cases, &record.gate, record.rules);
    let ours = serde_json::json!(figures);
    let wrong = json::fields_of(&ours).filter(|(key, ours)| !agree(ours, &stated[key]));
    let mut wrong: Vec<&str> = wrong.map(|(key, _)| key).collect();
    let generated = record.generated.as_ref();
    let generated = generated.map(|it| it.recounted(&record.cases, &record.gate, record.rules));
    let is_its_own_score = |stated: &Score| *stated == Score::of(stated.mutants.clone());
    let derived = [
        ("class", record.class.iter().all(|stated| *stated == Classes::of(record))),
        ("doubts", record.doubts == judge::doubts(record)),
        (
            "generated",
            generated.iter().all(|ours| agree(&serde_json::json!(ours), &stated["generated"])),
        ),
        ("variants", record.variants == Variants::of(&record.cases)),
        ("adaptive", agree(&serde_json::json!(AdaptiveFigures::of(record)), &stated["adaptive"])),
        ("mutation", record.mutation.iter().all(is_its_own_score)),
    ];
    wrong.extend(derived.into_iter().filter(|(_, follows)| !follows).map(|(key, _)| key));
    let mut problems = Vec::new();
    if !wrong.is_empty() {
        problems.push(format!("the figures in {} do not follow from the cases", quoted(wrong)));
    }
    let (verdict, _) = judge::verdict(record, &figures);
    if verdict != record.verdict {
        problems
            .push(format!("the record says `{}`, but its cases give `{verdict}`", record.verdict));
    } else if record.reasons.is_empty() != (verdict == Verdict::Pass) {
        problems.push("the reasons do not fit the verdict".to_owned());
    }
    problems
}

fn agree(ours: &Value, stated: &Value) -> bool {
    match (ours, stated) {
        (Value::String(a), Value::String(b)) => match (a.parse::<Rate>(), b.parse::<Rate>()) {
            (Ok(a), Ok(b)) => (a.get() - b.get()).abs() <= TOLERANCE,
            _ => a == b,
        },
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agree(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.iter().all(|(key, a)| b.get(key).is_some_and(|b| agree(a, b)))
        }
        _ => ours == stated,
    }
}

/// `made` is the record that the journal gives, if it gives one.
fn against_journal(record: &Record, made: Option<Record>, has_its_rows: bool) -> Option<String> {
    let problem = match made {
        Some(made) if made.run.journal_sha256 == record.run.journal_sha256 => {
            // The wording of the rest may differ between releases.
            let facts = |r: &Record| {
                let identity = (&r.suite, &r.tester, r.revision, &r.previous, &r.date, &r.finding);
                let tested = (r.rules, &r.control, r.gate, &r.run, &r.provenance, &r.lineage);
                let results = (r.verdict, &r.measures, &r.mutation, r.warnings.len());
                let drawn = r.generated.as_ref().map(|it| {
                    (&it.draws, &it.clauses, &it.tools, it.shapes, it.probes, it.not_drawn)
                });
                let further = (r.shapes, &r.earlier_breaches, drawn, &r.search, r.latency);
                serde_json::json!([identity, tested, results, further])
            };
            if has_its_rows && facts(&made) == facts(record) {
                return None;
            }
            "does not match the record"
        }
        _ => "is not the journal that the record was made from",
    };
    Some(format!("`{}` beside it {problem}", journal::FILE))
}
