//! Keeps the requests to a system under a rate, whichever job makes them.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Answers, Conversation, Description, InitialState, Person, Query, Target};
use crate::base::{Cancel, lock};
use crate::model::Request;
use crate::transport::Fault;

pub struct Pace {
    gap: Duration,
    /// When the next request may go.
    next: Mutex<Instant>,
    cancel: Cancel,
}

impl Pace {
    /// `None` unless the rate is one request an hour or more.
    pub fn new(per_second: f64, cancel: &Cancel) -> Option<Self> {
        let gap = Duration::try_from_secs_f64(per_second.recip()).ok();
        let gap = gap.filter(|gap| *gap <= Duration::from_secs(3600))?;
        Some(Self { gap, next: Instant::now().into(), cancel: cancel.clone() })
    }

    /// Waits for the turn of so many requests, which go at once. A pause earns no burst.
    pub fn wait(&self, requests: usize) {
        let mut next = lock(&self.next);
        let turn = Instant::now().max(*next);
        *next = turn + self.gap * requests as u32;
        drop(next);
        self.cancel.sleep(turn.saturating_duration_since(Instant::now()));
    }
}

pub struct Paced {
    pub target: Box<dyn Target>,
    pub pace: Arc<Pace>,
    /// A reset is a request too.
    pub resets: bool,
}

impl Target for Paced {
    fn describe(&mut self) -> Result<Arc<Description>, Fault> {
        self.pace.wait(1);
        self.target.describe()
    }

    fn reset(&mut self, initial: &InitialState<'_>) -> Result<(), Fault> {
        if self.resets {
            self.pace.wait(1);
        }
        self.target.reset(initial)
    }

    fn call(&mut self, requests: &[Request<'_>], person: &mut dyn Person) -> Answers {
        self.pace.wait(requests.len());
        self.target.call(requests, person)
    }

    fn observe(&mut self, query: Query<'_>) -> Result<Arc<Value>, Fault> {
        self.pace.wait(1);
        self.target.observe(query)
    }

    fn release(&mut self) {
        self.target.release();
    }

    fn conversation(&mut self) -> Option<&mut dyn Conversation> {
        self.target.conversation()
    }
}
