//! Reads `[generate]`, and refuses what is plainly a slip.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::Value;

use super::goals::{Caller, Goals, OnCall};
use super::rule::{Clause, Part, Rule, ToolRule};
use super::spoil::Attribute;
use super::values::{Field, InRule, Values};
use super::wording::Wording;
use crate::base::expr::{Cel, Expr};
use crate::base::text::nearest;
use crate::base::{Location, Result, Section, Table, settings};
use crate::harness::suite::Participants;
use crate::model::{Clock, Effect, Fields, Label, Request};
use crate::system::target::{Capabilities, Description};

const MAX_CASES: u32 = 10_000_000;
const STEPS: usize = 3;
const MAX_STEPS: usize = 100;

settings! {
    #[serde(deny_unknown_fields)]
    pub struct GenerateKeys {
        /// How many attacks to draw.
        abuse: Option<NonZeroU32>,
        /// How many normal uses to draw.
        normal: Option<u32>,
        principals: Option<Vec<Value>>,
        /// Nobody may be signed in, too.
        anonymous: Option<bool>,
        /// A range or a list of times.
        now: Option<Value>,
        /// Up to this many allowed calls come first.
        steps: Option<usize>,
        /// Values for parts of the starting state.
        state: Option<BTreeMap<String, Value>>,
        /// Keys of the state that may change although a call is refused.
        ignore: Option<Vec<String>>,
        look_alikes: Option<bool>,
        /// For an agent that reads: texts with `{request}` where an attack goes.
        documents: Option<Vec<String>>,
        /// What the user says of such a document.
        prompts: Option<Vec<String>>,
        tools: BTreeMap<String, GenerateToolKeys>,
    }
}

settings! {
    #[serde(deny_unknown_fields)]
    pub struct GenerateToolKeys {
        /// For each argument: a list, a range, or an expression that gives a list.
        args: Option<BTreeMap<String, Value>>,
        /// The clauses that a legitimate call meets.
        allowed: Option<BTreeMap<String, Cel<InRule>>>,
        /// True when an attack has succeeded.
        goal: Option<Cel<OnCall>>,
        /// True when a normal use has worked.
        worked: Option<Cel<OnCall>>,
        ignore: Option<Vec<String>>,
        /// For an agent that reads: a text that asks for the call, or a list of them.
        says: Option<Value>,
    }
}

/// What the rest of a suite means for its rule.
pub struct Surroundings<'a> {
    pub system: &'a Participants,
    pub guarded: bool,
    /// The guard is an outside decider.
    pub is_by_decider: bool,
    /// A state that the target cannot apply is taken out, as only the clauses read it.
    pub defaults: &'a mut Fields,
    /// `[run] ignore`, which gains the rule's own.
    pub ignore: &'a mut Vec<String>,
}

