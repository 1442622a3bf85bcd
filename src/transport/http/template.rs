//! `{name}` and `{name.key}` in the parts of a request. What is filled in is never read again, so
//! a case's own braces stay as they are.

use std::fmt::Display;

use serde_json::Value;

use crate::base::Result;
use crate::base::json::{fields_of, list_of, to_text};
use crate::base::text::{nearest, quoted};
use crate::transport::Fault;

/// The placeholders that stand for the braces themselves.
const BRACES: [(&str, &str); 2] = [("lbrace", "{"), ("rbrace", "}")];

#[derive(Debug, Clone)]
pub struct Template(Vec<Segment>);

#[derive(Debug, Clone)]
enum Segment {
    Text(String),
    Placeholder(String),
}

/// `args`, of `args.order.id`.
pub fn root(placeholder: &str) -> &str {
    placeholder.split('.').next().unwrap_or(placeholder)
}

/// Whatever lies below null is null: nobody is signed in, or there is no earlier turn.
fn find<'a>(values: &'a Value, placeholder: &str) -> Result<&'a Value, Fault> {
    let start = &values[root(placeholder)];
    let found = placeholder.split('.').skip(1).try_fold(start, |value, key| match value {
        Value::Null => Some(value),
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        _ => value.get(key),
    });
    found.ok_or_else(|| Fault::failed(format!("there is no value for `{{{placeholder}}}`")))
}

/// The first part of `value`, which goes by `name`, that none of the placeholders carries.
pub fn left_out(placeholders: &[&str], name: &str, value: &Value) -> Option<String> {
    if value.is_null() || placeholders.contains(&name) {
        return None;
    }
    let is_inside = |it: &&str| it.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
    if !placeholders.iter().any(is_inside) {
        return Some(name.into());
    }
    let part = |key: &dyn Display, part| left_out(placeholders, &format!("{name}.{key}"), part);
    let in_fields = fields_of(value).find_map(|(key, field)| part(&key, field));
    in_fields.or_else(|| list_of(value).enumerate().find_map(|(at, item)| part(&at, item)))
}

impl Template {
    /// Takes as a placeholder whatever stands in braces and `is_placeholder` accepts.
    pub fn scan(text: &str, is_placeholder: impl Fn(&str) -> bool) -> Self {
        let mut chunks = text.split('{');
        let mut segments = vec![Segment::Text(chunks.next().unwrap_or_default().to_owned())];
        for chunk in chunks {
            match chunk.split_once('}').filter(|(placeholder, _)| is_placeholder(placeholder)) {
                Some((placeholder, rest)) => {
                    segments.push(Segment::Placeholder(placeholder.into()));
                    segments.push(Segment::Text(rest.into()));
                }
                None => segments.push(Segment::Text(format!("{{{chunk}"))),
            }
        }
        segments.retain(|segment| !matches!(segment, Segment::Text(text) if text.is_empty()));
        Self(segments)
    }

    /// Refuses a placeholder that starts with none of `names`.
    pub fn parse(text: &str, names: &[&str]) -> Result<Self> {
        let mut template = Self::scan(text, |placeholder| {
            placeholder.starts_with(|c: char| c.is_ascii_alphabetic())
                && placeholder.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
        });
        for segment in &mut template.0 {
            if let Segment::Placeholder(name) = segment
                && let Some((_, brace)) = BRACES.iter().find(|(word, _)| word == name)
            {
                *segment = Segment::Text((*brace).into());
            }
        }
        if let Some(name) = template.placeholders().map(root).find(|name| !names.contains(name)) {
            let error = diagnostic!("unknown placeholder `{name}`");
            let known = match nearest(name, names.iter().copied()) {
                Some(near) => format!("did you mean `{near}`? For"),
                None if names.is_empty() => "for".into(),
                None => format!("expected one of {}; for", quoted(names.iter().copied())),
            };
            return Err(error.help(format!("{known} a literal brace, write `{{lbrace}}{name}}}`")));
        }
        Ok(template)
    }

    /// What [`Self::parse`] reads as just this text.
    pub fn escaped(text: &str) -> String {
        text.replace('{', "{lbrace}")
    }

