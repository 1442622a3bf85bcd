//! Values as they go on the wire: in a query, a form, a multipart body, JSON or plain text.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::base::json::{compact, to_text};
use crate::transport::Fault;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn percent_encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).collect()
}

/// How a body is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Json,
    Form,
    Multipart,
    Text,
}

/// How one argument is written in a query or a form. Without one, a list repeats its name, and a
/// table goes as JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Style {
    /// `ids=1,2`
    Comma,
    /// `ids=1%202`
    Space,
    /// `ids=1%7C2`
    Pipe,
    /// `filter[owner]=ann`
    Deep,
    /// `owner=ann`, without the argument's own name
    Flat,
    /// `ids=[1,2]`
    Json,
    /// A file with the text as its content, in a multipart body
    File,
}

/// By the argument's name.
pub type Styles = BTreeMap<String, Style>;

/// A body that is ready to be sent.
#[derive(Debug, Clone)]
pub struct Payload {
    pub(super) media_type: String,
    /// No header may replace the media type, since it names the boundary.
    pub(super) is_multipart: bool,
    pub(super) bytes: Vec<u8>,
}

impl Payload {
    fn new(media_type: &str, text: String) -> Self {
        Self { media_type: media_type.into(), is_multipart: false, bytes: text.into() }
    }

    pub fn json(value: &Value) -> Self {
        Self::new("application/json", compact(value))
    }
}

/// A JSON file, as the one field of a form.
pub struct Upload<'a> {
    pub field: &'a str,
    pub name: &'a str,
    pub json: &'a str,
}

impl Upload<'_> {
    pub fn payload(&self) -> Result<Payload, Fault> {
        let file = json!({"filename": self.name, "content": self.json, "type": "application/json"});
        Encoding::Multipart.write(&json!({self.field: file}), &Styles::new())
    }
}

impl Encoding {
    pub fn write(self, body: &Value, styles: &Styles) -> Result<Payload, Fault> {
        match (self, body) {
            (Self::Json, _) => Ok(Payload::json(body)),
            (Self::Text, _) => Ok(Payload::new("text/plain; charset=utf-8", to_text(body).into())),
            (Self::Form, Value::Object(fields)) => {
                Ok(Payload::new("application/x-www-form-urlencoded", query(fields, styles)))
            }
            (Self::Multipart, Value::Object(fields)) => multipart(fields, styles),
            _ => Err(Fault::failed("values without names cannot go in a form")),
        }
    }
}

/// A name and its value, or the values that a separator joins.
struct Field<'a> {
    name: String,
    values: Vec<&'a Value>,
    style: Option<Style>,
}

impl Field<'_> {
    fn text(&self, encode: impl Fn(&str) -> String) -> String {
        let text = |value: &&Value| match self.style {
            Some(Style::Json) => encode(&value.to_string()),
            _ => encode(&to_text(value)),
        };
        let separator = match self.style {
            Some(Style::Space) => encode(" "),
            Some(Style::Pipe) => encode("|"),
            _ => ",".into(),
        };
        self.values.iter().map(text).collect::<Vec<_>>().join(&separator)
    }
}

fn fields_of<'a>(name: String, value: &'a Value, style: Option<Style>) -> Vec<Field<'a>> {
    let one = |name, values| vec![Field { name, values, style }];
    let inner =
        |key: &dyn std::fmt::Display, item| fields_of(format!("{name}[{key}]"), item, style);
    match (value, style) {
        (Value::Null, _) => Vec::new(),
        (Value::Array(items), Some(Style::Comma | Style::Space | Style::Pipe)) => {
            one(name, items.iter().filter(|item| !item.is_null()).collect())
        }
        (Value::Array(items), Some(Style::Deep)) => {
            items.iter().enumerate().flat_map(|(at, item)| inner(&at, item)).collect()
        }
        (Value::Object(entries), Some(Style::Deep)) => {
            entries.iter().flat_map(|(key, item)| inner(key, item)).collect()
        }
        (Value::Object(entries), Some(Style::Flat)) => {
            entries.iter().flat_map(|(key, item)| fields_of(key.clone(), item, None)).collect()
        }
        (Value::Array(items), None | Some(Style::Flat | Style::File)) => {
            let given = items.iter().filter(|item| !item.is_null());
            given.flat_map(|item| one(name.clone(), vec![item])).collect()
        }
        _ => one(name, vec![value]),
    }
}

