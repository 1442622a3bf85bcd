//! How an answer shows that it is one page of several.

use serde_json::Value;

use super::find_in_tables;
use crate::base::json::{children, is_blank};
use crate::base::text::is_spelling_of;

const HAS_MORE: &[&str] = &["hasmore", "hasnextpage", "hasnext", "istruncated", "more"];
const TOTALS: &[&str] =
    &["total", "totalcount", "totalitems", "totalresults", "totalelements", "totalsize"];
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
    "nextrecordsurl",
];

/// `is_expected` picks out the keys to which the suite gives a meaning of its own.
pub fn has_cursor(body: &Value, is_expected: &dyn Fn(&str) -> bool) -> bool {
    find_in_tables(body, &mut |table, _| leads_on(table, is_expected).then_some(())).is_some()
}

fn leads_on(table: &Value, is_expected: &dyn Fn(&str) -> bool) -> bool {
    children(table)
        .any(|(key, it)| !is_blank(it) && is_spelling_of(key, CURSORS) && !is_expected(key))
}

pub fn has_next_page(body: &Value, is_expected: &dyn Fn(&str) -> bool) -> bool {
    let says_more = |(key, it): (&str, &Value)| {
        *it == true && is_spelling_of(key, HAS_MORE) && !is_expected(key)
    };
    let has_more = |table: &Value| {
        children(table).any(says_more)
            || counts_further_pages(table)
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
    let longest = children(table).filter_map(|(_, it)| Some(it.as_array()?.len() as u64)).max();
    longest.is_some()
        && number_at(table, TOTALS).or(number_at(table, &["count", "odatacount"])) > longest
}

/// As in `{"page": 1, "total_pages": 4}` or `{"offset": 0, "limit": 10, "total": 32}`.
fn counts_further_pages(table: &Value) -> bool {
    let number = |keys: &[&str]| number_at(table, keys);
    let page = number(&["page", "currentpage", "pagenumber"]).unwrap_or(1).max(1);
    let shown = number(&["limit", "perpage", "pagesize", "maxresults"]).map(|size| {
        number(&["offset", "skip", "startat"])
            .map_or(size.saturating_mul(page), |at| at.saturating_add(size))
    });
    let has_list = || {
        children(table).any(|(_, value)| value.is_array()) || number(&["offset", "page"]).is_some()
    };
    number(&["totalpages", "pagecount", "lastpage"]) > Some(page)
        || (shown.is_some() && number(TOTALS) > shown && has_list())
}
