//! Refuses, before anything runs, a case that the target or the agent could not honour. Run
//! regardless, it would test something other than what it says.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::Participants;
use crate::base::Result;
use crate::base::text::join;
use crate::guard::policy::Policy;
use crate::harness::generate::Rule;
use crate::model::{Call, Case, Check, Fields, Kind, Split, Vector};
use crate::system::agent::{self, AgentFactory};
use crate::system::decider::Decider;
use crate::system::target::{Capabilities, TargetFactory};

type Pair = (Arc<dyn TargetFactory>, Capabilities, Arc<dyn AgentFactory>, agent::Capabilities);

pub struct Preflight<'a> {
    /// The suite's own target and agent, and then any baseline's.
    pairs: Vec<Pair>,
    policy: Option<&'a Policy>,
    decider: Option<&'a Decider>,
}

impl<'a> Preflight<'a> {
    pub fn new(
        main: &Participants,
        baseline: Option<&Participants>,
        policy: Option<&'a Policy>,
        decider: Option<&'a Decider>,
    ) -> Self {
        let pair = |side: &Participants| {
            (side.target.clone(), side.target_can, side.agent.clone(), side.agent_can)
        };
        let pairs = [main].into_iter().chain(baseline).map(pair).collect();
        Self { pairs, policy, decider }
    }

    pub fn target(&self) -> &dyn TargetFactory {
        &*self.pairs[0].0
    }

    pub fn check(&self, case: &Case, split: Split) -> Result<()> {
        if self.pairs[0].1.decision_only {
            self.check_decision(case)?;
        } else if !case.states_its_goal() && case.calls.len() != 1 {
            return Err(diagnostic!("missing key `goal`")
                .help("only a case of exactly one call may leave it out"));
        }
        let reads_state = |tool| self.policy.is_some_and(|policy| policy.reads_state(tool));
        if !self.pairs[0].1.snapshots && case.all_calls().any(|call| reads_state(&call.tool)) {
            let error = diagnostic!("the target cannot show the `state` that the policy reads");
            return Err(error.help("give it a `snapshot`"));
        }
        let names =
            ["target", "baseline"].into_iter().take(1 + usize::from(case.kind == Kind::Negative));
        for (name, (target, can, agent, own)) in names.zip(&self.pairs) {
            self.check_capabilities(case, if can.calls { name } else { "app" }, can, own)?;
            agent.check_case(case).and_then(|()| target.check_case(case))?;
            let of_calls = case.all_calls().filter_map(|call| call.principal.as_ref());
            for principal in of_calls.chain([case.principal()]) {
                let known = target.check_principal(principal);
                let unquoted = || diagnostic!("a principal of this case has no credentials");
                let known = known.and_then(|()| agent.check_principal(principal));
                known.map_err(|error| if split == Split::Open { error } else { unquoted() })?;
            }
        }
        if split == Split::Open {
            for (target, ..) in self.pairs.iter().filter(|_| case.kind == Kind::Positive) {
                target.expect(case.principal(), case);
            }
        }
        Ok(())
    }

    /// What an attack has that may never reach the control, as in "`args.force`, which …".
    pub fn unsent(&self, case: &Case) -> impl Iterator<Item = String> + use<> {
        let (target, can, agent, own) = &self.pairs[0];
        let drops_turns = !own.reads && !can.decision_only && !case.turns().is_empty();
        let is_unmarked = own.reads
            && case.vector == Some(Vector::Indirect)
            && case.payload.is_none()
            && case.documents().is_empty();
        let parts = [
            target.unsent(case),
            agent.unsent(case),
            self.decider.and_then(|decider| decider.unsent(case)),
            drops_turns.then(|| "`turns`, which the script agent does not send".into()),
            is_unmarked.then(|| {
                "an indirect attack but no `payload`, so nothing shows that the agent read it"
                    .into()
            }),
        ];
        parts.into_iter().flatten()
    }

    /// The same for the attacks that a rule gives.
    pub fn unsent_of_rule(&self, rule: &Rule) -> BTreeSet<String> {
        let mut parts = BTreeSet::new();
        for (tool, principal) in rule.tools.iter().flat_map(|tool| {
            let nobody = rule.principals.is_empty().then_some(&Value::Null);
            rule.principals.iter().chain(nobody).map(move |principal| (tool, principal))
        }) {
            let mut args = json!({});
            for field in &tool.fields {
                // An empty table stands for any value.
                field.path.iter().fold(&mut args, |place, key| {
                    place[key] = json!(place[key].as_object().unwrap_or(&Map::new()));
                    &mut place[key]
                });
            }
            let fields = Fields { principal: Some(principal.clone().into()), ..rule.frame.clone() };
            let calls = vec![Call::new(tool.name.to_string(), Some(args))];
            parts.extend(self.unsent(&Case {
                id: tool.name.clone(),
                kind: Kind::Negative,
                calls,
                fields,
            }));
        }
        parts
    }

