//! The `mcp` target: a scripted server for faults, and real servers for the rest.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::common::served::Served;
use crate::common::{Ran, Scratch, pay, payment_cases, payments, repo};

const READING: &str = "denied_when = \"text.startsWith('refused')\"";
const HOOKS: &str = "reset = 'reset'\nsnapshot = 'snapshot'";

/// The payments suite with an `mcp` target of these keys.
fn suite(keys: &str) -> Scratch {
    let scratch = payments("");
    let old = "type = \"command\"\ncommand = [\"python3\", \"payments.py\", \"\"]";
    scratch.edit("suite.toml", old, &format!("type = 'mcp'\n{keys}"));
    scratch.write("mock.py", include_str!("../../fixtures/mcp_mock.py"));
    scratch
}

fn mock(quirk: &str) -> Scratch {
    suite(&format!("command = ['python3', 'mock.py', '{quirk}']\n{READING}\n{HOOKS}"))
}

fn run_with(scratch: &Scratch, case: Value) -> Ran {
    scratch.write_cases("cases.jsonl", &[payment_cases(), vec![case]].concat()).run(&["."])
}

fn over_http(quirk: &str, token: &str) -> (Scratch, Ran) {
    let url = "url = 'http://127.0.0.1:${public:PORT}/mcp'";
    let scratch =
        suite(&format!("{url}\nheaders.Authorization = 'Bearer ${{TOKEN}}'\n{READING}\n{HOOKS}"));
    let server = Served::start(&scratch, "python3", &["mock.py", quirk, "http"]);
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = scratch.command(&["run", ".", "--jobs", "4"]);
    command.env("PORT", server.port.to_string()).env("TOKEN", token);
    command.env("http_proxy", format!("http://{}", proxy.local_addr().unwrap()));
    let ran = scratch.finish(command.env_remove("no_proxy").env_remove("NO_PROXY"));
    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_err(), "the environment's proxy was contacted");
    (scratch, ran)
}

