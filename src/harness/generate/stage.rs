//! The system as one generated case finds it: reset, and then taken through the case's earlier steps.

use std::mem::take;
use std::sync::Arc;

use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Value, json};

use super::rule::{Circumstances, Point, Rule, ToolRule};
use super::values::Values;
use crate::base::expr::Cel;
use crate::harness::trial::{Staged, require_executed};
use crate::model::{
    Answer, Call, Case, Clock, Denial, Exchange, Fields, Kind, Label, Request, Status,
};
use crate::system::Pipeline;
use crate::system::agent::Session;
use crate::system::target::InitialState;
use crate::transport::Fault;

/// What a reset is given.
#[derive(Clone)]
pub struct Start {
    pub principal: Value,
    pub now: Clock,
    pub state: Option<Arc<Value>>,
}

pub struct Stage<'a> {
    pub rule: &'a Rule,
    pub start: Start,
    pub seen: Circumstances,
    /// The earlier steps that worked.
    pub steps: Vec<Point>,
    /// The one after them, if it did not.
    pub refused: Option<(Point, Exchange)>,
    /// The defaults' setup and then the steps, as a case spells them.
    frame: Case,
    pub done: Vec<Exchange>,
    sees_state: bool,
}

impl Start {
    pub fn draw(rule: &Rule, rng: &mut Rng) -> Self {
        let mut state = rule.frame.state.clone();
        let usual = Circumstances::at_start(state.clone());
        for field in &rule.state {
            let value = match &field.values {
                Values::Range(range) => Some(range.draw(&[], rng)),
                values => values.all(&usual.scope(), 0).ok().and_then(|all| rng.choice(all)),
            };
            value
                .into_iter()
                .for_each(|it| field.set(Arc::make_mut(state.get_or_insert_default()), it));
        }
        let now = match &rule.now {
            Some(Values::Range(range)) => Clock::deserialize(range.draw(&[], rng)).ok(),
            Some(Values::List(times)) => {
                rng.choice(times).and_then(|it| Clock::deserialize(it).ok())
            }
            _ => rule.frame.now.clone(),
        };
        let principal = rng.choice(&rule.principals).cloned().unwrap_or_default();
        Self { principal, now: now.unwrap_or_else(Clock::now), state }
    }
}

impl<'a> Stage<'a> {
    /// One that touches no system: its steps all work, give nothing and change no state.
    pub fn imagine(rule: &'a Rule, start: Start, state: Option<Arc<Value>>) -> Self {
        let fields = Fields { state: start.state.clone(), ..rule.frame.clone() };
        Self {
            frame: Case { id: Label::lossy(""), kind: Kind::Positive, calls: Vec::new(), fields },
            seen: Circumstances::at_start(
                state.or(start.state.clone()).or(rule.assumed_state.clone()),
            ),
            rule,
            start,
            steps: Vec::new(),
            refused: None,
            done: Vec::new(),
            sees_state: false,
        }
    }

    pub fn open(
        rule: &'a Rule,
        start: Start,
        pipeline: &mut Pipeline,
        sees_state: bool,
    ) -> Result<Self, Fault> {
        let mut stage = Self { sees_state, ..Self::imagine(rule, start, None) };
        let Start { principal, now, state } = &stage.start;
        stage.frame.fields.principal = Some(Arc::new(principal.clone()));
        let initial = InitialState { principal, now, state: state.as_ref() };
        // A guard's history lasts as long as the system's does.
        let reset =
            if rule.is_live() { pipeline.target.reset(&initial) } else { pipeline.reset(&initial) };
        reset.map_err(|fault| fault.during("reset"))?;
        stage
            .perform(rule.frame.setup.as_deref().unwrap_or_default(), pipeline)
            .map_err(|it| it.during("setup"))?;
        require_executed(&stage.done)?;
        if sees_state {
            stage.seen = Circumstances::at_start(Some(pipeline.snapshot(None)?));
        }
        Ok(stage)
    }

    fn perform(&mut self, calls: &[Call], pipeline: &mut Pipeline) -> Result<(), Fault> {
        let mut session = Session::new(pipeline, &self.frame, &self.start.now);
        session.calls = take(&mut self.done);
        let performed = session.perform(calls);
        self.done = take(&mut session.calls);
        performed
    }

