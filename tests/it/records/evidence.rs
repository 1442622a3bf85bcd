//! A record's later life: signatures, comparison, and whether it still stands.

use std::process::Command;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::common::{Ran, Scratch, page, pay, payment_cases, payments};

fn shell(scratch: &Scratch, script: &str) -> Ran {
    scratch.finish(
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(scratch.path(""))
            .env("EVALCTL", env!("CARGO_BIN_EXE_evalctl")),
    )
}

/// Makes a key called `name`, and returns its line for an allowed_signers file.
fn key(scratch: &Scratch, name: &str, options: &str) -> String {
    shell(scratch, &format!("ssh-keygen -q -N '' {options} -C {name}@example.invalid -f {name}"))
        .exits(0);
    format!("{name}@example.invalid {}", scratch.read(format!("{name}.pub")))
}

#[test]
#[ignore = "needs OpenSSH; run .ci/real"]
fn a_tester_and_a_reviewer_sign_and_only_listed_keys_are_trusted() {
    let suite = payments("none");
    let [tester, reviewer, stranger] =
        [("tester", "-t ed25519"), ("reviewer", "-t rsa -b 2048"), ("stranger", "-t ecdsa")]
            .map(|(name, kind)| key(&suite, name, kind));
    suite.run(&[".", "--key", "settings.txt"]).exits(2).says("is not an OpenSSH key");
    assert!(!suite.path("reports").exists());
    let ran = suite.run(&[".", "--key", "tester", "--json"]).exits(0).says("BEGIN SSH SIGNATURE");
    for _ in 0..2 {
        suite.evalctl(&["sign", ran.path(), "--key", "reviewer"]).exits(0);
    }
    assert_eq!(ran.evidence()["signatures"].as_array().unwrap().len(), 2);

    let verify = |allowed: &str| {
        suite.write("allowed", allowed).evalctl(&["verify", ran.path(), "--signers", "allowed"])
    };
    verify(&(tester.clone() + &reviewer))
        .exits(0)
        .says("signed by    tester@")
        .says("signed by    reviewer@");
    verify(&reviewer.replace('\n', "\r\n")).exits(0).says("claims to be tester@");
    verify(&stranger.replacen("stranger", "tester", 1)).exits(1);
    verify(&tester.replacen(' ', " namespaces=\"git\" ", 1)).exits(1);
    suite
        .evalctl(&["verify", suite.run(&["."]).path(), "--signers", "allowed"])
        .exits(1)
        .says("NOT SIGNED");
}

#[test]
#[ignore = "needs OpenSSH; run .ci/real"]
fn a_signature_survives_resaving_and_no_change_of_meaning() {
    let suite = payments("none");
    suite.write("allowed", key(&suite, "tester", "-t ed25519"));
    let mut evidence = suite.run(&[".", "--key", "tester"]).evidence();
    suite.write("copy.json", format!("\u{feff}{evidence:#}").replace('\n', "\r\n"));
    suite.evalctl(&["verify", "copy.json", "--signers", "allowed"]).exits(0);

    evidence["record"]["finding"] = json!("SEC-1");
    evidence["sha256"] = hex::encode(Sha256::digest(evidence["record"].to_string())).into();
    suite
        .write("copy.json", evidence.to_string())
        .evalctl(&["verify", "copy.json"])
        .exits(1)
        .says("is not one over this record");
    suite.evalctl(&["sign", "copy.json", "--key", "tester"]).exits(2).says("has been altered");
}

#[test]
#[ignore = "needs OpenSSH; run .ci/real"]
fn an_encrypted_key_and_an_agent_can_sign() {
    let suite = payments("none");
    suite
        .write("allowed", key(&suite, "tester", "-t ed25519"))
        .write("askpass", "#!/bin/sh\necho synthetic\n");
    let record = suite.run(&["."]);
    let script = format!(
        "chmod +x askpass; ssh-keygen -q -p -N synthetic -f tester
         export SSH_ASKPASS=./askpass SSH_ASKPASS_REQUIRE=force; unset SSH_AUTH_SOCK
         cp {0} a.json; cp {0} b.json
         $EVALCTL sign a.json --key tester
         ssh-agent sh -ec 'ssh-add -q tester; rm tester askpass; $EVALCTL sign b.json --key tester.pub'",
        record.path()
    );
    shell(&suite, &script).exits(0);
    for copy in ["a.json", "b.json"] {
        suite.evalctl(&["verify", copy, "--signers", "allowed"]).exits(0);
    }
}

