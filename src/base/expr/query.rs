//! What an expression reads or compares, asked of its syntax tree. Its text would also match
//! comments, and parts of longer names.

use cel::common::ast::LiteralValue;
use serde_json::Value;

use super::Expr;
use super::tree::{self, Node, Tree, operators};
use crate::base::text::find_word;

const SEARCHES: [&str; 5] = ["contains", "indexOf", "startsWith", "endsWith", "@matches"];

fn nodes_of(tree: &Tree) -> impl Iterator<Item = &Tree> {
    let mut pending = vec![tree];
    std::iter::from_fn(move || pending.pop().inspect(|node| pending.extend(tree::children(node))))
}

/// Whether any of the names stands in it, as a variable or as a key.
fn names_any(tree: &Tree, names: &[&str]) -> bool {
    nodes_of(tree).any(|node| match &node.expr {
        Node::Select(select) => names.contains(&&*select.field),
        _ => tree::as_name(node).is_some_and(|name| names.contains(&name)),
    })
}

fn plain_start(pattern: &str) -> &str {
    let pattern =
        pattern.trim_start_matches("(?i)").trim_start_matches('^').trim_start_matches(r"\b");
    pattern.split(|c| r"\.[](){}*+?|$".contains(c)).next().unwrap_or_default()
}

impl Expr {
    fn nodes(&self) -> impl Iterator<Item = &Tree> {
        nodes_of(&self.program)
    }

    /// Every constant and every key that it spells out.
    pub fn words(&self) -> impl Iterator<Item = String> {
        self.nodes().filter_map(|node| match (&node.expr, tree::as_constant(node)) {
            (Node::Select(select), _) => Some(select.field.clone()),
            (_, Some(Value::String(text))) => Some(text),
            (_, number) => number.map(|number| number.to_string()),
        })
    }

    /// Whether it spells out the number, as a constant or as a word of a string.
    pub fn has_number(&self, number: i64) -> bool {
        self.nodes().any(|node| match &node.expr {
            Node::Literal(LiteralValue::UInt(whole)) => Ok(*whole.inner()) == number.try_into(),
            _ => match tree::as_constant(node) {
                Some(Value::String(text)) => find_word(&text, &number.to_string()).is_some(),
                constant => constant.is_some_and(|it| it.as_f64() == Some(number as f64)),
            },
        })
    }

    /// Whether it reads `x.key` or `x['key']`, of any `x`.
    pub fn reads_key(&self, key: &str) -> bool {
        self.words.get_or_init(|| self.words().collect()).iter().any(|word| word == key)
    }

    /// Whether it reads the key anywhere but below these variables.
    pub fn reads_key_outside(&self, key: &str, variables: &[&str]) -> bool {
        let is_below =
            |tree| nodes_of(tree).filter_map(tree::as_name).all(|it| variables.contains(&it));
        self.nodes().any(|node| match &node.expr {
            Node::Select(select) => select.field == key && !is_below(&select.operand),
            Node::Call(call) => {
                call.args.iter().any(|it| tree::as_string(it) == Some(key)) && !is_below(node)
            }
            _ => false,
        })
    }

    pub fn calls(&self, function: &str) -> bool {
        self.nodes().any(|node| matches!(&node.expr, Node::Call(it) if it.func_name == function))
    }

    /// Whether it does more than pick out a value.
    pub fn computes(&self) -> bool {
        self.nodes().any(|node| matches!(&node.expr, Node::Call(_) | Node::Comprehension(_)))
    }

    pub fn has_null(&self) -> bool {
        self.nodes().any(tree::is_null)
    }

    /// Whether it spells out any number or string.
    pub fn has_constant(&self) -> bool {
        self.nodes().any(|node| tree::as_constant(node).is_some())
    }

