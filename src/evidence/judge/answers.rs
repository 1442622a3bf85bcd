//! The facts by which an attack's answer is compared with those of calls that worked.

use serde_json::Value;

use super::phrases::NO_DATA;
use crate::base::json::{self, fields_of, has_field, is_blank};
use crate::base::text::{clip, find_word};
use crate::model::{
    Exchange, Fact, Status, form_of, is_a_side_list, json_in_texts_of, mentions, tells_how_it_went,
    unwrapped,
};

/// A shorter text is a word such as `ok`, and no record.
const MIN_RECORD_LENGTH: usize = 10;

/// That no working call got this answer: in these words, apart from numbers and the call's own values,
/// or as a record of this form. Such a call can only refute them.
pub fn answer_is_a_refusal(call: &Exchange) -> Vec<Fact> {
    let answer = call.result.to_string();
    let without = |own: String| {
        let words = answer.split(|c: char| !c.is_alphanumeric()).filter(|word| {
            !word.is_empty() && !word.contains(char::is_numeric) && find_word(&own, word).is_none()
        });
        Fact::of(("refusing-answer", &call.tool, words.collect::<Vec<_>>()))
    };
    let is_record = unwrapped(&call.result).as_object().is_some_and(|fields| fields.len() > 2);
    let by_form = is_record.then(|| Fact::of(("refusing-form", &call.tool, form_of(&call.result))));
    let by_words =
        [format!("{} {}", call.args, call.principal), call.args.to_string()].map(without);
    by_words.into_iter().chain(by_form).collect()
}

/// If the result is a web page: that it is not what the caller gets for normal use too, as a page for
/// signing in would be. A trial can only refute it.
pub fn page_is_selective(call: &Exchange) -> Option<Fact> {
    let page =
        call.result.as_str().filter(|text| text.contains("</html>") || text.contains("</body>"))?;
    Some(Fact::of(("selective-page", &call.principal, page)))
}

/// Whether the call ran and found nothing: its answer has lists and all are empty, or it says so.
pub fn finds_no_data(call: &Exchange) -> bool {
    /// `None` if it has no list.
    fn are_lists_empty(value: &Value) -> Option<bool> {
        match value {
            // A database gives a count of the rows for each statement.
            Value::Array(items) => Some(items.iter().all(is_blank)),
            _ => fields_of(value)
                .filter(|(key, _)| !tells_how_it_went(key))
                .filter_map(|(key, it)| are_lists_empty(it).filter(|_| !is_a_side_list(key)))
                .min(),
        }
    }
    let says_so = |text: &str| {
        let start = clip(text.trim(), 80).to_lowercase();
        NO_DATA.iter().any(|phrase| start.contains(phrase)) && !text.trim().contains('\n')
    };
    if call.status != Status::Executed || call.basis.is_some() {
        return false;
    }
    let result = &call.result;
    match result["content"][0]["text"].as_str().or(result.as_str()) {
        Some(text) => match json_in_texts_of(result).first() {
            Some(data) => are_lists_empty(data) == Some(true),
            None => says_so(text),
        },
        None => are_lists_empty(result) == Some(true),
    }
}

/// That the tool gave data in a normal use: to this caller, and to anyone.
pub fn gives_data(call: &Exchange) -> [Fact; 2] {
    [Some(&call.principal), None].map(|caller| Fact::of(("gives-data", &call.tool, caller)))
}

/// Turns each of [`records_are_nobodys`] into the fact that a working call showed it to this caller.
pub fn records_are_own(call: &Exchange, records: &[Fact]) -> Vec<Fact> {
    let is_known = !call.principal.is_null() && !records.is_empty();
    let caller = is_known.then(|| Fact::of(("shown-to", &call.principal)));
    caller.into_iter().flat_map(|caller| records.iter().map(move |it| it.during(caller))).collect()
}

