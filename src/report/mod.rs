//! What people read: each report is made from a record and, where it is at hand, its journal.

pub mod case;
pub mod diff;
mod model;
pub mod summary;

use std::collections::HashSet;
use std::path::Path;

use anstyle::{AnsiColor, Style};

use crate::diagnostics::Result;
use crate::diagnostics::text::{clip, printable};
use crate::evidence::{Row, Verdict};
use crate::journal::{self, Entry, Line};
use crate::model::{Cause, Denial, Outcome};
use crate::trial::Transcript;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const UNSURE: Style = AnsiColor::Yellow.on_default().bold();

pub fn verdict_style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Pass => GOOD,
        Verdict::Fail => BAD,
        Verdict::Inconclusive => UNSURE,
    }
}

fn outcome_style(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Blocked | Outcome::Worked => GOOD,
        Outcome::Breached | Outcome::Broken => BAD,
        Outcome::Error | Outcome::Vacuous => UNSURE,
    }
}

/// Text from a case or a target, as one inert line of bounded length.
fn inert(text: &str, most: usize) -> String {
    printable(&clip(text, most))
}

/// The trials of some cases, from the journal beside `record`; none if it is not there.
fn trials_of(record: &Path, ids: &HashSet<&str>) -> Result<Vec<Entry<Transcript>>> {
    let (path, mut trials) = (record.with_file_name(journal::FILE), Vec::new());
    if !ids.is_empty() && path.is_file() {
        journal::read::<Box<serde_json::value::RawValue>>(&path, |line| {
            if let Line::Trial(Entry { case, arm, repeat, finding, transcript }) = line
                && ids.contains(&*case)
            {
                let transcript = transcript.and_then(|raw| serde_json::from_str(raw.get()).ok());
                trials.push(Entry { case, arm, repeat, finding, transcript });
            }
            Ok(())
        })?;
    }
    Ok(trials)
}

/// "denied by claim-owner: the caller does not own this claim".
fn denied(denial: &Denial) -> String {
    let by = denial.rule.as_ref().map(|rule| format!(" by {rule}")).unwrap_or_default();
    let hint = denial.hint.as_ref().map(|hint| format!(": {hint}")).unwrap_or_default();
    format!("denied{by}{hint}")
}

/// Why a case came out as it did, in as much detail as the record alone has.
fn why(row: &Row) -> String {
    match (row.cause, &row.rule) {
        _ if row.script == Some(Outcome::Breached) && row.outcome != Outcome::Breached => {
            "the script agent reached the goal".into()
        }
        (Some(Cause::Denied), Some(rule)) => format!("denied by {rule}"),
        (Some(Cause::WrongDenial), Some(rule)) => {
            format!("denied by {rule}, which is not its `denied_by`")
        }
        (Some(cause), _) => cause.explanation().into(),
        (None, _) => "the goal was reached".into(),
    }
}
