use std::path::PathBuf;

use clap::Args;

use super::sign::KeyFlags;
use super::{Exit, note, print, refuse_overwrite, written};
use crate::base::style::{BAD, DIM, GOOD, UNSURE};
use crate::base::text::{plural, printable, printable_path};
use crate::base::{Cancel, HumanDuration, Result};
use crate::evidence::bundle;
use crate::evidence::register::State;
use crate::harness::status::{Assessment, ControlStatus, Health, Requirements};
use crate::model::Verdict;
use crate::report::register;

/// List each control's latest verdict, and whether it still stands
#[derive(Args)]
#[command(
    after_help = "Example: evalctl status --suites controls --max-age 90d --format html > register.html\n\n\
    Exit codes: 0 every control passed and is unchanged; 1 one failed, or a record is altered, \
    missing or not signed by --signers; 2 there is no record; 3 one is inconclusive, changed, \
    unknown or too old, or has not been run. An accepted risk does not count."
)]
pub struct Status {
    /// The folder that `run` wrote to [default: reports]
    #[arg(value_name = "DIR", conflicts_with = "out")]
    dir: Option<PathBuf>,
    /// Another way to give DIR
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Require a signature by someone in this OpenSSH allowed_signers file
    #[arg(long, value_name = "FILE")]
    signers: Option<PathBuf>,
    /// Treat an older record as out of date
    #[arg(long, value_name = "TIME")]
    max_age: Option<HumanDuration>,
    /// Also ask each target whether its version and its loaded configuration still match
    #[arg(long)]
    ask_targets: bool,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
    /// List every control that a suite or a map below DIR declares, run or not
    #[arg(long, value_name = "DIR", help_heading = "The register")]
    suites: Option<PathBuf>,
    /// The accepted risks [default: accepted.toml in the folder of --suites]
    #[arg(long, value_name = "FILE", help_heading = "The register")]
    accepted: Option<PathBuf>,
    /// Print the register, with each control's owner, figures and risks
    #[arg(long, value_enum, conflicts_with = "json", help_heading = "The register")]
    format: Option<register::Format>,
    /// Write the register and its records to this file, signed with --key
    #[arg(long, value_name = "FILE", requires = "key", help_heading = "The register")]
    bundle: Option<PathBuf>,
    #[command(flatten, next_help_heading = "The register")]
    key: KeyFlags,
}

impl Status {
    pub(super) fn execute(self, cancel: &Cancel) -> Result<Exit> {
        let dir = self.dir.as_deref().or(self.out.as_deref()).unwrap_or("reports".as_ref());
        let signer = self.key.signer()?;
        if signer.is_some() && self.bundle.is_none() {
            bail!("`--key` signs a bundle, and so needs `--bundle`");
        }
        let Self { signers, max_age, suites, accepted, .. } = self;
        let asks_targets = self.ask_targets.then(|| cancel.clone());
        let found =
            Requirements { signers, max_age, suites, accepted, asks_targets }.assess(dir)?;
        if cancel.is_requested() {
            bail!("not every control was looked at");
        }
        if found.register.controls.is_empty() && found.register.problems.is_empty() {
            return Err(diagnostic!("there is no record under `{}`", dir.display())
                .help("run a suite, or join shards with `evalctl merge`"));
        }
        let exit = match found.health {
            Health::Current => Exit::Good,
            Health::Retest => Exit::Unsure,
            Health::Failing => Exit::Bad,
        };
        if let Some((path, signer)) = self.bundle.as_ref().zip(signer) {
            refuse_overwrite(
                path,
                found.register.controls.iter().filter_map(|entry| entry.path.clone()),
            )?;
            bundle::write(&found.register, &signer, path)?;
            note(format_args!("wrote {}, signed as {}\n", printable_path(path), signer.name()));
        }
        if let Some(format) = self.format {
            written(format.write(&found.register, &mut std::io::stdout().lock()))?;
        } else if self.json {
            out!("{:#}\n", serde_json::json!(found))?;
        } else {
            print(table(&found, exit))?;
        }
        Ok(exit)
    }
}

fn table(found: &Assessment, exit: Exit) -> String {
    let Assessment { controls: statuses, problems, not_run, accepted, register, total, .. } = found;
    let header = ["suite", "control", "revision", "verdict", "age", "configuration", "signer"]
        .map(String::from);
    let row = |status: &ControlStatus| {
        let ControlStatus { suite, control, revision, signers, configuration, .. } = status;
        let signers =
            if signers.is_empty() { "unsigned".into() } else { printable(&signers.join(", ")) };
        let verdict = status.verdict.map_or("altered".into(), |verdict| verdict.to_string());
        let age = status.age_seconds.map_or("unknown".into(), register::age);
        [suite, control, &revision.to_string(), &verdict, &age, *configuration, &signers]
            .map(String::from)
    };
    let rows: Vec<_> = [header].into_iter().chain(statuses.iter().map(row)).collect();
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).max().filter(|_| column < 6).unwrap_or(0)
    };
    let mut lines = Vec::new();
    for (row, status) in rows.iter().zip([None].into_iter().chain(statuses.iter().map(Some))) {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let style = match status {
                None => DIM,
                Some(status) if column == 3 => status.verdict.map_or(BAD, Verdict::style),
                Some(status) if column == 5 && status.configuration != "unchanged" => UNSURE,
                Some(_) => anstyle::Style::new(),
            };
            format!("{style}{cell:0$}{style:#}", width(column))
        });
        lines.push(cells.collect::<Vec<_>>().join("  "));
        let notes = status.iter().flat_map(|status| &status.notes);
        lines.extend(notes.map(|note| format!("  {DIM}{}{DIM:#}", printable(note))));
    }
    lines.extend(problems.iter().chain(not_run).chain(accepted).map(|problem| printable(problem)));
    let count = |state| register.controls.iter().filter(|entry| entry.state == state).count();
    let (good, excused) = (count(State::Passing), count(State::Accepted));
    let excused =
        if excused > 0 { format!("; {}", plural(excused, "accepted risk")) } else { String::new() };
    let (style, word) = match exit {
        Exit::Good => (GOOD, "CURRENT"),
        Exit::Unsure => (UNSURE, "RE-TEST"),
        _ => (BAD, "FAILING"),
    };
    let all = plural(*total, "control");
    lines.push(format!(
        "\n{style}{word}{style:#}  a pass still stands for {good} of {all}{excused}\n"
    ));
    lines.join("\n")
}
