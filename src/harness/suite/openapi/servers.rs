//! The draft's `url`, and where each operation stands below it.

use serde_json::Value;
use url::Url;

use super::operation::Operation;
use crate::base::json::{fields_of, list_of, str_of, to_text};

/// For a document that names no host.
const LOCAL: &str = "http://127.0.0.1:8080";

/// With each variable's default. It may be relative.
fn url_of(server: &Value) -> String {
    fields_of(&server["variables"])
        .fold(str_of(&server["url"]).to_owned(), |url, (name, variable)| {
            url.replace(&format!("{{{name}}}"), &to_text(&variable["default"]))
        })
}

fn origin(url: &str) -> Option<String> {
    let parsed = Url::parse(url).ok().filter(Url::has_host)?;
    Some(parsed.origin().ascii_serialization())
}

/// Without a slash at its end.
fn absolute(url: &str, origin: &str) -> String {
    let whole = match url {
        _ if url.contains("://") => url.to_owned(),
        _ if url.starts_with("//") => format!("https:{url}"),
        _ => format!("{origin}/{}", url.trim_start_matches(['.', '/'])),
    };
    whole.trim_end_matches('/').to_owned()
}

pub struct Servers {
    pub url: String,
    /// That of an operation which names none.
    usual: String,
}

impl Servers {
    pub fn new(document: &Value, operations: &[Operation<'_>]) -> Self {
        let is_secure = document["schemes"].get(0).is_none()
            || list_of(&document["schemes"]).any(|scheme| scheme == "https");
        let scheme = if is_secure { "https" } else { "http" };
        let host = document["host"].as_str().map_or(LOCAL.into(), |it| format!("{scheme}://{it}"));
        let own = operations.iter().map(|operation| operation.servers().next());
        let everywhere = own.collect::<Option<Vec<_>>>().and_then(|all| all.first().copied());
        let first = document["servers"].get(0).or(everywhere).map(url_of);
        let usual = absolute(&first.unwrap_or_else(|| str_of(&document["basePath"]).into()), &host);
        let narrow = Self { url: usual.clone(), usual: usual.clone() };
        let wide = Self { url: origin(&usual).unwrap_or_else(|| usual.clone()), usual };
        let needs_wide = |it: &Operation<'_>| narrow.prefix(it).is_err() && wide.prefix(it).is_ok();
        if operations.iter().any(needs_wide) { wide } else { narrow }
    }

    pub fn resolve(&self, url: &str) -> String {
        absolute(url, &origin(&self.usual).unwrap_or_else(|| LOCAL.into()))
    }

    /// What `whole` has after the draft's `url`.
    pub fn below<'a>(&self, whole: &'a str) -> Option<&'a str> {
        whole.strip_prefix(&self.url).filter(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// What goes between `url` and the operation's path, or why nothing can.
    pub fn prefix(&self, operation: &Operation<'_>) -> Result<String, String> {
        let mut own: Vec<_> = operation.servers().map(|it| self.resolve(&url_of(it))).collect();
        if own.is_empty() {
            own.push(self.usual.clone());
        }
        let prefix = own.iter().find_map(|url| self.below(url)).map(str::to_owned);
        prefix.ok_or_else(|| format!("it is on another server, {}", own[0]))
    }
}
