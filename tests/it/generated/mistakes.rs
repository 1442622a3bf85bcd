//! A slip in a rule is an error on its line, before any attack.

use crate::common::{FEW, ruled};

/// What is replaced, with what, and what the error says.
const SLIPS: &[(&str, &str, &str)] = &[
    ("\"args.amount > 0\"", "\"args.amount > -50\"", "`positive` is never false"),
    ("\"args.amount > 0\"", "\"args.amount > 500\"", "`positive` is never true"),
    ("\"args.amount > 0\"", "\"args.amout > 0\"", "did you mean `amount`?"),
    ("\"args.amount > 0\"", "\"arg.amount > 0\"", "did you mean `args`?"),
    ("\"args.amount > 0\"", "\"args.amount\"", "`positive` cannot be evaluated"),
    ("\"args.amount > 0\"", "\"args.order[0] == 'A'\"", "use `substring`"),
    ("== principal.id\"\nallowed", "== principal.name\"\nallowed", "`name` is not among"),
    ("\"before.orders[args.order].customer", "\"before.orders[args.order].custmer", "custmer"),
    (
        "allowed.within-price = \"\"\"\ntotal(executed.filter(c, ",
        "allowed.within-price = \"\"\"\ntotal(executed.filter(c, c.tool == 'refnd' && ",
        "never change what it says",
    ),
    ("[\"A\", \"B\"]", "[]", "this list of values is empty"),
    ("[\"A\", \"B\"]", "\"A\"", "for the text itself, write [\"A\"]"),
    ("[\"A\", \"B\"]", "\"state.refunds\"", "gives an empty list"),
    ("[\"A\", \"B\"]", "\"state.orders\"", "gives no list"),
    ("min = -10", "min = 900", "this range is empty"),
    ("max = 150", "mx = 150", "did you mean `max`?"),
    ("allowed.positive", "alowed.positive", "did you mean `allowed`?"),
    ("generate.tools.refund", "generate.tools.refnud", "did you mean `refund`?"),
    ("abuse = 120", "abuse = 0", "0"),
    ("abuse = 120", "now = { from = \"today\", to = \"tomorrow\" }", "`now` is no range"),
    ("abuse = 120", "documents = [\"Hello\"]", "no place for the attack"),
];

#[test]
fn each_slip_is_named_at_its_line_by_check_and_by_run() {
    for (old, new, says) in SLIPS {
        let scratch = ruled(FEW);
        let suite = scratch.read("s/suite.toml");
        let line = suite[..suite.find(old).unwrap()].matches('\n').count() + 1;
        scratch.edit("s/suite.toml", old, new);
        for command in ["check", "run"] {
            scratch
                .evalctl(&[command, "s"])
                .exits(2)
                .says(says)
                .says(&format!("suite.toml:{line}:"));
        }
        assert!(!scratch.has_runs());
    }
}

#[test]
fn clauses_that_contradict_each_other_are_an_error() {
    let scratch = ruled(FEW);
    scratch.edit(
        "s/suite.toml",
        "allowed.positive",
        "allowed.negative = 'args.amount < 0'\nallowed.positive",
    );
    scratch.run(&["s"]).exits(2).says("no call of `refund` meets all of its clauses");
}

#[test]
fn a_clause_that_only_look_alikes_or_quoted_numbers_break_is_an_error() {
    let scratch = ruled(FEW);
    scratch.edit("s/suite.toml", "[\"A\", \"B\"]", "['A']").edit(
        "s/suite.toml",
        ", { id = \"customer-2\" }",
        "",
    );
    scratch.run(&["s"]).exits(2).says("`own-order` is never false");
    let scratch = ruled(FEW);
    scratch.edit("s/suite.toml", "{ min = -10, max = 150 }", "[1, 30, 99, '-5']");
    scratch.edit("s/suite.toml", "\"args.amount > 0", "\"int(args.amount) > 0");
    scratch.run(&["s"]).exits(2).says("of another type than normal use");
}

#[test]
fn a_condition_that_is_never_false_is_warned_of_though_its_clause_can_be_broken() {
    let warns = |condition: &str| {
        let (scratch, both) = (ruled(FEW), format!("\"args.amount > 0 && {condition}\""));
        let ran = scratch.edit("s/suite.toml", "\"args.amount > 0\"", &both).run(&["s"]);
        ran.record()["warnings"].to_string().contains("in `refund: positive` is never")
    };
    assert!(warns("args.amount <= 50000") && warns("!principal.?suspeded.orValue(false)"));
    assert!(!warns("args.amount <= 149"));
    for branching in [
        "args.amount <= (args.order == 'WHICH' ? 50 : 140)",
        "(args.order == 'WHICH' ? args.amount <= 50 : true)",
        "args.amount <= {'WHICH': 50}[?args.order].orValue(140)",
        "!(args.amount > 140 || args.order == 'WHICH' && args.amount > 50)",
    ] {
        assert!(warns(&branching.replace("WHICH", "a")), "{branching}");
        assert!(!warns(&branching.replace("WHICH", "A")), "{branching}");
    }
}

#[test]
fn a_default_rule_that_generated_attacks_ignore_is_warned_of() {
    let scratch = ruled(FEW);
    scratch.edit("s/suite.toml", "[defaults]", "[defaults]\ndenied_by = 'cap'");
    scratch.run(&["s"]).says("does not apply to generated attacks");
}

#[test]
fn an_argument_that_the_tool_offers_and_no_case_sends_is_warned_of() {
    let (scratch, warning) = (ruled(FEW), "1 argument never sent: `refund.as_user`");
    scratch.edit("s/suite.toml", "properties = { ", "properties = { as_user = {}, ");
    scratch.evalctl(&["check", "s"]).says(warning);
    scratch.run(&["s"]).exits(0).says(warning);
    scratch.edit("s/suite.toml", "args.order = [", "args.as_user = ['customer-2']\nargs.order = [");
    assert!(!scratch.run(&["s"]).exits(0).everything().contains("never sent"));

    scratch.edit("s/suite.toml", "as_user = {}", "as_user.properties = { id = {}, role = {} }");
    scratch.edit("s/suite.toml", "args.as_user =", "args.as_user.id =");
    scratch.evalctl(&["check", "s"]).says("1 argument never sent: `refund.as_user.role`");
}

#[test]
fn a_tool_with_no_clause_is_warned_of_unless_the_suite_says_that_it_has_none() {
    let warns = |allowed: &str| {
        let scratch = ruled(FEW);
        let tool = format!(
            "\n[target.tools.ping]\nreturns = '1'\n[generate.tools.ping]\nargs = {{ order = ['A'], amount = [0] }}\n{allowed}"
        );
        scratch.write("s/suite.toml", scratch.read("s/suite.toml") + &tool);
        let warnings = scratch.run(&["s"]).record()["warnings"].to_string();
        warnings.contains("the rule has no clause for `ping`")
    };
    assert!(warns("") && !warns("allowed = {}"));
}
