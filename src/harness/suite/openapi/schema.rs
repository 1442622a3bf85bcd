//! An OpenAPI schema as a JSON Schema that stands alone and that TOML can hold.

use crate::base::json::{fields_of, list_of, str_of};
use serde_json::{Map, Value, json};

/// A reference deeper than this, or after this many schemas, accepts anything.
const MAX_DEPTH: usize = 8;
const MAX_SCHEMAS: usize = 400;

const KEYWORDS: &[&str] = &[
    "type",
    "format",
    "description",
    "readOnly",
    "enum",
    "const",
    "required",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
];

/// What `value` refers to, within the document alone; null if that is elsewhere, or a loop.
pub fn resolve<'a>(document: &'a Value, mut value: &'a Value) -> &'a Value {
    for _ in 0..MAX_DEPTH {
        let Some(reference) = value["$ref"].as_str() else { return value };
        let found = reference.strip_prefix('#').and_then(|pointer| document.pointer(pointer));
        value = found.unwrap_or(&Value::Null);
    }
    &Value::Null
}

/// The schema of a request. `notes` is told if a part of it is in another file.
pub fn inline(document: &Value, schema: &Value, notes: &mut Vec<String>) -> Value {
    let mut inliner = Inliner { document, within: Vec::new(), left: MAX_SCHEMAS, unfound: None };
    let converted = inliner.convert(schema);
    notes
        .extend(inliner.unfound.map(|it| format!("`{it}` is not followed, and accepts anything.")));
    converted
}

/// Whether a converted schema names `kind` as a type of its value.
pub fn may_be(schema: &Value, kind: &str) -> bool {
    let mut branches = list_of(&schema["anyOf"]).chain(list_of(&schema["allOf"]));
    list_of(&schema["type"]).chain([&schema["type"]]).any(|it| it == kind)
        || (kind == "object" && schema.get("properties").is_some())
        || branches.any(|branch| may_be(branch, kind))
}

/// A converted schema and, at any depth, those of its `allOf`.
fn parts(schema: &Value) -> Vec<&Value> {
    list_of(&schema["allOf"]).flat_map(parts).chain([schema]).collect()
}

/// A `readOnly` property is required only in a response. It stays, for an attack to set.
fn excuse(schema: &mut Value, read_only: &[String]) {
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|name| !read_only.iter().any(|excused| name == excused));
    }
    for key in ["allOf", "anyOf"] {
        let branches = schema.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten();
        branches.for_each(|branch| excuse(branch, read_only));
    }
}

struct Inliner<'a> {
    document: &'a Value,
    within: Vec<&'a Value>,
    left: usize,
    /// A reference that leads out of the document, or nowhere.
    unfound: Option<&'a str>,
}

impl<'a> Inliner<'a> {
    fn convert(&mut self, written: &'a Value) -> Value {
        let schema = resolve(self.document, written);
        self.unfound = self.unfound.or(written["$ref"].as_str().filter(|_| schema.is_null()));
        let is_loop = self.within.iter().any(|outer| std::ptr::eq(*outer, schema));
        let keys = match schema {
            Value::Bool(_) => return schema.clone(),
            Value::Object(keys) if !is_loop && self.within.len() < MAX_DEPTH && self.left > 0 => {
                keys
            }
            _ if schema["readOnly"] == true => return json!({"readOnly": true}),
            _ => return json!({}),
        };
        self.left -= 1;
        self.within.push(schema);
        let mut converted = Map::new();
        for (key, value) in keys {
            let (key, value) = match (key.as_str(), value) {
                ("items" | "additionalProperties", _) => (&**key, self.convert(value)),
                ("properties", Value::Object(all)) => {
                    (&**key, all.iter().map(|(name, each)| (name, self.convert(each))).collect())
                }
                // With a branch cut short, `oneOf` could match twice and so refuse everything.
                ("allOf" | "anyOf" | "oneOf", Value::Array(all)) => (
                    if key == "allOf" { "allOf" } else { "anyOf" },
                    all.iter().map(|each| self.convert(each)).collect(),
                ),
                // A flag in OpenAPI's own dialect, where JSON Schema has a number or a list.
                ("required" | "exclusiveMinimum" | "exclusiveMaximum", Value::Bool(_)) => continue,
                (key, _) if KEYWORDS.contains(&key) && toml::Value::try_from(value).is_ok() => {
                    (key, value.clone())
                }
                _ => continue,
            };
            converted.insert(key.to_owned(), value);
        }
        self.within.pop();
        if let (Some(true), Some(kind)) = (schema["nullable"].as_bool(), schema["type"].as_str()) {
            converted.insert("type".into(), json!([kind, "null"]));
        }
        if written["readOnly"] == true {
            converted.insert("readOnly".into(), true.into());
        }
        // A file is its text, or a table with its `filename` and `content`.
        let has_bytes = str_of(&schema["contentMediaType"]) == "application/octet-stream";
        if schema["type"] == "file" || schema["format"] == "binary" || has_bytes {
            converted.insert("type".into(), json!(["string", "object"]));
            converted.insert("format".into(), "binary".into());
        }
        let mut converted = converted.into();
        let properties = parts(&converted).into_iter().flat_map(|it| fields_of(&it["properties"]));
        let read_only =
            properties.filter(|(_, it)| parts(it).iter().any(|it| it["readOnly"] == true));
        let read_only: Vec<_> = read_only.map(|(name, _)| name.to_owned()).collect();
        excuse(&mut converted, &read_only);
        converted
    }
}

/// A value of the schema's type, for a case that its author will edit.
pub fn sample(schema: &Value) -> Value {
    match (schema["enum"].get(0), schema["type"].as_str()) {
        (Some(first), _) => first.clone(),
        (_, Some("integer" | "number")) => json!(1),
        (_, Some("boolean")) => json!(false),
        (_, Some("array")) => json!([]),
        (_, Some("object")) => json!({}),
        _ => json!("example"),
    }
}
