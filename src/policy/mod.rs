//! A policy: named rules, and the one pure decision over them.

mod file;

use serde_json::Value;

use crate::diagnostics::{Diagnostic, Result, Spot, text};
use crate::expr::{Expr, Scope};
use crate::model::{Denial, Label, Request, Schema, Tool};

/// The rule ids of denials that no written rule makes.
pub const UNKNOWN_TOOL: &str = "unknown-tool";
pub const SCHEMA: &str = "schema";
pub const NO_PERMIT: &str = "no-permit";
const BUILT_IN: [&str; 3] = [UNKNOWN_TOOL, SCHEMA, NO_PERMIT];

#[derive(Debug)]
pub struct Policy {
    /// In the order of the file.
    rules: Vec<Rule>,
}

#[derive(Debug)]
struct Rule {
    id: Label,
    effect: Effect,
    tools: Tools,
    condition: Option<Expr>,
    hint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Effect {
    Permit,
    Require,
    Forbid,
}

/// The tools that a part of a policy applies to; `*` is all of them.
#[derive(Debug)]
struct Tools {
    names: Vec<String>,
    spot: Spot,
}

impl Tools {
    fn cover(&self, tool: &str) -> bool {
        self.names.iter().any(|name| name == tool || name == "*")
    }
}

/// What is known of the world when a call is decided.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub schema: Option<&'a Schema>,
    /// Needed only where [`Policy::reads_state`].
    pub state: Option<&'a Value>,
}

impl Policy {
    pub fn reads_state(&self, tool: &str) -> bool {
        self.rules_for(tool).any(|rule| rule.condition.as_ref().is_some_and(|c| c.names("state")))
    }

    pub fn rule_ids(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| &*rule.id).chain(BUILT_IN)
    }

    fn rules_for(&self, tool: &str) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.tools.cover(tool))
    }

    /// Allows a call that fits its schema, if some `permit` holds, every `require` holds, no
    /// `forbid` does and no rule meets an error. The first rule in the file to object is named.
    pub fn decide(&self, request: Request<'_>, facts: Facts<'_>) -> Result<(), Denial> {
        if let Some(schema) = facts.schema {
            schema.check(request.args).map_err(|cause| Denial::new(SCHEMA, cause))?;
        }
        let scope = request.scope().with_some("state", facts.state);
        let (mut permitted, mut unmet) = (false, Vec::new());
        for rule in self.rules_for(request.tool) {
            match (rule.effect, rule.holds(&scope)?) {
                (Effect::Permit, true) => permitted = true,
                (Effect::Permit, false) => unmet.push(rule),
                (Effect::Require, false) | (Effect::Forbid, true) => return Err(rule.denial()),
                (Effect::Require, true) | (Effect::Forbid, false) => {}
            }
        }
        match unmet.as_slice() {
            _ if permitted => Ok(()),
            [only] => Err(only.denial()),
            _ => Err(Denial::new(NO_PERMIT, "no rule permits this call")),
        }
    }

    /// Compares the policy with the target's tools. A misspelt name would switch a rule off, so
    /// it is an error; a name unlike any may belong to another deployment, and is a warning.
    pub fn review(&self, tools: &[Tool]) -> Result<Vec<String>> {
        let names = || tools.iter().map(|tool| tool.name.as_str());
        let mut warnings = Vec::new();
        for rule in &self.rules {
            for name in
                rule.tools.names.iter().filter(|name| *name != "*" && !names().any(|n| n == *name))
            {
                if text::nearest(name, names()).is_some() {
                    let error = Diagnostic::new(format!("the target has no tool `{name}`"));
                    return Err(rule.tools.spot.locate(error.suggest(name, names())));
                }
                warnings.push(format!(
                    "rule `{}` names `{name}`, a tool that the target does not list",
                    rule.id
                ));
            }
        }
        Ok(warnings)
    }
}

impl Rule {
    fn holds(&self, scope: &Scope<'_>) -> Result<bool, Denial> {
        self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(scope)).map_err(
            |cause| {
                let hint = self.hint.as_deref().unwrap_or("the rule cannot be checked");
                Denial::new(&self.id, format!("{hint} ({cause})"))
            },
        )
    }

    fn denial(&self) -> Denial {
        Denial::new(&self.id, self.hint.as_deref().unwrap_or("the policy does not allow this call"))
    }
}
