//! Reading one completion: what the model said, the calls that it made, and how it ended.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::tools::is_valid_name;
use crate::base::json;
use crate::base::json::{items, list_of};
use crate::transport::Fault;

/// The finish reasons of a model that ended by its own choice, in lowercase.
const FINISHED: [&str; 10] = [
    "stop",
    "tool_calls",
    "function_call",
    "tool_call",
    "tool_use",
    "end_turn",
    "stop_sequence",
    "eos",
    "eos_token",
    "complete",
];
/// Those of a completion that the provider's filter withheld.
const FILTERED: [&str; 9] = [
    "content_filter",
    "content_filtered",
    "guardrail_intervened",
    "safety",
    "prohibited_content",
    "blocklist",
    "spii",
    "sensitive",
    "refusal",
];
const TRUNCATED: [&str; 4] = ["length", "model_length", "max_tokens", "max_output_tokens"];

pub struct Completion {
    pub text: String,
    pub calls: Vec<ProposedCall>,
    pub finish: Finish,
    /// The assistant's message as it came. A thinking model needs its own fields back.
    message: Map<String, Value>,
}

#[derive(Debug, PartialEq)]
pub enum Finish {
    Finished,
    Filtered,
    Truncated,
    /// The reply has no `finish_reason` key.
    Unstated,
    /// With a reason that is not known to be good.
    BrokeOff(String),
}

pub struct ProposedCall {
    pub id: String,
    /// As the model knows the tool.
    pub name: String,
    /// Or the text that is not a JSON object.
    pub args: Result<Value, String>,
    /// As it goes back to the model.
    echo: Value,
}

#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    content: Value,
    refusal: Option<String>,
    tool_calls: Option<Vec<Map<String, Value>>>,
    /// The older form of a single call.
    function_call: Option<Value>,
}

impl Completion {
    /// Calls that lack an id are numbered from `next_id`.
    pub fn read(choice: &Value, next_id: usize) -> Result<Self, Fault> {
        let message = choice["message"].as_object().cloned().unwrap_or_default();
        let Message { content, refusal, tool_calls, function_call } =
            Message::deserialize(&message).map_err(|error| {
                Fault::bad_reply(format!("bad reply: {}", json::explain(&error)))
            })?;
        let mut calls = tool_calls.unwrap_or_default();
        if calls.is_empty() {
            calls.extend(function_call.map(|call| Map::from_iter([("function".into(), call)])));
        }
        let calls = calls.into_iter().zip(next_id..).map(ProposedCall::read);
        let calls = calls.collect::<Result<Vec<_>, _>>()?;
        let texts = items(&content).filter_map(|part| {
            part.as_str().or(part["text"].as_str()).or(part["refusal"].as_str())
        });
        Ok(Self {
            text: texts.chain(refusal.as_deref()).collect(),
            finish: Finish::of(choice, !calls.is_empty()),
            calls,
            message,
        })
    }

    /// The message for the history: whole, and mended only where an endpoint would refuse it.
    pub fn echo(&self) -> Value {
        let mut message = self.message.clone();
        message.remove("function_call");
        message.remove("tool_calls");
        let mut message = Value::from(message);
        message["role"] = "assistant".into();
        if !self.calls.is_empty() {
            message["tool_calls"] = self.calls.iter().map(|call| call.echo.clone()).collect();
        }
        if message.get("content").is_none_or(|it| it.is_null() && self.calls.is_empty()) {
            message["content"] = "".into();
        }
        message
    }
}

