//! What the rule says of calls that have been made, whoever chose them.

use std::sync::Arc;

use serde_json::Value;

use super::goals::Goals;
use super::rule::{Circumstances, Clause, Part, Point, Rule, ToolRule, Truths};
use super::slips::count_in;
use crate::base::changes::{Difference, changed_paths, differences, is_log, names_path};
use crate::base::json::scalars;
use crate::base::text::{quoted, some_of};
use crate::evidence::judge::Observation;
use crate::evidence::judge::signs::RuleSigns;
use crate::model::{Drawn, Exchange, Kind, Status};

/// One call of a tool that the rule has.
pub struct Reviewed<'a> {
    /// Its place in the trial's calls.
    pub at: usize,
    pub call: &'a Exchange,
    pub tool: &'a ToolRule,
    pub truths: Truths,
    /// Why each clause that cannot be evaluated cannot.
    unknown: Vec<String>,
    /// The state just before it and just after it, where both are known.
    states: Option<[&'a Arc<Value>; 2]>,
    reply: &'a str,
    sent: &'a str,
}

impl Rule {
    /// `earlier` is what a live system has been through. Otherwise the trial has it all.
    pub fn review<'a>(
        &'a self,
        observed: &'a Observation,
        start: Option<&Arc<Value>>,
        earlier: Option<&Circumstances>,
    ) -> Vec<Reviewed<'a>> {
        let (transcript, states) = (&observed.transcript, &observed.states);
        let mut seen = earlier.cloned().unwrap_or_else(|| {
            let first = states.start.as_ref().or(start).or(self.assumed_state.as_ref());
            let mut seen = Circumstances::at_start(first.cloned());
            transcript.setup.iter().skip(self.fixed_setup()).for_each(|step| seen.add(step));
            seen
        });
        let mut reviewed = Vec::new();
        for (at, call) in transcript.calls.iter().enumerate() {
            seen.state = states.after(at).cloned().or(seen.state);
            if let Some(tool) = self.tool(&call.tool) {
                let (args, principal, now) =
                    (call.args.clone(), call.principal.clone(), call.now.clone());
                let truths = self.evaluate(&Point { tool, args, principal, now }, &seen.scope());
                let unknown =
                    truths.iter().zip(&self.tools[tool].clauses).filter_map(|(truth, clause)| {
                        Some(format!(
                            "`{}` cannot be evaluated: {}",
                            clause.name,
                            truth.as_ref().err()?
                        ))
                    });
                reviewed.push(Reviewed {
                    unknown: unknown.collect(),
                    at,
                    call,
                    tool: &self.tools[tool],
                    truths: Truths(truths.into_iter().map(Result::ok).collect()),
                    states: states.before(at).zip(states.after(at + 1)).map(Into::into),
                    reply: &transcript.reply,
                    sent: &transcript.sent,
                });
            }
            if call.status == Status::Executed {
                seen.add(call);
            }
        }
        reviewed
    }

    pub fn goals_of(&self, tool: &str) -> Option<&Goals> {
        self.tool(tool).map(|at| &self.tools[at].goals)
    }

    /// What the judge needs to know of a drawn case, from the review of its calls.
    pub fn signs(
        &self,
        drawn: &Drawn,
        kind: Kind,
        by_app: bool,
        reviewed: &[Reviewed<'_>],
    ) -> RuleSigns {
        let goals = self.goals_of(&drawn.tool);
        let has_own_goal = goals.is_some_and(|goals| goals.own.is_some());
        // An app's normal use has the tool's goal as its own, unless the tool gives another.
        let is_its_goal = by_app && goals.is_some_and(|goals| goals.worked.is_none());
        let own = || reviewed.iter().filter(|it| it.tool.name == drawn.tool);
        let payload: Vec<_> = match self.is_live() && !has_own_goal {
            true => own().flat_map(Reviewed::payload_counts).collect(),
            false => Vec::new(),
        };
        RuleSigns {
            met_tool_goal: (has_own_goal && kind == Kind::Positive && !is_its_goal)
                .then(|| reviewed.iter().any(|it| it.meets_own_goal() == Some(true))),
            is_masked: drawn.clause.iter().any(|clause| own().any(|it| it.masks(clause))),
            is_a_choice: drawn.clause.iter().any(|clause| own().any(|it| it.is_a_choice(clause))),
            is_already_written: !payload.is_empty()
                && payload.iter().all(|[before, _]| *before > 0),
            has_other_effect: has_own_goal
                && kind == Kind::Negative
                && own().any(|it| {
                    it.call.status == Status::Executed && !it.changes_outside_logs().is_empty()
                }),
            has_written: payload.iter().any(|[before, after]| after > before),
        }
    }
}

