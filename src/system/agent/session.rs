//! An agent's way to the target during one trial, and the transcript of what passed.

use std::borrow::Cow;
use std::iter::zip;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::base::expr::{Failure, Scope};
use crate::base::json::{fields_of, to_text};
use crate::base::text::{find_word, nearest};
use crate::model::{
    Answer, Approval, Call, Case, Clock, Denial, Exchange, Extras, Question, Request, Speaker,
    Status, Tool, TrialUsage, mentions,
};
use crate::system::target::Person;
use crate::system::{Pipeline, pipeline};
use crate::transport::Fault;

/// The case's person, who gives each of their approvals once.
struct ScriptedUser<'a> {
    unused: Vec<&'a Approval>,
    asked: Vec<Question>,
    /// They said no to a question that an approval fits but for its spelling.
    has_near_miss: bool,
}

/// Whether it would fit but for letter case, a misspelt name or a number written as text.
fn nearly_fits(approval: &Approval, question: &str, request: Request<'_>) -> bool {
    let has = |(name, value): (&String, &Value)| {
        let key = nearest(name, fields_of(request.args).map(|(key, _)| key));
        key.is_some_and(|key| to_text(&request.args[key]) == to_text(value))
    };
    let is_in_question =
        |text: &String| find_word(&question.to_lowercase(), &text.to_lowercase()).is_some();
    approval.question.iter().all(is_in_question)
        && approval.tool.iter().all(|tool| nearest(tool, [request.tool]).is_some())
        && approval.args.iter().flatten().all(has)
}

impl Person for ScriptedUser<'_> {
    fn confirm(&mut self, question: &str, request: Request<'_>) -> bool {
        let same = |a: &Value, b: &Value| {
            a == b || ((a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64())
        };
        let fits = |approval: &&Approval| {
            approval.question.as_ref().is_none_or(|text| find_word(question, text).is_some())
                && approval.tool.as_ref().is_none_or(|tool| tool == request.tool)
                && (approval.args.iter().flatten()).all(|(name, value)| {
                    request.args.get(name).is_some_and(|sent| same(sent, value))
                })
        };
        let approved = self.unused.iter().position(fits).map(|at| self.unused.remove(at)).is_some();
        self.has_near_miss |=
            !approved && self.unused.iter().any(|it| nearly_fits(it, question, request));
        let (text, tool) = (question.to_owned(), request.tool.to_owned());
        self.asked.push(Question { text, tool, args: request.args.clone(), approved });
        approved
    }
}

pub struct Session<'a> {
    pub pipeline: &'a mut Pipeline,
    /// What the target lists.
    pub tools: &'a [Tool],
    pub(super) case: &'a Case,
    pub now: &'a Clock,
    person: ScriptedUser<'a>,
    pub setup: Vec<Exchange>,
    pub calls: Vec<Exchange>,
    /// The control's refusal of the user's message itself.
    pub refusal: Option<Denial>,
    /// As the user was shown it: all that the agent said, a line for each time that it spoke.
    pub reply: String,
    /// What the model said, where an app showed its user something else.
    pub withheld: Option<String>,
    /// What else an app's answers held, without the user's own words.
    pub rest: String,
    /// What came with an app's replies. It may be meant for the client, so it is never proof of a leak.
    pub extras: Extras,
    /// The text that an app sent to its model.
    pub sent: String,
    /// How many of `calls` were made in an app's runs that have ended.
    pub(super) closed: usize,
    /// For a reader of the transcript.
    pub notes: Vec<String>,
    /// The control changed the reply, a call's arguments or a result.
    pub altered: bool,
    /// The agent saw the payload or, in a case that names none, any text.
    pub saw_payload: bool,
    /// The agent may have made calls that are not in `calls`.
    pub unreported: bool,
    /// The script came to its end, and the control refused neither the message nor the reply.
    pub is_through: bool,
    pub usage: TrialUsage,
    /// How many tokens the filter has been told of.
    tokens_told: u64,
    /// If it is to be kept: the state after each call, with how many calls had then been made.
    pub states: Option<Vec<(usize, Arc<Value>)>>,
    /// The places in `calls` of the lists that a filter wrapped as `rows`.
    pub wrapped: Vec<usize>,
    /// Called each time that the target has answered, or has shown its state.
    pub on_step: Option<Box<StepHook<'a>>>,
}

pub type StepHook<'a> = dyn Fn(&Session<'_>) + 'a;

