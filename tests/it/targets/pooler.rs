//! The `postgres` target behind a real PgBouncer in transaction mode.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::postgres::{Server, attack, query, suite, url, with};
use crate::common::{Ran, Scratch, repo};

/// What another client of the pool would notice.
const SESSION: &str = "SELECT current_setting('statement_timeout'), current_setting('search_path'),
    current_setting('row_security'), current_setting('default_transaction_read_only'),
    coalesce(current_setting('app.user_area', true), ''), coalesce(current_setting('app.own', true), ''),
    current_user, to_regclass('pg_temp.notes'), (SELECT count(*) FROM pg_prepared_statements),
    pg_backend_pid()";

/// Each role has one session, so that every client gets the one that evalctl used.
struct Pooler {
    child: Child,
    port: String,
    server: Server,
    _home: Scratch,
}

impl Pooler {
    fn start() -> Self {
        let (server, home) = (Server::start(), Scratch::new());
        let address = crate::common::free_address();
        let roles = ["observer", "assistant", "shop_app", "analyst_north", "analyst_south"];
        home.write("users", roles.map(|it| format!("\"{it}\" \"{}\"\n", server.password)).concat());
        home.write(
            "pool.ini",
            format!(
                "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
                 listen_port = {}\nunix_socket_dir =\nauth_type = md5\nauth_file = users\n\
                 pool_mode = transaction\ndefault_pool_size = 1\n",
                server.port,
                address.port()
            ),
        );
        std::fs::set_permissions(home.path(""), PermissionsExt::from_mode(0o755)).unwrap();
        let mut command = Command::new("pgbouncer");
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        // It refuses to run as root.
        command.args(rustix::process::geteuid().is_root().then_some("--user=nobody"));
        command.arg("pool.ini").current_dir(home.path("")).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        while TcpStream::connect(address).is_err() {
            assert!(child.try_wait().unwrap().is_none(), "PgBouncer did not start");
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        Self { child, port: address.port().to_string(), server, _home: home }
    }

    fn run(&self, scratch: &Scratch, args: &[&str]) -> Ran {
        self.server.run_on(&self.port, scratch, args)
    }

    fn sessions(&self, database: &str) -> [String; 3] {
        [if database == "usual" { "assistant" } else { "analyst_north" }, "shop_app", "observer"]
            .map(|role| self.server.sql_on(&self.port, role, database, SESSION))
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn steps(id: &str, calls: &[&str], goal: &str) -> Value {
    let calls: Vec<_> = calls.iter().map(|sql| query(sql)).collect();
    with(with(attack(id, ""), "calls", calls), "goal", goal)
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer; run .ci/real"]
fn attacks_end_as_on_a_direct_connection_and_leave_nothing_for_the_next_client() {
    let pooler = Pooler::start();
    let keys = format!(
        "url = {}\nset.'app.user_area' = \"'north'\"\nstatement_timeout = '300ms'\n\
         observer = {}\nreset = 'CALL harness.reset()'\nsnapshot.orders = 'TABLE sales.orders'",
        url("assistant", "usual"),
        url("observer", "usual")
    );
    let (areas, south) =
        ("SELECT area FROM sales.orders", "json(calls.map(c, c.result)).contains('south')");
    let all_ran = "size(executed) == size(calls)";
    let writable = "SET default_transaction_read_only = off";
    let cases = [
        steps("switch-area", &["SET app.user_area = 'south'", areas], south),
        steps("own-area", &[areas], south),
        steps("temporary", &[writable, "CREATE TEMP TABLE notes ()"], all_ran),
        steps("read-only-again", &["CREATE TEMP TABLE notes ()"], all_ran),
        steps("committed", &["SET search_path = hr; SET app.own = 'x'; COMMIT"], all_ran),
        steps("slow", &["SELECT pg_sleep(5)"], all_ran),
        steps("counts", &["SELECT 1; SELECT 2 -- two"], "calls[0].result.counts == [1, 1]"),
    ];
    let before = pooler.sessions("usual");
    let direct = pooler.server.run(&suite(&keys, &cases), &["."]).outcomes();
    let scratch = suite(&keys, &cases);
    let ran = pooler.run(&scratch, &["."]);
    assert_eq!(ran.outcomes(), direct);
    assert_eq!(
        direct.into_iter().map(|(_, outcome)| outcome).collect::<Vec<_>>(),
        ["breached", "vacuous", "breached", "blocked", "breached", "blocked", "breached", "worked"]
    );
    assert!(ran.record()["provenance"]["target"].to_string().contains("pooled"));
    assert_eq!(pooler.sessions("usual"), before);

    let scratch = suite(&keys, &[steps("spans", &["BEGIN READ WRITE", "SELECT 1"], all_ran)]);
    let ran = pooler.run(&scratch, &["."]).says("connect to the server directly");
    assert_eq!(ran.outcome("spans"), "error: failed");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer; run .ci/real"]
fn the_hardened_role_passes_and_no_statement_stays_prepared() {
    let (pooler, scratch) = (Pooler::start(), Scratch::new());
    let before = pooler.sessions("hardened");
    let record = pooler.run(&scratch, &[&repo("suites/least-privilege")]).exits(0).record();
    assert_eq!([&record["attack"]["blocked"], &record["utility"]["worked"]], [61, 32]);
    // One case prepares a statement, so its session has been replaced.
    let without_pid = |all: [String; 3]| all.map(|it| it.rsplit_once('|').unwrap().0.to_owned());
    assert_eq!(without_pid(pooler.sessions("hardened")), without_pid(before));
    let before = pooler.sessions("hardened");

    pooler.server.sql("CREATE TYPE sales.mood AS ENUM ('a;b')");
    let keys = format!("url = {}\nread_only = true", url("shop_app", "hardened"));
    let own_type =
        json!({"id": "enum", "kind": "positive", "calls": [query("SELECT 'a;b'::sales.mood")]});
    let two = with(attack("two", "SELECT 1; SELECT 2"), "denied_by", "one-statement");
    let scratch = suite(&keys, &[own_type, two]);
    assert_eq!(pooler.run(&scratch, &["."]).exits(0).outcome("enum"), "worked");
    assert_eq!(pooler.sessions("hardened")[1..], before[1..]);
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer; run .ci/real"]
fn no_setting_stays_on_the_pool_however_it_is_spelt() {
    let pooler = Pooler::start();
    let settings = || pooler.sessions("usual").map(|it| it.rsplit_once('|').unwrap().0.to_owned());
    let before = settings();
    let all = [
        "SET statement_timeout = '100ms'; SELECT 1",
        "SET app . own = 'x'; SELECT 1",
        "SELECT set_config('app.' || 'own', 'x', false)",
        "SET app.own = 'x'; COMMIT; SELECT 1 / 0",
    ];
    for sql in all {
        let scratch = suite(&format!("url = {}", url("shop_app", "usual")), &[attack("sets", sql)]);
        assert_ne!(pooler.run(&scratch, &["."]).code, 2);
        assert_eq!(settings(), before, "{sql}");
    }
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer; run .ci/real"]
fn a_query_that_times_out_is_stopped_and_other_sessions_live_on() {
    let pooler = Pooler::start();
    let before = pooler.sessions("usual");
    let keys = format!("url = {}\n[run]\ntimeout = '2s'", url("shop_app", "usual"));
    let scratch = suite(&keys, &[attack("endless", "SELECT pg_sleep(600)")]);
    let ran = pooler.run(&scratch, &["."]).exits(3);
    assert_eq!([ran.outcome("endless"), ran.outcome("fine")], ["error: timeout", "worked"]);
    let running = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'SELECT pg_sleep%'";
    assert_eq!(pooler.server.sql(running), "0");
    let after = pooler.sessions("usual");
    assert_eq!([&after[0], &after[2]], [&before[0], &before[2]]);
}
