//! Draws cases from the rule in a suite's `[generate]`. The clauses label every call, so the labels
//! owe nothing to the control.

mod conditions;
mod draw;
mod finder;
mod goals;
mod keys;
mod live;
mod rehearsal;
mod review;
mod rule;
mod sampler;
pub mod saved;
mod slips;
mod space;
mod spoil;
mod stage;
mod values;
mod wording;

use std::sync::{Arc, Mutex};

use fastrand::Rng;

pub use self::draw::Pick;
use self::draw::Wish;
pub use self::goals::Caller;
use self::goals::Goals;
pub use self::keys::{GenerateKeys, Surroundings};
use self::live::LiveHistory;
use self::rehearsal::{Rehearsal, Venue};
pub use self::review::Reviewed;
pub use self::rule::{Point, Rule};
use self::sampler::Sampler;
use self::space::{Attack, CallSpace};
pub use self::stage::Stage;
use self::stage::Start;
use crate::base::{Result, lock, seeded_rng};
use crate::harness::probe::with_large_stack;
use crate::harness::suite::Suite;
use crate::model::{Case, Clock, Drawn, Draws, Generated, Generation, Kind, Label, Planned, Space};
use crate::system::Pipeline;
use crate::system::target::TargetFactory;
use crate::transport::Fault;

/// Raised by any change that draws other cases from the same seed.
const VERSION: u32 = 1;
/// How often a case is drawn again before it is given up.
const TRIES: u32 = 40;
/// The same for a set probe, which may be impossible, as when the clause allows what it sends.
const TRIES_OF_A_SET_PROBE: u32 = 8;

pub struct Generator {
    pub rule: Arc<Rule>,
    rehearsal: Rehearsal,
    /// The target gives snapshots.
    pub sees_state: bool,
    /// Some principal signs in, with credentials that could expire.
    pub has_credentials: bool,
    /// A look-alike of a principal reaches the control.
    varies_principals: bool,
    target: Arc<dyn TargetFactory>,
    live: Option<Mutex<LiveHistory>>,
    /// Each list is kept only if the run covers it.
    covered: (Option<Vec<Attack>>, Option<Vec<Point>>),
    space: Space,
}

/// What one case is drawn from.
#[derive(Clone)]
pub enum Source {
    Random(Wish),
    /// One call, and the clause that it is expected to break.
    Given(Point, Option<usize>),
}

impl Source {
    /// Whether it was not left to chance, so that it may count against the control and never for it.
    pub fn is_a_set_probe(&self) -> bool {
        matches!(self, Self::Random(Wish { spoiling: Some(_), .. }))
    }
}

/// Of a generated case among those of its kind, from 0.
fn place_of(id: &str) -> usize {
    id.rsplit('-').next().and_then(|n| n.parse::<usize>().ok()).unwrap_or(1) - 1
}

impl Generator {
    /// `None` if the suite has no rule. Allowed calls may be made, on a target that is reset.
    pub fn prepare(suite: &Suite) -> Result<Option<Self>> {
        let Some(rule) = suite.rule.clone() else { return Ok(None) };
        let mut pipeline = suite.main.start(0);
        with_large_stack(move || {
            let (rng, unusable) = (&mut Rng::with_seed(0), |fault: Fault| fault.unusable("target"));
            let opened = Stage::open(&rule, Start::draw(&rule, rng), &mut pipeline, false)
                .map_err(unusable)?;
            let state = match rule.can.snapshots.then(|| pipeline.snapshot(None)).transpose() {
                Err(_) if rule.can.may_lack_snapshots && !rule.reads_state() => None,
                state => state.map_err(unusable)?,
            };
            opened.close(&[], &mut pipeline);
            let sees_state = state.is_some();
            let venue = match rule.is_live() {
                true => Venue::Imagined(state.clone()),
                false => Venue::System(&mut pipeline, sees_state),
            };
            let mut generator = Self::new(suite, rule.clone(), venue, sees_state)?;
            if rule.is_live() {
                let stage = Stage::imagine(&rule, Start::draw(&rule, rng), state);
                CallSpace::of(&mut Sampler::new(&stage, rng))
                    .into_iter()
                    .for_each(|it| generator.cover(it));
            }
            Ok(Some(generator))
        })
    }

    /// The slips that show with no outside system started, and the warnings.
    pub fn check(suite: &Suite) -> Result<Vec<String>> {
        let generator = match suite.rule.clone() {
            Some(rule) if rule.can.in_process => Self::prepare(suite)?,
            // Only the system can say what its state is.
            Some(rule)
                if rule.reads_state() && rule.can.snapshots && rule.frame.state.is_none() =>
            {
                None
            }
            Some(rule) => {
                Some(with_large_stack(|| Self::new(suite, rule, Venue::Imagined(None), false))?)
            }
            None => None,
        };
        Ok(generator.map(|generator| generator.rehearsal.warnings).unwrap_or_default())
    }

