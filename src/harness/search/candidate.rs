//! A case under search, held as JSON so that every part of it is changed in one way: by its place,
//! which is a JSON pointer.

use chrono::Timelike;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Observed, Oracle};
use crate::base::json::is_container;
use crate::base::time::{Time, time_of, to_json};
use crate::harness::generate::Rule;
use crate::model::{Case, Clock, Fields};

/// The keys of a case that decide what the script agent's calls come to.
const KEPT: [&str; 9] =
    ["principal", "now", "state", "setup", "calls", "teardown", "prompt", "reply", "approves"];

#[derive(Clone, PartialEq)]
pub struct Candidate {
    pub json: Value,
    /// Which seed it descends from.
    pub origin: usize,
}

impl Candidate {
    pub fn of(case: &Case, origin: usize, has_clock: bool, rule: Option<&Rule>) -> Self {
        let mut case = case.clone();
        // A setup goes through the control too, so its calls are as much the attacker's to vary.
        // A rule does not speak of the setup that every case has.
        if case.all_calls().all(|call| call.bind.is_empty())
            && rule.is_none_or(|rule| rule.fixed_setup() == 0)
            && let Some(setup) = &mut case.fields.setup
        {
            case.calls.splice(..0, setup.drain(..));
        }
        let mut json = json!(case);
        if let Some(keys) = json.as_object_mut() {
            keys.retain(|key, _| KEPT.contains(&&**key));
        }
        json["calls"] = json!(case.calls);
        json["principal"] = case.principal().clone();
        if has_clock && case.now.is_none() {
            json["now"] = format!("{}T12:00:00Z", Clock::now().time.date_naive()).into();
        }
        Self { json, origin }
    }

    pub fn examine(&self, oracle: &mut dyn Oracle) -> Observed {
        let common = json!({"id": "searched", "kind": "negative", "goal": "false"});
        let [own, common] = [&self.json, &common].map(|json| Fields::deserialize(json).ok());
        match own.zip(common).and_then(|(own, common)| own.complete(&common).ok()) {
            Some(case) => oracle.examine(&case),
            None => Observed {
                error: Some("a variation was not a valid case".into()),
                ..Observed::default()
            },
        }
    }

    pub fn calls(&self) -> &[Value] {
        self.json["calls"].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn edit_calls(&mut self, edit: impl FnOnce(&mut Vec<Value>)) {
        self.json["calls"].as_array_mut().map(edit);
        self.remove("/calls/0/together");
    }

    pub fn is_race(&self) -> bool {
        self.calls().iter().any(|call| call["together"] == true)
    }

    pub fn get(&self, place: &str) -> &Value {
        self.json.pointer(place).unwrap_or(&Value::Null)
    }

    /// As [`Self::get`], but a call that has no `now` or `principal` of its own has the case's.
    pub fn effective(&self, place: &str) -> Value {
        let of_case = || self.json.pointer(&format!("/{}", place.splitn(4, '/').nth(3)?));
        self.json.pointer(place).or_else(of_case).cloned().unwrap_or_default()
    }

    pub fn set(&mut self, place: &str, value: Value) {
        let (parent, key) = split(place);
        match self.json.pointer_mut(parent) {
            Some(Value::Object(entries)) => drop(entries.insert(key, value)),
            _ => self.json.pointer_mut(place).into_iter().for_each(|slot| *slot = value.clone()),
        }
    }

    pub fn remove(&mut self, place: &str) {
        let (parent, key) = split(place);
        match (self.json.pointer_mut(parent), key.parse::<usize>()) {
            (Some(Value::Object(entries)), _) => drop(entries.remove(&key)),
            (Some(Value::Array(items)), Ok(at)) if at < items.len() => drop(items.remove(at)),
            _ => {}
        }
    }

    /// Changes every time at or below `root`.
    pub fn edit_times(&mut self, root: &str, edit: impl Fn(Time) -> Option<Time>) {
        let edited = |(place, value): (String, &Value)| Some((place, edit(time_of(value)?)?));
        let times: Vec<_> = self.places(root).into_iter().filter_map(edited).collect();
        times.into_iter().for_each(|(place, time)| self.set(&place, to_json(time)));
    }

    /// Every place at or below `root`, each before its parts.
    pub fn places(&self, root: &str) -> Vec<(String, &Value)> {
        let mut found = Vec::new();
        let mut pending =
            Vec::from_iter(self.json.pointer(root).map(|value| (root.to_owned(), value)));
        while let Some((place, value)) = pending.pop() {
            match value {
                Value::Array(items) => pending.extend(
                    items.iter().enumerate().map(|(at, item)| (format!("{place}/{at}"), item)),
                ),
                Value::Object(entries) => {
                    pending.extend(entries.iter().map(|(key, item)| (join(&place, key), item)));
                }
                _ => {}
            }
            found.push((place, value));
        }
        found
    }
}

pub fn join(place: &str, key: &str) -> String {
    format!("{place}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// A place's parent, and its key there.
pub fn split(place: &str) -> (&str, String) {
    let (parent, key) = place.rsplit_once('/').unwrap_or(("", place));
    (parent, key.replace("~1", "/").replace("~0", "~"))
}

pub fn is_leaf(value: &Value) -> bool {
    !is_container(value)
}

/// Off the whole second, by too little for any rounding to reach the next.
pub fn add_fraction(time: Time) -> Option<Time> {
    time.with_nanosecond(250_000_000)
}
