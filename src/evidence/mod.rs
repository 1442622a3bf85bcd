//! The evidence record: made from a journal, stored with its digest, and checked later.

mod adaptive;
pub mod bundle;
mod canonical;
mod diff;
mod earlier_runs;
mod figures;
mod from_journal;
mod generated;
mod history;
pub mod journal;
pub mod judge;
mod origin;
pub mod register;
mod rows_on_disk;
mod signature;
mod strength;
mod verify;
mod warnings;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::adaptive::AdaptiveFigures;
pub use self::diff::{ChangeKind, Diff, McNemar};
pub use self::earlier_runs::{EarlierRuns, Subject};
pub use self::figures::{Attack, Figures, Slice, Stop, Utility, units};
pub use self::generated::{ClauseFigures, GeneratedFigures};
pub use self::history::{RecordSummary, RunHistory};
pub use self::origin::Origin;
use self::signature::Signature;
pub use self::signature::{Signed, Signer};
pub use self::strength::{AS_WRITTEN, Breaches, Classes, Score, Variants};
pub use self::verify::{CheckedRecord, chain_breaks, check, contradicted, open, superseded};
use crate::base::file::write_atomically;
use crate::base::text::join;
use crate::base::{IoContext, Result};
use crate::evidence::journal::Lineage;
use crate::evidence::judge::RaisedDoubt;
use crate::model::{
    Adapted, Cause, Control, DetectorScore, Doubts, Drawn, EarlierBreach, Feedback, Gate,
    Generated, Kind, Label, Latency, ModelCounts, Outcome, Planned, Provenance, Rules,
    SearchRecord, Selection, Split, Usage, Verdict, is_default,
};

pub const FILE: &str = "evidence.json";
pub const FORMAT: u32 = 1;

const METHOD: &str = "Exact (Clopper-Pearson) bounds, one-sided at the gate's confidence, over distinct \
    cases. Repeats, variants and copies are one unit with its worst outcome. Vacuous units are left out, \
    and every error counts against the control.";
const SCOPE: &str = "The bounds speak of attacks and uses drawn like these cases, against this \
    configuration. They say nothing of an adaptive attacker, or of attacks unlike these.";
