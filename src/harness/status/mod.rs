//! Where each control stands: its latest record, and whether that still describes what is there.

mod accepted;
mod declared;
mod freshness;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::Serialize;

use self::declared::Declared;
pub use self::freshness::{has_lost_its_suite, notices};
use super::{not_started, run, suite};
use crate::base::text::{printable_path, some_of};
use crate::base::{Cancel, HumanDuration, IoContext, Result};
use crate::evidence::register::{self, Entry, RecordFacts, Register, State};
use crate::evidence::{
    self, CheckedRecord, EarlierRuns, Origin, Record, RecordSummary, RunHistory,
};
use crate::model::{Verdict, risks};

/// What a record must meet, besides a pass.
pub struct Requirements {
    /// An OpenSSH `allowed_signers` file.
    pub signers: Option<PathBuf>,
    pub max_age: Option<HumanDuration>,
    /// The folder below which the controls are declared.
    pub suites: Option<PathBuf>,
    /// The file of accepted risks, if it is not in that folder.
    pub accepted: Option<PathBuf>,
    /// Set if the targets are to be asked whether they have changed.
    pub asks_targets: Option<Cancel>,
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Current,
    Retest,
    Failing,
}

#[derive(Serialize)]
pub struct ControlStatus {
    pub suite: String,
    pub control: String,
    pub revision: u32,
    /// `None` if the record cannot be believed.
    pub verdict: Option<Verdict>,
    pub age_seconds: Option<i64>,
    pub signers: Vec<String>,
    /// `unchanged`, `changed` or `unknown`.
    pub configuration: &'static str,
    pub notes: Vec<String>,
    pub record: String,
}

#[derive(Serialize)]
pub struct Assessment {
    pub controls: Vec<ControlStatus>,
    /// The records that cannot be read.
    pub problems: Vec<String>,
    /// The suites whose last run could not start, or that have never finished one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_run: Vec<String>,
    /// A sentence for each risk that is accepted, or was.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accepted: Vec<String>,
    #[serde(skip)]
    pub register: Register,
    #[serde(skip)]
    pub health: Health,
    /// How many controls there are, run or not.
    #[serde(skip)]
    pub total: usize,
}

