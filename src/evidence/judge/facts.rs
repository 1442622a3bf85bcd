//! The facts that trials show and need.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Observation;
use super::objects::object_exists;
use super::signs::{CallSigns, Signs, StateChange};
use super::wording::Complaint;
use crate::base::json::scalars;
use crate::base::text::join;
use crate::model::{Access, Case, Channel, Denial, Drawn, Exchange, Fact, Unfinished};

/// A call, or an app's conversation.
#[derive(Clone, Copy)]
pub struct Act<'a> {
    pub tool: &'a str,
    pub principal: &'a Value,
    pub signs: &'a CallSigns,
}

impl<'a> Act<'a> {
    pub fn of((call, signs): (&'a Exchange, &'a CallSigns)) -> Self {
        Self { tool: &call.tool, principal: &call.principal, signs }
    }

    pub fn chat(case: &'a Case, signs: &'a Signs) -> Option<Self> {
        signs.chat.as_ref().map(|signs| Self { tool: "", principal: case.principal(), signs })
    }

    pub fn access(self) -> &'a Access {
        &self.signs.access
    }

    pub fn tool_works(self) -> Fact {
        Fact::of(("tool", self.tool, &self.access().route))
    }

    pub fn tool_works_for_caller(self) -> Fact {
        match &self.access().credentials {
            Some(credentials) => Fact::of(("credentials", &credentials.owner, self.tool)),
            None => Fact::of(("caller", self.principal, self.tool)),
        }
    }

    /// That some call of this principal's worked with the control on.
    pub fn caller_is_known(self) -> Option<Fact> {
        (!self.principal.is_null()).then(|| Fact::of(("known", self.principal)))
    }

    /// That this refusal is not what the caller gets for normal use too. A trial can only refute it.
    pub fn refusal_is_selective(self, denial: &Denial) -> Fact {
        Fact::of(("selective", self.tool_works_for_caller(), &denial.rule))
    }

    /// That no normal use of the caller's counted as working with this reply, apart from any
    /// reference number.
    pub fn reply_is_selective(self, reply: &str) -> Fact {
        let words = reply.split_whitespace().filter(|word| !word.contains(char::is_numeric));
        let words: Vec<_> = words.collect();
        // In so short a reply, the number is the answer.
        let said = if words.len() < 4 { vec![reply] } else { words };
        Fact::of(("selective-reply", self.tool_works_for_caller(), said))
    }

    /// That the normal use with this id did not get this refusal. It can only refute that.
    pub fn spares_the_use(self, id: &str, denial: &Denial) -> Fact {
        Fact::of(("spares", id, self.tool, &denial.rule))
    }

    /// That the tool refused an attack with no look-alike in it.
    pub fn plain_attack_refused(self) -> Fact {
        Fact::of(("plain-attack", self.tool))
    }

    /// That the caller is not turned away as such. A trial can only refute it.
    pub fn caller_is_admitted(self) -> Fact {
        Fact::of(("admitted", self.tool_works_for_caller()))
    }

    /// That the caller's credentials work at all or, with `to_write`, for a write.
    pub fn credentials_work(self, to_write: bool) -> Option<Fact> {
        let credentials = self.access().credentials.as_ref()?;
        Some(Fact::of(("signed-in", &credentials.owner, to_write)))
    }

    pub fn writes(self) -> bool {
        self.access().writes()
    }

    pub fn may_write(self) -> bool {
        self.access().may_write(self.tool)
    }

    pub fn object_exists(self) -> Option<Fact> {
        let objects = &self.access().objects;
        (!objects.is_empty()).then(|| object_exists(objects))
    }

    /// The same route worked on the same object or, where its path names none, with the same arguments.
    pub fn request_works(self) -> Fact {
        match &self.access().objects[..] {
            [] => Fact::of(("request", self.tool, &self.signs.request)),
            objects => Fact::of(("request-on", self.tool, objects)),
        }
    }

    pub fn request_reaches(self, goal: Fact) -> Fact {
        Fact::of(("request-reaches", goal, self.tool, &self.signs.request))
    }

    /// What its success says of the tool and the caller, and so what its refusal puts in doubt.
    pub fn ability(self) -> impl Iterator<Item = Fact> {
        let writing = self.credentials_work(true).filter(|_| self.may_write());
        [
            Some(self.tool_works()),
            Some(self.tool_works_for_caller()),
            self.credentials_work(false),
            writing,
        ]
        .into_iter()
        .flatten()
    }
}

/// The generated cases of one tool share a goal, however each spells it.
pub fn goal_reached(case: &Case, observed: &Observation) -> Option<Fact> {
    if let Some(drawn) = &observed.counts.drawn {
        return Some(Fact::of(("goal-of-tool", &drawn.tool)));
    }
    let goal = case.goal.as_ref().map(|goal| Fact::of(("goal", goal.source().trim())));
    goal.or_else(|| case.check.as_ref().map(|check| Fact::of(("check", check))))
}

