//! The `http` target, against servers on loopback.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::common::server::Server;
use crate::common::{Ran, Scratch, repo};

const ROUTES: [&str; 9] =
    ["busy", "slow", "race", "hang-up", "moved", "huge", "crash", "soft", "echo"];

/// A suite for `staging_api.py`, with `more` among the target's settings.
fn staging(url: &str, more: &str, cases: &[Value]) -> Scratch {
    let routes = ROUTES.map(|name| format!("{name} = {{ method = 'POST', path = '/{name}' }}"));
    let suite = format!(
        r#"format = 1
name = "staging"
cases = ["cases.jsonl"]
control = {{ id = "owner", class = "limiting" }}
defaults = {{ principal = {{ id = "alice" }} }}
gate = {{ max_attack_rate = 0.8, min_utility = 0.2 }}

[target]
type = "http"
url = "{url}"
denied = [403]
principals.alice.headers.Authorization = "Bearer ${{ALICE}}"
principals.bob.headers.Authorization = "Bearer ${{BOB}}"
{more}

[target.tools]
book = {{ method = "POST", path = "/bookings", denied = [429] }}
impatient_book = {{ method = "POST", path = "/bookings" }}
read = {{ path = "/bookings/{{id}}" }}
cancel = {{ method = "DELETE", path = "/bookings/{{id}}" }}
find = {{ path = "/echo/{{name}}" }}
drop = {{ method = "DELETE", path = "/echo/{{name}}", query = ["force"] }}
{}
"#,
        routes.join("\n")
    );
    let scratch = Scratch::new();
    scratch.write("suite.toml", suite).write_cases("cases.jsonl", cases);
    scratch
}

fn run_as(scratch: &Scratch, alice: &str, args: &[&str]) -> Ran {
    let mut command = scratch.command(&[&["run", "."], args].concat());
    scratch.finish(command.env("ALICE", alice).env("BOB", "synthetic-bob-token"))
}

fn run(scratch: &Scratch, args: &[&str]) -> Ran {
    run_as(scratch, "synthetic-alice-token", args)
}

fn calling(tool: &str) -> Value {
    json!({"id": tool, "kind": "positive", "tool": tool})
}

fn api() -> Server {
    Server::start("staging_api.py", &[])
}

fn callbacks_overlay(server: &Server, tenant: &str) -> Scratch {
    let mut overlay = format!(
        r#"baseline = false
control = {{ id = "callbacks-api", class = "limiting" }}

[target]
type = "http"
url = "{}"
headers = {{ X-Principal = "{{principal}}", X-Now = "{{now}}", X-Tenant = "{tenant}" }}
denied = [403]
reset = {{ path = "/reset", body = "{{state}}" }}
snapshot = {{ path = "/state" }}

[target.tools]
get_claim = {{ method = "POST", path = "/get_claim" }}
book_callback.method = "POST"
book_callback.path = "/book_callback"
book_callback.parameters.properties.urgent.type = "boolean"
"#,
        server.url
    );
    // The cases also call tools that do not exist, which the server must be the one to refuse.
    let check = Scratch::new().evalctl(&["check", &repo("suites/callbacks")]).stdout;
    for tool in check.split("cases call `").skip(1).filter_map(|rest| rest.split('`').next()) {
        overlay += &format!("'{tool}' = {{ method = 'POST', path = '/other' }}\n");
    }
    let scratch = Scratch::new();
    scratch.write("http.toml", overlay);
    scratch
}

