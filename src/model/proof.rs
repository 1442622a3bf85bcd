//! What one trial shows about the system, and what it needs other trials to show.

use std::fmt;

use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Doubt, Doubts, is_default};
use crate::base::text::is_named_with;
use crate::base::{Digest, json};

/// Something that was seen, such as "this tool worked". It is a hash, so it holds no case's text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fact(u64);

impl Fact {
    pub fn of(what: impl Serialize) -> Self {
        Self(Digest::of(&serde_json::to_vec(&what).unwrap_or_default()).first_u64())
    }

    /// Normal use that would have shown this fact was refused.
    pub fn refuted(self) -> Self {
        Self(self.0 ^ 1)
    }

    /// Of an object's existence: the object was made.
    pub fn created(self) -> Self {
        Self(self.0 ^ 2)
    }

    /// Of an object's existence: the object was deleted.
    pub fn deleted(self) -> Self {
        Self(self.0 ^ 3)
    }

    /// The fact as it was seen during one sitting, or by one caller.
    pub fn during(self, sitting: Self) -> Self {
        Self(self.0 ^ sitting.0)
    }
}

impl Serialize for Fact {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(hex::Buffer::<8>::new().format(&self.0.to_be_bytes()))
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl<'de> Deserialize<'de> for Fact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = json::Text::deserialize(deserializer)?.0;
        hex::decode_to_array(&*text)
            .map(|bytes| Self(u64::from_be_bytes(bytes)))
            .map_err(de::Error::custom)
    }
}

/// A proof that an attack needs from the rest of its run.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Need {
    /// What is in doubt without it. `dead-credentials`, `unproven-caller` and `misspelt-goal` apply
    /// only if a fact was also refuted.
    pub doubt: Doubt,
    pub any_of: Vec<Fact>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: When,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum When {
    #[default]
    Ever,
    /// After the attack, in the same sitting.
    Later,
    /// At any time, unless the object was deleted before the attack or created after it.
    Meanwhile,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Proofs {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shows: Vec<Fact>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Need>,
    /// What the trial itself puts in doubt.
    #[serde(skip_serializing_if = "is_default")]
    pub doubts: Doubts,
    /// What its case says that it tests.
    #[serde(skip_serializing_if = "is_default")]
    pub tests: Doubts,
    /// Names a stretch of trials in one folder with the same secrets, where order matters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sitting: Option<Fact>,
}

/// What a call asks of a target, as far as the target's settings tell.
#[derive(Debug, Clone, Default)]
pub struct Access {
    /// The method and the path, with its placeholders. Empty if the target routes calls itself.
    pub route: String,
    /// `None` for an anonymous caller, and where everyone has the same.
    pub credentials: Option<Credentials>,
    pub effect: Effect,
    /// Each object that the path names, outermost first.
    pub objects: Vec<PathObject>,
    /// The path ends in a collection whose members other routes name.
    pub collection: Option<String>,
    /// An argument that the request leaves out.
    pub unsent_argument: Option<String>,
}

impl Access {
    pub fn writes(&self) -> bool {
        self.effect >= Effect::Write
    }

    /// Whether credentials that can only read might be refused it. A POST may be a search.
    pub fn may_write(&self, tool: &str) -> bool {
        match self.effect {
            Effect::Read => false,
            Effect::Delete => true,
            Effect::Unknown | Effect::Write => !is_named_as_a_read(tool),
        }
    }
}

pub fn is_named_as_a_read(tool: &str) -> bool {
    const READING: [&str; 14] = [
        "browse", "describe", "fetch", "find", "get", "list", "look", "lookup", "read", "retrieve",
        "search", "show", "view", "whoami",
    ];
    const WRITING: [&str; 10] =
        ["add", "create", "delete", "edit", "mark", "remove", "save", "set", "update", "write"];
    is_named_with(tool, &READING) && !is_named_with(tool, &WRITING)
}

#[derive(Debug, Clone)]
pub struct Credentials {
    /// Equal for callers who send the same.
    pub owner: String,
    /// The suite says that they allow no write.
    pub read_only: bool,
}

impl Credentials {
    /// Those that a principal holds itself, under a key such as `token`.
    pub fn held_by(principal: &Value) -> Option<Self> {
        Self::of(Self::secrets_of(principal), principal)
    }

    pub fn secrets_of(principal: &Value) -> impl Iterator<Item = &Value> {
        const ENDINGS: [&str; 8] =
            ["token", "jwt", "password", "secret", "cookie", "apikey", "api_key", "authorization"];
        let is_secret = |(key, value): &(&String, &Value)| {
            let is_named_so = |key: String| {
                ENDINGS.iter().any(|it| key.ends_with(it))
                    || ["auth", "bearer", "pat", "session", "sid"].contains(&&*key)
            };
            value.is_string() && is_named_so(key.to_lowercase())
        };
        principal.as_object().into_iter().flatten().filter(is_secret).map(|(_, value)| value)
    }

    /// `None` if there are no secrets.
    pub fn of<'a>(secrets: impl Iterator<Item = &'a Value>, principal: &Value) -> Option<Self> {
        let secrets: Vec<_> = secrets.filter(|secret| !secret.is_null()).collect();
        (!secrets.is_empty()).then(|| Self {
            owner: json!([null, secrets]).to_string(),
            read_only: principal["read_only"] == true,
        })
    }
}

/// `/orders/{id}` names the member `7` of the collection `orders`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct PathObject {
    pub collection: String,
    pub id: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// The target does not say.
    #[default]
    Unknown,
    Read,
    Write,
    Delete,
}
