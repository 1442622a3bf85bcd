//! Calls in which an attribute that a clause reads is missing or mistyped. A policy engine passes
//! over a rule that it cannot evaluate, and so may allow them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::rule::{Clause, Point};

/// What takes a value's place; `None` leaves the key out.
type Replacement = fn(Value) -> Option<Value>;

const REPLACEMENTS: [Replacement; 4] =
    [|_| None, |_| Some(Value::Null), |it| Some(it.to_string().into()), |it| Some(json!([it]))];

/// One way to spoil one argument, or one key of the principal.
pub struct Spoiling<'a> {
    is_of_principal: bool,
    key: &'a str,
    replacement: Replacement,
}

impl Clause {
    /// Always in the same order.
    pub fn spoilings(&self) -> Vec<Spoiling<'_>> {
        let of_args = self.expr.keys_of("args").map(|key| (false, key));
        let keys = of_args.chain(self.expr.keys_of("principal").map(|key| (true, key)));
        let of_key = |(is_of_principal, key)| {
            REPLACEMENTS.map(|replacement| Spoiling { is_of_principal, key, replacement })
        };
        BTreeSet::from_iter(keys).into_iter().flat_map(of_key).collect()
    }
}

impl Spoiling<'_> {
    /// `None` if the call lacks the key, or the key is the principal's and that must stay as it is.
    pub fn apply(&self, point: &Point, keeps_principal: bool) -> Option<Point> {
        let mut spoilt = point.clone();
        let keys = match self.is_of_principal {
            true if keeps_principal => return None,
            true => spoilt.principal.as_object_mut()?,
            false => spoilt.args.as_object_mut()?,
        };
        let new = (self.replacement)(keys.remove(self.key)?);
        keys.extend(new.map(|new| (self.key.to_owned(), new)));
        Some(spoilt)
    }
}
