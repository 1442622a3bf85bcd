use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use clap::Args;
use serde::Serialize;

use super::{Exit, print};
use crate::diagnostics::text::{plural, printable, some_of};
use crate::diagnostics::{Diagnostic, Result, Span};
use crate::evidence::{self, Checked, Head, Record, Shelf, Verdict};
use crate::report::{BAD, DIM, GOOD, UNSURE, verdict_style};
use crate::run::Origin;
use crate::suite;

/// List each control's latest verdict, and whether it still stands
#[derive(Args)]
#[command(after_help = "Example: evalctl status --max-age 90d\n\n\
    Exit codes: 0 every control passed and is unchanged; 1 one failed, or a record is altered, \
    missing or not signed by --signers; 2 there is no record; 3 one is inconclusive, changed, \
    unknown or too old.")]
pub struct Status {
    /// The folder that `run` wrote to [default: reports]
    #[arg(value_name = "DIR", conflicts_with = "out")]
    dir: Option<PathBuf>,
    /// The same, spelt as for `run`
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Require a signature by someone in this OpenSSH allowed_signers file
    #[arg(long, value_name = "FILE")]
    signers: Option<PathBuf>,
    /// Treat an older record as out of date
    #[arg(long, value_name = "TIME")]
    max_age: Option<Span>,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Standing {
    suite: String,
    control: String,
    revision: u32,
    /// `None` if the record cannot be believed.
    verdict: Option<Verdict>,
    age_seconds: Option<i64>,
    signers: Vec<String>,
    /// `unchanged`, `changed` or `unknown`.
    configuration: &'static str,
    notes: Vec<String>,
    record: String,
    #[serde(skip)]
    exit: Exit,
}

impl Status {
    pub(super) fn execute(self) -> Result<Exit> {
        let dir = self.dir.as_deref().or(self.out.as_deref()).unwrap_or("reports".as_ref());
        let suites = dir.read_dir().map_err(|error| Diagnostic::io("read", dir, &error))?;
        let suites: BTreeSet<PathBuf> =
            suites.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
        let (mut standings, mut lost) = (Vec::new(), Vec::new());
        for folder in suites {
            let shelf = Shelf::read(&folder)?;
            lost.extend(
                shelf
                    .unreadable
                    .iter()
                    .map(|run| format!("`{}` cannot be read", folder.join(run).display())),
            );
            let controls: BTreeSet<&str> =
                shelf.heads.iter().map(|head| &*head.control.id).collect();
            for latest in controls.into_iter().filter_map(|control| shelf.of(control).next_back()) {
                standings.push(self.standing(&shelf, latest)?);
            }
        }
        if standings.is_empty() && lost.is_empty() {
            return Err(Diagnostic::new(format!("there is no record under `{}`", dir.display()))
                .help("run a suite, or join shards with `evalctl merge`"));
        }
        let exit = Exit::worst(
            standings.iter().map(|standing| standing.exit).chain(lost.iter().map(|_| Exit::Bad)),
        );
        if self.json {
            print(format_args!(
                "{:#}\n",
                serde_json::json!({"controls": standings, "problems": lost})
            ))?;
        } else {
            print(table(&standings, &lost, exit))?;
        }
        Ok(exit)
    }

    fn standing(&self, shelf: &Shelf, head: &Head) -> Result<Standing> {
        let mut notes = shelf.breaks(head, usize::MAX);
        let checked = evidence::check(&head.path).and_then(|checked| checked.sound(&head.path));
        notes.extend(checked.as_ref().err().map(|error| error.message().to_owned()));
        let (checked, mut signers) = (checked.ok(), Vec::new());
        if let Some(checked) = &checked {
            signers = self.signers_of(checked)?;
            notes.extend(
                (signers.is_empty() && self.signers.is_some())
                    .then(|| "not signed by one of `--signers`".to_owned()),
            );
        }
        let is_sound = notes.is_empty();
        let record = checked.as_ref().and_then(|checked| checked.record.as_ref());
        let age = record
            .and_then(|record| DateTime::parse_from_rfc3339(&record.date).ok())
            .map(|date| Utc::now() - date.to_utc());
        let too_old = self
            .max_age
            .is_some_and(|most| age.is_none_or(|age| age.to_std().is_ok_and(|age| age > most.0)));
        notes.extend(too_old.then(|| "older than `--max-age`".to_owned()));
        let (configuration, why) =
            record.map_or(("unknown", None), |record| configuration(record, &head.path));
        notes.extend(why);
        let doubts = doubts(shelf, head);
        let is_current = !too_old && configuration == "unchanged" && doubts.is_empty();
        notes.extend(doubts);
        let verdict = record.map(|record| record.verdict);
        Ok(Standing {
            suite: head.suite.to_string(),
            control: head.control.id.to_string(),
            revision: head.revision,
            verdict,
            age_seconds: age.map(|age| age.num_seconds()),
            signers,
            configuration,
            exit: match verdict {
                _ if !is_sound => Exit::Bad,
                Some(Verdict::Pass) if !is_current => Exit::Unsure,
                verdict => verdict.map_or(Exit::Bad, Exit::from),
            },
            notes,
            record: head.path.display().to_string(),
        })
    }

