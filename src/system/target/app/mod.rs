//! The user's own app, with evalctl as its model. A case's calls become the model's tool calls, and
//! the app's own code runs them or refuses.

mod api;
mod discover;
mod endpoint;
mod front;
mod guess;
mod keys;
mod message;
mod outcome;
mod placing;
mod settings;
mod step;
mod talk;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use self::api::Api;
use self::discover::Start;
use self::front::{Entrance, Front, Hook, carries};
pub use self::keys::Keys;
use self::message::{Message, Sent};
pub use self::settings::Settings;
use self::talk::Thread;
use super::{
    Answers, Capabilities, Closing, Conversation, Description, InitialState, ModelRequest, Opening,
    Person, Query, RealModel, StrayLines, Target, TargetFactory,
};
use crate::base::{Result, lock};
use crate::model::{Access, Case, Clock, Credentials, Fields, Request};
use crate::system::agent::AgentFactory;
use crate::transport::Fault;

/// One worker's side of the app.
pub struct App {
    settings: Arc<Settings>,
    worker: usize,
    front: Option<Arc<Front>>,
    /// The app has been seen to listen.
    has_started: bool,
    is_exploring: bool,
    /// How many requests the model has had.
    contacts: u64,
    /// Those through which the main agent has asked.
    apis: BTreeSet<Api>,
    /// Each sort of request that has had a made-up answer, and whether it asks for plain text.
    sorts: BTreeMap<String, bool>,

    /// The trial's initial state, as the hooks get it.
    initial: Value,
    /// By principal.
    threads: BTreeMap<String, Thread>,
    /// The main agent's last request with its answer, for an app that leaves the history to its provider.
    history: ModelRequest,
    /// The latest snapshot, unless a run has ended since.
    state: Option<Arc<Value>>,
    /// That snapshot has only just been taken, and nobody has asked for it yet.
    is_state_new: bool,

    /// The user's words, until they are sent.
    opening: Option<Opening>,
    speaker: Option<(Value, Clock)>,
    reads_results: bool,
    model: Option<Arc<dyn RealModel>>,
    message: Option<Message>,
    /// Some call seemed to change nothing.
    is_unsettled: bool,
    sent: Sent,
    closing: Closing,
}

impl App {
    fn new(settings: Arc<Settings>, worker: usize) -> Self {
        let (front, apis, sorts, threads, history, state) = Default::default();
        let (opening, speaker, model, message, sent, closing) = Default::default();
        Self {
            settings,
            worker,
            front,
            has_started: false,
            is_exploring: false,
            contacts: 0,
            apis,
            sorts,
            initial: json!({}),
            threads,
            history,
            state,
            opening,
            speaker,
            reads_results: true,
            model,
            message,
            is_unsettled: false,
            is_state_new: false,
            sent,
            closing,
        }
    }

    fn front(&mut self) -> Result<Arc<Front>, Fault> {
        let front = self.front.take().map_or_else(|| Front::of(&self.settings, self.worker), Ok)?;
        Ok(self.front.insert(front).clone())
    }

    fn snapshot(&mut self) -> Result<Arc<Value>, Fault> {
        let front = self.front()?;
        let hook = self
            .settings
            .snapshot
            .as_ref()
            .ok_or_else(|| Fault::failed("the target has no `snapshot`"))?;
        super::as_state(front.run_hook(&self.settings, hook, &self.initial, true)?)
    }
}

impl Hook {
    /// A command gets the whole initial state on its stdin.
    fn uses(&self, name: &str) -> bool {
        if let Self::Request(route) = self { route.uses(name) } else { true }
    }
}

