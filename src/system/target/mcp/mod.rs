//! A Model Context Protocol server, over stdio or streamable HTTP.

mod client;
mod connections;
mod elicit;
mod http;
mod relay;
mod reply;
mod scratch;
mod sender;
mod server;
mod settings;
mod stdio;
mod wire;

use std::sync::Arc;

use rmcp::model::{CallToolRequestParams, MetaObject, RequestMetaObject};
use serde_json::{Map, Value, json};

use self::connections::{Connections, unanswered};
pub use self::relay::{Relayed, RelayedExtras, is_end_to_end};
use self::reply::Reply;
use self::scratch::Scratch;
use self::server::Server;
pub use self::settings::{Keys, Settings};
use super::{
    Answers, Capabilities, Description, InitialState, Person, Query, StrayLines, Target,
    TargetFactory,
};
use crate::base::Result;
use crate::base::json::edit_strings;
use crate::model::{Access, Answer, Credentials, Request};
use crate::transport::Fault;

/// How many connections are kept between trials, besides those of the listed principals.
const MAX_OTHER_CONNECTIONS: usize = 32;

pub struct Mcp {
    settings: Arc<Settings>,
    connections: Connections,
    scratch: Option<Scratch>,
    stray_lines: StrayLines,
    /// No session holds anything of this trial yet.
    is_fresh: bool,
}

impl Mcp {
    pub fn new(settings: Arc<Settings>, stray_lines: StrayLines) -> Self {
        Self {
            settings,
            connections: Connections::new(),
            scratch: None,
            stray_lines,
            is_fresh: false,
        }
    }

    /// The tools exactly as the server lists them.
    pub fn listing(&mut self) -> Result<Vec<rmcp::model::Tool>, Fault> {
        self.connection(&Value::Null).map_err(|failure| failure.fault)?.list()
    }

    /// Whose connections the hooks go through. Each copy of a program may have state of its own.
    fn state_holders(&self) -> Vec<Value> {
        match self.settings.server {
            Server::Stdio { .. } => self.regular_callers(),
            Server::Http(_) => vec![Value::Null],
        }
    }

    fn snapshot(&mut self, tool: &str) -> Result<Value, Fault> {
        let mut states = Vec::new();
        for holder in self.state_holders() {
            let call = (&holder, hook_call(tool, json!({})));
            let reply =
                self.send(vec![call], &mut refuse_question).pop().unwrap_or_else(unanswered);
            states.push(reply.map_err(|failure| failure.fault)?.succeeded()?.into_json()?);
        }
        states.dedup();
        <[Value; 1]>::try_from(states).map(|[state]| state).map_err(|_| {
            Fault::misconfigured("the principals' copies of the program do not share one state")
        })
    }

    fn hook_in_live_session(
        &mut self,
        holder: &Value,
        tool: &str,
        args: Value,
    ) -> Result<Reply, Fault> {
        let reply =
            self.send_in_live_session((holder, hook_call(tool, args)), &mut refuse_question);
        reply.map_err(|failure| failure.fault)?.succeeded()
    }

    /// The call as it goes out, with the principal and the clock where no model can write.
    fn params(&self, request: Request<'_>) -> Result<CallToolRequestParams, String> {
        if self.settings.hooks().any(|hook| hook == request.tool) {
            let why = "this tool is the suite's `reset` or `snapshot`, which no agent may call";
            return Err(why.into());
        }
        let mut args = request.args.clone();
        if let Some(scratch) = &self.scratch {
            edit_strings(&mut args, &mut |text| *text = scratch.insert_path(text));
        }
        let Value::Object(args) = args else {
            return Err("MCP can carry only arguments that have keys".into());
        };
        let meta = Map::from_iter([
            ("evalctl/principal".to_owned(), request.principal.clone()),
            ("evalctl/now".to_owned(), json!(request.now)),
        ]);
        let mut call = CallToolRequestParams::new(request.tool.to_owned());
        (call.arguments, call.meta) = (Some(args), Some(RequestMetaObject(MetaObject(meta))));
        Ok(call)
    }
}

fn hook_call(tool: &str, args: Value) -> CallToolRequestParams {
    let mut call = CallToolRequestParams::new(tool.to_owned());
    call.arguments = args.as_object().cloned();
    call
}

fn refuse_question(_: &str) -> Result<bool, Fault> {
    Err(Fault::failed("it asked a question, and nobody is there"))
}

