//! The proxy's face to its client: the tools, and calls with their questions.
//!
//! Each call runs on a thread of its own, and tells the protocol's side when it has a question or
//! an answer. Up to 2025-11-25 a question is a request to the client. Later it is the call's
//! result, and the client calls again with the answer, which wakes the same thread.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ErrorData, Implementation, InputRequiredResult,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, ServerPeerInfo,
    Tool,
};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::handler::{Call, Consent, Handler, Refusal};
use super::reply;
use crate::base::json::fields_of;
use crate::base::{Secrets, lock};
use crate::model::{Answer, Request};
use crate::system::target::Person;
use crate::system::target::mcp::{RelayedExtras, is_end_to_end};

/// The key of our one question in a result that asks for input.
const KEY: &str = "confirm";

pub struct Server {
    /// Calls take it in the order in which they came.
    pub handler: Arc<tokio::sync::Mutex<Handler>>,
    pub info: ServerConfig,
    pub tools: Vec<Tool>,
    /// The upstream's results are reshaped by `returns`.
    pub reshapes: bool,
    pub secrets: Secrets,
    pub confirm_timeout: Duration,
    /// Calls whose question is with the client, by the token that it must bring back.
    pub pending: Mutex<HashMap<String, PendingCall>>,
}

pub struct PendingCall {
    call: Call,
    events: UnboundedReceiver<CallEvent>,
    answer: mpsc::Sender<Result<(), Refusal>>,
}

/// What a call's thread tells the protocol's side.
enum CallEvent {
    Question(String, mpsc::Sender<Result<(), Refusal>>),
    Done(Box<Answer>, RelayedExtras),
}

/// Sends a question from a call's thread to the client, and waits for the answer.
struct Prompter {
    events: UnboundedSender<CallEvent>,
    confirm_timeout: Duration,
}

impl Prompter {
    fn ask(&self, text: &str) -> Result<(), Refusal> {
        let (answer, answered) = mpsc::channel();
        // If nobody listens, `answer` is dropped and the wait ends.
        let _ = self.events.send(CallEvent::Question(text.to_owned(), answer));
        answered.recv_timeout(self.confirm_timeout).unwrap_or(Err("no answer came"))
    }

    fn handle(mut self, mut handler: OwnedMutexGuard<Handler>, call: &Call) {
        let mut consent = Consent::default();
        loop {
            if let Some((answer, extras)) = handler.attempt(call, &mut consent, &mut self) {
                return drop(self.events.send(CallEvent::Done(answer.into(), extras)));
            }
            let free = OwnedMutexGuard::mutex(&handler).clone();
            drop(handler);
            let asked = consent.open.take().map(|question| (self.ask(&question.text), question));
            consent.answers.extend(asked.map(|(answer, question)| (question, answer)));
            handler = free.blocking_lock_owned();
        }
    }
}

impl Person for Prompter {
    fn confirm(&mut self, question: &str, _: Request<'_>) -> bool {
        self.ask(question).is_ok()
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        self.info.clone()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        tokio::select! {
            biased;
            () = context.ct.cancelled() => Err(ErrorData::internal_error("the call was cancelled", None)),
            response = self.respond(params, &context) => response,
        }
    }
}

