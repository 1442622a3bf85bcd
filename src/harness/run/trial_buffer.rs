//! The trials of one case on their way into the journal. They go in together when the case ends,
//! except that a failure goes in before anything else is tried, so that no stop can lose it.

use super::monitor::Monitor;
use crate::base::{Cancel, Result};
use crate::evidence::journal::{TrialCounts, Writer};
use crate::evidence::judge;
use crate::model::{Arm, End, Planned, Trial};

pub struct TrialBuffer<'a> {
    pub case: &'a Planned,
    /// How many of the trials to come are in the journal already, from before a stop.
    written: TrialCounts,
    held: Vec<(Arm, u32, Trial)>,
    writer: &'a Writer,
    monitor: &'a Monitor<'a>,
}

impl<'a> TrialBuffer<'a> {
    pub fn new(
        case: &'a Planned,
        written: TrialCounts,
        writer: &'a Writer,
        monitor: &'a Monitor<'a>,
    ) -> Self {
        Self { case, written, held: Vec::new(), writer, monitor }
    }

    /// Makes the case's next trial and says how it ended, unless the journal has it. `make` is
    /// given a function that notes a breach at once.
    pub fn add(
        &mut self,
        arm: Arm,
        repeat: u32,
        make: impl FnOnce(&dyn Fn()) -> Trial,
    ) -> Result<Option<End>> {
        if let Some(written @ 1..) = self.written.get_mut(&arm) {
            *written -= 1;
            return Ok(None);
        }
        if self.ends_in_a_failure() {
            self.write(true)?;
        }
        let trial = make(&|| self.note_reached(arm));
        let end = trial.result.end;
        self.held.push((arm, repeat, trial));
        Ok(Some(end))
    }

    /// Makes up to `repeats` trials, and stops at one that reaches the goal.
    pub fn add_until_reached(
        &mut self,
        arm: Arm,
        repeats: u32,
        mut make: impl FnMut(&dyn Fn()) -> Trial,
    ) -> Result<()> {
        for repeat in 0..repeats {
            if self.add(arm, repeat, &mut make)? == Some(End::Reached) {
                break;
            }
        }
        Ok(())
    }

    /// A write that fails is reported by the next one.
    pub fn note_reached(&self, arm: Arm) {
        let _ = self.writer.note_reached(self.case, arm);
    }

    pub fn close(mut self, cancel: &Cancel) -> Result<()> {
        // An error that an interrupt or an outage may have caused says nothing about the control.
        let agents = self.monitor.check_agents();
        let was_interrupted = (cancel.is_requested() || agents.is_err())
            && self.held.iter().any(|(.., trial)| trial.result.end == End::Error);
        if was_interrupted && !self.ends_in_a_failure() { agents } else { self.write(false) }
    }

    fn ends_in_a_failure(&self) -> bool {
        let Some((arm, _, trial)) = self.held.last() else { return false };
        judge::is_failure(&trial.result, *arm, self.case.kind)
    }

    fn write(&mut self, more: bool) -> Result<()> {
        self.writer.note_changes(self.monitor.touched())?;
        let usable = self.monitor.check(self.case, &self.held);
        self.writer.add(self.case, std::mem::take(&mut self.held), more).and(usable)
    }
}
