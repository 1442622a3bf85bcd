//! Finds a part of a clause that no call brings into play, such as the `b` of `a && b`, or a branch for
//! a role that nobody has. The rest breaks the clause, so nothing else would show that it is untested.

use fastrand::Rng;

use super::rule::{Clause, Rule};
use super::sampler::Sampler;
use super::stage::Stage;
use super::values::InRule;
use crate::base::Result;
use crate::base::expr::{Expr, ExprKind};
use crate::base::text::quoted;

/// How many calls are tried on each condition, from each start of the rehearsal.
const TRIES: usize = 100;

struct Condition<'a> {
    tool: usize,
    clause: &'a Clause,
    expr: Expr,
    /// What it must sometimes be.
    truth: bool,
}

/// Those that have not had their truth so far.
pub struct UnbrokenConditions<'a> {
    conditions: Vec<Condition<'a>>,
    rng: Rng,
}

impl<'a> UnbrokenConditions<'a> {
    pub fn of(rule: &'a Rule) -> Result<Self> {
        let mut conditions = Vec::new();
        for (tool, at) in rule.clauses() {
            let clause = &rule.tools[tool].clauses[at];
            let all = clause.expr.conditions(InRule::DIALECT)?;
            // Others only guard a look-up, or take malformed or earlier calls to break.
            let is_plain = |expr: &Expr| {
                (expr.has_constant() || expr.optional_keys().next().is_some() || !expr.computes())
                    && !expr.is_constant()
                    && !(expr.checks_form_of("args") || expr.uses("executed") || expr.uses("state"))
            };
            let plain = all.into_iter().filter(|(expr, _)| is_plain(expr));
            conditions.extend(plain.map(|(expr, truth)| Condition { tool, clause, expr, truth }));
        }
        Ok(Self { conditions, rng: Rng::with_seed(0) })
    }

    pub fn try_to_break(&mut self, stage: &Stage<'_>) {
        let mut sampler = Sampler::new(stage, &mut self.rng);
        self.conditions.retain(|Condition { tool, clause, expr, truth }| {
            let mut has_truth = || {
                let parts: Vec<_> = clause.parts.iter().filter(|it| sampler.varies(**it)).collect();
                let fresh = sampler.fresh(*tool)?;
                let point =
                    parts.into_iter().try_fold(fresh, |it, part| sampler.vary(&it, *part))?;
                Some(expr.holds(&point.scope(&sampler.around)) == Ok(*truth))
            };
            !(0..TRIES).any(|_| has_truth() == Some(true))
        });
    }

    pub fn warnings(self, rule: &Rule) -> impl Iterator<Item = String> {
        self.conditions.into_iter().map(|Condition { tool, clause, expr, truth }| {
            let mut words: Vec<_> = expr.words().collect();
            words.reverse();
            format!(
                "the condition with {} in `{}: {}` is never {truth}, so no attack tests it; check its spelling, or declare values that make it {truth}",
                quoted(words.iter().map(String::as_str)),
                rule.tools[tool].name, clause.name
            )
        })
    }
}
