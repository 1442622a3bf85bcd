//! One operation of an OpenAPI document, as the table of a tool.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::schema::{inline, may_be, resolve};
use super::security::Security;
use super::wire::{self, Media};
use crate::base::json::{fields_of, list_of, str_of};
use crate::model::Schema;
use crate::transport::http::{HeaderName, Template};

const UNFIT_IN_A_PATH: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

#[derive(Clone, Copy)]
pub struct Operation<'a> {
    pub method: &'a str,
    pub path: &'a str,
    /// What all the methods of the path share.
    pub shared: &'a Value,
    pub own: &'a Value,
}

/// A tool's table, as it is put together.
#[derive(Default)]
pub struct Tool {
    /// In the order to write them.
    pub keys: Vec<(&'static str, Value)>,
    /// What the document asks for and the tool does not do.
    pub notes: Vec<String>,
    properties: Map<String, Value>,
    required: Vec<String>,
    query: Vec<String>,
    headers: Map<String, Value>,
    styles: Map<String, Value>,
}

impl Tool {
    fn add(&mut self, name: &str, schema: Value, required: bool) {
        self.properties.insert(name.to_owned(), schema);
        self.required.extend(required.then(|| name.to_owned()));
    }

    fn add_style(&mut self, name: &str, style: Result<Option<&str>, String>) {
        match style {
            Ok(style) => self.styles.extend(style.map(|style| (name.to_owned(), style.into()))),
            Err(style) => self.notes.push(format!("`{name}` is not written as {style}.")),
        }
    }

    fn add_parameter(&mut self, document: &Value, parameter: &Value) -> Result<(), String> {
        let (name, place) = (str_of(&parameter["name"]), str_of(&parameter["in"]));
        let in_content = fields_of(&parameter["content"]).find_map(|(_, it)| it.get("schema"));
        // Swagger 2 puts the type beside the name.
        let written = parameter.get("schema").or(in_content).unwrap_or(parameter);
        let schema = inline(document, written, &mut self.notes);
        let required = parameter["required"] == true || place == "path";
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        let unsent = match place {
            "header" if ["accept", "content-type"].contains(&&*name.to_lowercase()) => {
                return Ok(());
            }
            _ if self.properties.contains_key(name) => Some("another parameter has its name"),
            "header" if !required => Some("it is optional"),
            "header" if name.parse::<HeaderName>().is_err() || !name.chars().all(is_plain) => {
                Some("its name cannot stand in a placeholder")
            }
            "path" | "query" | "header" | "formData" => None,
            _ => Some("only a principal has cookies"),
        };
        if let Some(why) = unsent {
            self.notes.push(format!("The {place} parameter `{name}` is not sent: {why}."));
            return Ok(());
        }
        let is_simple = !may_be(&schema, "array") && !may_be(&schema, "object");
        match (place, str_of(&parameter["style"])) {
            ("path", style @ ("label" | "matrix")) => {
                return Err(format!("`{name}` has the style `{style}`"));
            }
            ("path" | "header", _) if !is_simple && in_content.is_none() => {
                self.notes.push(format!("Give `{name}` as text, with commas between its parts."));
                self.add(name, json!({"type": "string"}), required);
            }
            _ => self.add(name, schema.clone(), required),
        }
        match place {
            "header" => drop(self.headers.insert(name.into(), format!("{{args.{name}}}").into())),
            "path" => {}
            _ => {
                self.query.extend((place == "query").then(|| name.to_owned()));
                self.add_style(name, wire::parameter_style(document, parameter, &schema));
            }
        }
        Ok(())
    }

    /// Returns the `body` key, if the remaining arguments will not do.
    fn add_body(&mut self, document: &Value, media: &Media<'_>) -> Option<&'static str> {
        let schema = match media.encoding {
            "text" => json!({"type": "string"}),
            _ => inline(document, media.schema?, &mut self.notes),
        };
        if media.encoding != "json" {
            let parts = list_of(&schema["allOf"]).chain([&schema]);
            for (name, field) in parts.flat_map(|part| fields_of(&part["properties"])) {
                self.add_style(name, media.field_style(name, field));
            }
        }
        let mut fields: Vec<_> = fields_of(&schema["properties"]).collect();
        fields.retain(|(name, field)| {
            field["readOnly"] != true || !self.properties.contains_key(*name)
        });
        let is_flat = schema["properties"].is_object()
            && schema.get("allOf").is_none()
            && fields.iter().all(|(name, _)| !self.properties.contains_key(*name));
        if !is_flat {
            // A list, say, or fields whose names the path or the query has taken.
            self.add("body", schema, true);
            return Some("{args.body}");
        }
        for (name, field) in fields {
            self.add(
                name,
                field.clone(),
                list_of(&schema["required"]).any(|listed| listed == name),
            );
        }
        None
    }
}

impl<'a> Operation<'a> {
    /// A name that models' endpoints accept, short enough to take a suffix.
    pub fn name(&self) -> String {
        let made_up = || format!("{} {}", self.method, self.path);
        let name = self.own["operationId"].as_str().map_or_else(made_up, str::to_owned);
        let words = name.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
        let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
        if name.is_empty() { self.method.to_owned() } else { name.chars().take(58).collect() }
    }

