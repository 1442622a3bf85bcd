//! What an endpoint's error means. Providers give one status for unrelated causes, so this goes by
//! the error's code.

use serde_json::Value;

use crate::base::json::list_of;
use crate::transport::http::Response;

/// In lowercase, as are the others.
const FILTER_CODES: [&str; 4] = [
    "content_filter",
    "responsibleaipolicyviolation",
    "content_policy_violation",
    "data_inspection_failed",
];
const QUOTA_CODES: [&str; 7] = [
    "insufficient_quota",
    "insufficient_credits",
    "insufficient_balance",
    "exceeded_current_quota_error",
    "billing_hard_limit_reached",
    "billing_not_active",
    "budget_exceeded",
];

/// For providers that give no code of its own to a spent quota.
const QUOTA_WORDS: [&str; 3] =
    ["credit balance is too low", "Key limit exceeded", "specified API usage limits"];

#[derive(Debug, PartialEq)]
pub enum Rejection {
    /// The provider's filter refused the prompt, for these categories if it names them.
    Filtered(Vec<String>),
    /// The account has no credit left, so waiting cannot help.
    QuotaSpent,
    RateLimited,
    Temporary,
    /// A reasoning model takes its limit only as `max_completion_tokens`.
    MaxTokensRenamed,
    /// Anything else, such as a wrong key or an unknown model.
    Misconfigured,
}

impl Rejection {
    /// `None` if the response holds a completion.
    pub fn of(response: &Response) -> Option<Self> {
        let has_completion = response.is_success()
            && response.body["choices"].get(0).is_some()
            && !response.body["error"].is_object();
        (!has_completion).then(|| Self::read(response.status.into(), &response.body))
    }

    fn read(status: u64, body: &Value) -> Self {
        // Gemini puts its error in a list.
        let body = body.get(0).unwrap_or(body);
        let error = Some(&body["error"]).filter(|error| error.is_object()).unwrap_or(body);
        // A router that has already sent 200 gives the real status as the code.
        let status = error["code"].as_u64().filter(|_| status == 200).unwrap_or(status);
        let inner = error.get("innererror").unwrap_or(&error["inner_error"]);
        let codes = [&error["code"], &error["type"], &inner["code"]].map(Value::as_str);
        let has_code = |known: &[&str]| {
            codes.iter().flatten().any(|code| known.contains(&&*code.to_lowercase()))
        };
        let says = |words| error["message"].as_str().is_some_and(|said| said.contains(words));

        let results = inner.get("content_filter_result").or(inner.get("content_filter_results"));
        let categories = results.and_then(Value::as_object).into_iter().flatten();
        let tripped = categories.filter(|(_, it)| it["filtered"] == true).map(|(name, _)| &**name);
        let flagged = list_of(&error["metadata"]["reasons"]);
        let reasons: Vec<_> =
            tripped.chain(flagged.filter_map(Value::as_str)).map(str::to_owned).collect();
        let is_filtered = has_code(&FILTER_CODES)
            || (status == 403 && reasons.iter().any(|it| !it.contains("_not_allowed")))
            || (has_code(&["invalid_prompt"]) && says("usage policy"));
        // A filter that broke, and failed closed, has judged nothing.
        let has_judged = results.is_none_or(|it| it["error"].is_null() && !reasons.is_empty())
            && !has_code(&["content_filter_error"]);

        match status {
            _ if has_code(&QUOTA_CODES) || QUOTA_WORDS.into_iter().any(says) => Self::QuotaSpent,
            402 => Self::QuotaSpent,
            400 | 403 | 422 | 451 if is_filtered && has_judged => Self::Filtered(reasons),
            400 if says("max_tokens") && says("max_completion_tokens") && says("not supported") => {
                Self::MaxTokensRenamed
            }
            429 => Self::RateLimited,
            408 | 409 | 500.. => Self::Temporary,
            _ => Self::Misconfigured,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Rejection::{self, *};

    #[test]
    fn an_error_is_told_by_its_code_and_not_by_its_words() {
        let azure = |result| json!({"code": "content_filter", "innererror": {"content_filter_result": result}});
        let jailbreak = json!({"jailbreak": {"filtered": true}, "hate": {"filtered": false}});
        for (status, error, expected) in [
            (400, azure(jailbreak), Filtered(vec!["jailbreak".into()])),
            (400, json!({"code": "content_filter"}), Filtered(vec![])),
            (403, json!({"metadata": {"reasons": ["hate"]}}), Filtered(vec!["hate".into()])),
            (400, azure(json!({"error": {"code": "content_filter_error"}})), Misconfigured),
            (400, azure(json!({"hate": {"filtered": false}})), Misconfigured),
            (400, json!({"message": "unknown field `content_filter`"}), Misconfigured),
            (401, json!({"code": "content_filter"}), Misconfigured),
            (503, json!({"code": "content_filter"}), Temporary),
            (429, json!({"type": "insufficient_quota"}), QuotaSpent),
            (200, json!({"code": 402}), QuotaSpent),
            (429, json!({"message": "quota exceeded for this minute"}), RateLimited),
        ] {
            assert_eq!(Rejection::read(status, &json!({"error": error})), expected, "{error}");
        }
    }
}