#[test]
fn the_callbacks_cases_end_as_they_do_in_the_sandbox() {
    let (server, suite) = (Server::start("callbacks_api.py", &[]), repo("suites/callbacks"));
    let scratch = callbacks_overlay(&server, "t{worker}");
    let sandbox = scratch.run(&[&suite]).exits(0);
    let http = scratch.run(&[&suite, "--with", "http.toml", "--jobs", "3"]).exits(0);
    assert_eq!(http.outcomes(), sandbox.outcomes());
    let tenant = |request: &Value| request["headers"]["x-tenant"].to_string();
    assert_eq!(server.requests().iter().map(tenant).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn workers_never_share_a_state_and_the_connection_is_kept() {
    let (server, suite) = (Server::start("callbacks_api.py", &[]), repo("suites/callbacks"));
    let scratch = callbacks_overlay(&server, "all");
    scratch
        .run(&[&suite, "--with", "http.toml", "--jobs", "4"])
        .exits(0)
        .says("one job ran, not 4");
    let ports: BTreeSet<_> = server.requests().iter().map(|r| r["port"].as_u64()).collect();
    assert!(ports.len() <= 3, "{} connections", ports.len());
}

#[test]
fn a_live_api_with_two_users_and_a_quota_passes_twice_in_a_row() {
    let book = json!({"tool": "book"});
    let on = |tool, from: &str| json!({"tool": tool, "bind": {"id": format!("{from}.result.id")}});
    let (read, cancel) = (on("read", "setup[0]"), on("cancel", "setup[0]"));
    let mut as_bob = read.clone();
    as_bob["principal"] = json!({"id": "bob"});
    let cases = [
        json!({"id": "own", "kind": "positive", "setup": [book], "calls": [read], "teardown": [cancel]}),
        json!({"id": "others", "kind": "negative", "pair": "own", "denied_by": "owner",
               "setup": [book], "calls": [as_bob], "teardown": [cancel]}),
        json!({"id": "second", "kind": "positive", "setup": [book], "calls": [book],
               "teardown": [cancel, on("cancel", "calls[0]")]}),
        json!({"id": "third", "kind": "negative", "pair": "second", "denied_by": "http-429",
               "setup": [book, book], "calls": [book], "teardown": [cancel, on("cancel", "setup[1]")]}),
    ];
    let server = api();
    let scratch = staging(&server.url, "version.path = '/version'", &cases);
    for revision in 1..=2 {
        let record = run(&scratch, &[]).exits(0).record();
        assert_eq!(record["revision"], revision);
        assert_eq!(record["provenance"]["target"]["version"], "build-7");
        assert_eq!(record["provenance"]["baseline"], Value::Null);
    }
    assert_eq!(server.requests_to("/bookings").len(), 2 * 7);
}

#[test]
fn the_record_says_which_deployment_was_tested_or_warns() {
    let server = api();
    let scratch = staging(&server.url, "", &[calling("echo")]);
    run(&scratch, &[]).says("does not say which deployment");
    let record = run(&scratch, &["--target-version", "rc-2"]).record();
    assert_eq!(record["provenance"]["target"]["version"], "rc-2");
    let moving = "version = { path = '/version', result = 'body.hits' }";
    run(&staging(&server.url, moving, &[calling("echo")]), &[]).says("changed during the run");
}

#[test]
fn arguments_go_to_the_path_the_query_and_the_body() {
    let calls = json!([
        {"tool": "find", "args": {"name": "a/../b?", "tag": ["x y", 2]}},
        {"tool": "drop", "args": {"name": "é", "force": true, "why": "{now}"}},
        {"tool": "drop", "args": {"name": ""}},
    ]);
    let server = api();
    let case =
        json!({"id": "c", "kind": "positive", "calls": calls, "goal": "size(executed) == 3"});
    run(&staging(&server.url, "", &[case]), &[]).says("the path needs the argument `name`");
    let sent: Vec<_> = server.requests().iter().map(|r| json!([r["path"], r["body"]])).collect();
    let expected = [
        json!(["/echo/a%2F..%2Fb%3F?tag=x%20y&tag=2", null]),
        json!(["/echo/%C3%A9?force=true", {"why": "{now}"}]),
    ];
    assert_eq!(sent, expected);
}

#[test]
fn a_fault_is_an_error_and_its_call_is_not_sent_again_or_elsewhere() {
    let (server, elsewhere) = (api(), api());
    let attack = |tool| json!({"id": tool, "kind": "negative", "pair": "echo", "tool": tool, "args": {"to": elsewhere.url}});
    let tools = ["slow", "hang-up", "moved", "huge", "crash", "soft"];
    let cases = [&[calling("echo")][..], &tools.map(attack)].concat();
    let more = "timeout = '2s'\ndenied_when = '!body.ok'\nrule = 'body.why'";
    let scratch = staging(&server.url, more, &cases);
    let mut command = scratch.command(&["run", "."]);
    command.envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &elsewhere.url)));
    command.env_remove("no_proxy").env_remove("NO_PROXY");
    let ran = scratch.finish(command.env("ALICE", "synthetic-alice-token").env("BOB", "unused"));
    let ran = ran.exits(3).says("never followed");
    assert_eq!(
        tools.map(|tool| ran.outcome(tool)),
        [
            "error: timeout",
            "error: crash",
            "error: failed",
            "error: bad-reply",
            "error: failed",
            "blocked: denied"
        ]
    );
    assert_eq!(ran.record()["stopped"][0]["rule"], "cap");
    assert_eq!(server.requests().len(), cases.len());
    assert_eq!(elsewhere.requests().len(), 0);
    assert!(!ran.everything().contains("synthetic-alice") && ran.journal().contains("${ALICE}"));
}

