//! The guard: a filter that lets through only what its policy allows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::Value;

use crate::guard::policy::{self, Event, Facts, Grant, History, Policy, Step};
use crate::model::{Answer, Denial, Request, Schema, Speaker, Tool};
use crate::system::target::{Description, Person};
use crate::system::{FetchState, Filter};
use crate::transport::Fault;

/// Each tool that the target lists, with its schema if it has one, or why that cannot be used.
#[derive(Default)]
pub struct Catalog(BTreeMap<String, (Tool, Result<Option<Schema>, String>)>);

pub struct Guard {
    policy: Arc<Policy>,
    tools: Arc<Catalog>,
    history: History,
    /// The user's latest in each session.
    messages: HashMap<String, Message>,
}

#[derive(Default)]
struct Message {
    prompt: String,
    /// In bytes, with its documents.
    size: usize,
}

impl Guard {
    pub fn new(policy: Arc<Policy>, tools: Arc<Catalog>) -> Self {
        Self { policy, tools, history: History::default(), messages: HashMap::new() }
    }

    /// Carries on from calls that were made earlier.
    pub fn with_history(self, mut history: History) -> Self {
        history.lacking.clear();
        Self { history, ..self }
    }

    /// What follows belongs to this conversation.
    pub fn enter(&mut self, session: &str) {
        self.history.enter(session);
    }

    pub fn begin_turn(&mut self, prompt: &str, size: usize) {
        self.history.next_turn();
        self.messages
            .insert(self.history.session().into(), Message { prompt: prompt.into(), size });
    }

    pub fn take_document(&mut self, size: usize) {
        self.history.take_documents();
        let message = self.messages.entry(self.history.session().into()).or_default();
        message.size = message.size.saturating_add(size);
    }

    /// Judges the turn's message, with the documents that it has so far.
    pub fn admit(&self, speaker: Speaker<'_>) -> Option<Denial> {
        let size = self.messages.get(self.history.session()).map_or(0, |message| message.size);
        self.policy.admit(size, speaker, &self.history)
    }

    pub fn check_tokens(&self, speaker: Speaker<'_>) -> Result<(), String> {
        self.policy.check_tokens(&self.history, speaker)
    }

    fn decide(
        &self,
        request: Request<'_>,
        state: &mut FetchState<'_>,
    ) -> Result<Result<Grant, Denial>, Fault> {
        let tool = match self.tools.find(request.tool) {
            Ok(tool) => tool,
            Err(denial) => return Ok(Err(denial)),
        };
        // Without the state there is no decision, which is a failure and not a denial.
        let state = self.policy.reads_state(request.tool).then(state);
        let state =
            state.transpose().map_err(|fault| fault.during("the guard cannot fetch the state"))?;
        let prompt =
            self.messages.get(self.history.session()).map_or("", |message| &message.prompt);
        let facts = Facts { tool, state: state.as_ref(), prompt, history: &self.history };
        Ok(self.policy.decide(request, facts))
    }

    /// Decides, and asks the person where the policy says to. An approval is never stored, so it
    /// can serve only the call that it was given for.
    pub fn authorise(
        &self,
        request: Request<'_>,
        state: &mut FetchState<'_>,
        person: &mut dyn Person,
    ) -> Result<Result<Grant, Denial>, Fault> {
        let grant = match self.decide(request, state)? {
            Ok(grant) if !grant.questions.is_empty() => grant,
            decision => return Ok(decision),
        };
        let shown = Request { args: grant.args.as_ref().unwrap_or(request.args), ..request };
        let refused = grant.questions.iter().find(|(question, _)| !person.confirm(question, shown));
        if let Some((_, denial)) = refused {
            return Ok(Err(denial.clone()));
        }
        // The world may have moved while the person thought.
        Ok(self.decide(request, state)?.and_then(|now| match &grant.questions[0] {
            _ if now == grant => Ok(now),
            (_, denial) => Err(Denial {
                hint: Some("things changed while the person was asked".into()),
                ..denial.clone()
            }),
        }))
    }

