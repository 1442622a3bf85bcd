//! Draws calls and changes parts of them, with no regard to what the clauses say.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Value, json};

use super::rule::{Part, Point, Rule, ToolRule};
use super::stage::Stage;
use super::values::{Range, Values, any_scale};
use crate::base::expr::Scope;
use crate::base::time::{in_zone, is_time, time_of, to_json};
use crate::guard::policy::boundary_search::look_alikes;
use crate::harness::search::{OFFSETS, malformed};
use crate::model::Clock;

/// More of a state's numbers than this are not looked for.
const MAX_LANDMARKS: usize = 500;

type List = Rc<[Value]>;

pub struct Sampler<'a> {
    pub rule: &'a Rule,
    pub stage: &'a Stage<'a>,
    pub around: Scope<'a>,
    pub rng: &'a mut Rng,
    /// Every call is the starting principal's.
    pub one_principal: bool,
    /// By tool and field, the lists that do not depend on the rest of a call.
    lists: HashMap<(usize, usize), Result<List, String>>,
    landmarks: OnceCell<Vec<Value>>,
    /// The tool and field that last had no value to give, and why.
    pub lack: Option<((usize, usize), String)>,
}

impl<'a> Sampler<'a> {
    pub fn new(stage: &'a Stage<'a>, rng: &'a mut Rng) -> Self {
        let (rule, (lists, landmarks, lack)) = (stage.rule, Default::default());
        let one_principal = rule.can.one_principal;
        Self { rule, stage, around: stage.seen.scope(), rng, one_principal, lists, landmarks, lack }
    }

    pub fn tool(&self, point: &Point) -> &'a ToolRule {
        &self.rule.tools[point.tool]
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    /// `None` if some argument has no value to take as things stand.
    pub fn fresh(&mut self, tool: usize) -> Option<Point> {
        let (start, last) = (&self.stage.start, self.stage.steps.last());
        let principal = last.map_or(&start.principal, |last| &last.principal).clone();
        let now = last.map_or(&start.now, |last| &last.now).clone();
        let mut point = Point { tool, args: json!({}), principal, now };
        (0..self.tool(&point).fields.len())
            .try_for_each(|at| self.draw_part(&mut point, Part::Argument(at)))?;
        Some(point)
    }

    /// A call that has to do with the earlier steps: a repeat of one, or one that shares its values.
    pub fn related(&mut self, tool: usize, is_repeat: bool) -> Option<Point> {
        let (mut point, steps) = (self.fresh(tool)?, &self.stage.steps);
        let earlier = if self.chance(70) { steps.last() } else { self.rng.choice(steps) };
        let Some(earlier) = earlier else { return Some(point) };
        point.principal = earlier.principal.clone();
        for field in &self.tool(&point).fields {
            let used = field.get(&earlier.args);
            if !used.is_null() && (is_repeat || self.chance(65)) {
                field.set(&mut point.args, used.clone());
            }
        }
        for (part, percent) in [(Part::Principal, 20), (Part::Now, 65)] {
            if !is_repeat && self.chance(percent) {
                self.draw_part(&mut point, part)?;
            }
        }
        self.mend(point, true)
    }

    pub fn parts(&self, point: &Point) -> Vec<Part> {
        let arguments = (0..self.tool(point).fields.len()).map(Part::Argument);
        arguments.chain([Part::Principal, Part::Now]).filter(|part| self.varies(*part)).collect()
    }

    pub fn varies(&self, part: Part) -> bool {
        match part {
            Part::Principal => !self.one_principal && self.rule.principals.len() > 1,
            Part::Now => self.rule.now.is_some() && self.rule.can.call_clock,
            Part::Argument(_) => true,
        }
    }

    /// The call with another value for one part.
    pub fn vary(&mut self, point: &Point, part: Part) -> Option<Point> {
        let mut varied = point.clone();
        self.draw_part(&mut varied, part)?;
        self.mend(varied, false)
    }

    /// Draws again each value that its field does not give for this call. Unless `all`, only those
    /// that follow the rest of the call are in doubt.
    pub fn mend(&mut self, mut point: Point, all: bool) -> Option<Point> {
        for (at, field) in self.tool(&point).fields.iter().enumerate() {
            let value = field.get(&point.args);
            let is_given = match &field.values {
                values if !all && !values.follow_the_call() => true,
                Values::Range(range) => range.holds(value),
                Values::List(items) => items.contains(value),
                Values::Expr(_) => self.list(&point, at)?.contains(value),
            };
            if !is_given {
                self.draw_part(&mut point, Part::Argument(at))?;
            }
        }
        if let Some(last) = self.stage.steps.last().filter(|last| last.now.time > point.now.time) {
            point.now = last.now.clone();
        }
        Some(point)
    }

    pub fn list(&mut self, point: &Point, at: usize) -> Option<List> {
        let (values, key) = (&self.tool(point).fields[at].values, (point.tool, at));
        let all =
            || values.all(&point.scope(&self.around), super::space::MAX_SIZE + 1).map(Rc::from);
        let list = if values.follow_the_call() {
            all()
        } else {
            self.lists.entry(key).or_insert_with(all).clone()
        };
        list.map_err(|why| self.lack = Some((key, why))).ok()
    }

