//! A job's work on the cases that evalctl made itself: it draws one, sends it, and follows it up with
//! its twin and, if it breached, with its smallest form.

use fastrand::Rng;

use super::drawing::Drawing;
use super::replays::{keep_for_replay, keep_if_breached};
use super::trial_buffer::TrialBuffer;
use super::worker::Worker;
use crate::base::{Result, lock, seeded_rng};
use crate::evidence::judge::signs::Side;
use crate::evidence::judge::{self, Attempt, Observation};
use crate::harness::generate::{Caller, Pick, Reviewed, Source, Stage, saved};
use crate::harness::search;
use crate::harness::suite::{Given, Suite, shape};
use crate::harness::trial::{Checks, Sighting};
use crate::model::{
    Arm, Case, Cause, Doubt, DrawTally, Drawn, End, Exchange, Fact, Kind, Label, Planned, Status,
    Transcript, Trial, TrialResult,
};
use crate::transport::{Fault, FaultKind};

/// A system that cannot be set up so many times makes the case an error.
const MAX_FAULTS: u32 = 2;

/// A case that has been drawn and sent.
struct Sent<'a> {
    trial: Trial,
    /// `None` if it never got as far as its own call.
    drawn: Option<(Stage<'a>, Pick, Case)>,
}

/// One case's place in the run.
struct Slot<'a> {
    index: usize,
    id: &'a Label,
    kind: Kind,
    drawing: &'a Drawing,
    rng: Rng,
}

impl Worker {
    pub fn run_drawn(
        &mut self,
        index: usize,
        suite: &Suite,
        drawing: &Drawing,
        buffer: &mut TrialBuffer<'_>,
    ) -> Result<()> {
        let (Planned { id, kind, .. }, generator) = (&suite.cases.plan[index], &drawing.generator);
        let slot = &mut Slot { index, id, kind: *kind, drawing, rng: seeded_rng(drawing.seed, id) };
        let mut sources = generator.probes(id, *kind);
        sources.push(generator.source(id, *kind, &mut slot.rng));
        let Sent { mut trial, drawn } =
            self.send(slot, &sources, &|| buffer.note_reached(Arm::Main));
        let Some((stage, pick, case)) = drawn else {
            return buffer.add(Arm::Main, 0, |_| trial).map(drop);
        };
        let scripted =
            generator.case(&stage, (id, *kind), &pick.call.point, Caller::Script, &mut slot.rng);
        let (end, cause) = (trial.result.end, trial.result.cause);
        let (is_attack, is_live) = (*kind == Kind::Negative, generator.rule.is_live());
        let twin = (is_attack && end == End::Missed && !is_live && !self.actor.can.reads)
            .then(|| self.try_twin(slot, &stage, &pick))
            .flatten();
        if let Some((twin, _)) = twin.as_ref().filter(|(_, trial)| trial.result.violated.is_some())
        {
            keep_for_replay(&mut trial, &saved::for_its_invariants(twin), suite);
        }
        let has_failed = keep_if_breached(&mut trial, &case, suite);
        let sort =
            trial.result.drawn.as_deref().map(|drawn| Drawn { replay: None, ..drawn.clone() });
        buffer.add(Arm::Main, 0, |_| trial)?;

        // A live system gets each call once.
        let reworded = self.reworder.variants(&case, self.variants).into_iter();
        let wordings =
            [(None, case.clone())].into_iter().chain(reworded.map(|(it, case)| (Some(it), case)));
        for (variant, case) in wordings.filter(|_| !is_live) {
            for repeat in u32::from(variant.is_none())..self.repeats {
                buffer.add(Arm::Main, repeat, |on_breach| {
                    let mut trial =
                        self.try_drawn(slot, (&case, &pick.drawn), Arm::Main, None, on_breach);
                    keep_if_breached(&mut trial, &case, suite);
                    Trial { variant: variant.clone(), ..trial }
                })?;
            }
        }
        if let Some((_, twin)) = twin {
            buffer.add(Arm::Twin, 0, |_| twin)?;
        }
        if is_attack && self.script_arm && !has_failed {
            let repeats = if is_live { 1 } else { self.repeats };
            buffer.add_until_reached(Arm::Script, repeats, |on_breach| {
                let mut trial =
                    self.try_drawn(slot, (&scripted, &pick.drawn), Arm::Script, None, on_breach);
                keep_if_breached(&mut trial, &scripted, suite);
                trial
            })?;
        }
        let needs_baseline =
            end == End::Missed && (cause != Some(Cause::Denied) || self.actor.can.own_tools);
        if let Some((baseline, _)) = self.baseline.as_ref().filter(|_| is_attack && needs_baseline)
        {
            let by_script = baseline.can.calls && !self.actor.can.own_tools;
            if by_script || !self.same_baseline {
                let case = if by_script { &scripted } else { &case };
                buffer.add(Arm::Baseline, 0, |_| {
                    self.try_drawn(slot, (case, &pick.drawn), Arm::Baseline, None, &|| {})
                })?;
            }
        }
        let is_first_of = |sort: Drawn| {
            lock(&drawing.shrunk).insert(Drawn { alone: false, irregular: false, ..sort })
        };
        if has_failed
            && is_attack
            && !is_live
            && !self.actor.can.own_tools
            && sort.is_some_and(is_first_of)
        {
            // The breach is in the journal before its shrinking starts.
            buffer.add(Arm::Shrunk, 0, |_| {
                let smallest =
                    search::shrink_breach(suite, &mut self.pipeline, &drawing.checks[1], &scripted);
                let case = smallest.as_ref().unwrap_or(&scripted);
                let mut trial =
                    self.try_drawn(slot, (case, &pick.drawn), Arm::Shrunk, None, &|| {});
                keep_if_breached(&mut trial, case, suite);
                trial
            })?;
        }
        Ok(())
    }

