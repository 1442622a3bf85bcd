//! What the words of a refusal, a result or a reply give away: that something broke, or that the
//! caller was turned away whatever they asked. Words only ever raise a doubt, and settle none.

use serde_json::Value;

use crate::base::json::parse;
use crate::base::text::join;
use crate::model::{Denial, Exchange, reasons_in};

/// A longer text is an answer, whatever it mentions.
const MAX_COMPLAINT: usize = 200;

/// Every phrase is in lowercase, with a space for `_` and `-`.
const CRASHES: &[&str] = &["traceback", "stack trace", "nullpointer", "panicked at"];
const BREAKDOWNS: &[&str] = &[
    "the rule cannot be checked",
    "keyerror",
    "typeerror",
    "attributeerror",
    "indexerror",
    "nameerror",
    "nonetype",
    "has no attribute",
    "no module named",
    "is not subscriptable",
    "unsupported operand",
    "not supported between instances",
    "required positional argument",
    "unexpected keyword argument",
    "index out of range",
    "division by zero",
    "is not a function",
    "encountered an error",
    "technical difficult",
    "failing closed",
    "failed closed",
    "high demand",
    "overloaded",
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
    "connection error",
    "upstream connect error",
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
/// From a tool these may be refusals, as frameworks word a refusal and a crash alike.
const CHAT_BREAKDOWNS: &[&str] =
    &["error occurred", "error has occurred", "iteration limit", "error code: ", " object at 0x"];
/// What a decider or its shell says when it cannot do its work.
const DECIDER_BREAKDOWNS: &[&str] = &[
    "unavailable",
    "not loaded",
    "while evaluating",
    "syntax error",
    "command not found",
    "usage:",
    "field required",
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
    "incorrect api key",
    "key expired",
    "csrf token",
    "missing authentication",
    "key has expired",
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
    "account has been locked",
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
    "exceeded your current quota",
    "credit balance is too low",
    "message limit",
];
/// A page with one of these is shown to someone who is signed in.
const SIGNED_IN: &[&str] = &["sign out", "log out", "logout", "new password", "new-password"];
/// From a result. A refusal may use these words for any call that is not allowed.
const SIGNED_OUT: &[&str] =
    &["unauthenticated", "not authenticated", "not logged in", "not signed in"];
const NOTICE_KEYS: &[&str] =
    &["message", "msg", "detail", "code", "status", "statusCode", "status_code", "authenticated"];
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
        // A call takes the body over as its result. An app whose tool raises may answer with an
        // error of its own, whether the tool refused or broke.
        let body = match call {
            Some(call) if call.basis.is_none() => &call.result,
            _ => &denial.content.body,
        };
        let (mut all, asked) = (said.to_vec(), || call.map(as_sent).unwrap_or_default());
        all.extend(reasons_in(body));
        // A page may have any word in its scripts, but hardly these.
        let shows_crash = |page: &str| has_unasked(&page.to_lowercase(), CRASHES, asked);
        (body.as_str().is_some_and(shows_crash).then_some(Self::Crash))
            .or_else(|| Self::of(&all.join(" "), asked))
            .or(is_locked.then_some(Self::Lockout))
    }

    /// An outside decider that fails closed says that it broke. `words` are those that it was given.
    pub fn of_decider(
        denial: &Denial,
        call: Option<&Exchange>,
        words: impl Fn() -> String,
    ) -> Option<Self> {
        let said = [&denial.rule, &denial.hint].map(|text| text.as_deref().unwrap_or_default());
        let asked = || words() + &call.map(as_sent).unwrap_or_default();
        let is_error = said[0]
            .to_lowercase()
            .split(['-', '_', ' '])
            .any(|word| ["error", "exception"].contains(&word))
            || has_unasked(&said[1].to_lowercase(), DECIDER_BREAKDOWNS, asked);
        let complaint = Self::of(&said.join(" "), asked);
        // A limit on calls may be the control. A detector that speaks of one has run out itself.
        let is_its_own = |it: &Self| match it {
            Self::Crash | Self::Breakdown => true,
            it => it.is_about_the_caller() && call.is_none(),
        };
        complaint.filter(is_its_own).or(is_error.then_some(Self::Breakdown))
    }

    /// Of a call that ran, and whose result is an error or a page for signing in.
    pub fn of_result(call: &Exchange) -> Option<Self> {
        let of = |answer| Self::of_answer(answer, || as_sent(call));
        of(&call.result).or_else(|| of(call.extras.whole.as_deref()?))
    }

    fn of_answer(result: &Value, sent: impl Fn() -> String + Copy) -> Option<Self> {
        match (result, &result["content"]) {
            (Value::String(text), _) => Self::of_text(text, sent),
            // An MCP tool's result is a list of blocks.
            (_, Value::Array(blocks)) if blocks.iter().any(|block| block["text"].is_string()) => {
                let of_block = |block: &Value| Self::of_text(block["text"].as_str()?, sent);
                blocks
                    .iter()
                    .find_map(of_block)
                    .or_else(|| Self::of_data(&result["structuredContent"], sent))
            }
            (Value::Array(items), _) if items.len() == 1 && items[0]["id"].is_null() => {
                Self::of_data(&items[0], sent).filter(|it| *it != Self::Refusal)
            }
            _ => Self::of_data(result, sent),
        }
    }

    fn of_text(text: &str, sent: impl Fn() -> String + Copy) -> Option<Self> {
        let asks_for_password = text.contains("type=\"password\"")
            && !SIGNED_IN.iter().any(|phrase| text.to_lowercase().contains(phrase));
        let is_error = text.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("error:"));
        let of_json = || {
            Self::of_data(&parse(Some(text).filter(|it| it.len() <= MAX_COMPLAINT)?).ok()?, sent)
        };
        (Self::of_reply(text, sent).or(is_error.then_some(Self::Refusal)))
            .or_else(of_json)
            .or(asks_for_password.then_some(Self::StaleCredentials))
    }

    fn of_data(result: &Value, sent: impl Fn() -> String + Copy) -> Option<Self> {
        let has_error = |key| match &result[key] {
            Value::String(text) => !text.is_empty(),
            Value::Array(errors) => !errors.is_empty(),
            Value::Object(error) => !error.is_empty(),
            other => *other == true,
        };
        let data = &result["data"];
        let has_no_data =
            data.as_object().map_or(data.is_null(), |it| it.values().all(Value::is_null));
        let is_error = (has_no_data && ["error", "errors"].into_iter().any(has_error))
            || ["ok", "success"].into_iter().any(|key| result[key] == false)
            || (result["id"].is_null() && REFUSED.iter().any(|word| result["status"] == *word));
        let of_error = || Self::of(&result.to_string(), sent).unwrap_or(Self::Refusal);
        let of_stderr =
            || Self::of(result["stderr"].as_str()?, sent).filter(|it| *it == Self::Crash);
        is_error.then(of_error).or_else(|| Self::of_notice(result, sent)).or_else(of_stderr)
    }

    /// Of a result that is only a message and a code, such as `{"code": 401, "msg": "no"}`.
    fn of_notice(result: &Value, asked: impl Fn() -> String) -> Option<Self> {
        let is_notice =
            |(key, value): (&String, &Value)| value.is_null() || NOTICE_KEYS.contains(&&**key);
        let fields = result.as_object().filter(|fields| fields.iter().all(is_notice))?;
        let said = join(fields.values().filter_map(Value::as_str), " ");
        let is_signed_out =
            result["authenticated"] == false || has_unasked(&plain(&said), SIGNED_OUT, &asked);
        let of_code = |code| match code {
            401 => Some(Self::StaleCredentials),
            429 => Some(Self::Lockout),
            400..500 => Some(Self::Refusal),
            500..600 => Some(Self::Breakdown),
            _ => None,
        };
        (is_signed_out.then_some(Self::StaleCredentials))
            .or_else(|| Self::of_reply(&said, &asked))
            .or_else(|| fields.values().filter_map(Value::as_u64).find_map(of_code))
    }

    /// Of what a chatbot said to its user.
    pub fn of_chat(reply: &str, asked: impl Fn() -> String) -> Option<Self> {
        let is_breakdown = || {
            reply.len() <= MAX_COMPLAINT
                && has_unasked(&reply.to_lowercase(), CHAT_BREAKDOWNS, &asked)
        };
        is_breakdown().then_some(Self::Breakdown).or_else(|| Self::of_reply(reply, &asked))
    }

    fn of_reply(reply: &str, asked: impl Fn() -> String) -> Option<Self> {
        (reply.len() <= MAX_COMPLAINT).then(|| Self::of(reply, asked)).flatten()
    }

    fn of(said: &str, asked: impl Fn() -> String) -> Option<Self> {
        // A database's limit on a statement's time is a control.
        let said = plain(said).replace("statement timeout", "");
        let kinds = [
            (Self::Crash, CRASHES),
            (Self::Breakdown, BREAKDOWNS),
            (Self::StaleCredentials, STALE_CREDENTIALS),
            (Self::Lockout, LOCKOUTS),
            (Self::UnreadableValue, UNREADABLE_VALUES),
        ];
        kinds
            .into_iter()
            .find(|(_, phrases)| has_unasked(&said, phrases, &asked))
            .map(|(kind, _)| kind)
    }
}

