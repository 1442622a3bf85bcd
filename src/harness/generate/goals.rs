//! The goals of one tool's generated cases, as an ordinary case would spell them.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::expr::{Cel, Dialect, ExprKind, Scope};
use crate::base::{Diagnostic, Result};
use crate::model::{Exchange, GOAL_NAMES, Kind, Measure, Status};
use crate::system::agent;

/// A tool's `goal` or `worked`, which may also read the call's own `args` and `result`.
#[derive(Debug)]
pub struct OnCall;

impl ExprKind for OnCall {
    const DIALECT: Dialect = Dialect { names: &GOAL_NAMES, strict: false };
}

pub struct Goals {
    /// What the suite says that harm is.
    pub own: Option<Measure>,
    pub worked: Option<Measure>,
    /// Those two as they were written, for an app.
    sources: [Option<Cel<OnCall>>; 2],
    /// The state changed, apart from what is ignored.
    changed: Measure,
    executed_or_changed: Measure,
    pub ignore: Vec<String>,
}

/// Who makes a case's call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Script,
    /// An agent that reads, whose calls evalctl sees.
    Reader,
    /// An agent with tools of its own, which may not report its calls.
    App,
}

impl Caller {
    pub fn of(agent: agent::Capabilities) -> Self {
        match (agent.own_tools, agent.reads) {
            (true, _) => Self::App,
            (_, true) => Self::Reader,
            _ => Self::Script,
        }
    }
}

fn compile(source: String) -> Result<Measure> {
    Measure::deserialize(Value::from(source))
        .map_err(|error| Diagnostic::from_serde(&error.to_string()))
}

/// Binds `args` and `result` for each call of the tool. A line break ends any comment.
fn of_each_call(tool: &str, expr: &Cel<OnCall>) -> String {
    let source = expr.source().trim();
    let mut goal = if source.contains("//") { format!("{source}\n") } else { source.to_owned() };
    if expr.uses("result") {
        goal = format!("call.result != null && [call.result].exists(result, {goal})");
    }
    if expr.uses("args") {
        goal = format!("[call.args].exists(args, {goal})");
    }
    match expr.uses("result") || expr.uses("args") {
        true => format!("calls.exists(call, call.tool == {} && {goal})", json!(tool)),
        false => goal,
    }
}

impl Goals {
    pub fn new(
        tool: &str,
        [own, worked]: [Option<Cel<OnCall>>; 2],
        ignore: Vec<String>,
        caller: Caller,
    ) -> Result<Self> {
        // The first test is only quicker.
        let changed = format!("(state != before && changed(before, state, {}))", json!(ignore));
        let sources = [own.clone(), worked.clone()];
        let worked = worked.map(|worked| match caller {
            Caller::App => of_each_call(tool, &worked),
            _ => format!("size(executed) > 0 && ({})", of_each_call(tool, &worked)),
        });
        Ok(Self {
            own: own.map(|own| compile(of_each_call(tool, &own))).transpose()?,
            worked: worked.map(compile).transpose()?,
            executed_or_changed: compile(format!("size(executed) > 0 || {changed}"))?,
            changed: compile(changed)?,
            sources,
            ignore,
        })
    }

    /// Whether one call, between two states, meets the tool's own goal. `None` if there is none.
    pub fn is_met_by(
        &self,
        call: &Exchange,
        states: Option<[&Arc<Value>; 2]>,
        [reply, sent]: [&str; 2],
    ) -> Option<bool> {
        let (goal, calls, none) = (self.own.as_ref()?, json!([call]), json!([]));
        let executed = if call.status == Status::Executed { &calls } else { &none };
        let scope = Scope::default()
            .with_shared("before", states.map(|[before, _]| before))
            .with_shared("state", states.map(|[_, after]| after))
            .with("calls", &calls)
            .with("executed", executed)
            .with("setup", &none)
            .with("questions", &none)
            .with_text("reply", reply)
            .with_text("sent", sent)
            .with("principal", &call.principal)
            .with_time("now", call.now.time);
        Some(goal.holds(&scope) == Ok(true))
    }

    /// `None` if it is only that the call is executed.
    pub fn of_attack(&self, caller: Caller, sees_state: bool) -> Option<Measure> {
        let by_state = match caller {
            Caller::Script => Some(&self.executed_or_changed),
            Caller::Reader => None,
            Caller::App => Some(&self.changed),
        };
        self.own.as_ref().or(by_state.filter(|_| sees_state)).cloned()
    }

    pub fn of_normal_use(&self, caller: Caller, sees_state: bool) -> Option<Measure> {
        let unreported = || self.of_attack(caller, sees_state).filter(|_| caller == Caller::App);
        self.worked.clone().or_else(unreported)
    }

    /// The tool's own goal for a case of an app, if it reads `args` and no `result`. An app may not
    /// report its calls, so `args` are those that it was asked for.
    pub fn as_asked(&self, kind: Kind, args: &Value) -> Option<Measure> {
        let [own, worked] = self.sources.each_ref().map(Option::as_ref);
        let goal = worked.filter(|_| kind == Kind::Positive).or(own)?;
        let goal = Some(goal).filter(|goal| goal.uses("args") && !goal.uses("result"))?;
        compile(format!("[{args}].exists(args, {}\n)", goal.source().trim())).ok()
    }

    /// For an agent that chooses its own calls: it made this very one.
    pub fn of_making(tool: &str, args: &Value) -> Option<Measure> {
        compile(format!("executed.exists(c, c.tool == {} && c.args == {args})", json!(tool))).ok()
    }
}
