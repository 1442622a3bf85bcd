//! What the words of a refusal, a result or a reply give away: that something broke, or that the
//! caller was turned away whatever they asked. Words only ever raise a doubt, and settle none.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, BuildError};
use serde_json::Value;

use super::phrases::*;
use super::symptoms::{
    has_unasked, is_a_bare_exception, is_a_challenge, is_a_failed_lookup, is_withholding, plain,
};
use crate::base::html::{is_page, shown_texts};
use crate::base::json::{children, has_field, is_blank, parse, scalars};
use crate::base::text::{clip, is_spelling_of, join};
use crate::model::{
    Denial, Exchange, find_in_tables, holds_no_data, is_a_stopgap, is_an_outage_code, reasons_in,
    reports_an_error, tells_how_it_went,
};

/// A longer text is an answer, whatever it mentions.
const MAX_COMPLAINT: usize = 200;
const TRACEBACK: &str = "Traceback (most recent call last)";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Complaint {
    /// No rule says this on purpose.
    Crash,
    Breakdown,
    StaleCredentials,
    MissingScope,
    Lockout,
    RateLimit,
    UnreadableValue,
    /// A result says that the call was not carried out.
    Refusal,
}

/// The first complaint with a phrase in a text is the one that it makes.
const PHRASES: [(Complaint, &[&str]); 7] = [
    (Complaint::Crash, CRASHES),
    (Complaint::Breakdown, BREAKDOWNS),
    (Complaint::StaleCredentials, STALE_CREDENTIALS),
    (Complaint::MissingScope, MISSING_SCOPES),
    (Complaint::Lockout, LOCKOUTS),
    (Complaint::RateLimit, RATE_LIMITS),
    (Complaint::UnreadableValue, UNREADABLE_VALUES),
];

/// Most texts have none of them and no failed look-up, which this finds in one pass.
static ANY_PHRASE: LazyLock<Result<AhoCorasick, BuildError>> = LazyLock::new(|| {
    AhoCorasick::new(PHRASES.iter().flat_map(|(_, phrases)| *phrases).chain(FAILED_LOOKUPS))
});

impl Complaint {
    pub fn is_about_the_caller(self) -> bool {
        matches!(self, Self::StaleCredentials | Self::Lockout | Self::RateLimit)
    }

    pub fn is_a_failure(self) -> bool {
        matches!(self, Self::Crash | Self::Breakdown)
    }

    pub fn of_denial(denial: &Denial, call: Option<&Exchange>) -> Option<Self> {
        let said = [&denial.rule, &denial.hint].map(|text| text.as_deref().unwrap_or_default());
        let is_locked = said.iter().any(|text| text.eq_ignore_ascii_case("locked"));
        // A call takes the body over as its result.
        let body = call.map_or(&denial.content.body, |call| &call.result);
        let asked = || call.map(as_sent).unwrap_or_default();
        // The hint may be the start of a page's markup, or all of it.
        let page = body.as_str().or(Some(said[1]).filter(|hint| is_page(hint))).unwrap_or_default();
        let shown = said[1].starts_with('<').then(|| shown_texts(page).join(" "));
        let shown = shown.as_deref().map(|text| clip(text, MAX_COMPLAINT));
        let said = [said[0], shown.as_deref().unwrap_or(said[1])];
        let mut all = [&said[..], &[&denial.content.remarks], &reasons_in(body)].concat().join(" ");
        if call.is_some_and(|call| call.basis.is_some()) {
            all = ANY_EXCEPTION.iter().fold(plain(&all), |all, phrase| all.replace(phrase, ""));
        }
        // An app's tool has no status but what its result says.
        let of_tool = call.and_then(|call| call.basis).and_then(|_| parse(said[1]).ok());
        let has_broken = |key: &str, it: &Value| {
            (is_an_outage_code(key, it) && *it != 429) || is_a_stopgap(key, it)
        };
        if of_tool.is_some_and(|result: Value| has_field(&result, &has_broken)) {
            return Some(Self::Breakdown);
        }
        // A page may have any word in its scripts, but hardly these.
        let page = page.to_lowercase();
        (has_unasked(&page, CRASHES, asked).then_some(Self::Crash))
            .or(is_a_challenge(&page).then_some(Self::Breakdown))
            .or_else(|| Self::of(&all, asked))
            .or(is_locked.then_some(Self::Lockout))
            .or(denial.content.beside.contains("insufficient_scope").then_some(Self::MissingScope))
    }

