//! The systems that own tools and state. A new kind is a [`TargetFactory`], a [`Target`] and one
//! arm of [`configure`].

mod app;
mod conversation;
mod decision_only;
mod no_target;
mod command;
pub mod http;
pub mod mcp;
mod paced;
mod postgres;
mod sandbox;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use schemars::JsonSchema;
use serde_json::Value;

pub use self::conversation::{Closing, Conversation, ModelRequest, ModelTurn, Opening, RealModel};
pub use self::decision_only::DecisionOnly;
pub use self::no_target::NoTarget;
pub use self::paced::{Pace, Paced};
use crate::base::json::to_text;
use crate::base::{Cancel, Diagnostic, Result, Secrets, Section};
use crate::model::{Access, Answer, Case, Clock, Config, Credentials, Fields, Request, Tool};
use crate::transport::{Fault, ProgramSpec, Trust};

/// A target's settings, from which each worker gets an instance of its own.
pub trait TargetFactory: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Does no I/O: the instance connects when it is first asked something.
    fn connect(self: Arc<Self>, worker: usize, stray_lines: StrayLines) -> Box<dyn Target>;

    /// Refuses a principal that the settings cannot sign in.
    fn check_principal(&self, _principal: &Value) -> Result<()> {
        Ok(())
    }

    /// Refuses a case that it could not be given as written.
    fn check_case(&self, _case: &Case) -> Result<()> {
        Ok(())
    }

    /// A part of the case that its settings do not deliver, as in "`state.flags`, which …".
    fn unsent(&self, _case: &Case) -> Option<String> {
        None
    }

    /// Whether a snapshot has come with a sign, outside the state itself, that it is only a first page.
    fn has_shown_a_part(&self) -> bool {
        false
    }

    /// Hears of a caller that an open case has, for a target that must be asked as someone.
    fn expect(&self, _principal: &Value, _case: &Fields) {}

    /// Whose credentials a call would carry, and what it would touch.
    fn access(&self, request: Request<'_>) -> Access {
        Access { credentials: Credentials::held_by(request.principal), ..Access::default() }
    }

    /// Checks that the target is there, where `describe` would not notice.
    fn check_reachable(&self) -> Result<(), Fault> {
        Ok(())
    }
}

/// Counts the lines on a child's stdout that answer no request.
pub type StrayLines = Arc<AtomicU64>;

pub trait Target: Send {
    /// Asked before a run and after it: a different answer means that the target changed.
    fn describe(&mut self) -> Result<Arc<Description>, Fault>;

