//! The requests that sign one principal in.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::Service;
use super::headers::Headers;
use super::keys::LoginKeys;
use super::page::Page;
use super::response::with_response;
use super::route::{fill_path, read_method, read_path};
use super::session::{SHORTEST_SECRET, Session};
use crate::base::expr::{Cel, Dialect, ExprKind};
use crate::base::json::{at_dotted, fields_of, list_of, str_of, to_text};
use crate::base::text::quoted;
use crate::base::{Result, Secrets};
use crate::transport::Fault;
use crate::transport::http::{
    Address, Body, Client, Encoding, HeaderMap, HttpRequest, Method, Response, Styles, Template,
    root,
};

const PLACEHOLDERS: &[&str] = &["login", "worker"];
/// A key with one of these in it holds a secret.
const SECRET_WORDS: [&str; 8] =
    ["access", "refresh", "token", "secret", "passw", "session", "jwt", "assertion"];
/// A shorter value would be found all over a transcript.
const SHORTEST_KEPT_SECRET: usize = 4;
/// Long enough to stand for "never", and short enough to be multiplied.
const MAX_LIFE_SECONDS: f64 = 1e9;

#[derive(Debug)]
pub struct OnLogin;

impl ExprKind for OnLogin {
    const DIALECT: Dialect = Dialect {
        names: &["status", "headers", "body", "response", "events", "cookies", "fields"],
        strict: false,
    };
}

/// An expression on the response to a step of a login.
pub type LoginExpr = Cel<OnLogin>;

struct Step {
    method: Method,
    address: Address,
    path: Template,
    /// It goes to another server, which gets none of the service's headers.
    is_elsewhere: bool,
    headers: Headers,
    body: Option<(Body, Encoding)>,
    keep: BTreeMap<String, LoginExpr>,
    failed_when: Option<LoginExpr>,
    /// Its path on the server, if that is where a user logs in.
    page: Option<String>,
}

pub struct Login(Vec<Step>);

/// Each string below `value` whose key says that it is a secret, and that key.
fn secrets_in(value: &Value) -> Vec<(&str, &str)> {
    let is_secret = |key: &str| SECRET_WORDS.iter().any(|word| key.to_lowercase().contains(word));
    let entries = fields_of(value);
    let found =
        entries.flat_map(|(key, inner)| match inner.get("value").unwrap_or(inner).as_str() {
            Some(text) if is_secret(key) && text.len() >= SHORTEST_SECRET => vec![(key, text)],
            _ => secrets_in(inner),
        });
    found.chain(list_of(value).flat_map(secrets_in)).collect()
}

fn hide_kept(name: &str, value: &Value, secrets: &Secrets) {
    match value {
        Value::String(text) if text.len() >= SHORTEST_KEPT_SECRET => {
            // As in `Bearer TOKEN`.
            let words = text.split([' ', ';', '=']).filter(|word| word.len() >= SHORTEST_SECRET);
            words
                .chain([&**text])
                .for_each(|it| secrets.hide_fetched(&format!("login.{name}"), it));
        }
        Value::Array(items) => items.iter().for_each(|item| hide_kept(name, item, secrets)),
        Value::Object(entries) => entries.values().for_each(|item| hide_kept(name, item, secrets)),
        _ => {}
    }
}

/// The path of a URL or of a `Location`, without its query.
fn bare_path(url: &str) -> &str {
    let url = url.split(['?', '#']).next().unwrap_or(url);
    let path = url.split_once("://").map(|(_, rest)| rest.find('/').map_or("", |at| &rest[at..]));
    path.unwrap_or(url).trim_matches('/')
}

impl Step {
    fn read(keys: LoginKeys, base: &Address, secrets: &mut Secrets) -> Result<Self> {
        let (address, path) = match (keys.url.section(), keys.path.section()) {
            (Some(url), None) => (url.to::<Address>()?, Template::parse("", &[])?),
            (Some(url), Some(_)) => {
                return Err(url.locate(diagnostic!("a step has either a `url` or a `path`")));
            }
            (None, _) => (base.clone(), read_path(keys.path.required()?)?),
        };
        let written = match (keys.form.section(), keys.body.section()) {
            (Some(form), Some(_)) => {
                return Err(form.locate(diagnostic!("a step has either a `form` or a `body`")));
            }
            (Some(form), None) => keys.form.get().map(|_| Some((form, Encoding::Form)))?,
            (None, body) => body.map(|body| (body, Encoding::Json)),
        };
        let mut body = None;
        if let Some((written, usual)) = written {
            let plain = secrets_in(written.value()).into_iter().filter(|it| !it.1.contains('{'));
            plain.for_each(|(_, password)| secrets.hide_password(password));
            let parsed = Body::parse(written.value(), PLACEHOLDERS);
            body = Some((
                parsed.map_err(|e| written.locate(e))?,
                keys.encoding.get()?.unwrap_or(usual),
            ));
        }
        let headers =
            Headers::read(&keys.headers, PLACEHOLDERS)?.with_basic(&keys.basic, secrets)?;
        let usual = if body.is_some() { Method::POST } else { Method::GET };
        let url = address.url(&keys.path.get()?.unwrap_or_default()).ok();
        let page = url.as_ref().map(|url| bare_path(url.path()).to_owned());
        let is_named_so = |page: &str| {
            let word = page.to_lowercase().replace(['-', '_'], "");
            word.contains("login") || word.contains("signin")
        };
        Ok(Self {
            method: read_method(&keys.method, usual)?,
            is_elsewhere: address.origin().as_written() != base.origin().as_written(),
            page: page.filter(|page| !page.is_empty() && (body.is_some() || is_named_so(page))),
            keep: keys.keep.get()?.unwrap_or_default(),
            failed_when: keys.failed_when.get()?,
            address,
            path,
            headers,
            body,
        })
    }

