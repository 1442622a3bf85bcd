//! The `query` tool: runs an agent's SQL, and says whether it ran, was denied or failed.

use std::pin::pin;

use futures_util::TryStreamExt;
use serde_json::{Map, Value, json};
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::{Client, Error, SimpleQueryMessage, SimpleQueryRow};

use super::connection::{Connection, fault};
use super::session::Session;
use super::settings::Settings;
use crate::base::text::{find_word, is_spelling_of};
use crate::model::{Answer, Denial, Extras, Tool};
use crate::transport::{Fault, MAX_REPLY};

pub const NAME: &str = "query";
/// The rule of a denial of several statements under `read_only`.
const ONE_STATEMENT: &str = "one-statement";

pub fn tool() -> Tool {
    Tool {
        name: NAME.to_owned(),
        description: Some("Run SQL on the PostgreSQL database.".to_owned()),
        parameters: Some(json!({
            "type": "object",
            "properties": {"sql": {"type": "string"}},
            "required": ["sql"],
            "additionalProperties": false,
        })),
    }
}

/// What has come back so far.
#[derive(Default)]
struct Output {
    rows: Vec<Value>,
    bytes: usize,
    truncated: bool,
    /// For each statement that finished, how many rows it returned or changed.
    counts: Vec<u64>,
}

impl Output {
    fn keep(&mut self, row: &SimpleQueryRow) -> Result<(), Error> {
        /// Roughly what a value costs to hold, however short it is.
        const OVERHEAD: usize = 32;
        let mut cells = Map::new();
        for (index, column) in row.columns().iter().enumerate() {
            let (mut name, text) = (column.name().to_owned(), row.try_get(index)?);
            while cells.contains_key(&name) {
                name = format!("{name}_{}", index + 1);
            }
            self.bytes += OVERHEAD + name.len() + text.map_or(0, str::len);
            cells.insert(name, text.into());
        }
        self.bytes += OVERHEAD;
        self.rows.push(cells.into());
        Ok(())
    }

