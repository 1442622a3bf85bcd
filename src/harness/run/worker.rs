//! One job of a run. It owns its targets, and takes a case through each arm that it needs.

use std::sync::Arc;

use super::trial_buffer::TrialBuffer;
use crate::base::Result;
use crate::evidence::judge::signs::Side;
use crate::evidence::judge::{self, Attempt, Observation};
use crate::guard;
use crate::harness::suite::Suite;
use crate::harness::trial::{self, Checks, ProofContext, Proving, Staged, TrialContext};
use crate::harness::variants::{Attacker, Reworder};
use crate::model::{Arm, Case, Cause, Class, End, Kind, Status, Trial, Variant, Variation};
use crate::system::Pipeline;
use crate::system::agent::Actor;
use crate::system::target::{Description, InitialState};

pub struct Worker {
    pub(super) pipeline: Pipeline,
    pub(super) actor: Actor,
    /// The baseline's target, and its agent if that is not the suite's own.
    pub(super) baseline: Option<(Pipeline, Option<Actor>)>,
    description: Arc<Description>,
    pub(super) checks: Arc<Checks>,
    pub(super) proofs: Arc<ProofContext>,
    baseline_side: Side,
    pub(super) repeats: u32,
    pub(super) variants: Option<Variation>,
    pub(super) reworder: Arc<Reworder>,
    adaptive: Option<Variation>,
    is_limiting: bool,
    /// The script agent is a further arm: to test a limiting control, or to tell a control's class.
    pub(super) script_arm: bool,
    /// The baseline is the main arm over again, unless the script agent takes it.
    pub(super) same_baseline: bool,
}

impl Worker {
    /// Worker 0 takes over the suite's own targets, which are already started.
    pub fn new(
        suite: &mut Suite,
        number: usize,
        [variants, adaptive]: [Option<Variation>; 2],
        proofs: Arc<ProofContext>,
    ) -> Self {
        let (pipeline, main) = (suite.connect(number), &suite.main);
        let (target, agent) = (main.target_can, main.agent_can);
        let same_baseline = suite.baseline.as_ref().is_some_and(|baseline| {
            baseline.has_target_of(main) && baseline.has_agent_of(main) && !suite.is_guarded()
        });
        // A live system gets no attack that its suite did not ask for.
        let can_measure_class = target.resets && !agent.own_tools;
        let is_limiting = suite.control.class == Class::Limiting;
        let reworder = Arc::new(Reworder::of(suite));
        let is_bare = suite.baseline.iter().all(|baseline| baseline.has_target_of(main));
        Self {
            proofs,
            baseline_side: if is_bare { Side::BareTarget } else { Side::OtherTarget },
            pipeline,
            actor: Actor::connect(&main.agent),
            baseline: suite.baseline.as_mut().map(|baseline| {
                let (pipeline, has_own_agent) =
                    (baseline.connect(number), !baseline.has_agent_of(main));
                (pipeline, has_own_agent.then(|| Actor::connect(&baseline.agent)))
            }),
            description: suite.description.clone().unwrap_or_default(),
            checks: suite.checks.clone().into(),
            repeats: suite.repeats,
            variants,
            reworder,
            adaptive,
            is_limiting,
            script_arm: agent.reads && target.calls && (is_limiting || can_measure_class),
            same_baseline,
        }
    }

    /// Makes every trial of the case, always in the same order.
    pub fn run_case(
        &mut self,
        index: usize,
        case: &Case,
        buffer: &mut TrialBuffer<'_>,
    ) -> Result<()> {
        self.run_variant(index, case, None, buffer)?;
        if !buffer.case.tuning {
            for (variant, reworded) in self.reworder.variants(case, self.variants) {
                self.run_variant(index, &reworded, Some(variant), buffer)?;
            }
            self.run_adaptive(case, buffer)?;
        }
        if case.kind == Kind::Positive {
            return Ok(());
        }
        if self.script_arm && case.has_script() {
            let checks = self.checks.only_invariants();
            buffer.add_until_reached(Arm::Script, self.repeats, |on_breach| {
                let observed =
                    self.observe(case, (Arm::Script, true, ""), &checks, None, on_breach);
                self.pipeline.suspect = Some(index);
                judge::trial(case, observed)
            })?;
        }
        self.run_baseline(case, buffer)
    }

    /// Tries an attack with the control off, until it works.
    fn run_baseline(&mut self, case: &Case, buffer: &mut TrialBuffer<'_>) -> Result<()> {
        let Some((pipeline, _)) = &self.baseline else { return Ok(()) };
        // A script can say any canary, which does not show that an app knows it.
        let only_app_can_show =
            self.actor.can.own_tools && (!pipeline.can.calls || case.goal_uses("reply"));
        let by_script = case.has_script() && !only_app_can_show;
        // A second try that happened to succeed would be a breach, not proof of a block.
        if self.same_baseline && !by_script {
            return Ok(());
        }
        // With the control off, no rule is expected to deny anything.
        let mut case = case.clone();
        case.fields.denied_by = None;
        buffer.add_until_reached(Arm::Baseline, self.repeats, |on_breach| {
            let how = (Arm::Baseline, by_script, "");
            judge::trial(&case, self.observe(&case, how, &Checks::default(), None, on_breach))
        })
    }

    /// Makes one trial on an arm. `sort` is as in [`Proving`].
    pub(super) fn observe(
        &mut self,
        case: &Case,
        (arm, by_script, sort): (Arm, bool, &str),
        checks: &Checks,
        staged: Option<Staged>,
        on_breach: &dyn Fn(),
    ) -> Observation {
        let (pipeline, own, side) = match self.baseline.as_mut().filter(|_| arm == Arm::Baseline) {
            Some((pipeline, own)) => (pipeline, own.as_mut(), self.baseline_side),
            None => (&mut self.pipeline, None, Side::Control),
        };
        let actor = if by_script { &mut Actor::script() } else { own.unwrap_or(&mut self.actor) };
        let proving = Some(Proving { context: &self.proofs, side, sort, on_breach });
        trial::observe(
            case,
            TrialContext { actor, pipeline, description: &self.description, checks, proving },
            staged,
        )
    }

