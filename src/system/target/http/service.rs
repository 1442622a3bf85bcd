//! An HTTP service as a suite names it: its address, who signs in to it, and its rate limit.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::ResponseExpr;
use super::headers::Headers;
use super::keys::{CertificateKeys, Credentials, ServiceKeys, SignInKeys};
use super::login::Login;
use super::session::{Continuity, Session};
use crate::base::{Location, Result, Secrets, Section, Table, lock};
use crate::model;
use crate::system::target::{Halt, Setup, entry_for, principal_id};
use crate::transport::http::{
    Address, Backoff, Client, HeaderMap, HttpRequest, Method, Network, Response, Template,
};
use crate::transport::{Fault, Trust};

struct Principal {
    headers: Headers,
    /// With its own certificate, if it has one.
    trust: Option<Trust>,
    login: Option<Login>,
    read_only: bool,
}

/// A principal, as one worker has it.
struct Caller {
    principal: Arc<Principal>,
    client: Option<Client>,
    /// Workers share it, since a second login may end the first.
    session: Arc<Mutex<Session>>,
}

pub struct Service {
    pub client: Client,
    pub backoff: Backoff,
    headers: Arc<Headers>,
    headers_place: Location,
    /// By id.
    callers: BTreeMap<String, Caller>,
    expired_when: Option<ResponseExpr>,
    pub(super) worker: usize,
    pub(super) port: Option<u16>,
    halt: Halt,
}

/// What a call's reply says of its login.
#[derive(PartialEq, Eq)]
enum Expiry {
    None,
    /// It has expired, and the call did nothing.
    Harmless,
    /// It has expired, perhaps only after the call had its effect.
    Unsure,
}

/// Why a request got no response that counts.
pub enum Unanswered {
    /// The service is as it was, so other calls can still be made.
    Unsent(Fault),
    Lost(Fault),
}

impl From<Unanswered> for Fault {
    fn from((Unanswered::Unsent(fault) | Unanswered::Lost(fault)): Unanswered) -> Self {
        fault
    }
}

/// How one request is made and sent.
pub struct Exchange<'a> {
    pub principal: &'a Value,
    /// The placeholders, to which `login` is added.
    pub values: Value,
    /// Given the placeholders, and the headers of the service and the principal.
    pub build: &'a dyn Fn(&Value, HeaderMap) -> Result<HttpRequest, Fault>,
    pub send: &'a dyn Fn(&Client, &HttpRequest) -> Result<Response, Fault>,
    /// It may be sent again if its login has expired.
    pub may_repeat: bool,
    pub trial: &'a Continuity,
}

/// The message of a request that could not be sent again.
pub const EXPIRED_IN_A_RACE: &str = "the login expired among calls that were made together";

/// Stops the braces in a secret from being read as a placeholder, in the tables that have any.
pub fn keep_secrets_literal(section: &mut Section, secrets: &Secrets) -> Result<()> {
    section
        .edit_strings(&mut |text| Ok(secrets.replace(text, |secret, _| Template::escaped(secret))))
}

impl CertificateKeys {
    /// `trust` with the certificate, if one is named. Neither file is hashed into the record.
    fn added_to(&self, trust: &Trust) -> Result<Option<Trust>> {
        let (None, None) = (self.client_cert.section(), self.client_key.section()) else {
            let certificate = self.client_cert.required()?;
            let chain = Setup::read_unhashed(certificate)?;
            let key = Setup::read_unhashed(self.client_key.section().unwrap_or(certificate))?;
            let shown = trust.clone().with_identity(&chain, &key);
            return shown.map(Some).map_err(|error| certificate.locate(error));
        };
        Ok(None)
    }
}