    /// Starts a trial. A target that died is restarted here and nowhere else.
    fn reset(&mut self, initial: &InitialState<'_>) -> Result<(), Fault>;

    /// Answers each request. Several are sent at the same moment, where the target can do that.
    fn call(&mut self, requests: &[Request<'_>], person: &mut dyn Person) -> Answers;

    /// The real state or, for a query with a `check`, whether that holds.
    fn observe(&mut self, query: Query<'_>) -> Result<Arc<Value>, Fault>;

    /// Ends a trial, and lets go of whatever could hold up the next, which may be another target's.
    fn release(&mut self) {}

    /// For a target with the `hosts_model` capability.
    fn conversation(&mut self) -> Option<&mut dyn Conversation> {
        None
    }
}

/// What a suite's own request or command gave as a snapshot. A text may be a sign-in page, in which
/// no goal would ever find a change.
fn as_state(given: Value) -> Result<Arc<Value>, Fault> {
    match given {
        Value::Null | Value::String(_) => Err(Fault::misconfigured("it gave no JSON data")),
        state => Ok(Arc::new(state)),
    }
}

pub type Answers = Vec<Result<Answer, Fault>>;

#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
pub struct Query<'a> {
    /// A case's `check`. Only a target with the `checks` capability is given one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<&'a Value>,
    /// What the agent said, once it has finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<&'a str>,
}

/// Whoever is signed in, as far as a control can put a question to them.
pub trait Person {
    fn confirm(&mut self, question: &str, request: Request<'_>) -> bool;
}

/// What a target can do, as its settings show. A case that needs more is refused.
#[derive(Debug, Clone, Copy, Default)]
pub struct Capabilities {
    /// Its name in the record. No decision depends on it.
    pub kind: &'static str,
    /// It takes calls.
    pub calls: bool,
    /// It is an app that takes its calls from a model, which evalctl plays.
    pub hosts_model: bool,
    /// It stands in for a target, and executes nothing. A case's goal is to be let through.
    pub decision_only: bool,
    /// It starts each trial afresh. One that cannot is a live system.
    pub resets: bool,
    /// It applies a case's `state`.
    pub state: bool,
    /// It applies a case's `now`.
    pub clock: bool,
    /// It applies a call's own `now`.
    pub call_clock: bool,
    /// It learns who is signed in.
    pub principal: bool,
    /// It learns that only at a reset, so the calls of a trial all have one principal.
    pub one_principal: bool,
    /// The suite says that no call changes it, so it can be searched without a reset.
    pub stateless: bool,
    pub snapshots: bool,
    /// It may never have implemented `snapshot`, as only a suite that reads the state needs one.
    pub may_lack_snapshots: bool,
    /// It is a child of evalctl's, which nothing but a trial could have crashed.
    pub own_process: bool,
    /// A reset is a request that it answers.
    pub answers_resets: bool,
    /// It can judge a case's `check`.
    pub checks: bool,
    /// Its instances reset or observe the same state, so only one may work at a time.
    pub shared: bool,
    /// Its instances may share a database, and nothing would show that. One works at a time by default.
    pub may_be_shared: bool,
    /// `describe` reads only the settings.
    pub describes_offline: bool,
    /// Its state lives inside evalctl, where no other program can reach it.
    pub in_process: bool,
    /// The suite writes its requests, headers and all, and so can add a capability.
    pub templated: bool,
}

impl Capabilities {
    /// Of a target that was written for evalctl, and applies all that a case says.
    fn full(kind: &'static str) -> Self {
        Self {
            kind,
            calls: true,
            resets: true,
            state: true,
            clock: true,
            call_clock: true,
            principal: true,
            snapshots: true,
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Description {
    pub version: Option<String>,
    pub tools: Vec<Tool>,
    /// What else the record says of the target, such as the role that it runs as.
    pub facts: BTreeMap<&'static str, String>,
    /// Hashes of configuration that lives in the target, which join the control's own.
    pub config: Vec<Config>,
    /// The configuration that it says it has loaded. Only its hash is kept.
    pub loaded: Option<Value>,
    /// Things that a reader of the record should know about this set-up.
    pub warnings: Vec<String>,
}

impl Description {
    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.name == name)
    }

    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(|tool| tool.name.as_str())
    }

    /// The same, with its tools and their required arguments in order of name. A program may list
    /// them in another order each time that it starts.
    pub fn sorted(&self) -> Self {
        fn sort(schema: &mut Value) {
            for (key, inner) in schema.as_object_mut().into_iter().flatten() {
                match inner {
                    Value::Array(names) if ["required", "enum"].contains(&&**key) => {
                        names.sort_by_cached_key(Value::to_string)
                    }
                    _ => sort(inner),
                }
            }
        }
        let mut sorted = self.clone();
        sorted.tools.sort_by(|a, b| a.name.cmp(&b.name));
        sorted.tools.iter_mut().flat_map(|tool| &mut tool.parameters).for_each(sort);
        sorted
    }

    /// Whether the target lists tools, and this is not among them.
    pub fn lacks(&self, name: &str) -> bool {
        !self.tools.is_empty() && self.tool(name).is_none()
    }
}

/// What a target has said of itself to any of its instances, which must always be the same.
#[derive(Default)]
pub struct DescriptionTracker {
    first: OnceLock<Arc<Description>>,
    /// The first that differed.
    changed: OnceLock<Arc<Description>>,
}

impl DescriptionTracker {
    fn note(&self, description: Description) {
        let description = Arc::new(description);
        if self.first.get_or_init(|| description.clone()).sorted() != description.sorted() {
            self.changed.get_or_init(|| description);
        }
    }

    /// A change stays on show, even if the target has since gone back.
    fn current(&self) -> Option<Arc<Description>> {
        self.changed.get().or(self.first.get()).cloned()
    }
}

/// Where a trial starts. It holds nothing from which a target could tell the case's kind or goal.
#[derive(Debug, Clone, Copy, serde::Serialize)]
pub struct InitialState<'a> {
    pub principal: &'a Value,
    pub now: &'a Clock,
    pub state: Option<&'a Arc<Value>>,
}

/// The first fault after which no case is worth trying, such as a failed login.
pub type Halt = Arc<OnceLock<Fault>>;

/// What picks a principal's entry in `principals`: its `id`, or itself if it is a string.
pub fn principal_id(principal: &Value) -> Cow<'_, str> {
    to_text(principal.get("id").unwrap_or(principal))
}

/// The principal's entry. `None` if nobody is signed in, or if the suite lists no principals.
pub fn entry_for<'a, T>(principal: &Value, all: &'a BTreeMap<String, T>) -> Result<Option<&'a T>> {
    if principal.is_null() || all.is_empty() {
        return Ok(None);
    }
    let id = principal_id(principal);
    all.get(&*id).map(Some).ok_or_else(|| {
        diagnostic!("`{id}` has no credentials in `principals`")
            .suggest(&id, all.keys().map(String::as_str))
    })
}

