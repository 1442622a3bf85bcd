//! How an answer shows that it is one page of several.

use serde_json::Value;

use super::find_in_tables;
use crate::base::json::{fields_of, is_blank, list_of, str_of};
use crate::base::text::{is_spelling_of, letters};

const HAS_MORE: &[&str] = &["hasmore", "hasnextpage", "hasnext", "istruncated", "more"];
const IS_LAST: &[&str] = &["islastpage", "lastpage", "islast", "last"];
/// The keys that count all the items. So may a bare `total` or `count`.
const COUNTS: &[&str] = &[
    "totalcount",
    "totalitems",
    "totalresults",
    "totalelements",
    "totalsize",
    "totalrows",
    "totalrecords",
    "totalentries",
    "totalhits",
    "estimatedtotalhits",
    "numfound",
    "odatacount",
];
/// The usual keys of the list that such a count is of, and those of lists that stand beside it.
const ITEMS: &[&str] =
    &["data", "items", "results", "rows", "records", "hits", "resources", "docs"];
const SIDE_LISTS: &[&str] = &["included", "facets", "fields", "columns", "links", "warnings"];
const OFFSETS: &[&str] = &["offset", "skip", "startat"];
const PAGES: &[&str] = &["page", "currentpage", "pagenumber"];
/// The keys that lead to a list's next page. Some APIs fill them on the last page too.
const CURSORS: &[&str] = &["continue", "continuation", "continuationtoken", "lastevaluatedkey"];
/// So does `next`, alone or before one of these.
const NEXT_WHAT: &[&str] = &[
    "page", "token", "cursor", "link", "url", "uri", "offset", "marker", "key", "batch", "records",
];
/// How a tool that answers in words ends a part.
const MORE_TO_COME: &[&str] =
    &["truncated", "next page", "more results", "more characters", "more lines", "more rows"];

fn is_a_cursor(key: &str, value: &Value) -> bool {
    let is_opaque = || str_of(value).contains(char::is_alphabetic);
    let is_next = |key: String| {
        let what = key.trim_start_matches("odata").strip_prefix("next");
        what.is_some_and(|what| what.is_empty() || NEXT_WHAT.iter().any(|it| what.starts_with(it)))
    };
    !is_blank(value)
        && (is_spelling_of(key, CURSORS)
            || (key.contains(['x', 'X']) && is_next(letters(key)))
            || (key == "offset" && is_opaque()))
}

pub fn says_that_more_is_to_come(text: &str) -> bool {
    let last_line = text.trim_end().lines().next_back().unwrap_or_default().to_lowercase();
    let end = &last_line[last_line.floor_char_boundary(last_line.len().saturating_sub(200))..];
    MORE_TO_COME.iter().any(|phrase| end.contains(phrase))
}

pub fn is_a_side_list(key: &str) -> bool {
    is_spelling_of(key, SIDE_LISTS)
}

/// The key of a count that is more than all the items which an answer lists.
pub fn unmet_count(body: &Value) -> Option<&str> {
    Tables::of(body).unmet_count(true)
}

/// A state may well have a counter, or a `next` id, so those are not taken for signs of paging.
pub fn is_part_of_a_state(state: &Value) -> bool {
    let is_cursor = |(key, it): (&str, &Value)| {
        is_a_cursor(key, it) && !(key == "next" && (it.is_number() || it.is_array()))
    };
    let tables = Tables::of(state);
    tables.have_next_page(&|_| false)
        || tables.fields().any(is_cursor)
        || tables.unmet_count(false).is_some()
}

/// The tables in which an answer speaks of itself, the outermost first.
pub struct Tables<'a> {
    body: &'a Value,
    all: Vec<&'a Value>,
}

impl<'a> Tables<'a> {
    pub fn of(body: &'a Value) -> Self {
        let mut all = Vec::new();
        find_in_tables(body, &mut |table, _| {
            all.push(table);
            None::<()>
        });
        Self { body, all }
    }