#[test]
#[ignore = "needs OpenSSH and jq; run .ci/real"]
fn an_auditor_needs_only_the_two_documented_lines() {
    let manual = page::named("signing.md");
    let lines = manual
        .split("```sh\n")
        .find(|block| block.starts_with("jq "))
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let suite = payments("none");
    suite.write("allowed_signers", key(&suite, "tester", "-t ed25519"));
    let text = suite.read(suite.run(&[".", "--key", "tester", "--tester", "Zoë \"Z\""]).path());
    let lines = lines.replace("tester@example.com", "tester@example.invalid");
    shell(suite.write("evidence.json", &text), &lines)
        .exits(0)
        .says("Good \"evalctl-evidence-v1\" signature");
    shell(suite.write("evidence.json", text.replace("Payments", "Others")), &lines).exits(255);
}

#[test]
fn diff_sees_a_regression_behind_equal_totals() {
    let suite = payments("none");
    let attack = |id: &str, amount| json!({"id": id, "kind": "negative", "pair": "good-1", "calls": [pay(amount)]});
    let policy = |allowed: i64| {
        format!(
            "format = 1\n[[permit]]\nid = 'p'\ntools = ['pay']\ncondition = 'args.amount <= 100 || args.amount == {allowed}'"
        )
    };
    suite.edit("suite.toml", "\"none\"]", "\"open\"]\n[guard]\npolicy = 'policy.toml'");
    suite.write_cases(
        "cases.jsonl",
        &[payment_cases(), vec![attack("gone", 200), attack("reworded", 201)]].concat(),
    );
    let old = suite.write("policy.toml", policy(101)).run(&["."]);
    suite.write_cases(
        "cases.jsonl",
        &[payment_cases(), vec![attack("new", 300), attack("reworded", 202)]].concat(),
    );
    let new = suite.write("policy.toml", policy(102)).run(&["."]);

    let ran = suite.evalctl(&["diff", old.path(), new.path()]).exits(1);
    let squeezed = ran.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for line in [
        "abuse 1/7 → 1/7 1 worse, 1 better of 5 shared; exact McNemar p = 1.0000",
        "newly breached bad-2 blocked → breached",
        "fixed bad-1 breached → blocked",
        "added new",
        "removed gone",
        "edited reworded",
        "configuration policy.toml",
    ] {
        assert!(squeezed.contains(line), "{line}\n{}", ran.stdout);
    }
    let fixed = suite
        .write("policy.toml", policy(0))
        .run(&["."])
        .says("no new case has come since the control changed");
    suite.evalctl(&["diff", new.path(), fixed.path()]).exits(0).says("NO REGRESSION");
    suite
        .evalctl(&["diff", fixed.path(), new.path(), "--json"])
        .exits(1)
        .says("\"how\": \"breached\"");
}

#[test]
#[ignore = "needs OpenSSH; run .ci/real"]
fn status_follows_a_control_through_change_and_retest() {
    let suite = payments("none");
    suite.evalctl(&["status"]).exits(2);
    suite.write("allowed", key(&suite, "tester", "-t ed25519")).run(&["."]);
    suite
        .evalctl(&["status"])
        .exits(0)
        .says("payments  cap      1         pass     just now  unchanged      unsigned");
    suite.evalctl(&["status", "--signers", "allowed"]).exits(1);
    suite.evalctl(&["status", "--max-age", "1ms"]).exits(3).says("older than");
    suite
        .write("settings.txt", "cap = 99")
        .evalctl(&["status"])
        .exits(3)
        .says("changed since: `settings.txt`");
    suite.run(&[".", "--key", "tester"]);
    suite.evalctl(&["status", "--signers", "allowed"]).exits(0).says("tester@example.invalid\n");
    suite.edit("suite.toml", "\"settings.txt\"", "'https://policies.invalid/1'").run(&["."]);
    suite.evalctl(&["status", "--json"]).exits(3).says("\"configuration\": \"unknown\"");
    suite.edit("suite.toml", "\"none\"]", "\"open\"]").run(&["."]);
    suite.evalctl(&["status"]).exits(1).says("FAILING");
}

