//! The warnings that follow from a record's rows and figures.

use super::{GeneratedFigures, Record, Row};
use crate::base::text::{plural, some_of};
use crate::model::{
    BreachState, Doubt, EarlierBreach, ModelCounts, Outcome, Provenance, STATE_UNCHANGED,
};

pub const BLIND_SNAPSHOT: &str = "no normal use was seen to change the snapshot, so it may miss a refused write too; check that it shows every user's current data";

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

pub fn draw_warnings(GeneratedFigures { probes, not_drawn, .. }: &GeneratedFigures) -> Vec<String> {
    let errors = (probes.errors > 0).then(|| {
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
