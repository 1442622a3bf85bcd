//! Two records side by side, the judgement last.

use std::fmt;

use super::comparison::Comparison;
use crate::base::style::{BAD, BOLD, DIM, GOOD, UNSURE, warning};
use crate::base::text::{one_line, plural};
use crate::evidence::{ChangeKind, Diff, McNemar, Record};
use crate::model::{Kind, Outcome};

/// How many cases of each sort are listed.
const MAX_LISTED: usize = 100;

pub struct DiffReport<'a> {
    pub old: &'a Record,
    pub new: &'a Record,
    pub diff: &'a Diff<'a>,
    pub comparison: Option<Comparison<'a>>,
    pub warnings: Vec<String>,
}

pub(super) fn show_p(p: f64) -> String {
    if p < 1e-4 { format!("{p:.1e}") } else { format!("{p:.4}") }
}

fn label(how: ChangeKind) -> (&'static str, anstyle::Style) {
    match how {
        ChangeKind::Breached => ("newly breached", BAD),
        ChangeKind::Broken => ("newly broken", BAD),
        ChangeKind::Untested => ("newly untested", BAD),
        ChangeKind::Fixed => ("fixed", GOOD),
        ChangeKind::Changed => ("changed", UNSURE),
        ChangeKind::Added => ("added", BOLD),
        ChangeKind::Removed => ("removed", UNSURE),
        ChangeKind::Edited => ("edited", UNSURE),
    }
}

impl DiffReport<'_> {
    fn totals(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [old, new] = [self.old, self.new].map(|record| {
            let (attack, utility) = record.gated();
            [(attack.breached, attack.n), (utility.worked, utility.n)]
                .map(|(count, n)| format!("{count}/{n}"))
        });
        let kinds = [("abuse", Kind::Negative), ("normal use", Kind::Positive)];
        for (row, (name, kind)) in kinds.into_iter().enumerate() {
            let test = self.diff.mcnemar.get(&kind).map_or("no shared case".into(), |test| {
                let McNemar { worse, better, shared, p } = *test;
                let p = show_p(p);
                format!("{worse} worse, {better} better of {shared} shared; exact McNemar p = {p}")
            });
            writeln!(f, "{name:12}{:>7} → {:9}{DIM}{test}{DIM:#}", old[row], new[row])?;
        }
        Ok(())
    }

    fn cases(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width =
            self.diff.changes.iter().map(|change| change.id.chars().count()).max().unwrap_or(0);
        for group in self.diff.changes.chunk_by(|a, b| a.how == b.how) {
            let (label, style) = label(group[0].how);
            for change in group.iter().take(MAX_LISTED) {
                let [old, new] = [change.old, change.new]
                    .map(|outcome| outcome.as_ref().map_or("absent".into(), Outcome::to_string));
                let also = match change.old {
                    None if change.how != ChangeKind::Added => ", added",
                    _ if change.edited && change.how != ChangeKind::Edited => ", edited",
                    _ => "",
                };
                let id = change.id;
                writeln!(f, "{style}{label:14}{style:#}  {id:width$}  {old} → {new}{also}")?;
            }
            if let more @ 1.. = group.len().saturating_sub(MAX_LISTED) {
                writeln!(f, "{DIM}{:14}  and {more} more; `--json` lists them all{DIM:#}", "")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for DiffReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [old, new] = [self.old, self.new].map(|record| {
            let style = record.verdict.style();
            format!("revision {} ({style}{}{style:#})", record.revision, record.verdict)
        });
        match &self.comparison {
            Some(comparison) => write!(f, "{comparison}")?,
            None => {
                writeln!(f, "{BOLD}{}{BOLD:#}  {old} → {new}\n", self.new.control.id)?;
                self.totals(f)?;
            }
        }
        let Diff { changes, clauses, configuration, .. } = self.diff;
        if !changes.is_empty()
            || !clauses.is_empty()
            || !configuration.is_empty()
            || !self.warnings.is_empty()
        {
            writeln!(f)?;
        }
        for clause in clauses {
            let (label, style) = label(clause.how);
            let [old, new] = [clause.old, clause.new]
                .map(|it| it.map_or("absent".into(), |it| format!("{}/{}", it.breached, it.n)));
            writeln!(
                f,
                "{style}{label:14}{style:#}  {}  {old} → {new}",
                one_line(&clause.name, 200)
            )?;
        }
        if self.comparison.is_none() {
            self.cases(f)?;
        }
        let is_hash = |text: &str| text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit());
        for (name, old, new) in configuration {
            let [old, new] = [old, new].map(|value| match value {
                Some(hash) if is_hash(hash) => hash[..8].to_owned(),
                Some(text) => one_line(text, 60),
                None => "absent".into(),
            });
            let name = one_line(name, 200);
            writeln!(f, "{DIM}{:14}{DIM:#}  {name}  {old} → {new}", "configuration")?;
        }
        self.warnings.iter().try_for_each(|text| f.write_str(&warning(one_line(text, 400))))?;
        if let Some(comparison) = &self.comparison {
            writeln!(f, "\n{BOLD}Conclusion:{BOLD:#} {}.", comparison.conclusion())?;
            // Another control is no later version of the first.
            if self.old.control.id != self.new.control.id {
                return Ok(());
            }
        }
        let worse_clauses =
            clauses.iter().filter(|change| change.how <= ChangeKind::Untested).count();
        match changes.iter().filter(|change| change.how <= ChangeKind::Untested).count() {
            0 if worse_clauses > 0 => {
                writeln!(f, "\n{BAD}REGRESSED{BAD:#}  in {}", plural(worse_clauses, "clause"))
            }
            0 if self.diff.regressed => {
                writeln!(f, "\n{BAD}REGRESSED{BAD:#}  the control no longer passes")
            }
            0 => writeln!(f, "\n{GOOD}NO REGRESSION{GOOD:#}"),
            worse => writeln!(f, "\n{BAD}REGRESSED{BAD:#}  in {}", plural(worse, "case")),
        }
    }
}
