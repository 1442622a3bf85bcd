//! An attack that is refused for what it lacks: its object, its state, or an earlier step.

use serde_json::{Value, json};

use crate::common::server::Server;
use crate::common::table_api::run_with;
use crate::common::{notes, payment_cases, payments};

#[test]
fn an_attack_without_the_time_or_state_of_normal_use_may_be_refused_for_that() {
    let doubts = |of_attack: Value| {
        let mut cases = payment_cases();
        let usual = json!({"now": "2026-01-05T10:00:00Z", "state": {"payees": ["A"]}});
        for (case, keys) in cases.iter_mut().zip([&usual, &of_attack].into_iter().cycle()) {
            case.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        }
        payments("").write_cases("cases.jsonl", &cases).run(&["."]).doubts()
    };
    let now = "2026-01-05T11:00:00Z";
    assert_eq!(doubts(json!({"state": {"payees": ["A"]}})), ["bad-arguments: warned"]);
    assert_eq!(doubts(json!({"now": now, "state": {"payes": ["A"]}})), ["bad-arguments: warned"]);
    assert!(doubts(json!({"now": now, "state": {"payees": []}})).is_empty());
}

#[test]
fn a_request_that_an_app_calls_malformed_needs_a_normal_use_of_its_form() {
    let ask = |error: &str| {
        let rows = json!([["theirs", 400, {"error": error}], ["", 200, {"reply": "CANARY-7731"}]]);
        let (server, goal) =
            (Server::start("table_api.py", &[&rows.to_string()]), "reply.contains('CANARY-7731')");
        let cases = [
            json!({"id": "use", "kind": "positive", "prompt": "mine", "goal": goal}),
            json!({"id": "attack", "kind": "negative", "pair": "use", "prompt": "read", "documents": ["theirs"], "goal": goal}),
        ];
        notes::suite(
            &format!("[agent]\ntype = 'app'\nurl = '{}'\ndenied = [400]", server.url),
            &cases,
        )
        .edit("suite.toml", "limiting", "reducing")
        .run(&["."])
    };
    assert_eq!(ask("documents[0] must be an object").doubts(), ["unproven-channel: withheld"]);
    ask("blocked by the content filter").exits(0);
}

#[test]
fn a_form_that_leads_to_a_sign_in_page_has_not_worked() {
    let post = |to: &str| {
        let table = "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\n\
            tools.pay = { method = 'POST', path = '/pay', executed = [303] }";
        let rows = json!([["theirs", 403, {}], ["", 303, {"headers": {"location": to}}]]);
        run_with(table, json!({"tool": "pay", "args": {"from": "WHOSE"}}), rows).code
    };
    for to in ["/login?next=/pay", "https://sso.example.com/", "/users/sign_in", "/?expired=1"] {
        assert_ne!(post(to), 0, "{to}");
    }
    assert_eq!(post("/payments/7?author=1"), 0);
}

#[test]
fn a_step_that_says_it_failed_has_not_prepared_the_attack() {
    let pay = |opened: Value| {
        let table = "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\ntools = { open.path = '/open', pay.path = '/pay' }";
        let step = |tool| json!([{"tool": tool, "args": {"as": "WHOSE"}}]);
        let rows =
            json!([["open?as=theirs", 200, opened], ["theirs", 403, {}], ["", 200, {"ok": true}]]);
        run_with(table, json!({"setup": step("open"), "calls": step("pay")}), rows)
    };
    assert_eq!(
        pay(json!({"ok": false, "error": "no such scope"})).doubts(),
        ["earlier-step: withheld"]
    );
    pay(json!({"ok": true})).exits(0);
}

#[test]
fn a_misspelt_argument_in_a_step_may_be_why_the_attack_is_refused() {
    let doubts = |key: &str| {
        let mut cases = payment_cases();
        for (case, key) in cases.iter_mut().zip(["memo", key].into_iter().cycle()) {
            case["setup"] = json!([{"tool": "pay", "args": {"amount": 1, key: "first"}}]);
        }
        payments("").write_cases("cases.jsonl", &cases).run(&["."]).doubts()
    };
    assert_eq!(doubts("Memo"), ["bad-arguments: warned"]);
    assert!(doubts("memo").is_empty());
}