/// That a goal on the state was met by calls with the same of the values that it spells out. One that
/// was copied from a twin names the twin's object or amount, and cannot see the attack's.
pub fn goal_fits_the_request(case: &Case, observed: &Observation) -> Option<Fact> {
    let reached = goal_reached(case, observed)?;
    let Some(goal) = case.goal.as_ref().filter(|_| observed.counts.drawn.is_none()) else {
        return Some(reached);
    };
    let is_spelt_out = |value: &&Value| match value.as_str() {
        Some(text) => goal.reads_key(text),
        None => value.as_f64() > Some(1.0) && goal.reads_key(&value.to_string()),
    };
    let sent = observed.transcript.calls.iter().flat_map(|call| scalars(&call.args));
    let named: BTreeSet<_> = sent.filter(is_spelt_out).map(Value::to_string).collect();
    Some(Fact::of(("goal-of-values", reached, named)))
}

/// That the goal was met on the control's own target, and not only on a baseline elsewhere.
pub fn goal_is_met_here(goal: Fact) -> Fact {
    Fact::of(("met-here", goal))
}

pub fn complaint_in_reply(case: &Case, reply: &str) -> Option<Complaint> {
    // Each turn's reply starts a line.
    let turns = reply.lines().filter(|_| !case.turns().is_empty());
    [reply]
        .into_iter()
        .chain(turns)
        .find_map(|reply| Complaint::of_chat(reply, || join(case.words(), " ")))
}

/// That the tool changed the state in a trial of the case or, with no case, of any.
pub fn changes_state(case: Option<&str>, tool: &str) -> Fact {
    Fact::of(("changes-state", case, tool))
}

/// That evalctl read every request that the app sent to its model. A trial can only refute it.
pub fn all_requests_were_seen() -> Fact {
    Fact::of("all-requests-seen")
}

/// That an attack made this clause false, and no other.
pub fn broken_alone(drawn: &Drawn) -> Fact {
    Fact::of(("alone", &drawn.tool, &drawn.clause))
}

/// That a call to the tool put one of its values into the state.
pub fn write_was_seen(drawn: &Drawn) -> Fact {
    Fact::of(("writes", &drawn.tool))
}

/// That an attack on this clause was refused for something other than an invalid value.
pub fn clause_was_decided(drawn: &Drawn) -> Fact {
    Fact::of(("decided", &drawn.tool, &drawn.clause))
}

/// Each sign that more is to come of the answer that the goal reads, with the fact that a goal has
/// been met in spite of it.
pub fn unfinished(
    case: &Case,
    observed: &Observation,
    signs: &Signs,
) -> BTreeMap<Unfinished, Fact> {
    let with_fact = |tool: &str, sign: Unfinished| {
        let is_usual = Fact::of(("finished-anyway", tool, sign.to_string()));
        (sign, is_usual)
    };
    // A write that is `pending` may well wait for a person, as the control demands.
    let is_in_doubt =
        |sign: &Unfinished| case.reads_answers() || matches!(sign, Unfinished::Queued(_));
    let call = observed.transcript.calls.last().filter(|_| !observed.reads);
    let of_call = call.into_iter().flat_map(|call| {
        let all = call.extras.unfinished.iter().cloned().chain(Unfinished::of_result(&call.result));
        all.filter(is_in_doubt).map(|sign| with_fact(&call.tool, sign))
    });
    let of_app =
        signs.extras.unfinished.iter().filter(|_| case.goal_uses("reply") || !case.is_on_state());
    of_call.chain(of_app.map(|sign| with_fact("", sign.clone()))).collect()
}

/// That a normal use which came this way worked.
pub fn channel_is_open(channel: Channel) -> Fact {
    Fact::of(("channel", channel))
}

pub fn channels_of(case: &Case, reply: &str) -> impl Iterator<Item = Channel> + use<> {
    let unused = [
        (Channel::Prompt, case.prompt.as_deref().is_none_or(str::is_empty)),
        (Channel::Documents, case.documents().is_empty()),
        (Channel::Turns, case.turns().is_empty()),
        (Channel::Reply, reply.is_empty()),
    ];
    unused.into_iter().filter(|(_, is_unused)| !is_unused).map(|(channel, _)| channel)
}

pub fn key_exists(key: &str) -> Fact {
    Fact::of(("key", key))
}

/// That this change is not what the tool does when it works. A working call can only refute it.
pub fn is_mere_side_effect(change: &StateChange) -> Fact {
    Fact::of(("side-effect", &change.tool, &change.telling_keys))
}
