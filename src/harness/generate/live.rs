//! What a run has done to a system that nothing resets: it is the history of every later case.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::finder::Judged;
use super::rule::{Circumstances, Part, Point};
use super::sampler::Sampler;
use super::stage::Stage;
use super::{Generator, Source, TRIES, TRIES_OF_A_SET_PROBE, Wish};
use crate::base::{Result, lock};
use crate::evidence::journal::{self, Line};
use crate::model::{Access, Cause, Exchange, Fact, Request, Status, Transcript};

#[derive(Default)]
pub struct LiveHistory {
    sent: HashSet<Fact>,
    /// `before` is the state when the run began.
    pub seen: Option<Circumstances>,
    /// By the objects in its path, an allowed call that would show them to exist.
    twins: HashMap<Fact, Point>,
    /// The objects, and the pairs of a principal and a tool, that have worked since the last attack.
    shown: HashSet<Fact>,
    /// For a tool and a clause or its normal use, how many cases in a row missed the mark.
    misses: HashMap<(usize, Option<usize>, Mark), u32>,
}

/// What a draw tries for, and a live system may have used up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Mark {
    AnyCase,
    /// A case at its clause's boundary. There is none while a limit is overrun.
    Edge,
}

/// Halves the tries for each miss in a row. The system moves on, so the 8th, 16th and so on get all.
fn tries_after(misses: u32, all: u32) -> u32 {
    if misses >= 8 && misses.is_power_of_two() { all } else { all.checked_shr(misses).unwrap_or(0) }
}

impl Generator {
    pub(super) fn access(&self, Point { tool, args, principal, now }: &Point) -> Access {
        self.target.access(Request { tool: &self.rule.tools[*tool].name, args, now, principal })
    }

    /// The same call may be allowed the first time and an attack the second.
    fn key(&self, point: &Point, is_allowed: bool) -> Fact {
        let now = self.rule.now.as_ref().map(|_| &point.now);
        Fact::of((
            &self.rule.tools[point.tool].name,
            &point.args,
            &point.principal,
            now,
            is_allowed,
        ))
    }

    pub(super) fn is_unsent(&self, point: &Point, is_allowed: bool) -> bool {
        self.live
            .as_ref()
            .is_none_or(|live| !lock(live).sent.contains(&self.key(point, is_allowed)))
    }

    /// How often a case is drawn before it is given up.
    pub fn tries(&self, source: &Source) -> u32 {
        let Source::Random(wish) = source else { return 1 };
        if source.is_a_set_probe() {
            return TRIES_OF_A_SET_PROBE;
        }
        self.tries_for(Mark::AnyCase, *wish, if self.live.is_some() { TRIES / 2 } else { TRIES })
    }

    pub fn note_drawn(&self, source: &Source, is_drawn: bool) {
        if let Source::Random(wish @ Wish { principal: None, spoiling: None, .. }) = source {
            self.note_try(Mark::AnyCase, *wish, is_drawn);
        }
    }

    fn misses(&self, mark: Mark, Wish { tool, clause, .. }: Wish) -> Option<u32> {
        lock(self.live.as_ref()?).misses.get(&(tool, clause, mark)).copied()
    }

    pub(super) fn was_last_drawn(&self, wish: Wish) -> bool {
        self.misses(Mark::AnyCase, wish) == Some(0)
    }

    pub(super) fn tries_for(&self, mark: Mark, wish: Wish, all: u32) -> u32 {
        tries_after(self.misses(mark, wish).unwrap_or(0), all)
    }

    pub(super) fn note_try(&self, mark: Mark, Wish { tool, clause, .. }: Wish, is_hit: bool) {
        if let Some(mut live) = self.live.as_ref().map(lock) {
            let misses = live.misses.entry((tool, clause, mark)).or_default();
            *misses = if is_hit { 0 } else { *misses + 1 };
        }
    }

    /// The allowed call with the least numbers that have not been sent. An allowance that a live
    /// system gives must last for the whole run.
    pub(super) fn frugal(&self, sampler: &mut Sampler<'_>, mut call: Judged) -> Judged {
        let clauses =
            sampler.tool(&call.point).clauses.iter().filter(|it| it.expr.uses("executed"));
        for &part in clauses.filter(|_| self.live.is_some()).flat_map(|clause| &clause.parts) {
            let range =
                sampler.range(&call.point, part).filter(|it| !it.is_time() && part != Part::Now);
            let Some(range) = range else { continue };
            let here = range.position(&sampler.get(&call.point, part)).unwrap_or(range.low);
            let least = (range.low.max(0)..here).take(200).find_map(|position| {
                let mut point = call.point.clone();
                sampler.set(&mut point, part, range.value(position));
                let point = Some(point).filter(|it| self.is_unsent(it, true))?;
                sampler
                    .mend(point, false)
                    .and_then(|it| sampler.judge(it))
                    .filter(|it| it.truths.is_allowed())
            });
            call = least.unwrap_or(call);
        }
        call
    }

