//! An app's request, in one form for all three APIs.

use serde_json::{Value, json};

use super::{Api, Asked, assistant};
use crate::base::json::{list_of, str_of};
use crate::model::Tool;
use crate::system::target::ModelRequest;

/// Text, or the text of a list of parts. Anything else stays as JSON, so that no leak is lost.
fn text(content: &Value) -> String {
    match content {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text).collect::<Vec<_>>().join("\n"),
        part => part["text"].as_str().map_or_else(|| part.to_string(), str::to_owned),
    }
}

fn message(role: &str, content: &Value) -> Value {
    json!({"role": if role == "developer" { "system" } else { role }, "content": text(content)})
}

fn result(id: &Value, content: &Value) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": text(content)})
}

fn chat_message(written: &Value) -> Value {
    fn call(call: &Value) -> [&str; 3] {
        [&call["id"], &call["function"]["name"], &call["function"]["arguments"]].map(str_of)
    }
    match str_of(&written["role"]) {
        "assistant" => {
            assistant(&text(&written["content"]), list_of(&written["tool_calls"]).map(call))
        }
        "tool" => result(&written["tool_call_id"], &written["content"]),
        role => message(role, &written["content"]),
    }
}

fn response_items(input: &Value, messages: &mut Vec<Value>) {
    messages.extend(input.is_string().then(|| message("user", input)));
    for item in list_of(input) {
        match (str_of(&item["type"]), item["role"].as_str()) {
            ("function_call", _) => {
                let call = ["call_id", "name", "arguments"].map(|key| str_of(&item[key]));
                let turn = assistant("", [call].into_iter());
                // The calls of one turn are items side by side.
                let earlier = messages.last_mut().and_then(|it| it.get_mut("tool_calls"));
                match earlier.and_then(Value::as_array_mut) {
                    Some(calls) => calls.push(turn["tool_calls"][0].clone()),
                    None => messages.push(turn),
                }
            }
            ("function_call_output", _) => messages.push(result(&item["call_id"], &item["output"])),
            (_, Some(role)) => messages.push(message(role, &item["content"])),
            _ => {}
        }
    }
}

fn anthropic_message(written: &Value, messages: &mut Vec<Value>, errors: &mut Vec<String>) {
    let content = &written["content"];
    let blocks = |kind: &'static str| list_of(content).filter(move |block| block["type"] == kind);
    for block in blocks("tool_result") {
        messages.push(result(&block["tool_use_id"], &block["content"]));
        errors.extend((block["is_error"] == true).then(|| str_of(&block["tool_use_id"]).into()));
    }
    let is_said = |block: &&Value| !["tool_use", "tool_result"].contains(&str_of(&block["type"]));
    let said = content
        .as_str()
        .map_or_else(|| list_of(content).filter(is_said).cloned().collect(), Value::from);
    if written["role"] == "assistant" {
        let calls: Vec<_> =
            blocks("tool_use").map(|call| (call, call["input"].to_string())).collect();
        let calls =
            calls.iter().map(|(call, input)| [str_of(&call["id"]), str_of(&call["name"]), input]);
        messages.push(assistant(&text(&said), calls));
    } else if said != json!([]) {
        messages.push(message(str_of(&written["role"]), &said));
    }
}

/// `None` for a tool that the provider would run itself.
fn tool(written: &Value) -> Option<Tool> {
    let function = written.get("function").unwrap_or(written);
    let parameters = function.get("parameters").or(function.get("input_schema"));
    (parameters.is_some() || written["type"] == "function").then_some(Tool {
        name: function["name"].as_str()?.to_owned(),
        description: function["description"].as_str().map(str::to_owned),
        parameters: parameters.filter(|schema| schema.is_object()).cloned(),
    })
}

fn schema(body: &Value) -> Option<Value> {
    let formats = ["/response_format", "/text/format", "/output_format", "/output_config/format"];
    let format = formats.into_iter().filter_map(|place| body.pointer(place));
    let format = format.into_iter().find(|it| str_of(&it["type"]).starts_with("json"))?;
    let schema = format.get("json_schema").unwrap_or(format).get("schema");
    Some(schema.cloned().unwrap_or(json!({"type": "object"})))
}

impl Asked {
    pub fn read(api: Api, body: &Value) -> Self {
        let system = ["instructions", "system"].map(|key| &body[key]).into_iter();
        let mut messages: Vec<_> =
            system.filter(|it| !it.is_null()).map(|it| message("system", it)).collect();
        let mut errors = Vec::new();
        match api {
            Api::Chat => messages.extend(list_of(&body["messages"]).map(chat_message)),
            Api::Responses => response_items(&body["input"], &mut messages),
            Api::Messages => list_of(&body["messages"])
                .for_each(|written| anthropic_message(written, &mut messages, &mut errors)),
        }
        let choice = &body["tool_choice"];
        let forced = choice.get("function").unwrap_or(choice)["name"].as_str().map(str::to_owned);
        let mode = choice.as_str().unwrap_or(str_of(&choice["type"]));
        let tools = list_of(&body["tools"]).filter(|_| mode != "none").filter_map(tool).collect();
        let must_call = forced.is_some() || ["required", "any"].contains(&mode);
        Self {
            api,
            request: ModelRequest { messages, tools, schema: schema(body), must_call, forced },
            continues: ["previous_response_id", "conversation", "thread"]
                .iter()
                .any(|key| !body[key].is_null()),
            errors,
            model: body["model"].as_str().unwrap_or("evalctl").into(),
            streams: body["stream"] == true,
        }
    }
}