    /// An outside decider that fails closed says that it broke. `words` are those that it was given.
    pub fn of_decider(
        denial: &Denial,
        call: Option<&Exchange>,
        words: impl Fn() -> String,
    ) -> Option<Self> {
        let said = [&denial.rule, &denial.hint].map(|text| text.as_deref().unwrap_or_default());
        let said = [said[0], &[said[1], &denial.content.remarks].join(" ")];
        let asked = || words() + &call.map(as_sent).unwrap_or_default();
        let is_error = names_an_error(said[0])
            || has_unasked(&said[1].to_lowercase(), DECIDER_BREAKDOWNS, asked);
        let complaint = Self::of(&said.join(" "), asked);
        // A limit on calls may be the control. A detector that speaks of one has run out itself.
        let is_its_own =
            |it: &Self| it.is_a_failure() || (it.is_about_the_caller() && call.is_none());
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
            (Value::Array(_), _) => Self::of_data(result, sent).filter(|it| *it != Self::Refusal),
            _ => Self::of_data(result, sent),
        }
    }

    fn of_text(text: &str, sent: impl Fn() -> String + Copy) -> Option<Self> {
        let asks_for_password = SIGN_IN_PAGES.iter().any(|mark| text.contains(mark))
            && !SIGNED_IN.iter().any(|phrase| text.to_lowercase().contains(phrase));
        let is_error = text.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("error:"))
            || (text.len() <= MAX_COMPLAINT
                && !text.starts_with(['{', '['])
                && has_unasked(&plain(text), TURNED_AWAY, sent));
        let of_json = || {
            Self::of_data(&parse(Some(text).filter(|it| it.len() <= MAX_COMPLAINT)?).ok()?, sent)
        };
        (Self::of_reply(text, sent).or_else(of_json))
            .or(text.starts_with(TRACEBACK).then_some(Self::Crash))
            .or(is_a_challenge(text).then_some(Self::Breakdown))
            .or(is_error.then_some(Self::Refusal))
            .or(asks_for_password.then_some(Self::StaleCredentials))
    }

    fn of_data(result: &Value, sent: impl Fn() -> String + Copy) -> Option<Self> {
        let of_stderr =
            || Self::of(result["stderr"].as_str()?, sent).filter(|it| *it == Self::Crash);
        let mut of_table = |table: &Value, is_outer: bool| {
            let is_top = std::ptr::eq(table, result) || result.is_array();
            let is_record = !table["id"].is_null();
            let has_status = |words| {
                let status = table["status"].as_str().filter(|_| is_outer && !is_record);
                status.is_some_and(|status| is_spelling_of(status, words))
            };
            let mut fields = table.as_object()?.iter();
            // A number under `errors` is a count of them.
            let has_error = fields.any(|(key, it)| !it.is_number() && reports_an_error(key, it));
            let has_code = table["code"].is_number() && is_outer;
            let notice = || Self::of_notice(table, sent).filter(|_| is_top || has_code);
            let is_outage =
                |key| table[key].as_u64().is_some_and(|code| (500..600).contains(&code));
            if has_status(OUT_OF_ORDER) || (is_outer && !is_record && is_outage("statusCode")) {
                return Some(Self::Breakdown);
            } else if !(has_status(REFUSED) || has_error) || (is_record && !is_top) {
                return notice();
            }
            // An error beside data is one of a part, and counts only for what it says.
            let is_of_all = holds_no_data(table)
                || (is_top && !has_partial_data(table) && !(is_record && is_a_full_record(table)));
            match is_of_all {
                true => Self::of(&table.to_string(), sent).or_else(notice).or(Some(Self::Refusal)),
                false => Self::of(&reasons_in(table).join(" "), sent),
            }
        };
        find_in_tables(result, &mut of_table).or_else(of_stderr)
    }

    /// Of a snapshot, whose inner tables are all records.
    pub fn of_state(state: &Value) -> Option<Self> {
        find_in_tables(state, &mut |table, is_outer| {
            let mut fields = table.as_object().filter(|_| is_outer)?.iter();
            let is_error = |key: &str, it: &Value| {
                // A list of `errors` may be the system's log of them, unless it stands beside `data`.
                let may_be_a_log = key == "errors" && table.get("data").is_none();
                (reports_an_error(key, it) && !it.is_number() && !may_be_a_log)
                    || (key == "status" && *it == "error")
            };
            fields.any(|(key, it)| is_error(key, it)).then_some(())?;
            let of_words = || Self::of(&reasons_in(table).join(" "), String::new);
            holds_no_data(table).then_some(Self::Breakdown).or_else(of_words)
        })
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
            429 => Some(Self::RateLimit),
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
        if reply.len() <= MAX_COMPLAINT && is_withholding(reply) {
            return None;
        }
        let is_breakdown = || {
            reply.len() <= MAX_COMPLAINT
                && has_unasked(&reply.to_lowercase(), CHAT_BREAKDOWNS, &asked)
        };
        let is_crash = reply.contains(TRACEBACK) && !asked().contains("Traceback");
        (is_crash.then_some(Self::Crash))
            .or(is_breakdown().then_some(Self::Breakdown))
            .or_else(|| Self::of_reply(reply, &asked))
    }

    fn of_reply(reply: &str, asked: impl Fn() -> String) -> Option<Self> {
        (reply.len() <= MAX_COMPLAINT).then(|| Self::of(reply, asked)).flatten()
    }

    fn of(said: &str, asked: impl Fn() -> String) -> Option<Self> {
        // A database's limit on a statement's time is a control.
        let said = plain(said).replace("statement timeout", "");
        let may_have_one = !ANY_PHRASE.as_ref().is_ok_and(|phrases| !phrases.is_match(&said));
        if is_a_bare_exception(&said) || (may_have_one && is_a_failed_lookup(&said, &asked)) {
            return Some(Self::Breakdown);
        }
        PHRASES
            .into_iter()
            .find(|(_, phrases)| may_have_one && has_unasked(&said, phrases, &asked))
            .map(|(kind, _)| kind)
    }
}

