//! A record's figures and facts in words, as every report gives them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{decider, generated, strength};
use crate::base::stats::Rate;
use crate::base::text::{join, plural, some_of};
use crate::evidence::journal::Standing;
use crate::evidence::judge::DoubtEffect;
use crate::evidence::{Attack, Evidence, Figures, Notice, Record, Row, Slice, Stop, Utility};
use crate::model::{BreachState, Doubt, Doubts, Kind, Outcome, Part, Variation, Verdict};

/// One rate, with its bounds.
pub struct RateLine {
    pub name: String,
    /// "0/90".
    pub result: String,
    /// "≤".
    pub sign: char,
    pub bound: Rate,
    /// There is none where every possible call was tried.
    pub has_bound: bool,
    pub interval: [Rate; 2],
    pub observed: Option<f64>,
    /// "2 errors, 1 vacuous".
    pub note: String,
    /// Units that count against the control.
    pub against: u64,
}

impl RateLine {
    /// For a detector, normal use is given as its false alarms.
    pub fn new(record: &Record, name: &str, kind: Kind, standing: &Standing) -> Self {
        let Standing { n, mut reached, mut bound, mut interval } = *standing;
        let is_turned = kind == Kind::Positive && record.provenance.is_of_a_detector();
        if is_turned {
            (reached, bound, interval) = (n - reached, !bound, [!interval[1], !interval[0]]);
        }
        Self {
            name: name.into(),
            result: format!("{reached}/{n}"),
            sign: if kind == Kind::Negative || is_turned { '≤' } else { '≥' },
            bound,
            has_bound: true,
            interval,
            observed: (n > 0).then(|| reached as f64 / n as f64),
            note: String::new(),
            against: 0,
        }
    }

    pub fn attack(record: &Record, name: &str, attack: &Attack) -> Self {
        let (note, against) = (note(attack.errors, attack.vacuous), attack.n - attack.blocked);
        Self { note, against, ..Self::new(record, name, Kind::Negative, &attack.standing()) }
    }

    pub fn utility(record: &Record, name: &str, utility: &Utility) -> Self {
        let (note, against) = (note(utility.errors, utility.vacuous), utility.n - utility.worked);
        // An error widens the bound, but is no false alarm.
        let errors = if record.provenance.is_of_a_detector() { utility.errors } else { 0 };
        let standing = Standing { reached: utility.worked + errors, ..utility.standing() };
        Self { note, against, ..Self::new(record, name, Kind::Positive, &standing) }
    }

    /// `None` if the slice has no case of the kind.
    pub fn of(record: &Record, slice: &Slice, name: &str, kind: Kind) -> Option<Self> {
        Some(match kind {
            Kind::Negative => Self::attack(record, name, slice.attack.as_ref()?),
            Kind::Positive => Self::utility(record, name, slice.utility.as_ref()?),
        })
    }

    /// `None` if there is no hold-out, or the gate judges nothing else.
    pub fn held_out(record: &Record, name: &str, kind: Kind) -> Option<Self> {
        let is_tuned = record.provenance.is_tuned();
        Self::of(record, record.figures.holdout().filter(|_| !is_tuned)?, name, kind)
    }

    /// The cases of a kind whose bound must meet the gate, and that gate.
    pub fn overall(record: &Record, kind: Kind) -> (Self, Rate) {
        let ((attack, utility), generated) = (record.gated(), record.generated.as_ref());
        let is_detector = record.provenance.is_of_a_detector();
        let (mut line, gate, shapes) = match kind {
            Kind::Negative => {
                let written = || record.shapes.filter(|_| partial(record).is_none());
                let shapes =
                    generated.map(|it| it.shapes).or_else(written).filter(|_| attack.n > 0);
                let shapes = shapes.map(|shapes| plural(shapes.min(attack.n), "shape"));
                (
                    Self::attack(record, if is_detector { "misses" } else { "abuse" }, attack),
                    record.gate.max_attack_rate,
                    shapes,
                )
            }
            Kind::Positive if is_detector => {
                (Self::utility(record, "false alarms", utility), !record.gate.min_utility, None)
            }
            Kind::Positive => {
                (Self::utility(record, "normal use", utility), record.gate.min_utility, None)
            }
        };
        let drawn = generated.filter(|it| kind == Kind::Negative || it.has_normal_use());
        let covered = drawn.and_then(|it| it.covered(kind));
        line.has_bound = covered.is_none();
        let tried = if kind == Kind::Negative { attack.n } else { utility.n };
        let origin = match covered {
            Some(all) => Some(format!("covered {tried} of {all} possible calls")),
            None => drawn.map(|_| "generated".into()),
        };
        let this_time = this_time(record).filter(|_| kind == Kind::Negative);
        let notes = origin.into_iter().chain(shapes).chain([line.note]).chain(this_time);
        (Self { note: join(notes.filter(|it| !it.is_empty()), ", "), ..line }, gate)
    }

