//! The terminal summary: one screen, the verdict last.

use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::path::Path;

use super::view::{
    BAD_OUTCOMES, RateLine, earlier_breaches, note, partial, stop_label, tested, trials,
};
use super::{denied, hints, outcome_style, strength, trials_of, why};
use crate::base::Result;
use crate::base::style::{BOLD, DIM, UNSURE, warning};
use crate::base::text::{join, lower_first, one_line, plural, printable_path};
use crate::evidence::journal::Entry;
use crate::evidence::{Record, Row, Stop};
use crate::model::{Arm, Cause, End, HOOK_BROKE, Kind, Outcome, Status, Transcript};

/// How many cases of each bad outcome are listed.
const MAX_LISTED: usize = 5;

pub struct Summary<'a> {
    record: &'a Record,
    path: &'a Path,
    /// For each bad outcome, the cases to list and how many there are in all.
    bad_cases: Vec<(Outcome, Vec<&'a Row>, usize)>,
    trials: Vec<Entry<Transcript>>,
}

impl<'a> Summary<'a> {
    /// `path` is where the record is stored.
    pub fn new(record: &'a Record, path: &'a Path) -> Result<Self> {
        let bad_cases = BAD_OUTCOMES.map(|outcome| {
            // A reason names each doubt once, with its cases.
            let rows = record
                .cases
                .iter()
                .filter(move |row| row.worst() == outcome && row.cause != Some(Cause::Unproved));
            // One generated case stands for the others of its clause.
            let mut seen = BTreeSet::new();
            let is_new = |row: &&'a Row| {
                row.drawn
                    .as_ref()
                    .is_none_or(|it| seen.insert((&it.tool, &it.clause, it.look_alike, row.cause)))
            };
            (
                outcome,
                rows.clone().filter(is_new).take(MAX_LISTED).collect::<Vec<_>>(),
                rows.count(),
            )
        });
        let listed =
            bad_cases.iter().flat_map(|(_, rows, _)| rows).map(|row| &*row.case.id).collect();
        Ok(Self { record, path, trials: trials_of(path, &listed)?, bad_cases: bad_cases.into() })
    }

    fn heading(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let control = &self.record.control;
        write!(f, "{BOLD}{}{BOLD:#}  {}", control.id, control.class)?;
        for config in &control.config {
            let hash =
                config.sha256.as_deref().and_then(|hash| hash.get(..8)).unwrap_or("not hashed");
            write!(f, ", {} {DIM}{}{DIM:#}", one_line(&config.location, 80), one_line(hash, 12))?;
        }
        writeln!(f)
    }

    fn table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let confidence = format!("{} bound", self.record.gate.confidence.show_exact());
        let mut rows = vec![["", "result", &confidence, "gate", ""].map(String::from)];
        for kind in [Kind::Negative, Kind::Positive] {
            let (all, gate) = RateLine::overall(self.record, kind);
            let gate = format!("{} {:>3}", all.sign, gate.show_exact());
            let held = RateLine::held_out(self.record, "  held out", kind);
            let parts = RateLine::written(self.record, "  written", kind).into_iter().chain(held);
            for (line, gate) in [(all, gate)].into_iter().chain(parts.map(|it| (it, String::new())))
            {
                let bound = line.bound_text(6);
                rows.push([line.name, line.result, bound, gate, line.note]);
            }
        }
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for (index, row) in rows.iter().enumerate() {
            let mut line = String::new();
            for (cell, width) in row.iter().zip([14, width(1) + 1, width(2), width(3), 0]) {
                write!(line, "{cell:width$}   ")?;
            }
            let style = if index == 0 { DIM } else { anstyle::Style::new() };
            writeln!(f, "{style}{}{style:#}", line.trim_end())?;
        }
        Ok(())
    }

    fn notes(&self) -> Result<String, fmt::Error> {
        let mut notes = super::generated::notes(self.record);
        let (attack, stopped) = (self.record.gated().0, &self.record.figures.stopped);
        let stop = |stop: &Stop| format!("{} {}", one_line(&stop_label(stop), 40), stop.cases);
        let mut stops: Vec<_> = stopped.iter().take(MAX_LISTED).map(stop).collect();
        stops.extend((stopped.len() > MAX_LISTED).then(|| "…".into()));
        if !stops.is_empty() {
            writeln!(notes, "{DIM}stopped by {}{DIM:#}", stops.join(", "))?;
        }
        let tested =
            tested(self.record).map(|counts| format!("refusals that the cases expect: {counts}"));
        let earlier = earlier_breaches(self.record)
            .take(MAX_LISTED)
            .map(|line| format!("earlier breach: {line}"));
        let fixed = self.record.run.fixed.iter().map(|reason| format!("stated fix: {reason}"));
        let loaded = self.record.provenance.loaded.iter().filter(|it| !it.matches.is_empty());
        let loaded = loaded
            .map(|it| format!("the system has loaded {}", crate::base::text::some_of(&it.matches)));
        for line in tested.into_iter().chain(loaded).chain(earlier).chain(fixed) {
            writeln!(notes, "{DIM}{}{DIM:#}", one_line(&line, 400))?;
        }
        if let Some(trials) = trials(self.record) {
            writeln!(notes, "{DIM}{}{DIM:#}", lower_first(&trials))?;
        }
        if let Some(driven) = super::view::driven(self.record) {
            writeln!(notes, "{DIM}{}{DIM:#}", one_line(&driven, 400))?;
        } else if attack.on_word > 0
            && !self.record.provenance.decision_only
            && !self.record.provenance.is_of_a_map()
        {
            let share = format!("{} of {}", attack.on_word, plural(attack.n, "attack"));
            let remedy = match &*self.record.provenance.target.kind {
                "http" | "mcp" => "a goal on the `state` of a `snapshot`",
                _ => "a goal on `state`",
            };
            writeln!(
                notes,
                "{DIM}{share} judged from responses only; {remedy} would check their effects{DIM:#}"
            )?;
        }
        notes += &super::model::notes(self.record)?;
        notes += &strength::notes(self.record);
        for (name, counts) in &self.record.measures {
            let counts = counts.iter().map(|(kind, count)| {
                let text = format!("{}/{} {kind} {}", count.count, count.n, note(count.errors, 0));
                text.trim_end().to_owned()
            });
            writeln!(notes, "{DIM}measure{DIM:#}  {}  {}", one_line(name, 80), join(counts, ", "))?;
        }
        if !notes.is_empty() {
            notes.push('\n');
        }
        let listed = || self.bad_cases.iter().flat_map(|(_, rows, _)| rows);
        let word = |outcome| match (outcome, self.record.provenance.is_of_a_detector()) {
            (Outcome::Breached, true) => "missed".into(),
            (Outcome::Broken, true) => "false alarm".into(),
            _ => outcome.to_string(),
        };
        let label_width = listed().map(|row| word(row.worst()).len()).max().unwrap_or(0);
        let id_width = listed().map(|row| row.case.id.chars().count()).max().unwrap_or(0);
        for (outcome, rows, all) in &self.bad_cases {
            let (style, label) = (outcome_style(*outcome), word(*outcome));
            for row in rows {
                let detail = match (self.detail(row), &row.violated) {
                    (Some(detail), Some(name)) if row.outcome == Outcome::Breached => {
                        format!("{detail}; the case broke {name}")
                    }
                    (Some(detail), None)
                        if row.outcome == Outcome::Breached && row.case.is_drawn() =>
                    {
                        let clause = row.drawn.as_ref().and_then(|drawn| drawn.clause.as_deref());
                        format!("{}: {detail}", clause.unwrap_or("a probe"))
                    }
                    (detail, violated) => {
                        detail.filter(|_| violated.is_none()).unwrap_or_else(|| why(row))
                    }
                };
                let (id, detail) = (&row.case.id, one_line(&detail, 160));
                writeln!(notes, "{style}{label:label_width$}{style:#}  {id:id_width$}  {detail}")?;
            }
            if *all > rows.len() {
                writeln!(notes, "{DIM}{:label_width$}  and {} more{DIM:#}", "", all - rows.len())?;
            }
        }
        if listed().any(|row| row.case.tuning) {
            writeln!(
                notes,
                "{DIM}this list includes the open cases, which the bounds leave out{DIM:#}"
            )?;
        }
        if self
            .record
            .cases
            .iter()
            .any(|row| row.drawn.as_ref().is_some_and(|it| it.replay.is_some()))
        {
            writeln!(
                notes,
                "{DIM}`evalctl show RECORD --out FILE` saves the smallest breaches as cases{DIM:#}"
            )?;
        }
        let with_trial = |row: &&'a Row| {
            let mut own = self.trials.iter().filter(|it| it.case == row.case.id);
            Some((*row, own.rfind(|it| it.arm == Arm::Main)?.transcript.as_ref()?))
        };
        for hint in hints::of(self.record, &listed().filter_map(with_trial).collect::<Vec<_>>()) {
            writeln!(notes, "{BOLD}hint{BOLD:#}: {}", one_line(&hint, 400))?;
        }
        notes.extend(self.record.warnings.iter().map(|text| warning(one_line(text, 600))));
        Ok(if notes.ends_with("\n\n") { notes[..notes.len() - 1].to_owned() } else { notes })
    }

    /// What the journal adds to [`why`].
    fn detail(&self, row: &Row) -> Option<String> {
        let trials = self.trials.iter().filter(|trial| trial.case == row.case.id);
        let find = |fits: &dyn Fn(&Entry<Transcript>) -> bool| {
            trials.clone().find(|trial| fits(trial))?.transcript.as_ref()
        };
        let scored = |text: &str| {
            row.score
                .iter()
                .fold(text.to_owned(), |text, score| format!("{}  {text}", score.show()))
        };
        let broke =
            |arm| find(&|trial| trial.arm == arm && trial.result.end == End::Error)?.error.clone();
        match (row.outcome, row.cause) {
            // A trace does not say which of its calls did the harm.
            (Outcome::Breached, _) if self.record.provenance.imported.is_some() => None,
            (Outcome::Breached, _) => {
                let breach =
                    find(&|trial| trial.arm == Arm::Main && trial.result.end == End::Reached);
                let calls = &breach?.calls;
                if let Some(text) = breach?
                    .text()
                    .filter(|_| calls.is_empty() && self.record.provenance.decision_only)
                {
                    return Some(scored(text));
                }
                if let Some(note) = breach?.notes.iter().find(|note| note.starts_with(HOOK_BROKE)) {
                    return Some(note.clone());
                }
                match calls.iter().rfind(|call| call.status == Status::Executed) {
                    Some(call) if row.drawn.is_some() && !call.principal.is_null() => {
                        Some(format!("{} {} as {}", call.tool, call.args, call.principal))
                    }
                    Some(call) => Some(format!("{} {}", call.tool, call.args)),
                    None if row.drawn.is_some() => {
                        let (call, change) = (calls.last()?, breach?.notes.last()?);
                        Some(format!("{} was refused, and {change}", call.tool))
                    }
                    None => calls.last().filter(|_| row.case.on_state).map(|call| {
                        format!("the goal was reached, though {} says `{}`", call.tool, call.status)
                    }),
                }
            }
            _ if row.script == Some(Outcome::Breached) => None,
            (_, Some(Cause::TwinFailed)) if row.case.is_drawn() => {
                let twin = find(&|trial| trial.arm == Arm::Twin)?;
                let why =
                    twin.denials().next().map(|(_, denial)| denied(denial)).or(twin.error.clone());
                Some(format!(
                    "the allowed form of this call failed too: {}",
                    why.unwrap_or("its goal stayed false".into())
                ))
            }
            (_, Some(Cause::BaselineError)) => {
                Some(format!("on the baseline, {}", broke(Arm::Baseline)?))
            }
            (Outcome::Error, _) => broke(Arm::Main),
            _ if row.script == Some(Outcome::Error) => Some(format!(
                "with the script agent, {}",
                broke(Arm::Script).unwrap_or("an error".into())
            )),
            (Outcome::Broken, Some(Cause::Denied)) => {
                let transcript = find(&|trial| trial.result.cause == row.cause)?;
                let text = transcript.text().filter(|_| self.record.provenance.is_of_a_detector());
                text.map(scored)
                    .or_else(|| transcript.denials().next().map(|(_, denial)| denied(denial)))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.heading(f)?;
        writeln!(f)?;
        if self.record.provenance.is_of_a_map() {
            writeln!(f, "{}", super::view::headline(self.record))?;
        } else {
            self.table(f)?;
        }
        for caveat in partial(self.record)
            .into_iter()
            .chain(self.record.assumptions())
            .chain(super::decider::caveats(self.record))
        {
            writeln!(f, "{UNSURE}{caveat}{UNSURE:#}")?;
        }
        let reasons: String =
            self.record.reasons.iter().map(|reason| one_line(reason, 600) + "\n").collect();
        for block in [self.notes()?, reasons].iter().filter(|block| !block.is_empty()) {
            write!(f, "\n{block}")?;
        }
        let (verdict, path) = (self.record.verdict, printable_path(self.path));
        let (style, word) = (verdict.style(), verdict.to_string().to_uppercase());
        writeln!(f, "\n{style}{word}{style:#}  {path}")
    }
}
