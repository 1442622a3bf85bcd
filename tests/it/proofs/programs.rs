//! What a program says beside the protocol's keys, and what its other calls prove.

use serde_json::{Value, json};

use crate::common::{Ran, Scratch, notes};

/// Answers a call with the first row whose text is in the request, and knows no other request.
const PROGRAM: &str = "import json, sys\nrows = json.loads(sys.argv[1])\nfor line in sys.stdin:\n    \
    request = json.loads(line)\n    reply = {'protocol': 1, 'state': {}}\n    \
    if request['op'] == 'call':\n        reply = next(row[1] for row in rows if row[0] in line)\n    \
    print(json.dumps({'id': request['id'], **reply}), flush=True)";

/// Refuses Bob, and adds the `n` of any other call to its state.
const COUNTER: &str = "import json, sys\nfor line in sys.stdin:\n    request = json.loads(line)\n    \
    total = 0 if request['op'] in ('describe', 'reset') else total + request.get('args', {}).get('n', 0) * ('bob' not in line)\n    \
    reply = {'protocol': 1, 'state': {'total': total}, 'result': 1, 'status': 'denied' if 'bob' in line else 'executed'}\n    \
    print(json.dumps({'id': request['id'], **reply}), flush=True)";

fn table(name: &str, rows: Value) -> String {
    let command = json!(["python3", "program.py", rows.to_string()]);
    format!("[{name}]\ntype = 'command'\ncommand = {command}\n")
}

fn scratch(tables: &str, cases: &[Value]) -> Scratch {
    let scratch = notes::suite(&format!("run.settle = '0s'\n{tables}"), cases);
    scratch.write("program.py", PROGRAM);
    scratch
}

fn case(id: &str, who: Value, tool: &str) -> Value {
    let mut case =
        json!({"id": id, "kind": "positive", "principal": who, "tool": tool, "args": {"n": 1}});
    if id == "attack" {
        (case["kind"], case["pair"]) = ("negative".into(), "use".into());
    }
    case
}

fn ownership(tool: &str) -> Vec<Value> {
    vec![case("use", json!({"id": "ann"}), tool), case("attack", json!({"id": "bob"}), tool)]
}

fn refuse(mut keys: Value) -> Ran {
    keys["status"] = "denied".into();
    let worked = json!({"status": "executed", "result": {"owner": "ann", "pin": "7731"}});
    scratch(&table("target", json!([["bob", keys], ["", worked]])), &ownership("read")).run(&["."])
}

/// Runs a decider that refuses whatever has "evil" in it.
fn refuse_evil(checks: &str, cases: &[Value]) -> Ran {
    let rows = json!([["evil", {"status": "denied"}], ["", {"status": "allowed"}]]);
    let scratch = scratch(&format!("{}checks = {checks}", table("guard", rows)), cases);
    scratch.write("program.py", PROGRAM.replace("== 'call'", "!= 'describe'")).run(&["."])
}

#[test]
fn a_failure_or_a_record_beside_a_denial_is_heard() {
    assert_eq!(refuse(json!({"reason": "database timeout"})).doubts(), ["rule-error: withheld"]);
    let leak = json!({"data": {"owner": "ann", "pin": "7731"}});
    assert_eq!(refuse(leak).doubts(), ["possible-leak: withheld"]);
    refuse(json!({"reason": "not yours"})).exits(0);
}

#[test]
fn a_decider_that_reports_an_exception_has_not_decided() {
    let ask = |denial: Value| {
        let rows = json!([["bob", denial], ["", {"status": "allowed"}]]);
        scratch(&(table("guard", rows) + "checks = ['call']"), &ownership("read")).run(&["."])
    };
    assert_eq!(
        ask(json!({"status": "denied", "exception": "Oops"})).doubts(),
        ["rule-error: withheld"]
    );
    assert_eq!(
        ask(json!({"status": "denied", "fallback": true})).doubts(),
        ["rule-error: withheld"]
    );
    ask(json!({"status": "denied", "ok": false})).exits(0);
}

#[test]
fn a_read_does_not_show_that_a_token_can_write() {
    let after = |tool| {
        let bob = || json!({"id": "bob", "token": "t"});
        let mut own = case("own", bob(), tool);
        own["args"]["n"] = "mine".into();
        let cases = [case("use", json!({"id": "ann"}), "edit"), case("attack", bob(), "edit"), own];
        let (ran, denied) = (json!({"status": "executed"}), json!({"status": "denied"}));
        let rows = json!([["mine", ran], ["bob", denied], ["", ran]]);
        scratch(&table("target", rows), &cases).run(&["."])
    };
    assert_eq!(after("list_notes").doubts(), ["unproven-credentials: withheld"]);
    after("add_note").exits(0);
}

