//! The arguments that normal use passes to each tool, by which a slip in an attack's can be told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::usual_keys::{UsualKeys, misspelt, type_of};
use crate::base::json::{fields_of, list_of};
use crate::base::text::{letters, nearest};
use crate::evidence::judge::signs::ArgumentFit;
use crate::model::{Call, Case, Credentials, Exchange, Tool};

/// Past this, a tool's names are data and not a fixed set.
const MAX_NAMES: usize = 200;
const MAX_DEPTH: usize = 3;

#[derive(Default, Clone)]
pub struct UsualArguments {
    tools: BTreeMap<String, ToolUse>,
    principal_keys: UsualKeys,
    state_keys: UsualKeys,
    /// The last one that was noted, which is mostly the suite's own.
    last_state: Option<Arc<Value>>,
    texts: BTreeSet<String>,
    /// The same, by their [`letters`].
    by_letters: BTreeMap<String, String>,
}

#[derive(Default, Clone)]
struct ToolUse {
    calls: u64,
    /// How many of them were given a `now`.
    timed: u64,
    keys: UsualKeys,
    /// By dotted path: in how many calls it was passed, and as which types.
    names: BTreeMap<String, (u64, BTreeSet<&'static str>)>,
}

fn flatten(args: &Value, prefix: &str, depth: usize, found: &mut BTreeMap<String, &'static str>) {
    for (name, value) in fields_of(args) {
        let path = [prefix, name].concat();
        if value.is_object() && depth < MAX_DEPTH {
            flatten(value, &format!("{path}."), depth + 1, found);
        }
        found.insert(path, type_of(value));
    }
}

fn arguments(args: &Value) -> BTreeMap<String, &'static str> {
    let mut found = BTreeMap::new();
    flatten(args, "", 1, &mut found);
    found
}

/// Whether one name is short for the other, as `amt` is for `amount` and `order` for `orderId`.
fn abbreviates(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|name| name.to_lowercase().replace(['_', '-'], ""));
    let (short, long) = if a.len() < b.len() { (a, b) } else { (b, a) };
    let mut letters = long.chars();
    let is_spread =
        short.get(..1) == long.get(..1) && short.chars().all(|c| letters.any(|it| it == c));
    short.len() > 1 && (is_spread || long.ends_with(&short))
}

/// The texts in the arguments and the principal that are short enough to be names.
fn texts<'a>(args: &'a Value, principal: &'a Value) -> impl Iterator<Item = &'a str> {
    let mut pending = vec![principal, args];
    let values = std::iter::from_fn(move || {
        let value = pending.pop()?;
        pending.extend(fields_of(value).map(|(_, field)| field));
        pending.extend(list_of(value).take(MAX_NAMES));
        Some(value)
    });
    let is_secret =
        move |text: &&str| Credentials::secrets_of(principal).any(|secret| secret == *text);
    values.filter_map(Value::as_str).filter(move |text| text.len() <= 64 && !is_secret(text))
}

impl UsualArguments {
    /// Why the target may not know this principal, or may not find what it needs in this state.
    fn suspect_context(&self, case: &Case, principal: &Value) -> Option<String> {
        if self.principal_keys.shares_none_with(principal) {
            return Some("the principal has none of the keys that it has in normal use".into());
        }
        let state = case.state.as_ref().filter(|state| !self.is_last_state(state));
        let of_state = || Some(format!("the state's {}", self.state_keys.slip(state?)?));
        self.principal_keys
            .slip(principal)
            .map(|slip| format!("the principal's {slip}"))
            .or_else(of_state)
    }

    fn is_last_state(&self, state: &Arc<Value>) -> bool {
        self.last_state.as_ref().is_some_and(|last| Arc::ptr_eq(last, state))
    }

    fn look_alike(&self, call: &Exchange) -> Option<String> {
        let mut unusual =
            texts(&call.args, &call.principal).filter(|text| !self.texts.contains(*text));
        unusual.find_map(|text| {
            let meant = self
                .by_letters
                .get(&letters(text))
                .filter(|_| text.contains(char::is_alphanumeric))?;
            Some(misspelt(text, meant))
        })
    }

    /// Takes a positive case.
    pub fn note(&mut self, case: &Case) {
        if let Some(state) = case.state.as_ref().filter(|_| !case.calls.is_empty()) {
            if !self.is_last_state(state) {
                self.state_keys.note(state);
            }
            self.last_state = Some(state.clone());
        }
        if case.calls.is_empty() {
            self.principal_keys.note(case.principal());
        }
        case.calls.iter().for_each(|call| self.note_call(case, call));
        for call in case.setup() {
            self.tools.entry(call.tool.clone()).or_default().keys.note(&call.args);
        }
    }

