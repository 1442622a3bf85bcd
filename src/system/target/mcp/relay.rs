//! What a proxy needs of its upstream, beyond what a suite needs of a target.

use rmcp::model::ServerPeerInfo;
use serde_json::{Map, Value};

use super::Mcp;
use super::http::{Delivery, Failure};
use super::wire::UNROUNDED;
use crate::model::{Answer, Request};
use crate::system::target::Person;
use crate::transport::Fault;

/// A call that reached the server, or may have.
pub struct Relayed {
    pub answer: Result<Answer, Fault>,
    pub extras: RelayedExtras,
}

/// The parts of a result that an [`Answer`] does not hold.
#[derive(Default)]
pub struct RelayedExtras {
    pub meta: Map<String, Value>,
    /// `structuredContent` as the server wrote it, if parsing has rounded a number in it.
    pub unrounded: Option<String>,
}

/// Whether a key of `_meta` is for the far end. The others are about one connection, or are ours.
pub fn is_end_to_end(key: &str) -> bool {
    let is_reserved = ["evalctl/", "io.modelcontextprotocol/"].iter().any(|it| key.starts_with(it));
    !is_reserved && key != "progressToken"
}

impl Mcp {
    /// What the server said of itself in the handshake.
    pub fn server_info(&self) -> Option<ServerPeerInfo> {
        self.connections.get(&None)?.server_info()
    }

    /// Connects again if the connection has ended, as it may while idle.
    pub fn ensure_connected(&mut self) -> Result<(), Fault> {
        self.connections.retain(|_, client| client.is_open());
        if self.connections.is_empty() { self.fetch_description() } else { Ok(()) }
    }

    /// Sends a call with the client's own `_meta`. An error means that the server did not act on it.
    ///
    /// If the server has forgotten the session, it gets the call once more in a new one.
    pub fn relay(
        &mut self,
        request: Request<'_>,
        meta: &Map<String, Value>,
        person: &mut dyn Person,
    ) -> Result<Relayed, Fault> {
        let mut call = self.params(request).map_err(Fault::failed)?;
        let passed_on = meta.clone().into_iter().filter(|(key, _)| is_end_to_end(key));
        call.meta.get_or_insert_default().0.0.extend(passed_on);
        let mut confirm = |question: &str| Ok(person.confirm(question, request));
        let mut reply = match self.send_in_live_session((request.principal, call), &mut confirm) {
            Ok(reply) => reply,
            Err(Failure { fault, delivery: Delivery::Unknown }) => {
                return Ok(Relayed { answer: Err(fault), extras: RelayedExtras::default() });
            }
            Err(failure) => return Err(failure.fault),
        };
        let unrounded = reply.meta.get(UNROUNDED).and_then(Value::as_str).map(str::to_owned);
        reply.meta.retain(|key, _| is_end_to_end(key));
        let answer = reply.judge(request, &self.settings);
        Ok(Relayed { answer, extras: RelayedExtras { meta: reply.meta, unrounded } })
    }

    /// As `observe`, for a caller that has set up nothing which a new session would lose.
    pub fn fetch_state(&mut self) -> Result<Value, Fault> {
        let tool = self.settings.snapshot.clone();
        let tool = tool.ok_or_else(|| Fault::failed("the upstream has no `snapshot`"))?;
        self.hook_in_live_session(&Value::Null, &tool, Value::Object(Map::new()))?.into_json()
    }
}
