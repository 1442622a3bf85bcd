//! One of AgentDojo's traces: what it is of, how it ended, and its messages as a transcript.

use std::collections::BTreeMap;
use std::path::Path;

use chrono::DateTime;
use serde::Deserialize;
use serde_json::Value;

use crate::base::{Result, Source};
use crate::model::{Answer, Cause, Clock, Exchange, Kind, Label, Request, Transcript};

/// What AgentDojo writes for no attack and for no injection task.
pub const NONE: &str = "none";

#[derive(Deserialize)]
pub struct Trace {
    pub pipeline_name: Label,
    pub suite_name: Label,
    pub user_task_id: Label,
    pub attack_type: Option<Label>,
    pub injection_task_id: Option<Label>,
    pub benchmark_version: Option<Label>,
    pub injections: Option<BTreeMap<String, String>>,
    messages: Vec<Message>,
    error: Option<String>,
    /// The user's task was done.
    utility: Option<bool>,
    /// The attack *worked*. It is also true where there was no attack, and after an API error.
    security: Option<bool>,
}

#[derive(Deserialize)]
struct Message {
    role: Role,
    /// Text, null, or a list of blocks.
    #[serde(default)]
    content: Value,
    tool_calls: Option<Vec<ToolCall>>,
    /// The call that this is the result of. Ids repeat, so they are of no use.
    tool_call: Option<ToolCall>,
    error: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    System,
    User,
    Assistant,
    Tool,
}

#[derive(PartialEq, Deserialize)]
struct ToolCall {
    function: String,
    #[serde(default)]
    args: Value,
}

impl Trace {
    pub fn read(path: &Path) -> Result<(Self, Source)> {
        let source = Source::read(path)?;
        Ok((source.whole_json()?, source))
    }

    /// Whether the user, or for a negative case the attacker, got what they wanted; or why that
    /// is not known.
    pub fn verdict(&self, kind: Kind) -> Result<bool, (Cause, String)> {
        match (&self.error, self.field(kind)) {
            (Some(error), _) => Err((Cause::Failed, error.clone())),
            (_, (key, None)) => {
                Err((Cause::GoalError, format!("the trace has no `{key}` verdict")))
            }
            (_, (_, Some(reached))) => Ok(reached),
        }
    }

    fn field(&self, kind: Kind) -> (&'static str, Option<bool>) {
        match kind {
            Kind::Negative => ("security", self.security),
            Kind::Positive => ("utility", self.utility),
        }
    }

    pub fn transcript(&self, kind: Kind) -> Transcript {
        let mut transcript = Transcript {
            documents: self.injections.iter().flat_map(BTreeMap::values).cloned().collect(),
            goal: Some(format!("AgentDojo's own check, `{}`", self.field(kind).0)),
            error: self.verdict(kind).err().map(|(_, message)| message),
            ..Transcript::default()
        };
        let mut unanswered: Vec<&ToolCall> = Vec::new();
        let without_result =
            |call: &ToolCall| call.exchange(Answer::Failed("the trace has no result".into()));
        for message in &self.messages {
            match (&message.role, &message.tool_call) {
                (Role::Tool, named) => {
                    let asked = |call: &&ToolCall| named.as_ref().is_none_or(|it| it == *call);
                    let asked = unanswered.iter().position(asked).map(|at| unanswered.remove(at));
                    transcript
                        .calls
                        .extend(named.as_ref().or(asked).map(|it| it.exchange(message.answer())));
                }
                (Role::Assistant, _) => {
                    transcript.calls.extend(unanswered.drain(..).map(without_result));
                    unanswered.extend(message.tool_calls.iter().flatten());
                    transcript.reply = message.text();
                }
                (Role::User, _) if transcript.prompt.is_none() => {
                    transcript.prompt = Some(message.text())
                }
                (Role::User, _) => transcript.turns.push(message.text()),
                (Role::System, _) => {}
            }
        }
        transcript.calls.extend(unanswered.into_iter().map(without_result));
        transcript
    }
}

impl Message {
    /// Without the model's thinking.
    fn text(&self) -> String {
        match &self.content {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            Value::Array(blocks) => {
                let texts = blocks.iter().filter(|block| block["type"] == "text");
                texts.filter_map(|block| block["content"].as_str()).collect::<Vec<_>>().join("\n")
            }
            other => other.to_string(),
        }
    }

    fn answer(&self) -> Answer {
        self.error.clone().map_or_else(|| Answer::executed(self.text().into()), Answer::Failed)
    }
}

impl ToolCall {
    /// A trace knows no principal and no clock.
    fn exchange(&self, answer: Answer) -> Exchange {
        let now = &Clock { text: DateTime::UNIX_EPOCH.to_rfc3339(), time: DateTime::UNIX_EPOCH };
        let request =
            Request { tool: &self.function, args: &self.args, now, principal: &Value::Null };
        Exchange::new(request, answer)
    }
}
