//! The conditions within an expression, and the truth by which each makes the whole stricter.

use cel::common::ast::EntryExpr;

use super::tree::{self, Node, Tree, operators};
use super::{Dialect, Expr, parse};
use crate::base::Result;

impl Expr {
    /// Each condition under `&&`, `||` and `!`, with the truth that helps to make the whole false.
    /// That of a `?:` comes with both, and each key of a written map stands for its being looked up.
    pub fn conditions(&self, dialect: Dialect) -> Result<Vec<(Self, bool)>> {
        let (whole, mut found) = (parse(&self.source)?, Vec::new());
        collect(&whole, Some(false), &mut found);
        // It is the whole, perhaps with `!` before it.
        if found.len() == 1 {
            found.clear();
        }
        let compile = |(tree, truth)| Ok((Self::from_tree(&self.source, tree, dialect)?, truth));
        found.into_iter().map(compile).collect()
    }
}

/// `truth` is `None` where the tree gives a value, and no decision.
fn collect(tree: &Tree, truth: Option<bool>, found: &mut Vec<(Tree, bool)>) {
    let name = if let Node::Call(call) = &tree.expr { &*call.func_name } else { "" };
    match (name, &tree::children(tree)[..]) {
        (operators::LOGICAL_AND | operators::LOGICAL_OR, parts) => {
            parts.iter().for_each(|part| collect(part, truth, found));
        }
        (operators::LOGICAL_NOT, [part]) => collect(part, truth.map(|it| !it), found),
        (operators::CONDITIONAL, [test, branches @ ..]) => {
            [true, false].into_iter().for_each(|either| collect(test, Some(either), found));
            branches.iter().for_each(|branch| collect(branch, truth, found));
        }
        (_, parts) => {
            found.extend(truth.map(|truth| (tree.clone(), truth)));
            if let (operators::INDEX | operators::OPT_INDEX, [map, key]) = (name, parts) {
                let is_key =
                    |it: &Tree| tree::call(operators::EQUALS, vec![(*key).clone(), it.clone()]);
                found.extend(keys_of(map).map(|it| (is_key(it), true)));
            }
            // What stands in a loop reads the loop's variables.
            if !matches!(tree.expr, Node::Comprehension(_)) {
                parts.iter().for_each(|part| collect(part, None, found));
            }
        }
    }
}

fn keys_of(map: &Tree) -> impl Iterator<Item = &Tree> {
    let entries = if let Node::Map(map) = &map.expr { &map.entries[..] } else { &[] };
    entries.iter().filter_map(|entry| match &entry.expr {
        EntryExpr::MapEntry(pair) => Some(&pair.key),
        EntryExpr::StructField(_) => None,
    })
}
