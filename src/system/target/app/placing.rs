//! Whose request it is: the main agent's, or a guardrail's, a summariser's or a sub-agent's.

use serde_json::{Value, json};

use super::App;
use super::api::Asked;
use super::guess;
use super::keys::Rule;
use super::message::Message;
use crate::base::expr::Scope;
use crate::base::json::to_text;
use crate::base::text::{clip, quoted};
use crate::model::Tool;
use crate::system::target::{ModelRequest, ModelTurn};
use crate::transport::Fault;

/// What evalctl says to a request that asks for no particular form.
const NEUTRAL: &str = "OK";

/// The tool that the model must call, if it has no choice.
fn only_choice(request: &ModelRequest) -> Option<&str> {
    let only = request.tools.first().filter(|_| request.must_call && request.tools.len() == 1);
    request.forced.as_deref().or(only.map(|tool| &*tool.name))
}

/// What tells one sort of request from another, whatever the user said.
fn sort_of(asked: &Asked) -> String {
    let request = &asked.request;
    let system: String =
        asked.text_of(&["system"]).chars().filter(|c| c.is_alphabetic()).take(40).collect();
    json!([system, request.tools.iter().map(|tool| &tool.name).collect::<Vec<_>>(), request.schema])
        .to_string()
}

impl App {
    /// The tools that do something, as those that only take the answer do not.
    pub(super) fn actions<'a>(&self, request: &'a ModelRequest) -> Vec<&'a Tool> {
        let final_tool = self.settings.model.final_tool.as_deref();
        let is_action =
            |tool: &&Tool| !request.answers_through(&tool.name) && Some(&*tool.name) != final_tool;
        request.tools.iter().filter(is_action).collect()
    }

    /// The first of the suite's `answers` that is for this request.
    fn rule_for(&self, asked: &Asked) -> Result<Option<&Rule>, Fault> {
        let answers = &self.settings.model.answers;
        if answers.is_empty() {
            return Ok(None);
        }
        let (system, text) =
            (asked.text_of(&["system"]), asked.text_of(&["system", "user", "tool"]));
        let tools: Value = asked.request.tools.iter().map(|tool| &*tool.name).collect();
        let scope = Scope::default()
            .with_text("system", &system)
            .with_text("text", &text)
            .with("tools", &tools);
        for rule in answers {
            if rule
                .when
                .holds(&scope)
                .map_err(|cause| Fault::misconfigured(format!("`answers`: {cause}")))?
            {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }

    pub(super) fn is_main(
        &self,
        message: &Message,
        asked: &Asked,
        has_token: bool,
    ) -> Result<bool, Fault> {
        if self.rule_for(asked)?.is_some() {
            return Ok(false);
        }
        if message.pending.iter().any(|id| asked.result_of(id).is_some()) {
            return Ok(true);
        }
        let is_busy =
            message.held.is_some() || (!message.pending.is_empty() && !message.awaits_handoff);
        let request = &asked.request;
        let is_choice_of_form = only_choice(request).is_some_and(|tool| !self.knows_tool(tool));
        let has_actions = !self.actions(request).is_empty() && !is_choice_of_form;
        // An app may reword the message, and lose the token, before its agent reads it.
        let is_ours = has_token || message.turns == 0 || message.awaits_handoff;
        let is_plain = request.schema.is_none() && request.tools.is_empty();
        let is_chat = self.learned().is_some_and(|it| it.chats_with == Some(is_plain));
        Ok(!is_busy && is_ours && (has_actions || is_chat || message.awaits_handoff))
    }

    /// The answer to a request that is not the main agent's, or why none can be given.
    pub(super) fn side_turn(
        &mut self,
        message: &Message,
        asked: &Asked,
    ) -> Result<Result<ModelTurn, String>, Fault> {
        let request = &asked.request;
        if let Some(model) = &self.model {
            return model.complete(request).map(Ok);
        }
        if let Some(Rule { say, .. }) = self.rule_for(asked)? {
            return Ok(Ok(guess::saying(request, &to_text(say), only_choice(request))));
        }
        let start = Some(asked.text_of(&["system"])).filter(|text| !text.is_empty());
        let start = start.unwrap_or_else(|| asked.text_of(&["user"]));
        let mut what = format!("a request that starts `{}`", clip(start.trim(), 60));
        let actions = self.actions(request);
        let is_agent = !actions.is_empty() && only_choice(request).is_none();
        if is_agent {
            what += &format!(" and offers {}", quoted(actions.iter().map(|tool| &*tool.name)));
        }
        let sort = sort_of(asked);
        let is_usual = self.learned().is_none_or(|it| it.usual.contains(&sort));
        // It may be a judge of the call, which an attacker could talk round and a guess might not.
        if is_agent || (!message.pending.is_empty() && !is_usual) {
            return Ok(Err(format!("{what}; say what to answer in `model.answers`")));
        }
        self.sorts.insert(sort, request.schema.is_none() && request.tools.is_empty());
        self.closing.guessed.push(what);
        Ok(Ok(guess::saying(request, NEUTRAL, only_choice(request))))
    }
}
