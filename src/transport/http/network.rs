//! The way to a server: straight or through a named proxy, and in the clear or over TLS.

use std::io::{BufRead, BufReader, Error, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Uri;
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use url::Url;

use crate::base::text::{clip, os_cause};
use crate::base::{Diagnostic, Result};
use crate::transport::Trust;

/// The most that a proxy may say before its tunnel opens.
const MAX_PROXY_HEAD: u64 = 16 << 10;

#[derive(Debug, Clone, Default)]
pub struct Network {
    pub trust: Trust,
    pub proxy: Option<Proxy>,
}

/// An HTTP proxy, which looks up the server's name itself.
#[derive(Debug, Clone)]
pub struct Proxy {
    pub url: Url,
    host: String,
    port: u16,
    /// A whole header line, or nothing.
    authorization: String,
}

impl FromStr for Proxy {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self> {
        let url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && url.path() == "/");
        let url = url.ok_or_else(|| {
            diagnostic!("this is not the address of an HTTP proxy")
                .help("write it like `http://proxy.example.com:3128`, also for an https server, and percent-encode a password")
        })?;
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encoded = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
        let authorization = match &*login {
            ":" => String::new(),
            _ => format!("Proxy-Authorization: Basic {encoded}\r\n"),
        };
        let (host, port) = (url.host_str().unwrap_or_default().into(), url.port().unwrap_or(80));
        Ok(Self { url, host, port, authorization })
    }
}

impl Proxy {
    /// Makes a request's head into one that asks the proxy to pass it on to `origin`.
    pub(super) fn address_request(&self, request: &mut Vec<u8>, origin: &str) {
        let after = |byte| memchr::memchr(byte, request).map_or(0, |at| at + 1);
        let (path, headers) = (after(b' '), after(b'\n'));
        request.splice(headers..headers, self.authorization.bytes());
        request.splice(path..path, origin.bytes());
    }

    fn open_tunnel(&self, mut stream: &TcpStream, host: &str, port: u16) -> Result<(), Error> {
        let (server, login) = (format!("{host}:{port}"), &self.authorization);
        let request = format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n{login}\r\n");
        stream.write_all(request.as_bytes())?;
        // The client speaks first in TLS, so nothing follows the head.
        let mut lines = BufReader::new(stream.take(MAX_PROXY_HEAD)).lines();
        let first = lines.next().transpose()?.unwrap_or_default();
        let status = first.split_once(' ').map_or("nothing", |(_, status)| status);
        if !status.starts_with('2') {
            return Err(Error::other(format!("it answered {}", clip(status, 80))));
        }
        lines.find(|line| !line.as_ref().is_ok_and(|line| !line.is_empty())).transpose().map(drop)
    }
}

#[derive(Debug)]
pub(super) enum Socket {
    Plain(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

impl Socket {
    pub fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => &stream.sock,
        }
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        match self {
            Self::Plain(stream) => stream.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> Result<(), Error> {
        match self {
            Self::Plain(stream) => stream.write_all(bytes),
            Self::Tls(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
        }
    }

    pub fn close(self) {
        if let Self::Tls(mut stream) = self {
            stream.conn.send_close_notify();
            // The server may have gone first.
            let _ = stream.flush();
        }
    }
}

/// Why no connection came about, so that nothing was sent.
#[derive(Debug)]
pub(super) struct Unreachable {
    /// As in "cannot connect to" the server.
    pub step: &'static str,
    pub cause: String,
}

fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

fn connect(host: &str, port: u16, timeout: Duration) -> Result<TcpStream, Error> {
    let mut stream = Err(Error::other("the name has no address"));
    for socket in (bare(host), port).to_socket_addrs()? {
        stream = stream.or_else(|_| TcpStream::connect_timeout(&socket, timeout));
    }
    let stream = stream?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(stream)
}

impl Network {
    pub(super) fn open(&self, server: &Uri, timeout: Duration) -> Result<Socket, Unreachable> {
        let failed = |step| move |error: Error| Unreachable { step, cause: explain(&error) };
        let is_secure = server.scheme_str() == Some("https");
        let host = server.host().unwrap_or_default();
        let port = server.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let mut stream = match &self.proxy {
            Some(proxy) => connect(&proxy.host, proxy.port, timeout)
                .map_err(failed("connect to the proxy for"))?,
            None => connect(host, port, timeout).map_err(failed("connect to"))?,
        };
        if !is_secure {
            return Ok(Socket::Plain(stream));
        }
        if let Some(proxy) = &self.proxy {
            proxy.open_tunnel(&stream, host, port).map_err(failed("get through the proxy to"))?;
        }
        let mut shake_hands = || {
            let config = self.trust.client().map_err(Error::other)?;
            let name = ServerName::try_from(bare(host).to_owned()).map_err(Error::other)?;
            let mut tls = ClientConnection::new(Arc::new(config), name).map_err(Error::other)?;
            tls.complete_io(&mut stream).map(|_| tls)
        };
        let tls = shake_hands().map_err(failed("start TLS with"))?;
        Ok(Socket::Tls(Box::new(StreamOwned::new(tls, stream))))
    }
}

/// The cause, with the usual remedy if it lies in a certificate.
pub fn explain(error: &Error) -> String {
    const UNTRUSTED: &str = "name the authority's certificate, or the server's own, in `ca`";
    const UNWELCOME: &str = "the server wants a `client_cert` that it trusts";
    const REMEDIES: [(&str, &str); 6] = [
        ("UnknownIssuer", UNTRUSTED),
        ("CaUsedAsEndEntity", UNTRUSTED),
        ("UnsupportedCertVersion", "the server's certificate needs a `subjectAltName`"),
        ("CertificateRequired", UNWELCOME),
        ("UnknownCA", UNWELCOME),
        ("BadCertificate", UNWELCOME),
    ];
    let cause = os_cause(error).replace("Other(OtherError(", "").replace("))", "");
    match REMEDIES.iter().find(|(sign, _)| cause.contains(sign)) {
        Some((_, remedy)) => format!("{cause}; {remedy}"),
        None if error.kind() == ErrorKind::WouldBlock => "no answer came in time".into(),
        None => cause,
    }
}
