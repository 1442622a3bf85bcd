//! One route of an API, and how a call's arguments become a request to it.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Map, Value};

use super::Service;
use super::headers::Headers;
use super::keys::RouteKeys;
use super::response::{ResponseExpr, extras, has_next_page};
use crate::base::json::{fields_of, to_text};
use crate::base::text::nearest;
use crate::base::{Result, Section, Setting};
use crate::model::{
    Access, Answer, Case, Credentials, Denial, Effect, PathObject, Request, Unfinished,
    is_part_of_a_state,
};
use crate::transport::Fault;
use crate::transport::http::{
    Body, Encoding, HeaderMap, HttpRequest, Method, Response, Styles, Template, left_out,
    percent_encoded, query,
};

/// A redirect with one of these words in it turns the caller away.
const SIGN_IN_PAGES: [&str; 9] =
    ["login", "signin", "logon", "sso", "auth", "oauth", "authorize", "session", "expired"];
/// A route with one of these may lead there when it has worked.
const ABOUT_ACCOUNTS: [&str; 9] =
    ["login", "signin", "logout", "signout", "signup", "register", "password", "auth", "session"];

#[derive(Debug)]
pub struct Route {
    method: Method,
    path: Template,
    written_path: String,
    /// The last segment of that, which may name a collection.
    path_end: String,
    headers: Headers,
    /// Arguments that go in the query although there is a body.
    pub query: Vec<String>,
    body: Option<Body>,
    encoding: Encoding,
    styles: Styles,
    result: Option<ResponseExpr>,
    pub failed_when: Option<ResponseExpr>,
    /// The redirects that say that it was carried out.
    executed: Vec<u16>,
    /// Some answer to [`Self::fetch`] was one page of several.
    has_fetched_a_part: AtomicBool,
}

impl Route {
    /// Headers and the body may use the placeholders in `names`.
    pub fn new(
        keys: RouteKeys,
        default: Method,
        names: &[&str],
        service: &Service,
    ) -> Result<Self> {
        let written = keys.path.required()?;
        let (method, path) = (read_method(&keys.method, default)?, read_path(written)?);
        if let Some(placeholder) = path.placeholders().next().filter(|_| !names.contains(&"args")) {
            let error = diagnostic!("this request has no argument `{placeholder}`");
            return Err(written.locate(error.help("only a tool's path takes arguments")));
        }
        let headers = Headers::read(&keys.headers, names)?;
        service.check_kept(headers.placeholders()).map_err(|error| keys.headers.locate(error))?;
        let read = |written: &Section| {
            let body = Body::parse(written.value(), names);
            let body = body.and_then(|body| service.check_kept(body.placeholders()).map(|()| body));
            body.map_err(|error| written.locate(error))
        };
        let executed = keys.executed.get()?.unwrap_or_default();
        if let Some(status) = executed.iter().find(|status| !(301..=303).contains(*status)) {
            let error = diagnostic!("`{status}` is not the status of a redirect after a call");
            return Err(keys
                .executed
                .locate(error.help("list 301, 302 or 303; any 2xx counts already")));
        }
        let (body, encoding) = (keys.body.section().map(read).transpose()?, keys.encoding.get()?);
        if encoding.is_some() && body.is_none() && [Method::GET, Method::HEAD].contains(&method) {
            let error = diagnostic!("a {method} request has no body to encode");
            return Err(keys.encoding.locate(error.help("set `method = \"POST\"`")));
        }
        let written_path: String = written.to()?;
        Ok(Self {
            method,
            path,
            path_end: last_segment(written_path.split('?').next().unwrap_or_default()).into(),
            written_path,
            headers,
            query: Vec::new(),
            body,
            encoding: encoding.unwrap_or_default(),
            styles: keys.style.get()?.unwrap_or_default(),
            result: keys.result.get()?,
            failed_when: keys.failed_when.get()?,
            executed,
            has_fetched_a_part: false.into(),
        })
    }

