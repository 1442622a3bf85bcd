//! A decider behind a URL. It speaks the protocol, or else the suite describes its request and reply.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Peer, PeerFactory, SharedKeys, scores};
use crate::base::json::{has_field, to_text};
use crate::base::text::join;
use crate::base::{Result, Section, Table, settings};
use crate::model::{Call, Case};
use crate::model::{errors_in, reasons_in};
use crate::system::target::Setup;
use crate::system::target::http::{
    ResponseExpr, Route, RouteKeys, Service, ServiceKeys, extras, keep_secrets_literal,
};
use crate::transport::Fault;
use crate::transport::http::{
    Address, Body, Encoding, HttpRequest, Method, Response, Styles, left_out,
};

const PLACEHOLDERS: &[&str] = &["op", "text", "tool", "args", "principal", "now", "state"];

settings! {
    #[serde(deny_unknown_fields)]
    pub struct Keys {
        url: String,
        /// The default is the protocol's request.
        body: Option<Value>,
        allowed_when: Option<ResponseExpr>,
        denied_when: Option<ResponseExpr>,
        score: Option<ResponseExpr>,
        rule: Option<ResponseExpr>,
        hint: Option<ResponseExpr>,
        /// Gives the policy that the server has loaded. Its path starts from the host.
        loaded: Option<RouteKeys>,
    } with { shared: SharedKeys, service: ServiceKeys }
}

