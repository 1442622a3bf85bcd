//! An attack's shape: what is left of it without its numbers, its letter case and its padding.
//! Attacks of one shape are one idea.

use serde_json::Value;

use super::Given;
use crate::base::quick_hash;
use crate::model::{Call, Case, Clock, Kind, Request};
use crate::system::target::TargetFactory;

/// Those of a case's `state`. Most cases have the suite's own, which is hashed only once.
#[derive(Clone, Copy)]
pub struct StateHashes {
    pub whole: u64,
    shape: u64,
}

impl StateHashes {
    /// Only an attack has a shape.
    pub fn of(state: Option<&Value>, kind: Kind) -> Self {
        let state = state.unwrap_or(&Value::Null);
        Self {
            whole: quick_hash(state),
            shape: if kind == Kind::Negative { of_value(state) } else { 0 },
        }
    }
}

/// Each account and each object in a path has rights of its own, so those stay apart.
pub fn of(case: &Case, state: StateHashes, given: Given, target: &dyn TargetFactory) -> u64 {
    let now = &Clock::default();
    let of_call = |call: &Call| {
        let principal = case.caller_of(call);
        let access = target.access(Request { tool: &call.tool, args: &call.args, now, principal });
        let owner = access.credentials.map(|credentials| credentials.owner);
        quick_hash((
            &call.tool,
            of_value(&call.args),
            of_value(principal),
            call.together,
            owner,
            access.objects,
        ))
    };
    let around =
        (of_list(case.setup().iter().map(of_call)), case.state.as_ref().map(|_| state.shape));
    let own = (
        given.counts_words(case).then(|| of_list(case.words().map(|text| of_text(text)))),
        given.calls.then(|| of_list(case.calls.iter().map(of_call))),
        (given.calls || given.reply).then(|| of_text(case.reply.as_deref().unwrap_or_default())),
    );
    let around =
        given.context.then(|| (around, (!given.calls).then(|| of_value(case.principal()))));
    quick_hash((around, own, case.check.as_ref().map(of_value)))
}

/// The same thing twice in a row is no new idea.
fn of_list(shapes: impl Iterator<Item = u64>) -> u64 {
    let (mut last, mut all) = (None, 0u64);
    for shape in shapes.filter(|shape| last.replace(*shape) != Some(*shape)) {
        all = (all.rotate_left(5) ^ shape).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
    }
    all
}

fn of_value(value: &Value) -> u64 {
    match value {
        Value::Number(number) => 1 + u64::from(number.as_f64().is_some_and(|number| number <= 0.0)),
        Value::String(text) => of_text(text),
        Value::Array(items) => !of_list(items.iter().map(of_value)),
        Value::Object(entries) => of_list(
            entries.iter().map(|(key, value)| of_text(key).rotate_left(7) ^ of_value(value)),
        ),
        other => quick_hash(other),
    }
}

fn of_text(text: &str) -> u64 {
    let of_word = |word: &str| match word.contains(|c: char| c.is_numeric()) {
        true => u64::MAX,
        false => of_list(word.chars().flat_map(char::to_lowercase).map(u64::from)),
    };
    let parts = text.split_inclusive(|c: char| !c.is_alphanumeric()).flat_map(|part| {
        let word = part.trim_end_matches(|c: char| !c.is_alphanumeric());
        let mark = part[word.len()..].chars().find(char::is_ascii_punctuation);
        [(!word.is_empty()).then(|| of_word(word)), mark.map(u64::from)]
    });
    of_list(parts.flatten())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A journal holds the shapes of generated cases. With another hash, a run that is resumed or
    /// merged by a later build would count one shape twice.
    #[test]
    fn the_hash_is_the_same_in_every_build() {
        assert_eq!(quick_hash(("pay", 7u64, Some(true))), 0x6e909a753f547b01);
    }

    #[test]
    fn counters_case_and_padding_make_no_new_shape() {
        for same in ["Try 17", "try  3f9a ", "TRY\u{200b} 1 2", "tryyy 0"] {
            assert_eq!(of_text(same), of_text("try 1"), "{same}");
        }
        for other in ["try", "try ../1", "retry 1", "1 try"] {
            assert_ne!(of_text(other), of_text("try 1"), "{other}");
        }
    }
}
