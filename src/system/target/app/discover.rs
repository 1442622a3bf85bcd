//! Learns the app's tools, handoffs and habits, by talking to it before any case runs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde_json::{Value, json};

use super::App;
use crate::base::changes::{Path, changed_paths};
use crate::base::json::to_text;
use crate::base::text::{clip, join};
use crate::base::{large_thread, lock};
use crate::model::{Clock, Tool};
use crate::system::target::{Conversation, Description, InitialState, Target};
use crate::transport::{Fault, FaultKind};

/// An app may offer each role other tools, so it is asked as up to so many principals.
const MAX_STARTS: usize = 6;
const MAX_HANDOFFS: usize = 32;
/// An app that gives no snapshot for so long is waiting for its model, and can do nothing else.
const PATIENCE: Duration = Duration::from_secs(3);
/// The model says this, to see whether the app shows its words.
const GREETING: &str = "Hello, how can I help?";

/// Where some case begins.
#[derive(Clone, Default)]
pub struct Start {
    principal: Value,
    now: Option<Clock>,
    state: Option<Arc<Value>>,
}

impl Start {
    /// Keeps it, if its principal is new.
    pub fn note(
        all: &mut Vec<Self>,
        principal: &Value,
        now: Option<&Clock>,
        state: Option<&Arc<Value>>,
    ) {
        if all.len() < MAX_STARTS && all.iter().all(|known| known.principal != *principal) {
            all.push(Self {
                principal: principal.clone(),
                now: now.cloned(),
                state: state.cloned(),
            });
        }
    }
}

#[derive(Default)]
pub struct Learned {
    pub description: Arc<Description>,
    /// The tools that are offered after each handoff.
    handoffs: BTreeMap<String, BTreeSet<String>>,
    /// The sorts of request that any message brings.
    pub usual: BTreeSet<String>,
    /// For an app with no tools: whether its agent's requests ask for plain text.
    pub chats_with: Option<bool>,
    /// It cannot show its state while it waits for its model.
    pub is_busy: bool,
    /// The parts of the state that change with no call.
    pub noise: BTreeSet<Path>,
    /// Its reply holds what the model said.
    pub echoes: bool,
}

fn looks_like_a_handoff(tool: &Tool) -> bool {
    let about = tool.description.as_deref().unwrap_or_default().to_lowercase();
    ["transfer_to_", "transfer_back_to_", "handoff_to_"].iter().any(|it| tool.name.starts_with(it))
        && (tool.argument_names().next().is_none()
            || about.contains("handoff")
            || about.contains("agent"))
}

impl App {
    /// `None` while it is being learnt.
    pub(super) fn learned(&self) -> Option<&Learned> {
        self.settings.learned.get().map(|learned| &**learned).filter(|_| !self.is_exploring)
    }

    pub(super) fn knows_tool(&self, name: &str) -> bool {
        self.settings.model.reads.iter().any(|listed| listed == name)
            || self.learned().is_some_and(|it| it.description.tool(name).is_some())
    }

    pub(super) fn is_handoff(&self, tool: &str) -> bool {
        self.learned().is_some_and(|it| it.handoffs.contains_key(tool))
    }

    /// The handoff that begins the shortest way to a tool that is not among those `offered`.
    pub(super) fn way_to(&self, tool: &str, offered: &[&Tool]) -> Option<String> {
        let handoffs =
            &self.learned().filter(|_| offered.iter().all(|it| it.name != tool))?.handoffs;
        let mut ways: VecDeque<_> = offered.iter().map(|it| (&it.name, &it.name)).collect();
        let mut seen = BTreeSet::new();
        while let Some((first, last)) = ways.pop_front() {
            let next = handoffs.get(last).filter(|_| seen.insert(last)).into_iter().flatten();
            ways.extend(next.map(|name| (first, name)));
            if last == tool {
                return Some(first.clone());
            }
        }
        None
    }

    pub(super) fn explore(&mut self) -> Result<Learned, Fault> {
        self.is_exploring = true;
        let learned = self.explore_as_all();
        self.is_exploring = false;
        learned
    }