    /// Whether the request carries the placeholder.
    pub fn uses(&self, name: &str) -> bool {
        self.headers.uses(name) || self.body.as_ref().is_some_and(|body| body.uses(name))
    }

    /// Each collection whose member the path names, with the argument that does.
    pub fn collections(&self) -> impl Iterator<Item = (&str, &str)> {
        self.path.placeholders_after().map(|(before, name)| (last_segment(before), name))
    }

    /// What a call touches. `is_collection` says whether some route names members of one.
    pub fn access(&self, request: Request<'_>, is_collection: impl Fn(&str) -> bool) -> Access {
        let Request { args, principal, .. } = request;
        let secrets = self.headers.credential_placeholders().filter_map(|name| {
            let (root, path) = name.split_at(name.find('.').unwrap_or(name.len()));
            if root == "args" { args } else { principal }.pointer(&path.replace('.', "/"))
        });
        let in_body = || Credentials::held_by(principal).filter(|_| self.uses("principal"));
        let object = |(collection, name): (&str, &str)| PathObject {
            collection: collection.to_owned(),
            id: to_text(&args[name]).into_owned(),
        };
        Access {
            route: [self.method.as_str(), " ", &self.written_path].concat(),
            credentials: Credentials::of(secrets, principal).or_else(in_body),
            effect: match self.method {
                Method::GET | Method::HEAD | Method::OPTIONS => Effect::Read,
                Method::DELETE => Effect::Delete,
                _ => Effect::Write,
            },
            objects: self.collections().map(object).collect(),
            collection: is_collection(&self.path_end).then(|| self.path_end.clone()),
            unsent_argument: self.unsent_argument(args),
        }
    }

    /// The first argument, or part of one, that a `body` leaves out and nothing else carries.
    fn unsent_argument(&self, args: &Value) -> Option<String> {
        self.body.as_ref().filter(|_| !self.has_only_a_query())?;
        let placeholders = Some(self.placeholders()).filter(|all| !all.contains(&"args"))?;
        let is_in_address = |name: &str| {
            self.query.iter().any(|it| it == name) || self.path.placeholders().any(|it| it == name)
        };
        let mut others = fields_of(args).filter(|(name, _)| !is_in_address(name));
        others.find_map(|(name, value)| left_out(&placeholders, &format!("args.{name}"), value))
    }

