//! The way from a header to a stored record: a new folder, its journal, and its place among the
//! earlier revisions.

use std::path::{Path, PathBuf};

use chrono::{SecondsFormat, Utc};

use super::store::Store;
use crate::diagnostics::{Diagnostic, Result};
use crate::evidence::{self, Evidence};
use crate::journal::{self, Fingerprints, Footer, Header, Writer};
use crate::model::Label;
use crate::suite::Planned;
use crate::transport::{Environment, interrupt};

/// A journal that is being written.
pub struct Filing {
    pub folder: PathBuf,
    pub writer: Writer,
    store: Store,
    control: Label,
    fingerprints: Fingerprints,
}

pub struct Finished {
    pub evidence: Evidence,
    /// Of `evidence.json`.
    pub path: PathBuf,
}

/// The time as a record spells it.
pub fn now() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true)
}

impl Filing {
    pub fn begin(
        out: &Path,
        header: Header,
        plan: &[Planned],
        secrets: Environment,
        reveal_holdout: bool,
    ) -> Result<Self> {
        let store = Store::open(&out.join(&*header.suite))?;
        let folder = store.new_folder(&header.date)?;
        let writer = Writer::create(&folder.join(journal::FILE), secrets, reveal_holdout)?;
        let control = header.control.id.clone();
        let fingerprints = writer.begin(header, plan)?;
        Ok(Self { folder, writer, store, control, fingerprints })
    }

    /// `changed` names what changed while the journal was written.
    pub fn finish(self, changed: Vec<String>) -> Result<Finished> {
        let journal = self.folder.join(journal::FILE);
        if interrupt::requested() {
            return Err(Diagnostic::new(format!(
                "no record was made; the trials so far are in `{}`",
                journal.display()
            )));
        }
        // Held until the record is in place, so that two runs cannot take one revision.
        let _lock = self.store.lock()?;
        let shelf = self.store.shelf()?;
        let latest = shelf.of(&self.control).next_back();
        let (lineage, warnings) = shelf.place(&self.control, self.fingerprints);
        self.writer.end(Footer {
            finished: now(),
            changed,
            revision: latest.map_or(1, |latest| u64::from(latest.revision) + 1),
            previous: latest.map(|latest| latest.sha256.clone()),
            lineage: Some(lineage),
            warnings,
        })?;
        let (evidence, path) = (Evidence::of(&journal)?, self.folder.join(evidence::FILE));
        evidence.save(&path)?;
        Ok(Finished { evidence, path })
    }
}
