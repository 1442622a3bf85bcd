//! A tool as a target describes it, and the check of arguments against its schema.

use jsonschema::Validator;
use jsonschema::error::ValidationErrorKind;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::json::{fields_of, list_of, str_of};
use crate::base::text;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    #[serde(default)]
    pub description: Option<String>,
    /// A JSON Schema for the arguments.
    #[serde(default)]
    pub parameters: Option<Value>,
}

impl Tool {
    /// The schema of the argument at `path`, where it is spelt out in `properties`.
    pub fn argument(&self, path: &[&str]) -> Option<&Value> {
        let root = self.parameters.as_ref()?;
        path.iter().try_fold(root, |schema, name| {
            let schema = schema.get("properties")?.get(name)?;
            match schema.get("$ref").and_then(Value::as_str) {
                Some(reference) => root.pointer(reference.strip_prefix('#')?),
                None => Some(schema),
            }
        })
    }

    pub fn argument_names(&self) -> impl Iterator<Item = &str> {
        self.names_in(&[])
    }

    /// The keys that the schema gives the argument at `path`.
    pub fn names_in(&self, path: &[&str]) -> impl Iterator<Item = &str> + use<'_> {
        let schema = self.argument(path).into_iter();
        schema.flat_map(|schema| fields_of(&schema["properties"])).map(|(name, _)| name)
    }

    pub fn required_names(&self) -> impl Iterator<Item = &str> {
        self.parameters
            .iter()
            .flat_map(|schema| list_of(&schema["required"]))
            .filter_map(Value::as_str)
    }

    /// The JSON types that the schema allows the argument at `path`; empty if it does not say.
    pub fn argument_types(&self, path: &[&str]) -> Vec<&str> {
        fn types(schema: &Value) -> Vec<&str> {
            let list = |key| schema.get(key).and_then(Value::as_array).into_iter().flatten();
            let named =
                schema.get("type").into_iter().chain(list("type")).filter_map(Value::as_str);
            named.chain(list("anyOf").chain(list("oneOf")).flat_map(types)).collect()
        }
        self.argument(path).map(types).unwrap_or_default()
    }
}

/// A compiled JSON Schema. It checks formats, and never fetches a `$ref`.
#[derive(Debug)]
pub struct Schema(Validator);

impl Schema {
    pub fn compile(schema: &Value) -> Result<Self, String> {
        let options = jsonschema::options().should_validate_formats(true);
        options.build(schema).map(Self).map_err(|error| text::lower_first(&error.to_string()))
    }

    /// Whether `args` break the schema in more than a limit on a size, which may be the very rule.
    pub fn is_malformed(&self, args: &Value) -> bool {
        use ValidationErrorKind as Broken;
        self.0.iter_errors(args).any(|error| {
            !matches!(
                error.kind(),
                Broken::Minimum { .. }
                    | Broken::Maximum { .. }
                    | Broken::ExclusiveMinimum { .. }
                    | Broken::ExclusiveMaximum { .. }
                    | Broken::MaxLength { .. }
                    | Broken::MaxItems { .. }
            )
        })
    }

    /// What is wrong with `args`, without quoting any value.
    pub fn check(&self, args: &Value) -> Result<(), String> {
        let Err(error) = self.0.validate(args) else { return Ok(()) };
        let path = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
        let within =
            |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
        Err(match error.kind() {
            ValidationErrorKind::Required { property } => {
                format!("`{}` is required", within(str_of(property)))
            }
            ValidationErrorKind::AdditionalProperties { unexpected } if !unexpected.is_empty() => {
                format!("`{}` is not accepted", text::clip(&within(&unexpected[0]), 60))
            }
            _ if path.is_empty() => error.masked_with("the input").to_string(),
            _ => error.masked_with(format!("`{path}`")).to_string(),
        })
    }
}
