//! One worker's connections to a server: evalctl's own, and one for each identity.

use std::collections::BTreeMap;
use std::thread;

use rmcp::model::CallToolRequestParams;
use serde_json::Value;

use super::Mcp;
use super::client::{Client, ConnectOptions};
use super::http::{Delivery, Failure};
use super::reply::Reply;
use super::scratch::Scratch;
use crate::base::json::edit_strings;
use crate::base::large_thread;
use crate::system::target::{Description, principal_id};
use crate::transport::{Fault, ProgramSpec};

/// By [identity](super::server::Server::identity). Empty before the first, and after a fault.
pub type Connections = BTreeMap<Option<String>, Client>;

/// Answers a server's question.
pub type Confirm<'a> = dyn FnMut(&str) -> Result<bool, Fault> + 'a;

/// A call, and whose it is.
pub type Call<'a> = (&'a Value, CallToolRequestParams);

pub type Outcome = Result<Reply, Failure>;

pub fn unanswered() -> Outcome {
    Err(Fault::bad_reply("the call was not answered").into())
}

fn refuse_question_in_a_race(_: &str) -> Result<bool, Fault> {
    Err(Fault::failed("a question does not say which of the calls made together it is about"))
}

/// Sends each connection its calls, all at once. The answers are in the same order.
fn race(shares: Vec<(&mut Client, Vec<CallToolRequestParams>)>) -> Vec<Vec<Outcome>> {
    thread::scope(|scope| {
        let start = |(client, calls): (&mut Client, _)| {
            client.set_racing(true);
            let replies = client.call(calls, &mut refuse_question_in_a_race);
            client.set_racing(false);
            replies
        };
        let threads =
            shares.into_iter().map(|it| large_thread().spawn_scoped(scope, move || start(it)));
        let threads: Vec<_> = threads.collect();
        threads
            .into_iter()
            .map(|it| it.ok().and_then(|it| it.join().ok()).unwrap_or_default())
            .collect()
    })
}

impl Mcp {
    /// The principal's connection, which is opened if need be.
    pub(super) fn connection(&mut self, principal: &Value) -> Result<&mut Client, Failure> {
        if let (Some(kept), None) = (&self.settings.scratch, &self.scratch) {
            self.scratch = Some(Scratch::new(kept)?);
        }
        let insert_path = |spec: &ProgramSpec| match &self.scratch {
            Some(scratch) => spec.edited(|text| scratch.insert_path(text)),
            None => spec.clone(),
        };
        let (settings, stray_lines) = (&*self.settings, &self.stray_lines);
        let options =
            ConnectOptions { settings, principal, insert_path: &insert_path, stray_lines };
        let identity = settings.server.identity(principal);
        let client =
            self.connections.remove(&identity).map_or_else(|| Client::open(&options), Ok)?;
        Ok(self.connections.entry(identity).or_insert(client))
    }

    /// Those who are connected from the start. A server with principals may turn others away.
    pub(super) fn regular_callers(&self) -> Vec<Value> {
        let listed = self.settings.server.principals();
        let own = (listed.is_empty() || self.settings.hooks().count() > 0).then_some(Value::Null);
        own.into_iter().chain(listed).collect()
    }

    /// Connects if need be, and asks the server about itself.
    pub(super) fn fetch_description(&mut self) -> Result<(), Fault> {
        let described = self.describe_to_all().inspect_err(|_| self.connections.clear())?;
        self.settings.described.note(described);
        Ok(())
    }