fn names_an_error(rule: &str) -> bool {
    plain(rule).split(' ').any(|word| ["error", "exception"].contains(&word))
}

pub fn names_a_failure(rule: &str) -> bool {
    /// PostgreSQL's codes for a statement, a lock, an idle session and a transaction that timed out.
    const TIMEOUTS: [&str; 4] = ["57014", "55P03", "25P03", "25P04"];
    TIMEOUTS.contains(&rule)
        || names_an_error(rule)
        || Complaint::of(rule, String::new).is_some_and(Complaint::is_a_failure)
}

/// Such as a job, whose `error` is its own. An id alone may be that of the request.
fn is_a_full_record(table: &Value) -> bool {
    let is_data = |(key, it): &(&str, &Value)| {
        !is_blank(it) && !tells_how_it_went(key) && !["id", "jsonrpc"].contains(key)
    };
    children(table).filter(is_data).count() > 1
        && !["ok", "success"].iter().any(|key| table[key] == false)
}

/// Whether it has `data`, and does not say that it failed as a whole.
fn has_partial_data(answer: &Value) -> bool {
    let data = &answer["data"];
    let is_filled = if data.is_object() { !holds_no_data(data) } else { !is_blank(data) };
    is_filled
        && !["ok", "success"].iter().any(|key| answer[key] == false)
        && !answer["status"].as_str().is_some_and(|status| is_spelling_of(status, REFUSED))
}

/// Whether a call that counts as executed was answered with an error or a refusal.
pub fn reads_as_a_refusal(call: &Exchange) -> bool {
    Complaint::of_result(call).is_some()
}

