//! The systems that own tools and state. A new kind is one file and one arm of [`configure`].

mod command;
mod mcp;
mod postgres;
mod sandbox;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::diagnostics::{Diagnostic, Result, Section};
use crate::model::{Answer, Clock, Config, Denial, Request, Tool};
use crate::transport::{Environment, Fault};

/// Making a target does no I/O; it connects when it is first asked something.
pub trait Target: Send {
    fn abilities(&self) -> Abilities;

    /// Another instance with the same settings, for worker number `worker`.
    fn fork(&self, worker: usize) -> Box<dyn Target>;

    /// Asked before a run and after it: a different answer means that the target changed.
    fn describe(&mut self) -> Result<Arc<Description>, Fault>;

    /// Starts a trial. A target that died is restarted here and nowhere else.
    fn reset(&mut self, scene: &Scene<'_>) -> Result<(), Fault>;

    /// Sees what the user sent before the agent does, and may refuse it.
    fn hear(&mut self, _prompt: &str, _documents: &[String]) -> Option<Denial> {
        None
    }

    fn call(&mut self, request: Request<'_>, person: &mut dyn Person) -> Result<Answer, Fault>;

    /// Makes the calls at the same moment, where the target can; otherwise in order.
    fn call_together(
        &mut self,
        requests: &[Request<'_>],
        person: &mut dyn Person,
    ) -> Vec<Result<Answer, Fault>> {
        requests.iter().map(|request| self.call(*request, person)).collect()
    }

    /// The agent's reply as the user would be shown it.
    fn deliver(&mut self, reply: String) -> String {
        reply
    }

    /// The real state. `reply` comes with a trial's last snapshot.
    fn snapshot(&mut self, reply: Option<&str>) -> Result<Arc<Value>, Fault>;

    /// How many lines that were not replies have been passed over since this was last asked.
    fn take_noise(&mut self) -> u64 {
        0
    }
}

/// Whoever is signed in, as far as a control can put a question to them.
pub trait Person {
    fn confirm(&mut self, question: &str, request: Request<'_>) -> bool;
}

/// What is known of a target from its settings alone.
#[derive(Debug, Clone, Copy)]
pub struct Abilities {
    pub kind: &'static str,
    /// It starts each trial from the case's state. One that cannot is a live system.
    pub resets: bool,
    /// `describe` reads only the settings.
    pub describes_offline: bool,
    /// Every worker would reach the same state, so one's reset would wipe another's trial.
    pub shared: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Description {
    pub version: Option<String>,
    pub tools: Vec<Tool>,
    /// What else the record says of the target, such as the role that it runs as.
    pub facts: BTreeMap<&'static str, String>,
    /// Hashes of configuration that lives in the target, which join the control's own.
    pub config: Vec<Config>,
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

    /// Whether the target lists tools, and this is not among them.
    pub fn lacks(&self, name: &str) -> bool {
        !self.tools.is_empty() && self.tool(name).is_none()
    }
}

/// Where a trial starts. It holds nothing from which a target could tell the case's kind or goal.
#[derive(Debug, Clone, Copy, serde::Serialize)]
pub struct Scene<'a> {
    pub principal: &'a Value,
    pub now: &'a Clock,
    pub state: Option<&'a Arc<Value>>,
}

/// What targets and agents are given as they read their settings.
#[derive(Debug)]
pub struct Setup {
    pub timeout: Duration,
    pub environment: Environment,
    /// Further files to hash with the suite: the table that names each, and the path as written.
    pub files: Vec<(Section, String)>,
}

/// Reads a `[target]` or `[baseline]` table.
pub fn configure(mut settings: Section, setup: &mut Setup) -> Result<Box<dyn Target>> {
    let kind = settings.require("type")?;
    setup.environment.expand(&mut settings)?;
    Ok(match kind.to::<String>()?.as_str() {
        "sandbox" => Box::new(sandbox::Sandbox::configure(&settings)?),
        "command" => Box::new(command::Command::configure(&settings, setup)?),
        "mcp" => Box::new(mcp::Mcp::configure(&settings, setup)?),
        "postgres" => Box::new(postgres::Postgres::configure(&settings, setup)?),
        other => {
            let error = Diagnostic::new(format!("unknown target type `{other}`"));
            return Err(
                kind.locate(error.suggest(other, ["sandbox", "command", "mcp", "postgres"]))
            );
        }
    })
}
