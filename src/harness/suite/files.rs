//! The suite's `[files]`: what a case file cannot say about itself.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::case_file::{CaseFile, LargeFile, decode};
use super::dataset::Dataset;
use super::decimal::Decimal;
use super::{Inputs, Keys};
use crate::base::{Result, Section, Source};
use crate::harness::holdout::{self, Access};
use crate::model::{Fields, Kind, Role, Split};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileKeys {
    /// A label of the WHATWG Encoding Standard, such as `windows-1252`. A byte-order mark wins.
    #[serde(default, deserialize_with = "encoding")]
    #[schemars(with = "Option<String>")]
    encoding: Option<&'static Encoding>,
    /// What stands before the fraction of a number in a CSV cell.
    decimal: Option<Decimal>,
    /// For each key of a case, the column that holds it. Other columns are then ignored.
    #[serde(default)]
    columns: BTreeMap<String, String>,
    /// What each label means.
    #[serde(default)]
    kinds: BTreeMap<String, Kind>,
    /// That of every row, in a file with no labels.
    kind: Option<Kind>,
}

fn encoding<'de, D: Deserializer<'de>>(input: D) -> Result<Option<&'static Encoding>, D::Error> {
    let label = String::deserialize(input)?;
    Encoding::for_label_no_replacement(label.as_bytes()).map(Some).ok_or_else(|| {
        let help = "use a label such as `windows-1252`, `iso-8859-2`, `macintosh` or `shift_jis`";
        de::Error::custom(diagnostic!("unknown encoding `{label}`").help(help))
    })
}

/// The declarations, by the name under which each file is listed.
#[derive(Default)]
pub struct Files {
    declared: BTreeMap<String, FileKeys>,
    /// Rows with no id are numbered in every file, and not only in one with `columns`.
    numbers_rows: bool,
}

impl Files {
    /// `lists` are the suite's `cases` and `holdout`.
    pub fn read(
        table: Option<Section>,
        lists: &[Option<Section>],
        numbers_rows: bool,
    ) -> Result<Self> {
        let mut files = Self { numbers_rows, ..Self::default() };
        let Some(table) = table else { return Ok(files) };
        let mut listed = Vec::new();
        for list in lists.iter().flatten() {
            listed.extend(list.to::<Vec<String>>()?);
        }
        let listed = || listed.iter().map(|name| unsealed(name));
        // An overlay may list other files than those that the suite declared.
        let overlaid = lists.iter().flatten().any(|list| !Arc::ptr_eq(&list.source, &table.source));
        for name in table.value().as_object().into_iter().flat_map(|names| names.keys()) {
            if !overlaid && !listed().any(|listed| listed == unsealed(name)) {
                let error = diagnostic!("`{name}` is not in `cases` or `holdout`");
                let tables: Vec<String> = listed().map(heading).collect();
                let error = error.suggest(&heading(name), tables.iter().map(String::as_str));
                return Err(table.locate_key(name, error));
            }
        }
        for (name, keys) in table.to::<BTreeMap<String, FileKeys>>()? {
            for key in keys.columns.keys().map(|key| key.split('.').next().unwrap_or(key)) {
                if !Fields::NAMES.contains(&key) {
                    let help =
                        "the case's key comes first, and then its column: `prompt = \"text\"`";
                    let error = diagnostic!("`{key}` is not a key of a case").help(help);
                    return Err(table.location_at(&[&name, "columns"]).locate(error));
                }
            }
            files.declared.insert(unsealed(&name).to_owned(), keys);
        }
        Ok(files)
    }

    /// The open file that the suite lists as `name`, which has been read whole.
    pub fn open(&self, name: &str, path: &Path, bytes: Vec<u8>) -> Result<CaseFile> {
        let decoded = decode(name, self.encoding(name), path, bytes)?;
        Ok(self.file(name, decoded, None))
    }

    /// The same for a held-out file; `None` if it is not to be read.
    pub fn open_held(
        &self,
        name: &str,
        path: &Path,
        bytes: Vec<u8>,
        access: &Access,
    ) -> Result<Option<CaseFile>> {
        let source =
            access.open(path, bytes, |plain| decode(name, self.encoding(name), path, plain))?;
        Ok(source.map(|source| self.file(name, source, None)))
    }

    /// A file that is read a piece at a time; `None` if it must be read whole.
    fn open_large(&self, name: &str, path: &Path, split: Split) -> Result<Option<CaseFile>> {
        let large = LargeFile::open(name, path, self.encoding(name), split == Split::Holdout)?;
        Ok(large.map(|(start, large)| self.file(name, start, Some(large))))
    }

    fn encoding(&self, name: &str) -> &'static Encoding {
        self.keys(name).encoding.unwrap_or(UTF_8)
    }

    fn keys(&self, name: &str) -> FileKeys {
        self.declared.get(unsealed(name)).cloned().unwrap_or_default()
    }

    fn file(&self, name: &str, source: Source, large: Option<LargeFile>) -> CaseFile {
        let FileKeys { decimal, columns, kinds, kind, .. } = self.keys(name);
        let numbers_rows =
            self.numbers_rows || !columns.is_empty() || !kinds.is_empty() || kind.is_some();
        let dataset =
            Dataset { name: unsealed(name).to_owned(), columns, kinds, kind, numbers_rows };
        CaseFile { source: source.into(), large, decimal, dataset }
    }
}

/// Sealing adds an ending to a file's name, and its declaration still holds.
fn unsealed(name: &str) -> &str {
    name.strip_suffix(holdout::SEALED).and_then(|name| name.strip_suffix('.')).unwrap_or(name)
}

pub(super) fn heading(name: &str) -> String {
    format!("[files.{}]", serde_json::Value::from(unsealed(name)))
}

/// Help that says what to write in the suite.
pub fn declare(name: &str, line: &str) -> String {
    format!("write `{line}` under `{}` in the suite", heading(name))
}

/// Each file of cases; `None` for a held-out one that is not to be read.
pub(super) fn open_all(
    keys: &Keys,
    (has_rule, numbers_rows): (bool, bool),
    inputs: &mut Inputs,
    access: &Access,
) -> Result<Vec<(Split, Option<CaseFile>)>> {
    let open = if has_rule { keys.cases.section() } else { Some(keys.cases.required()?) };
    let lists = [open.cloned(), keys.holdout.section().cloned()];
    let declared = Files::read(keys.files.section().cloned(), &lists, numbers_rows)?;
    let roles = [(Split::Open, Role::Cases), (Split::Holdout, Role::Holdout)];
    let mut files = Vec::new();
    for ((split, role), list) in roles.into_iter().zip(lists) {
        let Some(list) = list else { continue };
        for written in list.to::<Vec<String>>()? {
            if !(access.skip && split == Split::Holdout)
                && let Some(large) =
                    declared.open_large(&written, &list.resolve(&written), split)?
            {
                inputs.add(role, &list, &written)?;
                files.push((split, Some(large)));
                continue;
            }
            let open = |path: &Path, bytes: Vec<u8>| match split {
                Split::Open => declared.open(&written, path, bytes).map(Some),
                Split::Holdout => declared.open_held(&written, path, bytes, access),
            };
            files.push((split, inputs.read(role, &list, &written, open)?.0));
        }
    }
    if files.is_empty() && !has_rule {
        return Err(keys.cases.locate(diagnostic!("the suite has no cases")));
    }
    Ok(files)
}
