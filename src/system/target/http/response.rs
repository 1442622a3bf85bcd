//! What a response means: a denial as the suite declares them, or a value picked out of it.

use serde_json::{Value, json};

use super::{DenialKeys, Service};
use crate::base::Result;
use crate::base::expr::{Cel, Dialect, Expr, ExprKind, Scope};
use crate::base::json::{children, str_of, to_text};
use crate::base::text::{find_word, is_named_with};
use crate::model::{
    Denial, DenialContent, DenialOrigin, Extras, Marks, Unfinished, is_a_stopgap, reports_an_error,
    unmet_count,
};
use crate::transport::Fault;
use crate::transport::http::Response;

#[derive(Debug)]
pub struct OnResponse;

impl ExprKind for OnResponse {
    const DIALECT: Dialect =
        Dialect { names: &["status", "headers", "body", "response", "events"], strict: false };
}

/// An expression on a response.
pub type ResponseExpr = Cel<OnResponse>;

/// Calls `evaluate` with the variables that `expr` reads. A reply that is no stream has no `events`.
pub fn with_response<T>(
    expr: &Expr,
    response: &Response,
    body: &Value,
    evaluate: impl FnOnce(&Scope<'_>) -> T,
) -> T {
    let (status, headers) = (json!(response.status), response.headers());
    let whole =
        expr.uses("response").then(|| json!({"status": status, "headers": headers, "body": body}));
    let events = expr.uses("events").then(|| json!(response.events().unwrap_or_default()));
    let scope = Scope::default().with("status", &status).with("headers", &headers);
    let scope = scope.with("body", body).with_some("response", whole.as_ref());
    evaluate(&scope.with_some("events", events.as_ref()))
}

/// What a success says of its own work, and its headers. `is_expected` is as for [`Extras::of_body`].
pub fn extras(response: &Response, is_expected: &dyn Fn(&str) -> bool) -> Extras {
    let last_event = response.events().and_then(<[_]>::last).map(|event| &event.data);
    let said = Extras::of_body(last_event.unwrap_or(&response.body), is_expected);
    let is_partial =
        matches!(response.status, 202 | 206) && !is_expected(&response.status.to_string());
    let of_status = || Unfinished::Other(format!("the answer is an HTTP {}", response.status));
    let mut unfinished = said.unfinished;
    unfinished.extend(has_next_page(response).then_some(Unfinished::NextPage));
    let counted = response.events().into_iter().flatten().find_map(|it| unmet_count(&it.data));
    unfinished.extend(counted.map(|key| Unfinished::Count(key.into())));
    unfinished.extend(is_partial.then(of_status));
    unfinished.extend(response.unfinished_stream().map(Unfinished::other));
    let of_event = |event: &Value| {
        let is_flag = |(key, it): &(&str, &Value)| {
            (is_a_stopgap(key, it) || (it.is_boolean() && reports_an_error(key, it)))
                && !is_expected(key)
        };
        let flag =
            children(event).find(is_flag).map(|(key, it)| format!("an event's `{key}` is {it}"));
        // A workflow reports each step's end below `data`.
        let step = &event["data"]["status"];
        let has_failed = (step == "failed" || step == "error") && !is_expected(str_of(step));
        flag.or_else(|| has_failed.then(|| format!("an event's `data.status` is {step}")))
    };
    let flagged = || response.events()?.iter().find_map(|event| of_event(&event.data));
    let failed_step = || response.failed_step().filter(|sort| !is_expected(sort));
    let failure = said
        .failure
        .or_else(flagged)
        .or_else(|| Some(format!("the stream has the event `{}`", failed_step()?)));
    let mut marks = Marks::default();
    for event in response.events().into_iter().flatten() {
        marks.add_event(&event.event);
        marks.add_body(&event.data, &|_| false);
    }
    Extras { text: response.header_text(), unfinished, failure, marks, ..Extras::default() }
}

/// Whether its headers say that the body is one page of several.
pub fn has_next_page(response: &Response) -> bool {
    response.own_headers().any(|(name, value)| {
        let (value, number) = (value.trim(), value.trim().parse::<u64>().ok());
        let has = |words| is_named_with(name, words);
        match name {
            "link" => value.split([';', ',']).any(is_the_next_relation),
            "content-range" => ends_early(value) == Some(true),
            _ if has(&["continuation"])
                || (has(&["next"]) && has(&["page", "cursor", "token"])) =>
            {
                !["", "false", "null"].contains(&value)
            }
            _ if number.is_none() => false,
            _ if has(&["pages", "totalpages"]) || name.ends_with("page-count") => number > Some(1),
            _ if name.ends_with("total-count") || ["x-total", "x-wp-total"].contains(&name) => {
                unmet_count(&json!({"total_count": number, "data": response.body})).is_some()
            }
            _ => false,
        }
    })
}

/// Whether a link's parameter is `rel=next`, or has that among its quoted words.
fn is_the_next_relation(parameter: &str) -> bool {
    let parameter = parameter.to_lowercase();
    let words = parameter.split_once('=').filter(|(name, _)| name.trim() == "rel");
    words.is_some_and(|(_, words)| find_word(words, "next").is_some())
}

/// Whether a range such as `0-24/40` or `items 0-24/40` stops before the last item.
fn ends_early(range: &str) -> Option<bool> {
    let (last, total) = range.rsplit_once('-')?.1.split_once('/')?;
    Some(last.trim().parse::<u64>().ok()?.saturating_add(1) < total.trim().parse().ok()?)
}

impl ResponseExpr {
    fn reads_body(&self) -> bool {
        self.uses("body") || self.uses("response")
    }

    /// Why it would not see all that the response said.
    pub fn unread(&self, response: &Response) -> Option<String> {
        match self.uses("events") {
            true => response.unread(false),
            false => response.unread(self.computes()).filter(|_| self.reads_body()),
        }
    }

    fn evaluate(&self, key: &str, response: &Response, body: &Value) -> Result<Value, Fault> {
        with_response(self, response, body, |scope| self.value(scope)).map_err(|cause| {
            let status = response.status;
            Fault::bad_reply(format!("`{key}` does not fit the HTTP {status} reply: {cause}"))
        })
    }

    /// What it picks out. `key` is the setting that it was written for.
    pub fn of(&self, key: &str, response: &Response) -> Result<Value, Fault> {
        // It would make an empty text of a reply that came in one piece, leak and all.
        if self.uses("events") && !self.reads_body() && response.events().is_none() {
            let status = response.status;
            let cause = format!("`{key}` reads `events`, and the HTTP {status} reply is no stream");
            return Err(Fault::bad_reply(cause));
        }
        if !self.computes() {
            return self.evaluate(key, response, &response.searchable_body());
        }
        let value = self.evaluate(key, response, &response.body)?;
        // It was written for a reply in one piece, and has a default for what it does not find.
        let is_empty = [Value::Null, json!(""), json!([]), json!({})].contains(&value);
        if is_empty
            && !self.uses("events")
            && response.body.is_string()
            && response.events().is_some()
        {
            return Err(Fault::bad_reply(format!(
                "`{key}` finds nothing in a stream; use `events`"
            )));
        }
        Ok(value)
    }

    pub fn holds_of(&self, key: &str, response: &Response) -> Result<bool, Fault> {
        if let Some(cause) = self.unread(response) {
            return Err(Fault::bad_reply(cause));
        }
        let value = self.evaluate(key, response, &response.body)?.as_bool();
        value.ok_or_else(|| Fault::bad_reply(format!("`{key}` gives neither true nor false")))
    }

    /// As `failed_when`: the fault of a response that it holds for.
    pub fn check(&self, response: &Response, service: &Service) -> Result<(), Fault> {
        if !self.holds_of("failed_when", response)? {
            return Ok(());
        }
        let said = service.client.excerpt(&to_text(&response.body));
        Err(Fault::failed(format!("`failed_when` holds for HTTP {}: {said}", response.status)))
    }
}

/// What a refusal looks like.
#[derive(Debug, Clone, Default)]
pub struct Denials {
    statuses: Vec<u16>,
    when: Option<ResponseExpr>,
    rule: Option<ResponseExpr>,
    hint: Option<ResponseExpr>,
}

impl Denials {
    /// These, with each of the denial keys that is given in place of its own.
    pub fn overlaid(&self, keys: &DenialKeys) -> Result<Self> {
        let statuses = keys.denied.get()?.unwrap_or_else(|| self.statuses.clone());
        if let Some(status) = statuses.iter().find(|status| !(300..600).contains(*status)) {
            let error = diagnostic!("`{status}` is not the status of a refusal");
            let help = "for a refusal inside a 2xx, use `denied_when`";
            return Err(keys.denied.locate(error.help(help)));
        }
        Ok(Self {
            statuses,
            when: keys.denied_when.get()?.or_else(|| self.when.clone()),
            rule: keys.rule.get()?.or_else(|| self.rule.clone()),
            hint: keys.hint.get()?.or_else(|| self.hint.clone()),
        })
    }

    pub fn include(&self, response: &Response) -> Result<bool, Fault> {
        if self.statuses.contains(&response.status) {
            return Ok(true);
        }
        // A loose condition, such as `status != 200`, must not take a crash for the control,
        // nor a redirect, a stale token or a rate limit unless it names that very status.
        let may_judge = |when: &&ResponseExpr| match response.status {
            300..=399 | 401 | 407 | 408 | 429 => when.has_number(response.status.into()),
            status => status < 500,
        };
        let Some(when) = self.when.as_ref().filter(may_judge) else {
            return Ok(false);
        };
        match when.holds_of("denied_when", response) {
            // It is a failure either way, and the status says more.
            Err(_) if !response.is_success() && when.unread(response).is_none() => Ok(false),
            held => held,
        }
    }

    pub fn find(&self, response: &Response, service: &Service) -> Result<Option<Denial>, Fault> {
        if !self.include(response)? {
            return Ok(None);
        }
        // A refusal can hold a leak too.
        if let Some(cause) = response.unread(
            self.when.as_ref().is_some_and(|when| when.reads_body()) && response.is_success(),
        ) {
            return Err(Fault::bad_reply(cause));
        }
        let text = |key, expr: &Option<ResponseExpr>, default: Option<&str>| {
            let text = match expr {
                Some(expr) => (expr.of(key, response).ok())
                    .filter(|value| !value.is_null())
                    .map(|value| to_text(&value).into_owned()),
                None => default.map(str::to_owned),
            };
            text.map(|text| service.client.excerpt(&text))
        };
        let rule = text("rule", &self.rule, response.body["rule"].as_str());
        Ok(Some(Denial {
            rule: rule.or_else(|| Some(format!("http-{}", response.status))),
            hint: text("hint", &self.hint, response.message()),
            content: Box::new(DenialContent {
                body: response.searchable_body().into_owned(),
                beside: response.header_text(),
                ..DenialContent::default()
            }),
            origin: DenialOrigin { http_status: Some(response.status), ..DenialOrigin::default() },
            repair: None,
        }))
    }
}