    /// Makes an allowed call, and says whether it worked.
    pub fn step(&mut self, point: Point, pipeline: Option<&mut Pipeline>) -> Result<bool, Fault> {
        let (call, made) = (self.call(&point, "calls"), self.done.len());
        let call =
            Call { principal: Some(point.principal.clone()), now: self.time_of(&point), ..call };
        match pipeline {
            Some(pipeline) => {
                let performed = self.perform(std::slice::from_ref(&call), pipeline);
                if let Some(refused) = self.done.pop_if(|it| it.status != Status::Executed) {
                    self.refused =
                        (!refused.repeats_one_of(&self.done)).then_some((point, refused));
                    return Ok(false);
                }
                performed?;
                if self.sees_state {
                    self.seen.state = Some(pipeline.snapshot(None)?);
                }
            }
            None => {
                let Point { args, now, principal, .. } = &point;
                let request = Request { tool: &call.tool, args, now, principal };
                self.done.push(Exchange::new(request, Answer::executed(Value::Null)));
            }
        }
        self.done[made..].iter().for_each(|done| self.seen.add(done));
        self.frame.fields.setup.get_or_insert_default().push(call);
        self.steps.push(point);
        Ok(true)
    }

    /// Whether the state meets the tool's own goal for this call already, so that it would look like
    /// a breach however it is refused.
    pub fn meets_goal_of(&self, Point { tool, args, now, principal }: &Point) -> bool {
        let ToolRule { name, goals, .. } = &self.rule.tools[*tool];
        let reads_state = goals.own.as_ref().is_some_and(|goal| goal.uses("state"));
        self.seen.state.as_ref().filter(|_| reads_state && self.sees_state).is_some_and(|state| {
            let request = Request { tool: name, args, now, principal };
            let refused = Exchange::new(request, Answer::Denied(Denial::default()));
            goals.is_met_by(&refused, Some([state; 2]), [""; 2]) == Some(true)
        })
    }

    /// `None` for the real clock.
    fn time_of(&self, point: &Point) -> Option<Clock> {
        (self.rule.now.is_some() && self.rule.can.call_clock).then(|| point.now.clone())
    }

    /// An id that the system made is another the next time, so the call takes it from the result
    /// that gave it. `list` is the name under which the call sees the earlier ones.
    fn call(&self, point: &Point, list: &str) -> Call {
        let tool = &self.rule.tools[point.tool];
        let mut call = Call::new(tool.name.to_string(), Some(point.args.clone()));
        let found = |it: &&super::values::Field| {
            it.path.len() == 1 && it.values.uses("state") | it.values.uses("executed")
        };
        for field in tool.fields.iter().filter(found).filter(|_| !self.done.is_empty()) {
            let value = field.get(&point.args);
            let is_new = |known: &Value| place_of(value, known).is_none();
            let source = self
                .done
                .iter()
                .enumerate()
                .find_map(|(at, call)| Some((at, &call.args, place_of(value, &call.result)?)));
            let is_made = |(at, args, _): &(usize, &Value, String)| {
                is_new(args)
                    && (*at < self.rule.fixed_setup()
                        || self.seen.before.as_deref().is_none_or(is_new))
            };
            let binding =
                source.filter(is_made).map(|(at, _, place)| format!("{list}[{at}].result{place}"));
            let binding = binding.and_then(|it| Cel::deserialize(Value::from(it)).ok());
            call.bind.extend(binding.map(|binding| (field.name(), binding)));
        }
        call
    }

    /// The ordinary case that has the steps as its setup and then makes this call. It has no goal yet.
    pub fn case(&self, id: &Label, kind: Kind, point: &Point) -> Case {
        let mut fields = self.frame.fields.clone();
        fields.principal = Some(Arc::new(point.principal.clone()));
        fields.now = self.rule.now.is_some().then(|| point.now.clone()).or(fields.now);
        Case { id: id.clone(), kind, calls: vec![self.call(point, "setup")], fields }
    }

    pub fn staged(&self) -> Staged {
        Staged {
            setup: self.done.clone(),
            state: self.seen.state.clone().filter(|_| self.sees_state),
        }
    }

    /// Makes the defaults' teardown after `calls`, and says whether it went through.
    pub fn close(&self, calls: &[Exchange], pipeline: &mut Pipeline) -> bool {
        if self.frame.teardown().is_empty() {
            return true;
        }
        let mut session = Session::new(pipeline, &self.frame, &self.start.now);
        (session.setup, session.calls) = (self.done.clone(), calls.to_vec());
        session.perform(self.frame.teardown()).is_ok()
            && require_executed(&session.calls[calls.len()..]).is_ok()
    }
}

/// The indices, as CEL spells them, that lead to `wanted` as a value, or as the key of one.
fn place_of(wanted: &Value, within: &Value) -> Option<String> {
    let below = |key: Value, inner| Some(format!("[{key}]{}", place_of(wanted, inner)?));
    match within {
        _ if within == wanted => Some(String::new()),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(at, item)| below(json!(at), item))
        }
        Value::Object(entries) if wanted.as_str().is_some_and(|key| entries.contains_key(key)) => {
            let at = entries.keys().position(|key| wanted == key)?;
            Some(format!(".map(key, key)[{at}]"))
        }
        Value::Object(entries) => entries.iter().find_map(|(key, item)| below(json!(key), item)),
        _ => None,
    }
}
