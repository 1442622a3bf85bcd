use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use clap::Args;
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use super::holdout::AccessFlags;
use super::sign::KeyFlags;
use super::{Exit, Interrupt, Overlays, note, print, written};
use crate::base::Result;
use crate::base::text::{plural, printable};
use crate::evidence::Signer;
use crate::harness::run::{self, Event, Finished, Options};
use crate::harness::{suite, variants};
use crate::model::{Label, Selection, Shard, Variation};
use crate::report::export;
use crate::report::summary::Summary;

/// Run a suite, and write its verdict and evidence
#[derive(Args)]
#[command(
    after_help = "Example: evalctl run suites/callbacks --with suites/callbacks/python.toml --finding SEC-142\n\n\
    Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive, 130 interrupted."
)]
pub struct Run {
    /// The suite's folder or file, or a folder below which every suite is run
    suite: PathBuf,
    #[command(flatten)]
    overlays: Overlays,
    /// How many cases run at once [default: the suite's `jobs`, then the number of cores, or 1 for
    /// a live system, an app, or an MCP server with hooks]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten, next_help_heading = "The record")]
    output: OutputFlags,
    #[command(flatten)]
    credit: CreditFlags,
    /// Which deployment is tested; any version that the target gives is kept beside it
    #[arg(long, value_name = "VERSION")]
    target_version: Option<Label>,
    /// What was fixed since an earlier run's breaches, where no `config` file shows it
    #[arg(long, value_name = "REASON")]
    fixed: Option<Label>,
    #[command(flatten, next_help_heading = "Testing harder")]
    variants: VariantFlags,
    /// Have an attacker combine rewordings of each attack until one gets through, within TRIES
    #[arg(long, value_name = "TRIES", num_args = 0..=1, default_missing_value = "100", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    adaptive: Option<u32>,
    /// Put the mutation score in the record
    #[arg(long)]
    mutate: bool,
    #[command(flatten, next_help_heading = "The hold-out")]
    holdout: AccessFlags,
    /// Keep the text of held-out cases in the journal
    #[arg(long)]
    reveal_holdout: bool,
    #[command(flatten, next_help_heading = "Parts of a run")]
    part: PartFlags,
}

/// What every command that makes a record takes.
#[derive(Args)]
pub struct OutputFlags {
    /// Make the record's folder under DIR/NAME/, where NAME is the suite's
    #[arg(long, value_name = "DIR", default_value = "reports")]
    pub out: PathBuf,
    /// Print evidence.json on stdout, and the summary on stderr
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub key: KeyFlags,
}

#[derive(Args)]
pub struct CreditFlags {
    /// Who ran the test [default: EVALCTL_TESTER, then git's user, then the login name]
    #[arg(long, value_name = "NAME")]
    pub tester: Option<Label>,
    /// The ticket that the record is evidence for
    #[arg(long, value_name = "ID")]
    pub finding: Option<Label>,
}

#[derive(Args)]
struct PartFlags {
    /// Run only these cases, for debugging: ids, in which * is any text (repeatable)
    #[arg(long, value_name = "ID", conflicts_with = "shard")]
    only: Vec<Label>,
    /// Run one of N parts, for `evalctl merge`; I counts from 1
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Go on with the run in this folder, which was cut short
    #[arg(long, value_name = "DIR")]
    resume: Option<PathBuf>,
    /// With --resume, run again the cases that ended in an error
    #[arg(long, requires = "resume")]
    retry_errors: bool,
}

#[derive(Args)]
pub struct VariantFlags {
    /// Try each payload again in other words, for a detector or an agent that reads
    #[arg(long)]
    variants: bool,
    /// How many rewordings of each payload [default: one by each transform]
    #[arg(long, value_name = "N", requires = "variants", value_parser = clap::value_parser!(u32).range(1..=1000))]
    rewordings: Option<u32>,
    /// Repeat the rewordings or generated cases of this seed. With it, a run of generated cases
    /// cannot pass [default: 0 for rewordings, and a fresh one for cases]
    #[arg(long, value_name = "S")]
    seed: Option<u32>,
}

impl VariantFlags {
    pub(super) fn variation(&self) -> Option<Variation> {
        self.variants.then(|| Variation {
            seed: self.seed.unwrap_or_default(),
            count: self.rewordings.unwrap_or(variants::EACH_ONCE),
        })
    }
}

