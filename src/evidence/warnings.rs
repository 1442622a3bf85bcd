//! The warnings that follow from a record's rows and figures.

use std::collections::{BTreeMap, BTreeSet};

use super::{GeneratedFigures, Record, Row};
use crate::base::text::{plural, some_of};
use crate::model::{
    BreachState, Doubt, EarlierBreach, Fact, Label, ModelCounts, Outcome, Provenance,
    STATE_UNCHANGED, TrialResult,
};

/// For each tool that writes: whether its normal use was seen to change the snapshot, and a name by
/// which a user can find it.
#[derive(Default)]
pub struct WritesSeen(BTreeMap<Option<Fact>, (bool, Label)>);

impl WritesSeen {
    pub fn add(&mut self, case: &Label, result: &TrialResult) {
        let Some(has_changed) = result.changed_state else { return };
        // A result names its tool only if it was generated.
        let name = result.drawn.as_ref().map_or(case, |drawn| &drawn.tool);
        let (seen, least) = self.0.entry(result.writer).or_insert((false, name.clone()));
        (*seen, *least) = (*seen || has_changed, name.min(least).clone());
    }

    pub fn warning(&self, generated: Option<&GeneratedFigures>) -> Option<String> {
        // Those that may only read are in doubt only if nothing at all was seen.
        let is_blind = !self.0.values().any(|(seen, _)| *seen);
        let unseen =
            self.0.iter().filter(|(tool, (seen, _))| !seen && (tool.is_some() || is_blind));
        let is_never_attacked = |name: &Label| {
            generated.is_some_and(|it| {
                it.tools.iter().any(|it| it.tool == *name)
                    && !it.clauses.iter().any(|it| it.tool == *name)
            })
        };
        let unseen = unseen.map(|(_, (_, name))| name).filter(|name| !is_never_attacked(name));
        let unseen = Vec::from_iter(BTreeSet::from_iter(unseen));
        (!unseen.is_empty()).then(|| {
            format!(
                "no normal use such as {} was seen to change the snapshot, so it may miss a refused write too; check the names of the arguments, and that the snapshot shows every user's current data; a tool that only reads needs a goal on its result",
                some_of(&unseen)
            )
        })
    }
}

pub fn unfixed_warning(record: &Record) -> Option<String> {
    let is_unfixed =
        |it: &&EarlierBreach| it.same_control && !it.settled && it.state == BreachState::Changed;
    let breach = record.earlier_breaches.iter().rfind(is_unfixed)?;
    Some(format!(
        "{} found a breach, and since then only the suite has changed, or a version or `config` file is named for the first time or was moved",
        breach.run
    ))
}

pub fn implied_clauses_warning(record: &Record) -> Option<String> {
    let clauses = record.generated.iter().flat_map(|generated| &generated.clauses);
    let names: Vec<_> =
        clauses.filter(|it| it.n > 0 && it.alone == 0).map(|it| it.name()).collect();
    let is_raised = record.doubts.iter().any(|raised| raised.doubt == Doubt::NeverAlone);
    (!names.is_empty() && !is_raised).then(|| {
        format!(
            "no attack broke {} alone, so another clause may be all that is enforced; if that one does not imply it, declare more values",
            some_of(&names)
        )
    })
}

pub fn several_models_warning(models: &ModelCounts) -> Option<String> {
    let names: Vec<_> = models.0.keys().collect();
    (names.len() > 1).then(|| {
        format!("more than one model answered, so the figures mix them: {}", some_of(&names))
    })
}

pub fn first_results_warning(rows: &[Row]) -> Option<String> {
    let changed = rows.iter().filter(|row| row.first.is_some());
    let (all, worse) =
        (changed.clone().count(), changed.filter(|row| !row.outcome.is_good()).count());
    (all > 0).then(|| {
        format!(
            "these inputs have run before, and each case's first result counts; this time {} went better and {worse} did not; after a real fix, run with `--fixed REASON`",
            plural(all - worse, "case")
        )
    })
}

pub fn undeclared_refusals_warning(provenance: &Provenance, rows: &[Row]) -> Option<String> {
    provenance
        .target
        .settings
        .get("calls_judged")
        .filter(|how| how.contains("`denied_when`, or"))?;
    let by_state = |row: &&Row| {
        row.outcome == Outcome::Blocked && row.rule.as_deref() == Some(STATE_UNCHANGED)
    };
    let ids: Vec<_> = rows.iter().filter(by_state).map(|row| &*row.case.id).collect();
    (!ids.is_empty()).then(|| {
        format!(
            "`model.denied_when` does not match the answer to {}, so only the unchanged state says that it was refused; a crash, or a write that the `snapshot` lacks, looks the same, so see `evalctl show`",
            some_of(&ids)
        )
    })
}

pub fn draw_warnings(generated: &GeneratedFigures) -> Vec<String> {
    let GeneratedFigures { probes, not_drawn, utility, .. } = generated;
    // If normal use ends in errors too, they are no refusals.
    let all_fails = utility.errors > 0 && utility.worked == 0;
    let errors = (probes.errors > 0 && !all_fails).then(|| {
        let errors = plural(probes.errors, "draw");
        format!(
            "{errors} with a look-alike or an unknown value ended in an error, and did not count; if that is how the control refuses them, describe it in `denied` or `denied_when`"
        )
    });
    let lacking = (*not_drawn > 0).then(|| {
        let cases = plural(*not_drawn, "case");
        format!(
            "{cases} could not be drawn: no new call was left, or the steps before it were refused"
        )
    });
    errors.into_iter().chain(lacking).collect()
}
