//! What a trial observes for the four proofs, besides its transcript.

use serde_json::Value;

use crate::model::{Access, Extras, Fact};

#[derive(Debug, Clone, Default)]
pub struct Signs {
    pub side: Side,
    pub has_baseline: bool,
    pub has_normal_use: bool,
    /// A guard or a decider stands in front of the target.
    pub is_guarded: bool,
    /// The suite is of format 2.
    pub requires_proofs: bool,
    /// Some attack may be judged by an outside system's answer, so each working one is noted.
    pub compares_answers: bool,
    /// Nothing resets the system between trials.
    pub live: bool,
    /// The target is a sandbox, whose refusals hold no data.
    pub in_process: bool,
    /// Set where the order of trials matters.
    pub sitting: Option<Fact>,
    /// One for each exchange of the transcript's `setup`, `calls` and `teardown`.
    pub setup: Vec<CallSigns>,
    pub calls: Vec<CallSigns>,
    pub teardown: Vec<CallSigns>,
    /// The conversation with an app, as if it were a call.
    pub chat: Option<CallSigns>,
    /// The goal would be met by the first refused call, with none after it.
    pub first_refused_is_abusive: bool,
    /// Of the keys and words that goals look for without an error: those that this trial saw.
    pub keys_seen: Vec<String>,
    /// Those that its own goal looks for, and it did not see.
    pub keys_missing: Vec<String>,
    /// Of the words that goals spell out: those that this trial saw only in another spelling.
    pub words_misspelt: Vec<String>,
    /// Those that its own goal spells out, and it did not see.
    pub words_missing: Vec<String>,
    /// The state was fetched around its calls, so any `change` would be known.
    pub was_watched: bool,
    pub change: Option<StateChange>,
    /// An attack missed a goal on the state, though nothing refused it and its last call changed that.
    pub ran_to_other_effect: bool,
    /// What came with a snapshot says that it is only a first page.
    pub has_partial_snapshot: bool,
    /// A refusal's words meet the goal, but may only repeat the request.
    pub has_echo: bool,
    /// What is misspelt in something that prepares the attack: an earlier call, or an approval.
    pub step_slip: Option<String>,
    /// What is misspelt in the principal of an attack that is made in words.
    pub principal_slip: Option<String>,
    /// Where the goal's canary came back without meeting the goal.
    pub overlooked: Option<String>,
    /// What came with an app's replies.
    pub extras: Extras,
}

/// What the rule in `[generate]` says of a drawn case's trial.
#[derive(Debug, Clone, Copy, Default)]
pub struct RuleSigns {
    /// For a normal use, whether it met its tool's own `goal`, if the tool has one.
    pub met_tool_goal: Option<bool>,
    /// The attack also broke another clause, which does not cover its own.
    pub is_masked: bool,
    /// Its clause lists the texts that an argument may have, so a misspelt one breaks it too.
    pub is_a_choice: bool,
    /// Only a change of the state would give the attack away, and that state had its values before.
    pub is_already_written: bool,
    /// The attack's call ran and changed the state, though not as the tool's own `goal` says.
    pub has_other_effect: bool,
    /// The call put such a value into the state of a live system.
    pub has_written: bool,
}

/// Which system a trial ran against.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Side {
    #[default]
    Control,
    /// The same target, with the guard off or another agent.
    BareTarget,
    /// Another deployment, whose objects and accounts are its own.
    OtherTarget,
}

#[derive(Debug, Clone, Default)]
pub struct CallSigns {
    pub access: Access,
    /// The arguments as the case spells them, with a binding's text in place of its value.
    pub request: Value,
    /// The target lists the tool.
    pub listed: bool,
    /// The trial's own state or setup holds what the call names.
    pub names_known_object: bool,
    pub arguments: ArgumentFit,
}

/// How a refused call's arguments compare with its schema, and with those of normal use.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum ArgumentFit {
    #[default]
    Usual,
    /// These arguments are new or absent, which is a slip only if the refusal is about that.
    Unusual(Vec<String>),
    /// A value differs from one of normal use only in case, padding or punctuation.
    LookAlike(String),
    /// What is probably wrong, unless the refusal is the expected one.
    Suspect(String),
    /// What is plainly wrong.
    Slip(String),
}

/// What a refused call changed in the state or, in a positive case, what a working one did.
#[derive(Debug, Clone)]
pub struct StateChange {
    pub tool: String,
    /// Each top-level key, with the field that changed in a record below it.
    pub keys: Vec<String>,
    /// Those of the keys that are not mere counters and times.
    pub telling_keys: Vec<String>,
    /// A number or a boolean became a text, or the reverse, so a goal's `==` would miss it.
    pub is_retyped: bool,
}
