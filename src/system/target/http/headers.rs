//! The headers that a suite gives a service, a principal or a route.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::keys::{Basic, HeaderKeys};
use crate::base::{Result, Secrets, Setting};
use crate::transport::Fault;
use crate::transport::http::{HeaderMap, HeaderName, HeaderValue, Template, root};

/// A header that is filled from the principal holds credentials if it, or the key, has one of these.
const CREDENTIAL_WORDS: [&str; 8] =
    ["auth", "cookie", "jwt", "key", "password", "secret", "session", "token"];

#[derive(Debug, Clone, Default)]
pub struct Headers(Vec<(HeaderName, Template)>);

impl Headers {
    /// They may use the placeholders in `names`.
    pub fn read(headers: &Setting<HeaderKeys>, names: &[&str]) -> Result<Self> {
        let Some(table) = headers.section() else { return Ok(Self::default()) };
        let read = |(name, value): (String, String)| {
            let here = |error| table.locate_key(&name, error);
            let problem = |what| here(diagnostic!("the header `{name}` {what}"));
            if HeaderValue::from_bytes(value.as_bytes()).is_err() {
                return Err(problem("holds a line break or a control character"));
            }
            let header = name.parse().map_err(|_| problem("has no valid name"))?;
            Ok((header, Template::parse(&value, names).map_err(here)?))
        };
        table.to::<BTreeMap<_, _>>()?.into_iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// With the `Authorization` header for `basic`, if that is given.
    pub fn with_basic(
        mut self,
        basic: &Setting<Option<Basic>>,
        secrets: &mut Secrets,
    ) -> Result<Self> {
        let Some(Basic { user, password }) = basic.get()? else { return Ok(self) };
        let name = HeaderName::from_static("authorization");
        if self.0.iter().any(|(taken, _)| *taken == name) {
            let error = diagnostic!("`basic` cannot stand beside an `Authorization` header");
            return Err(basic.locate(error));
        }
        let login = Template::parse(&format!("{user}:{password}"), &[]);
        let login = login.map_err(|error| basic.locate(error))?.fill(&Value::Null);
        let encoded = BASE64_STANDARD.encode(login.unwrap_or_default());
        secrets.hide("basic", &encoded);
        self.0.push((name, Template::parse(&format!("Basic {encoded}"), &[])?));
        Ok(self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|(_, value)| value.placeholders())
    }

    pub fn uses(&self, name: &str) -> bool {
        self.0.iter().any(|(_, value)| value.uses(name))
    }

    pub fn has_argument(&self, name: &str) -> bool {
        self.placeholders().any(|placeholder| placeholder.strip_prefix("args.") == Some(name))
    }

    /// The placeholders from which headers take credentials.
    pub fn credential_placeholders(&self) -> impl Iterator<Item = &str> {
        let is_telling = |name: &str| {
            CREDENTIAL_WORDS.iter().any(|word| name.contains(word)) && !name.contains("idempot")
        };
        self.0.iter().flat_map(move |(header, value)| {
            let is_signing_in = is_telling(header.as_str());
            let is_of_caller = move |name: &&str| match root(name) {
                "principal" => is_signing_in || is_telling(name),
                first => first == "args" && is_signing_in,
            };
            value.placeholders().filter(is_of_caller)
        })
    }

    /// Sets each header, leaving out one whose placeholder is null.
    pub fn apply(&self, headers: &mut HeaderMap, values: &Value) -> Result<(), Fault> {
        for (name, template) in self.0.iter().filter(|(_, template)| !template.lacks(values)) {
            let text = template.fill(values)?;
            // A server trims a header, and would take `"bob "` for `"bob"`.
            let is_intact = template.placeholders().next().is_none() || text.trim() == text;
            let value = HeaderValue::from_bytes(text.as_bytes()).ok().filter(|_| is_intact);
            let unfit = || Fault::failed(format!("the header `{name}` cannot carry this value"));
            headers.insert(name, value.ok_or_else(unfit)?);
        }
        Ok(())
    }
}