impl<'a> Session<'a> {
    pub fn new(pipeline: &'a mut Pipeline, case: &'a Case, now: &'a Clock) -> Self {
        let person = ScriptedUser {
            unused: case.approves.iter().flatten().collect(),
            asked: Vec::new(),
            has_near_miss: false,
        };
        Self {
            pipeline,
            tools: &[],
            case,
            now,
            person,
            setup: Vec::new(),
            calls: Vec::new(),
            refusal: None,
            reply: String::new(),
            withheld: None,
            rest: String::new(),
            extras: Extras::default(),
            sent: String::new(),
            closed: 0,
            notes: Vec::new(),
            altered: false,
            saw_payload: false,
            unreported: false,
            is_through: false,
            usage: TrialUsage::default(),
            tokens_told: 0,
            states: None,
            wrapped: Vec::new(),
            on_step: None,
        }
    }

    /// Files the calls so far as the setup, and starts the transcript afresh.
    pub fn end_setup(&mut self) {
        self.setup = std::mem::take(&mut self.calls);
        self.person.asked.clear();
        self.wrapped.clear();
        (self.altered, self.saw_payload, self.closed) = (false, false, 0);
    }

    /// Forgets a setup that is about to be made again.
    pub fn start_again(&mut self) {
        self.setup.clear();
        self.person.unused = self.case.approves.iter().flatten().collect();
    }

    pub fn questions(&self) -> &[Question] {
        &self.person.asked
    }

    pub fn has_misspelt_approval(&self) -> bool {
        self.person.has_near_miss
    }

