//! What every other part builds on: diagnostics, input files, expressions, statistics, secrets
//! and cancellation.

#[macro_use]
mod diagnostic;
mod cancel;
pub mod changes;
mod digest;
pub mod expr;
pub mod file;
pub mod html;
pub mod json;
pub mod json_scan;
pub mod lines;
pub mod schema;
mod secrets;
mod serde_messages;
mod settings;
mod source;
pub mod stats;
pub mod style;
pub mod text;
pub mod time;
mod toml;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::cancel::{Cancel, HEARTBEAT, ProcessGroup};
use self::diagnostic::ErrorLocation;
pub use self::diagnostic::{Diagnostic, ErrorKind, IoContext, Result};
pub use self::digest::{Digest, Hasher, quick_hash, seeded_rng, sha256};
pub use self::secrets::Secrets;
pub(crate) use self::settings::settings;
pub use self::settings::{Setting, Table, key_of};
pub use self::source::{Location, Source};
pub use self::toml::{HumanDuration, Pause, Section};

/// Enough stack for the deepest expression and the deepest JSON, in an unoptimised build.
pub const LARGE_STACK: usize = 16 << 20;

/// For a thread that evaluates expressions, or reads JSON from outside.
pub fn large_thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(LARGE_STACK)
}

/// Locks a mutex, even if another thread panicked while holding it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