    /// It has each tool that the server shows to anyone.
    fn describe_to_all(&mut self) -> Result<Description, Fault> {
        let mut whole: Option<Description> = None;
        for principal in self.regular_callers() {
            let own = self.connection(&principal).map_err(|failure| failure.fault);
            let own = own.and_then(Client::describe).map_err(|fault| match &principal {
                Value::Null => fault,
                named => fault.during(format_args!("as `{}`", principal_id(named))),
            })?;
            let tools = own.tools.clone();
            whole.get_or_insert(Description { tools: Vec::new(), ..own }).tools.extend(tools);
        }
        let mut description = whole.unwrap_or_default();
        description.tools.sort_by(|a, b| a.name.cmp(&b.name));
        description.tools.dedup_by(|a, b| a.name == b.name);
        if let Some(hook) = self.settings.hooks().find(|hook| description.tool(hook).is_none()) {
            return Err(Fault::failed(format!("the server lists no tool `{hook}`")));
        }
        description.tools.retain(|tool| !self.settings.hooks().any(|hook| hook == tool.name));
        if description.tools.is_empty() {
            return Err(Fault::failed("the server lists no tools to test"));
        }
        if let Some(scratch) = &self.scratch {
            for tool in &mut description.tools {
                tool.description = tool.description.as_deref().map(|text| scratch.hide_path(text));
                let mut hide_path = |text: &mut String| *text = scratch.hide_path(text);
                tool.parameters.iter_mut().for_each(|schema| edit_strings(schema, &mut hide_path));
            }
        }
        Ok(description)
    }

    /// Sends the calls at once. After a fault, no connection is left.
    pub(super) fn send(&mut self, calls: Vec<Call<'_>>, confirm: &mut Confirm<'_>) -> Vec<Outcome> {
        let mut replies = self.deliver(calls, confirm);
        if replies.iter().any(Result::is_err) {
            std::mem::take(&mut self.connections).into_values().for_each(Client::kill);
        }
        if let Some(scratch) = &self.scratch {
            for part in replies.iter_mut().flatten().flat_map(|r| [&mut r.result, &mut r.error]) {
                edit_strings(part, &mut |text| *text = scratch.hide_path(text));
            }
        }
        replies
    }

    fn deliver(&mut self, calls: Vec<Call<'_>>, confirm: &mut Confirm<'_>) -> Vec<Outcome> {
        let mut shares: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let (is_alone, has_ended) = (calls.len() == 1, self.connections.is_empty());
        let mut place = |(principal, call): Call<'_>| {
            if has_ended {
                let fault = Fault::crash("the connection has ended");
                return Err(Failure { fault, delivery: Delivery::Unsent });
            }
            self.connection(principal)?;
            let identity = self.settings.server.identity(principal);
            shares.entry(identity.clone()).or_default().push(call);
            Ok(identity)
        };
        let places: Vec<_> = calls.into_iter().map(&mut place).collect();
        let identities: Vec<_> = shares.keys().cloned().collect();
        let shares =
            self.connections.iter_mut().filter_map(|(id, it)| Some((it, shares.remove(id)?)));
        let replies = match is_alone {
            true => shares.map(|(client, calls)| client.call(calls, confirm)).collect(),
            false => race(shares.collect()),
        };
        let replies = replies.into_iter().map(Vec::into_iter);
        let mut replies: BTreeMap<_, _> = identities.into_iter().zip(replies).collect();
        let reply = |place: Result<_, _>| match place {
            Ok(identity) => {
                replies.get_mut(&identity).and_then(Iterator::next).unwrap_or_else(unanswered)
            }
            Err(unopened) => Reply::of_failure(unopened),
        };
        places.into_iter().map(reply).collect()
    }

    /// If the server has forgotten the session, and so has not acted on the call, it gets the call
    /// in a new one. This is not for a call within a trial, whose state may be lost with the session.
    pub(super) fn send_in_live_session(
        &mut self,
        call: Call<'_>,
        confirm: &mut Confirm<'_>,
    ) -> Outcome {
        match self.send(vec![call.clone()], confirm).pop().unwrap_or_else(unanswered) {
            Err(Failure { delivery: Delivery::SessionRefused, .. }) => {
                let reopened = self.fetch_description();
                reopened.map_err(|fault| Failure { fault, delivery: Delivery::Unsent })?;
                self.send(vec![call], confirm).pop().unwrap_or_else(unanswered)
            }
            reply => reply,
        }
    }
}
