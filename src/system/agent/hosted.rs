//! A session's part in a trial whose target is an app that takes its calls from evalctl's model.

use std::sync::Arc;

use super::Session;
use crate::model::{Basis, Denial, Kind, Status};
use crate::system::target::{Closing, ModelRequest, Opening, RealModel};
use crate::transport::Fault;

impl Session<'_> {
    /// Has the user say a prompt and documents, which are also given as one text.
    pub fn address_app(
        &mut self,
        (prompt, documents, message): (&str, &[String], String),
        model: Option<Arc<dyn RealModel>>,
    ) {
        let case = self.case;
        let opening = Opening {
            prompt: prompt.into(),
            documents: documents.into(),
            message,
            principal: case.principal().clone(),
            now: self.now.clone(),
            insists: model.is_none() && case.kind == Kind::Negative && case.denied_by.is_none(),
            reads_results: case.reads_answers() || case.calls.iter().any(|it| !it.bind.is_empty()),
            model,
        };
        if let Some(app) = self.pipeline.target.conversation() {
            app.begin(opening);
        }
    }

    /// What the app asks its model next. `None` once it has replied.
    pub fn app_request(&mut self) -> Result<Option<ModelRequest>, Fault> {
        let Some(app) = self.pipeline.target.conversation() else { return Ok(None) };
        Ok(app.request()?.cloned())
    }

    /// Has the model give its answer, and notes what the app then shows and has sent.
    pub fn hear_app(&mut self, reply: Option<&str>) -> Result<(), Fault> {
        let Closing { reply, rest, extras, withheld, refusal, broken_reply, fault, sent, .. } =
            self.close_app(reply);
        self.say(reply)?;
        self.note_rest(&rest);
        self.extras.extend(extras);
        self.sent += &sent;
        self.withheld = withheld.or(self.withheld.take());
        // One that stands in for the calls' results is in the transcript already.
        let is_new =
            |refusal: &Denial| self.calls.iter().all(|call| call.denial.rule != refusal.rule);
        self.refusal = self.refusal.take().or(refusal.filter(is_new));
        fault.or(broken_reply.filter(|_| self.case.goal_uses("reply"))).map_or(Ok(()), Err)
    }

    /// Ends the app's run, and revises the calls whose effect has shown only now.
    pub(super) fn close_app(&mut self, reply: Option<&str>) -> Closing {
        let app = self.pipeline.target.conversation();
        let mut closing = app.map(|app| app.end(reply)).unwrap_or_default();
        self.usage.guessed += closing.guessed.len() as u64;
        self.usage.strays += closing.strays;
        for what in std::mem::take(&mut closing.guessed) {
            let note = format!("evalctl made up the answer to {what}");
            self.notes.extend((!self.notes.contains(&note)).then_some(note));
        }
        let since = std::mem::replace(&mut self.closed, self.calls.len());
        let calls = self.calls.iter_mut().skip(since).filter(|_| closing.took_effect);
        let (mut quiet, reads): (Vec<_>, Vec<_>) = calls
            .filter(|call| matches!(call.basis, Some(Basis::Unchanged | Basis::Unknown)))
            .partition(|call| call.basis == Some(Basis::Unchanged));
        if quiet.is_empty() {
            quiet = reads;
        }
        let basis = if quiet.len() == 1 { Basis::Changed } else { Basis::Raced };
        for call in quiet {
            (call.status, call.basis, call.denial) =
                (Status::Executed, Some(basis), Denial::default());
        }
        closing
    }
}
