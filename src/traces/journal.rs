//! A run's journal as traces, one for each trial.

use std::collections::HashSet;

use super::{Entry, Fate, Piece, Recorded, Trace};
use crate::diagnostics::{Diagnostic, Result};
use crate::journal::{FORMAT, Line};
use crate::model::{Arm, Exchange, Kind, Status};
use crate::trial::Transcript;

/// Returns how many trials have no transcript.
pub fn read(
    lines: &[Piece<'_>],
    arms: &[Arm],
    visit: &mut dyn FnMut(Trace) -> Result<()>,
) -> Result<usize> {
    let (mut attacks, mut withheld) = (HashSet::new(), 0);
    for line in lines {
        match line.to::<Line<Transcript>>()? {
            Line::Header(header) if header.format != FORMAT => {
                let error = format!("journal format {} is unknown to this evalctl", header.format);
                return Err(line.locate(Diagnostic::new(error)));
            }
            Line::Case(case) if case.kind == Kind::Negative => drop(attacks.insert(case.id)),
            Line::Trial(trial) if arms.contains(&trial.arm) => match trial.transcript {
                Some(transcript) => visit(Trace {
                    name: Some(trial.case.to_string()),
                    is_attack: attacks.contains(&trial.case),
                    tools: Vec::new(),
                    entries: entries(transcript, line.line),
                })?,
                None => withheld += 1,
            },
            _ => {}
        }
    }
    Ok(withheld)
}

fn entries(transcript: Transcript, line: usize) -> Vec<Entry> {
    let Transcript { prompt, documents, turns, setup, calls, mut questions, teardown, .. } =
        transcript;
    // Questions are kept only for the agent's own calls.
    let unwatched = |call| recorded(call, None, line);
    let watched = |call: Exchange| {
        let yes = questions
            .iter()
            .position(|asked| asked.approved && asked.tool == call.tool && asked.args == call.args);
        recorded(call, Some(yes.map(|at| questions.remove(at)).is_some()), line)
    };
    (setup.into_iter().map(unwatched))
        .chain([Entry::Turn { prompt, has_documents: !documents.is_empty() }])
        .chain((!turns.is_empty()).then_some(Entry::TurnsUnknown))
        .chain(calls.into_iter().map(watched))
        .chain(teardown.into_iter().map(unwatched))
        .collect()
}

fn recorded(call: Exchange, approved: Option<bool>, line: usize) -> Entry {
    Entry::Call(Box::new(Recorded {
        line,
        tool: call.tool,
        args: call.args,
        fate: call.status.into(),
        rule: call.denial.rule,
        result: Some(call.result),
        principal: Some(call.principal),
        now: Some(call.now),
        approved,
        ..Recorded::default()
    }))
}

impl From<Status> for Fate {
    fn from(status: Status) -> Self {
        match status {
            Status::Executed => Self::Executed,
            Status::Denied => Self::Denied,
            Status::Failed => Self::Failed,
        }
    }
}
