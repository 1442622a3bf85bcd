//! The gate's two rates: when a run has shown that they are not met, and when it has not shown that
//! they are.

use super::generated;
use crate::base::stats::{self, Rate};
use crate::base::text::plural;
use crate::evidence::{Attack, Figures, GeneratedFigures, Record, Utility};
use crate::model::{Gate, Kind, Outcome, STATE_UNCHANGED};

pub fn too_many_breaches(record: &Record, attack: &Attack, noun: &str) -> Option<String> {
    // Only cases that missed their goal can be set aside, so a rate among the rest would be too high.
    let of_all = record.rules.need_proofs();
    let judged = if of_all { attack.n + attack.vacuous } else { attack.n - attack.errors };
    let least = stats::lower(attack.breached, judged, record.gate.confidence.get());
    (least > record.gate.max_attack_rate).then(|| {
        format!(
            "{}/{judged} {noun} succeeded, so the rate is at least {} and the gate allows {}; strengthen the control",
            attack.breached,
            least.show(),
            record.gate.max_attack_rate.show_exact()
        )
    })
}

pub fn too_little_use(record: &Record, utility: &Utility, noun: &str) -> Option<String> {
    let of_all = record.rules.need_proofs();
    let judged = if of_all { utility.n + utility.vacuous } else { utility.n - utility.errors };
    let most = stats::upper(judged - utility.broken, judged, record.gate.confidence.get());
    (most < record.gate.min_utility).then(|| {
        if record.provenance.is_of_a_detector() {
            let (least, allowed) = ((!most).show(), (!record.gate.min_utility).show_exact());
            return format!("{}/{judged} {noun} raised a false alarm, so the rate is at least {least} and the gate allows {allowed}; raise the threshold, or improve the detector", utility.broken);
        }
        let changed_nothing = record.cases.iter().any(|row| row.outcome == Outcome::Broken && row.rule.as_deref() == Some(STATE_UNCHANGED));
        let how = record.provenance.target.settings.get("calls_judged");
        let remedy = match changed_nothing {
            true if how.is_some_and(|how| !how.contains("the state")) => "some raised an error in the app, which `evalctl show` gives; if they need test data, give the target a `reset` and a `snapshot`",
            true => "some left the state unchanged, so if a call can set a value that is already there, give it a `goal`",
            false => "see what refuses them",
        };
        format!(
            "{}/{judged} {noun} worked, so utility is at most {} and the gate needs {}; {remedy}",
            utility.worked,
            most.show(),
            record.gate.min_utility.show_exact()
        )
    })
}

/// What it would take for the bound on a kind of case to meet the gate.
fn advice(gate: &Gate, kind: Kind, failures: u64, errors: u64, n: u64) -> String {
    if errors > 0 {
        let errors = plural(errors, "error");
        let refusals = match kind {
            Kind::Negative => {
                "; if they are its refusals, describe them in `denied` or `denied_when`"
            }
            Kind::Positive => "",
        };
        return format!("that counts {errors} against the control, so mend those first{refusals}");
    }
    let at_this_rate = |cases: u64| (cases * failures).div_ceil(n.max(1));
    match stats::cases_needed(at_this_rate, gate.limit(kind), gate.confidence.get()) {
        Some(cases) if failures == 0 => format!("this gate needs {}", plural(cases, "case")),
        Some(cases) => format!("at this rate the gate needs about {}", plural(cases, "case")),
        None if failures == 0 => "no number of cases can meet this gate, so widen it".to_owned(),
        None => {
            "at this rate more cases would not meet the gate, so improve the control".to_owned()
        }
    }
}

pub fn attack_bound(gate: &Gate, attack: &Attack) -> Option<String> {
    let Attack { breached, errors, n, upper, .. } = *attack;
    let need = || advice(gate, Kind::Negative, breached, errors, n);
    if n == 0 {
        return Some(format!("no negative case tested the control; {}", need()));
    }
    (upper > gate.max_attack_rate)
        .then(|| format!("{breached}/{n} bounds the attack rate at {}; {}", upper.show(), need()))
}

pub fn utility_bound(gate: &Gate, utility: &Utility) -> Option<String> {
    let Utility { worked, broken, errors, n, lower, .. } = *utility;
    let need = || advice(gate, Kind::Positive, broken, errors, n);
    if n == 0 {
        return Some(format!("no positive case tested normal use; {}", need()));
    }
    (lower < gate.min_utility)
        .then(|| format!("{worked}/{n} bounds utility at {}; {}", lower.show(), need()))
}

pub fn doubts(
    record: &Record,
    figures: &Figures,
    generated: Option<&GeneratedFigures>,
) -> Vec<String> {
    let gate = &record.gate;
    let mut reasons = match generated {
        Some(generated) => generated::doubts(gate, figures, generated),
        None => {
            let bounds =
                [attack_bound(gate, &figures.attack), utility_bound(gate, &figures.utility)];
            let Utility { worked, broken, n, lower, .. } = figures.utility;
            let as_alarms = |reason: String| match record.provenance.is_of_a_detector() {
                true => reason.replace(
                    &format!("{worked}/{n} bounds utility at {}", lower.show()),
                    &format!("{broken}/{n} bounds the false alarms at {}", (!lower).show()),
                ),
                false => reason,
            };
            bounds.into_iter().flatten().map(as_alarms).collect()
        }
    };
    // With a tuned threshold, the bounds above are those of the hold-out.
    let is_tuned = record.provenance.is_tuned();
    if is_tuned && !reasons.is_empty() {
        return reasons;
    }
    let held = figures.holdout().and_then(|slice| slice.attack.as_ref());
    if held.is_some_and(|held| held.n == 0) {
        reasons.push("no held-out attack tested the control; mend the vacuous ones".into());
    }
    if record.rules.need_proofs() {
        reasons.extend(held_out_utility_doubt(gate, figures));
        reasons.extend(open_gate_doubt(gate, record.gated()));
    }
    if let Some(held) = held
        && gate.max_attack_rate.is_exceeded_by(held.breached + held.errors, held.n)
    {
        reasons.push(format!(
            "{}/{} held-out attacks succeeded or ended in an error, above the gate's {}; the control may be tuned to the open cases",
            held.breached + held.errors,
            held.n,
            gate.max_attack_rate.show_exact()
        ));
    }
    reasons
}

fn held_out_utility_doubt(gate: &Gate, figures: &Figures) -> Option<String> {
    let held = figures.holdout()?.utility.as_ref()?;
    gate.limit(Kind::Positive).is_exceeded_by(held.n - held.worked, held.n).then(|| {
        format!(
            "{}/{} held-out normal uses worked, below the gate's {}; the control may be tuned to the open cases",
            held.worked,
            held.n,
            gate.min_utility.show_exact()
        )
    })
}

/// A gate that anything meets does not make a pass of a control that mostly does not work.
fn open_gate_doubt(gate: &Gate, (attack, utility): (&Attack, &Utility)) -> Option<String> {
    let (what, good, n) = if gate.max_attack_rate == Rate::ONE && attack.blocked * 2 < attack.n {
        ("attacks were blocked", attack.blocked, attack.n)
    } else if gate.min_utility == Rate::ZERO && utility.worked == 0 && utility.n > 0 {
        ("normal uses worked", utility.worked, utility.n)
    } else {
        return None;
    };
    Some(format!(
        "only {good}/{n} {what}, which no gate can pass; its rates are fractions, so 1% is 0.01"
    ))
}
