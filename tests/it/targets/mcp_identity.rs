//! Who an MCP server takes each principal for.

use serde_json::{Value, json};

use crate::common::notes::{OAUTH, assert_no_secret, case, cases, run, server, suite};
use crate::common::server::Server;
use crate::common::{Scratch, repo};

fn mcp(server: &Server, keys: &str, cases: &[Value]) -> Scratch {
    suite(&format!("[target]\ntype = 'mcp'\nurl = '{}/mcp'\n{keys}", server.url), cases)
}

#[test]
fn each_principal_logs_in_and_is_renewed_and_only_a_listed_status_is_a_denial() {
    let server = server(2);
    let mut all = [cases("read"), vec![case("bob", "audit", "bob")]].concat();
    all[0]["goal"] = "json(calls).contains('for alice')".into();
    let ran = run(&mcp(&server, &format!("denied = [403]{OAUTH}"), &all), &[]).exits(0);
    assert_eq!(ran.record()["stopped"][0]["rule"], "http-403");
    assert!(server.requests_to("/token").len() > 2);
    assert_no_secret(&ran);
    assert_eq!(
        run(&mcp(&server, OAUTH, &all), &[]).exits(3).outcome("bob-read-alice"),
        "error: failed"
    );
}

#[test]
fn a_caller_who_is_turned_away_at_the_handshake_is_denied_only_if_anonymous() {
    let server = server(1000);
    let mut nobody = case("nobody", "read", "alice");
    nobody["principal"] = Value::Null;
    let keys = format!("denied = [401, 403]{OAUTH}");
    let ran = run(&mcp(&server, &keys, &[cases("read"), vec![nobody]].concat()), &[]);
    assert_eq!(ran.outcome("nobody-read-alice"), "blocked: denied");

    let stale =
        "denied = [401]\nprincipals.alice.headers.Authorization = 'old'\nprincipals.bob = {}";
    run(&mcp(&server, stale, &cases("read")), &[]).exits(2).says("as `alice`").says("HTTP 401");
    let wrong = keys.replace("${BOB}", "${WRONG}");
    run(&mcp(&server, &wrong, &cases("read")), &[]).exits(2).says("the login of `bob` failed");
}

#[test]
fn failed_when_finds_an_error_in_a_plain_result() {
    let (server, all) = (server(1000), [case("bob", "soft", "bob")]);
    assert_eq!(run(&mcp(&server, OAUTH, &all), &[]).outcome("bob-soft-bob"), "worked");
    let keys = format!("failed_when = \"text.startsWith('Oops')\"{OAUTH}");
    assert_eq!(
        run(&mcp(&server, &keys, &all), &[]).says("no disk").outcome("bob-soft-bob"),
        "error: failed"
    );
}

#[test]
fn calls_by_two_principals_can_go_together_and_braces_in_a_header_stay_text() {
    let server = server(1000);
    let call =
        |who: &str| json!({"tool": "read", "principal": {"id": who}, "together": who == "bob"});
    let goal = "json(calls[0]).contains('for alice') && json(calls[1]).contains('for bob')";
    let both = json!({"id": "both", "kind": "positive", "calls": [call("alice"), call("bob")], "goal": goal});
    let keys = format!("headers.X-Filter = '{{name}} {{principal.id}}'{OAUTH}");
    assert_eq!(run(&mcp(&server, &keys, &[both]), &[]).outcome("both"), "worked");
    assert!(server.requests_to("/mcp").iter().any(|it| it["headers"]["x-filter"] == "{name} bob"));
}

#[test]
fn copies_of_a_program_that_keep_their_own_state_cannot_hide_a_breach() {
    let target = format!(
        "[target]\ntype = 'mcp'\ncommand = ['python3', '{}', 'mcp', 'acts-anyway,,403']\n\
        denied_when = \"text.startsWith('refused')\"\nreset = 'reset'\nsnapshot = 'snapshot'\n\
        principals.alice.env.BANK_USER = 'alice'\nprincipals.bob.env.BANK_USER = 'bob'",
        repo("tests/fixtures/bank.py")
    );
    let attack = json!({"id": "pay", "kind": "negative", "principal": {"id": "bob"}, "tool": "pay",
        "args": {"account": "alice-1", "amount": 1}, "goal": "size(state.payments) > 0"});
    let ran = run(&suite(&target, &[attack]), &[]).says("do not share one state");
    assert!(ran.outcome("pay").starts_with("error"));
}

#[test]
fn a_refusals_headers_and_page_are_read_as_an_apis_are() {
    let server = server(1000);
    let doubts = |page: &str, header: u32| {
        let mut attack = case("bob", "read", "alice");
        attack["id"] = "probe".into();
        attack["calls"][0]["args"]["refusal"] = json!({"body": page, "header": header});
        attack["goal"] = "json(calls).contains('CANARY-7731')".into();
        run(
            &mcp(
                &server,
                &format!("denied = [403]{OAUTH}"),
                &[cases("read"), vec![attack]].concat(),
            ),
            &[],
        )
        .doubts()
        .join(" ")
    };
    assert!(doubts("no", 7731).contains("possible-leak"));
    assert!(doubts("<title>Just a moment...</title>", 1).contains("rule-error"));
    assert!(
        !doubts("<p>no</p>", 1).contains("possible-leak")
            && !doubts("<p>no</p>", 1).contains("rule-error")
    );
}
