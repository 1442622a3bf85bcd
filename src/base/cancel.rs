//! Cancellation: a token that long work polls, and that kills the work's child processes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::lock;

/// How often work that waits looks whether it has been cancelled.
pub const HEARTBEAT: Duration = Duration::from_millis(100);

/// Clones share one state.
#[derive(Debug, Clone, Default)]
pub struct Cancel {
    requested: Arc<AtomicBool>,
    groups: Arc<Mutex<Vec<Pid>>>,
}

impl Cancel {
    /// Asks the work to stop, and kills its children.
    pub fn request(&self) {
        self.requested.store(true, Ordering::SeqCst);
        lock(&self.groups).iter().copied().for_each(kill);
    }

    pub fn is_requested(&self) -> bool {
        self.requested.load(Ordering::SeqCst)
    }

    /// Returns early if the work is cancelled.
    pub fn sleep(&self, pause: Duration) {
        let began = Instant::now();
        while began.elapsed() < pause && !self.is_requested() {
            std::thread::sleep(pause.saturating_sub(began.elapsed()).min(HEARTBEAT));
        }
    }

    /// `leader` must have been started in a process group of its own.
    pub fn adopt(&self, leader: Pid) -> ProcessGroup {
        lock(&self.groups).push(leader);
        if self.is_requested() {
            kill(leader);
        }
        ProcessGroup(leader, self.clone())
    }
}

fn kill(group: Pid) {
    // It fails only if the whole group has already gone.
    let _ = kill_process_group(group, Signal::KILL);
}

/// A child's process group, which is killed when this is dropped or the work is cancelled.
#[derive(Debug)]
pub struct ProcessGroup(Pid, Cancel);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        lock(&self.1.groups).retain(|&group| group != self.0);
        kill(self.0);
    }
}
