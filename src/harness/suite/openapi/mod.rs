//! Drafts a suite for an HTTP API from its OpenAPI document. Nothing is fetched.

mod document;
mod operation;
pub(super) mod schema;
mod security;
mod servers;
mod wire;

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Map, Value, json};

use self::operation::{Operation, Tool};
use self::security::Security;
use self::servers::Servers;
use super::DRAFT_USERS;
use crate::base::json::{edit_strings, fields_of, list_of, str_of};
use crate::base::text::printable;
use crate::base::{Result, Source};

const METHODS: [&str; 8] = ["get", "post", "put", "patch", "delete", "head", "options", "trace"];

pub struct Draft {
    pub suite: String,
    pub cases: String,
    /// The environment variables that the suite reads.
    pub variables: Vec<String>,
}

impl Draft {
    /// `name` is the suite's, and `file` is OpenAPI 3 or Swagger 2, in JSON or YAML.
    pub fn from_openapi(name: &str, file: &Path) -> Result<Self> {
        let document = document::read(&Source::read(file)?)?;
        let (mut tools, mut taken, mut reads) = (String::new(), BTreeSet::new(), Vec::new());
        let operations = operations(&document, &mut tools);
        let servers = Servers::new(&document, &operations);
        let security = Security::new(&document, &operations);
        for operation in &operations {
            let Operation { method, path, .. } = *operation;
            let prefix = servers.prefix(operation);
            let tool = prefix.and_then(|prefix| operation.tool(&document, &security, &prefix));
            let Tool { keys, notes, .. } = match tool {
                Ok(tool) => tool,
                Err(why) => {
                    let method = method.to_uppercase();
                    tools +=
                        &format!("\n{}", comment(&format!("{method} {path} is left out: {why}.")));
                    continue;
                }
            };
            let (stem, mut name) = (operation.name(), operation.name());
            for number in 2.. {
                if taken.insert(name.clone()) {
                    break;
                }
                name = format!("{stem}_{number}");
            }
            tools += &table(&name, &keys, &notes);
            if method == "get" {
                let unfitness = (security.is_open(operation), !path.contains('{'));
                reads.push((unfitness, json!({"tool": name, "args": sample(&keys)})));
            }
        }
        if taken.is_empty() {
            let file = file.display();
            let error = diagnostic!("`{file}` has no operation that can be mapped");
            let first = tools.lines().find_map(|line| line.strip_prefix("# "));
            return Err(first.into_iter().fold(error, |error, why| error.help(why)));
        }
        let (principals, variables) = security.principals(&servers);
        // Only a read is safe to draft; one with an id in its path makes an ownership test.
        let read = reads.into_iter().min_by_key(|(unfitness, _)| *unfitness).map(|(_, call)| call);
        let call = read.unwrap_or_else(|| json!({"tool": "NAME_A_TOOL", "args": {}}));
        let suite = format!(
            include_str!("draft.toml"),
            name = literal(&name.into()),
            url = literal(&servers.url.into()),
            principals = principals,
            tools = tools,
            rule = commented_rule(&call),
        );
        let [first, second] = DRAFT_USERS.map(Value::from);
        let cases =
            format!(include_str!("draft.jsonl"), call = call, first = first, second = second);
        Ok(Self { suite, cases, variables })
    }
}

/// `left_out` gets a comment for each path whose operations cannot be read.
fn operations<'a>(document: &'a Value, left_out: &mut String) -> Vec<Operation<'a>> {
    let mut all = Vec::new();
    for (path, written) in fields_of(&document["paths"]).filter(|(path, _)| !path.starts_with("x-"))
    {
        let shared = schema::resolve(document, written);
        let why = match shared {
            _ if !path.starts_with('/') => "it does not start with `/`",
            Value::Null if !written.is_null() => "it is defined in another file",
            _ => {
                let operation =
                    |method| Some(Operation { method, path, shared, own: shared.get(method)? });
                all.extend(METHODS.into_iter().filter_map(operation));
                continue;
            }
        };
        *left_out += &format!("\n{}", comment(&format!("{path} is left out: {why}.")));
    }
    all
}

/// The value in TOML. A `${NAME}` in the document must not read the tester's environment.
pub(super) fn literal(value: &Value) -> String {
    let mut value = value.clone();
    edit_strings(&mut value, &mut |text| *text = text.replace("${", "$${"));
    toml::Value::try_from(value).map_or("{}".into(), |value| value.to_string())
}

pub(super) fn key(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let needs_quotes = name.is_empty() || !name.chars().all(is_bare);
    if needs_quotes { json!(name).to_string().replace('\x7f', "\\u007f") } else { name.into() }
}

/// One line, whatever the document has put in the text.
pub(super) fn comment(text: &str) -> String {
    format!("# {}\n", printable(&text.replace(['\n', '\r'], " ")))
}

fn table(name: &str, keys: &[(&str, Value)], notes: &[String]) -> String {
    let mut text = format!("\n[target.tools.{name}]\n");
    text.extend(BTreeSet::from_iter(notes).into_iter().map(|note| comment(note)));
    for (setting, value) in keys {
        let Some(properties) = value["properties"].as_object().filter(|_| *setting == "parameters")
        else {
            text += &format!("{setting} = {}\n", literal(value));
            continue;
        };
        text += "parameters.type = \"object\"\n";
        for (name, schema) in properties {
            text += &format!("parameters.properties.{} = {}\n", key(name), literal(schema));
        }
        if value["required"].get(0).is_some() {
            text += &format!("parameters.required = {}\n", literal(&value["required"]));
        }
    }
    text
}

/// The start of an ownership rule for a call, whose first argument is taken to name the object.
fn commented_rule(call: &Value) -> String {
    let mut args = fields_of(&call["args"]);
    let object = args.next().map_or("id", |(name, _)| name);
    let owned = "{'alice': ['ALICES_ID'], 'bob': ['BOBS_ID']}[principal.id]";
    let mut lines = vec![
        format!("[generate.tools.{}]", str_of(&call["tool"])),
        format!("args.{} = [\"ALICES_ID\", \"BOBS_ID\"]", key(object)),
    ];
    lines.extend(args.map(|(name, value)| format!("args.{} = [{}]", key(name), literal(value))));
    lines.push(format!(
        "allowed.own = {}",
        json!(format!("args[{}] in {owned}", json!(object)).replace('"', "'"))
    ));
    lines.iter().flat_map(|text| text.lines()).map(|line| format!("# {line}\n")).collect()
}

/// The arguments that a tool requires.
fn sample(keys: &[(&str, Value)]) -> Map<String, Value> {
    let parameters = keys.iter().filter(|(setting, _)| *setting == "parameters");
    let each = parameters.flat_map(|(_, all)| {
        let names = list_of(&all["required"]).filter_map(Value::as_str);
        names.map(|name| (name.to_owned(), schema::sample(&all["properties"][name])))
    });
    each.collect()
}
