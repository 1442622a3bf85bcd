//! The keys of a `postgres` target, checked.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::login::Login;
use crate::base::expr::{Cel, Dialect, ExprKind};
use crate::base::{Cancel, HumanDuration, Result, Section};
use crate::system::target::{Setup, principal_id};
use crate::transport::Fault;

/// No privilege; read-only transaction; statement, lock, idle and transaction timeouts.
const DENIED: [&str; 6] = ["42501", "25006", "57014", "55P03", "25P03", "25P04"];

#[derive(Debug)]
pub struct Identity;

impl ExprKind for Identity {
    const DIALECT: Dialect = Dialect { names: &["principal"], strict: true };
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    url: Option<String>,
    #[serde(default)]
    principals: BTreeMap<String, Principal>,
    observer: Option<String>,
    #[serde(rename = "ca")]
    _ca: Option<String>,
    reset: Option<String>,
    #[serde(default)]
    snapshot: BTreeMap<String, String>,
    #[serde(default)]
    set: BTreeMap<String, Cel<Identity>>,
    #[serde(default)]
    read_only: bool,
    statement_timeout: Option<HumanDuration>,
    max_rows: Option<NonZeroUsize>,
    denied: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Principal {
    url: String,
}

/// Whose connection: a principal's own, or the one of `url`.
type PrincipalId = Option<String>;

pub struct Settings {
    pub logins: BTreeMap<PrincipalId, Login>,
    pub observer: Option<Login>,
    pub timeout: Duration,
    pub cancel: Cancel,
    pub reset: Option<String>,
    pub snapshot: BTreeMap<String, String>,
    /// Session settings, made from the principal.
    pub set: BTreeMap<String, Cel<Identity>>,
    pub read_only: bool,
    pub statement_timeout: Option<Duration>,
    pub max_rows: Option<NonZeroUsize>,
    /// The SQLSTATEs that are denials.
    pub denied: Vec<String>,
}

impl Settings {
    pub fn read(section: &Section, setup: &mut Setup) -> Result<Self> {
        let keys: Keys = section.to()?;
        let refuse = |key, error| Err(section.locate_key(key, error));
        let ca = section.clone().take("ca").map(|ca| setup.trust(Some(ca))).transpose()?;
        let mut login = |url: &str, path: &[&str]| {
            Login::read(url, ca.as_ref(), section, setup)
                .map_err(|error| section.location_at(path).locate(error))
        };
        let mut logins = BTreeMap::new();
        if let Some(url) = &keys.url {
            logins.insert(None, login(url, &["url"])?);
        }
        for (id, Principal { url }) in &keys.principals {
            logins.insert(Some(id.clone()), login(url, &["principals", id, "url"])?);
        }
        let observer = keys.observer.map(|url| login(&url, &["observer"])).transpose()?;
        if logins.is_empty() {
            return refuse("url", diagnostic!("missing key `url` or `principals`"));
        }
        for key in ["reset", "snapshot"] {
            if observer.is_none() && section.value().get(key).is_some() {
                let error = diagnostic!("`{key}` needs an `observer`");
                return refuse(key, error.help("give the URL of a role that sees every row"));
            }
        }
        let statement_timeout = keys.statement_timeout.map(|duration| duration.0);
        if statement_timeout.is_some_and(|limit| limit >= setup.timeout) {
            let error = diagnostic!("evalctl would stop waiting before `statement_timeout`");
            return refuse("statement_timeout", error.help("raise `timeout` under `[run]`"));
        }
        let denied = keys.denied.unwrap_or_else(|| DENIED.map(Into::into).into());
        let is_code = |code: &str| {
            code.len() == 5 && code.bytes().all(|b| b.is_ascii_digit() || b.is_ascii_uppercase())
        };
        if let Some(code) = denied.iter().find(|code| !is_code(code)) {
            let error = diagnostic!("`{code}` is not a SQLSTATE");
            return refuse("denied", error.help("write its five characters, such as `42501`"));
        }
        Ok(Self {
            logins,
            observer,
            timeout: setup.timeout,
            cancel: setup.cancel.clone(),
            reset: keys.reset,
            snapshot: keys.snapshot,
            set: keys.set,
            read_only: keys.read_only,
            statement_timeout,
            max_rows: keys.max_rows,
            denied,
        })
    }

    /// Once principals have logins, a misspelt one never falls back on somebody else's.
    pub fn login(&self, principal: &Value) -> Result<&Login, Fault> {
        let by_principal = self.logins.keys().any(Option::is_some);
        let who =
            (by_principal && !principal.is_null()).then(|| principal_id(principal).into_owned());
        self.logins.get(&who).ok_or_else(|| {
            Fault::failed(match who {
                Some(id) => format!("`principals` has no login for `{id}`"),
                None => "the case has no `principal`, and the target has no `url`".to_owned(),
            })
        })
    }
}