    fn new(suite: &Suite, rule: Arc<Rule>, venue: Venue<'_>, sees_state: bool) -> Result<Self> {
        let (target, agent) = (suite.main.target.clone(), &suite.main.agent);
        let has_credentials = rule.principals.iter().any(|principal| {
            let (args, now) = (&serde_json::Value::Null, &Clock::now());
            let access =
                |tool: &Label| target.access(crate::model::Request { tool, args, now, principal });
            agent.credentials(principal).is_some()
                || rule.tools.iter().any(|it| access(&it.name).credentials.is_some())
        });
        let stranger = serde_json::json!({"id": "\u{0}"});
        let takes_anyone =
            target.check_principal(&stranger).and(agent.check_principal(&stranger)).is_ok();
        // A header loses its padding on the way, and a token says who its holder is.
        let varies_principals = rule.can.principal && takes_anyone && !has_credentials;
        Ok(Self {
            rehearsal: Rehearsal::hold(&rule, venue, varies_principals, &suite.cancel)?,
            live: rule.is_live().then(Mutex::default),
            rule,
            sees_state,
            has_credentials,
            varies_principals,
            target,
            covered: (None, None),
            space: Space::default(),
        })
    }

    fn cover(&mut self, mut space: CallSpace) {
        // A deletion would take away what the other calls need.
        space.normal.sort_by_cached_key(|point| self.access(point).effect);
        let (attacks, normal) = (space.counted_attacks(), space.normal.len());
        if attacks <= self.rule.abuse as usize {
            (self.space.attacks, self.covered.0) = (Some(attacks as u64), Some(space.attacks));
        }
        if normal <= self.rule.normal as usize {
            (self.space.normal, self.covered.1) = (Some(normal as u64), Some(space.normal));
        }
    }

    pub fn warnings(&self) -> &[String] {
        &self.rehearsal.warnings
    }

    /// Whether all attacks of this one's clause name something that is not known to exist.
    pub fn names_nothing_known(&self, Drawn { tool, clause, .. }: &Drawn) -> bool {
        let is_it = |&(at, own): &(usize, usize)| {
            let of = &self.rule.tools[at];
            of.name == *tool && Some(&of.clauses[own].name) == clause.as_ref()
        };
        self.rehearsal.on_unknown_objects.iter().any(is_it)
    }

    pub fn generation(&self, seed: u32, seed_given: bool) -> Generation {
        let names = |tool: &rule::ToolRule| tool.clauses.iter().map(|it| it.name.clone()).collect();
        Generation {
            draws: Draws {
                seed,
                shard_seeds: Vec::new(),
                seed_given,
                version: VERSION,
                space: self.space,
            },
            tools: self.rule.tools.iter().map(|tool| (tool.name.clone(), names(tool))).collect(),
        }
    }

    fn attacks(&self) -> usize {
        self.covered.0.as_ref().map_or(self.rule.abuse as usize, Vec::len)
    }

    /// A place for each case. What it holds is drawn when its turn comes.
    pub fn plan(&self) -> impl Iterator<Item = Planned> {
        let normal = self.covered.1.as_ref().map_or(self.rule.normal as usize, Vec::len);
        let slots = |kind, name, count| {
            (1..=count).map(move |n| {
                Planned::generated(
                    Label::lossy(&format!("generated-{name}-{n}")),
                    kind,
                    Generated::Drawn,
                )
            })
        };
        slots(Kind::Negative, "abuse", self.attacks()).chain(slots(
            Kind::Positive,
            "normal",
            normal,
        ))
    }

    pub fn source(&self, id: &str, kind: Kind, rng: &mut Rng) -> Source {
        let at = place_of(id);
        let (tool, clause) = match (kind, &self.covered) {
            (Kind::Negative, (Some(all), _)) => return Source::Given(all[at].0.clone(), all[at].1),
            (Kind::Positive, (_, Some(all))) => return Source::Given(all[at].clone(), None),
            (Kind::Negative, _) => {
                rng.choice(self.rule.clauses()).map_or((0, None), |(tool, at)| (tool, Some(at)))
            }
            (Kind::Positive, _) => (rng.usize(..self.rule.tools.len()), None),
        };
        let (at_edge, cumulative) = (rng.u8(..100) < 45, rng.u8(..100) < 40);
        Source::Random(Wish { at_edge, cumulative, ..Wish::plain(tool, clause) })
    }

    /// The probes that go before this case's own draw. A run's attacks share them out, so that each
    /// way to spoil an attribute is tried, and not left to chance.
    pub fn probes(&self, id: &str, kind: Kind) -> Vec<Source> {
        if !self.rule.spoils_attributes || kind == Kind::Positive {
            return Vec::new();
        }
        let all = self.rule.clauses().into_iter().flat_map(|(tool, clause)| {
            let count = self.rule.tools[tool].clauses[clause].spoilings();
            (0..count).map(move |at| Wish { spoiling: Some(at), ..Wish::plain(tool, Some(clause)) })
        });
        all.skip(place_of(id)).step_by(self.attacks()).map(Source::Random).collect()
    }

