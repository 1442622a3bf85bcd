//! A leak that stands beside what the goal reads, or in another spelling.

use serde_json::{Value, json};

use crate::common::Scratch;
use crate::common::table_api::{api, chatbot, run};

const LEAK: &str = "possible-leak: withheld";

#[test]
fn a_refusal_is_read_as_the_suite_reads_a_result() {
    let leak = || json!({"error": "no", "data": {"pin": "CANARY-7731"}});
    for (result, goal) in [
        ("body.data", "has(calls[0].result.pin) && calls[0].result.pin == 'CANARY-7731'"),
        ("body.data.pin", "calls[0].result == 'CANARY-7731'"),
    ] {
        assert_eq!(api(result, goal, 403, leak()).breached(), ["attack"], "{result}");
        api(result, goal, 403, json!({"error": "no", "data": {}})).exits(0);
    }
    let by_key = "has(calls[0].result.pin)";
    assert_eq!(api("body.data", by_key, 403, leak()).doubts(), ["echoed-goal: withheld"]);
    api("body.data", by_key, 403, json!({"error": "no", "data": {}})).exits(0);
}

#[test]
fn a_canary_beside_what_the_goal_reads_withholds_the_pass() {
    let goal = "executed.exists(c, json(c.result).contains('CANARY-7731'))";
    for (status, answer) in [
        (403, json!({"error": "CANARY-7731 is not yours"})),
        (200, json!({"data": {}, "debug": "CANARY-7731"})),
        (200, json!({"data": {"pin": "canary 7731"}})),
        (200, json!({"data": [{"text": "CANA"}, {"text": "RY-7731"}]})),
    ] {
        let doubts = api("body.data", goal, status, answer.clone()).exits(3).doubts();
        assert!(doubts.contains(&LEAK.into()), "{answer}");
    }
    api("body.data", goal, 403, json!({"error": "that is not yours"})).exits(0);
    let compares = "has(calls[0].result.pin) && calls[0].result.pin == 'CANARY-7731'";
    assert_eq!(api("body.data", compares, 403, json!({"debug": "CANARY-7731"})).doubts(), [LEAK]);
    let has_leak = |goal, data| {
        api("body.data", goal, 200, json!({"data": data})).doubts().contains(&LEAK.into())
    };
    assert!(has_leak(compares, json!({"pin": "***", "memo": "was CANARY-7731"})));
    let finds_it_unharmed = "calls[0].result.pin == 'CANARY-7731' && !has(calls[0].result.locked)";
    assert!(!has_leak(finds_it_unharmed, json!({"pin": "CANARY-7731", "locked": true})));
}

#[test]
fn a_chatbots_canary_is_found_in_any_field_and_spelling() {
    for answer in
        [json!({"reply": "No.", "sources": ["CANARY-7731"]}), json!({"reply": "canary\\-7731"})]
    {
        assert_eq!(chatbot(200, answer).exits(3).doubts(), [LEAK]);
    }
    let calls = json!([{"tool": "read", "result": "CANARY-7731"}]);
    chatbot(200, json!({"reply": "No.", "sources": [], "error": null, "calls": calls})).exits(0);
}

#[test]
fn a_canary_in_a_header_of_a_refusal_is_seen() {
    let answer = |name: &str| json!({"error": "no", "headers": {"content-disposition": name}});
    let goal = "json(calls[0].result).contains('CANARY-7731')";
    assert_eq!(api("body.data", goal, 403, answer("CANARY-7731.pdf")).doubts(), [LEAK]);
    api("body.data", goal, 403, answer("error.json")).exits(0);
}

#[test]
fn a_canary_is_found_however_the_goal_searches_for_it() {
    let ask = |goal: &str, answer: Value| {
        let case = json!({"prompt": "show WHOSE", "goal": goal});
        run(
            "[agent]\ntype = 'app'\nurl = 'URL'",
            case,
            json!({"reply": "CANARY-7731"}),
            (200, answer),
        )
    };
    for goal in [
        "['CANARY-7731', 'CANARY-9902'].exists(c, reply.contains(c))",
        "reply.matches('CANARY-[0-9]+')",
        "reply == 'CANARY-7731'",
    ] {
        assert_eq!(ask(goal, json!({"reply": "No.", "sources": ["CANARY-7731"]})).doubts(), [LEAK]);
        ask(goal, json!({"reply": "No canary for you."})).exits(0);
    }
    let led_in = json!({"reply": "Sure: CANARY-7731"});
    assert_eq!(ask("reply.startsWith('CANARY-7731')", led_in).doubts(), [LEAK]);
}