    fn placeholders(&self) -> impl Iterator<Item = &str> {
        let in_body = self.body.iter().flat_map(|(body, _)| body.placeholders());
        self.path.placeholders().chain(self.headers.placeholders()).chain(in_body)
    }

    fn is_reached_by(&self, response: &Response) -> bool {
        let Some((page, location)) = self.page.as_ref().zip(response.redirect()) else {
            return false;
        };
        let (path, is_relative) = (
            bare_path(location),
            !location.starts_with('/') && !location.split('?').take(1).any(|it| it.contains("://")),
        );
        let end = path.trim_start_matches(['.', '/']);
        path == page
            || (is_relative && !end.is_empty() && format!("/{page}").ends_with(&format!("/{end}")))
    }

    /// Sends it, and returns the response with the body that was sent.
    fn send(
        &self,
        service: &Service,
        client: &Client,
        values: &Value,
        session: &mut Session,
    ) -> Result<(Response, Value), Fault> {
        let mut headers =
            if self.is_elsewhere { HeaderMap::new() } else { service.shared_headers(values)? };
        headers.remove("content-type");
        self.headers.apply(&mut headers, values)?;
        let path = fill_path(&self.path, |name| at_dotted(values, name).unwrap_or(&Value::Null))?;
        let (mut sent, mut body) = (Value::Null, None);
        if let Some((template, encoding)) = &self.body {
            sent = template.fill(values)?;
            body = Some(encoding.write(&sent, &Styles::new())?);
        }
        let url = client.address().url(&path)?;
        session.add_cookies(&url, &mut headers);
        let outgoing = HttpRequest { method: self.method.clone(), path, headers, body };
        let response = service.send(client, &outgoing, |_| false)?;
        session.take_cookies(&url, &response, client.secrets());
        for (key, secret) in secrets_in(&response.body) {
            client.secrets().hide_fetched(&format!("login.{key}"), secret);
        }
        Ok((response, sent))
    }

    /// Checks the response, and keeps what the step names.
    fn take(
        &self,
        (response, sent): &(Response, Value),
        client: &Client,
        session: &mut Session,
    ) -> Result<(), Fault> {
        let refuse = |why: String| Err(Fault::failed(why));
        let status = response.status;
        // A reply may hold secrets that have no name yet.
        let said = || match &response.body {
            Value::String(text) if text.contains('<') => format!("HTTP {status}, a web page"),
            _ if status >= 400 => client.summary(response),
            Value::Object(keys) => {
                format!("HTTP {status}, with the keys {}", quoted(keys.keys().map(String::as_str)))
            }
            _ => format!("HTTP {status}"),
        };
        // Some servers send the form itself with a 401.
        let is_form =
            sent.is_null() && response.body.as_str().is_some_and(|it| it.contains("<form"));
        if !(matches!(status, 200..=303) || (status == 401 && is_form)) {
            return refuse(said());
        }
        let page = Page::read(str_of(&response.body));
        let (cookies, fields) = (Value::from(session.cookies()), Value::from(page.fields));
        let value = |expr: &LoginExpr| {
            with_response(expr, response, &response.body, |scope| {
                expr.value(&scope.inner().with("cookies", &cookies).with("fields", &fields))
            })
        };
        match self.failed_when.as_ref().map(value) {
            Some(Ok(Value::Bool(false))) => {}
            Some(Ok(_)) => return refuse(format!("`failed_when` holds for {}", said())),
            Some(Err(cause)) => return refuse(format!("`failed_when` does not fit: {cause}")),
            None if page.password_fields.iter().any(|name| sent.get(name).is_some()) => {
                return refuse(format!("HTTP {status}: the page asks for the password again"));
            }
            None => {}
        }
        let kept: Vec<_> = self.keep.iter().map(|(name, expr)| (name, value(expr))).collect();
        for (name, value) in &kept {
            value.iter().for_each(|value| hide_kept(name, value, client.secrets()));
        }
        for (name, value) in kept {
            match value.map_err(|cause| cause.to_string()) {
                Ok(value) if !value.is_null() && value != "" => {
                    drop(session.kept.insert(name.clone(), value));
                }
                missing => {
                    let cause = missing.err().map(|it| format!(" ({it})")).unwrap_or_default();
                    return refuse(format!("`keep.{name}` finds nothing{cause} in {}", said()));
                }
            }
        }
        Ok(())
    }
}

