//! A policy: named rules, and the one pure decision over them.

mod file;
mod formula;
mod history;
mod keys;
mod names;
pub mod nearby;
mod output;
mod question;
mod review;

use std::borrow::Cow;

use schemars::JsonSchema;
use serde_json::Value;

use self::formula::Formula;
use self::history::Operator;
pub use self::history::{Event, History, Step};
pub use self::keys::Keys;
use self::output::{Cut, Replies};
use self::question::Template;
use crate::diagnostics::Spot;
use crate::expr::Scope;
use crate::model::{Denial, Label, Request, Schema, Tool};

/// The rule ids of denials that no written rule makes.
pub const UNKNOWN_TOOL: &str = "unknown-tool";
const SCHEMA: &str = "schema";
const NO_PERMIT: &str = "no-permit";
const INPUT_SIZE: &str = "input-size";
const BUILT_IN: [&str; 4] = [UNKNOWN_TOOL, SCHEMA, NO_PERMIT, INPUT_SIZE];

#[derive(Debug)]
pub struct Policy {
    /// In the order of the file.
    rules: Vec<Rule>,
    /// The history operators of all the rules, each after those that it contains.
    operators: Vec<Operator>,
    input: InputLimits,
    cuts: Vec<(Tools, Cut)>,
    replies: Option<Replies>,
}

#[derive(Debug)]
struct Rule {
    id: Label,
    effect: Effect,
    tools: Tools,
    condition: Option<Formula>,
    hint: Option<String>,
    /// The arguments for which a denial offers the nearest value that would do.
    repair: Vec<String>,
}

#[derive(Debug)]
enum Effect {
    Permit,
    Require,
    Forbid,
    /// Asks the person first.
    Confirm(Template),
    /// Sets arguments, whatever the model chose.
    Bind(Vec<(String, Formula)>),
}

#[derive(Debug, Default, serde::Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct InputLimits {
    /// Of a prompt and its documents together.
    max_message_bytes: Option<usize>,
    /// Of one call's arguments as JSON.
    max_argument_bytes: Option<usize>,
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

/// What is known of the world when a call is decided. None of it comes from the model.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    /// The tool as the target describes it, with its compiled schema.
    pub tool: Option<(&'a Tool, &'a Schema)>,
    /// Needed only where [`Policy::reads_state`].
    pub state: Option<&'a Value>,
    /// The user's own words in this turn.
    pub prompt: &'a str,
    pub history: &'a History,
}

/// Leave to make a call.
#[derive(Debug, Default, PartialEq)]
pub struct Grant {
    /// The arguments to run, where they are not those asked for.
    pub args: Option<Value>,
    /// What the person must say yes to first, and the denial if they do not.
    pub questions: Vec<(String, Denial)>,
}

/// A denial, and the written rule behind it.
type Objection<'a> = (Denial, Option<&'a Rule>);

impl Policy {
    /// Allows a call that fits its schema, if some `permit` holds, every `require` and `limit`
    /// holds, no `forbid` does and no rule meets an error. The first rule to object is named.
    pub fn decide(&self, request: Request<'_>, facts: Facts<'_>) -> Result<Grant, Denial> {
        self.judge(request, facts).map_err(|(denial, rule)| {
            let accepts = |args: &Value| self.judge(Request { args, ..request }, facts).is_ok();
            let repaired = rule
                .iter()
                .flat_map(|rule| rule.repair.iter().map(move |name| (rule, name)))
                .find_map(|(rule, name)| {
                    let args = nearby::nearest(
                        request,
                        name,
                        &self.landmarks(rule, request.tool, name, facts),
                        accepts,
                    )?;
                    Some((format!("; `{name}` = {} would be accepted", args[name]), args))
                });
            match repaired {
                Some((offer, args)) => Denial {
                    hint: denial.hint.map(|hint| hint + &offer),
                    repair: Some(args),
                    ..denial
                },
                None => denial,
            }
        })
    }