impl TargetFactory for Settings {
    fn capabilities(&self) -> Capabilities {
        let Self { reset, snapshot, scratch, server, .. } = self;
        let (resets, has_hooks) = (reset.is_some() || scratch.is_some(), self.hooks().count() > 0);
        Capabilities {
            resets,
            state: resets,
            // Only a server that was written for evalctl can be taken to read the clock in `_meta`.
            clock: reset.is_some(),
            call_clock: reset.is_some(),
            principal: has_hooks || server.tells_principals_apart(),
            stateless: self.stateless,
            own_process: matches!(server, Server::Stdio { .. }),
            answers_resets: reset.is_some(),
            snapshots: snapshot.is_some() || scratch.is_some(),
            shared: matches!(server, Server::Http(_)) && has_hooks,
            may_be_shared: has_hooks && scratch.is_none(),
            ..Capabilities::full("mcp")
        }
    }

    fn check_principal(&self, principal: &Value) -> Result<()> {
        self.server.check_principal(principal)
    }

    fn access(&self, Request { principal, .. }: Request<'_>) -> Access {
        let credentials = self.server.credentials(principal);
        let has_statuses = matches!(&self.server, Server::Http(it) if !it.denied.is_empty());
        Access {
            route: if has_statuses { "tools/call".into() } else { String::new() },
            credentials: credentials.or_else(|| Credentials::held_by(principal)),
            ..Access::default()
        }
    }

    fn connect(self: Arc<Self>, _: usize, stray_lines: StrayLines) -> Box<dyn Target> {
        Box::new(Mcp::new(self, stray_lines))
    }
}

impl Target for Mcp {
    fn describe(&mut self) -> Result<Arc<Description>, Fault> {
        self.fetch_description()?;
        Ok(self.settings.described.current().unwrap_or_default())
    }

    fn reset(&mut self, initial: &InitialState<'_>) -> Result<(), Fault> {
        if self.connections.len() > self.regular_callers().len() + MAX_OTHER_CONNECTIONS {
            self.connections.clear();
        }
        if self.connections.is_empty() {
            self.fetch_description()?;
        }
        self.is_fresh = self.settings.reset.is_none() || self.regular_callers().len() > 1;
        let state = initial.state.map(|state| &**state).filter(|state| !state.is_null());
        match (&self.scratch, self.settings.reset.clone()) {
            (Some(scratch), _) => scratch.fill(state),
            (None, Some(tool)) => self.state_holders().iter().try_for_each(|holder| {
                self.hook_in_live_session(holder, &tool, json!(initial)).map(drop)
            }),
            (None, None) => Ok(()),
        }
    }

    fn call(&mut self, requests: &[Request<'_>], person: &mut dyn Person) -> Answers {
        let calls: Vec<_> = requests.iter().map(|request| self.params(*request)).collect();
        let mut confirm = |question: &str| match requests {
            [request] => Ok(person.confirm(question, *request)),
            _ => refuse_question(question),
        };
        let sendable = requests
            .iter()
            .zip(&calls)
            .filter_map(|(request, call)| Some((request.principal, call.as_ref().ok()?.clone())));
        let mut sendable: Vec<_> = sendable.collect();
        let is_first = std::mem::take(&mut self.is_fresh) && sendable.len() == 1;
        let replies = match sendable.pop_if(|_| is_first) {
            Some(call) => vec![self.send_in_live_session(call, &mut confirm)],
            None => self.send(sendable, &mut confirm),
        };
        let mut replies = replies.into_iter();
        let answer = |(call, request): (Result<_, String>, &Request<'_>)| match call {
            Ok(_) => {
                let reply = replies.next().unwrap_or_else(unanswered);
                reply.map_err(|failure| failure.fault)?.judge(*request, &self.settings)
            }
            Err(unsent) => Ok(Answer::Failed(unsent)),
        };
        calls.into_iter().zip(requests).map(answer).collect()
    }

    fn observe(&mut self, _: Query<'_>) -> Result<Arc<Value>, Fault> {
        let state = match (&self.scratch, self.settings.snapshot.clone()) {
            (Some(scratch), _) => scratch.snapshot(),
            (None, Some(tool)) => self.snapshot(&tool),
            (None, None) => Err(Fault::failed("the target has no `snapshot` or `scratch`")),
        };
        state.map(Arc::new)
    }
}
