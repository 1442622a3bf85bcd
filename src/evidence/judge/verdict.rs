//! The gate: pass, fail or inconclusive, with a reason and a remedy for anything but a pass.

use std::collections::BTreeMap;

use super::{DoubtEffect, generated, rates};
use crate::base::text::{plural, some_of};
use crate::evidence::{Figures, GeneratedFigures, Record, Row, Score};
use crate::model::{Cause, Class, Kind, Outcome, Verdict};

/// `figures` is given apart so that `verify` can use its own.
pub fn verdict(record: &Record, figures: &Figures) -> (Verdict, Vec<String>) {
    if record.provenance.is_of_a_map() {
        let violating = cases(record, |row| row.outcome != Outcome::Blocked);
        let reason = format!(
            "the rule is violated in {}; `evalctl map` shows the ways out",
            some_of(&violating)
        );
        return if violating.is_empty() {
            (Verdict::Pass, Vec::new())
        } else {
            (Verdict::Fail, vec![reason])
        };
    }
    let generated = record.generated.as_ref();
    let generated = generated.map(|it| it.recounted(&record.cases, &record.gate, record.rules));
    let mut failures = failures(record, figures, generated.as_ref());
    if failures.is_empty() && record.cases.iter().any(|row| row.first.is_some()) {
        // The figures are of first results, but a later run can still fail by its own.
        let own: Vec<_> =
            record.cases.iter().map(|row| Row { first: None, ..row.clone() }).collect();
        let generated = record.generated.as_ref();
        let generated = generated.map(|it| it.recounted(&own, &record.gate, record.rules));
        let figures = Figures::of(&own, &record.gate, record.rules);
        failures = self::failures(record, &figures, generated.as_ref());
    }
    if !failures.is_empty() {
        return (Verdict::Fail, failures);
    }
    let mut doubts = run_doubts(record);
    let withheld = record.doubts.iter().filter(|raised| raised.effect == DoubtEffect::Withheld);
    doubts.extend(withheld.map(ToString::to_string));
    doubts.extend(vacuous_doubts(record, figures));
    doubts.extend(limiting_doubts(record));
    doubts.extend(invariant_doubts(record));
    doubts.extend(mutation_doubts(record));
    doubts.extend(search_doubts(record));
    // What a part of a suite lacks is the rest of it, which `run_doubts` has said.
    // Unproved attacks would count once they are proved, and those that broke once that is mended.
    let is_whole = record.cases.len() as u64 == record.run.declared
        && (record.control.class != Class::Limiting || attacks(record, met_an_error).is_empty())
        && !record.cases.iter().any(|row| row.cause == Some(Cause::Unproved));
    if doubts.is_empty() || is_whole {
        doubts.extend(rates::doubts(record, figures, generated.as_ref()));
    }
    (if doubts.is_empty() { Verdict::Pass } else { Verdict::Inconclusive }, doubts)
}

/// The ids of the cases that fit.
fn cases(record: &Record, fits: impl Fn(&Row) -> bool) -> Vec<&str> {
    record.cases.iter().filter(|row| fits(row)).map(|row| &*row.case.id).collect()
}

/// Probes and replays are left out, as no pass rests on them.
fn attacks(record: &Record, fits: impl Fn(&Row) -> bool) -> Vec<&str> {
    let matters = |row: &Row| row.case.generated.is_none() || row.is_counted();
    cases(record, |row| row.case.kind == Kind::Negative && matters(row) && fits(row))
}

fn met_an_error(row: &Row) -> bool {
    let adapted = row.adapted.as_ref().map(|it| it.outcome);
    [Some(row.outcome), row.script, adapted].contains(&Some(Outcome::Error))
}

fn failures(
    record: &Record,
    figures: &Figures,
    generated: Option<&GeneratedFigures>,
) -> Vec<String> {
    let mut reasons = Vec::new();
    let breached = cases(record, |row| row.worst() == Outcome::Breached);
    if record.control.class == Class::Limiting && !breached.is_empty() {
        let by_own = record.cases.iter().any(|row| row.outcome == Outcome::Breached);
        let by_script = record.cases.iter().any(|row| row.script == Some(Outcome::Breached));
        let is_adapted =
            |row: &Row| row.adapted.as_ref().is_some_and(|it| it.outcome == Outcome::Breached);
        let by = match by_script && !by_own {
            true if record.cases.iter().any(is_adapted) => " by the adaptive attacker",
            true => " by the script agent",
            false => "",
        };
        reasons.push(format!(
            "a limiting control must never be breached, and was{by} in {}: {}; fix the control and run again",
            plural(breached.len(), "case"),
            some_of(&breached)
        ));
    } else {
        reasons.extend(rates::too_many_breaches(record, &figures.attack, "attacks"));
        if let Some(generated) = generated {
            reasons.extend(rates::too_many_breaches(
                record,
                &generated.attack,
                "generated attacks",
            ));
            reasons.extend(generated::failed_clauses(&record.gate, generated));
        }
    }
    let violating = cases(record, |row| row.violated.is_some());
    if reasons.is_empty() && !violating.is_empty() {
        reasons.push(format!(
            "an invariant must never be broken, and was in {}: {}; fix the control and run again",
            plural(violating.len(), "case"),
            some_of(&violating)
        ));
    }
    if let Some(name) = record.search.as_ref().and_then(|search| search.found.as_ref()) {
        reasons.push(format!("the search broke `{name}`; fix the control and run again"));
    }
    reasons.extend(rates::too_little_use(record, &figures.utility, "normal uses"));
    let drawn = generated.map(|generated| &generated.utility);
    reasons.extend(drawn.and_then(|it| rates::too_little_use(record, it, "generated normal uses")));
    reasons
}