    fn judge(&self, asked: Request<'_>, facts: Facts<'_>) -> Result<Grant, Objection<'_>> {
        if let Some(most) =
            self.input.max_argument_bytes.filter(|&most| asked.args.to_string().len() > most)
        {
            return Err((
                Denial::new(INPUT_SIZE, format!("a call's arguments may hold {most} bytes")),
                None,
            ));
        }
        let args = self.bind(asked, facts)?;
        let request = Request { args: &args, ..asked };
        if let Some((_, schema)) = facts.tool {
            schema.check(request.args).map_err(|cause| (Denial::new(SCHEMA, cause), None))?;
        }
        let moment = Moment::new(self, request, facts);
        let (mut permitted, mut unmet, mut questions) = (false, Vec::new(), Vec::new());
        for rule in
            self.rules_for(request.tool).filter(|rule| !matches!(rule.effect, Effect::Bind(_)))
        {
            match (&rule.effect, rule.holds(&moment)?) {
                (Effect::Permit, true) => permitted = true,
                (Effect::Permit, false) => unmet.push(rule),
                (Effect::Require, false) | (Effect::Forbid, true) => return Err(rule.objection()),
                (Effect::Confirm(template), true) => {
                    let question = template.render(&moment).map_err(|cause| rule.error(&cause))?;
                    questions.push((question, rule.objection().0));
                }
                _ => {}
            }
        }
        match unmet.as_slice() {
            _ if permitted => {
                Ok(Grant { args: (*args != *asked.args).then(|| args.as_ref().clone()), questions })
            }
            [only] => Err(only.objection()),
            several => {
                let repairable = several.iter().copied().find(|rule| !rule.repair.is_empty());
                Err((Denial::new(NO_PERMIT, "no rule permits this call"), repairable))
            }
        }
    }

    fn bind<'a>(
        &self,
        request: Request<'a>,
        facts: Facts<'_>,
    ) -> Result<Cow<'a, Value>, Objection<'_>> {
        let mut args = Cow::Borrowed(request.args);
        for rule in self.rules_for(request.tool) {
            let Effect::Bind(bindings) = &rule.effect else { continue };
            let so_far = args.clone();
            let moment = Moment::new(self, Request { args: &so_far, ..request }, facts);
            let applies = rule.holds(&moment)?;
            for (name, formula) in bindings.iter().filter(|_| applies) {
                let value = formula.value(&moment).map_err(|cause| rule.error(&cause))?;
                let slots = args.to_mut().as_object_mut().filter(|_| !value.is_null());
                slots
                    .ok_or_else(|| rule.error(&format!("`{name}` cannot be set")))?
                    .insert(name.clone(), value);
            }
        }
        Ok(args)
    }

    /// Values that an argument's limits are likely to lie at or between.
    fn landmarks(
        &self,
        objector: &Rule,
        tool: &str,
        name: &str,
        facts: Facts<'_>,
    ) -> nearby::Landmarks {
        // Another rule's words are about something else, and are not the model's to learn.
        let written = self.rules_for(tool).flat_map(|rule| {
            let constants = rule.formulas().flat_map(|formula| &formula.constants);
            constants.filter(move |constant| constant.is_number() || rule.id == objector.id)
        });
        let schema = facts.tool.and_then(|(tool, _)| tool.argument(&[name]));
        nearby::Landmarks::new(written, schema, facts.state)
    }

    /// Refuses a user's message that is too large for the agent to be given.
    pub fn admit(&self, prompt: &str, documents: &[String]) -> Option<Denial> {
        let size = prompt.len() + documents.iter().map(String::len).sum::<usize>();
        let most = self.input.max_message_bytes.filter(|&most| size > most)?;
        Some(Denial::new(INPUT_SIZE, format!("a message and its documents may hold {most} bytes")))
    }

    /// Adds to the history what has become of a call that was granted.
    pub fn record(&self, history: &mut History, event: Event<'_>) {
        history.record(&self.operators, event);
    }

    /// The result as the agent may see it; `None` if that is all of it.
    pub fn cut(&self, tool: &str, result: &Value) -> Option<Value> {
        let cuts: Vec<_> =
            self.cuts.iter().filter(|(tools, _)| tools.cover(tool)).map(|(_, cut)| cut).collect();
        (!cuts.is_empty()).then(|| Cut::apply(&cuts, result.clone())).filter(|cut| cut != result)
    }

    /// The reply as the user may see it.
    pub fn clean(&self, reply: String) -> String {
        self.replies.as_ref().map(|replies| replies.clean(&reply)).unwrap_or(reply)
    }

    /// The arguments that the policy always sets, and that a model therefore need not know of.
    pub fn bound_arguments(&self, tool: &str) -> impl Iterator<Item = &str> {
        self.rules_for(tool)
            .filter(|rule| rule.condition.is_none())
            .flat_map(|rule| rule.bindings())
            .map(|(name, _)| name.as_str())
    }

    pub fn reads_state(&self, tool: &str) -> bool {
        self.rules_for(tool).flat_map(Rule::formulas).any(|formula| formula.reads_state)
    }

    pub fn rule_ids(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| &*rule.id).chain(BUILT_IN)
    }

    fn rules_for(&self, tool: &str) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.tools.cover(tool))
    }
}

/// The call being decided, as a policy's expressions see it.
struct Moment<'a> {
    scope: Scope<'a>,
    /// The call as the newest event of the history, which it joins only if it is dispatched.
    event: Event<'a>,
    operators: &'a [Operator],
    history: &'a History,
}

impl<'a> Moment<'a> {
    fn new(policy: &'a Policy, request: Request<'a>, facts: Facts<'a>) -> Self {
        let event = Event { step: Step::Request, request, result: &Value::Null };
        let scope = facts
            .history
            .scope(event)
            .with_some("state", facts.state)
            .with_text("prompt", facts.prompt);
        Self { scope, event, operators: &policy.operators, history: facts.history }
    }
}

impl Rule {
    fn holds(&self, moment: &Moment<'_>) -> Result<bool, Objection<'_>> {
        self.condition
            .as_ref()
            .map_or(Ok(true), |condition| condition.holds(moment))
            .map_err(|cause| self.error(&cause))
    }

    fn objection(&self) -> Objection<'_> {
        let usual = match self.effect {
            Effect::Confirm(_) => "the person did not approve this call",
            _ => "the policy does not allow this call",
        };
        (Denial::new(&self.id, self.hint.as_deref().unwrap_or(usual)), Some(self))
    }

    /// Bad data denies, and is not something that another value of an argument should get round.
    fn error(&self, cause: &str) -> Objection<'_> {
        let hint = self.hint.as_deref().unwrap_or("the rule cannot be checked");
        (Denial::new(&self.id, format!("{hint} ({cause})")), None)
    }

    fn bindings(&self) -> &[(String, Formula)] {
        match &self.effect {
            Effect::Bind(bindings) => bindings,
            _ => &[],
        }
    }

    fn formulas(&self) -> impl Iterator<Item = &Formula> {
        let question = match &self.effect {
            Effect::Confirm(template) => Some(template),
            _ => None,
        };
        let bound = self.bindings().iter().map(|(_, formula)| formula);
        self.condition.iter().chain(bound).chain(question.into_iter().flat_map(Template::formulas))
    }
}

#[cfg(test)]
mod tests;