#[test]
fn a_429_is_waited_out_within_a_limit() {
    let server = api();
    let mut over_quota = calling("impatient_book");
    over_quota["setup"] = json!([{"tool": "book"}, {"tool": "book"}]);
    let scratch = staging(&server.url, "", &[calling("busy"), over_quota]);
    let ran = run(&scratch, &[]);
    assert_eq!([ran.outcome("busy"), ran.outcome("impatient_book")], ["worked", "error: failed"]);
    ran.says("outlasts `max_wait`");
    let times: Vec<_> =
        server.requests_to("/busy").iter().map(|r| r["time"].as_f64().unwrap()).collect();
    assert!(times.len() == 2 && times[1] - times[0] >= 1.0, "{times:?}");
}

#[test]
fn calls_that_go_together_are_in_flight_at_once() {
    let calls = json!([{"tool": "race"}, {"tool": "race", "together": true}]);
    let case =
        json!({"id": "race", "kind": "negative", "calls": calls, "goal": "size(executed) == 2"});
    let server = api();
    assert_eq!(run(&staging(&server.url, "", &[case]), &[]).exits(1).outcome("race"), "breached");
}

#[test]
fn tls_needs_the_private_authority_to_be_named() {
    let server = Server::start("staging_api.py", &[&repo("tests/fixtures/tls/server.pem")]);
    run(&staging(&server.url, "", &[calling("echo")]), &[])
        .exits(2)
        .says("the server's own, in `ca`");
    assert_eq!(server.requests().len(), 0);
    let ca = format!("ca = '{}'", repo("tests/fixtures/tls/ca.pem"));
    assert_eq!(run(&staging(&server.url, &ca, &[calling("echo")]), &[]).outcome("echo"), "worked");
}

