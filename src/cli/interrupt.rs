//! Ctrl-C or a panic: cancels the work in hand, and says how to resume it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::{Exit, note};
use crate::base::{Cancel, Result, lock};

/// Work that is blocked in a call which cannot be woken is abandoned after this.
const GRACE: Duration = Duration::from_secs(1);
/// The exit code of a Rust program that panics.
const PANICKED: i32 = 101;

#[derive(Default)]
pub struct Interrupt {
    pub cancel: Cancel,
    resume_hint: Mutex<Option<String>>,
}

impl Interrupt {
    pub fn watch(self: Arc<Self>) -> Result<()> {
        // An installed build does not unwind, so no destructor would end the child processes.
        let (report, this) = (std::panic::take_hook(), self.clone());
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            this.cancel.request();
            this.print_resume_hint();
            std::process::exit(PANICKED);
        }));
        let stop = move || {
            self.cancel.request();
            std::thread::sleep(GRACE);
            note("interrupted\n");
            self.print_resume_hint();
            std::process::exit(Exit::Interrupted as i32);
        };
        ctrlc::set_handler(stop).map_err(|error| diagnostic!("cannot watch for Ctrl-C: {error}"))
    }

    /// What to print if the work stops short.
    pub fn resume_hint(&self) -> MutexGuard<'_, Option<String>> {
        lock(&self.resume_hint)
    }

    pub fn print_resume_hint(&self) {
        self.resume_hint().take().into_iter().for_each(note);
    }
}
