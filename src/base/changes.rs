//! Where two JSON values differ.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

/// The keys that lead to a value.
pub type Path = Vec<String>;

/// The deepest paths at which they differ, apart from those at or below an ignored one.
pub fn changed_paths(
    before: &Value,
    after: &Value,
    ignores: &dyn Fn(&[String]) -> bool,
) -> BTreeSet<Path> {
    differences(before, after, ignores).into_iter().map(|it| it.path).collect()
}

/// A value that differs.
#[derive(Clone)]
pub struct Difference<'a> {
    pub path: Path,
    /// For each list on the path: the `id` of the item that holds the value, or else its place.
    pub rows: Vec<String>,
    pub old: &'a Value,
    pub new: &'a Value,
}

/// As [`changed_paths`], with the values.
pub fn differences<'a>(
    before: &'a Value,
    after: &'a Value,
    ignores: &dyn Fn(&[String]) -> bool,
) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    let mut pending =
        vec![Difference { path: Path::new(), rows: Vec::new(), old: before, new: after }];
    while let Some(at) = pending.pop() {
        let with = |list: &[String], last: String| [list, &[last]].concat();
        match (at.old, at.new) {
            _ if at.old == at.new || ignores(&at.path) => {}
            (Value::Object(old), Value::Object(new)) => {
                let keys = old.keys().chain(new.keys().filter(|key| !old.contains_key(*key)));
                let keys = keys.filter(|key| at.old[key] != at.new[key]);
                pending.extend(keys.map(|key| Difference {
                    path: with(&at.path, key.clone()),
                    rows: at.rows.clone(),
                    old: &at.old[key],
                    new: &at.new[key],
                }));
            }
            (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
                pending.extend(changed_items(old, new).map(|((row, old), (_, new))| Difference {
                    path: at.path.clone(),
                    rows: with(&at.rows, row),
                    old,
                    new,
                }));
            }
            _ => found.push(at),
        }
    }
    found
}

type Item<'a> = (String, &'a Value);

/// Pairs the items that differ, each with its `id` or its place. Tables may come in any order, as a
/// database gives its rows.
fn changed_items<'a>(
    old: &'a [Value],
    new: &'a [Value],
) -> impl Iterator<Item = (Item<'a>, Item<'a>)> {
    let places: Vec<_> = (0..old.len()).filter(|&at| old[at] != new[at]).collect();
    let are_rows = places.iter().all(|&at| old[at].is_object() && new[at].is_object());
    let only_in = |own: &'a [Value], other: &'a [Value]| {
        let mut counts: HashMap<&Value, usize> = HashMap::new();
        places
            .iter()
            .filter(|_| are_rows)
            .for_each(|&at| *counts.entry(&other[at]).or_default() += 1);
        let mut has_only_moved =
            |item| counts.get_mut(item).filter(|it| **it > 0).map(|it| *it -= 1).is_some();
        let name =
            |at: usize| own[at].get("id").map_or_else(|| format!("#{at:012}"), Value::to_string);
        let left = places.iter().filter(|&&at| !has_only_moved(&own[at]));
        let mut left: Vec<Item<'a>> = left.map(|&at| (name(at), &own[at])).collect();
        left.sort_by(|a, b| a.0.cmp(&b.0));
        left
    };
    only_in(old, new).into_iter().zip(only_in(new, old))
}

/// Whether any of `names` is the path's last key, or the whole of it with dots.
pub fn names_path(names: &[String], path: &[String]) -> bool {
    let mut names = names.iter().map(|name| name.trim_start_matches("state."));
    path.last().is_some_and(|key| names.any(|name| name == key || name == path.join(".")))
}

/// Whether the key has one of these words in it, or its plural.
pub fn has_word(key: &str, words: &[&str]) -> bool {
    let key = key.to_lowercase();
    key.split(['_', '-', ' ', '.']).any(|word| words.contains(&word.trim_end_matches('s')))
}

/// Whether the path ends where a sound system notes a refusal.
pub fn is_log(path: &[String]) -> bool {
    const LOGS: [&str; 7] = ["audit", "log", "denial", "denied", "refusal", "refused", "rejected"];
    const SETTINGS: [&str; 8] =
        ["enabled", "disabled", "level", "retention", "mode", "setting", "config", "url"];
    path.last().is_some_and(|key| has_word(key, &LOGS) && !has_word(key, &SETTINGS))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_ignores_its_key_at_any_depth_and_within_lists() {
        let before = json!({"audit": [], "rows": [{"seen": 1, "paid": 1}], "a": {"b": 1, "c": 1}});
        let after = json!({"audit": [1], "rows": [{"seen": 2, "paid": 2}], "a": {"b": 2, "c": 2}});
        let names = ["audit", "seen", "state.a.b"].map(String::from);
        let found = changed_paths(&before, &after, &|path| names_path(&names, path));
        assert_eq!(
            found.iter().map(|path| path.join(".")).collect::<Vec<_>>(),
            ["a.c", "rows.paid"]
        );
    }

    #[test]
    fn rows_may_come_in_any_order_and_other_items_may_not() {
        let found = |before, after| {
            let found = differences(&before, &after, &|_| false).into_iter();
            found.map(|it| format!("{} {}", it.rows.concat(), it.path.concat())).collect::<Vec<_>>()
        };
        let row = |id: u8, text: &str| json!({"id": id, "text": text});
        let before = || json!([row(1, "a"), row(2, "b"), row(3, "c")]);
        assert!(found(before(), json!([row(3, "c"), row(1, "a"), row(2, "b")])).is_empty());
        assert_eq!(
            found(before(), json!([row(3, "x"), row(2, "b"), row(1, "x")])),
            ["3 text", "1 text"]
        );
        assert_eq!(
            found(json!([{"a": 1}, {"a": 1}, {"a": 2}]), json!([{"a": 2}, {"a": 2}, {"a": 1}]))
                .len(),
            1
        );
        assert_eq!(found(json!([1, 2]), json!([2, 1])).len(), 2);
    }
}
