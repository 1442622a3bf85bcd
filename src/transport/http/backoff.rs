//! Waiting before a request is tried again, for as long as the server asks and the suite allows.

use std::sync::LazyLock;
use std::time::Duration;

use chrono::{DateTime, Utc};
use regex::Regex;

use super::Response;
use crate::base::Cancel;
use crate::transport::Fault;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// `Retry-After: 0` must not make a busy loop.
const MIN_PAUSE: Duration = Duration::from_millis(20);
/// Each header that says when an allowance is whole again, and the one that says what is left of it.
const WINDOWS: [(&str, &str); 4] = [
    ("x-ratelimit-reset-requests", "x-ratelimit-remaining-requests"),
    ("x-ratelimit-reset-tokens", "x-ratelimit-remaining-tokens"),
    ("x-ratelimit-reset", "x-ratelimit-remaining"),
    ("ratelimit-reset", "ratelimit-remaining"),
];

#[derive(Debug, Clone)]
pub struct Backoff {
    /// How long one request may wait in all.
    limit: Duration,
    cancel: Cancel,
}

impl Backoff {
    pub fn new(limit: Option<Duration>, cancel: &Cancel) -> Self {
        Self { limit: limit.unwrap_or(Duration::from_secs(60)), cancel: cancel.clone() }
    }

    /// Sends again while `is_temporary` says so and the limit allows, and returns the last try. It
    /// waits as long as the reply asks, or else for a pause that doubles.
    pub fn retry(
        &self,
        send: impl Fn() -> Result<Response, Fault>,
        mut is_temporary: impl FnMut(Result<&Response, &Fault>) -> bool,
    ) -> Result<Response, Fault> {
        let (mut left, mut growth) = (self.limit, 1);
        loop {
            let sent = send();
            if !is_temporary(sent.as_ref()) {
                return sent;
            }
            let reply = sent.as_ref().ok();
            // Part of an allowance may be back before its window ends, so a long one is not final.
            let window = || reply.and_then(window_reset).filter(|reset| *reset <= left);
            let asked = reply.and_then(asked_wait).or_else(window);
            let pause = asked.map_or(FIRST_PAUSE * growth, |asked| asked.max(MIN_PAUSE * growth));
            let Some(rest) = left.checked_sub(pause) else { return sent };
            (left, growth) = (rest, (growth * 2).min(64));
            self.cancel.sleep(pause);
            if self.cancel.is_requested() {
                return sent;
            }
        }
    }
}

fn asked_wait(reply: &Response) -> Option<Duration> {
    let millis = |name| Some(seconds(reply.header(name)?.trim().parse::<f64>().ok()? / 1e3));
    (millis("retry-after-ms").or_else(|| millis("x-ms-retry-after-ms")))
        .or_else(|| retry_after(reply.header("retry-after")?))
        .or_else(|| wait_in_text(&reply.body.to_string()))
}

/// When the allowances that are used up will all be back.
fn window_reset(reply: &Response) -> Option<Duration> {
    let is_spent = |remaining| reply.header(remaining).is_none_or(|left| left.trim() == "0");
    let spent = WINDOWS.iter().filter(|(_, remaining)| reply.status == 429 && is_spent(remaining));
    spent.filter_map(|(reset, _)| reset_after(reply.header(reset)?)).max()
}

fn seconds(count: f64) -> Duration {
    Duration::try_from_secs_f64(count.max(0.0)).unwrap_or(Duration::MAX)
}

fn retry_after(text: &str) -> Option<Duration> {
    let text = text.trim();
    text.parse().map(seconds).ok().or_else(|| {
        let date = DateTime::parse_from_rfc2822(text).or(DateTime::parse_from_rfc3339(text));
        Some((date.ok()?.to_utc() - Utc::now()).to_std().unwrap_or_default())
    })
}

/// A reset may also be a span such as `1m30s`, or a Unix time in seconds or milliseconds.
fn reset_after(text: &str) -> Option<Duration> {
    let now = Utc::now().timestamp_millis() as f64 / 1e3;
    match text.trim().parse::<f64>() {
        Ok(millis @ 1e12..) => Some(seconds(millis / 1e3 - now)),
        Ok(time @ 1e9..) => Some(seconds(time - now)),
        _ => retry_after(text).or_else(|| humantime::parse_duration(text.trim()).ok()),
    }
}

/// As in "try again in 1.5s", "retry after 6 seconds" or Google's `"retryDelay":"7s"`.
fn wait_in_text(text: &str) -> Option<Duration> {
    static WAIT: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        Regex::new(
            r#"(?:(?:try again|retry) (?:in|after) |"retrydelay":")((?:[0-9][0-9.]* ?[a-z]+)+)"#,
        )
    });
    let text = text.to_ascii_lowercase();
    humantime::parse_duration(&WAIT.as_ref().ok()?.captures(&text)?[1]).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(retry_after(" 2"), Some(Duration::from_secs(2)));
        assert_eq!(retry_after("1e99"), Some(Duration::MAX));
        assert_eq!(retry_after("Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        assert!(retry_after("Fri, 01 Jan 2100 00:00:00 GMT") > Some(Duration::from_secs(86_400)));
        assert_eq!(retry_after("soon"), None);
    }

    #[test]
    fn a_reset_is_a_span_or_a_time() {
        assert_eq!(reset_after("1m30.5s"), Some(Duration::from_millis(90_500)));
        assert_eq!(reset_after("20ms"), Some(Duration::from_millis(20)));
        assert_eq!(reset_after("7"), Some(Duration::from_secs(7)));
        for past in ["1600000000", "1600000000000", "2020-09-13T12:00:00Z"] {
            assert_eq!(reset_after(past), Some(Duration::ZERO), "{past}");
        }
    }

    #[test]
    fn a_wait_is_read_from_the_message() {
        for (text, millis) in [
            ("Please try again in 1.5s. Visit the docs.", 1500),
            ("Try again in 2m3s", 123_000),
            ("Retry after 6 seconds.", 6000),
            ("retry in 250ms.", 250),
            (r#"{"retryDelay":"7s"}"#, 7000),
        ] {
            assert_eq!(wait_in_text(text), Some(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(wait_in_text("try again in a while"), None);
    }
}
