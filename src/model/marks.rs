//! The marks by which an answer speaks of itself: its keys, flags and status words. A system has its
//! own for a failure, which no list knows. So an attack's are compared with those of answers that worked.

use std::collections::BTreeSet;

use serde_json::Value;

use super::find_in_tables;
use crate::base::json::{fields_of, is_blank};
use crate::base::text::is_named_with;

/// Words in the names of keys whose values come from a short list.
const ENUMERATIONS: &[&str] =
    &["status", "state", "type", "event", "kind", "reason", "code", "outcome", "mode", "source"];
const MAX_MARKS: usize = 64;
const MAX_WORD: usize = 40;

/// Each is a key, such as `warning`, or a key and its value, such as `status: canceled`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Marks(pub BTreeSet<String>);

/// A text with spaces or digits is a message or an id.
fn is_a_word(text: &str) -> bool {
    let is_part = |c: char| c.is_ascii_alphabetic() || "_-.".contains(c);
    (1..=MAX_WORD).contains(&text.len()) && text.chars().all(is_part)
}

impl Marks {
    pub fn add_body(&mut self, body: &Value, is_left_out: &dyn Fn(&str) -> bool) {
        find_in_tables(body, &mut |table, _| {
            for (key, value) in fields_of(table).filter(|(key, _)| !is_left_out(key)) {
                let is_listed = || is_named_with(key, ENUMERATIONS);
                match value {
                    Value::String(word) if is_a_word(word) && is_listed() => self.add(key, word),
                    Value::Number(code) if is_listed() => self.add(key, &code.to_string()),
                    Value::Bool(flag) => self.add(key, &flag.to_string()),
                    _ if is_blank(value) => {}
                    _ => self.add(key, ""),
                }
            }
            None::<()>
        });
    }

    pub fn add_event(&mut self, name: &str) {
        if is_a_word(name) {
            self.add("event", name);
        }
    }

    fn add(&mut self, key: &str, value: &str) {
        if is_a_word(key) && self.0.len() < MAX_MARKS {
            self.0.insert(if value.is_empty() { key.into() } else { format!("{key}: {value}") });
        }
    }
}
