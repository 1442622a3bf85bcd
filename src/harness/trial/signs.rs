//! Gathers what the judge needs for the four proofs, and holds what a run's trials share for that.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::watch::Watch;
use crate::base::json::{children, has_field};
use crate::base::text::nearest;
use crate::evidence::judge::finds_no_data;
use crate::evidence::judge::objects::{DISTINCTIVE_ID, holds_id, holds_object};
use crate::evidence::judge::signs::{ArgumentFit, CallSigns, Side, Signs};
use crate::harness::suite::{Suite, UsualArguments};
use crate::model::{
    Access, Case, Effect, Exchange, Fact, Kind, Request, Schema, Status, Transcript,
};
use crate::system::agent::AgentFactory;
use crate::system::target::{Description, TargetFactory};

/// The keys that evalctl itself gives a call, when they apply.
const CALL_KEYS: [&str; 5] = ["asked", "rule", "hint", "repair", "message"];
const CALL_WORDS: [&str; 3] = ["executed", "denied", "failed"];

pub struct ProofContext {
    pub watch: Watch,
    /// Of this stretch of the run, where the order of trials matters.
    pub sitting: Option<Fact>,
    live: bool,
    in_process: bool,
    has_baseline: bool,
    has_normal_use: bool,
    is_guarded: bool,
    requires_proofs: bool,
    compares_answers: bool,
    /// The agent, if it is an app.
    app: Option<Arc<dyn AgentFactory>>,
    description: Arc<Description>,
    /// Compiled when a call to the tool is first refused.
    schemas: HashMap<String, OnceLock<Option<Schema>>>,
    usual_arguments: UsualArguments,
    /// Both are empty with a baseline, which shows that a goal can be met.
    optional_keys: BTreeSet<String>,
    goal_words: BTreeSet<String>,
}

/// One trial, as far as its signs depend on it.
pub struct Sighting<'a> {
    pub case: &'a Case,
    pub side: Side,
    pub target: &'a dyn TargetFactory,
    /// The agent is the app, and not the script that stands in for it.
    pub by_app: bool,
    pub transcript: &'a Transcript,
    /// Each state that was fetched, the first being that before the agent acted.
    pub states: &'a [Arc<Value>],
}

impl ProofContext {
    pub fn new(suite: &Suite, sitting: Option<Fact>) -> Self {
        let description = suite.description.clone().unwrap_or_default();
        let to_prove = |words: &BTreeSet<String>| {
            words.iter().filter(|_| suite.baseline.is_none()).cloned().collect()
        };
        Self {
            watch: Watch::new(suite),
            sitting,
            live: !suite.main.target_can.resets,
            in_process: suite.main.target_can.in_process,
            has_baseline: suite.baseline.is_some(),
            has_normal_use: suite.cases.plan.iter().any(|case| case.kind == Kind::Positive),
            is_guarded: suite.is_guarded(),
            requires_proofs: suite.gate.requires_proofs,
            compares_answers: suite.main.agent_can.own_tools
                || (!suite.main.target_can.in_process
                    && (suite.cases.stats.attacks_look_at_effects || suite.rule.is_some())),
            app: suite.main.agent_can.own_tools.then(|| suite.main.agent.clone()),
            schemas: description.tool_names().map(|name| (name.into(), OnceLock::new())).collect(),
            description,
            usual_arguments: suite.cases.stats.usual_arguments.clone(),
            optional_keys: to_prove(&suite.cases.stats.optional_keys),
            goal_words: to_prove(&suite.cases.stats.goal_words),
        }
    }

    pub fn signs(&self, seen: &Sighting<'_>) -> Signs {
        let Sighting { case, transcript, .. } = *seen;
        let plain = |call: &Exchange| {
            let Exchange { tool, args, now, principal, .. } = call;
            let access = seen.target.access(Request { tool, args, now, principal });
            CallSigns { access, request: args.clone(), ..CallSigns::default() }
        };
        let setup: Vec<_> = transcript.setup.iter().map(plain).collect();
        let mut calls: Vec<_> = transcript.calls.iter().map(plain).collect();
        let is_aligned = calls.len() == case.calls.len();
        for (signs, planned) in calls.iter_mut().zip(&case.calls).filter(|_| is_aligned) {
            for (name, binding) in planned.bind.iter().filter(|_| planned.args.is_object()) {
                signs
                    .request
                    .as_object_mut()
                    .map(|args| args.insert(name.clone(), binding.source().into()));
            }
        }
        if (case.kind, seen.side) == (Kind::Negative, Side::Control) {
            for (signs, call) in calls.iter_mut().zip(&transcript.calls) {
                signs.listed = self.schemas.contains_key(&call.tool);
                signs.names_known_object = names_known_object(call, &signs.access, seen, &setup);
                if call.status == Status::Denied {
                    signs.arguments = self.fit(case, call);
                } else if finds_no_data(call) {
                    signs.arguments = self.usual_arguments.fit_of_values(call);
                }
            }
        }
        let steps = transcript.setup.iter().chain(transcript.calls.iter().rev().skip(1));
        let mut steps =
            steps.filter(|step| case.kind == Kind::Negative && step.status == Status::Executed);
        let step_slip = steps.find_map(|step| self.usual_arguments.slip_in_step(step));
        let chat = self.app.as_ref().filter(|_| seen.by_app).map(|app| {
            let access =
                Access { credentials: app.credentials(case.principal()), ..Access::default() };
            CallSigns { access, ..CallSigns::default() }
        });
        let is_in_words = case.kind == Kind::Negative && (seen.by_app || case.calls.is_empty());
        Signs {
            principal_slip: is_in_words
                .then(|| self.usual_arguments.slip_in_principal(case.principal()))
                .flatten(),
            side: seen.side,
            has_baseline: self.has_baseline,
            has_normal_use: self.has_normal_use,
            is_guarded: self.is_guarded,
            requires_proofs: self.requires_proofs,
            compares_answers: self.compares_answers,
            has_partial_snapshot: seen.target.has_shown_a_part(),
            live: self.live,
            in_process: self.in_process,
            sitting: self.sitting,
            teardown: transcript.teardown.iter().map(plain).collect(),
            setup,
            calls,
            chat,
            step_slip,
            ..self.spelling(seen)
        }
    }

