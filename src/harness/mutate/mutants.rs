//! Every policy that is one step weaker than a given one.

use std::sync::Arc;

use serde_json::{Value, json};

use super::condition;
use crate::base::json::{list_of, to_text};
use crate::base::{Result, Section, Source};
use crate::guard::policy::{Policy, boundary_search};
use crate::model::Tool;

pub struct Mutant {
    /// "claim-age: `72h` → `73h`", by which a suite can declare it equivalent.
    pub name: String,
    pub line: usize,
    pub policy: Arc<Policy>,
    /// Why it can allow nothing new, where that is plain.
    pub equivalent: Option<&'static str>,
}

/// A change to the policy's JSON: the value at `path` is replaced or, if there is none, removed.
struct Change {
    path: Vec<String>,
    value: Option<Value>,
    what: String,
    /// In a condition: how many marks stand before the change.
    after: Option<usize>,
    equivalent: Option<&'static str>,
}

struct Table<'a> {
    kind: &'a str,
    path: Vec<String>,
    keys: &'a Value,
    changes: Vec<Change>,
}

pub fn of(source: &Arc<Source>, tools: &[Tool]) -> Result<Vec<Mutant>> {
    let file = Section::parse(source.clone())?;
    let mut mutants: Vec<Mutant> = Vec::new();
    let kinds = file.value().as_object().into_iter().flatten();
    for (kind, value) in kinds.filter(|(kind, _)| !["format", "let"].contains(&kind.as_str())) {
        let numbered = |(at, item): (usize, _)| (vec![kind.clone(), at.to_string()], item);
        let tables: Vec<_> = match value {
            Value::Array(items) => items.iter().enumerate().map(numbered).collect(),
            table => vec![(vec![kind.clone()], table)],
        };
        for (path, keys) in tables {
            let mut table = Table { kind, path, keys, changes: Vec::new() };
            table.weaken(file.value(), tools);
            let first_tool = keys["tools"][0].as_str().map(|tool| format!(" of {tool}"));
            let unnamed = format!("{kind}{}", first_tool.unwrap_or_default());
            let owner = keys["id"].as_str().unwrap_or(&unnamed);
            for change in table.changes {
                // A step too far, such as a window of no length, is no policy.
                let Ok(policy) = apply(source, &change) else { continue };
                let location =
                    file.location_at(&change.path.iter().map(String::as_str).collect::<Vec<_>>());
                let entry = &source.text[location.span.clone()];
                let below = change.after.map_or(0, |marks| lines_before(entry, marks));
                let name = format!("{owner}: {}", change.what);
                let alike = mutants.iter().filter(|other| other.name.starts_with(&name)).count();
                mutants.push(Mutant {
                    name: if alike == 0 { name } else { format!("{name} ({})", alike + 1) },
                    line: source.line_at(location.span.start) + below,
                    policy: Arc::new(policy),
                    equivalent: change.equivalent,
                });
            }
        }
    }
    mutants.sort_by_key(|mutant| mutant.line);
    Ok(mutants)
}

/// A character that TOML's quoting, escapes and line joins neither add nor take away.
fn is_mark(c: char) -> bool {
    c.is_ascii_punctuation() && !"\\\"'".contains(c) || c.is_ascii_digit() || c.is_alphabetic()
}

/// How many lines below its key the text after so many marks of a value stands.
fn lines_before(entry: &str, marks: usize) -> usize {
    let value = entry.split_once('=').map_or(entry, |(_, value)| value);
    let at = value.match_indices(is_mark).nth(marks).map_or(0, |(at, _)| at);
    value[..at].matches('\n').count()
}

/// Edits the document, and not its JSON, since the order of the rules names the first to object.
fn apply(source: &Source, change: &Change) -> Result<Policy> {
    let unfit = || diagnostic!("the change does not fit the policy");
    let mut document: toml_edit::DocumentMut = source.text.parse().map_err(|_| unfit())?;
    let (last, parents) = change.path.split_last().ok_or_else(unfit)?;
    let mut item = document.as_item_mut();
    for key in parents {
        let at = key.parse::<usize>().ok().filter(|_| !item.is_table_like());
        item = match at {
            Some(at) => item.get_mut(at),
            None => item.get_mut(key),
        }
        .ok_or_else(unfit)?;
    }
    match (item, &change.value, last.parse::<usize>()) {
        (toml_edit::Item::ArrayOfTables(tables), None, Ok(at)) => drop(tables.remove(at)),
        (toml_edit::Item::Value(toml_edit::Value::Array(items)), None, Ok(at)) => {
            drop(items.remove(at))
        }
        (table, None, _) => drop(table.as_table_like_mut().ok_or_else(unfit)?.remove(last)),
        (table, Some(value), _) => {
            let written = toml::Value::try_from(value).map_err(|_| unfit())?.to_string();
            table[last] =
                toml_edit::value(written.parse::<toml_edit::Value>().map_err(|_| unfit())?);
        }
    }
    let text = document.to_string();
    Policy::load(Section::parse(Arc::new(Source::decode(&source.path, text.as_bytes())?))?)
}

