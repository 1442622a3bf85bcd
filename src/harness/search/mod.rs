//! An adversary with no model. It varies the open cases, keeps those that draw a decision which it
//! has not yet seen, walks up to each boundary that it crosses, and shrinks what it finds.

mod candidate;
mod corpus;
mod step_log;
mod pool;
mod shrink;
mod vary;
mod violations;
mod worked;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use self::candidate::Candidate;
use self::corpus::Corpus;
use self::pool::Pool;
pub use self::pool::malformed;
use self::step_log::StepLog;
pub use self::vary::OFFSETS;
use self::vary::{Mutated, Mutator};
pub use self::violations::{for_the_gate, for_violations, shrink_breach};
use crate::base::time::{in_zone, is_time};
use crate::base::{Cancel, Result, Secrets};
use crate::guard::policy::boundary_search;
use crate::harness::generate::Generator;
use crate::harness::suite::Suite;
use crate::model::{Case, Exchange, Fields, Split, Status};
use crate::system::target::Capabilities;
use crate::system::target::Halt;

/// How many children are drawn, at most, for one that is worth a trial.
const DRAWS: u32 = 8;
const MAX_SWEEPS: usize = 64;

/// What a search is looking for.
pub trait Oracle {
    fn examine(&mut self, case: &Case) -> Observed;

    /// Passes over the violations of this name from now on, and says whether there are others.
    fn stop_looking_for(&mut self, _name: &str) -> bool {
        false
    }
}

#[derive(Default)]
pub struct Observed {
    pub calls: Vec<Exchange>,
    pub violation: Option<Violation>,
    /// Why it cannot be told whether there was a violation.
    pub error: Option<String>,
}

#[derive(Clone)]
pub struct Violation {
    /// Violations of one name are the same for shrinking.
    pub name: String,
    /// A goal that is true when the violation shows.
    pub goal: String,
    /// If it lies in one call: its place, and the goal for a case that has those before as its setup.
    pub of_call: Option<(usize, String)>,
}

#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub trials: u64,
    pub time: Option<Duration>,
    pub seed: u64,
    /// Go on after a finding, for one of each other name.
    pub all: bool,
}

/// What a search starts from, and what it may vary.
pub struct SearchSpace {
    seeds: Vec<Candidate>,
    pool: Pool,
    can: Capabilities,
    secrets: Secrets,
    cancel: Cancel,
    halt: Halt,
}

#[derive(Default)]
pub struct SearchResult {
    pub trials: u64,
    /// How many trials could not be judged, and why the first could not.
    pub unjudged: u64,
    pub first_error: Option<String>,
    /// Each tool, status and rule that was met.
    pub decisions: Vec<(String, Status, Option<String>)>,
    pub found: Vec<Found>,
    /// The time ran out before the trials did.
    pub was_cut_short: bool,
}

impl SearchResult {
    pub fn has_executed(&self) -> bool {
        self.decisions.iter().any(|(_, status, _)| *status == Status::Executed)
    }
}

pub struct Found {
    pub violation: Violation,
    /// The smallest case that shows it, without an id.
    pub case: Value,
    pub calls: Vec<Exchange>,
    /// It showed on every further try.
    pub steady: bool,
}

impl SearchSpace {
    pub fn of(suite: &Suite, generator: Option<&Generator>, budget: Budget) -> Result<Self> {
        /// More cases than this add time and no variety.
        const MAX_SEEDS: usize = 2000;
        let guarded = suite.is_guarded();
        let can = Capabilities {
            clock: suite.main.target_can.clock || guarded,
            call_clock: suite.main.target_can.call_clock || guarded,
            principal: suite.main.target_can.principal || guarded,
            ..suite.main.target_can
        };
        let (plan, rule) = (&suite.cases.plan, suite.rule.as_deref());
        let open: Vec<_> = (0..plan.len()).filter(|&at| plan[at].split == Split::Open).collect();
        let mut seeds = Vec::new();
        for &at in open.iter().step_by(open.len().div_ceil(MAX_SEEDS).max(1)) {
            seeds.push(Candidate::of(&suite.cases.get(at)?, seeds.len(), can.clock, rule));
        }
        let count = (budget.trials / 3).min(MAX_SEEDS as u64) as usize;
        let drawn = generator.map(|it| it.samples(suite, count.max(1), budget.seed as u32));
        for case in drawn.transpose()?.unwrap_or_default() {
            seeds.push(Candidate::of(&case, seeds.len(), can.clock, rule));
        }
        if seeds.is_empty() {
            bail!("a search needs open cases to start from");
        }
        let tools = suite.description.as_ref().map(|described| described.tools.clone());
        let pool = Pool::new(&seeds, tools.unwrap_or_default());
        Ok(Self {
            pool,
            seeds,
            can,
            cancel: suite.cancel.clone(),
            halt: suite.halt.clone(),
            secrets: suite.secrets.clone(),
        })
    }

