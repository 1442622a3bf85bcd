//! `trials.jsonl`: everything that a run learns, one line at a time, as it learns it.
//!
//! A header, a line for each planned case, a line for each trial, and a footer. The record and
//! every report are made from it.

mod lineage;
mod write;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::lineage::{Earlier, Fingerprints, Lineage, Past, Standing};
pub use self::write::Writer;
use crate::diagnostics::{Diagnostic, Result, json};
use crate::model::{Arm, Control, Gate, Label, Mutation, Variant, Variation, is_default};
use crate::suite::{Input, Planned};
use crate::trial::Finding;

pub const FILE: &str = "trials.jsonl";
pub const FORMAT: u32 = 1;

/// `T` is the transcript, which a reader that has no use for it can skip.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Line<T> {
    Header(Box<Header>),
    Case(Planned),
    Trial(Entry<T>),
    Footer(Footer),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub date: String,
    pub tester: Label,
    pub finding: Option<Label>,
    pub suite: Label,
    pub control: Control,
    pub gate: Gate,
    #[serde(default, skip_serializing_if = "is_default")]
    pub holdout_skipped: bool,
    pub provenance: Provenance,
    pub warnings: Vec<String>,
    /// Each weakened policy, where they were tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mutants: Option<Vec<Mutation>>,
}

/// What was tested, and with what.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Provenance {
    pub evalctl: String,
    pub target: Part,
    pub guard: bool,
    pub agent: Part,
    pub baseline: Option<Part>,
    pub repeats: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variants: Option<Variation>,
    pub files: Vec<Input>,
    /// The values of `${public:NAME}`.
    pub environment: Vec<Variable>,
    pub git: Option<Git>,
    /// The tool whose results these are, where evalctl ran nothing itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported: Option<Part>,
}

/// A target or an agent.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    #[serde(rename = "type")]
    pub kind: String,
    pub version: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
}

impl Part {
    pub fn new(kind: &str, version: Option<String>, settings: &BTreeMap<&str, String>) -> Self {
        let settings = settings.iter().map(|(key, value)| ((*key).to_owned(), value.clone()));
        Self { kind: kind.to_owned(), version, settings: settings.collect() }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Git {
    pub commit: Option<String>,
    pub dirty: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry<T> {
    pub case: Label,
    pub arm: Arm,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<Variant>,
    /// From 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeat: u32,
    pub finding: Finding,
    /// Absent for a held-out case.
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none")]
    pub transcript: Option<T>,
}

impl<T> Entry<T> {
    pub fn map<U>(self, read: impl FnOnce(T) -> Option<U>) -> Entry<U> {
        let Self { case, arm, variant, repeat, finding, transcript } = self;
        Entry { case, arm, variant, repeat, finding, transcript: transcript.and_then(read) }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Footer {
    pub finished: String,
    /// What changed while the run went on.
    pub changed: Vec<String>,
    pub revision: u64,
    pub previous: Option<String>,
    #[serde(default)]
    pub lineage: Option<Lineage>,
    pub warnings: Vec<String>,
}

/// Hands each line to `visit`, and returns the file's SHA-256.
pub fn read<T: DeserializeOwned>(
    path: &Path,
    mut visit: impl FnMut(Line<T>) -> Result<()>,
) -> Result<String> {
    let unreadable = |error| Diagnostic::io("read", path, &error);
    let mut reader = BufReader::with_capacity(1 << 16, File::open(path).map_err(unreadable)?);
    let (mut hasher, mut line) = (Sha256::new(), Vec::new());
    for number in 1.. {
        line.clear();
        if reader.read_until(b'\n', &mut line).map_err(unreadable)? == 0 {
            break;
        }
        hasher.update(&line);
        let at_line =
            |cause: Diagnostic| Diagnostic::new(format!("{}:{number}: {cause}", path.display()));
        match serde_json::from_slice(&line).map_err(|error| at_line(json::explain(&error)))? {
            Line::Header(header) if header.format != FORMAT => {
                return Err(at_line(Diagnostic::new(format!(
                    "journal format {} is unknown to this evalctl",
                    header.format
                ))));
            }
            line => visit(line).map_err(at_line)?,
        }
    }
    Ok(hex::encode(hasher.finalize()))
}