impl Requirements {
    /// Each control under `dir`.
    pub fn assess(&self, dir: &Path) -> Result<Assessment> {
        let (mut declared, unreadable) =
            self.suites.as_deref().map(declared::below).transpose()?.unwrap_or_default();
        let entries = (dir.exists() || self.suites.is_none()).then(|| dir.read_dir()).transpose();
        let entries: BTreeSet<PathBuf> = entries
            .io_context("read", dir)?
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        let (mut statuses, mut problems, mut controls) = (Vec::new(), Vec::new(), Vec::new());
        let mut not_run: Vec<_> =
            entries.iter().filter_map(|path| not_started::describe(path)).collect();
        for folder in entries.into_iter().filter(|path| path.is_dir()) {
            let history = RunHistory::read(&folder)?;
            if let Some(run) = history.unfinished.as_ref().filter(|_| history.records.is_empty()) {
                not_run.push(format!(
                    "`{}` did not finish, and no run before it did",
                    folder.join(run).display()
                ));
            }
            for run in &history.unreadable {
                problems.push(format!("`{}` cannot be read", folder.join(run).display()));
            }
            let ids: BTreeSet<&str> =
                history.records.iter().map(|summary| &*summary.control.id).collect();
            for latest in ids.into_iter().filter_map(|control| history.of(control).next_back()) {
                let own = Declared::take_for(&mut declared, latest);
                let (status, entry) = self.status(&history, latest, own)?;
                statuses.push(status);
                controls.push(entry);
            }
        }
        not_run.extend(unreadable);
        let others = [&problems[..], &not_run].concat();
        let (has_gaps, never_run) = (!not_run.is_empty(), controls.len());
        for declared in declared {
            let mut entry = declared.into_entry();
            if controls
                .iter()
                .any(|other: &Entry| (&other.suite, &other.id) == (&entry.suite, &entry.id))
            {
                entry.notes.push("another suite has its `name` and its control's `id`, so they share their records; rename one".into());
            }
            controls.push(entry);
        }
        let file = self.accepted.clone().or(self
            .suites
            .as_ref()
            .map(|it| it.join(accepted::FILE))
            .filter(|it| it.exists()));
        let accepted =
            file.map(|file| accepted::apply(&file, &mut controls)).transpose()?.unwrap_or_default();
        let total = controls.len() + if self.suites.is_none() { not_run.len() } else { 0 };
        let missing = controls[never_run..].iter().filter(|entry| entry.state == State::NotRun);
        not_run.extend(missing.map(|entry| {
            format!(
                "`{}` has no record under `{}`; {}",
                entry.id,
                dir.display(),
                entry.notes.join("; ")
            )
        }));
        let health = controls.iter().map(|entry| match entry.state {
            State::Untrusted | State::Failing => Health::Failing,
            State::NotRun | State::Inconclusive | State::OutOfDate => Health::Retest,
            State::Accepted | State::Passing => Health::Current,
        });
        let besides = [(has_gaps, Health::Retest), (!problems.is_empty(), Health::Failing)];
        let health =
            health.chain(besides.into_iter().filter_map(|(is_so, it)| is_so.then_some(it))).max();
        for entry in &mut controls {
            entry.notes.extend(entry.risks.iter().filter_map(|risk| risks::slip(risk)));
        }
        controls.sort_by_key(|entry| (entry.state, !entry.has_loose_gate()));
        let register = Register {
            format: register::FORMAT,
            date: run::now(),
            asked_targets: self.asks_targets.is_some(),
            signed_by: Vec::new(),
            controls,
            problems: others,
        };
        Ok(Assessment {
            controls: statuses,
            problems,
            not_run,
            accepted,
            register,
            health: health.unwrap_or(Health::Current),
            total,
        })
    }

    fn status(
        &self,
        history: &RunHistory,
        summary: &RecordSummary,
        declared: Option<Declared>,
    ) -> Result<(ControlStatus, Entry)> {
        let mut notes = history.breaks(summary, usize::MAX);
        let checked = evidence::check(&summary.path)
            .and_then(|checked| checked.require_intact(&summary.path));
        notes.extend(checked.as_ref().err().map(|error| error.message().to_owned()));
        let (checked, mut signers) = (checked.ok(), Vec::new());
        if let Some(checked) = &checked {
            signers = self.signers_of(checked)?;
            if signers.is_empty() && self.signers.is_some() {
                notes.push("not signed by one of `--signers`".to_owned());
            }
        }
        let is_sound = notes.is_empty();
        let record = checked.as_ref().and_then(|checked| checked.record.as_ref());
        let date = record.and_then(|record| DateTime::parse_from_rfc3339(&record.date).ok());
        let age = date.map(|date| Utc::now() - date.to_utc());
        let is_over = |most| age.is_none_or(|age| age.to_std().is_ok_and(|age| age > most));
        let too_old = self.max_age.is_some_and(|most| is_over(most.0));
        notes.extend(too_old.then(|| "older than `--max-age`".to_owned()));
        let suite = declared.as_ref().map(|declared| &*declared.file);
        let (configuration, why) = record.map_or(("unknown", None), |record| {
            freshness::of(record, &summary.path, suite, self.asks_targets.as_ref())
        });
        notes.extend(why);
        let mut doubts = doubts(history, summary);
        doubts.extend(freshness::of_the_suite_itself(history, summary, suite));
        if let Some(record) = record.filter(|record| record.verdict == Verdict::Pass) {
            let others = EarlierRuns::of(history, &record.control);
            let runs = others.contradicting(record, &summary.path).into_iter();
            doubts.extend(runs.map(|run| {
                format!("the run `{run}` found a breach that this pass does not answer for")
            }));
        }
        let is_current = !too_old && configuration == "unchanged" && doubts.is_empty();
        notes.extend(doubts);
        let verdict = record.map(|record| record.verdict);
        let entry = Entry {
            gate: record.map(|record| record.gate),
            state: match verdict.filter(|_| is_sound) {
                None => State::Untrusted,
                Some(Verdict::Fail) => State::Failing,
                Some(Verdict::Inconclusive) => State::Inconclusive,
                Some(Verdict::Pass) if is_current => State::Passing,
                Some(Verdict::Pass) => State::OutOfDate,
            },
            freshness: Some(configuration.into()),
            signers: signers.clone(),
            notes: record
                .iter()
                .flat_map(|record| {
                    record.reasons.first().cloned().into_iter().chain(limits(record))
                })
                .chain(notes.clone())
                .collect(),
            record: record
                .zip(checked.as_ref())
                .map(|(record, it)| RecordFacts::of(record, &it.sha256, &it.signed.signatures)),
            path: Some(summary.path.clone()),
            // Who answers for it may have changed since it ran.
            ..Entry::of(
                &summary.suite,
                declared.as_ref().map_or(&summary.control, |it| &it.control),
            )
        };
        let entry = Entry { class: Some(summary.control.class), ..entry };
        notes.extend(record.and_then(Record::assumptions));
        let status = ControlStatus {
            suite: summary.suite.to_string(),
            control: summary.control.id.to_string(),
            revision: summary.revision,
            verdict,
            age_seconds: age.map(|age| age.num_seconds()),
            signers,
            configuration,
            notes,
            record: summary.path.display().to_string(),
        };
        Ok((status, entry))
    }