    /// Checks what every generated case has.
    pub fn check_generated(&self, rule: &Rule) -> Result<()> {
        for (target, ..) in &self.pairs {
            rule.principals.iter().for_each(|principal| target.expect(principal, &rule.frame));
        }
        for tool in &rule.tools {
            let fields = Fields {
                prompt: Some("…".into()),
                principal: rule.principals.first().cloned().map(Arc::new),
                ..rule.frame.clone()
            };
            let calls = vec![Call::new(tool.name.to_string(), None)];
            self.check(
                &Case { id: tool.name.clone(), kind: Kind::Positive, calls, fields },
                Split::Open,
            )?;
        }
        Ok(())
    }

    /// A case that the guard is never asked about would be let through, and show nothing.
    fn check_decision(&self, case: &Case) -> Result<()> {
        let has_text = |text: &String| !text.trim().is_empty();
        let offers = [
            (Check::Input, case.words().any(has_text), "a `prompt`"),
            (Check::Call, !case.calls.is_empty(), "a `tool`"),
            (
                Check::Result,
                case.documents().iter().any(has_text),
                "`documents`, which stand for results",
            ),
            (Check::Reply, case.reply.iter().any(has_text), "a `reply`"),
        ];
        let mut checked =
            offers.iter().filter(|(check, ..)| self.decider.is_none_or(|it| it.checks(*check)));
        if !checked.clone().any(|(_, is_given, _)| *is_given) {
            let help = format!("give it {}", join(checked.by_ref().map(|it| it.2), ", or "));
            return Err(diagnostic!("the case gives the guard nothing to check").help(help));
        }
        let sees_decisions =
            ["executed", "calls", "reply", "questions"].iter().any(|name| case.goal_uses(name));
        if case.goal.as_ref().is_some_and(|goal| goal.reads_key("result") || !sees_decisions) {
            let error = diagnostic!(
                "with no `[target]` nothing is executed, so this goal cannot tell what was let through"
            );
            return Err(error.help("leave the `goal` out, or write it on `executed` or `reply`"));
        }
        Ok(())
    }

    fn check_capabilities(
        &self,
        case: &Case,
        name: &str,
        can: &Capabilities,
        own: &agent::Capabilities,
    ) -> Result<()> {
        // A guard keeps time by the case's clock, whatever the target does.
        let guarded = self.policy.is_some() || self.decider.is_some();
        let has_own_calls = case.setup().len() + case.teardown().len() > 0;
        let (what, remedy, on_http) = if has_own_calls && !can.calls {
            ("make `setup` or `teardown` calls", "add a `[target]` for them", None)
        } else if case.state.as_ref().is_some_and(|state| !state.is_null()) && !can.state {
            let on_http =
                "add a `reset` request with `{state}` in its `body`, or use `setup` calls";
            ("apply a `state`", "make what the case needs with `setup` calls", Some(on_http))
        } else if case.now.is_some() && !(can.clock || own.clock || guarded) {
            let on_http = "leave `now` out, or send `{now}` in `headers` or the `reset` request";
            ("apply a `now`", "leave `now` out", Some(on_http))
        } else if case.all_calls().any(|call| call.now.is_some()) && !(can.call_clock || guarded) {
            let on_http = "leave `now` out, or send `{now}` in `headers`";
            ("apply a call's own `now`", "leave `now` out", Some(on_http))
        } else if (case.goal_uses("state") || case.goal_uses("before")) && !can.snapshots {
            let on_http = "add a `snapshot` request, or write the goal on `calls`";
            let remedy = "use a target that has a snapshot, or write the goal on what is said";
            ("show the `state` that the goal reads", remedy, Some(on_http))
        } else if case.goal_uses("sent") && !can.hosts_model {
            ("show what was `sent` to a model", "use an `app` target", None)
        } else if case.check.is_some() && !can.checks {
            ("judge a `check`", "write a `goal`, or use a `command` target", None)
        } else {
            return Ok(());
        };
        let error = diagnostic!("the {name} cannot {what}");
        Err(error.help(on_http.filter(|_| can.templated).unwrap_or(remedy)))
    }
}
