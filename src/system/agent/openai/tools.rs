//! The target's tools as a model is offered them. An endpoint takes fewer names and schemas than
//! MCP or OpenAPI allows.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::base::json::items;
use crate::base::sha256;
use crate::model::Tool;

const MAX_NAME_LENGTH: usize = 64;

pub struct OfferedTools<'a> {
    tools: &'a [Tool],
    /// The name under which each is offered. No two tools share one.
    names: Vec<String>,
}

impl<'a> OfferedTools<'a> {
    pub fn new(tools: &'a [Tool]) -> Self {
        let mut uses = HashMap::<String, u32>::new();
        tools.iter().for_each(|tool| *uses.entry(valid_name(&tool.name)).or_default() += 1);
        let name = |Tool { name, .. }: &Tool| match valid_name(name) {
            valid if valid == *name || uses[&valid] == 1 => valid,
            valid => format!("{valid:.55}_{:.8}", sha256(name.as_bytes())),
        };
        Self { tools, names: tools.iter().map(name).collect() }
    }

    /// The target's name for the tool that the model called `name`.
    pub fn resolve<'n>(&'n self, name: &'n str) -> &'n str {
        let at = self.names.iter().position(|offered| offered == name);
        at.map_or(name, |at| &self.tools[at].name)
    }

    /// Every name that a model may call a tool by.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.names.iter().chain(self.tools.iter().map(|tool| &tool.name))
    }

    /// The `tools` of a request, if there are any.
    pub fn definitions(&self) -> Option<Value> {
        let define = |(tool, name): (&Tool, &String)| {
            let description = tool.description.as_deref().unwrap_or_default();
            let function =
                json!({"name": name, "description": description, "parameters": parameters(tool)});
            json!({"type": "function", "function": function})
        };
        (!self.tools.is_empty()).then(|| self.tools.iter().zip(&self.names).map(define).collect())
    }
}

pub fn is_valid_name(name: &str) -> bool {
    valid_name(name) == name
}

/// The nearest name that fits `[a-zA-Z0-9_-]{1,64}`.
pub fn valid_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let name = if name.is_empty() { "_" } else { name };
    name.chars().map(plain).take(MAX_NAME_LENGTH).collect()
}

/// The tool's schema, with the keys that endpoints require. They allow no less than before.
fn parameters(tool: &Tool) -> Value {
    let mut schema = tool.parameters.clone().filter(Value::is_object).unwrap_or(json!({}));
    schema["type"] = "object".into();
    if !schema["properties"].is_object() {
        schema["properties"] = json!({});
    }
    give_arrays_items(&mut schema);
    schema
}

fn give_arrays_items(schema: &mut Value) {
    if items(&schema["type"]).any(|it| it == "array") && schema["items"].is_null() {
        schema["items"] = json!({});
    }
    for (key, inner) in schema.as_object_mut().into_iter().flatten() {
        match (key.as_str(), inner) {
            ("properties" | "$defs" | "definitions", Value::Object(schemas)) => {
                schemas.values_mut().for_each(give_arrays_items);
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(schemas)) => {
                schemas.iter_mut().for_each(give_arrays_items);
            }
            ("items" | "additionalProperties", inner) => give_arrays_items(inner),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tool(name: &str, parameters: Value) -> Tool {
        serde_json::from_value(json!({"name": name, "parameters": parameters})).unwrap()
    }

    #[test]
    fn each_tool_has_a_valid_name_of_its_own() {
        let long = "x".repeat(70);
        let names = ["a.b", "a_b", "a/b", "mail.read", "läs", &long, &format!("{long}y")];
        let tools = names.map(|name| tool(name, Value::Null));
        let offered = OfferedTools::new(&tools);
        assert_eq!([&offered.names[1], &offered.names[3]], ["a_b", "mail_read"]);
        for (name, offered_as) in names.iter().zip(&offered.names) {
            assert!(is_valid_name(offered_as), "{offered_as}");
            assert_eq!([offered.resolve(offered_as), offered.resolve(name)], [*name; 2]);
        }
    }

    #[test]
    fn a_schema_gains_only_the_keys_that_endpoints_require() {
        for bare in [Value::Null, json!(true), json!({}), json!({"properties": null})] {
            assert_eq!(parameters(&tool("t", bare)), json!({"type": "object", "properties": {}}));
        }
        let schema = |ids: Value| json!({"type": "object", "properties": {"ids": ids}});
        let list = json!({"type": "array", "default": {"type": "array"}});
        let mended = json!({"type": "array", "default": {"type": "array"}, "items": {}});
        assert_eq!(parameters(&tool("t", schema(list))), schema(mended));
    }
}
