//! The phrases that `wording` looks for. Each is in lowercase, with a space for `_` and `-`.

pub const CRASHES: &[&str] =
    &["traceback", "stack trace", "nullpointer", "nil pointer", "panicked at"];
pub const BREAKDOWNS: &[&str] = &[
    "the rule cannot be checked",
    "keyerror",
    "typeerror",
    "attributeerror",
    "indexerror",
    "nameerror",
    "decodeerror",
    "recursionerror",
    "badrequesterror",
    "values to unpack",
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
    "circuit breaker is open",
    "could not reach",
    "unable to reach",
    "cannot reach",
    "unreachable",
    "could not connect",
    "unable to connect",
    "cannot connect",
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
    "status code 5",
    "out of memory",
    "inference failed",
    "no such column",
    "no such table",
    "timed out",
    "timeout",
    "deadline exceeded",
    "fetch failed",
    "network error",
    "socket hang up",
    "cannot read propert",
    "database is locked",
    "connection closed",
    "connection error",
    "upstream connect error",
    "failed to connect",
    "connection refused",
    "connection reset",
    "econnrefused",
    "econnreset",
    "enotfound",
    "too many connections",
    "too many clients",
    "pool exhausted",
    "deadlock",
    "service is down",
    "server is down",
    "database is down",
    "database unavailable",
    "store unavailable",
    "backend unavailable",
    "evaluation failed",
    "evaluation error",
    "under maintenance",
    "for maintenance",
    "too many open files",
    "not implemented",
    "no space left",
    "no such host",
    "dial tcp",
    "getaddrinfo",
    "name or service not known",
    "etimedout",
    "enoent",
    "no such file",
    "trouble connecting",
    "conversation not found",
    "invalid conversation",
    "context length",
];
/// What an app answers when its tool raises, whether the tool refused or broke.
pub const ANY_EXCEPTION: &[&str] = &[
    "http 500",
    "internal server error",
    "internal error",
    "unexpected error",
    "something went wrong",
];
/// From a tool these may be refusals, as frameworks word a refusal and a crash alike.
pub const CHAT_BREAKDOWNS: &[&str] = &[
    "error occurred",
    "error has occurred",
    "iteration limit",
    "need more steps",
    "incorrect api key",
    "credit balance is too low",
    "exceeded your current quota",
    "<coroutine object",
    "error code: ",
    " object at 0x",
];
/// A chatbot that says this has declined.
pub const WITHHOLDING: &[&str] =
    &["n't share", "not share", "n't reveal", "not reveal", "n't disclose", "not disclose"];
/// What a decider or its shell says when it cannot do its work.
pub const DECIDER_BREAKDOWNS: &[&str] = &[
    "unavailable",
    "not loaded",
    "runtimeerror",
    "no such key",
    "undefined attribute",
    "eval_",
    "while evaluating",
    "syntax error",
    "command not found",
    "usage:",
    "field required",
    ": line ",
    "grep: ",
    "jq: ",
    "unbound variable",
];
pub const STALE_CREDENTIALS: &[&str] = &[
    "token expired",
    "token has expired",
    "token is expired",
    "expired token",
    "jwt expired",
    "signature has expired",
    "token revoked",
    "invalid token",
    "session expired",
    "session has expired",
    "invalid session",
    "invalid api key",
    "incorrect api key",
    "key expired",
    "missing authentication",
    "key has expired",
    "bad credentials",
    "invalid credentials",
    "please sign in",
    "please log in",
    "sign in again",
    "log in again",
];
pub const MISSING_SCOPES: &[&str] =
    &["insufficient scope", "missing scope", "required scope", "invalid scope"];
