//! The page's case list. Each case is one line of HTML: the first stand in the page, and the rest
//! in an inert block from which the script takes them, so that a browser lays out only a few.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

use crate::diagnostics::Result;
use crate::evidence::{Record, Row};
use crate::model::Outcome;
use crate::report::story::Story;
use crate::report::view::worst_first;
use crate::report::{each_trial, inert, labels, why};

/// How many cases can be read without the script.
const IN_THE_PAGE: usize = 500;
/// How many are listed at all, the worst first.
const LISTED: usize = 200_000;
/// How many bytes of calls a case in the page may have, and those beyond it all together.
const ROOM_FOR_ONE: usize = 32 << 10;
const ROOM_FOR_THE_REST: usize = 48 << 20;
/// The longest that one value is shown.
const LONGEST: usize = 2000;

pub struct List<'a> {
    record: &'a Record,
    /// Each case, with the HTML of its trials.
    rows: Vec<(&'a Row, Told)>,
}

#[derive(Default)]
struct Told {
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

impl<'a> List<'a> {
    pub fn of(record: &'a Record, path: &Path) -> Result<Self> {
        let listed = worst_first(record).into_iter().take(LISTED);
        let mut rows: Vec<_> = listed.map(|row| (row, Told::default())).collect();
        let places: HashMap<&str, usize> =
            rows.iter().enumerate().map(|(place, (row, _))| (&*row.case.id, place)).collect();
        let share = (ROOM_FOR_THE_REST / rows.len().max(1)).min(ROOM_FOR_ONE);
        each_trial(
            path,
            |id| places.get(id).copied(),
            |place, trial| {
                let room = if place < IN_THE_PAGE { ROOM_FOR_ONE } else { share };
                rows[place].1.add(&Story::of(&trial), room);
            },
        )?;
        Ok(Self { record, rows })
    }

    pub fn totals(&self) -> Totals {
        let mut outcomes = BTreeMap::new();
        self.record.cases.iter().for_each(|row| *outcomes.entry(row.worst()).or_default() += 1);
        Totals {
            all: self.record.cases.len(),
            listed: self.rows.len(),
            in_the_page: self.rows.len().min(IN_THE_PAGE),
            outcomes: outcomes.into_iter().rev().collect(),
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (first, rest) = self.rows.split_at(self.rows.len().min(IN_THE_PAGE));
        writeln!(out, "<div id=list>")?;
        first.iter().try_for_each(|(row, told)| line(row, told, out))?;
        // Every `<` of a case's own is escaped, so nothing in the block can end it.
        writeln!(out, "</div>\n<script id=rest type=text/plain>")?;
        rest.iter().try_for_each(|(row, told)| line(row, told, out))?;
        writeln!(out, "</script>\n<button id=more hidden>Show more</button>")
    }
}

impl Told {
    fn add(&mut self, story: &Story, room: usize) {
        self.cut |= self.html.len() >= room;
        if self.cut {
            return;
        }
        self.html += &format!("<h4>{}</h4><dl>", escaped(&story.heading, LONGEST));
        for (label, text) in &story.lines {
            let left = room.saturating_sub(self.html.len());
            self.cut |= left == 0;
            if !self.cut {
                self.html += &format!("<dt>{label}<dd>{}", escaped(text, left.clamp(80, LONGEST)));
            }
        }
        self.html += "</dl>";
    }
}

fn escaped(text: &str, most: usize) -> String {
    // Between tags, quotes and slashes need no escape, and JSON is full of them.
    inert(text, most).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn line(row: &Row, told: &Told, out: &mut dyn Write) -> io::Result<()> {
    let outcome = row.worst();
    let [id, why, labels] =
        [&*row.case.id, &why(row), &labels(row)].map(|text| escaped(text, LONGEST));
    let note = match told {
        Told { cut: true, .. } => "<p>The journal has the rest.</p>",
        Told { html, .. } if html.is_empty() => "<p>The journal was not beside the record.</p>",
        _ => "",
    };
    writeln!(
        out,
        "<details class=\"{outcome}\"><summary><b>{id}</b><i>{outcome}</i><span>{why}</span>\
         <small>{labels}</small></summary>{}{note}</details>",
        told.html
    )
}