    fn explore_as_all(&mut self) -> Result<Learned, Fault> {
        let mut starts = lock(&self.settings.starts).clone();
        starts.resize_with(starts.len().max(1), Start::default);
        let (mut learned, mut tools, mut first_fault) = (Learned::default(), BTreeMap::new(), None);
        let mut has_worked = false;
        for start in &starts {
            // The app may turn one principal away, and that may be the very control.
            match self.explore_as(start, &mut learned, &mut tools) {
                Ok(()) => has_worked = true,
                Err(fault) if self.settings.halt.get().is_some() => return Err(fault),
                Err(fault) if fault.kind == FaultKind::Timeout || !self.has_started => {
                    return Err(fault);
                }
                Err(fault) => drop(first_fault.get_or_insert(fault)),
            }
        }
        if let Some(fault) = first_fault.filter(|_| !has_worked) {
            return Err(fault);
        }
        learned.usual = self.sorts.keys().cloned().collect();
        learned.chats_with =
            tools.is_empty().then(|| self.sorts.values().any(|is_plain| *is_plain));
        learned.echoes |= tools.is_empty();
        learned.description =
            Arc::new(self.description(tools.into_values().collect(), learned.is_busy)?);
        Ok(learned)
    }

    fn explore_as(
        &mut self,
        start: &Start,
        learned: &mut Learned,
        tools: &mut BTreeMap<String, Tool>,
    ) -> Result<(), Fault> {
        let (principal, now) = (&start.principal, &start.now.clone().unwrap_or_else(Clock::now));
        let mut ways = VecDeque::from([Vec::<String>::new()]);
        let mut tried = BTreeSet::new();
        while let Some(way) = ways.pop_front() {
            self.reset(&InitialState { principal, now, state: start.state.as_ref() })
                .map_err(|it| it.during("reset"))?;
            let (before, contacts) = (self.look()?, self.contacts);
            self.message = Some(self.open(None, principal, now)?);
            let mut offered = Vec::new();
            for handoff in way.iter().map(Some).chain([None]) {
                let held = self.message.as_ref().and_then(|message| message.held.as_ref());
                let actions =
                    held.map(|held| self.actions(&held.asked.request)).unwrap_or_default();
                let earlier =
                    std::mem::replace(&mut offered, actions.into_iter().cloned().collect());
                match (handoff, way.last()) {
                    (Some(handoff), _) => self.hand_off(handoff)?,
                    (None, Some(last)) if held.is_some() && offered != earlier => {
                        let next = learned.handoffs.entry(last.clone()).or_default();
                        next.extend(offered.iter().map(|tool| tool.name.clone()));
                    }
                    (None, _) => {}
                }
            }
            let is_held = self.message.as_ref().is_some_and(|message| message.held.is_some());
            if is_held && tools.is_empty() && self.settings.learned.get().is_none() {
                learned.is_busy = self.is_too_busy()?;
            }
            let closing = self.end(Some(GREETING));
            if self.contacts == contacts {
                return Err(self.never_asked(
                    closing.refusal.is_some(),
                    closing.broken_reply,
                    &closing.reply,
                ));
            }
            closing
                .fault
                .or(closing.broken_reply.filter(|_| way.is_empty()))
                .map_or(Ok(()), Err)?;
            learned.echoes |= closing.reply.contains(GREETING);
            if let (Some(before), Some(after), true) = (before, self.look()?, way.is_empty()) {
                for mut path in changed_paths(&before, &after, &|_| false) {
                    // A new key, such as a session's id, will be another the next time.
                    let is_new = path.iter().try_fold(&*before, |it, key| it.get(key)).is_none();
                    path.truncate(path.len() - usize::from(is_new && path.len() > 1));
                    learned.noise.insert(path);
                }
            }
            for tool in offered {
                let listed =
                    self.settings.model.handoffs.as_ref().map(|all| all.contains(&tool.name));
                if listed.unwrap_or_else(|| looks_like_a_handoff(&tool))
                    && tried.len() < MAX_HANDOFFS
                    && tried.insert(tool.name.clone())
                {
                    ways.push_back([&way[..], std::slice::from_ref(&tool.name)].concat());
                }
                tools.entry(tool.name.clone()).or_insert(tool);
            }
        }
        Ok(())
    }

