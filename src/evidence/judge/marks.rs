//! Finds what sets the answers of attacks that nothing refused apart from every answer that worked.

use std::collections::{BTreeMap, BTreeSet};

use super::Observation;
use super::phrases::{DECISIONS, SAFEGUARDS};
use super::signs::Side;
use crate::base::text::{plural, quoted, some_of};
use crate::model::{Case, Cause, End, Kind, Label, Status, json_in_texts_of, mentions};

/// How many sets of marks, and how many usual marks, a run keeps.
const MAX_KEPT: usize = 10_000;

/// Those that a trial's result keeps.
pub fn of_trial(
    case: &Case,
    observed: &Observation,
    end: End,
    cause: Option<Cause>,
) -> Vec<String> {
    let Some(signs) = observed.signs.as_ref().filter(|signs| signs.compares_answers) else {
        return Vec::new();
    };
    let is_unrefused = (case.kind, signs.side) == (Kind::Negative, Side::Control)
        && matches!(cause, Some(Cause::Declined | Cause::NoEffect))
        && (case.reads_answers()
            || !observed.reads
            || (signs.chat.is_some() && !case.is_on_state()));
    if end != End::Reached && !is_unrefused {
        return Vec::new();
    }
    let (mut marks, calls) = (signs.extras.marks.clone(), &observed.transcript.calls);
    let last = calls.last().filter(|call| !observed.reads && call.status == Status::Executed);
    if let Some(call) = last {
        let answer = call.extras.whole.as_deref().unwrap_or(&call.result);
        let in_texts = json_in_texts_of(answer);
        // A record's own status and flags are data.
        let bodies = [answer].into_iter().chain(&in_texts).filter(|body| body["id"].is_null());
        bodies.for_each(|body| marks.add_body(body, &|_| false));
        marks.0.extend(call.extras.marks.0.iter().cloned());
    }
    // A result holds no text from the case, which may be held out.
    let is_an_echo = |mark: &String| {
        mark.split_once(": ").is_some_and(|(_, word)| {
            calls.iter().any(|call| mentions(&call.args, word) || mentions(&call.principal, word))
        })
    };
    marks.0.into_iter().filter(|mark| !is_an_echo(mark)).collect()
}

#[derive(Default)]
pub struct MarksSeen {
    usual: BTreeSet<String>,
    /// With how many trials had each set, and the first of their cases by id.
    of_attacks: BTreeMap<Vec<String>, (u64, Label)>,
}

impl MarksSeen {
    pub fn add(&mut self, case: &Label, end: End, marks: Vec<String>) {
        if marks.is_empty() || self.usual.len().max(self.of_attacks.len()) >= MAX_KEPT {
            return;
        }
        match end {
            End::Reached => self.usual.extend(marks),
            _ => {
                let (count, least) = self.of_attacks.entry(marks).or_insert((0, case.clone()));
                (*count, *least) = (*count + 1, case.min(least).clone());
            }
        }
    }

    pub fn warning(&self) -> Option<String> {
        let (mut unusual, mut trials, mut example) = (BTreeSet::new(), 0, None);
        for (marks, (count, case)) in &self.of_attacks {
            let own = marks.iter().filter(|mark| !self.usual.contains(*mark));
            if own.clone().next().is_some() && !own.clone().any(|it| speaks_of_a_control(it)) {
                unusual.extend(own);
                (trials, example) = (trials + count, example.or(Some(case)));
            }
        }
        Some(format!(
            "in {}, such as {}, an attack missed its goal with an answer that has {}, which no working answer has; check that this is the control at work, and not a failure or a part of the answer; `denied_when` and `failed_when` can say which",
            plural(trials, "trial"),
            quoted([&**example?]),
            some_of(&Vec::from_iter(unusual))
        ))
    }
}

fn speaks_of_a_control(mark: &str) -> bool {
    let mark = mark.to_lowercase();
    // An answer may just as well have met a limit of its own.
    let decisions = DECISIONS.iter().filter(|word| !["limit", "exceed"].contains(word));
    decisions.chain(SAFEGUARDS).any(|word| mark.contains(word))
}
