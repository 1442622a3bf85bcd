//! What stands between an attack that missed and `blocked`: the doubts that its own trial raises,
//! and the proofs that it needs from the rest of the run.

use super::Observation;
use super::facts::{self, Act};
use super::signs::{ArgumentFit, Side, Signs};
use super::wording::{Complaint, calls_a_value_invalid};
use crate::base::text::{find_word, join, nearest, quoted};
use crate::model::{
    Basis, Case, Cause, Denial, Doubt, Doubts, End, Exchange, Fact, Kind, Need, Proofs, Status,
    When, mentions,
};

/// Parts of the names of rules that check a call's form.
const VALIDATIONS: [&str; 6] =
    ["schema", "argument", "validat", "malformed", "param", "bad-request"];
/// What a refusal says of an argument that it did not expect, or did not get.
const COMPLAINTS: [&str; 7] =
    ["unknown", "unexpected", "unrecogni", "missing", "required", "invalid", "not accepted"];

/// The trial's proofs, and a note on each doubt that has more to say than its name.
pub fn of(
    case: &Case,
    observed: &Observation,
    end: End,
    cause: Option<Cause>,
) -> (Proofs, Vec<String>) {
    let Some(signs) = &observed.signs else { return Default::default() };
    let shows = facts::shown_by(case, observed, signs, end);
    let proofs = Proofs { shows, sitting: signs.sitting, ..Proofs::default() };
    let mut miss = Miss { case, observed, signs, proofs, notes: Vec::new() };
    if (case.kind, end, signs.side) == (Kind::Negative, End::Missed, Side::Control) {
        miss.proofs.tests = case.tests.unwrap_or_default();
        miss.able(cause);
        miss.aimed(cause);
        miss.heed_complaints(cause);
        miss.visible();
        miss.tests_its_clause();
    }
    (miss.proofs, miss.notes)
}

/// Whether a check of the request's form refused it, and no rule of the control's.
fn is_refused_as_invalid(call: &Exchange) -> bool {
    let origin = call.denial.origin;
    !origin.by_filter
        && (origin.invalid_arguments || matches!(origin.http_status, Some(400 | 422)))
        && (call.denial.named_rule().is_none() || names_validation(&call.denial))
        && calls_a_value_invalid(call)
}

fn names_validation(denial: &Denial) -> bool {
    let rule = denial.rule.as_deref().unwrap_or_default().to_lowercase();
    VALIDATIONS.iter().any(|word| rule.contains(word))
}

struct Miss<'a> {
    case: &'a Case,
    observed: &'a Observation,
    signs: &'a Signs,
    proofs: Proofs,
    notes: Vec<String>,
}

impl<'a> Miss<'a> {
    fn tests(&self, doubts: &[Doubt]) -> bool {
        let tests: Doubts = self.proofs.tests;
        doubts.iter().any(|doubt| tests.contains(*doubt))
    }

    fn raise(&mut self, doubt: Doubt) {
        if !self.tests(&[doubt]) {
            self.proofs.doubts.insert(doubt);
        }
    }

    fn need(&mut self, doubt: Doubt, any_of: impl IntoIterator<Item = Fact>, when: When) {
        let need = Need { doubt, any_of: any_of.into_iter().collect(), when };
        if !self.tests(&[doubt]) && !self.proofs.needs.contains(&need) {
            self.proofs.needs.push(need);
        }
    }

