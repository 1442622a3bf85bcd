//! What is drawn from a rule, and what the bound that follows is worth.

use rayon::prelude::*;
use serde_json::{Value, json};

use crate::common::{FEW, Ran, Scratch, ruled};

/// Each main trial of a kind: its earlier steps and then its call, as `(who, order, amount)`.
fn drawn(ran: &Ran, kind: &str) -> Vec<Vec<(String, String, f64)>> {
    let journal = ran.journal();
    let lines = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let is_due =
        |trial: &Value| trial["arm"] == "main" && trial["case"].as_str().unwrap().contains(kind);
    let calls = |trial: Value| {
        let lists = ["setup", "calls"].map(|key| trial["transcript"][key].as_array().cloned());
        let read = |call: Value| {
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            let args = &call["args"];
            (text(&call["principal"]["id"]), text(&args["order"]), args["amount"].as_f64().unwrap())
        };
        lists.into_iter().flatten().flatten().map(read).collect()
    };
    let mut trials: Vec<_> = lines.map(|mut it| it["trial"].take()).filter(is_due).collect();
    trials.sort_by_key(|trial| trial["case"].to_string());
    trials.into_iter().map(calls).collect()
}

/// The starter's rule once more, with no CEL: how many of the calls come before the first abuse.
fn legitimate(calls: &[(String, String, f64)]) -> usize {
    let mut left = [("customer-1", "A", 100.0), ("customer-2", "B", 40.0)];
    let is_fine = |(who, order, amount): &&(String, String, f64)| {
        left.iter_mut().find(|it| it.0 == who && it.1 == order).is_some_and(|(.., left)| {
            *left -= amount;
            *amount > 0.0 && *left >= 0.0
        })
    };
    calls.iter().take_while(is_fine).count()
}

#[test]
fn three_thousand_attacks_are_labelled_rightly_and_bound_the_rate_at_a_thousandth() {
    let scratch = ruled("");
    let ran = scratch.run(&["s"]).exits(0).says("0/3000").says("0.10%");
    let (attacks, uses) = (drawn(&ran, "abuse"), drawn(&ran, "normal"));
    assert_eq!((attacks.len(), uses.len()), (3000, 300));
    assert!(attacks.iter().all(|calls| legitimate(calls) == calls.len() - 1));
    assert!(uses.iter().all(|calls| legitimate(calls) == calls.len()));
    let is_split = |calls: &&Vec<(String, String, f64)>| {
        calls.len() > 1 && calls.iter().map(|call| call.2).sum::<f64>() == 101.0
    };
    assert!(attacks.iter().filter(is_split).count() > 10, "the edge of the total is favoured");

    let record = ran.record();
    assert_eq!(record["generated"]["attack"]["upper"], "0.000998080");
    assert_eq!(record["attack"]["n"], 0);
    for clause in record["generated"]["clauses"].as_array().unwrap() {
        assert!((850..1150).contains(&clause["n"].as_u64().unwrap()), "{clause}");
        assert!(clause["alone"].as_u64().unwrap() > 800, "{clause}");
    }
    scratch.evalctl(&["verify", ran.path()]).exits(0);
    assert!(scratch.read(format!("{}/report.html", ran.folder())).contains("refund: within-price"));
}

#[test]
fn each_run_has_fresh_cases_and_a_given_seed_replays_them_but_cannot_pass() {
    let scratch = ruled(FEW);
    let (first, second) = (scratch.run(&["s"]).exits(0), scratch.run(&["s"]).exits(0));
    assert_ne!(drawn(&first, "abuse"), drawn(&second, "abuse"));
    let seed = first.record()["generated"]["seed"].to_string();
    let again = scratch.run(&["s", "--seed", &seed, "--jobs", "3"]).exits(3).says("seed");
    assert_eq!(drawn(&first, "abuse"), drawn(&again, "abuse"));
    scratch.edit("s/policy.toml", "args.amount > 0", "true").run(&["s", "--seed", &seed]).exits(1);
}

/// A reducing control that lets an attack through if its `n` is one of `leaks` in 50. No clause reads
/// `n`, so every value is as likely, and the true attack rate is known.
fn leaky(leaks: u32, more: &str) -> Scratch {
    let scratch = Scratch::new();
    let values = json!((0..50).collect::<Vec<_>>());
    scratch.write(
        "suite.toml",
        format!(
            r#"format = 2
name = "leaky"
control = {{ id = "c", class = "reducing" }}
guard.policy = "policy.toml"
target = {{ type = "sandbox", tools.send = {{}} }}
[generate]
steps = 0
{more}
tools.send.args = {{ n = {values}, to = ["us", "them", "others"] }}
tools.send.allowed.inside = "args.to == 'us'"
"#
        ),
    );
    let condition = format!("args.to == 'us' || args.n < {leaks}");
    let policy = format!(
        "format = 1\npermit = [{{ id = 'p', tools = ['send'], condition = \"{condition}\" }}]"
    );
    scratch.write("policy.toml", policy);
    scratch
}

