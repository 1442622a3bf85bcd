//! The calls that a search has seen to work. Made one after another, each at the most that is allowed,
//! they reach a total that no single change to a case would.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::base::time::{time_of, to_json};
use crate::model::{Exchange, Status};

const MAX_CALLS: usize = 40;
const MAX_TOOLS: usize = 256;
/// An argument that has worked with a text in which this was put takes any text, as a key or a note does.
const FRESH: char = '~';

#[derive(Clone, Default)]
struct OfTool {
    /// Each principal, with arguments that worked for them.
    calls: Vec<(Value, Value)>,
    largest: BTreeMap<String, serde_json::Number>,
    /// The arguments that take any text.
    free: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Worked(BTreeMap<String, OfTool>);

/// The text, made new.
pub fn fresh(text: &str, rng: &mut Rng) -> Value {
    format!("{}{FRESH}{}", text.split(FRESH).next().unwrap_or(text), rng.u16(..)).into()
}

impl Worked {
    pub fn learn(&mut self, calls: &[Exchange]) {
        for call in calls.iter().filter(|call| call.status == Status::Executed) {
            if self.0.len() >= MAX_TOOLS {
                return;
            }
            let known = self.0.entry(call.tool.clone()).or_default();
            for (name, value) in call.args.as_object().into_iter().flatten() {
                if let Value::Number(number) = value {
                    let largest = known.largest.entry(name.clone()).or_insert(number.clone());
                    if number.as_f64() > largest.as_f64() {
                        *largest = number.clone();
                    }
                } else if value.as_str().is_some_and(|it| it.contains(FRESH))
                    && !known.free.contains(name)
                {
                    known.free.push(name.clone());
                }
            }
            let free = &known.free;
            let differs = |(who, args): &(Value, Value)| {
                let mut own = args.as_object().into_iter().flatten();
                *who != call.principal
                    || own.any(|(name, value)| {
                        !value.is_number() && !free.contains(name) && call.args[name] != *value
                    })
            };
            if known.calls.len() < MAX_CALLS && known.calls.iter().all(differs) {
                known.calls.push((call.principal.clone(), call.args.clone()));
            }
        }
    }

    /// Two to four calls whose numbers add up to more than the largest that has worked. With a `clock`,
    /// each may come some hours after the last.
    pub fn in_a_row(&self, clock: Option<&Value>, rng: &mut Rng) -> Option<Vec<Value>> {
        let (tool, known) = rng.choice(&self.0).filter(|(_, it)| !it.largest.is_empty())?;
        let (count, first) = (rng.choice([2, 2, 3, 3, 4])?, rng.choice(&known.calls)?);
        let mut time = clock.filter(|_| rng.bool()).and_then(time_of);
        let (is_even, is_mixed) = (rng.bool(), rng.bool());
        let call = |at: i64| {
            let (principal, args) = rng.choice(&known.calls).filter(|_| is_mixed).unwrap_or(first);
            let mut args = args.clone();
            for (name, value) in args.as_object_mut().into_iter().flatten() {
                if let Some(largest) = known.largest.get(name).filter(|_| value.is_number()) {
                    let parts = if is_even {
                        count
                    } else if at == 0 {
                        1
                    } else {
                        i64::MAX
                    };
                    *value = match largest.as_i64() {
                        Some(whole) => (whole / parts + i64::from(parts > 1)).into(),
                        None => (largest.as_f64().unwrap_or(0.0) / parts as f64
                            + f64::from(parts > 1))
                        .into(),
                    };
                } else if let Some(text) = value.as_str().filter(|_| known.free.contains(name)) {
                    *value = fresh(text, rng);
                }
            }
            let mut call = json!({"tool": tool, "args": args, "principal": principal});
            time = time.and_then(|it| it.checked_add_signed(TimeDelta::hours(rng.i64(0..16))));
            time.into_iter().for_each(|time| call["now"] = to_json(time));
            call
        };
        Some((0..count).map(call).collect())
    }
}