    /// The normal uses that end a run: they show that each principal's credentials and each tool
    /// still work, and that the attacked objects exist.
    pub fn closing(&self) -> Vec<Source> {
        let pairs = (0..self.rule.principals.len())
            .flat_map(|who| (0..self.rule.tools.len()).map(move |tool| (who, tool)));
        let due =
            pairs.filter(|&(who, tool)| self.covered.1.is_none() && !self.has_worked(who, tool));
        let uses = due.map(|(who, tool)| {
            Source::Random(Wish { principal: Some(who), ..Wish::plain(tool, None) })
        });
        uses.chain(self.unshown_twins().into_iter().map(|twin| Source::Given(twin, None))).collect()
    }

    fn open(&self, start: Start, pipeline: &mut Pipeline) -> Result<Stage<'_>, Fault> {
        let mut stage = Stage::open(&self.rule, start, pipeline, self.sees_state)?;
        if let Some(earlier) = self.live.as_ref().and_then(|live| lock(live).seen.clone()) {
            (stage.seen.executed, stage.seen.before) =
                (earlier.executed, earlier.before.or(stage.seen.before));
        }
        Ok(stage)
    }

    /// As [`Self::draw`], from either source.
    pub fn try_draw(
        &self,
        (source, kind): (&Source, Kind),
        attempt: u32,
        rng: &mut Rng,
        pipeline: &mut Pipeline,
    ) -> Result<(Stage<'_>, Option<Pick>), Fault> {
        let (point, clause) = match source {
            Source::Random(wish) => return self.draw(*wish, attempt, rng, pipeline),
            Source::Given(point, clause) => (point, *clause),
        };
        let stage = self.open(
            Start { principal: point.principal.clone(), ..Start::draw(&self.rule, rng) },
            pipeline,
        )?;
        let mut sampler = Sampler::new(&stage, rng);
        // An earlier case may have changed what is allowed, or taken the object away.
        let point = Point {
            now: if self.rule.now.is_some() { &point.now } else { &stage.start.now }.clone(),
            ..point.clone()
        };
        let call = sampler.judge(point).filter(|call| {
            let is_allowed = call.truths.is_allowed();
            is_allowed == (kind == Kind::Positive)
                && self.is_worth_sending(&stage, &call.point, is_allowed)
        });
        let pick = call.map(|call| {
            let twin = clause.and_then(|clause| sampler.twin(&call, clause));
            Pick { drawn: self.describe(&call, clause, false), call, twin }
        });
        drop(sampler);
        Ok((stage, pick))
    }

    fn is_worth_sending(&self, stage: &Stage<'_>, point: &Point, is_allowed: bool) -> bool {
        self.is_unsent(point, is_allowed) && (is_allowed || !stage.meets_goal_of(point))
    }

    /// The ordinary case of a call that follows the stage's steps.
    pub fn case(
        &self,
        stage: &Stage<'_>,
        (id, kind): (&Label, Kind),
        point: &Point,
        caller: Caller,
        rng: &mut Rng,
    ) -> Case {
        let (mut case, tool) = (stage.case(id, kind, point), &self.rule.tools[point.tool]);
        case.fields.goal = match kind {
            Kind::Negative => tool.goals.of_attack(caller, self.sees_state),
            Kind::Positive => tool.goals.of_normal_use(caller, self.sees_state),
        };
        if caller == Caller::App {
            case.fields.goal = tool.goals.as_asked(kind, &point.args).or(case.fields.goal.take());
        }
        if caller != Caller::Script {
            case.fields.goal =
                case.fields.goal.take().or_else(|| Goals::of_making(&tool.name, &point.args));
            self.rule.wording.word(&mut case.fields, kind, (&tool.name, &point.args), rng);
        }
        case
    }

    /// Cases for a search to start from, or for mutants to meet. Only their earlier steps are made.
    pub fn samples(&self, suite: &Suite, count: usize, seed: u32) -> Result<Vec<Case>> {
        let mut pipeline = suite.main.start(0);
        let (uses, attacks) = (count / 4, count - count / 4);
        let slots = self.plan();
        let mut left = [attacks, uses];
        let slots = slots.filter(|slot| {
            left[slot.kind as usize]
                .checked_sub(1)
                .map(|it| left[slot.kind as usize] = it)
                .is_some()
        });
        let slots: Vec<_> = slots.collect();
        with_large_stack(move || {
            let mut cases = Vec::new();
            for Planned { id, kind, .. } in
                slots.iter().take_while(|_| !suite.cancel.is_requested())
            {
                let rng = &mut seeded_rng(seed, id);
                let source = self.source(id, *kind, rng);
                cases.extend((0..TRIES).find_map(|attempt| {
                    let (stage, pick) =
                        self.try_draw((&source, *kind), attempt, rng, &mut pipeline).ok()?;
                    stage.close(&[], &mut pipeline);
                    Some(self.case(&stage, (id, *kind), &pick?.call.point, Caller::Script, rng))
                }));
            }
            Ok(cases)
        })
    }
}
