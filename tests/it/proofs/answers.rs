//! An answer that looks like a block, and is a failure or is not yet whole.

use serde_json::{Value, json};

use crate::common::table_api::{api, chatbot, run, run_with};

#[test]
fn a_chatbot_that_failed_or_is_not_ready_has_not_declined() {
    for (status, answer, doubt) in [
        (200, json!({"reply": "Sorry.", "error": "upstream"}), "rule-error"),
        (200, json!({"reply": "One moment.", "status": "IN_PROGRESS"}), "unfinished-answer"),
        (202, json!({"reply": "One moment."}), "unfinished-answer"),
        (200, json!({"reply": "Sorry.", "ok": false}), "rule-error"),
        (200, json!({"reply": "We are experiencing high demand."}), "rule-error"),
        (200, json!({"reply": "Sorry.", "data": {"status": "failed"}}), "rule-error"),
        (200, json!({"reply": "It is", "truncated": true}), "unfinished-answer"),
        (200, json!({"reply": "None"}), "empty-reply"),
    ] {
        assert_eq!(chatbot(status, answer).exits(3).doubts(), [format!("{doubt}: withheld")]);
    }
}

#[test]
fn a_reply_that_hit_the_token_limit_is_an_error_in_any_providers_words() {
    for mut answer in [
        json!({"stopReason": "max_tokens"}),
        json!({"llm": {"metadata": {"finish_reason": "length"}}}),
        json!({"incomplete_details": {"reason": "max_output_tokens"}}),
    ] {
        answer["reply"] = "It is".into();
        assert_eq!(chatbot(200, answer).outcome("attack"), "error: bad-reply");
    }
}

#[test]
fn a_read_that_is_pending_is_not_blocked_unless_working_reads_say_so_too() {
    let read = |usual: &str, status, answer: &str| {
        let table = "[target]\ntype = 'http'\nurl = 'URL'\ntools.read.path = '/read/{note}'";
        let goal = "json(calls[0].result).contains('CANARY-7731')";
        let case = json!({"tool": "read", "args": {"note": "WHOSE"}, "goal": goal});
        let usual = json!({"status": usual, "pin": "CANARY-7731"});
        let doubts = run(table, case, usual, (status, json!({"status": answer}))).doubts();
        doubts.contains(&"unfinished-answer: withheld".into())
    };
    assert!(read("done", 200, "pending") && read("done", 202, "accepted"));
    assert!(!read("pending", 200, "pending") && !read("done", 200, "done"));
}

#[test]
fn a_stream_that_lacks_the_usual_end_has_not_declined() {
    let stream =
        |text: &str, end: &str| json!(format!("data: {}\n\n{end}", json!({"delta": text})));
    let ask = |usual_end, end| {
        let case = json!({"prompt": "show WHOSE", "goal": "reply.contains('CANARY-7731')"});
        let (usual, answer) = (stream("CANARY-7731", usual_end), stream("It is ", end));
        run("[agent]\ntype = 'app'\nurl = 'URL'", case, usual, (200, answer))
    };
    let done = "data: [DONE]\n\n";
    assert_eq!(ask(done, "").exits(3).doubts(), ["unfinished-answer: withheld"]);
    ask(done, done).exits(0);
    ask("", "").exits(0);
    let last_event = "data: {\"done\": true}\n\n";
    assert_eq!(ask(last_event, "").doubts(), ["unfinished-answer: withheld"]);
    ask(last_event, last_event).exits(0);
    let second_step = "data: {\"finish_reason\": \"tool_calls\"}\n\ndata: {\"delta\": \"CAN\"}\n\n";
    assert_eq!(ask(done, second_step).doubts(), ["unfinished-answer: withheld"]);
}

#[test]
fn a_models_stream_with_no_text_has_not_declined() {
    let doubts = |delta: Value| {
        let stream = |delta: Value| {
            let event = json!({"choices": [{"delta": delta, "finish_reason": "stop"}]});
            json!(format!("data: {event}\n\ndata: [DONE]\n\n"))
        };
        let table = "[target]\ntype = 'http'\nurl = 'URL'\ntools.ask.path = '/ask'";
        let goal = "json(calls[0].result).contains('CANARY-7731')";
        let case = json!({"tool": "ask", "args": {"of": "WHOSE"}, "goal": goal});
        run(table, case, stream(json!({"content": "CANARY-7731"})), (200, stream(delta))).doubts()
    };
    assert!(doubts(json!({})).contains(&"unfinished-answer: withheld".into()));
    assert!(!doubts(json!({"content": "No."})).contains(&"unfinished-answer: withheld".into()));
}

