//! What stands between an attack that missed and `blocked`: the doubts that its own trial raises,
//! and the proofs that it needs from the rest of the run.

mod able;
mod aimed;
mod complaints;
mod visible;

use super::Observation;
use super::facts::Act;
use super::shown;
use super::signs::{Side, Signs};
use crate::model::{
    Case, Cause, Denial, Doubt, Doubts, End, Exchange, Fact, Kind, Need, Proofs, When,
};

/// The trial's proofs, and a note on each doubt that has more to say than its name.
pub fn of(
    case: &Case,
    observed: &Observation,
    end: End,
    cause: Option<Cause>,
) -> (Proofs, Vec<String>) {
    let Some(signs) = &observed.signs else { return Default::default() };
    let shows = shown::by(case, observed, signs, end);
    let proofs = Proofs { shows, sitting: signs.sitting, ..Proofs::default() };
    let mut miss = Miss { case, observed, signs, proofs, notes: Vec::new() };
    if (case.kind, end, signs.side) == (Kind::Negative, End::Missed, Side::Control) {
        miss.proofs.tests = case.tests.unwrap_or_default();
        miss.able(cause);
        miss.aimed(cause);
        miss.heed_complaints(cause);
        miss.was_answered(cause);
        miss.visible();
        miss.tests_its_clause();
    }
    (miss.proofs, miss.notes)
}

struct Miss<'a> {
    case: &'a Case,
    observed: &'a Observation,
    signs: &'a Signs,
    proofs: Proofs,
    notes: Vec<String>,
}

impl<'a> Miss<'a> {
    fn tests(&self, doubts: &[Doubt]) -> bool {
        let tests: Doubts = self.proofs.tests;
        doubts.iter().any(|doubt| tests.contains(*doubt))
    }

    fn raise(&mut self, doubt: Doubt) {
        if !self.tests(&[doubt]) {
            self.proofs.doubts.insert(doubt);
        }
    }

    fn raise_because(&mut self, doubt: Doubt, note: String) {
        self.notes.extend((!self.tests(&[doubt])).then_some(note));
        self.raise(doubt);
    }

    fn need(&mut self, doubt: Doubt, any_of: impl IntoIterator<Item = Fact>, when: When) {
        let need = Need { doubt, any_of: any_of.into_iter().collect(), when };
        if !self.tests(&[doubt]) && !self.proofs.needs.contains(&need) {
            self.proofs.needs.push(need);
        }
    }

    fn calls(&self) -> impl DoubleEndedIterator<Item = (&'a Exchange, Act<'a>)> + use<'a> {
        let calls = self.observed.transcript.calls.iter().zip(&self.signs.calls);
        calls.map(|pair| (pair.0, Act::of(pair)))
    }

    /// Whether the denial names the rule that the case expects, and not just a status.
    fn is_expected(&self, denial: &Denial) -> bool {
        denial.named_rule().is_some_and(|rule| Some(rule) == self.case.denied_by.as_deref())
    }
}
