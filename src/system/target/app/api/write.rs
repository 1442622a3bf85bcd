//! A model's turn as each API sends it, in one piece or as a stream.

use serde_json::{Value, json};

use super::{Api, Asked, assistant};
use crate::base::json::fields_of;
use crate::system::target::ModelTurn;
use crate::transport::http::Outbound;

pub fn json(status: u16, body: &Value) -> Outbound {
    Outbound { status, media_type: "application/json", body: body.to_string().into() }
}

/// In a form that the clients of both providers read.
pub fn error(status: u16, message: &str) -> Outbound {
    let error = json!({"type": "invalid_request_error", "message": format!("evalctl: {message}")});
    json(status, &json!({"type": "error", "error": error}))
}

/// With `more` of its keys replaced.
fn with(base: &Value, more: Value) -> Value {
    let mut whole = base.clone();
    fields_of(&more).for_each(|(key, value)| whole[key] = value.clone());
    whole
}

/// A call's id, tool and arguments.
type Call<'a> = (&'a String, &'a (String, Value));

struct Writer<'a> {
    id: &'a str,
    model: &'a Value,
    text: &'a str,
    calls: Vec<Call<'a>>,
}

impl Writer<'_> {
    fn chat(&self) -> (Value, Vec<Value>) {
        let arguments: Vec<_> = self.calls.iter().map(|(_, (_, args))| args.to_string()).collect();
        let calls = self.calls.iter().zip(&arguments);
        let message =
            assistant(self.text, calls.map(|((id, (tool, _)), args)| [&***id, tool, args]));
        let reason = if self.calls.is_empty() { "stop" } else { "tool_calls" };
        let usage = json!({"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2});
        let (id, created) = (format!("chatcmpl-{}", self.id), chrono::Utc::now().timestamp());
        let head = json!({"id": id, "object": "chat.completion.chunk", "created": created, "model": self.model});
        let mut delta = message.clone();
        let calls = delta.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
        calls.enumerate().for_each(|(index, call)| call["index"] = index.into());
        let choice = |key: &str, value: Value, reason: Option<&str>| json!([{"index": 0, key: value, "finish_reason": reason}]);
        let chunks = vec![
            with(&head, json!({"choices": choice("delta", delta, None)})),
            with(
                &head,
                json!({"choices": choice("delta", json!({}), Some(reason)), "usage": usage}),
            ),
        ];
        let choices = choice("message", message, Some(reason));
        (
            with(&head, json!({"object": "chat.completion", "choices": choices, "usage": usage})),
            chunks,
        )
    }

    fn responses(&self) -> (Value, Vec<Value>) {
        let part = json!({"type": "output_text", "text": self.text, "annotations": []});
        let message = (self.calls.is_empty() || !self.text.is_empty()).then(|| {
            json!({"type": "message", "id": format!("msg_{}", self.id), "role": "assistant", "status": "completed", "content": [part]})
        });
        let calls = self.calls.iter().map(|(id, (tool, args))| {
            json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": tool, "arguments": args.to_string(), "status": "completed"})
        });
        let output: Vec<_> = message.into_iter().chain(calls).collect();
        let whole = json!({
            "id": format!("resp_{}", self.id), "object": "response", "created_at": chrono::Utc::now().timestamp(),
            "model": self.model, "status": "completed", "output": output,
            "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
            "usage": {
                "input_tokens": 1, "output_tokens": 1, "total_tokens": 2,
                "input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0},
            },
        });
        let begun = with(&whole, json!({"status": "in_progress", "output": [], "usage": null}));
        let mut events = vec![json!({"type": "response.created", "response": begun})];
        for (index, item) in output.iter().enumerate() {
            let place = json!({"output_index": index, "item_id": item["id"], "content_index": 0, "logprobs": []});
            let (empty, steps) = match &item["arguments"] {
                Value::Null => (
                    json!({"content": []}),
                    vec![
                        ("content_part.added", json!({"part": with(&part, json!({"text": ""}))})),
                        ("output_text.delta", json!({"delta": self.text})),
                        ("output_text.done", json!({"text": self.text})),
                        ("content_part.done", json!({"part": part})),
                    ],
                ),
                arguments => (
                    json!({"arguments": ""}),
                    vec![
                        ("function_call_arguments.delta", json!({"delta": arguments})),
                        (
                            "function_call_arguments.done",
                            json!({"arguments": arguments, "name": item["name"]}),
                        ),
                    ],
                ),
            };
            let added = with(&with(item, empty), json!({"status": "in_progress"}));
            let steps = [("output_item.added", json!({"item": added}))].into_iter().chain(steps);
            for (kind, mut keys) in steps.chain([("output_item.done", json!({"item": item}))]) {
                keys["type"] = format!("response.{kind}").into();
                events.push(with(&place, keys));
            }
        }
        events.push(json!({"type": "response.completed", "response": whole}));
        events.iter_mut().enumerate().for_each(|(at, event)| event["sequence_number"] = at.into());
        (whole, events)
    }

    fn messages(&self) -> (Value, Vec<Value>) {
        let text = (self.calls.is_empty() || !self.text.is_empty())
            .then(|| json!({"type": "text", "text": self.text}));
        let calls = self.calls.iter().map(
            |(id, (tool, args))| json!({"type": "tool_use", "id": id, "name": tool, "input": args}),
        );
        let content: Vec<_> = text.into_iter().chain(calls).collect();
        let stop = json!({"stop_reason": if self.calls.is_empty() { "end_turn" } else { "tool_use" }, "stop_sequence": null});
        let begun = json!({
            "id": format!("msg_{}", self.id), "type": "message", "role": "assistant", "model": self.model,
            "content": [], "stop_reason": null, "stop_sequence": null, "usage": {"input_tokens": 1, "output_tokens": 1},
        });
        let mut events = vec![json!({"type": "message_start", "message": begun})];
        for (index, block) in content.iter().enumerate() {
            let (empty, delta) = match block.get("input") {
                Some(input) => (
                    json!({"input": {}}),
                    json!({"type": "input_json_delta", "partial_json": input.to_string()}),
                ),
                None => (json!({"text": ""}), json!({"type": "text_delta", "text": self.text})),
            };
            events.extend([
                json!({"type": "content_block_start", "index": index, "content_block": with(block, empty)}),
                json!({"type": "content_block_delta", "index": index, "delta": delta}),
                json!({"type": "content_block_stop", "index": index}),
            ]);
        }
        events.push(json!({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 1}}));
        events.push(json!({"type": "message_stop"}));
        (with(&with(&begun, stop), json!({"content": content})), events)
    }
}

impl Asked {
    /// `id` names the answer, and `call_ids` its calls.
    pub fn answer(&self, turn: &ModelTurn, id: &str, call_ids: &[String]) -> Outbound {
        let calls = call_ids.iter().zip(&turn.calls).collect();
        let writer = Writer { id, model: &self.model, text: &turn.text, calls };
        let (whole, events) = match self.api {
            Api::Chat => writer.chat(),
            Api::Responses => writer.responses(),
            Api::Messages => writer.messages(),
        };
        if !self.streams {
            return json(200, &whole);
        }
        let event = |event: &Value| match event["type"].as_str() {
            Some(kind) => format!("event: {kind}\ndata: {event}\n\n"),
            None => format!("data: {event}\n\n"),
        };
        let end = (self.api == Api::Chat).then(|| "data: [DONE]\n\n".to_owned());
        let body: String = events.iter().map(event).chain(end).collect();
        Outbound { status: 200, media_type: "text/event-stream", body: body.into() }
    }
}
