//! The folder of one suite's runs: a numbered folder for each, and the chain of revisions.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::Deserialize;

use crate::diagnostics::{Diagnostic, Result, Source};
use crate::evidence;
use crate::model::Label;

pub struct Store {
    folder: PathBuf,
}

pub struct Revision {
    pub revision: u64,
    pub sha256: String,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).map_err(|error| Diagnostic::io("create", folder, &error))?;
        Ok(Self { folder: folder.to_owned() })
    }

    /// Keeps other runs out until the handle is dropped.
    pub fn lock(&self) -> Result<File> {
        let locked = File::open(&self.folder).and_then(|handle| handle.lock().map(|()| handle));
        locked.map_err(|error| Diagnostic::io("lock", &self.folder, &error))
    }

    pub fn new_folder(&self, started: DateTime<Utc>) -> Result<PathBuf> {
        let _lock = self.lock()?;
        let number = |name: &String| name.split('-').next()?.parse::<u32>().ok();
        let next = u64::from(self.names()?.iter().filter_map(number).max().unwrap_or(0)) + 1;
        let folder = self.folder.join(format!("{next:04}-{}", started.format("%Y%m%dT%H%M%SZ")));
        fs::create_dir(&folder).map_err(|error| Diagnostic::io("create", &folder, &error))?;
        Ok(folder)
    }

    /// The control's latest record, and a warning for each record that cannot be read.
    pub fn latest(&self, control: &Label) -> Result<(Option<Revision>, Vec<String>)> {
        #[derive(Deserialize)]
        struct Head {
            record: HeadOfRecord,
            sha256: String,
        }
        #[derive(Deserialize)]
        struct HeadOfRecord {
            revision: u32,
            control: Named,
        }
        #[derive(Deserialize)]
        struct Named {
            id: Label,
        }
        let (mut revisions, mut warnings) = (Vec::new(), Vec::new());
        for name in self.names()? {
            let path = self.folder.join(&name).join(evidence::FILE);
            let head = || serde_json::from_str::<Head>(&Source::read(&path).ok()?.text).ok();
            match path.exists().then(head) {
                Some(Some(Head { record, sha256 })) if record.control.id == *control => {
                    revisions.push(Revision {
                        revision: record.revision.into(),
                        sha256: Label::lossy(&sha256).to_string(),
                    });
                }
                Some(None) => {
                    warnings.push(format!("the earlier record in `{name}` cannot be read"))
                }
                _ => {}
            }
        }
        Ok((revisions.into_iter().max_by_key(|found| found.revision), warnings))
    }

    fn names(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(&self.folder)
            .map_err(|error| Diagnostic::io("read", &self.folder, &error))?;
        let mut names: Vec<_> = entries
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .collect();
        names.sort();
        Ok(names)
    }
}
