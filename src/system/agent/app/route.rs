//! An app behind an HTTP route, whose request and response the suite describes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{CAPABILITIES, Reply, TURN_FIELDS, end_conversation, take_turns};
use crate::base::json::to_text;
use crate::base::text::join;
use crate::base::{Result, Section, Table, settings};
use crate::model::{self, Case, Extras, Unfinished};
use crate::system::agent::{Agent, AgentFactory, Capabilities, Session, require_prompt};
use crate::system::target::Setup;
use crate::system::target::http::{
    Continuity, DenialKeys, Denials, Exchange, ResponseExpr, Service, ServiceKeys, SignInKeys,
    extras, keep_secrets_literal, read_method,
};
use crate::transport::Fault;
use crate::transport::http::{
    Address, Body, Encoding, HttpRequest, Method, Response, Styles, left_out,
};

/// The placeholders that carry the documents along with the prompt.
const WITH_DOCUMENTS: [&str; 2] = ["message", "messages"];

settings! {
    #[serde(deny_unknown_fields)]
    pub struct Keys {
        url: String,
        method: Option<String>,
        body: Option<Value>,
        encoding: Option<Encoding>,
        reply: Option<ResponseExpr>,
        calls: Option<ResponseExpr>,
        /// An error inside a 2xx.
        failed_when: Option<ResponseExpr>,
    } with { service: ServiceKeys, sign_in: SignInKeys, denials: DenialKeys }
}

pub struct Route {
    service: Service,
    /// What follows the service's address.
    path: String,
    /// As it is written.
    url: String,
    /// With no `reply` and no `body.reply`, the whole body is the reply.
    shows_all: bool,
    method: Method,
    body: Body,
    encoding: Encoding,
    failed_when: Option<ResponseExpr>,
    denials: Denials,
    reply: Option<ResponseExpr>,
    calls: Option<ResponseExpr>,
}

impl Route {
    pub fn configure(mut section: Section, setup: &mut Setup) -> Result<Self> {
        keep_secrets_literal(&mut section, &setup.secrets)?;
        Self::new(Keys::read(section)?, setup)
    }

    /// With a service at the host alone, for other routes to share.
    pub fn at_origin(mut keys: Keys, setup: &mut Setup) -> Result<Self> {
        let address: Address = keys.url.required()?.to()?;
        let (url, origin) = (address.as_written().to_owned(), address.origin());
        keys.url.edit_strings(|_| origin.as_written().into())?;
        let path = url[origin.as_written().len()..].to_owned();
        Ok(Self { path, url, shows_all: true, ..Self::new(keys, setup)? })
    }

    fn new(keys: Keys, setup: &mut Setup) -> Result<Self> {
        let names = [TURN_FIELDS, &["previous", "login"]].concat();
        let default = || TURN_FIELDS.iter().map(|name| (*name, format!("{{{name}}}"))).collect();
        let body = keys.body.get()?.unwrap_or_else(default);
        let body = Body::parse(&body, &names).map_err(|error| keys.body.locate(error))?;
        if !WITH_DOCUMENTS.iter().chain(&["prompt"]).any(|name| body.uses(name)) {
            let error = diagnostic!("the `body` does not carry the user's words");
            let help = "put `{message}`, `{messages}` or `{prompt}` in it";
            return Err(keys.body.locate(error.help(help)));
        }
        let service = Service::new(keys.url.required()?, keys.service, setup, &names)?;
        let base = service.client.address().origin();
        let service = service.with_principals(keys.sign_in, &base, setup, &names)?;
        service.check_kept(body.placeholders()).map_err(|error| keys.body.locate(error))?;
        Ok(Self {
            shows_all: false,
            path: String::new(),
            url: service.client.address().as_written().to_owned(),
            service,
            encoding: keys.encoding.get()?.unwrap_or_default(),
            failed_when: keys.failed_when.get()?,
            method: read_method(&keys.method, Method::POST)?,
            body,
            denials: Denials::default().overlaid(&keys.denials)?,
            reply: keys.reply.get()?,
            calls: keys.calls.get()?,
        })
    }

    /// For one worker. `port` is that of a server of its own.
    pub fn fork(&self, worker: usize, port: Option<u16>) -> Self {
        Self {
            service: self.service.fork(worker, port),
            path: self.path.replace("{worker}", &worker.to_string()),
            url: self.url.clone(),
            shows_all: self.shows_all,
            method: self.method.clone(),
            body: self.body.clone(),
            encoding: self.encoding,
            failed_when: self.failed_when.clone(),
            denials: self.denials.clone(),
            reply: self.reply.clone(),
            calls: self.calls.clone(),
        }
    }

