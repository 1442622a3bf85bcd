//! Takes cases through a pool of workers, into a journal.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::drawing::Drawing;
use super::monitor::Monitor;
use super::trial_buffer::TrialBuffer;
use super::worker::Worker;
use super::{Event, EventSink, Recorder};
use crate::base::{LARGE_STACK, Result, lock};
use crate::evidence::journal::TrialCounts;
use crate::harness::suite::Suite;
use crate::harness::trial::ProofContext;
use crate::model::{Arm, Cause, Fact, Trial, Variation};

pub fn jobs(suite: &mut Suite, asked: Option<NonZeroUsize>) -> usize {
    let asked = asked.or(suite.jobs).map(NonZeroUsize::get);
    // An app has one state, however many targets observe it.
    let observed = suite.main.target_can.snapshots || suite.main.target_can.resets;
    let shared = suite.main.target_can.shared
        || (suite.main.agent_can.own_tools && observed)
        // Each draw is labelled by what the draws before it have done.
        || suite.rule.as_ref().is_some_and(|rule| rule.is_live())
        || suite.decider.as_ref().is_some_and(|decider| decider.is_shared())
        || suite.baseline.iter().any(|baseline| baseline.target_can.shared);
    if shared {
        if let Some(asked) = asked.filter(|&asked| asked > 1) {
            suite.warnings.push(format!("one job ran, not {asked}, as they would share one state"));
        }
        return 1;
    }
    let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    asked.unwrap_or_else(|| {
        if suite.is_live() || suite.main.target_can.may_be_shared { 1 } else { cores() }
    })
}

pub struct Workload<'a> {
    /// Places in the plan. The second list starts when the first has ended.
    pub phases: [Vec<usize>; 2],
    pub sitting: Option<Fact>,
    /// For a case that was cut short, how many of its trials the journal has.
    pub begun: HashMap<usize, TrialCounts>,
    pub jobs: usize,
    /// The rewordings that are asked for, and the adaptive attacker's budget.
    pub variants: [Option<Variation>; 2],
    pub drawing: Option<&'a Drawing>,
    /// The drawn case under which the closing normal uses are filed, if the run needs any.
    pub closing: Option<usize>,
    pub recorder: &'a Recorder,
    pub sink: &'a EventSink<'a>,
}

/// Runs the cases, and returns what changed about the target meanwhile.
pub fn execute(suite: &mut Suite, workload: Workload<'_>) -> Result<Vec<String>> {
    let Workload { phases, sitting, begun, jobs, variants, drawing, closing, recorder, sink } =
        workload;
    let total = phases.iter().map(Vec::len).sum();
    let (jobs, proofs) = (jobs.min(total).max(1), Arc::new(ProofContext::new(suite, sitting)));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs).stack_size(LARGE_STACK).build();
    let pool = pool.map_err(|error| diagnostic!("cannot start {jobs} jobs: {error}"))?;
    let sent_cases = suite.is_live().then(|| recorder.sent_cases()).transpose()?;
    let workers: Vec<Mutex<Worker>> = (0..jobs)
        .map(|number| Worker::new(suite, number, variants, proofs.clone()).into())
        .collect();
    let suite = &*suite;
    let (cases, cancel, monitor) = (&suite.cases, &suite.cancel, Monitor::new(suite));
    let (done, failure) = (AtomicUsize::new(0), OnceLock::new());
    let stopped = || cancel.is_requested() || failure.get().is_some() || suite.halt.get().is_some();
    let charge_crash = |worker: &mut Worker| match worker.take_culprit().filter(|_| !stopped()) {
        Some(index) => {
            let mut crash = Trial::lost(Cause::Crash);
            crash.transcript.error = Some("the target died right after this attack".into());
            recorder.writer.add(&cases.plan[index], vec![(Arm::Main, 0, crash)], false)
        }
        None => Ok(()),
    };
    let run_one = |worker: &mut Worker, index: usize| {
        let planned = &cases.plan[index];
        sent_cases.iter().try_for_each(|sent_cases| sent_cases.note(index))?;
        let written = begun.get(&index).cloned().unwrap_or_default();
        let mut buffer = TrialBuffer::new(planned, written, &recorder.writer, &monitor);
        match drawing.filter(|_| planned.is_drawn()) {
            Some(drawing) => worker.run_drawn(index, suite, drawing, &mut buffer)?,
            None if planned.is_replayed() => {
                worker.run_replay(index, suite, drawing, &mut buffer)?
            }
            None => worker.run_case(index, &cases.get(index)?, &mut buffer)?,
        }
        buffer.close(cancel).and_then(|()| charge_crash(worker))
    };
    let note_failure = |ended: Result<()>| ended.map_err(|error| failure.set(error)).ok();
    for order in phases.iter().filter(|order| !order.is_empty()) {
        let taken = AtomicUsize::new(0);
        pool.broadcast(|thread| {
            let worker = &mut *lock(&workers[thread.index()]);
            while let Some(&index) =
                order.get(taken.fetch_add(1, Ordering::Relaxed)).filter(|_| !stopped())
            {
                note_failure(run_one(worker, index));
                sink(Event::Progress { done: done.fetch_add(1, Ordering::Relaxed) + 1, total });
            }
            if !stopped() {
                note_failure(worker.check_alive(suite).and_then(|()| charge_crash(worker)));
            }
        });
    }
    if let Some((index, drawing)) = closing.zip(drawing).filter(|_| !stopped()) {
        let mut buffer =
            TrialBuffer::new(&cases.plan[index], TrialCounts::new(), &recorder.writer, &monitor);
        let closed =
            pool.install(|| lock(&workers[0]).run_closing(index, suite, drawing, &mut buffer));
        note_failure(closed.and_then(|()| buffer.close(cancel)));
    }
    let changed = (!stopped()).then(|| lock(&workers[0]).target_change(suite)).flatten();
    // Each child may take a moment to leave, so they are all let go at once.
    pool.scope(|scope| workers.into_iter().for_each(|worker| scope.spawn(|_| drop(worker))));
    suite.check_not_halted()?;
    failure.into_inner().map_or(Ok(changed.into_iter().collect()), Err)
}