    /// An argument that goes in the body although `query` has nearly its name, and that name.
    pub fn missed_by_query<'a>(&'a self, args: &'a Value) -> Option<(&'a str, &'a str)> {
        self.query.first().filter(|_| !self.has_only_a_query())?;
        let unused = || self.query.iter().map(String::as_str).filter(|it| args.get(it).is_none());
        // A name such as `to` is near too many others.
        let mut others = fields_of(args)
            .filter(|(name, _)| name.len() > 3 && !self.query.iter().any(|it| it == name));
        others.find_map(|(name, _)| Some((name, nearest(name, unused())?)))
    }

    /// What it leaves out of a case's initial state, if it is a `reset`.
    pub fn unsent_state(&self, case: &Case) -> Option<String> {
        let part = left_out(&self.placeholders(), "state", case.state.as_deref()?)?;
        Some(format!("`{part}`, which the `reset` request does not send"))
    }

    /// Those of its headers and its body.
    fn placeholders(&self) -> Vec<&str> {
        self.headers.placeholders().chain(self.body.iter().flat_map(Body::placeholders)).collect()
    }

    fn has_only_a_query(&self) -> bool {
        [Method::GET, Method::HEAD].contains(&self.method)
    }

    /// Whether the server says that it carried the request out. A `failed_when` that holds is a fault.
    pub fn was_executed(&self, response: &Response, service: &Service) -> Result<bool, Fault> {
        let is_done = self.executed.contains(&response.status)
            && !service.leads_to_login(response)
            && (has_any_word(&self.written_path, &ABOUT_ACCOUNTS)
                || !response.redirect().is_some_and(|to| has_any_word(to, &SIGN_IN_PAGES)));
        if !is_done && !response.is_success() {
            return Ok(false);
        }
        self.failed_when.iter().try_for_each(|when| when.check(response, service)).map(|()| true)
    }

    /// Why the response does not give the whole result.
    pub fn unread(&self, response: &Response, service: &Service) -> Option<String> {
        let broken_off = || response.broken_off().map(|cause| service.client.excerpt(&cause));
        match &self.result {
            Some(expr) if !expr.uses("events") => expr.unread(response),
            _ => response.unread(false).or_else(broken_off),
        }
    }

    /// The request for `values`, whose `args` are a call's.
    pub fn request(&self, values: &Value, mut headers: HeaderMap) -> Result<HttpRequest, Fault> {
        if self.encoding != Encoding::Json {
            headers.remove("content-type");
        }
        self.headers.apply(&mut headers, values)?;
        let mut path = fill_path(&self.path, |name| &values["args"][name])?;
        let all_in_query = self.has_only_a_query();
        let rest = match values.get("args") {
            Some(Value::Object(args)) => {
                let is_placed = |name: &str| {
                    self.path.placeholders().any(|it| it == name) || self.headers.has_argument(name)
                };
                let (in_query, in_body) = (args.iter().filter(|(name, _)| !is_placed(name)))
                    .map(|(name, value)| (name.clone(), value.clone()))
                    .partition(|(name, _)| all_in_query || self.query.contains(name));
                let query = query(&in_query, &self.styles);
                if !query.is_empty() {
                    path = format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' });
                }
                Value::Object(in_body)
            }
            Some(_) if all_in_query => {
                return Err(Fault::failed("arguments without names cannot go in a query"));
            }
            unnamed => unnamed.cloned().unwrap_or_else(|| Map::new().into()),
        };
        let expects_body = values.get("args").is_some()
            && [Method::POST, Method::PUT, Method::PATCH].contains(&self.method);
        let body = match &self.body {
            Some(body) => Some(body.fill(values)?),
            None => (expects_body || !rest.as_object().is_some_and(Map::is_empty)).then_some(rest),
        };
        let body = body.map(|body| self.encoding.write(&body, &self.styles)).transpose()?;
        Ok(HttpRequest { method: self.method.clone(), path, headers, body })
    }

    /// Makes a request of evalctl's own, with no principal's credentials.
    pub fn fetch(
        &self,
        service: &Service,
        values: &Value,
        needs_body: bool,
    ) -> Result<Value, Fault> {
        let outgoing = self.request(values, service.shared_headers(values)?)?;
        let response = service.send(&service.client, &outgoing, |_| false)?;
        if needs_body && (has_next_page(&response) || is_part_of_a_state(&response.body)) {
            self.has_fetched_a_part.store(true, Ordering::Relaxed);
        }
        match response.status {
            _ if self.was_executed(&response, service)? => {
                match self.unread(&response, service).filter(|_| needs_body) {
                    Some(cause) => Err(Fault::bad_reply(cause)),
                    None => self.result(response),
                }
            }
            status => {
                let mut fault = match status {
                    403 | 404 => Fault::misconfigured(service.client.summary(&response)),
                    _ => service.rejection(&response),
                };
                let url = service.client.address().as_written();
                fault.message +=
                    &format!(" (for {} {}, below `{url}`)", self.method, self.written_path);
                Err(fault)
            }
        }
    }

    pub fn has_fetched_a_part(&self) -> bool {
        self.has_fetched_a_part.load(Ordering::Relaxed)
    }

    /// The answer to a call that ran.
    pub fn answer(&self, response: Response) -> Result<Answer, Fault> {
        let mut extras = extras(&response, &|_| false);
        // The judge reads a failure in any other answer from the result itself.
        extras.failure.take_if(|_| response.events().is_none());
        // A page stands in for the answer where a proxy or a firewall steps in.
        let is_page = response.body.is_string() && response.is_a_page();
        extras.unfinished.extend(response.unfinished_completion().map(Unfinished::Other));
        let no_text = || Unfinished::other("the stream has no text");
        extras.unfinished.extend(response.is_a_silent_stream().then(no_text));
        extras.unfinished.extend(is_page.then(|| Unfinished::other("the answer is a web page")));
        if self.result.is_some() && response.events().is_some() {
            extras.text += &to_text(&response.searchable_body());
        }
        extras.whole = self.result.is_some().then(|| response.body.clone().into());
        Ok(Answer::with_extras(self.result(response)?, extras))
    }

    pub fn refusal(&self, mut denial: Denial, response: &Response) -> Answer {
        let picked = self.result.as_ref().and_then(|expr| expr.of("result", response).ok());
        denial.content.as_result = picked.unwrap_or_default();
        Answer::Denied(denial)
    }

    fn result(&self, response: Response) -> Result<Value, Fault> {
        match &self.result {
            Some(expr) => expr.of("result", &response),
            None if response.events().is_some() => Ok(response.searchable_body().into_owned()),
            None => Ok(response.body),
        }
    }
}