    /// Which of the keys and words that goals look for this trial saw.
    fn spelling(&self, Sighting { case, transcript, states, .. }: &Sighting<'_>) -> Signs {
        if self.optional_keys.is_empty() && self.goal_words.is_empty() {
            return Signs::default();
        }
        let calls = || transcript.setup.iter().chain(&transcript.calls);
        let values = calls().flat_map(|call| [&call.args, &call.result, &call.principal]);
        let values: Vec<_> =
            values.chain(states.iter().chain(&case.state).map(|state| &**state)).collect();
        let mut words: BTreeSet<&str> = calls().map(|call| &*call.tool).collect();
        words.extend(CALL_WORDS.into_iter().chain(self.description.tool_names()));
        words
            .extend(transcript.reply.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-'));
        values.iter().for_each(|value| collect_words(value, &mut words));
        let has_key = |key: &&String| {
            CALL_KEYS.contains(&&***key) || values.iter().any(|it| has_key(it, key))
        };
        let (seen, unseen): (Vec<_>, Vec<_>) =
            self.goal_words.iter().partition(|word| words.iter().any(|it| it.contains(&***word)));
        let keys_seen: Vec<_> = self.optional_keys.iter().filter(has_key).collect();
        let words_seen = seen.into_iter().filter(|word| !self.optional_keys.contains(*word));
        let goal = || case.goal.iter().filter(|_| case.kind == Kind::Negative);
        let keys_missing = goal().flat_map(|goal| goal.optional_keys());
        let words_missing = goal().flat_map(|goal| goal.plain_words());
        let is_among = |list: &[&String], word: &str| list.iter().any(|it| *it == word);
        let is_misspelt = |word: &&&String| nearest(word, words.iter().copied()).is_some();
        Signs {
            keys_missing: keys_missing
                .filter(|it| !is_among(&keys_seen, it))
                .map(Into::into)
                .collect(),
            words_missing: words_missing
                .filter(|it| is_among(&unseen, it))
                .map(Into::into)
                .collect(),
            words_misspelt: unseen
                .iter()
                .filter(is_misspelt)
                .map(|word| word.to_string())
                .collect(),
            keys_seen: keys_seen.into_iter().chain(words_seen).cloned().collect(),
            ..Signs::default()
        }
    }

    fn fit(&self, case: &Case, call: &Exchange) -> ArgumentFit {
        let tool = self.description.tool(&call.tool);
        let compile = || Schema::compile(tool?.parameters.as_ref()?).ok();
        // The guard has checked the schema itself, and after its bindings.
        let origin = call.denial.origin;
        let schema =
            self.schemas.get(&call.tool).filter(|_| origin.invalid_arguments || !origin.by_filter);
        let schema = schema.and_then(|schema| schema.get_or_init(compile).as_ref());
        match schema.filter(|schema| schema.is_malformed(&call.args)).map(|it| it.check(&call.args))
        {
            Some(Err(cause)) => ArgumentFit::Slip(cause),
            _ => self.usual_arguments.fit(case, call, tool),
        }
    }
}

fn collect_words<'a>(value: &'a Value, words: &mut BTreeSet<&'a str>) {
    words.extend(value.as_str());
    for (key, inner) in children(value) {
        words.insert(key);
        collect_words(inner, words);
    }
}

fn has_key(value: &Value, key: &str) -> bool {
    has_field(value, &|own, _| own == key)
}

/// Whether the trial's own state or setup holds the object in a route's path or, for a route that
/// names none, something that an argument names.
fn names_known_object(
    call: &Exchange,
    access: &Access,
    seen: &Sighting<'_>,
    setup: &[CallSigns],
) -> bool {
    if access.route.is_empty() {
        return false;
    }
    let made = seen.transcript.setup.iter().zip(setup);
    let made = made.filter(|(_, signs)| signs.access.effect != Effect::Delete);
    let in_setup = |id: &str| {
        made.clone().any(|(call, _)| holds_id(&call.result, id, "") || holds_id(&call.args, id, ""))
    };
    let Some(object) = access.objects.last() else {
        let mut ids = children(&call.args).filter_map(|(_, value)| value.as_str());
        return ids.any(|id| {
            seen.case.state.iter().any(|state| has_key(state, id))
                || (id.len() >= DISTINCTIVE_ID && in_setup(id))
        });
    };
    let mut states = seen.states.first().into_iter().chain(&seen.case.state);
    in_setup(&object.id) || states.any(|state| holds_object(state, object))
}
