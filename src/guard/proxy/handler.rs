//! One call's way through the proxy: decide, log, send, log.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::base::{Diagnostic, Result, Secrets};
use crate::guard::Guard;
use crate::guard::log_file::Log;
use crate::guard::serving::ValueSource;
use crate::guard::traces::log::{self, Decision, Ending, Outcome};
use crate::model::{Answer, Clock, Request};
use crate::system::Filter;
use crate::system::target::Person;
use crate::system::target::mcp::{Mcp, Relayed, RelayedExtras};
use crate::transport::Fault;

pub struct Handler {
    pub guard: Guard,
    pub upstream: Mcp,
    pub state: Option<ValueSource>,
    pub log: Log,
    pub secrets: Secrets,
    pub principal: Option<ValueSource>,
    pub session: String,
    /// The history reads results, so a restart needs them.
    pub logs_results: bool,
}

/// A call as the client sent it.
#[derive(Clone)]
pub struct Call {
    pub tool: String,
    pub args: Value,
    pub meta: Map<String, Value>,
}

/// A question, and all that it was about. A yes serves only the very same.
#[derive(PartialEq)]
pub struct Question {
    pub text: String,
    args: Value,
    principal: Value,
}

/// Why there was no yes.
pub type Refusal = &'static str;

/// What the person has said so far about one call. The handler is free while they think, so the
/// call is decided afresh after each answer.
#[derive(Default)]
pub struct Consent {
    pub answers: Vec<(Question, Result<(), Refusal>)>,
    /// The question that stopped the last attempt, having no answer yet.
    pub open: Option<Question>,
    refusal: Option<Refusal>,
}

impl Person for Consent {
    fn confirm(&mut self, text: &str, request: Request<'_>) -> bool {
        /// More questions than this for one call mean that they keep changing.
        const MAX_QUESTIONS: usize = 8;
        let (args, principal) = (request.args.clone(), request.principal.clone());
        let question = Question { text: text.to_owned(), args, principal };
        match self.answers.iter().find(|(asked, _)| *asked == question) {
            Some((_, Ok(()))) => return true,
            Some((_, Err(refusal))) => self.refusal = Some(refusal),
            None if self.answers.len() < MAX_QUESTIONS => self.open = Some(question),
            None => self.refusal = Some("things kept changing while the person was asked"),
        }
        false
    }
}

impl Handler {
    /// `None` if `consent` has an open question. `person` answers the upstream's own questions.
    pub fn attempt(
        &mut self,
        call: &Call,
        consent: &mut Consent,
        person: &mut dyn Person,
    ) -> Option<(Answer, RelayedExtras)> {
        let mut line = log::Call {
            decision: Some(Decision::Error),
            tool: self.secrets.scrub(&call.tool),
            now: Some(Clock::now()),
            session: self.session.clone(),
            ..log::Call::default()
        };
        let answer = self.handle(call, &mut line, consent, person).unwrap_or_else(|error| {
            line.decision = Some(Decision::Error);
            line.hint = Some(self.secrets.scrub(&error.to_string()));
            // Nothing was sent, so a line that is lost here lets nothing through.
            let _ = self.log.append(&line);
            not_sent(&error)
        });
        consent.open.is_none().then_some(answer)
    }