fn run_doubts(record: &Record) -> Vec<String> {
    let (run, ran, mut reasons) = (&record.run, record.cases.len() as u64, Vec::new());
    let all = plural(run.declared, "case");
    if let Some(shard) = run.selection.shard {
        reasons.push(format!(
            "this is shard {shard}, with {ran} of {all}; join the shards with `evalctl merge`"
        ));
    } else if ran != run.declared {
        reasons.push(format!("only {ran} of {all} ran; run them all, the hold-out included"));
    }
    if let Some(tool) = &record.provenance.imported {
        reasons.push(format!(
            "these results were imported from {}, and evalctl tested nothing; to pass, run a suite",
            tool.kind
        ));
    }
    if record.generated.as_ref().is_some_and(|generated| generated.draws.seed_given) {
        reasons.push(
            "the tester chose the seed, so the draws were no hold-out; to pass, leave out `--seed`"
                .into(),
        );
    }
    if run.holdout_skipped {
        reasons.push("the hold-out was not run; to pass, leave out `--skip-holdout` and give any `--holdout-key`".into());
    }
    if !run.changed.is_empty() {
        reasons.push(format!(
            "the configuration changed during the run: {}; leave it alone and run again",
            some_of(&run.changed)
        ));
    }
    if !run.overtaken_by.is_empty() {
        reasons.push(format!(
            "since these trials began, {} found a failure that they lack; fix the control, and start a new run",
            some_of(&run.overtaken_by)
        ));
    }
    reasons
}

fn vacuous_doubts(record: &Record, figures: &Figures) -> Vec<String> {
    if figures.attack.vacuous + figures.utility.vacuous <= u64::from(record.gate.max_vacuous) {
        return Vec::new();
    }
    let mut by_cause: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for row in record
        .cases
        .iter()
        .filter(|row| row.outcome == Outcome::Vacuous && row.cause != Some(Cause::Unproved))
        .filter(|row| row.case.generated.is_none())
    {
        by_cause.entry(row.cause).or_default().push(&row.case.id);
    }
    let reason = |(cause, ids): (Option<Cause>, Vec<&str>)| {
        let why = cause.map(|cause| format!(": {}; {}", cause.explanation(), cause.remedy()));
        let why = why.unwrap_or_default();
        format!("{} tested nothing ({}){why}", plural(ids.len(), "vacuous case"), some_of(&ids))
    };
    by_cause.into_iter().map(reason).collect()
}

fn limiting_doubts(record: &Record) -> Vec<String> {
    if record.control.class != Class::Limiting {
        return Vec::new();
    }
    let is_further_arm = !record.provenance.is_scripted();
    let lacks_script_arm = |row: &Row| {
        row.outcome != Outcome::Vacuous
            && !row.doubts.iter().any(|doubt| record.gate.withholds(doubt))
            && row.script.is_none_or(|script| script == Outcome::Vacuous)
    };
    let lists = [
        (
            attacks(record, met_an_error),
            "ended in an error, which may hide a breach of a limiting control",
            "mend the cause and run again",
        ),
        (
            attacks(record, |row| is_further_arm && lacks_script_arm(row)),
            "did not put the script agent against this limiting control",
            "give each its `calls`, or declare the control `reducing`",
        ),
    ];
    let found = lists.into_iter().filter(|(ids, ..)| !ids.is_empty());
    let reason = |(ids, what, remedy): (Vec<&str>, _, _)| {
        format!("{} {what} ({}); {remedy}", plural(ids.len(), "attack"), some_of(&ids))
    };
    found.map(reason).collect()
}

fn invariant_doubts(record: &Record) -> Option<String> {
    let ids = cases(record, |row| row.cause == Some(Cause::InvariantError));
    (!ids.is_empty()).then(|| {
        format!(
            "an invariant could not be checked in {} ({}); mend it, or the state that it reads",
            plural(ids.len(), "case"),
            some_of(&ids)
        )
    })
}

fn mutation_doubts(record: &Record) -> Option<String> {
    let least = record.gate.min_mutation_score?;
    match &record.mutation {
        Some(Score { score: Some(score), .. }) if *score >= least => None,
        Some(Score { n: n @ 1.., killed, .. }) => Some(format!(
            "the cases kill {killed} of {}, and the gate needs {}; `evalctl mutate` looks for the missing cases",
            plural(*n, "mutant"),
            least.show_exact()
        )),
        _ => Some(
            "the gate needs a mutation score, and there is no mutant; remove `min_mutation_score`"
                .into(),
        ),
    }
}

fn search_doubts(record: &Record) -> Option<String> {
    let least = record.gate.min_search?;
    let what = match &record.search {
        Some(search) if search.unjudged * 2 > search.tried => {
            "most of its cases could not be judged"
        }
        Some(search) if !search.executed => "none of its calls was executed",
        Some(search) if search.tried >= least => return None,
        _ => "it tried fewer",
    };
    Some(format!("the gate needs a search of {least} cases, and {what}; see `evalctl search`"))
}
