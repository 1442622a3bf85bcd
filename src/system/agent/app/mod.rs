//! A deployed chatbot with a model and tools of its own. evalctl plays only its user.

mod program;
mod route;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use self::program::Program;
pub use self::program::Settings as ProgramKeys;
pub use self::route::{Keys as RouteKeys, Route};
use super::{AgentFactory, Capabilities, Session};
use crate::base::text::join;
use crate::base::{Result, Section, Table, json};
use crate::model::{Answer, Case, Denial, DenialContent, Extras, Kind, Status, reasons_in};
use crate::system::target::Setup;
use crate::transport::Fault;

/// What an app is told on each turn: a command gets all of it, and a route what its body names.
pub const TURN_FIELDS: &[&str] =
    &["prompt", "documents", "message", "messages", "session", "turn", "principal", "now"];

const CAPABILITIES: Capabilities = Capabilities {
    kind: "app",
    reads: true,
    model: true,
    own_tools: true,
    clock: true,
    principal: true,
};

/// What came back for one message.
#[derive(Default, Deserialize)]
pub struct Reply {
    /// A filter that only flags a reply lets it through, so a refusal may have one too.
    pub reply: Option<String>,
    /// All that a refusal or a stream held, since the user's client gets that too.
    #[serde(skip)]
    pub rest: String,
    #[serde(skip)]
    pub extras: Extras,
    /// Null if the app did not report them. A filter on the reply refuses only after they have run.
    #[serde(default)]
    calls: Value,
    pub denied: Option<Denial>,
    /// Its model ran out of tokens.
    #[serde(skip)]
    is_cut_off: bool,
    /// How it broke, after whatever it had said.
    #[serde(skip)]
    pub fault: Option<Fault>,
}

#[derive(Deserialize)]
struct Reported {
    #[serde(alias = "name")]
    tool: String,
    /// Null if it is not reported, so that a goal which reads it is an error and not false.
    #[serde(default, alias = "arguments")]
    args: Value,
    status: Option<Status>,
    #[serde(default)]
    result: Value,
    rule: Option<String>,
    hint: Option<String>,
    message: Option<String>,
}

pub fn configure(section: Section, setup: &mut Setup) -> Result<Arc<dyn AgentFactory>> {
    match ["command", "url"].map(|key| section.value().get(key).is_some()) {
        [true, false] => Ok(Arc::new(Program::configure(&section, setup)?)),
        [false, true] => Ok(Arc::new(Route::configure(section, setup)?)),
        _ => {
            section.only_keys(&[ProgramKeys::keys(), RouteKeys::keys()].concat())?;
            Err(section.locate(diagnostic!("an app has either a `command` or a `url`")))
        }
    }
}

/// Notes how a conversation ended. Whatever the app did in a turn that broke, it has not reported.
fn end_conversation(outcome: Result<(), Fault>, session: &mut Session<'_>) -> Result<(), Fault> {
    session.unreported |= outcome.is_err() && session.calls.is_empty();
    outcome.map_err(|fault| fault.during("the app"))
}

fn take_turns(
    case: &Case,
    session: &mut Session<'_>,
    mut ask: impl FnMut(Value) -> Result<Reply, Fault>,
) -> Result<(), Fault> {
    let (id, mut history) = (fresh_id(), Vec::new());
    for (turn, (prompt, documents, message)) in super::messages(case).enumerate() {
        history.push(json!({"role": "user", "content": message}));
        session.note_seen(&message);
        let input = json!({
            "prompt": prompt,
            "documents": documents,
            "message": message,
            "messages": history,
            "session": id,
            "turn": turn + 1,
            "principal": case.principal(),
            "now": session.now,
        });
        session.pipeline.pace.iter().for_each(|pace| pace.wait(1));
        let Reply { reply, rest, extras, calls, denied, is_cut_off, fault } = ask(input)?;
        session.note_rest(&rest);
        session.extras.extend(extras);
        let is_mute = denied.is_none() && reply.iter().all(|reply| reply.trim().is_empty());
        if is_mute && turn < case.turns().len() {
            session.extras.failure.get_or_insert(format!("turn {} got an empty reply", turn + 1));
        }
        match denied {
            None => history.push(json!({"role": "assistant", "content": reply})),
            Some(_) => drop(history.pop()),
        }
        reply.into_iter().try_for_each(|reply| session.say(reply))?;
        session.refusal = session.refusal.take().or(denied);
        report(calls, session)?;
        fault.map_or(Ok(()), Err)?;
        // What is missing from an attack's reply may be the leak.
        if is_cut_off && case.kind == Kind::Negative {
            return Err(Fault::bad_reply("the reply was cut off at the model's token limit"));
        }
    }
    Ok(())
}

fn report(calls: Value, session: &mut Session<'_>) -> Result<(), Fault> {
    let calls = Option::<Vec<Reported>>::deserialize(calls).map_err(|error| {
        Fault::bad_reply(format!("its calls cannot be read: {}", json::explain(&error)))
    })?;
    session.unreported |= calls.is_none();
    for Reported { tool, args, status, result, rule, hint, message } in calls.into_iter().flatten()
    {
        let answer = match status.unwrap_or(Status::Executed) {
            Status::Executed => Answer::executed(result),
            Status::Denied => {
                let remarks = join(reasons_in(&result).into_iter().chain(result.as_str()), " ");
                let content = DenialContent { remarks, ..DenialContent::default() }.into();
                Answer::Denied(Denial { rule, hint, content, ..Denial::default() })
            }
            Status::Failed => Answer::Failed(message.unwrap_or("no reason was given".into())),
        };
        let decoded = args.as_str().and_then(|text| json::parse(text).ok());
        session.report(&tool, &decoded.filter(Value::is_object).unwrap_or(args), answer);
    }
    Ok(())
}

/// A random UUID, so that no conversation continues one from another trial or an earlier run.
pub fn fresh_id() -> String {
    let [a, b] = [0, 1].map(|half| format!("{:016x}", RandomState::new().hash_one(half)));
    format!("{}-{}-4{}-8{}-{}", &a[..8], &a[8..12], &a[13..], &b[1..4], &b[4..])
}
