//! A server at a URL: the HTTP requests under the SDK's streamable HTTP transport.
//!
//! The SDK's own hide the status of a JSON-RPC error, and skip an event that they cannot parse.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, io};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};
use sse_stream::{Sse, SseStream};

use super::sender::{Body, Received, Sender, is_event_stream};
use super::wire::{self, Incoming};
use crate::base::lock;
use crate::base::text::lower_first;
use crate::transport::http::{body_text, explain, header_text};
use crate::transport::{Fault, MAX_REPLY, root_cause};

const SESSION: &str = "mcp-session-id";

type Error = StreamableHttpError<Failure>;
type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;
type Headers = HashMap<HeaderName, HeaderValue>;

/// Why a request got no reply, and how far it went.
#[derive(Debug, Clone)]
pub struct Failure {
    pub fault: Fault,
    pub delivery: Delivery,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delivery {
    /// There was no connection.
    Unsent,
    /// It was refused as a request in a forgotten session is: with a 404 or, by many servers, a 400.
    SessionRefused,
    /// It was refused with a status that the suite lists in `denied`, and with this body.
    Denied(u16, String),
    /// The server may have acted on it.
    Unknown,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, delivery: Delivery::Unknown }
    }
}

impl From<reqwest::Error> for Failure {
    /// Never quotes the address, which may hold a secret.
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let cause = explain(&io::Error::other(root_cause(&error)));
        if !error.is_connect() {
            return Fault::crash(cause).into();
        }
        let fault = Fault::crash(format!("cannot connect: {cause}"));
        Self { fault, delivery: Delivery::Unsent }
    }
}

