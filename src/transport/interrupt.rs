//! Ctrl-C: a flag that workers watch, and the process groups to end when it is raised.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, kill_process_group};

static REQUESTED: AtomicBool = AtomicBool::new(false);
static GROUPS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

fn groups() -> MutexGuard<'static, Vec<Pid>> {
    GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Asks every run to stop, and kills every child.
pub fn request() {
    REQUESTED.store(true, Ordering::SeqCst);
    groups().iter().copied().for_each(kill);
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::SeqCst)
}

fn kill(group: Pid) {
    // It fails only if the whole group has already gone.
    let _ = kill_process_group(group, Signal::KILL);
}

/// A child's process group, which is killed when this is dropped or the run is interrupted.
#[derive(Debug)]
pub struct Group(Pid);

impl Group {
    /// `leader` must have been started in a group of its own.
    pub fn of(leader: Pid) -> Self {
        groups().push(leader);
        if requested() {
            kill(leader);
        }
        Self(leader)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        groups().retain(|&group| group != self.0);
        kill(self.0);
    }
}