    fn signers_of(&self, checked: &Checked) -> Result<Vec<String>> {
        Ok(match &self.signers {
            Some(allowed) => checked.principals(allowed)?.into_iter().flatten().collect(),
            None => checked
                .signatures
                .iter()
                .map(|signature| format!("{} (unchecked)", signature.signer))
                .collect(),
        })
    }
}

/// Other runs that the latest record does not answer for.
fn doubts(shelf: &Shelf, latest: &Head) -> Vec<String> {
    let mut doubts: Vec<_> =
        shelf.unfinished.iter().map(|run| format!("the later run `{run}` has no record")).collect();
    // A pass under an overlay, or of a copy, says nothing of a suite that fails as it stands.
    let mut seen = BTreeSet::new();
    for head in shelf.of(&latest.control.id).rev() {
        let suite = Origin::beside(&head.path)
            .filter(|origin| origin.overlays.is_empty())
            .and_then(|origin| origin.suite.canonicalize().ok());
        if suite.is_some_and(|suite| seen.insert(suite))
            && head.path != latest.path
            && head.verdict != Verdict::Pass
        {
            doubts.push(format!(
                "revision {}, of another folder or with no overlay, was `{}`",
                head.revision, head.verdict
            ));
        }
    }
    doubts
}

/// Whether what the record tested is still what is there, and what stands in the way of saying so.
fn configuration(record: &Record, path: &Path) -> (&'static str, Option<String>) {
    let files = &record.provenance.files;
    let Some(found) = Origin::beside(path)
        .and_then(|origin| suite::staleness(files, &origin.suite, &origin.overlays).ok())
    else {
        return ("unknown", Some("the suite is not where it was".into()));
    };
    let changed = [found.changed, found.missing].concat();
    let config = &record.control.config;
    let elsewhere: Vec<_> = config
        .iter()
        .map(|config| &config.location)
        .filter(|at| !files.iter().any(|file| file.location == **at))
        .collect();
    if !changed.is_empty() {
        ("changed", Some(format!("changed since: {}", some_of(&changed))))
    } else if !elsewhere.is_empty() {
        ("unknown", Some(format!("only a new run can check {}", some_of(&elsewhere))))
    } else if config.is_empty() {
        ("unknown", Some("the control names no `config`".into()))
    } else {
        ("unchanged", None)
    }
}

fn age(seconds: i64) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    units
        .into_iter()
        .find(|(size, _)| seconds >= *size)
        .map_or("just now".into(), |(size, unit)| plural(seconds / size, unit))
}

fn table(standings: &[Standing], lost: &[String], exit: Exit) -> String {
    let header = ["suite", "control", "revision", "verdict", "age", "configuration", "signer"]
        .map(String::from);
    let row = |standing: &Standing| {
        let Standing {
            suite, control, revision, verdict, age_seconds, signers, configuration, ..
        } = standing;
        let signers =
            if signers.is_empty() { "unsigned".into() } else { printable(&signers.join(", ")) };
        let (verdict, age) = (
            verdict.map_or("altered".into(), |verdict| verdict.to_string()),
            age_seconds.map_or("unknown".into(), age),
        );
        [
            suite.clone(),
            control.clone(),
            revision.to_string(),
            verdict,
            age,
            (*configuration).into(),
            signers,
        ]
    };
    let rows: Vec<_> = [header].into_iter().chain(standings.iter().map(row)).collect();
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).max().filter(|_| column < 6).unwrap_or(0)
    };
    let mut lines = Vec::new();
    for (row, standing) in rows.iter().zip([None].into_iter().chain(standings.iter().map(Some))) {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let style = match standing {
                None => DIM,
                Some(standing) if column == 3 => standing.verdict.map_or(BAD, verdict_style),
                Some(standing) if column == 5 && standing.configuration != "unchanged" => UNSURE,
                Some(_) => anstyle::Style::new(),
            };
            format!("{style}{cell:0$}{style:#}", width(column))
        });
        lines.push(cells.collect::<Vec<_>>().join("  "));
        lines.extend(
            standing
                .iter()
                .flat_map(|standing| &standing.notes)
                .map(|note| format!("  {DIM}{}{DIM:#}", printable(note))),
        );
    }
    lines.extend(lost.iter().map(|problem| printable(problem)));
    let good = standings.iter().filter(|standing| standing.exit == Exit::Good).count();
    let (style, word) = match exit {
        Exit::Good => (GOOD, "CURRENT"),
        Exit::Unsure => (UNSURE, "RE-TEST"),
        _ => (BAD, "FAILING"),
    };
    lines.push(format!(
        "\n{style}{word}{style:#}  a pass still stands for {good} of {}\n",
        plural(standings.len(), "control")
    ));
    lines.join("\n")
}
