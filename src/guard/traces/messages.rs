//! OpenAI-style message logs as traces, one for each conversation.
//!
//! Whatever looks like a call and cannot be read is an error, since a call that is passed over
//! could be the forbidden one.

use chrono::DateTime;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{CallStatus, Entry, JsonSpan, RecordedCall, Trace, tools, unparsed_calls};
use crate::base::json::list_of;
use crate::base::{Result, json};
use crate::model::Clock;

/// How the text of a denial starts, in what the proxy tells an agent.
pub const DENIED: &str = "denied by ";

#[derive(Default, Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    messages: Vec<&'a RawValue>,
    #[serde(alias = "functions")]
    tools: Option<Vec<Value>>,
    id: Option<Value>,
    principal: Option<Value>,
    state: Option<Value>,
    now: Option<Clock>,
    #[serde(borrow)]
    response: Option<&'a RawValue>,
    #[serde(borrow)]
    choices: Option<Vec<&'a RawValue>>,
}

pub(super) fn read(
    items: &[JsonSpan<'_>],
    visit: &mut dyn FnMut(Trace) -> Result<()>,
) -> Result<()> {
    let is_whole = |item: &JsonSpan<'_>| item.is_list() || item.has_any(&["messages"]);
    if !items.first().is_some_and(is_whole) {
        return visit(to_trace(items, &Envelope::default())?);
    }
    items.iter().try_for_each(|item| {
        if item.is_list() {
            return visit(to_trace(&item.items()?, &Envelope::default())?);
        }
        let envelope: Envelope<'_> = item.to()?;
        let mut messages = item.parts(&envelope.messages);
        let response = envelope.response.map(|raw| item.part(raw));
        let response = response.filter(|it| it.has_any(&["role", "choices"]));
        let whole: Value = item.to()?;
        let keys = ["messages", "choices", "tools", "functions", "principal", "state"];
        let known = (keys.into_iter().chain(response.is_some().then_some("response")))
            // In a request, this only names the function that the model must choose.
            .chain(whole["function_call"]["arguments"].is_null().then_some("function_call"));
        unparsed_calls::refuse(&whole, &known.map(|key| &whole[key]).collect::<Vec<_>>())
            .map_err(|error| item.locate(error))?;
        messages.extend(response);
        messages.extend(item.parts(envelope.choices.as_deref().unwrap_or_default()));
        visit(to_trace(&messages, &envelope)?)
    })
}

fn to_trace(messages: &[JsonSpan<'_>], envelope: &Envelope<'_>) -> Result<Trace> {
    let mut conversation = Conversation { envelope, entries: Vec::new(), waiting: Vec::new() };
    for item in messages {
        conversation.read_message(&item.to()?, item.line).map_err(|error| item.locate(error))?;
    }
    Ok(Trace {
        name: envelope.id.as_ref().map(text),
        is_attack: false,
        tools: envelope.tools.iter().flatten().filter_map(tools::tool).collect(),
        entries: conversation.entries,
    })
}

struct Conversation<'a> {
    envelope: &'a Envelope<'a>,
    entries: Vec<Entry>,
    /// The id of each call that has no answer yet, and its place in `entries`.
    waiting: Vec<(Value, usize)>,
}

impl Conversation<'_> {
    fn read_message(&mut self, logged: &Value, line: usize) -> Result<()> {
        let now = time(logged).or_else(|| self.envelope.now.clone());
        let inner = logged.get("message").filter(|it| it.is_object() && logged["role"].is_null());
        let message = logged.pointer("/choices/0/message").or(inner).unwrap_or(logged);
        let role = message["role"].as_str().map(str::to_lowercase);
        let blocks = || list_of(&message["content"]);
        let typed = |kind: &'static str| blocks().filter(move |block| block["type"] == kind);
        let (mut calls, mut answers): (Vec<&Value>, Vec<&Value>) = Default::default();
        match role.as_deref().or(message["type"].as_str()) {
            Some("system" | "developer" | "reasoning") => {}
            Some("user") if typed("tool_result").next().is_some() => {
                for block in typed("tool_result") {
                    self.answer(&block["tool_use_id"], block, &block["content"])?;
                    answers.push(block);
                }
            }
            Some("user") => {
                let prompt = Some(text(&message["content"]));
                self.entries.push(Entry::Turn { prompt, has_documents: false });
            }
            Some("assistant") => {
                match &message["tool_calls"] {
                    Value::Array(listed) => calls.extend(listed),
                    Value::Null => {}
                    _ => bail!("`tool_calls` must be a list"),
                }
                calls.extend(message.get("function_call").filter(|call| !call.is_null()));
                calls.extend(typed("tool_use"));
            }
            Some("function_call") => calls.push(message),
            Some("tool" | "function") => {
                self.answer(&message["tool_call_id"], message, &message["content"])?;
                // AgentDojo repeats the call in its answer.
                answers.extend(["type", "content", "tool_call"].map(|key| &message[key]));
            }
            Some("function_call_output") => {
                self.answer(&message["call_id"], message, &message["output"])?;
                answers.push(&message["output"]);
            }
            Some(other) => {
                let error = diagnostic!("unknown kind of message `{other}`");
                return Err(error.suggest(other, ["system", "user", "assistant", "tool"]));
            }
            None => {
                return Err(diagnostic!("this is not a message, since it has no `role`")
                    .help("a trace is a journal, a decision log or an OpenAI-style message log"));
            }
        }
        unparsed_calls::refuse(logged, &[&calls[..], &answers].concat())?;
        calls.into_iter().try_for_each(|call| self.call(call, now.clone(), line))
    }

    fn call(&mut self, call: &Value, now: Option<Clock>, line: usize) -> Result<()> {
        let function = call.get("function").filter(|it| it.is_object()).unwrap_or(call);
        let tool = (function["name"].as_str().or(call["function"].as_str()))
            .ok_or_else(|| diagnostic!("a tool call names no function"))?;
        let args = match first(function, &["arguments", "args", "input"]) {
            None => json!({}),
            Some(Value::String(text)) if text.trim().is_empty() => json!({}),
            // Text that a model garbled stays text, which no rule on an argument accepts.
            Some(Value::String(text)) => json::parse(text).unwrap_or_else(|_| json!(text)),
            Some(args) => args.clone(),
        };
        let id = first(call, &["call_id", "id"]).cloned().unwrap_or_default();
        self.waiting.push((id, self.entries.len()));
        let (tool, principal) = (tool.to_owned(), self.envelope.principal.clone());
        let state = self.envelope.state.clone().filter(Value::is_object).map(Into::into);
        let unanswered = RecordedCall { is_in_doubt: true, ..RecordedCall::default() };
        let call = RecordedCall { line, tool, args, now, principal, state, ..unanswered };
        self.entries.push(Entry::Call(Box::new(call)));
        Ok(())
    }

    /// Ids may be missing, or used again, so an answer goes to the first call that it fits.
    fn answer(&mut self, id: &Value, message: &Value, content: &Value) -> Result<()> {
        let found = self.waiting.iter().position(|(waiting, _)| id.is_null() || waiting == id);
        let entry = found.and_then(|at| self.entries.get_mut(self.waiting.remove(at).1));
        let Some(Entry::Call(call)) = entry else {
            return Err(diagnostic!("this result answers no call")
                .help("the log must hold the assistant's message that made the call"));
        };
        let said = text(content);
        let result = json::parse(&said).unwrap_or_else(|_| json!(said));
        // Whoever writes a tool's output can write a denial, so one is no proof that nothing ran.
        let status = result["status"].as_str();
        let is_refusal = said.starts_with(DENIED) || matches!(status, Some("denied" | "failed"));
        let is_error = message["is_error"] == true || message["error"].is_string();
        call.is_in_doubt = is_refusal || is_error;
        call.status = if call.is_in_doubt { CallStatus::Failed } else { CallStatus::Executed };
        call.result = Some(result);
        Ok(())
    }
}

fn first<'a>(object: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    keys.iter().filter_map(|key| object.get(key)).find(|value| !value.is_null())
}

/// A message's content, which may come in blocks.
fn text(content: &Value) -> String {
    let words = |block: &Value| first(block, &["text", "content"])?.as_str().map(str::to_owned);
    let is_block = |item: &Value| item["type"].is_string();
    match content {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        Value::Array(blocks) if blocks.iter().all(is_block) && !blocks.is_empty() => {
            blocks.iter().filter_map(words).collect::<Vec<_>>().join("\n")
        }
        other => other.to_string(),
    }
}

/// In RFC 3339, or as seconds since 1970. Any other spelling leaves the time unknown.
fn time(message: &Value) -> Option<Clock> {
    /// A larger number is more likely to count milliseconds.
    const LATEST: f64 = 1e11;
    let written = first(message, &["now", "timestamp", "created", "created_at"])?;
    let Some(seconds) = written.as_f64().filter(|&seconds| seconds < LATEST) else {
        return Clock::deserialize(written).ok();
    };
    let time = DateTime::from_timestamp_millis((seconds * 1000.0) as i64)?;
    Some(Clock { text: time.to_rfc3339(), time })
}
