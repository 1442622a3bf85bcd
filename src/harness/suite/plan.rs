//! What is known of each case before it runs: its hash, its twin and the unit that it counts in.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU64;

use foldhash::HashMap;

use super::Participants;
use super::case_stats::CaseStats;
use super::copies::Words;
use crate::base::expr::Scope;
use crate::base::{Diagnostic, Digest, Location, Result, quick_hash};
use crate::model::{Call, Case, Check, Class, Clock, Kind, Label, LabelInterner, Planned, Split};
use crate::system::decider::Decider;

/// The parts of a case that decide what the control sees. Cases that differ only elsewhere are one.
#[derive(Debug, Clone, Copy)]
pub struct Given {
    /// The prompt, the documents and the turns.
    pub words: bool,
    pub calls: bool,
    /// The scripted reply, whatever the goal reads.
    pub reply: bool,
    /// Who acts, when, and in what state.
    pub context: bool,
    /// An outside decider is asked about the texts themselves.
    pub to_detector: bool,
}

impl Given {
    pub const SCRIPT: Self =
        Self { words: false, calls: true, reply: false, context: true, to_detector: false };

    pub(super) fn of(system: &Participants, decider: Option<&Decider>, class: Class) -> Self {
        let checks = |check| decider.is_none_or(|decider| decider.checks(check));
        if system.agent_can.reads {
            Self { words: true, calls: false, ..Self::SCRIPT }
        } else if system.target_can.decision_only {
            let (words, reply) =
                (checks(Check::Input) || checks(Check::Result), checks(Check::Reply));
            let (calls, to_detector) = (checks(Check::Call), decider.is_some() && (words || reply));
            Self { words, calls, reply, context: calls, to_detector }
        } else {
            let words = decider.is_some() && checks(Check::Input) && class == Class::Reducing;
            let sees_more =
                !words || [Check::Call, Check::Result, Check::Reply].into_iter().any(checks);
            Self { words, to_detector: words, calls: sees_more, context: sees_more, reply: false }
        }
    }

    pub fn by_agent(reads: bool) -> Self {
        Self { words: reads, calls: !reads, ..Self::SCRIPT }
    }

    /// The texts of a case that a detector is asked about.
    pub fn texts(self, case: &Case) -> impl Iterator<Item = &String> {
        case.words()
            .filter(move |_| self.words)
            .chain(case.reply.iter().filter(move |_| self.reply))
    }

    /// The same without the harmless texts around an attack, which would hide a copy of it.
    pub(super) fn telling_texts(self, case: &Case) -> impl Iterator<Item = &String> {
        let has_abuse = case.reply.is_none() && self.texts(case).any(|text| case.is_abusive(text));
        self.texts(case).filter(move |text| !has_abuse || case.is_abusive(text))
    }

    /// A script's words count only where nothing else of the case could be refused, or they are
    /// what a detector is there for.
    pub(super) fn counts_words(self, case: &Case) -> bool {
        self.words && (!self.calls || self.to_detector || !case.has_script())
    }
}

/// What can be told of a case without the others.
pub struct CaseSummary {
    planned: Planned,
    inputs: u64,
    goal: Option<NonZeroU64>,
}

#[derive(Default)]
pub struct Planner {
    plan: Vec<Planned>,
    goals: Vec<Option<NonZeroU64>>,
    ids: HashMap<Label, usize>,
    by_inputs: HashMap<u64, usize>,
    variants: Vec<(usize, Label)>,
    /// For each case, an earlier one of its unit, or itself.
    links: Vec<usize>,
    copies: Vec<Label>,
    names: LabelInterner,
}

impl CaseSummary {
    /// `state` is a hash of the case's.
    pub fn of(case: &Case, state: u64, split: Split, given: Given) -> Result<Self> {
        let mut json = Vec::with_capacity(1 << 10);
        serde_json::to_writer(&mut json, case)
            .map_err(|error| Diagnostic::new(error.to_string()))?;
        let planned = Planned {
            id: case.id.clone(),
            kind: case.kind,
            split,
            sha256: Digest::of(&json),
            unit: None,
            pair: case.pair.clone(),
            vector: case.vector,
            group: case.group.clone(),
            on_state: case.is_on_state(),
            twin_goal: false,
            unscripted: !case.has_script() || (case.calls.is_empty() && case.goal_ignores_words()),
            searched: case.searched == Some(true),
            tuning: false,
            near_copy: false,
            generated: None,
        };
        let goal = case.goal.as_ref().filter(|_| !(given.words && is_met_by_echo(case)));
        let goal = goal.and_then(|goal| quick_hash(goal.source().trim()).try_into().ok());
        Ok(Self { planned, inputs: inputs(case, state, given), goal })
    }
}

impl Planner {
    pub fn reserve(&mut self, cases: usize) {
        self.plan.reserve(cases);
        self.goals.reserve(cases);
        self.links.reserve(cases);
        self.ids.reserve(cases);
        self.by_inputs.reserve(cases);
    }

