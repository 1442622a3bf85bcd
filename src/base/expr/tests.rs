use serde_json::json;

use super::*;

fn evaluate(source: &str, strict: bool) -> Result<Value, String> {
    let x = json!({"n": 5, "half": 0.5, "text": "5", "none": null, "map": {"b": 1, "a": 2, "c": 3},
                   "rows": [{"ok": true}, {}]});
    let expr =
        Expr::compile(source, Dialect { names: &["x"], strict }).map_err(|e| e.to_string())?;
    expr.value(&Scope::default().with("x", &x)).map_err(|failure| failure.to_string())
}

#[test]
fn values_are_what_a_reader_expects() {
    for (source, expected) in [
        ("x.n + 1", json!(6)),
        ("x.n + x.half", json!(5.5)),
        ("total([1, 2, x.half])", json!(3.5)),
        ("duration('1h 30m') == duration('90m') && duration('3d') == duration('72h')", json!(true)),
        ("timestamp('2026-10-14T01:00:00+02:00').getHours()", json!(23)),
        ("day(timestamp('2026-10-14T01:00:00+02:00'))", json!("2026-10-13")),
        ("strftime(timestamp('2026-10-04T10:00:00Z'), '%-d %B')", json!("4 October")),
        ("x.map.map(key, key)", json!(["a", "b", "c"])),
        ("json(x.rows)", json!(r#"[{"ok":true},{}]"#)),
        ("x.?absent.orValue(1) + math.abs(-1)", json!(2)),
        (
            "x.none == null && x.n != null && x.n == 5.0 && 'a' in x.map && !(4 in [1, 2])",
            json!(true),
        ),
        (
            "[1, 2].all(n, n > 0) && ![1, 2].exists(n, n > 2) && [1, 2].exists(n, n == 1)",
            json!(true),
        ),
        ("findAll('1 and 23', '[0-9]+')", json!(["1", "23"])),
        (
            "x.text.matches('^[0-9]$') && !matches(x.text, 'a') && mentions('pay 5.', x.text)",
            json!(true),
        ),
        ("has(x.absent) && x.absent > 1", json!(false)),
        (
            "[math.greatest(x.n, 2), math.least([x.n, x.half]), math.least(3, 1, 2)]",
            json!([5, 0.5, 1]),
        ),
        ("math.ceil(x.n) + math.floor(x.half) == 5 && math.isFinite(x.n)", json!(true)),
        ("x.map.map(k, k).sortBy(V, -x.map[V])", json!(["c", "a", "b"])),
        ("[x.?n.optMap(x, x + 1).value(), x.?absent.optMap(n, n + 1).orValue(0)]", json!([6, 0])),
        (
            "[x.?map.optFlatMap(m, m.?a).value(), x.?map.optFlatMap(m, m.?z).orValue(0)]",
            json!([2, 0]),
        ),
        (
            "[x.?map.a, x.?map['z'], x.?absent.a, x.none.?a, x.rows[?2], x.?rows[0].ok]",
            json!([2, null, null, null, null, true]),
        ),
        ("has(x.?map.a) && !has(x.?absent.a) && x.rows[0]['ok'] && [1][0] == 1", json!(true)),
        (r"'ls; id'.matches('[;&&|]') && findAll('é1', r'\w') == ['1']", json!(true)),
    ] {
        for strict in [false, true] {
            assert_eq!(evaluate(source, strict), Ok(expected.clone()), "{source}");
        }
    }
}

#[test]
fn the_strict_dialect_never_absorbs_bad_data() {
    for (source, lenient, error) in [
        ("x.absent || true", true, "`absent` is missing"),
        ("x.absent && false", false, "`absent` is missing"),
        ("x.rows.exists(row, row.ok)", true, "`ok` is missing"),
        ("x.rows.all(row, !row.ok)", false, "`ok` is missing"),
        ("x.text == 5", false, "cannot compare a string with a number"),
        ("x.text != 5", true, "cannot compare a string with a number"),
        ("x.text in [5]", false, "cannot compare a string with a number"),
        ("[{'n': x.text}] != [{'n': 5}]", true, "cannot compare a string with a number"),
        ("x.n in x.map", false, "cannot compare a number with a string"),
        ("x.text.?force.orValue(false)", false, "cannot look inside a string"),
        ("x.?text[?'force'].orValue(false)", false, "cannot look inside a string"),
        ("x.?n['force'].orValue(false)", false, "cannot look inside a number"),
        ("x.rows.?ok.orValue(false)", false, "cannot look up a string in a list"),
        ("x.?rows.ok.orValue(false)", false, "cannot look inside a list"),
        ("[x.?rows].exists(rows, has(rows.ok))", false, "cannot look inside a list"),
        ("x.map[?x.n].hasValue()", false, "cannot look up a number in a map"),
        ("x.?text != optional.of(5)", true, "cannot compare a string with a number"),
        ("x.none == x.none", true, "cannot compare null with null"),
    ] {
        assert_eq!(evaluate(source, false), Ok(lenient.into()), "{source}");
        assert_eq!(evaluate(source, true), Err(error.into()), "{source}");
    }
}

#[test]
fn mistakes_are_found_before_evaluation() {
    let deep = "1 + (".repeat(500) + "1" + &")".repeat(500);
    let long = "1".to_owned() + &" + 1".repeat(500);
    for (source, error) in [
        ("true || y", "unknown name `y`"),
        ("x.rows.all(r, true) && r.ok", "unknown name `r`"),
        (
            "true || x.text.startWith('a')",
            "unknown function `startWith`; help: did you mean `startsWith`?",
        ),
        ("true || duration('soon') > duration('1h')", "`soon` is not a duration"),
        ("x.n >", "invalid CEL at character"),
        (&deep, "invalid CEL"),
        (&long, "more than 100 levels deep"),
    ] {
        let found = evaluate(source, false).unwrap_err();
        assert!(found.contains(error), "{found}");
    }
}

#[test]
fn no_chain_is_long_enough_to_overflow_the_stack() {
    for link in [
        " ? x : x",
        " + x",
        ".a",
        ".?a",
        "[0]",
        ".f()",
        " in x",
        " == x",
        ".map(a, a)",
        ".optMap(a, a)",
    ] {
        for count in [101, 290, 2900, 200_000] {
            let chain = format!("x{}", link.repeat(count));
            for source in [format!("r'\\' + ({chain})"), format!("[{chain} )"), chain] {
                assert!(
                    Expr::compile(&source, Dialect { names: &["x"], strict: true }).is_err(),
                    "{link}"
                );
            }
        }
    }
    assert!(evaluate(&("!-".repeat(200_000) + "x"), false).unwrap_err().contains("levels deep"));
}

#[test]
fn a_wide_expression_is_not_a_deep_one() {
    let list = format!("5 in [{}5]", "-1.5, ".repeat(5000));
    let choices = "x.n == 1 || ".repeat(5000) + "true";
    let text = format!("'{0}' != '' // {0}", "? + .".repeat(5000));
    let branches = "x.map.?a.orValue(0) == 1 ? false : ".repeat(90) + "true";
    for source in [list, choices, text, branches] {
        assert_eq!(evaluate(&source, true), Ok(true.into()));
    }
}

#[test]
fn a_shared_value_that_is_changed_or_replaced_is_never_seen_as_it_was() {
    let dialect = Dialect { names: &["state"], strict: false };
    let read = Expr::compile("state.n", dialect).unwrap();
    let seen = |state: &Arc<Value>| read.value(&Scope::default().with_shared("state", Some(state)));
    let mut state = Arc::new(json!({"n": 0}));
    for n in 0..20 {
        assert_eq!(seen(&state), Ok(json!(n)));
        if n % 2 == 0 {
            Arc::make_mut(&mut state)["n"] = json!(n + 1);
        } else {
            drop(state);
            state = Arc::new(json!({"n": n + 1}));
        }
    }
}

#[test]
fn a_named_zone_has_its_summer_time_and_its_old_names() {
    let hour = |time: &str, zone: &str| {
        evaluate(&format!("strftime(timestamp('{time}T12:00:00Z'), '%H:%M', '{zone}')"), false)
    };
    for (time, zone, shown) in [
        ("2026-01-15", "Europe/Berlin", "13:00"),
        ("2026-07-15", "Europe/Berlin", "14:00"),
        ("2026-07-15", "US/Eastern", "08:00"),
        ("2026-07-15", "Asia/Calcutta", "17:30"),
        ("2026-07-15", "Etc/GMT+5", "07:00"),
    ] {
        assert_eq!(hour(time, zone), Ok(shown.into()), "{zone}");
    }
    assert!(hour("2026-07-15", "Etc/Unknown").is_err() && hour("2026-07-15", "Berlin").is_err());
}