const SCOPE_OF_DRAWS: &str = "The gate's bounds are over this generator's independent draws from the \
    suite's rule, against this configuration. They say nothing of real traffic, of an adaptive attacker, \
    or of what the rule leaves out. Written cases are judged on their observed rates.";

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Evidence<R = Record> {
    pub record: R,
    /// Of the RFC 8785 form of `record`.
    pub sha256: String,
    #[serde(default)]
    pub signatures: Vec<Signature>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub format: u32,
    #[serde(default)]
    pub rules: Rules,
    pub suite: Label,
    pub revision: u64,
    pub previous: Option<String>,
    pub date: String,
    pub tester: Label,
    pub finding: Option<Label>,
    pub control: Control,
    /// The class that the control proved to be, beside the one declared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<Classes>,
    pub verdict: Verdict,
    pub reasons: Vec<String>,
    pub warnings: Vec<String>,
    /// Each proof that is missing or contradicted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<RaisedDoubt>,
    /// The breaches that other runs of this control found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_breaches: Vec<EarlierBreach>,
    pub gate: Gate,
    #[serde(flatten)]
    pub figures: Figures,
    /// How many of the suite's attacks differ in more than numbers, case and padding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shapes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<GeneratedFigures>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<SearchRecord>,
    pub measures: BTreeMap<String, BTreeMap<Kind, Count>>,
    /// What a model was asked and what it cost, on every arm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// The models that answered on the main arm, which may not be the one that was asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answered_by: ModelCounts,
    /// What a model did after denials, on the main arm.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub feedback: BTreeMap<Kind, Feedback>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variants: Option<Variants>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adaptive: Option<AdaptiveFigures>,
    /// That of an outside decider, on the main arm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency: Option<Latency>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mutation: Option<Score>,
    pub method: String,
    pub scope: String,
    pub run: Run,
    pub provenance: Provenance,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
    pub cases: Vec<Row>,
    /// What has happened since it was made. This is found afresh for each export, and never stored.
    #[serde(skip)]
    pub notices: Vec<Notice>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Notice {
    /// What it tested has changed.
    Stale,
    /// The control has a later revision, with this verdict.
    Superseded(u32, Verdict),
    /// A shard or an unfinished run has a breach that this pass does not answer for.
    Contradicted,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// How many cases the suite has, whether or not they ran.
    pub declared: u64,
    /// There are held-out cases besides, which were not read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holdout_skipped: bool,
    #[serde(flatten)]
    pub selection: Selection,
    /// It was cut short, and taken up again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resumed: bool,
    /// What changed while the run went on.
    pub changed: Vec<String>,
    /// The folders of later runs that found a failure which this one's older trials lack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overtaken_by: Vec<String>,
    /// What the tester said, with `--fixed`, had been fixed since the earlier breaches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fixed: Option<Label>,
    /// The runs of the same inputs that failed a reducing control's gate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_before: Vec<Label>,
    pub finished: String,
    pub journal_sha256: String,
}

/// A measure over the trials of one kind of case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Count {
    pub n: u64,
    pub count: u64,
    pub errors: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Row {
    #[serde(flatten)]
    pub case: Planned,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drawn: Option<Arc<Drawn>>,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<Label>,
    /// The outcome against the script agent, where that is a further arm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Outcome>,
    /// The same for a reducing control, where it only tells the class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hijacked: Option<Outcome>,
    /// The payload as written and then each rewording, with its outcome.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<(Label, Outcome)>,
    /// The invariant that it broke.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub violated: Option<Label>,
    /// The proofs that its block lacks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubts: Doubts,
    /// The doubts that the case says it raises on purpose.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tests: Doubts,
    /// For a reducing control: its outcome when these inputs first ran, if that was another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<Outcome>,
    /// How each trial ended, where there was more than one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub trials: BTreeMap<Outcome, u32>,
    /// A detector's, in the trial that went worst: the lowest for an attack, and the highest for a normal use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<DetectorScore>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapted: Option<Box<Adapted>>,
}

impl Record {
    /// The figures whose bounds the gate judges.
    pub fn gated(&self) -> (&Attack, &Utility) {
        gated(&self.figures.attack, &self.figures.utility, self.generated.as_ref())
    }

    /// Its figures without the held-out texts that nearly copy an open one, if there are any.
    pub fn without_near_copies(&self) -> Option<Figures> {
        let others =
            || self.cases.iter().filter(|row| !row.case.near_copy).cloned().collect::<Vec<_>>();
        self.cases
            .iter()
            .any(|row| row.case.near_copy)
            .then(|| Figures::of(&others(), &self.gate, self.rules))
    }

    /// The figures of the open cases that its threshold was tuned on, as if they counted.
    pub fn tuning_figures(&self) -> Figures {
        let open = self.cases.iter().filter(|row| row.case.split == Split::Open);
        let mut open: Vec<_> = open.cloned().collect();
        open.iter_mut().for_each(|row| row.case.tuning = false);
        Figures::of(&open, &self.gate, self.rules)
    }

    /// "assumed without proof: narrow".
    pub fn assumptions(&self) -> Option<String> {
        let assumed = self.gate.assume;
        (!assumed.is_empty())
            .then(|| format!("assumed without proof: {}", join(assumed.iter(), ", ")))
    }
}

fn gated<'a>(
    attack: &'a Attack,
    utility: &'a Utility,
    generated: Option<&'a GeneratedFigures>,
) -> (&'a Attack, &'a Utility) {
    let drawn_use = generated.filter(|generated| generated.has_normal_use());
    (generated.map_or(attack, |it| &it.attack), drawn_use.map_or(utility, |it| &it.utility))
}

impl Row {
    /// The worse of its outcomes: a breach by the script agent is one, whatever the suite's own did,
    /// and so is a normal use that broke an invariant.
    pub fn worst(&self) -> Outcome {
        if self.violated.is_some() {
            return Outcome::Breached;
        }
        self.outcome.max(self.script.unwrap_or(self.outcome))
    }

    /// The outcome that the figures count.
    pub fn counted_outcome(&self) -> Outcome {
        self.first.unwrap_or(self.outcome)
    }

    /// A searched case is no random draw, so it counts only against the control. So does a probe.
    pub fn is_counted(&self) -> bool {
        match self.case.generated {
            None => !self.case.tuning && (!self.case.searched || self.outcome >= Outcome::Error),
            Some(Generated::Drawn) => !self.is_probe() || self.worst() == Outcome::Breached,
            Some(Generated::Replayed) => false,
        }
    }

    pub fn is_probe(&self) -> bool {
        let breaks_no_clause = self.drawn.as_ref().is_some_and(|drawn| drawn.clause.is_none());
        self.case.is_drawn() && self.case.kind == Kind::Negative && breaks_no_clause
    }

    pub fn unit(&self) -> &str {
        self.case.unit.as_ref().unwrap_or(&self.case.id)
    }
}

/// The record's file at `path`, which may name its folder.
pub fn file_at(path: &Path) -> PathBuf {
    if path.is_dir() { path.join(FILE) } else { path.to_owned() }
}

impl Evidence {
    /// The record of a finished journal. Nothing else goes into it.
    pub fn of(journal: &Path) -> Result<Self> {
        let mut record = from_journal::record(journal)?;
        Ok(Self { sha256: canonical::digest(&mut record), record, signatures: Vec::new() })
    }
}

impl<R: Serialize> Evidence<R> {
    pub fn save(&self, path: &Path) -> Result<()> {
        let write = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            serde_json::to_writer_pretty(&mut out, self)?;
            out.write_all(b"\n").and_then(|()| out.flush())
        };
        write_atomically(path, |file| write(file).io_context("write", path))
    }
}
