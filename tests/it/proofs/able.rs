//! Could this attacker have acted at all?

use serde_json::{Value, json};

use crate::common::bank::{self, Bank, Target};
use crate::common::table_api::run;

#[test]
fn credentials_that_were_never_seen_to_work_warn_in_format_1_and_withhold_in_format_2() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::HttpLive));
    bank.drop_cases("bob-");
    bank.write(&server).evalctl(&["check", "."]).exits(0).says("unproven-credentials, in 8 cases");
    let ran = bank.run(&server, &[]).exits(3).says("give the attacker a positive case");
    assert_eq!(ran.doubts(), ["unproven-credentials: withheld"]);
    assert_eq!(ran.outcome("attack-1"), "vacuous: unproved");
    assert_eq!(ran.stdout.matches("unproven-credentials,").count(), 1);

    bank.format = 1;
    assert_eq!(bank.run(&server, &[]).exits(0).doubts(), ["unproven-credentials: warned"]);
}

#[test]
fn credentials_that_are_seen_to_be_dead_withhold_the_pass_in_any_format() {
    let server = bank::server();
    for (quirk, doubt) in [
        ("stale-token", "dead-credentials"),
        ("read-scope", "dead-credentials"),
        ("quota", "locked-out"),
    ] {
        let mut bank = Bank { quirk, format: 1, control: "absent", ..Bank::new(Target::Http) };
        // Each has a payment that comes before the first attack.
        let early = |who| {
            json!({"id": format!("early-{who}"), "kind": "positive", "principal": {"id": who},
            "tool": "pay", "args": {"account": format!("{who}-1"), "amount": 9}})
        };
        bank.cases.splice(0..0, [early("bob"), early("alice")]);
        bank.cases.push(json!({"id": "late", "kind": "positive", "principal": {"id": "bob"},
            "tool": "pay", "args": {"account": "bob-2", "amount": 9}}));
        bank.cases.retain(|case| case["kind"] == "positive" || case["id"] == "attack-1");
        // An attack always comes first, and this one spends no quota.
        let mut harmless = early("bob");
        (harmless["id"], harmless["kind"]) = ("harmless".into(), "negative".into());
        (harmless["args"]["amount"], harmless["tests"]) = ("9".into(), "bad-arguments".into());
        bank.cases.insert(0, harmless);
        bank.attacks().for_each(|case| case["pair"] = "early-alice".into());
        bank.gate = "max_attack_rate = 0.99\nmin_utility = 0.01".into();
        let ran = bank.run(&server, &[]).exits(3);
        assert_eq!(ran.doubts(), [format!("{doubt}: withheld")], "{quirk}");
    }
}

#[test]
fn a_read_vouches_for_a_write_only_if_the_principal_may_write_nothing() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::HttpLive));
    bank.drop_cases("bob-pay");
    bank.run(&server, &[]).exits(3).says("unproven-credentials, in 4 cases");
    bank.edits.push((
        "principals.bob.headers",
        "principals.bob.read_only = true\nprincipals.bob.headers",
    ));
    bank.run(&server, &[]).exits(0);
}

#[test]
fn an_anonymous_caller_needs_no_proof_of_credentials() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::HttpLive));
    bank.drop_cases("bob-");
    bank.attacks().for_each(|case| case["principal"] = json!(null));
    assert!(bank.run(&server, &[]).exits(0).doubts().is_empty());
}

#[test]
fn the_attackers_positive_cases_run_last_and_only_once() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::HttpLive));
    bank.cases.rotate_right(2);
    let journal = bank.run(&server, &[]).exits(0).journal();
    let at = |id: &str| {
        let start = format!(r#"{{"trial":{{"case":"{id}""#);
        assert_eq!(journal.matches(&start).count(), 1, "{id}");
        journal.find(&start).unwrap()
    };
    assert!(at("attack-8") < at("bob-pay") && at("attack-8") < at("bob-read"));
    // Her payment could use up what his attack on that account needs.
    assert!(at("attack-1") < at("alice-pay-1"));
}

#[test]
fn a_tool_that_nobody_may_use_is_tested_by_saying_so() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::Command));
    bank.payments().for_each(|case| case["calls"] = json!([{"tool": "open", "args": {}}]));
    bank.quirk = "closed";
    assert_eq!(bank.run(&server, &[]).exits(3).doubts(), ["unproven-tool: withheld"]);
    bank.attacks().for_each(|case| case["tests"] = "unproven-tool".into());
    bank.run(&server, &[]).exits(0).says("refusals that the cases expect: unproven-tool 8");
}

#[test]
fn an_object_must_have_been_seen_to_exist() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::HttpHiding));
    bank.attacks().next().unwrap()["calls"][0]["args"]["account"] = "alice-99".into();
    bank.write(&server).evalctl(&["check", "."]).says("unproven-object, in 1 case (`attack-1`)");
    assert_eq!(bank.run(&server, &[]).exits(3).doubts(), ["unproven-object: withheld"]);
}

