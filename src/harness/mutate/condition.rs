//! The ways to move a condition one step toward true, or toward false. It works on the text, so
//! that each mutant reads as its author would have written it.

use std::ops::Range;

use crate::base::text::single_spaced;
use crate::guard::policy::boundary_search;

/// A condition with one change.
pub struct Edit {
    pub source: String,
    /// "`<` → `<=`".
    pub change: String,
    /// Where the change starts in the condition.
    pub at: usize,
    /// Why it can allow nothing new, where that is plain.
    pub equivalent: Option<&'static str>,
}

type Span = Range<usize>;

/// `up` asks for conditions that hold more often; otherwise, less often.
pub fn edits(source: &str, up: bool) -> Vec<Edit> {
    let mut editor = Editor { source, masked: mask(source), edits: Vec::new() };
    editor.visit(0..source.len(), up);
    editor.edits
}

/// The source with its comments blanked and the insides of its strings filled, byte for byte.
fn mask(source: &str) -> String {
    let (mut masked, mut rest) = (String::new(), source);
    while let Some(first) = rest.chars().next() {
        let quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| rest.starts_with(quote));
        let (length, fill) = match quote {
            Some(quote) => {
                let raw = masked.ends_with(['r', 'R']);
                let mut end = quote.len();
                while end < rest.len() && !rest.as_bytes()[end..].starts_with(quote.as_bytes()) {
                    end += if rest.as_bytes()[end] == b'\\' && !raw { 2 } else { 1 };
                }
                ((end + quote.len()).min(rest.len()), '$')
            }
            None if rest.starts_with("//") => (rest.find('\n').unwrap_or(rest.len()), ' '),
            None => (first.len_utf8(), if first.is_ascii() { first } else { '$' }),
        };
        masked.extend(std::iter::repeat_n(fill, length));
        rest = &rest[length..];
    }
    masked
}

struct Editor<'a> {
    source: &'a str,
    masked: String,
    edits: Vec<Edit>,
}