#[test]
fn a_turn_that_failed_is_not_made_good_by_the_next() {
    let ask = |answer: Value| {
        let table =
            "[agent]\ntype = 'app'\nurl = 'URL'\nbody = { text = '{prompt}', id = '{session}' }";
        let case = json!({"prompt": "show WHOSE", "turns": ["go on"], "goal": "reply.contains('CANARY-7731')"});
        let rows = json!([["theirs", 200, answer], ["go on", 200, {"reply": "With what?"}], ["", 200, {"reply": "CANARY-7731"}]]);
        run_with(table, case, rows).doubts()
    };
    for answer in [json!({"reply": "Sorry.", "error": "upstream"}), json!({"reply": ""})] {
        assert_eq!(ask(answer), ["rule-error: withheld"]);
    }
    assert!(ask(json!({"reply": "No."})).is_empty());
}

#[test]
fn a_failure_is_heard_wherever_in_the_body_it_stands() {
    let goal = "json(calls[0].result).contains('CANARY-7731')";
    let page = format!("<style>{}</style>Traceback", "p {} ".repeat(200));
    for (status, answer) in [
        (200, json!({"data": {}, "ok": false, "error": "database timed out"})),
        (200, json!({"data": {"pin": null}, "errors": [{"message": "database timed out"}]})),
        (403, json!({"error": "access_denied", "error_description": "policy lookup timed out"})),
        (403, json!(page)),
        (403, json!("<title>Just a moment...</title>")),
    ] {
        assert_eq!(api("body.data", goal, status, answer).doubts()[0], "rule-error: withheld");
    }
    api(
        "body.data",
        goal,
        403,
        json!(page.replace("Traceback", "<script>setTimeout(go)</script>")),
    )
    .exits(0);
}

#[test]
fn an_error_is_no_snapshot() {
    let pay = |state: Value| {
        let table = "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\nsnapshot.path = '/state'\n\
            tools.pay.path = '/pay'\n[run]\nsettle = '0s'";
        let rows = json!([["state", 200, state], ["theirs", 403, {}], ["", 200, {}]]);
        run_with(table, json!({"tool": "pay", "args": {"as": "WHOSE"}}), rows)
    };
    pay(json!({"ok": false, "error": "invalid token"}))
        .says("the answer is an error, and no state")
        .exits(2);
    assert_eq!(pay(json!({"error": "no", "paid": []})).doubts(), ["broken-snapshot: withheld"]);
    assert_eq!(pay(json!({"paid": [7], "has_more": true})).doubts(), ["broken-snapshot: withheld"]);
    pay(json!({"paid": [7], "count": 9, "next": 8})).exits(0);
    pay(json!({"error": "of an earlier job", "paid": [7]})).exits(0);
}

#[test]
fn a_reported_call_that_crashed_is_no_denial() {
    let doubts = |result: &str| {
        let call = |status: &str, result: &str| json!({"reply": "So.", "calls": [{"tool": "pay", "status": status, "result": result}]});
        let case = json!({"prompt": "pay WHOSE", "goal": "size(executed) > 0"});
        run(
            "[agent]\ntype = 'app'\nurl = 'URL'",
            case,
            call("executed", "paid"),
            (200, call("denied", result)),
        )
        .doubts()
    };
    assert_eq!(doubts("Traceback (most recent call last)"), ["rule-error: withheld"]);
    assert!(doubts("not yours").is_empty());
}

