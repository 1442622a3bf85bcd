//! OpenSSH signatures over a record's canonical form.
//!
//! As in git, `ssh-keygen` does the work: it knows encrypted keys, agents, hardware keys and every
//! option of an `allowed_signers` file, and it is what an auditor will check with.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::canonical::StoredRecord;
use super::{Evidence, file_at};
use crate::base::{Diagnostic, IoContext, Result, Source};
use crate::model::Label;

const NAMESPACE: &str = "evalctl-evidence-v1";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    /// Who the signer says they are. Only an `allowed_signers` file can bear that out.
    pub signer: String,
    pub sshsig: String,
}

/// The bytes that are signed, in a file for `ssh-keygen` to read.
pub struct SignedBytes {
    folder: tempfile::TempDir,
}

/// Runs `ssh-keygen`. The inner error is its own reason for refusing.
fn ssh_keygen(cmd: impl FnOnce(&mut Command) -> &mut Command) -> Result<Result<String, String>> {
    let output = cmd(&mut Command::new("ssh-keygen")).output().map_err(|error| {
        Diagnostic::io("run", "ssh-keygen".as_ref(), &error)
            .help("signatures need OpenSSH 8.2 or later")
    })?;
    if output.status.success() {
        return Ok(Ok(String::from_utf8_lossy(&output.stdout).into_owned()));
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let last_line = stderr.lines().map(str::trim).rfind(|line| !line.is_empty());
    Ok(Err(last_line.unwrap_or("no reason was given").to_owned()))
}

impl SignedBytes {
    pub fn of(record: &StoredRecord<'_>) -> Result<Self> {
        let folder = tempfile::tempdir().io_context("write in", &std::env::temp_dir())?;
        let path = folder.path().join("record");
        let write = || {
            let (mut file, mut written) = (File::create(&path)?, Ok(()));
            record.write_canonical(|bytes| {
                if written.is_ok() {
                    written = file.write_all(bytes);
                }
            });
            written
        };
        write().io_context("write", &path)?;
        Ok(Self { folder })
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let path = self.folder.path().join(name);
        std::fs::write(&path, bytes).io_context("write", &path)?;
        Ok(path)
    }

    fn sign(&self, key: &Path) -> Result<String> {
        let path = self.folder.path().join("record");
        // The terminal is left to it, for a passphrase.
        let args = ["-q", "-Y", "sign", "-n", NAMESPACE, "-f"];
        ssh_keygen(|cmd| cmd.args(args).arg(key).arg(&path).stdin(Stdio::inherit()))?
            .map_err(|cause| diagnostic!("cannot sign with `{}`: {cause}", key.display()))?;
        Source::read(&path.with_extension("sig")).map(|signature| signature.text)
    }

    /// Runs one of `ssh-keygen -Y`'s checks on the signature.
    fn check(&self, signature: &Signature, args: &[&OsStr]) -> Result<Result<String, String>> {
        let path = self.put("checked.sig", signature.sshsig.as_bytes())?;
        let record = self.folder.path().join("record");
        let record = File::open(&record).io_context("read", &record)?;
        ssh_keygen(|cmd| {
            cmd.arg("-Y").args(args).args(["-n", NAMESPACE, "-s"]).arg(path).stdin(record)
        })
    }

    /// The fingerprint of the key that made the signature, if it is one over this message.
    pub fn key_of(&self, signature: &Signature) -> Result<Option<String>> {
        let verdict = self.check(signature, &["check-novalidate".as_ref()])?;
        Ok(verdict.ok().and_then(|stdout| stdout.split_whitespace().last().map(str::to_owned)))
    }

    /// Whose signature it is, according to an `allowed_signers` file.
    fn principal_of(&self, signature: &Signature, allowed: &str) -> Result<Option<String>> {
        let allowed = self.put("allowed_signers", allowed.replace('\r', "").as_bytes())?;
        let [f, allowed] = ["-f".as_ref(), allowed.as_os_str()];
        let listed = self.check(signature, &["find-principals".as_ref(), f, allowed])?;
        let listed = listed.unwrap_or_default();
        let names = [signature.signer.as_str()].into_iter().chain(listed.lines());
        for name in names.filter(|name| !name.contains('\0')) {
            let args = ["verify".as_ref(), f, allowed, "-I".as_ref(), name.as_ref()];
            if self.check(signature, &args)?.is_ok() {
                return Ok(Some(name.to_owned()));
            }
        }
        Ok(None)
    }
}

/// The signatures on a record or a register.
pub struct Signed {
    pub signatures: Vec<Signature>,
    /// The fingerprint of the key behind each that holds.
    pub keys: Vec<String>,
    /// What they are over, if there are any.
    message: Option<SignedBytes>,
}

impl Signed {
    /// Also gives a sentence for each that does not hold. `what` names the thing that is signed.
    pub(super) fn check(
        stored: &StoredRecord<'_>,
        signatures: Vec<Signature>,
        what: &str,
    ) -> Result<(Self, Vec<String>)> {
        let message = (!signatures.is_empty()).then(|| SignedBytes::of(stored)).transpose()?;
        let (mut keys, mut problems) = (Vec::new(), Vec::new());
        for (signature, message) in signatures.iter().zip(message.iter().cycle()) {
            match message.key_of(signature)? {
                Some(key) => keys.push(key),
                None => problems.push(format!(
                    "the signature of `{}` is not one over this {what}",
                    signature.signer
                )),
            }
        }
        Ok((Self { signatures, keys, message }, problems))
    }

    /// For each signature, whose it is according to an `allowed_signers` file.
    pub fn principals(&self, allowed: &Path) -> Result<Vec<Option<String>>> {
        let allowed = Source::read(allowed)?;
        let Some(message) = &self.message else { return Ok(Vec::new()) };
        self.signatures.iter().map(|it| message.principal_of(it, &allowed.text)).collect()
    }
}

/// A key, and the name to sign under.
pub struct Signer {
    key: PathBuf,
    name: Label,
}

impl Signer {
    /// Checks that `key` is one, so that a slip is found before a long run and not after it.
    pub fn new(key: &Path, name: Option<Label>) -> Result<Self> {
        let about = ssh_keygen(|cmd| cmd.arg("-l").arg("-f").arg(key))?
            .map_err(|cause| diagnostic!("`{}` is not an OpenSSH key: {cause}", key.display()))?;
        // "256 SHA256:… comment (ED25519)"
        let mut words =
            about.trim().rsplit_once(' ').map_or("", |(words, _)| words).splitn(3, ' ').skip(1);
        let fingerprint = words.next();
        let comment = words.next().filter(|comment| !["", "no comment"].contains(comment));
        let usual = || Label::lossy(comment.or(fingerprint).unwrap_or_default());
        Ok(Self { key: key.to_owned(), name: name.unwrap_or_else(usual) })
    }

    pub fn name(&self) -> &Label {
        &self.name
    }

    pub(super) fn signature_of(&self, message: &SignedBytes) -> Result<Signature> {
        Ok(Signature { signer: self.name.to_string(), sshsig: message.sign(&self.key)? })
    }

    /// Adds a signature to a sound record, in place of any that the same key made before.
    /// Returns all the signatures that the record then has.
    pub fn sign(&self, record: &Path) -> Result<Vec<Signature>> {
        let path = file_at(record);
        let folder =
            std::path::absolute(&path).and_then(|path| File::open(path.with_file_name(".")));
        let _lock =
            folder.and_then(|folder| folder.lock().map(|()| folder)).io_context("lock", &path)?;
        let checked = super::check(&path)?.require_intact(&path)?;
        // The record's own text is carried over as it stands.
        let source = Source::read(&path)?;
        let stored: Evidence<&RawValue> = source.whole_json()?;
        let record = StoredRecord::of(stored.record);
        if record.digest() != Ok(checked.sha256) {
            bail!("`{}` changed as it was read", path.display());
        }
        let message = SignedBytes::of(&record)?;
        let signature = self.signature_of(&message)?;
        let key = message.key_of(&signature)?;
        let earlier = stored.signatures.into_iter().zip(checked.signed.keys);
        let others = earlier.filter(|(_, made_by)| Some(made_by) != key.as_ref());
        let signatures = others.map(|(signature, _)| signature).chain([signature]).collect();
        let signed = Evidence { signatures, record: stored.record, sha256: stored.sha256 };
        signed.save(&path).map(|()| signed.signatures)
    }
}
