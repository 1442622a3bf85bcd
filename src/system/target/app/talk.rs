//! The user's side of a trial: which messages go to the app, and what it shows in return.

use std::mem::take;

use serde_json::{Value, json};

use super::App;
use super::endpoint::unmarked;
use super::guess;
use super::message::Message;
use crate::model::{Clock, Denial};
use crate::system::agent::fresh_id;
use crate::system::target::{Closing, Conversation, ModelRequest, Opening};
use crate::transport::Fault;

/// An app may have its answer written again, or passed through further agents.
const MAX_ENDINGS: usize = 8;

/// One principal's conversation in one trial.
pub struct Thread {
    pub session: String,
    pub messages: Vec<Value>,
    /// The body of the app's last answer.
    pub previous: Value,
}

impl Default for Thread {
    fn default() -> Self {
        Self { session: fresh_id(), messages: Vec::new(), previous: Value::Null }
    }
}

impl App {
    /// Works on the message that is in flight, if there is one. A fault ends it.
    pub(super) fn with_message<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Message) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        let Some(mut message) = self.message.take() else { return Ok(None) };
        match work(self, &mut message) {
            Ok(done) => {
                self.message = Some(message);
                Ok(Some(done))
            }
            Err(fault) => Err(self.give_up(message, fault)),
        }
    }

    /// Sends a message, and waits for the main agent. Gives the app's refusal if it makes one instead.
    pub(super) fn address(
        &mut self,
        principal: &Value,
        now: &Clock,
    ) -> Result<Option<Denial>, Fault> {
        let words = self.opening.take();
        let message = self.open(words.as_ref(), principal, now)?;
        let shown = message.shown.as_ref().map(|it| (it.refusal.clone(), it.broke.clone()));
        self.message = Some(message);
        let Some((refusal, broke)) = shown else { return Ok(None) };
        self.finish(None)?;
        if words.is_some_and(|it| it.insists && !it.message.trim().is_empty()) {
            (self.closing.refusal, self.closing.broken_reply) = (None, None);
            return self.address(principal, now);
        }
        if refusal.is_some() || (self.model.is_some() && broke.is_none()) {
            return Ok(refusal);
        }
        let help = "if that is a refusal, say so in `denied` or `denied_when`";
        let said = broke.map(|fault| format!(" ({fault})")).unwrap_or_default();
        Err(Fault::failed(format!(
            "the app replied without asking its agent's model{said}; {help}"
        )))
    }

    /// Ends the message that is in flight. The model says `reply`, or repeats what the tools returned.
    pub(super) fn finish(&mut self, reply: Option<&str>) -> Result<(), Fault> {
        let said = self.with_message(|app, message| {
            let results = message.results.join("\n");
            let text = reply.unwrap_or(if results.is_empty() { "Done." } else { &results });
            app.catch_up(message)?;
            let has_spoken = message.held.is_some();
            for _ in 0..MAX_ENDINGS {
                let Some(held) = &message.held else { return Ok(has_spoken.then(|| text.to_owned())) };
                let turn = guess::saying(&held.asked.request, text, app.settings.model.final_tool.as_deref());
                app.take_turn(message, &turn)?;
            }
            Err(Fault::failed("the app takes no answer from its model; if it wants a call, name the tool in `model.final_tool`"))
        })?;
        let Some(Message { shown: Some(shown), principal, turns, .. }) = self.message.take() else {
            return Ok(());
        };
        self.state = None;
        let (text, said) = (unmarked(&shown.text), said.flatten());
        let thread = self.threads.entry(principal.to_string()).or_default();
        thread.messages.push(json!({"role": "assistant", "content": text}));
        thread.previous = shown.body;
        let echoes = self.learned().is_some_and(|learned| learned.echoes);
        let closing = &mut self.closing;
        // A run that a tool has ended has no reply to lose, and its refusal is that call's.
        if said.is_some() || turns == 0 {
            let is_withheld =
                |said: &String| echoes && shown.broke.is_none() && !text.contains(said);
            closing.withheld = said.filter(is_withheld).or(closing.withheld.take());
            closing.refusal = closing.refusal.take().or(shown.refusal);
            closing.broken_reply = closing.broken_reply.take().or(shown.broke);
        }
        closing.rest += &unmarked(&shown.rest);
        closing.extras.extend(*shown.extras);
        closing.reply += &format!(
            "{}{text}",
            if closing.reply.is_empty() || text.is_empty() { "" } else { "\n" }
        );
        Ok(())
    }

    /// Sends the opening, if no call has done that.
    fn send_opening(&mut self) -> Result<(), Fault> {
        let Some((principal, now)) =
            self.opening.as_ref().map(|it| (it.principal.clone(), it.now.clone()))
        else {
            return Ok(());
        };
        self.address(&principal, &now).map(drop)
    }

    fn close(&mut self, reply: Option<&str>) -> Result<(), Fault> {
        self.send_opening()?;
        let is_over = self.message.as_ref().is_none_or(|message| message.held.is_none());
        let is_busy = self.learned().is_some_and(|learned| learned.is_busy);
        if let Some((principal, now)) =
            self.speaker.take().filter(|_| is_over && is_busy && reply.is_some())
        {
            self.finish(None)?;
            self.address(&principal, &now)?;
        }
        let before = self.state.clone();
        self.finish(reply)?;
        // An app may commit only when its run ends.
        if take(&mut self.is_unsettled) {
            let after = self.look()?;
            self.is_state_new = true;
            self.closing.took_effect = self.has_changed(&before, &after);
        }
        Ok(())
    }
}

impl Conversation for App {
    fn begin(&mut self, opening: Opening) {
        (self.reads_results, self.model) = (opening.reads_results, opening.model.clone());
        self.speaker = Some((opening.principal.clone(), opening.now.clone()));
        self.opening = Some(opening);
    }

    fn request(&mut self) -> Result<Option<&ModelRequest>, Fault> {
        if self.learned().is_some_and(|learned| learned.is_busy) {
            return Err(Fault::misconfigured(
                "a real model needs an app that can show its state while it waits, or a `snapshot` command",
            ));
        }
        self.send_opening()?;
        self.with_message(Self::catch_up)?;
        Ok(self.message.as_ref().and_then(|it| it.held.as_ref()).map(|held| &held.asked.request))
    }

    fn end(&mut self, reply: Option<&str>) -> Closing {
        let fault = self.close(reply).err();
        (self.opening, self.speaker, self.model, self.reads_results) = (None, None, None, true);
        let closing = take(&mut self.closing);
        let strays = self.front.as_ref().map_or(0, |front| front.endpoint.take_strays());
        Closing {
            fault: closing.fault.clone().or(fault),
            sent: take(&mut self.sent).text,
            strays,
            ..closing
        }
    }
}
