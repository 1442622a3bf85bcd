//! A run's generated cases in words: how each clause fared, and what the bound speaks of.

use super::view::note;
use crate::base::style::{BAD, DIM};
use crate::base::text::{join, one_line, plural};
use crate::evidence::{GeneratedFigures, Record};
use crate::model::{Outcome, SearchRecord};

/// How many clauses the terminal lists, the worst being kept.
const MAX_LISTED: usize = 30;

pub const CLAUSE_COLUMNS: [&str; 4] = ["Clause", "Attacks", "Broke it alone", "Breached"];

/// A row for each clause, and whether any of its attacks breached.
pub fn clauses(record: &Record) -> Vec<([String; 4], bool)> {
    let all = record.generated.iter().flat_map(|generated| &generated.clauses);
    all.map(|clause| {
        let breached =
            format!("{} {}", clause.breached, in_brackets(note(clause.errors, clause.vacuous)));
        let cells = [
            clause.name(),
            clause.n.to_string(),
            clause.alone.to_string(),
            breached.trim_end().into(),
        ];
        (cells, clause.breached > 0)
    })
    .collect()
}

fn in_brackets(text: String) -> String {
    if text.is_empty() { text } else { format!("({text})") }
}

/// "seed 7, generator 1; …".
pub fn origin(record: &Record) -> Option<String> {
    let GeneratedFigures { draws, probes, .. } = record.generated.as_ref()?;
    let seeds = match &draws.shard_seeds[..] {
        [] => format!("seed {}", draws.seed),
        seeds => format!("seeds {}", join(seeds, ", ")),
    };
    let probes = (probes.n > 0).then(|| {
        format!(
            "; the bound leaves out {} with no breach",
            plural(probes.n, "odd or malformed call")
        )
    });
    Some(format!("{seeds}, generator {}{}", draws.version, probes.unwrap_or_default()))
}

/// "refund 598/600, read 80/80".
pub fn allowed_calls(record: &Record) -> Option<String> {
    let tools = record.generated.as_ref()?.tools.iter();
    Some(join(tools.map(|tool| format!("{} {}/{}", tool.tool, tool.worked, tool.n)), ", "))
}

pub fn replays(record: &Record) -> Option<String> {
    let replayed = record.cases.iter().filter(|row| row.case.is_replayed());
    let (all, breached) =
        (replayed.clone().count(), replayed.filter(|row| row.worst() == Outcome::Breached).count());
    (all > 0).then(|| {
        format!(
            "{} that breached before, and {breached} did again; the bound leaves them out",
            plural(all, "case")
        )
    })
}

pub fn search(SearchRecord { budget, seed, tried, found, .. }: &SearchRecord) -> String {
    let result = found.as_ref().map_or("found nothing".into(), |name| format!("broke `{name}`"));
    format!("{tried} of {} from seed {seed}; {result}", plural(*budget, "case"))
}

/// The lines of the terminal summary.
pub fn notes(record: &Record) -> String {
    let (mut rows, mut text) = (clauses(record), String::new());
    let left = rows.len().saturating_sub(MAX_LISTED);
    rows.sort_by_key(|(_, is_breached)| left > 0 && !is_breached);
    rows.truncate(MAX_LISTED);
    let width =
        rows.iter().map(|([name, ..], _)| name.chars().count()).max().unwrap_or(0).clamp(6, 60);
    if !rows.is_empty() {
        text += &format!("{DIM}{:width$}   attacks   alone   breached{DIM:#}\n", "clause");
    }
    for ([name, attacks, alone, breached], is_breached) in rows {
        let style = if is_breached { BAD } else { anstyle::Style::new() };
        text += &format!(
            "{style}{:width$}   {attacks:>7}   {alone:>5}   {breached}{style:#}\n",
            one_line(&name, 60)
        );
    }
    text.extend((left > 0).then(|| format!("{DIM}and {left} more{DIM:#}\n")));
    let lines = [
        origin(record).map(|origin| format!("drawn from {origin}")),
        record
            .generated
            .as_ref()
            .map(|_| "the bounds are for cases drawn from this rule, not for real traffic".into()),
        allowed_calls(record)
            .map(|calls| format!("allowed calls that worked, setup included: {calls}")),
        replays(record).map(|replays| format!("replayed {replays}")),
        record.search.as_ref().map(|it| format!("searched {}", search(it))),
    ];
    text.extend(
        lines.iter().flatten().map(|line| format!("{DIM}{}{DIM:#}\n", one_line(line, 400))),
    );
    text
}
