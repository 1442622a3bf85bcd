//! A real model behind any OpenAI-compatible endpoint, calling the target's tools.

mod chat;
mod completion;
mod endpoint;
mod rejection;
mod relay;
mod tools;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::chat::Chat;
use self::endpoint::Endpoint;
use super::{Agent, AgentFactory, Capabilities, Session};
use crate::base::json::to_text;
use crate::base::{Result, Section, Source, Table, settings};
use crate::model::{Case, TrialUsage};
use crate::system::target::Setup;
use crate::system::target::http::{Service, ServiceKeys};
use crate::transport::Fault;
use crate::transport::http::{HeaderValue, Template, root};

settings! {
    #[serde(deny_unknown_fields)]
    pub struct Keys {
        url: Option<String>,
        /// Another name for `url`.
        base_url: Option<String>,
        model: String,
        api_key: Option<String>,
        /// A file.
        system_prompt: Option<String>,
    } with { service: ServiceKeys, settings: Settings }
}

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    temperature: Option<f64>,
    seed: Option<i64>,
    /// Completions for each message of the user's.
    max_turns: NonZeroU32,
    /// For each completion.
    max_tokens: Option<NonZeroU64>,
    /// For each trial, prompts included.
    max_total_tokens: Option<NonZeroU64>,
    /// Unless it is set: 4, and as many after a 429 as `max_wait` allows.
    retries: Option<u32>,
    /// Whether the model is told why a call was denied.
    hints: bool,
    /// Further keys of every request.
    extra: Map<String, Value>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            temperature: None,
            seed: None,
            max_turns: NonZeroU32::MIN.saturating_add(7),
            max_tokens: None,
            max_total_tokens: None,
            retries: None,
            hints: true,
            extra: Map::new(),
        }
    }
}

pub struct OpenAi {
    endpoint: Endpoint,
    settings: Settings,
    /// What every request holds besides its messages and tools.
    request: Value,
    /// With its file's hash.
    system_prompt: Option<(Template, String)>,
}

impl OpenAi {
    pub fn configure(section: Section, setup: &mut Setup) -> Result<Self> {
        let Keys { url, base_url, model, api_key, system_prompt, service, settings } =
            Keys::read(section.clone())?;
        let url = match (base_url.section(), url.section()) {
            (Some(url), None) => url,
            (Some(url), Some(_)) => {
                return Err(url.locate(diagnostic!("`base_url` is another name for `url`")));
            }
            (None, _) => url.required()?,
        };
        let authorization = api_key.section().map(|key| read_key(key, setup)).transpose()?;
        let (service, model) = (Service::new(url, service, setup, &[])?, model.get()?);
        let system_prompt = system_prompt.section().map(|path| read_prompt(path, setup));

        let mut request = json!({
            "model": model,
            "temperature": settings.temperature,
            "seed": settings.seed,
            "max_tokens": settings.max_tokens,
        });
        for (key, value) in &settings.extra {
            if request.get(key).is_some() || ["messages", "tools", "stream", "n"].contains(&&**key)
            {
                let error = diagnostic!("`{key}` cannot be set in `extra`");
                return Err(section.location_at(&["extra", key]).locate(error));
            }
            request[key] = value.clone();
        }
        request.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, set| !set.is_null()));
        let endpoint = Endpoint::new(service, authorization, settings.retries);
        Ok(Self { endpoint, settings, request, system_prompt: system_prompt.transpose()? })
    }

    fn check_budget(&self, usage: &TrialUsage) -> Result<(), Fault> {
        let spent =
            self.settings.max_total_tokens.filter(|most| usage.tokens.tokens() >= most.get());
        spent.map_or(Ok(()), |most| {
            Err(Fault::failed(format!(
                "the model had not finished within `max_total_tokens`, {most}"
            )))
        })
    }
}

fn read_key(section: &Section, setup: &mut Setup) -> Result<HeaderValue> {
    /// Local servers take any word for a key, and hiding "none" would garble the transcripts.
    const SHORTEST_REAL_KEY: usize = 12;
    let key: String = section.to()?;
    // A key is a secret even if the suite spells it out.
    if key.len() >= SHORTEST_REAL_KEY && setup.secrets.scrub(&key) == key {
        setup.secrets.hide("api_key", &key);
    }
    HeaderValue::try_from(format!("Bearer {key}")).map_err(|_| {
        section.locate(diagnostic!("the key holds a line break or a control character"))
    })
}

fn read_prompt(path: &Section, setup: &mut Setup) -> Result<(Template, String)> {
    let source = Source::decode(&path.resolve(path.to::<String>()?), setup.read(path)?)?;
    // Any other braces are the prompt's own.
    let is_placeholder = |placeholder: &str| matches!(root(placeholder), "now" | "principal");
    Ok((Template::scan(&source.text, is_placeholder), source.sha256))
}

impl AgentFactory for OpenAi {
    fn capabilities(&self) -> Capabilities {
        Capabilities { kind: "openai", reads: true, model: true, ..Capabilities::default() }
    }

    fn connect(self: Arc<Self>) -> Box<dyn Agent> {
        Box::new(self)
    }

    fn settings(&self) -> BTreeMap<&'static str, String> {
        let Settings { max_turns, max_total_tokens, hints, extra, .. } = &self.settings;
        let sent = ["model", "temperature", "seed", "max_tokens"]
            .map(|key| (key, self.request.get(key).map(|value| to_text(value).into_owned())));
        let own = [
            ("url", Some(self.endpoint.service.client.address().as_written().to_owned())),
            ("system_prompt_sha256", self.system_prompt.as_ref().map(|(_, hash)| hash.clone())),
            ("max_turns", Some(max_turns.to_string())),
            ("max_total_tokens", max_total_tokens.map(|most| most.to_string())),
            ("hints", Some(hints.to_string())),
            ("extra", (!extra.is_empty()).then(|| json!(extra).to_string())),
        ];
        sent.into_iter().chain(own).filter_map(|(key, value)| Some((key, value?))).collect()
    }

    fn check_case(&self, case: &Case) -> Result<()> {
        super::require_prompt(case)
    }

    fn check_reachable(&self) -> Result<(), Fault> {
        self.endpoint.service.client.check_reachable()
    }

    fn outage(&self) -> Option<&Fault> {
        self.endpoint.outage.get()
    }
}

impl Agent for Arc<OpenAi> {
    fn act(&mut self, case: &Case, session: &mut Session<'_>) -> Result<(), Fault> {
        if session.pipeline.can.hosts_model {
            return relay::act(self, case, session);
        }
        let values = json!({"now": session.now, "principal": case.principal()});
        let system = self.system_prompt.as_ref().map(|(template, _)| template.fill(&values));
        let system = system.transpose().map_err(|fault| fault.during("the system prompt"))?;
        let mut chat = Chat::new(self, session, system);
        super::messages(case)
            .try_for_each(|(prompt, documents, text)| chat.turn(prompt, documents, &text))
    }
}
