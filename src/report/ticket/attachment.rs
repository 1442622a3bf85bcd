//! A sound record, and what a comment says of it.
//!
//! A tracker acts on text, and so do its bots, which do not stop at a code block. So a comment
//! holds no text from a case, and every name in it is made inert.

use std::path::Path;

use serde_json::Value;

use crate::base::text::{self};
use crate::base::{Result, Source, sha256};
use crate::evidence::bundle::CheckedBundle;
use crate::evidence::{Evidence, Record};
use crate::model::{Kind, Label};
use crate::report::register;
use crate::report::view::{RateLine, caveats, verdict_label};

pub struct Attachment {
    /// The same for the same record and signatures, however the file is laid out.
    pub name: String,
    /// The file, as it was verified.
    pub text: String,
    pub(super) finding: Option<Label>,
    /// One sentence, with none of the record's text.
    pub(super) headline: String,
    /// Lines for a block of plain text, each of which starts with a word of ours.
    pub(super) facts: String,
    digest: String,
}

impl Attachment {
    /// `open` gives the sound record that is in the file at `path`.
    pub fn of_record(path: &Path, open: impl FnOnce() -> Result<Evidence>) -> Result<Self> {
        let source = Source::read(path)?;
        let Evidence { record, sha256: digest, signatures } = open()?;
        let mut facts = facts(&record);
        facts.retain(|(label, _)| {
            !record.provenance.is_of_a_map()
                || !["abuse", "normal use", "confidence"].contains(label)
        });
        let (stem, headline) = (
            format!("evidence-{}", record.revision),
            format!("Evidence from evalctl: {}", verdict_label(&record)),
        );
        let signatures = signatures.iter().map(|it| (&*it.signer, &*it.sshsig)).collect();
        Ok(Self {
            finding: record.finding,
            ..Self::new(source, (stem, digest), signatures, headline, facts)?
        })
    }

    /// `source` is the file that `bundle` was checked from.
    pub fn of_bundle(source: Source, bundle: &CheckedBundle) -> Result<Self> {
        let register = bundle.intact_register(&source.path)?;
        let facts =
            vec![("controls", register::headline(register)), ("date", register.date.clone())];
        let signatures =
            bundle.signed.signatures.iter().map(|it| (&*it.signer, &*it.sshsig)).collect();
        let name = ("register".into(), bundle.sha256.clone());
        Self::new(
            source,
            name,
            signatures,
            "Evidence from evalctl: a register of controls".into(),
            facts,
        )
    }

    /// Each signature is its signer and its text.
    fn new(
        source: Source,
        (stem, digest): (String, String),
        signatures: Vec<(&str, &str)>,
        headline: String,
        mut facts: Vec<(&str, String)>,
    ) -> Result<Self> {
        if Source::read(&source.path)?.sha256 != source.sha256 {
            bail!("`{}` changed as it was read", source.path.display());
        }
        let signed: String = signatures.iter().map(|(_, text)| *text).collect();
        let mark = sha256(format!("{digest}{signed}").as_bytes());
        let name = format!("{stem}-{mark:.16}.json");
        facts.extend(
            signatures
                .iter()
                .map(|(signer, _)| ("signed as", format!("{signer}, by its own word"))),
        );
        facts.extend(signatures.is_empty().then(|| ("signed", "by nobody".to_owned())));
        facts.extend([("digest", digest.clone()), ("file", name.clone())]);
        let lines = facts.iter().map(|(label, text)| format!("{label:12}{}\n", one_line(text)));
        Ok(Self {
            headline,
            facts: lines.collect(),
            finding: None,
            text: source.text,
            name,
            digest,
        })
    }

    /// Whether a tracker's file with this name and size is the record.
    pub(super) fn is(&self, name: &Value, size: &Value) -> bool {
        *name == *self.name && size.as_u64().is_none_or(|size| size == self.text.len() as u64)
    }

    pub(super) fn is_announced_by(&self, comment: &str) -> bool {
        comment.lines().next().is_some_and(|first| first.contains(&self.headline))
            && comment.contains(&self.digest)
            && comment.contains(&self.name)
    }

    /// A comment in Markdown, which ends with `rest`.
    pub(super) fn markdown(&self, rest: &str) -> String {
        format!("**{}**\n\n```text\n{}```\n\n{rest}", self.headline, self.facts)
    }
}

fn facts(record: &Record) -> Vec<(&'static str, String)> {
    let Record { control, gate, .. } = record;
    let rate = |kind| {
        let (line, gate) = RateLine::overall(record, kind);
        let (verb, side) = match (kind, line.sign) {
            (Kind::Negative, _) => ("breached", "most"),
            (Kind::Positive, '≤') => ("raised a false alarm", "most"),
            (Kind::Positive, _) => ("worked", "least"),
        };
        let note = if line.note.is_empty() { String::new() } else { format!("; {}", line.note) };
        let (result, bound, gate) = (line.result, line.bound.show(), gate.show_exact());
        format!("{result} {verb}, at {side} {bound} (gate {gate}){note}")
    };
    let version = control.version.as_ref().map(|it| format!(", version {it}")).unwrap_or_default();
    let mut facts = vec![
        ("control", format!("{}, {}{version}", control.id, control.class)),
        ("abuse", rate(Kind::Negative)),
        ("normal use", rate(Kind::Positive)),
        ("confidence", gate.confidence.show_exact()),
        ("revision", record.revision.to_string()),
        ("tester", record.tester.to_string()),
        ("date", record.date.clone()),
    ];
    let held =
        record.figures.holdout().and_then(|slice| RateLine::of(record, slice, "", Kind::Negative));
    let held = held.map(|held| format!("{} breached", held.result));
    let held = held.or(record.run.holdout_skipped.then(|| "not run".into()));
    facts.splice(2..2, held.map(|held| ("held out", held)));
    // What a reason quotes is the id of a case.
    let unquoted = |reason: &String| match (reason.find('`'), reason.rfind('`')) {
        (Some(from), Some(to)) => format!("{}…{}", &reason[..from], &reason[to + 1..]),
        _ => reason.clone(),
    };
    facts.extend(record.reasons.iter().take(5).map(|reason| ("why", unquoted(reason))));
    facts.extend(caveats(record).into_iter().map(|caveat| ("note", caveat)));
    let imported = record.provenance.imported.as_ref();
    facts.extend(imported.map(|tool| ("imported", format!("from {}", tool.kind))));
    let warnings = record.warnings.len();
    facts.extend((warnings > 0).then(|| ("warnings", format!("{warnings}, in the record"))));
    facts
}

/// One line, with full-width twins for the characters that mention someone or end a block.
fn one_line(text: &str) -> String {
    const TO_FULL_WIDTH: u32 = '！' as u32 - '!' as u32;
    let twin = |c: char| match c {
        '@' | '`' | '{' | '}' | '[' | ']' | '<' | '>' => char::from_u32(c as u32 + TO_FULL_WIDTH),
        _ => Some(c),
    };
    text::one_line(text, 450).chars().filter_map(twin).collect()
}
