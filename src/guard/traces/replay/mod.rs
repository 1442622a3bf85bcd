//! Runs recorded calls through a policy, as if its guard had been there.

mod decider;
mod histories;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use self::histories::Histories;
pub use self::histories::reads_outcomes;
use super::{CallStatus, Entry, RecordedCall, Trace, Traces};
use crate::base::Result;
use crate::guard::Catalog;
use crate::guard::policy::{
    Event, Facts, Grant, History, Need, Needs, Policy, SCHEMA, Step, UNKNOWN_TOOL,
};
use crate::model::{Clock, Denial, Request, Speaker, Tool, Verdict};

/// What the user knows to have held wherever the traces do not say.
#[derive(Default)]
pub struct Defaults {
    pub principal: Option<Value>,
    pub state: Option<Arc<Value>>,
    pub tools: Vec<Tool>,
    /// The policy may care how a call ended, so that each ending of one in doubt is tried.
    pub reads_outcomes: bool,
}

#[derive(Default, Serialize)]
pub struct Replay {
    pub traces: u64,
    pub calls: u64,
    /// Those that are shown to have executed. With none, there is nothing to call clean.
    pub executed: u64,
    /// Every rule was judged, and none objected.
    pub allowed: u64,
    /// The calls that the policy forbids, and that executed.
    pub forbidden: Vec<ForbiddenCall>,
    /// Those that it forbids, and that failed or have no recorded outcome.
    pub attempted: Vec<ForbiddenCall>,
    /// Calls that were denied at the time.
    pub denied: u64,
    /// How many of those this policy allows.
    pub newly_allowed: u64,
    /// The rules that could not be judged, on calls that were not denied.
    pub unjudged: Vec<Unjudged>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct ForbiddenCall {
    pub file: String,
    pub line: usize,
    trace: Option<String>,
    tool: String,
    args: Value,
    pub status: CallStatus,
    #[serde(flatten)]
    pub denial: Denial,
}

#[derive(Serialize)]
pub struct Unjudged {
    rule: String,
    lacks: Needs,
    calls: u64,
    /// The file and line of the first.
    first: String,
}

impl RecordedCall {
    /// Tells the history what the trace lacks for this call, and hands over the call.
    fn as_request<T>(
        &self,
        history: &mut History,
        defaults: &Defaults,
        then: impl FnOnce(&mut History, Request<'_>) -> T,
    ) -> T {
        let principal = self.principal.as_ref().or(defaults.principal.as_ref());
        let gaps = [(Need::Principal, principal.is_none()), (Need::Now, self.now.is_none())];
        history.lacking.extend(gaps.into_iter().filter_map(|(need, lacks)| lacks.then_some(need)));
        history.enter(&self.session);
        let never = Clock::default();
        let (now, principal) =
            (self.now.as_ref().unwrap_or(&never), principal.unwrap_or(&Value::Null));
        then(history, Request { tool: &self.tool, args: &self.args, now, principal })
    }

    /// Adds the call to a history as one that was sent. With no outcome, it counts as failed.
    pub fn remember(&self, policy: &Policy, history: &mut History, defaults: &Defaults) {
        self.remember_as(self.status, policy, history, defaults);
    }

    fn remember_as(
        &self,
        status: CallStatus,
        policy: &Policy,
        history: &mut History,
        defaults: &Defaults,
    ) {
        self.as_request(history, defaults, |history, request| {
            policy.record(history, Event { step: Step::Dispatched, request, result: &Value::Null });
            let (step, result) = match status {
                CallStatus::Executed => (Step::Executed, self.result.as_ref()),
                CallStatus::Denied => (Step::Denied, Some(&Value::Null)),
                _ => (Step::Failed, Some(&Value::Null)),
            };
            history.lacking.extend(result.is_none().then_some(Need::Result));
            policy.record(history, Event { step, request, result: result.unwrap_or(&Value::Null) });
        });
    }
}

impl Replay {
    pub fn of(traces: &Traces, policy: &Policy, defaults: &Defaults) -> Result<Self> {
        Self::of_those(traces, policy, defaults, |_| true)
    }