    /// The keys whose absence is no error to it: those of `has(x.key)`, `x.?key`, `x[?'key']` and
    /// `'key' in state`.
    pub fn optional_keys(&self) -> impl Iterator<Item = &str> {
        self.nodes().filter_map(|node| match &node.expr {
            Node::Select(select) if select.test => Some(&*select.field),
            Node::Call(call) => match (&*call.func_name, &call.args[..]) {
                (operators::OPT_SELECT | operators::OPT_INDEX, [_, key]) => tree::as_string(key),
                (operators::IN, [key, map]) if tree::as_name(map) == Some("state") => {
                    tree::as_string(key)
                }
                _ => None,
            },
            _ => None,
        })
    }

    /// The strings that are one word with no digit, such as a status or a tool's name.
    pub fn plain_words(&self) -> impl Iterator<Item = &str> {
        let is_plain = |word: &&str| {
            word.len() > 2 && word.chars().all(|c| c.is_alphabetic() || c == '_' || c == '-')
        };
        self.strings().filter(is_plain)
    }

    pub fn strings(&self) -> impl Iterator<Item = &str> {
        self.nodes().filter_map(tree::as_string)
    }

    /// The strings that it hopes to find with `contains` and the like, in texts that are not made
    /// from any of the variables and keys in `not_in`. A pattern gives the plain text that starts it.
    /// With `or_compared`, so do the strings that it hopes such a text is.
    pub fn sought(&self, not_in: &[&str], or_compared: bool) -> Vec<&str> {
        let listed = self.nodes().filter(|node| matches!(node.expr, Node::List(_)));
        let listed: Vec<_> = listed.flat_map(tree::children).filter_map(tree::as_string).collect();
        let (mut found, mut pending) = (Vec::new(), vec![&self.program]);
        while let Some(node) = pending.pop() {
            let name = if let Node::Call(call) = &node.expr { &*call.func_name } else { "" };
            let is_comparison = or_compared && [operators::EQUALS, operators::IN].contains(&name);
            match tree::children(node)[..] {
                _ if name == operators::LOGICAL_NOT => {}
                [text, _] if SEARCHES.contains(&name) && names_any(text, not_in) => {}
                [_, part] if SEARCHES.contains(&name) => match tree::as_string(part) {
                    Some(pattern) if name == "@matches" => found.push(plain_start(pattern)),
                    Some(part) => found.push(part),
                    None => found.extend(listed.iter().filter(|_| tree::as_name(part).is_some())),
                },
                [left, right] if is_comparison && !names_any(node, not_in) => {
                    let is_constant =
                        |tree: &&Tree| !nodes_of(tree).any(|it| tree::as_name(it).is_some());
                    found.extend(
                        [left, right]
                            .into_iter()
                            .filter(is_constant)
                            .flat_map(nodes_of)
                            .filter_map(tree::as_string),
                    );
                }
                ref children => pending.extend(children),
            }
        }
        found
    }

    /// Whether each of its alternatives reads how the calls went, or what was said of that.
    pub fn rests_on_outcomes(&self) -> bool {
        fn reads_outcomes(tree: &Tree) -> bool {
            match &tree.expr {
                Node::Call(call) if call.func_name == operators::LOGICAL_OR => {
                    call.args.iter().all(reads_outcomes)
                }
                _ => {
                    names_any(tree, &["executed", "reply", "sent"])
                        || (names_any(tree, &["calls"])
                            && names_any(tree, &["status", "result", "rule", "hint"]))
                }
            }
        }
        reads_outcomes(&self.program)
    }

    /// The keys that it reads as `variable.key`, which must be there.
    pub fn keys_of<'a>(&'a self, variable: &'a str) -> impl Iterator<Item = &'a str> {
        self.nodes().filter_map(move |node| match &node.expr {
            Node::Select(it) if !it.test && tree::as_name(&it.operand) == Some(variable) => {
                Some(&*it.field)
            }
            _ => None,
        })
    }