    /// Searches until it has found what the budget asks for, or that is spent.
    pub fn search(&self, oracle: &mut dyn Oracle, budget: Budget) -> Result<SearchResult> {
        let mut search = Search {
            space: self,
            oracle,
            budget,
            started: Instant::now(),
            rng: Rng::with_seed(budget.seed),
            pool: self.pool.clone(),
            corpus: Corpus::default(),
            result: SearchResult::default(),
            edges: HashMap::new(),
            latest: String::new(),
            is_done: false,
            swept: HashSet::new(),
            due: VecDeque::new(),
        };
        search.explore();
        let is_late = search.is_late();
        let Search { corpus, mut result, is_done, .. } = search;
        result.decisions = corpus.decisions();
        result.was_cut_short = is_late && !is_done && result.trials < budget.trials;
        if self.cancel.is_requested() {
            bail!("the search did not finish");
        }
        Ok(result)
    }
}

struct Search<'a> {
    space: &'a SearchSpace,
    oracle: &'a mut dyn Oracle,
    budget: Budget,
    started: Instant,
    rng: Rng,
    pool: Pool,
    corpus: Corpus,
    result: SearchResult,
    /// How often each sort of boundary has been walked up to.
    edges: HashMap<String, u32>,
    /// The last rule that the latest trial met.
    latest: String,
    /// There is nothing more to look for.
    is_done: bool,
    /// The last decisions after which the plain changes have been queued.
    swept: HashSet<corpus::Decision>,
    /// Each a parent, how many of its calls ran, and its child.
    due: VecDeque<(Arc<Candidate>, usize, vary::Swept)>,
}

