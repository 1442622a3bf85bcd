//! TOML as JSON values that remember where they came from, so that parts of a file can be handed
//! to the code that owns them and errors still point at the user's line.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer};
use serde_json::{Map, Number, Value};
use serde_path_to_error::Segment;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::schema::schema_of;
use super::{Diagnostic, Location, Result, Source, json};

/// A value in a TOML file: the whole document, a table in it, or a single setting.
#[derive(Debug, Clone)]
pub struct Section {
    pub source: Arc<Source>,
    value: Value,
    spans: Spans,
}

/// Where a value stands, from its key on, and where its parts do, by key or index.
#[derive(Debug, Clone, Default)]
struct Spans {
    whole: Range<usize>,
    parts: BTreeMap<String, Spans>,
}

impl Section {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(Arc::new(Source::read(path)?))
    }

    pub fn parse(source: Arc<Source>) -> Result<Self> {
        let table = DeTable::parse(&source.text).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            let line = source.text.lines().nth(source.line_at(span.start) - 1).unwrap_or_default();
            let mut problem = Diagnostic::from_serde(error.message());
            if line.contains(['\u{a0}', '“', '”', '‘', '’']) {
                let help = "the line has a no-break space or a curly quote; type a plain one";
                problem = problem.help(help);
            }
            source.locate(span, problem)
        })?;
        let (value, spans) =
            convert(&source, Spanned::new(0..0, DeValue::Table(table.into_inner())), 0)?;
        Ok(Self { source, value, spans })
    }

    pub fn to<T: DeserializeOwned>(&self) -> Result<T> {
        serde_path_to_error::deserialize(&self.value).map_err(|error| self.locate_path(&error))
    }

    fn locate_path(&self, error: &serde_path_to_error::Error<serde_json::Error>) -> Diagnostic {
        let mut spans = &self.spans;
        for segment in error.path() {
            let part = match segment {
                Segment::Seq { index } => spans.parts.get(&index.to_string()),
                Segment::Map { key } | Segment::Enum { variant: key } => spans.parts.get(key),
                Segment::Unknown => None,
            };
            spans = part.unwrap_or(spans);
        }
        let problem = Diagnostic::from_serde(&error.inner().to_string());
        self.source.locate(spans.whole.clone(), problem)
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    /// Removes a key from this table and returns its value.
    pub fn take(&mut self, key: &str) -> Option<Self> {
        let value = self.value.as_object_mut()?.remove(key)?;
        let spans = self.spans.parts.remove(key).unwrap_or_default();
        Some(Self { source: self.source.clone(), value, spans })
    }

    /// Removes a key that must be there.
    pub fn require(&mut self, key: &str) -> Result<Self> {
        self.take(key).ok_or_else(|| self.locate(self.missing(key)))
    }

    pub(super) fn missing(&self, key: &str) -> Diagnostic {
        Diagnostic::new(match self.value {
            Value::Object(_) => format!("missing key `{key}`"),
            _ => format!("expected a table with the key `{key}`"),
        })
    }

    /// Refuses keys other than `known`.
    pub fn only_keys(&self, known: &[impl AsRef<str>]) -> Result<()> {
        let known = || known.iter().map(AsRef::as_ref);
        match self.spans.parts.keys().find(|key| !known().any(|known| known == *key)) {
            Some(key) => {
                let error = diagnostic!("unknown key `{key}`");
                Err(self.locate_key(key, error.suggest(key, known())))
            }
            None => Ok(()),
        }
    }

    /// Removes `format`, which must name the one version of the file's format so far.
    pub fn take_format(&mut self, required: bool) -> Result<()> {
        self.take_format_up_to(1, required).map(drop)
    }

    /// Removes `format`, and gives the version that it names.
    pub fn take_format_up_to(&mut self, latest: u64, required: bool) -> Result<Option<u64>> {
        let Some(format) = self.take("format") else {
            let help = format!("start with `format = {latest}`");
            let missing = diagnostic!("missing key `format`").help(help);
            return if required { Err(self.locate(missing)) } else { Ok(None) };
        };
        let version: u64 = format.to()?;
        let unknown = diagnostic!("format `{version}` is unknown to this evalctl").help(format!(
            "this release reads `format = {latest}`; a later format needs a later release"
        ));
        if (1..=latest).contains(&version) {
            Ok(Some(version))
        } else {
            Err(format.locate(unknown))
        }
    }

    /// The elements of the array at `key`, which is removed; none if the key is absent.
    pub fn take_items(&mut self, key: &str) -> Result<Vec<Self>> {
        self.take(key).map_or(Ok(Vec::new()), |list| list.into_items(key))
    }

    /// The elements of the array that stood at `key`.
    pub fn into_items(self, key: &str) -> Result<Vec<Self>> {
        let Self { source, value, mut spans } = self;
        let Value::Array(items) = value else {
            let error = diagnostic!("`{key}` must be a list");
            let error = error.help(format!("tables in it start `[[{key}]]`"));
            return Err(source.locate(spans.whole, error));
        };
        let section = |(index, value): (usize, Value)| {
            let spans = spans.parts.remove(&index.to_string()).unwrap_or_default();
            Self { source: source.clone(), value, spans }
        };
        Ok(items.into_iter().enumerate().map(section).collect())
    }

    /// Whether this is `false`, with which an overlay removes a table.
    pub fn is_false(&self) -> bool {
        self.value == Value::Bool(false)
    }

    /// Replaces each string below this value with what `edit` makes of it.
    pub fn edit_strings(&mut self, edit: &mut dyn FnMut(&str) -> Result<String>) -> Result<()> {
        let mut pending = vec![(&mut self.value, &self.spans)];
        while let Some((value, spans)) = pending.pop() {
            let part = |key: &str| spans.parts.get(key).unwrap_or(spans);
            match value {
                Value::String(text) => {
                    *text = edit(text)
                        .map_err(|error| self.source.locate(spans.whole.clone(), error))?;
                }
                Value::Array(items) => pending.extend(
                    items.iter_mut().enumerate().map(|(i, item)| (item, part(&i.to_string()))),
                ),
                Value::Object(table) => {
                    pending.extend(table.iter_mut().map(|(key, item)| (item, part(key))));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A path written in this file.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.source.folder().join(path)
    }

    pub fn location(&self) -> Location {
        Location { source: self.source.clone(), span: self.spans.whole.clone() }
    }

    /// The place of a key, or of this table if it lacks the key.
    pub fn location_of(&self, key: &str) -> Location {
        self.location_at(&[key])
    }

    /// Points `error` at a key, or at this table if it lacks the key.
    pub fn locate_key(&self, key: &str, error: Diagnostic) -> Diagnostic {
        self.location_at(&[key]).locate(error)
    }

    /// The place of a nested key, or of the nearest table above it that exists.
    pub fn location_at(&self, path: &[&str]) -> Location {
        let spans =
            path.iter().fold(&self.spans, |spans, key| spans.parts.get(*key).unwrap_or(spans));
        Location { source: self.source.clone(), span: spans.whole.clone() }
    }

    pub fn locate(&self, error: Diagnostic) -> Diagnostic {
        self.source.locate(self.spans.whole.clone(), error)
    }
}

fn convert(source: &Source, value: Spanned<DeValue<'_>>, depth: usize) -> Result<(Value, Spans)> {
    let mut spans = Spans { whole: value.span(), parts: BTreeMap::new() };
    let whole = value.span();
    let next_depth =
        || json::next_depth(depth).map_err(|error| source.locate(whole.clone(), error));
    let number = |number: Option<Number>| {
        let error = || source.locate(whole.clone(), diagnostic!("this number is out of range"));
        number.map(Value::Number).ok_or_else(error)
    };
    let value = match value.into_inner() {
        DeValue::String(text) => {
            with_plain_line_ends(source, whole.clone()).unwrap_or_else(|| text.into())
        }
        DeValue::Boolean(flag) => flag.into(),
        // JSON has no dates, so an unquoted one means its text.
        DeValue::Datetime(date) => date.to_string().into(),
        DeValue::Integer(n) => {
            number(i64::from_str_radix(n.as_str(), n.radix()).ok().map(Into::into))?
        }
        DeValue::Float(n) => number(n.as_str().parse().ok().and_then(Number::from_f64))?,
        DeValue::Array(items) => {
            let mut list = Vec::new();
            for (index, item) in items.into_iter().enumerate() {
                let (value, part) = convert(source, item, next_depth()?)?;
                spans.parts.insert(index.to_string(), part);
                list.push(value);
            }
            list.into()
        }
        DeValue::Table(table) => {
            let mut map = Map::new();
            for (key, item) in table {
                let (value, mut part) = convert(source, item, next_depth()?)?;
                part.whole.start = part.whole.start.min(key.span().start);
                spans.parts.insert(key.get_ref().to_string(), part);
                map.insert(key.into_inner().into_owned(), value);
            }
            map.into()
        }
    };
    Ok((value, spans))
}

/// The string at `span` if it runs over lines that an editor, or git, has ended with CRLF
/// throughout the file. An escaped `\r` is the user's own, and stays.
fn with_plain_line_ends(source: &Source, span: Range<usize>) -> Option<Value> {
    let written = source.text.get(span).filter(|written| written.contains("\r\n"))?;
    source.text.split_once('\n').filter(|(first, _)| first.ends_with('\r'))?;
    DeValue::parse(&written.replace("\r\n", "\n")).ok()?.get_ref().as_str().map(Value::from)
}

/// A length of time above zero, written like `"30s"` or `"1h 30m"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HumanDuration(pub Duration);

impl std::str::FromStr for HumanDuration {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self> {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
        match humantime::parse_duration(text) {
            Ok(length) if !length.is_zero() && length <= CENTURY => Ok(Self(length)),
            _ => Err(diagnostic!("`{text}` is not a length of time").help(
                "write a number above zero and a unit, such as `500ms`, `30s`, `5m` or `24h`",
            )),
        }
    }
}

impl<'de> Deserialize<'de> for HumanDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

schema_of!(HumanDuration as "Span", {"description": "A length of time, such as `30s` or `1h 30m`.", "type": "string"});

/// A length of time that may be zero.
#[derive(Debug, Clone, Copy)]
pub struct Pause(pub Duration);

impl<'de> Deserialize<'de> for Pause {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        if humantime::parse_duration(&text) == Ok(Duration::ZERO) {
            return Ok(Self(Duration::ZERO));
        }
        text.parse().map(|HumanDuration(length)| Self(length)).map_err(de::Error::custom)
    }
}

schema_of!(Pause, {"description": "A length of time, such as `500ms`, or `0s` for none.", "type": "string"});
