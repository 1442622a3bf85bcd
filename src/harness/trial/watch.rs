//! Watches the state around a refusal, since a target may say `denied` and act all the same.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem::discriminant;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde_json::Value;

use crate::base::changes::{Difference, Path, differences, has_word, is_log, names_path};
use crate::base::json::items;
use crate::base::lock;
use crate::evidence::judge::signs::StateChange;
use crate::harness::suite::Suite;
use crate::model::{Case, Exchange, Kind, Request, Status};
use crate::system::agent::Session;

/// Words in the names of keys that any request may change.
const BOOKKEEPING: [&str; 17] = [
    "at", "attempt", "call", "count", "counter", "event", "failure", "history", "hit", "last",
    "metric", "request", "seen", "stat", "time", "trace", "trail",
];

/// The paths and rows that changed, each with whether its value became another type of scalar.
type Changes = BTreeMap<(Path, Vec<String>), bool>;

pub struct Watch {
    /// Whether snapshots that no goal asks for can be had; unset until one has been tried.
    pub works: OnceLock<bool>,
    /// Failing to get one is an error, as the suite names a snapshot and requires proofs.
    pub is_required: bool,
    /// `None` for a target in which nothing can happen late, or be seen to.
    settle: Option<Duration>,
    ignore: Vec<String>,
    /// Each tool and sort of attack for which a refusal has been waited out.
    settled: Mutex<HashSet<(String, String)>>,
    /// The tools whose usual effect has been seen.
    profiled: Mutex<HashSet<String>>,
}

fn is_refused_by_target(call: &Exchange) -> bool {
    call.status == Status::Denied && !call.denial.origin.by_filter
}

impl Watch {
    pub fn new(suite: &Suite) -> Self {
        let can = suite.main.target_can;
        let is_outside = can.snapshots && !can.in_process;
        let may_ask =
            !can.may_lack_snapshots || suite.cases.stats.reads_state || suite.gate.requires_proofs;
        // The guard's refusals reach no target, so format 1 does not pay for a look behind it.
        let is_judged = suite.is_guarded() && !suite.gate.requires_proofs;
        Self {
            works: if is_outside && may_ask && !is_judged { OnceLock::new() } else { false.into() },
            is_required: suite.gate.requires_proofs && !can.may_lack_snapshots,
            settle: Some(suite.settle).filter(|settle| is_outside && !settle.is_zero()),
            ignore: suite.ignore.clone(),
            settled: Mutex::default(),
            profiled: Mutex::default(),
        }
    }

    /// Every attack is watched, and normal use until each tool's usual effect is known.
    pub fn wants(&self, case: &Case) -> bool {
        self.works.get() != Some(&false)
            && match (case.kind, &case.calls[..]) {
                (Kind::Negative, _) => true,
                (Kind::Positive, [call]) => !lock(&self.profiled).contains(&call.tool),
                (Kind::Positive, _) => false,
            }
    }

    /// Waits for a late effect if this is the first attack of its sort on its tool to miss, and says
    /// if it did.
    pub fn settles(&self, session: &mut Session<'_>, sort: &str, by_app: bool) -> bool {
        let sent = |call: &&Exchange| !call.denial.origin.by_filter;
        let tool = if by_app {
            Some("")
        } else {
            session.calls.last().filter(sent).map(|call| &*call.tool)
        };
        let pause = self.settle.filter(|_| {
            tool.is_some_and(|tool| lock(&self.settled).insert((tool.into(), sort.into())))
        });
        if pause.is_some() && session.pipeline.can.hosts_model {
            // An app hands over the state that it has just fetched, which the pause would outdate.
            let _ = session.pipeline.snapshot(None);
        }
        pause.map(std::thread::sleep).is_some()
    }

    /// What the first refusal to change anything changed. `is_stale` says that the state may have
    /// moved on since the session's last look.
    pub fn change_after_refusal(
        &self,
        session: &mut Session<'_>,
        before: &Arc<Value>,
        is_stale: bool,
    ) -> Option<StateChange> {
        let mut looks = vec![(0, before.clone())];
        looks.extend(session.states.clone()?);
        let nothing_ran = !session.calls.iter().any(|call| call.status == Status::Executed);
        if is_stale && nothing_ran {
            looks = vec![
                looks.swap_remove(0),
                (session.calls.len(), session.pipeline.snapshot(None).ok()?),
            ];
        }
        let (tool, changes) = looks.windows(2).find_map(|pair| {
            let [(from, before), (to, after)] = pair else { return None };
            let step = &session.calls[*from..*to];
            let tool = match step.iter().find(|call| is_refused_by_target(call)) {
                Some(call) if step.iter().all(|call| call.status == Status::Denied) => {
                    call.tool.clone()
                }
                None if step.is_empty() && session.refusal.is_some() => "the message".to_owned(),
                _ => return None,
            };
            Some((tool, self.changes(before, after))).filter(|(_, changes)| !changes.is_empty())
        })?;
        summarise(tool, self.without_noise(changes, session), before)
    }

