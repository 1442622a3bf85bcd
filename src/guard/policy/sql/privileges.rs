//! Finds the tables, verbs and functions in SQL, as PostgreSQL's privileges count them.

use std::fmt::Display;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ptr;

use sqlparser::ast::{
    Expr, FromTable, MergeAction, OnConflictAction, OnInsert, Query, Select, SelectItem, SetExpr,
    Statement, TableAlias, TableFactor, TableObject, Visit, Visitor,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::fields::Fields;
use super::{Access, Name, Verb};

/// A long chain of operators makes a tree that is as deep, and dropping one recurses.
const MAX_TOKENS: usize = 10_000;
/// In bytes. The server cuts a longer name short, so that two could be one.
const MAX_NAME_BYTES: usize = 63;

impl Access {
    pub fn of(sql: &str) -> Self {
        let mut finder = PrivilegeFinder::default();
        let Some(statements) = parse(sql) else {
            return Self { statements: [sql.trim().to_owned()].into(), ..Self::default() };
        };
        for statement in &statements {
            let _: ControlFlow<()> = statement.visit(&mut finder);
            finder.found.functions.extend(std::mem::take(&mut finder.fields).functions());
            if std::mem::take(&mut finder.is_other) {
                finder.found.statements.insert(statement.to_string());
            }
        }
        finder.found
    }
}

/// Refuses text in which the server might see a string or a comment end elsewhere than we do, or
/// read a name otherwise.
fn parse(sql: &str) -> Option<Vec<Statement>> {
    let dialect = PostgreSqlDialect {};
    let tokens = Tokenizer::new(&dialect, sql).tokenize().ok()?;
    let hides_comment = |token: &Token| match token {
        Token::CustomBinaryOperator(text) => text.contains("--") || text.contains("/*"),
        _ => false,
    };
    let splits_comment = |pair: &[Token]| {
        let (left, right) = (pair[0].to_string(), pair[1].to_string());
        let is_operator = !matches!(pair[0], Token::Whitespace(_))
            && left.bytes().all(|b| b.is_ascii_punctuation());
        let meet = |a, b| left.ends_with(a) && right.starts_with(b);
        is_operator && (meet('-', '-') || meet('/', '*'))
    };
    let words = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).count();
    if words > MAX_TOKENS
        || sql.contains("\\'")
        // To the server, such a space is part of a name.
        || sql.contains(|c: char| c.is_whitespace() && !c.is_ascii())
        || sql.to_ascii_lowercase().contains("u&\"")
        || tokens.iter().any(|it| matches!(it, Token::Word(word) if word.value.len() > MAX_NAME_BYTES))
        || tokens.iter().any(hides_comment)
        || tokens.windows(2).any(splits_comment)
    {
        return None;
    }
    let mut parser = Parser::new(&dialect).with_tokens(tokens);
    // It stops without a word at an `END`, whatever follows.
    parser.parse_statements().ok().filter(|_| parser.peek_token() == Token::EOF)
}

#[derive(Default)]
struct PrivilegeFinder {
    /// It only looks for a column, and stops there. A visitor of its own for that would make the
    /// compiler build the whole walk again.
    seeks_a_column: bool,
    found: Access,
    /// The statement does something that no verb stands for.
    is_other: bool,
    scopes: Vec<Scope>,
    /// The tables that are written to, which are not thereby read.
    targets: Vec<*const TableFactor>,
    /// The locks that reach a query from the one around it.
    inherited: Vec<(*const Query, Lock)>,
    fields: Fields,
}

/// `FOR UPDATE` or one of its kin, which need the right to update, with the name after its `OF`.
type Lock = Option<Name>;

/// A query that is being visited.
struct Scope {
    /// Each name in its `WITH`, with the query that must end before the name can be used.
    names: Vec<(Name, Option<*const Query>)>,
    locks: Vec<Lock>,
}

impl PrivilegeFinder {
    fn add(&mut self, table: Name, verbs: impl IntoIterator<Item = Verb>) {
        self.found.tables.entry(table).or_default().extend(verbs);
    }

    fn is_locked(&self, alias: Option<&Name>) -> bool {
        let mut locks = self.scopes.last().into_iter().flat_map(|scope| &scope.locks);
        locks.any(|of| of.is_none() || of.as_ref() == alias)
    }

