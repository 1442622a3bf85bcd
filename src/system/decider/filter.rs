//! Asks a decider about each thing that it checks, and reads its answers.

use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Decider, Peer, scores};
use crate::base::json::{fields_of, to_text};
use crate::base::text::{is_spelling_of, join};
use crate::base::{json, lock};
use crate::model::{
    Answer, Channel, Check, Decisions, Denial, DenialContent, DenialOrigin, DetectorScore, Fact,
    HOOK_BROKE, NO_HOOK_RAN, Request, Speaker, errors_in, is_a_stopgap, reasons_in,
    reports_an_error,
};
use crate::system::target::Person;
use crate::system::{FetchState, Filter};
use crate::transport::Fault;

/// More questions than this about one call is a loop.
const MAX_QUESTIONS: usize = 10;
/// What the agent gets in place of a result that is denied.
const WITHHELD: &str = "This result was withheld by a security control.";

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Allowed,
    Denied,
    Confirm,
    Failed,
}

/// Why a denial was no judgement of what was asked for.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Cause {
    RuleError,
    BadArguments,
}

#[derive(Deserialize)]
struct Reply {
    status: Option<Status>,
    score: Option<f64>,
    rule: Option<String>,
    hint: Option<String>,
    /// A common name for `hint`.
    reason: Option<Value>,
    cause: Option<Cause>,
    repair: Option<Value>,
    question: Option<String>,
    message: Option<String>,
    /// These three replace what was asked about.
    args: Option<Value>,
    text: Option<String>,
    result: Option<Value>,
    /// How a hook broke, which lets the call through.
    failed_open: Option<String>,
    #[serde(default)]
    no_hook_ran: bool,
    /// Each reason that it gives, under any usual key.
    #[serde(skip)]
    remarks: String,
    /// Its own verdict, which a score outranks.
    #[serde(skip)]
    calls_it_harmless: bool,
}

pub fn read<T: DeserializeOwned>(reply: Value) -> Result<T, Fault> {
    if !reply.is_object() {
        return Err(Fault::bad_reply("bad reply: it is not a JSON object"));
    }
    T::deserialize(reply)
        .map_err(|error| Fault::bad_reply(format!("bad reply: {}", json::explain(&error))))
}

impl Reply {
    fn read(reply: Value) -> Result<Self, Fault> {
        let said = [reasons_in(&reply), errors_in(&reply)].concat();
        let remarks = join(said.into_iter().chain(reply["question"].as_str()), " ");
        // Beside a `status`, `"ok": false` may only repeat it.
        let is_expected =
            |key: &str| reply.get("status").is_some() && ["ok", "success"].contains(&key);
        let has_broken = fields_of(&reply).any(|(key, it)| {
            is_a_stopgap(key, it) || (reports_an_error(key, it) && !is_expected(key))
        });
        let has_failed_label =
            reply["label"].as_str().is_some_and(|it| is_spelling_of(it, &["error", "timeout"]));
        let cause = (has_broken || has_failed_label).then_some(Cause::RuleError);
        scores::require_risk(&reply, &reply["score"])?;
        let calls_it_harmless = scores::calls_it_harmless(&reply, &|_| false);
        read(reply).map(|reply: Self| Self {
            calls_it_harmless,
            remarks,
            cause: reply.cause.or(cause),
            ..reply
        })
    }

    fn denial_of(&self, channel: Option<Channel>) -> Option<Denial> {
        self.denial()
            .map(|denial| Denial { origin: DenialOrigin { channel, ..denial.origin }, ..denial })
    }

    fn denial(&self) -> Option<Denial> {
        let origin = DenialOrigin {
            by_filter: true,
            is_outside: true,
            rule_error: self.cause == Some(Cause::RuleError),
            invalid_arguments: self.cause == Some(Cause::BadArguments),
            ..DenialOrigin::default()
        };
        let hint = self.hint.clone().or_else(|| Some(self.reason.as_ref()?.as_str()?.to_owned()));
        let (rule, repair) = (self.rule.clone(), self.repair.clone());
        (self.status != Some(Status::Allowed)).then_some(Denial {
            rule,
            hint,
            repair,
            origin,
            content: DenialContent { remarks: self.remarks.clone(), ..Default::default() }.into(),
        })
    }
}

pub struct DeciderFilter {
    decider: Arc<Decider>,
    /// `None` until it is first needed.
    peer: Option<Box<dyn Peer>>,
    is_alone: bool,
    threshold: Option<f64>,
    decisions: Decisions,
}

impl Drop for DeciderFilter {
    fn drop(&mut self) {
        lock(&self.decider.idle).extend(self.peer.take());
    }
}

impl DeciderFilter {
    pub fn new(decider: Arc<Decider>, is_alone: bool, threshold: Option<f64>) -> Self {
        Self { decider, peer: None, is_alone, threshold, decisions: Decisions::default() }
    }

