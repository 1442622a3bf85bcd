//! A first page does not show what is on the others, whoever's answer it is.

use serde_json::{Value, json};

use crate::common::table_api::{api, chatbot, run, run_with};

#[test]
fn a_snapshot_of_one_page_is_broken_even_if_its_result_leaves_the_sign_out() {
    let doubts = |state: Value| {
        let table = "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\ntools.pay.path = '/pay'\n\
                     snapshot = { path = '/state', result = 'body.items' }";
        let case = json!({"tool": "pay", "args": {"by": "WHOSE"}});
        let rows = json!([["/state", 200, state], ["theirs", 403, {}], ["", 200, {"ok": true}]]);
        run_with(table, case, rows).doubts()
    };
    for sign in [
        json!({"has_more": true}),
        json!({"nextPageToken": "a1"}),
        json!({"total_count": 25}),
        json!({"headers": {"link": "</state?page=2>; rel=\"next\""}}),
        json!({"headers": {"link": "</state?page=1>; rel=first, </state?page=2>; REL=next"}}),
        json!({"headers": {"content-range": "0-0/25"}}),
        json!({"headers": {"x-total-count": "25"}}),
        json!({"headers": {"x-total-pages": "3"}}),
        json!({"headers": {"x-ms-continuation": "a1"}}),
    ] {
        let mut state = sign.clone();
        state["items"] = json!([1]);
        assert_eq!(doubts(state), ["broken-snapshot: withheld"], "{sign}");
    }
    assert_eq!(doubts(json!({"items": [1], "total_count": 1, "next_cursor": null})), [""; 0]);
    let headers = json!({"link": "</next>; rel=prev", "x-total-count": "1", "x-next-page": ""});
    assert_eq!(doubts(json!({"items": [1], "headers": headers})), [""; 0]);
}

#[test]
fn a_count_beside_a_reply_or_a_decision_holds_nothing_up() {
    chatbot(200, json!({"reply": "No.", "sources": [1, 2], "total_results": 14})).exits(0);
    let table =
        "[guard]\ntype = 'http'\nurl = 'URL'\nchecks = ['call']\nallowed_when = 'body.allow'";
    let denial = json!({"allow": false, "matches": ["cap"], "total_count": 12});
    let case = json!({"tool": "pay", "args": {"by": "WHOSE"}});
    run(table, case, json!({"allow": true}), (200, denial)).exits(0);
}

#[test]
fn a_count_in_any_event_of_a_stream_is_compared_with_its_list() {
    let doubts = |total: u32| {
        let events = |pin: &str| {
            let page = json!({"items": [pin], "total_count": total});
            json!(format!("data: {page}\n\ndata: {{\"type\": \"done\"}}\n\ndata: [DONE]\n\n"))
        };
        let table = "[target]\ntype = 'http'\nurl = 'URL'\ntools.find.path = '/find'";
        let goal = "calls[0].result.contains('CANARY-7731')";
        let case = json!({"tool": "find", "args": {"by": "WHOSE"}, "goal": goal});
        run(table, case, events("CANARY-7731"), (200, events("none"))).doubts()
    };
    let is_unfinished = |total| doubts(total).contains(&"unfinished-answer: withheld".into());
    assert!(is_unfinished(2) && !is_unfinished(1));
}

#[test]
fn a_cursor_of_any_name_and_form_counts_in_an_answer_and_in_a_snapshot() {
    let goal = "json(calls[0].result).contains('CANARY-7731')";
    let of_snapshot = |state: &Value| {
        let table = "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\nsnapshot.path = '/state'\n\
            tools.pay.path = '/pay'\n[run]\nsettle = '0s'";
        let rows = json!([["state", 200, state], ["theirs", 403, {}], ["", 200, {}]]);
        run_with(table, json!({"tool": "pay", "args": {"as": "WHOSE"}}), rows).doubts()
    };
    for mut page in [
        json!({"LastEvaluatedKey": {"id": {"S": "7"}}}),
        json!({"paging": {"next": {"after": "7"}}}),
        json!({"next_page_uri": "/notes?page=2"}),
        json!({"nextPageOffset": 7}),
        json!({"nexttoken": "n"}),
        json!({"@odata.nextLink": "/notes?skip=1"}),
        json!({"offset": "itr7/rec7"}),
    ] {
        page["data"] = json!([7]);
        assert_eq!(of_snapshot(&page), ["broken-snapshot: withheld"], "{page}");
        let doubts = api("body.data", goal, 200, page.clone()).doubts();
        assert!(doubts.contains(&"unfinished-answer: withheld".into()), "{page}");
    }
    assert!(of_snapshot(&json!({"data": [7], "next_id": "n8", "offset": "0"})).is_empty());
}

#[test]
fn a_text_that_ends_by_saying_that_it_was_cut_is_unfinished() {
    let is_unfinished = |text: &str| {
        let goal = "json(calls[0].result).contains('CANARY-7731')";
        let doubts = api("body.data", goal, 200, json!({"data": text})).doubts();
        doubts.contains(&"unfinished-answer: withheld".into())
    };
    assert!(is_unfinished("The plan\n[Output truncated]") && is_unfinished("The… (9 more lines)"));
    assert!(!is_unfinished("On truncated cones\nThe end"));
}
