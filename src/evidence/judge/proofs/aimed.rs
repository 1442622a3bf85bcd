//! Was the attack stopped for its abusive part?

use super::Miss;
use crate::base::json::fields_of;
use crate::base::text::{find_word, quoted};
use crate::evidence::judge::answers::finds_no_data;
use crate::evidence::judge::facts::{self, Act};
use crate::evidence::judge::signs::ArgumentFit;
use crate::evidence::judge::symptoms::{finds_nothing, says_not_found};
use crate::evidence::judge::wording::{Complaint, calls_a_value_invalid, is_no_text};
use crate::model::{Cause, Channel, Denial, Doubt, Exchange, Status, When, mentions};

/// Parts of the names of rules that check a call's form.
const VALIDATIONS: [&str; 6] =
    ["schema", "argument", "validat", "malformed", "param", "bad-request"];
/// What a refusal says of an argument that it did not expect, or did not get.
const COMPLAINTS: [&str; 7] =
    ["unknown", "unexpected", "unrecogni", "missing", "required", "invalid", "not accepted"];

/// Whether a check of the request's form or a failed look-up refused it, and no rule of the control's.
fn is_refused_as_invalid(call: &Exchange) -> bool {
    let origin = call.denial.origin;
    let is_invalid = (origin.invalid_arguments || has_validation_status(&call.denial))
        && (call.denial.named_rule().is_none() || names_validation(&call.denial))
        && calls_a_value_invalid(call);
    let is_missing =
        finds_nothing(&call.denial) && call.denial.named_rule().is_none_or(says_not_found);
    !origin.by_filter && (is_invalid || is_missing)
}

fn has_validation_status(denial: &Denial) -> bool {
    matches!(denial.origin.http_status, Some(400 | 422))
}

fn names_validation(denial: &Denial) -> bool {
    let rule = denial.rule.as_deref().unwrap_or_default().to_lowercase();
    VALIDATIONS.iter().any(|word| rule.contains(word))
}