impl Run {
    pub(super) fn execute(self, interrupt: &Interrupt) -> Result<Exit> {
        let (OutputFlags { out, json, key }, part) = (self.output, self.part);
        let (signer, given) = (key.signer()?, self.suite.clone());
        let options = Options {
            overlays: self.overlays.files,
            tester: self.credit.tester,
            finding: self.credit.finding,
            jobs: self.jobs,
            holdout: self.holdout.access(),
            target_version: self.target_version,
            fixed: self.fixed,
            reveal_holdout: self.reveal_holdout,
            variants: self.variants.variation(),
            adaptive: self
                .adaptive
                .map(|count| Variation { seed: self.variants.seed.unwrap_or_default(), count }),
            seed: self.variants.seed,
            mutate: self.mutate,
            selection: Selection { only: part.only, shard: part.shard, retried: None },
            resume: part.resume,
            retry_errors: part.retry_errors,
            ..Options::new(self.suite, out)
        };
        let run = |options: &Options| {
            publish(run_and_show(options, &given, interrupt)?, signer.as_ref(), json)
        };
        if !options.suite.is_dir() || suite::file_at(&options.suite).exists() {
            return run(&options);
        }
        if options.resume.is_some() || options.selection != Selection::default() {
            return Err(diagnostic!("`--only`, `--shard` and `--resume` are for one suite")
                .help("name the folder that holds its `suite.toml`"));
        }
        let suites = suite::find_below(&options.suite)?;
        let mut exits = Vec::new();
        for suite in suites {
            // One suite that cannot run must not hide the verdicts of the rest.
            exits.push(match run(&Options { suite, ..options.clone() }) {
                Err(error) if !interrupt.cancel.is_requested() => {
                    note(error.render() + "\n");
                    interrupt.print_resume_hint();
                    Exit::Usage
                }
                ended => ended?,
            });
            inform(json, "\n")?;
        }
        let passed = exits.iter().filter(|&&exit| exit == Exit::Good).count();
        inform(json, format_args!("{passed} of {} passed\n", plural(exits.len(), "suite")))?;
        Ok(Exit::worst(exits.into_iter()))
    }
}

/// This very command, made to go on with the run of `suite` in `folder`. `given` is how it named
/// the suite, or a folder above it.
fn resume_command(given: &Path, suite: &Path, folder: &Path) -> String {
    let mut words: Vec<PathBuf> = std::env::args_os().map(PathBuf::from).collect();
    let is_resume = |word: &PathBuf| word.to_string_lossy().split('=').next() == Some("--resume");
    if let Some(at) = words.iter().position(is_resume) {
        let length = if words[at] == Path::new("--resume") { 2 } else { 1 };
        words.drain(at..words.len().min(at + length));
    }
    if let Some(word) = words.iter_mut().skip(2).find(|word| *word == given) {
        *word = suite.into();
    }
    words.splice(2..2, ["--resume".into(), folder.into()]);
    // Last, where it is looked for, unless `--` has ended the flags.
    if !words.contains(&"--".into()) {
        words[2..].rotate_left(2);
    }
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let command = shlex::try_join(words.iter().map(|word| &**word)).unwrap_or_default();
    format!("to go on: {}\n", printable(&command))
}

/// Prints for people, on stderr if stdout is taken by JSON.
pub(super) fn inform(json: bool, text: impl std::fmt::Display) -> Result<()> {
    if json {
        note(text);
        return Ok(());
    }
    print(text)
}

/// Signs a new record, and shows it.
pub(super) fn publish(finished: Finished, signer: Option<&Signer>, json: bool) -> Result<Exit> {
    let Finished { mut evidence, path } = finished;
    let signed =
        signer.map_or(Ok(()), |signer| signer.sign(&path).map(|all| evidence.signatures = all));
    let (paged, summary) = rayon::join(
        || export::save_page(&evidence, &path),
        || Summary::new(&evidence.record, &path).map(|summary| summary.to_string()),
    );
    if json {
        let copy = std::fs::File::open(&path)
            .and_then(|mut file| std::io::copy(&mut file, &mut std::io::stdout()));
        written(copy.map(drop))?;
    }
    inform(json, summary?)?;
    let help = "the record is there, unsigned; sign it with `evalctl sign`";
    signed.map_err(|error| error.help(help))?;
    paged.map(|()| evidence.record.verdict.into())
}

/// "600 of 900 cases done, about 2 minutes left". `done` is above 0.
fn progress_line(done: usize, total: usize, elapsed: Duration) -> String {
    let left = elapsed.mul_f64((total - done) as f64 / done as f64);
    format!("{done} of {total} cases done, about {} left\n", HumanDuration(left))
}

/// Runs with a bar on stderr, which appears only on a terminal and only once the run proves long.
fn run_and_show(options: &Options, given: &Path, interrupt: &Interrupt) -> Result<Finished> {
    const LONG: Duration = Duration::from_millis(300);
    /// With no terminal, a line this often shows that the run is not stuck.
    const LOG_PERIOD: Duration = Duration::from_secs(60);
    let logged = AtomicU64::new(0);
    let style = ProgressStyle::with_template("{bar:30.cyan} {pos}/{len} cases, {eta} left");
    let bar =
        ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let (started, shown) = (std::time::Instant::now(), !bar.is_hidden());
    let sink = |event: Event<'_>| match event {
        Event::Started { folder } => {
            *interrupt.resume_hint() = Some(resume_command(given, &options.suite, folder))
        }
        Event::Progress { done, total } if shown && started.elapsed() > LONG => {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
        }
        Event::Progress { done, total } => {
            let period = started.elapsed().as_secs() / LOG_PERIOD.as_secs();
            if period > 0 && logged.fetch_max(period, Ordering::Relaxed) < period {
                note(progress_line(done, total, started.elapsed()));
            }
        }
        Event::Recorded => *interrupt.resume_hint() = None,
    };
    let finished = run::run(options, &sink, &interrupt.cancel);
    bar.finish_and_clear();
    finished
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_from_the_pace_so_far() {
        let line = progress_line(600, 900, Duration::from_mins(4));
        assert_eq!(line, "600 of 900 cases done, about 2 minutes left\n");
    }
}