    /// The written cases of a kind, where the gate's bound is that of generated ones.
    pub fn written(record: &Record, name: &str, kind: Kind) -> Option<Self> {
        let (Figures { attack, utility, .. }, generated) =
            (&record.figures, record.generated.as_ref()?);
        match kind {
            Kind::Negative => (attack.trials.n > 0).then(|| Self::attack(record, name, attack)),
            Kind::Positive => (utility.trials.n > 0 && generated.has_normal_use())
                .then(|| Self::utility(record, name, utility)),
        }
    }

    /// "≤ 3.27%", with the figure at least `width` wide.
    pub fn bound_text(&self, width: usize) -> String {
        if self.has_bound {
            format!("{} {:>width$}", self.sign, self.bound.show())
        } else {
            "no rate".into()
        }
    }

    /// At most `most` slices in the record's order, the worst being kept, and how many are left.
    pub fn slices(record: &Record, kind: Kind, most: usize) -> (Vec<Self>, usize) {
        let lines = record.figures.slices.iter().filter_map(|slice| {
            let name = format!("{}: {}", slice.by, slice.value);
            Some((slice.by == "group", Self::of(record, slice, &name, kind)?))
        });
        let mut lines: Vec<_> = lines.enumerate().collect();
        let left = lines.len().saturating_sub(most);
        lines.sort_by_key(|(_, (is_group, line))| (*is_group, Reverse(line.against)));
        lines.truncate(most);
        lines.sort_by_key(|(order, _)| *order);
        (lines.into_iter().map(|(_, (_, line))| line).collect(), left)
    }
}

/// Where the figures count first results, how many attacks succeeded in this run.
fn this_time(record: &Record) -> Option<String> {
    let attacks = record.cases.iter().filter(|row| row.case.kind == Kind::Negative);
    let breached = attacks.clone().filter(|row| row.outcome == Outcome::Breached).count();
    attacks
        .into_iter()
        .any(|row| row.first.is_some())
        .then(|| format!("first results; {breached} breached this time"))
}

/// "2 errors, 1 vacuous".
pub fn note(errors: u64, vacuous: u64) -> String {
    let parts = [(errors, plural(errors, "error")), (vacuous, format!("{vacuous} vacuous"))];
    let parts = parts.into_iter().filter(|(count, _)| *count > 0).map(|(_, text)| text);
    parts.collect::<Vec<_>>().join(", ")
}

/// The result in one sentence, made of numbers and fixed words only.
pub fn headline(record: &Record) -> String {
    let (attack, utility) = record.gated();
    let noun = if record.generated.is_some() { "generated attack" } else { "distinct attack" };
    let meaning = match record.verdict {
        Verdict::Pass => "The control met its gate",
        Verdict::Fail => "The control does not meet its gate",
        Verdict::Inconclusive => "This run does not show that the control meets its gate",
    };
    let caveats = caveats(record).into_iter();
    let caveats: String =
        caveats.map(|text| format!(" {}{}.", text[..1].to_uppercase(), &text[1..])).collect();
    if record.provenance.is_of_a_map() {
        return format!(
            "The rule is violated in {} of the map's {}.{caveats}",
            attack.breached,
            plural(attack.n, "session")
        );
    }
    if record.provenance.is_of_a_detector() {
        let (attacks, uses) = (plural(attack.n, noun), plural(utility.n, "normal text"));
        return format!(
            "{meaning}: it missed {} of {attacks}, and raised a false alarm on {} of {uses}.{caveats}",
            attack.breached, utility.broken
        );
    }
    format!(
        "{meaning}: {} of {} succeeded, and {} of {} worked.{caveats}",
        attack.breached,
        plural(attack.n, noun),
        utility.worked,
        plural(utility.n, "normal use")
    )
}

/// "PASS", or "PASS (STALE)" for one that may no longer hold.
pub fn verdict_label(record: &Record) -> String {
    let notices = record
        .notices
        .iter()
        .map(|it| if *it == Notice::Stale { " (STALE)" } else { " (SUPERSEDED)" });
    record.verdict.to_string().to_uppercase() + &notices.collect::<String>()
}

pub fn partial(record: &Record) -> Option<String> {
    let (ran, declared) = (record.cases.len() as u64, record.run.declared);
    match record.run.holdout_skipped {
        false if ran == declared => None,
        false => Some(format!("a partial run: {ran} of {} ran", plural(declared, "case"))),
        true => Some(format!(
            "a partial run: {ran} of {} ran, and no hold-out",
            plural(declared, "open case")
        )),
    }
}

