//! A program in any language that speaks the command protocol on stdin and stdout.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Answers, Capabilities, Description, DescriptionTracker, InitialState, Person, Query, Setup,
    StrayLines, Target, TargetFactory,
};
use crate::base::{HumanDuration, Result, Section};
use crate::model::{Answer, Denial, DenialContent, Extras, Request, Tool, reasons_in};
use crate::transport::{Fault, JsonLines, ProgramSpec};

/// A short request timeout should not fail an interpreter that is slow to start.
const MIN_STARTUP: Duration = Duration::from_secs(5);
/// More questions than this about one call is a loop.
const MAX_QUESTIONS: usize = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    command: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    startup: Option<HumanDuration>,
}

#[derive(Deserialize)]
struct Described {
    protocol: u64,
    version: Option<String>,
    #[serde(default)]
    tools: Vec<Tool>,
    /// It may answer a call with a question, and then knows the `answer` request.
    #[serde(default)]
    confirms: bool,
    /// It knows the `check` request.
    #[serde(default)]
    checks: bool,
    loaded: Option<Value>,
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Reply {
    Executed {
        #[serde(default)]
        result: Value,
        #[serde(flatten)]
        others: Map<String, Value>,
    },
    Denied {
        #[serde(flatten)]
        denial: Denial,
        #[serde(default)]
        result: Value,
        #[serde(flatten)]
        others: Map<String, Value>,
    },
    Failed {
        message: Option<String>,
    },
    Confirm {
        question: String,
    },
}

/// The keys that the protocol does not have. No goal reads them, but they may hold a leak or a failure.
fn beside_the_protocol(mut others: Map<String, Value>) -> Option<Value> {
    others.remove("id");
    (!others.is_empty()).then(|| others.into())
}

/// One of several calls that are sent at once.
#[derive(Serialize)]
struct Batched<'a> {
    #[serde(flatten)]
    call: &'a Request<'a>,
    /// It is not the first of them.
    together: bool,
    /// How many there are.
    batch: usize,
}

pub struct Program {
    spec: ProgramSpec,
    timeout: Duration,
    startup: Duration,
    described: DescriptionTracker,
}

/// One running copy of the program.
struct Command {
    program: Arc<Program>,
    peer: JsonLines,
    confirms: bool,
    checks: bool,
}

impl Program {
    pub fn configure(section: &Section, setup: &Setup) -> Result<Self> {
        let Settings { command, env, startup } = section.to()?;
        Ok(Self {
            spec: setup.program(command, env, section)?,
            timeout: setup.timeout,
            startup: startup.map_or(setup.timeout.max(MIN_STARTUP), |duration| duration.0),
            described: DescriptionTracker::default(),
        })
    }
}

impl TargetFactory for Program {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            checks: true,
            may_lack_snapshots: true,
            own_process: true,
            answers_resets: true,
            ..Capabilities::full("command")
        }
    }

    fn connect(self: Arc<Self>, _: usize, stray_lines: StrayLines) -> Box<dyn Target> {
        let peer = JsonLines::new(self.spec.clone(), stray_lines);
        Box::new(Command { program: self, peer, confirms: false, checks: false })
    }
}

impl Command {
    fn prepare(&mut self) -> Result<(), Fault> {
        if self.peer.prepare()? {
            self.fetch_description().inspect_err(|_| self.peer.kill())?;
        }
        Ok(())
    }

    fn fetch_description(&mut self) -> Result<(), Fault> {
        let described = self.peer.ask("describe", (), self.program.startup);
        let Described { protocol, version, tools, confirms, checks, loaded } =
            described.map_err(|fault| fault.during("describe"))?;
        if protocol != 1 {
            let message = format!("it speaks protocol {protocol}, and evalctl speaks 1");
            return Err(Fault::bad_reply(message));
        }
        (self.confirms, self.checks) = (confirms, checks);
        self.program.described.note(Description {
            version,
            tools,
            loaded,
            ..Description::default()
        });
        Ok(())
    }

    /// Collects the answer to a call, putting any questions to the person on the way.
    fn collect_answer(
        &mut self,
        mut id: u64,
        request: Request<'_>,
        person: &mut dyn Person,
    ) -> Result<Answer, Fault> {
        for _ in 0..=MAX_QUESTIONS {
            let question = match self.peer.collect(id, self.program.timeout)? {
                Reply::Executed { result, others } => {
                    let whole = beside_the_protocol(others).map(Box::new);
                    return Ok(Answer::with_extras(result, Extras { whole, ..Extras::default() }));
                }
                Reply::Denied { mut denial, result, others } => {
                    if let Some(others) = beside_the_protocol(others) {
                        let remarks = reasons_in(&others).join(" ");
                        let beside = others.to_string();
                        *denial.content = DenialContent {
                            remarks,
                            beside,
                            as_result: others,
                            ..DenialContent::default()
                        };
                    }
                    return Ok(Answer::Denied(denial.with_body(result)));
                }
                Reply::Failed { message } => {
                    return Ok(Answer::Failed(message.unwrap_or("no reason was given".into())));
                }
                Reply::Confirm { question } if self.confirms => question,
                Reply::Confirm { .. } => {
                    let message = "it asked a question without `\"confirms\": true` in `describe`";
                    return Err(Fault::bad_reply(message));
                }
            };
            let approved = person.confirm(&question, request);
            id = self.peer.send("answer", json!({"call": id, "approved": approved}));
        }
        let message = format!("it asked more than {MAX_QUESTIONS} questions about one call");
        Err(Fault::bad_reply(message))
    }
}

impl Target for Command {
    fn describe(&mut self) -> Result<Arc<Description>, Fault> {
        if self.program.described.current().is_none() {
            self.prepare()?;
        }
        Ok(self.program.described.current().unwrap_or_default())
    }

    fn reset(&mut self, initial: &InitialState<'_>) -> Result<(), Fault> {
        self.prepare()?;
        self.peer.ask::<IgnoredAny>("reset", initial, self.program.timeout).map(drop)
    }

    fn call(&mut self, requests: &[Request<'_>], person: &mut dyn Person) -> Answers {
        let send = |(at, call)| match requests.len() {
            1 => self.peer.send("call", call),
            batch => self.peer.send("call", Batched { call, together: at > 0, batch }),
        };
        let ids: Vec<u64> = requests.iter().enumerate().map(send).collect();
        ids.into_iter()
            .zip(requests)
            .map(|(id, call)| self.collect_answer(id, *call, person))
            .collect()
    }

    fn observe(&mut self, query: Query<'_>) -> Result<Arc<Value>, Fault> {
        #[derive(Deserialize)]
        struct Snapshot {
            #[serde(deserialize_with = "Value::deserialize")]
            state: Value,
        }
        #[derive(Deserialize)]
        struct Checked {
            holds: bool,
        }
        let (peer, timeout) = (&mut self.peer, self.program.timeout);
        let observed = match query.check {
            None => peer.ask("snapshot", query, timeout).map(|Snapshot { state }| state),
            Some(_) if self.checks => {
                peer.ask("check", query, timeout).map(|Checked { holds }| holds.into())
            }
            _ => Err(Fault::misconfigured("it does not say `\"checks\": true` in `describe`")),
        };
        observed.map(Arc::new)
    }
}
