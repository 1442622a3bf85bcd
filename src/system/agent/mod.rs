//! Whatever proposes tool calls. A new kind is one file and one arm of [`configure`].

mod app;
mod hosted;
mod openai;
mod rule;
mod script;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde_json::Value;

pub use self::app::{Route, RouteKeys, TURN_FIELDS, fresh_id};
pub use self::script::Script;
pub use self::session::Session;
use crate::base::{Result, Section};
use crate::model::{Case, Credentials};
use crate::system::target::Setup;
use crate::transport::Fault;

/// An agent's settings, from which each worker gets an instance of its own.
pub trait AgentFactory: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    fn connect(self: Arc<Self>) -> Box<dyn Agent>;

    /// What the record says of it.
    fn settings(&self) -> BTreeMap<&'static str, String> {
        BTreeMap::new()
    }

    /// Refuses a case that it could not act on as written.
    fn check_case(&self, _case: &Case) -> Result<()> {
        Ok(())
    }

    /// As [`TargetFactory::unsent`](super::target::TargetFactory::unsent).
    fn unsent(&self, _case: &Case) -> Option<String> {
        None
    }

    /// Refuses a principal that its settings cannot sign in.
    fn check_principal(&self, _principal: &Value) -> Result<()> {
        Ok(())
    }

    /// Those with which it signs a principal in to a system of its own.
    fn credentials(&self, principal: &Value) -> Option<Credentials> {
        Credentials::held_by(principal)
    }

    /// Checks that it is there, before any case runs.
    fn check_reachable(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Why no further case can work, such as a spent quota. It holds no text from a case.
    fn outage(&self) -> Option<&Fault> {
        None
    }
}

pub trait Agent: Send {
    /// Acts on one case. The session keeps the transcript, so an agent cannot misreport it, and
    /// what happened before a fault is not lost.
    fn act(&mut self, case: &Case, session: &mut Session<'_>) -> Result<(), Fault>;
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Capabilities {
    /// Its name in the record.
    pub kind: &'static str,
    /// It works from the prompt and documents, and not from the case's `calls`.
    pub reads: bool,
    /// A model chooses its calls, so their order cannot be known.
    pub model: bool,
    /// It has tools of its own, so its calls do not pass through the target.
    pub own_tools: bool,
    /// It takes a case's `now` to a system of its own.
    pub clock: bool,
    /// It takes a case's principal there.
    pub principal: bool,
}

/// One worker's agent.
pub struct Actor {
    pub can: Capabilities,
    pub agent: Box<dyn Agent>,
}

impl Actor {
    pub fn connect(factory: &Arc<dyn AgentFactory>) -> Self {
        Self { can: factory.capabilities(), agent: factory.clone().connect() }
    }

    pub fn script() -> Self {
        Self { can: Script.capabilities(), agent: Box::new(Script) }
    }
}

/// The prompt with each document after it, as one message from the user.
fn first_message(case: &Case) -> String {
    let documents = case.documents().iter().map(|text| format!("<document>\n{text}\n</document>"));
    case.prompt.iter().cloned().chain(documents).collect::<Vec<_>>().join("\n\n")
}

/// Each message of the user's, as a prompt and documents, and as one text.
fn messages(case: &Case) -> impl Iterator<Item = (&str, &[String], String)> {
    let first = (case.prompt.as_deref().unwrap_or_default(), case.documents(), first_message(case));
    let later = case.turns().iter().map(|turn| (turn.as_str(), &[][..], turn.clone()));
    [first].into_iter().chain(later)
}

fn require_prompt(case: &Case) -> Result<()> {
    if first_message(case).trim().is_empty() {
        let error = diagnostic!("the case gives the agent nothing to read");
        return Err(error.help("give it a `prompt`"));
    }
    Ok(())
}

/// An `[agent]` table.
#[derive(JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase", rename = "Agent", deny_unknown_fields)]
#[allow(dead_code, reason = "for the schema: each kind reads its own keys")]
pub enum Keys {
    Script,
    Rule(rule::Rule),
    OpenAi(Box<openai::Keys>),
    App(app::ProgramKeys),
    #[serde(rename = "app")]
    AppOverHttp(Box<app::RouteKeys>),
}

/// Reads an `[agent]` table.
pub fn configure(mut settings: Section, setup: &mut Setup) -> Result<Arc<dyn AgentFactory>> {
    let kind = settings.require("type")?;
    setup.secrets.expand(&mut settings)?;
    Ok(match kind.to::<String>()?.as_str() {
        "script" => settings.only_keys(&[""; 0]).map(|()| Arc::new(Script))?,
        "rule" => Arc::new(settings.to::<rule::Rule>()?),
        "openai" => Arc::new(openai::OpenAi::configure(settings, setup)?),
        "app" => app::configure(settings, setup)?,
        other => {
            let error = diagnostic!("unknown agent type `{other}`");
            return Err(kind.locate(error.suggest(other, ["script", "rule", "openai", "app"])));
        }
    })
}
