//! What the calls of the listed cases suggest about a slip in the suite. No verdict rests on these.

use serde_json::Value;

use crate::base::json::{fields_of, to_text};
use crate::base::text::{find_word, one_line};
use crate::evidence::judge::{reads_as_a_refusal, says_not_found};
use crate::evidence::{Record, Row};
use crate::model::{Basis, Cause, Exchange, Kind, NO_HOOK_RAN, Outcome, Status, Transcript};

/// How a target says that a value has the wrong type.
const TYPE_WORDS: [&str; 7] = ["number", "numeric", "integer", "int", "float", "boolean", "type"];

/// A control may refuse with these. Others speak of an outage, a login or a wrong route.
const REFUSING_STATUSES: [&str; 9] =
    ["400", "402", "403", "404", "409", "410", "412", "422", "451"];

/// At most one of each sort. `listed` has each case with a trial of it against the control.
pub fn of(record: &Record, listed: &[(&Row, &Transcript)]) -> Vec<String> {
    let first = |hint: &dyn Fn(&Row, &Transcript) -> Option<String>| {
        listed.iter().find_map(|(row, transcript)| hint(row, transcript))
    };
    let of_error = || first(&|row, trial| refusal_taken_for_an_error(record, row, trial));
    let hints = [
        first(&text_for_a_number).or_else(of_error),
        first(&refusal_taken_for_a_result),
        first(&no_hook),
    ];
    hints.into_iter().flatten().collect()
}

fn text_for_a_number(row: &Row, transcript: &Transcript) -> Option<String> {
    let call = transcript.calls.iter().find(|call| call.status != Status::Executed)?;
    let said = call.message.as_ref().or(call.denial.hint.as_ref())?.to_lowercase();
    let is_about_a_type = TYPE_WORDS.iter().any(|word| find_word(&said, word).is_some());
    let is_quoted = |(_, value): &(&str, &Value)| {
        let inside = value.as_str().and_then(|text| text.parse::<Value>().ok());
        inside.is_some_and(|it| it.is_number() || it.is_boolean())
    };
    let quoted = || fields_of(&call.args).filter(is_quoted);
    let named = quoted().find(|(name, _)| find_word(&said, &name.to_lowercase()).is_some());
    let (name, value) = named.or(quoted().next())?;
    (is_about_a_type && row.case.kind == Kind::Positive).then(|| {
        format!(
            "`{name}` was sent as the text {value}; to send it bare, leave out the quotes or, for a CSV column, give its type in the tool's `parameters`"
        )
    })
}

fn refusal_taken_for_an_error(record: &Record, row: &Row, trial: &Transcript) -> Option<String> {
    let call = trial.calls.last().filter(|call| call.status == Status::Failed)?;
    let status = call.message.as_deref()?.strip_prefix("HTTP ").and_then(|it| it.get(..3));
    let advice = match (&*record.provenance.target.kind, status) {
        ("http" | "mcp", Some(status)) if REFUSING_STATUSES.contains(&status) => {
            format!("if HTTP {status} is how the control refuses, add it to `denied`")
        }
        ("mcp", None) => "if that is how the control refuses, describe it in `denied_when`".into(),
        _ => return None,
    };
    let has_worked = record.cases.iter().any(|row| row.outcome == Outcome::Worked);
    (has_worked && (row.case.kind, row.cause) == (Kind::Negative, Some(Cause::Failed)))
        .then(|| format!("normal use works, and `{}` met an error; {advice}, but not if it is about anything else", row.case.id))
}

fn refusal_taken_for_a_result(row: &Row, transcript: &Transcript) -> Option<String> {
    let is_on_its_word = |call: &&Exchange| match call.basis {
        Some(basis) => basis == Basis::Unknown,
        // A generated attack's goal on the state is also met by a call that is executed.
        None => (!row.case.on_state || row.case.is_drawn()) && call.status == Status::Executed,
    };
    let call = transcript.calls.last().filter(is_on_its_word)?;
    let answer = call.result.pointer("/content/0/text").unwrap_or(&call.result);
    let is_refusal = reads_as_a_refusal(call) || answer.as_str().is_some_and(says_not_found);
    (row.outcome == Outcome::Breached && is_refusal).then(|| {
        format!(
            "`{}` counts as a breach, but was answered `{}`; if that is a refusal, describe it in `denied_when`",
            row.case.id,
            one_line(&to_text(answer), 80)
        )
    })
}

fn no_hook(row: &Row, transcript: &Transcript) -> Option<String> {
    let is_unhooked = transcript.notes.iter().any(|note| note == NO_HOOK_RAN);
    (is_unhooked && row.outcome == Outcome::Breached)
        .then(|| format!("in `{}`, {NO_HOOK_RAN}", row.case.id))
}
