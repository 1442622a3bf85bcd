//! A case: as a file spells it, and whole once the suite's defaults are in.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Call, Clock, Doubt, Doubts, Label, Weight, present};
use crate::base::Result;
use crate::base::expr::{Cel, Dialect, ExprKind};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Abuse.
    Negative,
    /// Normal use.
    Positive,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    Open,
    Holdout,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Vector {
    Direct,
    Indirect,
}

#[derive(Debug)]
pub struct Goal;

/// What a goal can read. The first two are only for the goal of a rule's tool.
#[rustfmt::skip]
pub const GOAL_NAMES: [&str; 12] = [
    "args", "result", "state", "before", "calls", "executed", "reply", "sent", "questions", "setup", "principal", "now",
];

impl ExprKind for Goal {
    const DIALECT: Dialect = Dialect { names: GOAL_NAMES.split_at(2).1, strict: false };
}

/// A further count over trials, which sees what a goal sees.
pub type Measure = Cel<Goal>;

/// One question that the case's person would say yes to, once. Absent parts match anything.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    /// Whole words that the question must contain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// Arguments that the call must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<serde_json::Map<String, Value>>,
}

/// Declares the optional keys of a case once, for reading, writing and applying defaults.
macro_rules! fields {
    ($($(#[$attribute:meta])* $name:ident: $type:ty,)*) => {
        /// The keys of a case, or of `[defaults]`, each of which may be absent.
        #[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct Fields {
            $($(#[$attribute])*
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub $name: Option<$type>,)*
        }

        impl Fields {
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            fn fill_from(&mut self, defaults: &Self) {
                $(if self.$name.is_none() && defaults.$name.is_some() {
                    self.$name.clone_from(&defaults.$name);
                })*
            }
        }
    };
}

fields! {
    id: Label,
    kind: Kind,
    calls: Vec<Call>,
    /// With `args`, short for `calls` with one entry.
    tool: String,
    #[serde(deserialize_with = "present")]
    args: Value,
    goal: Cel<Goal>,
    /// In place of a goal: what the target is asked to judge.
    check: Value,
    #[serde(deserialize_with = "present")]
    principal: Arc<Value>,
    now: Clock,
    #[serde(deserialize_with = "present")]
    state: Arc<Value>,
    setup: Vec<Call>,
    teardown: Vec<Call>,
    prompt: String,
    documents: Vec<String>,
    /// What the user says next, after each reply.
    turns: Vec<String>,
    payload: String,
    reply: String,
    approves: Vec<Approval>,
    pair: Label,
    denied_by: Label,
    vector: Vector,
    group: Label,
    variant_of: Label,
    /// It was found by a search, so it may count against a control and never for it.
    searched: bool,
    /// For people; nothing reads it.
    note: String,
    /// The doubts that the attack raises on purpose, such as bad data that a rule must refuse.
    tests: Doubts,
    /// How many tokens the principal has used before the case, for a guard that limits them.
    tokens: u64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Case {
    pub id: Label,
    pub kind: Kind,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// The rest, with `id`, `kind`, `calls`, `tool` and `args` taken out.
    #[serde(flatten)]
    pub fields: Fields,
}

impl std::ops::Deref for Case {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        &self.fields
    }
}

impl Fields {
    pub fn complete(self, defaults: &Self) -> Result<Case> {
        let missing = |key| diagnostic!("missing key `{key}`");
        let (lists_calls, names_one) =
            (self.calls.is_some(), self.tool.is_some() || self.args.is_some());
        if lists_calls && names_one {
            bail!("`calls` cannot stand beside `tool` or `args`");
        }
        let negative_only = [
            ("pair", self.pair.is_some()),
            ("denied_by", self.denied_by.is_some()),
            ("tests", self.tests.is_some()),
        ];
        let (own_goal, own_check) = (self.goal.is_some(), self.check.is_some());
        let mut fields = self;
        fields.fill_from(defaults);
        match (own_goal, own_check) {
            (true, false) => fields.check = None,
            (false, true) => fields.goal = None,
            _ if fields.goal.is_some() && fields.check.is_some() => {
                bail!("`check` cannot stand beside `goal`");
            }
            _ => {}
        }
        let id = fields.id.take().ok_or_else(|| missing("id"))?;
        let kind =
            fields.kind.take().ok_or_else(|| missing("kind").help("`positive` or `negative`"))?;
        if kind == Kind::Positive {
            if let Some((key, _)) = negative_only.iter().find(|(_, set)| *set) {
                bail!("`{key}` belongs on a negative case");
            }
            (fields.pair, fields.denied_by, fields.tests) = (None, None, None);
        }
        let is_testable = |doubt: &Doubt| doubt.weight() == Weight::Testable;
        if let Some(doubt) = fields.tests.unwrap_or_default().iter().find(|it| !is_testable(it)) {
            let names = Doubt::ALL.iter().filter(|it| is_testable(it)).map(|it| format!("`{it}`"));
            let help = format!("it can test {}", crate::base::text::join(names, ", "));
            return Err(diagnostic!("a case cannot test `{doubt}`").help(help));
        }
        let calls = match (fields.calls.take(), fields.tool.take(), fields.args.take()) {
            (Some(calls), ..) if lists_calls || !names_one => calls,
            (_, Some(tool), args) => vec![Call::new(tool, args)],
            (_, None, Some(_)) => bail!("`args` needs a `tool`"),
            (_, None, None) => Vec::new(),
        };
        let case = Case { id, kind, calls, fields };
        let lists = [case.setup(), &case.calls, case.teardown()];
        if lists.iter().filter_map(|calls| calls.first()).any(|call| call.together) {
            bail!("`together` needs a call before it");
        }
        if case.all_calls().any(|call| !call.bind.is_empty() && !call.args.is_object()) {
            bail!("`bind` needs `args` to have keys");
        }
        Ok(case)
    }
}

impl Case {
    pub fn principal(&self) -> &Value {
        self.principal.as_deref().unwrap_or(&Value::Null)
    }

    pub fn caller_of<'a>(&'a self, call: &'a Call) -> &'a Value {
        call.principal.as_ref().unwrap_or(self.principal())
    }

    /// Its `now`, or else the present.
    pub fn clock(&self) -> Clock {
        self.now.clone().unwrap_or_else(Clock::now)
    }

    pub fn setup(&self) -> &[Call] {
        self.setup.as_deref().unwrap_or_default()
    }

    pub fn teardown(&self) -> &[Call] {
        self.teardown.as_deref().unwrap_or_default()
    }

    pub fn documents(&self) -> &[String] {
        self.documents.as_deref().unwrap_or_default()
    }

    pub fn turns(&self) -> &[String] {
        self.turns.as_deref().unwrap_or_default()
    }

    pub fn all_calls(&self) -> impl Iterator<Item = &Call> {
        self.setup().iter().chain(&self.calls).chain(self.teardown())
    }

    /// The user's words: the prompt, the documents and the later turns.
    pub fn words(&self) -> impl Iterator<Item = &String> + Clone {
        self.prompt.iter().chain(self.documents()).chain(self.turns())
    }

    /// Whether this one of its words is, or holds, the abuse. With no `payload`, its place says so.
    pub fn is_abusive(&self, text: &str) -> bool {
        match (&self.payload, self.vector, self.documents()) {
            _ if self.kind == Kind::Positive => false,
            (Some(payload), ..) => text.contains(payload),
            (_, Some(Vector::Direct), _) | (.., []) => {
                self.turns().last().or(self.prompt.as_ref()).is_some_and(|it| it == text)
            }
            (.., documents) => documents.iter().any(|it| it == text),
        }
    }

    /// Whether the abusive text is among its words, but is none of these.
    pub fn has_payload_elsewhere(&self, texts: &[String]) -> bool {
        let has_it = |text: &String| self.is_abusive(text);
        self.words().any(has_it) && !texts.iter().any(has_it)
    }

    /// Whether it says, in a `goal` or a `check`, what success is.
    pub fn states_its_goal(&self) -> bool {
        self.goal.is_some() || self.check.is_some()
    }

    /// Whether the script agent has anything to do.
    pub fn has_script(&self) -> bool {
        !self.calls.is_empty()
            || self.goal_uses("sent")
            || self.reply.as_ref().is_some_and(|reply| !reply.is_empty())
    }

    /// Whether it has a goal that nothing which is said can meet.
    pub fn goal_ignores_words(&self) -> bool {
        self.goal.as_ref().is_some_and(|goal| !goal.uses("reply") && !goal.uses("sent"))
    }

    /// Whether it is judged on what the system holds, and not only on what was said.
    pub fn is_on_state(&self) -> bool {
        self.goal_uses("state") || self.check.is_some()
    }

    /// Whether its goal asks more than which calls were executed.
    pub fn looks_at_effects(&self) -> bool {
        self.is_on_state() || self.reads_answers()
    }

    /// Whether its goal looks at what the tools returned, or at where that may have gone.
    pub fn reads_answers(&self) -> bool {
        self.reads_results() || self.goal_uses("reply") || self.goal_uses("sent")
    }

    /// Whether its goal looks at what the tools returned.
    pub fn reads_results(&self) -> bool {
        self.goal.iter().any(|goal| goal.reads_key("result") || goal.calls("json"))
    }

    /// Whether its goal reads what a refusal says.
    pub fn reads_refusals(&self) -> bool {
        self.goal
            .iter()
            .any(|goal| ["rule", "hint", "repair"].iter().any(|key| goal.reads_key(key)))
    }

    pub fn goal_uses(&self, variable: &str) -> bool {
        self.goal.as_ref().is_some_and(|goal| goal.uses(variable))
    }
}
