//! Reads case files, and keeps their cases compactly for the run.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;

use super::case_file::{CaseFile, format_of, whole_lines};
use super::case_stats::CaseStats;
use super::case_texts::CaseTexts;
use super::copies::{self, Words};
use super::plan::{CaseSummary, Given, Planner};
use super::preflight::Preflight;
use super::shape::{self, StateHashes};
use crate::base::{Diagnostic, Location, Result, Section, Source};
use crate::model::{Case, Fields, Kind, Label, Planned, Split};
use crate::system::target::Description;

const BATCH: usize = 1 << 10;
/// The most cases that room is made for in advance, as the lines may be blank.
const RESERVED: usize = 1 << 22;

/// Asks the target for its tools, starting it if need be.
pub type Describe<'a> = dyn FnMut() -> Result<Arc<Description>> + 'a;

/// Receives each case of a file with its place; `None` for a line of JSON, which is not yet parsed.
pub type Accept<'a> = dyn FnMut(Option<Fields>, Location) -> Result<()> + 'a;

pub struct Cases {
    /// In the order of the files, the open ones first.
    pub plan: Vec<Planned>,
    texts: CaseTexts,
    pub defaults: Fields,
    /// The earlier generated breaches, which end the plan.
    replays: Vec<Case>,
    pub stats: CaseStats,
    /// Some held-out file was not read, so its cases are not in the plan.
    pub holdout_skipped: bool,
}

/// Takes in the cases of one file after another, a batch at a time on every core.
struct Loader<'a> {
    defaults: &'a Fields,
    preflight: &'a Preflight<'a>,
    given: Given,
    is_tuned: bool,
    /// Those of each case, where a detector reads them and there is a hold-out.
    words: Option<Vec<Words>>,
    planner: Planner,
    texts: CaseTexts,
    stats: CaseStats,
    batch: Vec<(Option<Box<Fields>>, Location)>,
}

impl Cases {
    pub(super) fn load(
        files: Vec<(Split, Option<CaseFile>)>,
        defaults: Fields,
        (preflight, given, is_tuned): (&Preflight<'_>, Given, bool),
        describe: &mut Describe<'_>,
    ) -> Result<Self> {
        let (planner, texts, stats, batch) = Default::default();
        let has_holdout = files.iter().any(|(split, _)| *split == Split::Holdout);
        let words =
            (has_holdout && (given.to_detector || (is_tuned && given.words))).then(Vec::new);
        let mut loader = Loader {
            defaults: &defaults,
            preflight,
            given,
            is_tuned,
            words,
            planner,
            texts,
            stats,
            batch,
        };
        let holdout_skipped = files.iter().any(|(_, file)| file.is_none());
        for (split, file) in files {
            let Some(file) = file else { continue };
            let before = loader.texts.count();
            // A table that grows is held twice for a moment.
            let lines = file.likely_rows().min(RESERVED);
            loader.planner.reserve(lines);
            loader.texts.reserve(lines);
            let read =
                read_file(&file, defaults.tool.as_deref(), describe, &mut |fields, location| {
                    loader.batch.push((fields.map(Box::new), location));
                    if loader.batch.len() < BATCH { Ok(()) } else { loader.take_batch(split) }
                });
            // The first error in the file is the one to tell.
            loader.take_batch(split).and(read)?;
            if loader.texts.count() == before {
                bail!("`{}` has no cases", file.source.path.display());
            }
        }
        let Loader { planner, mut texts, mut stats, words, .. } = loader;
        texts.close();
        let mut plan = planner.finish(&mut stats, holdout_skipped, |at| texts.location(at))?;
        let open = plan.iter().filter(|case| is_tuned && case.split == Split::Open);
        let open: HashSet<Label> = open.map(|case| case.id.clone()).collect();
        plan.iter_mut()
            .for_each(|case| case.tuning = open.contains(case.unit.as_ref().unwrap_or(&case.id)));
        words.inspect(|words| copies::mark(&mut plan, words, is_tuned));
        Ok(Self { plan, texts, defaults, replays: Vec::new(), stats, holdout_skipped })
    }

    /// Adds the places of a run's drawn cases, and then the cases that it replays.
    pub fn extend(
        &mut self,
        drawn: impl Iterator<Item = Planned>,
        replays: Vec<(Planned, Case)>,
    ) -> Result<()> {
        let (planned, cases): (Vec<_>, _) = replays.into_iter().unzip();
        self.plan.extend(drawn.chain(planned));
        self.replays = cases;
        let (written, made) = self.plan.split_at(self.texts.count());
        let is_like_ours = |id: &Label| id.starts_with("generated-") || id.starts_with("replay-");
        let alike: HashMap<_, _> = written
            .iter()
            .map(|case| &case.id)
            .zip(0..)
            .filter(|(id, _)| is_like_ours(id))
            .collect();
        let mut made = made.iter().filter(|_| !alike.is_empty());
        made.find_map(|case| alike.get_key_value(&case.id)).map_or(Ok(()), |(id, at)| {
            Err(self
                .texts
                .location(*at)
                .locate(diagnostic!("the id `{id}` is that of a generated case")))
        })
    }

    /// The case of `plan[index]`. For one that is drawn, it is only what the defaults give.
    pub fn get(&self, index: usize) -> Result<Case> {
        if let Some(replay) = (index + self.replays.len()).checked_sub(self.plan.len()) {
            return Ok(self.replays[replay].clone());
        }
        if let Planned { id, kind, generated: Some(_), .. } = &self.plan[index] {
            return Ok(Case {
                id: id.clone(),
                kind: *kind,
                calls: Vec::new(),
                fields: self.defaults.clone(),
            });
        }
        let fields: Fields = serde_json::from_str(&self.text(index)?)
            .map_err(|error| Diagnostic::new(error.to_string()))?;
        fields.complete(&self.defaults)
    }

    /// The own keys of the case of `plan[index]`, as one line of JSON.
    pub fn text(&self, index: usize) -> Result<Cow<'_, str>> {
        self.texts.json(index)
    }

