//! An answer, as the result of an MCP call.

use rmcp::model::{CallToolResult, ErrorData};
use serde_json::{Value, json};

use super::stdio::VERBATIM;
use crate::base::{Secrets, json_scan};
use crate::guard::traces::DENIED;
use crate::model::Answer;
use crate::system::target::mcp::RelayedExtras;

/// `is_reshaped` says that the settings choose what of a result the agent gets, by `returns`.
pub fn result(
    answer: Answer,
    extras: RelayedExtras,
    is_reshaped: bool,
    secrets: &Secrets,
) -> Result<CallToolResult, ErrorData> {
    let text = |text: &str| json!([{"type": "text", "text": text}]);
    let mut result = match answer {
        Answer::Executed { result, .. } if is_whole_reply(&result) => result,
        Answer::Executed { result: Value::String(message), .. } => {
            json!({"content": text(&message)})
        }
        Answer::Executed { result, .. } | Answer::Inferred { result, .. } => {
            let structured = Some(&result).filter(|result| result.is_object());
            json!({"content": text(&result.to_string()), "structuredContent": structured})
        }
        // A denial is a tool's error and not the protocol's, so that the model gets to read it.
        Answer::Denied(denial) => {
            let (rule, hint) = (denial.rule.as_deref(), denial.hint.as_deref().unwrap_or_default());
            let message = format!("{DENIED}{}: {hint}", rule.unwrap_or("the server"));
            json!({"content": text(&message), "isError": true, "_meta": {"evalctl/denial": denial}})
        }
        Answer::Failed(message) | Answer::Unread(message) => {
            json!({"content": text(&message), "isError": true})
        }
    };
    // `_meta` may repeat what `returns` leaves out, or what the policy cuts.
    for (key, value) in extras.meta.into_iter().filter(|_| !is_reshaped) {
        result["_meta"][key] = value;
    }
    let unscrubbed = extras.unrounded.as_ref().map(|_| result["structuredContent"].clone());
    secrets.scrub_json(&mut result);
    if let Some(written) = extras.unrounded {
        let structured = result.get("structuredContent").filter(|it| !it.is_null());
        let is_untouched = structured == unscrubbed.as_ref() && secrets.scrub(&written) == written;
        if !is_reshaped && is_untouched {
            result["_meta"][VERBATIM] = written.into();
        } else if has_rounded_integer(&result, &written) {
            let message = "the call was made, and its result has an integer beyond 64 bits, \
                           which cannot be passed on exactly";
            result = json!({"content": text(message), "isError": true});
        }
    }
    if let Some(keys) = result.as_object_mut() {
        keys.retain(|_, value| !value.is_null());
    }
    serde_json::from_value(result).map_err(|_| {
        ErrorData::internal_error("the call was made, and its result cannot be passed on", None)
    })
}

/// Whether `result` shows an integer of `written` in its rounded form.
fn has_rounded_integer(result: &Value, written: &str) -> bool {
    let shown = result.to_string();
    let integers = json_scan::inexact_numbers(written).filter(|it| !it.contains(['.', 'e', 'E']));
    let rounded = integers.filter_map(|it| serde_json::from_str::<Value>(it).ok());
    rounded.map(|it| it.to_string()).any(|rounded| shown.contains(&rounded))
}

/// As the `mcp` target gives it, unless `returns` says otherwise.
fn is_whole_reply(result: &Value) -> bool {
    let keys = result.as_object().into_iter().flat_map(|entries| entries.keys());
    keys.eq(["content", "isError", "structuredContent"])
}