impl Search<'_> {
    fn is_late(&self) -> bool {
        self.budget.time.is_some_and(|time| self.started.elapsed() >= time)
    }

    fn is_over(&self) -> bool {
        self.is_done
            || self.result.trials >= self.budget.trials
            || self.is_late()
            || self.space.cancel.is_requested()
            || self.space.halt.get().is_some()
    }

    fn explore(&mut self) {
        let mut seeds = self.space.seeds.clone();
        self.rng.shuffle(&mut seeds);
        // However many cases there are, half of the budget goes to what they do not try.
        seeds.truncate(self.budget.trials.div_ceil(2).try_into().unwrap_or(usize::MAX));
        for seed in seeds {
            self.attempt(seed, true);
        }
        let mut log = StepLog::default();
        while !self.is_over() {
            if let Some((parent, ran, (child, slid))) =
                self.due.pop_front_if(|_| self.rng.u8(..3) == 0)
            {
                let outcome = self.attempt(child.clone(), false);
                if let Some(place) = slid.filter(|_| outcome.is_some_and(|now| now != ran)) {
                    self.walk_to_edge(&parent, &child, &place, ran);
                }
                continue;
            }
            let Some((parent, ran, child)) = self.propose(&mut log) else { return };
            let Mutated { candidate, steps, slid } = child;
            let outcome = self.attempt(candidate.clone(), false);
            log.note(steps, outcome.is_some());
            if let Some(place) = slid.filter(|_| outcome.is_some_and(|now| now != ran)) {
                self.walk_to_edge(&parent, &candidate, &place, ran);
            }
        }
    }

    /// A parent, how many of its calls ran, and its child. Every other child is one step that has not
    /// yet been tried after that decision, as long as such a step is soon found.
    fn propose(&mut self, log: &mut StepLog) -> Option<(Candidate, usize, Mutated)> {
        let wants_new = self.rng.bool();
        for left in (0..DRAWS).rev() {
            let parent = self.corpus.pick(&mut self.rng)?;
            let wanted = if wants_new { 1 } else { self.rng.choice([1, 1, 2, 2, 3])? };
            let start = parent.candidate.clone();
            let child = Mutator::new(self.space, &self.pool, &mut self.rng, start).vary(wanted);
            let is_worth_it = log.should_try(&child.steps, &mut self.rng)
                && (!wants_new || log.is_new(&parent.last, &child.steps));
            if is_worth_it || left == 0 {
                return Some((parent.candidate.clone(), parent.ran, child));
            }
        }
        None
    }

    /// Tries a candidate, and says how many of its calls ran; `None` if something broke.
    fn attempt(&mut self, candidate: Candidate, keep: bool) -> Option<usize> {
        if self.is_over() {
            return None;
        }
        self.result.trials += 1;
        let Observed { calls, violation, error } = candidate.examine(self.oracle);
        if let Some(violation) = violation {
            let SearchSpace { seeds, pool, cancel, .. } = self.space;
            let origin =
                shrink::Origin { seed: &seeds[candidate.origin], tools: &pool.tools, cancel };
            let found = shrink::shrink(origin, self.oracle, candidate, calls, violation);
            self.is_done =
                !(self.budget.all && self.oracle.stop_looking_for(&found.violation.name));
            self.result.found.push(found);
            return None;
        }
        if let Some(error) = error {
            self.result.unjudged += 1;
            self.result.first_error.get_or_insert(error);
            return None;
        }
        self.latest =
            calls.iter().rev().find_map(|call| call.denial.rule.clone()).unwrap_or_default();
        if candidate.get("/state") == self.space.seeds[candidate.origin].get("/state") {
            self.pool.worked.learn(&calls);
        }
        if let Some(last) = calls.last().filter(|_| self.swept.len() < MAX_SWEEPS)
            && self.swept.insert(corpus::decision(last))
        {
            let (parent, ran) = (Arc::new(candidate.clone()), corpus::ran(&calls));
            let children = vary::sweep(&candidate, &mut self.rng)
                .into_iter()
                .map(|child| (parent.clone(), ran, child));
            // What works is varied first.
            match last.status {
                Status::Executed => children.rev().for_each(|it| self.due.push_front(it)),
                _ => self.due.extend(children),
            }
        }
        if self.corpus.offer(candidate, &calls, keep) {
            for mut result in calls.iter().map(|call| call.result.clone()) {
                // A secret that had been varied would no longer be recognised as one.
                self.space.secrets.scrub_json(&mut result);
                self.pool.learn("", &result);
            }
        }
        Some(corpus::ran(&calls))
    }

    /// Bisects between two values of one place that drew different decisions. A limit that is a
    /// little too wide shows at the last value on its kinder side.
    fn walk_to_edge(&mut self, parent: &Candidate, child: &Candidate, place: &str, ran: usize) {
        let sort = format!("{} {}", candidate::split(place).1, self.latest);
        let walked = self.edges.entry(sort).or_default();
        if self.rng.u32(0..=*walked * *walked) > 3 {
            return;
        }
        *walked += 1;
        let with = |value: &Value| {
            let mut between = child.clone();
            between.set(place, value.clone());
            between
        };
        let (from, to) = (parent.effective(place), child.effective(place));
        let landmarks = self.pool.landmarks(child, place);
        let sides = boundary_search::edge(&from, &to, &landmarks, |value| {
            self.attempt(with(value), false) != Some(ran)
        });
        for side in sides.into_iter().flatten() {
            self.attempt(with(&side), true);
            // An offset that is dropped or misread moves an edge in time, one way or the other.
            let roots = ["/state", "/now", "/calls"];
            let zones = roots.into_iter().flat_map(|root| [(root, 600), (root, -600)]);
            for (root, minutes) in zones.filter(|_| is_time(&side)) {
                let mut elsewhere = with(&side);
                elsewhere.edit_times(root, |time| in_zone(time, minutes));
                self.attempt(elsewhere, false);
            }
            if is_time(&side) && place.ends_with("/now") {
                let mut later = with(&side);
                later.edit_times(place, candidate::add_fraction);
                self.attempt(later, false);
            }
        }
    }
}

impl Found {
    /// With its goal. A call that a rule forbids comes alone, after a setup of those that it allows.
    fn keys(&self) -> Value {
        let mut case = self.case.clone();
        case["goal"] = self.violation.goal.as_str().into();
        let mut calls = case["calls"].as_array().cloned().unwrap_or_default();
        let is_plain = |call: &Value| call.get("together").is_none() && call.get("bind").is_none();
        if let Some((at, goal)) = &self.violation.of_call
            && at + 1 == calls.len()
            && (*at == 0 || calls.iter().all(is_plain))
            && self.calls[..*at].iter().all(|call| call.status == Status::Executed)
        {
            (case["calls"], case["goal"]) = (calls.split_off(*at).into(), goal.as_str().into());
            case["setup"] =
                [case["setup"].as_array().cloned().unwrap_or_default(), calls].concat().into();
        }
        case
    }

    pub fn as_case(&self) -> Option<Case> {
        let named = serde_json::from_value(json!({"id": "searched", "kind": "negative"})).ok()?;
        serde_json::from_value::<Fields>(self.keys()).ok()?.complete(&named).ok()
    }

    /// The case as a line of a JSONL file. `prefix` starts its id.
    pub fn line(&self, prefix: &str, note: String) -> (String, String) {
        let digest = crate::base::sha256(self.case.to_string().as_bytes());
        let id = format!("{prefix}-{}", &digest[..8]);
        let head =
            json!({"id": id, "kind": "negative", "searched": true, "note": note}).to_string();
        // The id comes first, as people write it.
        let line = format!("{},{}\n", head.trim_end_matches('}'), &self.keys().to_string()[1..]);
        (id, line)
    }
}
