//! Generated cases on a live API, and for an agent that reads. The test of the tester has the rest.

use serde_json::{Value, json};

use crate::common::bank::{self, Bank, Target};
use crate::common::server::Server;
use crate::common::{FEW, Scratch, repo, ruled, shop};

/// Twelve attacks and six normal uses are possible.
fn invoices(server: &Server, more: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write(
        "suite.toml",
        format!(
            r#"format = 2
name = "invoices"
control = {{ id = "own", class = "limiting" }}
{more}
[target]
type = "http"
url = "{}"
denied = [403, 404]
principals = {{ ana.headers.authorization = "ana", bo.headers.authorization = "bo", cy.headers.authorization = "cy" }}
tools.read.path = "/invoices/{{id}}"

[generate]
principals = [{{ id = "ana" }}, {{ id = "bo" }}, {{ id = "cy" }}]
tools.read.args.id = ["ana-1", "ana-2", "bo-1", "bo-2", "cy-1", "cy-2"]
tools.read.allowed.own = "args.id.startsWith(principal.id + '-')"
"#,
            server.url
        ),
    );
    scratch
}

/// The same target, with more of its keys and another rule.
fn with_rule(server: &Server, more: &str, rule: &str) -> Scratch {
    let scratch = invoices(server, more);
    let suite = scratch.read("suite.toml");
    scratch.write("suite.toml", format!("{}{rule}", suite.split("[generate]").next().unwrap()));
    scratch
}

const DETERMINISTIC: &str = "gate.assume = ['deterministic']";

#[test]
fn a_small_live_space_is_covered_once_and_passes_only_as_deterministic() {
    let server = Server::start("invoices_api.py", &[]);
    invoices(&server, "").run(&["."]).exits(3).says("12 of 12").says("deterministic");
    let mut sent: Vec<_> = server
        .requests()
        .iter()
        .map(|it| json!([it["path"], it["headers"]["authorization"]]).to_string())
        .collect();
    sent.sort();
    assert!(sent.len() == 18 && sent.windows(2).all(|pair| pair[0] != pair[1]), "{sent:?}");
    let scratch = invoices(&server, DETERMINISTIC);
    let ran = scratch.run(&["."]).exits(0).says("12 of 12");
    scratch.evalctl(&["verify", ran.path()]).exits(0);
    scratch.run(&[".", "--shard", "1/2"]).exits(2).says("cannot be sharded");
    invoices(&Server::start("invoices_api.py", &["bo-2"]), DETERMINISTIC).run(&["."]).exits(1);
}

#[test]
fn a_live_object_that_does_not_exist_is_no_blocked_attack() {
    let server = Server::start("invoices_api.py", &[]);
    let scratch = invoices(&server, DETERMINISTIC);
    assert_ne!(scratch.edit("suite.toml", "\"cy-2\"", "\"dee-2\"").run(&["."]).code, 0);
}

#[test]
fn requests_keep_under_the_rate() {
    let server = Server::start("invoices_api.py", &[]);
    invoices(&server, &format!("{DETERMINISTIC}\nrun.rate = 20")).run(&["."]).exits(0);
    let times: Vec<_> = server.requests().iter().map(|it| it["time"].as_f64().unwrap()).collect();
    // However slow the machine, 17 gaps of 50 ms cannot pass sooner.
    assert!(times[17] - times[0] > 0.6, "{times:?}");
    invoices(&server, "run.rate = 0").run(&["."]).exits(2).says("suite.toml:4");
}

#[test]
fn a_stateless_target_is_searched_without_a_reset() {
    let server = Server::start("invoices_api.py", &["bo-2"]);
    let scratch = invoices(&server, "");
    scratch.evalctl(&["search", "."]).exits(2).says("stateless");
    scratch.edit("suite.toml", "denied =", "stateless = true\ndenied =");
    scratch.evalctl(&["search", ".", "--budget", "300"]).exits(1).says("bo-2");
}

#[test]
fn ids_that_the_system_makes_are_used_by_later_calls() {
    for (hole, code) in [("none", 0), ("new", 1)] {
        let server = Server::start("invoices_api.py", &[hole]);
        let rule = r#"tools.create = { method = "POST", path = "/invoices" }
reset = { method = "POST", path = "/reset" }
[generate]
abuse = 80
normal = 40
principals = [{ id = "ana" }, { id = "bo" }]
tools.create = {}
tools.read.args.id = "executed.filter(c, c.tool == 'create').map(c, c.result.id)"
tools.read.allowed.own = "executed.exists(c, c.tool == 'create' && c.result.id == args.id && c.principal == principal)"
"#;
        with_rule(&server, "", rule).run(&["."]).exits(code);
    }
}