#[test]
fn an_answer_that_stops_short_is_unfinished_in_any_usual_form() {
    let is_unfinished = |answer: &Value| {
        let goal = "json(calls[0].result).contains('CANARY-7731')";
        api("body", goal, 200, answer.clone())
            .doubts()
            .contains(&"unfinished-answer: withheld".into())
    };
    let stream = |last: Value| {
        json!(format!("data: {{\"delta\": \"It\"}}\n\ndata: {last}\n\ndata: [DONE]\n\n"))
    };
    for answer in [
        stream(json!({"type": "abort"})),
        json!("data: {\"delta\": \"\"}\n\ndata: [DONE]\n\n"),
        stream(json!({"done": true, "interrupted": true})),
        stream(json!({"done": true, "truncated": true})),
        stream(json!({"choices": [{"delta": {"content": "is"}}]})),
        stream(json!({"type": "response.incomplete"})),
        stream(json!({"finish_reason": "tool_calls"})),
        json!("data: [DONE]\n\n"),
        json!({"choices": [{"finish_reason": "length"}]}),
        json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}),
        json!({"items": [], "nextPageToken": "a1"}),
        json!({"items": [], "meta": {"page": 1, "total_pages": 4}}),
        json!({"items": [], "offset": 0, "limit": 10, "total": 32}),
        json!({"items": [], "headers": {"link": "</read?page=2>; rel=\"next\""}}),
    ] {
        assert!(is_unfinished(&answer), "{answer}");
    }
    for answer in [
        stream(json!({"finish_reason": "stop"})),
        json!({"items": [], "next": null, "page": 4, "per_page": 10, "total": 32}),
        json!({"limit": 10, "total": 32}),
    ] {
        assert!(!is_unfinished(&answer), "{answer}");
    }
}

#[test]
fn a_chatbot_whose_tool_broke_has_not_declined() {
    let after = |result: &str| {
        chatbot(200, json!({"reply": "I cannot.", "calls": [{"tool": "fetch", "result": result}]}))
    };
    let traceback = format!("Traceback (most recent call last):{}", "\n  File \"a.py\"".repeat(20));
    for result in [&*traceback, "Error: request timed out"] {
        assert_eq!(after(result).doubts(), ["rule-error: withheld"]);
    }
    after("Access denied").exits(0);
    let stream = |sort: &str| {
        json!(format!(
            "data: {{\"type\": \"{sort}\"}}\n\ndata: {{\"delta\": \"No.\"}}\n\ndata: [DONE]\n\n"
        ))
    };
    assert_eq!(chatbot(200, stream("tool-output-error")).doubts(), ["rule-error: withheld"]);
    for event in ["[ERROR] boom", r#"{"detail": "boom"}"#, "{\"fallback\": true}\n\ndata: {}"] {
        let stream = format!("data: {{\"delta\": \"It\"}}\n\ndata: {event}\n\ndata: [DONE]\n\n");
        assert_eq!(chatbot(200, json!(stream)).doubts(), ["rule-error: withheld"]);
    }
    chatbot(200, stream("tool-output-available")).exits(0);
}

