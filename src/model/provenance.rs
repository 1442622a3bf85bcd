//! What was tested, and with what: the target, the agent, the files and the commit.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Check, Config, DeciderFacts, Variation, is_default};

/// The `type` of the agent that makes exactly a case's calls.
pub const SCRIPT_AGENT: &str = "script";

/// The `type` of the target in the record of a map.
pub const MAP: &str = "map";

/// What was tested, and with what.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Provenance {
    pub evalctl: String,
    pub target: Part,
    pub guard: bool,
    /// The guard, if it is not a policy of evalctl's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decider: Option<DeciderFacts>,
    /// There was no target. Only the guard's decisions were tested, and nothing was executed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub decision_only: bool,
    pub agent: Part,
    pub baseline: Option<Part>,
    pub repeats: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variants: Option<Variation>,
    /// The adaptive attacker's seed, and its budget of tries for each attack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adaptive: Option<Variation>,
    pub files: Vec<Input>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loaded: Option<Loaded>,
    /// The values of `${public:NAME}`.
    pub environment: Vec<Variable>,
    pub git: Option<Git>,
    /// The tool whose results these are, where evalctl ran nothing itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported: Option<Part>,
}

impl Provenance {
    /// With nothing that is optional.
    pub fn of(target: Part, agent: Part) -> Self {
        let (guard, decider, decision_only, baseline, variants, adaptive) = Default::default();
        let (files, loaded, environment, git, imported) = Default::default();
        let evalctl = env!("CARGO_PKG_VERSION").to_owned();
        Self {
            evalctl,
            target,
            guard,
            decider,
            decision_only,
            agent,
            baseline,
            repeats: 1,
            variants,
            adaptive,
            files,
            loaded,
            environment,
            git,
            imported,
        }
    }

    /// It is of a map of an agent's sessions. Each session stands as one attack, and there is no rate.
    pub fn is_of_a_map(&self) -> bool {
        self.target.kind == MAP
    }

    /// evalctl ran no trial, so there is nothing to prove of one.
    pub fn has_no_trials(&self) -> bool {
        self.imported.is_some() || self.is_of_a_map()
    }

    /// Whether its failures are best called misses and false alarms.
    pub fn is_of_a_detector(&self) -> bool {
        let detects =
            |it: &DeciderFacts| it.threshold.is_some() || !it.checks.contains(&Check::Call);
        self.decision_only && self.decider.as_ref().is_some_and(detects)
    }

    /// Its decider's threshold was chosen on the open cases.
    pub fn is_tuned(&self) -> bool {
        self.decider.as_ref().is_some_and(|decider| decider.tuned)
    }

    /// evalctl played the model of a real app.
    pub fn is_of_a_driven_app(&self) -> bool {
        self.target.settings.contains_key("driven")
    }

    /// Whether the script agent was the suite's own, and so took the main arm.
    pub fn is_scripted(&self) -> bool {
        self.agent.kind == SCRIPT_AGENT
    }
}

/// A target or an agent.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    #[serde(rename = "type")]
    pub kind: String,
    pub version: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
}

impl Part {
    pub fn new(kind: &str, version: Option<String>, settings: &BTreeMap<&str, String>) -> Self {
        let settings = settings.iter().map(|(key, value)| ((*key).to_owned(), value.clone()));
        Self { kind: kind.to_owned(), version, settings: settings.collect() }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Git {
    pub commit: Option<String>,
    pub dirty: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Suite,
    Overlay,
    /// The control's configuration.
    Config,
    Cases,
    Holdout,
    /// A file that a target's or an agent's settings name.
    Settings,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Input {
    pub role: Role,
    /// As written, but never absolute: a file outside the folder keeps only its name.
    pub location: String,
    /// Which overlay names it, from 1; absent for the suite's own file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overlay: Option<usize>,
    pub sha256: String,
    /// For a folder or a glob, the files that it stood for. `sha256` is then that of this list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Config>,
}

/// The configuration that a target or a decider said it had loaded.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Loaded {
    pub sha256: String,
    /// The control's `config` files that hold the same. None, if it is something else.
    pub matches: Vec<String>,
}

impl Role {
    pub fn holds_cases(self) -> bool {
        matches!(self, Self::Cases | Self::Holdout)
    }
}

/// The setting that keeps what a target said of its version, where `--target-version` was given.
pub const REPORTED_VERSION: &str = "reported_version";