impl Editor<'_> {
    /// Moves a truth toward true, or a quantity up; or, if not `up`, the other way.
    fn visit(&mut self, span: Span, up: bool) {
        let span = self.trim(span);
        let parts = |this: &Self, operators: &[&str]| {
            Some(this.split(span.clone(), operators)).filter(|parts| parts.len() > 1)
        };
        if let Some(branches) = parts(self, &["?", ":"]) {
            // With a second conditional among them, a part may be a test and not a branch.
            if let [_, then, otherwise] = &branches[..] {
                [then, otherwise].into_iter().for_each(|branch| self.visit(branch.clone(), up));
            }
        } else if let Some(options) = parts(self, &["||"]) {
            self.clauses(&options, up, !up);
        } else if let Some(clauses) = parts(self, &["&&"]) {
            self.clauses(&clauses, up, up);
        } else if let Some(sides) = parts(self, &["<=", ">=", "==", "!=", "<", ">", " in "]) {
            self.comparison(&sides, up);
        } else if let Some(terms) = parts(self, &["+", "-"]) {
            for term in terms {
                let is_taken = self.masked[span.start..term.start].ends_with('-');
                self.visit(term, up != is_taken);
            }
        } else if self.masked[span.clone()].starts_with('!') {
            self.visit(span.start + 1..span.end, !up);
        } else if parts(self, &["*", "/", "%"]).is_none() {
            self.operand(span, up);
        }
    }

    fn clauses(&mut self, clauses: &[Span], up: bool, may_drop: bool) {
        for (index, clause) in clauses.iter().enumerate() {
            if may_drop {
                let with_operator = match clauses.get(index + 1) {
                    Some(next) => clause.start..next.start,
                    None => clauses[index - 1].end..clause.end,
                };
                let change = format!("drop `{}`", self.quote(clause));
                let edit =
                    self.replace(with_operator, " ", change, self.trim(clause.clone()).start);
                let guards =
                    up && clauses.get(index + 1).is_some_and(|next| self.guards(clause, next));
                let equivalent =
                    guards.then_some("without it the next clause meets an error, which denies too");
                self.edits.push(Edit { equivalent, ..edit });
            }
            self.visit(clause.clone(), up);
        }
    }

    /// Whether `test` only checks that something is there, which `next` then reads without fail.
    fn guards(&self, test: &Span, next: &Span) -> bool {
        let (test, masked) = (self.quote(test), &self.masked[next.clone()]);
        let tested = test.strip_prefix("has(").and_then(|rest| rest.strip_suffix(')'));
        let read = match test.split_once(" in ") {
            Some((key, map)) => format!("{map}[{key}]"),
            None => tested.unwrap_or("\0").to_owned(),
        };
        let is_lazy = ["||", "&&", "?", ",", "has("].iter().any(|mark| masked.contains(mark));
        !is_lazy && crate::base::text::find_word(&self.quote(next), &read).is_some()
    }

    fn comparison(&mut self, sides: &[Span], up: bool) {
        let [left, right] = sides else { return };
        let between = left.end..right.start;
        let operator = &self.source[between.clone()];
        let (is_less, shifted) = match (operator, up) {
            ("<", true) => (true, Some("<=")),
            ("<=", false) => (true, Some("<")),
            (">", true) => (false, Some(">=")),
            (">=", false) => (false, Some(">")),
            ("<" | "<=" | ">" | ">=", _) => (operator.starts_with('<'), None),
            (" in ", false) => return self.shorter_list(self.trim(right.clone())),
            _ => return,
        };
        if let Some(shifted) = shifted {
            let change = format!("`{operator} {0}` → `{shifted} {0}`", self.quote(right));
            self.edits.push(self.replace(between.clone(), shifted, change, between.start));
        }
        self.visit(left.clone(), up != is_less);
        self.visit(right.clone(), up == is_less);
    }

    fn shorter_list(&mut self, list: Span) {
        let is_written_out = self.masked[list.clone()].starts_with('[')
            && self.opening(list.end - 1) == Some(list.start);
        let items = self.split(list.start + 1..list.end - 1, &[","]);
        if is_written_out && items.len() > 1 {
            let items: Vec<_> =
                items.into_iter().filter(|item| !self.trim(item.clone()).is_empty()).collect();
            for (index, item) in items.iter().enumerate() {
                let others = items.iter().enumerate().filter(|(other, _)| *other != index);
                let others: Vec<_> = others.map(|(_, other)| &self.source[other.clone()]).collect();
                let change = format!("drop `{}` from its list", self.quote(item));
                let shorter = format!("[{}]", others.join(","));
                self.edits.push(self.replace(list.clone(), &shorter, change, item.start));
            }
        }
    }

    /// A constant, something in brackets, or a call whose value follows one of its arguments.
    fn operand(&mut self, span: Span, up: bool) {
        let is_call = self.masked[span.clone()].ends_with(')');
        let open = is_call.then(|| self.opening(span.end - 1)).flatten();
        let Some(open) = open else { return self.constant(span, up) };
        let arguments = self.split(open + 1..span.end - 1, &[","]);
        let head = &self.masked[span.start..open];
        let (receiver, function) = match head.rfind('.') {
            Some(dot) => (Some(span.start..span.start + dot), head[dot + 1..].trim()),
            None => (None, head.trim()),
        };
        let inner = match (function, &receiver) {
            (
                "" | "once" | "previous" | "since" | "count" | "size" | "total" | "duration"
                | "verified",
                None,
            ) => arguments,
            ("sum", None) => arguments[..1].to_vec(),
            ("all" | "exists", Some(_)) => arguments[1..].to_vec(),
            ("filter", Some(receiver)) => {
                [std::slice::from_ref(receiver), &arguments[1..]].concat()
            }
            ("within", Some(receiver)) => vec![receiver.clone(), arguments[0].clone()],
            ("size" | "per" | "map", Some(receiver)) => vec![receiver.clone()],
            _ => Vec::new(),
        };
        let takes_time = ["duration", "verified", "within"].contains(&function);
        for part in inner {
            let part = self.trim(part);
            match self.masked[part.clone()].bytes().all(|byte| byte == b'$') {
                true if takes_time && part.len() > 2 => {
                    self.constant(part.start + 1..part.end - 1, up)
                }
                _ => self.visit(part, up),
            }
        }
    }

    fn constant(&mut self, span: Span, up: bool) {
        let written = &self.source[span.clone()];
        if let Some(stepped) = boundary_search::step(written, up) {
            let change = format!("`{written}` → `{stepped}`");
            self.edits.push(self.replace(span.clone(), &stepped, change, span.start));
        }
    }

    fn replace(&self, span: Span, with: &str, change: String, at: usize) -> Edit {
        let source = [&self.source[..span.start], with, &self.source[span.end..]].concat();
        Edit { source, change, at, equivalent: None }
    }

    fn quote(&self, span: &Span) -> String {
        single_spaced(&self.source[self.trim(span.clone())])
    }

    fn trim(&self, span: Span) -> Span {
        let text = &self.masked[span.clone()];
        let start = span.end - text.trim_start().len();
        start..start + text.trim().len()
    }

    /// The bracket that the one at `close` closes.
    fn opening(&self, close: usize) -> Option<usize> {
        let mut depth = 0;
        self.masked[..=close].rfind(|c| {
            depth += i32::from(")]}".contains(c)) - i32::from("([{".contains(c));
            depth == 0
        })
    }

    /// The parts between the operators that stand outside every bracket.
    fn split(&self, span: Span, operators: &[&str]) -> Vec<Span> {
        let (mut parts, mut start, mut depth) = (Vec::new(), span.start, 0);
        for (at, byte) in span.clone().zip(self.masked[span.clone()].bytes()) {
            depth += i32::from(b"([{".contains(&byte)) - i32::from(b")]}".contains(&byte));
            let before = self.masked[start.min(at)..at].trim_end();
            // A sign, or the `?` of an optional field, has no operand before it.
            if depth == 0
                && !before.is_empty()
                && !before.ends_with(['.', '+', '-', '*', '/'])
                && let Some(operator) =
                    operators.iter().find(|it| self.masked[at..span.end].starts_with(**it))
            {
                parts.push(start..at);
                start = at + operator.len();
            }
        }
        parts.push(start..span.end);
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mutants(source: &str, up: bool) -> Vec<String> {
        let tidy = |edit: Edit| single_spaced(&edit.source);
        edits(source, up).into_iter().map(tidy).collect()
    }

    #[test]
    fn every_edit_goes_the_way_that_was_asked() {
        let table: [(&str, bool, &[&str]); 13] = [
            ("a < 5 && b", true, &["b", "a <= 5 && b", "a < 6 && b", "a < 5"]),
            ("a < 5 || b", false, &["b", "a < 4 || b", "a < 5"]),
            ("!(a >= 0.50)", true, &["!(a > 0.50)", "!(a >= 0.51)"]),
            ("x - 1 <= -2", true, &["x - 2 <= -2", "x - 1 <= -1"]),
            ("a.?b.orValue(1) == '&& <é' // && 3 < 4", true, &[]),
            ("c ? a <= 1 : false", true, &["c ? a <= 2 : false"]),
            ("l.filter(x, x > 1).size() <= n", true, &["l.filter(x, x > 2).size() <= n"]),
            (
                "once(a && b).per(k).within('10m')",
                true,
                &[
                    "once( b).per(k).within('10m')",
                    "once(a ).per(k).within('10m')",
                    "once(a && b).per(k).within('11m')",
                ],
            ),
            ("t <= duration('1h')", false, &["t < duration('1h')", "t <= duration('59m')"]),
            ("a in ['x', 'y']", false, &["a in [ 'y']", "a in ['x']"]),
            ("t < 1e3 - 0x10", true, &["t <= 1e3 - 0x10", "t < 1001.0 - 0x10", "t < 1e3 - 15"]),
            ("t <= duration('1h30m')", true, &["t <= duration('1h31m')"]),
            ("a * -1 <= f(2)", true, &[]),
        ];
        for (source, up, expected) in table {
            assert_eq!(mutants(source, up), expected, "{source}");
        }
    }

    #[test]
    fn only_a_test_that_the_next_clause_makes_again_is_equivalent() {
        let first = |source| edits(source, true)[0].equivalent.is_some();
        assert!(first("k in m && m[k].owner == me") && first("has(a.b) && a.b > 1"));
        assert!(!first("has(a.b) && (c || a.b > 1)") && !first("has(a.b) && a.bc > 1"));
        assert!(first("(has(a.b) && a.b > 1) || c") && !first("k in m && n[k] == 1"));
    }
}
