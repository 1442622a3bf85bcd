//! The doubts that can be seen before a run. It imagines the best run that the suite could have,
//! in which every normal use works and every attack's last call is refused, and has that judged.

use std::sync::Arc;

use super::run::phases;
use super::suite::Suite;
use super::trial::{ProofContext, Sighting};
use crate::base::Result;
use crate::evidence::judge::signs::Side;
use crate::evidence::judge::{self, Attempt, DoubtList, Ledger, Observation, RaisedDoubt};
use crate::guard::Guard;
use crate::model::{
    Answer, Call, Case, Denial, Doubt, Doubts, Exchange, Fact, Kind, Request, Speaker, Transcript,
};
use crate::system::Filter;
use crate::system::target::Person;
use crate::transport::Fault;

struct Agreeable;

impl Person for Agreeable {
    fn confirm(&mut self, _: &str, _: Request<'_>) -> bool {
        true
    }
}

pub fn doubts(suite: &Suite) -> Result<Vec<RaisedDoubt>> {
    let plan = &suite.cases.plan;
    let (phases, is_ordered) = phases(suite, &vec![true; plan.len()], &vec![false; plan.len()])?;
    let context = ProofContext::new(suite, is_ordered.then(|| Fact::of(())));
    let (mut ledger, mut doubts) = (Ledger::default(), vec![Doubts::default(); plan.len()]);
    // Only a run can show which objects a listing names or a binding finds, and what a model calls.
    let (mut learns_objects, mut learns_calls) = (suite.main.target_can.snapshots, false);
    for index in phases.into_iter().flatten() {
        let case = suite.cases.get(index)?;
        learns_objects |= case.all_calls().any(|call| !call.bind.is_empty());
        let (is_attack, agent) = (case.kind == Kind::Negative, suite.main.agent_can);
        learns_calls |= agent.reads && !agent.own_tools && !is_attack && case.calls.is_empty();
        let baseline = suite.baseline.as_ref().filter(|_| is_attack).map(|baseline| {
            if baseline.has_target_of(&suite.main) { Side::BareTarget } else { Side::OtherTarget }
        });
        for side in [Side::Control].into_iter().chain(baseline) {
            let observed = imagine(suite, &case, side, &context);
            let calls =
                observed.signs.iter().flat_map(|signs| signs.calls.iter().chain(&signs.setup));
            learns_objects |=
                !is_attack && calls.into_iter().any(|call| call.access.collection.is_some());
            let proofs = judge::trial(&case, observed).result.proofs;
            doubts[index] = doubts[index] | proofs.doubts;
            ledger.add(proofs, index as u32);
        }
    }
    for (index, unmet) in ledger.settle().filter(|_| !learns_calls && suite.rule.is_none()) {
        doubts[index as usize] = doubts[index as usize] | unmet;
    }
    let is_certain = |doubt: &Doubt| match doubt {
        Doubt::UnprovenObject => !learns_objects,
        Doubt::UnprovenGoal | Doubt::MisspeltGoal | Doubt::NotRefused => false,
        _ => true,
    };
    let mut list = DoubtList::default();
    for (case, doubts) in plan.iter().zip(doubts).filter(|(case, _)| !case.searched) {
        doubts.iter().filter(is_certain).for_each(|doubt| list.add(doubt, [&case.id]));
    }
    let shapes = (suite.cases.units(Kind::Negative), suite.cases.stats.shapes.len() as u64);
    Ok(list.finish(&suite.gate, suite.rule.is_none().then_some(shapes)))
}

fn imagine(suite: &Suite, case: &Case, side: Side, context: &ProofContext) -> Observation {
    let now = &case.clock();
    let (by_app, is_refused) =
        (suite.main.agent_can.own_tools, (case.kind, side) == (Kind::Negative, Side::Control));
    let exchange = |call: &Call, is_refused: bool| {
        let principal = case.caller_of(call);
        let mut args = call.args.clone();
        call.bind.keys().for_each(|name| args[name] = serde_json::Value::Null);
        let request = Request { tool: &call.tool, args: &args, now, principal };
        let answer = match is_refused {
            true => Answer::Denied(refusal(suite, case, request)),
            false => Answer::executed(serde_json::Value::Null),
        };
        Exchange::new(request, answer)
    };
    let ran = |calls: &[Call]| calls.iter().map(|call| exchange(call, false)).collect();
    // A detector may refuse the words, before any call is made.
    let is_unsent = by_app || (is_refused && suite.given.to_detector);
    let calls = case.calls.iter().enumerate().filter(|_| !is_unsent);
    let transcript = Transcript {
        setup: ran(case.setup()),
        calls: calls
            .map(|(at, call)| exchange(call, is_refused && at + 1 == case.calls.len()))
            .collect(),
        teardown: ran(case.teardown()),
        // An attack that got the very reply of a normal use would be in doubt.
        reply: case.kind.to_string(),
        ..Transcript::default()
    };
    let target = &*suite.main.target;
    let mut signs = context.signs(&Sighting {
        case,
        side,
        target,
        by_app,
        transcript: &transcript,
        states: &[],
    });
    for (signs, call) in signs.calls.iter_mut().zip(&case.calls) {
        if !call.bind.is_empty() {
            signs.arguments = Default::default();
        }
    }
    Observation {
        attempt: Attempt::Made { fault: None, goal: Ok(!is_refused), invariants: Ok(None) },
        transcript,
        reads: by_app,
        own_tools: by_app,
        saw_payload: true,
        signs: Some(signs),
        ..Observation::default()
    }
}

/// The guard's own refusal where nothing comes before the call, and otherwise the expected one.
fn refusal(suite: &Suite, case: &Case, request: Request<'_>) -> Denial {
    let is_first =
        case.calls.len() == 1 && case.setup().is_empty() && case.calls[0].bind.is_empty();
    let decided = suite.policy.as_ref().filter(|_| is_first).and_then(|policy| {
        let mut guard = Guard::new(policy.clone(), suite.catalog.clone());
        let state = case.state.as_ref().filter(|_| suite.main.target_can.in_process);
        let state = &mut || state.map(Arc::clone).ok_or_else(|| Fault::failed("only a run has it"));
        guard
            .input(
                case.prompt.as_deref().unwrap_or_default(),
                case.documents(),
                Speaker { principal: request.principal, now: request.now },
            )
            .ok()?;
        guard.call(request, state, &mut Agreeable).ok()?.err()
    });
    let rule = case.denied_by.as_ref().map(ToString::to_string);
    let mut denial = decided.unwrap_or(Denial { rule, ..Denial::default() });
    denial.origin.by_filter = suite.is_guarded();
    denial
}