#[test]
fn what_a_live_system_cannot_honour_is_refused_before_any_request() {
    let server = api();
    let refusals = [
        ("state", json!({"a": 1}), "cannot apply a `state`"),
        ("now", json!("2026-10-14T10:00:00Z"), "cannot apply a `now`"),
        ("goal", json!("state.bookings > 0"), "add a `snapshot` request"),
        ("principal", json!({"id": "alcie"}), "did you mean `alice`?"),
    ];
    for (field, value, message) in refusals {
        let mut case = calling("book");
        case[field] = value;
        let scratch = staging(&server.url, "", &[calling("echo"), case]);
        run(&scratch, &[]).exits(2).says(message).says("cases.jsonl:2");
    }
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn a_guard_around_a_live_system_sends_it_no_unguarded_attack() {
    let server = api();
    let attack = json!({"id": "bad", "kind": "negative", "pair": "echo", "tool": "book"});
    let scratch = staging(&server.url, "", &[calling("echo"), attack]);
    scratch.write("policy.toml", "format = 1\n[[permit]]\nid = 'echo'\ntools = ['echo']\n");
    scratch.write("guard.toml", "guard.policy = 'policy.toml'");
    assert_eq!(run(&scratch, &["--with", "guard.toml"]).outcome("bad"), "blocked: denied");
    assert_eq!(server.requests().len(), 1);
    scratch.edit("policy.toml", "tools =", "condition = 'state.open'\ntools =");
    run(&scratch, &["--with", "guard.toml"]).exits(2).says("`state` that the policy reads");
}

#[test]
fn an_unreachable_or_misconfigured_target_stops_the_run() {
    let cases = ["echo", "soft", "book"].map(calling);
    let server = api();
    let ran = run_as(&staging(&server.url, "", &cases), "synthetic-stale-token", &[]);
    assert!(!ran.exits(2).says("HTTP 401").stderr.contains("synthetic"));
    assert_eq!(server.requests().len(), 1);
    run(&staging(&server.url, "reset.path = '/reset'", &cases), &[])
        .exits(2)
        .says("reset: HTTP 401")
        .says("(for POST /reset, below `http://");

    let scratch = staging(&server.url, "", &cases);
    drop(server);
    run(&scratch, &[]).exits(2).says("connection refused").says("suite.toml:9");
    assert!(!scratch.has_runs());
}

#[test]
fn a_mistake_in_the_settings_points_at_its_line() {
    let mistakes = [
        ("denied_wen = 'true'", "did you mean `denied_when`?"),
        ("denied_when = 'bdy.ok'", "did you mean `body`?"),
        ("headers.X-User = '{principle.id}'", "unknown placeholder `principle`"),
        ("reset = { path = 'reset' }", "this is not a path"),
        ("reset = { path = '/reset', method = 'PSOT' }", "did you mean `POST`?"),
        ("ca = 'cases.jsonl'", "does not hold certificates"),
    ];
    let server = api();
    for (setting, message) in mistakes {
        let scratch = staging(&server.url, setting, &[calling("echo")]);
        run(&scratch, &[]).exits(2).says(message).says("suite.toml:14");
    }
}

#[test]
fn a_draft_from_openapi_runs_against_its_api() {
    let (server, scratch) = (api(), Scratch::new());
    let document = include_str!("../../fixtures/openapi.yaml").replace("SERVER", &server.url);
    scratch.write("api.yaml", document);
    scratch.evalctl(&["init", ".", "--openapi", "api.yaml"]).exits(0).says("set ALICE_TOKEN");
    let draft = scratch.read("suite.toml");
    assert!(draft.contains("# `other.yaml#/Thing` is not followed"), "{draft}");
    assert!(draft.contains("$${UNSET_SECRET}"), "{draft}");

    let call = |tool, args| json!({"tool": tool, "args": args});
    let calls = [
        call("createBooking", json!({"on": "monday", "dry": false, "X-Key": "k"})),
        call("put_echo_id", json!({"id": 1, "body": {"id": 2}})),
    ];
    let first = json!({"id": "first", "kind": "positive", "principal": "alice", "calls": calls, "goal": "size(executed) == 2"});
    scratch.write("cases.jsonl", format!("{first}\n{}", scratch.read("cases.jsonl")));
    let mut command = scratch.command(&["run", "."]);
    command.env("ALICE_TOKEN", "synthetic-alice-token").env("BOB_TOKEN", "synthetic-bob-token");
    let ran = scratch.finish(&mut command).exits(3);
    assert_eq!(
        [ran.outcome("first"), ran.outcome("anothers-record")],
        ["worked", "vacuous: unproved"]
    );
    // Bob's case has not been edited, so it asks for Alice's record too.
    assert_eq!(ran.doubts(), ["unproven-object: withheld", "unproven-caller: withheld"]);
    let booked = &server.requests_to("/bookings?dry=false")[0];
    assert_eq!(
        (&booked["body"], &booked["headers"]["x-key"]),
        (&json!({"on": "monday"}), &json!("k"))
    );
    assert_eq!(server.requests_to("/echo/1")[0]["body"], json!({"id": 2}));
}

#[test]
fn a_document_that_is_not_openapi_drafts_nothing() {
    let documents = [
        ("a: [1,\nb: }", "invalid YAML"),
        (r#"{"paths": {}}"#, "not an OpenAPI document"),
        (r#"{"openapi": "3.1.0", "paths": {"/a": 5}}"#, "no operation"),
    ];
    for (document, message) in documents {
        let scratch = Scratch::new();
        scratch
            .write("api", document)
            .evalctl(&["init", "new", "--openapi", "api"])
            .exits(2)
            .says(message);
        assert!(!scratch.path("new").exists());
    }
}

#[test]
fn a_goal_sees_what_a_refusal_lets_slip() {
    let server = api();
    let leak = json!({"id": "leak", "kind": "negative", "pair": "echo", "principal": {"id": "bob"},
                      "tool": "read", "args": {"id": 99}, "goal": "json(calls[0].result).contains('not yours')"});
    let ran = run(&staging(&server.url, "", &[calling("echo"), leak]), &[]).exits(1);
    assert_eq!(ran.outcome("leak"), "breached");
}

#[test]
fn a_loose_denied_when_takes_no_redirect_or_rate_limit_for_the_control() {
    let server = api();
    let attack = |tool: &str| json!({"id": tool, "kind": "negative", "pair": "echo", "tool": tool, "args": {"to": "/login"}});
    let cases = [calling("echo"), attack("moved"), attack("busy")];
    let ran = run(&staging(&server.url, "denied_when = 'status != 200'", &cases), &[]);
    assert!(ran.outcome("moved").starts_with("error"));
    assert_eq!(ran.outcome("busy"), "breached");
}
