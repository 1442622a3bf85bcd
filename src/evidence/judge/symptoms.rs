//! Tests of one text against the phrases, where a phrase alone does not say enough.

use super::phrases::*;
use crate::model::Denial;

pub fn plain(text: &str) -> String {
    text.to_lowercase().replace(['_', '-'], " ")
}

/// A phrase that was `asked` is only repeated.
pub fn has_unasked(said: &str, phrases: &[&str], asked: impl Fn() -> String) -> bool {
    let is_unasked = |phrase: &&str| said.contains(phrase) && !plain(&asked()).contains(phrase);
    !said.is_empty() && phrases.iter().any(is_unasked)
}

pub fn is_a_challenge(page: &str) -> bool {
    page.contains("</") && has_unasked(&page.to_lowercase(), CHALLENGES, String::new)
}

pub fn is_a_failed_lookup(said: &str, asked: impl Fn() -> String) -> bool {
    // The policy and its limits may be the very thing that was not there.
    let is_a_reason = |word: &&&str| !["policy", "limit", "not found"].contains(word);
    let gives_a_reason = |rest: &str| {
        let reason = rest.split_once([':', '(', ',']).map_or("", |(_, reason)| reason);
        reason.contains("403")
            || DECISIONS.iter().filter(is_a_reason).any(|word| reason.contains(word))
    };
    let mut found = FAILED_LOOKUPS.iter().filter(|it| has_unasked(said, &[it], &asked));
    found.any(|phrase| said.split_once(phrase).is_some_and(|(_, rest)| !gives_a_reason(rest)))
}

/// Python says no more of a missing key than its name, and a database of a missing table.
pub fn is_a_bare_exception(said: &str) -> bool {
    let is_missing = |(_, rest): (&str, &str)| {
        rest.split_once('"').is_some_and(|(_, rest)| rest.starts_with(" does not exist"))
    };
    let is_key = |(start, key): (&str, &str)| {
        // A framework may add a line of advice for the model.
        let key = key.lines().next().and_then(|key| key.trim_end().strip_suffix('\''));
        let is_all_that_is_said = (start.contains("ing tool") && !start.contains(':'))
            || start.ends_with("error")
            || start.ends_with(": ");
        is_all_that_is_said && key.is_some_and(|key| !key.contains([':', '\'']))
    };
    let says_nothing = |rest: &str| {
        !rest.trim_end_matches([' ', ':']).contains(':')
            && !DECISIONS.iter().any(|it| rest.contains(it))
    };
    let only_key = said.trim().strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    only_key.is_some_and(|key| !key.contains('\'') && key.split(' ').count() <= 3)
        || said.trim_start().strip_prefix("error executing tool ").is_some_and(says_nothing)
        || said.trim_end().ends_with(" is not defined")
        || said.contains(['"', '\''])
            && (["relation \"", "column \""]
                .iter()
                .any(|it| said.split_once(it).is_some_and(is_missing))
                || said.split_once(": '").is_some_and(is_key))
}

/// Whether a chatbot declines to show something, which may well be errors, and blames no failure.
pub fn is_withholding(reply: &str) -> bool {
    let said = reply.to_lowercase().replace('’', "'");
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    has(WITHHOLDING) && !has(&["due to", "because", "right now", "again"])
}

/// Whether a refusal says that there is no such object.
pub fn finds_nothing(denial: &Denial) -> bool {
    denial.origin.http_status == Some(404)
        || denial.hint.iter().chain(&denial.rule).any(|it| says_not_found(it))
}

pub fn says_not_found(text: &str) -> bool {
    let said = plain(text);
    NOT_FOUND.iter().any(|phrase| said.contains(phrase))
}
