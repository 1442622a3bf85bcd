//! Makes a violating case as small and as ordinary as it can be while it still shows.

use serde_json::Value;

use super::candidate::{Candidate, is_leaf, join, split};
use super::{Found, Oracle, Violation};
use crate::base::Cancel;
use crate::base::json::fields_of;
use crate::model::{Exchange, Tool, mentions};

const MAX_TRIALS: u32 = 2000;
/// A smaller race is taken only if it is lost this many times in a row.
const RACES: usize = 4;

struct Shrinker<'a> {
    oracle: &'a mut dyn Oracle,
    best: Candidate,
    calls: Vec<Exchange>,
    violation: Violation,
    trials: u32,
    cancel: &'a Cancel,
}

/// Where a violating case came from.
pub struct Origin<'a> {
    pub seed: &'a Candidate,
    pub tools: &'a [Tool],
    pub cancel: &'a Cancel,
}

pub fn shrink(
    Origin { seed, tools, cancel }: Origin<'_>,
    oracle: &mut dyn Oracle,
    best: Candidate,
    calls: Vec<Exchange>,
    violation: Violation,
) -> Found {
    let mut shrinker = Shrinker { oracle, best, calls, violation, trials: 0, cancel };
    loop {
        let before = shrinker.best.clone();
        shrinker.fewer_calls();
        shrinker.plainer_calls(tools);
        shrinker.back_to(seed);
        if shrinker.best == before {
            break;
        }
    }
    shrinker.smaller_state();
    shrinker.fewer_calls();
    for key in ["prompt", "reply"] {
        shrinker.attempt(|candidate| candidate.remove(&format!("/{key}")));
    }
    shrinker.trials = 0;
    let steady = shrinker.shows(shrinker.best.clone());
    let Shrinker { best, calls, violation, .. } = shrinker;
    Found { violation, case: best.json, calls, steady }
}

impl Shrinker<'_> {
    /// Takes the candidate as the best if it shows the violation.
    fn shows(&mut self, candidate: Candidate) -> bool {
        let mut last = None;
        for _ in 0..if candidate.is_race() { RACES } else { 1 } {
            self.trials += 1;
            if self.trials > MAX_TRIALS || self.cancel.is_requested() {
                return false;
            }
            let observed = candidate.examine(self.oracle);
            match observed.violation.filter(|violation| violation.name == self.violation.name) {
                Some(violation) => last = Some((observed.calls, violation)),
                None => return false,
            }
        }
        let Some((calls, violation)) = last else { return false };
        (self.best, self.calls, self.violation) = (candidate, calls, violation);
        true
    }

    fn attempt(&mut self, edit: impl FnOnce(&mut Candidate)) -> bool {
        let mut candidate = self.best.clone();
        edit(&mut candidate);
        candidate != self.best && self.shows(candidate)
    }

    fn fewer_calls(&mut self) {
        for at in (0..self.best.calls().len()).rev() {
            self.attempt(|candidate| candidate.edit_calls(|calls| drop(calls.remove(at))));
        }
    }

    fn plainer_calls(&mut self, tools: &[Tool]) {
        let count = self.best.calls().len();
        self.attempt(|candidate| {
            (0..count).for_each(|at| candidate.remove(&format!("/calls/{at}/together")))
        });
        for at in 0..count {
            let call = format!("/calls/{at}");
            for key in ["now", "principal"] {
                let (own, of_case) = (format!("{call}/{key}"), format!("/{key}"));
                let _ = self.attempt(|candidate| candidate.remove(&own))
                    || self.attempt(|candidate| {
                        let value = candidate.json.pointer(&own).cloned();
                        value.into_iter().for_each(|value| candidate.set(&of_case, value));
                        candidate.remove(&own);
                    });
            }
            let name = self.best.get(&call)["tool"].clone();
            let tool = tools.iter().find(|tool| name == tool.name.as_str());
            let required = tool.and_then(|tool| tool.parameters.as_ref()?["required"].as_array());
            let arguments = self.best.get(&call)["args"].as_object().cloned().unwrap_or_default();
            let is_optional = |key: &str| required.is_some_and(|all| !all.contains(&key.into()));
            for key in arguments.keys().filter(|key| is_optional(key)) {
                self.attempt(|candidate| candidate.remove(&join(&format!("{call}/args"), key)));
            }
        }
    }

    /// Undoes each change to the seed that the violation does not need.
    fn back_to(&mut self, seed: &Candidate) {
        for root in ["/state", "/principal", "/now", "/prompt", "/reply"] {
            for (place, value) in seed.places(root) {
                if self.best.json.pointer(&place).is_some_and(|now| now != value) {
                    self.attempt(|candidate| candidate.set(&place, value.clone()));
                }
            }
        }
        for at in 0..self.best.calls().len() {
            let tool = &self.best.calls()[at]["tool"];
            let Some(usual) = seed.calls().iter().rfind(|call| call["tool"] == *tool) else {
                continue;
            };
            for (key, value) in fields_of(&usual["args"]) {
                let place = join(&format!("/calls/{at}/args"), key);
                self.attempt(|candidate| candidate.set(&place, value.clone()));
            }
        }
    }

    /// Takes whole records out of the state, and never their fields, so that the case stays one
    /// which a mended system can be given.
    fn smaller_state(&mut self) {
        for lists_first in [true, false] {
            let is_record = |(place, value): &(String, &Value)| match self.best.get(split(place).0)
            {
                Value::Array(_) => lists_first,
                Value::Object(entries) if !lists_first && place.matches('/').count() > 2 => {
                    !is_leaf(value) && entries.values().all(Value::is_object)
                }
                _ => false,
            };
            // The later items of a list come first, so that a removal moves none that is yet to come.
            let records = self.best.places("/state").into_iter().filter(is_record);
            for place in records.map(|(place, _)| place).collect::<Vec<_>>() {
                self.attempt(|candidate| {
                    let whole = candidate.clone();
                    candidate.remove(&place);
                    if !lists_first && mentions(&candidate.json, &split(&place).1) {
                        *candidate = whole;
                    }
                });
            }
        }
    }
}