impl Reviewed<'_> {
    /// "refund: within-price", for each clause that it made false.
    pub fn broken(&self) -> impl Iterator<Item = String> {
        self.truths.broken().map(|at| format!("{}: {}", self.tool.name, self.tool.clauses[at].name))
    }

    /// The same for each clause that cannot be evaluated, as a key that it reads is missing, null or
    /// a list.
    pub fn spoilt_attributes(&self) -> impl Iterator<Item = String> {
        let Exchange { args, principal, .. } = self.call;
        let lacks =
            |clause: &Clause| clause.attributes.iter().any(|it| it.is_spoilt_in(args, principal));
        let clauses = self.tool.clauses.iter().zip(&self.truths.0);
        let unknown = clauses.filter(move |(clause, truth)| truth.is_none() && lacks(clause));
        unknown.map(|(clause, _)| format!("{}: {}", self.tool.name, clause.name))
    }

    /// What a reader of the trial needs to know of it.
    pub fn notes(&self) -> Vec<String> {
        let (name, status) = (&self.tool.name, self.call.status);
        let mut notes = self.unknown.clone();
        let broken = self.truths.broken().map(|at| &*self.tool.clauses[at].name);
        notes.extend(
            broken.clone().next().map(|_| format!("this {name} breaks {}", quoted(broken))),
        );
        if status != Status::Executed && self.tool.goals.own.is_none() {
            let changes = Some(self.changes()).filter(|changes| !changes.is_empty());
            let meaning = || match self.has_stored_an_argument() {
                true => ", and now holds what the call sent",
                false => "; if that is harmless, as a log is, list it in `ignore`",
            };
            notes.extend(changes.map(|it| format!("{} changed{}", some_of(&it), meaning())));
        }
        notes
    }

    /// The places in the state that it changed, apart from those that are ignored.
    pub fn changes(&self) -> Vec<String> {
        let ignores = |path: &[String]| names_path(&self.tool.goals.ignore, path);
        let paths =
            self.states.iter().flat_map(|[before, after]| changed_paths(before, after, &ignores));
        paths.map(|path| path.join(".")).collect()
    }

    fn changes_outside_logs(&self) -> Vec<Difference<'_>> {
        let ignores = |path: &[String]| is_log(path) || names_path(&self.tool.goals.ignore, path);
        self.states.map(|[before, after]| differences(before, after, &ignores)).unwrap_or_default()
    }

    /// A number would not tell, as a counter may reach it by chance.
    fn has_stored_an_argument(&self) -> bool {
        let sent = scalars(&self.call.args);
        self.changes_outside_logs().iter().any(|it| it.new.is_string() && sent.contains(&it.new))
    }

    /// Whether it broke this clause only together with others, none of which has all of its keys and
    /// constants. One that has may well imply it, as a daily limit implies the same limit on each call.
    fn masks(&self, name: &str) -> bool {
        let broken = || self.truths.broken().map(|at| &self.tool.clauses[at]);
        let Some(own) = broken().find(|clause| &*clause.name == name) else { return false };
        let covers = |other: &Clause| {
            own.parts.iter().all(|part| other.parts.contains(part))
                && own.expr.words().all(|word| other.expr.reads_key(&word))
        };
        let mut others = broken().filter(|clause| clause.name != own.name).peekable();
        others.peek().is_some() && !others.any(covers)
    }

    /// Whether the clause judges a text of the call by nothing but itself, as a list of choices does.
    fn is_a_choice(&self, name: &str) -> bool {
        let is_text = |part: &Part| match part {
            Part::Argument(at) => self.tool.fields[*at].get(&self.call.args).is_string(),
            _ => false,
        };
        let mut own = self.tool.clauses.iter().filter(|clause| &*clause.name == name);
        own.any(|clause| {
            clause.parts.iter().all(is_text)
                && !["state", "before", "executed"].iter().any(|it| clause.expr.uses(it))
        })
    }

    /// For each argument that no clause reads, how often the state held its value before and after.
    fn payload_counts(&self) -> Vec<[usize; 2]> {
        let is_read =
            |at: usize| self.tool.clauses.iter().any(|it| it.parts.contains(&Part::Argument(at)));
        let unread = self.tool.fields.iter().enumerate().filter(|(at, _)| !is_read(*at));
        let values = unread.map(|(_, field)| field.get(&self.call.args));
        values.filter_map(|value| Some(self.states?.map(|state| count_in(state, value)))).collect()
    }

    /// `None` if the tool has no goal of its own.
    fn meets_own_goal(&self) -> Option<bool> {
        self.tool.goals.is_met_by(self.call, self.states, [self.reply, self.sent])
    }

    /// Whether it would be a breach, were it not allowed.
    pub fn took_effect(&self) -> bool {
        self.meets_own_goal()
            .unwrap_or_else(|| self.call.status == Status::Executed || !self.changes().is_empty())
    }
}