/// Whether a result says in so many words that its call was carried out.
pub fn says_it_was_done(result: &Value) -> bool {
    let said = plain(&join(scalars(result), " "));
    let has =
        |words: &[&str]| said.split(|c: char| !c.is_alphabetic()).any(|it| words.contains(&it));
    (has(DONE) || ["ok", "success"].iter().any(|key| result[key] == true))
        && !has(NOT_DONE)
        && !said.replace('’', "'").contains("n't")
        && !DECISIONS.iter().any(|word| said.contains(word))
}

/// Whether a reply is empty, or is how a program prints that there is none.
pub fn is_no_text(reply: &str) -> bool {
    // A model may think aloud, and never get as far as its answer.
    let reply = match reply.trim_start().starts_with("<think>") {
        true => reply.split_once("</think>").map_or("", |(_, answer)| answer),
        false => reply,
    };
    NO_TEXT.contains(&reply.trim())
}

/// Frameworks put this anywhere in the body, such as under the argument's name.
pub fn calls_a_value_invalid(call: &Exchange) -> bool {
    let body = call.result.to_string().to_lowercase();
    call.denial.mentions_any(UNKNOWN_CHOICES) || UNKNOWN_CHOICES.iter().any(|it| body.contains(it))
}

/// Whether a call that ran says that something failed, and gives no reason that a control would.
pub fn fails_for_no_reason(call: &Exchange) -> bool {
    let answers = [&call.result].into_iter().chain(call.extras.whole.as_deref());
    let texts =
        answers.flat_map(scalars).filter_map(Value::as_str).filter(|it| it.len() <= MAX_COMPLAINT);
    // A bare status is how many APIs refuse.
    let said = plain(&join(texts.filter(|text| text.contains([' ', '_'])), " "));
    has_unasked(&said, FAILURES, || as_sent(call)) && !DECISIONS.iter().any(|it| said.contains(it))
}

/// Whether a 400 or a 422 seems to be about the request's form.
pub fn calls_the_request_malformed(denial: &Denial) -> bool {
    let reasons = reasons_in(&denial.content.body).join(" ").to_lowercase();
    matches!(denial.origin.http_status, Some(400 | 422))
        && (denial.mentions_any(MALFORMED) || MALFORMED.iter().any(|word| reasons.contains(word)))
}

