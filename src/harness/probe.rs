//! What search and mutation share.

use crate::base::{Result, large_thread};
use crate::harness::suite::Suite;

/// A probe makes attacks that nobody has read, so it never goes to a live system.
pub fn require_resets(suite: &Suite, what: &str) -> Result<()> {
    if suite.main.target_can.resets || suite.main.target_can.stateless {
        return Ok(());
    }
    Err(diagnostic!("{what} needs a target that can be reset")
        .help("this one may be a live system; give it a `reset`, overlay a test instance, or set `stateless = true` if no call changes it"))
}

/// Does work that evaluates expressions, on a thread with room for them.
pub fn with_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = large_thread().spawn_scoped(scope, work);
        let thread = thread.map_err(|error| diagnostic!("cannot start a thread: {error}"))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