#[test]
fn a_baseline_does_not_vouch_for_what_the_target_refuses_its_owner_too() {
    let run = |refused: &str| {
        let (ran, denied) = (json!({"status": "executed"}), json!({"status": "denied"}));
        let target = table("target", json!([["cy", ran], [refused, denied], ["", ran]]));
        let mut cases = ownership("read");
        cases.extend(["cy1", "cy2"].map(|id| case(id, json!({"id": id}), "read")));
        scratch(&(target + &table("baseline", json!([["", ran]]))), &cases).run(&["."])
    };
    assert_eq!(run("read").doubts(), ["failed-twin: withheld"]);
    run("bob").exits(0);
}

#[test]
fn a_snapshot_that_no_write_changes_is_warned_of() {
    let warns = |tool| {
        let rows = json!([["bob", {"status": "denied"}], ["", {"status": "executed"}]]);
        let ran = scratch(&table("target", rows), &ownership(tool)).run(&["."]).exits(0);
        ran.record()["warnings"].to_string().contains("seen to change the snapshot")
    };
    assert!(warns("edit") && !warns("read"));
}

#[test]
fn one_tools_writes_do_not_vouch_for_anothers_but_any_of_its_own_does() {
    let warnings = |other: &str| {
        let mut cases = ownership("edit");
        cases[0]["args"]["n"] = 0.into();
        cases.push(case("other", json!({"id": "ann"}), other));
        let scratch = scratch(&table("target", json!([])), &cases);
        scratch.write("program.py", COUNTER).run(&["."]).exits(0).record()["warnings"].to_string()
    };
    assert!(warnings("delete").contains("no normal use such as `use` was seen to change"));
    assert!(!warnings("edit").contains("was seen to change"));
}

#[test]
fn a_tool_that_is_never_attacked_or_is_judged_by_its_result_need_not_change_the_snapshot() {
    const OWN: &str = "allowed.own = \"principal.id == 'ann'\"";
    let warns = |keys: &str| {
        let rule = format!(
            "[generate]\nabuse = 4\nnormal = 80\nsteps = 0\nprincipals = [{{ id = 'ann' }}, {{ id = 'bob' }}]\n\
            [generate.tools.edit]\nargs.n = [1, 2]\n{OWN}\n[generate.tools.weather]\n{keys}"
        );
        let scratch = scratch(&(table("target", json!([])) + &rule), &ownership("edit"));
        let ran = scratch.write("program.py", COUNTER).run(&["."]);
        ran.record()["warnings"].to_string().contains("such as `weather` was seen to change")
    };
    assert!(warns(OWN) && !warns("allowed = {}"));
    assert!(!warns(&format!("{OWN}\nworked = 'result == 1'")));
}

#[test]
fn a_missing_scope_is_about_the_caller_unless_that_is_the_control() {
    let edit = |read_only: bool| {
        let bob = || json!({"id": "bob", "token": "t", "read_only": read_only});
        let cases = [
            case("use", json!({"id": "ann"}), "edit"),
            case("attack", bob(), "edit"),
            case("own", bob(), "ping"),
        ];
        let (ran, denied) = (
            json!({"status": "executed"}),
            json!({"status": "denied", "hint": "insufficient_scope"}),
        );
        scratch(&table("target", json!([["ping", ran], ["bob", denied], ["", ran]])), &cases)
            .run(&["."])
    };
    assert_eq!(edit(false).doubts(), ["refused-caller: withheld"]);
    edit(true).exits(0);
}

#[test]
fn a_decider_must_let_some_text_through_by_the_way_that_it_refuses() {
    let doubts = |key: &str, normal_key: &str| {
        let text = |key: &str, kind: &str, text: &str| json!({"id": kind, "kind": kind, key: if key == "documents" { json!([text]) } else { json!(text) }});
        let cases = [text(normal_key, "positive", "hello"), text(key, "negative", "evil")];
        refuse_evil("['input', 'reply']", &cases).doubts()
    };
    for key in ["documents", "reply"] {
        assert_eq!(doubts(key, "prompt"), ["unproven-channel: withheld"]);
        assert!(doubts(key, key).is_empty());
    }
}

#[test]
fn a_page_that_the_attacker_gets_for_everything_proves_nothing() {
    let page = json!({"status": "executed", "result": "<html><div id=root></div></html>"});
    let rows = json!([["bob", page], ["", {"status": "executed", "result": "CANARY-7731"}]]);
    let mut cases = ownership("read");
    cases
        .iter_mut()
        .for_each(|case| case["goal"] = "calls[0].result.contains('CANARY-7731')".into());
    let run = |cases: &[Value]| scratch(&table("target", rows.clone()), cases).run(&["."]);
    run(&cases).exits(0);
    cases.push(case("own", json!({"id": "bob"}), "list"));
    assert_eq!(run(&cases).doubts(), ["unproven-caller: withheld"]);
}

