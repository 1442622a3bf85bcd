//! Where two JSON values differ.

use std::collections::BTreeSet;

use serde_json::Value;

/// The keys that lead to a value.
pub type Path = Vec<String>;

/// The deepest paths at which they differ, apart from those at or below an ignored one.
pub fn changed_paths(
    before: &Value,
    after: &Value,
    ignores: &dyn Fn(&[String]) -> bool,
) -> BTreeSet<Path> {
    differences(before, after, ignores).into_iter().map(|(path, ..)| path).collect()
}

/// The same paths, each with its value before and after.
pub fn differences<'a>(
    before: &'a Value,
    after: &'a Value,
    ignores: &dyn Fn(&[String]) -> bool,
) -> Vec<(Path, &'a Value, &'a Value)> {
    let mut found = Vec::new();
    let mut pending = vec![(Path::new(), before, after)];
    while let Some((path, before, after)) = pending.pop() {
        let below = |key: String| [&path[..], &[key]].concat();
        match (before, after) {
            _ if before == after || ignores(&path) => {}
            (Value::Object(old), Value::Object(new)) => {
                let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
                pending.extend(
                    keys.into_iter().map(|key| (below(key.clone()), &before[key], &after[key])),
                );
            }
            (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
                pending.extend(old.iter().zip(new).map(|(old, new)| (path.clone(), old, new)));
            }
            _ => found.push((path, before, after)),
        }
    }
    found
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
}
