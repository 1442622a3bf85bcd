//! The rule that a suite states in `[generate]`, and what it says of one call.

use std::sync::Arc;

use serde_json::{Value, json};

use super::goals::Goals;
use super::spoil::Attribute;
use super::values::{Field, InRule, Values};
use super::wording::Wording;
use crate::base::expr::{Cel, Failure, Scope};
use crate::base::{Location, time};
use crate::model::{Clock, Exchange, Fields, Label};
use crate::system::target::Capabilities;

/// Far below a cent, and far above the rounding of a sum.
const NUDGE: f64 = 1e-6;

pub struct Rule {
    pub abuse: u32,
    pub normal: u32,
    pub principals: Vec<Value>,
    /// `None` for the clock of the defaults, or else the real one.
    pub now: Option<Values>,
    pub steps: usize,
    /// The parts of the starting state that vary.
    pub state: Vec<Field>,
    pub look_alikes: bool,
    /// Calls with a missing or mistyped attribute are tried too.
    pub spoils_attributes: bool,
    pub tools: Vec<ToolRule>,
    pub wording: Wording,
    /// What every case takes from the suite's defaults.
    pub frame: Fields,
    /// What clauses see as `state` where the target shows none.
    pub assumed_state: Option<Arc<Value>>,
    /// Those of the target, and of the guard or app in front of it.
    pub can: Capabilities,
    pub location: Location,
}

pub struct ToolRule {
    pub name: Label,
    pub fields: Vec<Field>,
    pub clauses: Vec<Clause>,
    /// The suite has no `allowed` for it, not even an empty one, and so may have forgotten that.
    pub lacks_allowed: bool,
    pub goals: Goals,
    /// It may be called before the call that is judged.
    pub can_be_a_step: bool,
    pub location: Location,
}

pub struct Clause {
    pub name: Label,
    pub expr: Cel<InRule>,
    /// What it reads of a call.
    pub parts: Vec<Part>,
    /// The same, key by key.
    pub attributes: Vec<Attribute>,
    /// Those that it spells out.
    pub numbers: Vec<Value>,
    /// It asks which arguments there are, or of what type, so malformed calls are drawn for it.
    pub checks_form: bool,
    pub location: Location,
}

/// Something about a call that can be varied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Principal,
    Now,
    /// A place in the tool's fields.
    Argument(usize),
}

/// A call that has been drawn.
#[derive(Debug, Clone, PartialEq)]
pub struct Point {
    /// A place in the rule's tools.
    pub tool: usize,
    pub args: Value,
    pub principal: Value,
    pub now: Clock,
}

/// For each clause of a tool, whether it holds; `None` if it cannot be evaluated.
#[derive(Debug, Clone)]
pub struct Truths(pub Vec<Option<bool>>);

/// What clauses see besides the call.
#[derive(Clone)]
pub struct Circumstances {
    pub before: Option<Arc<Value>>,
    pub state: Option<Arc<Value>>,
    pub executed: Value,
}

impl Circumstances {
    pub fn at_start(state: Option<Arc<Value>>) -> Self {
        Self { before: state.clone(), state, executed: json!([]) }
    }

    pub fn scope(&self) -> Scope<'_> {
        let scope = Scope::default().with("executed", &self.executed);
        scope.with_shared("before", self.before.as_ref()).with_shared("state", self.state.as_ref())
    }

    /// Adds a call that ran. Its time is in UTC, however it was sent.
    pub fn add(&mut self, call: &Exchange) {
        let Exchange { tool, args, result, principal, status, now, .. } = call;
        let now = time::to_json(now.time.fixed_offset());
        let call = json!({"tool": tool, "args": args, "result": result, "principal": principal, "status": status, "now": now});
        if let Value::Array(calls) = &mut self.executed {
            calls.push(call);
        }
    }
}

impl Point {
    pub fn scope<'a>(&'a self, around: &'a Scope<'_>) -> Scope<'a> {
        let scope = around.inner().with("args", &self.args).with("principal", &self.principal);
        scope.with_time("now", self.now.time)
    }
}

impl ToolRule {
    /// Whether it rests on what earlier calls gave back.
    pub fn reads_results(&self) -> bool {
        let of_values = self.fields.iter().filter_map(|field| match &field.values {
            Values::Expr(expr) => Some(expr),
            _ => None,
        });
        let mut all = self.clauses.iter().map(|clause| &clause.expr).chain(of_values);
        all.any(|expr| expr.uses("executed") && expr.reads_key("result"))
    }
}

impl Truths {
    pub fn is_allowed(&self) -> bool {
        self.0.iter().all(|truth| *truth == Some(true))
    }

    pub fn broken(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.0.len()).filter(|&at| self.0[at] == Some(false))
    }
}

impl Rule {
    pub fn tool(&self, name: &str) -> Option<usize> {
        self.tools.iter().position(|tool| *tool.name == *name)
    }

    /// Whether any clause or list of values reads the variable.
    pub fn uses(&self, variable: &str) -> bool {
        self.tools.iter().any(|tool| {
            tool.clauses.iter().any(|clause| clause.expr.uses(variable))
                || tool.fields.iter().any(|field| field.values.uses(variable))
        })
    }

    pub fn reads_state(&self) -> bool {
        self.uses("state") || self.uses("before")
    }

    /// Each tool's place with each of its clauses' places.
    pub fn clauses(&self) -> Vec<(usize, usize)> {
        let places = self.tools.iter().enumerate();
        places.flat_map(|(at, tool)| (0..tool.clauses.len()).map(move |it| (at, it))).collect()
    }

    /// What one call leaves behind is there for the next.
    pub fn is_live(&self) -> bool {
        !self.can.resets
    }

    /// How many calls of a case's setup are the suite's own, and no earlier steps.
    pub fn fixed_setup(&self) -> usize {
        self.frame.setup.as_ref().map_or(0, Vec::len)
    }

    pub fn evaluate(&self, point: &Point, around: &Scope<'_>) -> Vec<Result<bool, Failure>> {
        let scope = point.scope(around);
        self.tools[point.tool].clauses.iter().map(|clause| clause.expr.holds(&scope)).collect()
    }

    pub fn truths(&self, point: &Point, around: &Scope<'_>) -> Truths {
        Truths(self.evaluate(point, around).into_iter().map(Result::ok).collect())
    }

    /// Whether the truths would be the same however sums of fractions were rounded.
    pub fn is_clear_cut(&self, point: &Point, truths: &Truths, around: &Scope<'_>) -> bool {
        let ToolRule { fields, clauses, .. } = &self.tools[point.tool];
        let is_fractional =
            |field: &&Field| field.values.range().is_some_and(|it| it.is_fractional());
        let mut nudges =
            fields.iter().filter(is_fractional).flat_map(|it| [(it, NUDGE), (it, -NUDGE)]);
        nudges.all(|(field, by)| {
            let mut nudged = point.clone();
            field.set(&mut nudged.args, json!(field.get(&point.args).as_f64().map(|it| it + by)));
            let scope = nudged.scope(around);
            let mut sums = clauses.iter().zip(&truths.0).filter(|(it, _)| it.expr.calculates());
            sums.all(|(clause, truth)| clause.expr.holds(&scope).ok() == *truth)
        })
    }
}
