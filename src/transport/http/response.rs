//! What a server answered.

use std::borrow::Cow;

use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, DATE, SERVER};
use serde_json::Value;

use super::events::{Event, Stream};
use super::{HeaderMap, HeaderName, HeaderValue, body, chat_stream};

static PLAIN_HEADERS: [HeaderName; 5] = [CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, DATE, SERVER];

pub struct Response {
    pub status: u16,
    headers: HeaderMap,
    /// The JSON that it holds, or else its text; null if it is empty.
    pub body: Value,
    /// Why the body could not be read, and so is null.
    unreadable: Option<String>,
    stream: Option<Stream>,
}

impl Response {
    pub fn read(status: u16, headers: HeaderMap, bytes: &[u8]) -> Self {
        let read = body::read(&headers, bytes);
        let unreadable = read.as_ref().err().cloned();
        let (body, stream) = read.unwrap_or_default();
        Self { status, headers, body, unreadable, stream }
    }

    /// Why the body does not show all that was said. A caller may parse a stream by itself.
    pub fn unread(&self, parses_streams: bool) -> Option<String> {
        let stream = self.stream.as_ref().filter(|_| !parses_streams);
        let cause = self.unreadable.as_ref().or_else(|| stream?.events.as_ref().err())?;
        Some(format!("the HTTP {} reply cannot be read whole: {cause}", self.status))
    }

    /// `None` unless it is a stream that can be read.
    pub fn events(&self) -> Option<&[Event]> {
        self.stream.as_ref()?.events.as_deref().ok()
    }

    /// The body. A stream's raw text is followed by each run of text that its events split up or
    /// escaped, so that a search of it finds any word.
    pub fn searchable_body(&self) -> Cow<'_, Value> {
        let (Some(events), Value::String(raw)) = (self.events(), &self.body) else {
            return Cow::Borrowed(&self.body);
        };
        let mut whole = raw.clone();
        for run in chat_stream::text(events).into_iter().chain(Stream::rejoined(events)) {
            if !whole.contains(&run) {
                whole = format!("{whole}\n{run}");
            }
        }
        Cow::Owned(whole.into())
    }

    /// A chatbot's reply, if this is a stream of a usual shape.
    pub fn streamed_text(&self) -> Option<String> {
        chat_stream::text(self.events()?)
    }

    /// Whether it is a chatbot's stream, and has no text.
    pub fn is_a_silent_stream(&self) -> bool {
        let mut events = self.events().into_iter().flatten();
        let is_a_models = || events.any(|it| chat_stream::reason_for_ending(&it.data).is_some());
        self.streamed_text().map_or_else(is_a_models, |text| text.trim().is_empty())
    }

    /// How a stream shows that it broke off.
    pub fn broken_off(&self) -> Option<String> {
        let (events, has_end_marker) = (self.events()?, self.stream.as_ref()?.has_end_marker);
        let error = chat_stream::error(events).map(|it| format!("the stream has an error: {it}"));
        let is_cut = !has_end_marker && chat_stream::lacks_its_end(events);
        error.or_else(|| is_cut.then(|| "the stream stops before its last event".into()))
    }

    pub fn ran_out_of_tokens(&self) -> bool {
        let events = self.events().into_iter().flatten().map(|event| &event.data);
        events.chain([&self.body]).any(chat_stream::ran_out_of_tokens)
    }

    /// How a stream shows that more could have come.
    pub fn unfinished_stream(&self) -> Option<&'static str> {
        chat_stream::unfinished(self.events()?, self.stream.as_ref()?.has_end_marker)
    }

    /// How it shows that a model had not come to its last word.
    pub fn unfinished_completion(&self) -> Option<String> {
        let events = self.events().into_iter().flatten().map(|event| &event.data);
        let reason = events.chain([&self.body]).rev().find_map(chat_stream::reason_for_ending);
        match reason.filter(|reason| !chat_stream::is_final(reason)) {
            _ if self.ran_out_of_tokens() => Some("the model ran out of tokens".into()),
            Some(reason) => Some(format!("the model stopped for the reason `{reason}`")),
            None => chat_stream::lacks_its_end(self.events()?)
                .then(|| "the stream gives no reason for its end".into()),
        }
    }

    /// The sort or the text of an event which says that a step failed, such as a tool's.
    pub fn failed_step(&self) -> Option<&str> {
        chat_stream::failed_step(self.events()?)
    }

    pub fn is_a_page(&self) -> bool {
        let is_html = self.header("content-type").is_some_and(|kind| kind.contains("html"));
        is_html && self.events().is_none()
    }

    pub fn header_text(&self) -> String {
        header_text(&self.headers)
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Where it redirects to.
    pub fn redirect(&self) -> Option<&str> {
        self.header("location").filter(|_| (300..400).contains(&self.status))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.each_header(name).last()
    }

    pub fn each_header(&self, name: &str) -> impl Iterator<Item = &str> {
        self.headers.get_all(name).iter().filter_map(|it| str::from_utf8(it.as_bytes()).ok())
    }

    /// Those that could say anything of the data.
    pub fn own_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let own = self.headers.iter().filter(|(name, _)| !PLAIN_HEADERS.contains(name));
        own.filter_map(|(name, it)| Some((name.as_str(), str::from_utf8(it.as_bytes()).ok()?)))
    }

    /// By lowercase name.
    pub fn headers(&self) -> Value {
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        self.headers.iter().map(|(name, value)| (name.as_str(), text(value))).collect()
    }

    /// The body's own words, from where APIs usually put them.
    pub fn message(&self) -> Option<&str> {
        let body = &self.body;
        let [hint, message, detail, error, title] =
            ["hint", "message", "detail", "error", "title"].map(|key| &body[key]);
        let places = [hint, &error["message"], message, detail, error, title, body];
        places.into_iter().find_map(Value::as_str).map(str::trim)
    }
}

/// A line for each header that could hold a user's data.
pub fn header_text(headers: &HeaderMap) -> String {
    let mut text = String::new();
    for (_, value) in headers.iter().filter(|(name, _)| !PLAIN_HEADERS.contains(name)) {
        text.extend([&String::from_utf8_lossy(value.as_bytes()), "\n"]);
    }
    text
}
