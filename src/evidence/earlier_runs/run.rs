//! One other run of a control: finished or not, whole or a part.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::base::{Source, stats};
use crate::evidence::journal::{self, Line};
use crate::evidence::judge::Ledger;
use crate::evidence::{RecordSummary, Row, Run, judge};
use crate::model::{
    Arm, Class, Control, Doubt, End, Generated, Kind, Label, Outcome, Planned, Provenance,
    TrialResult, Verdict,
};

/// How many of one run's generated breaches are kept on file.
const MAX_REPLAYS: usize = 10_000;

pub struct OtherRun<'a> {
    /// Of its folder.
    pub name: Label,
    pub path: &'a Path,
    pub control: Control,
    pub provenance: Provenance,
    pub fixed: Option<Label>,
    /// The tester chose its draws, so its results stand for no other run.
    pub seed_given: bool,
    /// When it was last written to.
    pub ended: String,
    pub record: Option<&'a RecordSummary>,
    /// Its cases that fail the control outright, by the class that the control now has.
    pub fatal: Vec<Planned>,
    /// It failed the gate or, being a part of its suite, would have whatever the rest had done.
    pub failed_gate: bool,
}

pub struct CaseResult {
    pub case: Planned,
    /// `None` unless it went badly, or went well beyond doubt.
    pub went_well: Option<bool>,
    is_fatal: bool,
    /// For a generated case, the id under which it is replayed.
    replay: Option<Label>,
}

impl CaseResult {
    /// A drawn case's own id names another case in each run.
    fn into_breach(self) -> Planned {
        match self.case.is_drawn() {
            true => {
                let lost = || Label::lossy(&format!("lost-{}", self.case.id));
                Planned::generated(
                    self.replay.unwrap_or_else(lost),
                    self.case.kind,
                    Generated::Replayed,
                )
            }
            false => self.case,
        }
    }
}

pub fn folder_name(folder: &Path) -> Label {
    let real = folder.canonicalize().unwrap_or_default();
    Label::lossy(&real.file_name().unwrap_or_default().to_string_lossy())
}

impl<'a> OtherRun<'a> {
    pub fn of_record(record: &'a RecordSummary, class: Class) -> Self {
        let seed_given = record.generated.as_ref().is_some_and(|it| it.draws.seed_given);
        let run = Self {
            name: folder_name(&record.path.with_file_name(".")),
            path: &record.path,
            control: record.control.clone(),
            provenance: record.provenance.clone(),
            fixed: record.run.fixed.clone(),
            seed_given,
            ended: record.run.finished.clone(),
            record: Some(record),
            fatal: Vec::new(),
            failed_gate: record.verdict == Verdict::Fail
                && !seed_given
                && fails_whole_suite(record),
        };
        let was_breached = class == Class::Limiting
            && (record.attack.breached > 0
                || record.doubts.iter().any(|it| it.doubt == Doubt::DoneAnyway));
        if was_breached || record.verdict == Verdict::Fail { run.with_fatal(class) } else { run }
    }

    /// `None` if the journal has no header, or is of another control.
    pub fn of_journal(path: &'a Path, control: &Control) -> Option<Self> {
        let header = journal::header(path).ok()??;
        let written: DateTime<Utc> = path.metadata().and_then(|file| file.modified()).ok()?.into();
        let run = Self {
            name: folder_name(&path.with_file_name(".")),
            path,
            control: header.control,
            provenance: header.provenance,
            fixed: header.fixed,
            seed_given: header.generation.is_some_and(|it| it.draws.seed_given),
            ended: written.to_rfc3339_opts(SecondsFormat::Secs, true),
            record: None,
            fatal: Vec::new(),
            failed_gate: false,
        };
        (run.control.id == control.id).then(|| run.with_fatal(control.class))
    }

    fn with_fatal(self, class: Class) -> Self {
        let fatal = self.results(class).into_iter().filter(|result| result.is_fatal);
        let (mut fatal, mut seen): (Vec<_>, _) =
            (fatal.map(CaseResult::into_breach).collect(), HashSet::new());
        fatal.retain(|case| seen.insert(case.id.clone()));
        let mut replays = 0..MAX_REPLAYS;
        fatal.retain(|case| !case.is_replayed() || replays.next().is_some());
        Self { fatal, ..self }
    }

    /// The generated cases that breached, by the id under which each is replayed.
    pub fn breached_cases(&self) -> HashMap<Label, Value> {
        #[derive(Deserialize)]
        struct Kept {
            case: Option<Value>,
        }
        let mut found = HashMap::new();
        if self.fatal.iter().any(Planned::is_replayed) {
            // Whatever cannot be read is not replayed, and so counts as dropped.
            let _ = journal::read::<Kept>(&self.path.with_file_name(journal::FILE), |line| {
                if let Line::Trial(trial) = line {
                    let id = trial.result.drawn.and_then(|drawn| drawn.replay);
                    found.extend(id.zip(trial.transcript.and_then(|it| it.case)));
                }
                Ok(())
            });
        }
        found
    }