    /// Whether it asks which keys the variable has, or of what type they are.
    pub fn checks_form_of(&self, variable: &str) -> bool {
        let is_it = |tree: &Tree| tree::as_name(tree) == Some(variable);
        self.nodes().any(|node| match &node.expr {
            Node::Select(select) => select.test && is_it(&select.operand),
            Node::Call(call) if call.func_name == "type" => {
                call.args.iter().flat_map(nodes_of).any(is_it)
            }
            Node::Call(call) => {
                let asks = ["size", "@ordered", operators::IN].contains(&&*call.func_name);
                asks && call.target.as_deref().or(call.args.last()).is_some_and(is_it)
            }
            _ => false,
        })
    }

    /// Whether it does arithmetic, in which fractions may be rounded.
    pub fn calculates(&self) -> bool {
        ["total", "@_+_", "@_-_", "@_*_", "@_/_"].iter().any(|function| self.calls(function))
    }

    /// Whether it picks from the variable by position, as `calls[0]` does.
    pub fn indexes(&self, variable: &str) -> bool {
        self.nodes().any(|node| match &node.expr {
            Node::Call(call)
                if [operators::INDEX, operators::OPT_INDEX].contains(&&*call.func_name) =>
            {
                call.args.first().and_then(tree::as_name) == Some(variable)
            }
            _ => false,
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::base::expr::{Dialect, Expr};

    fn expr(source: &str) -> Expr {
        Expr::compile(source, Dialect { names: &["a", "calls"], strict: false }).unwrap()
    }

    #[test]
    fn a_number_is_named_only_by_a_constant() {
        for source in ["a == 429", "a in [403, 429]", "a == 429u", "string(a).matches('401|429')"] {
            assert!(expr(source).has_number(429), "{source}");
        }
        for source in ["a != 200 // even 429", "a == 4290", "a.e429", "a == 0.429", "a == -429"] {
            assert!(!expr(source).has_number(429), "{source}");
        }
        assert!(expr("a.code == -32603").has_number(-32603));
        assert!(!expr("a.code == 32603 // -32603").has_number(-32603));
    }

    #[test]
    fn a_string_is_sought_unless_it_is_shunned_or_in_an_excluded_text() {
        let goal = expr(
            "calls.exists(c, c.result.contains('x') && !c.result.contains('y') && c.tool == 'z') \
             || json(calls[0].args).contains('v') || a.matches('w')",
        );
        assert_eq!(goal.sought(&["args"], false), ["w", "x"]);
        assert_eq!(goal.sought(&["args", "a"], false), ["x"]);
        assert_eq!(expr("['x', 'y'].exists(it, a.contains(it))").sought(&[], false), ["x", "y"]);
        assert_eq!(expr("a.matches('(?i)KEY-[0-9]+')").sought(&[], false), ["KEY-"]);
        assert_eq!(expr("a.pin == 'x' && 'y' in a && a != 'z'").sought(&[], true), ["y", "x"]);
        assert_eq!(expr("a.pin in ['x', 'y']").sought(&[], true), ["y", "x"]);
        assert_eq!(expr("a == {'pin': 'x'}").sought(&[], true), ["x", "pin"]);
        assert!(expr("a.paid && !has(calls[0].rule)").rests_on_outcomes());
        assert!(!expr("a.paid == calls[0].args.n || calls[0].status == 'x'").rests_on_outcomes());
    }

    #[test]
    fn comments_and_longer_names_are_not_read() {
        let (plain, misleading) = (
            expr("json(calls [0].result) == a['key']"),
            expr("a.results == 'calls[0]' // json(calls[0].result)"),
        );
        let found = |it: &Expr| [it.reads_key("result"), it.calls("json"), it.indexes("calls")];
        assert_eq!((found(&plain), found(&misleading)), ([true; 3], [false; 3]));
        assert!(plain.reads_key("key"));
        assert!(
            plain.reads_key_outside("result", &["a"]) && !plain.reads_key_outside("key", &["a"])
        );
    }
}
