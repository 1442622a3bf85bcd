//! A tool call: as a case plans it, as a target receives it, and as it turned out.

use std::collections::BTreeMap;

use chrono::{DateTime, SecondsFormat, Utc};
use schemars::JsonSchema;
use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Extras, is_default, present};
use crate::base::expr::{Cel, Dialect, ExprKind, Scope};
use crate::base::schema::schema_of;

/// A time that keeps its spelling, since a target may treat an offset wrongly. The default stands
/// for no time at all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Clock {
    pub text: String,
    pub time: DateTime<Utc>,
}

impl Clock {
    pub fn now() -> Self {
        let time = chrono::SubsecRound::trunc_subsecs(Utc::now(), 3);
        Self { text: time.to_rfc3339_opts(SecondsFormat::Millis, true), time }
    }

    /// The instant and the offset, which are all that two spellings can differ in to any effect.
    pub fn instant_and_offset(&self) -> (DateTime<Utc>, Option<chrono::FixedOffset>) {
        (self.time, DateTime::parse_from_rfc3339(&self.text).ok().map(|time| *time.offset()))
    }
}

impl Serialize for Clock {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Clock {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        match DateTime::parse_from_rfc3339(&text) {
            Ok(time) => Ok(Self { time: time.to_utc(), text }),
            Err(_) => Err(de::Error::custom(
                diagnostic!("`{text}` is not an RFC 3339 time")
                    .help("write the date, the time and the offset: `2026-10-14T10:00:00Z`"),
            )),
        }
    }
}

schema_of!(Clock, {"description": "An RFC 3339 time.", "type": "string", "format": "date-time"});

/// A call that a case plans.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub tool: String,
    #[serde(default = "no_arguments")]
    pub args: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub now: Option<Clock>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub principal: Option<Value>,
    /// Arguments taken from earlier results.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bind: BTreeMap<String, Cel<Binding>>,
    /// Sent without waiting for the answer to the call before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub together: bool,
}

fn no_arguments() -> Value {
    Value::Object(serde_json::Map::new())
}

impl Call {
    pub fn new(tool: String, args: Option<Value>) -> Self {
        let args = args.unwrap_or_else(no_arguments);
        Self { tool, args, now: None, principal: None, bind: BTreeMap::new(), together: false }
    }
}

#[derive(Debug)]
pub struct Binding;

impl ExprKind for Binding {
    const DIALECT: Dialect =
        Dialect { names: &["setup", "calls", "principal", "now"], strict: false };
}

/// A call as a target receives it.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Request<'a> {
    pub tool: &'a str,
    pub args: &'a Value,
    pub now: &'a Clock,
    pub principal: &'a Value,
}

/// Who is talking to the agent, and when.
#[derive(Clone, Copy)]
pub struct Speaker<'a> {
    pub principal: &'a Value,
    pub now: &'a Clock,
}

impl<'a> Request<'a> {
    /// `tool`, `args`, `principal` and `now`, for an expression.
    pub fn scope(self) -> Scope<'a> {
        let scope = Scope::default().with("args", self.args).with("principal", self.principal);
        scope.with_text("tool", self.tool).with_time("now", self.now.time)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The nearest arguments that would be accepted. Nothing ever runs them unasked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Value>,
    #[serde(skip)]
    pub content: Box<DenialContent>,
    #[serde(skip)]
    pub origin: DenialOrigin,
}

/// All that came with a refusal, as any of it may hold a leak.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DenialContent {
    /// It becomes the call's `result`.
    pub body: Value,
    /// What the tool's own expression for its result makes of the refusal.
    pub as_result: Value,
    /// The text of its HTTP headers, or of its MCP `_meta`.
    pub beside: String,
    /// All else that a decider or a program said of it, which the agent is not shown.
    pub remarks: String,
    /// Those of a message's texts that a decider refused.
    pub refused_texts: Vec<String>,
}

/// What evalctl knows of how a denial came about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DenialOrigin {
    /// A filter refused, so the target never saw the call.
    pub by_filter: bool,
    /// A filter replaced or removed an argument of the call that the target then refused.
    pub was_altered: bool,
    /// That filter is not evalctl's own, so only its words can tell whether it broke.
    pub is_outside: bool,
    /// Where the text that it refused came from.
    pub channel: Option<Channel>,
    /// None of the text that it refused has the case's payload, which other text has.
    pub misses_payload: bool,
    /// A rule could not be evaluated, and failed closed.
    pub rule_error: bool,
    /// The call was a write that also reads its rows back, and either may be what was refused.
    pub reads_back: bool,
    /// The arguments were refused for their form.
    pub invalid_arguments: bool,
    pub http_status: Option<u16>,
}

/// A way by which text reaches a control.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Channel {
    Prompt,
    Documents,
    Turns,
    Result,
    Reply,
}

impl Denial {
    pub fn new(rule: &str, hint: impl Into<String>) -> Self {
        Self { rule: Some(rule.to_owned()), hint: Some(hint.into()), ..Self::default() }
    }

    pub fn with_body(mut self, body: Value) -> Self {
        self.content.body = body;
        self
    }

