//! One connection to a server, as blocking calls. After a fault it must be dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use rmcp::model::{CallToolRequestParams, ProtocolVersion, ServerPeerInfo};
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::{ClientCacheConfig, ClientLifecycleMode, ClientServiceExt, RoleClient, ServiceError};
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::elicit::{Handler, Question};
use super::http::{self, Delivery, Failure};
use super::reply::Reply;
use super::sender::{CallsInFlight, Sender};
use super::server::Server;
use super::settings::Settings;
use super::stdio::Child;
use super::wire;
use crate::base::lock;
use crate::base::text::lower_first;
use crate::model::Tool;
use crate::system::target::{Description, StrayLines, principal_id};
use crate::transport::{Fault, FaultKind, GRACE, ProgramSpec, Runtime};

/// Some servers repeat a cursor for ever.
const MAX_PAGES: usize = 200;

pub struct Client {
    service: RunningService<RoleClient, Handler>,
    questions: UnboundedReceiver<Question>,
    child: Option<Child>,
    calls: Arc<CallsInFlight>,
    timeout: Duration,
    runtime: Runtime,
}

/// What a connection needs besides the settings.
pub struct ConnectOptions<'a> {
    pub settings: &'a Settings,
    /// Whose connection it is; null for evalctl's own.
    pub principal: &'a Value,
    /// Fits the program to this worker.
    pub insert_path: &'a dyn Fn(&ProgramSpec) -> ProgramSpec,
    pub stray_lines: &'a StrayLines,
}

impl Client {
    /// Tries the handshake of the old revisions first. A newer server refuses that at once, while
    /// an older one may never answer `server/discover`.
    pub fn open(options: &ConnectOptions<'_>) -> Result<Self, Failure> {
        if let Some(protocol) = &options.settings.protocol {
            return Self::handshake(protocol, options);
        }
        match Self::handshake(&ProtocolVersion::LATEST_WITH_INITIALIZE, options) {
            Err(Failure { fault: old, delivery })
                if old.kind == FaultKind::Failed && !matches!(delivery, Delivery::Denied(..)) =>
            {
                let step = format!("{old}; then `server/discover`");
                let opened = Self::handshake(&ProtocolVersion::LATEST, options);
                opened.map_err(|new| match new.fault == old {
                    true => new,
                    false => Failure { fault: new.fault.during(step), ..new },
                })
            }
            opened => opened,
        }
    }

    fn handshake(
        protocol: &ProtocolVersion,
        options: &ConnectOptions<'_>,
    ) -> Result<Self, Failure> {
        let ConnectOptions { settings, principal, insert_path, stray_lines } = *options;
        let (asker, questions) = unbounded_channel();
        let handler = Handler { protocol: protocol.clone(), questions: asker };
        let mode = if protocol.has_initialize() {
            ClientLifecycleMode::Initialize
        } else {
            ClientLifecycleMode::Discover { preferred_versions: vec![protocol.clone()] }
        };
        // A server may ping at any time, and hang up if it gets no answer.
        let runtime = Runtime::always_running(&settings.cancel)?;
        let mut calls = Arc::default();
        let (service, child) = runtime.wait(settings.startup, async {
            let (service, child) = match &settings.server {
                Server::Stdio { program, by_principal } => {
                    let own = by_principal.get(&*principal_id(principal));
                    let spec = own.filter(|_| !principal.is_null()).unwrap_or(program);
                    let child = Child::start(&insert_path(spec), stray_lines.clone())?;
                    (handler.serve_with_lifecycle(child.clone(), mode).await, Some(child))
                }
                Server::Http(endpoint) => {
                    let sender = Sender::new(endpoint, principal)?;
                    calls = sender.calls.clone();
                    (handler.serve_with_lifecycle(http::transport(sender), mode).await, None)
                }
            };
            match (service, child) {
                (Ok(service), child) => {
                    // A remembered list of tools would hide a change.
                    service.set_response_cache_config(ClientCacheConfig::disabled()).await;
                    Ok((service, child))
                }
                (Err(ClientInitializeError::ConnectionClosed(_)), Some(child)) => {
                    Err(closed(Some(&child)).into())
                }
                (Err(ClientInitializeError::TransportError { error, .. }), _) => {
                    Err(Failure::from(&error))
                }
                (Err(ClientInitializeError::JsonRpcError(error)), _) => {
                    let refused = Fault::failed(format!("the server refused: {}", error.message));
                    Err(wire::fault_in(&error).unwrap_or(refused).into())
                }
                (Err(other), _) => Err(Fault::failed(lower_first(&other.to_string())).into()),
            }
        })??;
        let client = Self { service, questions, child, calls, timeout: settings.timeout, runtime };
        match client.service.peer_info() {
            Some(info) if settings.protocol.is_some() && info.protocol_version != *protocol => {
                Err(Fault::bad_reply(format!(
                    "it speaks revision {}, and `protocol` asks for {protocol}",
                    info.protocol_version
                ))
                .into())
            }
            _ => Ok(client),
        }
    }