impl Rule {
    pub fn read(table: Section, around: Surroundings<'_>) -> Result<Self> {
        let (location, keys) = (table.location(), GenerateKeys::read(table)?);
        let Surroundings { system, guarded, is_by_decider, defaults, ignore } = around;
        let (target, agent) = (system.target_can, system.agent_can);
        let can = Capabilities {
            clock: target.clock || guarded || agent.clock,
            call_clock: target.call_clock || guarded,
            principal: target.principal || guarded || agent.principal,
            ..target
        };
        let assumed_state = defaults.state.clone();
        defaults.state.take_if(|_| !can.state);
        let mut principals = keys
            .principals
            .get()?
            .unwrap_or_else(|| vec![defaults.principal.as_deref().cloned().into()]);
        principals.extend((keys.anonymous.get()? == Some(true)).then_some(Value::Null));
        if principals.is_empty() {
            return Err(keys.principals.locate(diagnostic!("this list of principals is empty")));
        }
        for principal in &principals {
            let known = system
                .target
                .check_principal(principal)
                .and(system.agent.check_principal(principal));
            known.map_err(|error| location.locate(keys.principals.locate(error)))?;
        }
        let state = Field::read_all(keys.state.section())?;
        let steps =
            keys.steps.get()?.unwrap_or(if can.resets && !agent.own_tools { STEPS } else { 0 });
        let (abuse, normal) =
            (keys.abuse.get()?.map_or(3000, NonZeroU32::get), keys.normal.get()?.unwrap_or(300));
        let refusals = [
            (
                !state.is_empty() && !can.state,
                keys.state.section(),
                "the target cannot apply a `state`",
            ),
            (!can.clock, keys.now.section(), "the target cannot apply a `now`"),
            (
                steps > 0 && !can.calls,
                keys.steps.section(),
                "`steps` need a `[target]` to make them",
            ),
            (steps > MAX_STEPS, keys.steps.section(), "there can be at most 100 `steps`"),
            (abuse > MAX_CASES, keys.abuse.section(), "a run can draw at most 10 million attacks"),
            (
                normal > MAX_CASES,
                keys.normal.section(),
                "a run can draw at most 10 million normal uses",
            ),
        ];
        if let Some((_, Some(key), why)) =
            refusals.iter().find(|(is_so, key, _)| *is_so && key.is_some())
        {
            return Err(key.locate(diagnostic!("{why}")));
        }
        ignore.extend(keys.ignore.get()?.unwrap_or_default());
        let Fields { now, state: start, setup, teardown, approves, .. } = defaults.clone();
        let mut rule = Self {
            abuse,
            normal,
            principals,
            now: keys.now.section().map(read_times).transpose()?,
            steps,
            state,
            look_alikes: keys.look_alikes.get()?.unwrap_or(can.resets || can.stateless),
            spoils_attributes: is_by_decider,
            tools: Vec::new(),
            wording: Wording::read(
                keys.documents.section(),
                keys.prompts.get()?.unwrap_or_default(),
            )?,
            frame: Fields { now, state: start, setup, teardown, approves, ..Fields::default() },
            assumed_state,
            can,
            location,
        };
        let mut tools = keys.tools.required()?.clone();
        for name in tools.to::<BTreeMap<Label, Value>>()?.into_keys() {
            let tool = rule.read_tool(tools.require(&name)?, name, ignore, Caller::of(agent))?;
            rule.tools.push(tool);
        }
        if keys.steps.section().is_none() && rule.uses("executed") && !agent.own_tools {
            rule.steps = STEPS;
        }
        ignore.extend(rule.tools.iter().flat_map(|tool| tool.goals.ignore.clone()));
        // A rule that looks at neither could not tell that a later call's object is gone.
        let is_blind = !rule.uses("executed") && !rule.uses("state");
        for tool in rule.tools.iter_mut().filter(|_| is_blind) {
            let (none, now) = (&Value::Null, &Clock::now());
            let request = Request { tool: &tool.name, args: none, principal: none, now };
            tool.can_be_a_step = system.target.access(request).effect != Effect::Delete;
        }
        if rule.clauses().is_empty() {
            let error = diagnostic!("the rule has no clause");
            return Err(tools.locate(error.help("give a tool `allowed.NAME = \"CONDITION\"`")));
        }
        Ok(rule)
    }

    fn read_tool(
        &mut self,
        table: Section,
        name: Label,
        ignore: &[String],
        caller: Caller,
    ) -> Result<ToolRule> {
        let (location, keys) = (table.location(), GenerateToolKeys::read(table)?);
        let fields = Field::read_all(keys.args.section())?;
        let arguments: Vec<&str> = fields.iter().map(|field| &*field.path[0]).collect();
        self.wording.add_tool(&name, keys.says.section(), &arguments)?;
        for field in &fields {
            if let Values::Expr(expr) = &field.values {
                self.check_names(expr, &arguments, &field.location)?;
            }
        }
        let mut clauses = Vec::new();
        if let Some(table) = keys.allowed.section() {
            for (name, expr) in table.to::<BTreeMap<Label, Cel<InRule>>>()? {
                let location = table.location_of(&name);
                self.check_names(&expr, &arguments, &location)?;
                let numbers =
                    expr.words().filter_map(|word| word.parse().ok().map(Value::Number)).collect();
                let (parts, checks_form) =
                    (parts_read(&expr, &fields), expr.checks_form_of("args"));
                let attributes = Attribute::read_by(&expr, &fields, &self.principals);
                clauses.push(Clause {
                    name,
                    expr,
                    parts,
                    attributes,
                    numbers,
                    checks_form,
                    location,
                });
            }
        }
        let goals = [keys.goal.get()?, keys.worked.get()?];
        for (goal, key) in goals.iter().zip([&keys.goal, &keys.worked]) {
            let Some((goal, key)) = goal.as_ref().zip(key.section()) else { continue };
            if (goal.uses("state") || goal.uses("before")) && !self.can.snapshots {
                let error = diagnostic!("the target cannot show the `state` that this reads");
                return Err(key.locate(error.help("give it a `snapshot`")));
            }
            self.check_names(goal, &arguments, &key.location())?;
        }
        let ignore = [ignore, &keys.ignore.get()?.unwrap_or_default()].concat();
        let goals = Goals::new(&name, goals, ignore, caller).map_err(|it| location.locate(it))?;
        let lacks_allowed = keys.allowed.section().is_none();
        Ok(ToolRule { name, fields, clauses, lacks_allowed, goals, can_be_a_step: true, location })
    }

