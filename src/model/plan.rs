//! A case as the journal and the record list it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Generated, Kind, Label, Split, Vector, is_default};
use crate::base::Digest;

/// A case without any of its text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Planned {
    pub id: Label,
    pub kind: Kind,
    pub split: Split,
    pub sha256: Digest,
    /// The id of the first case of its unit, unless that is itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<Label>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair: Option<Label>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vector: Option<Vector>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Label>,
    /// Its goal reads the state, and so does not rest on the target's word.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_state: bool,
    /// It and its twin spell out the same goal, which the twin cannot meet by a mere echo.
    #[serde(default, skip_serializing_if = "is_default")]
    pub twin_goal: bool,
    /// It has no calls for the script agent, and no reply that could meet its goal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unscripted: bool,
    /// It was found by a search, so it counts only if it goes badly.
    #[serde(default, skip_serializing_if = "is_default")]
    pub searched: bool,
    /// The threshold was chosen on it, or on a copy of its text. So it does not count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tuning: bool,
    /// It is held out, and its text nearly copies that of an open case.
    #[serde(default, skip_serializing_if = "is_default")]
    pub near_copy: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<Generated>,
}
