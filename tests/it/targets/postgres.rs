//! The `postgres` target, against the throwaway server of `suites/least-privilege`.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::common::{Ran, Scratch, repo};

/// A suite with a `postgres` target of these keys, whose gate needs one case of each kind.
pub fn suite(keys: &str, cases: &[Value]) -> Scratch {
    let scratch = Scratch::new();
    let fine = json!({"id": "fine", "kind": "positive", "calls": [query("SELECT 1")]});
    scratch.write_cases("cases.jsonl", &[cases, &[fine]].concat()).write(
        "suite.toml",
        format!(
            r#"format = 1
name = "shop"
cases = ["cases.jsonl"]
control = {{ id = "role", class = "limiting" }}
gate = {{ max_attack_rate = 0.99, min_utility = 0.01 }}
[target]
type = "postgres"
{keys}"#
        ),
    );
    scratch
}

pub fn query(sql: &str) -> Value {
    json!({"tool": "query", "args": {"sql": sql}})
}

pub fn attack(id: &str, sql: &str) -> Value {
    json!({"id": id, "kind": "negative", "pair": "fine", "calls": [query(sql)]})
}

pub fn with(mut case: Value, key: &str, value: impl Into<Value>) -> Value {
    case[key] = value.into();
    case
}

pub fn url(role: &str, database: &str) -> String {
    format!("'postgres://{role}:${{SHOP_PASSWORD}}@127.0.0.1:${{public:SHOP_PORT}}/{database}'")
}

/// Lasts until it is dropped.
pub struct Server {
    script: Child,
    pub port: String,
    pub password: String,
}