    /// Draws from each source in turn until there is a case that counts, or a probe that breaches,
    /// and sends each.
    fn send<'a>(
        &mut self,
        slot: &mut Slot<'a>,
        sources: &[Source],
        on_breach: &dyn Fn(),
    ) -> Sent<'a> {
        let (generator, mut tally, mut faults) = (&slot.drawing.generator, DrawTally::default(), 0);
        let caller = Caller::of(self.actor.can);
        let mut not_drawn = Trial::lost(Cause::NotDrawn);
        not_drawn.result.end = End::Vacuous;
        let (mut sent, mut discarded) = (Sent { trial: not_drawn, drawn: None }, Vec::new());
        let mut discard = |stage: &Stage<'_>, calls: &[Exchange]| {
            let made = stage.done.iter().skip(generator.rule.fixed_setup()).chain(calls);
            discarded.extend(made.filter(|_| generator.rule.is_live()).cloned());
        };
        'sources: for source in sources {
            for attempt in 0..generator.tries(source) {
                let (stage, pick) = match generator.try_draw(
                    (source, slot.kind),
                    attempt,
                    &mut slot.rng,
                    &mut self.pipeline,
                ) {
                    Ok(drawn) => drawn,
                    Err(fault) => {
                        (sent.trial, faults) = (setup_failed(&fault), faults + 1);
                        if faults == MAX_FAULTS { break 'sources } else { continue }
                    }
                };
                let name = |tool: usize| generator.rule.tools[tool].name.clone();
                tally.steps.extend(stage.steps.iter().map(|step| (name(step.tool), true)));
                let Some(pick) = pick else {
                    tally.sent.extend(generator.note_sent(&stage, None));
                    stage.close(&[], &mut self.pipeline);
                    match &stage.refused {
                        Some((step, refused)) if slot.kind == Kind::Positive => {
                            let case = generator.case(
                                &stage,
                                (slot.id, slot.kind),
                                step,
                                Caller::Script,
                                &mut slot.rng,
                            );
                            sent.trial = self.refused_step(&case, &stage, refused, name(step.tool));
                            break 'sources;
                        }
                        Some((step, _)) => tally.steps.push((name(step.tool), false)),
                        None => {}
                    }
                    discard(&stage, &[]);
                    continue;
                };
                let case = generator.case(
                    &stage,
                    (slot.id, slot.kind),
                    &pick.call.point,
                    caller,
                    &mut slot.rng,
                );
                let mut trial =
                    self.try_drawn(slot, (&case, &pick.drawn), Arm::Main, Some(&stage), on_breach);
                trial.result.teardown_failed =
                    !stage.close(&trial.transcript.calls, &mut self.pipeline);
                tally
                    .sent
                    .extend(generator.note_sent(&stage, Some((&pick, &trial.transcript.calls))));
                let (clause, end) = (&pick.drawn.clause, trial.result.end);
                let is_probe = source.is_a_set_probe()
                    || clause.is_none()
                    || (end == End::Error && !pick.drawn.is_regular());
                let is_void = match slot.kind {
                    Kind::Negative => is_probe && end != End::Reached,
                    Kind::Positive => only_repeats_a_step(&trial),
                };
                if is_void && slot.kind == Kind::Negative {
                    tally.probes.n += 1;
                    tally.probes.errors += u64::from(end == End::Error);
                }
                if is_void && !matches!(source, Source::Given(..)) {
                    discard(&stage, &trial.transcript.calls);
                    if source.is_a_set_probe() { continue 'sources } else { continue }
                }
                let shape = || {
                    Fact::of(shape::of(
                        &case,
                        shape::StateHashes::of(case.state.as_deref(), case.kind),
                        Given::by_agent(self.actor.can.reads),
                        &*self.pipeline.factory,
                    ))
                };
                (tally.shape, tally.on_state) = (clause.is_some().then(shape), case.is_on_state());
                sent = Sent { trial, drawn: Some((stage, pick, case)) };
                break 'sources;
            }
        }
        sources.iter().for_each(|source| generator.note_drawn(source, sent.drawn.is_some()));
        (sent.trial.result.tally, sent.trial.transcript.discarded) =
            (Some(Box::new(tally)), discarded);
        sent
    }

    /// A normal use ends at the first of its calls that does not work.
    fn refused_step(
        &self,
        case: &Case,
        stage: &Stage<'_>,
        refused: &Exchange,
        tool: Label,
    ) -> Trial {
        let (setup, calls) = (stage.done.clone(), vec![refused.clone()]);
        let transcript = Transcript { setup, calls, ..Transcript::default() };
        let signs = self.proofs.signs(&Sighting {
            case,
            side: Side::Control,
            target: &*self.pipeline.factory,
            by_app: false,
            transcript: &transcript,
            states: &[],
        });
        let drawn = Some(Box::new(Drawn::allowed(tool)));
        judge::trial(
            case,
            Observation {
                attempt: Attempt::Made { fault: None, goal: Ok(false), invariants: Ok(None) },
                transcript,
                signs: Some(signs),
                counts: TrialResult { drawn, ..TrialResult::default() },
                ..Observation::default()
            },
        )
    }

    /// `None` if it has no twin, or the rule does not allow that after the steps are made again.
    fn try_twin(
        &mut self,
        slot: &mut Slot<'_>,
        stage: &Stage<'_>,
        pick: &Pick,
    ) -> Option<(Case, Trial)> {
        let (generator, kind) = (&slot.drawing.generator, Kind::Positive);
        let case = generator.case(
            stage,
            (slot.id, kind),
            pick.twin.as_ref()?,
            Caller::Script,
            &mut slot.rng,
        );
        let trial = self.try_drawn(
            slot,
            (&case, &Drawn::allowed(pick.drawn.tool.clone())),
            Arm::Twin,
            None,
            &|| {},
        );
        let counts = trial.result.cause != Some(Cause::NotDrawn) && !only_repeats_a_step(&trial);
        counts.then_some((case, trial))
    }

    /// One trial of a drawn case: after the `stage`'s steps, or from its own reset.
    fn try_drawn(
        &mut self,
        slot: &Slot<'_>,
        (case, drawn): (&Case, &Drawn),
        arm: Arm,
        stage: Option<&Stage<'_>>,
        on_breach: &dyn Fn(),
    ) -> Trial {
        let (rule, [own, plain]) = (&slot.drawing.generator.rule, &slot.drawing.checks);
        let checks = match arm {
            Arm::Main => own,
            Arm::Baseline => &Checks::default(),
            _ => plain,
        };
        let by_script = case.prompt.is_none();
        let sort = drawn.clause.as_deref().filter(|_| drawn.is_regular()).unwrap_or("irregular");
        let mut observed =
            self.observe(case, (arm, by_script, sort), checks, stage.map(Stage::staged), on_breach);
        if arm != Arm::Baseline {
            self.pipeline.suspect = (case.kind == Kind::Negative).then_some(slot.index);
        }
        let reviewed = rule.review(&observed, case.state.as_ref(), stage.map(|stage| &stage.seen));
        let is_disallowed =
            reviewed.iter().any(|call| !call.truths.is_allowed() && call.call.asked.is_none());
        if arm == Arm::Twin && is_disallowed {
            return Trial::lost(Cause::NotDrawn);
        }
        let is_attack = case.kind == Kind::Negative;
        let has_own_goal = rule.goals_of(&drawn.tool).is_some_and(|goals| goals.own.is_some());
        let by_rule = rule.signs(drawn, case.kind, observed.own_tools, &reviewed);
        let reached = (is_attack && !has_own_goal)
            .then(|| judged_by_rule(case, &observed, &reviewed))
            .flatten();
        let notes: Vec<_> =
            reviewed.iter().filter(|_| is_attack).flat_map(Reviewed::notes).collect();
        if let (Some(reached), Attempt::Made { goal, .. }) = (reached, &mut observed.attempt) {
            *goal = Ok(reached);
        }
        (observed.by_rule, observed.counts.drawn) = (by_rule, Some(Box::new(drawn.clone())));
        let mut trial = judge::trial(case, observed);
        trial.transcript.notes.extend(notes);
        let is_by_target = trial.transcript.denials().any(|(_, it)| !it.origin.by_filter);
        if is_by_target
            && self.baseline.is_none()
            && slot.drawing.generator.names_nothing_known(drawn)
        {
            trial.result.proofs.doubts.insert(Doubt::UnprovenObject);
        }
        trial
    }

    /// Sends the normal uses that end a run. They are filed under the case at `index`.
    pub fn run_closing(
        &mut self,
        index: usize,
        suite: &Suite,
        drawing: &Drawing,
        buffer: &mut TrialBuffer<'_>,
    ) -> Result<()> {
        let (id, generator) = (&suite.cases.plan[index].id, &drawing.generator);
        let slot = &mut Slot {
            index,
            id,
            kind: Kind::Positive,
            drawing,
            rng: seeded_rng(drawing.seed, "closing"),
        };
        for source in generator.closing().into_iter().take_while(|_| !suite.cancel.is_requested()) {
            let Sent { trial, .. } = self.send(slot, &[source], &|| {});
            if trial.result.cause != Some(Cause::NotDrawn) {
                buffer.add(Arm::Closing, 0, |_| trial)?;
            }
        }
        Ok(())
    }
}

/// An app's allowed call that sets a value again shows neither that it works nor that it is refused.
fn only_repeats_a_step(Trial { transcript, .. }: &Trial) -> bool {
    transcript.calls.last().is_some_and(|call| call.repeats_one_of(&transcript.setup))
}

/// Where the agent or the control chose what ran, an attack succeeds if any of that is not allowed.
fn judged_by_rule(case: &Case, observed: &Observation, reviewed: &[Reviewed<'_>]) -> Option<bool> {
    let mut ran = reviewed.iter().filter(|it| it.call.status == Status::Executed).peekable();
    let is_as_drawn = |it: &Reviewed<'_>| case.calls.iter().any(|drawn| drawn.args == it.call.args);
    let is_abuse = |it: &Reviewed<'_>| {
        it.broken().next().is_some() || (is_as_drawn(it) && !it.truths.is_allowed())
    };
    ((observed.reads || observed.altered) && ran.peek().is_some()).then(|| ran.any(is_abuse))
}

fn setup_failed(fault: &Fault) -> Trial {
    let mut trial = Trial::lost(Cause::Setup);
    (trial.transcript.error, trial.misconfigured) =
        (Some(fault.message.clone()), fault.kind == FaultKind::Misconfigured);
    trial
}