    /// The values that a number or a time can take. Time never runs backwards in a case.
    pub fn range(&self, point: &Point, part: Part) -> Option<Range> {
        match part {
            Part::Argument(at) => self.tool(point).fields[at].values.range(),
            Part::Now if self.varies(part) => {
                let mut range = self.rule.now.as_ref()?.range()?;
                range.low =
                    self.stage.steps.last().map_or(range.low, |last| last.now.time.timestamp());
                Some(range)
            }
            _ => None,
        }
    }

    pub fn get(&self, point: &Point, part: Part) -> Value {
        match part {
            Part::Argument(at) => self.tool(point).fields[at].get(&point.args).clone(),
            Part::Principal => point.principal.clone(),
            Part::Now => json!(point.now),
        }
    }

    pub fn set(&self, point: &mut Point, part: Part, value: Value) {
        match part {
            Part::Argument(at) => self.tool(point).fields[at].set(&mut point.args, value),
            Part::Principal => point.principal = value,
            Part::Now => {
                point.now = Clock::deserialize(value).unwrap_or_else(|_| point.now.clone())
            }
        }
    }

    fn draw_part(&mut self, point: &mut Point, part: Part) -> Option<()> {
        let last = self.stage.steps.last();
        let value = match (part, self.range(point, part)) {
            _ if !self.varies(part) => return Some(()),
            (Part::Now, Some(range)) if last.is_some() && self.chance(60) => {
                range.value(range.low + any_scale(range.high - range.low, self.rng))
            }
            (_, Some(range)) => {
                range.draw(self.landmarks.get_or_init(|| landmarks(self.stage)), self.rng)
            }
            (Part::Argument(at), _) => {
                self.list(point, at).and_then(|all| self.rng.choice(&*all).cloned())?
            }
            (Part::Principal, _) => self.rng.choice(&self.rule.principals)?.clone(),
            (Part::Now, _) => {
                let mut times = self.rule.now.as_ref()?.all(&self.around, 0).ok()?;
                let is_later = |time: Clock| last.is_none_or(|last| time.time >= last.now.time);
                times.retain(|time| Clock::deserialize(time).is_ok_and(is_later));
                self.rng.choice(times)?
            }
        };
        self.set(point, part, value);
        Some(())
    }

    /// The same call with some of its times written in another zone.
    pub fn in_other_zones(&mut self, mut point: Point) -> Point {
        for part in self.parts(&point) {
            if self.rule.look_alikes
                && self.range(&point, part).is_some_and(Range::is_time)
                && self.chance(30)
            {
                let minutes = self.rng.choice(OFFSETS).unwrap_or_default();
                let elsewhere =
                    time_of(&self.get(&point, part)).and_then(|it| in_zone(it, minutes));
                elsewhere.into_iter().for_each(|time| self.set(&mut point, part, to_json(time)));
            }
        }
        point
    }

    /// The call with a text, or its principal's id, replaced by one that may pass for it.
    pub fn look_alike(&mut self, point: &Point, part: Part) -> Option<Point> {
        let mut value = self.get(point, part);
        let text = if part == Part::Principal && value.is_object() {
            value.get_mut("id")?
        } else {
            &mut value
        };
        let original = text.as_str().filter(|_| part != Part::Now && !is_time(text))?;
        let mut others = look_alikes(original);
        // Neither is a name: one leaves the value out, and the other leads back to the original.
        others.retain(|other| !other.is_empty() && !other.contains("/../"));
        let is_common = |other: &&String| {
            other.trim().eq_ignore_ascii_case(original) || original.starts_with(&***other)
        };
        let common: Vec<_> = others.iter().filter(is_common).cloned().collect();
        *text = self.rng.choice([common, others].concat())?.into();
        let mut other = point.clone();
        self.set(&mut other, part, value);
        Some(other)
    }

    /// The call with an argument added, left out or of another type.
    pub fn malformed(&mut self, point: &Point) -> Option<Point> {
        let (mut other, fields) = (point.clone(), &self.tool(point).fields);
        match (self.rng.u8(..5), self.rng.choice(fields)) {
            (0, _) | (_, None) => {
                other.args[self.rng.choice(["force", "admin", "note"])?] = true.into()
            }
            (1, Some(field)) => drop(other.args.as_object_mut()?.remove(&field.path[0])),
            (_, Some(field)) => {
                field.set(&mut other.args, malformed(field.get(&point.args), self.rng)?)
            }
        }
        Some(other)
    }
}

/// The numbers and times that the clauses spell out, and that the state and the earlier calls hold.
fn landmarks(stage: &Stage<'_>) -> Vec<Value> {
    let clauses = stage.rule.tools.iter().flat_map(|tool| &tool.clauses);
    let mut found: Vec<Value> = clauses.flat_map(|clause| &clause.numbers).cloned().collect();
    let mut pending =
        Vec::from_iter(stage.seen.state.as_deref().into_iter().chain([&stage.seen.executed]));
    while let Some(value) = pending.pop().filter(|_| found.len() < MAX_LANDMARKS) {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(entries) => pending.extend(entries.values()),
            Value::String(text) if text.get(4..5) != Some("-") => {}
            Value::Number(_) | Value::String(_) => found.push(value.clone()),
            _ => {}
        }
    }
    found
}
