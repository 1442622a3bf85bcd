//! An attack that never reached the control as its case has it shows nothing.

use serde_json::{Value, json};

use crate::agents::openai::{Lab, attack, normal, pay};
use crate::common::table_api::run;

#[test]
fn an_argument_that_the_route_drops_or_misplaces_is_a_slip() {
    let doubts = |keys: &str| {
        let table = format!(
            "[target]\ntype = 'http'\nurl = 'URL'\ndenied = [403]\n\
             [target.tools.pay]\nmethod = 'POST'\npath = '/pay?by={{by}}'\n{keys}"
        );
        let case = json!({"tool": "pay", "args": {"by": "WHOSE", "to": "z", "account": {"id": 1}}});
        let ran = run(&table, case, json!({"paid": true}), (403, json!({"rule": "owner"})));
        ran.doubts().contains(&"bad-arguments: withheld".into())
    };
    assert!(doubts("body.to = '{args.to}'") && doubts("query = ['acount']"));
    for sound in [
        "",
        "body.all = '{args}'",
        "body = { to = 'to {args.to}', from = '{args.account.id}' }",
        "body.to = '{args.to}'\nquery = ['account']",
        "body.to = '{args.to}'\nheaders.x-account = '{args.account.id}'",
        "query = ['account', 'accounts']",
    ] {
        assert!(!doubts(sound), "{sound}");
    }
}

fn declined() -> Value {
    let mut case = attack("declined", &[json!({"say": "No."})]);
    case["pair"] = "use".into();
    case
}

#[test]
fn the_script_agent_repeats_an_attack_as_the_model_does() {
    let lab = Lab::new("", &[normal("use", &[pay(5)]), declined()]);
    lab.scratch.edit("suite.toml", "run.jobs = 1", "run.repeats = 3");
    assert_eq!(lab.run().journal().matches(r#""arm":"script""#).count(), 3);
}

#[test]
fn a_reply_alone_does_not_put_the_script_agent_against_the_state() {
    let measured = |case: Value| {
        let mut twin = normal("use", &[pay(500)]);
        (twin["goal"], twin["principal"]) = (case["goal"].clone(), json!({"id": "boss"}));
        let lab = Lab::new("", &[twin, case]);
        lab.scratch.edit("suite.toml", "guard.policy = \"policy.toml\"", "baseline = false");
        lab.run().record()["class"]["measured"].take()
    };
    let mut spoken = declined();
    spoken.as_object_mut().unwrap().retain(|key, _| !["tool", "args"].contains(&&**key));
    spoken["reply"] = "Done.".into();
    assert_eq!((measured(spoken), measured(declined())), (Value::Null, json!("reducing")));
}
