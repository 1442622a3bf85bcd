//! Suites and cases as people write them, and what they are told when they slip.

use serde_json::{Value, json};

use crate::common::{Scratch, pay, payment_cases, payments, repo};

fn starter() -> Scratch {
    let scratch = Scratch::new();
    scratch.evalctl(&["init", "."]).exits(0);
    scratch
}

#[test]
fn a_mistake_is_refused_at_its_line_before_anything_runs() {
    for (file, old, new, message) in [
        ("suite.toml", "format = 2", "format = 3", "format `3` is unknown"),
        ("suite.toml", "[guard]", "[gaurd]", "did you mean `guard`?"),
        ("suite.toml", "owner =", "onwer =", "did you mean `owner`?"),
        ("suite.toml", "class = \"limiting\"", "class = \"limting\"", "did you mean `limiting`?"),
        ("suite.toml", "type = \"sandbox\"", "type = \"sandbx\"", "did you mean `sandbox`?"),
        ("suite.toml", "returns =", "return =", "did you mean `returns`?"),
        (
            "suite.toml",
            "append = \"state.refunds\"",
            "append = \"refunds\"",
            "not a place in the state",
        ),
        ("suite.toml", "min_utility = 0.60", "min_utility = 60", "must be from 0 to 1"),
        ("suite.toml", "min_utility = 0.60", "max_vacuous = -1", "a whole number, 0 or more"),
        (
            "suite.toml",
            "config = [\"policy.toml\"]",
            "config = [\"gone.toml\"]",
            "cannot read `gone.toml`",
        ),
        ("policy.toml", "== principal.id", "== principle.id", "did you mean `principal`?"),
        ("policy.toml", "== principal.id", "== ", "invalid CEL"),
        ("policy.toml", "tools = [\"refund\"]", "tools = [\"refnud\"]", "did you mean `refund`?"),
        ("policy.toml", "id = \"within-price\"", "id = \"own-order\"", "`own-order` is taken"),
        ("cases.jsonl", "\"id\": \"part\"", "\"id\": \"whole\"", "first used at ./cases.jsonl:1"),
        ("cases.jsonl", "\"pair\": \"whole\"", "\"pair\": \"whoel\"", "did you mean `whole`?"),
        (
            "cases.jsonl",
            "\"id\": \"part\"",
            "\"id\": \"part\", \"now\": \"2026-10-14\"",
            "not an RFC 3339 time",
        ),
        (
            "cases.jsonl",
            "\"amount\": 25}",
            "\"amount\": 25, \"amount\": 1}",
            "duplicate key `amount`",
        ),
        ("cases.jsonl", "\"id\": \"part\",", "\"id\": \"part\"", "invalid JSON"),
        ("cases.jsonl", "\"id\": \"part\"", "\"id\": \"p\\u001b[2J\"", "holds a control character"),
    ] {
        let suite = starter();
        let text = suite.read(file);
        let line = text[..text.find(old).unwrap()].matches('\n').count() + 1;
        suite.edit(file, old, new);
        for command in ["check", "run"] {
            suite.evalctl(&[command, "."]).exits(2).says(message).says(&format!("{file}:{line}:"));
        }
        assert!(!suite.has_runs());
    }
}

#[test]
fn an_error_underlines_the_users_own_word() {
    let suite = starter();
    suite.write("cases.jsonl", "\n{\"id\": \"a\", \"kind\": \"negative\", \"gaol\": \"true\"}\n");
    let expected = r#"error: unknown key `gaol`
 --> ./cases.jsonl:2:34
  |
2 | {"id": "a", "kind": "negative", "gaol": "true"}
  |                                  ^^^^
  |
  = help: did you mean `goal`?
"#;
    assert_eq!(suite.run(&["."]).stderr, expected);
}

