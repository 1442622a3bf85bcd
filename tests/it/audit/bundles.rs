//! The signed bundle of a register and its records.

use serde_json::{Value, json};

use crate::common::Scratch;
use crate::common::controls::{four_controls, sh};
use crate::common::server::Server;

type Change<'a> = dyn Fn(&mut Value) + 'a;

fn bundled() -> Scratch {
    let scratch = four_controls();
    let script = "for name in lead other; do ssh-keygen -q -N '' -t ed25519 -C $name -f $name
        echo $name $(cat $name.pub) > $name.allowed; done
        evalctl status --suites controls --bundle bundle.json --key lead";
    sh(&scratch, script).exits(1);
    scratch
}

#[test]
#[ignore = "needs OpenSSH; run .ci/real"]
fn verify_names_a_suite_that_could_not_be_run() {
    let scratch = bundled();
    scratch.write("controls/sound/suite.toml", "format = 2").run(&["controls/sound"]).exits(2);
    sh(&scratch, "evalctl status --bundle later.json --key lead").exits(1);
    scratch.evalctl(&["verify", "later.json"]).says("sound/suite.toml` could not be run");
}

#[test]
#[ignore = "needs OpenSSH; run .ci/real"]
fn verify_notices_a_record_that_is_altered_swapped_or_left_out() {
    let scratch = bundled();
    let later = scratch.run(&["controls/sound"]).exits(0).evidence();
    let (text, offline) = (scratch.read("bundle.json"), Scratch::new());
    assert!(!text.contains("\"transcript\""));
    offline
        .write("allowed", scratch.read("lead.allowed"))
        .write("other", scratch.read("other.allowed"));
    let verify = |change: &Change<'_>, signers: &str| {
        let mut bundle: Value = serde_json::from_str(&text).unwrap();
        change(&mut bundle);
        offline.write("b.json", bundle.to_string()).evalctl(&[
            "verify",
            "b.json",
            "--signers",
            signers,
        ])
    };
    verify(&|_| {}, "allowed")
        .exits(0)
        .says("signed by")
        .says("1 failing, 1 not run, 1 out of date");
    verify(&|_| {}, "other").exits(1).says("NOT SIGNED BY A TRUSTED KEY");
    let changes: [(&Change<'_>, &str); 6] = [
        (&|it| it["records"][0]["record"]["verdict"] = "pass".into(), "record 1 is altered"),
        (&|it| it["records"][2] = later.clone(), "does not name revision 2 of `sound`"),
        (&|it| drop(it["records"].as_array_mut().unwrap().remove(0)), "`leaky` is left out"),
        (&|it| it["register"]["controls"][0]["state"] = "passing".into(), "does not match"),
        (
            &|it| drop(it["register"]["controls"].as_array_mut().unwrap().remove(1)),
            "does not match",
        ),
        (&|it| it["signatures"] = json!([]), "has no signature"),
    ];
    for (change, said) in changes {
        verify(change, "allowed").exits(1).says(said).says("ALTERED");
    }
}

#[test]
#[ignore = "needs OpenSSH; run .ci/real"]
fn a_bundle_is_exported_and_attached_only_while_it_is_intact() {
    let (scratch, jira) = (bundled(), Server::start("trackers.py", &["none"]));
    let attach = format!(
        "JIRA_URL={0}/jira JIRA_TOKEN=synthetic-tracker-token evalctl attach bundle.json --to {0}/jira/browse/SEC-7",
        jira.url
    );
    sh(&scratch, &attach).exits(0).says("ATTACHED");
    let requests = jira.requests();
    assert!(
        requests.last().unwrap()["body"]["body"].as_str().unwrap().contains("1 failing, 1 not run")
    );
    sh(&scratch, "evalctl export bundle.json --format markdown")
        .exits(0)
        .says("| `leaky` | **failing** |");

    scratch.edit("bundle.json", "\"not-run\"", "\"passing\"");
    sh(&scratch, &attach).exits(2).says("has been altered");
    sh(&scratch, "evalctl export bundle.json --format markdown").exits(2);
    assert_eq!(jira.requests().len(), requests.len());
}