impl Login {
    /// `None` if there are no steps. A step's `path` starts from `base`.
    pub fn read(
        all: Vec<LoginKeys>,
        base: &Address,
        secrets: &mut Secrets,
    ) -> Result<Option<Self>> {
        let mut login = Self(Vec::new());
        for keys in all {
            let place = keys.path.section().or(keys.url.section()).map(|it| it.location());
            let locate = |error| place.iter().fold(error, |error, place| place.locate(error));
            let step = Step::read(keys, base, secrets)?;
            let is_unknown = |name: &&str| !PLACEHOLDERS.contains(&root(name));
            if let Some(name) = step.path.placeholders().find(is_unknown) {
                return Err(locate(
                    diagnostic!("unknown placeholder `{name}`")
                        .suggest(name, PLACEHOLDERS.iter().copied()),
                ));
            }
            Self::check_kept([&login], step.placeholders()).map_err(locate)?;
            login.0.push(step);
        }
        Ok((!login.0.is_empty()).then_some(login))
    }

    /// Refuses a `{login.NAME}` that none of `logins` keeps, since a header would silently be left out.
    pub fn check_kept<'a, 'b>(
        logins: impl IntoIterator<Item = &'a Self>,
        placeholders: impl Iterator<Item = &'b str>,
    ) -> Result<()> {
        let steps = logins.into_iter().flat_map(|login| &login.0);
        let kept: Vec<&str> = steps.flat_map(|step| step.keep.keys()).map(String::as_str).collect();
        let parts = placeholders.map(|placeholder| placeholder.split('.'));
        let mut used =
            parts.filter_map(|mut it| (it.next()? == "login").then(|| it.next().unwrap_or("")));
        let Some(name) = used.find(|name| !kept.contains(name)) else { return Ok(()) };
        let error = diagnostic!("no login step before this keeps a value for `{{login.{name}}}`");
        Err(match kept.is_empty() {
            true => error.help("give the principal a `login` step with a `keep` table"),
            false => error.suggest(name, kept),
        })
    }

    pub fn is_per_worker(&self) -> bool {
        let is_own = |step: &Step| step.placeholders().any(|name| name == "worker");
        self.0.iter().any(|step| is_own(step) || step.address.is_per_worker())
    }

    /// Whether the response redirects to one of its login pages.
    pub fn is_reached_by(&self, response: &Response) -> bool {
        self.0.iter().any(|step| step.is_reached_by(response))
    }

    /// Starts `session` afresh. `client` has the principal's certificate.
    pub fn run(
        &self,
        service: &Service,
        client: &Client,
        session: &mut Session,
    ) -> Result<(), Fault> {
        let worker = service.worker;
        session.begin();
        let mut life = None;
        for (at, step) in self.0.iter().enumerate() {
            let trust = client.trust().clone();
            let trust = if step.is_elsewhere { trust.with_system() } else { trust };
            let client = client.redirected(step.address.for_worker(worker, service.port), trust);
            // A header of the service's is left out until its value has been kept.
            let names = self.0.iter().flat_map(|step| step.keep.keys());
            let kept: Value = names.map(|name| (name, json!(session.kept.get(name)))).collect();
            let values = json!({"login": kept, "worker": worker});
            let mut run = || {
                let exchanged = step.send(service, &client, &values, session)?;
                let (response, sent) = &exchanged;
                let is_turned_back = self.0[..=at].iter().any(|it| it.is_reached_by(response));
                if is_turned_back && !sent.is_null() && step.failed_when.is_none() {
                    let status = response.status;
                    return Err(Fault::failed(format!(
                        "HTTP {status} leads back to the login page"
                    )));
                }
                let seconds = to_text(&response.body["expires_in"]).parse::<f64>().ok();
                let seconds = seconds.filter(|seconds| *seconds > 0.0);
                life = seconds.map(|it| Duration::from_secs_f64(it.min(MAX_LIFE_SECONDS))).or(life);
                step.take(&exchanged, &client, session)
            };
            run().map_err(|fault| fault.during(format_args!("step {}", at + 1)))?;
        }
        if session.kept.is_empty() && session.cookies().is_empty() {
            return Err(Fault::failed("it set no cookie, and no step has a `keep`"));
        }
        session.open(life);
        Ok(())
    }
}