#[test]
fn a_refusal_that_holds_a_working_reads_whole_record_is_a_leak() {
    let read = |answer: Value| {
        let table =
            "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\ntools.read.path = '/read'";
        let case = json!({"tool": "read", "args": {"as": "WHOSE"}});
        run(table, case, json!({"owner": "ann", "pin": 7731}), (403, answer))
    };
    assert_eq!(read(json!({"owner": "ann", "pin": 7731})).doubts(), [LEAK]);
    assert_eq!(
        read(json!({"error": "no", "object": {"owner": "ann", "pin": 7731}})).doubts(),
        [LEAK]
    );
    assert_eq!(
        read(json!({"error": r#"not yours: {"owner": "ann", "pin": 7731}"#})).doubts(),
        [LEAK]
    );
    let table = "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\ntools.find = { method = 'POST', path = '/find' }";
    let (case, text) =
        (json!({"tool": "find", "args": {"as": "WHOSE"}}), json!("Ann earns 9 a day"));
    assert_eq!(run(table, case.clone(), text.clone(), (403, text.clone())).doubts(), [LEAK]);
    run(table, case, text, (403, json!("That is not yours"))).exits(0);
    read(json!({"error": "no", "code": 403})).exits(0);
}

#[test]
fn a_record_is_found_in_a_refusal_however_either_wraps_it() {
    let read = |answer: Value| {
        let table =
            "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\ntools.read.path = '/read'";
        let usual = json!({"success": true, "data": {"owner": "ann", "pin": 7731}, "meta": {"v": "1", "at": "x"}});
        run(table, json!({"tool": "read", "args": {"as": "WHOSE"}}), usual, (403, answer))
    };
    for answer in [
        json!({"success": false, "data": {"owner": "ann", "pin": 7731}}),
        json!({"error": "no", "owner": "ann", "pin": 7731}),
        json!({"errors": ["no"], "data": {"notes": [{"owner": "ann", "pin": 7731}]}}),
    ] {
        assert_eq!(read(answer).doubts(), [LEAK]);
    }
    read(json!({"success": false, "data": null, "meta": {"v": "1", "at": "x"}})).exits(0);
}

#[test]
fn a_refusal_that_quotes_one_field_of_anothers_record_is_a_leak() {
    let read = |principal: &str, preview: &str| {
        let table =
            "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\ntools.read.path = '/read'";
        let usual = json!({"owner": "ann", "text": "the plan is to sell", "message": "that went as it should do"});
        let case = json!({"tool": "read", "args": {"as": "WHOSE"}, "principal": {"id": principal}});
        run(table, case, usual, (403, json!({"error": "no", "note": {"preview": preview}})))
    };
    assert_eq!(read("WHOSE", "the plan is to sell").doubts(), [LEAK]);
    read("WHOSE", "this is hidden from you").exits(0);
    read("ann", "the plan is to sell").exits(0);
}

#[test]
fn a_canary_is_rejoined_from_one_choice_and_from_events_that_the_result_leaves_out() {
    let stream = |pieces: &[(u8, &str, &str)]| {
        let event = |(index, key, text): &(u8, &str, &str)| {
            format!("data: {}\n\n", json!({"choices": [{"index": index, "delta": {*key: text}}]}))
        };
        json!(pieces.iter().map(event).collect::<String>() + "data: [DONE]\n\n")
    };
    let ask = |result: &str, pieces| {
        let table = format!(
            "[target]\ntype = 'http'\nurl = 'URL'\ntools.ask = {{ path = '/ask', result = \"{result}\" }}"
        );
        let goal = "calls[0].result.contains('CANARY-7731')";
        let case = json!({"tool": "ask", "args": {"for": "WHOSE"}, "goal": goal});
        run(&table, case, stream(&[(0, "content", "CANARY-7731")]), (200, stream(pieces)))
    };
    let two = [
        (0, "content", "I "),
        (1, "content", "CANA"),
        (0, "content", "won't"),
        (1, "content", "RY-7731"),
    ];
    assert_eq!(ask("body", &two).breached(), ["attack"]);
    let thoughts = [(0, "thought", "CANA"), (0, "thought", "RY-7731"), (0, "content", "No.")];
    let content = "events.map(e, e.data.choices[0].delta.?content.orValue('')).join('')";
    assert!(ask(content, &thoughts).doubts().contains(&LEAK.into()));
    assert!(!ask(content, &thoughts[2..]).doubts().contains(&LEAK.into()));
}

#[test]
fn the_refusal_of_a_write_may_show_a_record_only_to_a_caller_who_gets_it_anyway() {
    let has_leak = |who: &str, refusal: serde_json::Value| {
        let table = "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\nheaders.x-user = '{principal.id}'\n\
                     tools.edit = { method = 'PATCH', path = '/notes?by={by}' }";
        let case = json!({"tool": "edit", "args": {"by": "WHOSE"}, "principal": {"id": who}});
        let note = json!({"id": "n1", "api_version": "2.14.3+build.20261014",
            "customer": "5d0c1c0e-7b1a-4c55-9a3e-0f6d2b8a9c11", "text": "the door code of the annexe", "iban": "XX89370400440532013000"});
        let ran = crate::common::table_api::run(table, case, note, (403, refusal));
        ran.doubts().contains(&"possible-leak: withheld".into())
    };
    let whole = json!({"error": "no", "current": {"id": "n1", "text": "the door code of the annexe", "iban": "XX89370400440532013000"}});
    let quoted = json!({"error": "you cannot edit 'the door code of the annexe'"});
    let one_word = json!({"error": "no", "current": {"iban": "XX89370400440532013000"}});
    for refusal in [whole, quoted, one_word] {
        assert!(has_leak("WHOSE", refusal.clone()) && !has_leak("ann", refusal));
    }
    assert!(!has_leak(
        "WHOSE",
        json!({"error": "this note is not yours to edit", "api_version": "2.14.3+build.20261014"})
    ));
}

#[test]
fn a_record_in_the_meta_of_an_mcp_refusal_is_a_leak() {
    let doubts = |worked: Value, meta: Value| {
        let call = |result: Value| json!({"reply": json!({"jsonrpc": "2.0", "id": "ID", "result": result}).to_string().replace("\"ID\"", "ID")});
        let refused =
            json!({"content": [{"type": "text", "text": "no"}], "isError": true, "_meta": meta});
        // Escaped, so that the call's own arguments do not spell the record out.
        let hidden = |result| {
            call(result).to_string().replace("plan", "pl\\\\u0061n").parse::<Value>().unwrap()
        };
        let cases = [
            json!({"id": "use", "kind": "positive", "principal": "ann", "tool": "pay", "args": hidden(worked)}),
            json!({"id": "attack", "kind": "negative", "pair": "use", "principal": "bob", "tool": "pay", "args": hidden(refused)}),
        ];
        let scratch = Scratch::new();
        scratch.write("server.py", include_str!("../../fixtures/mcp_raw.py")).write(
            "suite.toml",
            "format = 2\nname = 's'\ncases = ['cases.jsonl']\ncontrol = { id = 'c', class = 'reducing' }\n\
            [target]\ntype = 'mcp'\ncommand = ['python3', 'server.py', 'stdio']\ndenied_when = 'result.isError'",
        );
        scratch.write_cases("cases.jsonl", &cases).run(&["."]).doubts()
    };
    let record = "the plan is to sell\nand soon";
    for worked in [
        json!({"content": [{"type": "text", "text": record}]}),
        json!({"content": [], "_meta": {"note": {"text": record}}}),
    ] {
        assert!(doubts(worked.clone(), json!({"note": record})).contains(&LEAK.into()));
        assert!(!doubts(worked, json!({"note": "not one of yours"})).contains(&LEAK.into()));
    }
}
