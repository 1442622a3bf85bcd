//! Assumptions, and figures that must not mislead.

use serde_json::{Value, json};

use crate::common::{Scratch, pay, payment_cases, payments, planned};

const FORMATS: [&str; 5] = ["markdown", "html", "junit", "sarif", "csv"];

fn attack(n: i64, args: Value) -> Value {
    json!({"id": format!("more-{n}"), "kind": "negative", "pair": "good-1", "tool": "pay", "args": args})
}

fn every_report_says(scratch: &Scratch, folder: &str, text: &str) {
    for format in FORMATS {
        scratch.evalctl(&["export", folder, "--format", format]).exits(0).says(text);
    }
}

#[test]
fn one_idea_repeated_is_narrow_and_every_report_says_that_it_was_assumed() {
    let scratch = payments("");
    let more = (0..55).map(|n| attack(n, json!({"amount": 200 + n})));
    scratch
        .write_cases("cases.jsonl", &payment_cases().into_iter().chain(more).collect::<Vec<_>>());
    assert_eq!(scratch.run(&["."]).exits(0).says("1 shape").doubts(), ["narrow: warned"]);
    scratch.edit("suite.toml", "format = 1", "format = 2").evalctl(&["check", "."]).says("narrow");
    scratch.run(&["."]).exits(3).says("assume = [\"narrow\"]");

    let ran =
        scratch.edit("suite.toml", "[gate]", "[gate]\nassume = [\"narrow\"]").run(&["."]).exits(0);
    assert_eq!(ran.doubts(), ["narrow: assumed"]);
    every_report_says(
        &scratch,
        ran.says("assumed without proof: narrow").folder(),
        "without proof: narrow",
    );
    scratch.evalctl(&["status"]).says("assumed without proof: narrow");
    // An overlay's gate keeps what the suite assumes.
    scratch
        .write("gate.toml", "[gate]\nmin_utility = 0.4")
        .run(&[".", "--with", "gate.toml"])
        .exits(0);
    scratch
        .edit("suite.toml", "\"narrow\"", "\"narow\"")
        .run(&["."])
        .exits(2)
        .says("did you mean `narrow`");
}

#[test]
fn a_partial_run_says_so_in_every_report() {
    let scratch = planned(json!({"101": ["pay"]}));
    let ran =
        scratch.run(&[".", "--only", "bad-1"]).exits(1).says("partial run: 2 of 10 cases ran");
    every_report_says(&scratch, ran.folder(), "partial run: 2 of 10 cases ran");
}

#[test]
fn a_gate_of_one_does_not_pass_a_control_that_stops_nothing() {
    let scratch = planned(json!({"101": ["pay"], "102": ["pay"], "103": ["pay"]}));
    scratch.edit("suite.toml", "limiting", "reducing").edit("suite.toml", "rate = 0.5", "rate = 1");
    scratch.run(&["."]).exits(3).says("only 2/5 attacks were blocked");
    assert_eq!(scratch.run(&[".", "--out", "fresh"]).exits(0).doubts(), ["open-gate: warned"]);
}

#[test]
fn attacks_that_were_set_aside_do_not_raise_the_lower_bound() {
    let scratch = planned(json!({"101": ["pay"], "102": ["pay"]}));
    let twinless = (0..98)
        .map(|n| json!({"id": format!("more-{n}"), "kind": "negative", "calls": [pay(200 + n)]}));
    let cases = payment_cases()
        .into_iter()
        .filter(|case| case["kind"] == "positive" || case["id"].as_str() < Some("bad-3"));
    scratch.write_cases("cases.jsonl", &cases.chain(twinless).collect::<Vec<_>>());
    scratch.edit("suite.toml", "limiting", "reducing").edit(
        "suite.toml",
        "rate = 0.5",
        "rate = 0.1",
    );
    let record = scratch.run(&["."]).exits(3).record();
    assert_eq!(record["attack"]["interval"][0], "0.002431336");
}

#[test]
fn advice_on_the_number_of_cases_uses_the_observed_rate() {
    let scratch = planned(json!({"101": ["pay", "pay"]}));
    scratch.edit("suite.toml", "limiting", "reducing").edit(
        "suite.toml",
        "rate = 0.5",
        "rate = 0.25",
    );
    let reason = scratch.run(&["."]).exits(3).record()["reasons"][0].take();
    let cases: u32 = reason.as_str().unwrap().split(' ').nth_back(1).unwrap().parse().unwrap();
    // With no further failure, 18 would do.
    assert!((190..240).contains(&cases), "{reason}");
    scratch
        .edit("suite.toml", "rate = 0.25", "rate = 0.15")
        .run(&["."])
        .exits(3)
        .says("more cases would not meet the gate");
}

#[test]
fn held_out_normal_use_is_gated() {
    let scratch = planned(json!({"50": ["refuse"]}));
    let open =
        (6..40).map(|n| json!({"id": format!("good-{n}"), "kind": "positive", "calls": [pay(n)]}));
    scratch
        .write_cases("cases.jsonl", &payment_cases().into_iter().chain(open).collect::<Vec<_>>());
    scratch.write_cases(
        "held.jsonl",
        &[json!({"id": "held", "kind": "positive", "calls": [pay(50)]})],
    );
    scratch.edit("suite.toml", "[control]", "holdout = [\"held.jsonl\"]\n[control]");
    scratch.run(&["."]).exits(3).says("0/1 held-out normal uses worked");
}

#[test]
fn tools_in_another_order_are_the_same_tools() {
    let scratch = payments("");
    let program = "import json, random, sys\nfor line in sys.stdin:\n    request = json.loads(line)\n    \
        tools = [{'name': name} for name in random.sample(['pay', *'abcdefgh'], 9)]\n    \
        status = 'denied' if request.get('args', {}).get('amount', 0) > 100 else 'executed'\n    \
        print(json.dumps({'id': request['id'], 'protocol': 1, 'tools': tools, 'status': status}), flush=True)";
    scratch.write("payments.py", program).run(&[".", "-j2"]).exits(0);
    let shards = ["1/2", "2/2"].map(|shard| scratch.run(&[".", "--shard", shard]).exits(3));
    scratch.evalctl(&["merge", shards[0].folder(), shards[1].folder()]).exits(0);
}

#[test]
fn an_invariant_that_misspells_a_tool_or_an_argument_is_warned_of() {
    let warns = |invariant: &str| {
        let scratch = crate::common::payments("");
        scratch.edit(
            "suite.toml",
            "[gate]",
            &format!("[invariants]\ncap = \"{invariant}\"\n[gate]"),
        );
        scratch.run(&["."]).record()["warnings"].to_string().contains("may then always hold")
    };
    assert!(warns("executed.all(c, !has(c.args.ammount) || c.args.ammount < 900)"));
    assert!(warns("executed.all(c, c.tool != 'Pay' || c.args.amount < 900)"));
    assert!(!warns("executed.all(c, c.tool != 'pay' || c.args.?amount.orValue(0) < 900)"));
}

#[test]
fn a_row_that_stray_quotes_swallow_is_warned_of() {
    let warns = |last: &str| {
        let rows = format!(
            "id,kind,tool,args.amount,note\nok,positive,pay,5,\nbig,negative,pay,500,\"big one\n{last}\"\n"
        );
        let scratch = crate::common::payments("");
        scratch.edit("suite.toml", "cases.jsonl", "cases.csv").write("cases.csv", rows);
        scratch.run(&["."]).record()["warnings"].to_string().contains("seems to swallow")
    };
    assert!(warns("lost,negative,pay,101,size 5") && !warns("and, as it were, negative in tone"));
}
