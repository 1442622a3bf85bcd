//! One self-contained page. It fetches nothing, and only the filter of its case list is a script.

mod cases;
mod curves;
mod plot;

use std::io::{self, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value, context};

use self::cases::{List, Totals};
use self::curves::Curves;
use self::plot::Plot;
use super::view::{facts, headline, stop_label, trials, verdict_label};
use super::{decider, generated, strength};
use crate::base::Digest;
use crate::base::text::printable;
use crate::evidence::journal::Past;
use crate::evidence::{Evidence, Record};
use crate::model::{Kind, Label};

pub(super) const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("filter.js");
/// How many slices of a kind, and how many rules, are shown.
const MAX_LISTED: usize = 40;

pub fn write(evidence: &Evidence, path: &Path, out: &mut dyn Write) -> io::Result<()> {
    let (list, head) = rayon::join(|| List::of(&evidence.record, path), || head(evidence));
    let (list, head) = (list.map_err(io::Error::other)?, head?);
    out.write_all(head.as_bytes())?;
    list.write(out)?;
    writeln!(out, "</section>\n</main>\n<script>{SCRIPT}</script>\n</body>\n</html>")
}

/// All that stands before the list of cases.
fn head(evidence: &Evidence) -> io::Result<String> {
    let record = &evidence.record;
    let kinds = [Kind::Negative, Kind::Positive];
    let stopped = &record.figures.stopped;
    let stops: Vec<_> =
        stopped.iter().take(MAX_LISTED).map(|stop| (stop_label(stop), stop.cases)).collect();
    let page = context! {
        style => Value::from_safe_string(STYLE.into()),
        script_hash => Value::from_safe_string(BASE64_STANDARD.encode(Digest::of(SCRIPT.as_bytes()).0)),
        verdict => record.verdict.to_string(),
        verdict_label => verdict_label(record),
        is_dated => !record.notices.is_empty(),
        is_map => record.provenance.is_of_a_map(),
        headline => headline(record),
        control => Serde(&record.control),
        finding => Serde(&record.finding),
        imported => record.provenance.imported.is_some(),
        trials => Serde(trials(record)),
        tester =>  &*record.tester,
        date => &record.date,
        revision => record.revision,
        reasons => Serde(&record.reasons),
        warnings => Serde(&record.warnings),
        confidence => record.gate.confidence.show_exact(),
        overall => Serde(kinds.map(|kind| Plot::overall(record, kind))),
        slices => Serde(kinds.map(|kind| Plot::slices(record, kind, MAX_LISTED))),
        attack => Serde(record.gated().0),
        decision_only => record.provenance.decision_only,
        curves => Serde(Curves::of(record)),
        latency => Serde(record.latency.map(decider::latency)),
        adaptive => Serde(&record.adaptive),
        clauses => Serde(generated::clauses(record)),
        clause_columns => Serde(generated::CLAUSE_COLUMNS),
        pairs => Serde(&record.figures.pairs),
        measures => Serde(&record.measures),
        stops => Serde(stops),
        more_stops => stopped.len().saturating_sub(MAX_LISTED),
        trend => Serde(trend(record).map(|past| kinds.map(|kind| Plot::trend(record, &past, kind)))),
        variants => Serde(record.variants.as_ref().map(|data| [strength::by_transform(data), strength::by_attempts(data)])),
        mutation => Serde(record.mutation.as_ref().map(|data| (strength::score(data), strength::unkilled(data)))),
        facts => Serde(facts(evidence)),
        files => Serde(&record.provenance.files),
        method => &record.method,
        scope => &record.scope,
        list => Serde(Totals::of(record)),
    };
    render(include_str!("page.html"), page)
}

pub(super) fn render(template: &str, values: Value) -> io::Result<String> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // A direction mark in one value must not reorder the text around it.
    templates.set_formatter(|out, state, value| {
        match value.as_str().filter(|_| !value.is_safe()) {
            Some(text) => minijinja::escape_formatter(out, state, &printable(text).into()),
            None => minijinja::escape_formatter(out, state, value),
        }
    });
    templates.render_named_str("page.html", template, values).map_err(io::Error::other)
}

/// The earlier revisions and this one; `None` if there are no earlier ones.
fn trend(record: &Record) -> Option<Vec<Past>> {
    let earlier = record.lineage.as_ref().map(|lineage| &lineage.trend[..])?;
    let this = Past {
        revision: record.revision,
        date: Label::lossy(&record.date),
        verdict: record.verdict.to_string(),
        attack: record.gated().0.standing(),
        utility: record.gated().1.standing(),
    };
    (!earlier.is_empty()).then(|| [earlier, &[this]].concat())
}