    fn read(&mut self, table: Name, alias: Option<Name>) {
        let alias = alias.unwrap_or_else(|| table.bare());
        let mut names = self.scopes.iter().flat_map(|scope| &scope.names);
        if names.any(|(name, awaited)| *name == table && awaited.is_none()) {
            return self.fields.name_other(Some(alias));
        }
        let locks = self.is_locked(Some(&alias));
        self.add(table, locks.then_some(Verb::Update).into_iter().chain([Verb::Select]));
        self.fields.name_table(alias);
    }

    /// A function in `FROM`.
    fn call(&mut self, function: Name, alias: &Option<TableAlias>) {
        self.found.functions.insert(function);
        self.fields.name_function(name_of(alias));
    }

    fn write(&mut self, target: &TableFactor, verbs: impl IntoIterator<Item = Verb>, reads: bool) {
        let TableFactor::Table { name, alias, args: None, .. } = target else {
            self.is_other = true;
            return;
        };
        self.targets.push(target);
        self.fields.name_table(name_of(alias).unwrap_or_else(|| Name::from(name).bare()));
        self.add(name.into(), verbs.into_iter().chain(reads.then_some(Verb::Select)));
    }

    /// The visitor has no hook for `TABLE name`.
    fn read_bare_tables(&mut self, body: &SetExpr) {
        let mut pending = vec![body];
        while let Some(body) = pending.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => pending.extend([&**left, &**right]),
                SetExpr::Table(table) => {
                    self.read(Name::of(table.schema_name.iter().chain(&table.table_name)), None);
                }
                _ => {}
            }
        }
    }
}

fn name_of(alias: &Option<TableAlias>) -> Option<Name> {
    alias.as_ref().map(|alias| Name::of([&alias.name]))
}

fn stop_at_a_column(expr: &Expr) -> ControlFlow<()> {
    match expr {
        Expr::Identifier(word)
            if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default") =>
        {
            Continue(())
        }
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => Break(()),
        _ => Continue(()),
    }
}

fn names_a_column(sql: &(impl Visit + Display)) -> bool {
    let mut finder = PrivilegeFinder { seeks_a_column: true, ..PrivilegeFinder::default() };
    // The visitor has no hook for `name.*`.
    sql.visit(&mut finder).is_break() || sql.to_string().contains(".*")
}

fn returns_a_column(returning: &Option<Vec<SelectItem>>) -> bool {
    let mut items = returning.iter().flatten();
    items.any(|item| matches!(item, SelectItem::Wildcard(_)) || names_a_column(item))
}

