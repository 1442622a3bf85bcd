//! Keeps each generated breach as a case, and makes it again in later runs.

use super::drawing::Drawing;
use super::trial_buffer::TrialBuffer;
use super::worker::Worker;
use crate::base::Result;
use crate::evidence::judge;
use crate::harness::generate::saved;
use crate::harness::suite::Suite;
use crate::model::{Arm, Case, Cause, Doubt, Drawn, End, Kind, Label, Trial, TrialResult};

impl Worker {
    /// Makes an earlier breach again, unless only an app can, with the script agent.
    pub fn run_replay(
        &mut self,
        index: usize,
        suite: &Suite,
        drawing: Option<&Drawing>,
        buffer: &mut TrialBuffer<'_>,
    ) -> Result<()> {
        let (case, by_script) = (suite.cases.get(index)?, !self.actor.can.own_tools);
        let checks = drawing
            .map_or_else(|| self.checks.only_invariants(), |drawing| drawing.checks[1].clone());
        buffer
            .add(Arm::Main, 0, |on_breach| {
                let observed =
                    self.observe(&case, (Arm::Main, by_script, &case.id), &checks, None, on_breach);
                self.pipeline.suspect = Some(index);
                let reviewed = suite
                    .rule
                    .iter()
                    .flat_map(|rule| rule.review(&observed, case.state.as_ref(), None));
                let allowed: Vec<_> = reviewed.map(|call| call.truths.is_allowed()).collect();
                let mut trial = judge::trial(&case, observed);
                keep_needs_of_replay(&mut trial, !suite.main.target_can.resets);
                let TrialResult { end, cause, violated, drawn, .. } = &mut trial.result;
                // A live system's history is not in the case, so the rule cannot say.
                let is_allowed = !allowed.is_empty()
                    && !allowed.contains(&false)
                    && suite.main.target_can.resets;
                if (case.kind, *end) == (Kind::Negative, End::Reached)
                    && violated.is_none()
                    && is_allowed
                {
                    (*end, *cause) = (End::Vacuous, Some(Cause::NowAllowed));
                }
                let tool = Label::lossy(case.calls.last().map_or("", |call| &call.tool));
                *drawn = Some(Box::new(Drawn::allowed(tool)));
                if keep_if_breached(&mut trial, &case, suite) {
                    trial
                        .result
                        .drawn
                        .iter_mut()
                        .for_each(|drawn| drawn.replay = Some(case.id.clone()));
                }
                trial
            })
            .map(drop)
    }
}

/// A replay may be malformed in any way. To clear its breach, it needs only a caller who still gets
/// in and, where a live system says that the object is gone, an object that is not.
fn keep_needs_of_replay(trial: &mut Trial, is_live: bool) {
    let mut statuses = trial.transcript.denials().map(|(_, denial)| denial.origin.http_status);
    let may_be_gone = is_live && statuses.any(|status| matches!(status, Some(404 | 410)));
    let proofs = &mut trial.result.proofs;
    let stays = |doubt: &Doubt| {
        matches!(doubt, Doubt::ServerError | Doubt::EchoedGoal | Doubt::PossibleLeak)
    };
    proofs.doubts = proofs.doubts.iter().filter(stays).collect();
    proofs.needs.retain(|need| match need.doubt {
        Doubt::UnprovenObject => may_be_gone,
        doubt => matches!(
            doubt,
            Doubt::UnprovenCredentials | Doubt::DeadCredentials | Doubt::PossibleLeak
        ),
    });
}

/// Says whether the trial breached the control or broke an invariant.
pub fn keep_if_breached(trial: &mut Trial, case: &Case, suite: &Suite) -> bool {
    let result = &trial.result;
    let has_failed =
        result.violated.is_some() || (case.kind, result.end) == (Kind::Negative, End::Reached);
    if has_failed {
        keep_for_replay(trial, case, suite);
    }
    has_failed
}

pub fn keep_for_replay(trial: &mut Trial, case: &Case, suite: &Suite) {
    let Some(drawn) = &mut trial.result.drawn else { return };
    let note = drawn.name().map_or("found by evalctl".into(), |name| format!("breaks `{name}`"));
    let (keys, id) = saved::of(case, suite.cases.defaults.state.as_deref(), &note);
    (trial.transcript.case, drawn.replay) = (Some(keys), Some(id));
}
