//! A server as a child process.
//!
//! The SDK's own transport neither counts stray lines nor says why a server died.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ErrorData, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;

use super::wire::{self, Incoming};
use crate::base::lock;
use crate::system::target::StrayLines;
use crate::transport::{Fault, Process, ProgramSpec};

/// Clones share one process: the SDK talks through one, and the client supervises through another.
#[derive(Clone)]
pub struct Child {
    process: Arc<Mutex<Process>>,
    ending: Arc<OnceLock<Fault>>,
    stray_lines: StrayLines,
    /// The requests that have had no reply.
    awaited: Vec<RequestId>,
    /// Messages that the SDK has yet to take.
    inbox: VecDeque<ServerJsonRpcMessage>,
}

impl Child {
    pub fn start(spec: &ProgramSpec, stray_lines: StrayLines) -> Result<Self, Fault> {
        let process = Arc::new(Process::start(spec)?.into());
        let (ending, awaited, inbox) = Default::default();
        Ok(Self { process, ending, stray_lines, awaited, inbox })
    }

    pub fn process(&self) -> MutexGuard<'_, Process> {
        lock(&self.process)
    }

    /// Why the pipes closed.
    pub fn ending(&self) -> Option<Fault> {
        self.ending.get().cloned()
    }

    pub fn is_running(&self) -> bool {
        self.ending.get().is_none() && !self.process().has_exited()
    }

    fn take_in(&mut self, line: &[u8]) {
        match wire::read(line) {
            Incoming::Message(message) => {
                if let Some(id) = wire::answered(&message) {
                    // Ids count up, so a lower one is only a second reply to an earlier request.
                    let number = |id: &RequestId| id.to_string().parse::<u64>().ok();
                    if self
                        .awaited
                        .iter()
                        .all(|it| number(id).is_none_or(|own| Some(own) > number(it)))
                    {
                        let cause = "it has the `id` of no request";
                        self.inbox
                            .extend(self.awaited.drain(..).map(|id| wire::unreadable(id, cause)));
                    }
                    let was_awaited =
                        self.awaited.extract_if(.., |it| wire::is_same_id(it, id)).count() > 0;
                    self.stray_lines.fetch_add(u64::from(!was_awaited), Ordering::Relaxed);
                }
                self.inbox.push_back(*message);
            }
            Incoming::BadReply(id, cause) => {
                let before = self.inbox.len();
                let is_meant = |it: &mut _| id.as_ref().is_none_or(|id| wire::is_same_id(it, id));
                let failed = self.awaited.extract_if(.., is_meant);
                self.inbox.extend(failed.map(|id| wire::unreadable(id, &cause)));
                self.stray_lines
                    .fetch_add(u64::from(self.inbox.len() == before), Ordering::Relaxed);
            }
            Incoming::BadRequest(id, cause) => {
                let error = ErrorData::invalid_request(cause, None);
                if let Ok(line) = serde_json::to_vec(&ClientJsonRpcMessage::error(error, Some(id)))
                {
                    self.process().send(&line);
                }
            }
            Incoming::Stray if line.trim_ascii().is_empty() => {}
            Incoming::Stray => drop(self.stray_lines.fetch_add(1, Ordering::Relaxed)),
        }
    }
}

impl Transport<RoleClient> for Child {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        if let ClientJsonRpcMessage::Request(request) = &message {
            self.awaited.push(request.id.clone());
        }
        // A child that has gone is noticed by the end of its output.
        let line = serde_json::to_vec(&message).map_err(io::Error::from);
        std::future::ready(line.map(|line| self.process().send(&line)))
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            if let Some(message) = self.inbox.pop_front() {
                return Some(message);
            }
            // A child that never stops printing must not keep the timeout from firing.
            tokio::task::coop::consume_budget().await;
            let received = self.process().try_receive();
            let Some(line) = received.map_err(|fault| self.ending.set(fault)).ok()? else {
                let ready = self.process().ready().ok()?;
                ready.await;
                continue;
            };
            self.take_in(&line);
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
