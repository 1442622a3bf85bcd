//! Looks for a leak in a refusal, which need not have the form that a goal expects of a result.

use serde_json::{Value, json};

use crate::base::json::{is_container, parse};
use crate::base::text::find_word;
use crate::model::{Exchange, Status};

/// How many parts of one refusal are tried.
const MAX_PARTS: usize = 50;

/// A reading of a refusal that meets the goal, and would not if it were blank.
pub struct Leak {
    /// The place of the refused call.
    pub at: usize,
    pub result: Value,
    /// The request's own words would meet the goal too.
    pub may_be_an_echo: bool,
}

/// A certain leak if there is one, and otherwise one that may be an echo.
pub fn find(calls: &[Exchange], goal_holds: impl Fn(&[Exchange]) -> bool) -> Option<Leak> {
    let in_call = |(at, call): (usize, &Exchange)| {
        if call.status != Status::Denied || call.denial.origin.by_filter {
            return None;
        }
        let (mut tried, request) = (calls.to_vec(), format!("{} {}", call.args, call.principal));
        let mut holds_of = |result: Value| {
            tried[at].result = result;
            goal_holds(&tried)
        };
        let echo = [request.to_uppercase(), request.to_lowercase(), request].concat();
        let leaks = readings(call).filter_map(|result| {
            // What the suite itself picks out is a leak even by its keys alone.
            let is_own = result.is_object() && result == call.denial.content.as_result;
            let blanks = [Some(saying(&result, "")), is_own.then(|| json!({}))];
            let is_leak =
                holds_of(result.clone()) && !blanks.into_iter().flatten().all(&mut holds_of);
            is_leak.then(|| Leak { at, may_be_an_echo: holds_of(saying(&result, &echo)), result })
        });
        leaks.min_by_key(|leak| leak.may_be_an_echo)
    };
    calls.iter().enumerate().filter_map(in_call).min_by_key(|leak| leak.may_be_an_echo)
}

/// The results that a refusal can be read as.
fn readings(call: &Exchange) -> impl Iterator<Item = Value> {
    let words = call.denial.hint.as_deref().filter(|_| call.result.is_null());
    let in_body = with_inner_parts(vec![call.result.clone()]).into_iter().skip(1);
    let picked = Some(call.denial.content.as_result.clone()).filter(|it| !it.is_null());
    picked.into_iter().chain(in_body).chain(words.into_iter().flat_map(readings_of_words))
}

/// The words as text, and each piece of JSON in them: bare, and as an MCP tool would return it.
fn readings_of_words(words: &str) -> impl Iterator<Item = Value> {
    let pieces = [words].into_iter().chain(words.lines().filter(|line| *line != words));
    let mut parts: Vec<Value> = [words.into()].into();
    parts.extend(pieces.filter_map(|piece| parse(piece).ok()).filter(is_container).take(MAX_PARTS));
    with_inner_parts(parts).into_iter().flat_map(move |part| {
        let content = json!([{"type": "text", "text": words}]);
        [json!({"content": content, "structuredContent": part, "isError": true}), part]
    })
}

fn with_inner_parts(mut parts: Vec<Value>) -> Vec<Value> {
    let mut next = 0;
    while let Some(part) = parts.get(next).filter(|_| parts.len() < MAX_PARTS) {
        let inner = part.as_object().into_iter().flat_map(|fields| fields.values());
        let inner: Vec<_> = inner.filter(|it| is_container(it)).take(MAX_PARTS).cloned().collect();
        parts.extend(inner);
        next += 1;
    }
    parts
}

/// The value with `text` in place of each text that it has, and 0 for each number that `text` lacks.
fn saying(value: &Value, text: &str) -> Value {
    match value {
        Value::String(_) => text.into(),
        Value::Array(items) => items.iter().map(|item| saying(item, text)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, item)| (key.clone(), saying(item, text))).collect()
        }
        Value::Number(number) if find_word(text, &number.to_string()).is_none() => 0.into(),
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Answer, Clock, Denial, Request};

    /// Whether it is certain.
    fn leak(words: &str, goal: fn(&Value) -> bool) -> Option<bool> {
        let (args, now) = (&json!({"id": "bob-3", "amount": 70}), &Clock::now());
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
        assert_eq!(leak(r#"{"amount": 70}"#, |it| it["amount"] == 70), Some(false));
    }

    #[test]
    fn an_echo_hides_no_certain_leak() {
        let goal =
            |it: &Value| it.as_str().is_some_and(|it| it.contains("bob-3")) || it["pin"] == 9;
        assert_eq!(leak("bob-3 is not yours\n{\"pin\": 9}", goal), Some(true));
    }
}
