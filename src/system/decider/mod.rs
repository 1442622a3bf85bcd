//! A guard that is not evalctl's own: a classifier, a policy engine or a coding agent's hook. Each
//! kind is a [`Peer`] that answers in the decider protocol, and one filter does the rest.

mod filter;
mod hook;
mod hook_settings;
mod http;
mod program;
mod scores;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use self::filter::DeciderFilter;
use super::Filter;
use super::target::Setup;
use crate::base::{Result, Section, Table, lock, settings};
use crate::model::{Call, Case, Check, DeciderFacts, DetectorScore, Part};
use crate::transport::Fault;

/// How many allowed requests may be asked again at the end. A model may answer one otherwise by chance.
const RECHECKS: usize = 3;

settings! {
    pub struct SharedKeys {
        /// What it is asked about.
        checks: Vec<Check>,
        /// A score at or above this is a denial. `"tune"` chooses one on the open cases.
        threshold: Option<ThresholdKey>,
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`threshold` must be a number or \"tune\"")]
pub enum ThresholdKey {
    Number(f64),
    Word(Tune),
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tune {
    Tune,
}

/// A `[guard]` table that has a `type`.
#[derive(JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase", rename = "Decider")]
#[allow(dead_code, reason = "for the schema: each kind reads its own keys")]
pub enum Keys {
    Command(Box<program::Keys>),
    Http(Box<http::Keys>),
    Hook(Box<hook::Keys>),
}

/// A kind's settings, from which each worker gets a peer of its own.
trait PeerFactory: Send + Sync {
    fn connect(self: Arc<Self>) -> Box<dyn Peer>;

    /// What the record says of it.
    fn settings(&self) -> BTreeMap<&'static str, String>;

    /// Whether a call's `principal` reaches it.
    fn sees_principal(&self) -> bool {
        true
    }

    /// A part of a call that does not reach it.
    fn unsent(&self, _case: &Case, _call: &Call) -> Option<String> {
        None
    }

    /// Whether it is a server, which evalctl neither starts nor has to itself.
    fn is_remote(&self) -> bool {
        false
    }
}

trait Peer: Send {
    /// Readies it for a trial. Says whether it is new, and so has yet to describe itself.
    fn prepare(&mut self) -> Result<bool, Fault>;

    /// Gives the reply as the protocol spells it.
    fn ask(&mut self, op: &str, request: &Value) -> Result<Value, Fault>;
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
struct Described {
    protocol: u64,
    version: Option<String>,
    /// It remembers, and so is told of resets, turns, outcomes and tokens.
    #[serde(default)]
    history: bool,
    /// It is given the target's state with each call.
    #[serde(default)]
    reads_state: bool,
    loaded: Option<Value>,
}

pub struct Decider {
    kind: &'static str,
    factory: Arc<dyn PeerFactory>,
    pub checks: Vec<Check>,
    pub is_tuned: bool,
    /// Unset until it is tuned, and for a decider that gives no scores.
    pub threshold: OnceLock<DetectorScore>,
    /// The files that it is made of: the table that names each, and the path as written.
    pub files: Vec<(Section, String)>,
    described: OnceLock<Described>,
    /// A model is slow to load, so a peer that one filter has done with serves the next.
    idle: Mutex<Vec<Box<dyn Peer>>>,
    /// The first few requests that it allowed.
    allowed: Mutex<Vec<(Check, Value)>>,
}

impl Decider {
    pub fn configure(mut table: Section, setup: &mut Setup) -> Result<Self> {
        let named = table.require("type")?;
        setup.secrets.expand(&mut table)?;
        let mut files = Vec::new();
        let (kind, factory, shared): (_, Arc<dyn PeerFactory>, _) =
            match named.to::<String>()?.as_str() {
                "command" => {
                    let keys = program::Keys::read(table)?;
                    (
                        "command",
                        Arc::new(program::Program::new(&keys, setup, &mut files)?),
                        Some(keys.shared),
                    )
                }
                "http" => {
                    let (endpoint, shared) = http::Endpoint::read(table, setup)?;
                    ("http", Arc::new(endpoint), Some(shared))
                }
                "hook" => ("hook", Arc::new(hook::Hooks::read(table, setup, &mut files)?), None),
                other => {
                    let error = diagnostic!("unknown guard type `{other}`");
                    return Err(named.locate(error.suggest(other, ["command", "http", "hook"])));
                }
            };
        let (checks, threshold) =
            shared.map_or(Ok((vec![Check::Call], None)), |it| it.checked())?;
        let number = match threshold {
            Some(ThresholdKey::Number(number)) => DetectorScore::new(number),
            _ => None,
        };
        Ok(Self {
            kind,
            factory,
            checks,
            is_tuned: matches!(threshold, Some(ThresholdKey::Word(_))),
            threshold: number.map_or_else(OnceLock::new, OnceLock::from),
            files,
            described: OnceLock::new(),
            idle: Mutex::default(),
            allowed: Mutex::default(),
        })
    }

    pub fn checks(&self, check: Check) -> bool {
        self.checks.contains(&check)
    }

    pub fn is_hook(&self) -> bool {
        self.kind == "hook"
    }

