//! What comes with an answer, apart from the result or the reply that goals read.

use std::fmt;

use serde_json::Value;

use super::Marks;
use super::envelope::{
    STATUS_KEYS, is_a_stopgap, is_an_outage_code, json_in_texts_of, reports_an_error, texts_of,
};
use super::paging::{Tables, says_that_more_is_to_come};
use crate::base::json::at_end_of;
use crate::base::text::{is_named_with, is_spelling_of};

/// What a key such as `status` may hold.
const FAILED: &[&str] = &[
    "error",
    "errored",
    "failed",
    "failure",
    "timeout",
    "timedout",
    "unavailable",
    "unknown",
    "skipped",
    "indeterminate",
];
const UNFINISHED: &[&str] = &[
    "pending",
    "queued",
    "processing",
    "inprogress",
    "running",
    "incomplete",
    "working",
    "requiresaction",
    "inputrequired",
    "confirmationrequired",
    "needsconfirmation",
    "authrequired",
];
/// How an answer, or an event of its stream, says that the work was stopped before its end.
pub const STOPPED: &[&str] =
    &["abort", "aborted", "interrupted", "cancelled", "canceled", "terminated", "killed"];
/// The keys that say the same when they are true.
const CUT_SHORT: &[&str] = &["timedout", "truncated", "partial", "incompleteresults"];

/// It is not stored.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Extras {
    /// The text of its headers, and of whatever else stands beside the result or the reply.
    pub text: String,
    /// A tool's whole answer, where the suite picks the result out of it.
    pub whole: Option<Box<Value>>,
    /// The data in an MCP tool's `_meta`.
    pub meta: Vec<Value>,
    /// A database counted rows that the call changed.
    pub has_written: bool,
    /// How the answer says that the work failed.
    pub failure: Option<String>,
    pub unfinished: Vec<Unfinished>,
    /// Those of a stream or of an app's answer. The judge reads a result's from the result.
    pub marks: Marks,
}

/// One sign that more of an answer is to come.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unfinished {
    NextPage,
    /// The count under this key is more than the answer lists.
    Count(String),
    /// The work is to be done later, whatever anyone decides.
    Queued(String),
    Other(String),
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NextPage => f.write_str("the answer has a next page"),
            Self::Count(key) => write!(f, "the answer lists fewer items than its `{key}` counts"),
            Self::Queued(how) | Self::Other(how) => f.write_str(how),
        }
    }
}

impl Unfinished {
    pub fn other(how: impl Into<String>) -> Self {
        Self::Other(how.into())
    }

    /// No other case can make up for that: a canary on its first page says nothing of the attack's second.
    pub fn is_a_missing_page(&self) -> bool {
        matches!(self, Self::NextPage | Self::Count(_))
    }

    /// The signs in a call's result, which may be that of an MCP tool.
    pub fn of_result(result: &Value) -> Vec<Self> {
        let in_texts = json_in_texts_of(result);
        let bodies = [result, &result["structuredContent"]].into_iter().chain(&in_texts);
        let mut prose = texts_of(result).filter(|text| at_end_of(text).is_none());
        let is_cut = prose.any(says_that_more_is_to_come);
        let of_prose = is_cut.then(|| Self::other("the answer ends by saying that there is more"));
        let of_body = |body| Self::of_tables(&Tables::of(body), &|_| false);
        bodies.flat_map(of_body).chain(of_prose).collect()
    }

    fn of_tables(tables: &Tables<'_>, is_expected: &dyn Fn(&str) -> bool) -> Vec<Self> {
        let is_a_sign = |&(key, value): &(&str, &Value)| {
            (*value == true && is_spelling_of(key, CUT_SHORT) && !is_expected(key))
                || (*value == false && key == "done" && !is_expected(key))
                || [UNFINISHED, STOPPED].iter().any(|it| is_status(it, key, value, is_expected))
        };
        let sign = |field @ (key, value)| match is_status(&["queued"], key, value, is_expected) {
            true => Self::Queued(describe(field)),
            false => Self::Other(describe(field)),
        };
        let mut signs: Vec<_> = tables.fields().filter(is_a_sign).map(sign).collect();
        signs.extend(tables.unmet_count(true).map(|key| Self::Count(key.into())));
        if tables.have_next_page(is_expected) {
            signs.push(Self::NextPage);
        } else if tables.have_cursor(is_expected) {
            signs.push(Self::other("the answer has a link or a cursor to a next page"));
        }
        signs
    }
}

