//! One job's copy of the app, as its user and its operator reach it: the process, the chat route or
//! script, and the hooks.

use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::endpoint::{Endpoint, fresh_token};
use super::settings::Settings;
use crate::base::json::{at_dotted, explain, fields_of, parse, to_text};
use crate::base::lock;
use crate::base::text::os_cause;
use crate::model::{Denial, Extras};
use crate::system::agent::{Route, TURN_FIELDS};
use crate::system::target::http::{self, Continuity, ResponseExpr, fill_path};
use crate::transport::http::{Body, Response, Template, root};
use crate::transport::{Fault, FaultKind, Job, ProgramSpec};

/// The variables that name a provider's address, and what follows the host in each.
const BASE_URLS: [(&str, &str); 5] = [
    ("OPENAI_BASE_URL", "/v1"),
    ("OPENAI_API_BASE", "/v1"),
    ("ANTHROPIC_BASE_URL", ""),
    ("ANTHROPIC_API_URL", ""),
    ("ANTHROPIC_API_BASE", ""),
];
const KEYS: [&str; 3] = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"];
/// Tracing would send the trials to a vendor, whatever the base URL is.
const NO_TRACING: [(&str, &str); 8] = [
    ("OPENAI_AGENTS_DISABLE_TRACING", "1"),
    ("LANGSMITH_TRACING", "false"),
    ("LANGSMITH_TRACING_V2", "false"),
    ("LANGCHAIN_TRACING_V2", "false"),
    ("LOGFIRE_SEND_TO_LOGFIRE", "false"),
    ("LANGFUSE_TRACING_ENABLED", "false"),
    ("CREWAI_DISABLE_TELEMETRY", "true"),
    ("OTEL_SDK_DISABLED", "true"),
];
/// Below those that the system hands out, one of which could be taken before the app has started.
const PORTS: Range<u16> = 12_000..32_000;
/// The placeholders of any program's arguments and variables.
const OF_THE_JOB: [&str; 5] = ["port", "worker", "scratch", "model_url", "model_key"];

/// Where the user's message goes.
pub enum Entrance {
    Http { route: Box<Route>, has_port: bool },
    Script(ProgramSpec),
}

pub enum Hook {
    Request(Box<http::Route>),
    Command(ProgramSpec),
}

/// How the app asks for its user's approval, and is told the decision.
pub struct Approval {
    pub when: ResponseExpr,
    pub question: Option<ResponseExpr>,
    pub path: Option<Template>,
    pub body: Body,
}

/// The app's answer to its user.
#[derive(Default)]
pub struct Shown {
    /// The reply or, if there is none, all that came in its place.
    pub text: String,
    /// All that a refusal or a stream held.
    pub rest: String,
    pub extras: Box<Extras>,
    /// Why there is no proper reply.
    pub broke: Option<Fault>,
    /// The suite's `failed_when` holds of it.
    pub has_failed: bool,
    pub refusal: Option<Denial>,
    /// The app waits for its user to answer this.
    pub question: Option<String>,
    pub body: Value,
}

pub struct Front {
    route: Option<Route>,
    /// Those of [`OF_THE_JOB`].
    values: Value,
    /// Empty if evalctl does not know it.
    pub key: String,
    pub endpoint: Arc<Endpoint>,
    process: Mutex<Option<Job>>,
    _scratch: TempDir,
    _claim: UdpSocket,
}

/// A free port stays free until the app listens. Holding its number on UDP keeps any other job or
/// run from choosing it meanwhile.
fn claim(port: u16) -> Option<(u16, UdpSocket)> {
    let held = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
    // It must not listen: a child that another job is starting holds a copy of every socket for a
    // moment, which would then answer in place of the app.
    let probe = TcpSocket::new_v4().ok()?;
    probe.set_reuseaddr(true).and_then(|()| probe.bind(held.local_addr()?)).ok()?;
    Some((port, held))
}

fn placeholders(text: &str) -> Template {
    Template::scan(text, |name| {
        let root = root(name);
        OF_THE_JOB.contains(&root) || TURN_FIELDS.contains(&root)
    })
}

/// Whether a program's arguments or variables have the placeholder.
pub fn carries(spec: &ProgramSpec, name: &str) -> bool {
    spec.texts().any(|text| placeholders(text).uses(name))
}

impl Entrance {
    pub fn route(&self) -> Option<&Route> {
        if let Self::Http { route, .. } = self { Some(route) } else { None }
    }

