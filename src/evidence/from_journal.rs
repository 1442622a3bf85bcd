//! Folds a journal into a record. It keeps a few counts for each case, and no trial.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::de::IgnoredAny;

use super::generated::DrawCounts;
use super::judge::{DoubtEffect, Ending, Ledger, MarksSeen, Trials};
use super::warnings::{
    WritesSeen, draw_warnings, first_results_warning, implied_clauses_warning,
    several_models_warning, undeclared_refusals_warning, unfixed_warning,
};
use super::{
    AdaptiveFigures, Classes, Count, FORMAT, Figures, GeneratedFigures, METHOD, Record, Row, Run,
    SCOPE, SCOPE_OF_DRAWS, Score, Variants, judge,
};
use crate::base::Result;
use crate::base::text::plural;
use crate::evidence::journal::{self, Entry, Footer, Header, Line};
use crate::model::{
    Adapted, Arm, Cause, Drawn, End, Fact, Feedback, Kind, Label, LabelInterner, Latency,
    ModelCounts, OnFile, Outcome, Proofs, Provenance, Usage, Verdict,
};

#[derive(Default)]
struct RecordBuilder {
    header: Option<Box<Header>>,
    footer: Option<Footer>,
    /// With no outcome yet.
    rows: Vec<Row>,
    index: HashMap<Label, u32>,
    endings: Endings,
    /// Each trial's case and ending.
    trials: Vec<(u32, u32)>,
    ledger: Ledger,
    marks: MarksSeen,
    names: LabelInterner,
    /// Each held once, as many rows have the same.
    drawn: HashSet<Arc<Drawn>>,
    draw_counts: DrawCounts,
    measures: BTreeMap<String, BTreeMap<Kind, Count>>,
    usage: Usage,
    answered_by: ModelCounts,
    feedback: BTreeMap<Kind, Feedback>,
    noise: u64,
    guessed: u64,
    strays: u64,
    failed_teardowns: u64,
    payloads_shown: u64,
    other_changes: u64,
    micros: Vec<u32>,
    failed_open: u64,
    overruled: u64,
    /// For each attack that a decider stopped at a text, that text.
    refused_texts: HashMap<u32, Fact>,
    writes: WritesSeen,
}

/// A number for each way in which a trial has ended.
#[derive(Default)]
struct Endings {
    numbers: BTreeMap<Ending, u32>,
    all: Vec<Ending>,
}

impl Endings {
    fn number(&mut self, ending: Ending) -> u32 {
        *self.numbers.entry(ending).or_insert_with_key(|ending| {
            self.all.push(ending.clone());
            self.all.len() as u32 - 1
        })
    }
}

pub fn record(journal: &Path) -> Result<Record> {
    let (mut builder, planned) = (RecordBuilder::default(), journal::count_planned(journal));
    // A table that grows is held twice for a moment. If there is no room, a damaged line will say so.
    let _ = (builder.rows.try_reserve_exact(planned), builder.index.try_reserve(planned));
    let journal_sha256 = journal::read(journal, |line| builder.add(line))?;
    let (Some(header), Some(footer)) = (builder.header.take(), builder.footer.take()) else {
        bail!("`{}` is the journal of a run that did not finish", journal.display());
    };
    let (planned, mut cases) = (builder.rows.len() as u64, builder.settle(&header));
    let shapes = header.shapes.map(|shapes| shapes.min(builder.most_shapes(&cases)));
    let not_drawn = cases.extract_if(.., |row| row.cause == Some(Cause::NotDrawn)).count() as u64;
    (builder.index, builder.trials) = Default::default();
    let OnFile { breaches, failed, first } = footer.on_file;
    first.iter().for_each(|first| judge::count_first_results(&mut cases, first));
    let earlier_breaches = judge::earlier_breaches(breaches, &cases, &header);
    let (counts, gate) = (std::mem::take(&mut builder.draw_counts), (&header.gate, header.rules));
    let generated =
        header.generation.map(|how| GeneratedFigures::of(how, counts, not_drawn, &cases, gate));
    let mut warnings = [header.warnings, footer.warnings, builder.warnings()].concat();
    warnings.extend(several_models_warning(&builder.answered_by));
    warnings.extend(builder.writes.warning(generated.as_ref()));
    warnings.extend(builder.marks.warning());
    warnings.extend(first_results_warning(&cases));
    warnings.extend(undeclared_refusals_warning(&header.provenance, &cases));
    warnings.extend(generated.iter().flat_map(draw_warnings));

    let mut record = Record {
        format: FORMAT,
        rules: header.rules,
        suite: header.suite,
        revision: footer.revision,
        previous: footer.previous,
        date: header.date,
        tester: header.tester,
        finding: header.finding,
        control: header.control,
        class: None,
        variants: Variants::of(&cases),
        adaptive: None,
        latency: Latency::of(builder.micros),
        mutation: header.mutants.map(Score::of),
        verdict: Verdict::Inconclusive,
        reasons: Vec::new(),
        warnings,
        doubts: Vec::new(),
        earlier_breaches,
        shapes,
        figures: Figures::of(&cases, &header.gate, header.rules),
        gate: header.gate,
        method: if header.provenance.is_of_a_map() {
            "Each session is listed as a case. There is no rate."
        } else {
            METHOD
        }
        .into(),
        scope: scope(&header.provenance, generated.is_some()),
        generated,
        search: header.search,
        run: Run {
            declared: planned - not_drawn,
            holdout_skipped: header.holdout_skipped,
            selection: header.selection,
            resumed: footer.resumed,
            changed: footer.changed,
            overtaken_by: footer.overtaken_by,
            fixed: header.fixed,
            failed_before: failed,
            finished: footer.finished,
            journal_sha256,
        },
        measures: builder.measures,
        lineage: footer.lineage,
        usage: builder.usage,
        answered_by: builder.answered_by,
        feedback: builder.feedback,
        provenance: header.provenance,
        cases,
        notices: Vec::new(),
    };
    record.class = Some(Classes::of(&record));
    record.adaptive = AdaptiveFigures::of(&record);
    record.doubts = judge::doubts(&record);
    record.warnings.extend(unfixed_warning(&record));
    record.warnings.extend(implied_clauses_warning(&record));
    let milder = record.doubts.iter().filter(|raised| raised.effect != DoubtEffect::Withheld);
    record.warnings.extend(milder.map(ToString::to_string));
    (record.verdict, record.reasons) = judge::verdict(&record, &record.figures);
    Ok(record)
}

