//! One HTTP/1.1 connection. `ureq_proto` speaks the protocol, and this moves its bytes: a small
//! request goes out in one packet, and its reply comes back in one read.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::{Duration, Instant};

use http::header::TRANSFER_ENCODING;
use http::{Method, Request, Uri, Version, response};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ureq_proto::BodyMode;
use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{
    Await100Result, Call, RecvBodyResult, RecvResponseResult, SendRequestResult,
};

use super::network::{Network, Proxy, Socket, Unreachable};
use crate::transport::MAX_REPLY;

/// Of each buffer, and so the most that a head may have.
const BUFFER_SIZE: usize = 128 << 10;
/// Below the shortest usual keep-alive, gunicorn's two seconds: a request that meets a closing
/// connection is lost, since it cannot be sent again.
const MAX_IDLE_AGE: Duration = Duration::from_millis(1500);

pub struct Connection {
    socket: Socket,
    /// The proxy that passes each request on, where there is no tunnel, and the server's origin.
    relay: Option<(Proxy, String)>,
    input: Vec<u8>,
    /// The part of `input` that has come and is not yet used.
    unread: Range<usize>,
    /// For a request on its way out, and for a reply's body as it is decoded.
    output: Vec<u8>,
    /// The one that the socket has for reading.
    timeout: Duration,
    /// When its last exchange ended, if it can take another.
    idle_since: Option<Instant>,
}

/// Why an exchange gave no reply.
pub enum Lost {
    Io(io::Error),
    Timeout,
    TooLong,
    Protocol(String),
}

impl From<io::Error> for Lost {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Self::Timeout,
            _ => Self::Io(error),
        }
    }
}

impl From<ureq_proto::Error> for Lost {
    fn from(error: ureq_proto::Error) -> Self {
        Self::Protocol(error.to_string())
    }
}

fn disconnected() -> Lost {
    Lost::Io(io::Error::new(ErrorKind::UnexpectedEof, "peer disconnected"))
}

impl Connection {
    pub fn open(network: &Network, to: &Uri, timeout: Duration) -> Result<Self, Unreachable> {
        let socket = network.open(to, timeout)?;
        let server = to.authority().map_or("", |server| server.as_str());
        let relay = network.proxy.clone().filter(|_| matches!(socket, Socket::Plain(_)));
        let relay = relay.map(|proxy| (proxy, format!("http://{server}")));
        let (input, output) = (vec![0; BUFFER_SIZE], vec![0; BUFFER_SIZE]);
        Ok(Self { socket, relay, input, unread: 0..0, output, timeout, idle_since: None })
    }

    pub fn is_idle(&self) -> bool {
        self.idle_since.is_some()
    }

    /// Anything to read on an idle connection is its end, or no answer to the next request.
    pub fn is_usable(&self, now: Instant) -> bool {
        let mut socket = [PollFd::new(self.socket.tcp(), PollFlags::IN)];
        self.idle_since.is_some_and(|since| now - since < MAX_IDLE_AGE)
            && poll(&mut socket, Some(&Timespec::default())) == Ok(0)
    }

    pub fn exchange(
        &mut self,
        request: Request<()>,
        body: &[u8],
        deadline: Instant,
    ) -> Result<(response::Parts, Vec<u8>), Lost> {
        self.idle_since = None;
        let is_head = request.method() == Method::HEAD;
        let mut call = self.send(request, body)?;
        let mut needs_input = self.unread.is_empty();
        let head = loop {
            if needs_input && !self.receive(deadline)? {
                return Err(disconnected());
            }
            let (used, head) = call.try_response(&self.input[self.unread.clone()], false)?;
            self.unread.start += used;
            match head {
                Some(head) => break head.into_parts().0,
                None => needs_input = used == 0,
            }
        };
        if head.version == Version::HTTP_10 && head.headers.contains_key(TRANSFER_ENCODING) {
            return Err(Lost::Protocol("an HTTP/1.0 reply has a `transfer-encoding`".into()));
        }
        let mut bytes = Vec::new();
        let must_close = match call.proceed().ok_or_else(disconnected)? {
            RecvResponseResult::RecvBody(call) => self.read_body(call, &mut bytes, deadline)?,
            RecvResponseResult::Redirect(call) => call.must_close_connection(),
            RecvResponseResult::Cleanup(call) => call.must_close_connection(),
        };
        let has_body = !is_head && ![204, 304].contains(&head.status.as_u16());
        if has_body && !self.input[self.unread.clone()].trim_ascii().is_empty() {
            return Err(Lost::Protocol("the reply is longer than it says".into()));
        }
        self.idle_since = (!must_close && self.unread.is_empty()).then(Instant::now);
        Ok((head, bytes))
    }

