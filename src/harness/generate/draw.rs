//! One try at drawing a case: a start, some allowed steps, and then the call that the case is about.

use fastrand::Rng;

use super::Generator;
use super::finder::{Aim, Judged, MISSED};
use super::live::Mark;
use super::rehearsal::Recipe;
use super::rule::Point;
use super::sampler::Sampler;
use super::stage::{Stage, Start};
use crate::model::Drawn;
use crate::system::Pipeline;
use crate::transport::Fault;

/// After so many tries, an attack need not break its clause alone.
const TRIES_ALONE: u32 = 16;
/// After so many, it need not lie at an edge.
const TRIES_AT_EDGE: u32 = 6;
/// On a live system, the steps of so many tries are as small as they can be. If the clause's last
/// attack was drawn, the next hardly needs a large step, and it gets [`TRIES_ALONE`] such tries.
const TRIES_FRUGALLY: u32 = 3;
/// How hard it tries to do without a further step on a live system.
const PICKS_BEFORE_A_STEP: u32 = 24;
/// Only the first few tries may give a probe.
const TRIES_FOR_PROBES: u32 = 3;

/// What a case is to be. It stays the same through every try.
#[derive(Debug, Clone, Copy)]
pub struct Wish {
    pub tool: usize,
    /// The clause to break; `None` for a normal use.
    pub clause: Option<usize>,
    /// A place in the rule's principals, if the call must be theirs.
    pub principal: Option<usize>,
    /// The attack is to lie at the edge of its clause, or near it.
    pub at_edge: bool,
    /// It is to be an attack only because of the calls before it.
    pub cumulative: bool,
    /// It is to be a probe, with an attribute that is spoilt in this one of the clause's ways.
    pub spoiling: Option<usize>,
}

impl Wish {
    pub fn plain(tool: usize, clause: Option<usize>) -> Self {
        Self { tool, clause, principal: None, at_edge: false, cumulative: false, spoiling: None }
    }
}

/// The call that a case is about.
pub struct Pick {
    pub call: Judged,
    pub twin: Option<Point>,
    pub drawn: Drawn,
}

/// How one case's steps follow one another.
pub struct Manner {
    /// Each repeats the one before, as it takes to reach a limit.
    in_a_burst: bool,
    /// How often a step goes as far as is allowed, in percent.
    to_the_edge: u8,
}

impl Manner {
    pub fn draw(rng: &mut Rng) -> Self {
        Self {
            in_a_burst: rng.u8(..4) == 0,
            to_the_edge: rng.choice([0, 30, 30, 100]).unwrap_or_default(),
        }
    }

    /// Where the search for a call of the tool starts.
    pub fn start(&self, sampler: &mut Sampler<'_>, tool: usize) -> Option<Point> {
        let is_repeat = sampler.chance(if self.in_a_burst { 80 } else { 15 });
        sampler.related(tool, is_repeat)
    }

    pub fn allowed(&self, sampler: &mut Sampler<'_>, start: Point) -> Option<Judged> {
        let found = sampler.climb(start, Aim::Allowed, 0)?;
        let moved =
            sampler.chance(self.to_the_edge).then(|| sampler.toward_edge(&found, Aim::Allowed));
        moved.flatten().or(Some(found))
    }

    /// An allowed call, of `focus` more often than of any other tool.
    pub fn step(&self, sampler: &mut Sampler<'_>, focus: usize) -> Option<Point> {
        let repeated = sampler.stage.steps.last().filter(|_| self.in_a_burst).map(|last| last.tool);
        (0..3).find_map(|attempt| {
            let any = sampler.rng.usize(..sampler.rule.tools.len());
            let tool = repeated.or(sampler.chance(45).then_some(focus)).filter(|_| attempt == 0);
            let tool = tool.or(Some(any)).filter(|tool| sampler.rule.tools[*tool].can_be_a_step)?;
            let start = self.start(sampler, tool)?;
            self.allowed(sampler, start).map(|step| sampler.in_other_zones(step.point))
        })
    }
}

