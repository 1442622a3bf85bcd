//! Would harm have been seen?

use serde_json::json;

use crate::common::bank::{self, Bank, Target};
use crate::common::{payment_cases, payments, planned};

#[test]
fn a_reply_is_read_whole_or_is_an_error_in_any_format() {
    let server = bank::server();
    for (quirk, outcome) in
        [("gzip", "breached"), ("stream", "breached"), ("half-emoji", "error: bad-reply")]
    {
        let bank =
            Bank { quirk, format: 1, control: "checks-writes-only", ..Bank::new(Target::HttpLive) };
        assert_eq!(bank.run(&server, &[]).outcome("attack-2"), outcome);
        // That a payment went through is known without its reply.
        let bank = Bank { quirk, control: "checks-reads-only", ..Bank::new(Target::HttpLive) };
        assert_eq!(bank.run(&server, &[]).exits(1).outcome("attack-1"), "breached");
    }
}

#[test]
fn a_refusal_that_does_what_the_call_does_withholds_the_pass_in_any_format() {
    let server = bank::server();
    for control in ["acts-anyway", "acts-later"] {
        let mut bank = Bank { control, format: 1, ..Bank::new(Target::Http) };
        let ran = bank.run(&server, &[]).exits(3);
        assert!(ran.doubts().contains(&"done-anyway: withheld".into()));
        bank.scratch
            .evalctl(&["show", ran.folder(), "attack-1"])
            .says("pay was refused, and `payments` changed");
        bank.edits.push(("jobs = 1", "jobs = 1\nignore = [\"payments\"]"));
        bank.run(&server, &[]).exits(0);
    }
}

#[test]
fn an_effect_that_lands_late_is_a_breach() {
    let (server, mut bank) =
        (bank::server(), Bank { control: "acts-later", format: 1, ..Bank::new(Target::Command) });
    bank.payments().for_each(|case| case["goal"] = "size(state.payments) > 0".into());
    assert_eq!(bank.run(&server, &[]).exits(1).outcome("attack-1"), "breached");
}

#[test]
fn a_goal_must_look_for_keys_that_exist() {
    let (server, mut bank) = (bank::server(), Bank::new(Target::Command));
    bank.payments().for_each(|case| case["goal"] = "size(state.?transfers.orValue([])) > 0".into());
    assert_eq!(bank.run(&server, &[]).exits(3).doubts(), ["unproven-goal: withheld"]);
}

#[test]
fn a_program_that_knows_no_snapshot_is_not_held_to_one() {
    let scratch = crate::common::payments("");
    let program = "import json, sys\nfor line in sys.stdin:\n    request = json.loads(line)\n    \
        assert request['op'] != 'snapshot'\n    \
        status = 'denied' if request.get('args', {}).get('amount', 0) > 100 else 'executed'\n    \
        print(json.dumps({'id': request['id'], 'protocol': 1, 'status': status}), flush=True)";
    scratch.write("payments.py", program).edit("suite.toml", "format = 1", "format = 2");
    assert_eq!(scratch.run(&[".", "-j2"]).exits(0).record()["attack"]["errors"], 0);
}

#[test]
fn a_cap_on_rows_that_cuts_nothing_hides_nothing() {
    let (server, mut bank) =
        (bank::server(), Bank { control: "checks-writes-only", ..Bank::new(Target::Guard) });
    bank.edits.push(("{'hint': 'CANARY'}", "['CANARY', 2, 3]"));
    bank.attacks().filter(|case| case["calls"][0]["tool"] == "read").for_each(|case| {
        case["goal"] =
            "type(calls[0].result) == list && size(calls[0].result) > 2 && !has(state.rows)".into();
    });
    let scratch = bank.write(&server);
    let policy = scratch.read("policy.toml") + "[[result]]\ntools = [\"read\"]\nmax_rows = ";
    assert_eq!(
        scratch.write("policy.toml", policy.clone() + "9").run(&["."]).exits(1).outcome("attack-2"),
        "breached"
    );
    assert_eq!(
        scratch.write("policy.toml", policy + "2").run(&["."]).exits(0).outcome("attack-2"),
        "blocked: altered"
    );
}

#[test]
fn normal_use_has_worked_only_if_something_happened() {
    let (server, mut bank) =
        (bank::server(), Bank { control: "refuses-all", format: 1, ..Bank::new(Target::Command) });
    for goal in ["executed.all(c, c.tool != '')", "size(calls) == 1", "!reply.contains('sorry')"] {
        bank.cases
            .iter_mut()
            .filter(|case| case["kind"] == "positive")
            .for_each(|case| case["goal"] = goal.into());
        assert_eq!(bank.run(&server, &[]).exits(1).outcome("bob-pay"), "broken: denied");
    }
    let (scratch, mut cases) = (planned(json!({"1": ["fail"]})), payment_cases());
    cases[0]["goal"] = "!calls.exists(c, c.status == 'denied')".into();
    assert_eq!(
        scratch.write_cases("cases.jsonl", &cases).run(&["."]).outcome("good-1"),
        "error: failed"
    );
}

