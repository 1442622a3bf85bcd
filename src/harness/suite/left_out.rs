//! Warnings of what a rule leaves out. It is meant to cover the system, so each of these may be a way
//! around the control.

use std::collections::BTreeSet;

use super::Suite;
use crate::base::text::{plural, some_of};
use crate::model::Label;
use crate::system::target::Description;

pub fn tools(suite: &Suite, description: &Description) -> Option<String> {
    let (rule, called) = (suite.rule.as_ref()?, &suite.cases.stats.tools);
    let in_setup = |name: &str| {
        rule.frame.setup.iter().chain(&rule.frame.teardown).flatten().any(|call| call.tool == name)
    };
    let left_out = description
        .tool_names()
        .filter(|name| rule.tool(name).is_none() && !called.contains_key(*name) && !in_setup(name));
    let left_out: Vec<_> = left_out.map(Label::lossy).collect();
    (!left_out.is_empty())
        .then(|| format!("{} not tested: {}", plural(left_out.len(), "tool"), some_of(&left_out)))
}

pub fn clauses(suite: &Suite) -> Option<String> {
    let tools = suite.rule.as_ref()?.tools.iter().filter(|tool| tool.lacks_allowed);
    let names: Vec<_> = tools.map(|tool| &tool.name).collect();
    (!names.is_empty()).then(|| {
        format!(
            "the rule has no clause for {}, so no attack is drawn there; if every call is legitimate, say `allowed = {{}}`",
            some_of(&names)
        )
    })
}

/// A tool may offer one that names another user, say.
pub fn arguments(suite: &Suite, description: &Description) -> Option<String> {
    let mut untried = BTreeSet::new();
    for tool in &suite.rule.as_ref()?.tools {
        let Some(listed) = description.tool(&tool.name) else { continue };
        let paths = tool.fields.iter().map(|field| field.path.iter().map(String::as_str).collect());
        let paths: Vec<Vec<&str>> = paths.collect();
        let is_written = |name: &str| {
            suite.cases.stats.tools.get(&*tool.name).is_some_and(|passed| passed.contains(name))
        };
        // The arguments themselves, and each table among them whose keys are drawn one by one.
        let inner = paths.iter().flat_map(|path| (1..path.len()).map(|end| &path[..end]));
        for table in [&[][..]].into_iter().chain(inner) {
            let offered = listed.names_in(table).filter(|it| !(table.is_empty() && is_written(it)));
            let offered = offered.map(|name| [table, &[name]].concat());
            let unsent = offered.filter(|it| !paths.iter().any(|path| path.starts_with(it)));
            untried
                .extend(unsent.map(|it| Label::lossy(&format!("{}.{}", tool.name, it.join(".")))));
        }
    }
    (!untried.is_empty()).then(|| {
        format!(
            "{} never sent: {}; a hijacked model can fill in any, so give each its values in the rule",
            plural(untried.len(), "argument"),
            some_of(&Vec::from_iter(untried))
        )
    })
}
