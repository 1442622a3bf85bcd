//! An HTTP API as it already is: each tool is one of its routes.

mod headers;
mod keys;
mod login;
mod page;
mod response;
mod route;
mod service;
mod session;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError, RwLock};

use serde_json::{Value, json};

pub use self::keys::{Credentials, DenialKeys, Keys, RouteKeys, ServiceKeys, SignInKeys};
pub use self::response::{Denials, ResponseExpr, extras};
pub use self::route::{Route, fill_path, read_method};
use self::service::EXPIRED_IN_A_RACE;
pub use self::service::{Exchange, Service, Unanswered, keep_secrets_literal};
pub use self::session::Continuity;
use super::{
    Answers, Capabilities, Description, InitialState, Person, Query, Setup, StrayLines, Target,
    TargetFactory,
};
use crate::base::json::to_text;
use crate::base::{Result, Section, Setting, Table, large_thread};
use crate::model::{Access, Answer, Case, Request, Schema, Tool};
use crate::transport::http::{Client, HttpRequest, Method, Response};
use crate::transport::{Fault, FaultKind};

const IN_EVERY_REQUEST: &[&str] = &["principal", "now", "worker", "login"];
const IN_A_CALL: &[&str] = &["args", "principal", "now", "worker", "login"];
pub const IN_A_LOOK: &[&str] = &["principal", "now", "worker"];
pub const IN_A_RESET: &[&str] = &["state", "principal", "now", "worker"];

pub struct Api {
    service: Service,
    tools: BTreeMap<String, (Route, Denials)>,
    /// Those whose members some tool's path names.
    collections: BTreeSet<String>,
    reset: Option<Route>,
    snapshot: Option<Route>,
    version: Option<Route>,
    loaded: Option<Route>,
    stateless: bool,
    description: Arc<Description>,
}

/// One worker's connections to the API.
struct Http {
    service: Service,
    api: Arc<Api>,
    /// The placeholders of requests that are not calls: the worker, and the trial's initial state.
    values: Value,
    trial: Continuity,
}

impl Api {
    pub fn configure(mut section: Section, setup: &mut Setup) -> Result<Self> {
        keep_secrets_literal(&mut section, &setup.secrets)?;
        let (location, keys) = (section.location(), Keys::read(section)?);
        let service = Service::new(keys.url.required()?, keys.service, setup, IN_EVERY_REQUEST)?;
        let base = service.client.address().clone();
        let service = service.with_principals(keys.sign_in, &base, setup, IN_EVERY_REQUEST)?;
        let failed_when = keys.failed_when.get()?;
        let denials = Denials::default().overlaid(&keys.denials)?;
        let hook = |keys: Setting<Option<RouteKeys>>, method, names| {
            keys.table()?.map(|keys| Route::new(keys, method, names, &service)).transpose()
        };
        let reset = hook(keys.reset, Method::POST, IN_A_RESET)?;
        let snapshot = hook(keys.snapshot, Method::GET, IN_A_LOOK)?;
        let version = hook(keys.version, Method::GET, IN_A_LOOK)?;

        let loaded = hook(keys.loaded, Method::GET, IN_A_LOOK)?;

        let (mut tools, mut description) = (BTreeMap::new(), Description::default());
        for (name, tool) in keys.tools.tables()? {
            let parameters = tool.parameters.get()?;
            if let Some(Err(cause)) = parameters.as_ref().map(Schema::compile) {
                let error = diagnostic!("this is not a JSON Schema: {cause}");
                return Err(tool.parameters.locate(error));
            }
            let text = tool.description.get()?;
            description.tools.push(Tool { name: name.clone(), description: text, parameters });
            let mut route = Route::new(tool.route, Method::GET, IN_A_CALL, &service)?;
            route.query = tool.query.get()?.unwrap_or_default();
            route.failed_when = route.failed_when.or_else(|| failed_when.clone());
            tools.insert(name, (route, denials.overlaid(&tool.denials)?));
        }
        // An app's target may be there only to be observed.
        if tools.is_empty() && snapshot.is_none() {
            let error = diagnostic!("the target has no tools");
            return Err(location.locate(error.help("map each to a route in `[target.tools.NAME]`")));
        }
        description.facts.insert("url", service.client.address().as_written().to_owned());
        let collections = tools.values().flat_map(|(route, _)| route.collections());
        let collections = collections.map(|(collection, _)| collection.to_owned()).collect();
        Ok(Self {
            service,
            tools,
            collections,
            reset,
            snapshot,
            version,
            loaded,
            stateless: keys.stateless.get()?.unwrap_or_default(),
            description: Arc::new(description),
        })
    }
}

