//! Strict JSON: no duplicate keys, which readers resolve differently, and bounded nesting.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::{Diagnostic, Result, Source};

/// Leaves room under serde_json's own limit of 128 for the journal to wrap a value.
const MAX_DEPTH: usize = 100;

/// A string, which is copied only if it has escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The depth inside a list or an object that stands at `depth`.
pub fn next_depth(depth: usize) -> Result<usize> {
    if depth >= MAX_DEPTH {
        bail!("values are nested more than {MAX_DEPTH} deep");
    }
    Ok(depth + 1)
}

pub fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, serde_json::Error> {
    parse_at(0, text)
}

/// Parses a value that will stand `depth` levels inside another.
pub fn parse_at<'a, T: Deserialize<'a>>(depth: usize, text: &'a str) -> serde_json::Result<T> {
    StrictCheck { depth }.deserialize(&mut serde_json::Deserializer::from_str(text))?;
    serde_json::from_str(text)
}

/// The list or table that ends a text, as in `data: {…}` or `Error: […]`.
pub fn at_end_of(text: &str) -> Option<Value> {
    parse(&text[text.find(['{', '['])?..]).ok()
}

/// Those of a list, or else the value itself.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter()
}

/// Its items; none if it is no list.
pub fn list_of(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Its keys and their values; none if it is no table.
pub fn fields_of(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().into_iter().flatten().map(|(key, value)| (&**key, value))
}

/// Empty if it is no string.
pub fn str_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A string as itself, and anything else as JSON.
pub fn to_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| compact(value).into(), Into::into)
}

/// As `Display` writes it, at a third of the cost.
pub fn compact(value: &Value) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// What a name such as `user.emails.0` leads to.
pub fn at_dotted<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    value.pointer(&format!("/{}", name.replace('.', "/")))
}

/// Hands `edit` each string at any depth, but no key.
pub fn edit_strings(value: &mut Value, edit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_strings(item, edit)),
        Value::Object(fields) => fields.values_mut().for_each(|item| edit_strings(item, edit)),
        _ => {}
    }
}

/// Whether it is a list or a table.
pub fn is_container(value: &Value) -> bool {
    value.is_array() || value.is_object()
}

/// Whether it is null, false, zero or empty.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_set) => !is_set,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

/// The fields of a table, or the items of a list with "" as their key.
pub fn children(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    fields_of(value).chain(list_of(value).map(|item| ("", item)))
}

/// Whether any of its [`children`] fits, at any depth.
pub fn has_field(value: &Value, fits: &dyn Fn(&str, &Value) -> bool) -> bool {
    children(value).any(|(key, inner)| fits(key, inner) || has_field(inner, fits))
}

/// Its texts, numbers and booleans, at any depth.
pub fn scalars(value: &Value) -> Vec<&Value> {
    fn collect<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
        match value {
            Value::Null => {}
            Value::Array(_) | Value::Object(_) => {
                children(value).for_each(|it| collect(it.1, found))
            }
            _ => found.push(value),
        }
    }
    let mut found = Vec::new();
    collect(value, &mut found);
    found
}

/// What is wrong, without serde_json's position.
pub fn explain(error: &serde_json::Error) -> Diagnostic {
    let text = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    let cause = Diagnostic::from_serde(text.strip_suffix(&position).unwrap_or(&text));
    if error.is_data() { cause } else { diagnostic!("invalid JSON: {}", cause.message) }
}

/// Compact JSON that means the same, with some characters of its strings written as escapes.
pub fn escaping(json: &str, needs_escape: impl Fn(char) -> bool) -> String {
    let escape = |c: char| match needs_escape(c) {
        true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        false => String::from(c),
    };
    json.chars().map(escape).collect()
}

impl Source {
    pub fn whole_json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        self.json(0..self.text.len())
    }

    /// Parses the part of the file at `span`.
    pub fn json<'a, T: Deserialize<'a>>(&'a self, span: Range<usize>) -> Result<T> {
        let text = &self.text[span.clone()];
        parse(text).map_err(|error| {
            let earlier = text.split_inclusive('\n').take(error.line().saturating_sub(1));
            let line = span.start + earlier.map(str::len).sum::<usize>();
            let end = (line + error.column()).min(span.end);
            let problem = explain(&error);
            // serde stops just after what it objects to, so that is the last mention before `end`.
            let before = self.text.get(line..end).unwrap_or_default();
            let mention = problem.message.split('`').nth(1).and_then(|word| before.rfind(word));
            let start = mention.map_or(end.saturating_sub(1).max(line), |at| line + at);
            self.locate(start..end, problem)
        })
    }
}

#[derive(Clone, Copy)]
struct StrictCheck {
    depth: usize,
}

impl StrictCheck {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        next_depth(self.depth).map(|depth| Self { depth }).map_err(E::custom)
    }
}

impl<'de> DeserializeSeed<'de> for StrictCheck {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<(), E> {
            Ok(())
        })*
    };
}

impl<'de> Visitor<'de> for StrictCheck {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_str(&str));
    accept!(visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let inner = self.inner()?;
        while items.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let inner = self.inner()?;
        let mut keys = Vec::with_capacity(8);
        while let Some(Text(key)) = entries.next_key()? {
            keys.push(key);
            entries.next_value_seed(inner)?;
        }
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(de::Error::custom(format!("duplicate key `{}`", pair[0]))),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    fn problem(text: &str) -> String {
        super::explain(&super::parse::<Value>(text).unwrap_err()).to_string()
    }

    #[test]
    fn duplicate_keys_are_refused_at_any_depth_and_in_any_spelling() {
        assert_eq!(problem(r#"{"a": [{"n": 9000, "\u006e": 90}]}"#), "duplicate key `n`");
    }

    #[test]
    fn nesting_is_bounded() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(super::parse::<Value>(&nested(100)).is_ok());
        assert_eq!(problem(&nested(101)), "values are nested more than 100 deep");
    }

    /// Hashes of cases rely on this, and a dependency could switch it off for the whole build.
    #[test]
    fn keys_are_written_in_order() {
        let value: Value = super::parse(r#"{"b":1,"a":2}"#).unwrap();
        assert_eq!(value.to_string(), r#"{"a":2,"b":1}"#);
    }
}
