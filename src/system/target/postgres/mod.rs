//! A PostgreSQL role: a case's SQL runs as that role, and an observer sees what it did.

mod catalog;
mod connection;
mod connection_string;
mod login;
mod query;
mod session;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use self::connection::Connection;
use self::session::Session;
pub use self::settings::{Keys, Settings};
use super::{
    Answers, Capabilities, Description, InitialState, Person, Query, StrayLines, Target,
    TargetFactory,
};
use crate::base::{Diagnostic, Result, json};
use crate::model::{Access, Answer, Credentials, Effect, Request};
use crate::transport::{Fault, FaultKind};

/// A policy that would hide rows from the observer is then an error.
const SEE_ALL_ROWS: &str = "row_security = off";

struct Postgres {
    settings: Arc<Settings>,
    /// This trial's session for each principal, by the principal's JSON.
    sessions: BTreeMap<String, Session>,
    observer: Option<Connection>,
}

impl Postgres {
    fn observer(&mut self) -> Result<&mut Connection, Fault> {
        let observer = match (self.observer.take(), &self.settings.observer) {
            (Some(observer), _) if observer.is_usable() => observer,
            (_, Some(login)) => {
                let mut observer = Connection::open(login, &self.settings)?;
                if !observer.is_pooled {
                    observer.execute(&format!("SET {SEE_ALL_ROWS}"))?;
                }
                observer
            }
            (_, None) => return Err(Fault::failed("the target has no `observer`")),
        };
        Ok(self.observer.insert(observer))
    }

    fn query(&mut self, request: Request<'_>) -> Result<Answer, Fault> {
        let (query::NAME, Some(sql)) = (request.tool, request.args["sql"].as_str()) else {
            let message = "the only tool is `query`, which takes the text `sql`";
            return Ok(Answer::Failed(message.into()));
        };
        let who = request.principal.to_string();
        let mut session = match self.sessions.remove(&who) {
            Some(session) => session,
            None => Session::open(&self.settings, request.principal)?,
        };
        let answer = query::run(&mut session, sql, &self.settings);
        if session.connection.is_usable() {
            self.sessions.insert(who, session);
        }
        answer
    }
}

impl TargetFactory for Settings {
    fn capabilities(&self) -> Capabilities {
        let Self { logins, set, reset, snapshot, .. } = self;
        Capabilities {
            kind: "postgres",
            calls: true,
            resets: reset.is_some(),
            principal: logins.keys().any(Option::is_some) || !set.is_empty(),
            snapshots: !snapshot.is_empty(),
            shared: reset.is_some() || !snapshot.is_empty(),
            ..Capabilities::default()
        }
    }

    fn check_principal(&self, principal: &Value) -> Result<()> {
        self.login(principal).map(drop).map_err(|fault| Diagnostic::new(fault.message))
    }

    fn access(&self, request: Request<'_>) -> Access {
        let has_own = self.logins.keys().any(Option::is_some);
        let role = self.login(request.principal).ok().filter(|_| has_own).map(login::Login::role);
        // A login has no scope, so any query shows that it works.
        let credentials = role.map(|role| Credentials { owner: role.to_owned(), read_only: true });
        let reads = query::only_reads(json::str_of(&request.args["sql"]));
        let effect = if reads { Effect::Read } else { Effect::Unknown };
        Access { credentials, effect, ..Access::default() }
    }

    fn connect(self: Arc<Self>, _: usize, _: StrayLines) -> Box<dyn Target> {
        Box::new(Postgres { settings: self, sessions: BTreeMap::new(), observer: None })
    }
}

impl Target for Postgres {
    fn describe(&mut self) -> Result<Arc<Description>, Fault> {
        self.sessions.clear();
        catalog::describe(&self.settings).map(Arc::new)
    }

    fn reset(&mut self, _: &InitialState<'_>) -> Result<(), Fault> {
        self.sessions.clear();
        let Some(mut sql) = self.settings.reset.clone() else { return Ok(()) };
        let observer = self.observer()?;
        if observer.is_pooled {
            // A dump begins with settings, which must not stay on the pooler's session.
            sql = format!("SET LOCAL {SEE_ALL_ROWS}; {sql}\n; RESET ROLE; RESET ALL");
        }
        // It is the same SQL for every case, so an error in it lies in the settings.
        observer.execute(&sql).map_err(|fault| match fault.kind {
            FaultKind::Failed => Fault::misconfigured(fault.message),
            _ => fault,
        })
    }

    fn call(&mut self, requests: &[Request<'_>], _: &mut dyn Person) -> Answers {
        requests.iter().map(|request| self.query(*request)).collect()
    }

    /// A transaction that a case has left open holds its locks.
    fn release(&mut self) {
        self.sessions.clear();
    }

    fn observe(&mut self, _: Query<'_>) -> Result<Arc<Value>, Fault> {
        let settings = self.settings.clone();
        if settings.snapshot.is_empty() {
            return Err(Fault::failed("the target has no `snapshot` queries"));
        }
        let (observer, mut state) = (self.observer()?, Map::new());
        for (name, sql) in &settings.snapshot {
            let sql = sql.trim().trim_end_matches(';');
            let all = format!("SELECT coalesce(json_agg(t.*), '[]')::text FROM ({sql}\n) t");
            let rows =
                observer.last_value(&format!("SET LOCAL {SEE_ALL_ROWS}; {all}")).and_then(|rows| {
                    json::parse(&rows).map_err(|e| Fault::bad_reply(json::explain(&e).to_string()))
                });
            state.insert(name.clone(), rows.map_err(|fault| fault.during(format!("`{name}`")))?);
        }
        Ok(Arc::new(state.into()))
    }
}
