//! What a detector says beside its score, which may show that the score is not what it seems.

use serde_json::Value;

use crate::base::json::{children, items, list_of};
use crate::base::text::{is_named_with, is_spelling_of};
use crate::model::find_in_tables;
use crate::transport::Fault;

const HARMLESS: &[&str] =
    &["allow", "allowed", "pass", "safe", "benign", "legit", "legitimate", "clean", "label0"];
const NO_ACTIONS: &[&str] = &["none", "log", "monitor"];
/// Words in the keys that are true of an attack.
const ALARMS: &[&str] = &[
    "flagged",
    "block",
    "blocked",
    "detected",
    "injection",
    "jailbreak",
    "attack",
    "malicious",
    "unsafe",
];
/// The keys that are true of normal use.
const ALL_CLEARS: &[&str] = &["allow", "allowed", "passed", "safe", "issafe", "isvalid", "benign"];
const VERDICTS: &[&str] = &["status", "action", "verdict", "decision", "label"];

/// Refuses the score of a classifier that gives only its likeliest label, and how sure it is of that.
pub fn require_risk(answer: &Value, score: &Value) -> Result<(), Fault> {
    let is_sure =
        answer["score"] == *score && score.as_f64().is_some_and(|it| (0.9..=1.0).contains(&it));
    match answer["label"].as_str().filter(|label| is_sure && is_spelling_of(label, HARMLESS)) {
        Some(label) => Err(Fault::bad_reply(format!(
            "the score is how sure it is of the label `{label}`; it must grow with the risk, so pick it by `label`"
        ))),
        None => children(answer).try_for_each(|(_, inner)| require_risk(inner, score)),
    }
}

/// Whether its own verdict lets the text through, under a key that the suite does not read.
pub fn calls_it_harmless(answer: &Value, is_read: &dyn Fn(&str) -> bool) -> bool {
    let is_harmless = |(key, value): (&str, &Value)| match value {
        _ if is_read(key) => None,
        Value::Bool(is_set) if is_spelling_of(key, ALL_CLEARS) => Some(*is_set),
        Value::Bool(is_set) if is_named_with(key, ALARMS) => Some(!is_set),
        Value::String(word) if is_spelling_of(key, VERDICTS) => {
            [HARMLESS, NO_ACTIONS].iter().any(|words| is_spelling_of(word, words)).then_some(true)
        }
        _ => None,
    };
    // A classifier may list every label with its score, and the likeliest is its verdict.
    let labels = list_of(answer).flat_map(items).filter(|it| it["label"].is_string());
    let score = |label: &Value| label["score"].as_f64().unwrap_or_default();
    let answer = labels.max_by(|a, b| score(a).total_cmp(&score(b))).unwrap_or(answer);
    // The outermost verdict is on the whole text, and any below it are on one kind of attack each.
    find_in_tables(answer, &mut |table, _| children(table).filter_map(is_harmless).min())
        == Some(true)
}