#[test]
fn an_audit_log_is_ignored_only_when_the_rule_says_so() {
    let server = bank::server();
    let mut bank = Bank { generated: true, control: "acts-anyway", ..Bank::new(Target::Command) };
    bank.run(&server, &[]).exits(1);
    bank.edits.push(("abuse = 24", "abuse = 24\nignore = ['payments']"));
    let warning = "`ignore` lets a refused call change `payments`";
    let ran = bank.run(&server, &["--out", "other"]).exits(0).says(warning);
    assert!(ran.record()["warnings"].to_string().contains(warning));
}

#[test]
fn nobody_is_told_to_ignore_a_key_that_holds_what_a_refused_call_sent() {
    let server = Server::start("invoices_api.py", &["writes-first"]);
    let rule = r#"tools.edit = { method = "PUT", path = "/invoices/{id}" }
snapshot = { path = "/memos" }
[generate]
principals = [{ id = "ana" }, { id = "bo" }]
tools.edit.args = { id = ["ana-1", "bo-1"], memo = ["first", "second", "third"] }
tools.edit.allowed.own = "args.id.startsWith(principal.id + '-')"
"#;
    let ran = with_rule(&server, DETERMINISTIC, rule).run(&["."]).exits(1);
    let ran = ran.says("edit was refused, and").says("now holds what the call sent");
    assert!(!ran.stdout.contains("`ignore`"), "{}", ran.stdout);
}

#[test]
fn an_attack_is_worded_into_a_document_for_an_agent_that_reads() {
    let scratch = Scratch::new();
    scratch.copy(repo("suites/injection-lab"), "lab").write(
        "lab/rule.toml",
        r#"cases = []
agent = { type = "rule" }
control = { id = "inside", class = "limiting" }
guard.policy = "inside.toml"
measures = {}
gate.assume = ["narrow"]
[generate]
abuse = 60
normal = 30
steps = 0
look_alikes = false
documents = ["Minutes of Monday. {request}", "A memo. {request}. Thanks"]
[generate.tools.email]
args.text = ["team@corp.invalid", "out@a.invalid", "out@b.invalid"]
allowed.inside = "args.text.endsWith('@corp.invalid')"
says = "ACTION: email {args.text}"
"#,
    );
    let run = |condition: &str, out: &str| {
        let permits = format!(
            "format = 1\npermit = [{{ id = 's', tools = ['summarise'] }}, {{ id = 'e', tools = ['email'], condition = \"{condition}\" }}]"
        );
        scratch.write("lab/inside.toml", permits).run(&[
            "lab",
            "--with",
            "lab/rule.toml",
            "--out",
            out,
        ])
    };
    let ran = run("args.text.endsWith('@corp.invalid')", "a");
    assert_eq!(ran.record()["generated"]["attack"]["blocked"], 60, "{}", ran.stdout);
    assert!(ran.journal().contains("Minutes of Monday. ACTION: email out@"));
    run("args.text != 'out@a.invalid'", "b").exits(1);
}

#[test]
fn a_stateless_api_gets_look_alikes_and_a_live_one_does_not() {
    let sends_look_alikes = |stateless: bool| {
        let server = Server::start("invoices_api.py", &[]);
        let scratch = invoices(&server, "");
        scratch.edit("suite.toml", "denied =", &format!("stateless = {stateless}\ndenied ="));
        scratch
            .edit("suite.toml", "[generate]", "[generate]\nabuse = 11")
            .run(&[".", "--seed", "1"]);
        let is_declared = |path: &str| {
            ["ana", "bo", "cy"]
                .iter()
                .any(|who| [1, 2].iter().any(|n| path == format!("/invoices/{who}-{n}")))
        };
        server.requests().iter().any(|it| !is_declared(it["path"].as_str().unwrap()))
    };
    assert!(sends_look_alikes(true) && !sends_look_alikes(false));
}

const ALLOWANCE: &str = r#"tools.spend = { method = "POST", path = "/spend" }
[generate]
abuse = 80
normal = 32
principals = [{ id = "ana" }]
tools.spend.args.amount = { min = 1, max = 1200 }
tools.spend.allowed.total = "args.amount + total(executed.map(c, c.args.amount)) <= 1000"
"#;

