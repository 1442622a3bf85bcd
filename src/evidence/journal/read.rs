//! Reads a journal a block at a time, parsing on every core.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use rayon::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Entry, FORMAT, Line};
use crate::base::{Diagnostic, Hasher, Result, json, lines};
use crate::model::Rules;

const BLOCK: u64 = 1 << 17;

pub fn parse<T: DeserializeOwned>(line: &str) -> Result<Line<T>> {
    match serde_json::from_str(line).map_err(|error| json::explain(&error))? {
        Line::Header(header) if header.format != FORMAT => {
            Err(diagnostic!("journal format {} is unknown to this evalctl", header.format))
        }
        Line::Header(header) if header.rules > Rules::CURRENT => {
            Err(Rules::unknown(header.rules.0))
        }
        line => Ok(line),
    }
}

pub fn text(line: &[u8]) -> Result<&str> {
    str::from_utf8(line).map_err(|_| diagnostic!("the line is not UTF-8"))
}

pub fn located(path: &Path, line: u64, cause: Diagnostic) -> Diagnostic {
    diagnostic!("{}:{line}: {cause}", path.display())
}

/// Hands each line to `visit`, and returns the file's SHA-256.
pub fn read<T: DeserializeOwned + Send>(
    path: &Path,
    visit: impl FnMut(Line<T>) -> Result<()> + Send,
) -> Result<String> {
    let mut hasher = Hasher::default();
    scan(path, |block| hasher.update(block), parse, visit)?;
    Ok(hasher.finish().to_string())
}

/// Hands `visit` what `make` makes of each trial whose case `pick` has a key for. Other lines are
/// not parsed.
pub fn trials<T: DeserializeOwned, K, U: Send>(
    path: &Path,
    pick: impl Fn(&str) -> Option<K> + Sync,
    make: impl Fn(K, Entry<T>) -> U + Sync,
    mut visit: impl FnMut(U) -> Result<()> + Send,
) -> Result<()> {
    let key_of = |line: &str| {
        let rest = line.strip_prefix(r#"{"trial":{"case":"#)?;
        pick(&json::Text::deserialize(&mut serde_json::Deserializer::from_str(rest)).ok()?.0)
    };
    let read = |line: &str| match key_of(line).map(|key| Ok((key, parse(line)?))).transpose()? {
        Some((key, Line::Trial(entry))) => Ok(Some(make(key, entry))),
        _ => Ok(None),
    };
    scan(path, |_| {}, read, |made| made.map_or(Ok(()), &mut visit))
}

/// While the lines of one block are `read`, those of the one before are visited, in order.
fn scan<T: Send>(
    path: &Path,
    mut on_block: impl FnMut(&[u8]) + Send,
    read: impl Fn(&str) -> Result<T> + Sync,
    mut visit: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    let unreadable = |error| Diagnostic::io("read", path, &error);
    let mut file = BufReader::with_capacity(1 << 16, File::open(path).map_err(unreadable)?);
    let (mut block, mut spare, mut made, mut number) = (Vec::new(), Vec::new(), Vec::new(), 0);
    loop {
        let read_block = || {
            let ends = memchr::memchr_iter(b'\n', &block).map(|at| at + 1);
            let starts = [0].into_iter().chain(ends.clone());
            let lines = starts.zip(ends.chain([block.len()])).filter(|(start, end)| start < end);
            let lines: Vec<&[u8]> = lines.map(|(start, end)| &block[start..end]).collect();
            lines.par_iter().with_min_len(32).map(|line| read(text(line)?)).collect::<Vec<_>>()
        };
        let catch_up = || {
            for line in made {
                number += 1;
                Result::and_then(line, &mut visit).map_err(|cause| located(path, number, cause))?;
            }
            spare.clear();
            let filled = file.by_ref().take(BLOCK).read_to_end(&mut spare);
            let filled = filled.and_then(|_| lines::read_line(&mut file, &mut spare));
            if let Err(skipped) = filled.map_err(unreadable)? {
                let ends = [&block, &spare].map(|bytes| memchr::memchr_iter(b'\n', bytes).count());
                let line = number + ends.iter().sum::<usize>() as u64 + 1;
                return Err(located(path, line, Diagnostic::new(skipped.cause)));
            }
            on_block(&spare);
            Ok::<_, Diagnostic>(())
        };
        let (caught_up, newly_made) = rayon::join(catch_up, read_block);
        caught_up?;
        if newly_made.is_empty() && spare.is_empty() {
            return Ok(());
        }
        (made, block, spare) = (newly_made, spare, block);
    }
}