    /// Its own, or else its path's.
    pub fn servers(&self) -> impl Iterator<Item = &'a Value> + use<'a> {
        let has_own = self.own["servers"].get(0).is_some();
        list_of(&if has_own { self.own } else { self.shared }["servers"])
    }

    /// Those of the path come first. The operation's own replace those that it shares.
    pub fn parameters(&self, document: &'a Value) -> Vec<&'a Value> {
        let listed = list_of(&self.own["parameters"]).chain(list_of(&self.shared["parameters"]));
        let mut all: Vec<&Value> = Vec::new();
        for parameter in listed.map(|parameter| resolve(document, parameter)) {
            if !all.iter().any(|it| it["name"] == parameter["name"] && it["in"] == parameter["in"])
            {
                all.push(parameter);
            }
        }
        all.sort_by_key(|parameter| parameter["in"] != "path");
        all
    }

    /// The tool, or why there can be none. `prefix` goes before its path.
    pub fn tool(
        &self,
        document: &'a Value,
        security: &Security<'a>,
        prefix: &str,
    ) -> Result<Tool, String> {
        if self.method == "trace" {
            return Err("evalctl does not send this method".into());
        }
        let mut tool = Tool { notes: Vec::from_iter(security.note(self)), ..Tool::default() };
        let parameters = self.parameters(document);
        for parameter in parameters.iter().filter(|it| it["in"] != "body" && !security.covers(it)) {
            parameter["name"].as_str().ok_or("a parameter is defined in another file")?;
            tool.add_parameter(document, parameter)?;
        }
        // A `#` tells two operations on one path apart, and is never sent.
        let written = format!("{prefix}{}", self.path.split('#').next().unwrap_or_default());
        let path = Template::scan(&written, |name| !name.is_empty());
        for name in path.placeholders() {
            if !tool.properties.contains_key(name) {
                tool.add(name, json!({"type": "string"}), true);
            }
        }
        let path = path.rewritten(|text| utf8_percent_encode(text, UNFIT_IN_A_PATH).to_string());

        let is_read = ["get", "head"].contains(&self.method);
        let mut media = Media::of(document, self.own, &parameters)?;
        if media.take_if(|_| is_read).is_some() {
            tool.notes.push("Its body is not sent, since the method has none.".into());
        }
        let body = media.as_ref().and_then(|media| tool.add_body(document, media));
        if let Some(kind) = media.as_ref().and_then(Media::header) {
            tool.headers.insert("Content-Type".into(), Template::escaped(kind).into());
        }
        tool.notes.extend(media.as_ref().and_then(Media::note));

        let schema =
            json!({"type": "object", "properties": tool.properties, "required": tool.required});
        let is_valid = Schema::compile(&schema).is_ok();
        if !is_valid {
            tool.notes.push("It has no `parameters`: the document's are no valid schema.".into());
        }
        let description = self.own["summary"].as_str().or(self.own["description"].as_str());
        let keys = [
            ("description", json!(description)),
            ("method", self.method.to_uppercase().into()),
            ("path", path.into()),
            ("query", json!((!is_read).then_some(&tool.query))),
            ("headers", json!(tool.headers)),
            ("encoding", json!(media.map(|media| media.encoding).filter(|it| *it != "json"))),
            ("style", json!(tool.styles)),
            ("body", json!(body)),
            ("parameters", json!(is_valid.then_some(schema))),
        ];
        let empty = [Value::Null, json!([]), json!({})];
        tool.keys = keys.into_iter().filter(|(_, value)| !empty.contains(value)).collect();
        Ok(tool)
    }
}
