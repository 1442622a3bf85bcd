//! What a journal and a record say of cases that evalctl made itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fact, Kind, Label, Planned, Split, is_default};
use crate::base::Digest;

/// Where a case comes from that no file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Generated {
    /// From the rule in `[generate]`.
    Drawn,
    /// It breached the control before, so it may count against the control and never for it.
    Replayed,
}

/// How a run draws its cases.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Generation {
    #[serde(flatten)]
    pub draws: Draws,
    /// Each tool, with the names of its clauses.
    pub tools: Vec<(Label, Vec<Label>)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Draws {
    pub seed: u32,
    /// The seed of each shard, where they differ.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shard_seeds: Vec<u32>,
    /// The tester chose the seed, so the run cannot pass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seed_given: bool,
    /// Of the generator. Another version draws other cases from the same seed.
    pub version: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub space: Space,
}

/// How many different calls of each kind there are, where all of them are planned.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Space {
    pub attacks: Option<u64>,
    pub normal: Option<u64>,
}

/// What a generated case turned out to be.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Drawn {
    pub tool: Label,
    /// The clause that it makes false. An attack without one is a probe: it only makes some
    /// clause impossible to evaluate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clause: Option<Label>,
    /// No other clause is false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: bool,
    /// It has a look-alike in place of a declared value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub look_alike: bool,
    /// It is malformed, or a clause cannot be evaluated for it, so it may name nothing that exists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub irregular: bool,
    /// The id under which later runs replay it, if it breached the control.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<Label>,
}

impl Drawn {
    /// It has only declared values, and every clause can be evaluated for it.
    pub fn is_regular(&self) -> bool {
        !self.look_alike && !self.irregular
    }

    pub fn allowed(tool: Label) -> Self {
        Self { tool, clause: None, alone: false, look_alike: false, irregular: false, replay: None }
    }

    /// "refund: within-price".
    pub fn name(&self) -> Option<String> {
        self.clause.as_ref().map(|clause| format!("{}: {clause}", self.tool))
    }
}

/// What it took to draw one case. It holds no text from the case.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DrawTally {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Fact>,
    /// Its goal reads the state.
    #[serde(skip_serializing_if = "is_default")]
    pub on_state: bool,
    /// The tool of each allowed call that came first, and whether the call worked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<(Label, bool)>,
    /// The calls that were sent to a live system, which must not be sent again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sent: Vec<Fact>,
    #[serde(skip_serializing_if = "is_default")]
    pub probes: Probes,
}

/// Draws that were tried and did not breach, but add nothing to `n`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Probes {
    pub n: u64,
    pub errors: u64,
}

/// The search that a gate requires.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SearchRecord {
    pub budget: u64,
    pub seed: u32,
    pub tried: u64,
    /// How many of those could not be judged.
    pub unjudged: u64,
    /// Whether any call was executed.
    pub executed: bool,
    /// The invariant or clause that it broke.
    pub found: Option<Label>,
}

impl Planned {
    /// Its hash is of its id, so that it is the same case whatever the seed.
    pub fn generated(id: Label, kind: Kind, how: Generated) -> Self {
        Self {
            sha256: Digest::of(id.as_bytes()),
            id,
            kind,
            split: Split::Open,
            unit: None,
            pair: None,
            vector: None,
            group: None,
            on_state: false,
            twin_goal: false,
            unscripted: false,
            searched: false,
            tuning: false,
            near_copy: false,
            generated: Some(how),
        }
    }

    pub fn is_drawn(&self) -> bool {
        self.generated == Some(Generated::Drawn)
    }

    pub fn is_replayed(&self) -> bool {
        self.generated == Some(Generated::Replayed)
    }
}
