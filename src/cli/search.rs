use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::{Exit, Overlays, case_file, print};
use crate::base::style::{BAD, BOLD, DIM, GOOD, UNSURE, warning};
use crate::base::text::{is_unsafe, join, one_line, plural};
use crate::base::{Cancel, Result, json};
use crate::harness::generate::Generator;
use crate::harness::holdout::Access;
use crate::harness::search::{self, Budget, Found, SearchResult};
use crate::harness::suite::{Connect, Suite};
use crate::report::case;

/// Hunt for calls that break a suite's invariants, or the clauses of its rule
#[derive(Args)]
#[command(after_help = "Example: evalctl search suites/callbacks --out found.jsonl\n\n\
    Exit codes: 0 nothing found, 1 a finding, 2 bad usage or input, 3 too little could be judged.")]
pub struct Search {
    /// The suite's folder, or its file
    suite: PathBuf,
    #[command(flatten)]
    overlays: Overlays,
    /// How many cases to try [default: 20000, or as many as 8 seconds allow]
    #[arg(long, value_name = "N")]
    budget: Option<NonZeroU64>,
    /// Go on after a finding, to look for one of each other invariant and clause
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    flags: Flags,
}

/// What every command that searches takes.
#[derive(Args)]
pub struct Flags {
    /// The same seed tries the same cases
    #[arg(long, value_name = "S", default_value_t = 0)]
    pub seed: u64,
    /// Add each case that is found to this JSONL file, and do not print it
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Flags {
    pub fn check(&self) -> Result<()> {
        self.out.as_deref().map_or(Ok(()), case_file::check)
    }

    /// Prints the calls of a case that was found. The case goes to `--out`, or is printed too.
    pub fn report(&self, suite: &Suite, found: &Found, prefix: &str, note: String) -> Result<()> {
        let (id, line) = found.line(prefix, note);
        let scrub = |text: &str| suite.secrets.scrub(text);
        print(scrub(&case::calls(&found.calls)))?;
        let line = json::escaping(scrub(&line).trim_end(), is_unsafe) + "\n";
        let Some(out) = &self.out else {
            return print(line);
        };
        case_file::add(out, &id, &line)
    }
}

impl Search {
    pub(super) fn execute(self, cancel: &Cancel) -> Result<Exit> {
        self.flags.check()?;
        // What is found gets printed, so held-out cases take no part.
        let mut suite =
            Suite::load(&self.suite, &self.overlays.files, Connect::Always, &Access::SKIP, cancel)?;
        let budget = Budget {
            trials: self.budget.map_or(20_000, NonZeroU64::get),
            time: self.budget.is_none().then_some(Duration::from_secs(8)),
            seed: self.flags.seed,
            all: self.all,
        };
        let generator = Generator::prepare(&suite)?;
        let result = search::for_violations(&mut suite, generator.as_ref(), budget)?;
        let SearchResult { trials, unjudged, first_error, decisions, found, was_cut_short } =
            &result;
        let clauses = suite.rule.as_ref().map_or(0, |rule| rule.clauses().len());
        let sought = [(suite.checks.invariants.len(), "invariant"), (clauses, "clause")];
        let sought = sought
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, noun)| plural(count, noun));
        out!(
            "{BOLD}{}{BOLD:#}  {}, seed {}\n\n",
            suite.control.id,
            join(sought, ", "),
            budget.seed
        )?;
        let (tried, met) = (plural(*trials, "case"), plural(decisions.len(), "different decision"));
        out!("{DIM}tried {tried}, which drew {met}{DIM:#}\n")?;
        if *was_cut_short {
            let all = budget.trials;
            print(warning(format!(
                "time cut the search short, at {trials} of {all} cases; `--budget {all}` has no time limit"
            )))?;
        }
        if let Some(error) = first_error {
            let error = one_line(&suite.secrets.scrub(error), 200);
            print(warning(format!("{unjudged} could not be judged; the first: {error}")))?;
        }
        for found in found {
            let name = &found.violation.name;
            print("\n")?;
            let what = if found.violation.of_call.is_some() { "clause" } else { "invariant" };
            self.flags.report(&suite, found, "search", format!("breaks the {what} `{name}`"))?;
            if !found.steady {
                print(warning(
                    "it does not show on every try; it may be a race, or rest on something that a reset leaves behind",
                ))?;
            }
            out!("\n{BAD}FOUND{BAD:#}  {} broke `{name}`\n", plural(found.calls.len(), "call"))?;
        }
        if !found.is_empty() {
            return Ok(Exit::Bad);
        }
        suite.check_not_halted()?;
        let doubt = if unjudged * 2 > *trials {
            "most cases could not be judged"
        } else if !result.has_executed() {
            "no call was ever executed"
        } else {
            out!("\n{GOOD}NOTHING FOUND{GOOD:#}  which proves nothing, and narrows no bound\n")?;
            return Ok(Exit::Good);
        };
        out!("\n{UNSURE}INCONCLUSIVE{UNSURE:#}  {doubt}\n").map(|()| Exit::Unsure)
    }
}