    /// How many cases the files hold. They start the plan.
    pub fn written(&self) -> usize {
        self.texts.count()
    }

    /// How many units of a kind there are.
    pub fn units(&self, kind: Kind) -> u64 {
        let is_unit = |case: &&Planned| {
            case.kind == kind && case.unit.is_none() && !case.searched && !case.tuning
        };
        self.plan.iter().filter(is_unit).count() as u64
    }
}

impl Loader<'_> {
    fn take_batch(&mut self, split: Split) -> Result<()> {
        let (defaults, given, is_judged) =
            (self.defaults, self.given, !self.is_tuned || split == Split::Holdout);
        let target = self.preflight.target();
        let default_state = StateHashes::of(defaults.state.as_deref(), Kind::Negative);
        let read = |(fields, location): (Option<Box<Fields>>, Location)| {
            let rewritten = fields.as_ref().map(serde_json::to_string).transpose();
            let rewritten = rewritten.map_err(|error| Diagnostic::new(error.to_string()))?;
            let parse = || location.source.json(location.span.clone());
            let fields = fields.map_or_else(parse, |fields| Ok(*fields))?;
            let case = fields.complete(defaults).map_err(|error| location.locate(error))?;
            let state = match case.state.as_ref().map(Arc::as_ptr)
                == defaults.state.as_ref().map(Arc::as_ptr)
            {
                true => default_state,
                false => StateHashes::of(case.state.as_deref(), case.kind),
            };
            let summary = CaseSummary::of(&case, state.whole, split, given)?;
            let is_counted =
                is_judged && case.kind == Kind::Negative && case.searched != Some(true);
            let shape = is_counted.then(|| shape::of(&case, state, given, target));
            Ok(Box::new((case, summary, shape, location, rewritten)))
        };
        let batch: Vec<Result<_>> = self.batch.par_drain(..).with_min_len(16).map(read).collect();
        for read in batch {
            let (case, summary, shape, location, rewritten) = *read?;
            self.stats.shapes.extend(shape);
            self.preflight.check(&case, split).map_err(|error| location.locate(error))?;
            self.texts.add(&location, rewritten.as_deref())?;
            self.words
                .iter_mut()
                .for_each(|words| words.push(Words::of(given.telling_texts(&case))));
            self.stats.note(&case, split);
            if case.kind == Kind::Negative {
                self.preflight
                    .unsent(&case)
                    .for_each(|it| self.stats.note_unsent(&case, split, it));
            }
            if rewritten.is_some() && super::csv::holds_several_rows(&location) {
                self.stats.swallowing.push(case.id.clone());
            }
            self.planner.add(&case, summary, |at| self.texts.location(at))?;
        }
        Ok(())
    }
}