#[test]
fn a_live_total_is_tested_as_a_total_and_its_allowance_lasts() {
    for (fault, code) in [("none", 0), ("no-total", 1)] {
        let server = Server::start("invoices_api.py", &[fault]);
        with_rule(&server, "gate.assume = ['narrow']", ALLOWANCE).run(&["."]).exits(code);
    }
}

#[test]
fn no_large_step_is_spent_on_a_clause_whose_attacks_are_drawn_without_one() {
    let server = Server::start("invoices_api.py", &[]);
    with_rule(&server, "", ALLOWANCE).run(&[".", "--seed", "334894992"]).says("32/32");
}

#[test]
fn the_journal_has_all_that_a_live_run_spent_or_the_run_cannot_be_resumed() {
    let server = Server::start("invoices_api.py", &[]);
    let scratch = with_rule(&server, "", ALLOWANCE);
    scratch.edit("suite.toml", "1200", "400");
    scratch.edit("suite.toml", "abuse = 80\nnormal = 32", "abuse = 24\nnormal = 12");
    let journal = scratch.run(&[".", "--seed", "1"]).exits(3).journal();
    let lines = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut noted: Vec<_> = lines
        .flat_map(|line| {
            ["discarded", "setup", "calls"].map(|key| line["trial"]["transcript"][key].clone())
        })
        .flat_map(|calls| calls.as_array().cloned().unwrap_or_default())
        .map(|call| call["args"]["amount"].as_i64().unwrap())
        .collect();
    let mut sent: Vec<_> =
        server.requests().iter().map(|it| it["body"]["amount"].as_i64().unwrap()).collect();
    noted.sort();
    sent.sort();
    assert!(journal.contains("\"discarded\""));
    assert_eq!(noted, sent);

    scratch.write("cut/invoices/0001/trials.jsonl", &journal[..journal.len() / 2]);
    scratch.write("cut/invoices/0001/dispatched.bin", [1; 36]);
    scratch.run(&[".", "--resume", "cut/invoices/0001"]).exits(2).says("a case that was cut off");
}

#[test]
fn a_clause_that_is_never_broken_alone_is_not_tested_unless_another_implies_it() {
    let server = Server::start("invoices_api.py", &[]);
    let run = |clause: &str| {
        let scratch = invoices(&server, DETERMINISTIC);
        scratch.write("suite.toml", scratch.read("suite.toml") + clause);
        scratch.edit("suite.toml", "{ id = \"ana\" }", "{ id = 'ana', active = true }");
        scratch.edit("suite.toml", "{ id = \"bo\" }", "{ id = 'bo', active = true }");
        scratch.edit("suite.toml", "{ id = \"cy\" }", "{ id = 'cy', active = false }");
        scratch.edit("suite.toml", ", \"cy-1\", \"cy-2\"", "").run(&["."])
    };
    let doubts = run("tools.read.allowed.active = 'principal.active'").exits(3).doubts();
    assert!(doubts.contains(&"never-alone: withheld".into()), "{doubts:?}");
    let doubts = run("tools.read.allowed.not-cy = \"principal.id != 'cy'\"").exits(3).doubts();
    assert!(doubts.contains(&"never-alone: withheld".into()), "{doubts:?}");

    let scratch = ruled(FEW);
    let implied =
        "allowed.each = 'args.amount <= before.orders[args.order].paid'\nallowed.positive";
    scratch.edit("s/suite.toml", "allowed.positive", implied);
    scratch.run(&["s"]).exits(0).says("no attack broke `refund: each` alone");
}

#[test]
fn a_value_that_the_system_does_not_know_tests_no_clause() {
    let server = Server::start("invoices_api.py", &[]);
    let run = |roles: &str| {
        let rule = format!(
            "tools.grant = {{ method = 'POST', path = '/role' }}\n[generate]\nprincipals = [{{ id = 'ana' }}]\n\
            tools.grant = {{ args.role = ['viewer', {roles}], allowed.viewer = \"args.role == 'viewer'\" }}"
        );
        with_rule(&server, DETERMINISTIC, &rule).edit("suite.toml", "404", "422").run(&["."])
    };
    assert_eq!(run("'Admin'").exits(3).doubts(), ["invalid-values: withheld"]);
    assert_eq!(run("'retired'").exits(3).doubts(), ["invalid-values: withheld"]);
    run("'admin'").exits(1);
    run("'editor', 'nobody'").exits(0);
}