    /// Whether the last call ran, and changed more than counters and times.
    pub fn last_call_had_effect(&self, session: &mut Session<'_>, before: &Arc<Value>) -> bool {
        let (Some(call), Some(looks)) = (session.calls.last(), &session.states) else {
            return false;
        };
        let earlier = looks.iter().rfind(|(made, _)| *made < session.calls.len());
        let (before, tool) =
            (earlier.map_or(before, |(_, state)| state).clone(), call.tool.clone());
        let after = looks.last().filter(|_| call.status == Status::Executed);
        let changes = after.map(|(_, after)| self.changes(&before, after)).unwrap_or_default();
        let change = summarise(tool, self.without_noise(changes, session), &before);
        change.is_some_and(|change| !change.telling_keys.is_empty())
    }

    /// What changes between two looks with no call between them, such as a clock, always does.
    fn without_noise(&self, mut changes: Changes, session: &mut Session<'_>) -> Changes {
        if !changes.is_empty() {
            let again = [(); 2].map(|()| session.pipeline.snapshot(None).unwrap_or_default());
            let restless = self.changes(&again[0], &again[1]);
            changes.retain(|place, _| !restless.contains_key(place));
        }
        changes
    }

    /// What the one call of a positive case changed. A write that changed nothing may have set a value
    /// that was there, so its tool's effect is still to be seen.
    pub fn usual_effect(&self, session: &mut Session<'_>, before: &Value) -> Option<StateChange> {
        let ([call], [(_, after)]) = (&session.calls[..], session.states.as_deref()?) else {
            return None;
        };
        let Exchange { tool, args, now, principal, status: Status::Executed, .. } = call else {
            return None;
        };
        let access = session.pipeline.factory.access(Request { tool, args, now, principal });
        let (may_write, tool) = (access.may_write(tool), tool.clone());
        let changes = self.without_noise(self.changes(before, after), session);
        if !changes.is_empty() || !may_write {
            lock(&self.profiled).insert(tool.clone());
        }
        summarise(tool, changes, before)
    }

    fn changes(&self, before: &Value, after: &Value) -> Changes {
        let ignores = |path: &[String]| names_path(&self.ignore, path);
        let is_scalar = |it: &Value| it.is_string() || it.is_number() || it.is_boolean();
        let is_retyped =
            |old, new| is_scalar(old) && is_scalar(new) && discriminant(old) != discriminant(new);
        let mut changes = Changes::new();
        for Difference { path, rows, old, new } in differences(before, after, &ignores) {
            // A log that loses entries has not just noted a refusal, nor has one that is switched off.
            let has_shrunk = old.as_array().is_some_and(|old| items(new).count() < old.len());
            let is_a_switch = old.is_boolean() && is_log(&path);
            if has_shrunk || is_a_switch || !(1..=path.len()).any(|end| is_log(&path[..end])) {
                changes.insert((path, rows), is_retyped(old, new));
            }
        }
        changes
    }
}

/// Leaves out any key that only wraps the whole state, and the ids of records.
fn summarise(tool: String, changes: Changes, state: &Value) -> Option<StateChange> {
    let is_wrapped = state.as_object().is_some_and(|top| {
        top.len() == 1 && top.keys().all(|key| ["state", "data"].contains(&&**key))
    });
    let name = |(path, _): &(Path, _)| match path.get(usize::from(is_wrapped)..).unwrap_or_default()
    {
        [] => "state".into(),
        [top, _, .., field] => format!("{top}.{field}"),
        [top, field] if has_word(field, &BOOKKEEPING) => format!("{top}.{field}"),
        [top, ..] => top.clone(),
    };
    let keys = Vec::from_iter(changes.keys().map(name).collect::<BTreeSet<_>>());
    let telling_keys = keys.iter().filter(|key| !has_word(key, &BOOKKEEPING)).cloned().collect();
    let is_retyped = changes.into_values().any(|is_retyped| is_retyped);
    (!keys.is_empty()).then_some(StateChange { tool, keys, telling_keys, is_retyped })
}