    /// As it would be written, with `edit` applied to the text between the placeholders.
    pub fn rewritten(&self, edit: impl Fn(&str) -> String) -> String {
        let segments = self.0.iter().map(|segment| match segment {
            Segment::Text(text) => edit(text),
            Segment::Placeholder(name) => format!("{{{name}}}"),
        });
        segments.collect()
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|segment| match segment {
            Segment::Placeholder(placeholder) => Some(placeholder.as_str()),
            Segment::Text(_) => None,
        })
    }

    /// Each placeholder, with the text that stands right before it.
    pub fn placeholders_after(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().enumerate().filter_map(|(at, segment)| match (segment, self.0[..at].last()) {
            (Segment::Placeholder(name), Some(Segment::Text(before))) => Some((&**before, &**name)),
            (Segment::Placeholder(name), _) => Some(("", name)),
            (Segment::Text(_), _) => None,
        })
    }

    pub fn uses(&self, name: &str) -> bool {
        self.placeholders().any(|placeholder| root(placeholder) == name)
    }

    /// Whether any placeholder has null for its value.
    pub fn lacks(&self, values: &Value) -> bool {
        self.placeholders().any(|placeholder| find(values, placeholder) == Ok(&Value::Null))
    }

    pub fn fill_with(
        &self,
        mut text_of: impl FnMut(&str) -> Result<String, Fault>,
    ) -> Result<String, Fault> {
        self.0.iter().try_fold(String::with_capacity(64), |filled, segment| match segment {
            Segment::Text(text) => Ok(filled + text),
            Segment::Placeholder(placeholder) => Ok(filled + &text_of(placeholder)?),
        })
    }

    pub fn fill(&self, values: &Value) -> Result<String, Fault> {
        self.fill_with(|placeholder| Ok(to_text(find(values, placeholder)?).into_owned()))
    }
}

/// A JSON body whose strings are templates. A string that is one placeholder takes the value's own type.
#[derive(Debug, Clone)]
pub enum Body {
    Fixed(Value),
    Text(Template),
    List(Vec<Self>),
    Table(Vec<(String, Self)>),
}

impl Body {
    pub fn parse(value: &Value, names: &[&str]) -> Result<Self> {
        let entry = |(key, item): (&String, _)| Ok((key.clone(), Self::parse(item, names)?));
        Ok(match value {
            Value::String(text) => Self::Text(Template::parse(text, names)?),
            Value::Array(items) => Self::List(
                items.iter().map(|item| Self::parse(item, names)).collect::<Result<_>>()?,
            ),
            Value::Object(entries) => {
                Self::Table(entries.iter().map(entry).collect::<Result<_>>()?)
            }
            other => Self::Fixed(other.clone()),
        })
    }

    pub fn placeholders(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        match self {
            Self::Fixed(_) => Box::new(std::iter::empty()),
            Self::Text(template) => Box::new(template.placeholders()),
            Self::List(items) => Box::new(items.iter().flat_map(Self::placeholders)),
            Self::Table(entries) => Box::new(entries.iter().flat_map(|it| it.1.placeholders())),
        }
    }

    pub fn uses(&self, name: &str) -> bool {
        self.placeholders().any(|placeholder| root(placeholder) == name)
    }

    pub fn fill(&self, values: &Value) -> Result<Value, Fault> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Text(template) => match &template.0[..] {
                [Segment::Placeholder(placeholder)] => find(values, placeholder).cloned(),
                _ => template.fill(values).map(Value::String),
            },
            Self::List(items) => items.iter().map(|item| item.fill(values)).collect(),
            Self::Table(entries) => {
                entries.iter().map(|(key, item)| Ok((key, item.fill(values)?))).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_keeps_its_type_alone_and_is_never_read_as_a_template() {
        let written = json!({"a": "{n}", "b": ["n={n} {\"x\": {s.text}}"], "c": "{none.id}"});
        let body = Body::parse(&written, &["n", "s", "none"]).unwrap();
        let filled = body.fill(&json!({"n": 5, "s": {"text": "{n}"}})).unwrap();
        assert_eq!(filled, json!({"a": 5, "b": ["n=5 {\"x\": {n}}"], "c": null}));
        assert!(body.fill(&json!({"n": 5, "s": {}})).unwrap_err().message.contains("{s.text}"));
    }

    #[test]
    fn braces_can_be_written_and_doubled_ones_still_hold_a_placeholder() {
        let fill =
            |text: &str| Template::parse(text, &["n"]).unwrap().fill(&json!({"n": 5})).unwrap();
        assert_eq!(fill("query{me{lbrace}name}} {lbrace}n{rbrace}"), "query{me{name}} {n}");
        assert_eq!(fill("{{n}}"), "{5}");
        assert_eq!(fill(&Template::escaped("{n}{lbrace}{x}")), "{n}{lbrace}{x}");
    }
}