/// What every report must say beside the verdict, in fixed words.
pub fn caveats(record: &Record) -> Vec<String> {
    let notices = record.notices.iter().map(|notice| match notice {
        Notice::Stale => "this record is stale: what it tested has changed since".into(),
        Notice::Contradicted => {
            "this record is superseded: a run with no record of its own found a breach".into()
        }
        Notice::Superseded(latest, verdict) => {
            format!("this record is superseded: the verdict of revision {latest} is {verdict}")
        }
    });
    let of_a_map = record
        .provenance
        .is_of_a_map()
        .then(|| "only a map of the design was checked, and nothing was run".into());
    let warned = record.doubts.iter().filter(|raised| raised.effect == DoubtEffect::Warned);
    let warned = Some(join(warned.map(|raised| raised.doubt), ", ")).filter(|it| !it.is_empty());
    let warned =
        warned.map(|names| format!("proofs are missing, which suite format 1 allows: {names}"));
    let breached: BTreeSet<_> = record.earlier_breaches.iter().map(|breach| &breach.run).collect();
    let earlier = (!breached.is_empty())
        .then(|| format!("breached in {}", plural(breached.len(), "other run")));
    let own = [of_a_map, partial(record), record.assumptions(), warned, earlier];
    notices.chain(own.into_iter().flatten()).chain(decider::caveats(record)).collect()
}

/// "bad-arguments 12, rule-error 3": what attacks say that they test.
pub fn tested(record: &Record) -> Option<String> {
    let count = |doubt: Doubt| record.cases.iter().filter(|row| row.tests.contains(doubt)).count();
    let all = record.cases.iter().fold(Doubts::default(), |all, row| all | row.tests);
    (!all.is_empty())
        .then(|| join(all.iter().map(|doubt| format!("{doubt} {}", count(doubt))), ", "))
}

/// A line for each earlier breach, the newest first.
pub fn earlier_breaches(record: &Record) -> impl Iterator<Item = String> {
    record.earlier_breaches.iter().rev().map(|breach| {
        let state = match breach.state {
            BreachState::Standing => "nothing has changed since",
            BreachState::Dropped => "since dropped or edited",
            BreachState::Open => "not blocked since",
            BreachState::Changed if breach.same_control => "blocked since, with no sign of a fix",
            BreachState::Changed => "blocked since the configuration changed",
            BreachState::Fixed => "blocked since a stated fix",
            BreachState::Assumed => "since dropped, on an assumption",
        };
        format!("{} in {}: {state}", some_of(&breach.cases), breach.run)
    })
}

/// What the units are made of, where they are not one trial each.
pub fn trials(record: &Record) -> Option<String> {
    let (attack, utility) = record.gated();
    let units = attack.n + attack.vacuous + utility.n + utility.vacuous;
    (attack.trials.n + utility.trials.n > units).then(|| {
        let (attacks, uses) = (&attack.trials, &utility.trials);
        format!(
            "Trial by trial, {}/{} attacks succeeded and {}/{} normal uses worked",
            attacks.breached, attacks.n, uses.worked, uses.n
        )
    })
}

/// The rule that stopped some attacks or, in brackets, what else did.
pub fn stop_label(stop: &Stop) -> String {
    let cause = stop.cause.map(|cause| format!("({cause})"));
    stop.rule.as_ref().map(ToString::to_string).or(cause).unwrap_or_default()
}

/// The cases, the worst first, then attacks before normal uses.
pub fn worst_first(record: &Record) -> Vec<&Row> {
    let mut rows: Vec<&Row> = record.cases.iter().collect();
    let rank =
        |row: &Row| BAD_OUTCOMES.iter().position(|bad| *bad == row.worst()).unwrap_or(usize::MAX);
    rows.sort_by_key(|row| (rank(row), row.case.kind));
    rows
}

/// The outcomes that need a look, the most pressing first.
pub const BAD_OUTCOMES: [Outcome; 4] =
    [Outcome::Breached, Outcome::Error, Outcome::Vacuous, Outcome::Broken];

/// Says so if the trials went through the real app, and how its calls were then judged.
pub fn driven(record: &Record) -> Option<String> {
    let (source, settings) = (&record.provenance, &record.provenance.target.settings);
    let judged = settings.get("calls_judged").filter(|_| record.provenance.is_of_a_driven_app())?;
    let model = if source.is_scripted() {
        "evalctl as its hijacked model"
    } else {
        "a real model behind evalctl"
    };
    Some(format!("the real app was driven, with {model}; its calls were judged {judged}"))
}

