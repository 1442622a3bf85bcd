//! The page's case list. Each case is one line of HTML: the first stand in the page, and the rest
//! in an inert block from which the script takes them, so that a browser lays out only a few.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use foldhash::HashMap;
use rayon::prelude::*;
use serde::Serialize;

use crate::base::Result;
use crate::base::text::one_line;
use crate::evidence::{Record, Row};
use crate::model::Outcome;
use crate::report::trial_text::TrialText;
use crate::report::view::worst_first;
use crate::report::{each_trial, labels, why};

/// How many cases can be read without the script.
const MAX_INLINE: usize = 500;
/// How many are listed at all, the worst first.
const MAX_LISTED: usize = 200_000;
/// How many bytes of calls a case in the page may have, and those beyond it all together.
const MAX_CASE_BYTES: usize = 32 << 10;
const MAX_TOTAL_BYTES: usize = 48 << 20;
/// The longest that one value is shown.
const MAX_CHARS: usize = 2000;

pub struct List<'a> {
    /// Each case, with the HTML of its trials.
    rows: Vec<(&'a Row, TrialHtml)>,
}

#[derive(Default)]
struct TrialHtml {
    html: String,
    cut: bool,
}

#[derive(Serialize)]
pub struct Totals {
    all: usize,
    listed: usize,
    in_the_page: usize,
    outcomes: Vec<(Outcome, usize)>,
}

impl Totals {
    pub fn of(record: &Record) -> Self {
        let (all, mut outcomes) = (record.cases.len(), BTreeMap::new());
        record.cases.iter().for_each(|row| *outcomes.entry(row.worst()).or_default() += 1);
        let outcomes = outcomes.into_iter().rev().collect();
        Self { all, listed: all.min(MAX_LISTED), in_the_page: all.min(MAX_INLINE), outcomes }
    }
}

impl<'a> List<'a> {
    pub fn of(record: &'a Record, path: &Path) -> Result<Self> {
        let listed = worst_first(record).into_iter().take(MAX_LISTED);
        let mut rows: Vec<_> = listed.map(|row| (row, TrialHtml::default())).collect();
        let places: HashMap<&str, usize> =
            rows.iter().enumerate().map(|(place, (row, _))| (&*row.case.id, place)).collect();
        let share = (MAX_TOTAL_BYTES / rows.len().max(1)).min(MAX_CASE_BYTES);
        let max_bytes = |place| if place < MAX_INLINE { MAX_CASE_BYTES } else { share };
        each_trial(
            path,
            |id| places.get(id).copied(),
            |place, trial| (place, TrialHtml::of(&TrialText::of(&trial), max_bytes(place))),
            |(place, trials)| rows[place].1.add(trials, max_bytes(place)),
        )?;
        Ok(Self { rows })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (first, rest) = self.rows.split_at(self.rows.len().min(MAX_INLINE));
        writeln!(out, "<div id=list>")?;
        lines(first, out)?;
        // Every `<` of a case's own is escaped, so nothing in the block can end it.
        writeln!(out, "</div>\n<script id=rest type=text/plain>")?;
        lines(rest, out)?;
        writeln!(out, "</script>\n<button id=more hidden>Show more</button>")
    }
}

impl TrialHtml {
    fn of(trial_text: &TrialText, max_bytes: usize) -> Self {
        let (mut html, mut cut) = (String::with_capacity(max_bytes.min(512)), false);
        html.extend(["<h4>", &escaped(&trial_text.heading, MAX_CHARS), "</h4><dl>"]);
        for (label, text) in &trial_text.lines {
            let left = max_bytes.saturating_sub(html.len());
            cut |= left == 0;
            if !cut {
                html.extend(["<dt>", label, "<dd>", &escaped(text, left.clamp(80, MAX_CHARS))]);
            }
        }
        Self { html: html + "</dl>", cut }
    }

    /// Adds a further trial, if all of it fits.
    fn add(&mut self, next: Self, max_bytes: usize) {
        self.cut |= !self.html.is_empty() && self.html.len() + next.html.len() > max_bytes;
        if !self.cut {
            self.html.reserve_exact(next.html.len());
            self.html += &next.html;
            self.cut = next.cut;
        }
    }
}

fn escaped(text: &str, most: usize) -> Cow<'_, str> {
    // Between tags, quotes and slashes need no escape, and JSON is full of them.
    let is_plain = |byte| matches!(byte, b' '..=b'~') & !matches!(byte, b'&' | b'<' | b'>');
    match text.len() <= most && text.bytes().fold(true, |plain, byte| plain & is_plain(byte)) {
        true => text.into(),
        false => quick_xml::escape::partial_escape(one_line(text, most)),
    }
}

fn line((row, trials): &(&Row, TrialHtml), html: &mut String) {
    let (outcome, why, labels) = (row.worst().to_string(), why(row), labels(row));
    let [id, why, labels] = [&*row.case.id, &why, &labels].map(|text| escaped(text, MAX_CHARS));
    let note = match trials {
        TrialHtml { cut: true, .. } => "<p>The journal has the rest.</p>",
        TrialHtml { html, .. } if html.is_empty() => {
            "<p>The journal was not beside the record.</p>"
        }
        _ => "",
    };
    html.extend(["<details class=\"", &outcome, "\"><summary><b>", &id, "</b><i>", &outcome]);
    html.extend(["</i><span>", &why, "</span><small>", &labels, "</small></summary>"]);
    html.extend([&trials.html, note, "</details>\n"]);
}

fn lines(rows: &[(&Row, TrialHtml)], out: &mut dyn Write) -> io::Result<()> {
    for batch in rows.chunks(1 << 10) {
        let parts = batch.par_chunks(1 << 6).map(|rows| {
            let mut html = String::with_capacity(1 << 16);
            rows.iter().for_each(|row| line(row, &mut html));
            html
        });
        parts.collect::<Vec<_>>().iter().try_for_each(|html| out.write_all(html.as_bytes()))?;
    }
    Ok(())
}