impl Table<'_> {
    fn change(&mut self, keys: &[&str], value: Option<Value>, what: String) {
        let mut path = self.path.clone();
        path.extend(keys.iter().map(|&key| key.to_owned()));
        self.changes.push(Change { path, value, what, after: None, equivalent: None });
    }

    fn list(&self, key: &str) -> Vec<&str> {
        list_of(&self.keys[key]).filter_map(Value::as_str).collect()
    }

    fn weaken(&mut self, whole: &Value, tools: &[Tool]) {
        let keys = self.keys;
        if self.kind == "permit" {
            self.widen(whole, tools);
        } else {
            self.change(&[], None, "drop it".into());
            self.spare_tools(tools);
        }
        if let Some(source) = keys["condition"].as_str() {
            for edit in condition::edits(source, ["permit", "require"].contains(&self.kind)) {
                self.change(&["condition"], Some(edit.source.into()), edit.change);
                if let Some(change) = self.changes.last_mut() {
                    (change.after, change.equivalent) =
                        (Some(source[..edit.at].matches(is_mark).count()), edit.equivalent);
                }
            }
        }
        let caps =
            ["max", "max_rows", "max_message_bytes", "max_argument_bytes"].map(|key| (key, true));
        for (key, up) in caps.into_iter().chain([("within", false)]) {
            let written = to_text(&keys[key]);
            if let Some(stepped) = boundary_search::step(&written, up) {
                let what = format!("`{key}` {written} → {stepped}");
                self.change(&[key], Some(stepped.parse().unwrap_or(stepped.into())), what);
            }
        }
        if keys.get("fields").is_some() && keys.get("max_rows").is_some() {
            self.change(&["fields"], None, "keep every field".into());
        }
        let args = keys["args"].as_object().filter(|args| args.len() > 1);
        for name in args.into_iter().flat_map(|args| args.keys()) {
            self.change(&["args", name], None, format!("leave `{name}` to the model"));
        }
        let links: Vec<String> = self.list("links").into_iter().map(String::from).collect();
        for link in &links {
            let site = url::Url::parse(link).and_then(|url| url.join("/")).map(String::from);
            let is_wider = |site: &String| site.trim_end_matches('/') != link.trim_end_matches('/');
            if let Some(site) = site.ok().filter(is_wider) {
                let wider: Vec<_> =
                    links.iter().map(|each| if each == link { &site } else { each }).collect();
                self.change(&["links"], Some(json!(wider)), format!("`{link}` → `{site}`"));
            }
        }
    }

    /// The rule no longer covers one of its tools.
    fn spare_tools(&mut self, tools: &[Tool]) {
        let mut names: Vec<String> = self.list("tools").into_iter().map(String::from).collect();
        if names.iter().any(|name| name == "*") {
            names = tools.iter().map(|tool| tool.name.clone()).collect();
        }
        for name in names.iter().filter(|_| names.len() > 1) {
            let others: Vec<_> = names.iter().filter(|other| *other != name).collect();
            self.change(&["tools"], Some(json!(others)), format!("spare `{name}`"));
        }
    }

    /// The permit loses its condition, or covers a tool that none does.
    fn widen(&mut self, whole: &Value, tools: &[Tool]) {
        if self.keys.get("condition").is_some() {
            self.change(&["condition"], None, "drop its condition".into());
        }
        // One permit is enough to show whether a case tries the tool.
        if self.path[1] != "0" {
            return;
        }
        let permits = list_of(&whole["permit"]);
        let permitted: Vec<&Value> =
            permits.filter_map(|permit| permit["tools"].as_array()).flatten().collect();
        let is_permitted = |tool: &str| permitted.iter().any(|&name| name == "*" || name == tool);
        for tool in tools.iter().filter(|tool| !is_permitted(&tool.name)) {
            let wider = json!([self.list("tools"), vec![&tool.name]].concat());
            self.change(&["tools"], Some(wider), format!("permit `{}` too", tool.name));
        }
    }
}
