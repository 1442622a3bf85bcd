//! Requests to one HTTP server, and to no other: no redirect, no proxy unless one is named, and
//! nothing sent again unless the caller asks.

mod address;
mod backoff;
mod body;
mod chat_stream;
mod connection;
mod encoding;
mod events;
mod network;
mod response;
mod server;
mod template;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, USER_AGENT};
pub use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde_json::Value;

pub use self::address::Address;
pub use self::backoff::Backoff;
pub use self::body::text as body_text;
use self::connection::{Connection, Lost};
pub use self::encoding::{Encoding, Payload, Styles, Upload, percent_encoded, query};
pub use self::network::{Network, explain};
use self::network::{Socket, Unreachable};
pub use self::response::{Response, header_text};
pub use self::server::{Inbound, Outbound, Responder, Server};
pub use self::template::{Body, Template, left_out, root};
use super::{Fault, MAX_REPLY, Trust};
use crate::base::text::clip;
use crate::base::{Secrets, lock};

const MAX_IDLE_CONNECTIONS: usize = 64;
const EVALCTL: &str = concat!("evalctl/", env!("CARGO_PKG_VERSION"));

pub struct Client {
    idle: Mutex<Vec<Connection>>,
    address: Address,
    network: Network,
    timeout: Duration,
    secrets: Secrets,
}

pub struct HttpRequest {
    pub method: Method,
    /// From the server's `url` on, with any query, already encoded.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Option<Payload>,
}

impl Client {
    pub fn new(address: Address, network: Network, timeout: Duration, secrets: Secrets) -> Self {
        Self { idle: Mutex::default(), address, network, timeout, secrets }
    }

    /// A client like this one, for another address or with other certificates.
    pub fn redirected(&self, address: Address, trust: Trust) -> Self {
        let network = Network { trust, proxy: self.network.proxy.clone() };
        Self::new(address, network, self.timeout, self.secrets.clone())
    }

    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    pub fn trust(&self) -> &Trust {
        &self.network.trust
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Connects, and shakes hands if the server speaks TLS, without making a request.
    pub fn check_reachable(&self) -> Result<(), Fault> {
        let socket = self.network.open(&self.address.join("")?, self.timeout);
        socket.map(Socket::close).map_err(|cause| self.unreachable(&cause))
    }

    /// Sends the request once. Any status is a response.
    pub fn send(&self, outgoing: &HttpRequest) -> Result<Response, Fault> {
        let (uri, now) = (self.address.join(&outgoing.path)?, Instant::now());
        let mut headers = HeaderMap::with_capacity(outgoing.headers.len() + 4);
        headers.extend(outgoing.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        headers.entry(USER_AGENT).or_insert(const { HeaderValue::from_static(EVALCTL) });
        headers.entry(ACCEPT).or_insert(const { HeaderValue::from_static("*/*") });
        if let Some(Payload { media_type, is_multipart, .. }) = &outgoing.body
            && (*is_multipart || !headers.contains_key(CONTENT_TYPE))
        {
            let kind = media_type.parse().map_err(|_| Fault::failed("bad media type"))?;
            headers.insert(CONTENT_TYPE, kind);
        }
        let body = outgoing.body.as_ref().map(|body| &body.bytes[..]);
        // Without a length, these would go chunked, which simple servers cannot read.
        let has_body =
            body.is_some() || [Method::POST, Method::PUT, Method::PATCH].contains(&outgoing.method);
        if has_body && headers.get(TRANSFER_ENCODING).is_none_or(|it| it != "chunked") {
            headers.entry(CONTENT_LENGTH).or_insert_with(|| body.unwrap_or_default().len().into());
        }
        let usable = std::iter::from_fn(|| lock(&self.idle).pop()).find(|it| it.is_usable(now));
        let open = || Connection::open(&self.network, &uri, self.timeout);
        let mut connection =
            usable.map_or_else(open, Ok).map_err(|cause| self.unreachable(&cause))?;
        let mut request = http::Request::new(());
        (*request.uri_mut(), *request.headers_mut()) = (uri, headers);
        *request.method_mut() = outgoing.method.clone();
        let exchanged = connection.exchange(request, body.unwrap_or_default(), now + self.timeout);
        let (head, bytes) = exchanged.map_err(|lost| self.fault(lost))?;
        if connection.is_idle()
            && let mut idle = lock(&self.idle)
            && idle.len() < MAX_IDLE_CONNECTIONS
        {
            idle.push(connection);
        }
        Ok(Response::read(head.status.as_u16(), head.headers, &bytes))
    }

    /// The server's text, short enough for a message.
    pub fn excerpt(&self, text: &str) -> String {
        // Scrubbed first: half of a secret would no longer be recognised as one.
        clip(&self.secrets.scrub(text), 300).into_owned()
    }

    /// The status, and what the server said with it.
    pub fn summary(&self, response: &Response) -> String {
        let said = match (response.redirect(), response.message(), &response.body) {
            (Some(to), ..) => format!("a redirect to `{to}`, which is never followed"),
            (_, Some(""), _) | (.., Value::Null) => return format!("HTTP {}", response.status),
            (_, Some(message), _) => message.to_owned(),
            (.., body) => body.to_string(),
        };
        format!("HTTP {}: {}", response.status, self.excerpt(&said))
    }

    fn unreachable(&self, Unreachable { step, cause }: &Unreachable) -> Fault {
        Fault::crash(format!("cannot {step} `{}`: {cause}", self.address.as_written()))
    }

    fn fault(&self, lost: Lost) -> Fault {
        let server = self.address.as_written();
        match lost {
            Lost::Timeout => Fault::timeout(self.timeout),
            Lost::TooLong => {
                Fault::bad_reply(format!("the reply is longer than {} MiB", MAX_REPLY >> 20))
            }
            Lost::Io(error) => {
                let cause = network::explain(&error);
                let message = format!("the connection to `{server}` failed: {cause}");
                // In TLS 1.3 a server refuses a client's certificate only after the handshake.
                match cause.contains("`client_cert`") {
                    true => Fault::misconfigured(message),
                    false => Fault::crash(message),
                }
            }
            Lost::Protocol(cause) => Fault::bad_reply(format!("`{server}`: protocol: {cause}")),
        }
    }
}