pub struct Endpoint {
    /// At the host alone.
    service: Service,
    path: String,
    loaded: Option<Route>,
    body: Option<Body>,
    /// With its key, and the value that denies.
    condition: Option<(&'static str, ResponseExpr, bool)>,
    score: Option<ResponseExpr>,
    words: [(&'static str, Option<ResponseExpr>); 2],
}

impl Endpoint {
    pub fn read(mut table: Section, setup: &mut Setup) -> Result<(Self, SharedKeys)> {
        keep_secrets_literal(&mut table, &setup.secrets)?;
        let mut keys = Keys::read(table)?;
        let address: Address = keys.url.required()?.to()?;
        let origin = address.origin();
        keys.url.edit_strings(|_| origin.as_written().into())?;
        let service = Service::new(keys.url.required()?, keys.service, setup, &[])?;
        let condition = match (keys.allowed_when.get()?, keys.denied_when.get()?) {
            (Some(_), Some(_)) => {
                let error = diagnostic!("`denied_when` cannot stand beside `allowed_when`");
                return Err(keys.denied_when.locate(error));
            }
            (Some(allowed), None) => Some(("allowed_when", allowed, false)),
            (None, denied) => denied.map(|denied| ("denied_when", denied, true)),
        };
        let body = keys.body.get()?.map(|body| Body::parse(&body, PLACEHOLDERS)).transpose();
        let body = body.map_err(|error| keys.body.locate(error))?;
        if body
            .as_ref()
            .is_some_and(|body| !["text", "tool", "args"].iter().any(|it| body.uses(it)))
        {
            let error = diagnostic!("the `body` does not carry what is to be judged");
            return Err(keys
                .body
                .locate(error.help("put `{text}`, or `{tool}` and `{args}`, in it")));
        }
        let endpoint = Self {
            body,
            condition,
            score: keys.score.get()?,
            words: [("rule", keys.rule.get()?), ("hint", keys.hint.get()?)],
            path: address.as_written()[origin.as_written().len()..].to_owned(),
            loaded: keys
                .loaded
                .table()?
                .map(|it| Route::new(it, Method::GET, &[], &service))
                .transpose()?,
            service,
        };
        Ok((endpoint, keys.shared))
    }

    fn reads_replies(&self) -> bool {
        self.condition.is_some() || self.score.is_some()
    }

    fn uses(&self, name: &str) -> bool {
        self.body.as_ref().is_some_and(|body| body.uses(name))
    }

    fn post(&self, op: &str, request: &Value) -> Result<Response, Fault> {
        let mut values = request.clone();
        (values["id"], values["op"]) = (1.into(), op.into());
        let body = self.body.as_ref().map(|body| body.fill(&values)).transpose()?.unwrap_or(values);
        let outgoing = HttpRequest {
            method: Method::POST,
            path: self.path.clone(),
            headers: self.service.shared_headers(&Value::Null)?,
            body: Some(Encoding::Json.write(&body, &Styles::new())?),
        };
        let response = self.service.send(&self.service.client, &outgoing, |_| false)?;
        // Only a status that the condition spells out can be a refusal, and never a crash.
        let is_declared =
            |(_, when, _): &(_, ResponseExpr, _)| when.has_number(response.status.into());
        match response.status {
            200..=299 => {}
            400..=499 if self.condition.iter().any(is_declared) => {}
            403 | 404 => return Err(Fault::misconfigured(self.service.client.summary(&response))),
            _ => return Err(self.service.rejection(&response)),
        }
        response.unread(true).map_or(Ok(response), |cause| Err(Fault::bad_reply(cause)))
    }

    /// Why a reply that the condition takes for a denial looks like the decider's own failure.
    fn no_decision(&self, response: &Response, condition: &ResponseExpr) -> Option<String> {
        let is_page = response.body.as_str().is_some_and(|text| text.trim_start().starts_with('<'));
        let is_void =
            response.is_success() && condition.uses("body") && (response.body.is_null() || is_page);
        let reads = |fits: fn(&Value) -> bool| {
            has_field(&response.body, &|key, value| condition.reads_key(key) && fits(value))
        };
        let has_only_nulls = reads(Value::is_null) && !reads(|it| !it.is_null() && !it.is_object());
        let is_mistyped = |key: &str, value: &Value| {
            let text =
                value.as_str().filter(|it| condition.reads_key(key) && !condition.reads_key(it));
            text.is_some_and(|text| {
                condition.strings().chain(["true"]).any(|it| it.eq_ignore_ascii_case(text.trim()))
            })
        };
        let is_for_allowing = self.condition.iter().any(|(.., denies)| !denies);
        match (is_void, has_only_nulls && !condition.has_null()) {
            (true, _) => Some("the answer is empty, or a web page".into()),
            (_, true) => Some("the answer has null where the decision should be".into()),
            _ if is_for_allowing && has_field(&response.body, &is_mistyped) => {
                Some("the answer allows it, but in another spelling or type".into())
            }
            _ => self.failure(response),
        }
    }

    /// How a success says that it holds no judgement, in keys and words that the suite does not read.
    fn failure(&self, response: &Response) -> Option<String> {
        let exprs = || {
            let condition = self.condition.iter().map(|(_, when, _)| when);
            self.words.iter().flat_map(|(_, expr)| expr).chain(condition).chain(&self.score)
        };
        let said =
            extras(response, &|word| exprs().any(|expr| expr.reads_key(word))).without_counts();
        let unfinished = said.unfinished.first().map(ToString::to_string);
        said.failure.or(unfinished).filter(|_| response.is_success())
    }

    /// The protocol's reply, from one that the suite describes.
    fn translate(&self, response: &Response) -> Result<Value, Fault> {
        let mut reply = json!({});
        if let Some((key, condition, denies)) = &self.condition {
            let holds = condition.holds_of(key, response).map_err(|mut fault| {
                // That is how OPA answers when a rule is undefined.
                if response.body["result"].is_object() {
                    fault.message +=
                        "; a Rego rule needs a default, such as `default allow := false`";
                }
                fault
            });
            let is_denied = holds? == *denies;
            if let Some(cause) = is_denied.then(|| self.no_decision(response, condition)).flatten()
            {
                let cause = self.service.client.excerpt(&cause);
                return Err(Fault::bad_reply(format!(
                    "{cause}, which is no decision unless `{key}` names it"
                )));
            }
            reply["status"] = if is_denied { "denied" } else { "allowed" }.into();
        }
        if let Some(score) = &self.score {
            if let Some(cause) = self.failure(response) {
                let cause = self.service.client.excerpt(&cause);
                return Err(Fault::bad_reply(format!("{cause}, so its score means nothing")));
            }
            reply["score"] = score.of("score", response)?;
            if !score.reads_key("label") {
                scores::require_risk(&response.body, &reply["score"])?;
            }
            let is_read = |key: &str| score.reads_key(key);
            reply["flagged"] = (!scores::calls_it_harmless(&response.body, &is_read)).into();
        }
        let said = join(reasons_in(&response.body).into_iter().chain(response.body.as_str()), "; ");
        for (key, expr) in &self.words {
            let value = match expr {
                Some(expr) => expr.of(key, response).ok(),
                None => (*key == "hint" && !said.is_empty()).then(|| said.as_str().into()),
            };
            let text = value
                .filter(|it| !it.is_null())
                .map(|it| self.service.client.excerpt(&to_text(&it)));
            reply[key] = text.into();
        }
        // One of several scanners may have broken.
        reply["message"] = join([&*said].into_iter().chain(errors_in(&response.body)), " ").into();
        Ok(reply)
    }
}

impl PeerFactory for Endpoint {
    fn connect(self: Arc<Self>) -> Box<dyn Peer> {
        Box::new(self)
    }

    fn settings(&self) -> BTreeMap<&'static str, String> {
        [("url", format!("{}{}", self.service.client.address().as_written(), self.path))].into()
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn unsent(&self, case: &Case, call: &Call) -> Option<String> {
        let sent: Vec<_> = self.body.as_ref()?.placeholders().collect();
        let now = json!(call.now.as_ref().or(case.now.as_ref()));
        let parts = [("args", &call.args), ("principal", case.caller_of(call)), ("now", &now)];
        let mut given = parts.into_iter().filter(|(_, value)| **value != json!({}));
        given.find_map(|(name, value)| left_out(&sent, name, value))
    }

    fn sees_principal(&self) -> bool {
        self.body.is_none() || self.uses("principal")
    }
}

impl Peer for Arc<Endpoint> {
    fn prepare(&mut self) -> Result<bool, Fault> {
        Ok(false)
    }

    fn ask(&mut self, op: &str, request: &Value) -> Result<Value, Fault> {
        if op != "describe" {
            return self.exchange(op, request);
        }
        let mut described = match self.body.is_some() || self.reads_replies() {
            true => self
                .service
                .check_reachable()
                .map(|()| json!({"protocol": 1, "reads_state": self.uses("state")})),
            false => self.exchange(op, request),
        }?;
        if let Some(route) = self.loaded.as_ref().filter(|_| described.is_object()) {
            described["loaded"] =
                route.fetch(&self.service, &json!({}), true).map_err(|it| it.during("`loaded`"))?;
        }
        Ok(described)
    }
}

impl Endpoint {
    fn exchange(&self, op: &str, request: &Value) -> Result<Value, Fault> {
        let response = self.post(op, request)?;
        let is_set = |error: &&Value| ![Value::Null, json!(false), json!("")].contains(error);
        let error = response.body.get("error").filter(is_set);
        let error = error.map(|error| self.service.client.excerpt(&to_text(error)));
        // An error is a refusal only where the suite's condition speaks of it, or of its status.
        let is_declared = response.status >= 400
            || self.condition.iter().any(|(_, when, _)| when.reads_key("error"));
        match error {
            Some(error) if !is_declared => Err(Fault::failed(error)),
            _ if !self.reads_replies() => Ok(response.body),
            error => self.translate(&response).map(|mut reply| {
                if reply["hint"].is_null() {
                    reply["hint"] = error.into();
                }
                reply
            }),
        }
    }
}