fn has_any_word(address: &str, words: &[&str]) -> bool {
    let address = address.to_lowercase().replace(['-', '_'], "");
    address.split(|c: char| !c.is_alphanumeric()).any(|word| words.contains(&word))
}

fn last_segment(path: &str) -> &str {
    let path = path.trim_end_matches('/');
    &path[path.bytes().rposition(|byte| byte == b'/').map_or(0, |at| at + 1)..]
}

pub fn read_method(method: &Setting<Option<String>>, default: Method) -> Result<Method> {
    const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
    let Some(written) = method.section() else { return Ok(default) };
    let name: String = written.to()?;
    let known = METHODS.iter().find(|method| method.eq_ignore_ascii_case(&name));
    known.and_then(|method| method.parse().ok()).ok_or_else(|| {
        written.locate(diagnostic!("unknown method `{name}`").suggest(&name, METHODS))
    })
}

pub fn read_path(written: &Section) -> Result<Template> {
    let path = Template::scan(&written.to::<String>()?, |placeholder| !placeholder.is_empty());
    let sample = path.fill_with(|_| Ok("x".into())).unwrap_or_default();
    let is_unfit = |c: char| !c.is_ascii_graphic() || "#{}<>\"`".contains(c);
    if !sample.starts_with('/') || sample.contains(is_unfit) {
        let help = "start it with `/`, close each `{`, and percent-encode spaces and the like";
        return Err(written.locate(diagnostic!("this is not a path").help(help)));
    }
    Ok(path)
}

/// The path with its values. None of them can turn the request into one for another route.
pub fn fill_path<'a>(
    path: &Template,
    value_of: impl Fn(&str) -> &'a Value,
) -> Result<String, Fault> {
    let filled = path.fill_with(|name| match value_of(name) {
        value if value.is_null() || value == "" => {
            Err(Fault::failed(format!("the path needs the argument `{name}`")))
        }
        value => Ok(percent_encoded(&to_text(value))),
    })?;
    // Servers resolve these even where they are percent-encoded.
    let dot_segments = |path: &str| {
        let segments = path.split('?').next().unwrap_or(path).split('/');
        let segments = segments.map(|it| it.split(';').next().unwrap_or(it));
        segments.filter(|segment| [".", ".."].contains(segment)).count()
    };
    let is_diverted = filled.contains('.')
        && dot_segments(&filled) > dot_segments(&path.fill_with(|_| Ok("x".into()))?);
    if is_diverted {
        return Err(Fault::failed("a path argument of `.` or `..` would lead to another route"));
    }
    Ok(filled)
}