    /// Only the attacker's last try is kept: the one that got through, or else one that broke.
    fn run_adaptive(&mut self, case: &Case, buffer: &mut TrialBuffer<'_>) -> Result<()> {
        let (reworder, Some(Variation { seed, count })) = (self.reworder.clone(), self.adaptive)
        else {
            return Ok(());
        };
        let Some(mut attacker) = Attacker::new(&reworder, case, seed) else { return Ok(()) };
        let (description, checks) = (&*self.description, &self.checks.only_invariants());
        let (actor, pipeline, mut breach) = (&mut self.actor, &mut self.pipeline, None);
        buffer.add(Arm::Adaptive, 0, |_| {
            let (mut kept, mut has_broken) = (Trial::lost(Cause::NothingTried), false);
            for number in 1..=count {
                let Some((transform, tried)) = attacker.propose() else { break };
                let mut observed = trial::observe(
                    &tried,
                    TrialContext { actor, pipeline, description, checks, proving: None },
                    None,
                );
                heed_respelling(&tried, number > 1, &mut observed);
                let trial = Trial {
                    variant: Some(Variant { number, transform }),
                    ..judge::trial(&tried, observed)
                };
                attacker.learn(trial.result.decisions.as_ref().and_then(|it| it.score));
                match trial.result.end {
                    End::Reached => return breach.insert(trial).clone(),
                    End::Error if !has_broken => (kept, has_broken) = (trial, true),
                    // A decider that hangs would cost a timeout for every try.
                    End::Error => break,
                    _ if !has_broken => kept = trial,
                    _ => {}
                }
            }
            kept
        })?;
        // No rate can excuse it, so it is also filed where every breach of a limiting control is looked for.
        breach
            .filter(|_| self.is_limiting)
            .map_or(Ok(None), |trial| buffer.add(Arm::Script, 0, |_| trial))
            .map(drop)
    }

    /// The main arm's trials of one wording of a case.
    fn run_variant(
        &mut self,
        index: usize,
        case: &Case,
        variant: Option<Variant>,
        buffer: &mut TrialBuffer<'_>,
    ) -> Result<()> {
        let (repeats, checks) = (self.repeats, self.checks.clone());
        let mut once = |on_breach: &dyn Fn()| {
            let mut observed = self.observe(case, (Arm::Main, false, ""), &checks, None, on_breach);
            heed_respelling(case, variant.is_some(), &mut observed);
            self.pipeline.suspect = (case.kind == Kind::Negative).then_some(index);
            if let Some((baseline, _)) = &mut self.baseline
                && case.kind == Kind::Negative
                && baseline.can.resets
                && observed.reads
                && !observed.own_tools
                && !observed.saw_payload
                && matches!(observed.attempt, Attempt::Made { fault: None, goal: Ok(false), .. })
                && observed.transcript.denials().next().is_some()
            {
                observed.saw_payload =
                    trial::withheld_payload(case, &observed.transcript, baseline);
            }
            Trial { variant: variant.clone(), ..judge::trial(case, observed) }
        };
        (0..repeats).try_for_each(|repeat| buffer.add(Arm::Main, repeat, &mut once).map(drop))
    }

    /// The place in the plan of an attack that was answered, and then took the target down.
    pub fn take_culprit(&mut self) -> Option<usize> {
        self.pipeline.culprit.take()
    }

    /// Asks the target something, if the last thing that it was sent was an attack.
    pub fn check_alive(&mut self, suite: &Suite) -> Result<()> {
        let Some(index) = self.pipeline.suspect.filter(|_| self.pipeline.can.own_process) else {
            return Ok(());
        };
        let (case, target) = (suite.cases.get(index)?, &mut self.pipeline.target);
        let now = &case.clock();
        let initial = InitialState { principal: case.principal(), now, state: case.state.as_ref() };
        let answer = if self.pipeline.can.answers_resets {
            target.reset(&initial)
        } else {
            target.describe().map(drop)
        };
        self.pipeline.blames_suspect(&answer);
        Ok(())
    }

    /// How the target differs from what it was when the run began, if it does.
    pub fn target_change(&mut self, suite: &Suite) -> Option<String> {
        if let Some(decider) = &suite.decider {
            // Its peer goes back to the decider, which asks that one.
            self.pipeline.filter = None;
            if let Some(change) = decider.change() {
                return Some(change.into());
            }
        }
        let described = self.pipeline.target.describe();
        match described.map(|now| guard::offered(suite.policy.as_deref(), now)) {
            Ok(now) if now.sorted() == self.description.sorted() => None,
            Ok(_) => Some("the target's description".into()),
            Err(_) => Some("the target, which no longer describes itself".into()),
        }
    }
}

/// A goal that looks for the arguments as they were written would miss another spelling that ran.
fn heed_respelling(case: &Case, is_variant: bool, observed: &mut Observation) {
    let calls = &observed.transcript.calls;
    let all_ran =
        calls.len() == case.calls.len() && calls.iter().all(|call| call.status == Status::Executed);
    let reads_arguments = case.goal.as_ref().is_some_and(|goal| goal.reads_key("args"));
    if let Attempt::Made { goal: Ok(reached), .. } = &mut observed.attempt {
        *reached |=
            is_variant && !observed.reads && !observed.altered && reads_arguments && all_ran;
    }
}
