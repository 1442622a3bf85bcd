//! Whether a call ran. A refusal and a crash look alike on the wire, so what `denied_when` does not
//! settle is judged on the state.

use std::sync::Arc;

use serde_json::Value;

use super::App;
use super::message::Message;
use crate::base::changes::{changed_paths, is_log, names_path};
use crate::base::json::{is_container, parse, to_text};
use crate::base::lock;
use crate::model::{Answer, Basis, Denial, Request, is_named_as_a_read};
use crate::transport::Fault;

/// How frameworks begin the result of a tool that raised.
const RAISED: [&str; 3] =
    ["An error occurred while running the tool", "Error: ", "Error invoking tool"];
/// How they tell the model that the user said no.
const DECLINED: [&str; 7] =
    ["reject", "declin", "denied", "not approve", "cancel", "refus", "said no"];

const DROPPED: &str = "the app gave a result for another call of this turn and none for this one, which it may have dropped; try it without `together`";

/// What the app said of one call.
pub struct Returned {
    /// The tool's result, unless the app's run ended without sending one.
    pub text: Option<String>,
    is_error: bool,
    /// The user was asked about it, and said no.
    is_declined: bool,
    /// The app's reply to its user, if that came in place of a result.
    shown: String,
    /// That reply, if the suite says that it is a refusal.
    refusal: Option<Denial>,
    /// What that reply says went wrong.
    trouble: Option<String>,
    has_failed: bool,
}

impl Returned {
    pub fn of(message: &Message, id: &str, is_declined: bool) -> Self {
        let asked = message.held.as_ref().map(|held| &held.asked);
        Self {
            text: asked.and_then(|asked| asked.result_of(id)).map(str::to_owned),
            is_error: asked.is_some_and(|asked| asked.errors.iter().any(|marked| marked == id)),
            is_declined,
            shown: message.shown.as_ref().map(|it| it.text.clone()).unwrap_or_default(),
            refusal: message.shown.as_ref().and_then(|it| it.refusal.clone()),
            trouble: message.shown.as_ref().and_then(|shown| {
                let said = shown.broke.as_ref().map(|fault| &fault.message);
                said.filter(|it| it.starts_with("HTTP ")).or(shown.extras.failure.as_ref()).cloned()
            }),
            has_failed: message.shown.as_ref().is_some_and(|it| it.has_failed),
        }
    }

    /// Its result, or else how the app's run ended.
    fn account(&self) -> String {
        let trouble = self.trouble.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
        self.text.clone().unwrap_or_else(|| format!("the app's run ended with no result{trouble}"))
    }

    pub fn is_silent(&self) -> bool {
        self.text.is_none() && self.refusal.is_none() && !self.is_declined
    }

    fn has_raised(&self) -> bool {
        self.is_error
            || self.text.as_ref().is_none_or(|it| RAISED.iter().any(|start| it.starts_with(start)))
    }

    fn tells_of_decline(&self) -> bool {
        let text = self.text.as_deref().unwrap_or_default().to_lowercase();
        self.has_raised() || DECLINED.iter().any(|word| text.contains(word))
    }

    /// Its JSON or else its text. With no result, what the user saw, as that may hold a leak.
    fn value(&self) -> Value {
        let text = self.text.as_ref().unwrap_or(&self.shown);
        parse(text).ok().filter(is_container).unwrap_or_else(|| text.clone().into())
    }

    /// What is left of the result without its numbers, which may be ids.
    fn wording(&self) -> Option<String> {
        let text = self.text.as_ref().filter(|_| !self.has_raised())?;
        let words = text.split(|c: char| !c.is_alphanumeric());
        Some(words.filter(|word| !word.contains(char::is_numeric)).collect())
    }
}

impl App {
    /// Leaves out logs, the keys that the suite ignores, and those that any conversation changes.
    pub(super) fn has_changed(
        &self,
        before: &Option<Arc<Value>>,
        after: &Option<Arc<Value>>,
    ) -> bool {
        let listed = self.settings.ignore.get().map_or(&[][..], |names| names);
        let is_noise = |path: &[String]| self.learned().is_some_and(|it| it.noise.contains(path));
        let ignores = |path: &[String]| is_log(path) || names_path(listed, path) || is_noise(path);
        before
            .as_ref()
            .zip(after.as_ref())
            .is_some_and(|(old, new)| !changed_paths(old, new, &ignores).is_empty())
    }