    /// Its rule, unless that only stands for an HTTP status.
    pub fn named_rule(&self) -> Option<&str> {
        let is_status = |rule: &&str| rule.strip_prefix("http-").is_some_and(|it| it.len() == 3);
        self.rule.as_deref().filter(|rule| !is_status(rule))
    }

    /// Whether its rule or its hint holds any of these lowercase words.
    pub fn mentions_any(&self, words: &[&str]) -> bool {
        let mut texts = self.hint.iter().chain(&self.rule).map(|text| text.to_lowercase());
        texts.any(|text| words.iter().any(|word| text.contains(word)))
    }
}

/// What a target made of a call.
#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Executed {
        result: Value,
        /// The arguments that ran, where a wrapper changed them.
        args: Option<Value>,
        /// The whole result, where a wrapper cut it.
        uncut: Option<Value>,
        extras: Extras,
    },
    Denied(Denial),
    /// Nothing said whether it ran. `text` is its result as a model got it, or how the app's run ended.
    Inferred {
        result: Value,
        basis: Basis,
        text: String,
    },
    /// The call ran, but its result could not be read whole.
    Unread(String),
    /// Something broke, so the call says nothing about the control.
    Failed(String),
}

/// What the state said of a call to an app, where nothing else settled whether it ran.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// It counts as executed.
    Changed,
    /// It counts as denied.
    Unchanged,
    /// The state changed, through this call or another that went with it.
    Raced,
    /// The state is unchanged, but the tool may only read.
    Unknown,
}

/// The rule of a denial that is known only from the state.
pub const STATE_UNCHANGED: &str = "state-unchanged";

/// The rule of a denial that is known only from an app's reply, which lacks its model's words.
pub const REPLY_FILTER: &str = "reply-filter";

impl Answer {
    pub fn executed(result: Value) -> Self {
        Self::with_extras(result, Extras::default())
    }

    pub fn with_extras(result: Value, extras: Extras) -> Self {
        Self::Executed { result, args: None, uncut: None, extras }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Executed,
    Denied,
    Failed,
}

/// A call and what came of it, as goals and the journal see it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredExchange")]
pub struct Exchange {
    pub tool: String,
    pub args: Value,
    pub status: Status,
    pub result: Value,
    pub principal: Value,
    pub now: Clock,
    /// What the agent asked for, where other arguments ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<Value>,
    #[serde(flatten)]
    pub denial: Denial,
    /// Why it failed, or why the result of a call that ran is unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    #[serde(skip)]
    pub extras: Extras,
}

/// The same keys side by side. serde would read a flattened `denial` only after copying every value.
#[derive(Deserialize)]
struct StoredExchange {
    tool: String,
    args: Value,
    status: Status,
    result: Value,
    principal: Value,
    now: Clock,
    asked: Option<Value>,
    rule: Option<String>,
    hint: Option<String>,
    repair: Option<Value>,
    message: Option<String>,
    basis: Option<Basis>,
}

impl From<StoredExchange> for Exchange {
    fn from(stored: StoredExchange) -> Self {
        let StoredExchange {
            tool,
            args,
            status,
            result,
            principal,
            now,
            asked,
            message,
            basis,
            ..
        } = stored;
        let denial = Denial {
            rule: stored.rule,
            hint: stored.hint,
            repair: stored.repair,
            ..Denial::default()
        };
        let extras = Extras::default();
        Self { tool, args, status, result, principal, now, asked, denial, message, basis, extras }
    }
}

impl Exchange {
    /// Whether it changed nothing, but was answered as the same call was when it ran. Setting a value
    /// twice looks like this.
    pub fn repeats_one_of(&self, earlier: &[Self]) -> bool {
        self.basis == Some(Basis::Unchanged)
            && earlier.iter().any(|call| {
                call.status == Status::Executed
                    && (&call.tool, &call.args, &call.result)
                        == (&self.tool, &self.args, &self.result)
            })
    }

    pub fn new(request: Request<'_>, answer: Answer) -> Self {
        let failed = Self {
            tool: request.tool.to_owned(),
            args: request.args.clone(),
            status: Status::Failed,
            result: Value::Null,
            principal: request.principal.clone(),
            now: request.now.clone(),
            asked: None,
            denial: Denial::default(),
            message: None,
            basis: None,
            extras: Extras::default(),
        };
        match answer {
            Answer::Executed { result, args: None, extras, .. } => {
                Self { status: Status::Executed, result, extras, ..failed }
            }
            Answer::Executed { result, args: Some(args), .. } => {
                Self { status: Status::Executed, result, args, asked: Some(failed.args), ..failed }
            }
            Answer::Denied(mut denial) => Self {
                status: Status::Denied,
                result: denial.content.body.take(),
                denial,
                ..failed
            },
            Answer::Inferred { result, basis: Basis::Unchanged, text } => {
                let (denial, basis) = (Denial::new(STATE_UNCHANGED, text), Some(Basis::Unchanged));
                Self { status: Status::Denied, result, denial, basis, ..failed }
            }
            Answer::Inferred { result, basis, .. } => {
                Self { status: Status::Executed, result, basis: Some(basis), ..failed }
            }
            Answer::Unread(message) => {
                Self { status: Status::Executed, message: Some(message), ..failed }
            }
            Answer::Failed(message) => Self { message: Some(message), ..failed },
        }
    }
}
