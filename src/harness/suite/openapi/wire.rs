//! How an OpenAPI document wants values written: media types and styles.

use serde_json::Value;

use super::schema::{may_be, resolve};
use crate::base::json::{fields_of, list_of, str_of};

const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";

/// A value of a tool's `style`, if one is needed; or else the form that evalctl cannot write.
type Style = Result<Option<&'static str>, String>;

/// The one of an operation's media types that its tool sends.
pub struct Media<'a> {
    kind: &'a str,
    /// The tool's `encoding`.
    pub encoding: &'static str,
    /// `None` where the fields are parameters, as in a Swagger 2 form.
    pub schema: Option<&'a Value>,
    /// How each field is written.
    fields: &'a Value,
}

/// The encoding for a media type, after its place in the order of choice.
fn encoding_of(kind: &str) -> Option<(u8, &'static str)> {
    match &*kind.split(';').next().unwrap_or(kind).trim().to_lowercase() {
        "application/json" | "*/*" | "application/*" => Some((0, "json")),
        kind if kind.ends_with("+json") || kind.ends_with("/json") => Some((1, "json")),
        FORM => Some((2, "form")),
        MULTIPART => Some((3, "multipart")),
        kind if kind.starts_with("multipart/") || kind.contains(char::is_control) => None,
        _ => Some((4, "text")),
    }
}

fn is_file(schema: &Value) -> bool {
    let inner =
        list_of(&schema["anyOf"]).chain(list_of(&schema["allOf"])).chain(schema.get("items"));
    schema["format"] == "binary" || inner.into_iter().any(is_file)
}

impl<'a> Media<'a> {
    /// `None` if the operation has no body. An error says why its body cannot be sent.
    pub fn of(
        document: &'a Value,
        operation: &'a Value,
        parameters: &[&'a Value],
    ) -> Result<Option<Self>, String> {
        let media = |kind, schema, fields| {
            encoding_of(kind)
                .map(|(order, encoding)| (order, Self { kind, encoding, schema, fields }))
        };
        let consumed =
            || list_of(operation.get("consumes").unwrap_or(&document["consumes"])).map(str_of);
        let mut fields = parameters.iter().filter(|it| it["in"] == "formData").peekable();
        let offered: Vec<_> = if let Some(body) = operation.get("requestBody") {
            let content = resolve(document, body).get("content");
            let all = fields_of(content.ok_or("its body is defined in another file")?);
            all.map(|(kind, it)| media(kind, Some(&it["schema"]), &it["encoding"])).collect()
        } else if let Some(body) = parameters.iter().find(|it| it["in"] == "body") {
            let usual = consumed().next().is_none().then_some("application/json");
            consumed()
                .chain(usual)
                .map(|kind| media(kind, Some(&body["schema"]), &Value::Null))
                .collect()
        } else if fields.peek().is_some() {
            let is_multipart = fields.any(|field| field["type"] == "file")
                || (consumed().any(|kind| kind == MULTIPART)
                    && consumed().all(|kind| kind != FORM));
            vec![media(if is_multipart { MULTIPART } else { FORM }, None, &Value::Null)]
        } else {
            Vec::new()
        };
        if offered.is_empty() {
            return Ok(None);
        }
        let best = offered.into_iter().flatten().min_by_key(|(order, _)| *order);
        Ok(Some(best.ok_or("evalctl cannot write its body's media type")?.1))
    }

    /// The `Content-Type`, if the encoding's own will not do.
    pub fn header(&self) -> Option<&str> {
        let is_usual = self.kind == "application/json" || self.kind.contains('*');
        (!is_usual && ["json", "text"].contains(&self.encoding)).then_some(self.kind)
    }

    pub fn note(&self) -> Option<String> {
        (self.encoding == "text" && !self.kind.starts_with("text/plain"))
            .then(|| format!("`body` is sent as the text that it is: write it as {}.", self.kind))
    }

    pub fn field_style(&self, name: &str, schema: &Value) -> Style {
        let written = &self.fields[name];
        match self.encoding {
            "multipart" if is_file(schema) => Ok(Some("file")),
            _ if written.get("style").or(written.get("explode")).is_some() => {
                style(written, schema)
            }
            _ if str_of(&written["contentType"]).contains("json") => Ok(Some("json")),
            _ => Ok(None),
        }
    }
}

/// For a parameter in the query, or in a Swagger 2 form.
pub fn parameter_style(document: &Value, parameter: &Value, schema: &Value) -> Style {
    if fields_of(&parameter["content"]).any(|(kind, _)| kind.contains("json")) {
        return Ok(Some("json"));
    }
    if document.get("swagger").is_none() {
        return style(parameter, schema);
    }
    match (str_of(&parameter["type"]), parameter["collectionFormat"].as_str().unwrap_or("csv")) {
        ("file", _) => Ok(Some("file")),
        ("array", "csv") => Ok(Some("comma")),
        ("array", "ssv") => Ok(Some("space")),
        ("array", "pipes") => Ok(Some("pipe")),
        ("array", "tsv") => Err("values with tabs between them".into()),
        _ => Ok(None),
    }
}

fn style(written: &Value, schema: &Value) -> Style {
    let style = written["style"].as_str().unwrap_or("form");
    let explodes = written["explode"].as_bool().unwrap_or(style == "form");
    let (is_list, is_table) = (may_be(schema, "array"), may_be(schema, "object"));
    match (style, explodes) {
        ("deepObject", _) => Ok(Some("deep")),
        ("form", true) if is_table => Ok(Some("flat")),
        _ if is_table => Err(format!("a table in the style `{style}`, but as JSON")),
        _ if explodes || !is_list => Ok(None),
        ("spaceDelimited", _) => Ok(Some("space")),
        ("pipeDelimited", _) => Ok(Some("pipe")),
        _ => Ok(Some("comma")),
    }
}