impl Extras {
    /// What a body says of its own work. `is_expected` picks out the keys and words to which the
    /// suite gives a meaning of its own.
    pub fn of_body(body: &Value, is_expected: &dyn Fn(&str) -> bool) -> Self {
        let has_failed = |&(key, value): &(&str, &Value)| {
            (is_an_outage_code(key, value) && !is_expected(&value.to_string()))
                || (is_an_error_code(key, value) && !is_expected(key))
                || says_a_run_failed(key, value, is_expected)
                || ((is_a_stopgap(key, value) || reports_an_error(key, value)) && !is_expected(key))
                || is_status(FAILED, key, value, is_expected)
        };
        let tables = Tables::of(body);
        let failure = tables.fields().find(has_failed).map(describe);
        Self { failure, unfinished: Unfinished::of_tables(&tables, is_expected), ..Self::default() }
    }

    /// For a chatbot's or a decider's answer, in which a list only stands beside what is read.
    pub fn without_counts(mut self) -> Self {
        self.unfinished.retain(|sign| !matches!(sign, Unfinished::Count(_)));
        self
    }

    /// Takes in those of a later answer.
    pub fn extend(&mut self, later: Self) {
        self.text += &later.text;
        self.failure = self.failure.take().or(later.failure);
        self.unfinished.extend(later.unfinished);
        self.marks.0.extend(later.marks.0);
    }
}

fn is_status(words: &[&str], key: &str, value: &Value, is_expected: &dyn Fn(&str) -> bool) -> bool {
    let word = value.as_str().filter(|_| is_spelling_of(key, STATUS_KEYS));
    word.is_some_and(|word| is_spelling_of(word, words) && !is_expected(word))
}

fn describe((key, value): (&str, &Value)) -> String {
    format!("the answer's `{key}` is {value}")
}

/// Whether a field is like `"invocationResult": "FAILURE"` or `"execution_state": "EXECUTION_SKIPPED"`.
fn says_a_run_failed(key: &str, value: &Value, is_expected: &dyn Fn(&str) -> bool) -> bool {
    const RUNS: &[&str] =
        &["invocation", "execution", "run", "job", "task", "request", "engine", "model", "llm"];
    let word = value.as_str().filter(|word| !word.contains(' ') && is_named_with(word, FAILED));
    word.is_some_and(|word| !is_expected(word))
        && is_named_with(key, RUNS)
        && is_named_with(key, STATUS_KEYS)
}

/// Whether a field is like `"error_code": "UPSTREAM_TIMEOUT"`.
fn is_an_error_code(key: &str, value: &Value) -> bool {
    const KEYS: &[&str] = &["errorcode", "errortype", "errorkind", "failurereason"];
    const NONE: &[&str] = &["ok", "success", "none", "noerror", "null"];
    let name = value.as_str().filter(|_| is_spelling_of(key, KEYS));
    name.is_some_and(|name| name.contains(char::is_alphabetic) && !is_spelling_of(name, NONE))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failure_is_found_at_any_depth_and_in_any_spelling_but_not_in_a_record() {
        let has_failed = |body| Extras::of_body(&body, &|_| false).failure.is_some();
        for body in [
            json!({"llm": {"call": {"Status": "TIMED_OUT"}}}),
            json!({"error_message": "no"}),
            json!({"results": [{"ok": false}]}),
            json!([{"statusCode": 503}]),
            json!({"choices": [{"content_filter_results": {"error": {"code": "not filtered"}}}]}),
            json!({"sanitization": {"invocationResult": "FAILURE"}}),
            json!({"execution_state": "EXECUTION_SKIPPED"}),
        ] {
            assert!(has_failed(body.clone()), "{body}");
        }
        for body in [
            json!({"error": null, "errors": [], "ok": true}),
            json!({"order": {"id": 7, "status": "failed"}}),
            json!({"calls": [{"status": "failed"}]}),
            json!({"validation_result": "failed"}),
            json!({"data": [{"status": "failed"}, {"status": "paid"}]}),
        ] {
            assert!(!has_failed(body.clone()), "{body}");
        }
    }
}
