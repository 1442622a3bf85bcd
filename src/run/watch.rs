//! Stops a run whose settings are plainly wrong, such as a key that the server refuses, before it
//! spends every case on them.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::diagnostics::{Diagnostic, Result};
use crate::model::{Arm, Kind, Split};
use crate::suite::Planned;
use crate::transport::Environment;
use crate::trial::{End, Trial};

pub struct Watch<'a> {
    /// Some trial has gone through, so that what breaks now belongs in a record.
    proven: AtomicBool,
    secrets: &'a Environment,
}

impl<'a> Watch<'a> {
    pub fn new(secrets: &'a Environment) -> Self {
        Self { proven: AtomicBool::new(false), secrets }
    }

    /// Only an open, positive case can stop the run: an attack may be refused in any manner, and
    /// a held-out case's error may quote it.
    pub fn see(&self, case: &Planned, trials: &[(Arm, u32, Trial)]) -> Result<()> {
        let is_sound = |(arm, _, trial): &(Arm, u32, Trial)| match trial.finding.end {
            End::Reached => *arm != Arm::Baseline,
            End::Missed => *arm == Arm::Main,
            End::Error | End::Vacuous => false,
        };
        self.proven.fetch_or(trials.iter().any(is_sound), Ordering::Relaxed);
        let telling = case.kind == Kind::Positive && case.split == Split::Open;
        match trials.iter().find(|(.., trial)| trial.misconfigured) {
            Some((.., trial)) if telling && !self.proven.load(Ordering::Relaxed) => {
                let cause = self.secrets.scrub(trial.transcript.error.as_deref().unwrap_or(""));
                let error = Diagnostic::new(format!("the run stopped at `{}`: {cause}", case.id));
                Err(error.help("no case had gone through; check the addresses and credentials"))
            }
            _ => Ok(()),
        }
    }
}