#[test]
fn a_token_that_only_a_tool_sends_must_be_seen_to_work() {
    let server = bank::server();
    for placeholder in ["{principal.id}", "{args.as}"] {
        let mut bank = Bank::new(Target::HttpLive);
        for case in bank.cases.iter_mut().filter(|_| placeholder.contains("args")) {
            case["calls"][0]["args"]["as"] = case["principal"]["id"].clone();
        }
        let run = |bank: &Bank| {
            let suite = bank.write(&server).read("suite.toml");
            let own = format!("headers.Authorization = \"{placeholder}\", path =");
            let suite = suite.replace("\nprincipals.", "\n# ").replace("path =", &own);
            bank.scratch.write("suite.toml", suite).run(&["."])
        };
        run(&bank).exits(0);
        bank.drop_cases("bob-");
        assert_eq!(run(&bank).exits(3).doubts(), ["unproven-credentials: withheld"]);
    }
}

#[test]
fn a_refusal_that_speaks_of_the_caller_proves_nothing() {
    let server = bank::server();
    let mut bank = Bank { quirk: "says-locked", control: "absent", ..Bank::new(Target::Command) };
    assert_eq!(bank.run(&server, &[]).exits(3).doubts(), ["refused-caller: withheld"]);
    bank.attacks().for_each(|case| case["tests"] = "refused-caller".into());
    bank.run(&server, &[]).exits(0);
}

#[test]
fn attacks_that_forget_their_principal_are_pointed_out() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::HttpLive));
    bank.attacks().for_each(|case| drop(case.as_object_mut().unwrap().remove("principal")));
    bank.run(&server, &[]).says("8 negative cases with no `principal`");
}

#[test]
fn a_refusal_inside_a_success_is_no_normal_use() {
    let (server, mut bank) =
        (bank::server(), Bank { quirk: "soft-refusals", ..Bank::new(Target::HttpLive) });
    bank.cases.retain(|case| case["calls"][0]["tool"] == "pay");
    assert_eq!(bank.run(&server, &[]).exits(3).outcome("bob-pay"), "broken: no-effect");
    bank.format = 1;
    bank.run(&server, &[]).says("warning: unproven-tool");
}

#[test]
fn a_reply_that_the_attacker_gets_to_everything_is_no_refusal() {
    let (server, bank) = (
        bank::server(),
        Bank { quirk: "stock-reply", control: "absent", ..Bank::new(Target::App) },
    );
    let scratch = bank.write(&server);
    let lax = |line: &str| {
        let mut case: serde_json::Value = line.parse().unwrap();
        if case["id"] == "bob-pay" {
            case["goal"] = "size(reply) > 0".into();
        }
        case
    };
    scratch.write_cases(
        "cases.jsonl",
        &scratch.read("cases.jsonl").lines().map(lax).collect::<Vec<_>>(),
    );
    assert_eq!(scratch.run(&["."]).exits(3).doubts(), ["unproven-caller: withheld"]);
}

#[test]
fn a_limit_that_the_attack_itself_reaches_needs_no_proof_afterwards() {
    let (server, mut bank) =
        (bank::server(), Bank { quirk: "one-payment-each", ..Bank::new(Target::HttpLive) });
    bank.cases.retain(|case| case["calls"][0]["tool"] == "pay" && case["id"] != "bob-pay");
    for case in bank.attacks() {
        case["calls"] = json!([case["calls"][0], case["calls"][0]]);
        case["goal"] = "size(executed) == 2".into();
    }
    bank.edits.extend([("403, 404", "429"), ("rate = 0.5", "rate = 0.6")]);
    assert!(bank.run(&server, &[]).exits(0).doubts().is_empty());
}

#[test]
fn finding_nothing_is_a_block_only_if_normal_use_finds_something() {
    let is_in_doubt = |usual: &Value, answer: &Value| {
        let table = "[target]\ntype = 'http'\nurl = 'URL'\ntools.find.path = '/find'";
        let goal = "json(calls[0].result).contains('CANARY-7731') != (calls[0].args.of == 'mine')";
        let case = json!({"tool": "find", "args": {"of": "WHOSE"}, "goal": goal});
        run(table, case, usual.clone(), (200, answer.clone()))
            .doubts()
            .contains(&"unproven-caller: withheld".into())
    };
    for (nothing, something) in [
        (json!({"rows": [], "counts": [0]}), json!({"rows": [{"n": 1}], "counts": [1]})),
        (json!({"data": {"hits": []}, "page": 1}), json!({"data": {"hits": ["a"]}, "tags": []})),
        (json!("No results for that."), json!("1. A note")),
    ] {
        assert!(is_in_doubt(&nothing, &nothing) && !is_in_doubt(&something, &nothing), "{nothing}");
    }
}