    fn send(&mut self, request: Request<()>, mut body: &[u8]) -> Result<Call<RecvResponse>, Lost> {
        let (mut call, mut packet) = (Call::new(request)?, Vec::new());
        call.allow_non_standard_methods(true);
        let mut call = call.proceed();
        while !call.can_proceed() {
            let length = call.write(&mut self.output)?;
            packet.reserve(length + body.len());
            packet.extend_from_slice(&self.output[..length]);
        }
        self.relay.iter().for_each(|(proxy, origin)| proxy.address_request(&mut packet, origin));
        let next = match call.proceed()?.ok_or_else(disconnected)? {
            SendRequestResult::Await100(call) => call.proceed()?,
            SendRequestResult::SendBody(call) => Await100Result::SendBody(call),
            SendRequestResult::RecvResponse(call) => Await100Result::RecvResponse(call),
        };
        let call = match next {
            Await100Result::RecvResponse(call) => call,
            Await100Result::SendBody(mut call) => {
                while !call.can_proceed() {
                    let (used, length) = call.write(body, &mut self.output)?;
                    if length == 0 && !call.can_proceed() {
                        return Err(Lost::Protocol(
                            "the body is shorter than its `content-length`".into(),
                        ));
                    }
                    packet.extend_from_slice(&self.output[..length]);
                    body = &body[used..];
                }
                call.proceed().ok_or_else(disconnected)?
            }
        };
        if !body.is_empty() {
            return Err(Lost::Protocol("the body is longer than its `content-length`".into()));
        }
        self.socket.write_all(&packet)?;
        Ok(call)
    }

    /// Says whether the connection must then be closed.
    fn read_body(
        &mut self,
        mut call: Call<RecvBody>,
        body: &mut Vec<u8>,
        deadline: Instant,
    ) -> Result<bool, Lost> {
        let ends_at_close = call.body_mode() == BodyMode::CloseDelimited;
        while ends_at_close || !call.can_proceed() {
            let (used, length) = call.read(&self.input[self.unread.clone()], &mut self.output)?;
            self.unread.start += used;
            body.extend_from_slice(&self.output[..length]);
            if body.len() > MAX_REPLY {
                return Err(Lost::TooLong);
            }
            if used > 0 {
                continue;
            }
            let is_open = match self.receive(deadline) {
                // Many servers end TLS without saying so. A reset, though, may have cut the body short.
                Err(Lost::Io(error)) if error.kind() == ErrorKind::UnexpectedEof => false,
                received => received?,
            };
            if !is_open {
                // Some servers close right after the last chunk, without the lines that end it.
                return (ends_at_close || call.is_ended_chunked())
                    .then_some(true)
                    .ok_or_else(disconnected);
            }
        }
        Ok(match call.proceed().ok_or_else(disconnected)? {
            RecvBodyResult::Redirect(call) => call.must_close_connection(),
            RecvBodyResult::Cleanup(call) => call.must_close_connection(),
        })
    }

    /// Waits for more input, and says whether any came before the connection's end.
    fn receive(&mut self, deadline: Instant) -> Result<bool, Lost> {
        self.input.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        if self.unread.end == BUFFER_SIZE {
            return Err(Lost::Protocol("the reply's head is too long".into()));
        }
        let left = deadline.checked_duration_since(Instant::now()).filter(|it| !it.is_zero());
        // In whole hundredths of a second, so that the socket mostly has the timeout already.
        let hundredths = left.ok_or(Lost::Timeout)?.as_nanos().div_ceil(10_000_000);
        let timeout = Duration::from_millis((hundredths * 10).try_into().unwrap_or(u64::MAX));
        if std::mem::replace(&mut self.timeout, timeout) != timeout {
            self.socket.tcp().set_read_timeout(Some(timeout))?;
        }
        loop {
            match self.socket.read(&mut self.input[self.unread.end..]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
                Ok(length) => {
                    self.unread.end += length;
                    return Ok(length > 0);
                }
            }
        }
    }
}
