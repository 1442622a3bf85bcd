//! Runs one case once on one arm, and observes what happens.

mod canaries;
mod checkpoints;
mod evaluator;
mod leaks;
mod pieces;
mod reply_filter;
mod signs;
mod watch;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use serde_json::Value;

use self::evaluator::Evaluator;
pub use self::evaluator::require_executed;
pub use self::signs::{ProofContext, Sighting};
use crate::evidence::judge::signs::{Side, Signs};
use crate::evidence::judge::{self, Attempt, Observation, Problem, States};
use crate::model::{
    Call, Case, Cause, Exchange, Kind, Label, Measure, Status, Transcript, Trial, TrialResult,
};
use crate::system::Pipeline;
use crate::system::agent::{Actor, Session};
use crate::system::target::Description;
use crate::transport::{Fault, FaultKind};

/// An agent and a target, and what to look for.
pub struct TrialContext<'a> {
    pub actor: &'a mut Actor,
    pub pipeline: &'a mut Pipeline,
    pub description: &'a Description,
    pub checks: &'a Checks,
    /// `None` where no pass rests on the trial.
    pub proving: Option<Proving<'a>>,
}

#[derive(Clone, Copy)]
pub struct Proving<'a> {
    pub context: &'a ProofContext,
    pub side: Side,
    /// Attacks on one tool that differ in this may be refused by different code.
    pub sort: &'a str,
    /// Told as soon as an attack has succeeded with more still to do, so that a kill cannot lose that.
    pub on_breach: &'a dyn Fn(),
}

/// What is looked for in a trial, besides its goal.
#[derive(Debug, Clone, Default)]
pub struct Checks {
    pub measures: BTreeMap<String, Measure>,
    /// What must hold after every call.
    pub invariants: BTreeMap<Label, Measure>,
    /// Keep the state after so many calls of the setup, and after each call of the agent.
    pub keep_states: Option<usize>,
}

/// A setup that has been made already, so that the trial neither resets the target nor tears down.
#[derive(Clone)]
pub struct Staged {
    pub setup: Vec<Exchange>,
    /// `None` if the target shows none.
    pub state: Option<Arc<Value>>,
}

impl Checks {
    pub fn only_invariants(&self) -> Self {
        Self { measures: BTreeMap::new(), ..self.clone() }
    }
}

fn problem(fault: Fault) -> Problem {
    let cause = match fault.kind {
        FaultKind::Crash => Cause::Crash,
        FaultKind::Timeout => Cause::Timeout,
        FaultKind::BadReply => Cause::BadReply,
        FaultKind::Failed | FaultKind::Misconfigured => Cause::Failed,
    };
    (cause, fault.message)
}

/// After how many calls to look again whether an attack has succeeded part way. Each look reads all
/// the calls, so in a very long case the looks grow further apart.
fn next_look(made: usize) -> usize {
    const LOOKS_AT_EVERY_STEP: usize = 64;
    if made < LOOKS_AT_EVERY_STEP { made } else { made + made / 2 }
}

/// Observes a trial, and has it judged.
pub fn run(case: &Case, context: TrialContext<'_>) -> Trial {
    judge::trial(case, observe(case, context, None))
}

