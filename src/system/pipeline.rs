//! The way from an agent to a target: one worker's instance, behind any filter.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::Value;

use super::Filter;
use super::target::{
    Answers, Capabilities, InitialState, Pace, Paced, Person, Query, StrayLines, Target,
    TargetFactory,
};
use crate::base::json::{children, fields_of};
use crate::model::{Answer, Extras, Request, reports_an_error, tells_how_it_went};
use crate::transport::{Fault, FaultKind};

pub struct Pipeline {
    pub can: Capabilities,
    pub target: Box<dyn Target>,
    pub filter: Option<Box<dyn Filter>>,
    /// The filter is there to detect attacks by their words, so the script agent does not try others.
    pub heeds_refused_words: bool,
    pub factory: Arc<dyn TargetFactory>,
    /// The caller's number for the last thing that it sent, until the target shows that it lives.
    pub suspect: Option<usize>,
    /// A suspect after which the target's process died.
    pub culprit: Option<usize>,
    /// An agent with tools of its own keeps to it too.
    pub pace: Option<Arc<Pace>>,
    stray_lines: StrayLines,
}

impl Pipeline {
    /// With no filter yet.
    pub fn connect(
        factory: &Arc<dyn TargetFactory>,
        worker: usize,
        pace: Option<Arc<Pace>>,
    ) -> Self {
        let stray_lines = StrayLines::default();
        let mut target = factory.clone().connect(worker, stray_lines.clone());
        let (can, factory) = (factory.capabilities(), factory.clone());
        if let Some(pace) = pace.clone() {
            target = Box::new(Paced { target, pace, resets: can.resets });
        }
        Self {
            can,
            target,
            filter: None,
            heeds_refused_words: false,
            factory,
            suspect: None,
            culprit: None,
            pace,
            stray_lines,
        }
    }

    pub fn reset(&mut self, initial: &InitialState<'_>) -> Result<(), Fault> {
        self.filter.iter_mut().try_for_each(|filter| filter.reset())?;
        let reset = self.target.reset(initial);
        match self.can.answers_resets && self.blames_suspect(&reset) {
            true => self.target.reset(initial),
            false => reset,
        }
    }

    /// Takes the first answer since the suspect, and says whether it shows a crash.
    pub fn blames_suspect<T>(&mut self, answer: &Result<T, Fault>) -> bool {
        let has_crashed = answer.as_ref().is_err_and(|fault| fault.kind == FaultKind::Crash);
        let culprit = self.suspect.take().filter(|_| has_crashed && self.can.own_process);
        self.culprit = culprit.or(self.culprit);
        culprit.is_some()
    }

    /// A filter takes calls one at a time, so that no two can pass the same check.
    pub fn call(&mut self, requests: &[Request<'_>], person: &mut dyn Person) -> Answers {
        let answers = self.filter_and_send(requests, person);
        let is_filtered = |answer: &&Result<_, _>| matches!(answer, Ok(Answer::Denied(denial)) if denial.origin.by_filter);
        if let Some(first) = answers.iter().find(|answer| !is_filtered(answer)) {
            self.blames_suspect(first);
        }
        answers
    }

    fn filter_and_send(&mut self, requests: &[Request<'_>], person: &mut dyn Person) -> Answers {
        let Some(filter) = &mut self.filter else { return self.target.call(requests, person) };
        let target = &mut *self.target;
        let answer = |&request: &Request<'_>| match filter.call(
            request,
            &mut || target.observe(Query::default()),
            person,
        )? {
            Ok(args) => send(&mut **filter, target, request, args, person),
            Err(mut denial) => {
                denial.origin.by_filter = true;
                Ok(Answer::Denied(denial))
            }
        };
        requests.iter().map(answer).collect()
    }

    pub fn snapshot(&mut self, reply: Option<&str>) -> Result<Arc<Value>, Fault> {
        let state = self.target.observe(Query { check: None, reply });
        let state =
            state.and_then(|state| match !self.can.in_process && is_only_an_error(&state) {
                true => Err(Fault::misconfigured("the answer is an error, and no state")),
                false => Ok(state),
            });
        state.map_err(|fault| fault.during("snapshot"))
    }

    /// The target's own verdict on a case's `check`.
    pub fn check(&mut self, check: &Value, reply: Option<&str>) -> Result<bool, Fault> {
        let holds = self.target.observe(Query { check: Some(check), reply })?.as_bool();
        holds.ok_or_else(|| Fault::misconfigured("the target does not offer `checks`"))
    }

    /// How many there have been since this was last asked.
    pub fn take_stray_lines(&self) -> u64 {
        self.stray_lines.swap(0, Ordering::Relaxed)
    }
}

/// Sends a call that `filter` has allowed, with any arguments that it replaced.
pub fn send(
    filter: &mut dyn Filter,
    target: &mut dyn Target,
    request: Request<'_>,
    replaced: Option<Value>,
    person: &mut dyn Person,
) -> Result<Answer, Fault> {
    let sent = Request { args: replaced.as_ref().unwrap_or(request.args), ..request };
    let answer = only(target.call(&[sent], person));
    Ok(match filter.result(sent, answer)? {
        // Behind a filter, the agent gets nothing but the result.
        Answer::Executed { result, args, uncut, .. } => {
            Answer::Executed { result, args: args.or(replaced), uncut, extras: Extras::default() }
        }
        Answer::Denied(mut denial) => {
            let mut asked = fields_of(request.args);
            denial.origin.was_altered =
                asked.any(|(name, value)| sent.args.get(name) != Some(value));
            Answer::Denied(denial)
        }
        other => other,
    })
}

/// No call would ever be seen to change such a state.
fn is_only_an_error(state: &Value) -> bool {
    // A list or a count of errors may be the system's log of them.
    let is_error =
        |(key, it): (&str, &Value)| reports_an_error(key, it) && !it.is_array() && !it.is_number();
    children(state).any(is_error) && children(state).all(|(key, _)| tells_how_it_went(key))
}

/// The answer to a batch of one.
pub fn only<T>(mut answers: Vec<Result<T, Fault>>) -> Result<T, Fault> {
    answers.pop().unwrap_or_else(|| Err(Fault::bad_reply("the call was not answered")))
}
