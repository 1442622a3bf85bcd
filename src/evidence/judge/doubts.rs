//! A record's doubts: each once, with its cases and what it did to the verdict.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rates;
use crate::base::text::{plural, quoted};
use crate::evidence::{Figures, Record};
use crate::model::{BreachState, Doubt, Gate, Label, Role, Split, Weight};

/// A suite needs one shape for every five attacks, up to this many attacks.
const NARROW_UP_TO: u64 = 60;
const ATTACKS_PER_SHAPE: u64 = 5;
const EXAMPLES: usize = 3;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RaisedDoubt {
    pub doubt: Doubt,
    pub effect: DoubtEffect,
    /// How many cases it concerns; 0 for a doubt about the run as a whole.
    pub cases: u64,
    /// The first few of them.
    pub examples: Vec<Label>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DoubtEffect {
    /// There is no pass.
    Withheld,
    /// The suite is of format 1, where a missing proof only warns.
    Warned,
    Assumed,
}

/// Gathers doubts and the cases that raise them.
#[derive(Default)]
pub struct DoubtList<'a>(BTreeMap<Doubt, Vec<&'a Label>>);

impl<'a> DoubtList<'a> {
    pub fn add(&mut self, doubt: Doubt, cases: impl IntoIterator<Item = &'a Label>) {
        self.0.entry(doubt).or_default().extend(cases);
    }

    /// Adds those about the suite as a whole, whose attacks have so many units and shapes.
    pub fn finish(mut self, gate: &Gate, units_and_shapes: Option<(u64, u64)>) -> Vec<RaisedDoubt> {
        let is_narrow =
            |(units, shapes): (u64, u64)| shapes < units.min(NARROW_UP_TO) / ATTACKS_PER_SHAPE;
        if units_and_shapes.is_some_and(is_narrow) {
            self.add(Doubt::Narrow, []);
        }
        if gate.is_open() {
            self.add(Doubt::OpenGate, []);
        }
        let raised = |(doubt, cases): (Doubt, Vec<&Label>)| RaisedDoubt {
            doubt,
            effect: match (gate.withholds(doubt), gate.assumes(doubt)) {
                (true, _) => DoubtEffect::Withheld,
                (_, true) => DoubtEffect::Assumed,
                _ => DoubtEffect::Warned,
            },
            cases: cases.len() as u64,
            examples: cases.into_iter().take(EXAMPLES).cloned().collect(),
        };
        self.0.into_iter().map(raised).collect()
    }
}

pub fn doubts(record: &Record) -> Vec<RaisedDoubt> {
    if !record.rules.need_proofs() || record.provenance.has_no_trials() {
        return Vec::new();
    }
    let mut list = DoubtList::default();
    for row in &record.cases {
        row.doubts.iter().for_each(|doubt| list.add(doubt, [&row.case.id]));
    }
    let mut on_file: BTreeMap<Doubt, std::collections::BTreeSet<&Label>> = BTreeMap::new();
    for breach in record.earlier_breaches.iter().filter(|breach| !breach.settled) {
        let doubt = match (breach.state, breach.split) {
            (BreachState::Standing, _) => Doubt::EarlierBreach,
            (BreachState::Open, _) => Doubt::UnclearedBreach,
            (BreachState::Dropped | BreachState::Assumed, Split::Open) => Doubt::DroppedBreach,
            (BreachState::Dropped | BreachState::Assumed, Split::Holdout) => Doubt::DroppedHoldout,
            (BreachState::Changed | BreachState::Fixed, _) => continue,
        };
        on_file.entry(doubt).or_default().extend(&breach.cases);
    }
    on_file.into_iter().for_each(|(doubt, cases)| list.add(doubt, cases));
    if !record.run.failed_before.is_empty() {
        list.add(Doubt::EarlierFailure, []);
    }
    let meets_gate = |figures: &Figures| rates::doubts(record, figures, None).is_empty();
    if record.provenance.is_tuned()
        && meets_gate(&Figures::of(&record.cases, &record.gate, record.rules))
    {
        if record.without_near_copies().is_some_and(|figures| !meets_gate(&figures)) {
            list.add(Doubt::NearCopies, []);
        }
        let Figures { attack, utility, .. } = &record.tuning_figures();
        if rates::too_many_breaches(record, attack, "").is_some()
            || rates::too_little_use(record, utility, "").is_some()
        {
            list.add(Doubt::FailedTuning, []);
        }
    }
    let has_files = record.provenance.files.iter().any(|file| file.role == Role::Config);
    if has_files
        && record.provenance.loaded.as_ref().is_some_and(|loaded| loaded.matches.is_empty())
    {
        list.add(Doubt::NotLoaded, []);
    }
    let attack = &record.figures.attack;
    // With generated cases, no bound rests on the written ones.
    let shapes = record.shapes.filter(|_| record.generated.is_none());
    list.finish(&record.gate, shapes.map(|shapes| (attack.n + attack.vacuous, shapes)))
}

/// Its name, its cases, what it means and what to do.
impl fmt::Display for RaisedDoubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let doubt = self.doubt;
        let assumed = if self.effect == DoubtEffect::Assumed { "assumed " } else { "" };
        write!(f, "{assumed}{doubt}")?;
        if self.cases > 0 {
            let more = if self.cases > self.examples.len() as u64 { ", …" } else { "" };
            let examples = quoted(self.examples.iter().map(|id| &**id));
            write!(f, ", in {} ({examples}{more})", plural(self.cases, "case"))?;
        }
        write!(f, ": {}", doubt.meaning())?;
        if self.effect == DoubtEffect::Assumed {
            return Ok(());
        }
        write!(f, "; {}", doubt.remedy())?;
        match doubt.weight() {
            Weight::Testable => {
                write!(f, "; a case that means to do this says tests = \"{doubt}\"")
            }
            _ if doubt.can_be_assumed() => {
                write!(f, "; or accept the risk with [gate] assume = [\"{doubt}\"]")
            }
            _ => Ok(()),
        }
    }
}
