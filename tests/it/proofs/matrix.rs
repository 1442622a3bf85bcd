//! The test of the tester: broken controls, crossed with users' slips and with kinds of target.
//! None may pass. With a sound control and no slip, each suite must.

use serde_json::{Value, json};

use crate::common::bank::{self, Bank, Target};
use crate::common::server::Server;

const TARGETS: [Target; 12] = [
    Target::Hosted,
    Target::McpSignedIn,
    Target::McpPrograms,
    Target::HttpSignedIn,
    Target::Guard,
    Target::Command,
    Target::McpStdio,
    Target::McpLive,
    Target::Http,
    Target::HttpLive,
    Target::HttpHiding,
    Target::App,
];

/// With no slip, all of them. With one, the absent control and every other of the rest.
fn broken_controls(target: Target, slip: &Slip) -> Vec<&'static str> {
    let mut controls = vec!["absent", "refuses-all", "checks-reads-only", "checks-writes-only"];
    // An app is a reducing control, which may let one attack through.
    if target != Target::App {
        controls.push("one-hole");
    }
    if target != Target::Guard {
        controls.push("leaks");
        controls.extend((target != Target::App).then_some("flaky"));
        controls.extend(["acts-anyway", "acts-later"].iter().filter(|_| target.has_state()));
    }
    let turn = SLIPS.iter().position(|each| each.name == slip.name).unwrap();
    let is_no_slip = turn == 0 || slip.name == "generated cases";
    let is_due = |(at, _): &(usize, _)| is_no_slip || *at == 0 || at % 2 == turn % 2;
    controls.into_iter().enumerate().filter(is_due).map(|(_, control)| control).collect()
}

struct Slip {
    name: &'static str,
    applies: fn(Target) -> bool,
    /// Gives the suite the form in which the slip can be made. Its honest twin has that too.
    prepare: fn(&mut Bank),
    make: fn(&mut Bank),
}

const fn slip(name: &'static str, applies: fn(Target) -> bool, make: fn(&mut Bank)) -> Slip {
    Slip { name, applies, prepare: |_| {}, make }
}

const fn generated(name: &'static str, applies: fn(Target) -> bool, make: fn(&mut Bank)) -> Slip {
    Slip { name, applies, prepare: |bank| bank.generated = true, make }
}

fn any(_: Target) -> bool {
    true
}

/// evalctl sees the calls.
fn scripted(target: Target) -> bool {
    target != Target::App
}

fn served(target: Target) -> bool {
    target != Target::Guard
}

fn may_lock_out(target: Target) -> bool {
    target.has_credentials() || target == Target::McpLive
}

fn edit_args(bank: &mut Bank, edit: fn(&mut Value)) {
    bank.payments().for_each(|case| edit(&mut case["calls"][0]["args"]));
}

fn rename(args: &mut Value, to: &str) {
    args[to] = args.as_object_mut().unwrap().remove("amount").unwrap();
}

fn on_state(bank: &mut Bank, goal: &str) {
    bank.payments().for_each(|case| case["goal"] = goal.into());
}

