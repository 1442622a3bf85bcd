//! The cases that have been sent to a live system, noted before they are, so that a run which is
//! resumed sends none of them twice.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::diagnostics::{Diagnostic, Result};

const FILE: &str = "dispatched.txt";

pub struct Dispatches {
    path: PathBuf,
    file: File,
}

impl Dispatches {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let file = File::options().append(true).create(true).open(&path);
        Ok(Self { file: file.map_err(|error| Diagnostic::io("write", &path, &error))?, path })
    }

    /// Brackets tell a whole note from one that a full disk cut short.
    pub fn note(&self, index: usize) -> Result<()> {
        (&self.file)
            .write_all(format!("\n[{index}]").as_bytes())
            .map_err(|error| Diagnostic::io("write", &self.path, &error))
    }

    /// Their places in the plan.
    pub fn read(folder: &Path) -> Result<Vec<usize>> {
        let path = folder.join(FILE);
        let text = path.exists().then(|| std::fs::read_to_string(&path)).transpose();
        let text = text.map_err(|error| Diagnostic::io("read", &path, &error))?.unwrap_or_default();
        Ok(text
            .lines()
            .filter_map(|line| line.strip_prefix('[')?.strip_suffix(']')?.parse().ok())
            .collect())
    }

    /// Once there is a record, the notes are of no use, and do no harm if they stay.
    pub fn discard(folder: &Path) {
        let _ = std::fs::remove_file(folder.join(FILE));
    }
}