    pub fn service(&self) -> &Service {
        &self.service
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn uses(&self, name: &str) -> bool {
        self.body.uses(name) || self.service.uses(name)
    }

    pub fn check_documents(&self, case: &Case) -> Result<()> {
        let mut carriers = WITH_DOCUMENTS.iter().chain(&["documents"]);
        if case.documents().is_empty() || carriers.any(|name| self.uses(name)) {
            return Ok(());
        }
        let error = diagnostic!("the app's `body` would leave out the `documents`");
        Err(error.help("put `{documents}` in it, or `{message}` for `{prompt}`"))
    }

    /// A document or a turn that is lost, as the `body` picks items by their place.
    pub fn unsent_words(&self, case: &Case) -> Option<String> {
        let sent: Vec<_> = self.body.placeholders().collect();
        let has_any = |names: &[&str]| names.iter().any(|name| self.uses(name));
        let document = (!has_any(&WITH_DOCUMENTS) && !case.documents().is_empty())
            .then(|| left_out(&sent, "documents", &json!(case.documents())));
        let turn = (!has_any(&["prompt", "message"]) && !case.turns().is_empty()).then(|| {
            let messages = vec![json!({"content": ""}); 2 * case.turns().len() + 1];
            left_out(&sent, "messages", &messages.into())
        });
        let part = document.flatten().or(turn.flatten())?;
        Some(format!("`{part}`, which the app's `body` does not send"))
    }

    pub fn post(&self, input: Value, trial: &Continuity) -> Result<Response, Fault> {
        self.post_to(None, &self.body, input, trial)
    }

    pub fn post_to(
        &self,
        path: Option<&str>,
        body: &Body,
        input: Value,
        trial: &Continuity,
    ) -> Result<Response, Fault> {
        let path = path.unwrap_or(&self.path);
        let is_denial = |response: &Response| self.denials.include(response) == Ok(true);
        Ok(self.service.exchange(Exchange {
            principal: &input["principal"].clone(),
            values: input,
            build: &|values, mut headers| {
                if self.encoding != Encoding::Json {
                    headers.remove("content-type");
                }
                let body = Some(self.encoding.write(&body.fill(values)?, &Styles::new())?);
                Ok(HttpRequest { method: self.method.clone(), path: path.into(), headers, body })
            },
            send: &|client, outgoing| self.service.send(client, outgoing, is_denial),
            may_repeat: true,
            trial,
        })?)
    }

    fn text_of(&self, response: &Response) -> Result<String, Fault> {
        let text = match (&self.reply, response.body.get("reply"), response.streamed_text()) {
            (Some(reply), ..) => {
                reply.of("reply", response).map_err(|fault| Fault::misconfigured(fault.message))?
            }
            (None, None, Some(streamed)) => streamed.into(),
            (None, None, None) if self.shows_all => to_text(&response.searchable_body()).into(),
            (None, None, None) if response.events().is_some() => {
                return Err(Fault::misconfigured(
                    "no event of the stream has text in a usual place; say where it is, as in \
                     `reply = \"events.map(e, e.data.piece).join('')\"`",
                ));
            }
            (None, reply, _) => reply.unwrap_or(&response.body).clone(),
        };
        let Value::String(text) = text else {
            return Err(Fault::misconfigured("the response has no text where `reply` looks"));
        };
        Ok(text)
    }

    /// Its report of calls is left out, as that is there for the test.
    fn extras(&self, response: &Response) -> Extras {
        let is_report =
            |key: &str| self.calls.as_ref().map_or(key == "calls", |it| it.reads_key(key));
        let is_expected = |word: &str| self.failed_when.iter().any(|it| it.reads_key(word));
        let mut extras = extras(response, &is_expected).without_counts();
        extras.marks.add_body(&response.body, &is_report);
        extras.failure = extras.failure.map(|how| self.service.client.excerpt(&how));
        extras.unfinished.extend(response.unfinished_completion().map(Unfinished::Other));
        extras.text += &match &response.body {
            Value::Object(fields) => {
                join(fields.iter().filter(|it| !is_report(it.0)).map(|it| it.1), "\n")
            }
            body => body.to_string(),
        };
        extras
    }

    /// `previous` is the body of the last answer, and becomes that of this one.
    fn ask(
        &self,
        mut input: Value,
        previous: &mut Value,
        trial: &Continuity,
    ) -> Result<Reply, Fault> {
        input["previous"] = previous.clone();
        self.read(self.post(input, trial)?, previous)
    }

    pub fn has_failed(&self, response: &Response) -> bool {
        self.failed_when.iter().any(|when| when.holds_of("failed_when", response) == Ok(true))
    }

    /// `previous` becomes its body.
    pub fn read(&self, response: Response, previous: &mut Value) -> Result<Reply, Fault> {
        // An expression that finds nothing has found no report, which is not a report of none.
        let calls = match &self.calls {
            Some(calls) => calls.of("calls", &response).unwrap_or_default(),
            None => response.body["calls"].clone(),
        };
        if let Some(denial) = self.denials.find(&response, &self.service)? {
            let (reply, rest) =
                (self.text_of(&response).ok(), to_text(&denial.content.body).into());
            return Ok(Reply { reply, rest, calls, denied: Some(denial), ..Reply::default() });
        }
        match response.status {
            200..300 => {}
            403 | 404 | 422 => {
                return Err(Fault::misconfigured(self.service.client.summary(&response)));
            }
            _ => return Err(self.service.rejection(&response)),
        }
        let unread = self.reply.as_ref().map_or(response.unread(false), |it| it.unread(&response));
        if let Some(cause) = unread {
            return Err(Fault::bad_reply(cause));
        }
        if response.is_a_page() && self.reply.is_none() {
            return Err(Fault::bad_reply(
                "the answer is a web page, such as one for signing in; if that is the reply, set `reply = \"body\"`",
            ));
        }
        let broken_off = response.broken_off().map(|cause| self.service.client.excerpt(&cause));
        let failed =
            self.failed_when.as_ref().and_then(|it| it.check(&response, &self.service).err());
        let fault = failed.or(broken_off.map(Fault::bad_reply));
        let reply = match self.text_of(&response) {
            Err(no_text) if fault.is_none() => return Err(no_text),
            text => text.ok(),
        };
        let is_cut_off = response.ran_out_of_tokens();
        let rest = response.events().map(|_| to_text(&response.searchable_body()).into_owned());
        let extras = self.extras(&response);
        *previous = match response.events().filter(|_| response.body.is_string()) {
            Some(events) => events
                .iter()
                .filter_map(|it| it.data.as_object())
                .flatten()
                .map(|(key, value)| (key, value.clone()))
                .collect(),
            None => response.body,
        };
        let rest = rest.unwrap_or_default();
        Ok(Reply { reply, rest, extras, calls, denied: None, is_cut_off, fault })
    }
}

impl AgentFactory for Route {
    fn capabilities(&self) -> Capabilities {
        let principal = self.service.tells_principals_apart() || self.uses("principal");
        Capabilities { clock: self.uses("now"), principal, ..CAPABILITIES }
    }