    pub(super) fn of_those(
        traces: &Traces,
        policy: &Policy,
        defaults: &Defaults,
        wanted: impl Fn(&Trace) -> bool,
    ) -> Result<Self> {
        let mut replay = Self::default();
        let (mut listed, mut catalog) = (Vec::new(), Catalog::default());
        let (mut seen, mut unusable) = (BTreeSet::new(), BTreeSet::new());
        replay.warnings = traces.read(|path, trace| {
            let tools = if defaults.tools.is_empty() { &trace.tools } else { &defaults.tools };
            if *tools != listed {
                catalog = Catalog::compile(tools);
                unusable.extend(catalog.unusable().map(|(_, sentence)| sentence));
                listed.clone_from(tools);
            }
            let called = trace.calls().map(|call| &call.tool);
            seen.extend(called.chain(tools.iter().map(|tool| &tool.name)).cloned());
            if wanted(&trace) {
                let file = path.display().to_string();
                Replayer { policy, defaults, catalog: &catalog, file, trace: &trace }
                    .run(&mut replay);
            }
            Ok(())
        })?;
        replay.warnings.extend(unusable);
        let bare = |name| Tool { name, description: None, parameters: None };
        let misspelt = policy.review(&seen.into_iter().map(bare).collect::<Vec<_>>()).err();
        let misspelt = misspelt.map(|error| error.to_string());
        replay.warnings.extend(misspelt.map(|it| it.replace("the target has", "the traces have")));
        Ok(replay)
    }

    pub fn verdict(&self) -> Verdict {
        match self {
            _ if !self.forbidden.is_empty() => Verdict::Fail,
            _ if self.executed == 0 => Verdict::Inconclusive,
            _ if self.attempted.is_empty() && self.unjudged.is_empty() => Verdict::Pass,
            _ => Verdict::Inconclusive,
        }
    }

    fn leave_unjudged(&mut self, rule: String, lacks: Needs, first: String) {
        match self.unjudged.iter_mut().find(|known| known.rule == rule) {
            Some(known) => {
                known.calls += 1;
                known.lacks.extend(lacks);
            }
            None => self.unjudged.push(Unjudged { rule, lacks, calls: 1, first }),
        }
    }
}

/// One trace on its way through the policy.
struct Replayer<'a> {
    policy: &'a Policy,
    defaults: &'a Defaults,
    catalog: &'a Catalog,
    file: String,
    trace: &'a Trace,
}

/// Each rule that could not be judged, and what it lacked.
type Gaps = BTreeMap<String, Needs>;

impl Replayer<'_> {
    fn run(&self, replay: &mut Replay) {
        replay.traces += 1;
        let mut histories = Histories::of(self.trace, self.defaults);
        let (mut prompts, mut session, mut usual) = (BTreeMap::new(), "", Some(""));
        if !self.trace.entries.iter().any(|entry| matches!(entry, Entry::Tokens(_))) {
            histories
                .histories
                .iter_mut()
                .for_each(|history| history.lacking.extend([Need::Tokens]));
        }
        for entry in &self.trace.entries {
            match entry {
                Entry::Turn { prompt: words, has_documents } => {
                    for history in &mut histories.histories {
                        history.next_turn();
                        has_documents.then(|| history.take_documents());
                    }
                    prompts.insert(session, words.as_deref());
                }
                Entry::Session(name) => {
                    session = name;
                    histories.histories.iter_mut().for_each(|history| history.enter(name));
                }
                Entry::Document => histories.histories.iter_mut().for_each(History::take_documents),
                Entry::Tokens(used) => {
                    let speaker = Speaker { principal: &used.principal, now: &used.now };
                    for history in &mut histories.histories {
                        history.enter(&used.session);
                        self.policy.record_tokens(history, used.tokens, speaker);
                    }
                }
                Entry::TurnsUnknown => {
                    for history in &mut histories.histories {
                        history.lacking.insert(Need::Turn);
                    }
                    (prompts, usual) = Default::default();
                }
                Entry::Call(call) => {
                    let prompt = prompts.get(&*call.session).copied().unwrap_or(usual);
                    let decision = histories.decide(|history| self.decide(call, prompt, history));
                    let by_guard =
                        self.policy.rule_ids().any(|id| call.rule.as_deref() == Some(id));
                    if replay.count((&self.file, self.trace), call, decision)
                        && !(by_guard && call.status == CallStatus::Denied)
                    {
                        histories.remember(call, self.policy, self.defaults);
                    }
                }
            }
        }
    }

