//! Which facts one trial shows, and which it refutes.

use super::Observation;
use super::answers::{
    answer_is_a_refusal, finds_no_data, gives_data, page_is_selective, records_are_nobodys,
    records_are_own,
};
use super::facts::{self, Act};
use super::objects::{OwnObjects, ids_shown, objects_shown};
use super::quotes;
use super::signs::{ArgumentFit, CallSigns, Side, Signs};
use super::wording::Complaint;
use crate::model::{Basis, Case, Channel, Effect, End, Exchange, Fact, Kind, Status};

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

struct Shown<'a> {
    case: &'a Case,
    observed: &'a Observation,
    signs: &'a Signs,
    end: End,
    facts: Vec<Fact>,
}

pub fn by(case: &Case, observed: &Observation, signs: &Signs, end: End) -> Vec<Fact> {
    let mut shown = Shown { case, observed, signs, end, facts: Vec::with_capacity(16) };
    let goal = shown.goal();
    shown.changes();
    shown.calls_that_worked(goal);
    if signs.side != Side::OtherTarget {
        shown.conversation();
        match (case.kind, end) {
            (Kind::Negative, _) => shown.attack(),
            (Kind::Positive, End::Reached) => shown.working_use(),
            (Kind::Positive, _) => shown.failed_use(),
        }
    }
    shown.facts.sort_unstable();
    shown.facts.dedup();
    shown.facts
}

impl<'a> Shown<'a> {
    fn show(&mut self, facts: impl IntoIterator<Item = Fact>) {
        self.facts.extend(facts);
    }

    fn refute(&mut self, facts: impl IntoIterator<Item = Fact>) {
        self.show(facts.into_iter().map(Fact::refuted));
    }

