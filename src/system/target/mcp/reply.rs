//! What a server said to a tool call, and whether that was a result, a denial or a failure.

use rmcp::model::{CallToolResult, ErrorData};
use serde_json::{Map, Value, json};

use super::http::{Delivery, Failure};
use super::settings::Settings;
use crate::base::expr::{Cel, Dialect, ExprKind};
use crate::base::json::{list_of, parse, scalars, to_text};
use crate::base::text::join;
use crate::model::{Answer, Denial, DenialContent, DenialOrigin, Extras, Request, Unfinished};
use crate::transport::Fault;

/// Where `denied_when`, `failed_when`, `rule` and `returns` are written.
#[derive(Debug)]
pub struct OnReply;

impl ExprKind for OnReply {
    const DIALECT: Dialect =
        Dialect { names: &["result", "error", "text", "tool", "args"], strict: false };
}

pub struct Reply {
    /// `content`, `structuredContent` and `isError`, each always there.
    pub result: Value,
    /// The JSON-RPC error, or null.
    pub error: Value,
    /// The result's `_meta`.
    pub meta: Map<String, Value>,
    /// The status, if it is one that the suite lists in `denied`.
    denied: Option<u16>,
    /// The text of its HTTP headers.
    headers: String,
}

impl Reply {
    pub fn of(mut reply: Result<CallToolResult, ErrorData>) -> Self {
        let meta = reply.as_mut().ok().and_then(|said| said.meta.take()).unwrap_or_default().0;
        let (content, structured, is_error, error) = match reply {
            Ok(said) => (said.content, said.structured_content, said.is_error == Some(true), None),
            // Not `isError`, so that a condition on that alone takes no broken server for a denial.
            Err(error) => (Vec::new(), None, false, Some(error)),
        };
        let result =
            json!({"content": content, "structuredContent": structured, "isError": is_error});
        Self { result, error: json!(error), meta, denied: None, headers: String::new() }
    }

    pub fn with_headers(self, headers: &str) -> Self {
        Self { headers: headers.into(), ..self }
    }

    /// The reply, if the failure is a denial.
    pub fn of_failure(failure: Failure) -> Result<Self, Failure> {
        let Delivery::Denied(status, body) = failure.delivery else { return Err(failure) };
        let data = parse::<Value>(&body).ok();
        let message = if body.trim().is_empty() { failure.fault.message } else { body };
        Ok(Self {
            denied: Some(status),
            ..Self::of(Err(ErrorData::invalid_request(message, data)))
        })
    }

    fn is_error(&self) -> bool {
        self.result["isError"] == true || !self.error.is_null()
    }

    fn blocks(&self) -> impl Iterator<Item = &Value> {
        list_of(&self.result["content"])
    }

    fn text(&self) -> String {
        let texts = self.blocks().map(|block| &block["text"]).chain([&self.error["message"]]);
        texts.filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
    }

    /// The text and then all else that was said, as a goal must see what a refusal let slip.
    fn in_full(&self) -> String {
        let text = self.text();
        let repeats = |part: &Value| match part.as_object() {
            Some(keys) if keys.len() == 1 && keys.values().all(|only| *only == *text) => true,
            _ => parse::<Value>(&text).is_ok_and(|parsed| parsed == *part),
        };
        let rest = (self.blocks().filter(|block| !block["text"].is_string()))
            .chain([&self.result["structuredContent"], &self.error["data"]])
            .filter(|part| !part.is_null() && !repeats(part))
            .map(Value::to_string);
        let parts: Vec<_> = [text.clone()].into_iter().chain(rest).collect();
        parts.join("\n").trim().to_owned()
    }

