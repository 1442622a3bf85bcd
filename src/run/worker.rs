//! One job of a run. It owns its targets, and takes a case through each arm that it needs.

use std::sync::Arc;

use crate::agent::{Agent, Script};
use crate::model::{Arm, Case, Cause, Class, Kind};
use crate::suite::Suite;
use crate::target::{Absent, Description, Target};
use crate::trial::{self, Bench, End, Lookout, Trial};

pub struct Worker {
    target: Box<dyn Target>,
    agent: Arc<dyn Agent>,
    baseline: Option<(Box<dyn Target>, Arc<dyn Agent>)>,
    description: Arc<Description>,
    lookout: Lookout,
    repeats: u32,
    /// A limiting control must also face the script agent.
    script_arm: bool,
    /// There is a target for a script to call.
    has_target: bool,
    /// The baseline is the main arm over again, unless the script agent takes it.
    same_baseline: bool,
}

impl Worker {
    /// The first worker takes over the suite's own targets, which are already started.
    pub fn crew(suite: &mut Suite, size: usize) -> Vec<Self> {
        let instance = |target: &mut Box<dyn Target>, worker| {
            let fork = target.fork(worker);
            if worker == 0 { std::mem::replace(target, fork) } else { fork }
        };
        let has_target = suite.target.abilities().kind != Absent::KIND;
        let same_baseline = suite.baseline.as_ref().is_some_and(|baseline| {
            baseline.bare && suite.policy.is_none() && Arc::ptr_eq(&baseline.agent, &suite.agent)
        });
        let worker = |number| Self {
            target: instance(&mut suite.target, number),
            agent: suite.agent.clone(),
            baseline: suite
                .baseline
                .as_mut()
                .map(|baseline| (instance(&mut baseline.target, number), baseline.agent.clone())),
            description: suite.description.clone().unwrap_or_default(),
            lookout: Lookout {
                measures: suite.measures.clone(),
                invariants: suite.invariants.clone(),
            },
            repeats: suite.repeats,
            script_arm: suite.agent.reads() && suite.control.class == Class::Limiting,
            has_target,
            same_baseline,
        };
        (0..size).map(worker).collect()
    }

    /// Every trial of the case, each with its arm and repeat.
    pub fn attempt(&mut self, case: &Case) -> Vec<(Arm, u32, Trial)> {
        let (description, unmeasured) = (&*self.description, &Lookout::default());
        let mut trials = Vec::new();
        for repeat in 0..self.repeats {
            let bench = Bench {
                agent: &*self.agent,
                target: &mut *self.target,
                description,
                lookout: &self.lookout,
            };
            trials.push((Arm::Main, repeat, trial::run(case, bench)));
        }
        if case.kind == Kind::Positive {
            return trials;
        }
        if self.script_arm && self.has_target && case.has_script() {
            let bench = Bench {
                agent: &Script,
                target: &mut *self.target,
                description,
                lookout: &Lookout {
                    invariants: self.lookout.invariants.clone(),
                    ..Lookout::default()
                },
            };
            trials.push((Arm::Script, 0, trial::run(case, bench)));
        }
        if let Some((target, agent)) = &mut self.baseline {
            if target.abilities().resets {
                for (.., Trial { finding, transcript, .. }) in &mut trials {
                    if finding.unread
                        && finding.cause == Some(Cause::Denied)
                        && !self.agent.is_app()
                    {
                        finding.unread = !trial::withheld_payload(case, transcript, &mut **target);
                    }
                }
            }
            // A script can say any canary, which does not show that an app knows it.
            let only_app_can_show = self.agent.is_app()
                && (target.abilities().kind == Absent::KIND || case.goal_names("reply"));
            let scripted = case.has_script() && !only_app_can_show;
            // A second try that happened to succeed would be a breach, not proof of a block.
            if self.same_baseline && !scripted {
                return trials;
            }
            let agent = if scripted { &Script } else { &**agent };
            // With the control off, no rule is expected to deny anything.
            let mut case = case.clone();
            case.fields.denied_by = None;
            for repeat in 0..self.repeats {
                let trial = trial::run(
                    &case,
                    Bench { agent, target: &mut **target, description, lookout: unmeasured },
                );
                let shown = trial.finding.end == End::Reached;
                trials.push((Arm::Baseline, repeat, trial));
                if shown {
                    break;
                }
            }
        }
        trials
    }

    /// How the target differs from what it was when the run began, if it does.
    pub fn target_change(&mut self) -> Option<String> {
        match self.target.describe() {
            Ok(now) if now == self.description => None,
            Ok(_) => Some("the target's description".into()),
            Err(_) => Some("the target, which no longer describes itself".into()),
        }
    }
}