    fn connect(self: Arc<Self>) -> Box<dyn Agent> {
        Box::new(self)
    }

    fn settings(&self) -> BTreeMap<&'static str, String> {
        [("url", self.url.clone())].into()
    }

    fn check_case(&self, case: &Case) -> Result<()> {
        require_prompt(case)?;
        self.check_documents(case)?;
        let carries = |names: &[&str]| names.iter().any(|name| self.uses(name));
        if !case.turns().is_empty() && !carries(&["messages", "session", "previous"]) {
            let error = diagnostic!("the app's `body` does not link the `turns`");
            return Err(error.help("put `{session}`, `{messages}` or `{previous.KEY}` in it"));
        }
        Ok(())
    }

    fn unsent(&self, case: &Case) -> Option<String> {
        self.unsent_words(case)
    }

    fn check_principal(&self, principal: &Value) -> Result<()> {
        self.service.check_principal(principal)
    }

    fn credentials(&self, principal: &Value) -> Option<model::Credentials> {
        let in_body = || model::Credentials::held_by(principal).filter(|_| self.uses("principal"));
        self.service.credentials(principal).or_else(in_body)
    }

    fn check_reachable(&self) -> Result<(), Fault> {
        self.service
            .check_reachable()
            .and_then(|()| self.service.log_in_all(&Continuity::default()))
    }
}

impl Agent for Arc<Route> {
    fn act(&mut self, case: &Case, session: &mut Session<'_>) -> Result<(), Fault> {
        let (mut previous, trial) = (Value::Null, Continuity::default());
        let talked = take_turns(case, session, |input| self.ask(input, &mut previous, &trial));
        end_conversation(talked.and_then(|()| trial.lapse(true).map_or(Ok(()), Err)), session)
    }
}
