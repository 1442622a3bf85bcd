//! `--retry-errors` runs only the errors again, and is no way to be rid of a breach.
#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod common;

use common::{Ran, Scratch, planned};
use serde_json::json;

fn retry(scratch: &Scratch, earlier: &Ran) -> Ran {
    scratch.run(&[".", "--resume", earlier.folder(), "--retry-errors"])
}

#[test]
fn only_errors_are_retried_and_the_record_says_so() {
    let scratch = planned(json!({"102": ["fail"], "104": ["pay"]}));
    let first = scratch.run(&["."]).exits(1);
    let second = retry(scratch.write("sent", "102\n"), &first);
    let second = second.exits(1).says("1 case ended in an error in revision 1");
    assert_eq!(scratch.read("sent"), "102\n102\n");
    assert_eq!([second.outcome("bad-2"), second.outcome("bad-4")], ["blocked: denied", "breached"]);
    for ran in [&first, &second] {
        scratch.evalctl(&["verify", ran.path()]).exits(0);
    }
}

#[test]
fn a_chain_of_retries_names_every_case_and_keeps_the_first_date() {
    let scratch = planned(json!({"101": ["fail"], "102": ["fail", "fail"]}));
    let first = scratch.run(&["."]).exits(3);
    // Dates are to the second.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    let second = retry(&scratch, &first).exits(3);
    let third = retry(&scratch, &second).exits(0).record();
    let from = [&first, &second].map(|ran| ran.evidence()["sha256"].take());
    assert_eq!(third["run"]["retried"], json!({"from": from, "cases": ["bad-1", "bad-2"]}));
    assert_eq!(third["date"], first.record()["date"]);
}

#[test]
fn a_record_is_retried_once_even_if_that_retry_did_not_finish() {
    let scratch = planned(json!({"102": ["fail", "pay"]}));
    let first = scratch.run(&["."]).exits(3);
    let second = retry(&scratch, &first).exits(1);
    retry(&scratch, &first).exits(2).says("it has been already").says("/0002-");
    std::fs::remove_file(second.path()).unwrap();
    retry(&scratch, &first).exits(2).says("it has been already");
    retry(&scratch, &second).exits(1);
}

#[test]
fn a_record_is_not_retried_past_a_later_failure() {
    let scratch = planned(json!({"102": ["fail"], "104": ["deny", "pay"]}));
    let first = scratch.run(&["."]).exits(3);
    scratch.run(&["."]).exits(1);
    retry(&scratch, &first).exits(2).says("revision 2 has since failed");
}

#[test]
fn debugging_a_case_does_not_stand_in_the_way_of_its_retry() {
    let scratch = planned(json!({"102": ["fail"]}));
    let first = scratch.run(&["."]).exits(3);
    scratch.run(&[".", "--only", "bad-2"]).exits(3);
    retry(&scratch, &first).exits(0);
}

#[test]
fn a_retry_does_not_forget_what_changed_during_the_run() {
    let scratch = planned(json!({"101": ["edit"], "102": ["fail"]}));
    let first = scratch.run(&["."]).exits(3);
    let second = retry(scratch.write("settings.txt", "cap = 100\n"), &first);
    second.exits(3).says("changed during the run");
}

#[test]
fn a_retry_that_cannot_copy_the_trials_leaves_no_run_behind() {
    let scratch = planned(json!({"101": ["fail"], "105": ["pay"]}));
    let first = scratch.run(&["."]).exits(1);
    let flags = format!("run . --retry-errors --resume '{}'", first.folder());
    scratch.on_a_small_disk(4, &flags).exits(2).says("cannot write");
    assert_eq!(scratch.path("reports/payments").read_dir().unwrap().count(), 1);
    assert_eq!(retry(&scratch, &first).exits(1).outcome("bad-5"), "breached");
}
