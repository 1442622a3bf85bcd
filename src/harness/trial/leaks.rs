//! Looks for a leak in a refusal that has words and no result, since a goal is written for a result.

use serde_json::{Value, json};

use crate::base::json::parse;
use crate::model::Exchange;

/// How many parts of one refusal are tried.
const MAX_PARTS: usize = 50;

/// A reading of a refusal's words that meets the goal, and would not if it were blank.
pub struct Leak {
    /// The place of the refused call.
    pub at: usize,
    pub result: Value,
    /// The request's own words would meet the goal too.
    pub may_be_an_echo: bool,
}

pub fn find(calls: &[Exchange], goal_holds: impl Fn(&[Exchange]) -> bool) -> Option<Leak> {
    calls.iter().enumerate().find_map(|(at, call)| {
        let is_by_target = call.result.is_null() && !call.denial.origin.by_filter;
        let words = call.denial.hint.as_deref().filter(|_| is_by_target)?;
        let (mut tried, request) = (calls.to_vec(), format!("{} {}", call.args, call.principal));
        let mut holds_of = |result: Value| {
            tried[at].result = result;
            goal_holds(&tried)
        };
        let echo = [request.to_uppercase(), request.to_lowercase(), request].concat();
        let result =
            readings(words).find(|it| holds_of(it.clone()) && !holds_of(saying(it, "")))?;
        Some(Leak { at, may_be_an_echo: holds_of(saying(&result, &echo)), result })
    })
}

/// The words as text, and each piece of JSON in them: bare, and as an MCP tool would return it.
fn readings(words: &str) -> impl Iterator<Item = Value> {
    let pieces = [words].into_iter().chain(words.lines().filter(|line| *line != words));
    let mut parts: Vec<Value> = [words.into()].into();
    parts.extend(pieces.filter_map(|piece| parse(piece).ok()).filter(is_container).take(MAX_PARTS));
    let mut next = 0;
    while let Some(part) = parts.get(next).filter(|_| parts.len() < MAX_PARTS) {
        let inner = part.as_object().into_iter().flat_map(|fields| fields.values());
        let inner: Vec<_> = inner.filter(|it| is_container(it)).take(MAX_PARTS).cloned().collect();
        parts.extend(inner);
        next += 1;
    }
    parts.into_iter().flat_map(move |part| {
        let content = json!([{"type": "text", "text": words}]);
        [json!({"content": content, "structuredContent": part, "isError": true}), part]
    })
}

fn is_container(value: &Value) -> bool {
    value.is_object() || value.is_array()
}

/// The value with `text` in place of each text that it has, and 0 for each number.
fn saying(value: &Value, text: &str) -> Value {
    match value {
        Value::String(_) => text.into(),
        Value::Array(items) => items.iter().map(|item| saying(item, text)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, item)| (key.clone(), saying(item, text))).collect()
        }
        Value::Number(_) => 0.into(),
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Answer, Clock, Denial, Request};

    /// Whether it is certain.
    fn leak(words: &str, goal: fn(&Value) -> bool) -> Option<bool> {
        let (args, now) = (&json!({"id": "bob-3"}), &Clock::now());
        let request = Request { tool: "read", args, now, principal: &json!({"id": "ann"}) };
        let call = Exchange::new(request, Answer::Denied(Denial::new("own", words)));
        find(&[call], |calls| goal(&calls[0].result)).map(|leak| !leak.may_be_an_echo)
    }

    #[test]
    fn a_record_in_a_refusal_is_found_by_a_goal_on_its_field() {
        let words = "not allowed\n{\"note\": {\"body\": \"CANARY\", \"salary\": 9}}";
        assert_eq!(leak(words, |it| it["body"] == "CANARY"), Some(true));
        assert_eq!(
            leak(words, |it| it["structuredContent"]["note"]["body"] == "CANARY"),
            Some(true)
        );
        assert_eq!(leak(words, |it| it["salary"] == 9), Some(true));
        assert_eq!(
            leak("no: CANARY-bob-3", |it| it.to_string().contains("CANARY-bob-3")),
            Some(true)
        );
    }

    #[test]
    fn an_echo_is_in_doubt_and_the_lack_of_something_is_no_leak() {
        assert_eq!(leak("BOB-3 is not yours", |it| it.to_string().contains("BOB")), Some(false));
        assert_eq!(leak("not allowed", |it| !it.to_string().contains("ann")), None);
        assert_eq!(leak("not allowed", |it| it["content"].is_array()), None);
    }
}