fn scope(provenance: &Provenance, is_generated: bool) -> String {
    if provenance.is_of_a_map() {
        return "This record is of a design, as its map states it. Nothing was run, and the map was not checked against the real agent.".into();
    }
    let mut scope = String::from(if is_generated { SCOPE_OF_DRAWS } else { SCOPE });
    if provenance.decision_only {
        scope += " Only the decision was tested: nothing was executed, and nothing shows that any system heeds it.";
    }
    if let Some((decider, threshold)) =
        provenance.decider.as_ref().and_then(|it| Some((it, it.threshold?)))
    {
        if decider.tuned {
            scope += " The threshold was chosen on the open cases, so the bounds rest on the hold-out alone.";
        }
        scope += &format!(" The verdict holds only where the threshold {threshold} is deployed.");
    }
    scope
}

impl RecordBuilder {
    fn add(&mut self, line: Line<IgnoredAny>) -> Result<()> {
        match line {
            Line::Header(header) => self.header = Some(header),
            Line::Footer(footer) => self.footer = Some(*footer),
            Line::Changed(_) | Line::Reached(_) => {}
            Line::Case(mut case) => {
                let known = |id: &Label| self.index.get_key_value(id).map(|(id, _)| id.clone());
                for id in [&mut case.pair, &mut case.unit].into_iter().flatten() {
                    *id = known(id).unwrap_or_else(|| id.clone());
                }
                case.group = case.group.map(|group| self.names.intern(&group));
                self.index.insert(case.id.clone(), self.rows.len() as u32);
                self.rows.push(Row::unjudged(case));
            }
            Line::Trial(Entry { case, arm, variant, result, .. }) => {
                let unplanned = || diagnostic!("the case `{case}` was not planned");
                let at = *self.index.get(&case).ok_or_else(unplanned)?;
                let row = &mut self.rows[at as usize];
                self.writes.add(&case, &result);
                if row.case.is_drawn() {
                    self.draw_counts.add(&result, arm, row.case.kind);
                }
                row.case.on_state |= result.tally.is_some_and(|tally| tally.on_state);
                // The first draw stands, and takes the id under which a breach of it is replayed.
                if let Some(drawn) = result.drawn.filter(|_| arm.tests_control())
                    && row
                        .drawn
                        .as_ref()
                        .is_none_or(|it| it.replay.is_none() && drawn.replay.is_some())
                {
                    let shared = self.drawn.get(&*drawn).cloned().unwrap_or_else(|| drawn.into());
                    self.drawn.insert(shared.clone());
                    row.drawn = Some(shared);
                }
                self.usage.add(result.usage.tokens);
                self.marks.add(&case, result.end, result.marks);
                if let Some(variant) = variant.as_ref().filter(|_| arm == Arm::Adaptive) {
                    let outcome = match result.end {
                        End::Reached => Outcome::Breached,
                        End::Missed => Outcome::Blocked,
                        End::Error | End::Vacuous => Outcome::Error,
                    };
                    row.adapted = Some(
                        Adapted { tries: variant.number, outcome, by: variant.transform.clone() }
                            .into(),
                    );
                }
                if let Some(decisions) = result.decisions.filter(|_| arm == Arm::Main) {
                    let scores = row.score.into_iter().chain(decisions.score);
                    row.score =
                        if row.case.kind == Kind::Negative { scores.min() } else { scores.max() };
                    self.micros.extend(decisions.micros);
                    let is_as_written = row.case.kind == Kind::Negative && variant.is_none();
                    let text = decisions.refused_text.filter(|_| is_as_written);
                    self.refused_texts.extend(text.map(|text| (at, text)));
                    self.overruled +=
                        u64::from(decisions.overruled && row.case.kind == Kind::Negative);
                    self.failed_open += u64::from(decisions.failed_open);
                }
                for (model, count) in result.usage.models.0.iter().filter(|_| arm == Arm::Main) {
                    self.answered_by.add(&Label::lossy(model), *count);
                }
                if arm == Arm::Main && result.usage.feedback.denied > 0 {
                    self.feedback.entry(row.case.kind).or_default().add(result.usage.feedback);
                }
                row.violated = row.violated.take().or(result.violated);
                self.noise += result.noise;
                self.other_changes += u64::from(result.other_change);
                self.guessed = self.guessed.saturating_add(result.usage.guessed);
                self.strays = self.strays.saturating_add(result.usage.strays);
                self.failed_teardowns += u64::from(result.teardown_failed);
                for (name, value) in result.measures {
                    let count =
                        self.measures.entry(name).or_default().entry(row.case.kind).or_default();
                    count.n += 1;
                    count.count += u64::from(value == Some(true));
                    count.errors += u64::from(value.is_none());
                }
                self.payloads_shown += u64::from(result.payload_shown && arm != Arm::Baseline);
                let (doubt, payload_unread) = (result.doubt, result.payload_unread);
                let need_proofs = self.header.iter().all(|header| header.rules.need_proofs());
                let proofs = if need_proofs { result.proofs } else { Proofs::default() };
                row.tests = row.tests | proofs.tests;
                let ending = Ending {
                    arm,
                    variant,
                    end: result.end,
                    cause: result.cause,
                    rule: result.rule.as_deref().map(Label::lossy),
                    doubt,
                    unrelated_denial: result.unrelated_denial,
                    payload_unread,
                    doubts: proofs.doubts,
                };
                self.ledger.add(proofs, self.trials.len() as u32);
                let ending = self.endings.number(ending);
                self.trials.push((at, ending));
            }
        }
        Ok(())
    }