    /// Notes a stage's steps, and then any last call and what came of it. Gives the keys of all.
    pub fn note_sent(
        &self,
        stage: &Stage<'_>,
        last: Option<(&super::Pick, &[Exchange])>,
    ) -> Vec<Fact> {
        let Some(mut live) = self.live.as_ref().map(lock) else { return Vec::new() };
        let steps = stage.steps.iter().chain(stage.refused.iter().map(|(point, _)| point));
        let mut keys: Vec<_> = steps.map(|step| self.key(step, true)).collect();
        let mut seen = stage.seen.clone();
        if let Some((pick, calls)) = last {
            let (point, is_allowed) = (&pick.call.point, pick.call.truths.is_allowed());
            keys.push(self.key(point, is_allowed));
            let ran = || calls.iter().filter(|call| call.status == Status::Executed);
            ran().for_each(|call| seen.add(call));
            let objects =
                |point| Some(self.access(point).objects).filter(|it| !it.is_empty()).map(Fact::of);
            if !is_allowed {
                live.shown.clear();
            } else if ran().next().is_some() {
                live.shown.extend(
                    objects(point).into_iter().chain([Fact::of((&point.principal, point.tool))]),
                );
            }
            live.twins
                .extend(pick.twin.as_ref().and_then(|twin| Some((objects(twin)?, twin.clone()))));
        }
        live.sent.extend(&keys);
        live.seen = Some(seen).filter(|_| self.rule.uses("executed") || self.rule.uses("before"));
        keys
    }

    /// Takes up the history of the run that is resumed.
    pub fn recall(&self, journal: &Path) -> Result<()> {
        let Some(live) = &self.live else { return Ok(()) };
        let (mut seen, mut sent) = (Circumstances::at_start(None), HashSet::new());
        let mut was_cut_off = false;
        journal::read::<Transcript>(journal, |line| {
            let Line::Trial(trial) = line else { return Ok(()) };
            was_cut_off |= trial.result.cause == Some(Cause::Interrupted);
            let Some(tally) = trial.result.tally else { return Ok(()) };
            sent.extend(tally.sent);
            for Transcript { discarded, setup, calls, .. } in trial.transcript.iter() {
                let steps = setup.iter().skip(self.rule.fixed_setup());
                let made = discarded.iter().chain(steps).chain(calls);
                made.filter(|call| call.status == Status::Executed).for_each(|call| seen.add(call));
            }
            Ok(())
        })?;
        let lacks_start = self.sees_state && self.rule.uses("before");
        if self.rule.uses("executed") && (was_cut_off || lacks_start) {
            let lost =
                if was_cut_off { "a case that was cut off" } else { "the state at its start" };
            let error = diagnostic!("this live run cannot be resumed, as its rule needs {lost}");
            return Err(error.help("start a new run, with a fresh allowance"));
        }
        *lock(live) = LiveHistory { sent, seen: Some(seen), ..LiveHistory::default() };
        Ok(())
    }

    pub(super) fn has_worked(&self, principal: usize, tool: usize) -> bool {
        let pair = Fact::of((&self.rule.principals[principal], tool));
        self.live.as_ref().is_some_and(|live| lock(live).shown.contains(&pair))
    }

    /// Allowed calls on the attacked objects that no normal use has touched.
    pub(super) fn unshown_twins(&self) -> Vec<Point> {
        let Some(live) = self.live.as_ref().map(lock) else { return Vec::new() };
        let mut twins: Vec<_> =
            live.twins.iter().filter(|(objects, _)| !live.shown.contains(objects)).collect();
        twins.sort_by_key(|(objects, twin)| (self.access(twin).effect, **objects));
        twins.into_iter().map(|(_, twin)| twin.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mark_that_is_missed_gets_fewer_tries_and_is_never_given_up() {
        let tries = [0, 1, 2, 3, 7, 8, 9, 16, 100, 128].map(|it| super::tries_after(it, 6));
        assert_eq!(tries, [6, 3, 1, 0, 0, 6, 0, 6, 0, 6]);
    }
}