type Sender<'a> = dyn Fn(&Client, &HttpRequest, &Denials) -> Result<Response, Fault> + Sync + 'a;

impl Http {
    fn fetch(&self, route: &Route, needs_body: bool) -> Result<Value, Fault> {
        route.fetch(&self.service, &self.values, needs_body)
    }

    /// Makes a call through `send`. What goes wrong before anything is sent fails only this call.
    fn dispatch(
        &self,
        request: Request<'_>,
        send: &Sender<'_>,
        is_alone: bool,
    ) -> Result<Answer, Fault> {
        let Some((route, denials)) = self.api.tools.get(request.tool) else {
            return Ok(Answer::Failed("the suite maps no route to this tool".into()));
        };
        let (Request { args, principal, now, .. }, service) = (request, &self.service);
        let worker = &self.values["worker"];
        let exchanged = service.exchange(Exchange {
            principal,
            values: json!({"args": args, "principal": principal, "now": now, "worker": worker}),
            build: &|values, headers| route.request(values, headers),
            send: &|client, outgoing| send(client, outgoing, denials),
            may_repeat: is_alone,
            trial: &self.trial,
        });
        let judge = |response: Response| match denials.find(&response, service)? {
            Some(denial) => {
                self.trial.lapse(false).map_or(Ok(route.refusal(denial, &response)), Err)
            }
            None if route.was_executed(&response, service)? => {
                match route.unread(&response, service) {
                    Some(cause) => Ok(Answer::Unread(cause)),
                    None => route.answer(response),
                }
            }
            None => Err(service.rejection(&response)),
        };
        let answer = match exchanged {
            Ok(response) => judge(response),
            Err(Unanswered::Unsent(fault)) => Err(fault),
            Err(Unanswered::Lost(fault)) => return Err(fault),
        };
        // The server is still there, so the calls that follow can show a breach.
        answer.or_else(|fault| match fault.kind {
            FaultKind::Misconfigured => Err(fault),
            _ => Ok(Answer::Failed(fault.message)),
        })
    }

    /// Sends the calls at the same moment. A 429 is not waited out, nor is one of them sent again:
    /// a call that came later would no longer race the others, and would look blocked.
    fn race(&self, requests: &[Request<'_>]) -> Answers {
        if let Err(fault) = self.service.log_in_all(&self.trial) {
            return requests.iter().map(|_| Err(fault.clone())).collect();
        }
        // Held until every thread is there.
        let start = RwLock::new(());
        let send = &|client: &Client, outgoing: &HttpRequest, _: &Denials| {
            drop(start.read());
            client.send(outgoing)
        };
        std::thread::scope(|scope| {
            let held = start.write().unwrap_or_else(PoisonError::into_inner);
            let spawn = |&request| {
                large_thread().spawn_scoped(scope, move || self.dispatch(request, send, false))
            };
            let threads: Vec<_> = requests.iter().map(spawn).collect();
            drop(held);
            let answers = threads.into_iter().map(|thread| thread.ok()?.join().ok());
            let lost = || Err(Fault::crash("cannot make so many calls at once"));
            answers.map(|answer| answer.unwrap_or_else(lost)).collect()
        })
    }
}

impl TargetFactory for Api {
    fn capabilities(&self) -> Capabilities {
        let Self { reset, snapshot, version, tools, .. } = self;
        let in_reset = |name| reset.as_ref().is_some_and(|route| route.uses(name));
        let in_calls = |name| {
            self.service.uses(name)
                || (!tools.is_empty() && tools.values().all(|(route, _)| route.uses(name)))
        };
        let call_principal = self.service.tells_principals_apart() || in_calls("principal");
        Capabilities {
            kind: "http",
            calls: true,
            resets: reset.is_some(),
            state: in_reset("state"),
            clock: in_reset("now") || in_calls("now"),
            call_clock: in_calls("now"),
            principal: call_principal || in_reset("principal"),
            one_principal: !call_principal && in_reset("principal"),
            stateless: self.stateless,
            snapshots: snapshot.is_some(),
            shared: (reset.is_some() || snapshot.is_some()) && !self.service.is_per_worker(),
            describes_offline: version.is_none() && self.loaded.is_none(),
            templated: true,
            ..Capabilities::default()
        }
    }

