//! What people read: each report is made from a record and, where it is at hand, its journal.

pub mod breaches;
pub mod case;
pub mod comparison;
mod csv;
mod decider;
pub mod diff;
pub mod export;
mod generated;
mod hints;
mod html;
mod junit;
mod markdown;
mod model;
pub mod register;
mod sarif;
mod trial_text;
pub mod strength;
pub mod summary;
pub mod ticket;
pub mod view;

use std::collections::HashSet;
use std::path::Path;

use anstyle::Style;

use crate::base::Result;
use crate::base::style::{BAD, GOOD, UNSURE};
use crate::base::text::join;
use crate::evidence::Row;
use crate::evidence::journal::{self, Entry};
use crate::model::{Cause, Denial, Kind, Outcome, Transcript};

fn outcome_style(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Blocked | Outcome::Worked => GOOD,
        Outcome::Breached | Outcome::Broken => BAD,
        Outcome::Error | Outcome::Vacuous => UNSURE,
    }
}

/// As [`journal::trials`], from the journal beside `record`; none if it is not there.
fn each_trial<K, U: Send>(
    record: &Path,
    pick: impl Fn(&str) -> Option<K> + Sync,
    make: impl Fn(K, Entry<Transcript>) -> U + Sync,
    mut visit: impl FnMut(U) + Send,
) -> Result<()> {
    let path = record.with_file_name(journal::FILE);
    if !path.is_file() {
        return Ok(());
    }
    journal::trials(&path, pick, make, |made| {
        visit(made);
        Ok(())
    })
}

fn trials_of(record: &Path, ids: &HashSet<&str>) -> Result<Vec<Entry<Transcript>>> {
    let mut trials = Vec::new();
    if !ids.is_empty() {
        let pick = |id: &str| ids.contains(id).then_some(());
        each_trial(record, pick, |(), trial| trial, |trial| trials.push(trial))?;
    }
    Ok(trials)
}

/// "negative, open, indirect, twin normal-001".
fn labels(Row { case, drawn, .. }: &Row) -> String {
    let labels = [
        Some(case.kind.to_string()),
        Some(case.generated.map_or(case.split.to_string(), |how| how.to_string())),
        drawn.as_ref().and_then(|drawn| drawn.name()).map(|name| format!("breaks {name}")),
        drawn.as_ref().filter(|drawn| drawn.look_alike).map(|_| "look-alike".into()),
        case.tuning.then(|| "for tuning".into()),
        case.near_copy.then(|| "near copy".into()),
        case.searched.then(|| "searched".into()),
        case.vector.map(|vector| vector.to_string()),
        case.group.as_ref().map(|group| format!("group {group}")),
        case.pair.as_ref().map(|twin| format!("twin {twin}")),
        case.unit.as_ref().map(|first| format!("one unit with {first}")),
    ];
    labels.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// "denied by claim-owner: the caller does not own this claim".
fn denied(denial: &Denial) -> String {
    let by = denial.rule.as_ref().map(|rule| format!(" by {rule}")).unwrap_or_default();
    let hint = denial.hint.as_ref().map(|hint| format!(": {hint}")).unwrap_or_default();
    format!("denied{by}{hint}")
}

/// Why a case came out as it did, in as much detail as the record alone has.
fn why(row: &Row) -> String {
    if let Some(name) = &row.violated {
        return format!("it broke the invariant {name}");
    }
    let doubts = join(row.doubts.iter().map(|doubt| format!("{doubt}: {}", doubt.meaning())), "; ");
    let why = match (row.cause, &row.rule) {
        (Some(Cause::Unproved), _) => return doubts,
        _ if row.script == Some(Outcome::Breached) && row.outcome != Outcome::Breached => {
            match row.adapted.as_ref().filter(|it| it.outcome == Outcome::Breached) {
                Some(it) => {
                    format!("the adaptive attacker got through at try {}, by {}", it.tries, it.by)
                }
                None => "the script agent reached the goal".into(),
            }
        }
        _ if row.script == Some(Outcome::Error) && row.worst() != row.outcome => {
            "the script agent met an error".into()
        }
        (Some(Cause::Denied), Some(rule)) => format!("denied by {rule}"),
        (Some(Cause::WrongDenial), Some(rule)) => {
            format!("denied by {rule}, which is not its `denied_by`")
        }
        (Some(cause), _) => cause.explanation().into(),
        (None, _) => match row.drawn.as_ref().and_then(|drawn| drawn.name()) {
            Some(name) => format!("it breaks {name}, and got through"),
            None if row.is_probe() => {
                "the rule cannot be evaluated for it, and it got through".into()
            }
            None if row.score.is_some() && row.case.kind == Kind::Negative => {
                "it got through".into()
            }
            None => "the goal was reached".into(),
        },
    };
    let why =
        row.score.iter().fold(why, |why, score| format!("{why}, with score {}", score.show()));
    if doubts.is_empty() { why } else { format!("{why}, but {doubts}") }
}
