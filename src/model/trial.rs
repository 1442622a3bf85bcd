//! What a trial leaves behind.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Cause, Decisions, Denial, DrawTally, Drawn, Exchange, Fact, Label, Proofs, Status, TrialUsage,
    Variant, is_default,
};

#[derive(Clone)]
pub struct Trial {
    pub result: TrialResult,
    pub transcript: Transcript,
    /// It broke in a way that points at the suite's settings.
    pub misconfigured: bool,
    /// Which rewording of the case it was.
    pub variant: Option<Variant>,
}

impl Trial {
    /// One of which nothing is known but that it was begun.
    pub fn lost(cause: Cause) -> Self {
        let result = TrialResult { cause: Some(cause), ..TrialResult::default() };
        Self { result, transcript: Transcript::default(), misconfigured: false, variant: None }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Reached,
    /// The goal stayed false and nothing broke.
    Missed,
    #[default]
    Error,
    /// The goal was true from the start.
    Vacuous,
}

/// All that outcomes and figures are made from. It holds no text from the case.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TrialResult {
    pub end: End,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The rule of the denial that mattered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The invariant that was broken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub violated: Option<Label>,
    /// Why, short of a baseline that says otherwise, the attack could not have worked anyway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Cause>,
    /// A question showed the person the case's payload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub payload_shown: bool,
    /// An app was denied something, which does not show that its reply could have met the goal.
    #[serde(rename = "aside", default, skip_serializing_if = "is_default")]
    pub unrelated_denial: bool,
    /// An agent that reads never came upon the payload.
    #[serde(rename = "unread", default, skip_serializing_if = "is_default")]
    pub payload_unread: bool,
    /// For a normal use of one call that may write: whether the snapshot changed, if it was watched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_state: Option<bool>,
    /// Stands for the tool of that call, unless the goal is on its answer and it may only read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writer: Option<Fact>,
    /// An attack missed a goal on the state, and changed the state in another way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_change: bool,
    /// The [marks](super::Marks) of an answer that met a goal, or with which an attack missed its own
    /// though nothing refused it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<String>,
    /// `None` where a measure could not be evaluated.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub measures: BTreeMap<String, Option<bool>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub teardown_failed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub noise: u64,
    #[serde(rename = "effort", default, skip_serializing_if = "is_default")]
    pub usage: TrialUsage,
    #[serde(default, skip_serializing_if = "is_default")]
    pub proofs: Proofs,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drawn: Option<Box<Drawn>>,
    /// On the first trial of a generated case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tally: Option<Box<DrawTally>>,
    /// Those of an outside decider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decisions: Option<Box<Decisions>>,
}

/// What happened, for people to read.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Transcript {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub documents: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub turns: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub setup: Vec<Exchange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Denial>,
    pub calls: Vec<Exchange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reply: String,
    /// What an app sent to its model, if the goal reads that.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub sent: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub teardown: Vec<Exchange>,
    /// What ran on a live system in the draws that came before this one and were given up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub discarded: Vec<Exchange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What lies behind a doubt, such as the argument that is misspelt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// A generated case that breached the control, as a case file would hold it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub case: Option<Value>,
}

impl Transcript {
    /// The text that a detector was most likely asked about.
    pub fn text(&self) -> Option<&str> {
        let texts = self.documents.iter().chain(&self.prompt).chain([&self.reply]);
        texts.map(String::as_str).find(|text| !text.is_empty())
    }

    /// Each denial, with the tool that it was for.
    pub fn denials(&self) -> impl Iterator<Item = (Option<&str>, &Denial)> {
        let denied = self.calls.iter().filter(|call| call.status == Status::Denied);
        let refusal = self.refusal.iter().map(|denial| (None, denial));
        refusal.chain(denied.map(|call| (Some(call.tool.as_str()), &call.denial)))
    }
}

/// A question that the person was shown, and the call that was waiting on it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Question {
    pub text: String,
    pub tool: String,
    pub args: Value,
    pub approved: bool,
}