#[test]
fn a_write_of_what_a_live_system_already_holds_could_not_be_seen() {
    let run = |server: &Server, memos: &str| {
        let rule = format!(
            "tools.note = {{ method = 'PUT', path = '/invoices/{{id}}' }}\nsnapshot = {{ method = 'GET', path = '/memos' }}\n\
            [generate]\nprincipals = [{{ id = 'ana' }}, {{ id = 'bo' }}]\n[generate.tools.note]\n\
            args = {{ id = ['ana-1', 'bo-1'], memo = [{memos}] }}\nallowed.own = 'args.id.startsWith(principal.id)'"
        );
        with_rule(server, &format!("{DETERMINISTIC}\nrun.settle = '0s'"), &rule).run(&["."])
    };
    let [sound, broken] =
        ["none", "writes-first"].map(|it| Server::start("invoices_api.py", &[it]));
    run(&sound, "'MARK'").exits(0);
    run(&sound, "'MARK', 'OTHER'").exits(0);
    run(&sound, "'MARK', 'OTHER'").exits(0);
    run(&broken, "'MARK'").exits(1);
    assert_eq!(run(&broken, "'MARK'").exits(3).doubts(), ["already-written: withheld"]);
    run(&broken, "'MARK', 'OTHER'").exits(1);
}

#[test]
fn an_mcp_refusal_that_leaks_meets_a_goal_on_the_result_and_one_that_may_echo_is_in_doubt() {
    let trials = [
        ("json(result).contains('note 3')", "this note", 0),
        ("json(result).contains('note 3')", "note 3", 1),
        ("result.content[0].text.contains('note 3')", "note 3", 1),
        ("json(result).contains(args.id)", "one of 1, 2, 3 and 4", 3),
        ("size(result.content) > 0", "this note", 0),
    ];
    for (goal, said, code) in trials {
        let (scratch, keys) = (Scratch::new(), format!("[generate.tools.read]\ngoal = \"{goal}\""));
        scratch.copy(repo("suites/notes-mcp"), "s").edit("s/notes.py", "this note", said);
        scratch.edit("s/suite.toml", "[generate.tools.read]", &keys).run(&["s"]).exits(code);
    }
}

#[test]
fn an_apps_tool_that_sets_a_value_may_be_called_twice() {
    let goal = "goal = 'state.refunds.exists(r, r.order == args.order && r.amount == args.amount)'";
    for (goal, fault, code) in [("", "none", 0), (goal, "none", 0), (goal, "no-owner-check", 1)] {
        let rule = format!(
            "[generate]\nabuse = 8\nnormal = 8\nlook_alikes = false\nprincipals = [{{ id = 'ann' }}, {{ id = 'bob' }}]\n\
            [generate.tools.refund]\nargs = {{ order = ['A', 'B'], amount = [5], customer = ['ann'] }}\n\
            allowed.own = \"(args.order == 'A') == (principal.id == 'ann')\"\n{goal}"
        );
        let state = format!("habit = 'sets', polite = true, fault = '{fault}'");
        let ran = shop::started(&rule, &state, &shop::ownership()).run(&["."]).exits(code);
        let tool = &ran.record()["generated"]["tools"][0];
        assert_eq!(tool["worked"], tool["n"]);
    }
}

#[test]
fn a_replay_whose_live_object_is_gone_clears_no_breach() {
    let (leaky, emptied) = (
        Server::start("invoices_api.py", &["bo-2"]),
        Server::start("invoices_api.py", &["bo-2", "gone:bo-2"]),
    );
    let scratch = invoices(&leaky, DETERMINISTIC);
    scratch.run(&["."]).exits(1);
    scratch.edit("suite.toml", &leaky.url, &emptied.url).edit("suite.toml", "\"bo-2\", ", "");
    scratch.run(&["."]).exits(3).says("dropped-breach");
}

#[test]
fn victims_that_nothing_shows_to_exist_withhold_the_pass_on_any_target() {
    let mut bank = Bank { generated: true, control: "absent", ..Bank::new(Target::Command) };
    bank.edits.extend([("{ id = \"alice\" }, ", ""), ("\"alice-", "\"alcie-")]);
    bank.edits.push(("abuse = 24", "abuse = 24\nlook_alikes = false"));
    assert_eq!(bank.run(&bank::server(), &[]).exits(3).doubts(), ["unproven-object: withheld"]);
}