    pub fn fields(&self) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.all.iter().flat_map(|table| fields_of(table))
    }

    /// `is_expected` picks out the keys to which the suite gives a meaning of its own.
    pub fn have_cursor(&self, is_expected: &dyn Fn(&str) -> bool) -> bool {
        self.fields().any(|(key, it)| is_a_cursor(key, it) && !is_expected(key))
    }

    pub fn have_next_page(&self, is_expected: &dyn Fn(&str) -> bool) -> bool {
        let is_next = |link: &Value| link["rel"] == "next" || link["relation"] == "next";
        let says_so = |(key, it): (&str, &Value)| {
            (says_more(key, it) == Some(true) && !is_expected(key))
                || (["link", "links"].contains(&key) && list_of(it).any(is_next))
        };
        self.fields().any(says_so) || self.all.iter().any(|table| counts_further_pages(table))
    }

    pub fn unmet_count(&self, with_bare_counts: bool) -> Option<&'a str> {
        let mut counts = self.counts(with_bare_counts).peekable();
        counts.peek()?;
        // How much the earlier pages held is not known.
        let is_a_later_page = |table: &&Value| {
            number_at(table, OFFSETS) > Some(0) || number_at(table, PAGES) > Some(1)
        };
        let is_last = self.fields().any(|(key, it)| says_more(key, it) == Some(false))
            || self.all.iter().any(is_a_later_page);
        let listed = self.items_listed();
        let is_due = !is_last && (listed > 0 || self.have_cursor(&|_| false));
        counts.find(|(_, count)| is_due && *count > listed).map(|(key, _)| key)
    }

    /// Each count of all the items, with its key.
    fn counts(&self, with_bare_counts: bool) -> impl Iterator<Item = (&'a str, u64)> {
        let counts_other_things = |table: &Value| {
            let is_at = |key: &&str| std::ptr::eq(&self.body[key], table);
            !table["id"].is_null() || is_a_bill(table) || ["_shards", "usage"].iter().any(is_at)
        };
        self.all.iter().flat_map(move |&table| {
            let is_count = move |(key, _): &(&str, u64)| {
                is_spelling_of(key, COUNTS)
                    || (with_bare_counts
                        && is_spelling_of(key, &["total", "count"])
                        && !counts_other_things(table))
            };
            let numbers = fields_of(table)
                .filter_map(|(key, it)| Some((key, whole_number(it.get("value").unwrap_or(it))?)));
            numbers.filter(is_count)
        })
    }

    fn items_listed(&self) -> u64 {
        let lists =
            || self.fields().filter_map(|(key, it)| Some((key, it.as_array()?.len() as u64)));
        let has_usual_key = lists().any(|(key, _)| is_spelling_of(key, ITEMS));
        let is_of_items = |(key, _): &(&str, u64)| match has_usual_key {
            true => is_spelling_of(key, ITEMS),
            false => !is_a_side_list(key),
        };
        lists().filter(is_of_items).map(|(_, length)| length).sum()
    }
}

/// What a flag such as `has_more` or `is_last` says.
fn says_more(key: &str, value: &Value) -> Option<bool> {
    let flag = value.as_bool()?;
    is_spelling_of(key, HAS_MORE).then_some(flag).or(is_spelling_of(key, IS_LAST).then_some(!flag))
}

/// Its `total` is a price.
fn is_a_bill(table: &Value) -> bool {
    !table["currency"].is_null()
}

/// Protocol buffers and some database drivers write one as text.
fn whole_number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

fn number_at(table: &Value, keys: &[&str]) -> Option<u64> {
    let mut numbers = fields_of(table).filter_map(|(key, value)| Some((key, whole_number(value)?)));
    numbers.find(|(key, _)| is_spelling_of(key, keys)).map(|(_, number)| number)
}

/// As in `{"page": 1, "total_pages": 4}` or `{"offset": 0, "limit": 10, "total": 32}`.
fn counts_further_pages(table: &Value) -> bool {
    if fields_of(table).all(|(_, value)| whole_number(value).is_none()) {
        return false;
    }
    let number = |keys: &[&str]| number_at(table, keys);
    let page = number(PAGES).unwrap_or(1).max(1);
    let shown = number(&["limit", "perpage", "pagesize", "maxresults"]).map(|size| {
        number(OFFSETS).map_or(size.saturating_mul(page), |at| at.saturating_add(size))
    });
    let total = || number(COUNTS).or(number(&["total"]).filter(|_| !is_a_bill(table)));
    let has_list = || {
        fields_of(table).any(|(_, value)| value.is_array()) || number(&["offset", "page"]).is_some()
    };
    number(&["totalpages", "pagecount", "lastpage"]) > Some(page)
        || (shown.is_some() && total() > shown && has_list())
}
