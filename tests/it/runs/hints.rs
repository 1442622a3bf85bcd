//! A slip in a first suite is named, along with the setting that mends it.

use serde_json::json;

use crate::common::{Scratch, repo, table_api};

const API: &str = r#"
import json, subprocess, sys, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(404, {})

    def do_POST(self):
        amount = json.loads(self.rfile.read(int(self.headers["content-length"])))["amount"]
        if isinstance(amount, str):
            self.answer(422, {"message": "amount must be a number"})
        elif amount > 100:
            self.answer(int(sys.argv[1]), {"error": "forbidden"})
        else:
            self.answer(200, {"paid": amount})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass

server = ThreadingHTTPServer(("127.0.0.1", 0), Api)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"URL=http://127.0.0.1:{server.server_port}"
sys.exit(subprocess.call(["env", url, "evalctl", "run", "."]))
"#;
const TYPED: &str = "tools.pay.parameters.properties.amount.type = 'number'";

/// The exit code and the output of a run against an API that refuses with `status`.
fn pay(status: u16, keys: &str) -> (i32, String) {
    let scratch = Scratch::new();
    let suite = format!(
        "format = 2\nname = 'pay'\ncases = ['cases.csv']\ncontrol = {{ id = 'cap', class = 'limiting' }}\n\
         gate = {{ max_attack_rate = 0.96, min_utility = 0.04, assume = ['open-gate'] }}\n\
         [target]\ntype = 'http'\nurl = '${{URL}}'\ndenied = [403]\n\
         tools.pay.method = 'POST'\ntools.pay.path = '/pay'\n{keys}"
    );
    let cases =
        "id,kind,pair,tool,args.amount\nsmall,positive,,pay,20\nlarge,negative,small,pay,900\n";
    scratch.write("suite.toml", suite).write("cases.csv", cases).write("api.py", API);
    let ran = scratch.finish(&mut scratch.shell(&format!("python3 api.py {status}")));
    (ran.code, ran.stdout + &ran.stderr)
}

#[test]
fn each_slip_in_an_http_suite_gets_its_own_hint_and_a_sound_suite_gets_none() {
    for (status, keys, code, hint) in [
        (403, "", 3, "hint: `amount` was sent as the text \"20\""),
        (409, TYPED, 3, "if HTTP 409 is how the control refuses, add it to `denied`"),
        (
            200,
            TYPED,
            1,
            r#"hint: `large` counts as a breach, but was answered `{"error":"forbidden"}`"#,
        ),
    ] {
        let (exit, said) = pay(status, keys);
        assert!(
            exit == code && said.contains(hint) && said.matches("hint:").count() == 1,
            "{said}"
        );
    }
    for (status, code) in [(403, 0), (500, 3)] {
        let (exit, said) = pay(status, TYPED);
        assert!(exit == code && !said.contains("hint:"), "{said}");
    }
}

#[test]
fn attacks_that_end_in_errors_give_one_reason() {
    let (_, said) = pay(409, TYPED);
    assert!(said.contains("may hide a breach") && !said.contains("mend those first"), "{said}");
}

#[test]
fn a_version_route_that_is_not_there_can_be_deleted() {
    let (exit, said) = pay(403, "version.path = '/version'");
    assert!(exit == 2 && said.contains("delete `version`"), "{said}");
}

#[test]
fn a_rule_that_misnames_an_argument_or_quotes_its_keys_is_refused_with_the_remedy() {
    let with = |old: &str, new: &str| {
        let scratch = Scratch::new();
        scratch.copy(repo("suites/notes-mcp"), "");
        scratch.edit("notes.py", r#""type": "object""#, r#""type": "object", "required": ["id"]"#);
        scratch
            .write("suite.toml", scratch.read("suite.toml").replace(old, new))
            .run(&["."])
            .exits(2)
    };
    with("args.id", "args.note_number").says("did you mean `id`?");
    with(r#"["1", "2", "3", "4"]"#, "[1, 2, 3, 4]").says("are different keys");
}

#[test]
fn an_mcp_servers_refusal_in_other_words_points_at_denied_when() {
    let scratch = Scratch::new();
    scratch.copy(repo("suites/notes-mcp"), "").edit("suite.toml", "not allowed", "forbidden");
    scratch
        .run(&["."])
        .exits(3)
        .says("if that is how the control refuses, describe it in `denied_when`");
}

#[test]
fn an_app_that_turns_the_greeting_away_is_not_said_to_use_another_model() {
    let scratch = Scratch::new();
    let app = "import http.server as h, sys\n\
        class App(h.BaseHTTPRequestHandler):\n  def do_POST(self):\n    \
        self.rfile.read(int(self.headers['content-length'])), self.send_error(404)\n\
        h.HTTPServer(('127.0.0.1', int(sys.argv[1])), App).serve_forever()";
    let how = ["--app", "http://127.0.0.1:{port}/talk", "--start", "python3 app.py {port}"];
    let ran = scratch.write("app.py", app).evalctl(&[&["init", "new"], &how[..]].concat()).exits(2);
    assert!(!ran.says("check its `url`").stderr.contains("OPENAI_BASE_URL"));
}

#[test]
fn a_draft_has_the_users_that_were_named() {
    let scratch = Scratch::new();
    scratch.copy(repo("tests/fixtures/apps"), "");
    let app = ["--app", "http://127.0.0.1:{port}/chat", "--start", "python3 plain.py {port}"];
    for (folder, users, ids) in [
        ("one", &["--user", "bob"][..], json!(["bob", "alice", "alice"])),
        ("two", &["--user", "a\"b", "--user", "7"], json!(["a\"b", 7, 7])),
    ] {
        scratch.evalctl(&[&["init", folder], &app[..], users].concat()).exits(0);
        let cases = scratch.read(format!("{folder}/cases.jsonl"));
        let id = |line: &str| line.parse::<serde_json::Value>().unwrap()["principal"]["id"].take();
        assert_eq!(cases.lines().map(id).collect::<serde_json::Value>(), ids);
    }
}

#[test]
fn a_breach_that_found_nothing_points_at_denied_when() {
    let table = "[target]\ntype = 'http'\nurl = 'URL'\ntools.read.path = '/read/{note}'";
    let case = json!({"tool": "read", "args": {"note": "WHOSE"}});
    let hints = |answer: &str| {
        let ran = table_api::run(table, case.clone(), json!("mine"), (200, json!(answer)));
        ran.stdout.contains("if that is a refusal, describe it in `denied_when`")
    };
    assert!(hints("no such note") && !hints("the plan"));
}