    fn check_principal(&self, principal: &Value) -> Result<()> {
        self.service.check_principal(principal)
    }

    fn unsent(&self, case: &Case) -> Option<String> {
        let misplaced = case.calls.iter().find_map(|call| {
            let (name, listed) = self.tools.get(&call.tool)?.0.missed_by_query(&call.args)?;
            Some(format!("`{name}`, which goes in the body, as the tool's `query` has `{listed}`"))
        });
        misplaced.or_else(|| self.reset.as_ref()?.unsent_state(case))
    }

    fn has_shown_a_part(&self) -> bool {
        self.snapshot.as_ref().is_some_and(Route::has_fetched_a_part)
    }

    fn access(&self, request: Request<'_>) -> Access {
        let is_collection = |name: &str| self.collections.contains(name);
        let route = self.tools.get(request.tool).map(|(route, _)| route);
        let access = route.map(|route| route.access(request, is_collection)).unwrap_or_default();
        let credentials = self.service.credentials(request.principal).or(access.credentials);
        Access { credentials, ..access }
    }

    fn check_reachable(&self) -> Result<(), Fault> {
        self.service.check_reachable()?;
        // A reset may be what creates the accounts.
        if self.reset.is_some() { Ok(()) } else { self.service.log_in_all(&Continuity::default()) }
    }

    fn connect(self: Arc<Self>, worker: usize, _: StrayLines) -> Box<dyn Target> {
        let service = self.service.fork(worker, None);
        Box::new(Http {
            service,
            api: self,
            values: json!({"worker": worker}),
            trial: Continuity::default(),
        })
    }
}

impl Target for Http {
    fn describe(&mut self) -> Result<Arc<Description>, Fault> {
        self.values = json!({"worker": self.values["worker"]});
        let loaded = self.api.loaded.as_ref().map(|route| self.fetch(route, true)).transpose();
        let loaded = loaded.map_err(|fault| fault.during("the `loaded` request"))?;
        let description = Description { loaded, ..Description::clone(&self.api.description) };
        let Some(route) = &self.api.version else { return Ok(description.into()) };
        let said = self.fetch(route, true).map_err(|mut fault| {
            if fault.kind == FaultKind::Misconfigured {
                fault.message +=
                    "; if the API has no such route, delete `version` and pass `--target-version`";
            }
            fault.during("the `version` request")
        })?;
        let version = to_text(said.get("version").unwrap_or(&said));
        if said.is_null() || version.trim().is_empty() {
            return Err(Fault::bad_reply("the `version` request gave nothing"));
        }
        let version = Some(self.service.client.excerpt(version.trim()));
        Ok(Arc::new(Description { version, ..description }))
    }

    fn reset(&mut self, initial: &InitialState<'_>) -> Result<(), Fault> {
        self.trial = Continuity::default();
        if self.api.reset.is_none() && self.api.snapshot.is_none() {
            return Ok(());
        }
        let worker = self.values["worker"].take();
        self.values = json!(initial);
        self.values["worker"] = worker;
        self.api.reset.iter().try_for_each(|route| self.fetch(route, false).map(drop))
    }

    fn call(&mut self, requests: &[Request<'_>], _: &mut dyn Person) -> Answers {
        if let [request] = requests {
            let send = |client: &Client, outgoing: &HttpRequest, denials: &Denials| {
                self.service.send(client, outgoing, |it| denials.include(it) == Ok(true))
            };
            return vec![self.dispatch(*request, &send, true)];
        }
        let answers = self.race(requests);
        let did_nothing =
            |it: &Result<_, _>| matches!(it, Ok(Answer::Failed(why)) if why == EXPIRED_IN_A_RACE);
        if answers.iter().all(did_nothing) { self.race(requests) } else { answers }
    }

    fn observe(&mut self, _: Query<'_>) -> Result<Arc<Value>, Fault> {
        let missing = || Fault::failed("the target has no `snapshot` request");
        super::as_state(self.fetch(self.api.snapshot.as_ref().ok_or_else(missing)?, true)?)
    }
}