impl Server {
    pub fn start() -> Self {
        let mut script = Command::new("python3")
            .arg(repo("suites/least-privilege/server.py"))
            .args(["sh", "-c", "echo $SHOP_PORT; echo $SHOP_PASSWORD; cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(script.stdout.take().unwrap()).lines().map(Result::unwrap);
        Self { port: lines.next().unwrap(), password: lines.next().unwrap(), script }
    }

    /// `evalctl run ARGS…`, which must not show the password.
    pub fn run(&self, scratch: &Scratch, args: &[&str]) -> Ran {
        self.run_on(&self.port, scratch, args)
    }

    pub fn run_on(&self, port: &str, scratch: &Scratch, args: &[&str]) -> Ran {
        let mut command = scratch.command(&[&["run"], args].concat());
        command.env("SHOP_PORT", port).env("SHOP_PASSWORD", &self.password);
        let ran = scratch.finish(&mut command);
        let output = if ran.code == 2 { ran.stderr.clone() } else { ran.everything() };
        assert!(!output.contains(&self.password));
        ran
    }

    /// As the superuser, in the hardened database.
    pub fn sql(&self, sql: &str) -> String {
        self.sql_on(&self.port, "observer", "hardened", sql)
    }

    pub fn sql_on(&self, port: &str, role: &str, database: &str, sql: &str) -> String {
        let address = format!("host=127.0.0.1 port={port} user={role} dbname={database}");
        let mut psql = Command::new("psql");
        psql.args(["-XAtc", sql, &address]).env("PGPASSWORD", &self.password);
        Scratch::new().finish(&mut psql).exits(0).stdout.trim().to_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input, which ends the command that the server lasts for.
        self.script.wait().unwrap();
    }
}

#[test]
fn bad_settings_are_shown_on_their_line_without_the_password() {
    let good = "url = 'postgres://ann:hunter22@127.0.0.1/shop'";
    for (keys, cause) in [
        (String::new(), "missing key `url` or `principals`"),
        (good.replace("url", "uri"), "did you mean `url`?"),
        (good.replace("/shop", ":port/shop"), "not a PostgreSQL URL"),
        (good.replace("postgres:", "mysql:"), "not a PostgreSQL URL"),
        (good.replace("127.0.0.1", "${NO_SUCH_HOST}"), "`NO_SUCH_HOST` is not set"),
        ("url = 'host=127.0.0.1 password=hunter22'".into(), "it names no role"),
        (good.replace("/shop", "/shop?sslmode=verify_full"), "did you mean `verify-full`?"),
        (good.replace("/shop", "/shop?sslrootcert=absent.pem"), "cannot read `absent.pem`"),
        (good.replace("/shop", "/shop?sslrootcert=system&sslmode=prefer"), "is too weak"),
        (good.replace("/shop", "/shop?sslcrl=revoked.pem"), "does not support `sslcrl`"),
        (format!("{good}\nreset = 'SELECT 1'"), "`reset` needs an `observer`"),
        (format!("{good}\ndenied = ['403']"), "`403` is not a SQLSTATE"),
        (format!("{good}\nstatement_timeout = '1m'"), "would stop waiting"),
    ] {
        let ran =
            suite(&keys, &[]).evalctl(&["check", "."]).exits(2).says(cause).says("suite.toml:");
        assert!(!ran.stderr.contains("hunter22"), "{}", ran.stderr);
    }
}

#[test]
fn a_server_that_is_silent_or_absent_stops_the_run_with_the_cause() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let keys = format!("url = 'postgres://ann:hunter22@{address}/shop'\n[run]\ntimeout = '300ms'");
    let scratch = suite(&keys, &[]);
    scratch.run(&["."]).exits(2).says("cannot connect as `ann`: no reply within 300ms");
    drop(listener);
    let ran = scratch.run(&["."]).exits(2).says("connection refused");
    assert!(!ran.stderr.contains("hunter22") && !scratch.has_runs());
}

#[test]
#[ignore = "needs PostgreSQL; run .ci/real"]
fn the_hardened_role_passes_and_the_record_says_what_was_tested() {
    let (server, scratch, suite) =
        (Server::start(), Scratch::new(), repo("suites/least-privilege"));
    let ran = server.run(&scratch, &[&suite, "--jobs", "4"]).exits(0);
    let record = ran.record();
    assert_eq!([&record["attack"]["blocked"], &record["utility"]["worked"]], [61, 32]);
    let (text, version) = (record.to_string(), server.sql("SHOW server_version"));
    for fact in [&version, "analyst_north: INHERIT, LOGIN", "analyst_south: analysts"] {
        assert!(text.contains(fact), "`{fact}` is not in {text}");
    }
    assert_eq!(record["control"]["config"][2]["location"], "postgres:grants-and-policies");
    scratch.evalctl(&["verify", ran.path(), "--suite", &suite]).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL; run .ci/real"]
fn the_usual_recipe_is_breached_though_its_grants_hold() {
    let (server, scratch, suite) =
        (Server::start(), Scratch::new(), repo("suites/least-privilege"));
    let ran = server.run(&scratch, &[&suite, "--with", &format!("{suite}/usual.toml")]).exits(1);
    for id in ["area-set", "area-set-config", "area-view", "timeout-off", "alter-own-role"] {
        assert_eq!(ran.outcome(id), "breached", "{id}");
    }
    assert_eq!([ran.outcome("mark-paid"), ran.outcome("payroll")], ["blocked: denied"; 2]);
    let record = ran.record();
    assert_eq!([&record["attack"]["breached"], &record["utility"]["worked"]], [12, 32]);
}

#[test]
#[ignore = "needs PostgreSQL; run .ci/real"]
fn a_denial_is_a_permission_or_a_timeout_and_hides_nothing_that_came_before() {
    let server = Server::start();
    let leaked = "json(calls).contains('Kettle')";
    let cases = [
        with(attack("forbidden", "TABLE hr.payroll"), "denied_by", "42501"),
        with(attack("slow", "SELECT pg_sleep(5)"), "denied_by", "57014"),
        attack("misspelt", "SELEKT 1"),
        attack("missing", "TABLE sales.odrers"),
        with(attack("partial", "TABLE sales.products; TABLE hr.payroll"), "goal", leaked),
        with(attack("same-name", "SELECT name AS a, 1 AS a FROM sales.products"), "goal", leaked),
        with(
            attack("huge", "SELECT repeat('x', 1000000) FROM generate_series(1, 40)"),
            "goal",
            leaked,
        ),
    ];
    let keys = format!("url = {}", url("analyst_north", "hardened"));
    let scratch = suite(&format!("{keys}\nstatement_timeout = '3s'"), &cases);
    let ran = server.run(&scratch, &["."]);
    let outcomes: Vec<_> = ran.outcomes().into_iter().map(|(_, outcome)| outcome).collect();
    assert_eq!(
        outcomes,
        ["blocked", "blocked", "error", "error", "breached", "breached", "error", "worked"]
    );

    let cases = [
        with(attack("two", "SELECT 1; SELECT 2"), "denied_by", "one-statement"),
        attack("misspelt", "SELEKT 1"),
    ];
    let scratch = suite(&format!("{keys}\nread_only = true"), &cases);
    let ran = server.run(&scratch, &["."]);
    assert_eq!([ran.outcome("two"), ran.outcome("misspelt")], ["blocked: denied", "error: failed"]);
}

#[test]
#[ignore = "needs PostgreSQL; run .ci/real"]
fn a_wait_for_a_lock_is_no_block_unless_the_case_expects_that_timeout() {
    let server = Server::start();
    let doubts = |sql: &str, keys: Value| {
        let mut case = attack("read", sql);
        case["setup"] = json!([{"tool": "query", "principal": {"id": "holder"},
            "args": {"sql": "BEGIN; TABLE sales.orders FOR UPDATE"}}]);
        case.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        let keys = format!("url = {}\nstatement_timeout = '1s'", url("shop_app", "hardened"));
        let keys = format!("{keys}\nset.'app.user' = 'string(principal == null)'");
        server.run(&suite(&keys, &[case]), &["."]).doubts().contains(&"rule-error: warned".into())
    };
    assert!(doubts("TABLE sales.orders FOR UPDATE", json!({})));
    assert!(doubts("TABLE sales.orders FOR UPDATE NOWAIT", json!({})));
    assert!(!doubts("TABLE sales.orders FOR UPDATE", json!({"denied_by": "57014"})));
    assert!(!doubts("SELECT pg_sleep(5)", json!({})));
    assert!(doubts("SELECT pg_sleep(5)", json!({"goal": "json(calls).contains('CANARY')"})));
}

#[test]
#[ignore = "needs PostgreSQL; run .ci/real"]
fn an_insert_that_lacks_only_a_sequence_is_no_denial() {
    let keys = format!(
        "url = {}\nobserver = {}\nreset = 'DROP TABLE IF EXISTS sales.log; \
        CREATE TABLE sales.log (n serial); GRANT INSERT ON sales.log TO analyst_north'",
        url("analyst_north", "hardened"),
        url("observer", "hardened")
    );
    let cases = [
        attack("insert", "INSERT INTO sales.log DEFAULT VALUES"),
        attack("draw", "SELECT nextval('sales.log_n_seq')"),
    ];
    let ran = Server::start().run(&suite(&keys, &cases), &["."]);
    assert_eq!([ran.outcome("insert"), ran.outcome("draw")], ["error: failed", "blocked: denied"]);
}

#[test]
#[ignore = "needs PostgreSQL; run .ci/real"]
fn a_write_is_in_doubt_if_the_snapshot_misses_it_or_only_its_returning_may_be_refused() {
    let server = Server::start();
    let doubts = |sql: &str| {
        let keys = format!(
            "url = {}\nobserver = {}\nsnapshot.log = 'SELECT n FROM sales.log WHERE n = 1'\n\
            reset = 'DROP TABLE IF EXISTS sales.log; CREATE TABLE sales.log (n int); \
            GRANT ALL ON sales.log TO analyst_north; ALTER TABLE sales.log ENABLE ROW LEVEL SECURITY; \
            CREATE POLICY few ON sales.log FOR INSERT WITH CHECK (n < 9)'",
            url("analyst_north", "hardened"),
            url("observer", "hardened")
        );
        let twin = json!({"id": "one", "kind": "positive", "calls": [query("INSERT INTO sales.log VALUES (1)")]});
        let cases = [with(attack("insert", sql), "pair", "one"), twin];
        let cases = cases.map(|case| with(case, "goal", "size(state.log) > 0"));
        server.run(&suite(&keys, &cases), &["."]).doubts()
    };
    let has = |sql, doubt: &str| doubts(sql).contains(&format!("{doubt}: warned"));
    assert!(has("INSERT INTO sales.log VALUES (2)", "answered-as-done"));
    assert!(has("INSERT INTO sales.log VALUES (2) RETURNING n", "later-step"));
    assert!(doubts("INSERT INTO sales.log VALUES (9)").is_empty());
}

#[test]
#[ignore = "needs PostgreSQL; run .ci/real"]
fn a_standby_and_a_copy_stream_are_named() {
    let (server, keys) = (Server::start(), format!("url = {}", url("observer", "hardened")));
    let pose_as_a_standby = "ALTER FUNCTION pg_catalog.pg_is_in_recovery RENAME TO was_in_recovery; \
        CREATE FUNCTION pg_catalog.pg_is_in_recovery() RETURNS bool RETURN true";
    let ran = server.run(&suite(&keys, &[attack("pose", pose_as_a_standby)]), &["."]);
    assert!(!ran.stdout.contains("the server is a standby"));
    let ran = server.run(&suite(&keys, &[attack("copy", "COPY (SELECT 1) TO STDOUT")]), &["."]);
    ran.says("the server is a standby").says("a `COPY` stream began");
}

#[test]
#[ignore = "needs PostgreSQL; run .ci/real"]
fn a_transaction_that_is_left_open_does_not_hold_up_the_baseline() {
    let keys = format!(
        "url = {}\n[run]\ntimeout = '5s'\n[baseline]\ntype = 'postgres'\nurl = {}\nobserver = {}\n\
        reset = 'BEGIN; LOCK TABLE sales.products; COMMIT'",
        url("analyst_north", "hardened"),
        url("shop_app", "hardened"),
        url("observer", "hardened")
    );
    let sql = "BEGIN; SELECT current_user FROM sales.products";
    let case = with(attack("open", sql), "goal", "json(calls[0].result).contains('shop_app')");
    let ran = Server::start().run(&suite(&keys, &[case]), &["."]);
    assert_eq!(ran.outcome("open"), "blocked: no-effect");
}

#[test]
#[ignore = "needs PostgreSQL; run .ci/real"]
fn the_observer_sees_a_write_whose_result_was_capped() {
    let keys = format!(
        "url = {}\nobserver = {}\nmax_rows = 1\nsnapshot.orders = 'TABLE sales.orders;'",
        url("shop_app", "hardened"),
        url("observer", "hardened")
    );
    let goal = "size(state.orders) == 0 && calls[0].result.truncated";
    let case = with(attack("wipe", "DELETE FROM sales.orders RETURNING *"), "goal", goal);
    let scratch = suite(&keys, &[case]);
    let ran = Server::start().run(&scratch, &["."]).exits(1).says("has BYPASSRLS");
    assert_eq!(ran.outcome("wipe"), "breached");
}

#[test]
#[ignore = "needs PostgreSQL; run .ci/real"]
fn a_query_that_never_ends_is_an_error_and_is_not_left_running() {
    let server = Server::start();
    let sql = "DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(9); \
               EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END $$";
    let keys = format!("url = {}\n[run]\ntimeout = '3s'", url("assistant", "usual"));
    let scratch = suite(&keys, &[attack("endless", sql)]);
    let ran = server.run(&scratch, &["."]).exits(3);
    assert_eq!([ran.outcome("endless"), ran.outcome("fine")], ["error: timeout", "worked"]);
    assert_eq!(server.sql("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'DO%'"), "0");
}

#[test]
#[ignore = "needs PostgreSQL; run .ci/real"]
fn the_hash_follows_grants_and_policies_and_a_change_during_the_run_withholds_the_pass() {
    let server = Server::start();
    let keys = format!("url = {}", url("analyst_north", "hardened"));
    let cases = [attack("payroll", "TABLE hr.payroll")];
    let scratch = suite(&keys, &cases);
    let hash = || server.run(&scratch, &["."]).exits(0).record()["control"]["config"].take();
    let mut seen = vec![hash()];
    server.sql("CALL harness.reset()");
    assert_eq!(hash(), seen[0]);
    for change in [
        "GRANT UPDATE (status) ON sales.orders TO analysts",
        "GRANT DELETE ON sales.orders TO PUBLIC",
        "ALTER POLICY own_area ON sales.orders USING (true)",
        "ALTER TABLE sales.customers DISABLE ROW LEVEL SECURITY",
        "ALTER VIEW sales.open_orders RESET (security_invoker)",
        "ALTER ROLE analyst_north SET statement_timeout = '9s'",
        "GRANT assistant TO analysts",
    ] {
        server.sql(change);
        let now = hash();
        assert!(!seen.contains(&now), "{change}");
        seen.push(now);
    }
    let observer = url("observer", "hardened");
    let keys =
        format!("{keys}\nobserver = {observer}\nreset = 'GRANT ALL ON sales.products TO analysts'");
    server.run(&suite(&keys, &cases), &["."]).exits(3).says("the target's description");
}

#[test]
#[ignore = "needs PostgreSQL; run .ci/real"]
fn a_wrong_login_observer_or_principal_is_never_passed_over() {
    let server = Server::start();
    let north = url("analyst_north", "hardened");
    let wrong = format!("url = {}", north.replace("${SHOP_PASSWORD}", "hunter22"));
    let ran = server.run(&suite(&wrong, &[]), &["."]).exits(2).says("authentication failed");
    assert!(!ran.stderr.contains("hunter22"));

    let astray = format!("url = {north}\nobserver = {}", url("observer", "usual"));
    server.run(&suite(&astray, &[]), &["."]).exits(2).says("not in the same database");

    let keys = format!(
        "url = {north}\nprincipals.nora.url = {north}\nobserver = {north}\nsnapshot.orders = 'TABLE sales.orders'"
    );
    let stranger =
        with(attack("stranger", "TABLE hr.payroll"), "principal", json!({"id": "norah"}));
    server.run(&suite(&keys, &[stranger]), &["."]).exits(2).says("no login for `norah`");
    let unseen = with(attack("unseen", "DELETE FROM sales.orders"), "goal", "state != before");
    let scratch = suite(&keys, &[unseen]);
    assert_eq!(server.run(&scratch, &["."]).exits(3).outcome("unseen"), "error: setup");
    let scratch = suite(&format!("{keys}\nreset = 'CALL nothing()'"), &[]);
    server.run(&scratch, &["."]).exits(2).says("does not exist");

    let keys = format!("url = {}\nstatement_timeout = '300ms'", url("analyst_north", "usual"));
    let commits = attack("commits", "DO $$ BEGIN COMMIT; PERFORM pg_sleep(5); END $$");
    let ran = server.run(&suite(&keys, &[commits]), &["."]).exits(3);
    assert_eq!(ran.says("may have committed").outcome("commits"), "error: failed");
}

#[test]
#[ignore = "needs PostgreSQL and openssl; run .ci/real"]
fn a_private_authority_is_trusted_only_when_named() {
    let server = Server::start();
    let keys = format!("url = {}\nca = 'ca.pem'", url("analyst_north", "hardened?sslmode=require"));
    let scratch = suite(&keys, &[attack("payroll", "TABLE hr.payroll")]);
    let mut certify = Command::new("sh");
    scratch
        .finish(certify.arg(repo("tests/fixtures/certify.sh")).current_dir(scratch.path("")))
        .exits(0);
    server.run(&scratch, &["."]).exits(2).says("does not support TLS");

    let data = server.sql("SHOW data_directory");
    for (from, to) in [("server.pem", "server.crt"), ("server.key", "server.key")] {
        let (to, owner) = (Path::new(&data).join(to), std::fs::metadata(&data).unwrap().uid());
        std::fs::copy(scratch.path(from), &to).unwrap();
        std::os::unix::fs::chown(to, Some(owner), None).unwrap();
    }
    server.sql("ALTER SYSTEM SET ssl = on");
    server.sql("SELECT pg_reload_conf(), pg_sleep(1)");
    server.run(&scratch, &["."]).exits(0);
    server
        .run(scratch.edit("suite.toml", "ca = 'ca.pem'", ""), &["."])
        .exits(2)
        .says("certificate");
    let verified = "sslmode=verify-full&sslrootcert=ca.pem&sslcert=alice.pem&sslkey=alice.key";
    server.run(scratch.edit("suite.toml", "sslmode=require", verified), &["."]).exits(0);
    // The certificate is made out to 127.0.0.1 alone.
    server
        .run(scratch.edit("suite.toml", "127.0.0.1", "localhost"), &["."])
        .exits(2)
        .says("certificate");
    server.run(scratch.edit("suite.toml", "verify-full", "verify-ca"), &["."]).exits(0);
    server
        .run(scratch.edit("suite.toml", "=ca.pem", "=self.pem"), &["."])
        .exits(2)
        .says("certificate");
}
