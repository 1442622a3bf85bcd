//! CEL over JSON: compiling with every name checked, and evaluating with errors in plain words.
//!
//! The `cel` crate does the parsing and evaluation. This module closes the gaps through which a
//! slip would become a silent `false`.

mod check;
mod conditions;
mod depth;
mod functions;
mod macros;
mod optional;
mod query;
pub mod re2;
mod rewrite;
mod running;
mod scope;
mod text_match;
pub mod tree;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use cel::common::types::CelBool;
use cel::common::value::Val;
use cel::parser::PrattParser;
use cel::{ExecutionError, IdedExpr};
use foldhash::HashMap;
use serde::de::{self, Deserialize, Deserializer};
use serde_json::Value;

pub use self::depth::check_tree as check_depth;
pub use self::running::{Running, Varying};
pub use self::scope::{GrowingList, Scope};
use crate::base::schema::schema_of;
use crate::base::{Result, lock, text};

const MAX_NESTING: u16 = 32;
const MAX_NODES: usize = 2000;

/// What an expression may name, and how it treats bad data.
#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    pub names: &'static [&'static str],
    /// An error is never absorbed by `||`, `&&`, `all` or `exists`, and values of different
    /// types cannot be compared: for decisions that must fail closed.
    pub strict: bool,
}

#[derive(Debug)]
pub struct Expr {
    source: String,
    program: IdedExpr,
    names: Vec<String>,
    /// Its constants and keys, which every trial asks about.
    words: OnceLock<Vec<String>>,
}

/// Why an expression gave no value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// A name that the scope was not given.
    Unbound(String),
    /// A key that a map does not have.
    Missing(String),
    Other(String),
}

/// The syntax tree of `source`, with no name checked yet.
pub fn parse(source: &str) -> Result<IdedExpr> {
    depth::check_source(source)?;
    let parser = PrattParser::new()
        .enable_optional_syntax(true)
        .max_recursion_depth(MAX_NESTING)
        .max_expression_node_count(MAX_NODES);
    let mut tree = parser.parse(source).map_err(|errors| {
        let Some(error) = errors.errors.first() else { return diagnostic!("invalid CEL") };
        let cause = text::lower_first(error.msg.trim_start_matches("Syntax error: "));
        let (line, column) = error.pos;
        let line = if line > 1 { format!("line {line}, ") } else { String::new() };
        let at = if column > 0 { format!(" at {line}character {column}") } else { String::new() };
        diagnostic!("invalid CEL{at}: {cause}")
    })?;
    depth::check_tree(&tree)?;
    macros::expand(&mut tree)?;
    Ok(tree)
}

impl Expr {
    pub fn compile(source: &str, dialect: Dialect) -> Result<Self> {
        Self::from_tree(source, parse(source)?, dialect)
    }

