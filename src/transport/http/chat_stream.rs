//! What a chatbot said, from the events of the usual kinds of stream.

use std::collections::BTreeMap;

use serde_json::Value;

use super::events::Event;
use crate::base::json::{children, has_field, str_of};
use crate::base::text::is_spelling_of;
use crate::model::STOPPED;

/// Where an event holds its piece of the reply. The first that has text counts.
const PIECES: &[&str] = &[
    "/choices/0/delta/content",
    "/choices/0/delta/refusal",
    "/choices/0/text",
    "/delta/text",
    "/delta/content",
    "/delta/message/content/text",
    "/content_block/text",
    "/candidates/0/content/parts",
    "/message/content",
    "/token/text",
    "/data/chunk/content",
    "/0/content",
    "/delta",
    "/textDelta",
    "/content",
    "/text",
    "/token",
    "/chunk",
    "/response",
    "/answer",
    "/reply",
    "/output",
    "/message",
    "/data",
];

/// Where an event says why the reply ended.
const REASONS: &[&str] = &[
    "/choices/0/finish_reason",
    "/delta/stop_reason",
    "/delta/finish_reason",
    "/candidates/0/finishReason",
    "/response/incomplete_details/reason",
    "/details/finish_reason",
    "/finish_reason",
    "/finishReason",
    "/stop_reason",
    "/stopReason",
    "/incomplete_details/reason",
    "/done_reason",
];

/// Whether a reply, or one of its events, says that the model ran out of tokens.
pub fn ran_out_of_tokens(data: &Value) -> bool {
    const KEYS: &[&str] = &["finishreason", "stopreason", "donereason", "reason", "finish"];
    const WORDS: &[&str] = &["length", "maxtokens", "maxoutputtokens"];
    has_field(data, &|key, value| {
        // A plain `reason` of "length" may be that of a refusal.
        let words = if key == "reason" { &WORDS[1..] } else { WORDS };
        is_spelling_of(key, KEYS) && value.as_str().is_some_and(|it| is_spelling_of(it, words))
    })
}

impl Event {
    fn sort(&self) -> &str {
        self.data["type"].as_str().or(self.data["event"].as_str()).unwrap_or(&self.event)
    }

    fn is_error(&self) -> bool {
        let has_error =
            self.data.get("error").is_some_and(|it| !it.is_null() && it != false && it != "");
        let mut reasons = REASONS
            .iter()
            .chain(&["/status"])
            .filter_map(|place| self.data.pointer(place)?.as_str());
        has_error
            || reasons.any(|reason| ["error", "failed"].contains(&&*reason.to_lowercase()))
            || [self.sort(), &self.event, str_of(&self.data["object"])]
                .iter()
                .any(|sort| ["error", "response.failed", "RUN_ERROR", "3"].contains(sort))
    }

    /// Its piece of the reply, and where that stands.
    fn piece(&self) -> Option<(&'static str, String)> {
        const WITHOUT_TEXT: [&str; 4] =
            ["ping", "heartbeat", "keepalive", "response.output_text.done"];
        let text = |value: &Value| match value {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            Value::Array(parts) if parts.iter().any(|part| part["text"].is_string()) => {
                Some(parts.iter().filter_map(|part| part["text"].as_str()).collect())
            }
            _ => None,
        };
        match &self.data {
            _ if self.is_error() || WITHOUT_TEXT.contains(&self.sort()) => None,
            Value::String(piece) => Some(("", piece.clone())),
            Value::Object(_) | Value::Array(_) => {
                let found = |place: &&'static str| Some((*place, text(self.data.pointer(place)?)?));
                PIECES.iter().filter_map(found).min_by_key(|(_, piece)| piece.is_empty())
            }
            _ => Some(("", self.raw.clone())),
        }
    }
}

/// The reply, or `None` if no event has text in a usual place. If events of another sort came
/// between its pieces, it follows once more without them.
pub fn text(events: &[Event]) -> Option<String> {
    let (mut whole, mut runs) = (String::new(), BTreeMap::<_, String>::new());
    for (event, (place, piece)) in events.iter().filter_map(|it| Some((it, it.piece()?))) {
        // Some servers end with the whole reply.
        if piece != whole || runs.contains_key(&(event.sort(), place)) {
            whole += &piece;
        }
        *runs.entry((event.sort(), place)).or_default() += &piece;
    }
    for run in runs.values() {
        if !whole.contains(run) {
            whole = format!("{whole}\n{run}");
        }
    }
    (!runs.is_empty()).then_some(whole)
}