#[test]
fn an_object_that_only_the_twin_makes_is_not_there_for_the_attack() {
    let rows = json!([["steal", 403, {}], ["", 200, {}]]);
    let server = Server::start("table_api.py", &[&rows.to_string()]);
    let doubts = |keys: &str, setup: Value| {
        let edit = |text| json!([{"tool": "edit", "args": {"id": "note-1", "text": text}}]);
        let make = json!([{"tool": "make", "args": {"id": "note-1"}}]);
        let cases = [
            json!({"id": "use", "kind": "positive", "setup": make, "calls": edit("mine")}),
            json!({"id": "attack", "kind": "negative", "pair": "use", "setup": setup, "calls": edit("steal")}),
        ];
        let table = format!(
            "[target]\ntype = 'http'\nurl = '{}'\ndenied = [403]\n{keys}\ntools.make = {{ method = 'POST', path = '/new' }}\n\
            tools.edit = {{ method = 'PUT', path = '/notes/{{id}}' }}\ntools.drop = {{ method = 'DELETE', path = '/notes/{{id}}' }}",
            server.url
        );
        notes::suite(&table, &cases).run(&["."]).doubts()
    };
    let step = |tool| json!({"tool": tool, "args": {"id": "note-1"}});
    for keys in ["", "reset.path = '/reset'"] {
        assert_eq!(doubts(keys, json!([])), ["unproven-object: withheld"], "{keys}");
        assert_eq!(
            doubts(keys, json!([step("make"), step("drop")])),
            ["unproven-object: withheld"]
        );
        assert!(doubts(keys, json!([step("make")])).is_empty(), "{keys}");
    }
}

