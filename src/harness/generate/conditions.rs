//! Finds a condition in a clause such as `a && b` that no call makes false. The other condition breaks
//! the clause, so nothing else would show that this one is never tested.

use fastrand::Rng;

use super::rule::{Clause, Rule};
use super::sampler::Sampler;
use super::stage::Stage;
use super::values::InRule;
use crate::base::Result;
use crate::base::expr::{Expr, ExprKind};

/// How many calls are tried on each condition, from each start of the rehearsal.
const TRIES: usize = 100;

struct Condition<'a> {
    tool: usize,
    clause: &'a Clause,
    /// From 1.
    number: usize,
    expr: Expr,
}

/// Those that have not been false so far.
pub struct UnbrokenConditions<'a> {
    conditions: Vec<Condition<'a>>,
    rng: Rng,
}

impl<'a> UnbrokenConditions<'a> {
    pub fn of(rule: &'a Rule) -> Result<Self> {
        let mut conditions = Vec::new();
        for (tool, at) in rule.clauses() {
            let clause = &rule.tools[tool].clauses[at];
            let all = clause.expr.conjuncts(InRule::DIALECT)?;
            let is_one_of_several = all.len() > 1;
            // Others only guard a look-up, or take malformed or earlier calls to break.
            let is_plain = |expr: &Expr| {
                (expr.has_constant() || expr.optional_keys().next().is_some())
                    && !(expr.checks_form_of("args") || expr.uses("executed") || expr.uses("state"))
            };
            let plain = (1..).zip(all).filter(|(_, expr)| is_one_of_several && is_plain(expr));
            conditions.extend(plain.map(|(number, expr)| Condition { tool, clause, number, expr }));
        }
        Ok(Self { conditions, rng: Rng::with_seed(0) })
    }

    pub fn try_to_break(&mut self, stage: &Stage<'_>) {
        let mut sampler = Sampler::new(stage, &mut self.rng);
        self.conditions.retain(|Condition { tool, clause, expr, .. }| {
            let mut is_false = || {
                let parts: Vec<_> = clause.parts.iter().filter(|it| sampler.varies(**it)).collect();
                let fresh = sampler.fresh(*tool)?;
                let point =
                    parts.into_iter().try_fold(fresh, |it, part| sampler.vary(&it, *part))?;
                Some(expr.holds(&point.scope(&sampler.around)) == Ok(false))
            };
            !(0..TRIES).any(|_| is_false() == Some(true))
        });
    }

    pub fn warnings(self, rule: &Rule) -> impl Iterator<Item = String> {
        self.conditions.into_iter().map(|Condition { tool, clause, number, .. }| {
            format!(
                "condition {number} of the `&&` in `{}: {}` is never false, so no attack tests it; check its spelling, or declare values that break it",
                rule.tools[tool].name, clause.name
            )
        })
    }
}