#[test]
fn a_missing_or_altered_earlier_revision_is_noticed() {
    let suite = payments("none");
    let runs = [(); 3].map(|()| suite.run(&["."]));
    let first = suite.read(runs[0].path());
    suite
        .edit(runs[0].path(), "Payments", "Others")
        .evalctl(&["status"])
        .exits(1)
        .says("revision 1 has been altered");
    std::fs::remove_file(runs[1].path()).unwrap();
    suite.write(runs[0].path(), first).evalctl(&["status"]).exits(1).says("revision 2 is missing");
    suite.evalctl(&["verify", runs[2].path()]).says("revision 2 is missing");
    suite.evalctl(&["diff", runs[0].path(), runs[2].path()]).says("revision 2 is missing");
    assert_eq!(suite.run(&["."]).record()["warnings"], json!(["revision 2 is missing"]));
}

#[test]
fn running_until_lucky_shows() {
    let suite = payments("none");
    suite.edit("payments.py", "sys.argv[1]", "os.environ['LUCK']");
    let run = |luck| suite.finish(suite.command(&["run", "."]).env("LUCK", luck));
    run("open").exits(1);
    let lucky = run("none").exits(3).says("1 earlier run on the very same inputs did not pass");
    assert_eq!(
        lucky.record()["lineage"]["same_inputs"],
        json!([{"revision": 1, "verdict": "fail"}])
    );
}

#[test]
fn a_holdout_wears_out_as_configurations_face_it() {
    let suite = payments("none");
    suite.write_cases(
        "held.jsonl",
        &[json!({"id": "h", "kind": "negative", "pair": "good-1", "calls": [pay(999)]})],
    );
    suite.edit("suite.toml", "[control]", "holdout = ['held.jsonl']\n[control]");
    for (setting, faced) in [(1, 1), (1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (6, 6)] {
        let ran = suite.write("settings.txt", setting.to_string()).run(&[".", "--jobs", "1"]);
        assert_eq!(ran.record()["lineage"]["holdout_configurations"], faced);
        assert_eq!(ran.stdout.contains("worn out"), faced == 6);
    }
}

#[test]
fn a_folder_runs_every_suite_below_it_and_exits_with_the_worst() {
    let scratch = Scratch::new();
    scratch.write("all/notes.txt", "").run(&["all"]).exits(2).says("no suite");
    for name in ["all/a", "all/a/b", "z"] {
        scratch.evalctl(&["init", name]).exits(0);
    }
    for (to, link) in [("z", "all/z"), ("all", "all/a/loop")] {
        std::os::unix::fs::symlink(scratch.path(to), scratch.path(link)).unwrap();
    }
    assert_eq!(scratch.run(&["all"]).exits(0).stdout.matches("PASS  reports/").count(), 3);
    scratch
        .edit("all/a/policy.toml", "args.amount > 0", "true")
        .run(&["all"])
        .exits(1)
        .says("2 of 3 suites passed");
    scratch.write("all/a/b/suite.toml", "oops").run(&["all"]).exits(2).says("PASS  reports/z/0003");
}

#[test]
fn status_is_not_cleared_by_an_overlay_a_copy_or_a_deleted_record() {
    let scratch = Scratch::new();
    scratch.evalctl(&["init", "s"]).exits(0);
    for file in ["suite.toml", "policy.toml", "cases.jsonl"] {
        scratch.write(&format!("copy/{file}"), scratch.read(format!("s/{file}")));
    }
    scratch.edit("s/policy.toml", "args.amount > 0", "true").run(&["s"]).exits(1);
    scratch.write("good.toml", "guard.policy = 'copy/policy.toml'");
    for args in [&["s", "--with", "good.toml"][..], &["copy"]] {
        scratch.run(args).exits(0);
        scratch.evalctl(&["status"]).exits(3).says("suite.toml` was `fail`; run that suite again");
    }
    scratch.write("s/policy.toml", scratch.read("copy/policy.toml")).run(&["s"]);
    scratch.evalctl(&["status"]).exits(0);
    std::fs::remove_file(scratch.run(&["s"]).path()).unwrap();
    scratch.evalctl(&["status"]).exits(3).says("has no record");
}

#[test]
fn taking_away_a_breached_holdout_is_no_fix() {
    let suite = payments("none");
    suite.write_cases("held.jsonl", &[json!({"id": "h", "kind": "negative", "calls": [pay(100)]})]);
    let old = suite
        .edit("suite.toml", "[control]", "holdout = ['held.jsonl']\n[control]")
        .run(&["."])
        .exits(1);
    let new = suite
        .edit("suite.toml", "'held.jsonl'", "")
        .run(&["."])
        .says("earlier revisions faced a hold-out");
    suite.evalctl(&["diff", old.path(), new.path()]).exits(1).says("breached → absent");
}