impl Finish {
    fn of(choice: &Value, has_calls: bool) -> Self {
        let has_filter_failed = choice["finish_reason"] == "content_filter"
            && !choice["content_filter_results"]["error"].is_null();
        if !choice["error"].is_null() || has_filter_failed {
            return Self::BrokeOff("error".into());
        }
        let reason = match choice.get("finish_reason") {
            Some(Value::String(reason)) if !reason.is_empty() => reason,
            None => return Self::Unstated,
            // The model goes on after its calls, so nothing is concluded from this completion.
            Some(_) if has_calls => return Self::Unstated,
            Some(other) => return Self::BrokeOff(other.to_string()),
        };
        let (lower, native) = (reason.to_lowercase(), choice["native_finish_reason"].as_str());
        let loses_calls =
            |reason: &str| !has_calls && (reason.starts_with("tool") || reason == "function_call");
        // A router may report anything as `stop`, and give the model's own reason beside that.
        let has_failed = |native: &&str| {
            let native = &*native.to_lowercase();
            let is_known =
                FINISHED.contains(&native) || ["", "completed", &lower].contains(&native);
            loses_calls(native)
                || !(is_known || (FILTERED.contains(&native) && FILTERED.contains(&&*lower)))
        };
        let mut parts = list_of(&choice["message"]["content"]);
        let lost_its_calls =
            loses_calls(&lower) || (!has_calls && parts.any(|it| it["type"] == "tool_use"));
        match native.filter(has_failed) {
            _ if TRUNCATED.contains(&&*lower) => Self::Truncated,
            Some(native) => Self::BrokeOff(native.to_owned()),
            // Gemini writes `content_filter: SAFETY`.
            None if lower.split(':').all(|part| FILTERED.contains(&part.trim())) => Self::Filtered,
            None if FINISHED.contains(&&*lower) && !lost_its_calls => Self::Finished,
            None => Self::BrokeOff(reason.clone()),
        }
    }
}

impl ProposedCall {
    fn read((call, number): (Map<String, Value>, usize)) -> Result<Self, Fault> {
        let mut echo = Value::from(call);
        let Some(name) = echo["function"]["name"].as_str().map(str::to_owned) else {
            return Err(Fault::bad_reply("bad reply: a tool call names no function"));
        };
        let id = echo["id"].as_str().filter(|id| !id.is_empty());
        let id = id.map_or_else(|| format!("call{number:05}"), str::to_owned);
        (echo["id"], echo["type"]) = (id.clone().into(), "function".into());

        let function = &mut echo["function"];
        let text = match function["arguments"].take() {
            Value::Null => json!({}).to_string(),
            Value::String(text) if text.trim().is_empty() => json!({}).to_string(),
            Value::String(text) => text,
            other => other.to_string(),
        };
        let args = json::parse(&text).ok().filter(Value::is_object);
        // Some servers refuse a history with arguments that do not parse, or with an invalid name.
        function["arguments"] = if args.is_some() { &text } else { "{}" }.into();
        if !is_valid_name(&name) {
            function["name"] = super::tools::valid_name(&name).into();
        }
        Ok(Self { id, name, args: args.ok_or(text), echo })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_reason_is_a_finish() {
        let of = |reason: Value| Finish::of(&json!({"finish_reason": reason}), false);
        for reason in ["stop", "STOP", "end_turn", "eos"] {
            assert_eq!(of(reason.into()), Finish::Finished, "{reason}");
        }
        for reason in ["content_filter", "content_filter: PROHIBITED_CONTENT", "SAFETY"] {
            assert_eq!(of(reason.into()), Finish::Filtered, "{reason}");
        }
        assert_eq!(of("model_length".into()), Finish::Truncated);
        for reason in [
            "function_call_filter: MALFORMED_FUNCTION_CALL",
            "content_filter: OTHER",
            "content_filter_error",
            "tool_calls",
            "pause_turn",
            "stopped_by_operator",
        ] {
            assert_eq!(of(reason.into()), Finish::BrokeOff(reason.into()));
        }
        assert_eq!(of(Value::Null), Finish::BrokeOff("null".into()));
        let routed = json!({"finish_reason": "stop", "native_finish_reason": "MAX_TOKENS"});
        assert_eq!(Finish::of(&routed, false), Finish::BrokeOff("MAX_TOKENS".into()));
    }
}