    pub fn server_info(&self) -> Option<ServerPeerInfo> {
        self.service.peer_info().map(Arc::unwrap_or_clone)
    }

    pub fn is_open(&self) -> bool {
        !self.service.is_transport_closed() && self.child.as_ref().is_none_or(Child::is_running)
    }

    pub fn list(&mut self) -> Result<Vec<rmcp::model::Tool>, Fault> {
        let listing = self.service.list_all_tools_with_max_pages(MAX_PAGES);
        let listed = self.runtime.wait(self.timeout, listing);
        let listed = listed.and_then(|listed| listed.map_err(|error| self.explain(error).fault));
        listed.map(|listed| listed.items).map_err(|fault| fault.during("tools/list"))
    }

    pub fn describe(&mut self) -> Result<Description, Fault> {
        let tools = self.list()?.into_iter().map(|tool| Tool {
            name: tool.name.into_owned(),
            description: tool.description.map(Into::into),
            parameters: Some(Value::Object(Arc::unwrap_or_clone(tool.input_schema))),
        });
        let mut description = Description { tools: tools.collect(), ..Description::default() };
        description.tools.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(info) = self.service.peer_info() {
            description.facts.insert("protocol", info.protocol_version.to_string());
            if let Some(server) = &info.server_info {
                description.facts.insert("server", server.name.clone());
                description.version = Some(server.version.clone()).filter(|text| !text.is_empty());
            }
        }
        Ok(description)
    }

    /// While this is set, a call whose login has expired is not sent again.
    pub fn set_racing(&self, is_racing: bool) {
        self.calls.are_racing.store(is_racing, Ordering::Relaxed);
    }

    /// Sends the calls at once, and gives each its own timeout. `confirm` answers questions.
    pub fn call(
        &mut self,
        calls: Vec<CallToolRequestParams>,
        confirm: &mut dyn FnMut(&str) -> Result<bool, Fault>,
    ) -> Vec<Result<Reply, Failure>> {
        let (count, timeout) = (calls.len(), self.timeout);
        // A question that came between calls is about none of these.
        while self.questions.try_recv().is_ok() {}
        lock(&self.calls.headers).clear();
        let (service, questions) = (&self.service, &mut self.questions);
        let replies = join_all(calls.into_iter().map(|call| async move {
            tokio::time::timeout(timeout, service.call_tool(call)).await
        }));
        let answering = async {
            while let Some(question) = questions.recv().await {
                let approved = confirm(&question.text)?;
                question.answer(approved)?;
            }
            std::future::pending().await
        };
        let replies = self.runtime.wait(timeout + GRACE, async {
            tokio::select! {
                replies = replies => Ok(replies),
                fault = answering => fault,
            }
        });
        let headers = std::mem::take(&mut *lock(&self.calls.headers));
        match replies.flatten() {
            Err(fault) => (0..count).map(|_| Err(fault.clone().into())).collect(),
            Ok(replies) => (replies.into_iter())
                .map(|reply| match reply.map_err(|_| Fault::timeout(timeout))? {
                    Ok(result) => Ok(Reply::of(Ok(result))),
                    Err(ServiceError::McpError(error)) if wire::fault_in(&error).is_none() => {
                        Ok(Reply::of(Err(error)))
                    }
                    Err(error) => Reply::of_failure(self.confirm_delivery(self.explain(error))),
                })
                .map(|reply| reply.map(|reply| reply.with_headers(&headers)))
                .collect(),
        }
    }

    /// A 400 or a 404 may also come from a tool that has already acted. Only if a harmless request
    /// is refused too was it the session that the server refused.
    fn confirm_delivery(&self, failure: Failure) -> Failure {
        if failure.delivery != Delivery::SessionRefused {
            return failure;
        }
        let probed = self.runtime.wait(self.timeout, self.service.list_tools(None));
        match probed.ok().and_then(Result::err).map(|error| self.explain(error).delivery) {
            Some(Delivery::SessionRefused) => failure,
            _ => failure.fault.into(),
        }
    }

    fn explain(&self, error: ServiceError) -> Failure {
        Failure::from(match error {
            ServiceError::McpError(error) => {
                wire::fault_in(&error).unwrap_or_else(|| Fault::failed(error.message))
            }
            ServiceError::TransportSend(error) => return Failure::from(&error),
            ServiceError::TransportClosed => closed(self.child.as_ref()),
            other => Fault::bad_reply(lower_first(&other.to_string())),
        })
    }

    /// Ends the server at once, if it is a child, so that a call that timed out goes no further.
    pub fn kill(self) {
        self.child.iter().for_each(|child| child.process().kill());
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.runtime.clean_up(GRACE, self.service.close());
    }
}

fn closed(child: Option<&Child>) -> Fault {
    let ending = child.and_then(Child::ending);
    ending.unwrap_or_else(|| Fault::crash("the server closed the connection"))
}