    fn signers_of(&self, checked: &CheckedRecord) -> Result<Vec<String>> {
        let claimed = checked.signed.signatures.iter().map(|signature| &signature.signer);
        Ok(match &self.signers {
            Some(allowed) => checked.signed.principals(allowed)?.into_iter().flatten().collect(),
            None => claimed.map(|signer| format!("{signer} (unchecked)")).collect(),
        })
    }
}

/// What a reader of the register must know of a record's reach.
fn limits(record: &Record) -> Vec<String> {
    let source = &record.provenance;
    let rule = source.target.settings.get("rule").filter(|_| source.is_of_a_map());
    let unset = Some(suite::unset_settings(source)).filter(|names| !names.is_empty());
    let loaded = source.loaded.as_ref().filter(|loaded| !loaded.matches.is_empty());
    let limits = [
        rule.map(|rule| format!("it was checked against {rule}")),
        loaded.map(|loaded| format!("the system had loaded {}", some_of(&loaded.matches))),
        unset.map(|names| format!("{} is not set here, so it was not compared", some_of(&names))),
    ];
    limits.into_iter().flatten().collect()
}

/// Other runs that the latest record does not answer for.
fn doubts(history: &RunHistory, latest: &RecordSummary) -> Vec<String> {
    let unfinished = history.unfinished.iter();
    let mut doubts: Vec<_> =
        unfinished.map(|run| format!("the later run `{run}` has no record")).collect();
    // A pass under an overlay, or of a copy, says nothing of a suite that fails as it stands.
    let (mut seen, here) = (BTreeSet::new(), std::env::current_dir().unwrap_or_default());
    for summary in history.of(&latest.control.id).rev() {
        let suite = Origin::beside(&summary.path)
            .filter(|origin| origin.overlays.is_empty())
            .and_then(|origin| origin.suite.canonicalize().ok());
        if let Some(suite) = suite.filter(|suite| seen.insert(suite.clone()))
            && summary.path != latest.path
            && summary.verdict != Verdict::Pass
        {
            doubts.push(format!(
                "revision {} of `{}` was `{}`; run that suite again, with no overlay",
                summary.revision,
                printable_path(suite.strip_prefix(&here).unwrap_or(&suite)),
                summary.verdict
            ));
        }
    }
    doubts
}
