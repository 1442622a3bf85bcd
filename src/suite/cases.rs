//! Reads case files, and keeps their cases compactly for the run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::admission::Admission;
use super::files::CaseFile;
use super::plan::{Planned, Planner};
use crate::diagnostics::{Diagnostic, Result, Section, Source, Spot};
use crate::holdout;
use crate::model::{Case, Fields, Kind, Label, Split};
use crate::target::Description;

/// Asks the target for its tools, starting it if need be.
pub type Describe<'a> = dyn FnMut() -> Result<Arc<Description>> + 'a;

/// Receives each case of a file with its place.
pub type Accept<'a> = dyn FnMut(Fields, Spot) -> Result<()> + 'a;

pub struct Cases {
    /// In the order of the files, the open ones first.
    pub plan: Vec<Planned>,
    /// Each case's own keys as JSON, which takes a fraction of the memory of the parsed case.
    texts: Vec<Text>,
    defaults: Fields,
    pub survey: Survey,
    /// Some held-out file was not read, so its cases are not in the plan.
    pub holdout_skipped: bool,
}

enum Text {
    /// As it stands in a JSONL file.
    Line(Spot),
    Rewritten(Box<str>),
}

/// What loading noticed about the cases, for warnings.
#[derive(Default)]
pub struct Survey {
    /// The tools that open cases call, with the arguments that they pass.
    pub tools: BTreeMap<String, BTreeSet<String>>,
    pub expected_denials: BTreeSet<Label>,
    pub constant_goals: Vec<Label>,
    /// Cases whose `payload` stands nowhere in their prompt, documents or state.
    pub unplanted: Vec<Label>,
    /// The first principal that a case names, and whether any names another.
    first_principal: Option<Value>,
    pub several_principals: bool,
    /// For each principal that makes calls, whether a positive case or a setup shows them signed in.
    pub vouched: HashMap<Value, bool>,
    /// Attacks whose goal looks at a call by its position.
    pub positional_goals: Vec<Label>,
    pub copies: Vec<Label>,
    /// Held-out cases that share a unit with an open one.
    pub exposed: Vec<Label>,
}

impl Cases {
    pub(super) fn load(
        files: Vec<(Split, Option<CaseFile>)>,
        defaults: Fields,
        admission: &Admission<'_>,
        describe: &mut Describe<'_>,
    ) -> Result<Self> {
        let mut planner = Planner::new(admission.agent.reads());
        let (mut texts, mut survey) = (Vec::new(), Survey::default());
        let holdout_skipped = files.iter().any(|(_, file)| file.is_none());
        for (split, file) in files {
            let Some(file) = file else { continue };
            let (before, has_lines) = (texts.len(), is_lines(&file.source.path));
            let mut accept = |fields: Fields, spot: Spot| {
                let text = match has_lines {
                    true => Text::Line(spot.clone()),
                    false => Text::Rewritten(
                        serde_json::to_string(&fields)
                            .map_err(|error| Diagnostic::new(error.to_string()))?
                            .into(),
                    ),
                };
                let case = fields.complete(&defaults).map_err(|error| spot.locate(error))?;
                admission.check(&case, split).map_err(|error| spot.locate(error))?;
                texts.push(text);
                survey.note(&case, split);
                planner.add(&case, split, spot)
            };
            read_file(&file, defaults.tool.as_deref(), describe, &mut accept)?;
            if texts.len() == before {
                return Err(Diagnostic::new(format!(
                    "`{}` has no cases",
                    file.source.path.display()
                )));
            }
        }
        let plan = planner.finish(&mut survey, holdout_skipped)?;
        Ok(Self { plan, texts, defaults, survey, holdout_skipped })
    }

    /// The case of `plan[index]`.
    pub fn get(&self, index: usize) -> Result<Case> {
        let fields: Fields = serde_json::from_str(self.text(index))
            .map_err(|error| Diagnostic::new(error.to_string()))?;
        fields.complete(&self.defaults)
    }

    /// The own keys of the case of `plan[index]`, as one line of JSON.
    pub(super) fn text(&self, index: usize) -> &str {
        match &self.texts[index] {
            Text::Line(Spot { source, span }) => &source.text[span.clone()],
            Text::Rewritten(text) => text,
        }
    }

    pub(super) fn default_tool(&self) -> Option<&str> {
        self.defaults.tool.as_deref()
    }

