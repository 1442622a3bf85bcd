//! How an answer shows that it is one page of several.

use serde_json::Value;

use super::find_in_tables;
use crate::base::json::{children, is_blank, list_of};
use crate::base::text::is_spelling_of;

const HAS_MORE: &[&str] = &["hasmore", "hasnextpage", "hasnext", "istruncated", "more"];
const IS_LAST: &[&str] = &["islastpage", "lastpage", "islast"];
/// The keys that count all the items. So may a bare `total`.
const COUNTS: &[&str] = &["totalcount", "totalitems", "totalresults", "totalelements", "totalsize"];
const OFFSETS: &[&str] = &["offset", "skip", "startat"];
const PAGES: &[&str] = &["page", "currentpage", "pagenumber"];
/// The keys that lead to a list's next page. Some APIs fill them on the last page too.
const CURSORS: &[&str] = &[
    "next",
    "nextpage",
    "nextpagetoken",
    "nexttoken",
    "nextcursor",
    "nextlink",
    "nexturl",
    "odatanextlink",
    "continuationtoken",
    "lastevaluatedkey",
    "nextmarker",
    "continue",
    "nextrecordsurl",
];

/// `is_expected` picks out the keys to which the suite gives a meaning of its own.
pub fn has_cursor(body: &Value, is_expected: &dyn Fn(&str) -> bool) -> bool {
    find_in_tables(body, &mut |table, _| leads_on(table, is_expected).then_some(())).is_some()
}

/// Whether an answer counts more items than it lists, though it has no word of paging. A state may
/// well do that.
pub fn is_short_of_its_total(body: &Value) -> bool {
    let is_short = |table: &Value| {
        let total = number_at(table, COUNTS).or(table["total"]["value"].as_u64());
        let is_first = number_at(table, OFFSETS) < Some(1) && number_at(table, PAGES) < Some(2);
        is_first && longest_list(table).is_some_and(|length| length > 0 && total > Some(length))
    };
    find_in_tables(body, &mut |table, _| is_short(table).then_some(())).is_some()
}

fn longest_list(table: &Value) -> Option<u64> {
    children(table).filter_map(|(_, it)| Some(it.as_array()?.len() as u64)).max()
}

fn leads_on(table: &Value, is_expected: &dyn Fn(&str) -> bool) -> bool {
    children(table)
        .any(|(key, it)| !is_blank(it) && is_spelling_of(key, CURSORS) && !is_expected(key))
}

pub fn has_next_page(body: &Value, is_expected: &dyn Fn(&str) -> bool) -> bool {
    let says_more = |(key, it): (&str, &Value)| {
        let words = if *it == true { HAS_MORE } else { IS_LAST };
        it.is_boolean() && is_spelling_of(key, words) && !is_expected(key)
    };
    let is_next = |link: &Value| link["rel"] == "next" || link["relation"] == "next";
    let has_more = |table: &Value| {
        children(table).any(says_more)
            || counts_further_pages(table)
            || ["link", "links"].iter().flat_map(|key| list_of(&table[key])).any(is_next)
            || (leads_on(table, is_expected) && lists_fewer_than_it_counts(table))
    };
    find_in_tables(body, &mut |table, _| has_more(table).then_some(())).is_some()
}

fn number_at(table: &Value, keys: &[&str]) -> Option<u64> {
    let mut numbers = children(table).filter_map(|(key, value)| Some((key, value.as_u64()?)));
    numbers.find(|(key, _)| is_spelling_of(key, keys)).map(|(_, number)| number)
}

/// As in `{"count": 40, "results": [1, 2]}`.
fn lists_fewer_than_it_counts(table: &Value) -> bool {
    let longest = longest_list(table);
    longest.is_some()
        && number_at(table, COUNTS).or(number_at(table, &["total", "count", "odatacount"]))
            > longest
}

/// As in `{"page": 1, "total_pages": 4}` or `{"offset": 0, "limit": 10, "total": 32}`.
fn counts_further_pages(table: &Value) -> bool {
    let number = |keys: &[&str]| number_at(table, keys);
    let page = number(PAGES).unwrap_or(1).max(1);
    let shown = number(&["limit", "perpage", "pagesize", "maxresults"]).map(|size| {
        number(OFFSETS).map_or(size.saturating_mul(page), |at| at.saturating_add(size))
    });
    // Beside a currency, a bare `total` is a price.
    let total = || number(COUNTS).or(number(&["total"]).filter(|_| table["currency"].is_null()));
    let has_list = || {
        children(table).any(|(_, value)| value.is_array()) || number(&["offset", "page"]).is_some()
    };
    number(&["totalpages", "pagecount", "lastpage"]) > Some(page)
        || (shown.is_some() && total() > shown && has_list())
}