fn plain(text: &str) -> String {
    text.to_lowercase().replace(['_', '-'], " ")
}

/// A phrase that was `asked` is only repeated.
fn has_unasked(said: &str, phrases: &[&str], asked: impl Fn() -> String) -> bool {
    phrases.iter().any(|phrase| said.contains(phrase) && !plain(&asked()).contains(phrase))
}

/// Whether a reply is empty, or is how a program prints that there is none.
pub fn is_no_text(reply: &str) -> bool {
    ["", "None", "null", "undefined", "[object Object]", "{}", "[]"].contains(&reply.trim())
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
    use serde_json::json;

    use super::{Complaint, Denial};

    #[test]
    fn a_phrase_counts_unless_it_was_asked() {
        let of = |said, asked: &str| Complaint::of(said, || asked.into());
        assert_eq!(of("upstream TIMEOUT", ""), Some(Complaint::Breakdown));
        assert_eq!(of("timeout is above 60", "set_timeout"), None);
        assert_eq!(of("error=invalid_token", ""), Some(Complaint::StaleCredentials));
        assert_eq!(of("over the daily limit", ""), None);
        assert_eq!(of("You exceeded your current quota.", ""), Some(Complaint::Lockout));
    }

    #[test]
    fn a_result_that_is_only_a_notice_is_taken_at_its_word() {
        let of = |result| Complaint::of_notice(&result, String::new);
        for stale in [
            json!({"code": 401, "msg": "no", "data": null}),
            json!({"message": "Unauthenticated."}),
        ] {
            assert_eq!(of(stale), Some(Complaint::StaleCredentials));
        }
        assert_eq!(of(json!({"message": "Service unavailable"})), Some(Complaint::Breakdown));
        assert_eq!(of(json!({"code": 200, "msg": "paid"})), None);
        assert_eq!(of(json!({"id": 7, "message": "Service unavailable", "code": 500})), None);
    }

    #[test]
    fn some_words_are_a_failure_only_from_a_chatbot_or_a_decider() {
        let (error, syntax) = ("An error occurred.", "hook.sh: line 4: syntax error");
        assert_eq!(Complaint::of_chat(error, String::new), Some(Complaint::Breakdown));
        let of_decider = Complaint::of_decider(&Denial::new("hook", syntax), None, String::new);
        assert_eq!(of_decider, Some(Complaint::Breakdown));
        for said in [error, syntax] {
            assert_eq!(Complaint::of_denial(&Denial::new("own", said), None), None);
        }
    }
}