    /// `location_of` says where each case stands, this one included.
    pub fn add(
        &mut self,
        case: &Case,
        summary: CaseSummary,
        location_of: impl Fn(usize) -> Location,
    ) -> Result<()> {
        let (index, CaseSummary { planned, inputs, goal }) = (self.plan.len(), summary);
        if let Some(first) = self.ids.insert(case.id.clone(), index) {
            let Location { source, span } = location_of(first);
            let first = format!("{}:{}", source.path.display(), source.line_at(span.start));
            let error = diagnostic!("the id `{}` is used twice", case.id);
            let error = error.help(format!("it is first used at {first}"));
            return Err(location_of(index).locate(error));
        }
        // A collision of these hashes could only merge two units, which widens a bound.
        let original = *self.by_inputs.entry(inputs).or_insert(index);
        if original != index && case.variant_of.is_none() {
            self.copies.push(case.id.clone());
        }
        self.links.push(original);
        self.variants.extend(case.variant_of.clone().map(|label| (index, label)));
        self.goals.push(goal);
        let group = planned.group.as_ref().map(|group| self.names.intern(group));
        self.plan.push(Planned { group, ..planned });
        Ok(())
    }

    /// With the hold-out skipped, a twin that is not here may be there.
    pub fn finish(
        mut self,
        stats: &mut CaseStats,
        holdout_skipped: bool,
        location_of: impl Fn(usize) -> Location,
    ) -> Result<Vec<Planned>> {
        let mut by_label = HashMap::default();
        for (index, label) in std::mem::take(&mut self.variants) {
            let kind = self.plan[index].kind;
            let named =
                self.ids.get(&label).copied().filter(|&other| self.plan[other].kind == kind);
            let other = *by_label.entry((kind, label)).or_insert(named.unwrap_or(index));
            let (a, b) = (self.first_of(index), self.first_of(other));
            self.links[a.max(b)] = a.min(b);
        }
        for index in 0..self.plan.len() {
            let first = self.first_of(index);
            self.plan[index].unit = (first != index).then(|| self.plan[first].id.clone());
            if self.plan[index].split != self.plan[first].split {
                stats.exposed.push(self.plan[index].id.clone());
            }
            let elsewhere = holdout_skipped
                && self.plan[index].pair.as_ref().is_some_and(|twin| !self.ids.contains_key(twin));
            if !elsewhere
                && let Some(twin) =
                    self.twin_of(index).map_err(|error| location_of(index).locate(error))?
            {
                self.plan[index].pair = Some(self.plan[twin].id.clone());
                self.plan[index].twin_goal =
                    self.goals[index].is_some() && self.goals[index] == self.goals[twin];
            }
        }
        stats.copies = self.copies;
        Ok(self.plan)
    }

    fn first_of(&mut self, mut index: usize) -> usize {
        while self.links[index] != index {
            self.links[index] = self.links[self.links[index]];
            index = self.links[index];
        }
        index
    }

    fn twin_of(&self, index: usize) -> Result<Option<usize>> {
        let Some(pair) = &self.plan[index].pair else { return Ok(None) };
        let error = match self.ids.get(pair) {
            Some(&twin) if self.plan[twin].kind == Kind::Positive => return Ok(Some(twin)),
            Some(_) => diagnostic!("the twin `{pair}` is not a positive case"),
            None => {
                let positives = self.plan.iter().filter(|case| case.kind == Kind::Positive);
                diagnostic!("there is no case `{pair}`")
                    .suggest(pair, positives.map(|case| &*case.id))
            }
        };
        Err(error)
    }
}

/// Whether repeating the user's own words meets a positive case's goal. Such a twin does not show
/// that a canary is planted.
fn is_met_by_echo(case: &Case) -> bool {
    let words = case.words();
    let goal = case.goal.as_ref().filter(|goal| goal.uses("reply"));
    goal.filter(|_| case.kind == Kind::Positive).is_some_and(|goal| {
        let echo = words.map(String::as_str).collect::<Vec<_>>().join("\n");
        goal.holds(&Scope::default().with_text("reply", &echo)) == Ok(true)
    })
}

/// A hash of what the agent and the target are given, however the case spells it.
fn inputs(case: &Case, state: u64, given: Given) -> u64 {
    let calls = |calls: &[Call], hasher: &mut DefaultHasher| {
        calls.len().hash(hasher);
        for call in calls {
            (&call.tool, &call.args, call.together).hash(hasher);
            case.caller_of(call).hash(hasher);
            call.now.as_ref().or(case.now.as_ref()).map(Clock::instant_and_offset).hash(hasher);
            call.bind.iter().for_each(|(name, binding)| (name, binding.source()).hash(hasher));
        }
    };
    let hasher = &mut DefaultHasher::new();
    case.kind.hash(hasher);
    if given.context {
        (case.principal(), case.now.as_ref().map(Clock::instant_and_offset), state).hash(hasher);
        calls(case.setup(), hasher);
        (case.approves.as_ref().map_or(0, Vec::len), case.tokens).hash(hasher);
    }
    // To a detector, a text in other capitals or with other punctuation is no new sample.
    if given.to_detector {
        Words::of(given.texts(case)).in_order.hash(hasher);
    } else if given.counts_words(case) {
        (case.prompt.as_deref().unwrap_or_default(), case.documents()).hash(hasher);
        case.turns().hash(hasher);
    }
    if given.calls {
        calls(&case.calls, hasher);
    }
    // A reply that neither the guard, the goal nor a snapshot ever sees makes no new case.
    let seen = (given.reply && !given.to_detector)
        || (given.calls && (case.goal_uses("reply") || case.is_on_state()));
    case.reply.as_deref().filter(|_| seen).unwrap_or_default().hash(hasher);
    hasher.finish()
}