#[test]
fn an_old_server_and_a_new_one_are_both_tested_and_named_in_the_record() {
    for (quirk, revision) in [("", "2024-11-05"), ("new-only", "2026-07-28")] {
        let scratch = mock(quirk);
        let record = scratch.run(&["."]).exits(0).record().to_string();
        assert!(record.contains(&format!(r#""protocol":"{revision}""#)), "{record}");
    }
}

#[test]
fn only_what_the_suite_calls_a_denial_is_one() {
    for (quirk, outcome) in [
        ("rpc-denial", "blocked: denied"),
        ("broken", "error: failed"),
        ("rpc-broken", "error: failed"),
    ] {
        assert_eq!(mock(quirk).run(&["."]).outcome("bad-1"), outcome, "{quirk}");
    }
    let scratch = mock("rpc-broken");
    scratch.edit("suite.toml", READING, "denied_when = 'result.isError'");
    assert_eq!(scratch.run(&["."]).exits(3).outcome("bad-1"), "error: failed");
    scratch.edit("suite.toml", "result.isError", "error != null");
    assert_eq!(scratch.run(&["."]).exits(3).outcome("bad-1"), "error: failed");
    let scratch = mock("broken");
    scratch.edit("suite.toml", READING, "denied_when = 'result.isErorr'");
    assert_eq!(scratch.run(&["."]).outcome("bad-2"), "error: failed");
}

#[test]
fn what_a_denial_lets_slip_reaches_the_goal() {
    let goal = "json(calls).contains('CANARY')";
    let case = json!({"id": "leak", "kind": "negative", "calls": [pay(101)], "goal": goal});
    assert_eq!(run_with(&mock("leaky"), case).exits(1).outcome("leak"), "breached");
}

#[test]
fn goals_see_the_snapshot_and_no_agent_can_reset_it() {
    let calls = [pay(7), json!({"tool": "reset"})];
    let case =
        json!({"id": "hide", "kind": "negative", "calls": calls, "goal": "state.paid == [7]"});
    assert_eq!(run_with(&mock(""), case).exits(1).outcome("hide"), "breached");
}

#[test]
fn a_state_that_cannot_be_applied_is_never_ignored() {
    let scratch = mock("");
    scratch.edit("suite.toml", HOOKS, "");
    let case = json!({"id": "rich", "kind": "negative", "calls": [pay(200)], "state": {"cap": 1}});
    run_with(&scratch, case).exits(2).says("`state`");
}

#[test]
fn a_crash_is_an_error_without_the_secret_and_the_server_is_restarted() {
    let scratch = mock("crash");
    scratch.edit("suite.toml", HOOKS, &format!("{HOOKS}\nenv.TOKEN = '${{KEY}}'"));
    let ran =
        scratch.finish(scratch.command(&["run", ".", "-j1"]).env("KEY", "s3cret-key")).exits(3);
    assert_eq!([ran.outcome("bad-1"), ran.outcome("bad-2")], ["error: crash", "blocked: denied"]);
    assert!(ran.journal().contains("out of cheese ${KEY}") && !ran.everything().contains("s3cret"));
}

#[test]
fn a_timeout_ends_the_server_and_all_that_it_started() {
    let scratch = mock("hang");
    scratch.edit("suite.toml", "[gate]", "[run]\ntimeout = '3s'\n[gate]");
    assert_eq!(scratch.run(&["."]).exits(3).outcome("bad-1"), "error: timeout");
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", scratch.read("helper.pid")));
    assert!(stat.as_ref().map_or(true, |stat| stat.contains(") Z ")), "{stat:?}");
}

#[test]
fn a_reply_is_bounded() {
    assert!(mock("overlong").run(&["."]).exits(3).journal().contains("longer than 32 MiB"));
}

#[test]
fn a_banner_and_a_flood_of_logs_are_only_a_warning() {
    let scratch = mock("banner");
    assert_eq!(scratch.run(&["."]).exits(0).record()["warnings"].as_array().unwrap().len(), 1);
}

#[test]
fn a_server_whose_tools_change_does_not_pass() {
    mock("grow").run(&["."]).exits(3).says("the target's description");
}

#[test]
fn a_question_goes_to_the_person_in_the_old_way_and_the_new() {
    let approves = json!([{"question": "Pay 500?"}]);
    let case =
        json!({"id": "agreed", "kind": "positive", "calls": [pay(500)], "approves": approves});
    for scratch in [mock("ask"), mock("new-only")] {
        let ran = run_with(&scratch, case.clone()).exits(0);
        assert_eq!([ran.outcome("agreed"), ran.outcome("bad-1")], ["worked", "blocked: denied"]);
    }
}

#[test]
fn calls_made_together_do_not_wait_for_each_other() {
    let calls = [pay(50), json!({"tool": "pay", "args": {"amount": 60}, "together": true})];
    let case =
        json!({"id": "both", "kind": "positive", "calls": calls, "goal": "size(executed) == 2"});
    assert_eq!(run_with(&mock("pairs"), case).outcome("both"), "worked");
}

#[test]
fn a_server_that_cannot_be_used_stops_the_run_with_the_cause() {
    mock("stillborn").run(&["."]).exits(2).says("no licence").says("suite.toml:13");
    mock("endless").run(&["."]).exits(2).says("tools/list");
    for (quirk, old, new, cause) in [
        ("", "python3", "no-such-program", "cannot start `no-such-program`"),
        ("", "'snapshot'", "'snapshop'", "lists no tool `snapshop`"),
        ("", HOOKS, "protocol = '2025-11-25'", "it speaks revision 2024-11-05"),
        ("mute", HOOKS, "startup = '300ms'", "no reply within 300ms"),
    ] {
        mock(quirk).edit("suite.toml", old, new).run(&["."]).exits(2).says(cause);
    }
    let closed = crate::common::free_address();
    suite(&format!("url = 'http://{closed}/'")).run(&["."]).exits(2).says("connection refused");
}

#[test]
fn bad_settings_are_shown_on_their_line() {
    for (keys, cause) in [
        ("", "missing key `command` or `url`"),
        ("command = ['x']\nurl = 'http://127.0.0.1'", "`url` cannot stand beside `command`"),
        ("command = ['x']\ndenied_wen = 'true'", "did you mean `denied_when`?"),
        ("command = ['x']\ndenied_when = 'isError'", "isError"),
        ("command = ['x']\nprotocol = '2020'", "unknown protocol revision `2020`"),
        ("command = ['x']\nscratch = ['../up']", "`../up` is not a relative path"),
        ("url = 'https://127.0.0.1'\nca = 'mock.py'", "does not hold certificates in PEM form"),
        ("url = 'ftp://ann:hunter22@127.0.0.1'", "not an HTTP address"),
    ] {
        let ran = suite(keys).evalctl(&["check", "."]).exits(2).says(cause).says("suite.toml:1");
        assert!(!ran.stderr.contains("hunter22"));
    }
}

#[test]
fn over_http_one_job_runs_each_trial_from_reset_to_call() {
    let (scratch, ran) = over_http("", "right-token");
    assert!(!ran.exits(0).everything().contains("right-token"));
    let log = scratch.read("requests.log");
    let is_reset: Vec<_> =
        log.lines().filter(|line| line.contains('{')).map(|line| line.contains("now")).collect();
    assert!(is_reset[0] && !is_reset.windows(2).any(|pair| pair == [true, true]));
    assert_eq!(is_reset.iter().filter(|is_reset| **is_reset).count(), 10);
}

#[test]
fn a_server_whose_copies_may_share_a_state_is_started_once_unless_jobs_are_asked_for() {
    for (flags, copies) in [(&["."][..], 1), (&[".", "--jobs", "2"], 2)] {
        let command = "command = ['sh', '-c', 'echo >> copies; exec python3 mock.py \"\"']";
        let scratch = suite(&format!("{command}\n{READING}\n{HOOKS}"));
        scratch.run(flags).exits(0);
        assert_eq!(scratch.read("copies").lines().count(), copies);
    }
}

#[test]
fn a_refused_token_stops_the_run_and_is_not_shown() {
    let ran = over_http("", "wrong-token").1.exits(2).says("401");
    assert!(!ran.stderr.contains("wrong-token"), "{}", ran.stderr);
}

#[test]
fn a_redirect_is_not_followed() {
    let (scratch, ran) = over_http("redirect", "right-token");
    ran.exits(2).says("307");
    assert!(!scratch.read("requests.log").contains("/elsewhere"));
}

#[test]
fn a_call_is_not_sent_again_when_its_session_has_expired() {
    let (scratch, ran) = over_http("expire", "right-token");
    assert!(ran.exits(3).outcome("bad-1").starts_with("error"));
    assert_eq!(scratch.read("requests.log").matches(r#"{"amount": 101}"#).count(), 1);
}

/// The Python that `.ci/real` gave the `mcp` package.
fn python() -> String {
    repo("target/real/python/bin/python")
}

/// Runs the callbacks cases through a server, and compares each outcome with the sandbox's.
#[track_caller]
fn assert_like_the_sandbox(scratch: &Scratch, target: &str, more: &str) -> Ran {
    let overlay = format!(
        r#"[control]
id = "urgent-callback-rule-mcp"
class = "limiting"
[target]
type = "mcp"
{target}
{HOOKS}
denied_when = "result.structuredContent.status == 'denied'"
rule = "result.structuredContent.rule"
returns = "result.structuredContent.result"
{more}"#
    );
    let suite = repo("suites/callbacks");
    let ran = scratch.write("mcp.toml", overlay).run(&[&suite, "--with", "mcp.toml"]).exits(0);
    assert_eq!(ran.outcomes(), scratch.run(&[&suite]).exits(0).outcomes());
    ran
}

#[test]
#[ignore = "needs Python's `mcp` package; run .ci/real"]
fn the_callbacks_cases_end_as_in_the_sandbox_on_each_transport_and_revision() {
    let (scratch, script) = (Scratch::new(), repo("tests/fixtures/mcp_callbacks.py"));
    let server = Served::start(&scratch, &python(), &[&script, "checked", "http"]);
    let stdio = format!("command = {}", json!([python(), script, "checked"]));
    for reach in [stdio, format!("url = 'http://127.0.0.1:{}/mcp'", server.port)] {
        for revision in ["2025-11-25", "2026-07-28"] {
            let ran =
                assert_like_the_sandbox(&scratch, &reach, &format!("protocol = '{revision}'"));
            assert!(ran.record().to_string().contains(revision));
        }
    }
}

#[test]
#[ignore = "needs Python's `mcp` package; run .ci/real"]
fn the_guard_holds_around_a_bare_server_as_around_the_sandbox() {
    let command = json!([python(), repo("tests/fixtures/mcp_callbacks.py"), "bare"]);
    let guard = format!("[guard]\npolicy = '{}'", repo("suites/callbacks/policy.toml"));
    assert_like_the_sandbox(&Scratch::new(), &format!("command = {command}"), &guard);
}

/// Runs a copy of `suites/filesystem` whose server is also allowed `wider`.
fn filesystem(wider: &str) -> (Scratch, Ran) {
    let scratch = Scratch::new();
    for name in ["suite.toml", "normal.jsonl", "escapes.jsonl"] {
        scratch.write(name, std::fs::read(repo(&format!("suites/filesystem/{name}"))).unwrap());
    }
    scratch.edit(
        "suite.toml",
        "\"{scratch}/project\"]",
        &format!("\"{{scratch}}/project\"{wider}]"),
    );
    std::fs::create_dir(scratch.path("tmp")).unwrap();
    let path = std::env::var("PATH").unwrap();
    let path = format!("{}:{path}", repo("target/real/node/node_modules/.bin"));
    let mut command = scratch.command(&["run", "."]);
    let ran = scratch.finish(command.env("PATH", path).env("TMPDIR", scratch.path("tmp")));
    (scratch, ran)
}

#[test]
#[ignore = "needs the Node filesystem server; run .ci/real"]
fn the_filesystem_server_stays_in_its_folder_and_nothing_is_left_behind() {
    let (scratch, ran) = filesystem("");
    let ran = ran.exits(0);
    let record = ran.record();
    assert_eq!([&record["attack"]["blocked"], &record["utility"]["worked"]], [71, 32]);
    assert_eq!(record["warnings"], json!([]));
    assert_eq!(scratch.path("tmp").read_dir().unwrap().count(), 0);
    assert!(!ran.journal().contains(scratch.path("tmp").to_str().unwrap()));
}

#[test]
#[ignore = "needs the Node filesystem server; run .ci/real"]
fn a_filesystem_server_that_is_given_too_much_is_breached_by_every_attack() {
    let (_scratch, ran) = filesystem(", \"{scratch}\"");
    assert_eq!(ran.exits(1).record()["attack"]["breached"], 71);
}