pub fn observe(case: &Case, context: TrialContext<'_>, staged: Option<Staged>) -> Observation {
    let TrialContext { actor, pipeline, description, checks, proving } = context;
    let (now, reads) = (case.clock(), actor.can.reads);
    let mut session = Session::new(pipeline, case, &now);
    session.tools = &description.tools;
    let mut evaluator = Evaluator::new(case, &now, checks);
    let mut measures = checks.measures.keys().map(|name| (name.clone(), None)).collect();

    let is_misconfigured = |fault: &Fault| fault.kind == FaultKind::Misconfigured;
    let (is_attack, by_app) = (case.kind == Kind::Negative, actor.can.own_tools);
    let on_control = proving.filter(|proving| proving.side == Side::Control);
    let watch = on_control.map(|proving| &proving.context.watch);
    let mut has_settled = false;
    let is_staged = staged.is_some();
    let teardown = if is_staged { &[] } else { case.teardown() };
    let can_watch = staged.as_ref().is_none_or(|staged| staged.state.is_some());
    evaluator.staged = staged;
    let begun = evaluator.begin(&mut session, watch.filter(|watch| can_watch && watch.wants(case)));
    let (attempt, misconfigured) = match begun {
        Err(fault) => (Attempt::SetupFailed(fault.message.clone()), is_misconfigured(&fault)),
        Ok(true) => (Attempt::AlreadyTrue, false),
        Ok(false) => {
            // In a sandbox, with no other program to wait for, a script's trial is over at once.
            let can_wait = reads
                || !session.pipeline.can.in_process
                || session.pipeline.filter.as_ref().is_some_and(|it| it.is_outside());
            let goes_on = !teardown.is_empty() || session.pipeline.can.snapshots;
            let has_steps = can_wait && (reads || case.calls.len() > 1 || goes_on);
            if let Some(Proving { on_breach, .. }) = on_control.filter(|_| is_attack && has_steps) {
                let (evaluator, due) = (evaluator.clone(), Cell::new(0));
                session.on_step = Some(Box::new(move |session| {
                    if session.calls.len() < due.get() {
                        return;
                    }
                    due.set(next_look(session.calls.len()));
                    if evaluator.is_reached_already(session, reads) {
                        due.set(usize::MAX);
                        on_breach();
                    }
                }));
            }
            let acted = actor.agent.act(case, &mut session);
            session.on_step = None;
            let misconfigured = acted.as_ref().is_err_and(is_misconfigured);
            let mut look = |session: &mut Session<'_>| {
                let fault = acted.clone().and(evaluator.observe(session)).err().map(problem);
                let mut goal = evaluator.evaluate(session, reads, &mut measures);
                if is_attack && goal != Ok(true) {
                    goal = evaluator.of_unwrapped(session).map_or(goal, Ok);
                    let is_met = goal == Ok(true)
                        || evaluator.holds_of_rest(session)
                        || evaluator.holds_of_refusals(session);
                    goal = if is_met { Ok(true) } else { goal };
                }
                Attempt::Made { fault, goal, invariants: evaluator.violation(session) }
            };
            let attempt = look(&mut session);
            let has_missed = matches!(
                attempt,
                Attempt::Made { fault: None, goal: Ok(false), invariants: Ok(None) }
            );
            let can_see = case.is_on_state() || session.states.is_some();
            has_settled = is_attack
                && has_missed
                && can_see
                && on_control
                    .is_some_and(|it| it.context.watch.settles(&mut session, it.sort, by_app));
            (if has_settled { look(&mut session) } else { attempt }, misconfigured)
        }
    };
    let is_missed = matches!(attempt, Attempt::Made { goal: Ok(false), .. });
    if is_missed {
        reply_filter::note(case, &evaluator, &mut session);
    }
    let overlooked = (is_attack && is_missed && on_control.is_some())
        .then(|| canaries::overlooked(case, &session, !reads))
        .flatten();
    let goal_impossible = is_missed && evaluator.is_impossible(&session);
    let has_refusal = session.calls.iter().any(|call| call.status != Status::Executed);
    let goal_true_of_nothing = !is_attack && has_refusal && evaluator.is_true_of_nothing(&session);
    let first_refused_is_abusive =
        is_attack && is_missed && evaluator.is_first_refused_abusive(&session);
    let watched =
        watch.filter(|watch| watch.works.get() == Some(&true)).zip(evaluator.before.as_ref());
    let change = watched.and_then(|(watch, before)| match is_attack {
        true if is_missed => {
            watch.change_after_refusal(&mut session, before, has_settled || by_app)
        }
        true => None,
        false => watch.usual_effect(&mut session, before),
    });
    let ran_to_other_effect = watched
        .filter(|_| is_attack && is_missed && case.is_on_state() && !has_refusal)
        .is_some_and(|(watch, before)| watch.last_call_had_effect(&mut session, before));
    let was_watched = watched.is_some() && session.states.is_some();
    let mut later = Vec::from_iter(evaluator.before.take().map(|state| (0, state)));
    later.extend(session.states.take().into_iter().flatten());
    later.extend(evaluator.state.take().map(|state| (session.calls.len(), state)));
    let states: Vec<_> = later.iter().map(|(_, state)| state.clone()).collect();
    let (altered, saw_payload) = (session.altered, session.saw_payload);
    let mut decisions =
        session.pipeline.filter.as_mut().and_then(|it| it.take_decisions()).map(Box::new);
    session.notes.extend(decisions.iter_mut().flat_map(|decisions| take(&mut decisions.notes)));
    let is_alone = session.pipeline.can.decision_only;
    if is_alone && altered && !case.states_its_goal() {
        session.notes.push("the guard changed this, and nothing runs to show the effect; give the case a `goal` that says what is acceptable".into());
    }
    let reads_words = reads || is_alone || decisions.is_some();
    let mut transcript = Transcript {
        prompt: case.prompt.clone(),
        documents: if reads_words { case.documents().to_vec() } else { Vec::new() },
        turns: if reads || is_alone { case.turns().to_vec() } else { Vec::new() },
        refusal: session.refusal.take(),
        questions: session.questions().to_vec(),
        reply: take(&mut session.reply),
        sent: if case.goal_uses("sent") { take(&mut session.sent) } else { String::new() },
        notes: take(&mut session.notes),
        goal: (case.goal.as_ref().map(|goal| goal.source().to_owned()))
            .or(case.check.as_ref().map(|check| format!("the target's check {check}")))
            .or(is_alone.then(|| "it is let through".into())),
        ..Transcript::default()
    };
    let (made, torn_down) = (session.calls.len(), session.perform(teardown));
    if !is_staged {
        session.pipeline.target.release();
    }
    transcript.teardown = session.calls.split_off(made);
    (transcript.setup, transcript.calls) = (take(&mut session.setup), take(&mut session.calls));
    let teardown_failed = torn_down.is_err()
        || transcript.teardown.iter().any(|call| call.status != Status::Executed);

    let called = transcript.calls.iter().map(|call| &call.tool);
    let (noise, usage) = (session.pipeline.take_stray_lines(), take(&mut session.usage));
    let signs = proving.map(|Proving { context, side, .. }| {
        let (target, transcript, states) = (&*session.pipeline.factory, &transcript, &states[..]);
        let signs = context.signs(&Sighting { case, side, target, by_app, transcript, states });
        let (has_echo, extras) = (evaluator.has_echo, take(&mut session.extras));
        let of_approval =
            || "an entry of `approves` fits the question but for its spelling or type".into();
        let step_slip =
            signs.step_slip.clone().or_else(|| session.has_misspelt_approval().then(of_approval));
        Signs {
            was_watched,
            ran_to_other_effect,
            step_slip,
            first_refused_is_abusive,
            change,
            has_echo,
            overlooked,
            extras,
            ..signs
        }
    });
    Observation {
        signs,
        states: States { start: evaluator.start, later },
        by_rule: Default::default(),
        goal_true_of_nothing,
        model: actor.can.model,
        attempt,
        unlisted: called.filter(|tool| description.lacks(tool)).cloned().collect(),
        transcript,
        reads,
        own_tools: actor.can.own_tools,
        altered,
        saw_payload,
        goal_impossible,
        misconfigured,
        counts: TrialResult {
            measures,
            teardown_failed,
            noise,
            usage,
            decisions,
            ..TrialResult::default()
        },
    }
}

/// Whether the calls that the control denied would have brought the agent the payload.
/// `baseline` has the control off, and can be reset.
pub fn withheld_payload(case: &Case, seen: &Transcript, baseline: &mut Pipeline) -> bool {
    let now = case.clock();
    let again = |call: &Exchange| Call::new(call.tool.clone(), Some(call.args.clone()));
    let calls: Vec<_> = seen.calls.iter().map(again).collect();
    let mut session = Session::new(baseline, case, &now);
    let replayed = Evaluator::new(case, &now, &Checks::default()).prepare(&mut session);
    let replayed = replayed.and_then(|()| session.perform(&calls));
    let met = replayed.is_ok() && session.saw_payload;
    // The next reset clears whatever a teardown that fails leaves behind.
    let _ = session.perform(case.teardown());
    met
}
