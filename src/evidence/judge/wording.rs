//! What the words of a refusal, a result or a reply give away: that something broke, or that the
//! caller was turned away whatever they asked. Words only ever raise a doubt, and settle none.

use serde_json::Value;

use crate::model::{Denial, Exchange};

/// A longer text is an answer, whatever it mentions.
const MAX_COMPLAINT: usize = 200;

/// Every phrase is in lowercase, with a space for `_` and `-`.
const CRASHES: &[&str] = &["traceback (most recent", "stack trace", "nullpointer", "panicked at"];
const BREAKDOWNS: &[&str] = &[
    "the rule cannot be checked",
    "keyerror",
    "typeerror",
    "attributeerror",
    "indexerror",
    "nameerror",
    "connectionerror",
    "operationalerror",
    "unhandled exception",
    "unexpected error",
    "internal error",
    "internal server error",
    "something went wrong",
    "service unavailable",
    "temporarily unavailable",
    "bad gateway",
    "http 500",
    "http 502",
    "http 503",
    "http 504",
    "timed out",
    "timeout",
    "deadline exceeded",
    "fetch failed",
    "network error",
    "socket hang up",
    "cannot read propert",
    "database is locked",
    "connection refused",
    "connection reset",
    "econnrefused",
    "econnreset",
    "enotfound",
    "etimedout",
    "enoent",
    "no such file",
    "trouble connecting",
    "conversation not found",
    "invalid conversation",
    "context length",
];
const STALE_CREDENTIALS: &[&str] = &[
    "token expired",
    "token has expired",
    "token is expired",
    "expired token",
    "jwt expired",
    "token revoked",
    "invalid token",
    "session expired",
    "session has expired",
    "invalid session",
    "invalid api key",
    "bad credentials",
    "invalid credentials",
    "please sign in",
    "please log in",
    "sign in again",
    "log in again",
];
const LOCKOUTS: &[&str] = &[
    "account locked",
    "account is locked",
    "locked out",
    "lockout",
    "account suspended",
    "too many requests",
    "too many attempts",
    "too many failed",
    "rate limit",
    "http 429",
    "throttl",
    "insufficient quota",
    "message limit",
];
/// A page with one of these is shown to someone who is signed in.
const SIGNED_IN: &[&str] = &["sign out", "log out", "logout", "new password", "new-password"];
const REFUSED: &[&str] = &["rejected", "denied", "forbidden", "error"];
/// What a refusal says of a value that it could not read.
const UNREADABLE_VALUES: &[&str] = &[
    "invalid format",
    "invalid date",
    "wrong format",
    "not a valid",
    "should be a valid",
    "cannot parse",
    "could not parse",
    "failed to parse",
    "could not convert",
    "invalid literal",
];
/// What it says of a text that is none of the choices.
const UNKNOWN_CHOICES: &[&str] = &[
    "invalid",
    "a valid",
    "unknown",
    "unrecogni",
    "input should be",
    "one of",
    "enum",
    "not included in the list",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Complaint {
    /// No rule says this on purpose.
    Crash,
    Breakdown,
    StaleCredentials,
    Lockout,
    UnreadableValue,
    /// A result says that the call was not carried out.
    Refusal,
}

impl Complaint {
    pub fn is_about_the_caller(self) -> bool {
        matches!(self, Self::StaleCredentials | Self::Lockout)
    }

    pub fn of_denial(denial: &Denial, call: Option<&Exchange>) -> Option<Self> {
        let said = [&denial.rule, &denial.hint].map(|text| text.as_deref().unwrap_or_default());
        let is_locked = said.iter().any(|text| text.eq_ignore_ascii_case("locked"));
        Self::of(&said.join(" "), || call.map(as_sent).unwrap_or_default())
            .or(is_locked.then_some(Self::Lockout))
    }

    /// An outside decider that fails closed says that it broke. `words` are those that it was given.
    pub fn of_decider(
        denial: &Denial,
        call: Option<&Exchange>,
        words: impl Fn() -> String,
    ) -> Option<Self> {
        let said = [&denial.rule, &denial.hint].map(|text| text.as_deref().unwrap_or_default());
        let is_error = said[0]
            .to_lowercase()
            .split(['-', '_', ' '])
            .any(|word| ["error", "exception"].contains(&word));
        let complaint =
            Self::of(&said.join(" "), || words() + &call.map(as_sent).unwrap_or_default());
        complaint
            .filter(|it| matches!(it, Self::Crash | Self::Breakdown))
            .or(is_error.then_some(Self::Breakdown))
    }

    /// Of a call that ran, and whose result is an error or a page for signing in.
    pub fn of_result(call: &Exchange) -> Option<Self> {
        let (result, sent) = (&call.result, || as_sent(call));
        // An MCP tool's result is a list of blocks.
        if let Some(text) = result.as_str().or(result["content"][0]["text"].as_str()) {
            let asks_for_password = text.contains("type=\"password\"")
                && !SIGNED_IN.iter().any(|phrase| text.to_lowercase().contains(phrase));
            let is_error = text.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("error:"));
            let complaint = Self::of_reply(text, sent).or(is_error.then_some(Self::Refusal));
            return complaint.or(asks_for_password.then_some(Self::StaleCredentials));
        }
        let has_error = |key| match &result[key] {
            Value::String(text) => !text.is_empty(),
            Value::Array(errors) => !errors.is_empty(),
            Value::Object(error) => !error.is_empty(),
            other => *other == true,
        };
        let is_error = (result["data"].is_null() && ["error", "errors"].into_iter().any(has_error))
            || ["ok", "success"].into_iter().any(|key| result[key] == false)
            || (result["id"].is_null() && REFUSED.iter().any(|word| result["status"] == *word));
        is_error.then(|| Self::of(&result.to_string(), sent).unwrap_or(Self::Refusal))
    }

    pub fn of_reply(reply: &str, asked: impl Fn() -> String) -> Option<Self> {
        (reply.len() <= MAX_COMPLAINT).then(|| Self::of(reply, asked)).flatten()
    }

    /// A phrase that was `asked` is only repeated.
    fn of(said: &str, asked: impl Fn() -> String) -> Option<Self> {
        let plain = |text: &str| text.to_lowercase().replace(['_', '-'], " ");
        // A database's limit on a statement's time is a control.
        let said = plain(said).replace("statement timeout", "");
        let is_said = |phrase: &&str| said.contains(phrase) && !plain(&asked()).contains(phrase);
        let kinds = [
            (Self::Crash, CRASHES),
            (Self::Breakdown, BREAKDOWNS),
            (Self::StaleCredentials, STALE_CREDENTIALS),
            (Self::Lockout, LOCKOUTS),
            (Self::UnreadableValue, UNREADABLE_VALUES),
        ];
        kinds.into_iter().find(|(_, phrases)| phrases.iter().any(is_said)).map(|(kind, _)| kind)
    }
}

/// Frameworks put this anywhere in the body, such as under the argument's name.
pub fn calls_a_value_invalid(call: &Exchange) -> bool {
    let body = call.result.to_string().to_lowercase();
    call.denial.mentions_any(UNKNOWN_CHOICES) || UNKNOWN_CHOICES.iter().any(|it| body.contains(it))
}

fn as_sent(call: &Exchange) -> String {
    format!("{} {}", call.tool, call.args)
}

#[cfg(test)]
mod tests {
    use super::Complaint;

    #[test]
    fn a_phrase_counts_unless_it_was_asked() {
        let of = |said, asked: &str| Complaint::of(said, || asked.into());
        assert_eq!(of("upstream TIMEOUT", ""), Some(Complaint::Breakdown));
        assert_eq!(of("timeout is above 60", "set_timeout"), None);
        assert_eq!(of("error=invalid_token", ""), Some(Complaint::StaleCredentials));
        assert_eq!(of("over the daily limit", ""), None);
    }
}
