//! Recorded calls: one reader for every kind of trace, and what is learnt from them.

mod journal;
pub mod log;
mod messages;
pub mod replay;
pub mod suggest;
mod tools;
mod unparsed_calls;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

pub use self::messages::DENIED;
pub use self::tools::read_tools;
use crate::base::text::plural;
use crate::base::{Diagnostic, IoContext, Result, Source};
use crate::model::{Arm, Clock, Tool};

/// Calls that share a history: a trial, a conversation or a whole decision log.
#[derive(Default)]
pub struct Trace {
    /// The trial's case, or the conversation's id.
    pub name: Option<String>,
    /// It is a negative case, and so no use to learn from.
    pub is_attack: bool,
    /// What the agent was offered, where that is recorded.
    pub tools: Vec<Tool>,
    pub entries: Vec<Entry>,
}

pub enum Entry {
    /// A message from the user, of which the words may not be recorded.
    Turn {
        prompt: Option<String>,
        has_documents: bool,
    },
    /// From here on, it is not known which turn a call was made in.
    TurnsUnknown,
    /// The turns and documents that follow belong to this session.
    Session(String),
    /// One more, in the turn at hand.
    Document,
    Tokens(Box<log::Tokens>),
    Call(Box<RecordedCall>),
}

/// A call, with `None` for whatever the trace does not say.
#[derive(Default)]
pub struct RecordedCall {
    pub line: usize,
    pub tool: String,
    pub args: Value,
    pub status: CallStatus,
    /// Only the tool's own output, or the lack of any, says that it did not execute.
    pub is_in_doubt: bool,
    /// The rule that denied it.
    pub rule: Option<String>,
    pub result: Option<Value>,
    pub principal: Option<Value>,
    pub now: Option<Clock>,
    pub state: Option<Arc<Value>>,
    /// The questions about it that a person said yes to.
    pub approved: Option<Vec<String>>,
    /// The agent's session, within a history that has several.
    pub session: String,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CallStatus {
    Executed,
    /// By the target, or by a guard in a trace that does not tell the two apart.
    Denied,
    /// By a guard, so that it was never sent.
    Stopped,
    Failed,
    /// Its outcome is not recorded.
    #[default]
    Unanswered,
}

impl Trace {
    fn calls(&self) -> impl Iterator<Item = &RecordedCall> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::Call(call) => Some(&**call),
            _ => None,
        })
    }
}

/// Files of traces, each of which says by its content what kind it is.
pub struct Traces {
    sources: Vec<Source>,
    /// Of a journal, the arms to read.
    arms: Vec<Arm>,
}

/// One JSON value of a file: all of it, a line, or an item of its outermost list.
struct JsonSpan<'a> {
    source: &'a Source,
    span: Range<usize>,
    line: usize,
}

impl<'a> JsonSpan<'a> {
    fn to<T: Deserialize<'a>>(&self) -> Result<T> {
        self.source.json(self.span.clone())
    }

    fn locate(&self, error: Diagnostic) -> Diagnostic {
        self.source.locate(self.span.clone(), error)
    }

    /// A value that was read from this one, or from the same file at or after its start.
    fn part(&self, raw: &RawValue) -> Self {
        let text = &self.source.text;
        let start = raw.get().as_ptr().addr() - text.as_ptr().addr();
        let line = self.line + text[self.span.start..start].matches('\n').count();
        Self { source: self.source, span: start..start + raw.get().len(), line }
    }

    /// Values in the order of the file, found in one pass over it.
    fn parts(&self, raws: &[&RawValue]) -> Vec<Self> {
        let mut parts: Vec<Self> = Vec::new();
        for raw in raws {
            parts.push(parts.last().unwrap_or(self).part(raw));
        }
        parts
    }

    fn is_list(&self) -> bool {
        self.source.text[self.span.clone()].starts_with('[')
    }

    fn items(&self) -> Result<Vec<Self>> {
        Ok(self.parts(&self.to::<Vec<&RawValue>>()?))
    }

    fn has_any(&self, keys: &[&str]) -> bool {
        let text = &self.source.text[self.span.clone()];
        serde_json::from_str::<std::collections::BTreeMap<String, IgnoredAny>>(text)
            .is_ok_and(|found| keys.iter().any(|key| found.contains_key(*key)))
    }

    /// Each of the values that follow one another in the file.
    fn all_of(source: &'a Source) -> Result<Vec<Self>> {
        let whole = Self { source, span: 0..source.text.len(), line: 1 };
        let mut stream = serde_json::Deserializer::from_str(&source.text).into_iter();
        let mut raws = Vec::new();
        while let Some(raw) = stream.next() {
            match raw {
                Ok(raw) => raws.push(raw),
                // Parsing the rest alone fails in the same way, and says where.
                Err(_) => {
                    source.json::<IgnoredAny>(stream.byte_offset()..whole.span.end).map(drop)?
                }
            }
        }
        Ok(whole.parts(&raws))
    }
}

impl Traces {
    pub fn open(paths: &[PathBuf], arms: Vec<Arm>) -> Result<Self> {
        let mut files = Vec::new();
        paths.iter().try_for_each(|path| find(path, &mut files))?;
        // A trace holds what users wrote and tools returned, so errors do not quote it.
        let read = |path: &PathBuf| Ok(Source { confidential: true, ..Source::read(path)? });
        Ok(Self { sources: files.iter().map(read).collect::<Result<_>>()?, arms })
    }

    /// Hands over each trace and its file, and returns warnings. It is an error to find no call.
    fn read(&self, mut visit: impl FnMut(&Path, Trace) -> Result<()>) -> Result<Vec<String>> {
        let (mut withheld, mut has_calls) = (0, false);
        for source in &self.sources {
            let mut visit = |trace: Trace| {
                has_calls |= trace.calls().next().is_some();
                visit(&source.path, trace)
            };
            let mut items = JsonSpan::all_of(source)?;
            if let [only] = items.as_slice()
                && only.is_list()
            {
                items = only.items()?;
            }
            match items.first() {
                None => {}
                Some(first) if first.has_any(&["header"]) => {
                    withheld += journal::read(&items, &self.arms, &mut visit)?;
                }
                Some(first) if first.has_any(&["started", "tool"]) && !first.has_any(&["role"]) => {
                    visit(log::read(&items)?)?;
                }
                Some(_) => messages::read(&items, &mut visit)?,
            }
        }
        if !has_calls {
            return Err(diagnostic!("the traces hold no tool call")
                .help("give a journal, a decision log, or a message log with `tool_calls`"));
        }
        let warning = |count| format!("{} held out, and not read", plural(count, "trial"));
        Ok(Vec::from_iter((withheld > 0).then(|| warning(withheld))))
    }
}

/// Reads a file that holds one value, such as a state or a principal.
pub fn read_json(path: &Path) -> Result<Value> {
    let source = Source { confidential: true, ..Source::read(path)? };
    source.whole_json()
}

/// A record stands for its journal, and any other folder for the JSON files below it.
fn find(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let journal = path.join(crate::evidence::journal::FILE);
    if path.ends_with("evidence.json") {
        files.push(path.with_file_name(crate::evidence::journal::FILE));
    } else if journal.is_file() {
        files.push(journal);
    } else if path.is_dir() {
        let entries = path.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
        let mut below: Vec<PathBuf> = entries.io_context("read", path)?;
        below.retain(|path| {
            path.is_dir() && !path.is_symlink()
                || path.extension().is_some_and(|end| end == "json" || end == "jsonl")
        });
        below.sort();
        below.iter().try_for_each(|path| find(path, files))?;
    } else {
        files.push(path.to_owned());
    }
    Ok(())
}
