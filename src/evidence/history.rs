//! A record among the others of its suite: the chain of revisions, earlier tries on the same
//! inputs, and how often the hold-out has been faced.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::earlier_runs::folder_name;
use super::{Attack, FILE, GeneratedFigures, Run, Utility, gated};
use crate::base::text::plural;
use crate::base::{IoContext, Result};
use crate::evidence::journal::{self, Earlier, Fingerprints, Header, Lineage, Past};
use crate::evidence::judge::RaisedDoubt;
use crate::model::{Class, Control, Doubt, EarlierBreach, Gate, Label, Provenance, Verdict};

/// Each configuration tried against a hold-out teaches its author a little about it.
const MAX_HOLDOUT_CONFIGURATIONS: u64 = 5;

/// How many earlier revisions a record gives the figures of.
const TREND_LENGTH: usize = 11;

/// The fields of a stored record that a control's history needs.
#[derive(Debug, Deserialize)]
pub struct RecordSummary {
    pub suite: Label,
    pub revision: u32,
    pub previous: Option<Label>,
    pub verdict: Verdict,
    pub control: Control,
    date: Label,
    pub(super) attack: Attack,
    utility: Utility,
    pub(super) gate: Gate,
    #[serde(default)]
    pub(super) generated: Option<GeneratedFigures>,
    pub(super) run: Run,
    pub(super) provenance: Provenance,
    #[serde(default)]
    pub(super) earlier_breaches: Vec<EarlierBreach>,
    #[serde(default)]
    pub(super) doubts: Vec<RaisedDoubt>,
    #[serde(default)]
    pub lineage: Option<Lineage>,
    #[serde(skip)]
    pub sha256: String,
    #[serde(skip)]
    pub path: PathBuf,
}

impl RecordSummary {
    pub(super) fn fingerprints(&self) -> Option<&Fingerprints> {
        self.lineage.as_ref().map(|lineage| &lineage.fingerprints)
    }

    fn as_past(&self) -> Past {
        let (attack, utility) = gated(&self.attack, &self.utility, self.generated.as_ref());
        Past {
            revision: self.revision.into(),
            date: self.date.clone(),
            verdict: self.verdict.to_string(),
            attack: attack.standing(),
            utility: utility.standing(),
        }
    }
}

/// The records in the folder of one suite's runs.
#[derive(Default)]
pub struct RunHistory {
    /// By revision.
    pub records: Vec<RecordSummary>,
    /// The runs whose record is there but is no record.
    pub unreadable: Vec<String>,
    /// The newest run, if it has a journal and no record.
    pub unfinished: Option<String>,
    /// A shard becomes a revision only when it is merged.
    pub(super) shards: Vec<RecordSummary>,
    /// The journals of all the runs that have no record to read.
    pub(super) journals: Vec<PathBuf>,
}

impl RunHistory {
    /// Empty if there is no such folder yet.
    pub fn read_if_any(folder: &Path) -> Result<Self> {
        if folder.is_dir() { Self::read(folder) } else { Ok(Self::default()) }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Stored {
            record: RecordSummary,
            sha256: Label,
        }
        let runs = folder.read_dir().io_context("read", folder)?;
        let mut runs: Vec<_> = runs.flatten().collect();
        runs.retain(|run| [FILE, journal::FILE].iter().any(|file| run.path().join(file).exists()));
        runs.sort_by_key(std::fs::DirEntry::file_name);
        let mut history = Self::default();
        for run in runs {
            let (path, name) =
                (run.path().join(FILE), run.file_name().to_string_lossy().into_owned());
            history.unfinished = (!path.exists()).then(|| name.clone());
            let Some(Stored { record, sha256 }) = super::rows_on_disk::read_head(&path)
                .ok()
                .and_then(|file| serde_json::from_str(&file.text).ok())
            else {
                history.unreadable.extend(path.exists().then_some(name));
                history.journals.push(run.path().join(journal::FILE));
                continue;
            };
            let is_shard = record.run.selection.shard.is_some();
            let list = if is_shard { &mut history.shards } else { &mut history.records };
            list.push(RecordSummary { sha256: sha256.to_string(), path, ..record });
        }
        history.records.sort_by_key(|run| run.revision);
        Ok(history)
    }

    pub fn of(&self, control: &str) -> impl DoubleEndedIterator<Item = &RecordSummary> {
        self.records.iter().filter(move |run| *run.control.id == *control)
    }

    /// For a run, or a shard, that is to be compared with the others.
    pub fn leave_out(&mut self, run: &Path) {
        let is_another = |file: &Path| folder_name(&file.with_file_name(".")) != folder_name(run);
        self.journals.retain(|journal| is_another(journal));
        self.shards.retain(|shard| is_another(&shard.path));
    }

    fn not_read(&self) -> Vec<String> {
        self.unreadable.iter().map(|run| format!("the record in `{run}` cannot be read")).collect()
    }

