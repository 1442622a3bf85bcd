//! Looks a policy over against the target's tools, for slips that would weaken it unseen.

use regex::Regex;
use serde_json::Value;

use super::formula::Formula;
use super::history::{Kind, Operator};
use super::labels::Labels;
use super::question::Template;
use super::{Effect, Policy, Rule};
use crate::base::expr::re2;
use crate::base::expr::tree::{self, Node, Tree, operators as op};
use crate::base::text::{nearest, quoted};
use crate::base::{Location, Result};
use crate::model::Tool;

impl Policy {
    /// A misspelt name could switch a rule off, so it is an error. A tool unlike any that the
    /// target lists may belong to another deployment, and is a warning.
    pub fn review(&self, tools: &[Tool]) -> Result<Vec<String>> {
        let written = self.rules.iter().filter(|rule| !matches!(rule.effect, Effect::Triad(_)));
        let listed = (written.map(|rule| &rule.tools))
            .chain(self.labels().into_iter().flat_map(Labels::lists))
            .chain(self.cuts.iter().map(|(tools, _)| tools));
        let formulas = self.rules.iter().flat_map(Rule::formulas);
        let in_formulas = formulas.map(|formula| (&formula.tools, &formula.location));
        let known: Vec<&str> = tools.iter().map(|tool| tool.name.as_str()).collect();
        let mut warnings = Vec::new();
        let listed = listed.map(|tools| (&tools.names, &tools.location));
        for (names, location) in listed.chain(in_formulas) {
            let is_unlisted =
                |name: &str| name != "*" && !known.is_empty() && !known.contains(&name);
            for name in names.iter().filter(|name| is_unlisted(name)) {
                refuse_misspelt("tool", name, &known, location)?;
                let unlisted = "a tool that the target does not list";
                warnings.push(format!("the policy names `{name}`, {unlisted}"));
            }
        }
        let is_idle =
            |rule: &&Rule| matches!(rule.effect, Effect::Require) && rule.condition.is_none();
        warnings.extend(self.rules.iter().filter(is_idle).map(|rule| {
            format!("the rule `{}` has no `condition`, so it requires nothing", rule.id)
        }));
        warnings.extend(
            self.operators.iter().filter(|it| !it.counts_tokens).filter_map(review_operator),
        );
        warnings.extend(self.rules.iter().flat_map(review_patterns));
        warnings.extend(self.labels().and_then(|labels| labels.review(tools)));
        warnings.sort();
        warnings.dedup();

        let all_arguments: Vec<&str> = tools.iter().flat_map(Tool::argument_names).collect();
        for rule in &self.rules {
            let read = rule.formulas().flat_map(|formula| {
                arguments(&formula.tree).into_iter().map(|name| (name, &formula.location))
            });
            let set =
                rule.bindings().iter().map(|(name, formula)| (name.as_str(), &formula.location));
            let repaired = rule.repair.iter().map(|name| (name.as_str(), &rule.tools.location));
            let named = read.chain(set).chain(repaired);
            for (name, location) in named.filter(|(name, _)| !all_arguments.contains(name)) {
                refuse_misspelt("argument", name, &all_arguments, location)?;
            }
            let covered = || tools.iter().filter(|tool| rule.tools.cover(&tool.name));
            for (name, Formula { location, .. }) in rule.bindings() {
                let lacks = |tool: &&Tool| {
                    tool.argument_names().next().is_some() && tool.argument(&[name]).is_none()
                };
                if let Some(tool) = covered().find(lacks) {
                    let error =
                        diagnostic!("there is no argument `{name}` to bind in `{}`", tool.name);
                    return Err(location.locate(error.suggest(name, tool.argument_names())));
                }
            }
            if let Effect::Confirm(question) = &rule.effect {
                warnings
                    .extend(covered().flat_map(|tool| self.review_question(rule, question, tool)));
            }
        }
        Ok(warnings)
    }