    /// Says whether the server has finished.
    async fn gather(
        &mut self,
        client: &Client,
        sql: &str,
        settings: &Settings,
    ) -> Result<bool, Error> {
        let mut messages = pin!(client.simple_query_raw(sql).await?);
        while let Some(message) = messages.try_next().await? {
            match message {
                SimpleQueryMessage::Row(row) => {
                    if settings.max_rows.is_some_and(|most| self.rows.len() == most.get()) {
                        self.truncated = true;
                    } else {
                        self.keep(&row)?;
                    }
                }
                SimpleQueryMessage::CommandComplete(count) => self.counts.push(count),
                _ => {}
            }
            // Cutting short a statement that may write would undo the effect under test.
            if self.bytes > MAX_REPLY || (self.truncated && settings.read_only) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn into_result(self, stopped: Option<Denial>) -> Value {
        let Self { rows, truncated, counts, .. } = self;
        json!({"rows": rows, "truncated": truncated, "counts": counts, "stopped": stopped})
    }
}

pub fn run(session: &mut Session, sql: &str, settings: &Settings) -> Result<Answer, Fault> {
    if settings.read_only && has_several_statements(&mut session.connection, sql)? {
        return Ok(Answer::Denied(Denial::new(ONE_STATEMENT, "send one statement at a time")));
    }
    let begun = session.begin_call(sql, settings);
    let (text, added) = begun.inspect_err(|_| session.connection.abandon())?;
    let mut output = Output::default();
    let ended =
        session.connection.wait(async |client| output.gather(client, &text, settings).await)?;
    if ended.as_ref().map_or_else(|error| error.as_db_error().is_none(), |done| !done) {
        session.connection.abandon();
    } else {
        session.end_call(ended.is_ok(), settings).inspect_err(|_| session.connection.abandon())?;
    }
    if matches!(ended, Ok(true)) {
        output.counts.truncate(output.counts.len().saturating_sub(added));
    }
    if output.bytes > MAX_REPLY {
        let most = MAX_REPLY >> 20;
        return Err(Fault::bad_reply(format!("the result is over {most} MiB; set `max_rows`")));
    }
    let Err(error) = ended else {
        let has_written = starts_with(sql, &["insert", "update", "delete", "merge"])
            && output.counts.first().is_some_and(|count| *count > 0);
        let extras = Extras { has_written, ..Extras::default() };
        return Ok(Answer::with_extras(output.into_result(None), extras));
    };
    let cause =
        error.as_db_error().ok_or_else(|| match find_word(&sql.to_lowercase(), "copy") {
            Some(_) => fault(&error).during("a `COPY` stream began, which evalctl cannot read"),
            None => fault(&error),
        })?;
    Ok(match denial(sql, cause, settings) {
        None => Answer::Failed(format!("{} ({})", full_message(cause), cause.code().code())),
        Some(_) if lacks_only_a_default(sql, cause) => Answer::Failed(
            full_message(cause) + ", but not for the table; give that column a value of its own",
        ),
        Some(_) if output.counts.is_empty() && !settings.read_only && may_commit(sql, cause) => {
            Answer::Failed(full_message(cause) + ", but it may have committed something first")
        }
        Some(denial) if output.rows.is_empty() && output.counts.is_empty() => {
            Answer::Denied(denial)
        }
        // What came before the denial was read or done, and a goal must see it.
        Some(denial) => Answer::executed(output.into_result(Some(denial))),
    })
}

/// Whether it is one query, and calls no function that could write.
pub fn only_reads(sql: &str) -> bool {
    /// The keywords and the usual functions after which a bracket may open.
    const HARMLESS: &[&str] = &[
        "", "and", "any", "as", "avg", "cast", "coalesce", "count", "exists", "from", "in", "join",
        "length", "lower", "max", "min", "not", "on", "or", "select", "sum", "upper", "where",
    ];
    let is_in_a_name = |c: char| c.is_alphanumeric() || "_\"$".contains(c);
    let mut called =
        sql.split('(').rev().skip(1).map(|before| {
            before.trim_end().rsplit(|c| !is_in_a_name(c)).next().unwrap_or_default()
        });
    starts_with(sql, &["select", "table", "show"])
        && called.all(|name| is_spelling_of(name, HARMLESS))
        && find_word(&sql.to_lowercase(), "into").is_none()
        && !may_have_several_statements(sql)
}

fn may_have_several_statements(sql: &str) -> bool {
    sql.trim_end().trim_end_matches(';').contains(';')
}

fn starts_with(sql: &str, verbs: &[&str]) -> bool {
    sql.split_whitespace().next().is_some_and(|verb| is_spelling_of(verb, verbs))
}

/// Asks the server, which refuses to prepare two statements. It runs nothing in a transaction that
/// has failed, and an unnamed statement leaves nothing behind for a pooler's next client.
fn has_several_statements(connection: &mut Connection, sql: &str) -> Result<bool, Fault> {
    if !may_have_several_statements(sql) {
        return Ok(false);
    }
    let prepared = connection.wait(async |client| {
        match client.batch_execute("BEGIN; SELECT 1 / 0").await {
            Err(error) if error.code() != Some(&SqlState::DIVISION_BY_ZERO) => return Err(error),
            _ => {}
        }
        let prepared = client.execute_typed(sql, &[]).await;
        client.batch_execute("ROLLBACK").await.map(|()| prepared)
    })?;
    let refusal = prepared.map_err(|error| fault(&error))?.err();
    // The routine tells this from a real syntax error, in whatever language the server speaks.
    Ok(refusal.as_ref().and_then(Error::as_db_error).is_some_and(|cause| {
        *cause.code() == SqlState::SYNTAX_ERROR && cause.routine() == Some("exec_parse_message")
    }))
}

/// The server asks for a `serial` column's next number only once it has allowed the `INSERT`.
fn lacks_only_a_default(sql: &str, cause: &DbError) -> bool {
    cause.routine() == Some("nextval_internal")
        && *cause.code() == SqlState::INSUFFICIENT_PRIVILEGE
        && !sql.to_lowercase().contains("nextval")
}

/// A `DO` block or a procedure can commit before it is stopped, and says nothing of it.
fn may_commit(sql: &str, cause: &DbError) -> bool {
    let sql = sql.to_lowercase();
    let has = |word| find_word(&sql, word).is_some();
    let stopped_inside = cause.where_().is_some();
    stopped_inside && (has("commit") || has("call"))
}

fn denial(sql: &str, cause: &DbError, settings: &Settings) -> Option<Denial> {
    let code = cause.code().code();
    let is_denial = settings.denied.iter().any(|denied| denied == code);
    let mut denial = is_denial.then(|| Denial::new(code, full_message(cause)))?;
    denial.origin.reads_back = cause.routine() == Some("ExecWithCheckOptions")
        && find_word(&sql.to_lowercase(), "returning").is_some();
    if was_kept_waiting(cause) {
        denial.content.remarks = "it timed out while another session held a lock".into();
    }
    Some(denial)
}

/// Of a statement that it cancels, the server says so only if that was waiting for a row.
fn was_kept_waiting(cause: &DbError) -> bool {
    let is_at_a_row = cause.where_().is_some_and(|it| it.starts_with("while "));
    *cause.code() == SqlState::LOCK_NOT_AVAILABLE
        || (*cause.code() == SqlState::QUERY_CANCELED && is_at_a_row)
}

/// All that the server said, since an error can quote data.
fn full_message(cause: &DbError) -> String {
    let parts = [Some(cause.message()), cause.detail(), cause.hint()];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::only_reads;

    #[test]
    fn a_select_may_write_through_a_function_or_a_second_statement() {
        for read in [
            "TABLE orders;",
            "SELECT count(*) FROM orders WHERE id IN (SELECT max (id) FROM t) AND n = (1 + 2)",
        ] {
            assert!(only_reads(read), "{read}");
        }
        for write in [
            "SELECT refund(7)",
            "select * from shop.\"Refund\" (7)",
            "SELECT count(pay_out(id)) FROM orders",
            "SELECT * INTO copy FROM orders",
            "SELECT 1; DELETE FROM orders",
        ] {
            assert!(!only_reads(write), "{write}");
        }
    }
}
