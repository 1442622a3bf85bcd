//! One case in full: its calls, the decisions on them and its goal, on each arm.

use std::fmt;
use std::path::Path;

use super::trial_text::TrialText;
use super::{labels, outcome_style, trials_of, why};
use crate::base::Result;
use crate::base::style::{BOLD, DIM};
use crate::base::text::one_line;
use crate::evidence::journal::{self, Entry};
use crate::evidence::{Record, Row};
use crate::model::{Exchange, Transcript};

/// How much of one value is shown; the journal has the rest.
const MAX_CHARS: usize = 2000;

pub struct CaseReport<'a> {
    row: &'a Row,
    trials: Vec<Entry<Transcript>>,
}

impl<'a> CaseReport<'a> {
    pub fn new(record: &'a Record, path: &Path, id: &str) -> Result<Self> {
        let row = record.cases.iter().find(|row| *row.case.id == *id).ok_or_else(|| {
            let ids = record.cases.iter().map(|row| &*row.case.id);
            diagnostic!("the record has no case `{id}`").suggest(id, ids)
        })?;
        Ok(Self { row, trials: trials_of(path, &[id].into())? })
    }
}

fn format_lines(lines: &[(&str, String)]) -> String {
    let line = |(label, text): &(&str, String)| {
        format!("  {DIM}{label:9}{DIM:#}{}\n", one_line(text, MAX_CHARS))
    };
    lines.iter().map(line).collect()
}

/// Some calls and their answers, set as in a case.
pub fn calls(calls: &[Exchange]) -> String {
    let mut trial_text = TrialText::default();
    trial_text.exchanges("call", calls);
    format_lines(&trial_text.lines)
}

impl fmt::Display for CaseReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = self.row;
        writeln!(f, "{BOLD}{}{BOLD:#}  {}", row.case.id, labels(row))?;
        for TrialText { heading, lines } in self.trials.iter().map(TrialText::of) {
            writeln!(f, "\n{BOLD}{}{BOLD:#}", one_line(&heading, MAX_CHARS))?;
            f.write_str(&format_lines(&lines))?;
        }
        if self.trials.is_empty() {
            let file = journal::FILE;
            writeln!(f, "\n{DIM}its calls are in `{file}`, which is not beside the record{DIM:#}")?;
        }
        let style = outcome_style(row.worst());
        writeln!(f, "\n{style}{}{style:#}  {}", row.worst(), why(row))
    }
}
