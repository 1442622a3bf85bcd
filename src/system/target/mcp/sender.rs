//! One HTTP request to an MCP server, with its principal's headers, cookies and login.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};
use reqwest::{Method, Request, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::http::{Delivery, Failure, too_long};
use super::server::Endpoint;
use crate::base::large_thread;
use crate::system::target::http::{Continuity, Exchange, Unanswered};
use crate::transport::http::{HttpRequest, Response};
use crate::transport::{Fault, MAX_REPLY, root_cause};

/// It goes to the endpoint alone, and repeats only a request whose login had expired.
#[derive(Clone)]
pub struct Sender {
    client: reqwest::Client,
    pub endpoint: Arc<Endpoint>,
    principal: Value,
    pub calls: Arc<CallsInFlight>,
}

/// What a client shares with its sender, as the SDK stands between them.
#[derive(Default)]
pub struct CallsInFlight {
    /// They are being made together, so one that was sent again would no longer race the others.
    pub are_racing: AtomicBool,
    /// The text of the headers that came with their answers.
    pub headers: Mutex<String>,
}

pub struct Received {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
}

pub enum Body {
    Whole(Vec<u8>),
    /// Events, which are read as they come.
    Live(reqwest::Response),
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("text/event-stream"))
}

async fn receive(client: reqwest::Client, request: Request) -> Result<Received, Failure> {
    let is_listening = request.method() == Method::GET;
    let mut response = client.execute(request).await?;
    let (status, headers) = (response.status(), response.headers().clone());
    let is_packed = headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
    if status.is_success() && is_event_stream(&headers) && (is_listening || !is_packed) {
        let body = if is_packed { Body::Whole(Vec::new()) } else { Body::Live(response) };
        return Ok(Received { status, headers, body });
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_REPLY {
            return Err(Fault::bad_reply(too_long()).into());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Received { status, headers, body: Body::Whole(body) })
}

fn ended() -> Failure {
    Fault::crash("the connection has ended").into()
}

impl Sender {
    pub fn new(endpoint: &Arc<Endpoint>, principal: &Value) -> Result<Self, Fault> {
        let network = endpoint.service.network(principal);
        let unfit = |error: reqwest::Error| Fault::crash(root_cause(&error));
        let tls = network.trust.client().map_err(|error| Fault::crash(error.message()))?;
        let mut client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            // If the server closed a kept connection just as a call went out, its outcome is unknown.
            .pool_max_idle_per_host(0);
        if let Some(proxy) = &network.proxy {
            client = client.proxy(reqwest::Proxy::all(proxy.url.clone()).map_err(unfit)?);
        }
        Ok(Self {
            client: client.build().map_err(unfit)?,
            endpoint: endpoint.clone(),
            principal: principal.clone(),
            calls: Arc::default(),
        })
    }

    pub fn request(&self, method: Method) -> RequestBuilder {
        self.client.request(method, self.endpoint.url.clone())
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Received, Failure> {
        let (sender, request, tasks) = (self.clone(), request.build()?, Handle::current());
        let (done, received) = oneshot::channel();
        // A login blocks, and the runtime has one thread for all its tasks.
        let thread =
            large_thread().spawn(move || drop(done.send(sender.exchange(&request, &tasks))));
        thread.map_err(|error| Fault::crash(root_cause(&error)))?;
        received.await.unwrap_or_else(|_| Err(ended()))
    }

    fn exchange(&self, request: &Request, tasks: &Handle) -> Result<Received, Failure> {
        let last = RefCell::new(Err(ended()));
        let send = |signed: &HttpRequest| {
            let mut request = request.try_clone().ok_or_else(ended)?;
            let own = std::mem::replace(request.headers_mut(), signed.headers.clone());
            request.headers_mut().extend(own);
            let ((done, received), client) = (mpsc::channel(), self.client.clone());
            tasks.spawn(async move { done.send(receive(client, request).await).is_ok() });
            received.recv().unwrap_or_else(|_| Err(ended()))
        };
        let exchanged = self.endpoint.service.exchange(Exchange {
            principal: &self.principal,
            values: json!({"principal": self.principal}),
            build: &|_, headers| {
                let method = request.method().clone();
                Ok(HttpRequest { method, path: String::new(), headers, body: None })
            },
            send: &|_, signed| {
                *last.borrow_mut() = send(signed);
                match &*last.borrow() {
                    Ok(Received { status, headers, body }) => {
                        let bytes = if let Body::Whole(bytes) = body { &bytes[..] } else { &[] };
                        Ok(Response::read(status.as_u16(), headers.clone(), bytes))
                    }
                    Err(failure) => Err(failure.fault.clone()),
                }
            },
            may_repeat: !self.calls.are_racing.load(Ordering::Relaxed),
            // The MCP session outlasts a login, and its end is noticed.
            trial: &Continuity::default(),
        });
        match exchanged {
            Err(Unanswered::Unsent(fault)) => Err(Failure { fault, delivery: Delivery::Unsent }),
            _ => last.into_inner(),
        }
    }
}
