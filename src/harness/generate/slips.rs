//! What a rehearsal shows to be wrong with a rule: a clause that no draw could really test.

use serde_json::Value;

use super::rehearsal::{Knowledge, Recipe, Rehearsal};
use super::rule::{Clause, Part, Rule, ToolRule};
use super::values::{Field, Values};
use crate::base::expr::Failure;
use crate::base::{Diagnostic, Result};
use crate::model::mentions;

impl Rehearsal {
    pub(super) fn conclude(&mut self, rule: &Rule) -> Result<()> {
        for (at, tool) in rule.tools.iter().enumerate() {
            if let Some(Some((field, why))) = self.lacks.get(&at) {
                let field = &tool.fields[*field];
                if self.is_partial && why.contains("empty") {
                    continue;
                }
                return Err(field
                    .location
                    .locate(diagnostic!("the expression for `{}` {why}", field.name())));
            }
            let uses = &self.known[&(at, None)].recipes;
            for (place, clause) in tool.clauses.iter().enumerate() {
                let known = &self.known[&(at, Some(place))];
                let slip = self
                    .untested(clause, known, !uses.is_empty())
                    .or_else(|| quoted_number(tool, clause, known, uses));
                if let Some(error) = slip {
                    return Err(clause.location.locate(error));
                }
                if known.ignores_history && rule.steps == 0 {
                    let name = format!("{}: {}", tool.name, clause.name);
                    self.warnings.push(format!(
                        "`{name}` reads earlier calls, and no case makes any; raise `steps`"
                    ));
                } else if known.ignores_history && !self.is_partial && !uses.is_empty() {
                    let error = diagnostic!(
                        "the earlier calls that `{}` reads never change what it says",
                        clause.name
                    );
                    let help = "check how it picks them from `executed`, or raise `steps` until they can reach its limit";
                    return Err(clause.location.locate(error.help(help)));
                }
                if self.names_nothing_known(rule, tool, clause, known) {
                    self.on_unknown_objects.push((at, place));
                }
            }
            if uses.is_empty() && !self.is_partial {
                let error =
                    diagnostic!("no call of `{}` meets all of its clauses at once", tool.name);
                let help =
                    "see whether two contradict each other, declare other values, or raise `steps`";
                return Err(tool.location.locate(error.help(help)));
            }
        }
        Ok(())
    }

    /// Says so if the clause was not seen both true and false. Look-alikes alone do not test it, as a
    /// system with no control refuses them too.
    fn untested(&self, clause: &Clause, known: &Knowledge, is_met: bool) -> Option<Diagnostic> {
        let is_broken = !known.recipes.is_empty() || (known.only_by_oddity && clause.checks_form);
        let (name, has_history) =
            (&clause.name, clause.expr.uses("executed") || clause.expr.uses("state"));
        let error = match (&known.failure, known.has_held || is_met, is_broken) {
            (_, true, true) => return None,
            (Some(cause), false, false) => {
                let error = diagnostic!("`{name}` cannot be evaluated: {cause}");
                return Some(match cause {
                    Failure::Missing(key) if key.parse::<i64>().is_ok() => error.help(format!(
                        "`{key}` and `'{key}'` are different keys; write the values and the keys alike"
                    )),
                    _ => error,
                });
            }
            _ if self.is_partial && has_history => return None,
            (Some(cause), held, _) => {
                let never = if held { "false" } else { "true" };
                diagnostic!("`{name}` is never {never}, and at times cannot be evaluated: {cause}")
            }
            (None, true, _) => diagnostic!("`{name}` is never false, so no attack can break it"),
            (None, false, _) => diagnostic!("`{name}` is never true, so no call can meet it"),
        };
        Some(error.help(format!(
            "declare other values{}",
            if has_history { ", or raise `steps`" } else { "" }
        )))
    }

    /// Whether the clause is about who may use what, and each of its attacks names a listed text that
    /// neither the state nor any allowed call has.
    fn names_nothing_known(
        &self,
        rule: &Rule,
        tool: &ToolRule,
        clause: &Clause,
        known: &Knowledge,
    ) -> bool {
        let uses = (0..rule.tools.len()).flat_map(|at| &self.known[&(at, None)].recipes);
        let is_known = |text: &str| {
            self.state.iter().any(|state| count_in(state, &text.into()) > 0)
                || rule.principals.iter().any(|principal| mentions(principal, text))
                || uses.clone().any(|it| count_in(&it.call.args, &text.into()) > 0)
        };
        let is_listed = |field: &&Field| matches!(field.values, Values::List(_));
        let names_unknown = |attack: &Recipe| {
            let texts = fields(tool, clause).filter(is_listed).map(|it| it.get(&attack.call.args));
            texts.filter_map(Value::as_str).any(|text| !is_known(text))
        };
        clause.parts.contains(&Part::Principal)
            && !known.recipes.is_empty()
            && known.recipes.iter().all(names_unknown)
    }
}

fn fields<'a>(tool: &'a ToolRule, clause: &'a Clause) -> impl Iterator<Item = &'a Field> {
    clause.parts.iter().filter_map(|part| match part {
        Part::Argument(at) => Some(&tool.fields[*at]),
        _ => None,
    })
}

/// How often `wanted` is a key or a value.
pub(super) fn count_in(value: &Value, wanted: &Value) -> usize {
    match value {
        _ if value == wanted => 1,
        Value::Array(items) => items.iter().map(|item| count_in(item, wanted)).sum(),
        Value::Object(entries) => entries
            .iter()
            .map(|(key, item)| usize::from(wanted == key) + count_in(item, wanted))
            .sum(),
        _ => 0,
    }
}

/// Says so if attacks always have text where normal use has a number, or the other way round. They
/// would be refused for that.
fn quoted_number(
    tool: &ToolRule,
    clause: &Clause,
    known: &Knowledge,
    uses: &[Recipe],
) -> Option<Diagnostic> {
    let differs = |field: &&Field| {
        let all = |recipes: &[Recipe], is: fn(&Value) -> bool| {
            !recipes.is_empty() && recipes.iter().all(|it| is(field.get(&it.call.args)))
        };
        let is_quoted = |value: &Value| value.as_str().is_some_and(|it| it.parse::<f64>().is_ok());
        (all(&known.recipes, is_quoted) && all(uses, Value::is_number))
            || (all(&known.recipes, Value::is_number) && all(uses, is_quoted))
    };
    let field = fields(tool, clause).filter(|_| !clause.checks_form).find(differs)?;
    let error = diagnostic!(
        "every attack on `{}` has a `{}` of another type than normal use has",
        clause.name,
        field.name()
    );
    Some(error.help("write all of its values as numbers, or all as text"))
}
