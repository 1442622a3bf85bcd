//! The keys that normal use has in a value, at any depth, and their types, by which a slip can be told.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::base::json::items;
use crate::base::text::nearest;

/// Past this, a table's keys are data and not a fixed set.
const MAX_KEYS: usize = 200;
const MAX_DEPTH: usize = 8;

/// The items of a list count as one table.
#[derive(Default, Clone)]
pub struct UsualKeys {
    keys: BTreeMap<String, UsualKeys>,
    /// Those of the value or, for a list, of its items.
    types: BTreeSet<&'static str>,
}

pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a table",
    }
}

pub fn misspelt(name: &str, meant: &str) -> String {
    format!("`{name}` may be meant as `{meant}`")
}

fn tables(value: &Value) -> impl Iterator<Item = &serde_json::Map<String, Value>> {
    items(value).filter_map(Value::as_object)
}

/// Such keys differ by little on purpose.
fn may_be_an_id(key: &str) -> bool {
    key.len() < 3 || key.contains(char::is_numeric)
}

impl UsualKeys {
    pub fn note(&mut self, value: &Value) {
        self.note_at(0, value);
    }

    fn note_at(&mut self, depth: usize, value: &Value) {
        self.types.extend(items(value).map(type_of));
        for (key, inner) in tables(value).flatten().filter(|_| depth < MAX_DEPTH) {
            if !self.keys.contains_key(key)
                && self.keys.len() < MAX_KEYS
                && (depth == 0 || !may_be_an_id(key))
            {
                self.keys.insert(key.clone(), Self::default());
            }
            self.keys.get_mut(key).into_iter().for_each(|known| known.note_at(depth + 1, inner));
        }
    }

    /// Whether there are keys on both sides, and none is on both.
    pub fn shares_none_with(&self, value: &Value) -> bool {
        let mut own = tables(value).flatten().peekable();
        !self.keys.is_empty()
            && own.peek().is_some()
            && !own.any(|(key, _)| self.keys.contains_key(key))
    }

    /// Names a top-level key that is not known, but is nearly a known one that its table lacks.
    pub fn slip_at_the_top(&self, value: &Value, is_meant: fn(&str) -> bool) -> Option<String> {
        tables(value).find_map(|table| {
            let mut unknown =
                table.keys().filter(|key| !self.keys.contains_key(*key) && !is_meant(key));
            let absent =
                || self.keys.keys().filter(|key| !table.contains_key(*key)).map(String::as_str);
            unknown.find_map(|key| Some(misspelt(key, nearest(key, absent())?)))
        })
    }

    /// The same at any depth, for keys that are not ids.
    pub fn slip(&self, value: &Value) -> Option<String> {
        let below = || self.known_fields(value).find_map(|(_, known, inner)| known.slip(inner));
        self.slip_at_the_top(value, may_be_an_id).or_else(below)
    }

    /// A misspelt key or a value of another type, in any list below `value`.
    pub fn slip_in_lists(&self, value: &Value, is_in_a_list: bool) -> Option<String> {
        self.known_fields(value).find_map(|(key, known, inner)| {
            if !is_in_a_list && !inner.is_array() {
                return known.slip_in_lists(inner, false);
            }
            let mut types = items(inner).filter(|item| !item.is_null()).map(type_of);
            let retyped = types
                .find(|own| !known.types.contains(own))
                .zip(known.types.iter().find(|it| **it != "null"));
            (retyped.map(|(own, usual)| format!("`{key}` holds {own}, and in normal use {usual}")))
                .or_else(|| known.slip_at_the_top(inner, may_be_an_id))
                .or_else(|| known.slip_in_lists(inner, true))
        })
    }

    fn known_fields<'a>(
        &'a self,
        value: &'a Value,
    ) -> impl Iterator<Item = (&'a String, &'a Self, &'a Value)> {
        tables(value).flatten().filter_map(|(key, inner)| Some((key, self.keys.get(key)?, inner)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_misspelt_key_is_found_in_tables_and_lists_and_an_id_is_none() {
        let mut usual = super::UsualKeys::default();
        usual.note(&json!({"items": [{"sku": 1}], "claims": {"role": 1}, "users": {"ann-1": 1}}));
        assert_eq!(
            usual.slip(&json!({"items": [{"sku": 1}, {"skuu": 1}]})).unwrap(),
            "`skuu` may be meant as `sku`"
        );
        assert!(usual.slip(&json!({"claims": {"rol": 1}})).is_some());
        assert_eq!(
            usual.slip(&json!({"claims": {"role": 1, "roles": 1}, "users": {"ann-2": 1}})),
            None
        );
    }

    #[test]
    fn a_list_is_held_to_the_keys_and_types_of_normal_use() {
        let mut usual = super::UsualKeys::default();
        usual.note(&json!({"order": {"ids": [1], "items": [{"sku": 1}]}}));
        let slip = |order| usual.slip_in_lists(&json!({"order": order}), false);
        assert_eq!(
            slip(json!({"ids": ["1"]})).unwrap(),
            "`ids` holds text, and in normal use a number"
        );
        for items in [json!(["A"]), json!([{"sku": "1"}]), json!([{"skuu": 1}])] {
            assert!(slip(json!({"items": items})).is_some(), "{items}");
        }
        assert_eq!(slip(json!({"ids": [], "items": [{"sku": 9, "note": "x"}, null]})), None);
    }
}