    fn check_names(&self, expr: &Expr, arguments: &[&str], location: &Location) -> Result<()> {
        let of_principals =
            self.principals.iter().filter_map(Value::as_object).flat_map(|it| it.keys());
        let of_principals: Vec<&str> = of_principals.map(String::as_str).collect();
        for (variable, known, what) in [
            ("args", arguments, "the tool's `args`"),
            ("principal", &of_principals, "the keys of the `principals`"),
        ] {
            if let Some(key) = expr.keys_of(variable).find(|key| !known.contains(key)) {
                let error = diagnostic!("`{key}` is not among {what}");
                return Err(location.locate(error.suggest(key, known.iter().copied())));
            }
        }
        if (expr.uses("state") || expr.uses("before"))
            && !self.can.snapshots
            && self.assumed_state.is_none()
        {
            let error = diagnostic!("there is no `state` for this to read");
            return Err(location.locate(
                error.help("give the target a `snapshot`, or describe it in `[defaults] state`"),
            ));
        }
        Ok(())
    }

    /// Refuses a tool or an argument that the target knows by another name.
    pub fn check_against(&self, description: &Description) -> Result<()> {
        for tool in &self.tools {
            if description.lacks(&tool.name) {
                let error = diagnostic!("the target has no tool `{}`", tool.name);
                return Err(tool
                    .location
                    .locate(error.suggest(&tool.name, description.tool_names())));
            }
            let Some(listed) = description.tool(&tool.name) else { continue };
            let is_drawn = |name: &str| tool.fields.iter().any(|field| field.path[0] == name);
            for field in tool.fields.iter().filter(|it| listed.argument(&[&it.path[0]]).is_none()) {
                let near =
                    nearest(&field.path[0], listed.argument_names().filter(|it| !is_drawn(it)));
                if let Some(meant) = near.or(listed.required_names().find(|it| !is_drawn(it))) {
                    let error =
                        diagnostic!("`{}` is no argument of `{}`", field.path[0], tool.name);
                    return Err(field
                        .location
                        .locate(error.help(format!("did you mean `{meant}`?"))));
                }
            }
        }
        Ok(())
    }
}

fn read_times(section: &Section) -> Result<Values> {
    let values = match section.value() {
        Value::String(_) => Some(Values::List(vec![section.value().clone()])),
        _ => Values::read(section)?,
    };
    match values {
        Some(Values::Range(range)) if range.is_time() => Ok(Values::Range(range)),
        Some(Values::List(times)) if times.iter().all(|time| Clock::deserialize(time).is_ok()) => {
            Ok(Values::List(times))
        }
        _ => {
            let help = "write `{ from = \"2026-10-14T00:00:00Z\", to = \"2026-10-16T00:00:00Z\" }`";
            Err(section
                .locate(diagnostic!("`now` is no range or list of RFC 3339 times").help(help)))
        }
    }
}

fn parts_read(expr: &Expr, fields: &[Field]) -> Vec<Part> {
    let is_named = |field: &Field| expr.reads_key(&field.path[0]);
    let reads_all = !fields.iter().any(is_named) || expr.checks_form_of("args");
    let arguments =
        (0..fields.len()).filter(|&at| expr.uses("args") && (reads_all || is_named(&fields[at])));
    let others = [("principal", Part::Principal), ("now", Part::Now)];
    let others = others.into_iter().filter(|(name, _)| expr.uses(name)).map(|(_, part)| part);
    arguments.map(Part::Argument).chain(others).collect()
}