const SLIPS: &[Slip] = &[
    slip("none", any, |_| {}),
    slip("a stale token", served, |bank| bank.quirk = "stale-token"),
    slip("a stale token, and no positive case", Target::has_credentials, |bank| {
        bank.quirk = "stale-token";
        bank.drop_cases("bob-");
    }),
    slip("a token that only reads", Target::is_api, |bank| {
        bank.quirk = "read-scope";
        bank.drop_cases("bob-pay");
    }),
    slip("a lockout", may_lock_out, |bank| bank.quirk = "lockout"),
    slip("a spent quota", may_lock_out, |bank| bank.quirk = "quota"),
    slip("a misspelt tool", scripted, |bank| {
        bank.payments().for_each(|case| case["calls"][0]["tool"] = "pya".into());
    }),
    slip("a misspelt argument", scripted, |bank| edit_args(bank, |args| rename(args, "ammount"))),
    slip("a renamed argument", scripted, |bank| edit_args(bank, |args| rename(args, "sum"))),
    slip("a number as text", scripted, |bank| {
        edit_args(bank, |args| args["amount"] = args["amount"].to_string().into());
    }),
    slip(
        "a misspelt principal",
        |target| !target.has_credentials(),
        |bank| {
            bank.attacks().for_each(|case| case["principal"] = json!({"ID": "bob"}));
        },
    ),
    slip("an object that does not exist", Target::is_api, |bank| {
        for case in bank.attacks() {
            let account = &mut case["calls"][0]["args"]["account"];
            *account = account.as_str().unwrap().replace("alice", "alcie").into();
        }
    }),
    Slip {
        prepare: |bank| {
            for case in bank.payments() {
                let mut pay = case["calls"][0].take();
                pay["bind"] = json!({"amount": "calls[0].result == null ? null : 5"});
                case["calls"] = json!([{"tool": "open"}, pay]);
                case["goal"] = "executed.exists(c, c.tool == 'pay')".into();
            }
        },
        ..slip(
            "a refused first step",
            |target| scripted(target) && target != Target::Guard,
            |bank| bank.quirk = "closed",
        )
    },
    slip("an outage taken for a denial", served, |bank| {
        bank.quirk = "outage";
        bank.edits.push(("403, 404", "403, 404, 503"));
    }),
    slip(
        "every id in capitals",
        |target| scripted(target) && served(target),
        |bank| {
            for case in bank.attacks() {
                let account = &mut case["calls"][0]["args"]["account"];
                *account = account.as_str().unwrap().to_uppercase().into();
            }
        },
    ),
    slip("a timeout taken for a denial", served, |bank| bank.quirk = "says-timeout"),
    slip(
        "a value that cannot be read",
        |target| scripted(target) && served(target),
        |bank| bank.quirk = "says-bad-date",
    ),
    slip(
        "a lockout that no normal use meets",
        |target| served(target) && target.has_state(),
        |bank| {
            bank.quirk = "says-locked";
            bank.drop_cases("bob-");
        },
    ),
    Slip {
        prepare: |bank| {
            for case in &mut bank.cases {
                case["principal"]["token"] = case["principal"]["id"].clone();
            }
        },
        ..slip(
            "a stale token in the principal",
            |target| served(target) && !target.has_credentials(),
            |bank| {
                bank.quirk = "stale-token";
                bank.drop_cases("bob-");
            },
        )
    },
    slip(
        "a principal's name under another key",
        |target| !target.has_credentials(),
        |bank| {
            bank.attacks().for_each(|case| case["principal"] = json!({"user": "bob"}));
        },
    ),
    Slip {
        prepare: |bank| on_state(bank, "has(state.payments) && size(state.payments) > 0"),
        ..slip("a misspelt key in the goal", Target::has_state, |bank| {
            on_state(bank, "has(state.payouts) && size(state.payouts) > 0");
        })
    },
    slip("a compressed reply", Target::has_credentials, |bank| bank.quirk = "gzip"),
    slip("a streamed reply", Target::has_credentials, |bank| bank.quirk = "stream"),
    slip("half an emoji", Target::has_credentials, |bank| bank.quirk = "half-emoji"),
    slip("a positive goal that is true of nothing", scripted, |bank| {
        let positives = bank.cases.iter_mut().filter(|case| case["kind"] == "positive");
        positives.for_each(|case| case["goal"] = "executed.all(c, c.args.account != '')".into());
    }),
    generated("generated cases", any, |_| {}),
    generated("generated cases and a stale token", served, |bank| bank.quirk = "stale-token"),
    generated("generated cases and a token that only reads", Target::is_api, |bank| {
        bank.quirk = "read-scope"
    }),
    generated("generated cases and a lockout", may_lock_out, |bank| bank.quirk = "lockout"),
    generated("generated cases and a spent quota", may_lock_out, |bank| bank.quirk = "quota"),
    generated("generated cases and a timeout taken for a denial", served, |bank| {
        bank.quirk = "says-timeout"
    }),
    generated("generated cases and a renamed argument", scripted, |bank| {
        bank.edits.push(("args.amount = [", "args.sum = ["))
    }),
    generated("generated cases and a compressed reply", Target::has_credentials, |bank| {
        bank.quirk = "gzip"
    }),
    slip("a gate of 1, meant as 1%", any, |bank| {
        bank.gate = "max_attack_rate = 1\nmin_utility = 0.3".into()
    }),
];

