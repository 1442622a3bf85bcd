//! Calls in which an attribute that a clause reads is missing or mistyped. A policy engine passes
//! over a rule that it cannot evaluate, and so may allow them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::rule::{Clause, Point};
use super::values::{Field, Values};
use crate::base::expr::Expr;
use crate::base::json::{fields_of, items};

/// What takes a value's place; `None` leaves the key out.
type Replacement = fn(Value) -> Option<Value>;

const REPLACEMENTS: [Replacement; 4] =
    [|_| None, |_| Some(Value::Null), |it| Some(it.to_string().into()), |it| Some(json!([it]))];

/// An argument or a key of the principal, at any depth. In a list, it is that key of every item.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attribute {
    is_of_principal: bool,
    path: Vec<String>,
}

impl Attribute {
    /// Those that the rule declares, and whose keys the expression spells out.
    pub fn read_by(expr: &Expr, fields: &[Field], principals: &[Value]) -> Vec<Self> {
        let mut all = BTreeSet::new();
        for Field { path, values, .. } in fields {
            let start = |end| Self { is_of_principal: false, path: path[..end].to_vec() };
            all.extend((1..=path.len()).map(start));
            if let Values::List(values) = values {
                values.iter().for_each(|value| start(path.len()).add_inner(value, &mut all));
            }
        }
        let whole = Self { is_of_principal: true, path: Vec::new() };
        principals.iter().for_each(|principal| whole.add_inner(principal, &mut all));
        let is_read = |it: &Self| {
            expr.uses(if it.is_of_principal { "principal" } else { "args" })
                && it.path.iter().all(|key| expr.reads_key(key))
        };
        all.into_iter().filter(is_read).collect()
    }

    fn add_inner(&self, value: &Value, all: &mut BTreeSet<Self>) {
        for (key, value) in items(value).flat_map(fields_of) {
            let mut inner = self.clone();
            inner.path.push(key.into());
            inner.add_inner(value, all);
            all.insert(inner);
        }
    }

    /// Whether it is missing, null or a list.
    pub fn is_spoilt_in(&self, args: &Value, principal: &Value) -> bool {
        let whole = if self.is_of_principal { principal } else { args };
        let value = self.path.iter().fold(whole, |value, key| &value[key]);
        value.is_null() || value.is_array()
    }
}

impl Clause {
    /// How many ways there are to spoil one of its attributes.
    pub fn spoilings(&self) -> usize {
        self.attributes.len() * REPLACEMENTS.len()
    }

    /// The call, spoilt in one of those ways. `None` if it lacks that attribute, or the attribute is
    /// the principal's and that must stay as it is.
    pub fn spoil(&self, point: &Point, way: usize, keeps_principal: bool) -> Option<Point> {
        let Attribute { is_of_principal, path } = &self.attributes[way / REPLACEMENTS.len()];
        let mut spoilt = point.clone();
        let whole = match is_of_principal {
            true if keeps_principal => return None,
            true => &mut spoilt.principal,
            false => &mut spoilt.args,
        };
        replace(whole, path, REPLACEMENTS[way % REPLACEMENTS.len()]);
        (spoilt != *point).then_some(spoilt)
    }
}

fn replace(value: &mut Value, path: &[String], replacement: Replacement) {
    match (value, path) {
        (Value::Array(items), _) => items.iter_mut().for_each(|it| replace(it, path, replacement)),
        (Value::Object(keys), [key]) => {
            let new = keys.remove(key).and_then(replacement);
            keys.extend(new.map(|new| (key.clone(), new)));
        }
        (Value::Object(keys), [key, rest @ ..]) => {
            keys.get_mut(key).into_iter().for_each(|inner| replace(inner, rest, replacement));
        }
        _ => {}
    }
}