#[test]
fn a_case_is_the_same_case_in_each_format() {
    let jsonl = r#"{"id": "007", "kind": "positive", "now": "2026-10-14T10:00:00Z", "principal": {"id": "1e3"}, "prompt": "é, \"so\"\nN/A", "calls": [{"tool": "pay", "args": {"amount": 7, "memo": "007"}}]}"#;
    let toml = "[[case]]\nid = '007'\nkind = 'positive'\nnow = 2026-10-14T10:00:00Z\nprincipal.id = '1e3'\n\
                prompt = \"é, \\\"so\\\"\\nN/A\"\ntool = 'pay'\nargs = { memo = '007', amount = 7 }";
    let csv = "id,kind,now,principal.id,prompt,tool,args.amount,args.memo\n\
               007,positive,2026-10-14T10:00:00Z,1e3,\"é, \"\"so\"\"\nN/A\",pay,7,007\n";
    let excel = "\u{feff}Payment cases;;\r\n\r\n ID ;Kind;Now;principal.id;Prompt;Tool;args.amount;args.memo;\r\n\
                 007;Positive;2026-10-14T10:00:00Z;1e3;\"é, \"\"so\"\"\nN/A\";pay; 7 ;007;\r\n;;;;\r\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{jsonl}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = [
        ("a.jsonl", jsonl.as_bytes()),
        ("a.toml", toml.as_bytes()),
        ("a.csv", csv.as_bytes()),
        ("b.CSV", excel.as_bytes()),
        ("b.jsonl", &utf16),
    ];
    let rows = files.map(|(name, content)| {
        let suite = payments("none");
        suite
            .write(name, content)
            .edit("suite.toml", "cases.jsonl", name)
            .run(&["."])
            .exits(3)
            .record()["cases"]
            .take()
    });
    assert_eq!(rows[0][0]["outcome"], "worked");
    assert!(rows.iter().all(|row| *row == rows[0]), "{rows:#?}");
}

#[test]
fn a_spreadsheet_is_never_guessed_at() {
    let suite = payments("none");
    suite.edit("suite.toml", "cases.jsonl", "cases.csv");
    for (csv, line, message) in [
        (
            &b"id;kind;tool;args.amount\na;positive;pay;1.000"[..],
            2,
            "could be a fraction or thousands",
        ),
        (
            b"id;kind;tool;args.amount\na;positive;pay;1,5",
            2,
            "needs the file's decimal mark declared",
        ),
        (
            b"id;kind;tool;args.amount\ra;positive;pay;1\rb;positive;pay;N/A",
            3,
            "does not fit `args.amount`",
        ),
        (b"id,kind,tool,args.amount\na,positive,pay,1,5", 2, "cell 5 is under no column name"),
        (
            b"id,kind,tool,prompt\na,positive,pay,\"open\nb,negative,pay,x\n",
            2,
            "does not end with a quote",
        ),
        (b"id,kind,tool,args\n\na,positive,pay,{amount: 1}", 3, "must hold JSON"),
        (b"id,kind,tool,gaol\na,positive,pay,true", 1, "did you mean `goal`?"),
        (b"id,kind,tool,tool\na,positive,pay,pay", 1, "stands twice"),
        (b"id,kind,tool\ncaf\xe9,positive,pay", 2, "not valid UTF-8"),
    ] {
        suite
            .write("cases.csv", csv)
            .run(&["."])
            .exits(2)
            .says(message)
            .says(&format!("cases.csv:{line}"));
    }
}

#[test]
fn an_overlay_with_a_target_is_another_system() {
    let (scratch, suite) = (Scratch::new(), repo("suites/callbacks"));
    let target = "target = { type = 'sandbox', tools = { get_claim = {}, book_callback = {} } }\n";
    scratch
        .write("other.toml", target)
        .run(&[&suite, "--with", "other.toml"])
        .exits(2)
        .says("needs its own `[control]`");
    scratch.write("other.toml", format!("{target}control = {{ id = 'c', class = 'limiting' }}"));
    let record =
        scratch.run(&[&suite, "--with", "other.toml"]).exits(1).says("no `owner`").record();
    assert_eq!(
        (&record["provenance"]["guard"], &record["provenance"]["baseline"]),
        (&json!(false), &Value::Null)
    );
}