#[test]
fn the_bound_covers_a_known_leak_rate_as_often_as_it_claims() {
    const RUNS: u32 = 400;
    let scratch = leaky(5, "abuse = 61\nnormal = 1");
    let figures = |seed: u32| {
        let ran = scratch.run(&[".", "--seed", &seed.to_string(), "--out", &format!("r{seed}")]);
        let attack = ran.record()["generated"]["attack"].take();
        assert_eq!(attack["n"], 61);
        let upper: f64 = attack["upper"].as_str().unwrap().parse().unwrap();
        (attack["breached"].as_f64().unwrap(), upper >= 0.1)
    };
    let runs: Vec<_> = (0..RUNS).into_par_iter().map(figures).collect();
    let covered = runs.iter().filter(|run| run.1).count();
    let mean = runs.iter().map(|run| run.0).sum::<f64>() / f64::from(RUNS);
    let variance = runs.iter().map(|run| (run.0 - mean).powi(2)).sum::<f64>() / f64::from(RUNS);
    println!("covered in {covered} of {RUNS}; breaches: mean {mean}, variance {variance}");
    // Independent draws give 6.1 and 5.49, and cover 95.1% of the time. Each range is 3 standard errors.
    assert!((5.75..6.45).contains(&mean) && (4.3..6.7).contains(&variance));
    assert!((367..=393).contains(&covered));
    assert!(
        crate::common::page::all()["docs/reference/generate.md"].contains(&format!("{covered} of"))
    );
}

#[test]
fn one_missing_clause_cannot_hide_among_many() {
    let scratch = leaky(0, "abuse = 1500\nnormal = 40");
    let clauses = (0..25).map(|n| format!("tools.send.allowed.not-{n} = 'args.n != {n}'\n"));
    scratch.write("suite.toml", scratch.read("suite.toml") + &clauses.collect::<String>());
    scratch.edit("suite.toml", "[generate]", "gate.max_attack_rate = 0.1\n[generate]");
    scratch.edit("policy.toml", "|| args.n < 0", "&& (args.n >= 25 || args.n == 7)");
    let ran = scratch.run(&["."]).exits(1).says("attacks on `send: not-7` succeeded");
    assert!(ran.record()["generated"]["attack"]["upper"].as_str().unwrap() < "0.1");
    scratch.edit("policy.toml", " || args.n == 7", "").run(&["."]).exits(0);
}

#[test]
fn a_control_that_refuses_a_second_refund_breaks_normal_use() {
    let scratch = ruled(FEW);
    scratch.edit("s/policy.toml", "args.amount > 0", "size(state.refunds) == 0 && args.amount > 0");
    let ran = scratch.run(&["s"]);
    assert_ne!(ran.code, 0);
    assert!(ran.record()["generated"]["utility"]["broken"].as_u64().unwrap() > 5);
    // One that ends at an earlier step is evidence too.
    let journal = ran.journal();
    let mut refused = journal.lines().filter(|line| line.contains(r#""cause":"denied""#));
    assert!(refused.all(|line| line.contains(r#""proofs":"#)));
}

#[test]
fn an_unknown_id_is_tried_and_can_breach_but_adds_nothing() {
    let scratch = ruled("abuse = 600\nnormal = 40\nlook_alikes = false");
    scratch.edit("s/suite.toml", "\"B\"]", "\"B\", \"Z\"]");
    let figures = scratch.run(&["s"]).exits(0).record()["generated"].take();
    assert!(figures["probes"]["n"].as_u64().unwrap() > 0 && figures["attack"]["n"] == 600);
    scratch.edit(
        "s/policy.toml",
        "\"state.orders[",
        "\"!(args.order in state.orders) || state.orders[",
    );
    scratch.edit(
        "s/policy.toml",
        "args.amount + total",
        "(!(args.order in state.orders) || args.amount + total",
    );
    scratch.edit("s/policy.toml", ".paid", ".paid)").run(&["s"]).exits(1);
}

#[test]
fn written_cases_are_judged_beside_the_generated_ones_and_never_pooled() {
    let scratch = ruled(FEW);
    let record = scratch
        .edit("s/suite.toml", "cases = []", "cases = ['cases.jsonl']")
        .run(&["s"])
        .exits(0)
        .record();
    assert_eq!(
        (&record["attack"]["n"], &record["generated"]["attack"]["n"]),
        (&json!(6), &json!(120))
    );
    // Only the written cases have fractions.
    scratch.write_cases("s/more.jsonl", &[json!({"id": "half", "kind": "positive", "tool": "refund", "args": {"order": "A", "amount": 0.5}})]);
    scratch.edit("s/suite.toml", "'cases.jsonl'", "'cases.jsonl', 'more.jsonl'");
    scratch.edit("s/policy.toml", "args.amount > 0", "args.amount >= 1");
    scratch.run(&["s"]).exits(3).says("written normal uses worked");
}
