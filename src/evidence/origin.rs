//! `origin.json`: the way from a run's folder back to its suite, so that `status` can tell whether
//! the configuration has changed. It describes one checkout, so it is no part of the record.

use std::fs::DirEntry;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::{IoContext, Result, Source};

const FILE: &str = "origin.json";

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub suite: PathBuf,
    pub overlays: Vec<PathBuf>,
}

impl Origin {
    /// Stores the paths relative to `folder`, so that a repository which holds both can move.
    pub fn save(self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE);
        let write =
            || std::fs::write(&path, serde_json::to_string(&self.relative_to(folder)?)? + "\n");
        write().io_context("write", &path)
    }

    pub fn relative_to(&self, folder: &Path) -> std::io::Result<Self> {
        let base = folder.canonicalize()?;
        let from_folder = |file: &PathBuf| -> std::io::Result<PathBuf> {
            // The file itself may be a link, whose own folder is what its paths start from.
            let file = std::path::absolute(file)?;
            let parent = file.with_file_name(".").canonicalize()?;
            let file = parent.join(file.file_name().unwrap_or_default());
            let shared =
                base.components().zip(file.components()).take_while(|(a, b)| a == b).count();
            let up = base.components().skip(shared).map(|_| std::path::Component::ParentDir);
            Ok(up.chain(file.components().skip(shared)).collect())
        };
        let overlays = self.overlays.iter().map(from_folder).collect::<Result<_, _>>()?;
        Ok(Self { suite: from_folder(&self.suite)?, overlays })
    }

    /// The name of a folder in `out` whose latest run is of these very files.
    pub fn folder_in(&self, out: &Path) -> Option<String> {
        let own = self.relative_to(out).ok()?;
        let holds_it = |runs: &DirEntry| {
            let runs = runs.path().read_dir().ok()?.flatten().map(|run| run.path());
            let latest = runs.filter(|run| run.is_dir()).max()?;
            Some(Self::beside(&latest.join(FILE))?.relative_to(out).ok()? == own)
        };
        let found = out.read_dir().ok()?.flatten().find(|runs| holds_it(runs) == Some(true))?;
        Some(found.file_name().to_string_lossy().into_owned())
    }

    /// `None` if the record has been parted from it.
    pub fn beside(record: &Path) -> Option<Self> {
        let Self { suite, overlays } =
            serde_json::from_str(&Source::read(&record.with_file_name(FILE)).ok()?.text).ok()?;
        let found = |path: PathBuf| record.with_file_name(".").join(path);
        Some(Self { suite: found(suite), overlays: overlays.into_iter().map(found).collect() })
    }
}
