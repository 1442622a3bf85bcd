use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use super::{Exit, Overlays, note, print, written};
use crate::diagnostics::Result;
use crate::evidence::Verdict;
use crate::model::Label;
use crate::report::summary::Summary;
use crate::run::{Finished, Options};

/// Run a suite, and write its verdict and evidence
#[derive(Args)]
#[command(
    after_help = "Example: evalctl run suites/callbacks --with suites/callbacks/python.toml --finding SEC-142"
)]
pub struct Run {
    /// The suite's folder, or its file
    suite: PathBuf,
    #[command(flatten)]
    overlays: Overlays,
    /// Make the run's folder under DIR/NAME/
    #[arg(long, value_name = "DIR", default_value = "reports")]
    out: PathBuf,
    /// Who ran the test [default: EVALCTL_TESTER, then git's user, then the login name]
    #[arg(long, value_name = "NAME")]
    tester: Option<Label>,
    /// The ticket that the record is evidence for
    #[arg(long, value_name = "ID")]
    finding: Option<Label>,
    /// Which deployment is tested, for a target that does not say
    #[arg(long, value_name = "VERSION")]
    target_version: Option<Label>,
    /// How many cases run at once [default: the number of cores, or 1 for a live system]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Print evidence.json on stdout, and the summary on stderr
    #[arg(long)]
    json: bool,
    /// Keep the text of held-out cases in the journal
    #[arg(long)]
    reveal_holdout: bool,
}

impl Run {
    pub(super) fn execute(self) -> Result<Exit> {
        let Self {
            suite,
            overlays,
            out,
            tester,
            finding,
            jobs,
            json,
            reveal_holdout,
            target_version,
        } = self;
        let options = Options {
            suite,
            overlays: overlays.files,
            out,
            tester,
            finding,
            jobs,
            reveal_holdout,
            target_version,
        };
        let Finished { evidence, path } = with_progress(&options)?;
        let summary = Summary::new(&evidence.record, &path)?;
        if json {
            let copy = std::fs::File::open(&path)
                .and_then(|mut file| std::io::copy(&mut file, &mut std::io::stdout()));
            written(copy.map(drop))?;
            note(summary);
        } else {
            print(summary)?;
        }
        Ok(match evidence.record.verdict {
            Verdict::Pass => Exit::Good,
            Verdict::Fail => Exit::Bad,
            Verdict::Inconclusive => Exit::Unsure,
        })
    }
}

/// Runs with a bar on stderr, which appears only on a terminal and only once the run proves long.
fn with_progress(options: &Options) -> Result<Finished> {
    const LONG: Duration = Duration::from_millis(300);
    let style = ProgressStyle::with_template("{bar:30.cyan} {pos}/{len} cases, {eta} left");
    let bar =
        ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let (started, shown) = (std::time::Instant::now(), !bar.is_hidden());
    let finished = crate::run::run(options, &|done, all| {
        if shown && started.elapsed() > LONG {
            bar.set_length(all as u64);
            bar.set_position(done as u64);
        }
    });
    bar.finish_and_clear();
    finished
}