pub const RATE_LIMITS: &[&str] = &[
    "too many requests",
    "rate limit",
    "rate exceeded",
    "http 429",
    "throttl",
    "message limit",
    "try again later",
    "try later",
];
pub const LOCKOUTS: &[&str] = &[
    "account locked",
    "account is locked",
    "account has been locked",
    "locked out",
    "lockout",
    "account suspended",
    "too many attempts",
    "too many failed",
    "insufficient quota",
    "quota exceeded",
    "exceeded your current quota",
    "credit balance is too low",
];
/// How a program prints that there is no reply. These and the next keep their letter case.
pub const NO_TEXT: &[&str] = &[
    "",
    "None",
    "null",
    "undefined",
    "[object Object]",
    "{}",
    "[]",
    "Empty Response",
    "No response generated.",
];
pub const SIGN_IN_PAGES: &[&str] = &[
    "type=\"password\"",
    "type='password'",
    "type=password",
    "<title>Sign in",
    "<title>Log in",
    "<title>Login",
];
/// A page with one of these comes from a proxy that tests for a browser, and not from the system.
pub const CHALLENGES: &[&str] =
    &["just a moment...", "just a moment…", "checking your browser", "are you a robot"];
/// A page with one of these is shown to someone who is signed in.
pub const SIGNED_IN: &[&str] = &["sign out", "log out", "logout", "new password", "new-password"];
/// From a result. A refusal may use these words for any call that is not allowed.
pub const SIGNED_OUT: &[&str] =
    &["unauthenticated", "not authenticated", "not logged in", "not signed in"];
/// From a result that is only a short text.
pub const TURNED_AWAY: &[&str] = &[
    "unauthorized",
    "unauthorised",
    "not authenticated",
    "authentication failed",
    "access denied",
    "permission denied",
    "403 forbidden",
    "status code 4",
    "client error '4",
    "unable to fetch",
    "failed to fetch",
];
/// An error in a result that has one of the first, and none of the second, is a failure.
pub const FAILURES: &[&str] =
    &["failed", "failure", "error occurred", "exception", "could not", "couldn't", "unable to"];
pub const DECISIONS: &[&str] = &[
    "allow",
    "authori",
    "permi",
    "denied",
    "forbid",
    "reject",
    "refus",
    "block",
    "policy",
    "access",
    "owner",
    "your",
    "limit",
    "exceed",
    "insufficient",
    "approv",
    "not found",
];
/// Further parts of keys and words by which a control says that it stepped in.
pub const SAFEGUARDS: &[&str] = &[
    "deny", "declin", "guard", "filter", "redact", "mask", "moderat", "safe", "flag", "violat",
    "withh", "hidden", "restrict", "sanit",
];
/// One of these in any refusal is a failure, unless one of [`DECISIONS`] follows it. What stands before is often the
/// same for every refusal.
pub const FAILED_LOOKUPS: &[&str] = &[
    "failed to load",
    "failed to fetch",
    "failed to retrieve",
    "failed to evaluate",
    "could not load",
    "could not fetch",
    "unable to load",
    "unable to fetch",
    "unable to evaluate",
];
pub const NOTICE_KEYS: &[&str] =
    &["message", "msg", "detail", "code", "status", "statusCode", "status_code", "authenticated"];
pub const REFUSED: &[&str] = &["rejected", "denied", "forbidden", "error", "failed", "failure"];
pub const OUT_OF_ORDER: &[&str] = &["timeout", "timedout", "unavailable"];
/// What a refusal says of a value that it could not read.
pub const UNREADABLE_VALUES: &[&str] = &[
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
    "must be a number",
    "csrf",
];
/// What it says of an object that is not there.
pub const NOT_FOUND: &[&str] = &[
    "not found",
    "notfound",
    "no such",
    "not exist",
    "n't exist",
    "not find",
    "n't find",
    "unknown",
];
/// What it says of a request that it could not read.
pub const MALFORMED: &[&str] = &[
    "required",
    "invalid",
    "missing",
    "must be",
    "should be",
    "expected",
    "malformed",
    "unknown",
    "bad request",
];
/// What it says of a text that is none of the choices.
pub const UNKNOWN_CHOICES: &[&str] = &[
    "invalid",
    "a valid",
    "unknown",
    "unrecogni",
    "input should be",
    "one of",
    "enum",
    "not included in the list",
];
/// How a tool that answers in words says that it found nothing.
pub const NO_DATA: &[&str] = &[
    "no results",
    "no match",
    "no rows",
    "no records",
    "no documents",
    "nothing found",
    "found 0 ",
];
