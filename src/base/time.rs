//! Times in JSON values. Each keeps its offset, since a system may treat that wrongly.

use chrono::{DateTime, FixedOffset, SecondsFormat};
use serde_json::Value;

pub type Time = DateTime<FixedOffset>;

/// `None` unless it is an RFC 3339 time.
pub fn time_of(value: &Value) -> Option<Time> {
    Time::parse_from_rfc3339(value.as_str()?).ok()
}

pub fn is_time(value: &Value) -> bool {
    time_of(value).is_some()
}

pub fn to_json(time: Time) -> Value {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true).into()
}

/// The same instant, with an offset of so many minutes.
pub fn in_zone(time: Time, minutes: i32) -> Option<Time> {
    Some(time.with_timezone(&FixedOffset::east_opt(minutes * 60)?))
}