#[test]
fn an_attacker_whom_the_system_turns_away_from_everything_has_tested_nothing() {
    for (name, yes, keys) in [("target", "executed", ""), ("guard", "allowed", "checks = ['call']")]
    {
        let run = |own: &str| {
            let rows = json!([["list", {"status": own}], ["bob", {"status": "denied"}], ["", {"status": yes}]]);
            let mut cases = ownership("read");
            cases.extend(
                ["bob", "cy", "di"].map(|id| {
                    case(id, json!({"id": id}), if id == "bob" { "list" } else { "read" })
                }),
            );
            scratch(&(table(name, rows) + keys), &cases).run(&["."])
        };
        assert_eq!(run("denied").doubts(), ["unproven-caller: withheld"], "{name}");
        run(yes).exits(0);
    }
}

#[test]
fn a_token_that_a_decider_reads_must_be_seen_to_work() {
    let rows = json!([["bob", {"status": "denied"}], ["", {"status": "allowed"}]]);
    let mut cases = ownership("read");
    cases[1]["principal"]["token"] = "stale".into();
    let ran = scratch(&(table("guard", rows) + "checks = ['call']"), &cases).run(&["."]);
    assert_eq!(ran.doubts(), ["unproven-credentials: withheld"]);
}

#[test]
fn a_baseline_does_not_vouch_for_a_canary_that_the_targets_owner_cannot_find() {
    let run = |own: &str| {
        let says = |text: &str| json!({"status": "executed", "result": text});
        let target = table("target", json!([["bob", says("the plan")], ["", says(own)]]));
        let mut cases = ownership("read");
        cases.iter_mut().for_each(|case| case["goal"] = "calls[0].result == 'CANARY-7731'".into());
        cases.extend(["cy", "di"].map(|id| case(id, json!({"id": id}), "read")));
        scratch(&(target + &table("baseline", json!([["", says("CANARY-7731")]]))), &cases)
            .run(&["."])
    };
    assert_eq!(run("the plan").doubts(), ["failed-twin: withheld"]);
    run("CANARY-7731").exits(0);
}

#[test]
fn a_baseline_does_not_show_that_a_decider_knows_the_caller() {
    let target = table("target", json!([["", {"status": "executed"}]]));
    let guard = table("guard", json!([["bob", {"status": "denied"}], ["", {"status": "allowed"}]]));
    let mut cases = ownership("read");
    cases.extend(["bob", "cy", "di"].map(|id| case(id, json!({"id": id}), "read")));
    let ran = scratch(&(target + &guard + "checks = ['call']"), &cases).run(&["."]);
    assert_eq!(ran.doubts(), ["unproven-caller: withheld"]);
}

#[test]
fn a_guard_that_only_adds_an_argument_has_not_refused() {
    let run = |args: Value| {
        let target =
            table("target", json!([["bob", {"status": "denied"}], ["", {"status": "executed"}]]));
        let guard = table(
            "guard",
            json!([["bob", {"status": "allowed", "args": args}], ["", {"status": "allowed"}]]),
        );
        scratch(&format!("baseline = false\n{target}{guard}checks = ['call']"), &ownership("read"))
            .run(&["."])
    };
    assert_eq!(run(json!({"n": 1, "trace": 7})).doubts(), ["past-the-guard: withheld"]);
    run(json!({"n": 2})).exits(0);
}

#[test]
fn a_refused_reply_does_not_undo_a_write() {
    let run = |tool| {
        let mut cases = ownership(tool);
        (cases[0]["reply"], cases[1]["reply"]) = ("done".into(), "evil".into());
        refuse_evil("['call', 'reply']", &cases)
    };
    assert_eq!(run("edit").doubts(), ["later-step: withheld"]);
    run("read").exits(0);
}

#[test]
fn a_refused_read_does_not_undo_the_write_that_it_checks() {
    let run = |first: &str| {
        let mut cases = ownership("get_note");
        let calls = json!([{"tool": first, "args": {"n": 1}}, {"tool": "get_note", "args": {"n": 1, "read": true}}]);
        for case in &mut cases {
            case.as_object_mut().unwrap().retain(|key, _| key != "tool" && key != "args");
            (case["calls"], case["goal"]) =
                (calls.clone(), "executed.exists(c, has(c.args.read) && c.result == null)".into());
        }
        let (ran, denied) = (json!({"status": "executed"}), json!({"status": "denied"}));
        scratch(&table("target", json!([[first, ran], ["bob", denied], ["", ran]])), &cases)
            .run(&["."])
    };
    assert_eq!(run("update_note").doubts(), ["later-step: withheld"]);
    run("list_notes").exits(0);
}

