//! Writes the journal. This is the one place where secrets and held-out text are taken out.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::Serialize;
use serde_json::value::RawValue;

use super::{Entry, Footer, Header, Line, Reached};
use crate::base::text::printable;
use crate::base::{IoContext, Result, Secrets, lock};
use crate::model::{Arm, Label, Planned, Split, Transcript, Trial};

pub struct Writer {
    path: PathBuf,
    /// `None` after a failed write, so that nothing ever follows a torn line.
    file: Mutex<Option<File>>,
    changed: Mutex<Vec<String>>,
    secrets: Secrets,
    reveal_holdout: bool,
}

/// A trial with its transcript unread.
type RawEntry = Entry<Box<RawValue>>;

fn write_line<T: Serialize>(out: &mut impl Write, line: &Line<T>) -> std::io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    out.write_all(b"\n")
}

impl Writer {
    /// Appends to `file`, which is or will become the journal at `path`.
    pub fn new(file: File, path: PathBuf, secrets: Secrets, reveal_holdout: bool) -> Self {
        let file = Mutex::new(Some(file));
        Self { path, file, changed: Mutex::default(), secrets, reveal_holdout }
    }

    pub fn begin(&self, header: &Header, plan: &[Planned]) -> Result<()> {
        self.write(|file| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            write_line(&mut out, &Line::<()>::Header(Box::new(header.clone())))?;
            plan.iter().try_for_each(|it| write_line(&mut out, &Line::<()>::Case(it.clone())))?;
            out.flush()
        })
    }

    /// Copies from another journal its changes, and the trials that `keep` leaves. Gives its footer.
    pub fn copy_from(
        &self,
        from: &Path,
        keep: impl Fn(RawEntry) -> Option<RawEntry> + Sync,
    ) -> Result<Option<Box<Footer>>> {
        let (mut lines, mut last) = (Vec::new(), None);
        super::read::<Box<RawValue>>(from, |line| {
            match line {
                Line::Trial(entry) => keep(entry)
                    .map_or(Ok(()), |entry| write_line(&mut lines, &Line::Trial(entry)))
                    .io_context("write", &self.path)?,
                Line::Footer(footer) => self.note_changes(last.insert(footer).changed.clone())?,
                _ => {}
            }
            if lines.len() < 1 << 16 {
                return Ok(());
            }
            self.write(|file| file.write_all(&std::mem::take(&mut lines)))
        })?;
        self.write(|file| file.write_all(&lines)).map(|()| last)
    }

    /// Appends what has changed during the run, each thing once.
    pub fn note_changes(&self, changes: Vec<String>) -> Result<()> {
        for change in changes {
            let change = printable(&self.secrets.scrub(&change));
            let mut noted = lock(&self.changed);
            if !noted.contains(&change) {
                self.append(&Line::Changed(change.clone()))?;
                noted.push(change);
            }
        }
        Ok(())
    }

    /// Appends trials of one case in a single write. `more` says that they are not its last.
    pub fn add(&self, case: &Planned, trials: Vec<(Arm, u32, Trial)>, more: bool) -> Result<()> {
        let mut lines = Vec::with_capacity(1 << 11);
        let shown = case.split == Split::Open || self.reveal_holdout;
        for (left, (arm, repeat, trial)) in (0..trials.len()).rev().zip(trials) {
            let Trial { mut result, transcript, variant, .. } = trial;
            result.rule =
                result.rule.map(|rule| Label::lossy(&self.secrets.scrub(&rule)).to_string());
            result.marks.iter_mut().for_each(|mark| *mark = self.secrets.scrub(mark));
            for (model, count) in std::mem::take(&mut result.usage.models.0) {
                result.usage.models.add(&Label::lossy(&self.secrets.scrub(&model)), count);
            }
            let transcript = shown.then(|| self.scrubbed(transcript));
            let (case, more) = (case.id.clone(), more || left > 0);
            let entry = Entry { case, arm, variant, repeat, more, result, transcript };
            write_line(&mut lines, &Line::Trial(entry)).io_context("write", &self.path)?;
        }
        self.write(|file| file.write_all(&lines))
    }

    pub fn note_reached(&self, case: &Planned, arm: Arm) -> Result<()> {
        self.append(&Line::Reached(Reached { case: case.id.clone(), arm }))
    }

    /// The footer's `changed` becomes all that has been noted.
    pub fn end(self, mut footer: Footer) -> Result<()> {
        footer.changed.clone_from(&lock(&self.changed));
        let texts = footer.warnings.iter_mut().chain(&mut footer.overtaken_by);
        texts.for_each(|text| *text = printable(&self.secrets.scrub(text)));
        self.append(&Line::Footer(Box::new(footer)))
    }

    fn append(&self, line: &Line<()>) -> Result<()> {
        self.write(|file| {
            let mut out = BufWriter::new(file);
            write_line(&mut out, line).and_then(|()| out.flush())
        })
    }

    fn scrubbed(&self, mut transcript: Transcript) -> Transcript {
        if !self.secrets.has_secrets() {
            return transcript;
        }
        let Transcript {
            prompt,
            documents,
            turns,
            setup,
            refusal,
            calls,
            questions,
            reply,
            sent,
            teardown,
            discarded,
            goal,
            error,
            notes,
            case,
        } = &mut transcript;
        let mut texts: Vec<&mut String> = [prompt, goal, error]
            .into_iter()
            .flatten()
            .chain(documents)
            .chain([reply, sent])
            .collect();
        texts.extend(turns.iter_mut().chain(notes));
        let mut values = Vec::from_iter(case);
        let mut denials: Vec<_> = refusal.iter_mut().collect();
        for call in setup.iter_mut().chain(calls).chain(teardown).chain(discarded) {
            texts.extend([&mut call.tool].into_iter().chain(&mut call.message));
            values.extend([&mut call.args, &mut call.result, &mut call.principal]);
            values.extend(&mut call.asked);
            denials.push(&mut call.denial);
        }
        for denial in denials {
            texts.extend(denial.rule.iter_mut().chain(&mut denial.hint));
            values.extend(&mut denial.repair);
        }
        for question in questions {
            texts.extend([&mut question.text, &mut question.tool]);
            values.push(&mut question.args);
        }
        texts.into_iter().for_each(|text| *text = self.secrets.scrub(text));
        values.into_iter().for_each(|value| self.secrets.scrub_json(value));
        transcript
    }

    fn write(&self, write: impl FnOnce(&mut File) -> std::io::Result<()>) -> Result<()> {
        let mut slot = lock(&self.file);
        let mut file =
            slot.take().ok_or_else(|| diagnostic!("cannot write `{}`", self.path.display()))?;
        write(&mut file).io_context("write", &self.path)?;
        *slot = Some(file);
        Ok(())
    }
}