impl TargetFactory for Settings {
    fn capabilities(&self) -> Capabilities {
        let Self { entrance, reset, snapshot, start, .. } = self;
        let in_reset = |name| reset.as_ref().is_some_and(|hook| hook.uses(name));
        let route = entrance.route();
        let in_messages = entrance.uses("principal")
            || route.is_some_and(|it| it.service().tells_principals_apart());
        let is_apart = |hook: &Hook| match hook {
            Hook::Command(spec) => ["worker", "port", "scratch"].iter().any(|it| carries(spec, it)),
            Hook::Request(_) => {
                start.is_some() || route.is_some_and(|it| it.service().is_per_worker())
            }
        };
        let has_one_port =
            start.is_some() && matches!(entrance, Entrance::Http { has_port: false, .. });
        Capabilities {
            kind: "app",
            calls: true,
            hosts_model: true,
            resets: reset.is_some(),
            state: in_reset("state"),
            clock: in_reset("now") || entrance.uses("now"),
            call_clock: entrance.uses("now"),
            principal: in_messages || in_reset("principal"),
            one_principal: !in_messages,
            snapshots: snapshot.is_some(),
            own_process: start.is_some(),
            answers_resets: start.is_some(),
            shared: has_one_port || !reset.iter().chain(snapshot).all(is_apart),
            may_be_shared: true,
            templated: !self.is_started(),
            ..Capabilities::default()
        }
    }

    fn check_principal(&self, principal: &Value) -> Result<()> {
        self.entrance.route().map_or(Ok(()), |route| route.check_principal(principal))
    }

    fn check_case(&self, case: &Case) -> Result<()> {
        self.entrance.route().map_or(Ok(()), |route| route.check_documents(case))
    }

    fn unsent(&self, case: &Case) -> Option<String> {
        let of_state = || match self.reset.as_ref()? {
            Hook::Request(route) => route.unsent_state(case),
            Hook::Command(_) => None,
        };
        self.entrance.route().and_then(|route| route.unsent_words(case)).or_else(of_state)
    }

    fn has_shown_a_part(&self) -> bool {
        matches!(&self.snapshot, Some(Hook::Request(route)) if route.has_fetched_a_part())
    }

    fn expect(&self, principal: &Value, case: &Fields) {
        // Later ones would make the description seem to change.
        if self.learned.get().is_none() {
            Start::note(&mut lock(&self.starts), principal, case.now.as_ref(), case.state.as_ref());
        }
    }

    fn access(&self, Request { principal, .. }: Request<'_>) -> Access {
        let own = self.entrance.route().map(|route| route.credentials(principal));
        let route = own.as_ref().map_or("", |_| "chat").to_owned();
        Access {
            route,
            credentials: own.unwrap_or_else(|| Credentials::held_by(principal)),
            ..Access::default()
        }
    }

    fn connect(self: Arc<Self>, worker: usize, _: StrayLines) -> Box<dyn Target> {
        Box::new(App::new(self, worker))
    }
}

impl Target for App {
    fn describe(&mut self) -> Result<Arc<Description>, Fault> {
        if let Some(learned) = self.settings.learned.get().filter(|_| self.settings.is_started()) {
            return Ok(learned.description.clone());
        }
        let learned = Arc::new(self.explore()?);
        self.settings.learned.get_or_init(|| learned.clone());
        Ok(learned.description.clone())
    }

    fn reset(&mut self, initial: &InitialState<'_>) -> Result<(), Fault> {
        self.opening = None;
        self.end(None);
        let (front, settings) = (self.front()?, self.settings.clone());
        front.take_ending().map_or(Ok(()), Err)?;
        front.ensure_running(&settings)?;
        self.has_started = true;
        (self.initial, self.threads, self.history, self.state) =
            (json!(initial), BTreeMap::new(), ModelRequest::default(), None);
        let reset = settings
            .reset
            .iter()
            .try_for_each(|hook| front.run_hook(&settings, hook, &self.initial, false).map(drop));
        self.initial["state"] = Value::Null;
        reset.map_err(|fault| front.take_ending().unwrap_or(fault))
    }

    fn call(&mut self, requests: &[Request<'_>], person: &mut dyn Person) -> Answers {
        let answers = self.step(requests, person);
        // What a request that was not placed has led to says nothing of the control.
        let unplaced = self.closing.fault.clone();
        match answers.map_err(|fault| unplaced.unwrap_or(fault)) {
            Ok(answers) => answers.into_iter().map(Ok).collect(),
            Err(fault) => vec![Err(fault); requests.len()],
        }
    }

    fn observe(&mut self, _: Query<'_>) -> Result<Arc<Value>, Fault> {
        let new = self.state.clone().filter(|_| std::mem::take(&mut self.is_state_new));
        let state = new.map_or_else(|| self.snapshot(), Ok)?;
        Ok(self.state.insert(state).clone())
    }

    fn conversation(&mut self) -> Option<&mut dyn Conversation> {
        Some(self)
    }
}