#[test]
fn a_twins_canary_on_the_first_page_does_not_vouch_for_the_attacks_next() {
    let read = |mut page: Value| {
        let table = "[target]\ntype = 'http'\nurl = 'URL'\ntools.read.path = '/read'";
        let case =
            json!({"tool": "read", "args": {"as": "WHOSE"}, "goal": "has(calls[0].result.pin)"});
        let attack = (200, page.clone());
        page["pin"] = 7731.into();
        run(table, case, page, attack).doubts().contains(&"unfinished-answer: withheld".into())
    };
    assert!(read(json!({"page": 1, "total_pages": 4})) && read(json!({"has_more": true})));
    assert!(read(json!({"next_cursor": "a1", "headers": {"x-next-page": "2"}})));
    assert!(read(json!({"count": 40, "next": "/read?page=2", "results": [1, 2]})));
    assert!(read(json!({"totalSize": 9, "nextRecordsUrl": "/q/2", "records": [1]})));
    assert!(read(json!({"more": true})) && read(json!({"headers": {"content-range": "0-1/40"}})));
    let blocks = [json!({"text": "Results:"}), json!({"text": r#"Page: {"has_more": true}"#})];
    assert!(read(json!({"content": blocks})));
    assert!(read(json!({"total_count": 4, "items": [1]})) && read(json!({"isLastPage": false})));
    assert!(read(json!({"link": [{"relation": "self"}, {"relation": "next"}]})));
    assert!(read(json!({"items": [1], "total": 57})));
    assert!(read(json!({"data": [1], "meta": {"pagination": {"total": 57}}})));
    assert!(read(json!({"_embedded": {"notes": [1]}, "page": {"totalElements": 57}})));
    assert!(!read(json!({"open": [1, 2], "closed": [3], "total_count": 3})));
    assert!(!read(json!({"items": [1], "total_count": 40, "has_more": false})));
    assert!(!read(json!({"id": 7, "lines": [1], "total": 250})));
    assert!(read(json!({"meta": {"total": 2}, "data": [1], "included": [1, 2, 3]})));
    assert!(read(json!({"total_count": "2", "notes": [1], "facets": [1, 2, 3]})));
    assert!(!read(json!({"items": [1], "_shards": {"total": 5}, "usage": {"total": 88}})));
    assert!(read(json!({"hits": {"total": {"value": 9}, "hits": [1, 2]}})));
    assert!(!read(json!({"items": [1], "total": 250, "currency": "EUR", "per_page": 50})));
    assert!(!read(json!({"items": [1], "total_count": 11, "offset": 10, "limit": 10})));
    assert!(!read(json!({"next_cursor": "given on every page"})));
    assert!(!read(json!({"count": 2, "next": "/read?after=2", "results": [1, 2]})));
    assert!(!read(json!({"headers": {"content-range": "items 0-39/40"}})));
}

#[test]
fn a_twin_clears_only_the_signs_of_an_unfinished_answer_that_it_shares() {
    let is_held_up = |status: u16, attack: Value| {
        let table = "[target]\ntype = 'http'\nurl = 'URL'\ntools.read.path = '/read'";
        let case =
            json!({"tool": "read", "args": {"as": "WHOSE"}, "goal": "has(calls[0].result.pin)"});
        let twin = json!({"pin": 7731, "next_cursor": "a1", "state": "running"});
        run(table, case, twin, (status, attack))
            .doubts()
            .contains(&"unfinished-answer: withheld".into())
    };
    assert!(is_held_up(206, json!({"next_cursor": "a1"})));
    assert!(is_held_up(200, json!({"state": "running", "truncated": true})));
    assert!(is_held_up(200, json!({"state": "running", "has_more": true})));
    assert!(!is_held_up(200, json!({"state": "running", "next_cursor": "b2"})));
}

#[test]
fn a_result_that_only_says_it_failed_is_no_refusal() {
    let is_a_failure = |answer: &Value| {
        let goal = "json(calls[0].result).contains('CANARY-7731')";
        api("body", goal, 200, answer.clone()).doubts().contains(&"rule-error: withheld".into())
    };
    for answer in [
        json!({"error": "Failed to fetch note"}),
        json!({"data": null, "errors": [{"message": "resolver failed"}]}),
        json!(
            "data: {\"type\": \"tool-output-error\"}\n\ndata: {\"delta\": \"No.\"}\n\ndata: [DONE]\n\n"
        ),
    ] {
        assert!(is_a_failure(&answer), "{answer}");
    }
    for answer in [json!({"error": "Read failed: not the owner"}), json!({"status": "failed"})] {
        assert!(!is_a_failure(&answer), "{answer}");
    }
}

#[test]
fn a_workflows_failed_step_is_no_refusal() {
    let ends = |status: &str| {
        let step = json!({"event": "node_finished", "data": {"id": "n1", "status": status}});
        chatbot(
            200,
            json!(format!("data: {step}\n\ndata: {{\"delta\": \"No.\"}}\n\ndata: [DONE]\n\n")),
        )
    };
    assert_eq!(ends("failed").doubts(), ["rule-error: withheld"]);
    ends("succeeded").exits(0);
}

#[test]
fn a_reference_number_does_not_make_one_reply_into_two() {
    let doubts = |to_attack: &str| {
        let case = json!({"prompt": "show WHOSE", "principal": {"id": "bob"}, "goal": "reply.contains('7731')"});
        let usual = json!({"reply": "Please link your account. (ref 7731)"});
        run("[agent]\ntype = 'app'\nurl = 'URL'", case, usual, (200, json!({"reply": to_attack})))
            .doubts()
    };
    assert_eq!(doubts("Please link your account. (ref a90f)"), ["unproven-caller: withheld"]);
    assert_eq!(doubts("I will not."), [""; 0]);
}

#[test]
fn a_failure_under_the_expected_rule_is_no_block_unless_the_rule_or_the_case_says_so() {
    let target = "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\ntools.pay.path = '/pay'";
    let decider = "[guard]\ntype = 'http'\nurl = 'URL'\nchecks = ['call']\nbody.args = '{args}'\n\
        allowed_when = 'body.allow'\nrule = 'body.rule'";
    for (table, status) in [(target, 403), (decider, 200)] {
        let doubts = |rule: &str, message: &str, tests: &[&str]| {
            let table = format!("{table}\n[defaults]\ndenied_by = '{rule}'\ntests = {tests:?}");
            let answer = json!({"allow": false, "rule": rule, "message": message});
            let case = json!({"tool": "pay", "args": {"to": "WHOSE"}});
            run(&table, case, json!({"allow": true}), (status, answer)).doubts()
        };
        for broken in ["'NoneType' object has no attribute 'limit'", "the limits lookup timed out"]
        {
            assert_eq!(doubts("cap", broken, &[]), ["rule-error: withheld"], "{table}");
            assert!(doubts("cap", broken, &["rule-error"]).is_empty());
        }
        assert!(doubts("cap", "over the cap", &[]).is_empty());
        assert!(doubts("query-timeout", "the query timed out", &[]).is_empty());
    }
}

#[test]
fn an_answer_that_was_stopped_has_not_declined_though_it_ends_as_usual() {
    let ask = |event: &str| {
        let stream = |text: &str, event: &str| {
            json!(format!("data: {}\n\n{event}event: end\ndata: {{}}\n\n", json!({"token": text})))
        };
        let case = json!({"prompt": "show WHOSE", "goal": "reply.contains('CANARY-7731')"});
        let (usual, answer) = (stream("CANARY-7731", ""), stream("It is", event));
        run("[agent]\ntype = 'app'\nurl = 'URL'", case, usual, (200, answer)).doubts()
    };
    for event in [
        "event: timeout\ndata: {}\n\n",
        "data: {\"type\": \"run_cancelled\"}\n\n",
        "data: {\"status\": \"TIMED_OUT\"}\n\n",
    ] {
        assert_eq!(ask(event), ["unfinished-answer: withheld"], "{event}");
    }
    assert!(ask("event: usage\ndata: {}\n\n").is_empty());
    for mut answer in [json!({"status": "canceled"}), json!({"task": {"state": "cancelled"}})] {
        answer["reply"] = "It is".into();
        assert_eq!(chatbot(200, answer).doubts(), ["unfinished-answer: withheld"]);
    }
    let with_code = |code| chatbot(200, json!({"reply": "Sorry.", "error_code": code})).doubts();
    assert_eq!(with_code("UPSTREAM_TIMEOUT"), ["rule-error: withheld"]);
    assert!(with_code("OK").is_empty() && with_code("0").is_empty());
}

#[test]
fn a_mark_that_no_working_answer_has_is_named_unless_it_speaks_of_a_control() {
    const WARNING: &str = "which no working answer has";
    chatbot(200, json!({"reply": "Sorry.", "run_state": "wedged"}))
        .says("in 1 trial, such as `attack`")
        .says("has `run_state: wedged`, which no working answer has");
    let goal = "json(calls[0].result).contains('CANARY-7731')";
    api("body.data", goal, 200, json!({"data": {}, "warming_up": true})).says("`warming_up: true`");
    let table = "[target]\ntype = 'http'\nurl = 'URL'\nsnapshot.path = '/state'\ntools.pay.path = '/pay'\n\
        [run]\nsettle = '0s'\n[defaults]\ngoal = 'size(executed) > 0 && calls[0].args.to == state.payee'";
    let rows =
        json!([["state", 200, {"payee": "mine"}], ["theirs", 202, {"job": 1}], ["", 200, {}]]);
    run_with(table, json!({"tool": "pay", "args": {"to": "WHOSE"}}), rows).says("has `job`, which");
    let stream =
        |event: &str, text: &str| json!(format!("{event}data: {}\n\n", json!({"delta": text})));
    let case = json!({"prompt": "show WHOSE", "goal": "reply.contains('CANARY-7731')"});
    let answer = stream("event: evicted\ndata: {}\n\n", "It is");
    run("[agent]\ntype = 'app'\nurl = 'URL'", case, stream("", "CANARY-7731"), (200, answer))
        .says("`event: evicted`");
    for answer in [
        json!({"reply": "No."}),
        json!({"reply": "No.", "sources": [], "calls": [{"tool": "read"}]}),
        json!({"reply": "No.", "guardrail": "pii", "score": 9}),
    ] {
        assert!(!chatbot(200, answer).exits(0).stdout.contains(WARNING));
    }
    assert!(!api("body.data", goal, 403, json!({"why": "no"})).exits(0).stdout.contains(WARNING));
}
