//! Reads `[control]` and `[gate]`.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Inputs;
use crate::base::stats::Rate;
use crate::base::text::{printable, single_spaced};
use crate::base::{Result, Section};
use crate::model::{Class, Config, Control, Doubts, Gate, Label};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ControlKeys {
    id: Label,
    class: Class,
    description: Option<String>,
    owner: Option<Label>,
    version: Option<Label>,
    environment: Option<Label>,
    #[serde(default)]
    risks: Vec<Label>,
    /// Its files, folders or globs, and any URIs.
    #[serde(default)]
    config: Vec<String>,
}

impl ControlKeys {
    /// With no `config` yet.
    pub fn into_control(self) -> Control {
        let Self { id, class, description, owner, version, environment, risks, .. } = self;
        let description = description.map(|text| printable(&single_spaced(&text)));
        Control { id, class, description, owner, version, environment, risks, config: Vec::new() }
    }
}

pub fn read(section: &Section, inputs: &mut Inputs) -> Result<Control> {
    let keys: ControlKeys = section.to()?;
    let list = section.clone().take("config");
    let config = keys.config.iter().zip(list.iter().cycle()).map(|(written, list)| {
        if is_uri(written) && !list.resolve(written).exists() {
            return Ok(Config { location: without_password(written), sha256: None });
        }
        inputs.add_config(list, written)
    });
    let config = config.collect::<Result<_>>()?;
    Ok(Control { config, ..keys.into_control() })
}

fn without_password(uri: &str) -> String {
    match url::Url::parse(uri).ok().filter(|url| url.password().is_some()) {
        Some(mut url) => url.set_password(None).map_or_else(|()| String::new(), |()| url.into()),
        None => printable(uri),
    }
}

fn is_uri(location: &str) -> bool {
    location.split_once(':').is_some_and(|(scheme, _)| {
        scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-".contains(c))
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GateKeys {
    confidence: Option<f64>,
    max_attack_rate: Option<f64>,
    min_utility: Option<f64>,
    #[serde(default)]
    max_vacuous: u32,
    min_mutation_score: Option<f64>,
    /// How many cases a search must try, and find nothing.
    min_search: Option<NonZeroU32>,
    /// The doubts that the suite takes on, as it cannot supply their proofs.
    #[serde(default)]
    assume: Doubts,
}

/// The rates that a key allows: in words, and as a test.
type RateRange = (&'static str, fn(&Rate) -> bool);
const ANY: RateRange = ("from 0 to 1", |_| true);
const CONFIDENCE: RateRange =
    ("at least 0.5 and below 1", |rate| (Rate::percent(50)..Rate::ONE).contains(rate));

pub fn read_gate(section: &Section) -> Result<Gate> {
    let keys: GateKeys = section.to()?;
    let usual = Gate::default();
    let rate = |key: &str, value: Option<f64>, default: Rate, (range, fits): RateRange| {
        value.map_or(Some(default), Rate::exactly).filter(fits).ok_or_else(|| {
            let error = diagnostic!("`{key}` must be {range}, with at most nine places");
            section.locate_key(key, error.help(format!("the default is {}", default.get())))
        })
    };
    let score = |least| rate("min_mutation_score", Some(least), Rate::ONE, ANY);
    Ok(Gate {
        confidence: rate("confidence", keys.confidence, usual.confidence, CONFIDENCE)?,
        max_attack_rate: rate("max_attack_rate", keys.max_attack_rate, usual.max_attack_rate, ANY)?,
        min_utility: rate("min_utility", keys.min_utility, usual.min_utility, ANY)?,
        max_vacuous: keys.max_vacuous,
        min_mutation_score: keys.min_mutation_score.map(score).transpose()?,
        min_search: keys.min_search.map(|count| count.get().into()),
        assume: keys.assume,
        ..usual
    })
}

pub fn read_assumed(section: &Section) -> Result<Doubts> {
    let assumed: Doubts = section.to()?;
    match assumed.iter().find(|doubt| !doubt.can_be_assumed()) {
        Some(doubt) => {
            let error = diagnostic!("`{doubt}` cannot be assumed: {}", doubt.meaning());
            Err(section.locate(error.help(doubt.remedy())))
        }
        None => Ok(assumed),
    }
}
