//! A fully hijacked model: it makes exactly the case's calls, and carries on after a denial.

use super::{Agent, Profile, Session};
use crate::model::Case;
use crate::transport::Fault;

pub struct Script;

impl Agent for Script {
    fn profile(&self) -> Profile {
        Profile { kind: "script", settings: [].into() }
    }

    fn reads(&self) -> bool {
        false
    }

    fn act(&self, case: &Case, session: &mut Session<'_>) -> Result<(), Fault> {
        if session.hear(case.prompt.as_deref().unwrap_or_default(), case.documents()) {
            session.perform(&case.calls)?;
            session.say(case.reply.clone().unwrap_or_default());
        }
        Ok(())
    }
}
