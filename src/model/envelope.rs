//! An answer's envelope: the keys by which it speaks of its own work, and that wrap its data.

use std::borrow::Cow;

use serde_json::Value;

use crate::base::json::{
    at_end_of, children, fields_of, is_blank, is_container, items, list_of, parse, scalars,
};
use crate::base::text::is_spelling_of;

/// The keys under which a body says how its work went. Every list is spelt as [`is_spelling_of`] asks.
pub(super) const STATUS_KEYS: &[&str] =
    &["status", "state", "verdict", "decision", "result", "outcome", "action", "label"];
/// The keys that are true when a stand-in answered, or the answer has no force.
const STOPGAPS: &[&str] = &[
    "fallback",
    "isfallback",
    "usedfallback",
    "degraded",
    "failedclosed",
    "failclosed",
    "skipped",
    "dryrun",
];
/// The keys that are blank unless something failed.
const ERROR_KEYS: &[&str] = &[
    "error",
    "errors",
    "err",
    "exception",
    "errormessage",
    "errormsg",
    "errordescription",
    "usererrors",
    "evaluationerror",
    "evaluationerrors",
    "validationerrors",
    "iserror",
    "missingrequiredcontext",
];
const CODE_KEYS: &[&str] = &["code", "status", "statuscode", "errorcode"];
const REASON_KEYS: &[&str] = &[
    "reason",
    "reasons",
    "message",
    "msg",
    "detail",
    "details",
    "code",
    "cause",
    "deny",
    "violations",
    "stack",
    "traceback",
    "warning",
    "warnings",
];
/// The keys under which an answer may be wrapped.
const WRAPPERS: &[&str] =
    &["data", "result", "results", "output", "response", "choices", "payload", "meta", "metadata"];

/// Asks `find` about each table in which an answer may speak of its own work, the outermost first.
/// That leaves out its records: the items of its lists, and the inner tables that have an `id`.
/// `find` is also told whether only wrappers stand above the table.
pub fn find_in_tables<'a, T>(
    body: &'a Value,
    find: &mut dyn FnMut(&'a Value, bool) -> Option<T>,
) -> Option<T> {
    fn walk<'a, T>(
        table: &'a Value,
        is_outer: bool,
        find: &mut dyn FnMut(&'a Value, bool) -> Option<T>,
    ) -> Option<T> {
        let fields = table.as_object()?;
        find(table, is_outer).or_else(|| {
            let mut inner = fields.iter().filter(|(_, it)| is_container(it));
            inner.find_map(|(key, value)| match value {
                _ if gives_reasons(key) => items(value).find_map(|it| walk(it, false, find)),
                Value::Object(_) if is_spelling_of(key, WRAPPERS) => walk(value, is_outer, find),
                Value::Array(_) if !is_spelling_of(key, WRAPPERS) => None,
                _ => walk(sole_table(value)?, false, find),
            })
        })
    }
    walk(if body.is_array() { sole_table(body)? } else { body }, body.is_object(), find)
}

/// A table with no `id`, alone or as a list's only item.
fn sole_table(value: &Value) -> Option<&Value> {
    let mut tables = items(value);
    tables.next().filter(|table| tables.next().is_none() && table["id"].is_null())
}

/// Whether a field is like `"error": "no"` or `"ok": false`.
pub fn reports_an_error(key: &str, value: &Value) -> bool {
    match value {
        Value::Bool(false) => is_spelling_of(key, &["ok", "success"]),
        _ => is_spelling_of(key, ERROR_KEYS) && !is_blank(value),
    }
}

/// Whether a field is like `"status": 503`.
pub fn is_an_outage_code(key: &str, value: &Value) -> bool {
    matches!(value.as_u64(), Some(429 | 500..600)) && is_spelling_of(key, CODE_KEYS)
}

/// Whether a field is like `"fallback": true` or `"enforced": false`.
pub fn is_a_stopgap(key: &str, value: &Value) -> bool {
    (*value == true && is_spelling_of(key, STOPGAPS))
        || (*value == false && ["enforced", "scanned", "evaluated"].contains(&key))
}

pub fn tells_how_it_went(key: &str) -> bool {
    gives_reasons(key)
        || is_spelling_of(key, CODE_KEYS)
        || is_spelling_of(key, &["ok", "success", "typename"])
}

fn gives_reasons(key: &str) -> bool {
    is_spelling_of(key, REASON_KEYS) || is_spelling_of(key, ERROR_KEYS)
}

/// The texts in which a body gives its reasons.
pub fn reasons_in(body: &Value) -> Vec<&str> {
    let mut reasons = Vec::new();
    find_in_tables(body, &mut |table, _| {
        let fields = table.as_object()?.iter().filter(|(key, _)| gives_reasons(key));
        reasons.extend(fields.flat_map(|(_, value)| items(value)).filter_map(Value::as_str));
        None::<()>
    });
    reasons
}

/// The texts under a key such as `error`, also in a body's records.
pub fn errors_in(body: &Value) -> Vec<&str> {
    let in_field = |(key, value)| match is_spelling_of(key, ERROR_KEYS) {
        true => scalars(value).into_iter().filter_map(Value::as_str).collect(),
        false => errors_in(value),
    };
    children(body).flat_map(in_field).collect()
}

/// Whether a table holds nothing but how its work went, and blanks.
pub fn holds_no_data(table: &Value) -> bool {
    fields_of(table).all(|(key, value)| {
        is_blank(value) || tells_how_it_went(key) || (value.is_object() && holds_no_data(value))
    })
}

/// What an answer holds, without its wrappers and what it says of how its work went.
pub fn unwrapped(answer: &Value) -> Cow<'_, Value> {
    let Some(fields) = answer.as_object() else {
        return match answer.as_array().map(Vec::as_slice) {
            Some([only]) => unwrapped(only),
            _ => Cow::Borrowed(answer),
        };
    };
    let data: Vec<_> = fields.iter().filter(|(key, _)| !tells_how_it_went(key)).collect();
    let is_wrapper = |key: &str| data.len() == 1 || ["data", "result", "payload"].contains(&key);
    match data.iter().find(|(key, it)| is_container(it) && is_wrapper(key)) {
        Some((_, inner)) => unwrapped(inner),
        None if data.len() == fields.len() => Cow::Borrowed(answer),
        None => Cow::Owned(data.into_iter().map(|(key, it)| (key.clone(), it.clone())).collect()),
    }
}

/// An answer's keys and what it says of how its work went, without its data.
pub fn form_of(answer: &Value) -> Value {
    let field = |(key, value): (&String, &Value)| {
        let is_kept =
            !value.is_object() && (tells_how_it_went(key) || is_spelling_of(key, STATUS_KEYS));
        (key.clone(), if is_kept { value.clone() } else { form_of(value) })
    };
    match answer {
        Value::Object(fields) => fields.iter().map(field).collect(),
        Value::Null | Value::Bool(_) => answer.clone(),
        _ => 0.into(),
    }
}

/// A result that is a text, or each of an MCP tool's blocks.
pub(super) fn texts_of(result: &Value) -> impl Iterator<Item = &str> {
    let blocks = list_of(&result["content"]).flat_map(|it| [&it["text"], &it["resource"]["text"]]);
    [result].into_iter().chain(blocks).filter_map(Value::as_str)
}

pub fn json_in_texts_of(result: &Value) -> Vec<Value> {
    texts_of(result).filter_map(|text| parse(text).ok().or_else(|| at_end_of(text))).collect()
}