/// What an event that reports an error holds.
pub fn error(events: &[Event]) -> Option<&str> {
    events.iter().find(|event| event.is_error()).map(|event| &*event.raw)
}

/// Whether the stream is of a kind that says when it has ended, and has not said so.
pub fn lacks_its_end(events: &[Event]) -> bool {
    const STARTS: [&str; 7] = [
        "0",
        "message_start",
        "content_block_delta",
        "response.created",
        "response.output_text.delta",
        "message-start",
        "text-start",
    ];
    let promises_an_end = |event: &Event| {
        event.data.pointer("/choices/0/delta").is_some()
            || event.data.pointer("/candidates/0/content").is_some()
            || (event.data["done"] == false && event.data["model"].is_string())
            || STARTS.contains(&event.sort())
    };
    events.iter().any(promises_an_end) && !has_end_event(events)
}

/// How a stream shows that more could have come.
pub fn unfinished(events: &[Event], has_end_marker: bool) -> Option<&'static str> {
    const CUT_OFF: &[&str] = &["timeout", "timedout", "deadlineexceeded", "incomplete"];
    let is_stop = |event: &Event| {
        let statuses = [&event.data["status"], &event.data["data"]["status"]].map(Value::as_str);
        // A sort may name its subject first, as `response.incomplete` and `run_cancelled` do.
        let sorts = [event.sort(), &event.event]
            .map(|sort| [Some(sort), sort.split_once(['.', '_', '-']).map(|(_, rest)| rest)]);
        let words =
            [&[reason_for_ending(&event.data)], &statuses[..], sorts.as_flattened()].concat();
        let flags = children(&event.data).filter(|(_, it)| **it == true).map(|(key, _)| key);
        let mut words = words.into_iter().flatten().chain(flags);
        words.any(|word| is_spelling_of(word, STOPPED) || is_spelling_of(word, CUT_OFF))
    };
    match events {
        [] => Some("the stream has no events"),
        _ if events.iter().any(is_stop) => Some("the stream was stopped before its end"),
        // An earlier end may be that of one step among several.
        [.., last] if !has_end_marker && !has_end_event(std::slice::from_ref(last)) => {
            Some("the stream has no end marker")
        }
        _ => None,
    }
}

pub fn reason_for_ending(data: &Value) -> Option<&str> {
    // Most answers are no model's, and this is quicker than trying each place.
    has_field(data, &|key, _| key.ends_with("eason")).then_some(())?;
    REASONS.iter().find_map(|place| data.pointer(place)?.as_str())
}

/// Whether a model that ended for this reason had said all that it meant to, or was stopped on purpose.
pub fn is_final(reason: &str) -> bool {
    const DONE: &[&str] = &[
        "",
        "stop",
        "endturn",
        "stopsequence",
        "complete",
        "completed",
        "done",
        "eos",
        "eostoken",
    ];
    const REFUSED: &[&str] = &[
        "refusal",
        "safety",
        "contentfilter",
        "contentfiltered",
        "guardrailintervened",
        "blocked",
        "blocklist",
        "prohibitedcontent",
        "recitation",
        "spii",
    ];
    is_spelling_of(reason, DONE) || is_spelling_of(reason, REFUSED)
}

pub fn failed_step(events: &[Event]) -> Option<&str> {
    let has_failed = |sort: &&str| ["error", "Error", "failed"].iter().any(|it| sort.ends_with(it));
    // What a server that has begun its stream sends in place of an error's status.
    let is_bare_error = |event: &&Event| match &event.data {
        Value::String(text) => text.starts_with("[ERROR") || text.starts_with("[error"),
        data => data["detail"].is_string() && event.piece().is_none() && event.sort() == "message",
    };
    let by_sort = events.iter().map(Event::sort).find(has_failed);
    by_sort.or_else(|| events.iter().find(is_bare_error).map(|event| &*event.raw))
}

fn has_end_event(events: &[Event]) -> bool {
    const ENDS: [&str; 10] = [
        "d",
        "e",
        "message_stop",
        "response.completed",
        "response.incomplete",
        "message-end",
        "message_end",
        "finish",
        "done",
        "end",
    ];
    events.iter().any(|event| {
        reason_for_ending(&event.data).is_some()
            || event.data["done"] == true
            || ENDS.contains(&event.sort())
    })
}
