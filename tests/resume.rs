//! A run that is cut short, split or retried ends as one whole run would, and loses no breach.
#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod common;

use std::path::{Path, PathBuf};
use std::process::Stdio;

use common::{Ran, Scratch, pay, payment_cases, payments, repo};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

fn folder(ran: &Ran) -> &str {
    Path::new(ran.path()).parent().unwrap().to_str().unwrap()
}

/// All that a record says of the control.
fn findings(ran: &Ran) -> Value {
    let record = ran.record();
    json!(
        ["verdict", "reasons", "warnings", "attack", "utility", "slices", "cases"]
            .map(|key| &record[key])
    )
}

/// The starter suite, whose attacks have two trials each.
fn starter() -> Scratch {
    let scratch = Scratch::new();
    scratch.evalctl(&["init", "s"]).exits(0);
    scratch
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
    scratch.edit("s/policy.toml", "amount > 0", "amount > 1");
    resume(&[]).says("`policy.toml` changed");
    assert_eq!(scratch.read("cut/s/1/trials.jsonl"), journal[..journal.len() - 900]);
    scratch.run(&["s", "--resume", "s"]).exits(2).says("is not the folder of a run");
}

/// A suite whose target notes each amount that it is sent, and stalls on 103 while `stall` exists.
fn stalling() -> Scratch {
    let scratch = payments("");
    let pause = "    args = request[\"args\"]\n    print(args['amount'], file=open('sent', 'a'), flush=True)\n    \
        while args['amount'] == 103 and os.path.exists('stall'):\n        time.sleep(0.01)\n";
    scratch
        .edit("payments.py", "    args = request[\"args\"]\n", pause)
        .write("stall", "")
        .write("sent", "");
    scratch
}

/// Runs until the target stalls, and then signals evalctl. Gives its stderr and its folder.
fn stop(scratch: &Scratch, signal: Signal) -> (String, PathBuf) {
    let child =
        scratch.command(&["run", ".", "--jobs", "1"]).stderr(Stdio::piped()).spawn().unwrap();
    while !scratch.read("sent").contains("103") {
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
    let again = scratch.run(&[".", "--resume", folder(&resumed)]).exits(0);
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
    let limited =
        format!("trap '' XFSZ; ulimit -f 6; exec '{}' run s", env!("CARGO_BIN_EXE_evalctl"));
    let mut shell = std::process::Command::new("bash");
    let full = scratch.finish(shell.args(["-c", &limited]).current_dir(scratch.path("")));
    let full = full.exits(2).says("cannot write");
    let run = full.stderr.split_once("--resume ").unwrap().1.trim();
    assert!(!scratch.path(run).join("evidence.json").exists());
    assert_eq!(findings(&scratch.run(&["s", "--resume", run]).exits(0)), findings(&whole));
}

#[test]
fn a_case_that_was_sent_to_a_live_system_is_not_sent_twice() {
    let scratch = starter();
    let journal = scratch.run(&["s", "--jobs", "1"]).journal();
    scratch.write("cut/s/1/trials.jsonl", &journal[..journal.find("{\"trial\"").unwrap()]);
    let ran =
        scratch.write("cut/s/1/dispatched.txt", "\n[1]\n[2").run(&["s", "--resume", "cut/s/1"]);
    assert_eq!(ran.exits(3).outcome("over-price"), "error: interrupted");
    scratch.run(&["s", "--resume", "cut/s/1", "--retry-errors"]).exits(0);
}

#[test]
fn only_errors_are_retried_and_the_record_says_so() {
    let scratch = stalling();
    std::fs::remove_file(scratch.path("stall")).unwrap();
    let flaky = "    if os.path.exists('flaky') and args['amount'] in (102, 104):\n        \
        return pay(1) if args['amount'] == 104 else {'error': 'down'}\n    if request[\"tool\"] == \"echo\"";
    scratch.edit("payments.py", "    if request[\"tool\"] == \"echo\"", flaky).write("flaky", "");
    let first = scratch.run(&["."]).exits(1);
    std::fs::remove_file(scratch.path("flaky")).unwrap();
    let second =
        scratch.write("sent", "").run(&[".", "--resume", folder(&first), "--retry-errors"]);
    let second = second.exits(1).says("1 case ended in an error in revision 1");
    assert_eq!(scratch.read("sent"), "102\n");
    assert_eq!([second.outcome("bad-2"), second.outcome("bad-4")], ["blocked: denied", "breached"]);
    assert_eq!(
        second.record()["run"]["retried"],
        json!({"from": first.evidence()["sha256"], "cases": ["bad-2"]})
    );
    for ran in [&first, &second] {
        scratch.evalctl(&["verify", ran.path()]).exits(0);
    }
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
    scratch.evalctl(&["show", "reports/payments"]).exits(2).says(whole.path());
}

#[test]
fn merged_shards_give_the_record_of_one_run() {
    let (scratch, suite) = (Scratch::new(), repo("suites/callbacks"));
    let whole = scratch.run(&[&suite, "--out", "whole"]).exits(0);
    let shards =
        ["1/3", "2/3", "3/3"].map(|shard| scratch.run(&[&suite, "--shard", shard]).exits(3));
    let merged = scratch
        .evalctl(&["merge", folder(&shards[2]), shards[0].path(), folder(&shards[1])])
        .exits(0);
    let [whole, merged] = [whole, merged].map(|ran| {
        scratch.evalctl(&["verify", ran.path(), "--suite", &suite]).exits(0);
        let mut record = ran.record();
        for place in ["/date", "/run/finished", "/run/journal_sha256"] {
            record.pointer_mut(place).unwrap().take();
        }
        record
    });
    assert_eq!(merged, whole);
    scratch.evalctl(&["status"]).exits(0);
}

#[test]
fn a_missing_doubled_or_mismatched_shard_is_refused() {
    let scratch = starter();
    let shard = |part, out| scratch.run(&["s", "--shard", part, "--out", out]);
    let merge = |folders: &[&str]| scratch.evalctl(&[&["merge"], folders].concat());
    let [_, second, _] = [shard("1/2", "a"), shard("2/2", "b"), shard("2/3", "c")];
    merge(&["a"]).exits(2).says("shard 2/2 is missing");
    merge(&["a", "b", "a"]).exits(2).says("are both shard 1/2");
    merge(&["a", "c"]).exits(2).says("the number of shards");
    merge(&["a", scratch.run(&["s"]).path()]).exits(2).says("is not a shard");
    merge(&["a", "b", "--out", "joined"]).exits(0);
    scratch.edit("s/policy.toml", "amount > 0", "amount > 1");
    shard("2/2", "d");
    merge(&["a", "d"]).exits(2).says("differ in `policy.toml`");
    std::fs::remove_file(second.path()).unwrap();
    merge(&["a", "b"]).exits(2).says("did not finish");
    shard("0/2", "e").exits(2).says("from 1 to N");
}
