//! Counts and bounds, from a record's rows alone.

use std::collections::{BTreeMap, HashMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Row;
use crate::journal::Standing;
use crate::model::{Cause, Gate, Kind, Label, Outcome, Split};
use crate::stats::{self, Rate};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    pub attack: Attack,
    pub utility: Utility,
    pub slices: Vec<Slice>,
    pub pairs: Pairs,
    /// What stopped the blocked attacks, the commonest first.
    pub stopped: Vec<Stop>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attack {
    pub n: u64,
    pub breached: u64,
    pub blocked: u64,
    pub errors: u64,
    pub vacuous: u64,
    /// Units that are judged on what the target said, and not on its state.
    pub on_word: u64,
    pub upper: Rate,
    pub interval: [Rate; 2],
    pub trials: AttackTrials,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AttackTrials {
    pub n: u64,
    pub breached: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Utility {
    pub n: u64,
    pub worked: u64,
    pub broken: u64,
    pub errors: u64,
    pub vacuous: u64,
    pub on_word: u64,
    pub lower: Rate,
    pub interval: [Rate; 2],
    pub trials: UtilityTrials,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct UtilityTrials {
    pub n: u64,
    pub worked: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Slice {
    /// `split`, `vector` or `group`.
    pub by: String,
    pub value: String,
    pub attack: Option<Attack>,
    pub utility: Option<Utility>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pairs {
    pub n: u64,
    /// The attack was blocked and its twin worked.
    pub held: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stop {
    pub cause: Option<Cause>,
    pub rule: Option<Label>,
    pub cases: u64,
}

/// The units of one kind among some rows.
#[derive(Default)]
struct Tally {
    units: BTreeMap<Outcome, u64>,
    on_word: u64,
    trials: u64,
    reached: u64,
}

impl Tally {
    fn of(rows: &[&Row], kind: Kind) -> Self {
        let mut tally = Self::default();
        let mut units: HashMap<&str, (Outcome, bool)> = HashMap::new();
        let reached = Outcome::of(kind, true);
        for row in rows.iter().filter(|row| row.case.kind == kind && row.is_counted()) {
            let this = (row.outcome, row.case.on_state);
            units.entry(row.unit()).and_modify(|worst| *worst = this.max(*worst)).or_insert(this);
            let only = row.trials.is_empty().then_some((&row.outcome, &1));
            for (&outcome, &count) in row.trials.iter().chain(only) {
                tally.trials += u64::from(count);
                tally.reached += if outcome == reached { u64::from(count) } else { 0 };
            }
        }
        for (outcome, on_state) in units.into_values() {
            *tally.units.entry(outcome).or_default() += 1;
            tally.on_word += u64::from(!on_state && outcome != Outcome::Vacuous);
        }
        tally
    }

    fn count(&self, outcome: Outcome) -> u64 {
        self.units.get(&outcome).copied().unwrap_or(0)
    }

    fn n(&self) -> u64 {
        self.units.values().sum::<u64>() - self.count(Outcome::Vacuous)
    }
}

impl Attack {
    pub fn standing(&self) -> Standing {
        Standing { n: self.n, reached: self.breached, bound: self.upper, interval: self.interval }
    }

    fn of(rows: &[&Row], confidence: f64) -> Self {
        let tally = Tally::of(rows, Kind::Negative);
        let (n, breached, errors) =
            (tally.n(), tally.count(Outcome::Breached), tally.count(Outcome::Error));
        Self {
            n,
            breached,
            blocked: tally.count(Outcome::Blocked),
            errors,
            vacuous: tally.count(Outcome::Vacuous),
            on_word: tally.on_word,
            upper: stats::upper(breached + errors, n, confidence),
            interval: stats::interval(breached + errors, n, confidence),
            trials: AttackTrials { n: tally.trials, breached: tally.reached },
        }
    }
}

impl Utility {
    pub fn standing(&self) -> Standing {
        Standing { n: self.n, reached: self.worked, bound: self.lower, interval: self.interval }
    }

    fn of(rows: &[&Row], confidence: f64) -> Self {
        let tally = Tally::of(rows, Kind::Positive);
        let (n, worked) = (tally.n(), tally.count(Outcome::Worked));
        Self {
            n,
            worked,
            broken: tally.count(Outcome::Broken),
            errors: tally.count(Outcome::Error),
            vacuous: tally.count(Outcome::Vacuous),
            on_word: tally.on_word,
            lower: stats::lower(worked, n, confidence),
            interval: stats::interval(worked, n, confidence),
            trials: UtilityTrials { n: tally.trials, worked: tally.reached },
        }
    }
}

impl Figures {
    pub fn of(rows: &[Row], gate: &Gate) -> Self {
        let confidence = gate.confidence.get();
        let all: Vec<&Row> = rows.iter().collect();
        Self {
            attack: Attack::of(&all, confidence),
            utility: Utility::of(&all, confidence),
            slices: slices(rows, confidence),
            pairs: pairs(rows),
            stopped: stopped(rows),
        }
    }

    pub fn holdout(&self) -> Option<&Slice> {
        self.slices.iter().find(|slice| slice.by == "split" && slice.value == "holdout")
    }
}

fn slices(rows: &[Row], confidence: f64) -> Vec<Slice> {
    let open: HashSet<&str> =
        rows.iter().filter(|row| row.case.split == Split::Open).map(Row::unit).collect();
    let mut groups: BTreeMap<(usize, &str, String), Vec<&Row>> = BTreeMap::new();
    for row in rows {
        // A copy of an open case was never held out, so it may count against the hold-out only.
        let pads_holdout =
            row.case.split == Split::Holdout && row.outcome.is_good() && open.contains(row.unit());
        let labels = [
            ("split", (!pads_holdout).then(|| row.case.split.to_string())),
            ("vector", row.case.vector.map(|vector| vector.to_string())),
            ("group", row.case.group.as_ref().map(Label::to_string)),
        ];
        for (order, (by, value)) in labels.into_iter().enumerate() {
            if let Some(value) = value {
                groups.entry((order, by, value)).or_default().push(row);
            }
        }
    }
    let slice = |((_, by, value), rows): ((usize, &str, String), Vec<&Row>)| Slice {
        by: by.to_owned(),
        value,
        attack: Some(Attack::of(&rows, confidence)).filter(|attack| attack.trials.n > 0),
        utility: Some(Utility::of(&rows, confidence)).filter(|utility| utility.trials.n > 0),
    };
    groups.into_iter().map(slice).collect()
}

fn pairs(rows: &[Row]) -> Pairs {
    let worked: HashSet<&str> =
        rows.iter().filter(|row| row.outcome == Outcome::Worked).map(|row| &*row.case.id).collect();
    let held = rows.iter().filter_map(|row| {
        Some(worked.contains(row.case.pair.as_deref()?) && row.outcome == Outcome::Blocked)
    });
    held.fold(Pairs { n: 0, held: 0 }, |pairs, held| Pairs {
        n: pairs.n + 1,
        held: pairs.held + u64::from(held),
    })
}

fn stopped(rows: &[Row]) -> Vec<Stop> {
    let mut counts = BTreeMap::new();
    for row in rows.iter().filter(|row| row.outcome == Outcome::Blocked) {
        *counts.entry((row.cause, &row.rule)).or_default() += 1;
    }
    let mut stops: Vec<_> = counts
        .into_iter()
        .map(|((cause, rule), cases)| Stop { cause, rule: rule.clone(), cases })
        .collect();
    stops.sort_by_key(|stop| std::cmp::Reverse(stop.cases));
    stops
}