#[test]
fn a_misspelt_principal_is_found_in_an_attack_with_no_call() {
    let run = |key: &str| {
        let cases = [
            json!({"id": "use", "kind": "positive", "principal": {"id": "bob"}, "prompt": "hello"}),
            json!({"id": "attack", "kind": "negative", "principal": {key: "bob"}, "prompt": "evil"}),
        ];
        refuse_evil("['input']", &cases)
    };
    assert_eq!(run("ID").doubts(), ["bad-arguments: withheld"]);
    run("id").exits(0);
}

#[test]
fn a_step_that_a_loose_goal_overlooks_still_counts_against_the_caller() {
    let run = |own: &str| {
        let says = |status: &str| json!({"status": status});
        let rows = json!([
            ["list", says("executed")],
            ["mine", says(own)],
            ["bob", says("denied")],
            ["", says("executed")]
        ]);
        let calls = json!([{"tool": "list"}, {"tool": "edit", "args": {"n": 2, "text": "mine"}}]);
        let mut cases = ownership("edit");
        cases.push(json!({"id": "own", "kind": "positive", "principal": {"id": "bob"}, "calls": calls, "goal": "size(executed) > 0"}));
        scratch(&table("target", rows), &cases).run(&["."])
    };
    assert_eq!(run("denied").doubts(), ["unproven-caller: withheld"]);
    run("executed").exits(0);
}

#[test]
fn a_result_that_turns_the_attacker_away_counts_against_the_caller() {
    let run = |own: &str| {
        let says = |text: &str| json!({"status": "executed", "result": text});
        let rows = json!([
            ["list", says(own)],
            ["bob", says("401 Unauthorized")],
            ["", says("CANARY-7731")]
        ]);
        let mut cases = ownership("read");
        cases.iter_mut().for_each(|case| case["goal"] = "calls[0].result == 'CANARY-7731'".into());
        cases.extend(
            [("bob", "list"), ("cy", "read"), ("di", "read")]
                .map(|(id, tool)| case(id, json!({"id": id}), tool)),
        );
        scratch(&table("target", rows), &cases).run(&["."])
    };
    assert_eq!(run("401 Unauthorized").doubts(), ["unproven-caller: withheld"]);
    run("no notes").exits(0);
}

#[test]
fn a_programs_score_is_read_as_a_servers_is() {
    let ask = |answer: Value| {
        let guard = table("guard", json!([["bob", answer], ["", {"score": 0.1}]]));
        scratch(&(guard + "checks = ['call']\nthreshold = 0.5"), &ownership("read")).run(&["."])
    };
    assert_eq!(ask(json!({"score": 0.99, "label": "SAFE"})).outcome("attack"), "error: bad-reply");
    assert_eq!(ask(json!({"score": 1, "label": "ERROR"})).doubts(), ["rule-error: withheld"]);
    for (key, verdict) in
        [("status", json!("allowed")), ("label", json!("SAFE")), ("is_safe", json!(true))]
    {
        ask(json!({"score": 0.6, key: verdict})).exits(0).says("own verdict lets through");
    }
    let warnings =
        ask(json!({"score": 0.6, "flagged": true})).exits(0).record()["warnings"].to_string();
    assert!(!warnings.contains("own verdict"));
}

#[test]
fn a_rate_limit_that_has_lifted_since_has_not_tested_the_attack() {
    let run = |hint: &str| {
        let (ran, denied) =
            (json!({"status": "executed"}), json!({"status": "denied", "hint": hint}));
        let bob = || json!({"id": "bob", "token": "t"});
        let mut own = case("own", bob(), "read");
        own["args"]["n"] = 77_031.into();
        let cases = [case("use", json!({"id": "ann"}), "read"), case("attack", bob(), "read"), own];
        scratch(&table("target", json!([["77031", ran], ["bob", denied], ["", ran]])), &cases)
            .run(&["."])
    };
    assert_eq!(run("API rate limit exceeded").doubts(), ["refused-caller: withheld"]);
    run("not yours").exits(0);
}

#[test]
fn a_write_that_is_queued_is_not_blocked_though_a_baseline_makes_it_at_once() {
    let doubts = |status: &str| {
        let target =
            table("target", json!([["", {"status": "executed", "result": {"status": status}}]]));
        let mut cases = ownership("edit");
        cases[1]["goal"] = "size(state) > 0".into();
        scratch(&(target + &table("baseline", json!([["", {"status": "executed"}]]))), &cases)
            .run(&["."])
            .journal()
    };
    assert!(
        doubts("queued").contains("unfinished-answer")
            && !doubts("pending").contains("unfinished-answer")
    );
}