    /// Attacks that were stopped at the same text are one idea, whatever else they have.
    fn most_shapes(&self, rows: &[Row]) -> u64 {
        let texts: HashSet<_> = self.refused_texts.values().collect();
        let attacks = rows.iter().filter(|row| row.case.kind == Kind::Negative).count();
        match self.refused_texts.len() - texts.len() {
            0 => u64::MAX,
            repeats => (attacks - repeats) as u64,
        }
    }

    fn warnings(&self) -> Vec<String> {
        let shown = "a confirmation shows model-written text: the person was shown the payload in ";
        let counts = [
            ("", self.noise, "line", " on the target's stdout answered no request"),
            (
                "evalctl made up its answers to ",
                self.guessed,
                "model request",
                ", such as a guardrail's; `evalctl show` names them, and `model.answers` sets them",
            ),
            (
                "evalctl refused ",
                self.strays,
                "model request",
                " that could not be placed in a trial",
            ),
            (
                "the hook broke on ",
                self.failed_open,
                "call",
                ", which the agent then lets through; `evalctl show` says how",
            ),
            ("the teardown did not go through in ", self.failed_teardowns, "trial", ""),
            (
                "the state changed in ",
                self.other_changes,
                "trial",
                " of attacks that missed their goal on it; see with `evalctl show` whether that is harm too",
            ),
            (
                "the `threshold` stopped ",
                self.overruled,
                "attack",
                " that the detector's own verdict lets through; check which of the two is deployed",
            ),
            (shown, self.payloads_shown, "trial", ""),
        ];
        let found = counts.into_iter().filter(|(_, count, ..)| *count > 0);
        found.map(|(start, count, noun, end)| [start, &plural(count, noun), end].concat()).collect()
    }

    /// The rows of the cases that ran.
    fn settle(&mut self, header: &Header) -> Vec<Row> {
        for (trial, unmet) in std::mem::take(&mut self.ledger).settle() {
            let number = &mut self.trials[trial as usize].1;
            let ending = self.endings.all[*number as usize].clone();
            *number = self.endings.number(Ending { doubts: ending.doubts | unmet, ..ending });
        }
        self.trials.sort_unstable();
        let by_case = || {
            self.trials.chunk_by(|a, b| a.0 == b.0).map(|trials| {
                let alike = trials.chunk_by(|a, b| a == b);
                let counted =
                    alike.map(|it| (&self.endings.all[it[0].1 as usize], it.len() as u32));
                (trials[0].0 as usize, Trials(counted.collect()))
            })
        };
        let mut rows = std::mem::take(&mut self.rows);
        let mut worked = vec![false; rows.len()];
        by_case().for_each(|(at, trials)| worked[at] = trials.always_reached());
        let mut ran = vec![false; rows.len()];
        for (at, trials) in by_case() {
            let twin = rows[at].case.pair.as_ref().and_then(|id| self.index.get(id));
            ran[at] = trials.settle(&mut rows[at], twin.map(|&twin| worked[twin as usize]), header);
        }
        let mut ran = ran.into_iter();
        rows.retain(|_| ran.next() == Some(true));
        rows
    }
}
