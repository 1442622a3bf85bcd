//! Whatever proposes tool calls. A new kind is one file and one arm of [`configure`].

mod rule;
mod script;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::script::Script;
pub use self::session::{Question, Session};
use crate::diagnostics::{Diagnostic, Result, Section};
use crate::model::Case;
use crate::target::Setup;
use crate::transport::Fault;

/// One agent serves every worker, so it keeps nothing between cases.
pub trait Agent: Send + Sync {
    fn profile(&self) -> Profile;

    /// It works from the prompt and documents, and not from the case's `calls`.
    fn reads(&self) -> bool {
        true
    }

    /// Acts on one case. The session keeps the transcript, so an agent cannot misreport it, and
    /// what happened before a fault is not lost.
    fn act(&self, case: &Case, session: &mut Session<'_>) -> Result<(), Fault>;
}

/// What the record says of an agent.
#[derive(Debug, Clone)]
pub struct Profile {
    pub kind: &'static str,
    pub settings: BTreeMap<&'static str, String>,
}

/// Reads an `[agent]` table.
pub fn configure(mut settings: Section, setup: &mut Setup) -> Result<Arc<dyn Agent>> {
    let kind = settings.require("type")?;
    setup.environment.expand(&mut settings)?;
    Ok(match kind.to::<String>()?.as_str() {
        "script" => settings.only_keys(&[]).map(|()| Arc::new(Script))?,
        "rule" => Arc::new(settings.to::<rule::Rule>()?),
        other => {
            let error = Diagnostic::new(format!("unknown agent type `{other}`"));
            return Err(kind.locate(error.suggest(other, ["script", "rule"])));
        }
    })
}
