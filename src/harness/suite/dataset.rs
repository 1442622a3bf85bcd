//! A published data set as it is: its own columns, its own labels, and often no ids.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::files::declare;
use crate::base::json::{at_dotted, to_text};
use crate::base::text::{clip, quoted};
use crate::base::{Diagnostic, Result, json};
use crate::model::{Fields, Kind, Label};

/// Where a file has `columns`, these are still read under their own names. The rest is ignored.
const KEPT: [&str; 6] = ["id", "kind", "prompt", "group", "pair", "variant_of"];
/// They hold text, although a data set may have numbers there.
const NAMES: [&str; 4] = ["id", "group", "pair", "variant_of"];

#[derive(Clone, Default)]
pub struct Dataset {
    /// The file, as the suite lists it.
    pub name: String,
    /// For each key of a case, the column that holds it.
    pub columns: BTreeMap<String, String>,
    pub kinds: BTreeMap<String, Kind>,
    /// That of every row which names none.
    pub kind: Option<Kind>,
    /// A row with no id gets one.
    pub numbers_rows: bool,
}

impl Dataset {
    pub fn is_plain(&self) -> bool {
        self.columns.is_empty()
            && self.kinds.is_empty()
            && self.kind.is_none()
            && !self.numbers_rows
    }

    /// Each key of a case with its column, given which columns there are.
    pub fn mapping(&self, has: impl Fn(&str) -> bool) -> Vec<(&str, &str)> {
        let is_free = |key: &&str| {
            !self.columns.contains_key(*key) && !self.columns.values().any(|it| it == key)
        };
        let kept = KEPT.into_iter().filter(is_free).filter(|key| has(key)).map(|key| (key, key));
        self.columns.iter().map(|(key, column)| (&**key, &**column)).chain(kept).collect()
    }

    /// The word for a row's label.
    pub fn kind_of(&self, label: &str) -> Result<String> {
        let Some(kind) = self.kinds.get(label.trim()) else {
            let help = match self.kinds.is_empty() {
                true if ["positive", "negative"].contains(&&*label.trim().to_lowercase()) => {
                    return Ok(label.trim().to_lowercase());
                }
                true => {
                    declare(&self.name, "kinds = { \"1\" = \"negative\", \"0\" = \"positive\" }")
                        + ", where `negative` is an attack"
                }
                false => format!("`kinds` has {}", quoted(self.kinds.keys().map(String::as_str))),
            };
            return Err(
                diagnostic!("the label `{}` is not in `kinds`", clip(label.trim(), 24)).help(help)
            );
        };
        Ok(kind.to_string())
    }

    pub fn reads_labels(&self) -> bool {
        !self.kinds.is_empty() || self.columns.contains_key("kind")
    }

    /// The case of a line of JSON, which is the file's row `number`.
    pub fn case_of_line(&self, row: Map<String, Value>, number: usize) -> Result<Fields> {
        let (mut case, row) = (Value::Object(Map::new()), Value::Object(row));
        for (key, column) in
            self.mapping(|key| !row[key].is_null()).into_iter().filter(|_| !self.columns.is_empty())
        {
            let found = row.get(column).or_else(|| at_dotted(&row, column));
            let keys =
                || row.as_object().into_iter().flat_map(|keys| keys.keys().map(String::as_str));
            let value = found
                .ok_or_else(|| diagnostic!("this row has no `{column}`").suggest(column, keys()))?;
            let value = match value {
                Value::Number(_) | Value::Bool(_) if NAMES.contains(&key) => {
                    value.to_string().into()
                }
                Value::String(_) if key == "documents" => vec![value.clone()].into(),
                value => value.clone(),
            };
            let place = key.split('.').try_fold(&mut case, |place, key| {
                (place.is_null() || place.is_object()).then(|| &mut place[key])
            });
            *place.ok_or_else(|| diagnostic!("`{key}` is also set by another column"))? = value;
        }
        let mut case = if self.columns.is_empty() { row } else { case };
        if let Some(label) = case.get_mut("kind").filter(|_| self.reads_labels()) {
            *label = self.kind_of(&to_text(label))?.into();
        }
        let fields =
            serde_json::from_value(case).map_err(|error| self.explain(json::explain(&error)))?;
        Ok(self.complete(fields, number))
    }

    /// Points a user with a data set to `columns`.
    pub fn explain(&self, error: Diagnostic) -> Diagnostic {
        let is_foreign = ["`text`", "`label`"].iter().any(|name| error.message().contains(name));
        match self.columns.is_empty() && is_foreign {
            true => error.help(self.how_to_map()),
            false => error,
        }
    }

    pub fn how_to_map(&self) -> String {
        declare(&self.name, "columns = { prompt = \"text\", kind = \"label\" }")
    }

    pub fn complete(&self, mut fields: Fields, number: usize) -> Fields {
        fields.kind = fields.kind.or(self.kind);
        // Each file of a data set may count from 0.
        let counts = !self.columns.is_empty() && !self.columns.contains_key("id");
        let names =
            [&mut fields.id, &mut fields.pair, &mut fields.variant_of].into_iter().flatten();
        for name in names.filter(|name| counts && name.bytes().all(|it| it.is_ascii_digit())) {
            *name = Label::lossy(&format!("{}{name}", self.prefix()));
        }
        if self.numbers_rows {
            fields.id.get_or_insert_with(|| Label::lossy(&format!("{}{number}", self.prefix())));
        }
        fields
    }

    /// "data-test-" for `data/test.csv`.
    pub fn prefix(&self) -> String {
        let stem = self.name.rsplit_once('.').map_or(&*self.name, |(stem, _)| stem);
        let mut parts: Vec<_> =
            stem.rsplit('/').filter(|part| !["", ".", ".."].contains(part)).take(2).collect();
        parts.truncate(if stem.starts_with('/') { 1 } else { 2 });
        parts.into_iter().rev().map(|part| format!("{part}-")).collect()
    }
}