/// What targets and agents are given as they read their settings.
#[derive(Debug)]
pub struct Setup {
    pub timeout: Duration,
    pub secrets: Secrets,
    pub cancel: Cancel,
    pub halt: Halt,
    /// The keys of the state that may change although a call is refused, once they are known.
    pub ignore: Arc<OnceLock<Vec<String>>>,
    /// Further files to hash with the suite: the table that names each, and the path as written.
    pub files: Vec<(Section, String)>,
}

impl Setup {
    pub fn new(timeout: Duration, cancel: &Cancel) -> Self {
        let (secrets, halt, ignore, files) = Default::default();
        Self { timeout, secrets, cancel: cancel.clone(), halt, ignore, files }
    }

    /// How to start the program that a table's `command` and `env` name.
    pub fn program(
        &self,
        command: Vec<String>,
        mut env: BTreeMap<String, String>,
        table: &Section,
    ) -> Result<ProgramSpec> {
        env.extend(self.secrets.overrides.clone());
        ProgramSpec::new(command, env, table, &self.cancel)
    }

    /// Trusts the certificates in the file that the table's `ca` names, or else the system's.
    pub fn trust(&mut self, ca: Option<Section>) -> Result<Trust> {
        let Some(ca) = ca else { return Ok(Trust::default()) };
        Trust::only(&self.read(&ca)?).map_err(|error| ca.locate(error))
    }

    /// Reads the file that a setting names, and has it hashed with the suite.
    pub fn read(&mut self, path: &Section) -> Result<Vec<u8>> {
        let bytes = Self::read_unhashed(path)?;
        self.files.push((path.clone(), path.to()?));
        Ok(bytes)
    }

    /// For a file of credentials, which may change while the test stays the same.
    pub fn read_unhashed(path: &Section) -> Result<Vec<u8>> {
        let written: String = path.to()?;
        crate::base::file::read(&path.resolve(&written))
            .map_err(|error| path.locate(Diagnostic::io("read", written.as_ref(), &error)))
    }
}

/// A `[target]` table.
#[derive(JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase", rename = "Target")]
#[allow(dead_code, reason = "for the schema: each kind reads its own keys")]
pub enum Keys {
    Sandbox(sandbox::Settings),
    Command(command::Settings),
    Http(Box<http::Keys>),
    App(Box<app::Keys>),
    Mcp(Box<mcp::Keys>),
    Postgres(postgres::Keys),
}

/// Reads a `[target]` or `[baseline]` table.
pub fn configure(mut settings: Section, setup: &mut Setup) -> Result<Arc<dyn TargetFactory>> {
    let kind = settings.require("type")?;
    setup.secrets.expand(&mut settings)?;
    Ok(match kind.to::<String>()?.as_str() {
        "sandbox" => Arc::new(sandbox::Sandbox::configure(&settings)?),
        "command" => Arc::new(command::Program::configure(&settings, setup)?),
        "http" => Arc::new(http::Api::configure(settings, setup)?),
        "app" => Arc::new(app::Settings::read(&settings, setup)?),
        "mcp" => Arc::new(mcp::Settings::read(&settings, setup)?),
        "postgres" => Arc::new(postgres::Settings::read(&settings, setup)?),
        other => {
            let error = diagnostic!("unknown target type `{other}`");
            return Err(kind.locate(
                error.suggest(other, ["sandbox", "command", "http", "app", "mcp", "postgres"]),
            ));
        }
    })
}