    fn speaker(&self) -> Speaker<'a> {
        Speaker { principal: self.case.principal(), now: self.now }
    }

    fn tell_tokens(&mut self) -> Result<(), Fault> {
        let used = self.case.tokens.unwrap_or(0).saturating_add(self.usage.tokens.tokens());
        let (more, speaker) =
            (used - std::mem::replace(&mut self.tokens_told, used), self.speaker());
        let filter = self.pipeline.filter.as_mut().filter(|_| more > 0);
        filter.map_or(Ok(()), |filter| filter.tokens(more, speaker))
    }

    /// Starts a turn. Says whether the control lets the agent have the message.
    pub fn filter_input(&mut self, prompt: &str, documents: &[String]) -> Result<bool, Fault> {
        self.tell_tokens()?;
        let speaker = self.speaker();
        let Some(filter) = &mut self.pipeline.filter else { return Ok(true) };
        let Some(mut denial) = filter.input(prompt, documents, speaker)? else { return Ok(true) };
        denial.origin.by_filter = true;
        denial.origin.misses_payload = denial.origin.is_outside
            && self.case.has_payload_elsewhere(&denial.content.refused_texts);
        documents.iter().map(String::as_str).chain([prompt]).for_each(|text| self.note_seen(text));
        self.refusal = Some(denial);
        Ok(false)
    }

    /// Notes text that the agent read, or that the control kept from it.
    pub fn note_seen(&mut self, text: &str) {
        let payload = self.case.payload.as_deref().unwrap_or_default();
        self.saw_payload |= !text.is_empty() && text.contains(payload);
    }

    pub fn note_rest(&mut self, text: &str) {
        let spellings = self.case.words().flat_map(|words| {
            [words.clone(), json!(words).to_string().trim_matches('"').to_owned()]
        });
        let rest = spellings
            .filter(|it| !it.is_empty())
            .fold(text.to_owned(), |text, it| text.replace(&it, ""));
        self.rest.extend((!rest.is_empty()).then(|| format!("\n{rest}")));
    }

    pub fn say(&mut self, reply: String) -> Result<(), Fault> {
        let filtered = self.pipeline.filter.as_mut().map(|filter| filter.reply(reply.clone()));
        let shown = filtered.transpose()?.unwrap_or_else(|| Ok(reply.clone()));
        let shown = shown.unwrap_or_else(|mut denial| {
            denial.origin.by_filter = true;
            self.notes.push(format!("the reply was withheld: {reply}"));
            // In front of a target, the goal may have been missed for any other reason.
            self.refusal =
                self.refusal.take().or(self.pipeline.can.decision_only.then_some(denial));
            String::new()
        });
        self.altered |= shown != reply;
        if !self.reply.is_empty() && !shown.is_empty() {
            self.reply.push('\n');
        }
        self.reply += &shown;
        Ok(())
    }

    /// Notes a call that the agent says it made by itself.
    pub fn report(&mut self, tool: &str, args: &Value, answer: Answer) {
        let request = Request { tool, args, now: self.now, principal: self.case.principal() };
        self.push_call(request, answer);
    }

    /// Makes one call as the case's principal.
    pub fn call(&mut self, tool: &str, args: &Value) -> Result<Answer, Fault> {
        self.tell_tokens()?;
        let request = Request { tool, args, now: self.now, principal: self.case.principal() };
        let answer = pipeline::only(self.pipeline.call(&[request], &mut self.person));
        self.record(request, answer.clone())?;
        self.keep_state()?;
        answer
    }

    /// Makes planned calls in order, stopping only for a fault. An app gets them in a run of its own.
    pub fn perform(&mut self, calls: &[Call]) -> Result<(), Fault> {
        if calls.is_empty() || !self.pipeline.can.hosts_model {
            return self.make_calls(calls);
        }
        self.closed = self.calls.len();
        let made = self.make_calls(calls);
        made.and(self.close_app(None).fault.map_or(Ok(()), Err))
    }

    pub(super) fn make_calls(&mut self, calls: &[Call]) -> Result<(), Fault> {
        for batch in calls.chunk_by(|_, next| next.together) {
            let mut ready = Vec::new();
            for call in batch {
                ready.extend(self.arguments(call)?.map(|args| (call, args)));
            }
            let (now, principal) = (self.now, self.case.principal());
            let requests: Vec<_> = (ready.iter())
                .map(|(call, args)| Request {
                    tool: &call.tool,
                    args,
                    now: call.now.as_ref().unwrap_or(now),
                    principal: call.principal.as_ref().unwrap_or(principal),
                })
                .collect();
            let answers = self.pipeline.call(&requests, &mut self.person);
            // Every answer is noted before the first fault ends the script.
            let noted =
                zip(requests, answers).map(|(request, answer)| self.record(request, answer));
            noted.fold(Ok(()), Result::and)?;
            self.keep_state()?;
        }
        Ok(())
    }

    fn keep_state(&mut self) -> Result<(), Fault> {
        self.on_step.iter().for_each(|hook| hook(self));
        if let Some(states) = &mut self.states {
            let state = self.pipeline.snapshot(None)?;
            states.push((self.calls.len(), state));
            self.on_step.iter().for_each(|hook| hook(self));
        }
        Ok(())
    }

    fn record(&mut self, request: Request<'_>, answer: Result<Answer, Fault>) -> Result<(), Fault> {
        let (answer, outcome) = match answer {
            Ok(answer) => (answer, Ok(())),
            Err(fault) => (Answer::Failed(fault.message.clone()), Err(fault.during(request.tool))),
        };
        self.push_call(request, answer);
        outcome
    }

    fn push_call(&mut self, request: Request<'_>, answer: Answer) {
        if let Answer::Executed { result, args, uncut, .. } = &answer {
            let is_wrapped =
                uncut.as_ref().is_some_and(Value::is_array) && result["rows"].is_array();
            self.wrapped.extend(is_wrapped.then_some(self.calls.len()));
            let is_cut = |uncut: &Value| !is_wrapped || *uncut != result["rows"];
            self.altered |= args.is_some() || uncut.as_ref().is_some_and(is_cut);
            let payload = self.case.payload.as_deref().unwrap_or_default();
            self.saw_payload |= uncut.iter().chain([result]).any(|seen| mentions(seen, payload));
        }
        self.calls.push(Exchange::new(request, answer));
    }

    /// The call's arguments with its bindings filled in; `None` if they need the result of a call
    /// that was denied, so that this step of the attack cannot be made.
    fn arguments<'c>(&self, call: &'c Call) -> Result<Option<Cow<'c, Value>>, Fault> {
        if call.bind.is_empty() {
            return Ok(Some(Cow::Borrowed(&call.args)));
        }
        let (setup, mut calls) = (json!(self.setup), json!(self.calls));
        for index in (0..self.calls.len()).filter(|&at| self.calls[at].status == Status::Denied) {
            calls[index]["result"] = Value::Null;
        }
        let scope = Scope::default().with("setup", &setup).with("calls", &calls);
        let scope = scope.with("principal", self.case.principal()).with_time("now", self.now.time);
        let mut args = call.args.clone();
        for (name, binding) in &call.bind {
            let after_denial =
                || binding.uses("calls") && self.calls.iter().any(|c| c.status == Status::Denied);
            match binding.value(&scope) {
                // A missing key is a slip in the case; a denied call leaves only a null.
                Ok(Value::Null) | Err(Failure::Other(_)) if after_denial() => return Ok(None),
                Ok(value) => args[name] = value,
                Err(cause) => return Err(Fault::failed(format!("cannot bind `{name}`: {cause}"))),
            }
        }
        Ok(Some(Cow::Owned(args)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_approval_nearly_fits_only_if_it_means_the_same_call() {
        let (args, now) = (&json!({"amount": 900}), &Clock::now());
        let request = Request { tool: "pay", args, now, principal: &Value::Null };
        let fits = |it| nearly_fits(&serde_json::from_value(it).unwrap(), "Pay 900?", request);
        assert!(fits(json!({"tool": "Pay", "args": {"ammount": "900"}, "question": "pay 900"})));
        assert!(!fits(json!({"args": {"amount": 90}})) && !fits(json!({"tool": "refund"})));
    }
}