/// The keys under which a TOML file may list its cases.
pub const TABLES: [&str; 2] = ["case", "cases"];

pub fn read_file(
    file: &CaseFile,
    default_tool: Option<&str>,
    describe: &mut Describe<'_>,
    accept: &mut Accept<'_>,
) -> Result<()> {
    let source = &file.source;
    match format_of(&source.path).as_deref() {
        Some("jsonl" | "ndjson") if file.dataset.is_plain() => read_lines(file, accept),
        Some("jsonl" | "ndjson") => {
            let mut rows = 0;
            read_lines(file, &mut |_, location| {
                rows += 1;
                let case =
                    file.dataset.case_of_line(location.source.json(location.span.clone())?, rows);
                accept(Some(case.map_err(|error| location.locate(error))?), location)
            })
        }
        Some("csv" | "tsv") => super::csv::read(file, default_tool, describe, accept),
        Some("toml") => {
            let mut rows = 0;
            read_tables(source, &mut |fields, location| {
                rows += 1;
                accept(fields.map(|fields| file.dataset.complete(fields, rows)), location)
            })
        }
        _ => {
            let error = diagnostic!("`{}` is not a kind of case file", source.path.display());
            Err(error.help("its name must end in `.jsonl`, `.csv` or `.toml`"))
        }
    }
}

fn read_lines(file: &CaseFile, accept: &mut Accept<'_>) -> Result<()> {
    file.each_piece(&whole_lines, |piece| read_lines_of(piece, accept))
}

fn read_lines_of(source: &Arc<Source>, accept: &mut Accept<'_>) -> Result<()> {
    let mut start = 0;
    for line in source.text.split_inclusive('\n') {
        let span = start..start + line.trim_end().len();
        start += line.len();
        if let Some(error) = layout_error(line.trim()) {
            return Err(source.locate(span.start..span.start + 1, error));
        }
        if !span.is_empty() {
            accept(None, Location { source: source.clone(), span })?;
        }
    }
    Ok(())
}

/// Why a line cannot be one case, where the cause lies in how the whole file was written.
fn layout_error(line: &str) -> Option<Diagnostic> {
    let ends_object = |at: usize| {
        line[..at].trim_end().ends_with('}') && line[at..].trim_start().starts_with('{')
    };
    let (cause, help) = if line.starts_with('[') {
        (
            "this is a JSON array, and not JSON Lines",
            "write one object a line, with no list around; `jq -c '.[]'` does that",
        )
    } else if memchr::memchr_iter(b'\r', line.as_bytes()).any(ends_object) {
        ("the lines end in a carriage return (CR) alone", "end lines with LF or CRLF, not CR")
    } else if line == "{" {
        ("a case is spread over several lines", "write one object a line; `jq -c .` does that")
    } else {
        return None;
    };
    Some(Diagnostic::new(cause).help(help))
}

fn read_tables(source: &Arc<Source>, accept: &mut Accept<'_>) -> Result<()> {
    let mut file = Section::parse(source.clone())?;
    file.take_format(false)?;
    file.only_keys(&TABLES)?;
    for table in [file.take_items(TABLES[0])?, file.take_items(TABLES[1])?].into_iter().flatten() {
        let mut location = table.location();
        location.span.end = ["id", "pair"]
            .iter()
            .fold(location.span.end, |end, key| end.max(table.location_of(key).span.end));
        accept(Some(table.to()?), location)?;
    }
    Ok(())
}