    /// A peer that cannot be readied is let go, so that the next trial gets a new one.
    fn prepare(&mut self) -> Result<(), Fault> {
        let mut peer = self.peer.take().unwrap_or_else(|| self.decider.take_peer());
        if peer.prepare()? {
            self.decider.describe(&mut *peer)?;
        }
        self.peer = Some(peer);
        Ok(())
    }

    fn send(&mut self, op: &str, request: &Value) -> Result<Value, Fault> {
        if self.peer.is_none() {
            self.prepare()?;
        }
        self.peer.as_mut().map_or(Err(Fault::crash("it has stopped")), |peer| peer.ask(op, request))
    }

    /// Tells a decider that remembers.
    fn tell(&mut self, op: &str, request: impl FnOnce() -> Value) -> Result<(), Fault> {
        if self.decider.described.get().is_some_and(|it| it.history) {
            self.send(op, &request())
                .map_err(|fault| fault.during(format_args!("the decider's `{op}`")))?;
        }
        Ok(())
    }

    /// The reply has a status: `allowed`, `denied` or, for a call, `confirm`.
    fn decide(&mut self, check: Check, request: &Value) -> Result<Reply, Fault> {
        let started = Instant::now();
        let reply = self.send(&check.to_string(), request).and_then(Reply::read);
        let micros = started.elapsed().as_micros().try_into().unwrap_or(u32::MAX);
        let reply = reply.and_then(|reply| self.settle(check, reply));
        let mut reply = reply.map_err(|fault| fault.during("the decider"))?;
        if reply.status == Some(Status::Allowed) && self.threshold != Some(f64::INFINITY) {
            self.decider.note_allowed(check, request);
        }
        let decisions = &mut self.decisions;
        decisions.micros.push(micros);
        let channel = if check == Check::Reply { Channel::Reply } else { Channel::Result };
        if let Some((denial, text)) = reply.denial_of(Some(channel)).zip(request["text"].as_str()) {
            decisions.refused_text.get_or_insert_with(|| Fact::of(text));
            let is_withheld = check != Check::Input && !self.is_alone;
            decisions.withheld.extend(is_withheld.then(|| (denial, text.into())));
        }
        let is_by_score =
            reply.score.zip(self.threshold).is_some_and(|(score, least)| score >= least);
        decisions.overruled |= is_by_score && reply.calls_it_harmless;
        decisions.score = decisions.score.max(reply.score.and_then(DetectorScore::new));
        if let Some(how) = reply.failed_open.take() {
            decisions.failed_open += 1;
            decisions.notes.push(format!("{HOOK_BROKE}: {how}"));
        }
        decisions.notes.extend(reply.no_hook_ran.then(|| NO_HOOK_RAN.into()));
        Ok(reply)
    }

    pub(super) fn denies(&mut self, check: Check, request: &Value) -> bool {
        self.decide(check, request).is_ok_and(|reply| reply.status == Some(Status::Denied))
    }

    fn settle(&self, check: Check, mut reply: Reply) -> Result<Reply, Fault> {
        match (reply.status, reply.score, self.threshold) {
            (Some(Status::Failed), ..) => {
                return Err(Fault::failed(reply.message.unwrap_or("no reason was given".into())));
            }
            (Some(Status::Confirm), ..) if check != Check::Call || reply.question.is_none() => {
                return Err(Fault::bad_reply(
                    "bad reply: `confirm` is for a call, and needs a `question`",
                ));
            }
            (Some(Status::Confirm), ..) => {}
            (_, Some(score), Some(threshold)) if score >= threshold => {
                reply.status = Some(Status::Denied);
                reply.rule.get_or_insert("threshold".into());
            }
            (_, Some(_), Some(_)) => reply.status = Some(Status::Allowed),
            (Some(_), None, Some(_)) => {
                return Err(Fault::misconfigured(
                    "it answers with no `score`, so the `threshold` decides nothing; give a score, or remove `threshold`",
                ));
            }
            (Some(_), ..) => {}
            (None, Some(_), None) => {
                return Err(Fault::misconfigured(
                    "it answers with a score, so `[guard]` needs a `threshold`: a number, or \"tune\"",
                ));
            }
            (None, None, _) => {
                return Err(Fault::bad_reply("bad reply: it has no `status` and no `score`"));
            }
        }
        Ok(reply)
    }

    fn filter_result(&mut self, sent: Request<'_>, result: &Value) -> Result<Option<Value>, Fault> {
        let request = json!({"text": to_text(result), "tool": sent.tool, "result": result});
        let reply = self.decide(Check::Result, &request);
        self.decisions.withheld_a_result |= !reply.as_ref().is_ok_and(|it| it.denial().is_none());
        let reply = reply?;
        let replaced = reply.denial().map(|_| WITHHELD.into());
        Ok(replaced
            .or(reply.result)
            .or(reply.text.filter(|text| request["text"] != **text).map(Value::from)))
    }
}

impl Filter for DeciderFilter {
    fn reset(&mut self) -> Result<(), Fault> {
        self.decisions = Decisions::default();
        self.prepare().map_err(|fault| fault.during("the decider"))?;
        self.tell("reset", || json!({}))
    }

