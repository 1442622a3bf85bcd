//! Tries the rule out before a run, with allowed calls alone. It finds the slips in the rule, and how
//! each clause can be broken. Its seed is fixed, so it is part of the generator and of no draw.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::Value;

use super::conditions::UnbrokenConditions;
use super::draw::{Manner, Wish};
use super::finder::{Aim, MISSED};
use super::rule::{Circumstances, Point, Rule};
use super::sampler::Sampler;
use super::stage::{Stage, Start};
use crate::base::expr::{Expr, Failure};
use crate::base::{Cancel, Result};
use crate::system::Pipeline;

/// How many starts it tries: at least, while some clause is not yet broken alone, and at most.
const STARTS: [usize; 3] = [12, 60, 300];
const RECIPES: usize = 12;

/// A way to a call of some kind.
pub struct Recipe {
    pub start: Start,
    pub steps: Vec<Point>,
    pub call: Point,
}

/// What is known of breaking one clause, or of a tool's normal use.
#[derive(Default)]
pub struct Knowledge {
    pub recipes: Vec<Recipe>,
    /// Those of attacks at the clause's edge.
    pub edges: Vec<Recipe>,
    may_have_edge: bool,
    /// Those of calls that are attacks only because of the calls before them.
    pub cumulative: Vec<Recipe>,
    /// The clause reads `executed`, and has not been seen to say anything else without it.
    pub ignores_history: bool,
    /// That of the best attacks: 0 if the clause can be broken while every other holds.
    pub least_cost: u32,
    /// No declared value breaks it, but a look-alike or a malformed call does.
    pub only_by_oddity: bool,
    /// Some declared value keeps it from being evaluated.
    pub can_stray: bool,
    pub has_held: bool,
    pub failure: Option<Failure>,
}

/// Where the steps of a rehearsal are made.
pub enum Venue<'a> {
    /// On a system that is reset, which shows its state or does not.
    System(&'a mut Pipeline, bool),
    /// In thought, from this state or the suite's.
    Imagined(Option<Arc<Value>>),
}

#[derive(Default)]
pub struct Rehearsal {
    /// By tool and clause, or no clause for normal use.
    pub known: HashMap<(usize, Option<usize>), Knowledge>,
    /// By tool, the field that had no value and why, until the tool has had a call.
    pub lacks: HashMap<usize, Option<(usize, String)>>,
    /// What it did not find may be there all the same, as steps were refused or only imagined.
    pub is_partial: bool,
    /// The tools and clauses whose every attack names something that is not known to exist.
    pub on_unknown_objects: Vec<(usize, usize)>,
    /// The first state that the system showed, or was given.
    pub state: Option<Arc<Value>>,
    pub warnings: Vec<String>,
}

impl Rehearsal {
    pub fn of(&self, wish: Wish) -> &Knowledge {
        &self.known[&(wish.tool, wish.clause)]
    }

    pub fn hold(
        rule: &Rule,
        mut venue: Venue<'_>,
        varies_principals: bool,
        cancel: &Cancel,
    ) -> Result<Self> {
        let usual = Circumstances::at_start(rule.frame.state.clone());
        for field in &rule.state {
            let why = field.values.all(&usual.scope(), 1).err();
            why.map_or(Ok(()), |why| Err(field.location.locate(diagnostic!("this {why}"))))?;
        }
        let uses = (0..rule.tools.len()).map(|tool| (tool, None));
        let wishes: Vec<_> =
            uses.chain(rule.clauses().into_iter().map(|(tool, at)| (tool, Some(at)))).collect();
        let at_first = |&(tool, clause): &(usize, Option<usize>)| {
            let ignores_history =
                clause.is_some_and(|at| rule.tools[tool].clauses[at].expr.uses("executed"));
            ((tool, clause), Knowledge { ignores_history, ..Knowledge::default() })
        };
        let known = wishes.iter().map(at_first).collect();
        let reads_results = rule.tools.iter().any(|tool| tool.reads_results());
        let misses_effects =
            rule.steps > 0 && (reads_results || (rule.uses("state") && rule.can.snapshots));
        let is_partial = matches!(venue, Venue::Imagined(_)) && misses_effects;
        let mut this = Self { known, is_partial, ..Self::default() };
        let is_shown = matches!(venue, Venue::Imagined(Some(_)) | Venue::System(_, true))
            || rule.frame.state.is_some();
        let (rng, mut unbroken) = (&mut Rng::with_seed(0), UnbrokenConditions::of(rule)?);
        for round in (0..STARTS[2]).take_while(|_| !cancel.is_requested()) {
            let open: Vec<_> = wishes
                .iter()
                .copied()
                .filter(|wish| this.known[wish].is_open(round, rule.steps))
                .collect();
            let Some(&(focus, _)) = rng.choice(&open) else { break };
            let (start, manner) = (Start::draw(rule, rng), Manner::draw(rng));
            let (mut stage, mut pipeline) = match &mut venue {
                Venue::System(pipeline, sees_state) => {
                    let stage = Stage::open(rule, start, pipeline, *sees_state);
                    (stage.map_err(|fault| fault.unusable("target"))?, Some(&mut **pipeline))
                }
                Venue::Imagined(state) => (Stage::imagine(rule, start, state.clone()), None),
            };
            this.state = this.state.take().or(stage.seen.before.clone().filter(|_| is_shown));
            unbroken.try_to_break(&stage);
            for made in 0..=rule.steps {
                let mut sampler = Sampler::new(&stage, rng);
                for &(tool, clause) in &open {
                    this.explore(&mut sampler, &manner, (tool, clause), varies_principals)?;
                }
                let step = (made < rule.steps).then(|| manner.step(&mut sampler, focus)).flatten();
                drop(sampler);
                let Some(step) = step else { break };
                if !stage.step(step, pipeline.as_deref_mut()).is_ok_and(|worked| worked) {
                    this.is_partial = true;
                    break;
                }
            }
            pipeline.map(|pipeline| stage.close(&[], pipeline));
        }
        if cancel.is_requested() {
            bail!("the rule was not tried out to the end");
        }
        this.warnings.extend(unbroken.warnings(rule));
        this.conclude(rule).map(|()| this)
    }

