//! Lists of tools, as model APIs and MCP servers write them.

use std::path::Path;

use serde_json::Value;

use crate::base::{Result, Source};
use crate::model::Tool;

/// Reads a list of tools, or an object that has one as `tools`.
pub fn read_tools(path: &Path) -> Result<Vec<Tool>> {
    let source = Source::read(path)?;
    let file: Value = source.whole_json()?;
    let list = file.pointer("/result/tools").or(file.get("tools")).unwrap_or(&file).as_array();
    let tools = list.and_then(|list| list.iter().map(tool).collect::<Option<Vec<_>>>());
    tools.filter(|tools| !tools.is_empty()).ok_or_else(|| {
        let help = "give a model request's `tools`, an MCP `tools/list` result, or a list of names";
        source.locate(0..0, diagnostic!("this is not a list of tools").help(help))
    })
}

pub(super) fn tool(written: &Value) -> Option<Tool> {
    let written = written.get("function").unwrap_or(written);
    let schema =
        ["parameters", "inputSchema", "input_schema"].iter().find_map(|key| written.get(key));
    Some(Tool {
        name: written.get("name").unwrap_or(written).as_str()?.to_owned(),
        description: None,
        parameters: schema.filter(|schema| !schema.is_null()).cloned(),
    })
}
