//! The proxy's own stdin and stdout, on which every request gets an answer.
//!
//! The SDK's transport drops a line that it cannot parse, and rounds a number that does not fit.

use std::io::{self, BufRead, Write};
use std::sync::mpsc;
use std::thread;

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ErrorData, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::base::{json, json_scan, large_thread};
use crate::transport::MAX_REPLY;

/// The key in a result's `_meta` for JSON text that goes out as its `structuredContent`.
pub const VERBATIM: &str = "evalctl/verbatim";

/// A line to write, and who waits to hear that it was.
type Outgoing = (String, oneshot::Sender<io::Result<()>>);

pub struct Stdio {
    incoming: tokio::sync::mpsc::Receiver<ClientJsonRpcMessage>,
    outgoing: mpsc::Sender<Outgoing>,
}

impl Stdio {
    pub fn start() -> io::Result<Self> {
        let (outgoing, lines) = mpsc::channel::<Outgoing>();
        thread::Builder::new().spawn(move || {
            for (line, written) in lines {
                let mut stdout = io::stdout().lock();
                drop(written.send(writeln!(stdout, "{line}").and_then(|()| stdout.flush())));
            }
        })?;
        let ((messages, incoming), refusals) = (tokio::sync::mpsc::channel(1), outgoing.clone());
        large_thread().spawn(move || {
            let mut last_refusal = None;
            while let Some(line) = read_line(&mut io::stdin().lock()) {
                match line.interpret() {
                    Ok(Some(message)) => drop(messages.blocking_send(message)),
                    Ok(None) => {}
                    Err(refusal) => last_refusal = Some(write(&refusals, refusal)),
                }
            }
            // The proxy ends once `messages` is dropped.
            drop(last_refusal.map(oneshot::Receiver::blocking_recv));
        })?;
        Ok(Self { incoming, outgoing })
    }
}

fn write(outgoing: &mpsc::Sender<Outgoing>, line: String) -> oneshot::Receiver<io::Result<()>> {
    let (written, heard) = oneshot::channel();
    // If the writer has gone, `written` is dropped, and so the wait for it ends.
    drop(outgoing.send((line, written)));
    heard
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let written = write(&self.outgoing, serialize(json!(message)));
        async { written.await.map_err(io::Error::other)? }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn serialize(mut message: Value) -> String {
    let meta = message.pointer_mut("/result/_meta").and_then(Value::as_object_mut);
    let Some(Value::String(verbatim)) = meta.and_then(|meta| meta.remove(VERBATIM)) else {
        return message.to_string();
    };
    let placeholder = json!(format!("{:032x}", fastrand::u128(..)));
    message["result"]["structuredContent"] = placeholder.clone();
    // In JSON, a line break can only be white space.
    message.to_string().replacen(&placeholder.to_string(), &verbatim.replace(['\n', '\r'], " "), 1)
}

/// A line from the client. Of one that is too long, only the start and the end are kept.
#[derive(Default)]
struct Line {
    start: Vec<u8>,
    end: Vec<u8>,
}

/// `None` at the end of the input.
fn read_line(input: &mut impl BufRead) -> Option<Line> {
    const END_KEPT: usize = 1 << 10;
    let mut line = Line::default();
    io::Read::take(&mut *input, MAX_REPLY as u64).read_until(b'\n', &mut line.start).ok()?;
    let mut is_whole = line.start.len() < MAX_REPLY || line.start.ends_with(b"\n");
    while !is_whole {
        line.end.drain(..line.end.len().saturating_sub(END_KEPT));
        let read = io::Read::take(&mut *input, 1 << 20).read_until(b'\n', &mut line.end).ok()?;
        is_whole = read == 0 || line.end.ends_with(b"\n");
    }
    (!line.start.is_empty()).then_some(line)
}

impl Line {
    /// The message for the SDK, if there is one, or the error to send back.
    fn interpret(&self) -> Result<Option<ClientJsonRpcMessage>, String> {
        let text = String::from_utf8_lossy(&self.start);
        let text = text.trim_start_matches('\u{feff}').trim();
        let id = json_scan::member(text, "id");
        let has = |key| json_scan::member(text, key).is_some();
        if !self.end.is_empty() {
            let cause = format!("the request is longer than {} MiB", MAX_REPLY >> 20);
            let last_id = self.id_at_end();
            return Err(refusal(id.or(last_id.as_deref()), ErrorCode::INVALID_REQUEST, &cause));
        }
        if text.starts_with('[') {
            let refuse = |id| refusal(id, ErrorCode::INVALID_REQUEST, "batches are not supported");
            let ids = json_scan::items(text).into_iter().map(|it| json_scan::member(it, "id"));
            let refusals: Vec<_> = ids.filter(Option::is_some).map(refuse).collect();
            let all = format!("[{}]", refusals.join(","));
            return Err(if refusals.is_empty() { refuse(None) } else { all });
        }
        match self.parse(text) {
            // The SDK takes a request for a notification if it cannot hold its id.
            Ok(ClientJsonRpcMessage::Notification(_)) if id.is_some() => {
                Err(refusal(id, ErrorCode::INVALID_REQUEST, "`id` must be a string or an integer"))
            }
            Ok(message) => Ok(Some(message)),
            Err(_) if text.is_empty() => Ok(None),
            // A notification gets no answer, if it is whole enough to be sure that it is one.
            Err(_) if has("method") && id.is_none() && is_json(text) => Ok(None),
            // The answer to a question that cannot be read is no yes.
            Err((code, cause)) if !has("method") && (has("result") || has("error")) => {
                let id = id.and_then(|id| serde_json::from_str(id).ok());
                let error = ErrorData::new(code, cause, None);
                Ok(id.map(|id| ClientJsonRpcMessage::error(error, Some(id))))
            }
            Err((code, cause)) => Err(refusal(id, code, &cause)),
        }
    }

    fn parse(&self, text: &str) -> Result<ClientJsonRpcMessage, (ErrorCode, String)> {
        if str::from_utf8(&self.start).is_err() {
            return Err((ErrorCode::PARSE_ERROR, "the request is not UTF-8".into()));
        }
        let params = json_scan::member(text, "params").unwrap_or_default();
        let message: Value = serde_json::from_str(text).map_err(|error| {
            let cause = match json_scan::replace_lone_surrogates(text) == text {
                true => json::explain(&error).to_string(),
                false => "a string holds half of a surrogate pair".to_owned(),
            };
            (ErrorCode::PARSE_ERROR, cause)
        })?;
        if json_scan::inexact_numbers(params).next().is_some() {
            let cause = "a number has too many digits to be checked and passed on exactly";
            return Err((ErrorCode::INVALID_PARAMS, cause.into()));
        }
        serde_json::from_value(message)
            .map_err(|_| (ErrorCode::INVALID_REQUEST, "it is not a JSON-RPC 2.0 request".into()))
    }

    /// Some clients write `id` after `params`.
    fn id_at_end(&self) -> Option<String> {
        let end = String::from_utf8_lossy(&self.end);
        let last_keys = format!("{{{}", &end[end.rfind("\"id\"")?..]);
        json_scan::member(&last_keys, "id").filter(|_| is_json(&last_keys)).map(str::to_owned)
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// `id` is as the client wrote it, so that the client knows it again.
fn refusal(id: Option<&str>, code: ErrorCode, cause: &str) -> String {
    let id = id.filter(|id| is_json(id) && !id.starts_with(['{', '['])).unwrap_or("null");
    let error = json!({"code": code.0, "message": format!("nothing was sent: {cause}")});
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
}
