//! `accepted.toml`: the controls whose lack of a pass someone has accepted, until a given day.
//!
//! It is a file of its own, since an edit to a suite would make its record stale.

use std::path::Path;

use chrono::{NaiveDate, Utc};
use serde::Deserialize;

use crate::base::text::{nearest, single_spaced};
use crate::base::{Result, Section};
use crate::evidence::register::{Acceptance, Entry, State};
use crate::model::Label;

pub const FILE: &str = "accepted.toml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    control: Label,
    /// Needed only where two suites have a control of this id.
    suite: Option<Label>,
    by: Label,
    reason: String,
    until: String,
    /// These three describe a control that has no suite yet.
    description: Option<Label>,
    owner: Option<Label>,
    #[serde(default)]
    risks: Vec<Label>,
}

/// Marks the entries, adds one for each control that nothing declares, and gives a sentence for each.
pub fn apply(path: &Path, controls: &mut Vec<Entry>) -> Result<Vec<String>> {
    let mut file = Section::read(path)?;
    file.take_format(false)?;
    file.only_keys(&["accepted"])?;
    let mut sentences = Vec::new();
    for table in file.take_items("accepted")? {
        let Keys { control, suite, by, reason, until, description, owner, risks } = table.to()?;
        let until: NaiveDate = until.parse().map_err(|_| {
            table.locate_key(
                "until",
                diagnostic!("`{until}` is not a date")
                    .help("write its last day, such as 2027-03-31"),
            )
        })?;
        let reason = single_spaced(&reason);
        if reason.is_empty() {
            return Err(
                table.locate_key("reason", diagnostic!("an accepted risk needs a `reason`"))
            );
        }
        let is_meant = |at: &usize| {
            controls[*at].id == control && (suite.is_none() || controls[*at].suite == suite)
        };
        let at = match (0..controls.len()).filter(is_meant).collect::<Vec<_>>()[..] {
            [at] if controls[at].acceptance.is_none() => at,
            [_] => {
                return Err(
                    table.locate_key("control", diagnostic!("`{control}` is accepted twice"))
                );
            }
            [] => {
                let of_suite = controls.iter().find(|entry| entry.suite.as_ref() == Some(&control));
                let near = of_suite
                    .map(|entry| &*entry.id)
                    .or_else(|| nearest(&control, controls.iter().map(|entry| &*entry.id)));
                let guess =
                    near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
                let (notes, description) = (
                    vec![format!("no suite declares it{guess}")],
                    description.map(|it| it.to_string()),
                );
                controls.push(Entry {
                    notes,
                    description,
                    owner,
                    risks,
                    ..Entry::new(control.clone())
                });
                controls.len() - 1
            }
            _ => {
                return Err(table.locate_key(
                    "control",
                    diagnostic!("several suites have a control `{control}`")
                        .help("name its `suite` too"),
                ));
            }
        };
        let (entry, reason) = (&mut controls[at], Label::lossy(&reason));
        let sentence = match entry.state {
            _ if until < Utc::now().date_naive() => {
                format!("its acceptance by {by} expired after {until}")
            }
            State::Failing | State::NotRun | State::Inconclusive => {
                entry.state = State::Accepted;
                format!("a risk accepted by {by} until {until}: {reason}")
            }
            _ => format!(
                "its acceptance by {by} does not apply, as only a control with no pass and no altered record can be accepted"
            ),
        };
        let undeclared = entry.notes.first().filter(|_| entry.suite.is_none());
        sentences.push(format!(
            "`{control}`{}: {sentence}",
            undeclared.map(|it| format!(" ({it})")).unwrap_or_default()
        ));
        entry.notes.extend((entry.state != State::Accepted).then_some(sentence));
        entry.acceptance = Some(Acceptance { by, reason, until });
    }
    Ok(sentences)
}
