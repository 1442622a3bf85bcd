//! A streamed reply as a list of events: server-sent ones, lines of JSON, or the AI SDK's `0:"…"`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use serde::Serialize;
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use crate::base::json;

/// What OpenAI and its imitators send last. It is no event.
const END_MARKER: &str = "[DONE]";
/// The keys that tell apart texts which are streamed side by side, as a model's choices are.
const LANES: [&str; 4] = ["index", "id", "run_id", "messageId"];

#[derive(Debug, Clone, Serialize)]
pub struct Event {
    /// Its name, which is `message` if it has none.
    pub event: String,
    pub data: Value,
    pub id: Option<String>,
    /// Its data before that was parsed.
    #[serde(skip)]
    pub raw: String,
}

#[derive(Debug, Clone)]
pub struct Stream {
    /// Or why some of the text is in none of them.
    pub events: Result<Vec<Event>, String>,
    pub has_end_marker: bool,
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\r', '\n', '\u{1e}']).filter(|line| !line.trim().is_empty())
}

fn is_field(line: &str) -> bool {
    ["", "data", "event", "id", "retry"].contains(&line.split(':').next().unwrap_or(line))
}

/// A line of the AI SDK's data stream, as its code and its JSON.
fn coded(line: &str) -> Option<(&str, &str)> {
    line.split_once(':').filter(|(code, data)| code.len() == 1 && data.starts_with(['"', '{', '[']))
}

impl Stream {
    /// `None` if the text is no stream, by its media type or its looks. `is_json` says that the
    /// whole of it parses.
    pub(super) fn read(text: &str, media_type: &str, is_json: bool) -> Option<Self> {
        let says = |words: &[&str]| words.iter().any(|word| media_type.contains(word));
        let is_json_lines = media_type != "application/json"
            && says(&["ndjson", "jsonl", "json-seq", "stream+json", "json-stream"]);
        if is_json {
            return is_json_lines.then(|| Self::of_lines([("message", text)].into_iter()));
        }
        let is_object = |line: &str| line.starts_with('{') && json::parse::<Value>(line).is_ok();
        let is_coded = |line| coded(line).is_some_and(|it| json::parse::<Value>(it.1).is_ok());
        let has_data = |line: &str| line.starts_with("data:");
        let looks_like_events = lines(text).take(2).all(is_field) && lines(text).any(has_data);
        if looks_like_events || (says(&["event-stream"]) && lines(text).any(is_field)) {
            Some(Self::of_server_sent(text))
        } else if is_json_lines || lines(text).take(2).filter(|line| is_object(line)).count() == 2 {
            Some(Self::of_lines(lines(text).map(|line| ("message", line))))
        } else if lines(text).next().is_some_and(is_coded) {
            Some(Self::of_lines(lines(text).map(|line| coded(line).unwrap_or(("", line)))))
        } else {
            None
        }
    }

    /// Each line is an event's name and its JSON.
    fn of_lines<'a>(lines: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let (marks, lines): (Vec<_>, Vec<_>) = lines.partition(|(_, raw)| raw.trim() == END_MARKER);
        let event = |(at, (name, raw)): (usize, (&str, &str))| {
            let data = json::parse(raw).map_err(|cause| unparsed(at, &cause))?;
            Ok(Event { event: name.into(), data, id: None, raw: raw.into() })
        };
        let events = lines.into_iter().enumerate().map(event).collect();
        Self { events, has_end_marker: !marks.is_empty() }
    }

    fn of_server_sent(text: &str) -> Self {
        // The standard drops a last event that no blank line follows, and that may be the leak.
        let closed = format!("{text}\n\n");
        let (mut rest, mut decoder) =
            (closed.as_bytes(), SseDecoder::with_limit(NonZeroUsize::MAX));
        let (mut events, mut has_end_marker, mut is_last_whole) = (Vec::new(), false, true);
        while let Some(Ok(decoded)) = decoder.next(&mut rest) {
            let SseEvent::Message(sent) = decoded else { continue };
            let is_marker = sent.data.trim() == END_MARKER;
            has_end_marker |= is_marker;
            is_last_whole = is_marker || sent.data.ends_with(['}', ']']);
            if !is_marker {
                let id = sent.last_event_id.as_deref().map(str::to_owned);
                events.push(Event {
                    event: sent.event.into(),
                    data: Value::Null,
                    id,
                    raw: sent.data,
                });
            }
        }
        let events = if !lines(text).all(is_field) {
            Err("the stream has text outside its events".into())
        } else if !is_last_whole && !text.ends_with(['\r', '\n']) {
            Err("the stream ends in the middle of an event".into())
        } else {
            with_data(events)
        };
        Self { events, has_end_marker }
    }

    /// Each run of text that the events split up, whatever its place in them.
    pub(super) fn rejoined(events: &[Event]) -> impl Iterator<Item = String> {
        let mut runs = BTreeMap::<_, Vec<&str>>::new();
        for Event { event, data, raw, .. } in events {
            let mut pending = vec![(String::new(), None, data)];
            while let Some((place, lane, value)) = pending.pop() {
                let piece = match value {
                    Value::Array(items) => {
                        pending.extend(items.iter().rev().map(|it| (place.clone(), lane, it)));
                        continue;
                    }
                    Value::Object(entries) => {
                        let lane = LANES.iter().find_map(|key| entries.get(*key)).or(lane);
                        let below = |key| format!("{place}/{key}");
                        pending.extend(entries.iter().map(|(key, it)| (below(key), lane, it)));
                        continue;
                    }
                    Value::String(text) => text,
                    _ if place.is_empty() && !data.is_array() => raw,
                    _ => continue,
                };
                // Events of other sorts may come between the pieces, or may hold some of them.
                let sort = Some((event, data["type"].as_str()));
                let own_lane = lane.map(|lane| (None, Some(lane.to_string())));
                for group in [(None, None), (sort, None)].into_iter().chain(own_lane) {
                    runs.entry((place.clone(), group)).or_default().push(piece);
                }
            }
        }
        runs.retain(|(_, (_, lane)), pieces| lane.is_none() || pieces.len() > 1);
        runs.into_values().map(|mut pieces| {
            // An id or a type, which every event repeats.
            if pieces.len() > 2 && pieces.windows(2).all(|pair| pair[0] == pair[1]) {
                pieces.truncate(1);
            }
            pieces.concat()
        })
    }
}

fn unparsed(at: usize, cause: &serde_json::Error) -> String {
    format!("event {} of the stream has {}", at + 1, json::explain(cause))
}

/// Among events of plain text, `7` and `"hi"` are pieces of that text as well.
fn with_data(mut events: Vec<Event>) -> Result<Vec<Event>, String> {
    let parsed: Vec<_> = events.iter().map(|event| json::parse::<Value>(&event.raw)).collect();
    let plain = events.iter().zip(&parsed).filter(|(it, data)| data.is_err() && !it.raw.is_empty());
    let plain: Vec<_> = plain.map(|(event, _)| event.event.clone()).collect();
    for (at, (event, data)) in events.iter_mut().zip(parsed).enumerate() {
        event.data = match data {
            Ok(data @ Value::Object(_)) => data,
            Ok(data) if !plain.contains(&event.event) => data,
            Err(cause) if is_meant_as_json(&event.raw) => return Err(unparsed(at, &cause)),
            _ => event.raw.clone().into(),
        };
    }
    Ok(events)
}

fn is_meant_as_json(raw: &str) -> bool {
    let is_object = raw.trim_start_matches([' ', '[']).starts_with('{');
    (is_object && (raw.contains("\":") || raw.contains("':")))
        || (raw.starts_with('"') && raw.contains("\\u"))
}
