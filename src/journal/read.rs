//! Reads a journal a line at a time.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{FORMAT, Line};
use crate::diagnostics::{Diagnostic, Hasher, Result, json};

pub struct Lines {
    path: PathBuf,
    reader: BufReader<File>,
    line: Vec<u8>,
    number: u64,
    /// Of the end of the current line.
    pub offset: u64,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| Diagnostic::io("read", path, &error))?;
        let reader = BufReader::with_capacity(1 << 16, file);
        Ok(Self { path: path.to_owned(), reader, line: Vec::new(), number: 0, offset: 0 })
    }

    /// Moves to the next line, and says whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        self.line.clear();
        let read = self.reader.read_until(b'\n', &mut self.line);
        let read = read.map_err(|error| Diagnostic::io("read", &self.path, &error))?;
        self.number += 1;
        self.offset += read as u64;
        Ok(read > 0)
    }

    pub fn is_ended(&self) -> bool {
        self.line.ends_with(b"\n")
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<Line<T>> {
        // Checked once, so that the parser need not check each string.
        let text = str::from_utf8(&self.line)
            .map_err(|_| self.locate(Diagnostic::new("the line is not UTF-8")))?;
        match serde_json::from_str(text).map_err(|error| self.locate(json::explain(&error)))? {
            Line::Header(header) if header.format != FORMAT => Err(self.locate(Diagnostic::new(
                format!("journal format {} is unknown to this evalctl", header.format),
            ))),
            line => Ok(line),
        }
    }

    pub fn locate(&self, cause: Diagnostic) -> Diagnostic {
        Diagnostic::new(format!("{}:{}: {cause}", self.path.display(), self.number))
    }
}

/// Hands each line to `visit`, and returns the file's SHA-256.
pub fn read<T: DeserializeOwned>(
    path: &Path,
    mut visit: impl FnMut(Line<T>) -> Result<()>,
) -> Result<String> {
    let (mut lines, mut hasher) = (Lines::open(path)?, Hasher::default());
    while lines.advance()? {
        hasher.update(&lines.line);
        visit(lines.parse()?).map_err(|cause| lines.locate(cause))?;
    }
    Ok(hasher.finish().to_string())
}