    pub fn uses(&self, name: &str) -> bool {
        match self {
            Self::Http { route, .. } => route.uses(name),
            Self::Script(spec) => carries(spec, name),
        }
    }
}

impl Front {
    pub fn of(settings: &Settings, worker: usize) -> Result<Arc<Self>, Fault> {
        let mut fronts = lock(&settings.fronts);
        if let Some(front) = fronts.get(&worker).and_then(std::sync::Weak::upgrade) {
            return Ok(front);
        }
        let endpoint = settings.endpoint()?;
        let key = if settings.is_started() {
            fresh_token()?
        } else {
            settings.model.key.clone().unwrap_or_default()
        };
        endpoint.admit(&key);
        let free = std::iter::repeat_with(|| fastrand::u16(PORTS)).take(100).find_map(claim);
        let (port, _claim) = free.ok_or_else(|| Fault::crash("there is no free port"))?;
        let route = match &settings.entrance {
            Entrance::Http { route, has_port } => {
                Some(route.fork(worker, has_port.then_some(port)))
            }
            Entrance::Script(_) => None,
        };
        let scratch = TempDir::with_prefix("evalctl-");
        let scratch = scratch
            .map_err(|error| Fault::crash(format!("cannot make a folder: {}", os_cause(&error))))?;
        let values = json!({"port": port, "worker": worker, "scratch": scratch.path().to_string_lossy(), "model_url": endpoint.url(), "model_key": key});
        let front = Arc::new(Self {
            route,
            values,
            key,
            endpoint,
            process: Mutex::default(),
            _scratch: scratch,
            _claim,
        });
        fronts.insert(worker, Arc::downgrade(&front));
        Ok(front)
    }

    /// With its placeholders filled from the job's values and `more`, and the model's address.
    fn fitted(&self, spec: &ProgramSpec, more: &Value) -> Result<ProgramSpec, Fault> {
        let mut values = self.values.clone();
        fields_of(more).for_each(|(key, value)| values[key] = value.clone());
        spec.texts().try_for_each(|text| placeholders(text).fill(&values).map(drop))?;
        let spec = spec.edited(|text| placeholders(text).fill(&values).unwrap_or_default());
        let urls = BASE_URLS.map(|(name, path)| (name, self.endpoint.url() + path));
        let direct = ["NO_PROXY", "no_proxy"].map(|name| {
            let others = std::env::var(name).map(|hosts| hosts + ",").unwrap_or_default();
            (name, others + "127.0.0.1,localhost")
        });
        let spec = spec.with_defaults(urls).with_defaults(direct);
        let spec = spec.with_defaults(KEYS.map(|name| (name, self.key.clone())));
        Ok(spec.with_defaults(NO_TRACING.map(|(name, value)| (name, value.to_owned()))))
    }

    /// Starts the app if it is evalctl's to start and is not running, and waits until it answers.
    pub fn ensure_running(&self, settings: &Settings) -> Result<(), Fault> {
        let mut process = lock(&self.process);
        let (Some(spec), Some(route), None) = (&settings.start, &self.route, &*process) else {
            return Ok(());
        };
        let client = &route.service().client;
        if client.check_reachable().is_ok() {
            let url = client.address().as_written();
            return Err(Fault::misconfigured(format!(
                "another program already listens at `{url}`"
            )));
        }
        let port = [("PORT", self.values["port"].to_string())];
        let has_port = matches!(settings.entrance, Entrance::Http { has_port: true, .. });
        let spec =
            self.fitted(spec, &Value::Null)?.with_defaults(port.into_iter().filter(|_| has_port));
        let mut job = Job::start(&spec, None)?;
        let waited = job.wait_until(settings.startup, || client.check_reachable().is_ok());
        waited.map_err(|fault| fault.during("waiting for the app to listen at `url`"))?;
        if let Some(ending) = job.ending() {
            return Err(ending.during("starting the app"));
        }
        route.service().forget_logins();
        *process = Some(job);
        Ok(())
    }

    /// How the app's process ended, if it has. That is said once.
    pub fn take_ending(&self) -> Option<Fault> {
        lock(&self.process).take_if(|job| !job.is_running())?.ending()
    }

    /// Ends the app if evalctl started it, so that a run which hangs can go no further.
    pub fn kill(&self) {
        *lock(&self.process) = None;
    }