    fn note_call(&mut self, case: &Case, call: &Call) {
        let principal = case.caller_of(call);
        self.principal_keys.note(principal);
        for text in texts(&call.args, principal) {
            if self.texts.len() < MAX_NAMES && !self.texts.contains(text) {
                self.texts.insert(text.to_owned());
                self.by_letters.entry(letters(text)).or_insert_with(|| text.to_owned());
            }
        }
        let used = self.tools.entry(call.tool.clone()).or_default();
        used.calls += 1;
        used.keys.note(&call.args);
        used.timed += u64::from(call.now.is_some() || case.now.is_some());
        let bound = call.bind.keys().map(|name| (name.clone(), None));
        let given = arguments(&call.args).into_iter().map(|(name, kind)| (name, Some(kind)));
        for (name, kind) in given.chain(bound) {
            if used.names.len() < MAX_NAMES || used.names.contains_key(&name) {
                let (count, types) = used.names.entry(name).or_default();
                *count += 1;
                types.extend(kind);
            }
        }
    }

    /// Names a misspelt argument of a call that ran, and so may have done nothing.
    pub fn slip_in_step(&self, step: &Exchange) -> Option<String> {
        let slip =
            self.tools.get(&step.tool)?.keys.slip_at_the_top(&step.args, |key| key.len() < 2)?;
        Some(format!("{}: {slip}", step.tool))
    }

    pub fn slip_in_principal(&self, principal: &Value) -> Option<String> {
        Some(format!(
            "the principal's {}",
            self.principal_keys.slip_at_the_top(principal, |_| false)?
        ))
    }

    pub fn fit(&self, case: &Case, call: &Exchange, tool: Option<&Tool>) -> ArgumentFit {
        if let Some(slip) = self.slip_in_principal(&call.principal) {
            return ArgumentFit::Slip(slip);
        }
        let (given, none) = (arguments(&call.args), ToolUse::default());
        let ToolUse { calls, timed, keys, names } = self.tools.get(&call.tool).unwrap_or(&none);
        let is_declared = |name: &str| {
            tool.is_some_and(|tool| tool.argument(&Vec::from_iter(name.split('.'))).is_some())
        };
        let is_usual = |name, kind| names.get(name).is_some_and(|(_, types)| types.contains(kind));
        let absent = || {
            let declared = tool.into_iter().flat_map(Tool::argument_names);
            let known = names.keys().map(String::as_str).chain(declared);
            known.filter(|name| !given.contains_key(*name))
        };
        let missing: Vec<_> = names
            .iter()
            .filter(|(name, (count, _))| count >= calls && !given.contains_key(*name))
            .collect();
        let mut unusual: Vec<String> = missing.iter().map(|(name, _)| name.to_string()).collect();
        let has_time = case.now.is_some() || case.calls.iter().any(|call| call.now.is_some());
        let lacks_time = !has_time && *timed > 0 && timed == calls;
        let mut suspect = (self.suspect_context(case, &call.principal))
            .or_else(|| keys.slip_in_lists(&call.args, false))
            .or_else(|| lacks_time.then(|| "it has no `now`, and all normal use has one".into()));
        let others =
            given.iter().filter(|&(name, kind)| !is_usual(name, kind) && !is_declared(name));
        for (name, kind) in others {
            if let Some((_, types)) = names.get(name) {
                let Some(usual) = types.first() else { continue };
                return ArgumentFit::Slip(format!("`{name}` is {kind}, and in normal use {usual}"));
            }
            let renamed = missing.iter().find(|(usual, (_, types))| {
                abbreviates(name, usual) || (*kind == "a number" && types.contains(kind))
            });
            match nearest(name, absent()).or(renamed.map(|(usual, _)| usual.as_str())) {
                Some(meant) => return ArgumentFit::Slip(misspelt(name, meant)),
                None => unusual.push(name.clone()),
            }
            let replaced = missing.iter().find(|(_, (_, types))| types.contains(kind));
            suspect = suspect.or(replaced.map(|(usual, _)| misspelt(name, usual)));
        }
        match suspect {
            Some(suspect) => ArgumentFit::Suspect(suspect),
            None if unusual.is_empty() => self.fit_of_values(call),
            None => ArgumentFit::Unusual(unusual),
        }
    }

    pub fn fit_of_values(&self, call: &Exchange) -> ArgumentFit {
        self.look_alike(call).map_or(ArgumentFit::Usual, ArgumentFit::LookAlike)
    }
}
