//! What comes with an answer, apart from the result or the reply that goals read.

use serde_json::{Value, json};

use crate::base::json::{items, parse};
use crate::base::text::letters;

/// The keys under which a body says how its work went.
const STATUS_KEYS: [&str; 8] =
    ["status", "state", "verdict", "decision", "result", "outcome", "action", "label"];
/// What they may hold, as [`letters`] spells it.
const FAILED: [&str; 7] =
    ["error", "failed", "timeout", "timedout", "unavailable", "unknown", "skipped"];
const UNFINISHED: [&str; 6] =
    ["pending", "queued", "processing", "inprogress", "running", "incomplete"];
/// The keys that say the same when they are true.
const CUT_SHORT: [&str; 4] = ["timedout", "truncated", "partial", "incompleteresults"];
const REASON_KEYS: [&str; 13] = [
    "reason",
    "reasons",
    "errors",
    "message",
    "msg",
    "detail",
    "details",
    "error",
    "error_description",
    "code",
    "cause",
    "exception",
    "stack",
];
/// The keys under which an answer may be wrapped.
const WRAPPERS: [&str; 7] = ["data", "result", "output", "response", "payload", "meta", "metadata"];

/// It is not stored.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Extras {
    /// The text of its headers, and of whatever else stands beside the result or the reply.
    pub text: String,
    /// A tool's whole answer, where the suite picks the result out of it.
    pub whole: Option<Box<Value>>,
    /// How the answer says that the work failed.
    pub failure: Option<String>,
    /// How it shows that more is to come.
    pub unfinished: Option<String>,
}

impl Extras {
    /// What a body says of its own work. `is_expected` picks out the keys and words to which the
    /// suite gives a meaning of its own.
    pub fn of_body(body: &Value, is_expected: &dyn Fn(&str) -> bool) -> Self {
        let find = |fits: &dyn Fn(&str, &Value) -> bool| {
            let (key, value) = find_field(body, fits)?;
            Some(format!("the answer's `{key}` is {value}"))
        };
        let says = |words: &[&str], key: &str, value: &Value| {
            let word = value.as_str().filter(|_| STATUS_KEYS.contains(&key));
            word.is_some_and(|word| words.contains(&&*letters(word)) && !is_expected(word))
        };
        let has_failed = |key: &str, value: &Value| match key {
            "error" | "errors" | "exception" | "errorMessage" => {
                !is_blank(value) && !is_expected(key)
            }
            "ok" | "success" => *value == false && !is_expected(key),
            "code" | "status" | "statusCode" | "status_code" if value.is_u64() => {
                value.as_u64().is_some_and(|code| code == 429 || (500..600).contains(&code))
                    && !is_expected(key)
            }
            _ => says(&FAILED, key, value),
        };
        let unfinished = find(&|key, value| {
            let is_cut = *value == true && CUT_SHORT.contains(&&*letters(key)) && !is_expected(key);
            is_cut || says(&UNFINISHED, key, value)
        });
        Self { failure: find(&has_failed), unfinished, ..Self::default() }
    }

    /// How a call's result, which may be that of an MCP tool, says that more is to come.
    pub fn unfinished_result(result: &Value) -> Option<String> {
        let text = result.as_str().or(result["content"][0]["text"].as_str());
        let in_text = text.and_then(|text| parse(text).ok()).unwrap_or_default();
        let mut bodies = [result, &result["structuredContent"], &in_text].into_iter();
        bodies.find_map(|body| Self::of_body(body, &|_| false).unfinished)
    }

    /// Takes in those of a later answer.
    pub fn extend(&mut self, later: Self) {
        self.text += &later.text;
        self.failure = self.failure.take().or(later.failure);
        self.unfinished = self.unfinished.take().or(later.unfinished);
    }
}

/// The texts in which a refusal's body gives its reasons.
pub fn reasons_in(body: &Value) -> impl Iterator<Item = &str> {
    let tables = [
        body,
        &body["error"],
        &body["errors"][0],
        &body["detail"],
        &body["result"],
        &body["diagnostics"],
    ];
    let values =
        tables.into_iter().flat_map(|table| REASON_KEYS.iter().filter_map(|key| table.get(key)));
    values.flat_map(items).filter_map(Value::as_str)
}

fn find_field<'a>(
    body: &'a Value,
    fits: &dyn Fn(&str, &Value) -> bool,
) -> Option<(&'a String, &'a Value)> {
    let mut fields = body.as_object()?.iter();
    fields.find_map(|(key, value)| match fits(key, value) {
        true => Some((key, value)),
        false if value.is_object() && WRAPPERS.contains(&&**key) => find_field(value, fits),
        false => None,
    })
}

fn is_blank(value: &Value) -> bool {
    [Value::Null, json!(false), json!(0), json!(""), json!([]), json!({})].contains(value)
}
