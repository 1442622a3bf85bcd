use std::path::{Path, PathBuf};

use clap::Args;

use super::{Exit, each_of};
use crate::base::style::{BAD, DIM, GOOD, UNSURE};
use crate::base::text::{plural, printable, printable_path};
use crate::base::{Cancel, Result};
use crate::evidence::bundle::{self, CheckedBundle};
use crate::evidence::journal::FILE as JOURNAL;
use crate::evidence::{self, CheckedRecord, Signed};
use crate::harness::suite::{self, Staleness};
use crate::model::Verdict;
use crate::report::register;

/// Recompute a record's digest, figures and verdict
#[derive(Args)]
#[command(after_help = "Example: evalctl verify reports/example --suite suites/callbacks\n\n\
    Exit codes: 0 sound, 1 altered or not signed by one of --signers, 2 not a record, 3 intact, but what it tested has changed.")]
pub struct Verify {
    /// evidence.json or its folder, a bundle, or a folder below which every record is checked
    record: PathBuf,
    /// Require a signature by someone in this OpenSSH allowed_signers file
    #[arg(long, value_name = "FILE")]
    signers: Option<PathBuf>,
    /// Also compare the record with this suite's files as they are now
    #[arg(long, value_name = "DIR")]
    suite: Option<PathBuf>,
    /// An overlay that the run was made with, if it is not in the suite's folder (repeatable)
    #[arg(long = "with", value_name = "FILE")]
    overlays: Vec<PathBuf>,
}

/// What was checked and what was not, a line for each.
#[derive(Default)]
struct Findings(String);

impl Findings {
    fn add(&mut self, label: &str, text: &str) {
        self.0 += &format!("{DIM}{label:13}{DIM:#}{}\n", printable(text));
    }

    /// Says whether the signatures are good enough.
    fn add_signatures(&mut self, signed: &Signed, allowed: Option<&Path>) -> Result<bool> {
        let principals = allowed.map(|allowed| signed.principals(allowed)).transpose()?;
        for (index, (signature, key)) in signed.signatures.iter().zip(&signed.keys).enumerate() {
            let signer = &signature.signer;
            match principals.as_ref().map(|principals| &principals[index]) {
                Some(Some(principal)) => self.add("signed by", &format!("{principal}, with {key}")),
                Some(None) => {
                    self.add("not trusted", &format!("{key}, which claims to be {signer}"))
                }
                None => self.add(
                    "not checked",
                    &format!("whether {key} is {signer}: anyone can sign; pass `--signers`"),
                ),
            }
        }
        if signed.keys.is_empty() {
            self.add(
                "not checked",
                "who made it: an unsigned record can be rewritten consistently",
            );
        }
        Ok(principals.is_none_or(|principals| principals.iter().any(Option::is_some)))
    }

    /// `result` says what the evidence shows, which is another matter than whether it is intact.
    fn print(
        self,
        about: &str,
        path: &Path,
        (is_trusted, is_fresh): (bool, bool),
        result: &str,
    ) -> Result<Exit> {
        let (exit, style, word, state) = match (is_trusted, is_fresh) {
            (false, _) => (
                Exit::Bad,
                BAD,
                "NOT SIGNED BY A TRUSTED KEY",
                "Anyone could have written it. Each line of `--signers` must be a name, and then a public key.",
            ),
            (_, true) => (Exit::Good, GOOD, "SOUND", "It is intact."),
            (_, false) => {
                (Exit::Unsure, UNSURE, "STALE", "It is intact, but what it tested has changed.")
            }
        };
        let (about, path) = (printable(about), printable_path(path));
        out!("{about}\n\n{}\n{style}{word}{style:#}  {path}  {state} {result}\n", self.0)
            .map(|()| exit)
    }
}

fn altered(problems: &[String], path: &Path) -> Result<Exit> {
    let problems: String = problems.iter().map(|problem| printable(problem) + "\n").collect();
    out!("{problems}\n{BAD}ALTERED{BAD:#}  {}\n", printable_path(path)).map(|()| Exit::Bad)
}

