//! The folder of one suite's runs: a numbered folder for each, and a lock over them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::diagnostics::{Diagnostic, Result};
use crate::evidence::Shelf;

pub struct Store {
    folder: PathBuf,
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

    pub fn new_folder(&self, date: &str) -> Result<PathBuf> {
        let _lock = self.lock()?;
        let number = |name: &String| name.split('-').next()?.parse::<u32>().ok();
        let next = u64::from(self.names()?.iter().filter_map(number).max().unwrap_or(0)) + 1;
        let folder = self.folder.join(format!("{next:04}-{}", date.replace(['-', ':'], "")));
        fs::create_dir(&folder).map_err(|error| Diagnostic::io("create", &folder, &error))?;
        Ok(folder)
    }

    pub fn shelf(&self) -> Result<Shelf> {
        Shelf::read(&self.folder)
    }

    /// Every run's folder, the oldest first.
    pub fn runs(&self) -> Result<Vec<PathBuf>> {
        Ok(self.names()?.iter().map(|name| self.folder.join(name)).collect())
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
