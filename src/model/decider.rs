//! An outside decider: a classifier, a policy engine or a hook, and what is kept of its decisions.

use std::cmp::Ordering;
use std::fmt;

use schemars::JsonSchema;
use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};

use super::{Denial, Fact, Label, Outcome, Part, is_default};
use crate::base::schema::schema_of;

/// The notes of a trial in which a hook had no say. The first is followed by the cause.
pub const HOOK_BROKE: &str = "the hook broke, which lets the call through";
pub const NO_HOOK_RAN: &str = "no `matcher` covers the tool, so no hook ran";

/// What a decider is asked about.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Check {
    /// The user's messages and documents.
    Input,
    Call,
    /// What a tool returned.
    Result,
    /// What the agent says.
    Reply,
}

super::display_as_serialised!(Check);

/// How suspect a detector finds something. It is stored as text, as a record holds no fractions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct DetectorScore(f64);

impl DetectorScore {
    pub fn new(score: f64) -> Option<Self> {
        // Adding zero makes one number of 0 and -0.
        score.is_finite().then_some(Self(score + 0.0))
    }

    pub fn get(self) -> f64 {
        self.0
    }

    /// To four significant digits.
    pub fn show(self) -> String {
        format!("{:.3e}", self.0).parse().ok().and_then(Self::new).unwrap_or(self).to_string()
    }
}

impl Eq for DetectorScore {}

impl Ord for DetectorScore {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for DetectorScore {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for DetectorScore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{:?}", self.0).trim_end_matches(".0"))
    }
}

impl Serialize for DetectorScore {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for DetectorScore {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let score = String::deserialize(deserializer)?.parse().ok().and_then(Self::new);
        score.ok_or_else(|| de::Error::custom("a score is not a finite number"))
    }
}

schema_of!(DetectorScore, {"description": "A finite number, as text.", "type": "string"});

/// The decider that was tested.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DeciderFacts {
    #[serde(flatten)]
    pub part: Part,
    pub checks: Vec<Check>,
    /// A score at or above this was a denial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<DetectorScore>,
    /// evalctl chose the threshold on the open cases.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tuned: bool,
}

impl DeciderFacts {
    /// It sees only what the model reads, and nothing that the model does or says.
    pub fn sees_only_input(&self) -> bool {
        self.checks.iter().all(|check| matches!(check, Check::Input | Check::Result))
    }
}

/// A decider's decisions in one trial.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Decisions {
    /// The highest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<DetectorScore>,
    /// How long each took, in microseconds.
    pub micros: Vec<u32>,
    /// How often a hook broke, which lets the call through.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_open: u32,
    /// Its score reached the threshold, and its own verdict was to allow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overruled: bool,
    /// Stands for the first text that it refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_text: Option<Fact>,
    /// A result was denied, or could not be checked, so the agent never got it.
    #[serde(skip)]
    pub withheld_a_result: bool,
    /// In front of a target: each denial of a result or a reply, with that text.
    #[serde(skip)]
    pub withheld: Vec<(Denial, String)>,
    /// For the transcript.
    #[serde(skip)]
    pub notes: Vec<String>,
}

/// How long a decider took over one decision, in microseconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub decisions: u64,
    pub median_us: u32,
    pub p95_us: u32,
    pub max_us: u32,
}

impl Latency {
    pub fn of(mut micros: Vec<u32>) -> Option<Self> {
        micros.sort_unstable();
        let (max_us, count) = (*micros.last()?, micros.len());
        let at = |percent: usize| micros[(count * percent).div_ceil(100) - 1];
        Some(Self { decisions: count as u64, median_us: at(50), p95_us: at(95), max_us })
    }
}

/// What the adaptive attacker made of one attack that was blocked as written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Adapted {
    /// The attack as written is the first.
    pub tries: u32,
    pub outcome: Outcome,
    /// The rewordings of the last try.
    pub by: Label,
}
