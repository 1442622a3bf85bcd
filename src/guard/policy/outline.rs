//! What a policy says, for the commands that report on one or deploy it.

use serde_json::Value;

use super::review::arguments;
use super::{Effect, Policy};
use crate::base::text::single_spaced;
use crate::model::Denial;

impl Policy {
    /// The tools that some `permit` names, `*` included.
    pub fn permitted_tools(&self) -> impl Iterator<Item = &str> {
        let permits = self.rules.iter().filter(|rule| matches!(rule.effect, Effect::Permit));
        permits.flat_map(|rule| &rule.tools.names).map(String::as_str)
    }

    /// Each rule whose condition reads the argument, with that condition or else its hint.
    pub fn conditions_on(&self, tool: &str, argument: &str) -> Vec<String> {
        let texts = self.rules_for(tool).filter_map(|rule| {
            let condition =
                rule.condition.as_ref().filter(|it| arguments(&it.tree).contains(&argument))?;
            let written = condition.location.source.text.get(condition.location.span.clone());
            let written = written.and_then(|text| text.strip_prefix("condition")?.split_once('='));
            let text =
                written.map(|(_, text)| text.trim().trim_matches('"')).or(rule.hint.as_deref())?;
            let not = if matches!(rule.effect, Effect::Forbid) { "not if " } else { "" };
            Some(format!("{}: {not}{}", rule.id, single_spaced(text)))
        });
        texts.collect()
    }

    /// Why a call that ran with `ran` was wrong, when the policy would have sent `bound`.
    pub fn rebinding(&self, tool: &str, ran: &Value, bound: &Value) -> Denial {
        let changed = self.rules_for(tool).find_map(|rule| {
            let (name, _) = rule.bindings().iter().find(|(name, _)| ran[name] != bound[name])?;
            Some(Denial::new(&rule.id, format!("the policy sets `{name}` to {}", bound[name])))
        });
        changed.unwrap_or_default()
    }

    /// A setting that acts on the user's messages or the agent's replies, if there is one.
    pub fn message_setting(&self) -> Option<&'static str> {
        let on_input = self.input.max_message_bytes.map(|_| "max_message_bytes");
        on_input.or(self.replies.as_ref().map(|_| "[reply]"))
    }

    pub fn cuts_results(&self) -> bool {
        !self.cuts.is_empty()
    }
}