    /// Compiles a tree that was parsed from `source`, or cut out of one that was.
    pub fn from_tree(source: &str, mut tree: IdedExpr, dialect: Dialect) -> Result<Self> {
        let names = check::names(&tree, dialect.names)?.into_iter().collect();
        if dialect.strict {
            optional::make_strict(&mut tree);
        }
        rewrite::apply(&mut tree, dialect.strict);
        Ok(Self { source: source.to_owned(), program: tree, names, words: OnceLock::new() })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether the expression reads the variable.
    pub fn uses(&self, variable: &str) -> bool {
        self.names.iter().any(|name| name == variable)
    }

    pub fn is_constant(&self) -> bool {
        self.names.is_empty()
    }

    pub fn holds(&self, scope: &Scope<'_>) -> Result<bool, Failure> {
        self.evaluate(scope, |value| match value.downcast_ref::<CelBool>() {
            Some(boolean) => Ok(*boolean.inner()),
            None => Err(format!("the result is {}, not true or false", scope::kind(value))),
        })
    }

    pub fn value(&self, scope: &Scope<'_>) -> Result<Value, Failure> {
        self.evaluate(scope, scope::to_json)
    }

    fn evaluate<T>(
        &self,
        scope: &Scope<'_>,
        read: impl FnOnce(&dyn Val) -> Result<T, String>,
    ) -> Result<T, Failure> {
        let mut context = functions::ROOT.new_inner_scope();
        context.set_variable_resolver(scope);
        let value = cel::Value::resolve_val(&self.program, &context)?;
        read(value.as_ref()).map_err(Failure::Other)
    }
}

impl From<ExecutionError> for Failure {
    /// Names keys and types, never values: a denial's text goes back to the model.
    fn from(error: ExecutionError) -> Self {
        use ExecutionError as E;
        Self::Other(match error {
            E::UndeclaredReference(name) => return Self::Unbound(name.to_string()),
            E::NoSuchKey(key) => return Self::Missing(text::clip(&key, 60).into_owned()),
            E::NoSuchOverload(call) => {
                let types = call.argument_types().join(" and ").replace("google.protobuf.", "");
                let types = types.replace("null_type", "null").to_lowercase();
                match call.function().trim_start_matches('@').replace('_', "").as_str() {
                    "[]" if types == "string and int" => {
                        "cannot look inside string; use `substring`".into()
                    }
                    "." | "[]" => {
                        format!("cannot look inside {}", types.split(' ').next().unwrap_or(""))
                    }
                    function => format!("`{function}` does not apply to {types}"),
                }
            }
            E::UnsupportedBinaryOperator(operator, left, right) => {
                format!("cannot {operator} {} and {}", left.type_of(), right.type_of())
            }
            E::ValuesNotComparable(left, right) => {
                format!("cannot compare {} with {}", left.type_of(), right.type_of())
            }
            E::UnexpectedType { got, want } => format!("found {got} where {want} is needed"),
            E::FunctionError { function, message } if function.is_empty() => message,
            E::FunctionError { function, .. } => {
                format!("`{function}` was given a value that it cannot use")
            }
            E::DivisionByZero(_) | E::RemainderByZero(_) => "division by zero".into(),
            E::Overflow(..) => "a number is out of range".into(),
            E::IndexOutOfBounds(_) => "an index is outside its list".into(),
            E::DuplicateKey(_) => "a map repeats a key".into(),
            _ => "a value has the wrong type".into(),
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unbound(name) => write!(f, "`{name}` is not available"),
            Self::Missing(key) => write!(f, "`{key}` is missing"),
            Self::Other(cause) => f.write_str(cause),
        }
    }
}

/// A place where users write CEL, as a type, so that a setting can declare its dialect.
pub trait ExprKind {
    const DIALECT: Dialect;
}

/// An expression that is compiled as it is read, so that a mistake points at its line.
#[derive(Debug)]
pub struct Cel<U>(Arc<Expr>, PhantomData<fn() -> U>);

impl<U> Clone for Cel<U> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<U> Deref for Cel<U> {
    type Target = Expr;

    fn deref(&self) -> &Expr {
        &self.0
    }
}

impl<U> serde::Serialize for Cel<U> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.source)
    }
}

impl<'de, U: ExprKind + 'static> Deserialize<'de> for Cel<U> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Many cases share a few goals, so those that were compiled lately are kept.
        const CACHE_SIZE: usize = 1024;
        type Key = (std::any::TypeId, String);
        static COMPILED: LazyLock<Mutex<HashMap<Key, Arc<Expr>>>> = LazyLock::new(Mutex::default);

        let key = (std::any::TypeId::of::<U>(), String::deserialize(deserializer)?);
        if let Some(expr) = lock(&COMPILED).get(&key) {
            return Ok(Self(expr.clone(), PhantomData));
        }
        let expr = Arc::new(Expr::compile(&key.1, U::DIALECT).map_err(de::Error::custom)?);
        let mut compiled = lock(&COMPILED);
        if compiled.len() == CACHE_SIZE {
            compiled.clear();
        }
        compiled.insert(key, expr.clone());
        Ok(Self(expr, PhantomData))
    }
}

schema_of!(Cel<U>, {"description": "An expression in CEL.", "type": "string"});

#[cfg(test)]
mod tests;