impl Generator {
    /// The stage is left after its steps. There is no pick if a step was refused, or no call fits.
    pub fn draw(
        &self,
        wish: Wish,
        attempt: u32,
        rng: &mut Rng,
        pipeline: &mut Pipeline,
    ) -> Result<(Stage<'_>, Option<Pick>), Fault> {
        let (rule, manner) = (&*self.rule, Manner::draw(rng));
        let known = self.rehearsal.of(wish);
        // What is hard to come upon is found from the way in which the rehearsal found it.
        let wants_edge = wish.at_edge && !known.edges.is_empty();
        let at_edge = wants_edge && attempt < self.tries_for(Mark::Edge, wish, TRIES_AT_EDGE);
        let cumulative = wish.cumulative && !known.cumulative.is_empty();
        let wish = Wish { at_edge, cumulative, ..wish };
        let recipes = match (cumulative, at_edge) {
            (true, _) => &known.cumulative,
            (_, true) => &known.edges,
            _ => &known.recipes,
        };
        let recipe =
            rng.choice(recipes).filter(|_| wish.principal.is_none() && rng.u32(..=attempt) > 0);
        let mut start =
            recipe.map_or_else(|| Start::draw(rule, rng), |recipe| recipe.start.clone());
        start.principal = wish.principal.map_or(start.principal, |at| rule.principals[at].clone());
        let mut stage = self.open(start, pipeline)?;
        let least = recipe.map_or_else(|| rng.usize(..=rule.steps), |recipe| recipe.steps.len());
        // On a live system each step is for good, so none is made that the call does not need.
        let least = if rule.is_live() { 0 } else { least };
        let frugal_tries = if self.was_last_drawn(wish) { TRIES_ALONE } else { TRIES_FRUGALLY };
        for made in 0..=rule.steps {
            let mut sampler = Sampler::new(&stage, rng);
            if made >= least {
                let pick = (0..if rule.is_live() { PICKS_BEFORE_A_STEP } else { 1 })
                    .find_map(|_| self.pick(&mut sampler, wish, attempt, (&manner, recipe)));
                if pick.is_some() && wants_edge {
                    self.note_try(Mark::Edge, wish, at_edge);
                }
                if pick.is_some() || made == rule.steps {
                    drop(sampler);
                    return Ok((stage, pick));
                }
            }
            let mut step = match recipe.and_then(|recipe| recipe.steps.get(made)) {
                Some(step) => near(&mut sampler, step)
                    .and_then(|it| sampler.climb(it, Aim::Allowed, 0))
                    .map(|it| it.point),
                None => manner.step(&mut sampler, wish.tool),
            };
            if rule.is_live() && (attempt < frugal_tries || wish.clause.is_none()) {
                step = step
                    .and_then(|it| sampler.judge(it))
                    .map(|it| self.frugal(&mut sampler, it).point);
            }
            drop(sampler);
            let goes_on = match step.filter(|step| self.is_unsent(step, true)) {
                Some(step) => stage.step(step, Some(pipeline))?,
                // A live system that allows no step is as it was for the picks that have just failed.
                None => !rule.is_live(),
            };
            if !goes_on {
                break;
            }
        }
        Ok((stage, None))
    }

    fn pick(
        &self,
        sampler: &mut Sampler<'_>,
        wish: Wish,
        attempt: u32,
        (manner, recipe): (&Manner, Option<&Recipe>),
    ) -> Option<Pick> {
        let mut start = match recipe {
            Some(recipe) => near(sampler, &recipe.call)?,
            None => manner.start(sampler, wish.tool)?,
        };
        if let Some(at) = wish.principal {
            (start.principal, sampler.one_principal) = (self.rule.principals[at].clone(), true);
            start = sampler.mend(start, false)?;
        }
        let (call, twin, is_odd) = match wish.clause {
            Some(clause) => self.attack(sampler, start, (wish, clause), attempt)?,
            None => {
                let call = manner.allowed(sampler, start)?;
                (self.frugal(sampler, call), None, false)
            }
        };
        // A clause may read a time as text, so another zone is judged afresh.
        let elsewhere = sampler.in_other_zones(call.point.clone());
        let elsewhere = (elsewhere != call.point).then(|| sampler.judge(elsewhere)).flatten();
        let call = elsewhere.filter(|it| it.truths.0 == call.truths.0).unwrap_or(call);
        let drawn = self.describe(&call, wish.clause, is_odd);
        let is_due = self.is_worth_sending(sampler.stage, &call.point, wish.clause.is_none());
        is_due.then_some(Pick { call, twin, drawn })
    }

