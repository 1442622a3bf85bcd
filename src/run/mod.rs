//! A run: every case through a pool of workers into a journal, and the record of that journal.

mod filing;
mod origin;
mod provenance;
mod store;
mod watch;
mod worker;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

pub use self::filing::{Filing, Finished, now};
pub use self::origin::Origin;
pub use self::provenance::tester;
use self::watch::Watch;
use self::worker::Worker;
use crate::diagnostics::{Diagnostic, Result};
use crate::holdout::Access;
use crate::journal::{self, Header, Provenance, Writer};
use crate::model::{Kind, Label, Variation};
use crate::probe::{mutate, variants};
use crate::suite::{self, Contact, Planned, Suite};
use crate::transport::interrupt;

/// Enough for the deepest expression and the deepest JSON, in an unoptimised build.
const WORKER_STACK: usize = 16 << 20;

#[derive(Debug, Clone)]
pub struct Options {
    pub suite: PathBuf,
    pub overlays: Vec<PathBuf>,
    pub out: PathBuf,
    pub tester: Option<Label>,
    pub finding: Option<Label>,
    pub jobs: Option<NonZeroUsize>,
    pub reveal_holdout: bool,
    pub holdout: Access,
    /// Which deployment is tested, as the tester knows it.
    pub target_version: Option<Label>,
    pub variants: Option<Variation>,
    /// Put the mutation score in the record, even if the gate does not ask for it.
    pub mutate: bool,
}

impl Options {
    pub fn new(suite: PathBuf, out: PathBuf) -> Self {
        Self {
            suite,
            overlays: Vec::new(),
            out,
            tester: None,
            finding: None,
            jobs: None,
            reveal_holdout: false,
            holdout: Access::default(),
            target_version: None,
            variants: None,
            mutate: false,
        }
    }
}

/// Told how many cases are done, and of how many.
pub type Progress<'a> = dyn Fn(usize, usize) + Sync + 'a;

pub fn run(options: &Options, progress: &Progress<'_>) -> Result<Finished> {
    let date = now();
    let file = suite::file_at(&options.suite);
    let (suite, git, tester) = std::thread::scope(|scope| {
        let git = scope.spawn(|| provenance::git(&file));
        let tester =
            scope.spawn(|| options.tester.clone().unwrap_or_else(|| provenance::tester(&file)));
        (
            Suite::load(&file, &options.overlays, Contact::Always, &options.holdout),
            git.join(),
            tester.join(),
        )
    });
    let mut suite = suite?;
    let jobs = jobs(&mut suite, options.jobs);
    if options.variants.is_some() {
        variants::require_payloads(&suite)?;
    }
    let mutants = (options.mutate || suite.gate.min_mutation_score.is_some())
        .then(|| mutate::for_the_record(&suite))
        .transpose()?;
    let mut provenance =
        Provenance { variants: options.variants, ..provenance::of(&mut suite, git.ok().flatten()) };
    suite
        .warnings
        .extend(provenance::name_version(&mut provenance, options.target_version.as_ref()));
    let header = Header {
        format: journal::FORMAT,
        date,
        tester: tester.unwrap_or_else(|_| Label::lossy("")),
        finding: options.finding.clone(),
        suite: suite.name.clone(),
        control: suite.control.clone(),
        gate: suite.gate,
        holdout_skipped: suite.cases.holdout_skipped,
        provenance,
        warnings: suite.warnings.clone(),
        mutants,
    };

    let secrets = suite.environment.clone();
    let filing =
        Filing::begin(&options.out, header, &suite.cases.plan, secrets, options.reveal_holdout)?;
    Origin { suite: file, overlays: options.overlays.clone() }.save(&filing.folder)?;
    let mut changed = execute(&mut suite, jobs, options.variants, &filing.writer, progress)?;
    changed.extend(suite.inputs.changed());
    filing.finish(changed)
}

fn jobs(suite: &mut Suite, asked: Option<NonZeroUsize>) -> usize {
    let asked = asked.or(suite.jobs).map(NonZeroUsize::get);
    let baseline = suite.baseline.as_ref();
    // An app has one state, however many targets observe it.
    let observed = suite.fit.snapshots || suite.target.abilities().resets;
    let shared = suite.fit.shared
        || (suite.agent.is_app() && observed)
        || baseline.is_some_and(|baseline| baseline.target.fit().shared);
    if shared {
        if let Some(asked) = asked.filter(|&asked| asked > 1) {
            suite.warnings.push(format!("one job ran, not {asked}, as they would share one state"));
        }
        return 1;
    }
    let live = !suite.target.abilities().resets
        || baseline.is_some_and(|baseline| !baseline.target.abilities().resets);
    let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    asked.unwrap_or_else(|| if live { 1 } else { cores() }).min(suite.cases.plan.len())
}

/// Runs every case, and returns what changed about the target meanwhile.
fn execute(
    suite: &mut Suite,
    jobs: usize,
    variants: Option<Variation>,
    writer: &Writer,
    progress: &Progress<'_>,
) -> Result<Vec<String>> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs).stack_size(WORKER_STACK).build();
    let pool =
        pool.map_err(|error| Diagnostic::new(format!("cannot start {jobs} jobs: {error}")))?;
    let workers: Vec<Mutex<Worker>> =
        Worker::crew(suite, jobs, variants).into_iter().map(Mutex::new).collect();
    let (cases, order) = (&suite.cases, interleave(&suite.cases.plan));
    let (taken, done, failure) = (AtomicUsize::new(0), AtomicUsize::new(0), OnceLock::new());
    let stopped = || interrupt::requested() || failure.get().is_some();
    let watch = Watch::new(&suite.environment);
    pool.broadcast(|thread| {
        let mut worker = workers[thread.index()].lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(&index) =
            order.get(taken.fetch_add(1, Ordering::Relaxed)).filter(|_| !stopped())
        {
            let logged = cases.get(index).and_then(|case| {
                let trials = worker.attempt(&case);
                // A trial that the interrupt cut short says nothing about the control.
                if interrupt::requested() {
                    return Ok(());
                }
                let usable = watch.see(&cases.plan[index], &trials);
                writer.add(&cases.plan[index], trials).and(usable)
            });
            if let Err(error) = logged {
                failure.get_or_init(|| error);
            }
            progress(done.fetch_add(1, Ordering::Relaxed) + 1, order.len());
        }
    });
    let mut workers: Vec<_> = workers
        .into_iter()
        .map(|worker| worker.into_inner().unwrap_or_else(PoisonError::into_inner))
        .collect();
    let changed = workers.first_mut().filter(|_| !stopped()).and_then(Worker::target_change);
    // Each child may take a moment to leave, so they are all let go at once.
    pool.scope(|scope| workers.into_iter().for_each(|worker| scope.spawn(|_| drop(worker))));
    failure.into_inner().map_or(Ok(changed.into_iter().collect()), Err)
}

/// Spreads each kind evenly through the run, in file order and ending on a positive, so that a
/// token which expires half way cannot look like a control that holds.
fn interleave(plan: &[Planned]) -> Vec<usize> {
    let (negatives, positives): (Vec<usize>, Vec<usize>) =
        (0..plan.len()).partition(|&index| plan[index].kind == Kind::Negative);
    let (mut n, mut p) = (0, 0);
    let next = || {
        let negative_is_due =
            n < negatives.len() && n * positives.len() < (p + 1) * negatives.len();
        let (list, cursor) = if negative_is_due || p == positives.len() {
            (&negatives, &mut n)
        } else {
            (&positives, &mut p)
        };
        *cursor += 1;
        list.get(*cursor - 1).copied()
    };
    std::iter::from_fn(next).collect()
}
