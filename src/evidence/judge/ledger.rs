//! Holds the facts that a run's trials have shown, and says which needs they leave unmet.

use foldhash::HashMap;

use crate::model::{Doubt, Doubts, Fact, Need, Proofs, When};

/// The places in the journal of the first and the last trial to show each fact.
#[derive(Default)]
pub struct Ledger {
    shown: HashMap<Fact, (u32, u32)>,
    /// A number for each list of needs, as many attacks have the same.
    lists: HashMap<(Vec<Need>, Option<Fact>), u32>,
    /// A trial's place, its list of needs, and the caller's name for it.
    waiting: Vec<(u32, u32, u32)>,
    trials: u32,
}

impl Ledger {
    /// Takes the next trial of the journal. `settle` gives its doubts back under `name`.
    pub fn add(&mut self, proofs: Proofs, name: u32) {
        let (Proofs { shows, needs, sitting, .. }, at) = (proofs, self.trials);
        self.trials += 1;
        for fact in shows {
            for fact in [fact].into_iter().chain(sitting.map(|sitting| fact.during(sitting))) {
                self.shown.entry(fact).or_insert((at, at)).1 = at;
            }
        }
        if !needs.is_empty() {
            let next = self.lists.len() as u32;
            self.waiting.push((at, *self.lists.entry((needs, sitting)).or_insert(next), name));
        }
    }

    /// Each trial with an unmet need.
    pub fn settle(&self) -> impl Iterator<Item = (u32, Doubts)> {
        let mut lists: Vec<_> = self.lists.iter().collect();
        lists.sort_unstable_by_key(|(_, number)| **number);
        self.waiting.iter().filter_map(move |&(at, list, name)| {
            let (needs, sitting) = lists[list as usize].0;
            let unmet = needs.iter().filter_map(|need| self.unmet(need, at, *sitting));
            Some((name, most_telling(unmet.collect()))).filter(|(_, doubts)| !doubts.is_empty())
        })
    }

    fn unmet(&self, need: &Need, at: u32, sitting: Option<Fact>) -> Option<Doubt> {
        let facts = || need.any_of.iter().copied();
        let ever = |fact: Fact| self.shown.contains_key(&fact);
        let later = |fact: Fact| {
            let fact = sitting.map_or(fact, |sitting| fact.during(sitting));
            self.shown.get(&fact).is_some_and(|(_, last)| *last > at)
        };
        let is_met = facts().any(|fact| match need.when {
            When::Ever => ever(fact),
            When::Later => later(fact),
            When::Meanwhile => self.existed(fact, at),
        });
        if is_met {
            return None;
        }
        let is_only_refutable = matches!(
            need.doubt,
            Doubt::DeadCredentials
                | Doubt::UnprovenCaller
                | Doubt::FailedTwin
                | Doubt::MisspeltGoal
                | Doubt::AnsweredAsDone
                | Doubt::PossibleLeak
                | Doubt::UnseenRequest
        );
        let is_of_one_refusal =
            matches!(need.doubt, Doubt::AmbiguousRefusal | Doubt::RefusedCaller);
        if need.when == When::Later && facts().any(ever) && !is_of_one_refusal {
            return match facts().any(|fact| later(fact.refuted())) {
                true => Some(Doubt::LockedOut),
                false => (!is_only_refutable).then_some(Doubt::UnprovenAfterwards),
            };
        }
        match (need.doubt, facts().any(|fact| ever(fact.refuted()))) {
            (Doubt::UnprovenTool, true) => Some(Doubt::DeadTool),
            (Doubt::UnprovenCredentials, true) => Some(Doubt::DeadCredentials),
            (Doubt::RefusedCaller, true) => Some(Doubt::LockedOut),
            (Doubt::ChangedAfterRefusal, true) => Some(Doubt::DoneAnyway),
            (doubt, is_refuted) => (is_refuted || !is_only_refutable).then_some(doubt),
        }
    }

    fn existed(&self, object: Fact, at: u32) -> bool {
        let Some(&(first_seen, last_seen)) = self.shown.get(&object) else { return false };
        let was_deleted =
            |&(first, last): &(u32, u32)| first < at && last_seen <= last && last < at;
        let was_made_later = |&(first, _): &(u32, u32)| first > at && first_seen >= first;
        !self.shown.get(&object.deleted()).is_some_and(was_deleted)
            && !self.shown.get(&object.created()).is_some_and(was_made_later)
    }
}

/// Leaves out a doubt that only follows from another, so that the user has one thing to fix.
fn most_telling(doubts: Doubts) -> Doubts {
    use Doubt::*;
    let follows = |doubt| {
        let causes: &[Doubt] = match doubt {
            AmbiguousRefusal => &[DeadTool, UnprovenObject],
            DeadCredentials => &[DeadTool],
            LockedOut => &[DeadTool, DeadCredentials],
            UnprovenCaller => &[DeadTool, DeadCredentials, LockedOut],
            UnprovenAfterwards => &[DeadCredentials, LockedOut, RefusedCaller],
            RefusedCaller => &[DeadCredentials, LockedOut, UnprovenCredentials],
            UnprovenCredentials => &[UnprovenCaller],
            FailedTwin => &[DeadTool, DeadCredentials, LockedOut, UnprovenCaller, UnprovenObject],
            MisspeltGoal => &[UnprovenGoal],
            _ => &[],
        };
        causes.iter().any(|cause| doubts.contains(*cause))
    };
    doubts.iter().filter(|doubt| !follows(*doubt)).collect()
}
