//! Waiting for an asynchronous client library from synchronous code, under a deadline.

use std::error::Error;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::Fault;
use crate::base::text::os_cause;
use crate::base::{Cancel, HEARTBEAT, large_thread};

/// Its tasks end when it is dropped.
pub struct Runtime {
    tasks: Arc<tokio::runtime::Runtime>,
    cancel: Cancel,
    /// The thread that runs the tasks between waits, and the sender whose drop stops it.
    driver: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Runtime {
    /// It has no thread, so its tasks move only during a wait.
    pub fn new(cancel: &Cancel) -> Result<Self, Fault> {
        let tasks = Builder::new_current_thread().enable_all().build();
        let tasks = tasks.map_err(|error| Fault::crash(os_cause(&error)))?;
        Ok(Self { tasks: Arc::new(tasks), cancel: cancel.clone(), driver: None })
    }

    /// With a thread that keeps its tasks moving between waits too.
    pub fn always_running(cancel: &Cancel) -> Result<Self, Fault> {
        let mut runtime = Self::new(cancel)?;
        let ((stop, stopped), tasks) = (oneshot::channel(), runtime.tasks.clone());
        let thread = large_thread().spawn(move || drop(tasks.block_on(stopped)));
        runtime.driver = Some((stop, thread.map_err(|error| Fault::crash(os_cause(&error)))?));
        Ok(runtime)
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Gives up after `timeout`, or when the run is interrupted.
    pub fn wait<T>(&self, timeout: Duration, work: impl Future<Output = T>) -> Result<T, Fault> {
        let interrupted = async {
            while !self.cancel.is_requested() {
                sleep(HEARTBEAT).await;
            }
        };
        self.tasks.block_on(async {
            tokio::select! {
                biased;
                done = work => Ok(done),
                () = sleep(timeout) => Err(Fault::timeout(timeout)),
                () = interrupted => Err(Fault::crash("interrupted")),
            }
        })
    }

    /// For clearing up, which an interrupt does not stop and whose outcome changes nothing.
    pub fn clean_up(&self, wait: Duration, work: impl Future) {
        self.tasks.block_on(async { drop(tokio::time::timeout(wait, work).await) });
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.driver.take() {
            drop(stop);
            // It fails only if the thread has panicked, which has been reported.
            let _ = thread.join();
        }
    }
}

/// The innermost cause of an error, which is the one that says what to mend.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    os_cause(&std::io::Error::other(root.to_string()))
}