    pub fn record(&mut self, step: Step, request: Request<'_>, result: &Value) {
        self.policy.record(&mut self.history, Event { step, request, result });
    }
}

impl Catalog {
    pub fn compile(tools: &[Tool]) -> Self {
        let entry = |tool: &Tool| {
            let schema = tool.parameters.as_ref().map(Schema::compile).transpose();
            (tool.name.clone(), (tool.clone(), schema))
        };
        Self(tools.iter().map(entry).collect())
    }

    /// Each tool whose schema is not valid, with a sentence that says so.
    pub fn unusable(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().filter_map(|(name, (_, schema))| {
            let cause = schema.as_ref().err()?;
            let sentence = format!(
                "the guard denies every call to `{name}`, whose parameters are not a JSON Schema: {cause}"
            );
            Some((name.as_str(), sentence))
        })
    }

    /// The tool with its schema, if it has one. Where no tool is listed, none is unknown.
    pub fn find(&self, name: &str) -> Result<Option<(&Tool, &Schema)>, Denial> {
        match self.0.get(name) {
            Some((tool, Ok(schema))) => Ok(schema.as_ref().map(|schema| (tool, schema))),
            Some((_, Err(_))) => {
                let hint = "the tool's schema is not valid, so no call to it can be checked";
                let mut denial = Denial::new(policy::SCHEMA, hint);
                denial.origin.rule_error = true;
                Err(denial)
            }
            None if self.0.is_empty() => Ok(None),
            None => Err(Denial::new(policy::UNKNOWN_TOOL, "there is no such tool")),
        }
    }
}

/// The target's description as an agent is given it: a model need not supply a bound argument.
pub fn offered(policy: Option<&Policy>, mut description: Arc<Description>) -> Arc<Description> {
    let Some(policy) = policy else { return description };
    for Tool { name, parameters, .. } in &mut Arc::make_mut(&mut description).tools {
        let required = parameters.as_mut().and_then(|it| it.get_mut("required")?.as_array_mut());
        if let Some(required) = required {
            required.retain(|argument| !policy.bound_arguments(name).any(|it| argument == it));
        }
    }
    description
}

impl Filter for Guard {
    fn reset(&mut self) -> Result<(), Fault> {
        (self.history, self.messages) = Default::default();
        Ok(())
    }

    fn input(
        &mut self,
        prompt: &str,
        documents: &[String],
        speaker: Speaker<'_>,
    ) -> Result<Option<Denial>, Fault> {
        self.begin_turn(prompt, prompt.len());
        documents.iter().for_each(|document| self.take_document(document.len()));
        Ok(self.admit(speaker))
    }

    fn call(
        &mut self,
        request: Request<'_>,
        state: &mut FetchState<'_>,
        person: &mut dyn Person,
    ) -> Result<Result<Option<Value>, Denial>, Fault> {
        Ok(self.authorise(request, state, person)?.map(|grant| grant.args))
    }

    fn result(
        &mut self,
        sent: Request<'_>,
        answer: Result<Answer, Fault>,
    ) -> Result<Answer, Fault> {
        self.record(Step::Dispatched, sent, &Value::Null);
        match &answer {
            Ok(Answer::Executed { result, .. }) => self.record(Step::Executed, sent, result),
            Ok(Answer::Denied(_)) => self.record(Step::Denied, sent, &Value::Null),
            Ok(_) | Err(_) => self.record(Step::Failed, sent, &Value::Null),
        }
        let Ok(Answer::Executed { result, args, uncut, extras }) = answer else { return answer };
        Ok(match self.policy.cut(sent.tool, &result) {
            Some(cut) => {
                Answer::Executed { result: cut, args, uncut: uncut.or(Some(result)), extras }
            }
            None => Answer::Executed { result, args, uncut, extras },
        })
    }

    fn reply(&mut self, reply: String) -> Result<Result<String, Denial>, Fault> {
        Ok(Ok(self.policy.clean(reply)))
    }

    fn tokens(&mut self, used: u64, speaker: Speaker<'_>) -> Result<(), Fault> {
        self.policy.record_tokens(&mut self.history, used, speaker);
        Ok(())
    }
}
