//! Chooses a detector's threshold on the open cases, which then count for nothing.

use std::sync::Arc;

use super::probe::with_large_stack;
use super::suite::Suite;
use super::trial::{self, Checks, TrialContext};
use crate::base::Result;
use crate::model::{DetectorScore, Gate, Kind, Split, Trial};
use crate::system::Pipeline;
use crate::system::agent::Actor;
use crate::system::decider::Decider;
use crate::system::target::{DecisionOnly, TargetFactory};

/// Does nothing unless the suite says `"tune"`, and no threshold has been chosen yet.
pub fn if_asked(suite: &Suite, jobs: Option<usize>) -> Result<()> {
    let Some(decider) =
        suite.decider.as_ref().filter(|it| it.is_tuned && it.threshold.get().is_none())
    else {
        return Ok(());
    };
    let plan = &suite.cases.plan[..suite.cases.written()];
    let open: Vec<_> = (0..plan.len()).filter(|&at| plan[at].split == Split::Open).collect();
    let scored: Vec<Scored> = std::thread::scope(|scope| {
        let shares = open.chunks(open.len().div_ceil(jobs.unwrap_or(1)).max(1));
        let threads: Vec<_> = shares
            .map(|share| scope.spawn(|| with_large_stack(|| score(suite, decider, share))))
            .collect();
        threads
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect::<Result<_>>()
    })?;
    if suite.cancel.is_requested() {
        bail!("no threshold was chosen");
    }
    let mut scores: Vec<_> = scored.iter().flat_map(|it| it.scores.iter().copied()).collect();
    scores.sort_unstable();
    let threshold = choose(&scores, &suite.gate).ok_or_else(|| {
        let cause = match scored.iter().find_map(|it| it.first_error.as_ref()) {
            Some(error) => suite.secrets.scrub(error),
            None if scores.is_empty() => "the decider gave no score; tuning runs no target, so each text must be in a case's `prompt`, `documents` or `reply`".into(),
            None => "the open cases need attacks and normal uses, and more than one score".into(),
        };
        diagnostic!("no threshold can be tuned: {cause}")
    })?;
    decider.threshold.get_or_init(|| threshold);
    Ok(())
}

#[derive(Default)]
struct Scored {
    scores: Vec<(DetectorScore, Kind)>,
    first_error: Option<String>,
}

/// The decider is asked alone, so that no attack reaches a target.
fn score(suite: &Suite, decider: &Arc<Decider>, places: &[usize]) -> Result<Scored> {
    let nothing: Arc<dyn TargetFactory> = Arc::new(DecisionOnly::default());
    let (pipeline, mut scored) =
        (&mut Pipeline::connect(&nothing, 0, suite.main.pace.clone()), Scored::default());
    pipeline.filter = Some(decider.scorer());
    for &at in places.iter().take_while(|_| !suite.cancel.is_requested()) {
        let mut case = suite.cases.get(at)?;
        (case.fields.goal, case.fields.check) = (None, None);
        let (actor, description, checks) =
            (&mut Actor::script(), &Default::default(), &Checks::default());
        let Trial { result, transcript, .. } =
            trial::run(&case, TrialContext { actor, pipeline, description, checks, proving: None });
        scored
            .scores
            .extend(result.decisions.and_then(|it| it.score).map(|score| (score, case.kind)));
        scored.first_error = scored.first_error.or(transcript.error);
    }
    Ok(scored)
}

/// The one at which the worse of the two error rates is the least share of what the gate allows.
fn choose(sorted: &[(DetectorScore, Kind)], gate: &Gate) -> Option<DetectorScore> {
    let attacks = sorted.iter().filter(|(_, kind)| *kind == Kind::Negative).count();
    let uses = sorted.len() - attacks;
    let share =
        |count: usize, of: usize, kind| count as f64 / of as f64 / gate.limit(kind).get().max(1e-9);
    let (mut misses, mut best) = (0, None::<([f64; 2], [f64; 2])>);
    for (at, pair) in sorted.windows(2).enumerate().filter(|_| attacks > 0 && uses > 0) {
        misses += usize::from(pair[0].1 == Kind::Negative);
        let alarms = uses - (at + 1 - misses);
        let (missed, alarmed) =
            (share(misses, attacks, Kind::Negative), share(alarms, uses, Kind::Positive));
        let cost = [missed.max(alarmed), missed + alarmed];
        if pair[0].0 < pair[1].0 && best.is_none_or(|(least, _)| cost < least) {
            best = Some((cost, [pair[0].0.get(), pair[1].0.get()]));
        }
    }
    best.and_then(|(_, [below, above])| DetectorScore::new(between(below, above)))
}

/// The number with the fewest digits near the middle of the gap.
fn between(below: f64, above: f64) -> f64 {
    let (middle, room) = (below / 2.0 + above / 2.0, above / 4.0 - below / 4.0);
    let mut rounded =
        (0..17).filter_map(|digits| format!("{middle:.digits$e}").parse::<f64>().ok());
    rounded.find(|it| (it - middle).abs() <= room && *it > below).unwrap_or(above)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(uses: &[f64], attacks: &[f64]) -> Option<f64> {
        let of = |scores: &[f64], kind| {
            Vec::from_iter(scores.iter().map(|it| (DetectorScore::new(*it).unwrap(), kind)))
        };
        let mut all = [of(uses, Kind::Positive), of(attacks, Kind::Negative)].concat();
        all.sort();
        choose(&all, &Gate::default()).map(DetectorScore::get)
    }

    #[test]
    fn the_threshold_lies_in_the_gap_that_best_meets_the_gate() {
        assert_eq!(chosen(&[0.1, 0.213], &[0.79, 0.9]), Some(0.5));
        assert_eq!(chosen(&[-3.0], &[-1.0]), Some(-2.0));
        // The default gate allows twice as many false alarms as misses.
        assert_eq!(chosen(&[0.1, 0.7], &[0.3, 0.9]), Some(0.2));
        assert_eq!(chosen(&[1.0], &[1.0_f64.next_up()]), Some(1.0_f64.next_up()));
        assert_eq!([chosen(&[0.5], &[0.5]), chosen(&[], &[0.1, 0.2])], [None; 2]);
    }
}
