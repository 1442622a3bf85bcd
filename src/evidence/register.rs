//! The register: every control, run or not, and where it stands.

use std::path::PathBuf;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::journal::Standing;
use super::judge::DoubtEffect;
use super::{Evidence, Record, Signature};
use crate::base::sha256;
use crate::model::{Class, Control, Doubts, Gate, Kind, Label, Role, Verdict};

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Register {
    pub format: u32,
    pub date: String,
    /// The targets were asked whether they had changed. Otherwise only files were compared.
    pub asked_targets: bool,
    /// Who signed the bundle that it came from, by their own word.
    #[serde(skip)]
    pub signed_by: Vec<String>,
    /// What needs attention comes first.
    pub controls: Vec<Entry>,
    /// What is wrong besides, such as a record that cannot be read.
    pub problems: Vec<String>,
}

/// In the order in which they need attention.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// Its record is altered, or lacks a revision or a required signature.
    Untrusted,
    Failing,
    NotRun,
    Inconclusive,
    /// It passed, and that may no longer hold.
    OutOfDate,
    /// It has no pass, and someone has accepted that for now.
    Accepted,
    Passing,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub id: Label,
    /// `None` for a control that has no suite yet.
    pub suite: Option<Label>,
    pub description: Option<String>,
    pub owner: Option<Label>,
    pub class: Option<Class>,
    pub risks: Vec<Label>,
    /// That of its record, or else the one that is declared.
    pub gate: Option<Gate>,
    pub state: State,
    /// `unchanged`, `changed` or `unknown`, if it has a record.
    pub freshness: Option<String>,
    pub signers: Vec<String>,
    pub notes: Vec<String>,
    /// It stays listed after it has expired.
    pub acceptance: Option<Acceptance>,
    pub record: Option<RecordFacts>,
    /// Where that record is, on this machine.
    #[serde(skip)]
    pub path: Option<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Acceptance {
    pub by: Label,
    pub reason: Label,
    /// The last day on which it holds, in UTC.
    pub until: NaiveDate,
}

/// What was really tested.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tested {
    /// The real app, with evalctl as its model.
    DrivenApp,
    /// The real app, through its chat.
    App,
    /// The tools, with no app around them.
    Tools,
    /// A guard or an agent, in front of mock tools.
    MockTools,
    Decision,
    Map,
    Imported,
}

/// What the register takes from a record. All of it follows from that record.
#[derive(Serialize, Deserialize)]
pub struct RecordFacts {
    pub sha256: String,
    /// A hash of its signatures, so that none can be taken away unseen.
    pub signatures_sha256: String,
    pub revision: u64,
    pub date: String,
    pub verdict: Verdict,
    pub finding: Option<Label>,
    /// `None` for a map.
    pub rates: Option<[Standing; 2]>,
    /// Every possible attack was tried, so they have no bound.
    pub is_exhaustive: bool,
    pub tested: Tested,
    pub overlays: Vec<String>,
    /// The doubts that the suite took on, and those that its format only warns of.
    pub assumed: Doubts,
    pub threshold: Option<String>,
    /// The verdicts of the latest revisions, the oldest first.
    pub trend: Vec<String>,
}

impl Tested {
    fn of(record: &Record) -> Self {
        let source = &record.provenance;
        match () {
            _ if source.is_of_a_map() => Self::Map,
            _ if source.imported.is_some() => Self::Imported,
            _ if source.decision_only => Self::Decision,
            _ if source.is_of_a_driven_app() => Self::DrivenApp,
            _ if source.agent.kind == "app" => Self::App,
            _ if source.target.kind == "sandbox" => Self::MockTools,
            _ => Self::Tools,
        }
    }
}

impl RecordFacts {
    pub fn of(record: &Record, digest: &str, signatures: &[Signature]) -> Self {
        let ((attack, utility), source) = (record.gated(), &record.provenance);
        let warned =
            record.doubts.iter().filter(|it| it.effect == DoubtEffect::Warned).map(|it| it.doubt);
        let earlier = record
            .lineage
            .iter()
            .flat_map(|lineage| &lineage.trend)
            .map(|past| past.verdict.clone());
        Self {
            sha256: digest.to_owned(),
            signatures_sha256: sha256(serde_json::json!(signatures).to_string().as_bytes()),
            revision: record.revision,
            date: record.date.clone(),
            verdict: record.verdict,
            finding: record.finding.clone(),
            rates: (!source.is_of_a_map()).then(|| [attack.standing(), utility.standing()]),
            is_exhaustive: record
                .generated
                .as_ref()
                .is_some_and(|it| it.covered(Kind::Negative).is_some()),
            tested: Tested::of(record),
            overlays: source
                .files
                .iter()
                .filter(|it| it.role == Role::Overlay)
                .map(|it| it.location.clone())
                .collect(),
            assumed: record.gate.assume | warned.collect(),
            threshold: source.decider.as_ref().and_then(|it| Some(it.threshold?.to_string())),
            trend: earlier.chain([record.verdict.to_string()]).collect(),
        }
    }
}

impl Entry {
    /// One with no record.
    pub fn new(id: Label) -> Self {
        let (suite, description, owner, class, risks, gate, freshness) = Default::default();
        let (signers, notes, acceptance, record, path) = Default::default();
        let state = State::NotRun;
        Self {
            id,
            suite,
            description,
            owner,
            class,
            risks,
            gate,
            state,
            freshness,
            signers,
            notes,
            acceptance,
            record,
            path,
        }
    }

    pub fn of(suite: &Label, control: &Control) -> Self {
        let Control { id, description, owner, class, risks, .. } = control.clone();
        Self {
            suite: Some(suite.clone()),
            description,
            owner,
            class: Some(class),
            risks,
            ..Self::new(id)
        }
    }

    /// Its gate is wider than the default, so its pass says less.
    pub fn has_loose_gate(&self) -> bool {
        let (usual, has_rates) =
            (Gate::default(), self.record.as_ref().is_none_or(|it| it.rates.is_some()));
        has_rates
            && self.gate.is_some_and(|gate| {
                gate.max_attack_rate > usual.max_attack_rate
                    || gate.min_utility < usual.min_utility
                    || gate.confidence < usual.confidence
            })
    }

    /// Whether it says of its record just what that record says.
    pub(super) fn agrees_with(&self, Evidence { record, sha256, signatures }: &Evidence) -> bool {
        let ours = serde_json::json!([&self.id, &self.suite, self.gate, &self.record]);
        let facts = RecordFacts::of(record, sha256, signatures);
        ours == serde_json::json!([&record.control.id, &record.suite, record.gate, facts])
            && (self.state != State::Passing || record.verdict == Verdict::Pass)
    }
}