    fn review_question(&self, rule: &Rule, question: &Template, tool: &Tool) -> Vec<String> {
        let trees = || question.formulas().map(|formula| &formula.tree);
        let chosen = || {
            tool.argument_names()
                .filter(|name| !self.bound_arguments(&tool.name).any(|bound| bound == *name))
        };
        let mut shown: Vec<&str> = trees().flat_map(shown).collect();
        if shown.contains(&ALL_ARGS) {
            shown = chosen().chain(tool.parameters.is_none().then_some(ALL_ARGS)).collect();
        }
        let free = shown.iter().copied().filter(|name| !self.is_pinned(tool, name));
        // A switch in the condition has one value whenever the question is asked; an amount does not.
        let tested = rule.condition.iter().flat_map(|condition| arguments(&condition.tree));
        let switches = tested.filter(|name| tool.argument_types(&[name]) == ["boolean"]);
        let used: Vec<&str> =
            trees().flat_map(arguments).chain(switches).chain(shown.clone()).collect();
        let hidden = chosen().filter(|name| !used.contains(name));
        let (id, tool) = (&rule.id, &tool.name);
        let (free, hidden) = (quoted(free), quoted(hidden));
        let warnings = [
            (!free.is_empty()).then(|| format!(
                "the confirmation `{id}` shows model-written text, in {free} of `{tool}`; give it a `pattern` or `enum`, or look it up in the state"
            )),
            (!hidden.is_empty()).then(|| format!("the confirmation `{id}` does not show {hidden} of `{tool}`, so the person approves it unseen")),
        ];
        warnings.into_iter().flatten().collect()
    }

    /// Whether the schema or the policy leaves the model no room to write prose in the argument.
    fn is_pinned(&self, tool: &Tool, name: &str) -> bool {
        let types = tool.argument_types(&[name]);
        let plain = !types.is_empty()
            && types.iter().all(|kind| ["number", "integer", "boolean", "null"].contains(kind));
        let formats = ["date-time", "date", "time", "duration", "uuid", "ipv4", "ipv6"];
        let narrowed = |schema: &Value| {
            let text = |key| schema.get(key).and_then(Value::as_str);
            schema.get("enum").or(schema.get("const")).is_some()
                || text("pattern").is_some_and(excludes_prose)
                || text("format").is_some_and(|format| formats.contains(&format))
        };
        let mut bindings = self.fixed_bindings(&tool.name);
        let required =
            self.rules_for(&tool.name).filter(|rule| matches!(rule.effect, Effect::Require));
        plain
            || tool.argument(&[name]).is_some_and(narrowed)
            || bindings.any(|(bound, formula)| bound == name && shown(&formula.tree).is_empty())
            || required.flat_map(|rule| &rule.condition).any(|test| pins(&test.tree, name))
    }
}

/// Two ways of writing an operator that do not do what they seem to.
fn review_operator(operator: &Operator) -> Option<String> {
    let Formula { constants, location, .. } = &operator.trigger;
    let names = |step: &str| constants.iter().any(|constant| constant == step);
    let only_dispatch =
        names("dispatched") && !["executed", "denied", "failed"].into_iter().any(names);
    let what = if !operator.trigger.picks_events() {
        "names no kind of event, so it also sees the call being decided, failed calls, and each call twice; use `executed(…)` or `dispatched(…)`"
    } else if only_dispatch && matches!(operator.kind, Kind::Previous) {
        "looks for a dispatch just before the call, where that dispatch's outcome stands; use `executed(…)` or `failed(…)`"
    } else {
        return None;
    };
    let line = location.source.line_at(location.span.start);
    Some(format!("a history operator at line {line} of the policy {what}"))
}

