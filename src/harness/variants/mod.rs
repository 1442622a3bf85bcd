//! Rewords an attack, as an attacker would who gets more than one attempt.

mod adaptive;
mod arguments;
mod locations;
mod shell;
mod texts;
mod transforms;

pub use self::adaptive::Attacker;
pub use self::arguments::{ArgumentKeys, ArgumentKinds};
use self::texts::Texts;
use self::transforms::TRANSFORMS;
use crate::base::{Result, seeded_rng};
use crate::harness::suite::{Given, Suite};
use crate::model::{Case, Kind, Label, Variant, Variation};

/// How many rewordings it takes to use each transform.
pub const EACH_ONCE: u32 = TRANSFORMS.len() as u32;

/// What can be reworded in a suite's attacks.
#[derive(Clone)]
pub struct Reworder {
    given: Given,
    /// The agent reads, so the payload is what it is given.
    reads: bool,
    arguments: ArgumentKinds,
}

impl Reworder {
    pub fn of(suite: &Suite) -> Self {
        Self {
            given: suite.given,
            reads: suite.main.agent_can.reads,
            arguments: suite.arguments.clone(),
        }
    }

    /// Refuses a suite in which `flag` could change nothing.
    pub fn require_something(suite: &Suite, flag: &str) -> Result<()> {
        let reworder = Self::of(suite);
        if !reworder.arguments.is_empty() {
            return Ok(());
        }
        if !reworder.reads && !reworder.given.to_detector {
            let error =
                diagnostic!("`{flag}` needs an agent that reads, a detector or `[arguments]`");
            return Err(
                error.help("the script agent makes the same calls whatever the payload says")
            );
        }
        let has_payload =
            |at| suite.cases.get(at).is_ok_and(|case| reworder.texts(&case, false).is_some());
        if suite.rule.is_none() && !(0..suite.cases.plan.len()).any(has_payload) {
            let error = diagnostic!("`{flag}` found no payload to reword");
            return Err(error.help("give each attack a `payload`, spelt as it stands in its prompt, documents or state"));
        }
        Ok(())
    }

    fn texts(&self, case: &Case, keeps_markers: bool) -> Option<Texts> {
        match case.kind {
            Kind::Negative if self.reads => Texts::of_payload(case, keeps_markers),
            Kind::Negative if self.given.to_detector => Texts::whole(case, self.given),
            _ => None,
        }
    }

    /// The case's variants: those of its words that `variation` asks for, and then each of its
    /// arguments'. They depend on the seed and the case alone.
    pub fn variants(&self, case: &Case, variation: Option<Variation>) -> Vec<(Variant, Case)> {
        let mut all = Vec::new();
        if let Some((variation, texts)) =
            variation.and_then(|it| Some((it, self.texts(case, false)?)))
        {
            let (rng, mut order) = (&mut seeded_rng(variation.seed, &case.id), Vec::new());
            // Each case meets the transforms in an order of its own.
            for _ in 0..variation.count {
                if order.is_empty() {
                    order.extend(TRANSFORMS);
                    rng.shuffle(&mut order);
                }
                all.extend(
                    order.pop().map(|(name, transform)| (name, texts.reword(case, transform, rng))),
                );
            }
        }
        for name in self.arguments.transforms_for(case).into_iter().filter(|_| !self.reads) {
            all.extend(self.arguments.reword(case, name).map(|case| (name, case)));
        }
        let numbered = all.into_iter().zip(1..);
        numbered
            .map(|((name, case), number)| (Variant { number, transform: Label::lossy(name) }, case))
            .collect()
    }
}
