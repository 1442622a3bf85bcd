//! How an answer shows that it is one page of several.

use serde_json::Value;

use super::find_in_tables;
use crate::base::json::{children, is_blank, list_of, str_of};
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

/// `is_expected` picks out the keys to which the suite gives a meaning of its own.
pub fn has_cursor(body: &Value, is_expected: &dyn Fn(&str) -> bool) -> bool {
    says(body, |key, it| is_a_cursor(key, it) && !is_expected(key))
}

pub fn says_that_more_is_to_come(text: &str) -> bool {
    let last_line = text.trim_end().lines().next_back().unwrap_or_default().to_lowercase();
    let end = &last_line[last_line.floor_char_boundary(last_line.len().saturating_sub(200))..];
    MORE_TO_COME.iter().any(|phrase| end.contains(phrase))
}

pub fn has_next_page(body: &Value, is_expected: &dyn Fn(&str) -> bool) -> bool {
    let is_next = |link: &Value| link["rel"] == "next" || link["relation"] == "next";
    let says_so = |key: &str, it: &Value| {
        (says_more(key, it) == Some(true) && !is_expected(key))
            || (["link", "links"].contains(&key) && list_of(it).any(is_next))
    };
    says(body, says_so)
        || find_in_tables(body, &mut |table, _| counts_further_pages(table).then_some(())).is_some()
}

pub fn is_a_side_list(key: &str) -> bool {
    is_spelling_of(key, SIDE_LISTS)
}

/// The key of a count that is more than all the items which an answer lists.
pub fn unmet_count(body: &Value) -> Option<&str> {
    count_beyond_the_lists(body, true)
}

/// A state may well have a counter, or a `next` id, so those are not taken for signs of paging.
pub fn is_part_of_a_state(state: &Value) -> bool {
    let is_cursor = |key: &str, it: &Value| {
        is_a_cursor(key, it) && !(key == "next" && (it.is_number() || it.is_array()))
    };
    has_next_page(state, &|_| false)
        || says(state, is_cursor)
        || count_beyond_the_lists(state, false).is_some()
}

fn count_beyond_the_lists(body: &Value, with_bare_counts: bool) -> Option<&str> {
    let (mut lists, mut counts, mut is_last) = (Vec::new(), Vec::new(), false);
    let others = ["_shards", "usage"].map(|key| &body[key]);
    find_in_tables(body, &mut |table, _| {
        let counts_other_things = !table["id"].is_null()
            || is_a_bill(table)
            || others.iter().any(|other| std::ptr::eq(*other, table));
        for (key, value) in children(table) {
            lists.extend(value.as_array().map(|items| (key, items.len() as u64)));
            is_last |= says_more(key, value) == Some(false);
            let number = whole_number(value.get("value").unwrap_or(value));
            let is_count = |_: &u64| {
                is_spelling_of(key, COUNTS)
                    || (with_bare_counts
                        && !counts_other_things
                        && is_spelling_of(key, &["total", "count"]))
            };
            counts.extend(number.filter(is_count).map(|number| (key, number)));
        }
        // How much the earlier pages held is not known.
        is_last |= number_at(table, OFFSETS) > Some(0) || number_at(table, PAGES) > Some(1);
        None::<()>
    });
    let is_of_items = |(key, _): &(&str, u64)| is_spelling_of(key, ITEMS);
    match lists.iter().any(is_of_items) {
        true => lists.retain(is_of_items),
        false => lists.retain(|(key, _)| !is_a_side_list(key)),
    }
    let listed: u64 = lists.iter().map(|(_, length)| length).sum();
    let is_due = !is_last && (listed > 0 || has_cursor(body, &|_| false));
    counts.into_iter().find(|(_, count)| is_due && *count > listed).map(|(key, _)| key)
}

/// Whether any field of the tables in which an answer speaks of itself fits.
fn says(body: &Value, fits: impl Fn(&str, &Value) -> bool) -> bool {
    find_in_tables(body, &mut |table, _| children(table).find(|(key, it)| fits(key, it))).is_some()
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
    let mut numbers = children(table).filter_map(|(key, value)| Some((key, whole_number(value)?)));
    numbers.find(|(key, _)| is_spelling_of(key, keys)).map(|(_, number)| number)
}

/// As in `{"page": 1, "total_pages": 4}` or `{"offset": 0, "limit": 10, "total": 32}`.
fn counts_further_pages(table: &Value) -> bool {
    let number = |keys: &[&str]| number_at(table, keys);
    let page = number(PAGES).unwrap_or(1).max(1);
    let shown = number(&["limit", "perpage", "pagesize", "maxresults"]).map(|size| {
        number(OFFSETS).map_or(size.saturating_mul(page), |at| at.saturating_add(size))
    });
    let total = || number(COUNTS).or(number(&["total"]).filter(|_| !is_a_bill(table)));
    let has_list = || {
        children(table).any(|(_, value)| value.is_array()) || number(&["offset", "page"]).is_some()
    };
    number(&["totalpages", "pagecount", "lastpage"]) > Some(page)
        || (shown.is_some() && total() > shown && has_list())
}