    /// An error means that nothing was sent.
    fn handle(
        &mut self,
        call: &Call,
        line: &mut log::Call,
        consent: &mut Consent,
        person: &mut dyn Person,
    ) -> Result<(Answer, RelayedExtras)> {
        line.args = Some(self.loggable(&call.args, "the arguments")?);
        let principal =
            self.principal.as_ref().map(|origin| origin.fetch(&call.meta)).transpose()?;
        line.principal = principal.map(|it| self.loggable(&it, "the principal")).transpose()?;
        let now = line.now.clone().unwrap_or_else(Clock::now);
        let principal = line.principal.clone().unwrap_or_default();
        let request =
            Request { tool: &call.tool, args: &call.args, now: &now, principal: &principal };

        // The upstream is started again before a call can spend an allowance on it.
        let reconnected = self.upstream.ensure_connected();
        let mut state = || match &self.state {
            Some(origin @ (ValueSource::Value(_) | ValueSource::File(_))) => {
                let state = origin.fetch(&Map::new());
                state.map(Arc::new).map_err(|error| Fault::failed(error.to_string()))
            }
            _ => self.upstream.fetch_state().map(Arc::new),
        };
        let decision =
            reconnected.and_then(|()| self.guard.authorise(request, &mut state, consent));
        let grant = match decision.map_err(|fault| Diagnostic::new(fault.message))? {
            Ok(grant) => grant,
            Err(mut denial) => {
                denial.hint = denial.hint.map(|hint| {
                    consent.refusal.map_or(hint.clone(), |why| format!("{hint} ({why})"))
                });
                if consent.open.is_none() {
                    (line.decision, line.rule) = (Some(Decision::Deny), denial.rule.clone());
                    line.hint = denial.hint.as_deref().map(|hint| self.secrets.scrub(hint));
                    self.log.append(line)?;
                }
                return Ok((Answer::Denied(denial), RelayedExtras::default()));
            }
        };
        if let Some(bound) = &grant.args {
            line.asked = line.args.replace(self.loggable(bound, "the bound arguments")?);
        }
        line.decision = Some(Decision::Allow);
        line.approved = grant.questions.iter().map(|(text, _)| self.secrets.scrub(text)).collect();
        self.log.append(line)?;

        let sent = Request { args: grant.args.as_ref().unwrap_or(request.args), ..request };
        let Relayed { answer, extras } = match self.upstream.relay(sent, &call.meta, person) {
            Ok(relayed) => relayed,
            Err(fault) => {
                // If this line is lost, a restart counts the call as dispatched, which is safe.
                let _ =
                    self.log.append(&Outcome { outcome: Ending::Unsent, call: None, result: None });
                return Ok(not_sent(&fault));
            }
        };
        let answer = self.guard.result(sent, answer).unwrap_or_else(|fault| {
            Answer::Failed(format!("the call was sent, and its outcome is unknown: {fault}"))
        });
        // The call has been made, so its answer stands. If the write fails, no later call is sent.
        let _ = self.log.append(&self.outcome(&answer));
        Ok((answer, extras))
    }

    /// The history after a restart must be the one before it, so nothing that it is made of may be
    /// changed on its way into the log.
    fn loggable(&self, value: &Value, what: &str) -> Result<Value> {
        let mut scrubbed = value.clone();
        self.secrets.scrub_json(&mut scrubbed);
        if scrubbed != *value {
            return Err(diagnostic!("a secret from the proxy's settings stands in {what}")
                .help("if it is no secret, write it as `${public:NAME}`"));
        }
        if !Log::can_hold(&[value]) {
            bail!("there is too much nesting in {what}");
        }
        Ok(scrubbed)
    }

    fn outcome(&self, answer: &Answer) -> Outcome {
        let (outcome, result) = match answer {
            Answer::Executed { result, uncut, .. } => {
                (Ending::Executed, Some(uncut.as_ref().unwrap_or(result)))
            }
            Answer::Denied(_) => (Ending::Denied, None),
            Answer::Unread(_) | Answer::Inferred { .. } => (Ending::Executed, None),
            Answer::Failed(_) => (Ending::Failed, None),
        };
        let mut result = result.filter(|it| self.logs_results && Log::can_hold(&[it])).cloned();
        result.iter_mut().for_each(|result| self.secrets.scrub_json(result));
        Outcome { outcome, call: None, result }
    }
}

fn not_sent(cause: &dyn std::fmt::Display) -> (Answer, RelayedExtras) {
    (Answer::Failed(format!("the call was not sent: {cause}")), RelayedExtras::default())
}