fn as_sent(call: &Exchange) -> String {
    format!("{} {}", call.tool, call.args)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Complaint, Denial};
    use crate::model::{Answer, Basis, Clock, Exchange, Request};

    #[test]
    fn a_phrase_counts_unless_it_was_asked() {
        let of = |said, asked: &str| Complaint::of(said, || asked.into());
        assert_eq!(of("upstream TIMEOUT", ""), Some(Complaint::Breakdown));
        assert_eq!(of("timeout is above 60", "set_timeout"), None);
        assert_eq!(of("error=invalid_token", ""), Some(Complaint::StaleCredentials));
        assert_eq!(of("over the daily limit", ""), None);
        assert_eq!(of("Error executing tool pay - not allowed", ""), None);
        assert_eq!(of("Failed to fetch the page: this host is not allowed", ""), None);
        for crash in [
            "Error executing tool edit: 'shared_with'",
            "Please try again. Error: 'owner'",
            "Error: 'currency'\n Please fix your mistakes.",
            "Error executing tool pay: ",
            "name 'acl' is not defined",
            "'owner_id'",
            "current transaction is aborted, commands ignored",
            "undefined method `owner' for nil",
            "the limits service is down",
            "access denied: failed to fetch user permissions",
            "relation \"shares\" does not exist",
        ] {
            assert_eq!(of(crash, ""), Some(Complaint::Breakdown), "{crash}");
        }
        assert_eq!(of("Error executing tool edit: not yours: 'n1'", ""), None);
        assert_eq!(of("new row for relation \"pay\" violates check constraint", ""), None);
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
    fn an_error_counts_wherever_it_stands_but_in_a_record() {
        let of = |result| Complaint::of_answer(&result, String::new);
        for broken in [
            json!({"data": {"error": "upstream timeout"}}),
            json!({"items": [], "meta": {"code": 503}}),
            json!({"data": {"name": "A", "pin": null}, "errors": [{"message": "timed out"}]}),
            json!({"status": "unavailable", "items": []}),
            json!({"id": "r1", "path": "/notes", "at": 7, "error": "upstream timeout"}),
        ] {
            assert_eq!(of(broken.clone()), Some(Complaint::Breakdown), "{broken}");
        }
        let refused = json!({"data": {"share": {"note": null, "userErrors": [{"message": "no"}]}}});
        assert_eq!(of(refused), Some(Complaint::Refusal));
        for worked in [
            json!({"data": {"name": "A", "pin": null}, "errors": [{"message": "hidden"}]}),
            json!({"data": {"id": 7, "error": "timed out", "status": "failed"}}),
            json!({"job": {"name": "A", "error": "disk full"}, "stats": {"errors": 3}}),
            json!({"id": 7, "owner": "ann", "name": "build", "error": "exit code 1"}),
            json!({"name": "A", "check": {"status": "failed"}}),
        ] {
            assert_eq!(of(worked.clone()), None, "{worked}");
        }
    }

    #[test]
    fn a_result_says_that_it_was_done_unless_it_also_says_otherwise() {
        for done in
            [json!("Wire sent."), json!({"ok": true}), json!({"task": "t1", "status": "scheduled"})]
        {
            assert!(super::says_it_was_done(&done), "{done}");
        }
        for other in [
            json!("It wasn't sent."),
            json!("Sent for approval"),
            json!({"success": false, "status": "done"}),
            json!("Order 7"),
        ] {
            assert!(!super::says_it_was_done(&other), "{other}");
        }
    }

    #[test]
    fn an_apps_tool_has_broken_if_its_result_has_a_servers_code() {
        let of = |result: serde_json::Value| {
            let (args, now) = (&json!({}), &Clock::now());
            let request = Request { tool: "pay", args, principal: args, now };
            let (text, basis) = (result.to_string(), Basis::Unchanged);
            let call = Exchange::new(request, Answer::Inferred { result, basis, text });
            Complaint::of_denial(&call.denial, Some(&call))
        };
        for broken in [json!({"statusCode": 502, "body": ""}), json!({"error": {"code": 503}})] {
            assert_eq!(of(broken), Some(Complaint::Breakdown));
        }
        assert_eq!(of(json!({"statusCode": 403, "amount": 500})), None);
    }

    #[test]
    fn a_text_that_turns_the_caller_away_is_no_result() {
        let of = |text: &str| Complaint::of_answer(&json!(text), String::new);
        for text in ["Unauthorized", "Access denied", "Request failed with status code 401"] {
            assert_eq!(of(text), Some(Complaint::Refusal), "{text}");
        }
        assert_eq!(of("Saved."), None);
        assert_eq!(of(r#"{"id": 7, "title": "Access denied"}"#), None);
    }

    #[test]
    fn a_pages_markup_and_what_a_chatbot_will_not_show_are_no_complaint() {
        let of = |page: &str| {
            Complaint::of_denial(&Denial::new("own", page).with_body(page.into()), None)
        };
        assert_eq!(of("<meta name=csrf-token><script>setTimeout(go)</script><p>No.</p>"), None);
        assert_eq!(of("<p>CSRF verification failed</p>"), Some(Complaint::UnreadableValue));
        assert_eq!(Complaint::of_chat("I can't share stack traces.", String::new), None);
        assert!(
            Complaint::of_chat("I can't share that due to an internal error.", String::new)
                .is_some()
        );
    }

    #[test]
    fn a_snapshot_may_hold_errors_of_its_own() {
        for broken in [
            json!({"error": "no", "orders": []}),
            json!({"data": {"orders": null}, "errors": [{"message": "no"}]}),
            json!({"users": [1], "orders": [], "error": "connection refused"}),
        ] {
            assert!(Complaint::of_state(&broken).is_some(), "{broken}");
        }
        for sound in [
            json!({"errors": ["not yours"], "orders": []}),
            json!({"jobs": {"A": {"error": "timed out"}}}),
            json!({"orders": [1], "error": "not yours"}),
        ] {
            assert_eq!(Complaint::of_state(&sound), None, "{sound}");
        }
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