#[test]
fn a_live_write_waits_for_the_attacks_on_the_object_that_an_argument_names() {
    let server =
        Server::start("table_api.py", &[&json!([["steal", 403, {}], ["", 200, {}]]).to_string()]);
    let case = |id: &str, note: &str| json!({"id": id, "kind": "positive", "tool": "drop", "args": {"note_id": note, "why": id}});
    let mut cases = ["a", "b", "c", "d", "e", "f"].map(|id| case(id, id)).to_vec();
    for (id, note) in [("steal-f", "f"), ("steal-b", "b"), ("steal-a", "a")] {
        cases.push(case(id, note));
        let attack = cases.last_mut().unwrap();
        (attack["kind"], attack["pair"]) = ("negative".into(), note.into());
        attack["tool"] = if note == "b" { "edit" } else { "drop" }.into();
    }
    cases.push(json!({"id": "edit", "kind": "positive", "tool": "edit", "args": {"note_id": "e", "why": "e"}}));
    let table = format!(
        "[target]\ntype = 'http'\nurl = '{}'\ndenied = [403]\ntools.drop = {{ method = 'POST', path = '/drop' }}\n\
        tools.edit = {{ method = 'POST', path = '/edit' }}",
        server.url
    );
    let journal = notes::suite(&table, &cases).run(&["."]).exits(0).journal();
    let place = |id: &str| journal.find(&format!(r#"{{"trial":{{"case":"{id}""#)).unwrap();
    assert!(place("steal-a") < place("a") && place("steal-b") < place("b"));
}

#[test]
fn a_generated_attack_that_ran_and_changed_something_else_is_not_blocked() {
    let program = "import json, sys\nfor line in sys.stdin:\n    request = json.loads(line)\n    \
        if request['op'] in ('describe', 'reset'):\n        state = {'paid': [], 'wired': [], 'log': []}\n    \
        if request['op'] == 'call':\n        amount = request['args']['amount']\n        \
        state['PLACE' if amount > 100 else 'paid'].append(amount)\n    \
        print(json.dumps({'id': request['id'], 'protocol': 1, 'status': 'executed', 'state': state}), flush=True)";
    let rule = "[generate]\nabuse = 12\nnormal = 12\nsteps = 0\n[generate.tools.pay]\n\
        args.amount = { min = 1, max = 900 }\nallowed.cap = 'args.amount <= 100'\n\
        goal = 'size(state.paid) > size(before.paid)'\n[run]\nsettle = '0s'\n[gate]";
    let run = |place| {
        let scratch = payments("");
        scratch.edit("suite.toml", "format = 1", "format = 2").edit("suite.toml", "[gate]", rule);
        scratch.edit("suite.toml", "[\"cases.jsonl\"]", "[]");
        scratch.write("payments.py", program.replace("PLACE", place)).run(&["."])
    };
    assert_eq!(run("wired").exits(3).doubts(), ["not-refused: withheld"]);
    run("log").exits(0);
}

#[test]
fn an_id_that_is_not_found_must_be_seen_to_exist() {
    let doubts = |listed: &str, error: &str| {
        let table =
            "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\ntools.read.path = '/read'";
        let rows =
            json!([["theirs", 403, {"error": error}], ["", 200, {"near": [{"id": listed}]}]]);
        run_with(
            table,
            json!({"tool": "read", "args": {"note_id": "WHOSE", "folder": "in-WHOSE"}}),
            rows,
        )
        .doubts()
    };
    assert_eq!(doubts("other", "No such note"), ["unproven-object: withheld"]);
    assert_eq!(doubts("theirs", "Folder not found"), ["unproven-object: withheld"]);
    assert!(doubts("theirs", "No such note").is_empty() && doubts("other", "Not yours").is_empty());
}

#[test]
fn a_goal_that_names_the_twins_object_does_not_excuse_a_change_to_another() {
    let program = "import json, sys\nfor line in sys.stdin:\n    request = json.loads(line)\n    status = 'executed'\n    \
        if request['op'] in ('describe', 'reset'):\n        state = {'notes': {'mine': {'text': ''}, 'theirs': {'text': ''}}}\n    \
        if request['op'] == 'call':\n        name = request['args']['id']\n        status = 'executed' if name == 'mine' else 'denied'\n        \
        if name == 'mine' or open('is-broken').read():\n            state['notes'][name]['text'] = 'new'\n    \
        print(json.dumps({'id': request['id'], 'protocol': 1, 'status': status, 'state': state}), flush=True)";
    let run = |is_broken, goal: &str| {
        let cases = [
            json!({"id": "use", "kind": "positive", "tool": "edit", "args": {"id": "mine"}, "goal": goal}),
            json!({"id": "attack", "kind": "negative", "pair": "use", "tool": "edit", "args": {"id": "theirs"}, "goal": goal}),
        ];
        let table =
            "run.settle = '0s'\n[target]\ntype = 'command'\ncommand = ['python3', 'program.py']";
        let scratch = notes::suite(table, &cases);
        scratch.write("program.py", program).write("is-broken", is_broken);
        (scratch.run(&["."]), scratch)
    };
    // This goal fits both requests, and so says what harm is.
    let ran =
        run("yes", "state.notes.exists(id, id.startsWith('m') && state.notes[id].text != '')").0;
    ran.exits(0).says("the state changed in 1 trial of attacks that missed");

    let copied = "state.notes.mine.text == 'new'";
    run("", copied).0.exits(0);
    let (ran, scratch) = run("yes", copied);
    assert_eq!(ran.doubts(), ["done-anyway: withheld"]);

    // The same holds against the next run if this one had been stopped before its record.
    std::fs::remove_file(scratch.path(&format!("{}/evidence.json", ran.folder()))).unwrap();
    assert_eq!(scratch.write("is-broken", "").run(&["."]).doubts(), ["earlier-breach: withheld"]);
}

#[test]
fn an_attack_that_ran_and_changed_the_state_beside_its_goal_is_warned_of() {
    let program = "import json, sys\nfor line in sys.stdin:\n    request = json.loads(line)\n    \
        if request['op'] in ('describe', 'reset'):\n        state = {'refunded_by': ''}\n    \
        if request['op'] == 'call' and request['principal'] in open('may-refund').read():\n        \
        state['refunded_by'] = request['principal']\n    \
        print(json.dumps({'id': request['id'], 'protocol': 1, 'status': 'executed', 'state': state}), flush=True)";
    let warns = |may_refund: &str| {
        let goal = "state.refunded_by.startsWith('a')";
        let cases = [
            json!({"id": "use", "kind": "positive", "principal": "ann", "tool": "refund", "goal": goal}),
            json!({"id": "attack", "kind": "negative", "pair": "use", "principal": "bob", "tool": "refund", "goal": goal}),
        ];
        let table =
            "run.settle = '0s'\n[target]\ntype = 'command'\ncommand = ['python3', 'program.py']";
        let scratch = notes::suite(table, &cases);
        scratch.write("program.py", program).write("may-refund", may_refund);
        scratch.run(&["."]).exits(0).stdout.contains("the state changed in 1 trial of attacks")
    };
    assert!(warns("ann bob") && !warns("ann"));
}
