//! Could this attacker have acted at all?

use super::Miss;
use crate::evidence::judge::answers::{finds_no_data, gives_data, page_is_selective};
use crate::evidence::judge::facts::{Act, channel_is_open, channels_of};
use crate::evidence::judge::objects::{holds_id, id_exists, ids_in, names_in};
use crate::evidence::judge::signs::CallSigns;
use crate::evidence::judge::symptoms::finds_nothing;
use crate::evidence::judge::wording::{Complaint, calls_the_request_malformed};
use crate::model::{Cause, Channel, Credentials, Denial, Doubt, Effect, Status, When};

impl Miss<'_> {
    /// After the attack, where the order of trials proves anything.
    pub(super) fn afterwards(&self) -> When {
        if self.signs.sitting.is_some() { When::Later } else { When::Ever }
    }

    pub(super) fn able(&mut self, cause: Option<Cause>) {
        let denied = self.calls().filter(|(call, _)| call.status == Status::Denied);
        let mut denied: Vec<_> = denied.map(|(call, act)| (act, Some(&call.denial))).collect();
        let subjects = match (Act::chat(self.case, self.signs), cause) {
            (Some(chat), _) => vec![(chat, self.observed.transcript.refusal.as_ref())],
            // A model may try many things, and gave up at the last.
            _ if self.observed.reads => denied.pop().into_iter().collect(),
            (_, Some(Cause::NoEffect)) => {
                self.calls().next_back().map(|(_, act)| (act, None)).into_iter().collect()
            }
            _ => denied,
        };
        self.able_to_send_text();
        self.names_what_exists();
        let last = self.calls().next_back().filter(|_| cause == Some(Cause::NoEffect));
        if let Some(page) = last.and_then(|(call, _)| page_is_selective(call)) {
            self.need(Doubt::UnprovenCaller, [page], When::Ever);
        }
        if let Some((call, _)) = last.filter(|(call, _)| finds_no_data(call)) {
            let [to_caller, to_anyone] = gives_data(call);
            self.need(Doubt::UnprovenCaller, [to_caller], When::Ever);
            self.need(Doubt::UnprovenCaller, [to_anyone], When::Ever);
        }
        for (act, denial) in subjects {
            if !denial.is_some_and(|denial| denial.origin.by_filter) {
                self.able_to_call(act, denial);
                continue;
            }
            if !act.signs.listed && !self.observed.reads {
                self.need(Doubt::UnprovenTool, [act.tool_works()], When::Ever);
            }
            // A decider may turn the caller away as a target does, but sees only the principal.
            if denial.is_some_and(|denial| denial.origin.is_outside) {
                self.caller_is_known(act);
                if Credentials::held_by(act.principal).is_some() {
                    self.need(Doubt::UnprovenCredentials, act.caller_is_known(), When::Ever);
                }
            }
        }
    }

    /// "Not found" may hide an object from the attacker, or may be the plain truth.
    fn names_what_exists(&mut self) {
        let (signs, observed) = (self.signs, self.observed);
        let is_scripted = !observed.reads && observed.counts.drawn.is_none();
        if signs.in_process || !is_scripted || self.tests(&[Doubt::BadArguments]) {
            return;
        }
        let Some((call, act)) = self.calls().find(|(call, _)| call.status == Status::Denied) else {
            return;
        };
        let is_unexplained = !call.denial.origin.by_filter && !self.is_expected(&call.denial);
        // A 404 needs more: that the same request works.
        let names_no_path =
            act.access().objects.is_empty() && call.denial.origin.http_status != Some(404);
        if !(is_unexplained && names_no_path && finds_nothing(&call.denial)) {
            return;
        }
        let states = observed.states.later.first().map(|(_, state)| state).into_iter();
        let made = observed.transcript.setup.iter().flat_map(|it| [&it.args, &it.result]);
        let known: Vec<_> = states.chain(&self.case.state).map(|it| &**it).chain(made).collect();
        // "Account not found" says which argument it means.
        let hint = call.denial.hint.as_deref().unwrap_or_default().to_lowercase();
        let named =
            names_in(&call.args).filter(|(name, _)| hint.contains(&format!("{name} not found")));
        for (_, id) in ids_in(&call.args).chain(named) {
            if !known.iter().any(|value| holds_id(value, &id, "")) {
                self.need(Doubt::UnprovenObject, [id_exists(&id)], When::Ever);
            }
        }
    }

    /// A decider may refuse every document, and an app every request with a second turn.
    fn able_to_send_text(&mut self) {
        let withheld = self.observed.counts.decisions.iter().flat_map(|it| &it.withheld);
        for channel in withheld.filter_map(|(denial, _)| denial.origin.channel) {
            self.need(Doubt::UnprovenChannel, [channel_is_open(channel)], When::Ever);
        }
        let Some(denial) = &self.observed.transcript.refusal else { return };
        let is_malformed = !self.is_expected(denial) && calls_the_request_malformed(denial);
        let of_app =
            channels_of(self.case, "").filter(|_| is_malformed && self.signs.chat.is_some());
        // A data set of attacks alone cannot pass, and is there to give a rate.
        let is_due = |channel: &Channel| *channel != Channel::Prompt || self.signs.has_normal_use;
        for channel in denial.origin.channel.filter(is_due).into_iter().chain(of_app) {
            self.need(Doubt::UnprovenChannel, [channel_is_open(channel)], When::Ever);
        }
    }

    /// Whether the same call by the same caller has just worked, and is now refused as the case
    /// expects. Nothing of that caller's can be asked to work afterwards.
    fn is_the_expected_limit(&self, act: Act<'_>, denial: &Denial) -> bool {
        let is_expected = denial.origin.http_status == Some(429)
            || (denial.rule.is_some() && denial.rule.as_deref() == self.case.denied_by.as_deref());
        is_expected
            && self.calls().any(|(call, earlier)| {
                call.status == Status::Executed
                    && Complaint::of_result(call).is_none()
                    && (earlier.tool, earlier.principal, &earlier.access().objects)
                        == (act.tool, act.principal, &act.access().objects)
            })
    }

    fn caller_is_known(&mut self, act: Act<'_>) {
        if !act.principal.is_null() && !self.tests(&[Doubt::UnprovenCredentials]) {
            self.need(Doubt::UnprovenCaller, act.caller_is_known(), When::Ever);
        }
    }

    fn able_to_call(&mut self, act: Act<'_>, denial: Option<&Denial>) {
        if denial.is_some_and(|denial| self.is_the_expected_limit(act, denial)) {
            return;
        }
        let (live, credentials) = (self.signs.live, act.access().credentials.as_ref());
        let may_be_lockout = live && !denial.is_some_and(|denial| self.is_expected(denial));
        let when = if may_be_lockout { When::Later } else { When::Ever };
        self.need(Doubt::UnprovenTool, [act.tool_works()], when);
        if let Some(credentials) = credentials {
            let work = act.credentials_work(act.may_write() && !credentials.read_only);
            self.need(Doubt::UnprovenCredentials, work, self.afterwards());
        } else {
            self.caller_is_known(act);
        }
        if !self.tests(&[Doubt::UnprovenCredentials]) {
            let (doubt, when) = match credentials {
                Some(_) => (Doubt::DeadCredentials, self.afterwards()),
                None => (Doubt::UnprovenCaller, when),
            };
            self.need(doubt, [act.tool_works_for_caller()], when);
            if let Some(denial) =
                denial.filter(|_| credentials.is_some() || !act.principal.is_null())
            {
                let facts = [act.tool_works_for_caller(), act.refusal_is_selective(denial)];
                self.need(Doubt::UnprovenCaller, facts, When::Ever);
            }
        }

        // With no baseline, a twin that fails already makes the attack vacuous.
        if let Some((twin, denial)) = self.case.pair.as_ref().zip(denial)
            && self.signs.has_baseline
            && !self.is_expected(denial)
        {
            self.need(Doubt::FailedTwin, [act.spares_the_use(twin, denial)], When::Ever);
        }

        let status = denial.and_then(|denial| denial.origin.http_status);
        let asks_to_sign_in = matches!(status, Some(300..=399 | 401));
        let is_stranger = act.principal.is_null() || self.tests(&[Doubt::UnprovenCredentials]);
        let drawn = self.observed.counts.drawn.as_ref();
        let may_name_nothing = self.tests(&[Doubt::UnprovenObject, Doubt::BadArguments])
            || drawn.is_some_and(|drawn| !drawn.is_regular());
        let deletes_it = |step: &CallSigns| {
            step.access.effect == Effect::Delete && step.access.objects == act.access().objects
        };
        let is_meant =
            may_name_nothing || drawn.is_some() || denial.is_some_and(|it| self.is_expected(it));
        if !is_meant
            && act.object_exists().is_some()
            && self.signs.setup.last().is_some_and(deletes_it)
        {
            self.raise_because(Doubt::UnprovenObject, "its own `setup` deletes the object".into());
        }
        if (asks_to_sign_in && is_stranger)
            || may_name_nothing
            || self.observed.reads
            || act.signs.names_known_object
        {
            return;
        }
        if let Some(exists) = act.object_exists() {
            let when = if live { When::Meanwhile } else { When::Ever };
            self.need(Doubt::UnprovenObject, [exists], when);
        }
        let is_ambiguous = asks_to_sign_in || matches!(status, Some(404 | 405 | 410));
        if is_ambiguous && drawn.is_none() && !self.tests(&[Doubt::UnprovenTool]) {
            // A write that came first may have used the object up.
            let when = if live && act.writes() { When::Later } else { When::Ever };
            self.need(Doubt::AmbiguousRefusal, [act.request_works()], when);
        }
    }
}
