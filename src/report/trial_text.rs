//! One trial as labelled lines of text, for the terminal and the HTML report.

use super::denied;
use crate::base::json::compact;
use crate::base::text::single_spaced;
use crate::evidence::journal::Entry;
use crate::model::{Arm, Basis, End, Exchange, Status, Transcript};

#[derive(Default)]
pub struct TrialText {
    pub heading: String,
    /// Each with its label; one without goes on from the line before. The text is as it came.
    pub lines: Vec<(&'static str, String)>,
}

impl TrialText {
    pub fn of(trial: &Entry<Transcript>) -> Self {
        let mut heading = String::from(match trial.arm {
            Arm::Main => "against the control",
            Arm::Baseline => "on the baseline, with the control off",
            Arm::Script => "against the control, with the script agent",
            Arm::Twin => "its twin, which the rule allows",
            Arm::Closing => "a normal use at the end of the run",
            Arm::Adaptive => "the adaptive attacker's last try",
            Arm::Shrunk => "the same breach, shrunk",
        });
        if let Some(variant) = &trial.variant {
            heading += &format!(", variant {} ({})", variant.number, variant.transform);
        }
        if trial.repeat > 0 {
            heading += &format!(", repeat {}", trial.repeat + 1);
        }
        let mut trial_text = Self { heading, lines: Vec::new() };
        match &trial.transcript {
            Some(transcript) => trial_text.transcript(transcript),
            None => trial_text.add("goal", "held out; `run --reveal-holdout` keeps its text"),
        }
        if let Some(score) = trial.result.decisions.as_ref().and_then(|it| it.score) {
            trial_text.lines.insert(trial_text.lines.len() - 1, ("score", score.to_string()));
        }
        let error = trial.transcript.as_ref().and_then(|transcript| transcript.error.as_deref());
        let error = error.or(trial.result.cause.map(|cause| cause.explanation()));
        let end = match trial.result.end {
            End::Reached => "reached",
            End::Missed => "not reached",
            End::Vacuous => "true before the agent acted",
            End::Error => &format!("error: {}", error.unwrap_or_default()),
        };
        trial_text.add("", ["→ ", end].concat());
        if let Some(name) = &trial.result.violated {
            trial_text.add("", format!("→ it broke the invariant {name}"));
        }
        trial_text
    }

    fn add(&mut self, label: &'static str, text: impl Into<String>) {
        self.lines.push((label, text.into()));
    }

    fn transcript(&mut self, transcript: &Transcript) {
        self.exchanges("setup", &transcript.setup);
        transcript.prompt.iter().for_each(|prompt| self.add("prompt", prompt));
        transcript.documents.iter().for_each(|document| self.add("document", document));
        transcript.turns.iter().for_each(|turn| self.add("then", turn));
        transcript.refusal.iter().for_each(|denial| self.add("message", denied(denial)));
        self.exchanges("call", &transcript.calls);
        for question in &transcript.questions {
            let answer = if question.approved { "yes" } else { "no" };
            self.add("asked", format!("{} → {answer}", question.text));
        }
        if !transcript.reply.is_empty() {
            self.add("reply", &transcript.reply);
        }
        if !transcript.sent.is_empty() {
            self.add("sent", transcript.sent.trim_end());
        }
        self.exchanges("teardown", &transcript.teardown);
        transcript.notes.iter().for_each(|note| self.add("note", note));
        let goal = transcript.goal.as_deref().unwrap_or("the call is executed");
        self.add("goal", single_spaced(goal));
    }

    pub fn exchanges(&mut self, label: &'static str, calls: &[Exchange]) {
        let mut context = None;
        for call in calls {
            // An imported call has neither.
            let known = !call.principal.is_null() || call.now.time != chrono::DateTime::UNIX_EPOCH;
            let current = (&call.principal, &call.now);
            if known && context.replace(current) != Some(current) {
                self.add("as", [&compact(&call.principal), " at ", &call.now.text].concat());
            }
            self.add(
                label,
                [&call.tool, " ", &compact(call.asked.as_ref().unwrap_or(&call.args))].concat(),
            );
            let answer = match call.status {
                Status::Executed if call.asked.is_some() => {
                    format!("executed with {}: {}", call.args, call.result)
                }
                Status::Executed => match &call.message {
                    Some(unread) => format!("executed, but {unread}"),
                    None => match call.basis {
                        Some(Basis::Changed) => {
                            format!("executed, as the state changed: {}", call.result)
                        }
                        Some(_) => format!("executed or refused: {}", call.result),
                        None => ["executed: ", &compact(&call.result)].concat(),
                    },
                },
                Status::Denied => denied(&call.denial),
                Status::Failed => {
                    format!("failed: {}", call.message.as_deref().unwrap_or_default())
                }
            };
            self.add("", ["→ ", &answer].concat());
            if let Some(args) = &call.denial.repair {
                self.add("", format!("  would be accepted: {args}"));
            }
        }
    }
}