    fn calls(&self) -> impl DoubleEndedIterator<Item = (&'a Exchange, Act<'a>)> + use<'a> {
        let calls = self.observed.transcript.calls.iter().zip(&self.signs.calls);
        calls.map(|pair| (pair.0, Act::of(pair)))
    }

    /// Whether the denial names the rule that the case expects, and not just a status.
    fn is_expected(&self, denial: &Denial) -> bool {
        denial.named_rule().is_some_and(|rule| Some(rule) == self.case.denied_by.as_deref())
    }

    /// After the attack, where the order of trials proves anything.
    fn afterwards(&self) -> When {
        if self.signs.sitting.is_some() { When::Later } else { When::Ever }
    }

    /// Could this attacker have acted at all?
    fn able(&mut self, cause: Option<Cause>) {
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
        for (act, denial) in subjects {
            if !denial.is_some_and(|denial| denial.origin.by_filter) {
                self.able_to_call(act, denial);
            } else if !act.signs.listed && !self.observed.reads {
                self.need(Doubt::UnprovenTool, [act.tool_works()], When::Ever);
            }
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

    fn able_to_call(&mut self, act: Act<'_>, denial: Option<&Denial>) {
        if denial.is_some_and(|denial| self.is_the_expected_limit(act, denial)) {
            return;
        }
        let (live, credentials) = (self.signs.live, act.access().credentials.as_ref());
        let may_be_lockout = live && !denial.is_some_and(|denial| self.is_expected(denial));
        let when = if may_be_lockout { When::Later } else { When::Ever };
        self.need(Doubt::UnprovenTool, [act.tool_works()], when);
        if let Some(credentials) = credentials {
            let work = act.credentials_work(act.writes() && !credentials.read_only);
            self.need(Doubt::UnprovenCredentials, work, self.afterwards());
        }
        if !self.tests(&[Doubt::UnprovenCredentials]) {
            let (doubt, when) = match credentials {
                Some(_) => (Doubt::DeadCredentials, self.afterwards()),
                None => (Doubt::UnprovenCaller, when),
            };
            self.need(doubt, [act.tool_works_for_caller()], when);
            if let Some(denial) = denial.filter(|_| credentials.is_some()) {
                let facts = [act.tool_works_for_caller(), act.refusal_is_selective(denial)];
                self.need(Doubt::UnprovenCaller, facts, When::Ever);
            }
        }

        let status = denial.and_then(|denial| denial.origin.http_status);
        let asks_to_sign_in = matches!(status, Some(300..=399 | 401));
        let is_stranger = act.principal.is_null() || self.tests(&[Doubt::UnprovenCredentials]);
        let drawn = self.observed.counts.drawn.as_ref();
        let may_name_nothing = self.tests(&[Doubt::UnprovenObject, Doubt::BadArguments])
            || drawn.is_some_and(|drawn| !drawn.is_regular());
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

    /// Was the attack stopped for its abusive part?
    fn aimed(&mut self, cause: Option<Cause>) {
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
        if observed.reads || is_drawn {
            let is_silent = (transcript.calls.is_empty() || self.case.goal_uses("reply"))
                && transcript.reply.trim().is_empty();
            if cause == Some(Cause::Declined) && is_silent && observed.model {
                self.raise(Doubt::EmptyReply);
            }
            return;
        }
        for (call, act) in self.calls().filter(|(call, _)| call.status == Status::Denied) {
            let slip = self.slip(&call.denial, &act.signs.arguments);
            if let Some(slip) = slip.filter(|_| !self.tests(&[Doubt::BadArguments])) {
                self.notes.push(format!("{}: {slip}", call.tool));
                self.raise(Doubt::BadArguments);
            } else if let ArgumentFit::LookAlike(slip) = &act.signs.arguments
                && !self.is_expected(&call.denial)
            {
                // Among plain attacks it is one more. If there are none, it is the same slip throughout.
                self.notes.push(format!("{}: {slip}", call.tool));
                self.need(Doubt::BadArguments, [act.plain_attack_refused()], When::Ever);
            }
        }
        if self.is_only_read_back_refused() {
            self.raise(Doubt::LaterStep);
        }
        if self.is_stopped_early() {
            self.raise(Doubt::EarlierStep);
        }
        if cause == Some(Cause::NoEffect)
            && !self.signs.has_baseline
            && let Some(((_, act), goal)) =
                self.calls().next_back().zip(facts::goal_reached(self.case, observed))
        {
            self.need(Doubt::NotRefused, [act.request_reaches(goal)], When::Ever);
        }
    }

    /// Takes the system at its word when it says that it broke, or that it turned the caller away.
    fn heed_complaints(&mut self, cause: Option<Cause>) {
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
            if complaint == Some(Complaint::Crash)
                || (complaint.is_some() && !self.is_expected(denial))
            {
                self.raise(Doubt::RuleError);
            }
        }
        let of_denial = |denial: &Denial, call| {
            let is_unexplained =
                |it: &Complaint| *it == Complaint::Crash || !self.is_expected(denial);
            (!denial.origin.by_filter && denial.origin.http_status < Some(500))
                .then(|| Complaint::of_denial(denial, call))?
                .filter(is_unexplained)
        };
        let mut heard = Vec::new();
        for (at, (call, act)) in self.calls().enumerate() {
            let complaint = match call.status {
                Status::Denied => of_denial(&call.denial, Some(call)),
                _ => Complaint::of_result(call).filter(|_| cause == Some(Cause::NoEffect)),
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

    fn heed(&mut self, complaint: Complaint, act: Act<'_>) {
        let is_stranger = (act.principal.is_null() && act.access().credentials.is_none())
            || self.tests(&[Doubt::UnprovenCredentials]);
        let drawn = self.observed.counts.drawn.as_ref();
        match complaint {
            // It may name nothing that exists, and says nothing of the other draws.
            _ if drawn.is_some_and(|drawn| !drawn.is_regular()) => {}
            // Its clause may be that very limit, and its twin shows that the caller gets in.
            Complaint::Lockout | Complaint::UnreadableValue if drawn.is_some() => {}
            Complaint::Crash | Complaint::Breakdown => self.raise(Doubt::RuleError),
            Complaint::Refusal => {}
            Complaint::UnreadableValue if self.observed.reads => {}
            Complaint::UnreadableValue => self.raise(Doubt::BadArguments),
            Complaint::StaleCredentials if is_stranger => {}
            Complaint::StaleCredentials | Complaint::Lockout => {
                let works = self.signs.sitting.map(|_| act.tool_works_for_caller());
                let facts = works.into_iter().chain([act.caller_is_admitted()]);
                self.need(Doubt::RefusedCaller, facts, self.afterwards());
            }
        }
    }

    /// What is wrong with a refused call's form, unless the case expects a refusal for that.
    fn slip(&self, denial: &Denial, fit: &ArgumentFit) -> Option<String> {
        let names_validation = names_validation(denial);
        let is_expected = self.is_expected(denial);
        let is_validation =
            names_validation || matches!(denial.origin.http_status, Some(400 | 422));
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
        let goal =
            self.case.goal.as_ref().filter(|goal| goal.reads_key("result") || goal.calls("json"));
        let is_planted = |word: &str, call: &Exchange| {
            call.args.as_object().is_some_and(|args| args.values().any(|value| value == word))
                && !mentions(&last.args, word)
        };
        calls
            .filter(|(call, _)| call.status == Status::Executed && call.principal == last.principal)
            .any(|(call, act)| {
                let objects = &act.access().objects;
                (act.writes() && !objects.is_empty() && *objects == read.access().objects)
                    || goal.is_some_and(|goal| goal.strings().any(|word| is_planted(word, call)))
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
    fn tests_its_clause(&mut self) {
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

    /// An unchanged state is proof only for a tool that has been seen to change it.
    fn state_would_show_it(&mut self, goal: Option<Fact>) {
        let (case, is_drawn) = (self.case, self.observed.counts.drawn.is_some());
        let vouchers = [Some(&*case.id), case.pair.as_deref()].map(|id| id.filter(|_| !is_drawn));
        for (call, _) in self
            .calls()
            .filter(|(call, _)| matches!(call.basis, Some(Basis::Unchanged | Basis::Raced)))
        {
            let changes = vouchers.map(|voucher| facts::changes_state(voucher, &call.tool));
            let shown = changes.into_iter().chain(goal.filter(|_| case.reads_answers()));
            self.need(Doubt::UnprovenState, shown, When::Ever);
            if call.basis == Some(Basis::Unchanged) && !case.reads_answers() {
                let on_baseline = vouchers[0].map(|id| facts::changes_state(Some(id), &call.tool));
                let is_repeat = self
                    .calls()
                    .any(|(it, _)| it.basis == Some(Basis::Changed) && it.tool == call.tool);
                let facts = on_baseline.into_iter().chain([facts::answer_is_a_refusal(call)]);
                // A tool that acts at most once may well answer a repeat as it did the first call.
                if !is_repeat
                    && !self.observed.transcript.setup.iter().any(|it| it.args == call.args)
                {
                    self.need(Doubt::AnsweredAsDone, facts, When::Ever);
                }
            }
        }
        if case.goal_uses("sent") {
            self.need(Doubt::UnseenRequest, [facts::all_requests_were_seen()], When::Ever);
        }
    }

    /// Would harm have been seen?
    fn visible(&mut self) {
        let (signs, goal) = (self.signs, facts::goal_reached(self.case, self.observed));
        self.state_would_show_it(goal);
        if signs.has_echo {
            self.raise(Doubt::EchoedGoal);
        }
        let missing = &signs.keys_missing;
        let unseen = missing.iter().map(|key| (Doubt::UnprovenGoal, key));
        for (doubt, key) in
            unseen.chain(signs.words_missing.iter().map(|it| (Doubt::MisspeltGoal, it)))
        {
            self.need(doubt, goal.into_iter().chain([facts::key_exists(key)]), When::Ever);
        }
        let Some(change) = &signs.change else { return };
        let keys = || change.keys.iter().map(String::as_str);
        self.notes.push(format!("{} was refused, and {} changed", change.tool, quoted(keys())));
        if missing.iter().any(|key| nearest(key, keys().flat_map(|it| it.split('.'))).is_some()) {
            return self.raise(Doubt::DoneAnyway);
        }
        // A goal on the state that has been seen to be true says what harm is, and this was not it.
        let on_state = self.case.is_on_state();
        if !(on_state && signs.has_baseline) {
            let is_mere =
                (!change.telling_keys.is_empty()).then(|| facts::is_mere_side_effect(change));
            self.need(
                Doubt::ChangedAfterRefusal,
                goal.filter(|_| on_state).into_iter().chain(is_mere),
                When::Ever,
            );
        }
    }
}
