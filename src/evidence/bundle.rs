//! A bundle: one file with a signed register and the records that it names, but no journal.
//!
//! The signature is over the register, which holds each record's digest.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::canonical::StoredRecord;
use super::register::{FORMAT, Register};
use super::signature::SignedBytes;
use super::verify::{altered, check_source};
use super::{Evidence, Signature, Signed, Signer};
use crate::base::file::write_atomically;
use crate::base::{Diagnostic, IoContext, Result, Source};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored<'a> {
    #[serde(borrow)]
    register: &'a RawValue,
    /// Of the RFC 8785 form of `register`.
    sha256: String,
    #[serde(default)]
    signatures: Vec<Signature>,
    /// In the order of the register's controls.
    #[serde(borrow)]
    records: Vec<&'a RawValue>,
}

pub struct CheckedBundle {
    /// `None` if it was altered past reading.
    pub register: Option<Register>,
    pub sha256: String,
    pub signed: Signed,
    /// Each way in which it does not hold together. None, if it is sound.
    pub problems: Vec<String>,
}

pub fn write(register: &Register, signer: &Signer, path: &Path) -> Result<()> {
    let listed = register.controls.iter().filter(|entry| entry.record.is_some());
    let records = listed
        .filter_map(|entry| entry.path.as_deref())
        .map(Source::read)
        .collect::<Result<Vec<_>>>()?;
    let records = records.iter().map(|it| it.whole_json()).collect::<Result<_>>()?;
    let unwritten = |error: serde_json::Error| Diagnostic::new(error.to_string());
    let text = serde_json::to_string_pretty(register)
        .and_then(RawValue::from_string)
        .map_err(unwritten)?;
    let stored = StoredRecord::of(&text);
    let sha256 = stored
        .digest()
        .map_err(|number| diagnostic!("the number {number} cannot stand in a register"))?;
    let signatures = vec![signer.signature_of(&SignedBytes::of(&stored)?)?];
    let bundle = Stored { register: &text, sha256, signatures, records };
    if let Some(problem) = problems_of_records(register, &bundle.records, path)?.first() {
        bail!("a record changed as it was read: {problem}");
    }
    let write = |file: &File| {
        let mut out = BufWriter::new(file);
        serde_json::to_writer_pretty(&mut out, &bundle)?;
        out.write_all(b"\n").and_then(|()| out.flush())
    };
    write_atomically(path, |file| write(file).io_context("write", path))
}

/// `None` if there is no bundle at the path. It may then be a record.
pub fn check(path: &Path) -> Result<Option<CheckedBundle>> {
    #[derive(Deserialize)]
    struct Marked {
        #[serde(rename = "register")]
        _register: IgnoredAny,
    }
    // A large record is not read twice. Its own name is never a bundle's.
    let source = (path.is_file() && !path.ends_with(super::FILE))
        .then(|| super::rows_on_disk::read_head(path).ok())
        .flatten();
    let is_bundle = |source: &Source| {
        source.text.trim_start().starts_with('{')
            && serde_json::from_str::<Marked>(&source.text).is_ok()
    };
    let Some(source) = source.filter(is_bundle) else { return Ok(None) };
    let Stored { register, sha256, signatures, records } = source.whole_json()?;
    let stored = StoredRecord::of(register);
    let is_unsigned = signatures.is_empty();
    let (signed, mut problems) = Signed::check(&stored, signatures, "register")?;
    problems.extend(
        is_unsigned.then(|| "a bundle is always signed, and this one has no signature".into()),
    );
    if stored.digest().as_ref() != Ok(&sha256) {
        problems.insert(0, "the digest does not match the register".into());
    }
    let register =
        serde_json::from_str::<Register>(register.get()).ok().filter(|it| it.format == FORMAT);
    let signers = signed.signatures.iter().zip(&signed.keys);
    let signed_by =
        signers.map(|(signature, key)| format!("{}, with {key}", signature.signer)).collect();
    let register = register.map(|register| Register { signed_by, ..register });
    match &register {
        Some(register) => problems.extend(problems_of_records(register, &records, path)?),
        None if problems.is_empty() => {
            return Err(diagnostic!("the format of this register is unknown to this evalctl")
                .help("check it with a later release"));
        }
        None => {}
    }
    Ok(Some(CheckedBundle { register, sha256, signed, problems }))
}

fn problems_of_records(
    register: &Register,
    records: &[&RawValue],
    path: &Path,
) -> Result<Vec<String>> {
    let (mut problems, mut sound) = (Vec::new(), Vec::new());
    for (text, number) in records.iter().zip(1..) {
        match check_source(Source::decode(path, text.get())?, None, None) {
            Ok(checked) if checked.problems.is_empty() => {
                let (sha256, signatures) = (checked.sha256, checked.signed.signatures);
                sound.extend(checked.record.map(|record| Evidence { record, sha256, signatures }));
            }
            Ok(checked) => problems
                .push(format!("record {number} is altered: {}", checked.problems.join("; "))),
            Err(error) => {
                problems.push(format!("record {number} cannot be read: {}", error.message()))
            }
        }
    }
    for (entry, facts) in
        register.controls.iter().filter_map(|entry| Some((entry, entry.record.as_ref()?)))
    {
        match sound.iter().position(|it| it.sha256 == facts.sha256).map(|at| sound.remove(at)) {
            Some(evidence) if entry.agrees_with(&evidence) => {}
            Some(_) => problems
                .push(format!("the record of `{}` is not as the register gives it", entry.id)),
            None => problems.push(format!(
                "revision {} of `{}` is left out, altered or swapped",
                facts.revision, entry.id
            )),
        }
    }
    let strays = sound.iter().map(|it| {
        format!(
            "the register does not name revision {} of `{}`",
            it.record.revision, it.record.control.id
        )
    });
    Ok(problems.into_iter().chain(strays).collect())
}

impl CheckedBundle {
    /// For commands that go on to rely on it.
    pub fn intact_register(&self, path: &Path) -> Result<&Register> {
        self.register
            .as_ref()
            .filter(|_| self.problems.is_empty())
            .ok_or_else(|| altered(path, &self.problems))
    }
}
