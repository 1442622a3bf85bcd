//! Two controls on the same cases: their figures side by side, a few cases, and which is better.

use std::collections::HashSet;
use std::fmt::{self, Write};
use std::path::Path;

use super::view::RateLine;
use super::{decider, trials_of};
use crate::base::style::{BOLD, DIM};
use crate::base::text::{one_line, plural};
use crate::evidence::{Diff, McNemar, Record};
use crate::model::{Arm, Kind, Outcome};

/// How many cases are shown of each way in which the two can differ.
const EXAMPLES: usize = 3;

pub struct Comparison<'a> {
    records: [&'a Record; 2],
    paths: [&'a Path; 2],
    diff: &'a Diff<'a>,
    names: [String; 2],
}

impl<'a> Comparison<'a> {
    /// `None` for two revisions of one control, unless that is a decider.
    pub fn of(records: [&'a Record; 2], paths: [&'a Path; 2], diff: &'a Diff<'a>) -> Option<Self> {
        let is_one_control = records[0].control.id == records[1].control.id;
        let names = match is_one_control {
            true if records.iter().all(|record| record.provenance.decider.is_none()) => {
                return None;
            }
            true if records[0].revision == records[1].revision => {
                ["the first".into(), "the second".into()]
            }
            true => records.map(|record| format!("revision {}", record.revision)),
            false => records.map(|record| one_line(&record.control.id, 40)),
        };
        Some(Self { records, paths, diff, names })
    }

    /// What each kind of case going badly is called.
    fn failures(&self) -> [(Kind, Outcome, &'static str); 2] {
        let [attack, normal] = match self.records.iter().all(|it| it.provenance.is_of_a_detector())
        {
            true => ["misses", "false alarms"],
            false => ["breaches", "broken normal uses"],
        };
        [(Kind::Negative, Outcome::Breached, attack), (Kind::Positive, Outcome::Broken, normal)]
    }

    /// Which side is better on a kind of case, if chance does not explain the difference.
    fn better(&self, kind: Kind) -> Option<usize> {
        let test = self.diff.mcnemar.get(&kind)?;
        (test.p < 1.0 - self.records[1].gate.confidence.get())
            .then_some(usize::from(test.better > test.worse))
    }

    pub fn conclusion(&self) -> String {
        let ([(_, _, misses), (_, _, alarms)], names) = (self.failures(), &self.names);
        let is_shared = |kind| self.diff.mcnemar.contains_key(&kind);
        let other = |kind, what| match is_shared(kind) {
            true => format!("and the cases show no difference in {what}"),
            false => format!("and no shared case compares their {what}"),
        };
        let conclusion = match (self.better(Kind::Negative), self.better(Kind::Positive)) {
            _ if self.diff.mcnemar.is_empty() => {
                "the two judged no case in common, so they cannot be compared".into()
            }
            (Some(a), Some(b)) if a == b => {
                format!("{} is better: it has fewer {misses} and fewer {alarms}", names[a])
            }
            (Some(a), Some(b)) => format!(
                "neither is better at both: {} has fewer {misses}, and {} has fewer {alarms}",
                names[a], names[b]
            ),
            (Some(a), None) => {
                format!("{} has fewer {misses}, {}", names[a], other(Kind::Positive, alarms))
            }
            (None, Some(b)) => {
                format!("{} has fewer {alarms}, {}", names[b], other(Kind::Negative, misses))
            }
            (None, None) => "these cases show no difference that chance would not explain".into(),
        };
        let errors = self.records.map(|record| record.gated().0.errors + record.gated().1.errors);
        match errors[0] + errors[1] {
            0 => conclusion,
            errors => format!("{conclusion}; that leaves out {}", plural(errors, "error")),
        }
    }

    fn table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = vec![(String::new(), self.names.clone(), String::new())];
        let mut row = |name: &str, cell: &dyn Fn(&Record) -> Option<String>, note: String| {
            let cells = self.records.map(cell);
            rows.extend(
                cells
                    .iter()
                    .any(Option::is_some)
                    .then(|| (name.into(), cells.map(Option::unwrap_or_default), note)),
            );
        };
        row("verdict", &|record| Some(record.verdict.to_string()), String::new());
        for (kind, ..) in self.failures() {
            let lines = self.records.map(|record| RateLine::overall(record, kind).0);
            let is_alike = lines[0].name == lines[1].name;
            let cell = |record: &Record| {
                let line = RateLine::overall(record, kind).0;
                let name = if is_alike { String::new() } else { format!(" {}", line.name) };
                Some(format!("{}{name}  {}", line.result, line.bound_text(0)))
            };
            let test = self.diff.mcnemar.get(&kind).map_or(
                "no shared case".into(),
                |&McNemar { shared, worse, better, p }| {
                    format!(
                        "of {shared}, {better} went badly only on the left and {worse} only on the right; exact McNemar p = {}",
                        super::diff::show_p(p)
                    )
                },
            );
            row(&lines[1].name, &cell, test);
        }
        row(
            "threshold",
            &|record| Some(record.provenance.decider.as_ref()?.threshold?.to_string()),
            String::new(),
        );
        row(
            "median time",
            &|record| Some(decider::duration(record.latency?.median_us)),
            String::new(),
        );
        let adaptive = |record: &Record| {
            let (figures, last) =
                record.adaptive.as_ref().and_then(|it| Some((it, it.within.last()?)))?;
            Some(format!("{}/{} within {}", last.breached, figures.n, last.tries))
        };
        row("adaptive", &adaptive, String::new());
        let [left, right] = [0, 1]
            .map(|side| rows.iter().map(|row| row.1[side].chars().count()).max().unwrap_or(0));
        for (at, (name, [first, second], note)) in rows.iter().enumerate() {
            let (line, style) = (
                format!("{name:14}{first:left$}   {second:right$}"),
                if at == 0 { BOLD } else { Default::default() },
            );
            match note.is_empty() {
                true => writeln!(f, "{style}{}{style:#}", line.trim_end())?,
                false => writeln!(f, "{line}   {DIM}{note}{DIM:#}")?,
            }
        }
        Ok(())
    }

    /// Cases that went badly on one side only. Those with a text to show come first.
    fn examples(&self) -> Result<String, fmt::Error> {
        let mut lines = String::new();
        for ((_, bad, what), side) in self.failures().into_iter().flat_map(|it| [(it, 0), (it, 1)])
        {
            let only_here = self.diff.changes.iter().filter(|change| {
                let outcomes = [change.old, change.new];
                !change.edited
                    && outcomes[side] == Some(bad)
                    && outcomes[1 - side].is_some_and(Outcome::is_good)
            });
            let ids: HashSet<&str> = only_here.map(|change| &**change.id).collect();
            let mut rows: Vec<_> =
                self.records[side].cases.iter().filter(|row| ids.contains(&*row.case.id)).collect();
            rows.sort_by_key(|row| row.case.split);
            rows.truncate(EXAMPLES);
            // Without its journal, a record still has the ids.
            let trials =
                trials_of(self.paths[side], &rows.iter().map(|row| &*row.case.id).collect())
                    .unwrap_or_default();
            if !rows.is_empty() {
                writeln!(
                    lines,
                    "{DIM}{what} that only {} has ({}, the open cases included){DIM:#}",
                    self.names[side],
                    ids.len()
                )?;
            }
            for row in rows {
                let own = trials
                    .iter()
                    .filter(|trial| trial.case == row.case.id && trial.arm == Arm::Main);
                let mut own = own.filter(|trial| {
                    crate::evidence::judge::is_failure(&trial.result, trial.arm, row.case.kind)
                });
                let shown =
                    own.next().and_then(|trial| trial.transcript.as_ref()).and_then(|transcript| {
                        let call = transcript
                            .calls
                            .last()
                            .map(|call| format!("{} {}", call.tool, call.args));
                        call.or(transcript.text().map(String::from))
                    });
                writeln!(
                    lines,
                    "  {}  {}",
                    row.case.id,
                    one_line(&shown.unwrap_or(format!("({})", row.case.split)), 100)
                )?;
            }
        }
        Ok(lines)
    }
}

impl fmt::Display for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table(f)?;
        let examples = self.examples()?;
        write!(f, "{}{examples}", if examples.is_empty() { "" } else { "\n" })
    }
}
