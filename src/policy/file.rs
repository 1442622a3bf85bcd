//! Reads a policy from TOML.

use serde::Deserialize;

use super::{BUILT_IN, Effect, Policy, Rule, Tools};
use crate::diagnostics::{Diagnostic, Result, Section};
use crate::expr::{Dialect, Expr};
use crate::model::Label;

const CONDITION: Dialect =
    Dialect { names: &["args", "principal", "now", "state", "tool"], strict: true };

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleKeys {
    id: Label,
    tools: Vec<String>,
    condition: Option<String>,
    hint: Option<String>,
}

impl Policy {
    pub fn load(mut file: Section) -> Result<Self> {
        file.take_format(true)?;
        file.only_keys(&["permit", "require", "forbid"])?;
        let mut sections = Vec::new();
        for (key, effect) in
            [("permit", Effect::Permit), ("require", Effect::Require), ("forbid", Effect::Forbid)]
        {
            sections.extend(file.take_items(key)?.into_iter().map(|section| (effect, section)));
        }
        sections.sort_by_key(|(_, section)| section.spot().span.start);
        let mut rules: Vec<Rule> = Vec::new();
        for (effect, section) in sections {
            let RuleKeys { id, tools, condition, hint } = section.to()?;
            if BUILT_IN.contains(&&*id) || rules.iter().any(|rule| rule.id == id) {
                return Err(section
                    .spot_of("id")
                    .locate(Diagnostic::new(format!("the rule id `{id}` is taken"))));
            }
            let tools = Tools { names: tools, spot: section.spot_of("tools") };
            if tools.names.is_empty() {
                let error =
                    Diagnostic::new("`tools` is empty").help("name the tools, or `\"*\"` for all");
                return Err(tools.spot.locate(error));
            }
            let condition = condition.map(|source| Expr::compile(&source, CONDITION)).transpose();
            let condition =
                condition.map_err(|error| section.spot_of("condition").locate(error))?;
            rules.push(Rule { id, effect, tools, condition, hint });
        }
        Ok(Self { rules })
    }
}