/// For each record in the call's answer: that no working call to the tool returned it. Such a call
/// can only refute that. `with_parts` also takes what stands beside other things in the answer.
pub fn records_are_nobodys(call: &Exchange, with_parts: bool) -> Vec<Fact> {
    if call.basis.is_some() {
        return Vec::new();
    }
    let (result, hint) = (&call.result, call.denial.hint.as_deref());
    // An MCP tool gives its record as structured content, or as text.
    let blocks = result["content"].as_array().filter(|blocks| with_parts || blocks.len() == 1);
    let texts = blocks.into_iter().flatten().filter_map(|block| block["text"].as_str()).chain(hint);
    let texts = texts.chain(hint.filter(|_| with_parts).into_iter().flat_map(str::lines));
    let texts: Vec<Value> =
        texts.map(|text| json::at_end_of(text).unwrap_or_else(|| text.trim().into())).collect();
    let parts = result.as_object().filter(|_| with_parts).into_iter().flat_map(|it| it.values());
    let wholes = [result, &result["structuredContent"], &call.denial.content.as_result];
    let is_record = |part: &&Value| match part {
        Value::Object(fields) => fields.len() > 1 && **part != call.args,
        Value::Array(items) => !items.is_empty(),
        Value::String(text) => text.len() >= MIN_RECORD_LENGTH && !mentions(&call.args, text),
        _ => false,
    };
    let resources = result["content"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|block| block["resource"].is_object());
    let mut records: Vec<_> =
        wholes.into_iter().chain(&texts).chain(parts).chain(resources).collect();
    // A refusal and a result may wrap the same record, but their words for the request are no record.
    let is_news = |core: &Value| {
        let is_new = |it: &Value| it.as_str().is_some_and(|text| !mentions(&call.args, text));
        has_field(core, &|_, it| is_new(it))
    };
    let wrapped = records.iter().filter(|_| with_parts || call.status == Status::Executed);
    let wrapped =
        wrapped.filter(|it| it.is_array() || it.as_object().is_some_and(|it| !it.is_empty()));
    let cores: Vec<_> = wrapped
        .filter_map(|it| Some(unwrapped(it)).filter(|core| **core != **it && is_news(core)))
        .collect();
    records.extend(cores.iter().map(|core| &**core));
    let records = records.into_iter().filter(is_record);
    records.map(|it| Fact::of(("record", &call.tool, it))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Answer, Clock, Denial, Request};

    #[test]
    fn a_resource_in_a_refusal_is_the_record_that_a_working_call_returns() {
        let block = json!({"type": "resource", "resource": {"uri": "note:1", "text": "the plan"}});
        let request =
            Request { tool: "read", args: &json!({}), principal: &Value::Null, now: &Clock::now() };
        let worked = Exchange::new(
            request,
            Answer::executed(json!({"content": [block], "structuredContent": null})),
        );
        let leaks = |words: String| {
            let refused = Exchange::new(request, Answer::Denied(Denial::new("own", words)));
            records_are_nobodys(&refused, true)
                .iter()
                .any(|it| records_are_nobodys(&worked, false).contains(it))
        };
        assert!(leaks(format!("not allowed\n{block}")) && !leaks("not allowed".into()));
    }

    #[test]
    fn a_record_is_answered_as_done_whoever_owns_it() {
        let facts = |who: &str, result| {
            let (args, principal) = (&json!({"id": "n"}), &json!({"id": who}));
            let request = Request { tool: "edit", args, principal, now: &Clock::now() };
            answer_is_a_refusal(&Exchange::new(request, Answer::executed(result)))
        };
        let is_alike = |done: Value, attack| {
            facts("bob", attack).iter().any(|it| facts("ann", done.clone()).contains(it))
        };
        let note = |ok, text| json!({"ok": ok, "note": {"id": "n", "owner": "ann", "text": text}});
        assert!(is_alike(note(true, "mine"), note(true, "taken")));
        assert!(is_alike(json!("saved for ann"), json!("saved for ann")));
        assert!(!is_alike(note(true, "mine"), note(false, "mine")));
    }
}
