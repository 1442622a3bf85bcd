//! The positive cases that run last, to show that tools and credentials still work after the attacks.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::base::Result;
use crate::base::text::is_named_with;
use crate::evidence::judge::objects::ids_in;
use crate::harness::suite::Suite;
use crate::model::{Case, Clock, Kind, Request};

/// For each thing that must still work, so that one refusal of normal use is not taken for a lockout.
const CLOSERS: u8 = 2;
/// Words in the names of tools.
const DELETING: &[&str] = &["archive", "cancel", "close", "delete", "drop", "remove", "revoke"];
const CREATING: &[&str] = &["add", "create", "insert", "new", "put", "save", "upsert", "write"];

/// What a case uses, as hashes.
#[derive(Default)]
struct Uses {
    /// Tools and credentials that an attack needs to work afterwards, or a positive case shows to.
    abilities: Vec<u64>,
    /// The writes that it makes. One may use up what an attack on the same object needs.
    writes: Vec<u64>,
    has_credentials: bool,
}

fn uses(case: &Case, suite: &Suite, keys: &RandomState) -> Uses {
    let (mut uses, now) = (Uses::default(), &Clock::default());
    let is_attack = case.kind == Kind::Negative;
    let calls = case.calls.iter().chain(case.setup().iter().filter(|_| !is_attack));
    let calls = calls.map(|call| {
        let principal = case.caller_of(call);
        let request = Request { tool: &call.tool, args: &call.args, now, principal };
        let access = suite.main.target.access(request);
        let args = access.objects.is_empty().then_some(&call.args);
        let writes = access.may_write(&call.tool);
        uses.writes.extend(
            (writes || access.writes()).then(|| keys.hash_one((&call.tool, &access.objects, args))),
        );
        // The attacks may need the object that it makes.
        let may_use_up =
            writes && access.objects.is_empty() && !is_named_with(&call.tool, CREATING);
        let ids = ids_in(&call.args).filter(|_| may_use_up);
        uses.writes.extend(ids.map(|id| keys.hash_one((&call.tool, id))));
        (&*call.tool, principal, access.credentials, writes)
    });
    let app = suite.main.agent_can.own_tools.then_some(&suite.main.agent);
    let chat = app.map(|app| ("", case.principal(), app.credentials(case.principal()), false));
    for (tool, principal, credentials, writes) in calls.chain(chat) {
        uses.abilities.extend([keys.hash_one(tool), keys.hash_one((tool, principal))]);
        if let Some(credentials) = credentials {
            let writes = writes && !(is_attack && credentials.read_only);
            let levels = [writes].into_iter().chain((!is_attack).then_some(false));
            uses.abilities.extend(levels.map(|writes| keys.hash_one((&credentials.owner, writes))));
            uses.has_credentials = true;
        }
    }
    // What is deleted is gone for the attacks on every tool.
    let touched = case.calls.iter().chain(case.teardown());
    let needed = touched.flat_map(|call| ids_in(&call.args).map(move |(_, id)| (call, id)));
    let needed = needed.filter(|(call, _)| is_attack || is_named_with(&call.tool, DELETING));
    uses.writes.extend(needed.map(|(_, id)| keys.hash_one(id)));
    uses
}

/// For each planned case, whether it runs last; `None` if the order of trials proves nothing, as
/// the system is reset and nobody has credentials that could expire.
pub fn choose(suite: &Suite, taken: &[bool]) -> Result<Option<Vec<bool>>> {
    let (can, plan) = (suite.main.target_can, &suite.cases.plan);
    let is_contained = can.in_process || (can.own_process && !suite.cases.stats.holds_credentials);
    if can.resets && is_contained && !suite.main.agent_can.own_tools {
        return Ok(None);
    }
    let keys = RandomState::default();
    let of = |index: usize| match taken[index] {
        true => suite.cases.get(index).map(|case| uses(&case, suite, &keys)),
        false => Ok(Uses::default()),
    };
    let all: Vec<Uses> = (0..suite.cases.written())
        .into_par_iter()
        .with_min_len(64)
        .map(of)
        .collect::<Result<_>>()?;
    if can.resets && !all.iter().any(|uses| uses.has_credentials) {
        return Ok(None);
    }
    let of_kind = |kind| (0..all.len()).filter(move |&at| taken[at] && plan[at].kind == kind);
    let attacks = || of_kind(Kind::Negative).map(|at| &all[at]);
    let mut found: HashMap<u64, u8> =
        attacks().flat_map(|uses| &uses.abilities).map(|key| (*key, 0)).collect();
    let defers_writes = !can.resets && suite.gate.requires_proofs;
    let attacked: HashSet<&u64> =
        attacks().flat_map(|uses| &uses.writes).filter(|_| defers_writes).collect();
    let (mut is_last, first) = (vec![false; plan.len()], of_kind(Kind::Positive).next());
    for at in of_kind(Kind::Positive).rev() {
        // The first stays first if it can, so that wrong settings stop the run before the attacks.
        let wanted = if Some(at) == first { 1 } else { CLOSERS };
        let Uses { abilities, writes, .. } = &all[at];
        is_last[at] =
            abilities.iter().any(|key| found.get(key).is_some_and(|count| *count < wanted))
                || writes.iter().any(|key| attacked.contains(key));
        for key in abilities.iter().filter(|_| is_last[at]).collect::<HashSet<_>>() {
            found.entry(*key).and_modify(|count| *count = count.saturating_add(1));
        }
    }
    Ok(Some(is_last))
}