impl Service {
    /// Its headers may use the placeholders in `names`.
    pub fn new(
        url: &Section,
        keys: ServiceKeys,
        setup: &mut Setup,
        names: &[&str],
    ) -> Result<Self> {
        let (address, trust) = (url.to()?, setup.trust(keys.ca.section().cloned())?);
        let trust = keys.certificate.added_to(&trust)?.unwrap_or(trust);
        let proxy = keys.proxy.get()?.map(|proxy| proxy.parse()).transpose();
        let network = Network { trust, proxy: proxy.map_err(|error| keys.proxy.locate(error))? };
        let timeout = keys.timeout.get()?.map_or(setup.timeout, |timeout| timeout.0);
        Ok(Self {
            client: Client::new(address, network, timeout, setup.secrets.clone()),
            backoff: Backoff::new(keys.max_wait.get()?.map(|limit| limit.0), &setup.cancel),
            headers: Arc::new(Headers::read(&keys.headers, names)?),
            headers_place: keys.headers.section().unwrap_or(url).location(),
            callers: BTreeMap::new(),
            expired_when: None,
            worker: 0,
            port: None,
            halt: setup.halt.clone(),
        })
    }

    /// A login's `path` starts from `base`.
    pub fn with_principals(
        mut self,
        keys: SignInKeys,
        base: &Address,
        setup: &mut Setup,
        names: &[&str],
    ) -> Result<Self> {
        for (id, own) in keys.principals.tables()? {
            let principal = self.read_principal(own, base, setup, names)?;
            self.callers.insert(id, self.caller_for(Arc::new(principal), Arc::default()));
        }
        self.expired_when = keys.expired_when.get()?;
        if self.expired_when.is_some() && self.logins().next().is_none() {
            let error = diagnostic!("`expired_when` needs a principal with a `login`");
            return Err(keys.expired_when.locate(error));
        }
        let checked = self.check_kept(self.headers.placeholders());
        checked.map_err(|error| self.headers_place.locate(error))?;
        Ok(self)
    }

    fn read_principal(
        &self,
        keys: Credentials,
        base: &Address,
        setup: &mut Setup,
        names: &[&str],
    ) -> Result<Principal> {
        let steps = keys.login.section().cloned().map(|steps| steps.into_items("login"));
        let steps = steps.transpose()?.unwrap_or_default().into_iter().map(Table::read);
        let login = Login::read(steps.collect::<Result<_>>()?, base, &mut setup.secrets)?;
        let headers = Headers::read(&keys.headers, names)?;
        let headers = headers.with_basic(&keys.basic, &mut setup.secrets)?;
        Login::check_kept(&login, headers.placeholders())
            .map_err(|error| keys.headers.locate(error))?;
        let trust = keys.certificate.added_to(self.client.trust())?;
        Ok(Principal {
            headers,
            trust,
            login,
            read_only: keys.read_only.get()?.unwrap_or_default(),
        })
    }

    fn caller_for(&self, principal: Arc<Principal>, session: Arc<Mutex<Session>>) -> Caller {
        let address = || self.client.address().clone();
        let client = principal.trust.clone().map(|trust| self.client.redirected(address(), trust));
        Caller { principal, client, session }
    }

    fn logins(&self) -> impl Iterator<Item = &Login> {
        self.callers.values().flat_map(|caller| &caller.principal.login)
    }