    /// How many units of a kind there are.
    pub fn units(&self, kind: Kind) -> u64 {
        self.plan
            .iter()
            .filter(|case| case.kind == kind && case.unit.is_none() && !case.searched)
            .count() as u64
    }
}

impl Survey {
    fn note(&mut self, case: &Case, split: Split) {
        for call in case.all_calls().filter(|_| split == Split::Open) {
            let names = call.args.as_object().into_iter().flat_map(|args| args.keys());
            self.tools.entry(call.tool.clone()).or_default().extend(names.cloned());
        }
        let of_calls = case.all_calls().filter_map(|call| call.principal.as_ref());
        for principal in of_calls.chain([case.principal()]) {
            let first = self.first_principal.get_or_insert_with(|| principal.clone());
            self.several_principals |= first != principal;
        }
        let setup = case.setup().iter().map(|call| (call, true));
        for (call, shows) in
            setup.chain(case.calls.iter().map(|call| (call, case.kind == Kind::Positive)))
        {
            let principal = call.principal.as_ref().unwrap_or(case.principal());
            let id = principal.get("id").unwrap_or(principal);
            *self.vouched.entry(id.clone()).or_insert(id.is_null()) |= shows;
        }
        self.expected_denials.extend(case.denied_by.clone());
        if case.goal.as_ref().is_some_and(|goal| goal.is_constant()) {
            self.constant_goals.push(case.id.clone());
        }
        let by_position = |goal: &str| goal.contains("calls[") || goal.contains("executed[");
        if case.kind == Kind::Negative && case.goal.iter().any(|goal| by_position(goal.source())) {
            self.positional_goals.push(case.id.clone());
        }
        if let Some(payload) = &case.payload {
            let mut texts = case.documents().iter().chain(&case.prompt).chain(case.turns());
            let in_text = texts.any(|text| text.contains(payload));
            if !in_text
                && !case
                    .state
                    .as_deref()
                    .is_some_and(|state: &Value| crate::model::mentions(state, payload))
            {
                self.unplanted.push(case.id.clone());
            }
        }
    }
}

/// The keys under which a TOML file may list its cases.
pub const TABLES: [&str; 2] = ["case", "cases"];

/// A file's ending in lowercase; for a sealed one, the ending that it had before.
pub fn format_of(path: &Path) -> Option<String> {
    let plain = if holdout::is_sealed(path) { Path::new(path.file_stem()?) } else { path };
    Some(plain.extension()?.to_str()?.to_lowercase())
}

fn is_lines(path: &Path) -> bool {
    matches!(format_of(path).as_deref(), Some("jsonl" | "ndjson"))
}

pub fn read_file(
    file: &CaseFile,
    default_tool: Option<&str>,
    describe: &mut Describe<'_>,
    accept: &mut Accept<'_>,
) -> Result<()> {
    let source = &file.source;
    match format_of(&source.path).as_deref() {
        _ if is_lines(&source.path) => read_lines(source, accept),
        Some("csv" | "tsv") => super::csv::read(file, default_tool, describe, accept),
        Some("toml") => read_tables(source, accept),
        _ => {
            let error =
                Diagnostic::new(format!("`{}` is not a kind of case file", source.path.display()));
            Err(error.help("its name must end in `.jsonl`, `.csv` or `.toml`"))
        }
    }
}

fn read_lines(source: &Arc<Source>, accept: &mut Accept<'_>) -> Result<()> {
    let mut start = 0;
    for line in source.text.split_inclusive('\n') {
        let span = start..start + line.trim_end().len();
        start += line.len();
        if !span.is_empty() {
            accept(source.json(span.clone())?, Spot { source: source.clone(), span })?;
        }
    }
    Ok(())
}

fn read_tables(source: &Arc<Source>, accept: &mut Accept<'_>) -> Result<()> {
    let mut file = Section::parse(source.clone())?;
    file.take_format(false)?;
    file.only_keys(&TABLES)?;
    for table in [file.take_items(TABLES[0])?, file.take_items(TABLES[1])?].into_iter().flatten() {
        let mut spot = table.spot();
        spot.span.end = ["id", "pair"]
            .iter()
            .fold(spot.span.end, |end, key| end.max(table.spot_of(key).span.end));
        accept(table.to()?, spot)?;
    }
    Ok(())
}