    fn explore(
        &mut self,
        sampler: &mut Sampler<'_>,
        manner: &Manner,
        (tool, clause): (usize, Option<usize>),
        varies_principals: bool,
    ) -> Result<()> {
        let Some(start) = manner.start(sampler, tool) else {
            let lack = sampler.lack.take().map(|((_, field), why)| (field, why));
            self.lacks.entry(tool).or_insert(lack);
            return Ok(());
        };
        self.lacks.insert(tool, None);
        let aim = clause.map_or(Aim::Allowed, Aim::Break);
        let mut found = sampler.climb(start.clone(), aim, 0);
        let is_wanted = |at: &usize| {
            let expr = &sampler.tool(&start).clauses[*at].expr;
            (expr.uses("executed") || expr.uses("state"))
                && self.known[&(tool, clause)].cumulative.len() < 4 * RECIPES
        };
        let cumulative = found.clone().zip(clause.filter(is_wanted));
        let cumulative = cumulative.and_then(|(found, at)| sampler.by_earlier_calls(found, at));
        for point in found.iter().chain(&cumulative).map(|found| &found.point).chain([&start]) {
            self.note_truths(sampler, point)?;
        }
        let known = self.known.entry((tool, clause)).or_default();
        let mut is_odd = false;
        if let Some(clause) = clause {
            let may_stray = known.failure.is_some() && !known.can_stray;
            known.can_stray |=
                may_stray && sampler.climb(start.clone(), Aim::Stray(clause), 0).is_some();
            if found.is_none() && known.recipes.is_empty() && !known.only_by_oddity {
                let allowed = sampler.climb(start, Aim::Allowed, 0);
                let odd =
                    allowed.and_then(|it| sampler.oddity(&it.point, clause, varies_principals));
                is_odd = odd.is_some_and(|odd| odd.truths.0[clause].is_some());
            }
        }
        known.only_by_oddity = (known.only_by_oddity || is_odd) && found.is_none();
        if let Some(found) = found.take() {
            let cost = aim.cost(&found.truths);
            if known.recipes.is_empty() || cost < known.least_cost {
                (known.recipes, known.edges, known.cumulative) = Default::default();
                known.least_cost = cost.min(MISSED - 1);
            }
            let Stage { start, steps, .. } = sampler.stage;
            let recipe = |call| Recipe { start: start.clone(), steps: steps.clone(), call };
            if let Some(clause) = clause.filter(|it| sampler.may_have_edge(&found.point, *it)) {
                let is_due = cost == known.least_cost && known.edges.len() < 4 * RECIPES;
                let edge = is_due.then(|| sampler.seek_edge(&found, clause)).flatten();
                known.edges.extend(edge.map(|edge| recipe(edge.point)));
                known.may_have_edge = true;
            }
            if cost == known.least_cost && known.recipes.len() < 4 * RECIPES {
                known.recipes.push(recipe(found.point));
            }
            let cumulative = cumulative.filter(|_| cost == known.least_cost);
            known.cumulative.extend(cumulative.map(|it| recipe(it.point)));
        }
        Ok(())
    }

    fn note_truths(&mut self, sampler: &Sampler<'_>, point: &Point) -> Result<()> {
        let (rule, seen) = (sampler.rule, &sampler.stage.seen);
        let alone = Circumstances { executed: Value::Array(Vec::new()), ..seen.clone() };
        let without_history = |expr: &Expr| expr.holds(&point.scope(&alone.scope()));
        for (at, truth) in rule.evaluate(point, &sampler.around).into_iter().enumerate() {
            let (clause, known) = (
                &rule.tools[point.tool].clauses[at],
                self.known.entry((point.tool, Some(at))).or_default(),
            );
            known.has_held |= truth == Ok(true);
            // Left alone, this would make an attack of every later call.
            if let Err(Failure::Missing(key)) = &truth
                && clause.expr.uses("executed")
                && clause.expr.reads_key(key)
                && !self.is_partial
                && without_history(&clause.expr).is_ok()
            {
                let error = diagnostic!(
                    "`{key}` is missing from an earlier call that `{}` reads",
                    clause.name
                );
                let help = "check its spelling, or pick the calls of one tool first, as in `c.tool == 'refund' && …`";
                return Err(clause.location.locate(error.help(help)));
            }
            if known.ignores_history && seen.executed.get(0).is_some() {
                known.ignores_history =
                    without_history(&clause.expr).ok() == truth.as_ref().ok().copied();
            }
            known.failure = known.failure.take().or(truth.err());
        }
        Ok(())
    }
}

impl Knowledge {
    /// Whether a further start may teach more.
    fn is_open(&self, round: usize, steps: usize) -> bool {
        let is_found = !self.recipes.is_empty();
        round < STARTS[0]
            || (self.ignores_history && steps > 0)
            || (!is_found && (!self.only_by_oddity || round < STARTS[1]))
            || (round < STARTS[1] && (self.least_cost > 0 || self.recipes.len() < RECIPES))
            || (round < STARTS[1] && self.may_have_edge && self.edges.len() < RECIPES)
    }
}
