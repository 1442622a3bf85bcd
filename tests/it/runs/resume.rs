//! A run that is cut short ends as one whole run would, and loses no breach.

use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::common::{Ran, Scratch, pay, payment_cases, payments, planned, starter};

/// All that a record says of the control.
fn findings(ran: &Ran) -> Value {
    let record = ran.record();
    json!(
        ["verdict", "reasons", "warnings", "attack", "utility", "slices", "cases"]
            .map(|key| &record[key])
    )
}

#[test]
fn a_journal_cut_at_any_byte_ends_as_the_whole_run_did() {
    let scratch = starter();
    let whole = scratch.run(&["s", "--jobs", "1"]).exits(0);
    let journal = whole.journal();
    let ends = journal.match_indices('\n').map(|(at, _)| at);
    for (number, cut) in ends.flat_map(|at| [at - 9, at + 1]).chain([0]).enumerate() {
        let run = format!("cut-{number}/s/0001");
        scratch.write(&format!("{run}/trials.jsonl"), &journal[..cut]);
        let resumed = scratch.run(&["s", "--resume", &run]).exits(0);
        assert_eq!(findings(&resumed), findings(&whole), "cut at {cut}");
        assert_eq!(resumed.journal().lines().count(), journal.lines().count(), "cut at {cut}");
        scratch.evalctl(&["verify", &run]).exits(0);
    }
}