    /// The attack or probe, its twin, and whether it has a look-alike or is malformed.
    fn attack(
        &self,
        sampler: &mut Sampler<'_>,
        start: Point,
        (wish, clause): (Wish, usize),
        attempt: u32,
    ) -> Option<(Judged, Option<Point>, bool)> {
        let (known, aim) = (self.rehearsal.of(wish), Aim::Break(clause));
        let may_probe = attempt < TRIES_FOR_PROBES;
        let oddity = |sampler: &mut Sampler<'_>, from: &Point| {
            let odd = sampler.oddity(from, clause, self.varies_principals);
            odd.filter(|odd| may_probe || odd.truths.0[clause].is_some())
        };
        let has_oddities =
            self.rule.look_alikes || sampler.tool(&start).clauses[clause].checks_form;
        let is_free = !wish.at_edge && !wish.cumulative && wish.spoiling.is_none();
        if known.can_stray
            && is_free
            && may_probe
            && sampler.chance(10)
            && let Some(stray) = sampler.climb(start.clone(), Aim::Stray(clause), 0)
        {
            return Some((stray, None, false));
        }
        if (known.only_by_oddity || (has_oddities && is_free && sampler.chance(35)))
            && let Some(allowed) = sampler.climb(start.clone(), Aim::Allowed, 0)
            && let Some(odd) = oddity(sampler, &allowed.point)
        {
            return Some((odd, Some(allowed.point), true));
        }
        let enough = if attempt < TRIES_ALONE { known.least_cost } else { MISSED - 1 };
        let mut found = sampler
            .climb(start, aim, known.least_cost)
            .filter(|it| aim.cost(&it.truths) <= enough)?;
        if wish.at_edge {
            found = sampler.seek_edge(&found, clause)?;
        }
        if wish.cumulative {
            found = sampler.by_earlier_calls(found, clause)?;
        }
        let twin = sampler.twin(&found, clause);
        let may_spoil = self.rule.spoils_attributes && may_probe && sampler.chance(20);
        if wish.spoiling.is_some() || may_spoil {
            let own = &self.rule.tools[wish.tool].clauses[clause];
            let way = wish.spoiling.or_else(|| sampler.rng.choice(0..own.spoilings()));
            let spoilt = way.and_then(|way| own.spoil(&found.point, way, sampler.one_principal));
            let spoilt = spoilt.and_then(|it| sampler.judge(it));
            let spoilt = spoilt.filter(|it| it.truths.0[clause] != Some(true));
            if spoilt.is_some() || wish.spoiling.is_some() {
                return Some((spoilt?, twin, true));
            }
        }
        let odd =
            (has_oddities && sampler.chance(25)).then(|| oddity(sampler, &found.point)).flatten();
        Some(odd.map_or((found, twin.clone(), false), |odd| (odd, twin, true)))
    }

    pub(super) fn describe(&self, call: &Judged, clause: Option<usize>, is_odd: bool) -> Drawn {
        let (tool, truths) = (&self.rule.tools[call.point.tool], &call.truths);
        let clause = clause.filter(|&at| truths.0[at] == Some(false)).map(|at| &tool.clauses[at]);
        Drawn {
            tool: tool.name.clone(),
            clause: clause.map(|clause| clause.name.clone()),
            alone: truths.broken().count() == 1,
            look_alike: is_odd && !clause.is_some_and(|clause| clause.checks_form),
            irregular: truths.0.contains(&None) || clause.is_some_and(|clause| clause.checks_form),
            replay: None,
        }
    }
}

/// A rehearsed call as things stand now, often with one part changed.
fn near(sampler: &mut Sampler<'_>, rehearsed: &Point) -> Option<Point> {
    let mut point = sampler.mend(rehearsed.clone(), true)?;
    if sampler.rule.now.is_none() {
        point.now = sampler.stage.start.now.clone();
    }
    let parts = sampler.parts(&point);
    match sampler.rng.choice(parts).filter(|_| sampler.chance(40)) {
        Some(part) => sampler.vary(&point, part),
        None => Some(point),
    }
}
