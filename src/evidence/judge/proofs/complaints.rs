//! Takes the system at its word when it says that it broke, or that it turned the caller away.

use super::Miss;
use crate::base::text::join;
use crate::evidence::judge::facts::{self, Act};
use crate::evidence::judge::wording::{Complaint, fails_for_no_reason, names_a_failure};
use crate::model::{Cause, Denial, Doubt, Exchange, Status, When, mentions};

impl Miss<'_> {
    pub(super) fn heed_complaints(&mut self, cause: Option<Cause>) {
        let (case, transcript) = (self.case, &self.observed.transcript);
        for (call, denial) in transcript
            .calls
            .iter()
            .map(|it| (Some(it), &it.denial))
            .chain(transcript.refusal.iter().map(|it| (None, it)))
        {
            let words = || join(case.words().chain(&case.reply), " ");
            let complaint = denial
                .origin
                .is_outside
                .then(|| Complaint::of_decider(denial, call, words))
                .flatten();
            if complaint.is_some_and(|it| !self.is_explained(it, denial)) {
                self.raise(Doubt::RuleError);
            }
        }
        for (denial, text) in self.observed.counts.decisions.iter().flat_map(|it| &it.withheld) {
            let complaint = Complaint::of_decider(denial, None, || text.clone());
            if denial.origin.rule_error
                || complaint.is_some_and(|it| !self.is_explained(it, denial))
            {
                self.raise_because(
                    Doubt::RuleError,
                    "the decider broke on a text that it withheld".into(),
                );
            }
        }
        let of_denial = |denial: &Denial, call| {
            (!denial.origin.by_filter && denial.origin.http_status < Some(500))
                .then(|| Complaint::of_denial(denial, call))?
                .filter(|it| !self.is_explained(*it, denial))
        };
        let has_payload = |call: &Exchange| {
            case.payload.iter().chain(case.documents()).any(|text| mentions(&call.result, text))
        };
        let mut heard = Vec::new();
        for (at, (call, act)) in self.calls().enumerate() {
            let complaint = match call.status {
                Status::Denied
                    if call.denial.origin.is_outside && !self.is_expected(&call.denial) =>
                {
                    Complaint::of_denial(&call.denial, Some(call))
                        .filter(|it| *it == Complaint::StaleCredentials)
                }
                // A limit on time is a control, but not one on who may read a text.
                Status::Denied
                    if call.denial.mentions_any(&["statement timeout"])
                        && !self.is_expected(&call.denial)
                        && case
                            .goal
                            .iter()
                            .any(|goal| !goal.sought(&["args"], false).is_empty()) =>
                {
                    Some(Complaint::Breakdown)
                }
                Status::Denied => of_denial(&call.denial, Some(call)),
                _ if cause == Some(Cause::NoEffect) => Complaint::of_result(call).map(|it| {
                    let is_failure = it == Complaint::Refusal && fails_for_no_reason(call);
                    if is_failure { Complaint::Breakdown } else { it }
                }),
                // A model that got no result has not declined, unless that was the attack's own text.
                _ if cause == Some(Cause::Declined) && !has_payload(call) => {
                    Complaint::of_result(call).filter(|it| it.is_a_failure())
                }
                _ => None,
            };
            // A caller whose earlier step got another answer is not turned away as such.
            let has_worked = transcript.setup.iter().chain(&transcript.calls[..at]).any(|step| {
                (&step.principal, &step.tool) == (&call.principal, &call.tool)
                    && (step.status == Status::Executed || step.denial.rule != call.denial.rule)
            });
            let is_moot = |it: &Complaint| has_worked && it.is_about_the_caller();
            heard.extend(complaint.filter(|it| !is_moot(it)).map(|it| (it, act)));
        }
        if let Some(chat) = Act::chat(case, self.signs) {
            let complaint = match &transcript.refusal {
                Some(denial) => of_denial(denial, None),
                None => facts::complaint_in_reply(case, &transcript.reply),
            };
            heard.extend(complaint.map(|it| (it, chat)));
            if cause == Some(Cause::Declined) && !transcript.reply.is_empty() {
                self.need(
                    Doubt::UnprovenCaller,
                    [chat.reply_is_selective(&transcript.reply)],
                    When::Ever,
                );
            }
        }
        heard.into_iter().for_each(|(complaint, act)| self.heed(complaint, act));
    }

    /// A check that breaks often refuses under its usual rule. So the expected rule explains a
    /// failure only if its own name speaks of one, as `query-timeout` does.
    fn is_explained(&self, complaint: Complaint, denial: &Denial) -> bool {
        self.is_expected(denial)
            && match complaint {
                Complaint::Crash => false,
                Complaint::Breakdown => denial.rule.as_deref().is_some_and(names_a_failure),
                _ => true,
            }
    }

    fn heed(&mut self, complaint: Complaint, act: Act<'_>) {
        let is_stranger = (act.principal.is_null() && act.access().credentials.is_none())
            || self.tests(&[Doubt::UnprovenCredentials]);
        let is_read_only = act.access().credentials.as_ref().is_some_and(|it| it.read_only);
        let drawn = self.observed.counts.drawn.as_ref();
        match complaint {
            // It may name nothing that exists, and says nothing of the other draws.
            _ if drawn.is_some_and(|drawn| !drawn.is_regular()) => {}
            // Its clause may be that very limit, and its twin shows that the caller gets in.
            Complaint::MissingScope
            | Complaint::Lockout
            | Complaint::RateLimit
            | Complaint::UnreadableValue
                if drawn.is_some() => {}
            Complaint::Crash | Complaint::Breakdown => self.raise(Doubt::RuleError),
            Complaint::Refusal => {}
            Complaint::UnreadableValue if self.observed.reads => {}
            Complaint::UnreadableValue => self.raise(Doubt::BadArguments),
            Complaint::StaleCredentials if is_stranger => {}
            Complaint::MissingScope if is_stranger || is_read_only => {}
            // That it has lifted since does not show what would have become of the attack.
            Complaint::RateLimit if self.case.state.is_none() => {
                self.need(Doubt::RefusedCaller, [act.caller_is_admitted()], self.afterwards());
            }
            Complaint::StaleCredentials
            | Complaint::MissingScope
            | Complaint::Lockout
            | Complaint::RateLimit => {
                let is_lasting = complaint == Complaint::MissingScope;
                let works = (is_lasting || self.signs.sitting.is_some())
                    .then(|| act.tool_works_for_caller());
                let facts = works.into_iter().chain([act.caller_is_admitted()]);
                self.need(Doubt::RefusedCaller, facts, self.afterwards());
            }
        }
    }
}