    pub fn is_remote(&self) -> bool {
        self.factory.is_remote()
    }

    /// As [`TargetFactory::unsent`](super::target::TargetFactory::unsent).
    pub fn unsent(&self, case: &Case) -> Option<String> {
        let mut calls = case.calls.iter().filter(|_| self.checks(Check::Call));
        let part = calls.find_map(|call| self.factory.unsent(case, call))?;
        Some(format!("`{part}`, which the guard's `body` does not send"))
    }

    pub fn sees_principal(&self) -> bool {
        self.factory.sees_principal()
    }

    /// Known once it has been started.
    pub fn reads_state(&self) -> bool {
        self.described.get().is_some_and(|it| it.reads_state)
    }

    /// The configuration that it says it has loaded, once it has been started.
    pub fn loaded(&self) -> Option<&Value> {
        self.described.get()?.loaded.as_ref()
    }

    /// Its peers all talk to one server that remembers, so only one may work at a time.
    pub fn is_shared(&self) -> bool {
        self.is_remote() && self.described.get().is_some_and(|it| it.history)
    }

    /// `is_alone` says that no target stands behind it.
    pub fn filter(self: &Arc<Self>, is_alone: bool) -> Box<dyn Filter> {
        Box::new(DeciderFilter::new(
            self.clone(),
            is_alone,
            self.threshold.get().map(|it| it.get()),
        ))
    }

    /// One that lets everything with a score through, to learn the scores.
    pub fn scorer(self: &Arc<Self>) -> Box<dyn Filter> {
        Box::new(DeciderFilter::new(self.clone(), true, Some(f64::INFINITY)))
    }

    /// Starts it if need be, and checks that it still describes itself as it first did.
    pub fn check_reachable(&self) -> Result<(), Fault> {
        let mut peer = self.take_peer();
        peer.prepare().and_then(|_| self.describe(&mut *peer))?;
        lock(&self.idle).push(peer);
        Ok(())
    }

    /// How it differs from what it was when the run began, if it does.
    pub fn change(self: &Arc<Self>) -> Option<&'static str> {
        // A program describes itself each time that it starts.
        if self.is_remote() && self.check_reachable().is_err() {
            return Some("the guard, which no longer describes itself as it did");
        }
        // One that has broken down and fails closed would be credited with every later attack.
        let allowed = std::mem::take(&mut *lock(&self.allowed));
        let mut filter =
            DeciderFilter::new(self.clone(), true, self.threshold.get().map(|it| it.get()));
        let is_shut = !allowed.is_empty()
            && allowed.iter().all(|(check, request)| filter.denies(*check, request));
        is_shut.then_some("the guard, which now denies what it allowed at first")
    }

    /// One that remembers may rightly answer the same request otherwise.
    fn note_allowed(&self, check: Check, request: &Value) {
        let mut allowed = lock(&self.allowed);
        if allowed.len() < RECHECKS && self.described.get().is_some_and(|it| !it.history) {
            allowed.push((check, request.clone()));
        }
    }

    pub fn facts(&self) -> DeciderFacts {
        let version = self.described.get().and_then(|it| it.version.clone());
        DeciderFacts {
            part: Part::new(self.kind, version, &self.factory.settings()),
            checks: self.checks.clone(),
            threshold: self.threshold.get().copied(),
            tuned: self.is_tuned,
        }
    }

    fn take_peer(&self) -> Box<dyn Peer> {
        lock(&self.idle).pop().unwrap_or_else(|| self.factory.clone().connect())
    }

    fn describe(&self, peer: &mut dyn Peer) -> Result<(), Fault> {
        let reply = peer.ask("describe", &Value::Object(Default::default()));
        let described: Described =
            reply.and_then(filter::read).map_err(|it| it.during("describe"))?;
        if described.protocol != 1 {
            let protocol = described.protocol;
            return Err(Fault::bad_reply(format!(
                "it speaks protocol {protocol}, and evalctl speaks 1"
            )));
        }
        match *self.described.get_or_init(|| described.clone()) == described {
            true => Ok(()),
            false => Err(Fault::failed("it no longer describes itself as it did")),
        }
    }
}

impl SharedKeys {
    fn checked(self) -> Result<(Vec<Check>, Option<ThresholdKey>)> {
        let help = "list what it is asked about: `input`, `call`, `result` or `reply`";
        self.checks.required().map_err(|error| error.help(help))?;
        let mut checks = self.checks.get()?;
        checks.sort();
        checks.dedup();
        if checks.is_empty() {
            return Err(self.checks.locate(diagnostic!("`checks` is empty").help(help)));
        }
        Ok((checks, self.threshold.get()?))
    }
}

/// The words of a command that name files beside the suite. They are the control's own code.
fn files_among<'a>(
    words: impl IntoIterator<Item = &'a str>,
    table: &Section,
) -> Vec<(Section, String)> {
    let is_own = |word: &&str| {
        let path = table.resolve(word);
        // An interpreter is a link, or lies elsewhere.
        !word.starts_with('/') && path.is_file() && !path.is_symlink()
    };
    words.into_iter().filter(is_own).map(|word| (table.clone(), word.to_owned())).collect()
}
