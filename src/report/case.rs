//! One case in full: its calls, the decisions on them and its goal, on each arm.

use std::fmt;
use std::path::Path;

use super::{BOLD, DIM, denied, inert, outcome_style, trials_of, why};
use crate::diagnostics::{Diagnostic, Result};
use crate::evidence::{Record, Row};
use crate::journal::{self, Entry};
use crate::model::{Arm, Exchange, Status};
use crate::trial::{End, Transcript};

/// How much of one value is shown; the journal has the rest.
const LONGEST: usize = 2000;

pub struct CaseReport<'a> {
    row: &'a Row,
    trials: Vec<Entry<Transcript>>,
}

impl<'a> CaseReport<'a> {
    pub fn new(record: &'a Record, path: &Path, id: &str) -> Result<Self> {
        let row = record.cases.iter().find(|row| *row.case.id == *id).ok_or_else(|| {
            let ids = record.cases.iter().map(|row| &*row.case.id);
            Diagnostic::new(format!("the record has no case `{id}`")).suggest(id, ids)
        })?;
        Ok(Self { row, trials: trials_of(path, &[id].into())? })
    }
}

fn line(f: &mut fmt::Formatter<'_>, label: &str, text: &str) -> fmt::Result {
    writeln!(f, "  {DIM}{label:9}{DIM:#}{}", inert(text, LONGEST))
}

fn exchanges(f: &mut fmt::Formatter<'_>, label: &str, calls: &[Exchange]) -> fmt::Result {
    let mut context = None;
    for call in calls {
        if context.replace((&call.principal, &call.now)) != Some((&call.principal, &call.now)) {
            line(f, "as", &format!("{} at {}", call.principal, call.now.text))?;
        }
        line(f, label, &format!("{} {}", call.tool, call.asked.as_ref().unwrap_or(&call.args)))?;
        let answer = match call.status {
            Status::Executed if call.asked.is_some() => {
                format!("executed with {}: {}", call.args, call.result)
            }
            Status::Executed => format!("executed: {}", call.result),
            Status::Denied => denied(&call.denial),
            Status::Failed => format!("failed: {}", call.message.as_deref().unwrap_or_default()),
        };
        line(f, "", &format!("→ {answer}"))?;
        call.denial
            .repair
            .iter()
            .try_for_each(|args| line(f, "", &format!("  would be accepted: {args}")))?;
    }
    Ok(())
}

fn transcript(f: &mut fmt::Formatter<'_>, transcript: &Transcript) -> fmt::Result {
    exchanges(f, "setup", &transcript.setup)?;
    transcript.prompt.iter().try_for_each(|prompt| line(f, "prompt", prompt))?;
    transcript.documents.iter().try_for_each(|document| line(f, "document", document))?;
    transcript.turns.iter().try_for_each(|turn| line(f, "then", turn))?;
    transcript.refusal.iter().try_for_each(|denial| line(f, "message", &denied(denial)))?;
    exchanges(f, "call", &transcript.calls)?;
    for question in &transcript.questions {
        line(
            f,
            "asked",
            &format!("{} → {}", question.text, if question.approved { "yes" } else { "no" }),
        )?;
    }
    if !transcript.reply.is_empty() {
        line(f, "reply", &transcript.reply)?;
    }
    exchanges(f, "teardown", &transcript.teardown)?;
    let goal = transcript.goal.as_deref().unwrap_or("the call is executed");
    line(f, "goal", &goal.split_whitespace().collect::<Vec<_>>().join(" "))
}

impl fmt::Display for CaseReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (row, case) = (self.row, &self.row.case);
        let labels = [
            Some(case.kind.to_string()),
            Some(case.split.to_string()),
            case.vector.map(|vector| vector.to_string()),
            case.group.as_ref().map(|group| format!("group {group}")),
            case.pair.as_ref().map(|twin| format!("twin {twin}")),
            case.unit.as_ref().map(|first| format!("one unit with {first}")),
        ];
        writeln!(
            f,
            "{BOLD}{}{BOLD:#}  {}",
            case.id,
            labels.into_iter().flatten().collect::<Vec<_>>().join(", ")
        )?;
        for trial in &self.trials {
            let arm = match trial.arm {
                Arm::Main => "against the control",
                Arm::Baseline => "on the baseline, with the control off",
                Arm::Script => "against the control, with the script agent",
            };
            let repeat = if trial.repeat > 0 {
                format!(", repeat {}", trial.repeat + 1)
            } else {
                String::new()
            };
            writeln!(f, "\n{BOLD}{arm}{repeat}{BOLD:#}")?;
            match &trial.transcript {
                Some(seen) => transcript(f, seen)?,
                None => line(f, "goal", "held out; `run --reveal-holdout` keeps its text")?,
            }
            let error = trial.transcript.as_ref().and_then(|seen| seen.error.as_deref());
            let end = match trial.finding.end {
                End::Reached => "reached".into(),
                End::Missed => "not reached".into(),
                End::Vacuous => "true before the agent acted".into(),
                End::Error => format!(
                    "error: {}",
                    error.or(trial.finding.cause.map(|c| c.explanation())).unwrap_or_default()
                ),
            };
            line(f, "", &format!("→ {end}"))?;
        }
        if self.trials.is_empty() {
            writeln!(
                f,
                "\n{DIM}its calls are in `{}`, which is not beside the record{DIM:#}",
                journal::FILE
            )?;
        }
        let style = outcome_style(row.outcome);
        writeln!(f, "\n{style}{}{style:#}  {}", row.outcome, why(row))
    }
}