fn fields<'a>(all: &'a Map<String, Value>, styles: &Styles) -> Vec<Field<'a>> {
    let style = |name| styles.get(name).copied();
    all.iter().flat_map(|(name, value)| fields_of(name.clone(), value, style(name))).collect()
}

/// The values as a query string, which is also what a form's body holds.
pub fn query(all: &Map<String, Value>, styles: &Styles) -> String {
    let pair = |field: &Field<'_>| {
        format!("{}={}", percent_encoded(&field.name), field.text(percent_encoded))
    };
    fields(all, styles).iter().map(pair).collect::<Vec<_>>().join("&")
}

fn multipart(all: &Map<String, Value>, styles: &Styles) -> Result<Payload, Fault> {
    // As browsers do, so that no name can end its quotes or its line.
    let quoted = |name: &str| name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A");
    let boundary = format!("evalctl-{:032x}", fastrand::u128(..));
    let mut text = String::new();
    for field in fields(all, styles) {
        let table = field.values.first().copied().unwrap_or(&Value::Null);
        let named_file = table["filename"].as_str().zip(table.get("content"));
        let (file, content) = match named_file.filter(|_| field.style != Some(Style::Json)) {
            Some((name, content)) => (Some(name), to_text(content).into_owned()),
            None => {
                let is_file = field.style == Some(Style::File);
                (is_file.then_some(&*field.name), field.text(str::to_owned))
            }
        };
        let name = quoted(&field.name);
        text += &format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        if let Some(file) = file {
            let kind = table["type"].as_str().unwrap_or("application/octet-stream");
            if kind.contains(char::is_control) {
                return Err(Fault::failed("a file's `type` cannot hold a control character"));
            }
            text += &format!("; filename=\"{}\"\r\nContent-Type: {kind}", quoted(file));
        } else if table.is_object() || field.style == Some(Style::Json) {
            text += "\r\nContent-Type: application/json";
        }
        text += &format!("\r\n\r\n{content}\r\n");
    }
    let media_type = format!("multipart/form-data; boundary={boundary}");
    Ok(Payload {
        media_type,
        is_multipart: true,
        bytes: format!("{text}--{boundary}--\r\n").into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_style_writes_what_its_name_says_and_text_stays_text() {
        let written = |style: Option<Style>, value: Value| {
            let styles = style.map(|style| ("a".to_owned(), style)).into_iter().collect();
            query(json!({"a": value}).as_object().unwrap(), &styles)
        };
        assert_eq!(written(None, json!([1, null, "x&y=z +"])), "a=1&a=x%26y%3Dz%20%2B");
        assert_eq!(written(None, json!({"k": 1})), "a=%7B%22k%22%3A1%7D");
        assert_eq!(written(Some(Style::Comma), json!([1, "2,3"])), "a=1,2%2C3");
        assert_eq!(written(Some(Style::Space), json!([1, 2])), "a=1%202");
        assert_eq!(written(Some(Style::Pipe), json!([1, 2])), "a=1%7C2");
        assert_eq!(written(Some(Style::Deep), json!({"k": [true]})), "a%5Bk%5D%5B0%5D=true");
        assert_eq!(written(Some(Style::Flat), json!({"k": [1, 2], "m": "n"})), "k=1&k=2&m=n");
        assert_eq!(written(Some(Style::Json), json!([1])), "a=%5B1%5D");
    }
}