impl From<&DynamicTransportError> for Failure {
    fn from(error: &DynamicTransportError) -> Self {
        match error.error.downcast_ref::<Error>() {
            Some(Error::Client(failure)) => failure.clone(),
            _ => Fault::failed(lower_first(&error.error.to_string())).into(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fault.fmt(f)
    }
}

impl std::error::Error for Failure {}

#[derive(Clone)]
pub struct Http(Sender);

pub fn transport(sender: Sender) -> StreamableHttpClientTransport<Http> {
    let config = StreamableHttpClientTransportConfig::with_uri(sender.endpoint.url.as_str())
        .reinit_on_expired_session(false);
    StreamableHttpClientTransport::with_client(Http(sender), config)
}

impl Http {
    fn request(&self, method: Method, session: Option<&str>, headers: Headers) -> RequestBuilder {
        let request = self.0.request(method).headers(headers.into_iter().collect());
        let request = request.header(ACCEPT, "text/event-stream, application/json");
        let request = request.header(ACCEPT_ENCODING, "identity");
        session.into_iter().fold(request, |request, session| request.header(SESSION, session))
    }

    async fn post(
        &self,
        request: RequestBuilder,
        message: &ClientJsonRpcMessage,
        is_in_session: bool,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        let Received { status, headers, body } = self.0.send(request.json(message)).await?;
        let session = headers.get(SESSION).and_then(|id| Some(id.to_str().ok()?.to_owned()));
        let id = match message {
            ClientJsonRpcMessage::Request(request) => request.id.clone(),
            _ if status.is_success() => return Ok(StreamableHttpPostResponse::Accepted),
            _ => return Err(refusal(status, "", is_in_session)),
        };
        *lock(&self.0.calls.headers) += &header_text(&headers);
        let is_denied = self.0.endpoint.denied.contains(&status.as_u16());
        let stream = |events| Ok(StreamableHttpPostResponse::Sse(events, session.clone()));
        let text = match body {
            Body::Live(response) => return stream(events(response.bytes_stream(), Some(id))),
            Body::Whole(bytes) => body_text(&headers, &bytes),
        };
        let unreadable = |cause| Fault::bad_reply(format!("the reply cannot be read: {cause}"));
        let text = match text {
            Err(_) if !status.is_success() && !is_denied => String::new(),
            text => text.map_err(unreadable)?,
        };
        if status.is_success() && is_event_stream(&headers) {
            return stream(events(stream::iter([Ok(text)]), Some(id)));
        }
        if is_denied {
            let fault = refusal(status, &text, is_in_session).fault;
            return Err(Failure { fault, delivery: Delivery::Denied(status.as_u16(), text) });
        }
        let is_ours = |reply: &_| wire::answered(reply).is_some_and(|it| wire::is_same_id(it, &id));
        let reply = match wire::read(text.as_bytes()) {
            Incoming::Message(reply) if status.is_success() && is_ours(&reply) => *reply,
            Incoming::BadReply(_, cause) if status.is_success() => wire::unreadable(id, &cause),
            _ if status.is_success() => {
                wire::unreadable(id, "the body does not answer the request")
            }
            Incoming::Message(reply)
                if is_ours(&reply) && is_own_error(&reply, status, is_in_session) =>
            {
                *reply
            }
            _ => return Err(refusal(status, &text, is_in_session)),
        };
        Ok(StreamableHttpPostResponse::Json(reply, session))
    }
}

impl StreamableHttpClient for Http {
    type Error = Failure;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Error> {
        let request = self.request(Method::POST, session.as_deref(), headers);
        self.post(request, &message, session.is_some()).await.map_err(Error::Client)
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        let request = self.request(Method::DELETE, Some(&session), headers);
        self.0.send(request).await.map(drop).map_err(Error::Client)
    }

    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let request = self.request(Method::GET, session.as_deref(), headers);
        let request = last_event.iter().fold(request, |it, id| it.header("last-event-id", id));
        match self.0.send(request).await.map_err(Error::Client)? {
            Received { body: Body::Live(response), .. } => {
                Ok(events(response.bytes_stream(), None))
            }
            // The SDK asks again after this error, and not after the next.
            Received { status, .. } if matches!(status.as_u16(), 408 | 409 | 429 | 500..) => {
                Err(Error::Client(refusal(status, "", false)))
            }
            _ => Err(Error::ServerDoesNotSupportSse),
        }
    }
}

/// Whether a reply under an error status is the server's answer to the request itself, as a tool's
/// error under a 400 is. Otherwise it is about the way there, and can never be a denial.
fn is_own_error(reply: &ServerJsonRpcMessage, status: StatusCode, is_in_session: bool) -> bool {
    let ServerJsonRpcMessage::Error(reply) = reply else { return false };
    match status.as_u16() {
        400 => !(is_in_session && reply.error.message.to_lowercase().contains("session")),
        404 => !is_in_session,
        401 | 403 | 408 | 429 => false,
        _ => status.is_client_error(),
    }
}

pub fn too_long() -> String {
    format!("a reply is longer than {} MiB", MAX_REPLY >> 20)
}

fn refusal(status: StatusCode, body: &str, is_in_session: bool) -> Failure {
    /// A longer body is left out whole, as a secret that is cut short could not be scrubbed.
    const MAX_QUOTED: usize = 2000;
    let parsed: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
    let said = parsed["error"]["message"].as_str().unwrap_or(body).trim();
    let (code, is_refused) =
        (status.as_u16(), is_in_session && matches!(status.as_u16(), 400 | 404));
    let fault = Fault::failed(match code {
        401 => "HTTP 401: the server wants other credentials".to_owned(),
        404 if is_in_session => "HTTP 404: the session has expired".to_owned(),
        _ if said.is_empty() || said.len() > MAX_QUOTED => format!("HTTP {status}"),
        _ => format!("HTTP {code}: {said}"),
    });
    Failure {
        fault,
        delivery: if is_refused { Delivery::SessionRefused } else { Delivery::Unknown },
    }
}

/// The events of a response, with messages that the SDK can parse. `request` is what they answer.
fn events<B: AsRef<[u8]> + Send + 'static>(
    chunks: impl Stream<Item = reqwest::Result<B>> + Send + 'static,
    request: Option<RequestId>,
) -> Events {
    let since_event = Arc::new(AtomicUsize::new(0));
    let counted = since_event.clone();
    let chunks = chunks.map(move |chunk| {
        let chunk = chunk.map_err(io::Error::other)?;
        match counted.fetch_add(chunk.as_ref().len(), Ordering::Relaxed) {
            ..=MAX_REPLY => Ok(io::Cursor::new(chunk)),
            _ => Err(io::Error::other(too_long())),
        }
    });
    let events = SseStream::from_bytes_stream(chunks).map(move |event| {
        let is_too_long = since_event.swap(0, Ordering::Relaxed) > MAX_REPLY;
        // Only a broken connection is worth resuming: anything else would be sent the same again.
        let (event, incoming) = match event {
            Ok(mut event) => match (event.event.as_deref(), event.data.take()) {
                (None | Some("" | "message"), Some(data)) => (event, wire::read(data.as_bytes())),
                _ => return Ok(event),
            },
            Err(_) if is_too_long => (Sse::default(), Incoming::BadReply(None, too_long())),
            Err(error @ sse_stream::Error::Body(_)) => return Err(error),
            Err(error) => (Sse::default(), Incoming::BadReply(None, error.to_string())),
        };
        let message = match incoming {
            Incoming::Message(message) => Some(*message),
            Incoming::BadReply(id, cause) => {
                request.clone().or(id).map(|id| wire::unreadable(id, &cause))
            }
            // The server waits for an answer that cannot be given, so the call will not end.
            Incoming::BadRequest(_, cause) => {
                request.clone().map(|id| wire::unreadable(id, &cause))
            }
            Incoming::Stray => None,
        };
        Ok(Sse { data: message.and_then(|it| serde_json::to_string(&it).ok()), ..event })
    });
    events.boxed()
}