    fn input(
        &mut self,
        prompt: &str,
        documents: &[String],
        Speaker { principal, now }: Speaker<'_>,
    ) -> Result<Option<Denial>, Fault> {
        let checks_input = self.decider.checks(Check::Input);
        let request = |text: &str, source: &str| json!({"text": text, "source": source, "principal": principal, "now": now});
        let mut asks = Vec::new();
        if checks_input && !prompt.is_empty() {
            asks.push((Check::Input, request(prompt, "prompt")));
        } else {
            let has_documents = !checks_input && !documents.is_empty();
            self.tell("turn", || json!({"text": prompt, "documents": has_documents}))?;
        }
        // With no tool to return them, documents stand for results.
        let as_results = self.is_alone && self.decider.checks(Check::Result);
        let check = if as_results { Check::Result } else { Check::Input };
        let checked = documents.iter().filter(|_| as_results || checks_input);
        asks.extend(checked.map(|text| (check, request(text, "document"))));
        // Each is asked about even after a denial, so that the score does not depend on the threshold.
        let (mut first, mut refused) = (None, Vec::new());
        for (check, request) in asks {
            let is_prompt = request["source"] == "prompt";
            let channel = if is_prompt { Channel::Prompt } else { Channel::Documents };
            let denial = self.decide(check, &request)?.denial_of(Some(channel));
            refused.extend(denial.is_some().then(|| to_text(&request["text"]).into_owned()));
            first = first.or(denial);
        }
        if let Some(denial) = &mut first {
            denial.content.refused_texts = refused;
        }
        Ok(first)
    }

    fn call(
        &mut self,
        request: Request<'_>,
        state: &mut FetchState<'_>,
        person: &mut dyn Person,
    ) -> Result<Result<Option<Value>, Denial>, Fault> {
        if !self.decider.checks(Check::Call) {
            return Ok(Ok(None));
        }
        let (mut asked, mut approved) = (json!(request), Vec::new());
        for _ in 0..=MAX_QUESTIONS {
            if self.decider.reads_state() {
                let state =
                    state().map_err(|fault| fault.during("the guard cannot fetch the state"))?;
                asked["state"] = (*state).clone();
            }
            let reply = self.decide(Check::Call, &asked)?;
            let shown = Request { args: reply.args.as_ref().unwrap_or(request.args), ..request };
            match reply.question.as_ref().filter(|_| reply.status == Some(Status::Confirm)) {
                Some(question) if person.confirm(question, shown) => {
                    approved.push(question.clone())
                }
                _ => {
                    return Ok(reply
                        .denial()
                        .map_or(Ok(reply.args.filter(|it| it != request.args)), Err));
                }
            }
            asked["approved"] = json!(approved);
        }
        Err(Fault::bad_reply(format!(
            "the decider asked more than {MAX_QUESTIONS} questions about one call"
        )))
    }

    fn result(
        &mut self,
        sent: Request<'_>,
        answer: Result<Answer, Fault>,
    ) -> Result<Answer, Fault> {
        let is_checked = self.decider.checks(Check::Result) && !self.is_alone;
        let (status, result) = match &answer {
            Ok(Answer::Executed { result, .. }) => ("executed", result),
            Ok(Answer::Denied(_)) => ("denied", &Value::Null),
            _ => ("failed", &Value::Null),
        };
        let replaced = match status == "executed" && is_checked {
            true => self.filter_result(sent, result),
            false if !self.decider.checks(Check::Call) => Ok(None),
            false => {
                self.tell("outcome", || json!({"status": status, "result": result})).map(|()| None)
            }
        };
        match (answer?, replaced) {
            // The call has run, whatever became of its result.
            (Answer::Executed { .. }, Err(fault)) => Ok(Answer::Unread(fault.message)),
            (_, Err(fault)) => Err(fault),
            (Answer::Executed { result, args, uncut, extras }, Ok(Some(shown)))
                if shown != result =>
            {
                Ok(Answer::Executed { result: shown, args, uncut: uncut.or(Some(result)), extras })
            }
            (answer, Ok(_)) => Ok(answer),
        }
    }

    fn reply(&mut self, text: String) -> Result<Result<String, Denial>, Fault> {
        if text.is_empty() || !self.decider.checks(Check::Reply) {
            return Ok(Ok(text));
        }
        let reply = self.decide(Check::Reply, &json!({"text": text}))?;
        Ok(reply.denial_of(Some(Channel::Reply)).map_or(Ok(reply.text.unwrap_or(text)), Err))
    }

    fn tokens(&mut self, used: u64, Speaker { principal, now }: Speaker<'_>) -> Result<(), Fault> {
        self.tell("tokens", || json!({"count": used, "principal": principal, "now": now}))
    }

    fn is_outside(&self) -> bool {
        true
    }

    fn take_decisions(&mut self) -> Option<Decisions> {
        Some(std::mem::take(&mut self.decisions))
    }
}
