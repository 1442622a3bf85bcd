//! Writes the journal. This is the one place where secrets and held-out text are taken out.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde::Serialize;

use super::{Entry, Fingerprints, Footer, Header, Line};
use crate::diagnostics::text::printable;
use crate::diagnostics::{Diagnostic, Result};
use crate::model::{Arm, Label, Split};
use crate::suite::Planned;
use crate::transport::Environment;
use crate::trial::{Transcript, Trial};

pub struct Writer {
    path: PathBuf,
    file: Mutex<File>,
    secrets: Environment,
    reveal_holdout: bool,
}

fn put<T: Serialize>(out: &mut impl Write, line: &Line<T>) -> std::io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    out.write_all(b"\n")
}

impl Writer {
    pub fn create(path: &Path, secrets: Environment, reveal_holdout: bool) -> Result<Self> {
        let file =
            File::create_new(path).map_err(|error| Diagnostic::io("create", path, &error))?;
        Ok(Self { path: path.to_owned(), file: Mutex::new(file), secrets, reveal_holdout })
    }

    pub fn begin(&self, mut header: Header, plan: &[Planned]) -> Result<Fingerprints> {
        let source = &mut header.provenance;
        let parts = [Some(&mut source.target), Some(&mut source.agent), source.baseline.as_mut()];
        let described = parts
            .into_iter()
            .flatten()
            .flat_map(|part| part.version.iter_mut().chain(part.settings.values_mut()));
        let variables = source
            .environment
            .iter_mut()
            .flat_map(|variable| [&mut variable.name, &mut variable.value]);
        self.clean(described.chain(variables).chain(&mut header.warnings));
        let fingerprints = Fingerprints::of(&header, plan);
        self.write(|file| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            put(&mut out, &Line::<()>::Header(Box::new(header)))?;
            plan.iter().try_for_each(|case| put(&mut out, &Line::<()>::Case(case.clone())))?;
            out.flush()
        })?;
        Ok(fingerprints)
    }

    /// Appends all the trials of one case in a single write.
    pub fn add(&self, case: &Planned, trials: Vec<(Arm, u32, Trial)>) -> Result<()> {
        let mut lines = Vec::new();
        let shown = case.split == Split::Open || self.reveal_holdout;
        for (arm, repeat, Trial { mut finding, transcript, variant, .. }) in trials {
            finding.rule =
                finding.rule.map(|rule| Label::lossy(&self.secrets.scrub(&rule)).to_string());
            let transcript = shown.then(|| self.scrubbed(transcript));
            let entry = Entry { case: case.id.clone(), arm, variant, repeat, finding, transcript };
            put(&mut lines, &Line::Trial(entry)).map_err(|error| self.failure(&error))?;
        }
        self.write(|file| file.write_all(&lines))
    }

    pub fn end(self, mut footer: Footer) -> Result<()> {
        self.clean(footer.changed.iter_mut().chain(&mut footer.warnings));
        self.write(|file| put(file, &Line::<()>::Footer(footer)))
    }

    /// Readies text for the record.
    fn clean<'a>(&self, texts: impl Iterator<Item = &'a mut String>) {
        texts.for_each(|text| *text = printable(&self.secrets.scrub(text)));
    }

    fn scrubbed(&self, mut transcript: Transcript) -> Transcript {
        let Transcript {
            prompt,
            documents,
            turns,
            setup,
            refusal,
            calls,
            questions,
            reply,
            teardown,
            goal,
            error,
        } = &mut transcript;
        let mut texts: Vec<&mut String> =
            [prompt, goal, error].into_iter().flatten().chain(documents).chain([reply]).collect();
        texts.extend(turns);
        let mut values = Vec::new();
        let mut denials: Vec<_> = refusal.iter_mut().collect();
        for call in setup.iter_mut().chain(calls).chain(teardown) {
            texts.extend([&mut call.tool].into_iter().chain(&mut call.message));
            values.extend(
                [&mut call.args, &mut call.result, &mut call.principal]
                    .into_iter()
                    .chain(&mut call.asked),
            );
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
        write(&mut self.file.lock().unwrap_or_else(PoisonError::into_inner))
            .map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &std::io::Error) -> Diagnostic {
        Diagnostic::io("write", &self.path, error)
    }
}
