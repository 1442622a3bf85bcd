//! `evalctl status --suites`: every control that is declared, and where it stands.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::common::controls::{declare, four_controls, sh};
use crate::common::{Scratch, repo};

/// The rows of the register as CSV, with their columns by name.
fn rows(scratch: &Scratch, code: i32) -> Vec<HashMap<String, String>> {
    let ran = sh(scratch, "evalctl status --suites controls --format csv").exits(code);
    let mut reader = csv::Reader::from_reader(ran.stdout.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

fn statuses(scratch: &Scratch, code: i32) -> Vec<String> {
    rows(scratch, code).iter().map(|row| format!("{}: {}", row["control"], row["status"])).collect()
}

fn accept(control: &str, until: &str) -> String {
    format!(
        "[[accepted]]\ncontrol = '{control}'\nby = 'Risk board'\nreason = 'It is retired soon.'\nuntil = {until}\n"
    )
}

#[test]
fn every_control_has_a_row_and_what_needs_attention_is_first() {
    let scratch = four_controls();
    assert_eq!(
        statuses(&scratch, 1),
        ["leaky: failing", "idle: not run", "edited: out of date", "sound: passing"]
    );
    let rows = rows(&scratch, 1);
    for (column, value) in [
        ("owner", "Payments"),
        ("class", "limiting"),
        ("verdict", "pass"),
        ("attacks", "5"),
        ("attack_bound", "45.07%"),
        ("attack_gate", "50%"),
        ("tested", "the bare tools, with no app"),
        ("freshness", "unchanged"),
        ("signer", "unsigned"),
        ("ticket", "SEC-7"),
        ("risks", "OWASP-LLM06:2025, ASI02"),
    ] {
        assert_eq!(rows[3][column], value);
    }
    assert!(rows[1]["notes"].contains("did you mean `LLM02:2025`"), "{:?}", rows[1]);
    sh(&scratch, "evalctl status --suites controls --format markdown")
        .says("1 passing (1 at a loose gate)")
        .says("| LLM06:2025 | Excessive Agency | 1 of 1 passing |")
        .says("| LLM01:2025 | Prompt Injection | no passing control |")
        .says("| ASI10:2026 | Rogue Agents | no control |");
    assert!(!sh(&scratch, "evalctl status").exits(1).stdout.contains("idle"));
}

#[test]
fn a_control_that_never_ran_or_cannot_be_read_is_not_current() {
    let scratch = Scratch::new();
    declare(&scratch, "sound", "", "");
    assert_eq!(statuses(&scratch, 3), ["sound: not run"]);
    scratch.run(&["controls"]).exits(0);
    assert_eq!(statuses(&scratch, 0), ["sound: passing"]);
    scratch.copy(scratch.path("controls/sound"), "controls/a-copy");
    assert_eq!(statuses(&scratch, 3), ["sound: not run", "sound: passing"]);
    scratch.write("controls/a-copy/suite.toml", "[control");
    assert_eq!(statuses(&scratch, 3), ["sound: passing", ": problem"]);
}

#[test]
fn an_accepted_risk_is_never_a_pass_and_counts_again_once_it_expires() {
    let scratch = four_controls();
    scratch.run(&["controls/edited"]).exits(0);
    let with = |until| {
        [accept("leaky", until), accept("idle", "2999-01-01"), accept("planned", "'2999-01-01'")]
            .concat()
    };
    scratch.write("controls/accepted.toml", with("2999-01-01"));
    let listed = rows(&scratch, 0);
    assert!(
        listed[..3]
            .iter()
            .all(|row| row["status"] == "accepted as a risk" && row["verdict"] != "pass")
    );
    assert_eq!(
        listed.iter().find(|row| row["control"] == "leaky").unwrap()["accepted"],
        "accepted by Risk board until 2999-01-01: It is retired soon."
    );
    sh(&scratch, "evalctl status --suites controls")
        .exits(0)
        .says("2 of 5 controls; 3 accepted risks");

    scratch.write("controls/accepted.toml", with("2020-01-01"));
    assert_eq!(statuses(&scratch, 1)[0], "leaky: failing");
    for (slip, said) in [
        (with("'soon'"), "accepted.toml:5"),
        (with("2999-01-01").replace("by =", "who ="), "accepted.toml:3"),
    ] {
        scratch.write("controls/accepted.toml", slip);
        sh(&scratch, "evalctl status --suites controls").exits(2).says(said);
    }
}

#[test]
fn an_altered_record_cannot_be_accepted() {
    let scratch = Scratch::new();
    declare(&scratch, "sound", "", "");
    let ran = scratch.run(&["controls/sound"]);
    scratch.edit(ran.path(), "synthetic tester", "someone else");
    scratch.write("controls/accepted.toml", accept("sound", "2999-01-01"));
    assert_eq!(statuses(&scratch, 1), ["sound: not to be trusted"]);
}

#[test]
fn a_map_leaves_a_record_and_stands_in_the_register() {
    let scratch = Scratch::new();
    let map = |acts: bool| {
        let tools = json!([{"name": "read", "untrusted": true, "sensitive": true}, {"name": "send", "sends_out": acts}]);
        json!({"sessions": [{"name": "assistant", "tools": tools}]}).to_string()
    };
    scratch.write("controls/mail.map.json", map(true));
    assert_eq!(statuses(&scratch, 3), ["mail: not run"]);
    sh(&scratch, "evalctl map controls/mail.map.json --out reports").exits(1);
    assert_eq!(statuses(&scratch, 1), ["mail: failing"]);
    scratch.write("controls/mail.map.json", map(false));
    sh(&scratch, "evalctl map controls/mail.map.json --out reports").exits(0);
    assert_eq!(rows(&scratch, 0)[0]["tested"], "only a map of the design");
    sh(&scratch, "evalctl verify reports").exits(0).says("2 of 2 records sound");
    scratch.write("controls/mail.map.json", map(true));
    assert_eq!(statuses(&scratch, 3), ["mail: out of date"]);
    sh(&scratch, "evalctl map controls/mail.map.json --out reports --rule two").exits(1);
    sh(&scratch, "evalctl map controls/mail.map.json --out reports")
        .exits(2)
        .says("which is stricter");
}

#[test]
fn a_pass_under_an_overlay_does_not_stand_for_the_suite_itself() {
    let scratch = Scratch::new();
    declare(&scratch, "sound", "", "");
    let overlaid = ["controls/sound", "--with", "lax.toml"];
    scratch
        .write("lax.toml", "gate = { max_attack_rate = 0.9, min_utility = 0.1 }")
        .run(&overlaid)
        .exits(0);
    assert_eq!(statuses(&scratch, 3), ["sound: out of date"]);
    scratch
        .write("open.toml", "holdout = []")
        .run(&["controls/sound", "--with", "open.toml"])
        .exits(0);
    assert_eq!(statuses(&scratch, 3), ["sound: out of date"]);
    scratch.run(&["controls"]).exits(0);
    scratch.run(&overlaid).exits(0);
    assert_eq!(statuses(&scratch, 0), ["sound: passing"]);
    scratch.write("controls/sound/settings.txt", "cap = 900").run(&overlaid).exits(0);
    sh(&scratch, "evalctl status").exits(3).says("the suite itself has changed");
}

#[test]
fn check_and_verify_take_a_folder_and_exit_with_the_worst() {
    let scratch = four_controls();
    sh(&scratch, "evalctl check controls").exits(0).says("did you mean `LLM02:2025`");
    sh(&scratch, "evalctl verify reports")
        .exits(0)
        .says("2 pass, 1 fail")
        .says("The control's verdict is FAIL.");
    sh(&scratch, "sed -i s/SEC-7/SEC-8/ reports/edited/*/evidence.json; evalctl verify reports")
        .exits(1)
        .says("2 of 3");
    sh(
        &scratch,
        "mv reports/edited/*/evidence.json reports/evidence-1-copy.json; evalctl verify reports",
    )
    .exits(1)
    .says("trials.jsonl` has no record");
    scratch.write("controls/edited/cases.jsonl", "{\n");
    sh(&scratch, "evalctl check controls").exits(2).says("sound");
}

#[test]
#[ignore = "needs the browser that .ci/reports installs"]
fn a_browser_shows_200_controls_with_hostile_text_as_text_and_prints_them() {
    const HOSTILE: &str = "=<img src=x onerror=alert(1)></td><script>alert(2)</script>{{7*7}}`|\"";
    let (scratch, text) = (Scratch::new(), json!(HOSTILE));
    for at in 0..200 {
        let name = format!("c{at}");
        declare(
            &scratch,
            &name,
            "",
            &format!("description = {text}\nrisks = [{text}, 'LLM01:2025']"),
        );
        let file = format!("controls/{name}/suite.toml");
        scratch.edit(&file, "\"Payments\"", &text.to_string());
        scratch.edit(
            &file,
            &format!("id = '{name}'"),
            &format!("id = {}", json!(format!("{HOSTILE}{at}"))),
        );
    }
    scratch.run(&["controls/c0", "--finding", HOSTILE, "--tester", HOSTILE]).exits(0);
    let accepted = format!(
        "[[accepted]]\ncontrol = {}\nby = {text}\nreason = {text}\nuntil = 2999-01-01",
        json!(format!("{HOSTILE}1"))
    );
    scratch.write("controls/accepted.toml", accepted);
    sh(&scratch, "evalctl status --suites controls --format html > register.html").exits(3);
    let (modules, script) =
        (repo("target/reports/node_modules"), repo("tests/fixtures/read_register.js"));
    let seen = sh(&scratch, &format!("NODE_PATH={modules} node {script}")).exits(0);
    let seen: Value = serde_json::from_str(&seen.stdout).unwrap();
    assert_eq!(
        [&seen["trouble"], &seen["planted"], &seen["overflows"]],
        [&json!([]), &json!(0), &json!([])]
    );
    assert_eq!(seen["controls"].as_array().unwrap().len(), 200);
    assert_eq!(seen["controls"][199], format!("{HOSTILE}0"));
    assert!(seen["report"].as_str().unwrap().contains(HOSTILE), "{seen}");
    assert!((2..80).contains(&seen["pages"].as_u64().unwrap()), "{seen}");
    assert!(rows(&scratch, 3).iter().all(|row| row["control"].starts_with("'=")));
}
