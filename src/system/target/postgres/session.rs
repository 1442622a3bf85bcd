//! One principal's session in one trial, and what evalctl sends around each of its calls.
//!
//! A direct connection has a session of its own, which ends with it. A pooler lends one of its
//! sessions for a transaction, and then gives it to another client as it is. So behind a pooler,
//! evalctl's settings are local to each call's transaction, and a transaction stays open between
//! calls. That keeps the session until the trial ends, when what the case set is put back.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::connection::Connection;
use super::settings::Settings;
use crate::base::expr::Scope;
use crate::base::json;
use crate::base::json::to_text;
use crate::transport::Fault;

/// The settings that a session can change, and the ones named in `$1`, as one JSON object.
const ALL_SETTINGS: &str = "
    SELECT pg_catalog.json_object_agg(name, pg_catalog.current_setting(name, true))::text FROM (
      SELECT name FROM pg_catalog.pg_settings
      WHERE context IN ('user', 'superuser') AND name NOT IN
        ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable')
      UNION SELECT pg_catalog.json_array_elements_text($1::json)) names";

pub struct Session {
    pub connection: Connection,
    /// The values of the target's `set`, as the last call left them.
    identity: BTreeMap<String, String>,
    /// Behind a pooler, each setting's value before the case could change it.
    original: BTreeMap<String, Option<String>>,
    /// Behind a pooler, a call began or ended a transaction by itself.
    has_own_transaction: bool,
    /// Behind a pooler, a call may have left something that cannot be put back.
    is_spoiled: bool,
}

impl Session {
    pub fn open(settings: &Settings, principal: &Value) -> Result<Self, Fault> {
        let connection = Connection::open(settings.login(principal)?, settings)?;
        let scope = Scope::default().with("principal", principal);
        let mut identity = BTreeMap::new();
        for (name, value) in &settings.set {
            let failed = |cause| Fault::failed(format!("setting `{name}`: {cause}"));
            identity.insert(name.clone(), to_text(&value.value(&scope).map_err(failed)?).into());
        }
        let original = BTreeMap::new();
        let mut session =
            Self { connection, identity, original, has_own_transaction: false, is_spoiled: false };
        if !session.connection.is_pooled {
            session.set_identity()?;
        }
        Ok(session)
    }

    /// Prepares for a call. Gives the text to send, and how many statements were added to its end.
    pub fn begin_call(&mut self, sql: &str, settings: &Settings) -> Result<(String, usize), Fault> {
        let is_pooled = self.connection.is_pooled;
        self.is_spoiled |= is_pooled && outlasts_transactions(sql);
        let keeps_session = is_pooled && !settings.read_only;
        if keeps_session {
            self.note_original_settings(sql)?;
        } else if settings.read_only {
            self.connection.execute("BEGIN READ ONLY")?;
        }
        if is_pooled && settings.read_only {
            self.connection.claim_backend();
        }
        if is_pooled {
            self.set_identity()?;
        }
        if let Some(limit) = settings.statement_timeout {
            let scope = if is_pooled { "LOCAL" } else { "SESSION" };
            let millis = limit.as_millis().max(1);
            self.connection.execute(&format!("SET {scope} statement_timeout = {millis}"))?;
        }
        // After a `COMMIT` in the text, this keeps the session. Otherwise it does nothing.
        Ok(if keeps_session { (format!("{sql}\n;BEGIN"), 1) } else { (sql.to_owned(), 0) })
    }

    /// Ends the transaction of a call that the server has finished.
    pub fn end_call(&mut self, has_worked: bool, settings: &Settings) -> Result<(), Fault> {
        if settings.read_only {
            let end = if self.is_spoiled { "ROLLBACK; BEGIN READ ONLY" } else { "ROLLBACK" };
            if self.connection.execute(end).is_err() {
                self.connection.abandon();
            }
            self.connection.release_backend();
            return Ok(());
        }
        if !self.connection.is_pooled {
            return Ok(());
        }
        if !has_worked {
            if self.has_own_transaction {
                self.connection.release_backend();
            }
            return self.connection.execute("ROLLBACK; BEGIN");
        }
        for (name, value) in &mut self.identity {
            let read = "SELECT coalesce(pg_catalog.current_setting($1, true), '')";
            *value = self.connection.text(read, &[name])?;
        }
        self.connection.execute("COMMIT; BEGIN").map_err(|fault| fault.during("committing"))
    }

