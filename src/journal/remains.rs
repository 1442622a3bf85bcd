//! What can be kept of a journal whose run was cut short.

use std::collections::HashMap;
use std::path::Path;

use serde::de::IgnoredAny;

use super::{Header, Line, Lines};
use crate::diagnostics::{Diagnostic, Result};
use crate::model::Kind;
use crate::suite::Planned;

pub struct Remains {
    /// For each planned case, whether all its trials are there.
    pub done: Vec<bool>,
    /// How many bytes to keep.
    pub intact: u64,
    /// What a footer that got no record said had changed.
    pub changed: Vec<String>,
}

/// The next line; `None` at the end, or at a last line that is torn.
fn next_whole(lines: &mut Lines) -> Result<Option<Line<IgnoredAny>>> {
    if !lines.advance()? || !lines.is_ended() {
        return Ok(None);
    }
    match lines.parse() {
        Err(error) if lines.advance()? => Err(error),
        line => Ok(line.ok()),
    }
}

/// `None` if the run ended before it had written one.
pub fn header(path: &Path) -> Result<Option<Box<Header>>> {
    match path.exists().then(|| next_whole(&mut Lines::open(path)?)).transpose()?.flatten() {
        Some(Line::Header(header)) => Ok(Some(header)),
        Some(_) => {
            Err(Diagnostic::new(format!("`{}` does not start with a header", path.display())))
        }
        None => Ok(None),
    }
}

impl Remains {
    /// `None` if the run ended before it had written its plan, which must be `plan`.
    pub fn of(path: &Path, plan: &[Planned]) -> Result<Option<Self>> {
        let mut lines = Lines::open(path)?;
        next_whole(&mut lines)?;
        for planned in plan {
            match next_whole(&mut lines)? {
                Some(Line::Case(case)) if case == *planned => {}
                Some(_) => {
                    return Err(lines
                        .locate(Diagnostic::new("the suite's cases are not those of this run")));
                }
                None => return Ok(None),
            }
        }
        let places: HashMap<&str, usize> =
            plan.iter().enumerate().map(|(at, case)| (&*case.id, at)).collect();
        let mut remains =
            Self { done: vec![false; plan.len()], intact: lines.offset, changed: Vec::new() };
        while let Some(line) = next_whole(&mut lines)? {
            let (at, entry) = match line {
                Line::Trial(entry) => (places.get(&*entry.case).copied(), entry),
                Line::Footer(footer) => {
                    remains.changed = footer.changed;
                    continue;
                }
                _ => {
                    return Err(lines
                        .locate(Diagnostic::new("the suite's cases are not those of this run")));
                }
            };
            let at = at.ok_or_else(|| {
                lines.locate(Diagnostic::new(format!("the case `{}` was not planned", entry.case)))
            })?;
            remains.done[at] |= !entry.more;
            // A case that was half written is run again, but not so as to lose a breach.
            if !entry.more || entry.finding.is_breach(entry.arm, plan[at].kind == Kind::Negative) {
                remains.intact = lines.offset;
            }
        }
        Ok(Some(remains))
    }
}