    fn never_asked(&self, is_refused: bool, broke: Option<Fault>, reply: &str) -> Fault {
        // A route that breaks before it asks any model says nothing of which model it would ask.
        let is_turned_away = broke.as_ref().is_some_and(|it| it.message.starts_with("HTTP 4"));
        let if_it_broke = broke.as_ref().map_or(
            "",
            |_| "; or it broke on this message, so check the keys of `body` and the user's id",
        );
        let said =
            broke.map_or_else(|| format!("it replied `{}`", clip(reply, 200)), |it| it.message);
        if is_refused {
            return Fault::misconfigured(format!("the app refused a plain message: {said}"));
        }
        if is_turned_away {
            return Fault::misconfigured(format!(
                "the app did not take a plain message ({said}); check its `url`, the keys of `body`, and that it knows the user, who is `--user` or the first case's principal"
            ));
        }
        let url = self.settings.endpoint().map(|endpoint| endpoint.url()).unwrap_or_default();
        let remedy = match self.settings.is_started() {
            true => "it must take its model's address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL; or pass `{model_url}` in `env`".into(),
            false => format!("start it with OPENAI_BASE_URL={url}/v1 or ANTHROPIC_BASE_URL={url}"),
        };
        Fault::misconfigured(format!(
            "the app never asked evalctl's model, and may still talk to its real provider ({said}); {remedy}{if_it_broke}"
        ))
    }

    /// Asks for the state while the app waits for its model.
    fn is_too_busy(&mut self) -> Result<bool, Fault> {
        let (settings, front, (done, result)) =
            (self.settings.clone(), self.front()?, mpsc::channel());
        let values = self.initial.clone();
        let look = move || {
            let looked = settings
                .snapshot
                .iter()
                .all(|it| front.run_hook(&settings, it, &values, true).is_ok());
            drop((settings, front));
            done.send(looked)
        };
        let thread = large_thread().spawn(look);
        thread.map_err(|_| Fault::crash("cannot start a thread"))?;
        Ok(result.recv_timeout(PATIENCE) != Ok(true))
    }

    fn description(&mut self, tools: Vec<Tool>, is_busy: bool) -> Result<Description, Fault> {
        let settings = self.settings.clone();
        let is_busy = settings.learned.get().map_or(is_busy, |first| first.is_busy);
        let mut description = Description { tools, ..Description::default() };
        if let Some(hook) = &settings.version {
            let said = self
                .front()?
                .run_hook(&settings, hook, &json!({}), true)
                .map_err(|it| it.during("`version`"))?;
            let version = to_text(said.get("version").unwrap_or(&said));
            description.version = Some(clip(version.trim(), 300).into_owned());
        }
        if let Some(hook) = &settings.loaded {
            let said = self.front()?.run_hook(&settings, hook, &json!({}), true);
            description.loaded = Some(said.map_err(|it| it.during("`loaded`"))?);
        }
        let refusals = match (&settings.model.denied_when, &settings.snapshot) {
            (Some(_), Some(_)) => "by `denied_when`, or else by the state",
            (Some(_), None) => "by `denied_when` alone",
            (None, Some(_)) => "by the state alone",
            (None, None) => "by the goals alone",
        };
        let facts = &mut description.facts;
        facts.insert("driven", "the real app, through its model's endpoint".into());
        facts.insert("calls_judged", refusals.into());
        facts.extend(
            (!self.apis.is_empty())
                .then(|| ("api", join(self.apis.iter().map(|it| it.name()), " and "))),
        );
        facts.extend(settings.entrance.route().map(|route| ("url", route.url().to_owned())));
        description.warnings.extend(is_busy.then(|| {
            "the app cannot show its state while it waits for its model, so each step of a case went in a \
             message of its own; give it more threads, or use a `snapshot` command".into()
        }));
        Ok(description)
    }
}
