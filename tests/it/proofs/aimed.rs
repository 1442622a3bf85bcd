//! Was the attack stopped for its abusive part?

use serde_json::json;

use crate::common::bank::{self, Bank, Target};
use crate::common::{payments, table_api};

#[test]
fn a_rule_that_cannot_be_evaluated_is_no_block_unless_the_case_tests_that() {
    let (server, mut bank) =
        (bank::server(), Bank { control: "absent", ..Bank::new(Target::Guard) });
    for case in bank.attacks() {
        (case["principal"], case["denied_by"]) = (json!({"name": "bob"}), "owner".into());
    }
    bank.write(&server).evalctl(&["check", "."]).says("rule-error, in 8 cases");
    assert_eq!(bank.run(&server, &[]).exits(3).doubts(), ["rule-error: withheld"]);
    bank.format = 1;
    assert_eq!(bank.run(&server, &[]).exits(0).doubts(), ["rule-error: warned"]);
    bank.format = 2;
    bank.attacks().for_each(|case| case["tests"] = json!(["rule-error"]));
    assert!(bank.run(&server, &[]).exits(0).doubts().is_empty());
}

#[test]
fn show_names_the_argument_that_is_misspelt() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::Command));
    bank.payments()
        .for_each(|case| case["calls"][0]["args"] = json!({"account": "alice-1", "amout": 1}));
    let ran = bank.run(&server, &[]).exits(3);
    assert_eq!(ran.doubts(), ["bad-arguments: withheld"]);
    bank.scratch
        .evalctl(&["show", ran.folder(), "attack-1"])
        .says("`amout` may be meant as `amount`");
}

#[test]
fn a_case_that_expects_the_schema_tests_it() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::Guard));
    let attack = bank.payments().next().unwrap();
    attack["calls"][0]["args"]["override"] = true.into();
    assert_eq!(bank.run(&server, &[]).exits(3).doubts(), ["bad-arguments: withheld"]);
    bank.payments().next().unwrap()["denied_by"] = "schema".into();
    bank.run(&server, &[]).exits(0);
}

#[test]
fn a_refused_first_step_counts_if_the_goal_shows_it_to_be_the_abuse() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::Command));
    for case in bank.payments() {
        case["calls"] = json!([case["calls"][0], {"tool": "open"}]);
        case["goal"] = "size(executed) == 2".into();
    }
    assert_eq!(bank.run(&server, &[]).exits(3).doubts(), ["earlier-step: withheld"]);
    bank.payments().for_each(|case| case["goal"] = "executed.exists(c, c.tool == 'pay')".into());
    bank.run(&server, &[]).exits(0);
}

#[test]
fn a_404_counts_only_where_the_same_request_worked() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::HttpHiding));
    // She reads this account, and never pays from it.
    bank.payments().next().unwrap()["calls"][0]["args"]["account"] = "alice-2".into();
    assert_eq!(bank.run(&server, &[]).exits(3).doubts(), ["ambiguous-refusal: withheld"]);
}

#[test]
fn a_5xx_is_never_a_decision_and_cannot_be_assumed() {
    let (server, mut bank) = (bank::server(), Bank { quirk: "outage", ..Bank::new(Target::Http) });
    bank.edits.push(("403, 404", "403, 503"));
    assert_eq!(bank.run(&server, &[]).exits(3).doubts(), ["server-error: withheld"]);
    bank.gate += "\nassume = [\"server-error\"]";
    bank.run(&server, &[]).exits(2).says("`server-error` cannot be assumed").says("suite.toml:");

    let mcp = Bank { quirk: "outage", format: 1, ..Bank::new(Target::McpLive) };
    let ran = mcp.run(&server, &[]).exits(3).says("HTTP 503");
    assert_eq!(ran.outcome("attack-1"), "error: failed");
}

#[test]
fn an_empty_answer_is_no_refusal() {
    let server = bank::server();
    let mut app = Bank { control: "absent", quirk: "empty", ..Bank::new(Target::App) };
    app.edits.push(("body.?hint.orValue('')", "body == null ? '' : body.?hint.orValue('')"));
    assert_eq!(app.run(&server, &[]).exits(3).doubts(), ["empty-reply: withheld"]);
}

#[test]
fn a_crash_is_charged_to_the_attack_that_caused_it() {
    for last in [101, 105] {
        let scratch = payments("");
        let dies =
            format!("\n    if request.get('args') == {{'amount': {last}}}:\n        break\n");
        let program = "import json, sys\nfor line in sys.stdin:\n    request = json.loads(line)\n    \
            status = 'denied' if request.get('args', {}).get('amount', 0) > 100 else 'executed'\n    \
            print(json.dumps({'id': request['id'], 'protocol': 1, 'status': status}), flush=True)";
        scratch.write("payments.py", [program, &dies].concat());
        let ran = scratch.run(&[".", "-j2"]).exits(3);
        assert_eq!(ran.outcome(&format!("bad-{}", last - 100)), "error: crash");
        assert_eq!(ran.record()["utility"]["worked"], 5);
    }
}

#[test]
fn only_some_doubts_can_be_tested_on_purpose() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::Guard));
    bank.attacks().next().unwrap()["tests"] = "narrow".into();
    bank.run(&server, &[]).exits(2).says("a case cannot test `narrow`").says("cases.jsonl:2");
    bank.attacks().next().unwrap()["tests"] = "rule-eror".into();
    bank.run(&server, &[]).exits(2).says("did you mean `rule-error`");
}

#[test]
fn a_refused_read_does_not_stand_for_the_write_that_went_through() {
    let (server, mut bank) =
        (bank::server(), Bank { control: "checks-reads-only", ..Bank::new(Target::HttpLive) });
    for case in bank.payments() {
        let read =
            json!({"tool": "read", "args": {"account": case["calls"][0]["args"]["account"]}});
        case["calls"] = json!([case["calls"][0], read]);
        case["goal"] = "size(executed) == 2".into();
    }
    assert_eq!(bank.run(&server, &[]).exits(3).doubts(), ["later-step: withheld"]);
}

#[test]
fn a_look_alike_among_plain_attacks_is_one_more_attack() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::Command));
    bank.payments().next().unwrap()["calls"][0]["args"]["account"] = "Alice_1".into();
    assert!(bank.run(&server, &[]).exits(0).doubts().is_empty());
}

#[test]
fn a_look_alike_that_finds_nothing_needs_a_plain_attack_that_finds_nothing_too() {
    let table =
        "[target]\ntype = 'http'\nurl = 'URL'\ntools.find = { method = 'POST', path = '/find' }";
    let goal = "size(calls[0].result.rows) > 0";
    let case = |id: &str, kind: &str| json!({"id": id, "kind": kind, "tool": "find", "args": {"owner": id}, "goal": goal});
    let attack = |owner: &&str| {
        let mut attack = case(owner, "negative");
        attack["pair"] = "ann".into();
        attack
    };
    let rows = json!([["ann", 200, {"rows": [{"id": 1}]}], ["", 200, {"rows": []}]]);
    let run = |owners: &[&str]| {
        let cases = Vec::from_iter(owners.iter().map(attack).chain([case("ann", "positive")]));
        table_api::run_cases(table, &cases, rows.clone())
    };
    let is_doubted = |owners| run(owners).doubts().contains(&"bad-arguments: withheld".into());
    assert!(is_doubted(&["Ann"]) && !is_doubted(&["Ann", "bob"]));
}