    /// Refuses a `{login.NAME}` that no principal's login keeps.
    pub fn check_kept<'a>(&self, placeholders: impl Iterator<Item = &'a str>) -> Result<()> {
        Login::check_kept(self.logins(), placeholders)
    }

    /// For one worker. `port` is that of a server of its own.
    pub fn fork(&self, worker: usize, port: Option<u16>) -> Self {
        let mut fork = Self {
            client: self.client.redirected(
                self.client.address().for_worker(worker, port),
                self.client.trust().clone(),
            ),
            backoff: self.backoff.clone(),
            headers: self.headers.clone(),
            headers_place: self.headers_place.clone(),
            callers: BTreeMap::new(),
            expired_when: self.expired_when.clone(),
            worker,
            port,
            halt: self.halt.clone(),
        };
        for (id, Caller { principal, session, .. }) in &self.callers {
            let is_apart = port.is_some()
                || self.is_per_worker()
                || principal.login.iter().any(Login::is_per_worker);
            let session = if is_apart && worker > 0 { Arc::default() } else { session.clone() };
            fork.callers.insert(id.clone(), fork.caller_for(principal.clone(), session));
        }
        fork
    }

    /// Whether the server keeps each worker's state apart.
    pub fn is_per_worker(&self) -> bool {
        self.uses("worker") || self.client.address().is_per_worker()
    }

    /// Whether every request carries the placeholder.
    pub fn uses(&self, name: &str) -> bool {
        self.headers.uses(name)
    }

    pub fn tells_principals_apart(&self) -> bool {
        !self.callers.is_empty() || self.uses("principal")
    }

    pub fn principal_ids(&self) -> impl Iterator<Item = &str> {
        self.callers.keys().map(String::as_str)
    }

    /// The way to the server, with the principal's own certificate.
    pub fn network(&self, principal: &Value) -> &Network {
        let caller = self.find(principal).ok().flatten();
        caller.map_or(&self.client, |caller| self.client_of(caller)).network()
    }

    pub fn check_principal(&self, principal: &Value) -> Result<()> {
        self.find(principal).map(drop)
    }

    /// What signs `principal` in; nothing if nobody is, or if all share the service's headers.
    pub fn credentials(&self, principal: &Value) -> Option<model::Credentials> {
        if principal.is_null() {
            return None;
        }
        let own = self.find(principal).ok()?.map(|caller| &*caller.principal);
        let own =
            own.filter(|it| !it.headers.is_empty() || it.login.is_some() || it.trust.is_some());
        let layers = [&*self.headers].into_iter().chain(own.map(|own| &own.headers));
        let filled = layers.flat_map(Headers::credential_placeholders);
        let pointers =
            filled.filter_map(|name| Some(name.strip_prefix("principal")?.replace('.', "/")));
        let values: Vec<_> = pointers.map(|pointer| principal.pointer(&pointer)).collect();
        let id = own.map(|_| principal_id(principal));
        (id.is_some() || !values.is_empty()).then(|| model::Credentials {
            owner: json!([id, values]).to_string(),
            read_only: own.is_some_and(|own| own.read_only) || principal["read_only"] == true,
        })
    }

    fn find(&self, principal: &Value) -> Result<Option<&Caller>> {
        entry_for(principal, &self.callers)
    }

    /// The headers that every request carries.
    pub fn shared_headers(&self, values: &Value) -> Result<HeaderMap, Fault> {
        let mut headers = HeaderMap::new();
        self.headers.apply(&mut headers, values).map(|()| headers)
    }

    fn client_of<'a>(&'a self, caller: &'a Caller) -> &'a Client {
        caller.client.as_ref().unwrap_or(&self.client)
    }

    /// Connects to the server. A TLS 1.2 server may want a certificate that only principals have.
    pub fn check_reachable(&self) -> Result<(), Fault> {
        let own = self.callers.values().find_map(|caller| caller.client.as_ref());
        own.unwrap_or(&self.client).check_reachable()
    }

    /// Logs in each principal that has a login, and no session that is still good.
    pub fn log_in_all(&self, trial: &Continuity) -> Result<(), Fault> {
        self.callers
            .iter()
            .try_for_each(|(id, it)| self.log_in(id, it, &mut lock(&it.session), trial))
    }

    /// For a server that has been restarted.
    pub fn forget_logins(&self) {
        self.callers.values().for_each(|caller| lock(&caller.session).end());
    }

    /// A failure stands for good, since trying a wrong password again could lock the account.
    fn log_in(
        &self,
        id: &str,
        caller: &Caller,
        session: &mut Session,
        trial: &Continuity,
    ) -> Result<(), Fault> {
        let Some(login) =
            caller.principal.login.as_ref().filter(|_| session.needs_login(trial.has(id)))
        else {
            return session.failure();
        };
        if let Err(fault) = login.run(self, self.client_of(caller), session) {
            let fault = Fault::misconfigured(format!("the login of `{id}` failed: {fault}"));
            self.halt.get_or_init(|| fault.clone());
            session.fail(fault);
        }
        session.failure()
    }

    /// Makes a request as its principal. One whose login turns out to have expired is sent again
    /// after a new login, if it cannot have had an effect.
    pub fn exchange(&self, exchange: Exchange<'_>) -> Result<Response, Unanswered> {
        let Exchange { principal, mut values, build, send, may_repeat, trial } = exchange;
        let unsent = |message: &str| Unanswered::Unsent(Fault::failed(message));
        let caller = self.find(principal).map_err(|error| unsent(error.message()))?;
        let request = |values: &Value| {
            let mut headers = self.shared_headers(values)?;
            caller.iter().try_for_each(|it| it.principal.headers.apply(&mut headers, values))?;
            build(values, headers)
        };
        let client = caller.map_or(&self.client, |caller| self.client_of(caller));
        let Some(caller) = caller.filter(|caller| caller.principal.login.is_some()) else {
            let outgoing = request(&values).map_err(Unanswered::Unsent)?;
            return send(client, &outgoing).map_err(Unanswered::Lost);
        };
        let (id, mut tries) = (principal_id(principal), 0);
        loop {
            let mut session = lock(&caller.session);
            // Another worker may have renewed the session, and others may have used that one up.
            if tries == 2 {
                session.end();
            }
            let is_last_try = tries > 0 && session.needs_login(trial.has(&id));
            self.log_in(&id, caller, &mut session, trial).map_err(Unanswered::Unsent)?;
            values["login"] = session.kept.clone().into();
            let mut outgoing = request(&values).map_err(Unanswered::Unsent)?;
            let url = client.address().url(&outgoing.path).map_err(Unanswered::Unsent)?;
            session.add_cookies(&url, &mut outgoing.headers);
            let number = session.number;
            // Held, so that the last try is the first use of its session.
            let held = is_last_try.then_some(session);
            let response = send(client, &outgoing).map_err(Unanswered::Lost)?;
            let expiry = self.expiry(&outgoing.method, &response);
            let mut session = held.unwrap_or_else(|| lock(&caller.session));
            if session.number == number {
                session.take_cookies(&url, &response, client.secrets());
                if expiry != Expiry::None && !is_last_try {
                    session.end();
                }
            }
            if expiry == Expiry::None || is_last_try {
                trial.note(&id, number, outgoing.headers.contains_key("cookie"));
            }
            match expiry {
                Expiry::None => return Ok(response),
                _ if is_last_try => return Ok(response),
                Expiry::Harmless if may_repeat => tries += 1,
                Expiry::Harmless => return Err(unsent(EXPIRED_IN_A_RACE)),
                Expiry::Unsure => {
                    return Err(unsent(&format!(
                        "HTTP {0} led to the login page, and the call was not repeated; if that \
                         always means that it did nothing, set `expired_when = \"status == {0}\"`",
                        response.status
                    )));
                }
            }
        }
    }

    fn expiry(&self, method: &Method, response: &Response) -> Expiry {
        let is_expired = match &self.expired_when {
            Some(when) => {
                response.status < 500 && when.holds_of("expired_when", response) == Ok(true)
            }
            None => response.status == 401,
        };
        match self.leads_to_login(response) {
            _ if is_expired => Expiry::Harmless,
            true if method.is_safe() => Expiry::Harmless,
            true => Expiry::Unsure,
            false => Expiry::None,
        }
    }

    /// Whether it redirects to a page at which some principal logs in.
    pub fn leads_to_login(&self, response: &Response) -> bool {
        self.logins().any(|login| login.is_reached_by(response))
    }

    /// Sends the request, and again only after a 429, which says that it was not acted on.
    /// `is_final` picks out a 429 that is itself the answer.
    pub fn send(
        &self,
        client: &Client,
        outgoing: &HttpRequest,
        is_final: impl Fn(&Response) -> bool,
    ) -> Result<Response, Fault> {
        let is_limited = |response: &Response| response.status == 429 && !is_final(response);
        let response =
            self.backoff.retry(|| client.send(outgoing), |sent| sent.is_ok_and(is_limited))?;
        if is_limited(&response) {
            let said = client.summary(&response);
            return Err(Fault::failed(format!("the rate limit outlasts `max_wait`: {said}")));
        }
        Ok(response)
    }

    /// The fault of a response that is neither a success nor a declared denial.
    pub fn rejection(&self, response: &Response) -> Fault {
        let said = self.client.summary(response);
        match response.status {
            300..=399 | 401 | 405 | 407 => Fault::misconfigured(said),
            _ => Fault::failed(said),
        }
    }
}
