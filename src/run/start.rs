//! Where a run starts from: nothing, a journal that was cut short, or a record with errors in it.

use std::collections::HashSet;
use std::path::Path;

use super::dispatches::Dispatches;
use super::filing::{Filing, Finished, Folder};
use super::{Options, Origin, now};
use crate::diagnostics::text::{plural, some_of};
use crate::diagnostics::{Diagnostic, Result};
use crate::evidence::{self, Evidence};
use crate::journal::{self, Header, Remains};
use crate::model::{Arm, Cause, Label, Outcome, Retried};
use crate::suite::Suite;
use crate::trial::Trial;

/// The run that `--resume` names.
pub struct Earlier {
    folder: Folder,
    header: Option<Box<Header>>,
    evidence: Option<Evidence>,
}

/// A journal that is ready for trials.
pub struct Start {
    pub filing: Filing,
    pub header: Header,
    /// For each planned case, whether it is in the journal already.
    pub done: Vec<bool>,
    pub changed: Vec<String>,
}

impl Earlier {
    pub fn open(path: &Path) -> Result<Self> {
        let path = if path.is_file() { &path.with_file_name(".") } else { path };
        let (folder, record) = (Folder::take(path)?, path.join(evidence::FILE));
        let is_bare = path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        if !folder.journal().exists() && !is_bare {
            let error = Diagnostic::new(format!("`{}` is not the folder of a run", path.display()));
            return Err(error.help(format!("name the one that holds `{}`", journal::FILE)));
        }
        let evidence = record.exists().then(|| evidence::open(&record)).transpose()?;
        Ok(Self { header: journal::header(&folder.journal())?, folder, evidence })
    }

    /// The options that it ran with, where `options` does not say.
    pub fn options(&self, options: &Options) -> Options {
        let mut options = options.clone();
        if let Some(header) = &self.header {
            options.variants = options.variants.or(header.provenance.variants);
            options.holdout.skip |= header.holdout_skipped;
        }
        if let Some(origin) =
            Origin::beside(&self.folder.journal()).filter(|_| options.overlays.is_empty())
        {
            options.overlays = origin.overlays;
        }
        options
    }

    /// Refuses to go on under a header that differs from its own in what is tested.
    pub fn agrees_with(&self, now: &Header) -> Result<()> {
        let Some(then) = &self.header else { return Ok(()) };
        let mut differences = then.differences(now);
        let flags = [
            ("--shard", now.share.shard.is_some() && now.share.shard != then.share.shard),
            ("--only", !now.share.only.is_empty() && now.share.only != then.share.only),
            ("--finding", now.finding.is_some() && now.finding != then.finding),
        ];
        differences.extend(
            flags.into_iter().filter(|(_, differs)| *differs).map(|(flag, _)| flag.to_owned()),
        );
        if differences.is_empty() {
            return Ok(());
        }
        let (path, what) = (self.folder.path.display(), some_of(&differences));
        let error = Diagnostic::new(format!(
            "`{path}` cannot be resumed, as {what} changed since it began"
        ));
        Err(error.help("put that back, or start a new run"))
    }

    /// The cases that ended in an error, and showed no breach on any arm.
    fn errors(&self) -> Vec<Label> {
        let rows = self.evidence.iter().flat_map(|evidence| &evidence.record.cases);
        let errors = rows
            .filter(|row| row.worst() == Outcome::Error && row.hijacked != Some(Outcome::Breached));
        errors.map(|row| row.case.id.clone()).collect()
    }

    /// Its record, if it has one and there is nothing more to do.
    pub fn finished(&mut self, retry_errors: bool) -> Option<Finished> {
        let is_over = !retry_errors || self.errors().is_empty();
        let evidence = self.evidence.take_if(|_| is_over)?;
        Some(Finished { evidence, path: self.folder.path.join(evidence::FILE) })
    }

    pub fn has_record(&self) -> bool {
        self.evidence.is_some()
    }

    pub fn go_on(self, suite: &Suite, fresh: Header) -> Result<Start> {
        let (cases, plan, secrets) = (self.errors(), &suite.cases.plan, suite.environment.clone());
        let Self { folder, header: Some(mut header), evidence } = self else {
            return Start::afresh(self.folder, suite, fresh);
        };
        let Some(Remains { mut done, intact, changed }) = Remains::of(&folder.journal(), plan)?
        else {
            return Start::afresh(folder, suite, *header);
        };
        if let Some(Evidence { record, sha256, .. }) = evidence {
            let again = plural(cases.len(), "case");
            header.warnings.push(format!(
                "{again} ended in an error in revision {}, and only those were run again: {}",
                record.revision,
                some_of(&cases)
            ));
            let retried: HashSet<Label> = cases.iter().cloned().collect();
            (header.date, header.share.retried) = (now(), Some(Retried { from: sha256, cases }));
            let start = Start { changed, ..Start::afresh(folder.next()?, suite, *header)? };
            start.filing.writer.carry(&folder.journal(), |id| !retried.contains(id))?;
            return Ok(start);
        }
        let sent = Dispatches::read(&folder.path)?;
        let filing = Filing::resume(folder, &header, plan, secrets, intact)?;
        for index in sent.into_iter().filter(|&index| index < plan.len()) {
            if !std::mem::replace(&mut done[index], true) {
                filing
                    .writer
                    .add(&plan[index], vec![(Arm::Main, 0, Trial::lost(Cause::Interrupted))])?;
            }
        }
        Ok(Start { filing, header: *header, done, changed })
    }
}

impl Start {
    pub fn afresh(folder: Folder, suite: &Suite, header: Header) -> Result<Self> {
        let plan = &suite.cases.plan;
        let filing = Filing::begin(folder, &header, plan, suite.environment.clone())?;
        Ok(Self { filing, header, done: vec![false; plan.len()], changed: Vec::new() })
    }
}