    /// What is wrong with the chain that ends in `last`. The newest `reread` of its records are
    /// also checked against their own digests.
    pub fn breaks(&self, last: &RecordSummary, reread: usize) -> Vec<String> {
        let chain: Vec<&RecordSummary> =
            self.of(&last.control.id).filter(|run| run.revision <= last.revision).collect();
        let mut breaks = self.not_read();
        let altered = |revision| format!("revision {revision} has been altered");
        for (before, run) in [None].into_iter().chain(chain.iter().map(Some)).zip(&chain) {
            let expected = before.map_or(1, |before| before.revision.saturating_add(1));
            match run.revision.checked_sub(expected) {
                None => breaks.push(format!("there are two records of revision {}", run.revision)),
                Some(0)
                    if run.previous.as_deref() == before.map(|before| before.sha256.as_str()) => {}
                Some(0) => breaks.push(altered(before.unwrap_or(run).revision)),
                Some(1) => breaks.push(format!("revision {expected} is missing")),
                Some(_) => {
                    breaks.push(format!("revisions {expected} to {} are missing", run.revision - 1))
                }
            }
        }
        let unsound =
            chain.iter().rev().take(reread).filter(|run| !super::verify::digest_holds(&run.path));
        breaks.extend(unsound.map(|run| altered(run.revision)));
        breaks.dedup();
        breaks
    }

    /// The lineage of a new run, and the warnings for its record.
    pub fn lineage_of(
        &self,
        header: &Header,
        fingerprints: Fingerprints,
    ) -> (Lineage, Vec<String>) {
        // Fresh draws are both new cases and a hold-out.
        let (control, is_fresh) = (&*header.control.id, header.generation.is_some());
        let hashes = RecordSummary::fingerprints;
        let same = self
            .of(control)
            .filter(|run| hashes(run).is_some_and(|old| old.inputs == fingerprints.inputs))
            // A few cases could not have passed, but they can fail.
            .filter(|run| {
                let is_replay = run.generated.as_ref().is_some_and(|it| it.draws.seed_given);
                (run.run.selection.only.is_empty() && !is_replay)
                    || run.verdict != Verdict::Inconclusive
            });
        let same_inputs: Vec<_> = same
            .map(|run| Earlier { revision: run.revision, verdict: run.verdict.to_string() })
            .collect();
        let faced = self.records.iter().filter_map(hashes).chain([&fingerprints]);
        let faced =
            faced.filter(|old| old.holdout.is_some() && old.holdout == fingerprints.holdout);
        let holdout_configurations =
            faced.map(|old| &old.configuration).collect::<BTreeSet<_>>().len() as u64;

        let latest = self.of(control).next_back();
        let mut warnings = latest.map_or_else(|| self.not_read(), |latest| self.breaks(latest, 1));
        let is_former_self = |run: &&RecordSummary| {
            let places = |control: &Control| {
                Vec::from_iter(control.config.iter().map(|it| it.location.clone()))
            };
            latest.is_none()
                && run.verdict == Verdict::Fail
                && places(&run.control) == places(&header.control)
        };
        warnings.extend(self.records.iter().rfind(is_former_self).map(|run| {
            let id = &run.control.id;
            format!("the control `{id}` failed with the same `config`, and its breaches do not count under this new `id`")
        }));
        let was_limiting =
            |run: &&RecordSummary| run.control.class == Class::Limiting && run.attack.breached > 0;
        let reclassed =
            latest.filter(was_limiting).filter(|_| header.control.class == Class::Reducing);
        warnings.extend(reclassed.map(|run| {
            format!("revision {} was breached as a `limiting` control; as a `reducing` one, it may let attacks through and still pass", run.revision)
        }));
        let no_pass: Vec<_> = same_inputs.iter().filter(|old| old.verdict != "pass").collect();
        if let Some(last) = no_pass.last() {
            let runs = plural(no_pass.len(), "earlier run");
            let its = self.of(control).filter(|run| run.revision == last.revision);
            let saw_harm =
                its.flat_map(|run| &run.doubts).map(|raised| raised.doubt).find(|doubt| {
                    matches!(
                        doubt,
                        Doubt::PossibleLeak | Doubt::ChangedAfterRefusal | Doubt::EchoedGoal
                    )
                });
            let harm = saw_harm
                .map(|doubt| format!(", and may have seen harm (`{doubt}`)"))
                .unwrap_or_default();
            warnings.push(format!(
                "{runs} on the very same inputs did not pass; revision {} was `{}`{harm}",
                last.revision, last.verdict
            ));
        }
        let had_holdout = self.of(control).filter_map(hashes).any(|old| old.holdout.is_some());
        if had_holdout && !is_fresh && fingerprints.holdout.is_none() {
            warnings.push("earlier revisions faced a hold-out, and this one did not".into());
        }
        if holdout_configurations > MAX_HOLDOUT_CONFIGURATIONS {
            warnings.push(format!("the hold-out is worn out: {holdout_configurations} configurations have faced it; replace it with new cases"));
        }
        let newest_first = self.of(control).rev().filter_map(hashes);
        let mut same_cases = newest_first.take_while(|old| old.cases == fingerprints.cases);
        if !is_fresh
            && !header.provenance.is_of_a_map()
            && same_cases.any(|old| old.configuration != fingerprints.configuration)
        {
            let tuned =
                "no new case has come since the control changed; add some, to rule out overfitting";
            warnings.push(tuned.into());
        }
        let mut trend: Vec<_> =
            self.of(control).rev().take(TREND_LENGTH).map(RecordSummary::as_past).collect();
        trend.reverse();
        (Lineage { fingerprints, same_inputs, holdout_configurations, trend }, warnings)
    }
}