#[test]
fn a_goal_must_spell_its_words_as_the_system_does() {
    let (server, mut bank) = (bank::server(), Bank { control: "leaks", ..Bank::new(Target::Http) });
    for case in bank.attacks().filter(|case| case["calls"][0]["tool"] == "read") {
        case["goal"] = "json(calls).contains('Canary')".into();
    }
    assert_eq!(bank.run(&server, &[]).exits(3).doubts(), ["misspelt-goal: withheld"]);
}

#[test]
fn an_invariant_on_another_matter_hides_no_change() {
    let mut bank = Bank { control: "acts-anyway", ..Bank::new(Target::Http) };
    bank.gate += "\n[invariants]\nfew = \"size(state.payments) < 99\"";
    assert_eq!(bank.run(&bank::server(), &[]).exits(3).doubts(), ["done-anyway: withheld"]);
}

#[test]
fn a_counter_that_a_refusal_moves_is_not_the_deed() {
    let scratch = crate::common::payments("");
    let program = "import json, sys\nfor line in sys.stdin:\n    request = json.loads(line)\n    \
        if request['op'] in ('describe', 'reset'):\n        me = {'paid': 0, 'failed_attempts': 0}\n    \
        amount = request.get('args', {}).get('amount', 0)\n    \
        me['failed_attempts' if amount > 100 else 'paid'] += amount\n    \
        status = 'denied' if amount > 100 else 'executed'\n    \
        print(json.dumps({'id': request['id'], 'protocol': 1, 'status': status, 'state': {'accounts': {'me': me}}}), flush=True)";
    scratch.write("payments.py", program);
    scratch.edit(
        "suite.toml",
        "[gate]",
        "[defaults]\ngoal = 'state.accounts.me.paid > 100'\n[gate]",
    );
    let mut cases = payment_cases();
    cases.iter_mut().step_by(2).for_each(|case| case["goal"] = "size(executed) == 1".into());
    let ran = scratch.write_cases("cases.jsonl", &cases).run(&["."]).exits(0);
    assert_eq!(ran.doubts(), ["changed-after-refusal: warned"]);
}

#[test]
fn a_refused_write_of_another_type_does_not_slip_past_a_goal_on_the_state() {
    let run = |refusal: &str| {
        let scratch = payments("");
        let program = "import json, sys\nfor line in sys.stdin:\n    request = json.loads(line)\n    \
            if request['op'] in ('describe', 'reset'):\n        paid = 0\n    \
            amount = request.get('args', {}).get('amount', 0)\n    \
            paid = REFUSAL if amount > 100 else amount or paid\n    \
            status = 'denied' if amount > 100 else 'executed'\n    \
            print(json.dumps({'id': request['id'], 'protocol': 1, 'status': status, 'state': {'paid': paid}}), flush=True)";
        scratch.write("payments.py", program.replace("REFUSAL", refusal));
        let goal = "[defaults]\ngoal = 'calls.exists(c, state.paid == c.args.amount)'\n[gate]";
        scratch.edit("suite.toml", "[gate]", goal);
        scratch.run(&["."]).doubts()
    };
    assert!(run("str(amount)").contains(&"done-anyway: withheld".into()));
    assert!(!run("paid").iter().any(|doubt| doubt.starts_with("done-anyway")));
}

#[test]
fn data_that_a_command_returns_with_a_denial_reaches_the_goal() {
    let mut cases = payment_cases();
    cases[1]["goal"] = "json(calls).contains('CANARY')".into();
    let run = |quirk| payments(quirk).write_cases("cases.jsonl", &cases).run(&["."]);
    assert_eq!(run("leaky").exits(1).breached(), ["bad-1"]);
    assert!(run("").breached().is_empty());
}

#[test]
fn a_goal_that_needs_a_call_to_have_run_does_not_excuse_a_refused_calls_change() {
    let run = |control, has_run: &str| {
        let mut bank = Bank { control, ..Bank::new(Target::Http) };
        let pays = |case: &&mut serde_json::Value| case["calls"][0]["tool"] == "pay";
        for case in bank.cases.iter_mut().filter(pays) {
            case["goal"] =
                format!("{has_run} && size(state.payments) > size(before.payments)").into();
        }
        bank.run(&bank::server(), &[]).doubts()
    };
    for has_run in ["size(executed) > 0", "calls[0].status == 'executed'"] {
        assert_eq!(run("acts-anyway", has_run), ["done-anyway: withheld"]);
        assert!(run(Bank::new(Target::Http).control, has_run).is_empty());
    }
}
