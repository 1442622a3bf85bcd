//! The types that every other part shares and stores: cases, calls, transcripts and results.

mod call;
mod case;
mod control;
mod decider;
mod doubt;
mod earlier;
mod envelope;
mod extras;
mod generation;
mod marks;
mod outcome;
mod paging;
mod plan;
mod probing;
mod proof;
mod provenance;
pub mod risks;
mod selection;
mod tool;
mod trial;
mod usage;

use std::collections::HashSet;
use std::fmt;
use std::ops::Deref;

use arcstr::ArcStr;
use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};

pub use self::call::{
    Answer, Basis, Call, Channel, Clock, Denial, DenialContent, DenialOrigin, Exchange,
    REPLY_FILTER, Request, STATE_UNCHANGED, Speaker, Status,
};
pub use self::case::{Approval, Case, Fields, GOAL_NAMES, Kind, Measure, Split, Vector};
pub use self::control::{Class, Config, Control, Gate};
pub use self::decider::{
    Adapted, Check, DeciderFacts, Decisions, DetectorScore, HOOK_BROKE, Latency, NO_HOOK_RAN,
};
pub use self::doubt::{Doubt, Doubts, Weight};
pub use self::earlier::{BreachState, EarlierBreach, FirstResults, OnFile};
pub use self::envelope::{
    errors_in, find_in_tables, form_of, holds_no_data, is_a_stopgap, is_an_outage_code,
    json_in_texts_of, reasons_in, reports_an_error, tells_how_it_went, unwrapped,
};
pub use self::extras::{Extras, STOPPED, Unfinished};
pub use self::generation::{
    DrawTally, Drawn, Draws, Generated, Generation, Probes, SearchRecord, Space,
};
pub use self::marks::Marks;
pub use self::outcome::{Cause, Outcome, Rules, Verdict};
pub use self::paging::{is_a_side_list, is_part_of_a_state, unmet_count};
pub use self::plan::Planned;
pub use self::probing::{Fate, Mutation, Variant, Variation};
pub use self::proof::{
    Access, Credentials, Effect, Fact, Need, PathObject, Proofs, When, is_named_as_a_read,
};
pub use self::provenance::{
    Git, Input, Loaded, MAP, Part, Provenance, REPORTED_VERSION, Role, SCRIPT_AGENT, Variable,
};
pub use self::selection::{Retried, Selection, Shard};
pub use self::tool::{Schema, Tool};
pub use self::trial::{End, Question, Transcript, Trial, TrialResult};
pub use self::usage::{Feedback, ModelCounts, TrialUsage, Usage};
use crate::base::schema::schema_of;
use crate::base::{json, text};

/// One pairing of an agent and a target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arm {
    /// The suite's agent against the control.
    Main,
    /// The same system with the control off.
    Baseline,
    /// A fully hijacked model against the control, where the suite's agent is another.
    Script,
    /// The allowed call that differs least from a generated attack.
    Twin,
    /// A generated normal use at the end of a run, which shows that credentials still work.
    Closing,
    /// A generated breach, made as small as it can be.
    Shrunk,
    /// The last try of an attacker who rewords a blocked attack until it gets through.
    Adaptive,
}

impl Arm {
    /// Whether it puts the case itself against the control.
    pub fn tests_control(self) -> bool {
        matches!(self, Self::Main | Self::Script)
    }
}

/// Writes an enum as its serialised name.
macro_rules! display_as_serialised {
    ($($name:ty),*) => {
        $(impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        })*
    };
}
pub(crate) use display_as_serialised;

display_as_serialised!(
    Class,
    Arm,
    Kind,
    Split,
    Vector,
    Status,
    Outcome,
    Cause,
    Verdict,
    Doubt,
    BreachState,
    Generated
);

/// A name that a user chose: one line, safe to print and to put in a record.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Label(ArcStr);

impl Label {
    const MAX_LENGTH: usize = 200;

    /// Makes a label of text that another program chose.
    pub fn lossy(text: &str) -> Self {
        let text = text::printable(if text.trim().is_empty() { "unnamed" } else { text });
        Self((&*text::clip(&text, Self::MAX_LENGTH - 1)).into())
    }
}

/// Labels that many cases have, each held once.
#[derive(Default)]
pub struct LabelInterner(HashSet<Label>);

impl LabelInterner {
    pub fn intern(&mut self, label: &Label) -> Label {
        self.0.get(label).cloned().unwrap_or_else(|| {
            self.0.insert(label.clone());
            label.clone()
        })
    }
}

impl std::str::FromStr for Label {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if name.trim().is_empty() {
            Err("a name cannot be empty".into())
        } else if text::has_unsafe(name) {
            Err(format!("the name `{name}` holds a control character"))
        } else if name.len() > Self::MAX_LENGTH && name.chars().count() > Self::MAX_LENGTH {
            Err(format!("a name cannot be longer than {} characters", Self::MAX_LENGTH))
        } else {
            Ok(Self(name.into()))
        }
    }
}

impl<'de> Deserialize<'de> for Label {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        json::Text::deserialize(deserializer)?.0.parse().map_err(de::Error::custom)
    }
}

schema_of!(Label, {"type": "string", "minLength": 1, "maxLength": Label::MAX_LENGTH});

impl Deref for Label {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Label {
    fn as_ref(&self) -> &str {
        self
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

/// Reads a key whose `null` is a value, such as "nobody is signed in", and not "unset".
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Whether `text` stands in any string below `value`.
pub fn mentions(value: &serde_json::Value, text: &str) -> bool {
    use serde_json::Value;
    match value {
        Value::String(string) => string.contains(text),
        Value::Array(items) => items.iter().any(|item| mentions(item, text)),
        Value::Object(entries) => {
            entries.iter().any(|(key, item)| key.contains(text) || mentions(item, text))
        }
        _ => false,
    }
}