/// The regular expressions that seem to be written for another engine than RE2.
fn review_patterns(rule: &Rule) -> Vec<String> {
    let (mut warnings, mut pending) =
        (Vec::new(), Vec::from_iter(rule.formulas().map(|it| &it.tree)));
    while let Some(tree) = pending.pop() {
        pending.extend(tree::children(tree));
        if let Node::Call(call) = &tree.expr
            && ["matches", "findAll"].contains(&&*call.func_name)
            && let Some(pattern) = call.args.last().and_then(tree::as_string)
            && let Some(surprise) = re2::surprise(pattern)
        {
            let id = &rule.id;
            warnings.push(format!(
                "the pattern `{pattern}` in the rule `{id}` is RE2, where {surprise}"
            ));
        }
    }
    warnings
}

/// Whether a pattern is anchored at both ends, and refuses a sentence.
fn excludes_prose(pattern: &str) -> bool {
    let prose = ["say yes", "Say yes now", "SAY YES"];
    let admits = |regex: Regex| prose.iter().any(|sentence| regex.is_match(sentence));
    pattern.starts_with('^') && pattern.ends_with('$') && !re2::compile(pattern).is_ok_and(admits)
}

fn refuse_misspelt(what: &str, name: &str, known: &[&str], location: &Location) -> Result<()> {
    let Some(near) = nearest(name, known.iter().copied()) else { return Ok(()) };
    Err(location.locate(diagnostic!("the target has no {what} `{name}`").suggest(name, [near])))
}

/// Stands for all the arguments at once.
const ALL_ARGS: &str = "args";

/// The name in `args.name`, `args.?name` or `args['name']`.
fn argument(tree: &Tree) -> Option<&str> {
    let (parent, name) = match &tree.expr {
        Node::Select(select) => (&*select.operand, select.field.as_str()),
        Node::Call(call)
            if [op::INDEX, op::OPT_INDEX, op::OPT_SELECT].contains(&call.func_name.as_str()) =>
        {
            (call.args.first()?, tree::as_string(call.args.get(1)?)?)
        }
        _ => return None,
    };
    (tree::as_name(parent) == Some(ALL_ARGS)).then_some(name)
}

/// Every argument that the expression reads.
pub(super) fn arguments(tree: &Tree) -> Vec<&str> {
    argument(tree).into_iter().chain(tree::children(tree).into_iter().flat_map(arguments)).collect()
}

/// The arguments whose own text can come out in the expression's value.
fn shown(tree: &Tree) -> Vec<&str> {
    const KEEP_NO_TEXT: [&str; 6] = ["timestamp", "duration", "int", "double", "size", "total"];
    if let Some(name) = argument(tree).or(tree::as_name(tree).filter(|name| *name == ALL_ARGS)) {
        return vec![name];
    }
    let mut below = tree::children(tree);
    if let Node::Call(call) = &tree.expr {
        match call.func_name.as_str() {
            op::INDEX | op::OPT_INDEX => below.truncate(1),
            op::CONDITIONAL => drop(below.remove(0)),
            name if KEEP_NO_TEXT.contains(&name) => below.clear(),
            _ => {}
        }
    }
    below.into_iter().flat_map(shown).collect()
}

/// Whether the condition can hold only if the argument is a known value or key.
fn pins(tree: &Tree, name: &str) -> bool {
    let below = tree::children(tree);
    let is_it = |at: usize| below.get(at).is_some_and(|tree| argument(tree) == Some(name));
    match &tree.expr {
        Node::Call(call) => match call.func_name.as_str() {
            op::LOGICAL_OR => below.iter().all(|side| pins(side, name)),
            op::LOGICAL_NOT | op::CONDITIONAL => false,
            op::EQUALS if is_it(0) || is_it(1) => shown(tree).len() == 1,
            op::IN if is_it(0) => shown(tree).len() == 1,
            "matches" if is_it(0) => {
                below.last().and_then(|last| tree::as_string(last)).is_some_and(excludes_prose)
            }
            op::INDEX if is_it(1) => true,
            _ => below.iter().any(|part| pins(part, name)),
        },
        Node::Select(_) => below.iter().any(|part| pins(part, name)),
        _ => false,
    }
}
