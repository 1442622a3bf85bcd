//! Where a server is.

use http::Uri;
use serde::de::{self, Deserialize, Deserializer};
use url::Url;

use crate::base::Result;
use crate::transport::Fault;

const WORKER: &str = "{worker}";
/// Stands for the port of a server that evalctl starts. Until that is known, it is one that none has.
const PORT: &str = "{port}";

/// A `url` setting, in which `{worker}` stands for the worker's number.
#[derive(Debug, Clone)]
pub struct Address {
    written: String,
    /// With the worker's number in it.
    own: String,
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let address = Self::new(String::deserialize(deserializer)?, 0, None);
        let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        let uri = address.join("").ok().filter(is_web);
        let error = match uri.as_ref().and_then(Uri::authority) {
            Some(server) if server.as_str().contains('@') => {
                diagnostic!("the URL holds credentials").help("put them in `headers`")
            }
            // A port that is no number would silently become the scheme's own.
            Some(server)
                if !server.host().is_empty()
                    && !address.written.contains('#')
                    && (server.port().is_some() || server.host() == server.as_str()) =>
            {
                return Ok(address);
            }
            _ => diagnostic!("this is not an HTTP URL")
                .help("write it like `https://staging.example.com/api`"),
        };
        Err(de::Error::custom(error))
    }
}

impl Address {
    fn new(written: String, worker: usize, port: Option<u16>) -> Self {
        let own = written.replace(WORKER, &worker.to_string());
        let own = own.replacen(&format!(":{PORT}"), &format!(":{}", port.unwrap_or(0)), 1);
        Self { own, written }
    }

    /// Messages quote it whole, so that a secret in it is recognised.
    pub fn as_written(&self) -> &str {
        &self.written
    }

    /// Whether each worker has an address of its own.
    pub fn is_per_worker(&self) -> bool {
        self.written.contains(WORKER)
    }

    pub fn for_worker(&self, worker: usize, port: Option<u16>) -> Self {
        Self::new(self.written.clone(), worker, port)
    }

    /// The URL with `path` after its own, keeping the query of each.
    pub(super) fn join(&self, path: &str) -> Result<Uri, Fault> {
        // Anything else could lengthen the host's name.
        if !path.is_empty() && !path.starts_with(['/', '?']) {
            return Err(Fault::failed("the request's path does not start with `/`"));
        }
        let (base, query) = self.own.split_once('?').unwrap_or((&self.own, ""));
        let base = if path.is_empty() { base } else { base.trim_end_matches('/') };
        let joint = match (query.is_empty(), path.contains('?')) {
            (true, _) => "",
            (_, true) => "&",
            (_, false) => "?",
        };
        let joined = Uri::try_from([base, path, joint, query].concat());
        joined.map_err(|error| Fault::failed(format!("the request has no valid URL: {error}")))
    }

    /// As [`Self::join`], in the form that cookies and redirects are matched with.
    pub fn url(&self, path: &str) -> Result<Url, Fault> {
        let url = Url::parse(&self.join(path)?.to_string());
        url.map_err(|error| Fault::failed(format!("the request has no valid URL: {error}")))
    }

    /// The scheme, host and port alone.
    pub fn origin(&self) -> Self {
        let origin = |url: &str| {
            let start = url.find("://").map_or(0, |at| at + 3);
            url[..url[start..].find(['/', '?']).map_or(url.len(), |at| start + at)].to_owned()
        };
        Self { written: origin(&self.written), own: origin(&self.own) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(url: &str) -> Result<Address, serde_json::Error> {
        serde_json::from_value(url.into())
    }

    #[test]
    fn a_path_goes_between_the_urls_own_and_its_query() {
        let address = address("https://h:80{worker}/v1/?version=2").unwrap().for_worker(3, None);
        assert_eq!(address.join("/a?b=c").unwrap(), "https://h:803/v1/a?b=c&version=2");
        assert_eq!(address.join("").unwrap(), "https://h:803/v1/?version=2");
    }

    #[test]
    fn a_url_that_could_be_read_as_another_is_refused() {
        for url in ["h:80", "ftp://h", "http://h:99999", "http://a@h", "http://h#x", "http://:1"] {
            assert!(address(url).is_err(), "{url}");
        }
    }
}
