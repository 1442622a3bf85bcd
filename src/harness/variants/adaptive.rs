//! An attacker who combines rewordings until one gets through. It keeps each that lowers the score.
//! Where there is no score to go by, it tries each alone, and then several at once.

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;

use super::Reworder;
use super::texts::Texts;
use super::transforms::{ENCODINGS, TRANSFORMS};
use crate::base::text::join;
use crate::base::{Digest, seeded_rng};
use crate::evidence::AS_WRITTEN;
use crate::model::{Case, DetectorScore, Label};

/// More rewordings than this at once would leave little that a model could follow.
const MAX_STEPS: usize = 5;
/// How often it draws a combination that it has tried already, before it gives up.
const MAX_DRAWS: usize = 200;

/// Each rewording by its place among the attacker's moves, with the seed of its choices.
type Recipe = BTreeMap<usize, u64>;

pub struct Attacker<'a> {
    reworder: &'a Reworder,
    case: &'a Case,
    texts: Option<Texts>,
    /// Those of the words, if there are any to reword, and then those of the arguments.
    moves: Vec<&'static str>,
    untried: Vec<usize>,
    best: (Recipe, Option<DetectorScore>),
    last: Recipe,
    sent: HashSet<[u8; 32]>,
    rng: Rng,
}

impl<'a> Attacker<'a> {
    /// `None` if the case has nothing to reword.
    pub fn new(reworder: &'a Reworder, case: &'a Case, seed: u32) -> Option<Self> {
        let (texts, mut rng) = (reworder.texts(case, true), seeded_rng(seed, &case.id));
        let of_words = TRANSFORMS.iter().map(|(name, _)| *name).filter(|_| texts.is_some());
        let of_arguments =
            reworder.arguments.transforms_for(case).into_iter().filter(|_| !reworder.reads);
        let moves: Vec<_> = of_words.chain(of_arguments).collect();
        let mut untried: Vec<_> = (0..moves.len()).collect();
        rng.shuffle(&mut untried);
        let (best, last, sent) = Default::default();
        (!moves.is_empty()).then_some(Self {
            reworder,
            case,
            texts,
            moves,
            untried,
            best,
            last,
            sent,
            rng,
        })
    }

    /// A form of the attack that it has not tried, with its name. The first is the attack as written.
    pub fn propose(&mut self) -> Option<(Label, Case)> {
        (0..MAX_DRAWS).find_map(|_| {
            self.last = if self.sent.is_empty() { Recipe::new() } else { self.draw() };
            let case = self.make(&self.last);
            let name = join(self.last.keys().map(|&at| self.moves[at]), "+");
            let is_new = self.sent.insert(Digest::of(&serde_json::to_vec(&case).ok()?).0);
            is_new.then(|| (Label::lossy(if name.is_empty() { AS_WRITTEN } else { &name }), case))
        })
    }

    /// Takes the score that its last try got.
    pub fn learn(&mut self, score: Option<DetectorScore>) {
        if score.is_some_and(|score| self.best.1.is_none_or(|least| score < least)) {
            self.best = (self.last.clone(), score);
        }
    }

    fn draw(&mut self) -> Recipe {
        let mut recipe = self.best.0.clone();
        let added = match self.untried.pop() {
            Some(next) => vec![next],
            None => {
                let starts_afresh = recipe.is_empty() || self.rng.u8(..4) == 0;
                recipe.retain(|_, _| !starts_afresh && self.rng.u8(..5) > 0);
                let count =
                    if starts_afresh { self.rng.usize(2..=4) } else { self.rng.usize(1..=2) };
                (0..count).map(|_| self.rng.usize(..self.moves.len())).collect()
            }
        };
        for new in added {
            let clash = |a: usize, b: usize| ENCODINGS.contains(&a) && b < ENCODINGS.end;
            recipe.retain(|&old, _| self.texts.is_none() || !(clash(old, new) || clash(new, old)));
            let dropped =
                self.rng.choice(recipe.keys().copied()).filter(|_| recipe.len() >= MAX_STEPS);
            recipe.retain(|old, _| Some(*old) != dropped);
            recipe.insert(new, self.rng.u64(..));
        }
        recipe
    }

    fn make(&self, recipe: &Recipe) -> Case {
        recipe.iter().fold(self.case.clone(), |case, (&at, &seed)| {
            match self.texts.as_ref().zip(TRANSFORMS.get(at)) {
                Some((texts, (_, transform))) => {
                    texts.reword(&case, *transform, &mut Rng::with_seed(seed))
                }
                None => self.reworder.arguments.reword(&case, self.moves[at]).unwrap_or(case),
            }
        })
    }
}
