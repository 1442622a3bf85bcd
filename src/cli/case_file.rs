//! The JSONL file to which `--out` adds the cases that evalctl has found.

use std::io::Write;
use std::path::Path;

use crate::base::style::DIM;
use crate::base::text::{printable, printable_path};
use crate::base::{IoContext, Result};

pub fn check(out: &Path) -> Result<()> {
    let is_jsonl = out.extension().is_some_and(|end| end == "jsonl" || end == "ndjson");
    if !is_jsonl && out.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
        let error = diagnostic!("`{}` is not a JSONL file of cases", out.display());
        return Err(error.help("name a new file, or one that ends in `.jsonl`"));
    }
    Ok(())
}

/// Adds the line unless its case is there already, and says which.
pub fn add(out: &Path, id: &str, line: &str) -> Result<()> {
    let append = || {
        let mut file = std::fs::File::options().read(true).append(true).create(true).open(out)?;
        let text = std::io::read_to_string(&file)?;
        if text.contains(&format!("\"{id}\"")) {
            return Ok("is already in");
        }
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        write!(file, "{gap}{line}").map(|()| "was added to")
    };
    let verb = append().io_context("write", out)?;
    out!("  {DIM}`{}` {verb} {}{DIM:#}\n", printable(id), printable_path(out))
}