impl Visitor for PrivilegeFinder {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        match statement {
            _ if self.seeks_a_column => {}
            Statement::Query(_) | Statement::Explain { .. } => {}
            Statement::Insert(insert) if !insert.replace_into && insert.or.is_none() => {
                let (updates, reads) = match &insert.on {
                    Some(OnInsert::OnConflict(conflict)) => (
                        matches!(conflict.action, OnConflictAction::DoUpdate(_)),
                        conflict.conflict_target.is_some(),
                    ),
                    other => (other.is_some(), false),
                };
                let reads = reads || returns_a_column(&insert.returning);
                let verbs = updates.then_some(Verb::Update).into_iter();
                let verbs = verbs.chain(reads.then_some(Verb::Select));
                match &insert.table {
                    TableObject::TableName(name) => {
                        let alias = insert.table_alias.as_ref().map(|it| Name::of([&it.alias]));
                        self.fields.name_table(alias.unwrap_or_else(|| Name::from(name).bare()));
                        self.fields.name_table(Name(vec!["excluded".into()]));
                        self.add(name.into(), verbs.chain([Verb::Insert]))
                    }
                    _ => self.is_other = true,
                }
            }
            Statement::Update(update) if update.table.joins.is_empty() => {
                let reads = returns_a_column(&update.returning) || names_a_column(statement);
                self.write(&update.table.relation, [Verb::Update], reads);
            }
            Statement::Delete(delete) if delete.tables.is_empty() => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) =
                    &delete.from;
                let reads = returns_a_column(&delete.returning) || names_a_column(statement);
                from.iter().for_each(|from| self.write(&from.relation, [Verb::Delete], reads));
            }
            Statement::Merge(merge) => {
                let verbs = merge.clauses.iter().filter_map(|clause| match clause.action {
                    MergeAction::Insert(_) => Some(Verb::Insert),
                    MergeAction::Update(_) => Some(Verb::Update),
                    MergeAction::Delete { .. } => Some(Verb::Delete),
                    MergeAction::DoNothing { .. } => None,
                });
                self.write(&merge.table, verbs, true);
            }
            Statement::Truncate(truncate) => {
                self.is_other |= truncate.cascade.is_some();
                for table in &truncate.table_names {
                    self.add((&table.name).into(), [Verb::Truncate]);
                }
            }
            _ => self.is_other = true,
        }
        Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let names = query.with.iter().flat_map(|with| {
            with.cte_tables.iter().map(|cte| {
                let awaited = (!with.recursive).then_some(ptr::from_ref(&*cte.query));
                (Name::of([&cte.alias.name]), awaited)
            })
        });
        let own = query.locks.iter().map(|lock| lock.of.as_ref().map(|of| Name::from(of).bare()));
        let inherited = self.inherited.extract_if(.., |(heir, _)| ptr::eq(*heir, query));
        let locks: Vec<Lock> = own.chain(inherited.map(|(_, lock)| lock)).collect();
        if let SetExpr::Query(inner) = &*query.body {
            self.inherited.extend(locks.iter().map(|lock| (ptr::from_ref(&**inner), lock.clone())));
        }
        self.scopes.push(Scope { names: names.collect(), locks });
        self.read_bare_tables(&query.body);
        Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.scopes.pop();
        for (_, awaited) in self.scopes.last_mut().into_iter().flat_map(|scope| &mut scope.names) {
            awaited.take_if(|awaited| ptr::eq(*awaited, query));
        }
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        self.is_other |= select.into.is_some();
        Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        let builtin = |name: &str| Name(vec![name.to_owned()]);
        match factor {
            _ if self.targets.contains(&ptr::from_ref(factor)) => {}
            TableFactor::Table { name, alias, args: None, .. } => {
                self.read(name.into(), name_of(alias));
            }
            TableFactor::Table { name, alias, .. } | TableFactor::Function { name, alias, .. } => {
                self.call(name.into(), alias);
            }
            TableFactor::UNNEST { alias, .. } => self.call(builtin("unnest"), alias),
            TableFactor::XmlTable { alias, .. } => self.call(builtin("xmltable"), alias),
            TableFactor::JsonTable { alias, .. } => self.call(builtin("json_table"), alias),
            TableFactor::Derived { subquery, alias, .. } => {
                if self.is_locked(name_of(alias).as_ref()) {
                    self.inherited.push((ptr::from_ref(&**subquery), None));
                }
                self.fields.name_other(name_of(alias));
            }
            TableFactor::NestedJoin { alias, .. } => self.fields.name_other(name_of(alias)),
            _ => self.is_other = true,
        }
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if self.seeks_a_column {
            return stop_at_a_column(expr);
        }
        self.fields.visit(expr);
        if let Expr::Function(function) = expr {
            self.found.functions.insert((&function.name).into());
        }
        Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::Access;

    fn found(sql: &str) -> String {
        let Access { tables, functions, statements } = Access::of(sql);
        let uses = tables
            .iter()
            .flat_map(|(name, verbs)| verbs.iter().map(move |verb| format!("{verb} {name}")));
        let all = uses.chain(functions.iter().map(|name| format!("{name}()")));
        all.chain(statements.iter().map(|_| "other".to_owned())).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn tables_and_verbs_are_those_that_postgresql_checks() {
        for (sql, expected) in [
            ("select * from A.B join \"A\".c on true -- from d", "SELECT \"A\".c, SELECT a.b"),
            ("SELECT 'DELETE FROM t', (SELECT max(n) FROM u)", "SELECT u, max()"),
            ("WITH t AS (SELECT 1) SELECT * FROM t", ""),
            ("WITH t AS (SELECT * FROM t) SELECT * FROM t", "SELECT t"),
            ("WITH a AS (SELECT * FROM b), b AS (SELECT * FROM a) SELECT 1", "SELECT b"),
            ("SELECT * FROM (WITH t AS (SELECT 1) SELECT * FROM t) x, t", "SELECT t"),
            ("WITH RECURSIVE t AS (SELECT 1 UNION SELECT * FROM t) SELECT * FROM t", ""),
            ("WITH t AS (SELECT 1) DELETE FROM t", "DELETE t"),
            ("WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", "SELECT t, DELETE t"),
            ("SELECT 1 UNION TABLE s.t", "SELECT s.t"),
            ("SELECT * FROM ONLY t", "SELECT t"),
            ("SELECT * FROM t FOR UPDATE", "SELECT t, UPDATE t"),
            ("SELECT * FROM f(1), LATERAL g(2)", "f(), g()"),
            ("SELECT * FROM a JOIN b ON true FOR UPDATE OF a", "SELECT a, UPDATE a, SELECT b"),
            ("SELECT * FROM s.a b, b a FOR SHARE OF b", "SELECT b, SELECT s.a, UPDATE s.a"),
            (
                "SELECT * FROM (SELECT * FROM a) x, b FOR UPDATE OF x",
                "SELECT a, UPDATE a, SELECT b",
            ),
            ("(SELECT * FROM a, b) FOR UPDATE OF b", "SELECT a, SELECT b, UPDATE b"),
            (
                "SELECT * FROM a WHERE n IN (SELECT n FROM b) FOR UPDATE",
                "SELECT a, UPDATE a, SELECT b",
            ),
            ("UPDATE t SET n = 1", "UPDATE t"),
            ("UPDATE t SET n = DEFAULT RETURNING 1", "UPDATE t"),
            ("UPDATE t SET n = \"default\"", "SELECT t, UPDATE t"),
            ("UPDATE t SET n = f(t.*)", "SELECT t, UPDATE t, f()"),
            ("INSERT INTO t VALUES (DEFAULT) RETURNING 1", "INSERT t"),
            ("INSERT INTO t VALUES (1) RETURNING n", "SELECT t, INSERT t"),
            ("UPDATE t SET n = u.n FROM u", "SELECT t, UPDATE t, SELECT u"),
            ("INSERT INTO t SELECT * FROM u", "INSERT t, SELECT u"),
            (
                "INSERT INTO t VALUES (1) ON CONFLICT (n) DO UPDATE SET n = 2",
                "SELECT t, INSERT t, UPDATE t",
            ),
            (
                "MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE",
                "SELECT t, DELETE t, SELECT u",
            ),
            ("EXPLAIN ANALYZE DELETE FROM t", "DELETE t"),
            ("SELECT 1; TRUNCATE \"user\"", "TRUNCATE \"user\""),
            ("SELECT 1 --\r; DELETE FROM t", "DELETE t"),
        ] {
            assert_eq!(found(sql), expected, "{sql}");
        }
    }

    #[test]
    fn a_field_of_anything_but_a_table_counts_as_a_function() {
        for (sql, expected) in [
            ("SELECT ('x'::text).pg_read_file", "pg_read_file()"),
            ("SELECT (0.1::float8).PG_SLEEP.g", "g(), pg_sleep()"),
            ("SELECT x.f FROM unnest(ARRAY['x']) x", "f(), unnest()"),
            ("SELECT x.f[1] FROM g() x", "f(), g()"),
            ("SELECT (t.a).f, t.b[1].g, c[1].h FROM t", "SELECT t, f(), g(), h()"),
            ("SELECT x.f FROM (VALUES ('x')) x", "f()"),
            ("WITH t AS (SELECT 1) SELECT t.f FROM t", "f()"),
            ("SELECT (SELECT t.f FROM g() t) FROM t", "SELECT t, f(), g()"),
            ("SELECT (SELECT btrim.f FROM trim('x')) FROM t btrim", "SELECT t, f(), trim()"),
            ("SELECT 1 FROM t; SELECT t.f", "SELECT t, f()"),
            ("SELECT x.a, u.b[1], s.u.c, x.* FROM t x, s.u", "SELECT s.u, SELECT t"),
            ("DELETE FROM t x WHERE x.a", "SELECT t, DELETE t"),
            (
                "INSERT INTO t AS x VALUES (1) ON CONFLICT (n) DO UPDATE SET n = x.n + excluded.n",
                "SELECT t, INSERT t, UPDATE t",
            ),
        ] {
            assert_eq!(found(sql), expected, "{sql}");
        }
    }

    #[test]
    fn whatever_is_not_understood_stays_a_statement_of_its_own() {
        for sql in [
            "DROP TABLE t",
            "SET ROLE admin",
            "SELECT 1 INTO t",
            "not sql",
            r#"SELECT U&"\0078".f FROM g() x, t "\0078""#,
            &format!("SELECT (SELECT {0}a.f FROM g() {0}b) FROM t {0}a", "x".repeat(63)),
            "SELECT date\u{a0}$$; DELETE FROM t; --$$",
            "SELECT 1 END; DELETE FROM t",
            "SELECT 1 #--'\n 1; DELETE FROM t; --'",
            "SELECT 1 @--'\n 1; DELETE FROM t; --'",
            "SELECT 1 </*'*/ 1; DELETE FROM t; --'",
            "SELECT E'a'\n'\\''; DELETE FROM t; --'",
            &format!("SELECT 1{}", " + 1".repeat(100_000)),
        ] {
            let found = found(sql);
            assert!(found == "other" || found == "DELETE t", "{sql:.60}: {found}");
        }
    }
}