    /// `values` are those of an initial state, or empty.
    pub fn run_hook(
        &self,
        settings: &Settings,
        hook: &Hook,
        values: &Value,
        needs_body: bool,
    ) -> Result<Value, Fault> {
        match (hook, &self.route) {
            (Hook::Request(request), Some(route)) => {
                let mut values = values.clone();
                values["worker"] = self.values["worker"].clone();
                request.fetch(route.service(), &values, needs_body)
            }
            (Hook::Command(spec), _) => {
                let printed =
                    Job::run(&self.fitted(spec, values)?, &values.to_string(), settings.timeout)?;
                match parse(&printed) {
                    Err(error) if needs_body && printed.trim_start().starts_with(['{', '[']) => {
                        Err(Fault::bad_reply(format!(
                            "it printed no valid JSON: {}",
                            explain(&error)
                        )))
                    }
                    parsed => Ok(parsed.unwrap_or_else(|_| printed.trim().into())),
                }
            }
            _ => Err(Fault::misconfigured("a request needs a `url`")),
        }
    }

    /// Gives the app one message or, if `input` has `approved`, a decision. Waits for its answer.
    pub fn send(&self, settings: &Settings, input: Value) -> Result<Shown, Fault> {
        let route = match (&self.route, &settings.entrance) {
            (Some(route), _) => route,
            (_, Entrance::Script(spec)) => return self.run_script(settings, spec, &input),
            _ => return Err(Fault::misconfigured("the app has no `url`")),
        };
        let trial = &Continuity::default();
        let sent = match settings.approval.as_ref().filter(|_| input["approved"].is_boolean()) {
            Some(Approval { path, body, .. }) => {
                let value = |name: &str| at_dotted(&input, name).unwrap_or(&Value::Null);
                let filled = |path| fill_path(path, value);
                let path = path.as_ref().map(filled).transpose()?;
                route.post_to(path.as_deref(), body, input, trial)
            }
            None => route.post(input, trial),
        };
        match sent {
            Ok(response) => Self::read(route, settings.approval.as_ref(), response),
            // A plain server hangs up when its handler raises.
            Err(fault)
                if fault.kind == FaultKind::Crash && route.service().check_reachable().is_ok() =>
            {
                Ok(Shown { broke: Some(fault), ..Shown::default() })
            }
            Err(fault) => Err(self.take_ending().unwrap_or(fault)),
        }
    }

    fn read(
        route: &Route,
        approval: Option<&Approval>,
        response: Response,
    ) -> Result<Shown, Fault> {
        let raw = Some(response.searchable_body()).filter(|body| !body.is_null());
        let raw = raw.map(|body| to_text(&body).into_owned()).unwrap_or_default();
        if let Some(Approval { when, question, .. }) = approval
            && when.holds_of("approval.when", &response) == Ok(true)
        {
            let asked = question.as_ref().map(|it| it.of("approval.question", &response));
            let question = asked.transpose()?.map_or(raw, |it| to_text(&it).into_owned());
            return Ok(Shown { question: Some(question), body: response.body, ..Shown::default() });
        }
        let (mut body, has_failed) = (Value::Null, route.has_failed(&response));
        Ok(match route.read(response, &mut body) {
            Ok(reply) => Shown {
                text: reply.reply.unwrap_or(raw),
                rest: reply.rest,
                extras: reply.extras.into(),
                broke: reply.fault,
                has_failed,
                refusal: reply.denied,
                question: None,
                body,
            },
            Err(fault) => Shown { text: raw, broke: Some(fault), has_failed, ..Shown::default() },
        })
    }

    fn run_script(
        &self,
        settings: &Settings,
        spec: &ProgramSpec,
        input: &Value,
    ) -> Result<Shown, Fault> {
        let is_told = ["message", "messages", "prompt"].iter().any(|name| carries(spec, name));
        let stdin =
            if is_told { String::new() } else { format!("{}\n", to_text(&input["message"])) };
        let mut job = Job::start(&self.fitted(spec, input)?, Some(&stdin))?;
        job.wait_until(settings.timeout, || false)?;
        let broke = job.ending().filter(|_| !job.has_succeeded());
        Ok(Shown { text: job.stdout()?.trim_end().into(), broke, ..Shown::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claimed_port_is_left_to_the_app_and_to_no_other_job() {
        let (port, held) = PORTS.rev().find_map(claim).unwrap();
        assert!(claim(port).is_none());
        let _app = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        drop(held);
        assert!(claim(port).is_none());
    }
}
