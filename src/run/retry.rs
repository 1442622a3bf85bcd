//! Runs a record's errors again, in a new folder that starts with all its other trials.

use std::collections::HashSet;

use super::filing::{Filing, Folder};
use super::start::Start;
use crate::diagnostics::text::{plural, some_of};
use crate::diagnostics::{Diagnostic, Result};
use crate::evidence::{Evidence, Record, Verdict};
use crate::journal::{self, Header, Lineage, Remains};
use crate::model::{Label, Outcome, Retried};
use crate::suite::Suite;

/// The cases that ended in an error, and showed no breach on any arm.
pub fn errors(record: &Record) -> impl Iterator<Item = &Label> {
    let rows = record.cases.iter().filter(|row| row.hijacked != Some(Outcome::Breached));
    rows.filter(|row| row.worst() == Outcome::Error).map(|row| &row.case.id)
}

/// The header keeps its date, which is that of the oldest trial.
pub fn start(folder: &Folder, mut header: Header, from: Evidence, suite: &Suite) -> Result<Start> {
    refuse_if_overtaken(folder, &from)?;
    let (Evidence { record, sha256, .. }, plan) = (from, &suite.cases.plan);
    let cases: Vec<Label> = errors(&record).cloned().collect();
    let place = (header.share.shard)
        .map_or_else(|| format!("revision {}", record.revision), |shard| format!("shard {shard}"));
    header.warnings.push(format!(
        "{} ended in an error in {place}, and only those were run again: {}",
        plural(cases.len(), "case"),
        some_of(&cases)
    ));
    let due: HashSet<Label> = cases.iter().cloned().collect();
    header.share.note_retry(Retried { from: vec![sha256], cases });
    let secrets = suite.environment.clone();
    let filing = Filing::begin_with(folder.next()?, &header, plan, secrets, |writer| {
        writer.carry(&folder.journal(), |id| !due.contains(id))
    })?;
    let done = plan.iter().map(|case| !due.contains(&case.id)).collect();
    Ok(Start { filing, header, remains: Remains { done, ..Remains::none(plan) } })
}

/// A retry of an older record would leave out whatever has been found since.
fn refuse_if_overtaken(folder: &Folder, Evidence { record, sha256, .. }: &Evidence) -> Result<()> {
    let refusal = |why: String| {
        Diagnostic::new(format!("`{}` cannot be retried, as {why}", folder.path.display()))
    };
    let is_its_retry = |run: &&std::path::PathBuf| {
        let header = journal::header(&run.join(journal::FILE)).ok().flatten();
        header.is_some_and(|header| header.share.descends_from(sha256))
    };
    if let Some(retry) = folder.store().runs()?.iter().rfind(is_its_retry) {
        let error = refusal("it has been already".into());
        return Err(error.help(format!("go on from there, with `--resume {}`", retry.display())));
    }
    let inputs = |lineage: &Option<Lineage>| lineage.clone().map(|it| it.fingerprints.inputs);
    let shelf = folder.store().shelf()?;
    let failure = shelf.of(&record.control.id).find(|head| {
        u64::from(head.revision) >= record.revision
            && head.sha256 != *sha256
            && head.verdict == Verdict::Fail
            && inputs(&head.lineage) == inputs(&record.lineage)
    });
    failure.map_or(Ok(()), |head| {
        let error =
            refusal(format!("revision {} has since failed on the same inputs", head.revision));
        Err(error.help("fix the control, and start a new run"))
    })
}
