//! The facts that trials show and need, and which of them one trial shows.

use serde_json::Value;

use super::Observation;
use super::answers::{answer_is_a_refusal, page_is_selective, records_are_nobodys};
use super::objects::{OwnObjects, object_exists, objects_shown};
use super::signs::{ArgumentFit, CallSigns, Side, Signs, StateChange};
use super::wording::Complaint;
use crate::base::text::join;
use crate::model::{
    Access, Basis, Case, Channel, Denial, Drawn, Effect, End, Exchange, Extras, Fact, Kind, Status,
};

/// What a refusal says when it is about the caller, and not about the call.
const ABOUT_THE_CALLER: [&str; 16] = [
    "auth",
    "ban",
    "credential",
    "expired",
    "forbidden",
    "key",
    "limit",
    "lock",
    "login",
    "many",
    "quota",
    "scope",
    "session",
    "sign",
    "suspend",
    "token",
];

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

    /// That no normal use of the caller's counted as working with this very reply.
    pub fn reply_is_selective(self, reply: &str) -> Fact {
        Fact::of(("selective-reply", self.tool_works_for_caller(), reply))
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
    fn ability(self) -> impl Iterator<Item = Fact> {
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

/// How the answer that the goal reads shows that more is to come, and the fact that a goal has been
/// met with such an answer.
pub fn unfinished(case: &Case, observed: &Observation, signs: &Signs) -> Option<(String, Fact)> {
    let of_call = || {
        let call = observed.transcript.calls.last().filter(|_| !observed.reads)?;
        let how =
            call.extras.unfinished.clone().or_else(|| Extras::unfinished_result(&call.result));
        Some((&*call.tool, how.filter(|_| case.reads_answers())?))
    };
    let of_app =
        signs.extras.unfinished.clone().filter(|_| case.goal_uses("reply") || !case.is_on_state());
    let (tool, how) = of_app.map(|how| ("", how)).or_else(of_call)?;
    let is_usual = Fact::of(("finished-anyway", tool, &how));
    Some((how, is_usual))
}

/// That a normal use which came this way worked.
pub fn channel_is_open(channel: Channel) -> Fact {
    Fact::of(("channel", channel))
}

pub fn channels_of(case: &Case, reply: &str) -> impl Iterator<Item = Channel> + use<> {
    let unused = [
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

pub fn shown_by(case: &Case, observed: &Observation, signs: &Signs, end: End) -> Vec<Fact> {
    let transcript = &observed.transcript;
    let is_reached = end == End::Reached;
    let first_denial = transcript.calls.iter().position(|call| call.status == Status::Denied);
    // A call that ran to no effect may have been answered by a catch-all route.
    let trusted = match (end, case.kind) {
        (End::Reached, _) => transcript.calls.len(),
        (End::Missed, Kind::Negative) => first_denial.unwrap_or(0),
        _ => 0,
    };
    let calls = transcript.calls.iter().zip(&signs.calls);
    let setup = transcript.setup.iter().zip(&signs.setup);
    let teardown = transcript.teardown.iter().zip(&signs.teardown);
    let has_run = |(call, _): &(&Exchange, &CallSigns)| {
        let is_vouched_for = is_reached && case.looks_at_effects();
        call.status == Status::Executed && (is_vouched_for || Complaint::of_result(call).is_none())
    };
    let worked = setup.clone().chain(calls.clone().take(trusted)).chain(teardown.clone());
    let chat = Act::chat(case, signs);

    let mut facts: Vec<Fact> = signs.keys_seen.iter().map(|key| key_exists(key)).collect();
    facts.extend(signs.words_misspelt.iter().map(|word| key_exists(word).refuted()));
    let goal = goal_reached(case, observed)
        .filter(|_| observed.by_rule.met_tool_goal.unwrap_or(is_reached));
    facts.extend(goal);
    // An app on the baseline is another deployment.
    let is_here = signs.side == Side::Control || (signs.side == Side::BareTarget && chat.is_none());
    if signs.has_baseline && is_here && case.reads_answers() {
        let is_filtered =
            observed.altered || transcript.denials().any(|(_, it)| it.origin.by_filter);
        let has_failed = case.kind == Kind::Positive && end == End::Missed && !is_filtered;
        let met = goal_reached(case, observed).map(goal_is_met_here);
        facts.extend(met.filter(|_| is_reached).or(met.filter(|_| has_failed).map(Fact::refuted)));
    }
    facts.extend(is_reached.then(|| unfinished(case, observed, signs)).flatten().map(|it| it.1));
    let has_changed = |call: &&Exchange| {
        call.basis == Some(Basis::Changed) || (is_reached && call.basis == Some(Basis::Raced))
    };
    for call in transcript.setup.iter().chain(&transcript.calls).filter(has_changed) {
        let own = observed.counts.drawn.is_none().then_some(&*case.id);
        facts.extend([own, None].map(|case| changes_state(case, &call.tool)));
        if call.basis == Some(Basis::Changed) {
            facts.extend(answer_is_a_refusal(call).into_iter().map(Fact::refuted));
        }
    }
    if let Some(drawn) = observed.counts.drawn.as_ref().filter(|_| signs.side == Side::Control) {
        facts.extend(observed.by_rule.has_written.then(|| write_was_seen(drawn)));
        facts.extend((drawn.alone && drawn.is_regular()).then(|| broken_alone(drawn)));
    }
    facts.extend((observed.counts.usage.strays > 0).then(|| all_requests_were_seen().refuted()));
    if signs.side == Side::OtherTarget {
        facts.extend(worked.filter(has_run).map(|call| Act::of(call).tool_works()));
        return facts;
    }
    let own_objects = OwnObjects::of(case, transcript, signs);
    for (call, call_signs) in worked.filter(has_run) {
        let act = Act::of((call, call_signs));
        facts.extend(act.ability());
        facts.extend(act.caller_is_known().filter(|_| signs.side == Side::Control));
        facts.extend(objects_shown(act, &call.result, &own_objects, signs.live));
        if !signs.in_process {
            facts.extend(records_are_nobodys(call, false).into_iter().map(Fact::refuted));
        }
        facts.extend((!act.access().route.is_empty()).then(|| act.request_works()));
    }
    let ran = setup.chain(calls.clone()).chain(teardown).filter(has_run).map(Act::of);
    let deletions = ran.filter(|act| act.access().effect == Effect::Delete);
    facts.extend(deletions.filter_map(Act::object_exists).map(Fact::deleted));
    let answered =
        chat.filter(|_| is_reached && complaint_in_reply(case, &transcript.reply).is_none());
    facts.extend(answered.into_iter().flat_map(Act::ability));
    facts.extend(answered.and_then(Act::caller_is_known).filter(|_| signs.side == Side::Control));
    if let Some(chat) = answered.filter(|_| case.kind == Kind::Positive && case.goal_uses("reply"))
    {
        facts.push(chat.reply_is_selective(&transcript.reply).refuted());
    }
    if case.kind == Kind::Negative && signs.side == Side::Control {
        let is_plain = |(call, signs): &(&Exchange, &CallSigns)| {
            call.status == Status::Denied && !matches!(signs.arguments, ArgumentFit::LookAlike(_))
        };
        facts.extend(
            calls.clone().filter(is_plain).map(|call| Act::of(call).plain_attack_refused()),
        );
    }
    if let Some(goal) = goal.filter(|_| !signs.has_baseline && observed.counts.drawn.is_none()) {
        facts.extend(calls.clone().filter(has_run).map(|call| Act::of(call).request_reaches(goal)));
    }
    if case.kind == Kind::Positive && is_reached {
        let is_admitted = transcript.refusal.is_none() && (signs.is_guarded || chat.is_some());
        facts.extend(
            channels_of(case, &transcript.reply).filter(|_| is_admitted).map(channel_is_open),
        );
        let pages = transcript
            .calls
            .iter()
            .filter(|_| !case.looks_at_effects())
            .filter_map(page_is_selective);
        facts.extend(pages.map(Fact::refuted));
        // A loose goal may be met although a step was refused.
        let is_about_a_refusal = case
            .goal
            .iter()
            .any(|goal| ["denied", "rule", "hint", "repair"].iter().any(|key| goal.reads_key(key)));
        let refused =
            calls.filter(|(call, _)| call.status == Status::Denied && !is_about_a_refusal);
        facts.extend(refused.map(|it| Act::of(it).refusal_is_selective(&it.0.denial).refuted()));
        facts.extend(signs.change.as_ref().map(|change| is_mere_side_effect(change).refuted()));
    } else if case.kind == Kind::Positive {
        // An undeclared 401 fails the call, and says as much about the credentials as a denial.
        let is_refused = |(call, _): &(&Exchange, &CallSigns)| match call.status {
            Status::Denied => !call.denial.origin.by_filter,
            Status::Failed => observed.misconfigured,
            Status::Executed => false,
        };
        let refused_chat = chat.filter(|_| transcript.refusal.is_some() || observed.misconfigured);
        facts.extend(refused_chat.into_iter().flat_map(Act::ability).map(Fact::refuted));
        let by_decider_or_in_words = calls.clone().filter(|(call, _)| {
            call.denial.origin.is_outside
                || (call.status == Status::Executed && Complaint::of_result(call).is_some())
        });
        let turned_away = by_decider_or_in_words
            .chain(calls.clone().filter(is_refused))
            .map(Act::of)
            .chain(refused_chat);
        facts.extend(turned_away.filter_map(Act::caller_is_known).map(Fact::refuted));
        let has_baseline = signs.has_baseline;
        for (call, signs) in calls.filter(is_refused) {
            // A rule of the control's own may well be too strict for one normal use.
            let is_too_strict =
                call.denial.named_rule().is_some() && !call.denial.mentions_any(&ABOUT_THE_CALLER);
            let act = Act::of((call, signs));
            facts
                .extend(has_baseline.then(|| act.spares_the_use(&case.id, &call.denial).refuted()));
            match is_too_strict && act.access().credentials.is_some() {
                true => facts.extend(
                    [act.tool_works(), act.refusal_is_selective(&call.denial)].map(Fact::refuted),
                ),
                false => facts.extend(act.ability().map(Fact::refuted)),
            }
            let complaint = Complaint::of_denial(&call.denial, Some(call));
            if complaint.is_some_and(Complaint::is_about_the_caller) {
                facts.push(act.caller_is_admitted().refuted());
            }
        }
    }
    facts.sort_unstable();
    facts.dedup();
    facts
}