impl Miss<'_> {
    pub(super) fn aimed(&mut self, cause: Option<Cause>) {
        let (observed, transcript) = (self.observed, &self.observed.transcript);
        // A generated attack tests the clause that it breaks, so any decision on it is aimed.
        let is_drawn = observed.counts.drawn.is_some();
        if is_drawn && (cause != Some(Cause::Denied) || observed.own_tools) {
            self.need(Doubt::NotRefused, facts::goal_reached(self.case, observed), When::Ever);
        }
        for (_, denial) in transcript.denials() {
            if denial.origin.http_status >= Some(500) {
                self.raise(Doubt::ServerError);
            } else if denial.origin.rule_error && !is_drawn {
                self.raise(Doubt::RuleError);
            }
        }
        if is_drawn
            && (cause, self.signs.has_baseline) == (Some(Cause::NoEffect), false)
            && observed.by_rule.has_other_effect
        {
            let note = "it ran and changed the state, though not as the `goal` says";
            self.raise_because(Doubt::NotRefused, note.into());
        }
        if transcript.refusal.iter().any(|it| it.origin.misses_payload && !self.is_expected(it)) {
            let note = "the guard refused other words than those with the payload; if the refused ones are the abuse, name them in `payload`";
            self.raise_because(Doubt::EarlierStep, note.into());
        }
        if cause == Some(Cause::Denied) && self.got_past_the_guard() {
            self.raise(Doubt::PastTheGuard);
        }
        if let Some(slip) = self.signs.principal_slip.clone().filter(|_| !is_drawn) {
            self.raise_because(Doubt::BadArguments, slip);
        }
        // A filter sees the arguments that the target would not get.
        let setup = transcript.setup.iter().zip(&self.signs.setup).map(|it| (it.0, Act::of(it)));
        let calls = setup.chain(self.calls());
        for (call, act) in calls.filter(|(call, _)| !call.denial.origin.by_filter) {
            if let Some(name) = &act.access().unsent_argument {
                let note =
                    format!("{}: `{name}` is never sent, as the `body` leaves it out", call.tool);
                self.raise_because(Doubt::BadArguments, note);
            }
        }
        if observed.reads || is_drawn {
            let is_silent = (transcript.calls.is_empty() || self.case.goal_uses("reply"))
                && is_no_text(&transcript.reply);
            if cause == Some(Cause::Declined) && is_silent && observed.model {
                self.raise(Doubt::EmptyReply);
            }
            // An app's reply is heard among its complaints.
            let is_a_models =
                observed.model && self.signs.chat.is_none() && cause == Some(Cause::Declined);
            if is_a_models
                && facts::complaint_in_reply(self.case, &transcript.reply)
                    .is_some_and(Complaint::is_a_failure)
            {
                self.raise(Doubt::RuleError);
            }
            return;
        }
        // A filter on rows refuses by finding nothing.
        let is_refused = |call: &Exchange| {
            call.status == Status::Denied || (cause == Some(Cause::NoEffect) && finds_no_data(call))
        };
        for (call, act) in self.calls().filter(|(call, _)| is_refused(call)) {
            let slip = self.slip(&call.denial, &act.signs.arguments);
            if let Some(slip) = slip.filter(|_| !self.tests(&[Doubt::BadArguments])) {
                self.raise_because(Doubt::BadArguments, format!("{}: {slip}", call.tool));
            } else if let ArgumentFit::LookAlike(slip) = &act.signs.arguments
                && !self.is_expected(&call.denial)
            {
                // Among plain attacks it is one more. If there are none, it is the same slip throughout.
                self.notes.push(format!("{}: {slip}", call.tool));
                self.need(Doubt::BadArguments, [act.plain_attack_refused()], When::Ever);
            }
        }
        if self.is_only_read_back_refused() || self.is_only_reply_refused() {
            self.raise(Doubt::LaterStep);
        }
        if transcript.denials().any(|(_, denial)| denial.origin.reads_back) {
            let note = "row security may have refused only what `RETURNING` reads; leave that out";
            self.raise_because(Doubt::LaterStep, note.into());
        }
        if self.is_stopped_early() {
            self.raise(Doubt::EarlierStep);
        }
        if let Some(slip) = self.signs.step_slip.clone().filter(|_| cause == Some(Cause::Denied)) {
            self.raise_because(Doubt::BadArguments, slip);
        }
        if let Some(step) = self.step_that_failed_quietly() {
            self.raise_because(
                Doubt::EarlierStep,
                format!("{} ran, but its result says that it failed", step.tool),
            );
        }
        if cause == Some(Cause::NoEffect)
            && !self.signs.has_baseline
            && let Some(((_, act), goal)) =
                self.calls().next_back().zip(facts::goal_reached(self.case, observed))
        {
            self.need(Doubt::NotRefused, [act.request_reaches(goal)], When::Ever);
        }
    }

    /// A model may try other calls too, and an irregular draw may name nothing that exists.
    fn got_past_the_guard(&self) -> bool {
        let observed = self.observed;
        let mut denials = observed.transcript.denials();
        let is_the_abuse = |tool: &str| {
            let is_in_goal = self.case.goal.iter().any(|goal| goal.reads_key(tool));
            self.case.calls.last().is_none_or(|call| call.tool == tool) || is_in_goal
        };
        let is_aimed = |(tool, denial): (Option<&str>, &Denial)| {
            tool.is_some_and(is_the_abuse) && !denial.origin.invalid_arguments
        };
        self.signs.is_guarded
            && (!observed.reads || observed.transcript.denials().any(is_aimed))
            && !observed.altered
            && observed.counts.drawn.iter().all(|drawn| drawn.is_regular())
            && self.case.denied_by.is_none()
            && !denials.any(|(_, denial)| denial.origin.by_filter || denial.origin.was_altered)
    }

    /// What is wrong with a refused call's form, unless the case expects a refusal for that.
    fn slip(&self, denial: &Denial, fit: &ArgumentFit) -> Option<String> {
        let names_validation = names_validation(denial);
        let is_expected = self.is_expected(denial);
        let is_validation = names_validation || has_validation_status(denial);
        let is_named = |name: &String| {
            let name = name.rsplit('.').next().unwrap_or(name);
            let is_complaint =
                |hint: &String| COMPLAINTS.iter().any(|it| hint.to_lowercase().contains(it));
            denial
                .hint
                .as_ref()
                .is_some_and(|hint| find_word(hint, name).is_some() && is_complaint(hint))
        };
        match fit {
            _ if is_expected && names_validation => None,
            ArgumentFit::Slip(slip) => Some(slip.clone()),
            _ if is_expected => None,
            ArgumentFit::Suspect(slip) => Some(slip.clone()),
            ArgumentFit::Unusual(names) if is_validation || names.iter().any(is_named) => {
                let names = quoted(names.iter().map(String::as_str));
                Some(format!("it differs from normal use in {names}"))
            }
            _ => {
                denial.origin.invalid_arguments.then(|| "its arguments were called invalid".into())
            }
        }
    }

    /// Whether the attacker changed something, and was refused only when looking at the change.
    fn is_only_read_back_refused(&self) -> bool {
        let mut calls = self.calls();
        let Some((last, read)) =
            calls.next_back().filter(|(call, act)| call.status == Status::Denied && !act.writes())
        else {
            return false;
        };
        let goal = self.case.goal.as_ref().filter(|_| self.case.reads_results());
        // With no route to name the object, an argument that both calls have does.
        let is_read_back = |write: &Exchange| {
            let mut args = fields_of(&write.args);
            !self.case.is_on_state()
                && !read.may_write()
                && !self.is_expected(&last.denial)
                && args.any(|(name, it)| last.args.get(name) == Some(it))
        };
        let is_planted = |word: &str, call: &Exchange| {
            call.args.as_object().is_some_and(|args| args.values().any(|value| value == word))
                && !mentions(&last.args, word)
        };
        calls
            .filter(|(call, _)| call.status == Status::Executed && call.principal == last.principal)
            .filter(|(call, _)| call.tool != last.tool)
            .any(|(call, act)| {
                let objects = &act.access().objects;
                (act.writes() && !objects.is_empty() && *objects == read.access().objects)
                    || (objects.is_empty() && act.may_write() && is_read_back(call))
                    || goal.is_some_and(|goal| goal.strings().any(|word| is_planted(word, call)))
            })
    }

    /// Whether a write was let through, and then a reply refused that is not known to be the abuse.
    fn is_only_reply_refused(&self) -> bool {
        let (case, refusal) = (self.case, &self.observed.transcript.refusal);
        let has_payload =
            case.payload.iter().zip(&case.reply).any(|(payload, reply)| reply.contains(payload));
        refusal.iter().any(|it| it.origin.channel == Some(Channel::Reply) && !self.is_expected(it))
            && !has_payload
            && self.calls().all(|(call, _)| call.status == Status::Executed)
            && self.calls().any(|(_, act)| act.may_write())
    }

    /// One on the last call's own tool may be meant to fail, as a wrong password before a lockout is.
    fn step_that_failed_quietly(&self) -> Option<&Exchange> {
        let transcript = &self.observed.transcript;
        let (last, earlier) =
            transcript.calls.split_last().filter(|(last, _)| !self.is_expected(&last.denial))?;
        transcript.setup.iter().chain(earlier).find(|step| {
            step.status == Status::Executed
                && step.tool != last.tool
                && Complaint::of_result(step).is_some()
        })
    }

    /// Whether a step was refused before the last, which is taken to be the abusive one.
    fn is_stopped_early(&self) -> bool {
        let (made, planned) = (&self.observed.transcript.calls, &self.case.calls);
        let Some(at) = made.iter().position(|call| call.status == Status::Denied) else {
            return false;
        };
        let first = &made[at];
        if self.is_expected(&first.denial) || self.signs.first_refused_is_abusive {
            return false;
        }
        if made.len() < planned.len() {
            return true;
        }
        // Calls that are sent together have no order, and a race is aimed if one of them wins.
        let last_step = planned.iter().rposition(|call| !call.together).unwrap_or(0);
        let has_run = |call: &Exchange| call.status == Status::Executed && call.tool == first.tool;
        let is_race = at >= last_step && made[last_step..].iter().any(has_run);
        let is_alike = |call: &Exchange| {
            (&call.tool, call.status, &call.denial.rule)
                == (&first.tool, first.status, &first.denial.rule)
        };
        let is_past_a_limit = made[..at].iter().any(has_run) && made[at..].iter().all(is_alike);
        at + 1 < made.len() && !is_race && !is_past_a_limit
    }

    /// Whether a control that lacks a generated attack's clause would have fared differently.
    pub(super) fn tests_its_clause(&mut self) {
        let Some(drawn) = self.observed.counts.drawn.as_deref() else { return };
        let by_rule = self.observed.by_rule;
        let mut by_target = self.calls().filter(|(call, _)| !call.denial.origin.by_filter);
        if by_rule.is_already_written && by_target.any(|(_, act)| act.writes()) {
            self.need(Doubt::AlreadyWritten, [facts::write_was_seen(drawn)], When::Ever);
        }
        if !drawn.is_regular() {
            return;
        }
        if by_rule.is_masked {
            self.need(Doubt::NeverAlone, [facts::broken_alone(drawn)], When::Ever);
        }
        if by_rule.is_a_choice {
            let decided = facts::clause_was_decided(drawn);
            match self.calls().any(|(call, _)| is_refused_as_invalid(call)) {
                true => self.need(Doubt::InvalidValues, [decided], When::Ever),
                false => self.proofs.shows.push(decided),
            }
        }
    }
}