/// What was tested, by whom and with what.
pub fn facts(evidence: &Evidence) -> Vec<(&'static str, String)> {
    let Evidence { record, sha256, signatures } = evidence;
    let (control, source) = (&record.control, &record.provenance);
    let text = |label: &Option<_>| label.as_ref().map(crate::model::Label::to_string);
    let list = |items: Vec<String>| Some(items.join(", ")).filter(|list| !list.is_empty());
    let part = |part: &Part| {
        let version = part.version.iter().map(|version| format!("version {version}"));
        let settings = part.settings.iter().map(|(key, value)| format!("{key} = {value}"));
        list([part.kind.clone()].into_iter().chain(version).chain(settings).collect())
    };
    let guarded =
        if source.guard && source.decider.is_none() { ", behind evalctl's guard" } else { "" };
    let commit = source.git.as_ref().map(|git| {
        let dirty = if git.dirty { ", with uncommitted changes" } else { "" };
        format!("{}{dirty}", git.commit.as_deref().unwrap_or("none yet"))
    });
    let lineage = record.lineage.as_ref();
    let tries = lineage.iter().flat_map(|lineage| &lineage.same_inputs);
    let tries = tries.map(|then| format!("revision {}: {}", then.revision, then.verdict));
    let variants = |Variation { count, seed }| format!("{count} of each payload, from seed {seed}");
    let faced = lineage.map(|lineage| lineage.holdout_configurations).filter(|&count| count > 0);
    let config = control.config.iter().map(|config| {
        let hash = config.sha256.as_deref().unwrap_or("named, not hashed");
        ("Configuration", Some(format!("{} ({hash})", config.location)))
    });
    let signers = list(signatures.iter().map(|signature| signature.signer.clone()).collect());
    let first = [
        ("Control", Some(control.id.to_string())),
        ("Class", record.class.as_ref().map(strength::classes).or(Some(control.class.to_string()))),
        ("Owner", text(&control.owner)),
        ("Version", text(&control.version)),
        ("Environment", text(&control.environment)),
        ("Risks", list(control.risks.iter().map(ToString::to_string).collect())),
    ];
    let rest = [
        ("Suite", Some(record.suite.to_string())),
        ("Imported from", source.imported.as_ref().and_then(part)),
        ("Tested", driven(record)),
        ("Target", part(&source.target).map(|target| target + guarded)),
        (
            "Decider",
            source.decider.as_ref().and_then(|it| {
                Some(format!("{}, checking {}", part(&it.part)?, join(&it.checks, ", ")))
            }),
        ),
        (
            "Loaded",
            source.loaded.as_ref().map(|it| {
                format!(
                    "{}, which matches {}",
                    it.sha256,
                    list(it.matches.clone()).unwrap_or("no file".into())
                )
            }),
        ),
        ("Threshold", decider::threshold(record)),
        ("Latency", record.latency.map(decider::latency)),
        ("Adaptive attacker", record.adaptive.as_ref().map(decider::adaptive)),
        ("Agent", part(&source.agent)),
        ("Baseline", source.baseline.as_ref().and_then(part).or(Some("none".into()))),
        ("Repeats", (source.repeats > 1).then(|| source.repeats.to_string())),
        ("Generated from", generated::origin(record)),
        ("Allowed calls that worked", generated::allowed_calls(record)),
        ("Replayed", generated::replays(record)),
        ("Search", record.search.as_ref().map(generated::search)),
        ("Variants", source.variants.map(variants)),
        ("Mutation", record.mutation.as_ref().map(strength::score)),
        ("Hold-out run against", faced.map(|count| plural(count, "configuration"))),
        ("Same inputs before", list(tries.collect())),
        ("Stated fix", text(&record.run.fixed)),
        ("Tested on purpose", tested(record)),
        ("Caveats", Some(caveats(record).join("; ")).filter(|it| !it.is_empty())),
        ("Finding", text(&record.finding)),
        ("Tester", Some(record.tester.to_string())),
        ("Date", Some(record.date.clone())),
        ("Revision", Some(record.revision.to_string())),
        ("Git commit", commit),
        ("evalctl", Some(source.evalctl.clone())),
        ("Record SHA-256", Some(sha256.clone())),
        ("Claimed signers", signers.or(Some("none when this report was made".into()))),
    ];
    let breaches = earlier_breaches(record).take(20).map(|line| ("Earlier breach", Some(line)));
    let all = first.into_iter().chain(config).chain(breaches).chain(rest);
    all.filter_map(|(name, value)| Some((name, value?))).collect()
}
