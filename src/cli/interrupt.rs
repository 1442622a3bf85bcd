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

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use rustix::process::Pid;

    use super::*;

    /// It runs itself again as the process that panics, whose child shares its output.
    #[test]
    fn a_panic_kills_the_children_and_says_how_to_resume() {
        const NAME: &str = "a_panic_kills_the_children_and_says_how_to_resume";
        if std::env::var_os(NAME).is_some() {
            let interrupt = Arc::new(Interrupt::default());
            interrupt.clone().watch().unwrap();
            *interrupt.resume_hint() = Some("to go on: this\n".into());
            let script = ["-c", "sleep 30; echo the child lived on"];
            let mut child = Command::new("sh").args(script).process_group(0).spawn().unwrap();
            let _group = interrupt.cancel.adopt(Pid::from_child(&child));
            // In a thread of its own, so that no destructor here can do the hook's work.
            let _ = std::thread::spawn(|| panic!("a bug")).join();
            child.wait().unwrap();
            return;
        }
        let mut again = Command::new(std::env::current_exe().unwrap());
        let ended = again.args([NAME, "--nocapture"]).env(NAME, "1").output().unwrap();
        let said = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
        assert_eq!(ended.status.code(), Some(PANICKED), "{said}");
        assert!(said.contains("a bug") && said.contains("to go on: this"), "{said}");
        assert!(!said.contains("lived on"), "{said}");
    }
}
