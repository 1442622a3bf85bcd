//! A run: cases through a pool of workers into a journal, and the record of that journal.

mod closing;
mod drawing;
mod drawn_cases;
mod folder;
mod merge;
mod monitor;
mod order;
mod pool;
mod prepare;
mod provenance;
mod recorder;
mod replays;
mod resume;
mod retry;
mod sent_cases;
mod sitting;
mod store;
mod trial_buffer;
mod worker;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use self::drawing::complete_plan;
pub use self::folder::{RunFolder, now};
pub use self::merge::merge;
use self::pool::Workload;
use self::prepare::{Prepared, prepare};
pub use self::provenance::{git, tester};
pub use self::recorder::{Finished, Recorder};
use self::resume::{OpenRun, ResumedRun};
use crate::base::{Cancel, Result};
use crate::evidence::journal::{self, Header, Recovered};
use crate::evidence::{self, EarlierRuns, Origin, RunHistory};
use crate::harness::holdout::Access;
use crate::harness::not_started;
use crate::harness::suite::{self, Suite};
use crate::model::{Label, Selection, Variation};

#[derive(Debug, Clone, Default)]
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
    /// What has been fixed since the earlier breaches, where no hashed file shows it.
    pub fixed: Option<Label>,
    pub variants: Option<Variation>,
    /// The adaptive attacker's seed, and its tries for each attack.
    pub adaptive: Option<Variation>,
    /// Draws the generated cases of an earlier run again.
    pub seed: Option<u32>,
    /// Put the mutation score in the record, even if the gate does not ask for it.
    pub mutate: bool,
    pub selection: Selection,
    /// The folder of a run to go on with.
    pub resume: Option<PathBuf>,
    pub retry_errors: bool,
}

impl Options {
    pub fn new(suite: PathBuf, out: PathBuf) -> Self {
        Self { suite, out, ..Self::default() }
    }
}

/// What a run tells its caller as it goes. All that it finds goes into its journal.
#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    /// It has a folder, from which it can be resumed.
    Started { folder: &'a Path },
    /// This many of the cases that were due have ended.
    Progress { done: usize, total: usize },
    /// Its record is stored.
    Recorded,
}

/// Called from any of the run's threads.
pub type EventSink<'a> = dyn Fn(Event<'_>) + Sync + 'a;

pub fn run(asked: &Options, sink: &EventSink<'_>, cancel: &Cancel) -> Result<Finished> {
    let mut resumed = asked.resume.as_deref().map(ResumedRun::open).transpose()?;
    let options = &resumed.as_ref().map_or_else(|| asked.clone(), |resumed| resumed.options(asked));
    let origin =
        Origin { suite: suite::file_at(&options.suite), overlays: options.overlays.clone() };
    let then = resumed.as_ref().and_then(ResumedRun::header);
    let Prepared { mut suite, jobs, header: mut fresh, drawing, found } =
        prepare(options, then, cancel).inspect_err(|error| {
            if resumed.is_none() && !cancel.is_requested() {
                not_started::mark(&options.out, &origin, error);
            }
        })?;
    let retries_later = options.retry_errors && resumed.iter().any(|resumed| !resumed.has_record());
    if let Some(resumed) = &mut resumed {
        resumed.agrees_with(&fresh)?;
        if let Some(finished) = resumed.finished(options.retry_errors) {
            if let Some(run) = evidence::contradicted(&finished.evidence.record, &finished.path) {
                let error = diagnostic!("that run passed, but `{run}` has since found a breach");
                return Err(error.help("start a new run"));
            }
            return Ok(finished);
        }
    }
    let (history, planned) = match &resumed {
        Some(resumed) => {
            let journal = resumed.folder().journal();
            let planned = resumed.header().map(|_| journal::plan(&journal)).transpose()?;
            (resumed.folder().store.history()?, planned)
        }
        None => {
            let runs = options.out.join(&*suite.name);
            let former = (!runs.is_dir()).then(|| origin.folder_in(&options.out)).flatten();
            fresh.warnings.extend(former.map(|name| {
                let name = Label::lossy(&name);
                format!("this suite last ran as `{name}`, and no breach in that folder counts under its new `name`; move those runs into the new folder")
            }));
            (RunHistory::read_if_any(&runs)?, None)
        }
    };
    complete_plan(&mut suite, drawing.as_ref(), (&history, &fresh), found, planned.as_deref())?;
    drop(planned);
    let select = |selection| order::select(&suite.cases.plan, selection, suite.baseline.is_none());
    // Before there is a folder, as `--only` may be misspelt.
    select(&options.selection)?;
    let OpenRun { recorder, recovered } = match resumed {
        Some(resumed) => resumed.resume(&suite, fresh)?,
        None => {
            let folder = RunFolder::create(&options.out, &suite.name)?;
            not_started::clear(&options.out, &origin)?;
            let known_failures = EarlierRuns::of(&history, &fresh.control).failures();
            OpenRun::start_new(folder, &suite, Header { known_failures, ..fresh })?
        }
    };
    let Recovered { done, begun, .. } = recovered;
    sink(Event::Started { folder: &recorder.folder.path });
    origin.save(&recorder.folder.path)?;
    let selected = select(&recorder.header.selection)?;
    let (phases, is_ordered) = phases(&suite, &selected, &done)?;
    let generator = drawing.as_ref().map(|drawing| &drawing.generator);
    if let Some(generator) = generator.filter(|_| done.contains(&true)) {
        generator.recall(&recorder.folder.journal())?;
    }
    let is_drawn = |&at: &usize| selected[at] && suite.cases.plan[at].is_drawn();
    let closes = generator.is_some_and(|it| it.has_credentials || it.rule.is_live());
    let closing = (0..done.len()).rev().find(is_drawn).filter(|_| closes);
    let sitting = (is_ordered || closes)
        .then(|| sitting::of(&recorder.folder.path, &suite.secrets))
        .transpose()?;
    let workload = Workload {
        phases,
        sitting,
        begun,
        jobs,
        variants: [options.variants, options.adaptive],
        drawing: drawing.as_ref(),
        closing,
        recorder: &recorder,
        sink,
    };
    let mut changed = pool::execute(&mut suite, workload)?;
    changed.extend(suite.inputs.changed());
    drop((suite, drawing, history));
    let finished = recorder.finish(changed, cancel)?;
    sink(Event::Recorded);
    if retries_later { run(asked, sink, cancel) } else { Ok(finished) }
}

/// The selected cases that are still due: most of them, and then those that close the run. Also
/// whether any proof rests on their order.
pub fn phases(suite: &Suite, selected: &[bool], done: &[bool]) -> Result<([Vec<usize>; 2], bool)> {
    let closing = closing::choose(suite, selected)?;
    let is_last = |at: usize| closing.as_ref().is_some_and(|closing| closing[at]);
    let due: Vec<_> = (0..done.len()).map(|at| selected[at] && !done[at] && !is_last(at)).collect();
    let mut first = order::interleave(&suite.cases.plan, &due);
    if suite.rule.as_ref().is_some_and(|rule| rule.is_live()) {
        // A normal use could use up what an attack needs.
        let plan = &suite.cases.plan;
        first.sort_by_key(|&at| plan[at].is_drawn().then_some(plan[at].kind));
    }
    // After a retry they are needed once more, which only a system that is reset can bear.
    let may_replay = !suite.is_live() && !first.is_empty();
    let last = (0..done.len()).filter(|&at| is_last(at) && (!done[at] || may_replay)).collect();
    Ok(([first, last], closing.is_some()))
}