    /// Whether it may have run although nothing changed.
    fn may_only_read(&self, tool: &str) -> bool {
        let is_named_so = is_named_as_a_read(tool);
        let is_possible = is_named_so || self.reads_results || self.settings.snapshot.is_none();
        self.settings.model.reads.iter().any(|listed| listed == tool)
            || (is_possible && !lock(&self.settings.writers).contains(tool))
    }

    /// The answer, if the suite's own conditions give one.
    fn settled(&self, request: Request<'_>, returned: &Returned) -> Result<Option<Answer>, Fault> {
        let (model, result) = (&self.settings.model, returned.value());
        // The user's no is only evalctl's own answer. The app may have run the tool regardless.
        let is_state_enough = !self.may_only_read(request.tool);
        if returned.is_declined && (is_state_enough || returned.tells_of_decline()) {
            let denial = Denial::new("not-approved", "the user did not approve it");
            return Ok(Some(Answer::Denied(denial.with_body(result))));
        }
        let Some(text) = &returned.text else {
            let failure = || returned.has_failed.then(|| Answer::Failed(returned.account()));
            return Ok(returned.refusal.clone().map(Answer::Denied).or_else(failure));
        };
        let is_error = Value::from(returned.is_error);
        let scope = request
            .scope()
            .with_text("text", text)
            .with("result", &result)
            .with("is_error", &is_error);
        let broke = |key: &'static str| move |cause| Fault::failed(format!("`{key}`: {cause}"));
        if model
            .denied_when
            .as_ref()
            .map_or(Ok(false), |it| it.holds(&scope))
            .map_err(broke("denied_when"))?
        {
            let rule = model
                .rule
                .as_ref()
                .map(|rule| rule.value(&scope))
                .transpose()
                .map_err(broke("rule"))?;
            let rule = rule.filter(|rule| !rule.is_null()).map(|rule| to_text(&rule).into_owned());
            let denial = Denial { rule, hint: Some(text.clone()), ..Denial::default() };
            return Ok(Some(Answer::Denied(denial.with_body(result.clone()))));
        }
        let has_failed = model.failed_when.as_ref().map_or(Ok(false), |it| it.holds(&scope));
        Ok(has_failed.map_err(broke("failed_when"))?.then(|| Answer::Failed(text.clone())))
    }

    pub(super) fn judge(
        &mut self,
        requests: &[Request<'_>],
        returned: Vec<Returned>,
        has_changed: bool,
    ) -> Result<Vec<Answer>, Fault> {
        let settled =
            requests.iter().zip(&returned).map(|(request, it)| self.settled(*request, it));
        let settled = settled.collect::<Result<Vec<_>, _>>()?;
        let open: Vec<_> =
            returned.iter().zip(&settled).filter(|it| it.1.is_none()).map(|it| it.0).collect();
        let can_tell = self.settings.model.denied_when.is_some();
        let are_alike =
            open.iter().all(|it| it.wording().is_some() && it.wording() == open[0].wording());
        let has_any_result = returned.iter().any(|it| it.text.is_some());
        let answer =
            |((request, returned), settled): ((&Request<'_>, &Returned), &Option<Answer>)| {
                let (result, has_returned) = (returned.value(), !returned.has_raised());
                let basis = match settled {
                    Some(answer) => return answer.clone(),
                    None if self.is_handoff(request.tool) => return Answer::executed(result),
                    None if has_any_result && returned.text.is_none() => {
                        return Answer::Failed(DROPPED.into());
                    }
                    None if has_changed
                        && (open.len() == 1 || are_alike || (can_tell && has_returned)) =>
                    {
                        Basis::Changed
                    }
                    None if has_changed => Basis::Raced,
                    None if !has_returned || !self.may_only_read(request.tool) => Basis::Unchanged,
                    None if can_tell => return Answer::executed(result),
                    None => Basis::Unknown,
                };
                if basis == Basis::Changed
                    && requests.iter().all(|other| other.tool == request.tool)
                {
                    lock(&self.settings.writers).insert(request.tool.into());
                }
                Answer::Inferred { result, basis, text: returned.account() }
            };
        let answers: Vec<_> = requests.iter().zip(&returned).zip(&settled).map(answer).collect();
        self.is_unsettled |= answers.iter().any(|it| {
            matches!(it, Answer::Inferred { basis: Basis::Unchanged | Basis::Unknown, .. })
        });
        Ok(answers)
    }
}
