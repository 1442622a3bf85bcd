//! Brings requests to the served guard one at a time, so that no two can pass the same check.

use std::io::{BufRead, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel, sync_channel};

use serde_json::{Value, json};

use super::handler::Handler;
use crate::base::text::os_cause;
use crate::base::{Cancel, Diagnostic, Digest, HEARTBEAT, Result};
use crate::transport::MAX_REPLY;
use crate::transport::http::{Inbound, Outbound, Responder, Server};

/// `None` once there are no more, or on an interrupt.
fn next<T>(requests: &Receiver<T>, cancel: &Cancel) -> Option<T> {
    while !cancel.is_requested() {
        match requests.recv_timeout(HEARTBEAT) {
            Err(RecvTimeoutError::Timeout) => {}
            received => return received.ok(),
        }
    }
    None
}

pub fn on_stdio(mut handler: Handler, cancel: &Cancel) -> Result<()> {
    let (sender, lines) = sync_channel(0);
    std::thread::spawn(move || {
        let mut stdin = std::io::stdin().lock();
        loop {
            let mut line = Vec::new();
            let read = (&mut stdin).take(MAX_REPLY as u64).read_until(b'\n', &mut line);
            // The start of a line that is too long is no JSON, and so gets an error.
            let is_cut = line.len() == MAX_REPLY && !line.ends_with(b"\n");
            if !matches!(read, Ok(1..))
                || (is_cut && stdin.skip_until(b'\n').is_err())
                || sender.send(line).is_err()
            {
                return;
            }
        }
    });
    while let Some(line) = next(&lines, cancel) {
        if !line.trim_ascii().is_empty() {
            let written = writeln!(std::io::stdout().lock(), "{}", handler.answer(&line));
            written.map_err(|error| diagnostic!("cannot answer: {}", os_cause(&error)))?;
        }
    }
    Ok(())
}

pub fn on_http(
    mut handler: Handler,
    address: SocketAddr,
    token: Option<String>,
    cancel: &Cancel,
    announce: impl FnOnce(SocketAddr),
) -> Result<()> {
    let (sender, requests) = channel::<(Inbound, Responder)>();
    let hand_on = move |inbound, responder| drop(sender.send((inbound, responder)));
    let server = Server::start(address, Arc::new(hand_on), cancel)
        .map_err(|fault| Diagnostic::new(fault.message))?;
    announce(server.address);
    while let Some((inbound, responder)) = next(&requests, cancel) {
        let (status, reply): (u16, Value) = match refusal(&inbound, token.as_deref()) {
            Some((status, why)) => (status, json!({"error": why})),
            None => {
                let reply = handler.answer(&inbound.body);
                (if reply.get("error").is_some() { 400 } else { 200 }, reply)
            }
        };
        let body = reply.to_string().into();
        // A client that has gone gets no answer, and its call stays counted.
        drop(responder.send(Outbound { status, media_type: "application/json", body }));
    }
    Ok(())
}

/// A web page can send requests to loopback too, and must not spend or grant anything.
fn refusal(inbound: &Inbound, token: Option<&str>) -> Option<(u16, &'static str)> {
    let header = |name| inbound.headers.get(name).and_then(|value| value.to_str().ok());
    let host = header("host").and_then(|host| url::Url::parse(&format!("http://{host}")).ok());
    let is_local = |host: &str| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    if inbound.headers.contains_key("origin")
        || !host.is_some_and(|url| url.host_str().is_some_and(is_local))
    {
        return Some((403, "only a program on this machine may ask"));
    }
    // Hashes are compared, so that the time it takes tells nothing of the token.
    let shown =
        header("authorization").and_then(|it| it.strip_prefix("Bearer ")).unwrap_or_default();
    let is_wrong = |token: &&str| Digest::of(token.as_bytes()) != Digest::of(shown.as_bytes());
    token.filter(is_wrong).map(|_| (401, "the bearer token is missing or wrong"))
}