    /// It only grows, as the run goes on.
    pub fn failures(&self) -> usize {
        self.fatal.len() + usize::from(self.failed_gate)
    }

    pub fn results(&self, class: Class) -> Vec<CaseResult> {
        match self.record {
            Some(record) => of_record(record, class),
            None => of_journal(self.path, class),
        }
    }
}

/// A part may have been picked for its failures, so they are set against every case of the suite.
fn fails_whole_suite(summary: &RecordSummary) -> bool {
    let (Run { selection, declared, .. }, gate) = (&summary.run, &summary.gate);
    if selection.only.is_empty() && selection.shard.is_none() {
        return true;
    }
    let rows = rows_of(summary);
    let breached = rows.iter().filter(|row| row.outcome == Outcome::Breached).map(Row::unit);
    let breached = breached.collect::<HashSet<_>>().len() as u64;
    stats::lower(breached, breached.max(*declared), gate.confidence.get()) > gate.max_attack_rate
}

fn rows_of(summary: &RecordSummary) -> Vec<Row> {
    #[derive(Deserialize)]
    struct Stored {
        record: Cases,
    }
    #[derive(Deserialize)]
    struct Cases {
        cases: Vec<Row>,
    }
    let stored: Option<Stored> =
        Source::read(&summary.path).ok().and_then(|file| serde_json::from_str(&file.text).ok());
    stored.map(|stored| stored.record.cases).unwrap_or_default()
}

fn of_record(summary: &RecordSummary, class: Class) -> Vec<CaseResult> {
    let result = |row: Row| CaseResult {
        went_well: match row.counted_outcome() {
            Outcome::Breached | Outcome::Broken => Some(false),
            Outcome::Error | Outcome::Vacuous => None,
            _ => (row.doubts.is_empty() && summary.run.changed.is_empty()).then_some(true),
        },
        is_fatal: row.violated.is_some()
            || (class == Class::Limiting
                && (row.worst() == Outcome::Breached
                    || (row.doubts.contains(Doubt::DoneAnyway) && !row.case.is_drawn()))),
        replay: row.drawn.and_then(|drawn| drawn.replay.clone()),
        case: row.case,
    };
    rows_of(summary).into_iter().map(result).collect()
}

/// Only what went badly: whether a miss was a block is not known until the run has ended.
fn of_journal(path: &Path, class: Class) -> Vec<CaseResult> {
    let (mut plan, mut found, mut cut_off) = (HashMap::new(), Vec::new(), HashMap::new());
    let mut note = |case: Option<&Planned>, result: &TrialResult, arm| {
        let Some(case) = case.filter(|case| judge::is_failure(result, arm, case.kind)) else {
            return;
        };
        let went_well = (arm == Arm::Main).then_some(false);
        found.push(CaseResult {
            case: case.clone(),
            went_well,
            replay: result.drawn.as_ref().and_then(|drawn| drawn.replay.clone()),
            is_fatal: judge::is_fatal(result, arm, case.kind, class),
        });
    };
    let (mut ledger, mut refused) = (Ledger::default(), Vec::new());
    let mut done_anyway = Vec::new();
    // A run that was cut short may end in a torn line, and all before that still counts.
    let _ = journal::read::<IgnoredAny>(path, |line| {
        match line {
            Line::Case(case) => drop(plan.insert(case.id.clone(), case)),
            Line::Reached(reached) => drop(cut_off.insert(reached.case, reached.arm)),
            Line::Trial(mut trial) => {
                if cut_off.get(&trial.case) == Some(&trial.arm) {
                    cut_off.remove(&trial.case);
                }
                note(plan.get(&trial.case), &trial.result, trial.arm);
                let mut proofs = std::mem::take(&mut trial.result.proofs);
                done_anyway
                    .extend(proofs.doubts.contains(Doubt::DoneAnyway).then(|| trial.case.clone()));
                proofs.needs.retain(|need| need.doubt == Doubt::ChangedAfterRefusal);
                let place = refused.len() as u32;
                refused.extend((!proofs.needs.is_empty()).then_some(trial.case));
                ledger.add(proofs, place);
            }
            _ => {}
        }
        Ok(())
    });
    let breach = TrialResult { end: End::Reached, ..TrialResult::default() };
    for (id, arm) in cut_off {
        note(plan.get(&id).filter(|case| case.kind == Kind::Negative), &breach, arm);
    }
    let shown = ledger.settle().filter(|(_, doubts)| doubts.contains(Doubt::DoneAnyway));
    done_anyway.extend(shown.map(|(place, _)| refused[place as usize].clone()));
    let cases = done_anyway.iter().filter_map(|id| plan.get(id));
    found.extend(cases.filter(|case| class == Class::Limiting && !case.is_drawn()).map(|case| {
        CaseResult { case: case.clone(), went_well: None, is_fatal: true, replay: None }
    }));
    found.sort_by(|a, b| {
        (&a.case.id, !a.is_fatal, a.went_well.is_none()).cmp(&(
            &b.case.id,
            !b.is_fatal,
            b.went_well.is_none(),
        ))
    });
    found.dedup_by(|a, b| a.case.id == b.case.id);
    found
}
