//! The names of tables, functions and roles, as PostgreSQL reads and writes them.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};
use sqlparser::ast::{Ident, ObjectName};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::base::text::{has_unsafe, is_unsafe};

/// The words that PostgreSQL takes as a table's name only in quotes.
const RESERVED: &str = "all analyse analyze and any array as asc asymmetric authorization binary \
    both case cast check collate collation column concurrently constraint create cross \
    current_catalog current_date current_role current_schema current_time current_timestamp \
    current_user default deferrable desc distinct do else end except false fetch for foreign freeze \
    from full grant group having ilike in initially inner intersect into is isnull join lateral \
    leading left like limit localtime localtimestamp natural not notnull null offset on only or \
    order outer overlaps placing primary references returning right select session_user similar \
    some symmetric system_user table tablesample then to trailing true union unique user using \
    variadic verbose when where window with";

/// Its parts, with those that were not in quotes in lower case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub Vec<String>);

impl Name {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a Ident>) -> Self {
        let fold = |part: &Ident| match part.quote_style {
            Some(_) => part.value.clone(),
            None => part.value.to_ascii_lowercase(),
        };
        Self(parts.into_iter().map(fold).collect())
    }

    pub fn schema(&self) -> Option<Self> {
        self.0.iter().nth_back(1).map(|schema| Self(vec![schema.clone()]))
    }

    /// Without its schema.
    pub fn bare(&self) -> Self {
        Self(self.0.last().cloned().into_iter().collect())
    }

    /// Each part in quotes unless it is plain, with every character as it is.
    pub fn to_sql(&self) -> String {
        self.0.iter().map(|part| quoted(part)).collect::<Vec<_>>().join(".")
    }
}

fn quoted(part: &str) -> String {
    let is_plain = part.starts_with(|c: char| !c.is_ascii_digit())
        && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !RESERVED.split(' ').any(|word| word == part);
    if is_plain { part.to_owned() } else { format!("\"{}\"", part.replace('"', "\"\"")) }
}

impl From<&ObjectName> for Name {
    fn from(name: &ObjectName) -> Self {
        let whole = |part: &dyn fmt::Display| Ident::with_quote('"', part.to_string());
        let parts =
            name.0.iter().map(|part| part.as_ident().cloned().unwrap_or_else(|| whole(part)));
        Self::of(&parts.collect::<Vec<_>>())
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed =
            Parser::new(&PostgreSqlDialect {}).try_with_sql(&text).and_then(|mut parser| {
                let name = parser.parse_object_name(false)?;
                parser.expect_token(&Token::EOF).map(|_| Self::from(&name))
            });
        parsed.map_err(|_| format!("`{text}` is not a name in SQL, such as `sales.orders`"))
    }
}

/// As SQL that is also safe on a terminal.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, part) in self.0.iter().enumerate() {
            f.write_str(if index > 0 { "." } else { "" })?;
            let is_escaped = has_unsafe(part);
            f.write_str(if is_escaped { "U&" } else { "" })?;
            quoted(part).chars().try_for_each(|c| match c {
                c if is_escaped && (is_unsafe(c) || c == '\\') => write!(f, "\\+{:06X}", c as u32),
                c => f.write_char(c),
            })?;
        }
        Ok(())
    }
}

impl Serialize for Name {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