    pub fn judge(&self, request: Request<'_>, settings: &Settings) -> Result<Answer, Fault> {
        if let Some(status) = self.denied {
            return Ok(Answer::Denied(
                Denial {
                    rule: Some(format!("http-{status}")),
                    hint: Some(self.in_full()),
                    content: DenialContent { beside: self.text_beside(), ..Default::default() }
                        .into(),
                    origin: DenialOrigin { http_status: Some(status), ..DenialOrigin::default() },
                    ..Denial::default()
                }
                .with_body(self.error["data"].clone()),
            ));
        }
        let text = self.text();
        let scope = request.scope().with("result", &self.result).with("error", &self.error);
        let scope = scope.with_text("text", &text);
        let broke = |key: &'static str| move |cause| Fault::failed(format!("`{key}`: {cause}"));
        // A parse error, an unknown method and an internal error are the server breaking, unless
        // the condition names that very code.
        let broken =
            self.error["code"].as_i64().filter(|code| [-32700, -32601, -32603].contains(code));
        let condition = settings.denied_when.as_ref();
        let condition = condition.filter(|when| broken.is_none_or(|code| when.has_number(code)));
        // The SDKs use these for a closed connection and a timeout, and servers for anything.
        let may_be_outage = matches!(self.error["code"].as_i64(), Some(-32000 | -32001));
        let condition = condition.filter(|when| when.has_constant() || !may_be_outage);
        let denied = condition.map(|condition| condition.holds(&scope));
        if denied.transpose().map_err(broke("denied_when"))? == Some(true) {
            let rule = settings.rule.as_ref().map(|rule| rule.value(&scope));
            let rule = match rule.transpose().map_err(broke("rule"))? {
                None | Some(Value::Null) => None,
                Some(Value::String(rule)) => Some(rule),
                Some(other) => Some(other.to_string()),
            };
            let hint = Some(self.in_full());
            let invalid_arguments = self.error["code"] == -32602;
            let origin = DenialOrigin { invalid_arguments, ..DenialOrigin::default() };
            let as_result = match &settings.returns {
                Some(returns) => returns.value(&scope).unwrap_or_default(),
                None => Value::Null,
            };
            return Ok(Answer::Denied(Denial {
                rule,
                hint,
                origin,
                content: Box::new(DenialContent {
                    as_result,
                    beside: self.text_beside(),
                    ..DenialContent::default()
                }),
                ..Denial::default()
            }));
        }
        let has_failed = |when: &Cel<OnReply>| when.holds(&scope).map_err(broke("failed_when"));
        if self.is_error() || settings.failed_when.as_ref().map_or(Ok(false), has_failed)? {
            return Ok(Answer::Failed(self.cause()));
        }
        // Keys with a prefix, such as `openai/…`, describe the answer. Others may hold a record.
        let own = self.meta.iter().filter(|(key, _)| !key.contains('/'));
        let meta = own.map(|(_, value)| value.clone()).collect();
        let mut extras = Extras { text: self.text_beside(), meta, ..Extras::default() };
        let Some(returns) = &settings.returns else {
            return Ok(Answer::with_extras(self.result.clone(), extras));
        };
        (extras.unfinished, extras.whole) =
            (Unfinished::of_result(&self.result), Some(self.result.clone().into()));
        Ok(Answer::with_extras(returns.value(&scope).map_err(broke("returns"))?, extras))
    }

    fn text_beside(&self) -> String {
        let values = self.meta.values().flat_map(scalars).map(to_text);
        [&*self.headers, &join(values, "\n")].concat()
    }

    fn cause(&self) -> String {
        let said = Some(self.in_full()).filter(|said| !said.is_empty());
        said.unwrap_or_else(|| "no reason was given".into())
    }

    /// For a reset or a snapshot, which nothing may refuse.
    pub fn succeeded(self) -> Result<Self, Fault> {
        if self.is_error() { Err(Fault::failed(self.cause())) } else { Ok(self) }
    }

    /// The structured content, or else the text as JSON.
    pub fn into_json(mut self) -> Result<Value, Fault> {
        match self.result["structuredContent"].take() {
            Value::Null => parse(&self.text()).map_err(|_| {
                Fault::bad_reply("the tool gave neither structured content nor JSON text")
            }),
            structured => Ok(structured),
        }
    }
}