impl Verify {
    pub(super) fn execute(self, cancel: &Cancel) -> Result<Exit> {
        if self.suite.is_none() && !self.overlays.is_empty() {
            bail!("`--with` needs `--suite`");
        }
        let (path, mut verdicts) = (evidence::file_at(&self.record), Vec::new());
        let is_folder = self.record.is_dir() && !path.exists();
        let is_wanted = |name: &str| name.ends_with(".json") || name == JOURNAL;
        let below = is_folder.then(|| suite::files_below(&self.record, is_wanted)).transpose()?;
        let (journals, mut files): (Vec<_>, Vec<_>) =
            below.into_iter().flatten().partition(|it| it.ends_with(JOURNAL));
        // A ticket's copy of a record has a longer name, and a bundle has any.
        files.retain(|file| {
            file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"evidence"))
                || !matches!(bundle::check(file), Ok(None))
        });
        if files.is_empty() {
            return self.file(&path, &mut verdicts);
        }
        let exits = each_of(files, cancel, |path| self.file(path, &mut verdicts))?;
        for journal in journals.iter().filter(|it| !it.with_file_name(evidence::FILE).exists()) {
            out!("not checked: `{}` has no record\n", printable_path(journal))?;
        }
        let count = |exit| exits.iter().filter(|it| **it == exit).count();
        let stale = Some(count(Exit::Unsure))
            .filter(|it| *it > 0)
            .map(|it| format!(", and {it} intact but stale"));
        let [passed, failed, neither] = [Verdict::Pass, Verdict::Fail, Verdict::Inconclusive]
            .map(|it| verdicts.iter().filter(|each| **each == it).count());
        let (sound, all, stale) =
            (count(Exit::Good), plural(exits.len(), "record"), stale.unwrap_or_default());
        out!(
            "{sound} of {all} sound{stale}; the verdicts are {passed} pass, {failed} fail and {neither} inconclusive\n"
        )?;
        Ok(Exit::worst(exits.into_iter()))
    }

    fn file(&self, path: &Path, verdicts: &mut Vec<Verdict>) -> Result<Exit> {
        match bundle::check(path)? {
            Some(bundle) => self.bundle(&bundle, path),
            None => self.record(path, verdicts),
        }
    }

    fn bundle(&self, bundle: &CheckedBundle, path: &Path) -> Result<Exit> {
        if self.suite.is_some() {
            bail!("`--suite` is for a record, and this is a bundle");
        }
        let Ok(register) = bundle.intact_register(path) else {
            return altered(&bundle.problems, path);
        };
        let (mut findings, records) =
            (Findings::default(), register.controls.iter().filter(|it| it.record.is_some()));
        findings.add(
            "checked",
            &format!(
                "the register, and that its {} are the ones that it names",
                plural(records.count(), "record")
            ),
        );
        findings.add("checked", "each record's digest, counts, bounds and verdict");
        findings.add("not checked", "the journals, and whether anything has changed since");
        register.problems.iter().for_each(|problem| findings.add("problem", problem));
        let is_trusted = findings.add_signatures(&bundle.signed, self.signers.as_deref())?;
        findings.print(
            &format!("a register of {}", register.date),
            path,
            (is_trusted, true),
            &register::headline(register),
        )
    }

    fn record(&self, path: &Path, verdicts: &mut Vec<Verdict>) -> Result<Exit> {
        let CheckedRecord { record, problems, with_journal, signed, .. } = &evidence::check(path)?;
        let Some(record) = record.as_ref().filter(|_| problems.is_empty()) else {
            return altered(problems, path);
        };
        let mut findings = Findings::default();
        findings.add("checked", "the digest, counts, bounds and verdict");
        match with_journal {
            true => findings.add("checked", &format!("`{JOURNAL}`, which gives the same outcomes")),
            false => {
                findings.add("not checked", &format!("`{JOURNAL}`, which is not beside the record"))
            }
        }
        let mut stale = Staleness::default();
        if let Some(suite) = &self.suite {
            stale = suite::staleness(&record.provenance, suite, &self.overlays)?;
            findings.add("checked", "the suite, its cases and the control's configuration");
            for name in suite::unset_settings(&record.provenance) {
                findings.add("not checked", &format!("`{name}`, which is not set here"));
            }
        } else {
            findings.add(
                "not checked",
                "whether the configuration or the cases have changed since; pass `--suite`",
            );
        }
        for config in record.control.config.iter().filter(|config| config.sha256.is_none()) {
            findings.add(
                "not checked",
                &format!("`{}`, which was named but not hashed", config.location),
            );
        }
        let is_trusted = findings.add_signatures(signed, self.signers.as_deref())?;
        evidence::chain_breaks(path).iter().for_each(|problem| findings.add("warning", problem));
        stale.changed.iter().for_each(|file| findings.add("changed", &format!("`{file}`")));
        stale.missing.iter().for_each(|file| findings.add("missing", &format!("`{file}`")));
        let (verdict, style) = (record.verdict, record.verdict.style());
        verdicts.push(verdict);
        let about = format!(
            "{}, revision {}, by {} on {}: {verdict}",
            record.control.id, record.revision, record.tester, record.date
        );
        let result = format!(
            "The control's verdict is {style}{}{style:#}.",
            verdict.to_string().to_uppercase()
        );
        findings.print(
            &about,
            path,
            (is_trusted, stale.changed.is_empty() && stale.missing.is_empty()),
            &result,
        )
    }
}