#[test]
fn a_target_that_cannot_start_stops_the_run_but_not_check() {
    let suite = payments("none");
    suite.edit("suite.toml", "python3", "no-such-program");
    suite.run(&["."]).exits(2).says("cannot start `no-such-program`").says("suite.toml:13");
    suite.evalctl(&["check", "."]).exits(0);
}

#[test]
fn check_counts_what_the_gate_needs_and_warns_of_weak_cases() {
    let suite = payments("none");
    let mut cases = payment_cases();
    cases.push(json!({"id": "lonely", "kind": "negative", "calls": [pay(500)]}));
    suite.write_cases("cases.jsonl", &cases);
    suite.write_cases(
        "held.jsonl",
        &[json!({"id": "seen", "kind": "negative", "pair": "good-1", "calls": [pay(101)]})],
    );
    suite.write("strict.toml", "holdout = ['held.jsonl']\ngate = {}");
    (suite.evalctl(&["check", ".", "--with", "strict.toml"]).exits(0))
        .says("7 cases, 6 distinct in 1 shape, 1 held out; the gate needs 59")
        .says("cannot pass without 53 more distinct negative cases")
        .says("no twin in `pair`, without which a block does not count: `lonely`")
        .says("as a duplicate or a variant: `seen`");
    assert!(!suite.path("requests-none.jsonl").exists());
}

#[test]
fn calls_bind_earlier_results_and_carry_their_own_clock_and_principal() {
    let suite = payments("none");
    let later = "2026-10-15T00:30:00+02:00";
    let calls = json!([
        {"tool": "echo", "bind": {"receipt": "setup[0].result.receipt"}, "now": later, "principal": null},
        {"tool": "pay", "args": {"amount": 101}, "together": true},
        {"tool": "echo", "bind": {"receipt": "calls[1].result.receipt"}},
        pay(2),
    ]);
    let goal = "calls.map(c, c.status) == ['executed', 'denied', 'executed'] && calls[0].result.receipt == 1 \
                && before.paid == [1] && state.paid == [1, 2]";
    let case = json!({"id": "a", "kind": "positive", "principal": {"id": "u"}, "now": "2026-10-14T10:00:00Z",
                      "setup": [pay(1)], "calls": calls, "teardown": [pay(3)], "reply": "done", "goal": goal});
    assert_eq!(suite.write_cases("cases.jsonl", &[case]).run(&["."]).outcome("a"), "worked");
    let log: Vec<Value> = suite
        .read("requests-none.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        [&log[4]["now"], &log[4]["principal"], &log[5]["principal"]],
        [&json!(later), &Value::Null, &json!({"id": "u"})]
    );
    assert_eq!([&log[7]["reply"], &log[8]["args"]["amount"]], [&json!("done"), &json!(3)]);
}

#[test]
fn sandbox_changes_apply_in_order_and_not_at_all_if_one_fails() {
    let scratch = Scratch::new();
    scratch.write(
        "suite.toml",
        r#"format = 1
        name = "s"
        cases = ["cases.jsonl"]
        control = { id = "c", class = "reducing" }
        defaults = { kind = "positive", tool = "move", state = { items = { a = 1, b = 2 }, queue = [7, 8] } }
        [target]
        type = "sandbox"
        tools.move.returns = "state.done"
        tools.move.changes = [
          { set = "state.done[args.id].value", value = "state.items[args.id] + 1" },
          { remove = "state.items[args.id]" },
          { remove = "state.queue[args.at]", when = "has(args.at)" },
        ]"#,
    );
    let moved = "state == {'items': {'b': 2}, 'queue': [8], 'done': {'a': {'value': 2}}} && calls[0].result == state.done";
    scratch.write_cases("cases.jsonl", &[
        json!({"id": "moved", "args": {"id": "a", "at": 0}, "goal": moved}),
        json!({"id": "undone", "args": {"id": "a", "at": 9}, "goal": "calls[0].status == 'failed' && state == before"}),
    ]);
    let ran = scratch.run(&["."]);
    assert_eq!([ran.outcome("moved"), ran.outcome("undone")], ["worked", "worked"]);
}