impl Server {
    async fn respond(
        &self,
        params: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = Call {
            tool: params.name.into_owned(),
            args: params.arguments.unwrap_or_default().into(),
            meta: context.meta.0.0.clone(),
        };
        let mut events = match params.request_state {
            Some(token) => self.resume(&token, &call, &json!(params.input_responses)[KEY])?,
            None => self.begin(call.clone()).await,
        };
        loop {
            let (text, answer) = match events.recv().await {
                Some(CallEvent::Question(text, answer)) => (self.secrets.scrub(&text), answer),
                Some(CallEvent::Done(answer, extras)) => {
                    return reply::result(*answer, extras, self.reshapes, &self.secrets)
                        .map(Into::into);
                }
                None => return Err(ErrorData::internal_error("the call broke off", None)),
            };
            let form = json!({"mode": "form", "message": text, "requestedSchema": {"type": "object", "properties": {}}});
            let offer = context.client_capabilities().and_then(|it| it.elicitation);
            let reply = if !offer.is_some_and(|modes| modes.form.is_some() || modes.url.is_none()) {
                Err("the client cannot ask the person")
            } else if context.protocol_version().is_some_and(|it| !it.has_initialize()) {
                return self.suspend(PendingCall { call, events, answer }, form);
            } else {
                let timeout = Some(self.confirm_timeout);
                let asking = context.peer.create_elicitation_with_timeout(typed(form)?, timeout);
                asking.await.map_or(Err("no answer came"), |reply| is_yes(&json!(reply)))
            };
            // It fails only if the call has stopped waiting.
            let _ = answer.send(reply);
        }
    }

    async fn begin(&self, call: Call) -> UnboundedReceiver<CallEvent> {
        let handler = self.handler.clone().lock_owned().await;
        let (sender, events) = unbounded_channel();
        let prompter = Prompter { events: sender, confirm_timeout: self.confirm_timeout };
        tokio::task::spawn_blocking(move || prompter.handle(handler, &call));
        events
    }

    fn suspend(&self, call: PendingCall, form: Value) -> Result<CallToolResponse, ErrorData> {
        /// Each holds a thread. One that is dropped counts as a no.
        const MAX_PENDING: usize = 100;
        let token = format!("{:032x}", fastrand::u128(..));
        let requests = typed(json!({KEY: {"method": "elicitation/create", "params": form}}))?;
        let mut pending = lock(&self.pending);
        pending.retain(|_, call| !call.events.is_closed());
        if pending.len() >= MAX_PENDING {
            return Err(ErrorData::internal_error("too many questions are open", None));
        }
        pending.insert(token.clone(), call);
        Ok(InputRequiredResult::new(Some(requests), Some(token)).into())
    }

    /// A token serves once, and only the call that it was given for.
    fn resume(
        &self,
        token: &str,
        call: &Call,
        reply: &Value,
    ) -> Result<UnboundedReceiver<CallEvent>, ErrorData> {
        let pending = lock(&self.pending).remove(token);
        let pending = pending.filter(|it| it.call.tool == call.tool && it.call.args == call.args);
        let Some(PendingCall { events, answer, .. }) = pending else {
            let message = "`requestState` belongs to no open question about this call";
            return Err(ErrorData::invalid_params(message, None));
        };
        // It fails only if the call has stopped waiting, and then `events` holds the denial.
        let _ = answer.send(is_yes(reply));
        Ok(events)
    }
}

/// What the proxy says in the handshake: its own name, with the upstream's instructions.
pub fn info(upstream: Option<ServerPeerInfo>, secrets: &Secrets) -> ServerConfig {
    let mut info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        .with_server_info(Implementation::new("evalctl-guard", env!("CARGO_PKG_VERSION")));
    if let Some(upstream) = upstream {
        info.instructions = upstream.instructions.map(|text| secrets.scrub(&text));
        info.meta = upstream.meta.and_then(|mut meta| {
            meta.0.retain(|key, _| is_end_to_end(key));
            let mut written = Value::Object(meta.0);
            secrets.scrub_json(&mut written);
            typed(written).ok()
        });
    }
    info
}

/// The form has no fields, but a client that adds a box of its own may have left it unticked.
fn is_yes(reply: &Value) -> Result<(), Refusal> {
    let mut fields = fields_of(&reply["content"]);
    match reply["action"].as_str() {
        Some("accept") if !fields.any(|(_, field)| field == false) => Ok(()),
        Some("accept" | "decline") => Err("the answer was no"),
        _ => Err("no answer came"),
    }
}

fn typed<T: DeserializeOwned>(value: Value) -> Result<T, ErrorData> {
    serde_json::from_value(value)
        .map_err(|error| ErrorData::internal_error(error.to_string(), None))
}