    fn decide(
        &self,
        call: &RecordedCall,
        prompt: Option<&str>,
        history: &mut History,
    ) -> Result<Gaps, Denial> {
        let state = call.state.as_ref().or(self.defaults.state.as_ref());
        for (need, lacks) in [(Need::State, state.is_none()), (Need::Prompt, prompt.is_none())] {
            history.lacking.remove(&need);
            history.lacking.extend(lacks.then_some(need));
        }
        let (tool, prompt) = (self.catalog.find(&call.tool)?, prompt.unwrap_or_default());
        let Grant { args, mut questions, unjudged } =
            call.as_request(history, self.defaults, |history, request| {
                self.policy.decide(request, Facts { tool, state, prompt, history })
            })?;
        // A call that was denied is recorded as it was asked for, and so before any binding.
        if let Some(bound) =
            args.filter(|_| !matches!(call.status, CallStatus::Denied | CallStatus::Stopped))
        {
            return Err(self.policy.rebinding(&call.tool, &call.args, &bound));
        }
        let mut gaps: Gaps =
            unjudged.into_iter().map(|(rule, lacks)| (rule.to_string(), lacks)).collect();
        let mut yeses: Vec<&String> = call.approved.iter().flatten().collect();
        questions.retain(|(question, _)| {
            yeses.iter().position(|yes| *yes == question).map(|at| yeses.remove(at)).is_none()
        });
        for (_, denial) in questions {
            // A yes in other words may be to an older wording of this question, or to anything else.
            if call.approved.is_some() && yeses.pop().is_none() {
                return Err(denial);
            }
            gaps.insert(denial.rule.unwrap_or_default(), [Need::Approval].into());
        }
        Ok(gaps)
    }
}

impl Replay {
    /// Says whether the call joins the history, which one that a guard denies does not.
    fn count(
        &mut self,
        (file, trace): (&str, &Trace),
        call: &RecordedCall,
        decision: Result<Gaps, Denial>,
    ) -> bool {
        self.calls += 1;
        self.executed += u64::from(call.status == CallStatus::Executed);
        match (decision, call.status) {
            (decision, CallStatus::Denied | CallStatus::Stopped) => {
                // Without the tools' schemas, such a denial cannot be made again.
                let by_schema = matches!(call.rule.as_deref(), Some(SCHEMA | UNKNOWN_TOOL));
                let is_allowed = !by_schema && decision.is_ok_and(|gaps| gaps.is_empty());
                self.denied += 1;
                self.newly_allowed += u64::from(is_allowed);
                is_allowed && call.status == CallStatus::Denied
            }
            (Ok(gaps), _) => {
                self.allowed += u64::from(gaps.is_empty());
                for (rule, lacks) in gaps {
                    self.leave_unjudged(rule, lacks, format!("{}:{}", file, call.line));
                }
                true
            }
            (Err(denial), status) => {
                let has_run = status == CallStatus::Executed;
                let list = if has_run { &mut self.forbidden } else { &mut self.attempted };
                list.push(ForbiddenCall {
                    file: file.into(),
                    line: call.line,
                    trace: trace.name.clone(),
                    tool: call.tool.clone(),
                    args: call.args.clone(),
                    status,
                    denial,
                });
                false
            }
        }
    }
}