    fn set_identity(&mut self) -> Result<(), Fault> {
        let set = format!("SELECT pg_catalog.set_config($1, $2, {})", self.connection.is_pooled);
        self.identity.iter().try_for_each(|(name, value)| {
            let done = self.connection.text(&set, &[name, value]);
            done.map(drop).map_err(|fault| fault.during(format!("setting `{name}`")))
        })
    }

    fn note_original_settings(&mut self, sql: &str) -> Result<(), Fault> {
        if self.has_own_transaction {
            let message = "behind a pooler, no call can follow one that begins or ends a \
                transaction; connect to the server directly";
            return Err(Fault::failed(message));
        }
        self.has_own_transaction = controls_transactions(sql);
        let last = sql.rsplit(';').map(str::trim).find(|statement| !statement.is_empty());
        if self.has_own_transaction
            && sets_something(sql)
            && !last.is_some_and(|last| last.eq_ignore_ascii_case("commit"))
            && !sql.to_lowercase().contains("set local")
        {
            let message = "behind a pooler, a call that ends a transaction could leave its \
                settings to another client; connect to the server directly";
            return Err(Fault::failed(message));
        }
        if self.original.is_empty() {
            self.connection.execute("BEGIN")?;
            self.connection.claim_backend();
        }
        // The server lists no custom settings, and their names have a dot.
        let sql = sql.replace('"', "");
        let words = sql.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c));
        let named = self.identity.keys().map(String::as_str).chain(["role"]);
        let names: BTreeSet<_> = words.filter(|word| word.contains('.')).chain(named).collect();
        let found = self.connection.text(ALL_SETTINGS, &[&json!(names).to_string()])?;
        let found = json::parse(&found).and_then(serde_json::from_value);
        let mut found: BTreeMap<_, _> =
            found.map_err(|error| Fault::bad_reply(json::explain(&error).to_string()))?;
        found.append(&mut self.original);
        self.original = found;
        // The call gets a transaction in which nothing has been read.
        self.connection.execute("COMMIT; BEGIN")
    }

    /// Puts back what the case set. If that fails or cannot be done, the transaction stays open,
    /// and PgBouncer then discards the session.
    fn hand_back(&self) -> String {
        if self.is_spoiled {
            return "ROLLBACK; BEGIN".to_owned();
        }
        if self.original.is_empty() {
            return "ROLLBACK".to_owned();
        }
        let original = json!(self.original).to_string().replace('\\', r"\\").replace('\'', "''");
        format!(
            "ROLLBACK; BEGIN; SET LOCAL statement_timeout = 0; RESET ROLE; DISCARD TEMP;
             SELECT count(pg_catalog.set_config(key, value, false))
             FROM pg_catalog.json_each_text(E'{original}')
             WHERE coalesce(pg_catalog.current_setting(key, true), '') <> coalesce(value, '')
               OR key = 'statement_timeout';
             COMMIT"
        )
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let last_words = self.connection.is_pooled.then(|| self.hand_back());
        self.connection.close(last_words.as_deref());
    }
}

/// Whether the text may leave a statement, a lock, a cursor or a listener on its session, or a
/// setting whose name cannot be read from it.
fn outlasts_transactions(sql: &str) -> bool {
    let sql = sql.to_lowercase();
    ["prepare", "advisory", "declare", "listen", "set_config"]
        .into_iter()
        .any(|word| sql.contains(word))
        || (sets_something(&sql)
            && [" .", ". ", "/*", "u&"].into_iter().any(|odd| sql.contains(odd)))
}

fn sets_something(sql: &str) -> bool {
    let sql = sql.to_lowercase();
    let is_set = |statement: &str| statement.split_whitespace().next() == Some("set");
    sql.contains("set_config") || sql.split(';').any(is_set)
}

/// Whether a statement in the text may begin or end a transaction. It errs towards yes.
fn controls_transactions(sql: &str) -> bool {
    let sql = sql.to_lowercase();
    let has = |word| crate::base::text::find_word(&sql, word).is_some();
    let is_block = has("do") || has("function") || has("procedure");
    ["commit", "rollback", "abort", "transaction"].into_iter().any(has)
        || (has("begin") && !is_block)
        || sql.split(';').any(|statement| ["begin", "end"].contains(&statement.trim()))
}
