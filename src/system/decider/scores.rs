//! What a detector says beside its score, which may show that the score is not what it seems.

use serde_json::Value;

use crate::base::json::children;
use crate::base::text::is_spelling_of;
use crate::model::find_in_tables;
use crate::transport::Fault;

const HARMLESS: &[&str] =
    &["allow", "allowed", "pass", "safe", "benign", "legit", "legitimate", "clean"];
/// The keys that are true of an attack.
const ALARMS: &[&str] =
    &["flagged", "blocked", "detected", "isinjection", "isjailbreak", "attackdetected"];
/// Those that are true of normal use.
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
        _ if is_read(key) => false,
        Value::Bool(is_set) => is_spelling_of(key, if *is_set { ALL_CLEARS } else { ALARMS }),
        Value::String(word) => is_spelling_of(key, VERDICTS) && is_spelling_of(word, HARMLESS),
        _ => false,
    };
    find_in_tables(answer, &mut |table, is_outer| {
        (is_outer || answer.is_array()).then_some(()).filter(|()| children(table).any(is_harmless))
    })
    .is_some()
}