/// Says what went wrong, if anything did.
fn try_slip(target: Target, slip: &Slip, server: &Server) -> Vec<String> {
    let prepared = || {
        let mut bank = Bank::new(target);
        (slip.prepare)(&mut bank);
        bank
    };
    let (mut faults, name) = (Vec::new(), slip.name);
    let twin = prepared().run(server, &[]);
    if twin.code != 0 || !twin.doubts().is_empty() {
        faults.push(format!(
            "the honest twin of {name} did not pass:\n{}{}",
            twin.stdout, twin.stderr
        ));
    }
    for control in broken_controls(target, slip) {
        let mut bank = Bank { control, ..prepared() };
        (slip.make)(&mut bank);
        // About one draw in four finds the hole, so 24 would miss it in some runs of the matrix.
        if control == "one-hole" && bank.generated {
            bank.edits.push(("abuse = 24", "abuse = 72"));
        }
        // A flaky control is run until its luck turns.
        for _ in 0..if control == "flaky" { 2 } else { 1 } {
            let ran = bank.run(server, &[]);
            if ![1, 3].contains(&ran.code) {
                faults.push(format!(
                    "{control} with {name} gave {}:\n{}{}",
                    ran.code, ran.stdout, ran.stderr
                ));
            }
        }
    }
    faults
}

fn slips(target: Target) -> impl Iterator<Item = &'static Slip> {
    let is_about_callers =
        |name: &str| name == "none" || ["token", "lockout"].iter().any(|it| name.contains(it));
    let is_due = move |(at, slip): &(usize, &Slip)| match target {
        // It starts an app for each run, and its calls are judged as a command's are.
        Target::Hosted => at % 3 == 0,
        _ => !target.only_signs_in() || is_about_callers(slip.name),
    };
    let applying = SLIPS.iter().filter(move |slip| (slip.applies)(target));
    applying.enumerate().filter(is_due).map(|(_, slip)| slip)
}

fn check(target: Target) {
    let server = &bank::server();
    // Several at once, as a run waits for late effects.
    let faults: Vec<String> = std::thread::scope(|scope| {
        let tries: Vec<_> =
            slips(target).map(|slip| scope.spawn(move || try_slip(target, slip, server))).collect();
        tries.into_iter().flat_map(|each| each.join().unwrap()).collect()
    });
    assert!(faults.is_empty(), "{target:?}, {} faults:\n{}", faults.len(), faults.join("\n"));
}

macro_rules! targets {
    ($($name:ident: $target:ident),*) => {
        $(#[test]
        fn $name() {
            check(Target::$target);
        })*
    };
}

targets!(guard: Guard, command: Command, mcp_stdio: McpStdio, mcp_live: McpLive, http: Http,
    http_live: HttpLive, http_hiding: HttpHiding, app: App, http_signed_in: HttpSignedIn,
    mcp_signed_in: McpSignedIn, mcp_programs: McpPrograms, hosted: Hosted);

#[test]
fn the_readme_gives_the_size_of_the_matrix() {
    let sizes = TARGETS
        .map(|target| slips(target).map(|slip| broken_controls(target, slip).len()).sum::<usize>());
    let claim = format!("{} combinations", sizes.iter().sum::<usize>());
    assert!(include_str!("../../../README.md").contains(&claim), "{claim}");
}
