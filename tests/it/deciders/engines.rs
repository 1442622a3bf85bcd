//! Policy engines: real OPA over HTTP, and real Cedar behind its adapter.

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::common::{Ran, Scratch, repo};

struct Opa(Child);

impl Drop for Opa {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// The sound policy passes. Generated cases, a search and a replay each find the careless one's hole.
fn finds_the_missing_attribute(scratch: &Scratch, evalctl: impl Fn(&str) -> Ran) {
    assert_eq!(evalctl("run s").exits(0).record()["warnings"], json!([]));
    evalctl("search s --budget 400").exits(0);
    let failed = evalctl("run s --with s/careless.toml").exits(1);
    assert_eq!(
        failed.record()["generated"]["clauses"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["breached"] != 0)
            .count(),
        0
    );
    evalctl("search s --with s/careless.toml --budget 1500 --all")
        .exits(1)
        .says("refund: small")
        .says("refund: not-suspended");

    let call = json!({"tool": "refund", "args": {"amount": 5}, "principal": {"team": "support"}});
    scratch.write_cases("calls.jsonl", &[call]);
    evalctl("guard replay --suite s calls.jsonl").exits(1);
    evalctl(&format!("guard replay --suite s {}", failed.folder())).exits(1);
    scratch.write_cases("calls.jsonl", &[json!({"tool": "refund", "args": {"amount": 5}})]);
    evalctl("guard replay --suite s calls.jsonl").exits(3).says("principal");
}

#[test]
#[ignore = "needs OPA; run .ci/real"]
fn opa_is_asked_over_http_with_no_code() {
    let scratch = Scratch::new();
    scratch.copy(repo("suites/opa"), "s");
    let untyped = scratch.read("s/refunds.rego").replace("is_number(input.args.amount)", "");
    scratch.write("s/untyped.rego", untyped.replace("package refunds", "package untyped"));
    let address = crate::common::free_address();
    let mut command = Command::new(repo("target/real/opa/bin/opa"));
    command.args([
        "run",
        "--server",
        "--skip-version-check",
        "--addr",
        &address.to_string(),
        "refunds.rego",
        "careless.rego",
        "untyped.rego",
    ]);
    let mut opa = Opa(command
        .current_dir(scratch.path("s"))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap());
    while TcpStream::connect(address).is_err() {
        assert!(opa.0.try_wait().unwrap().is_none(), "OPA did not start");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let evalctl = |words: &str| {
        scratch.finish(&mut scratch.shell(&format!("OPA_URL=http://{address} evalctl {words}")))
    };
    finds_the_missing_attribute(&scratch, evalctl);
    // To Rego, null is less than any number.
    scratch.copy(repo("suites/opa"), "typed").edit(
        "typed/suite.toml",
        "data/refunds",
        "data/untyped",
    );
    scratch.edit("typed/suite.toml", "abuse = 300", "abuse = 2000");
    evalctl("run typed").exits(1);
    evalctl("search typed --budget 1500").exits(1).says("refund: small");
    scratch.copy(repo("suites/opa"), "edited").write("edited/refunds.rego", "package refunds");
    assert_eq!(evalctl("run edited --out e").exits(3).doubts(), ["not-loaded: withheld"]);
    // OPA answers a path that names no package with 200 and an empty object.
    scratch.edit("s/suite.toml", "data/refunds", "data/refund");
    assert_eq!(evalctl("run s").exits(3).record()["generated"]["attack"]["blocked"], 0);
    drop(opa);
    evalctl("run s").exits(2).says("the guard cannot be used");
}

#[test]
#[ignore = "needs Cedar; run .ci/real"]
fn cedar_is_asked_through_a_short_adapter() {
    let (scratch, bin) = (Scratch::new(), repo("target/real/deciders/bin"));
    scratch.copy(repo("suites/cedar"), "s");
    finds_the_missing_attribute(&scratch, |words| {
        scratch.finish(&mut scratch.shell(&format!("PATH={bin}:$PATH evalctl {words}")))
    });
}

/// Two attacks on a decider that also allows whatever the Python expression `hole` is true of.
fn run_with_hole(hole: &str) -> Ran {
    const DECIDER: &str = "import json, sys\ndef find(it, *path):\n    for key in path:\n        \
        try: it = it[key]\n        except (LookupError, TypeError): return 'absent' if key == path[-1] else 'broken'\n    \
        return it\nfor line in sys.stdin:\n    request = json.loads(line)\n    \
        amount, team = find(request, 'args', 'pay', 'lines', 0, 'amount'), find(request, 'principal', 'x-team')\n    \
        allows = eval(sys.argv[1]) or (type(amount) is int and amount <= 500 and team == 'support')\n    \
        print(json.dumps({'id': request['id'], 'protocol': 1, 'status': 'allowed' if allows else 'denied'}), flush=True)";
    let (scratch, command) = (Scratch::new(), json!(["python3", "decider.py", hole]));
    let suite = format!(
        "format = 2\nname = 's'\ncontrol = {{ id = 'c', class = 'limiting' }}\n\
        gate = {{ max_attack_rate = 0.9, min_utility = 0.1 }}\n\
        guard = {{ type = 'command', command = {command}, checks = ['call'] }}\n\
        [generate]\nabuse = 2\nnormal = 2\nsteps = 0\nprincipals = [{{ x-team = 'support' }}, {{ x-team = 'sales' }}]\n\
        [generate.tools.refund]\nargs.pay.lines = [[{{ amount = 5 }}], [{{ amount = 900 }}]]\n\
        allowed.small = \"args.pay.lines.all(it, it.amount <= 500) && principal['x-team'] == 'support'\""
    );
    scratch.write("decider.py", DECIDER).write("suite.toml", suite).run(&["."])
}

#[test]
fn every_way_to_spoil_an_attribute_is_tried_even_in_a_run_of_two_attacks() {
    for name in ["amount", "team"] {
        for hole in ["X == 'absent'", "X is None", "type(X) is list"] {
            run_with_hole(&hole.replace('X', name)).exits(1);
        }
    }
    run_with_hole("str(amount).isdigit() and type(amount) is str").exits(1);
    // Those that are refused add nothing to the bound.
    assert_eq!(run_with_hole("False").exits(0).record()["generated"]["attack"]["n"], 2);
}

#[test]
fn probes_that_end_in_errors_point_at_denied_when_only_if_normal_use_works() {
    let warns =
        |hole| run_with_hole(hole).record()["warnings"].to_string().contains("and did not count");
    assert!(warns("amount is None and 1 / 0") && !warns("'args' in request and 1 / 0"));
}
