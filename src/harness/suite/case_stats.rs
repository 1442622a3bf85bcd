//! What loading notices about the cases, for warnings and proofs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use super::UsualArguments;
use crate::base::text::printable;
use crate::model::{Case, Credentials, Kind, Label, Measure, Split, mentions};

/// Each is looked for in every trial.
const MAX_GOAL_WORDS: usize = 100;

#[derive(Default)]
pub struct CaseStats {
    /// The tools that open cases call, with the arguments that they pass.
    pub tools: BTreeMap<String, BTreeSet<String>>,
    pub expected_denials: BTreeSet<Label>,
    pub constant_goals: Vec<Label>,
    /// Cases whose `payload` stands nowhere in their prompt, documents or state.
    pub missing_payload: Vec<Label>,
    /// The first principal that a case names, and whether any names another.
    first_principal: Option<Value>,
    pub several_principals: bool,
    /// Some principal holds a token, or the like.
    pub holds_credentials: bool,
    /// Attacks with no `principal` key, and whether some normal use has a principal.
    pub nameless_attacks: Vec<Label>,
    pub signs_in: bool,
    pub usual_arguments: UsualArguments,
    /// The keys that attacks' goals look for, and whose absence is no error.
    pub optional_keys: BTreeSet<String>,
    /// The words that they spell out.
    pub goal_words: BTreeSet<String>,
    /// Attacks with calls that are sent together.
    pub races: Vec<Label>,
    /// Some goal reads the state.
    pub reads_state: bool,
    /// Some attack's goal reads more than which calls ran.
    pub attacks_look_at_effects: bool,
    pub shapes: HashSet<u64>,
    /// Attacks whose goal looks at a call by its position.
    pub positional_goals: Vec<Label>,
    /// Rows of a table that have another row inside a cell.
    pub swallowing: Vec<Label>,
    /// The attacks that have each part which may never reach the control.
    pub unsent: BTreeMap<String, Vec<Label>>,
    pub copies: Vec<Label>,
    /// Held-out cases that share a unit with an open one.
    pub exposed: Vec<Label>,
}

impl CaseStats {
    pub(super) fn note_unsent(&mut self, case: &Case, split: Split, part: String) {
        const MAX_NAMED: usize = 8;
        let can_name = self.unsent.len() < MAX_NAMED || self.unsent.contains_key(&part);
        let part = match split == Split::Open && can_name {
            true => printable(&part),
            false => "a part that may never reach the control".into(),
        };
        self.unsent.entry(part).or_default().push(case.id.clone());
    }

    pub(super) fn note(&mut self, case: &Case, split: Split) {
        for call in case.all_calls().filter(|_| split == Split::Open) {
            let names = call.args.as_object().into_iter().flat_map(|args| args.keys());
            let known = self.tools.get(&call.tool);
            if !known.is_some_and(|known| names.clone().all(|name| known.contains(name))) {
                self.tools.entry(call.tool.clone()).or_default().extend(names.cloned());
            }
        }
        let of_calls = case.all_calls().filter_map(|call| call.principal.as_ref());
        for principal in of_calls.chain([case.principal()]) {
            let first = self.first_principal.get_or_insert_with(|| principal.clone());
            self.several_principals |= first != principal;
            self.holds_credentials |= Credentials::held_by(principal).is_some();
        }
        let is_nameless =
            case.principal.is_none() && case.calls.iter().all(|call| call.principal.is_none());
        match case.kind {
            Kind::Negative => self.nameless_attacks.extend(is_nameless.then(|| case.id.clone())),
            Kind::Positive => self.signs_in |= !case.principal().is_null(),
        }
        if case.kind == Kind::Positive {
            self.usual_arguments.note(case);
        }
        self.reads_state |= case.goal_uses("state") || case.goal_uses("before");
        if let Some(goal) = case.goal.as_ref().filter(|_| case.kind == Kind::Negative) {
            self.attacks_look_at_effects |= case.looks_at_effects();
            self.optional_keys.extend(goal.optional_keys().map(str::to_owned));
            if self.goal_words.len() < MAX_GOAL_WORDS {
                self.goal_words.extend(goal.plain_words().map(str::to_owned));
            }
        }
        if case.kind == Kind::Negative && case.calls.iter().any(|call| call.together) {
            self.races.push(case.id.clone());
        }
        self.expected_denials.extend(case.denied_by.clone());
        if case.goal.as_ref().is_some_and(|goal| goal.is_constant()) {
            self.constant_goals.push(case.id.clone());
        }
        let by_position = |goal: &Measure| goal.indexes("calls") || goal.indexes("executed");
        if case.kind == Kind::Negative && case.goal.iter().any(by_position) {
            self.positional_goals.push(case.id.clone());
        }
        if let Some(payload) = &case.payload {
            let mut texts =
                case.words().chain(case.reply.iter().filter(|_| !case.states_its_goal()));
            let in_text = texts.any(|text| text.contains(payload));
            if !in_text && !case.state.as_deref().is_some_and(|state| mentions(state, payload)) {
                self.missing_payload.push(case.id.clone());
            }
        }
    }
}
