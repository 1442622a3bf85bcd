//! Evaluates a condition again and again while some lists grow, without reading them whole each time.
//!
//! In `total(executed.map(c, c.args.amount)) <= state.cap`, the total is a *fold*: its value for a
//! longer list follows from its value so far and the new item. The rest is evaluated as usual.

use serde_json::Value;

use super::tree::{self, Node, Tree, operators as op};
use super::{Expr, Failure, Scope};

pub struct Running<'a> {
    whole: &'a Expr,
    /// The condition with a name in the place of each fold; `None` once a fold has met an error.
    rest: Option<Expr>,
    folds: Vec<Fold>,
}

struct Fold {
    name: String,
    list: String,
    /// Gives the value for a list of one item.
    part: Expr,
    /// Gives the new value from `before` and `part`.
    join: Expr,
    value: Value,
}

/// The variables that do not stay the same from one evaluation to the next.
#[derive(Clone, Copy)]
pub struct Varying<'a> {
    /// Lists that start empty, and only gain items at their end.
    pub growing: &'a [&'a str],
    pub others: &'a [&'a str],
}

fn expr_of(program: Tree) -> Expr {
    Expr { source: String::new(), program, names: Vec::new(), words: Default::default() }
}

impl<'a> Running<'a> {
    pub fn new(whole: &'a Expr, varying: Varying<'_>) -> Self {
        let (mut rest, mut folds) = (whole.program.clone(), Vec::new());
        varying.cut_out_folds(&mut rest, &mut folds);
        Self { whole, rest: Some(expr_of(rest)), folds }
    }

    /// `constants` has the variables that stay the same.
    pub fn push(&mut self, list: &str, item: &Value, constants: &Scope<'_>) {
        let only = Value::Array(vec![item.clone()]);
        let scope = constants.inner().with(list, &only);
        for fold in self.folds.iter_mut().filter(|fold| fold.list == list) {
            let joined = fold.part.value(&scope).and_then(|part| {
                fold.join.value(&Scope::default().with("before", &fold.value).with("part", &part))
            });
            match joined {
                Ok(value) => fold.value = value,
                // Whether a later item makes up for the error is for the whole condition to say.
                Err(_) => self.rest = None,
            }
        }
    }

    /// `scope` has every variable as it is now, the lists too.
    pub fn holds(&self, scope: &Scope<'_>) -> Result<bool, Failure> {
        let Some(rest) = &self.rest else { return self.whole.holds(scope) };
        let folds = self.folds.iter();
        rest.holds(&folds.fold(scope.inner(), |scope, fold| scope.with(&fold.name, &fold.value)))
    }
}

impl Varying<'_> {
    fn cut_out_folds(self, tree: &mut Tree, folds: &mut Vec<Fold>) {
        if let Some((list, join, value)) = self.as_fold(tree) {
            let (name, list) = (format!("@fold{}", folds.len()), list.to_owned());
            let part = expr_of(std::mem::replace(tree, tree::name(&name)));
            let join = expr_of(tree::call(join, vec![tree::name("before"), tree::name("part")]));
            return folds.push(Fold { name, list, part, join, value });
        }
        // Inside a loop, a part may depend on the loop's variable.
        let reach = if matches!(tree.expr, Node::Comprehension(_)) { 1 } else { usize::MAX };
        let children = tree::children_mut(tree).into_iter().take(reach);
        children.for_each(|child| self.cut_out_folds(child, folds));
    }

    /// The list that it folds, the function that joins two values, and its value for no items.
    fn as_fold(self, tree: &Tree) -> Option<(&str, &'static str, Value)> {
        match &tree.expr {
            Node::Call(call) if ["size", "total"].contains(&&*call.func_name) => {
                let [items] = tree::children(tree)[..] else { return None };
                Some((self.source_of(items)?, "@_+_", 0.into()))
            }
            Node::Comprehension(fold) if self.is_constant(&fold.loop_step) => {
                let Node::Call(step) = &fold.loop_step.expr else { return None };
                let join = [op::LOGICAL_AND, op::LOGICAL_OR]
                    .into_iter()
                    .find(|it| step.func_name == *it)?;
                Some((self.source_of(&fold.iter_range)?, join, (join == op::LOGICAL_AND).into()))
            }
            _ => None,
        }
    }

    /// The growing list from which `items` come, by nothing but `map` and `filter`.
    fn source_of(self, items: &Tree) -> Option<&str> {
        match &items.expr {
            Node::Ident(name) => Some(name.as_str()).filter(|name| self.growing.contains(name)),
            Node::Call(call) if call.func_name == "@ordered" => self.source_of(call.args.first()?),
            Node::Comprehension(fold) if matches!(fold.accu_init.expr, Node::List(_)) => {
                self.source_of(&fold.iter_range).filter(|_| self.is_constant(&fold.loop_step))
            }
            _ => None,
        }
    }

    fn is_constant(self, tree: &Tree) -> bool {
        let varies = |name| self.growing.contains(&name) || self.others.contains(&name);
        !tree::as_name(tree).is_some_and(varies)
            && tree::children(tree).into_iter().all(|child| self.is_constant(child))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::expr::{Dialect, GrowingList};

    const VARYING: Varying<'_> = Varying { growing: &["calls"], others: &["state"] };

    #[test]
    fn each_answer_is_that_of_the_whole_condition() {
        let items =
            [json!({"n": 1}), json!({"n": 2.5}), json!({"n": 0}), json!({}), json!({"n": 9})];
        for (source, folds) in [
            ("calls.all(c, c.n < cap)", 1),
            ("!calls.exists(c, c.n == 9) && size(calls) < 9", 2),
            ("total(calls.filter(c, has(c.n)).map(c, c.n)) == 3.5", 1),
            ("calls.map(c, c.n).all(n, n < cap)", 1),
            ("calls.filter(c, c.?n.orValue(0) > 0).size() == state", 1),
            ("calls.exists_one(c, c.?n.orValue(0) > 1)", 0),
            ("calls.all(c, c.?n.orValue(0) <= state)", 0),
            ("[1, 9].all(n, calls.exists(c, c.?n.orValue(0) == n))", 0),
            ("calls[size(calls) - 1].n > 0", 1),
        ] {
            let dialect = Dialect { names: &["calls", "state", "cap"], strict: false };
            let expr = Expr::compile(source, dialect).unwrap();
            let (mut running, mut list) = (Running::new(&expr, VARYING), GrowingList::default());
            assert_eq!(running.folds.len(), folds, "{source}");
            let constants = Scope::default().with_number("cap", 3);
            for (made, item) in (1..).zip(&items) {
                running.push("calls", item, &constants);
                list.push(item);
                let (so_far, now) =
                    (json!(items[..made]), constants.inner().with_number("state", made as i64));
                let expected = expr.holds(&now.inner().with("calls", &so_far));
                assert_eq!(
                    running.holds(&now.inner().with_list("calls", &list)),
                    expected,
                    "{source}"
                );
            }
        }
    }
}