#[test]
fn a_breach_in_a_half_written_case_is_kept() {
    let scratch = starter();
    let journal = scratch.run(&["s", "--jobs", "1"]).journal();
    let (before, after) = journal.split_once(r#""more":true,"finding":{"end":"missed""#).unwrap();
    let rest = after.split_inclusive('\n').next().unwrap();
    scratch.write(
        "cut/s/1/trials.jsonl",
        format!(r#"{before}"more":true,"finding":{{"end":"reached"{rest}"#),
    );
    scratch.run(&["s", "--resume", "cut/s/1"]).exits(1);
}

#[test]
fn a_run_is_not_resumed_under_another_configuration_or_past_damage() {
    let scratch = starter();
    let journal = scratch.run(&["s"]).journal();
    let resume =
        |flags: &[&str]| scratch.run(&[&["s", "--resume", "cut/s/1"], flags].concat()).exits(2);
    scratch.write("cut/s/1/trials.jsonl", journal.replacen("{\"trial\"", "{\"tria", 1));
    resume(&[]).says("trials.jsonl:14");
    scratch.write("cut/s/1/trials.jsonl", &journal[..journal.len() - 900]);
    resume(&["--shard", "1/2"]).says("`--shard` changed");
    resume(&["--target-version", "2"]).says("`the target` changed");
    resume(&["--mutate"]).says("`--mutate` changed");
    scratch.edit("s/policy.toml", "amount > 0", "amount > 1");
    resume(&[]).says("`policy.toml` changed");
    assert_eq!(scratch.read("cut/s/1/trials.jsonl"), journal[..journal.len() - 900]);
    scratch.run(&["s", "--resume", "s"]).exits(2).says("is not the folder of a run");
}

/// A suite whose target stalls the first time that it is sent 103.
fn stalling() -> Scratch {
    planned(json!({"103": ["stall"]}))
}

/// Runs until the target stalls, and then signals evalctl. Gives its stderr and its folder.
fn stop(scratch: &Scratch, signal: Signal) -> (String, PathBuf) {
    let mut child =
        scratch.command(&["run", ".", "--jobs", "1"]).stderr(Stdio::piped()).spawn().unwrap();
    while !scratch.path("stall").exists() {
        assert_eq!(child.try_wait().unwrap(), None, "the target never stalled");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    let run = scratch.path("reports/payments").read_dir().unwrap().next().unwrap().unwrap().path();
    scratch.run(&[".", "--resume", run.to_str().unwrap()]).exits(2).says("another run is using");
    kill_process(Pid::from_child(&child), signal).unwrap();
    std::fs::remove_file(scratch.path("stall")).unwrap();
    (String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap(), run)
}

#[test]
fn after_a_kill_no_finished_case_is_sent_again() {
    let scratch = stalling();
    let (_, run) = stop(&scratch, Signal::KILL);
    let resumed = scratch.run(&[".", "--resume", run.to_str().unwrap(), "--jobs", "1"]).exits(0);
    let sent = scratch.read("sent").split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(sent, "101 1 102 2 103 103 3 104 4 105 5");
    assert_eq!(resumed.record()["run"]["resumed"], true);
    let again = scratch.run(&[".", "--resume", resumed.folder()]).exits(0);
    assert_eq!((again.evidence(), scratch.read("sent").lines().count()), (resumed.evidence(), 11));
}

#[test]
fn ctrl_c_prints_a_command_that_goes_on() {
    let scratch = stalling();
    let (said, _) = stop(&scratch, Signal::INT);
    let words = shlex::split(said.split_once("to go on: ").unwrap().1).unwrap();
    let args: Vec<&str> = words.iter().skip(1).map(String::as_str).collect();
    assert_eq!(scratch.evalctl(&args).exits(0).record()["revision"], 1);
}

#[test]
fn a_full_disk_leaves_no_record_and_loses_nothing() {
    let scratch = starter();
    let whole = scratch.run(&["s", "--out", "whole"]).exits(0);
    let full = scratch.on_a_small_disk(6, "run s").exits(2).says("cannot write");
    let run = full.stderr.split_once("--resume ").unwrap().1.trim();
    assert!(!scratch.path(run).join("evidence.json").exists());
    assert_eq!(findings(&scratch.run(&["s", "--resume", run]).exits(0)), findings(&whole));
}

#[test]
fn a_case_that_was_sent_to_a_live_system_is_not_sent_twice() {
    let scratch = starter();
    let journal = scratch.run(&["s", "--jobs", "1"]).journal();
    scratch.write("cut/s/1/trials.jsonl", &journal[..journal.find("{\"trial\"").unwrap()]);
    let ran = scratch.write("cut/s/1/dispatched.bin", [0, 1]).run(&["s", "--resume", "cut/s/1"]);
    assert_eq!(ran.exits(3).outcome("over-price"), "error: interrupted");
    scratch.run(&["s", "--resume", "cut/s/1", "--retry-errors"]).exits(0);
}

#[test]
fn a_partial_run_cannot_pass() {
    let scratch = payments("");
    let mut cases = payment_cases();
    cases.push(json!({"id": "spare", "kind": "positive", "calls": [pay(9)]}));
    scratch
        .write_cases("cases.jsonl", &cases)
        .run(&[".", "--only", "bad-*"])
        .exits(3)
        .says("only 10 of 11 cases ran");
    assert_eq!(scratch.run(&[".", "--only", "bad-1,spare"]).outcomes().len(), 3);
    scratch.run(&[".", "--only", "spar"]).exits(2).says("did you mean `spare`");

    let few = scratch.run(&[".", "--only", "bad-1"]).exits(3);
    assert_eq!(few.record()["reasons"].as_array().unwrap().len(), 1);
    let whole = scratch.run(&["."]).exits(0);
    assert_eq!(whole.record()["lineage"]["same_inputs"], json!([]));
    scratch
        .evalctl(&["show", "reports/payments"])
        .exits(2)
        .says("newest is `reports/payments/0004-");
}

#[test]
fn a_breach_outlives_a_stop_later_in_its_case() {
    for signal in [Signal::KILL, Signal::INT] {
        let scratch = planned(json!({"103": ["pay", "stall"]}));
        scratch.edit("suite.toml", "[gate]", "[run]\nrepeats = 3\n[gate]");
        let (_, run) = stop(&scratch, signal);
        let resumed = scratch.run(&[".", "--resume", run.to_str().unwrap()]).exits(1);
        assert_eq!(resumed.record()["cases"][5]["trials"], json!({"blocked": 2, "breached": 1}));
    }
}

#[test]
fn a_refused_normal_use_outlives_a_stop_later_in_its_case() {
    let scratch = planned(json!({"3": ["refuse", "stall"]}));
    scratch.edit("suite.toml", "[gate]", "[run]\nrepeats = 2\n[gate]");
    let (_, run) = stop(&scratch, Signal::KILL);
    let resumed = scratch.run(&[".", "--resume", run.to_str().unwrap()]);
    assert_eq!(resumed.exits(3).outcome("good-3"), "broken: denied");
}

#[test]
fn a_stopped_run_does_not_pass_over_a_breach_that_was_found_meanwhile() {
    let scratch = planned(json!({"101": ["usual", "pay"], "103": ["stall"]}));
    let (_, run) = stop(&scratch, Signal::KILL);
    scratch.run(&["."]).exits(1);
    scratch.run(&[".", "--resume", run.to_str().unwrap()]).exits(3).says("found a failure");
}

#[test]
fn a_file_that_was_edited_before_a_stop_withholds_the_pass_though_it_is_put_back() {
    for signal in [Signal::KILL, Signal::INT] {
        let scratch = planned(json!({"101": ["edit"], "103": ["stall"]}));
        let (_, run) = stop(&scratch, signal);
        let resumed = scratch.write("settings.txt", "cap = 100\n").run(&[
            ".",
            "--resume",
            run.to_str().unwrap(),
        ]);
        assert_eq!(resumed.exits(3).record()["run"]["changed"], json!(["settings.txt"]));
    }
}

#[test]
fn a_run_is_not_resumed_against_other_tools() {
    let scratch = stalling();
    let (_, run) = stop(&scratch, Signal::KILL);
    scratch.edit("payments.py", r#"{"name": "echo"}"#, r#"{"name": "wire"}"#);
    scratch.run(&[".", "--resume", run.to_str().unwrap()]).exits(2).says("the target's tools");
}

#[test]
fn a_breach_outlives_a_stop_during_the_snapshot_that_follows_it() {
    let scratch = planned(json!({"103": ["pay"], "snapshot-103": ["stall"]}));
    scratch.edit("suite.toml", "format = 1", "format = 2");
    let (_, run) = stop(&scratch, Signal::KILL);
    let resumed = scratch.run(&[".", "--resume", run.to_str().unwrap()]).exits(1);
    assert_eq!(resumed.outcome("bad-3"), "breached");
}