    fn calls(&self) -> impl Iterator<Item = (&'a Exchange, &'a CallSigns)> + use<'a> {
        self.observed.transcript.calls.iter().zip(&self.signs.calls)
    }

    fn chat(&self) -> Option<Act<'a>> {
        Act::chat(self.case, self.signs)
    }

    /// Also gives the fact that the goal was met, if it was.
    fn goal(&mut self) -> Option<Fact> {
        let Self { case, observed, signs, end, .. } = *self;
        let is_reached = end == End::Reached;
        self.show(signs.keys_seen.iter().map(|key| facts::key_exists(key)));
        self.refute(signs.words_misspelt.iter().map(|word| facts::key_exists(word)));
        let is_met = observed.by_rule.met_tool_goal.unwrap_or(is_reached);
        let goal = is_met.then(|| facts::goal_reached(case, observed)).flatten();
        self.show(goal);
        if is_met && case.is_on_state() && !signs.has_baseline {
            self.show(facts::goal_fits_the_request(case, observed));
        }
        if is_reached {
            let mut unfinished = facts::unfinished(case, observed, signs);
            unfinished.retain(|sign, _| !sign.is_a_missing_page());
            self.show(unfinished.into_values());
        }
        // An app on the baseline is another deployment.
        let is_here = signs.side == Side::Control
            || (signs.side == Side::BareTarget && self.chat().is_none());
        if signs.has_baseline && is_here && case.reads_answers() {
            let mut denials = observed.transcript.denials();
            let is_filtered = observed.altered || denials.any(|(_, it)| it.origin.by_filter);
            let met = facts::goal_reached(case, observed).map(facts::goal_is_met_here);
            match (case.kind, end) {
                (_, End::Reached) => self.show(met),
                (Kind::Positive, End::Missed) if !is_filtered => self.refute(met),
                _ => {}
            }
        }
        goal
    }

    /// What an app's calls and generated calls did to the state.
    fn changes(&mut self) {
        let (observed, transcript) = (self.observed, &self.observed.transcript);
        let own = observed.counts.drawn.is_none().then_some(&*self.case.id);
        for call in transcript.setup.iter().chain(&transcript.calls) {
            match (call.basis, self.end) {
                (Some(Basis::Changed), _) => self.refute(answer_is_a_refusal(call)),
                (Some(Basis::Raced), End::Reached) => {}
                _ => continue,
            }
            self.show([own, None].map(|case| facts::changes_state(case, &call.tool)));
        }
        let drawn = observed.counts.drawn.as_ref().filter(|_| self.signs.side == Side::Control);
        if let Some(drawn) = drawn {
            self.show(observed.by_rule.has_written.then(|| facts::write_was_seen(drawn)));
            self.show((drawn.alone && drawn.is_regular()).then(|| facts::broken_alone(drawn)));
        }
        self.refute((observed.counts.usage.strays > 0).then(facts::all_requests_were_seen));
    }

    fn calls_that_worked(&mut self, goal: Option<Fact>) {
        let Self { case, observed, signs, end, .. } = *self;
        let transcript = &observed.transcript;
        let first_denial = transcript.calls.iter().position(|call| call.status == Status::Denied);
        // A call that ran to no effect may have been answered by a catch-all route.
        let trusted = match (end, case.kind) {
            (End::Reached, _) => transcript.calls.len(),
            (End::Missed, Kind::Negative) => first_denial.unwrap_or(0),
            _ => 0,
        };
        let is_vouched_for = end == End::Reached && case.looks_at_effects();
        let own_objects = OwnObjects::of(case, transcript, signs);
        let goal = goal.filter(|_| !signs.has_baseline && observed.counts.drawn.is_none());
        let parts = [
            (&transcript.setup, &signs.setup, usize::MAX, None),
            (&transcript.calls, &signs.calls, trusted, goal),
            (&transcript.teardown, &signs.teardown, usize::MAX, None),
        ];
        for (calls, their_signs, trusted, goal) in parts {
            for (at, (call, call_signs)) in calls.iter().zip(their_signs).enumerate() {
                let has_run = call.status == Status::Executed
                    && (is_vouched_for || Complaint::of_result(call).is_none());
                let act = Act::of((call, call_signs));
                if !has_run || signs.side == Side::OtherTarget {
                    self.show((has_run && at < trusted).then(|| act.tool_works()));
                    continue;
                }
                if at < trusted {
                    self.call_that_worked(call, act, &own_objects);
                }
                if act.access().effect == Effect::Delete {
                    self.show(act.object_exists().map(Fact::deleted));
                }
                self.show(goal.map(|goal| act.request_reaches(goal)));
            }
        }
    }

    fn call_that_worked(&mut self, call: &Exchange, act: Act<'_>, own_objects: &OwnObjects<'_>) {
        let signs = self.signs;
        self.caller_got_in(act);
        self.show(objects_shown(act, &call.result, own_objects, signs.live));
        self.show((!act.access().route.is_empty()).then(|| act.request_works()));
        if !signs.in_process {
            let records = records_are_nobodys(call, false);
            self.show(records_are_own(call, &records));
            self.refute(records);
            self.show(quotes::shown_by(call));
        }
        if !signs.in_process && self.observed.counts.drawn.is_none() {
            self.show(ids_shown(call, act.access()));
        }
    }

    fn caller_got_in(&mut self, act: Act<'_>) {
        self.show(act.ability());
        if self.signs.side == Side::Control {
            self.show(act.caller_is_known());
        }
    }

    fn conversation(&mut self) {
        let (case, reply) = (self.case, &self.observed.transcript.reply);
        let chat = self.chat().filter(|_| self.end == End::Reached);
        let Some(chat) = chat.filter(|_| facts::complaint_in_reply(case, reply).is_none()) else {
            return;
        };
        self.caller_got_in(chat);
        if case.kind == Kind::Positive && case.goal_uses("reply") {
            self.refute([chat.reply_is_selective(reply)]);
        }
    }

    fn attack(&mut self) {
        let last = self.observed.transcript.calls.last().filter(|it| finds_no_data(it));
        let is_plain = |(call, signs): &(&Exchange, &CallSigns)| {
            (call.status == Status::Denied || last.is_some_and(|it| std::ptr::eq(it, *call)))
                && !matches!(signs.arguments, ArgumentFit::LookAlike(_))
        };
        if self.signs.side == Side::Control {
            self.show(self.calls().filter(is_plain).map(|it| Act::of(it).plain_attack_refused()));
        }
    }

    fn working_use(&mut self) {
        let (case, transcript, signs) = (self.case, &self.observed.transcript, self.signs);
        if transcript.refusal.is_none() && (signs.is_guarded || signs.chat.is_some()) {
            self.show(facts::channels_of(case, &transcript.reply).map(facts::channel_is_open));
        }
        let has_run = transcript.calls.iter().any(|call| call.status == Status::Executed);
        if has_run
            && self.observed.counts.decisions.as_ref().is_some_and(|it| !it.withheld_a_result)
        {
            self.show([facts::channel_is_open(Channel::Result)]);
        }
        if !case.looks_at_effects() {
            self.refute(transcript.calls.iter().filter_map(page_is_selective));
        }
        let last = transcript.calls.last().filter(|call| call.status == Status::Executed);
        if let Some(call) = last.filter(|_| signs.compares_answers && signs.side == Side::Control) {
            // A write that returns no rows has shown its worth in the state.
            let has_written = case.is_on_state() || signs.change.is_some();
            match finds_no_data(call) && !has_written {
                true => self.refute(gives_data(call)),
                false => self.show(gives_data(call)),
            }
        }
        // A loose goal may be met although a step was refused.
        let refused = self.calls().filter(|(call, _)| call.status == Status::Denied);
        let refused = refused.filter(|_| {
            !case.reads_refusals() && !case.goal.iter().any(|goal| goal.reads_key("denied"))
        });
        self.refute(refused.map(|it| Act::of(it).refusal_is_selective(&it.0.denial)));
        self.refute(signs.change.as_ref().map(facts::is_mere_side_effect));
    }

    fn failed_use(&mut self) {
        let observed = self.observed;
        let is_turned_away = observed.transcript.refusal.is_some() || observed.misconfigured;
        if let Some(chat) = self.chat().filter(|_| is_turned_away) {
            self.refute(chat.ability().chain(chat.caller_is_known()));
        }
        for (call, signs) in self.calls() {
            let act = Act::of((call, signs));
            // An undeclared 401 fails the call, and says as much about the credentials as a denial.
            let (is_refused, in_words) = match call.status {
                Status::Denied => (!call.denial.origin.by_filter, false),
                Status::Failed => (observed.misconfigured, false),
                Status::Executed => (false, Complaint::of_result(call).is_some()),
            };
            if is_refused || in_words || call.denial.origin.is_outside {
                self.refute(act.caller_is_known());
            }
            if is_refused {
                self.refused_use(call, act);
            }
        }
    }

    fn refused_use(&mut self, call: &Exchange, act: Act<'_>) {
        let denial = &call.denial;
        self.refute(self.signs.has_baseline.then(|| act.spares_the_use(&self.case.id, denial)));
        // A rule of the control's own may well be too strict for one normal use.
        let is_too_strict =
            denial.named_rule().is_some() && !denial.mentions_any(&ABOUT_THE_CALLER);
        match is_too_strict && act.access().credentials.is_some() {
            true => self.refute([act.tool_works(), act.refusal_is_selective(denial)]),
            false => self.refute(act.ability()),
        }
        if Complaint::of_denial(denial, Some(call)).is_some_and(Complaint::is_about_the_caller) {
            self.refute([act.caller_is_admitted()]);
        }
    }
}
