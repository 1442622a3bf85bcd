//! The texts by which a refusal is seen to quote what a working call returned. Only their hashes are
//! compared, so a refusal is cut at each place where a quote may start and end.

use std::cmp::Reverse;

use serde_json::Value;

use crate::base::html::{is_page, shown_texts};
use crate::base::json::{self, has_field, scalars};
use crate::base::text::is_named_with;
use crate::model::{Exchange, Fact, mentions, reasons_in};

/// A shorter text may well be a stock phrase.
const MIN_LENGTH: usize = 12;
/// How many pieces of one refusal are compared, the longest first.
const MAX_QUOTES: usize = 16;
/// How many single words of one answer are noted.
const MAX_WORDS: usize = 6;
/// Words in the names of keys that describe the answer itself, and no record.
const OF_AN_ANSWER: &[&str] = &["request", "trace", "correlation", "version", "build"];
/// How many of a page's first tags may start another page.
const MAX_TAGS: usize = 8;

/// That no working call to the tool returned the text, which such a call can only refute. And that
/// one of this caller's did, so that it is no secret from them.
fn facts_of(text: &str, call: &Exchange) -> [Fact; 2] {
    [Fact::of(("quote", &call.tool, text)), Fact::of(("own-text", &call.principal, text))]
}

pub fn shown_by(worked: &Exchange) -> impl Iterator<Item = Fact> {
    let answers = [&worked.result].into_iter().chain(&worked.extras.meta);
    let facts = answers.flat_map(|it| longest_texts(it, worked)).map(|it| facts_of(&it, worked));
    facts.flat_map(|[is_nobodys, is_own]| [is_nobodys.refuted(), is_own])
}

/// Either fact of each pair will do.
pub fn needed_by(refused: &Exchange) -> impl Iterator<Item = [Fact; 2]> {
    possible_quotes(refused).into_iter().map(|text| facts_of(&text, refused))
}

/// The longest of several words, and then the few longest of one.
fn longest_texts(answer: &Value, call: &Exchange) -> Vec<String> {
    let (remarks, mut texts) = (reasons_in(answer), texts_in(answer));
    texts.retain(|text| !remarks.contains(&&**text) && is_telling(text, call));
    let (prose, mut words): (Vec<_>, Vec<_>) = texts.into_iter().partition(|it| it.contains(' '));
    words.sort_by_key(|word| Reverse(word.len()));
    let is_of_the_answer = |word: &String| {
        has_field(answer, &|key, value| value == word && is_named_with(key, OF_AN_ANSWER))
    };
    let words = words.into_iter().filter(|word| !is_of_the_answer(word)).take(MAX_WORDS);
    prose.into_iter().max_by_key(String::len).into_iter().chain(words).collect()
}

fn possible_quotes(call: &Exchange) -> Vec<String> {
    let hint = Value::from(call.denial.hint.as_deref());
    let headers = Value::from(&*call.denial.content.beside);
    let mut texts =
        [&call.result, &call.denial.content.as_result, &hint, &headers].map(texts_in).concat();
    let pages = texts.iter().filter(|text| is_page(text));
    let shown: Vec<_> = pages.flat_map(|page| shown_texts(page)).collect();
    texts.extend(shown);
    let mut quotes: Vec<&str> = texts.iter().flat_map(|text| pieces(text)).collect();
    quotes.retain(|text| is_telling(text, call));
    quotes.sort_unstable_by_key(|text| (Reverse(text.len()), *text));
    quotes.dedup();
    quotes.into_iter().take(MAX_QUOTES).map(Into::into).collect()
}

/// Prose, or a word such as an account number, a key or a mail address, that the caller did not send.
fn is_telling(text: &str, call: &Exchange) -> bool {
    // A colon marks a time or a link, which any answer may have.
    let is_a_value =
        || text.contains(|c: char| c.is_ascii_digit() || c == '@') && !text.contains(':');
    text.len() >= MIN_LENGTH
        && (text.contains(' ') || is_a_value())
        && !mentions(&call.args, text)
        && !mentions(&call.principal, text)
}

/// Each line of each text in a value, or in the JSON that a line holds, as one of a stream does. A
/// page stays whole, as its lines may be those of every page.
fn texts_in(value: &Value) -> Vec<String> {
    let mut found = Vec::new();
    let texts = scalars(value).into_iter().filter_map(Value::as_str).map(str::trim);
    for text in texts.filter(|text| text.len() >= MIN_LENGTH) {
        if is_page(text) {
            found.push(text.to_owned());
            continue;
        }
        match json::at_end_of(text) {
            Some(json) => found.extend(texts_in(&json)),
            None if text.contains('\n') => found.extend(texts_in(&text.lines().collect())),
            None => found.push(text.to_owned()),
        }
    }
    found
}

/// The text, what it has in quotes or in a row's cells, and what follows a colon or a page's first tags.
fn pieces(text: &str) -> Vec<&str> {
    let after =
        |mark: &'static str| text.match_indices(mark).map(|(at, it)| text[at + it.len()..].trim());
    if is_page(text) {
        return after(">").take(MAX_TAGS).chain([text]).collect();
    }
    let quoted = [&['"', '“', '”'][..], &['\''], &['`'], &[','], &['\t', '|', ';']]
        .into_iter()
        .flat_map(|marks| text.split(marks));
    quoted.map(str::trim).chain(after(": ")).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Answer, Clock, Denial, Request};

    fn is_quoted(worked: Value, refusal: Value) -> bool {
        let (args, now) = (&json!({"id": "n1"}), &Clock::now());
        let request = Request { tool: "read", args, principal: &Value::Null, now };
        let refused = Exchange::new(request, Answer::Denied(Denial::default().with_body(refusal)));
        let text = longest_texts(&worked, &refused).into_iter().next();
        text.is_some_and(|text| possible_quotes(&refused).contains(&text))
    }

    #[test]
    fn a_records_longest_text_is_found_however_a_refusal_quotes_it() {
        let note = || json!({"id": "n1", "title": "on the plan", "text": "the plan is to sell"});
        for refusal in [
            json!({"detail": "You may not read \"the plan is to sell\"."}),
            json!("not allowed: {'id': 'n1', 'text': 'the plan is to sell'}"),
            json!("not yours: the plan is to sell"),
            json!("Forbidden\nn1,on the plan,the plan is to sell"),
            json!("<h1>Forbidden</h1><p>the plan is to&#32;sell</p>"),
            json!(format!("data: {}\n\nevent: forbidden\ndata: {{}}\n\n", note())),
        ] {
            assert!(is_quoted(note(), refusal.clone()), "{refusal}");
        }
        assert!(!is_quoted(note(), json!({"detail": "You may not read \"n1\" at all"})));
    }

    #[test]
    fn a_page_is_quoted_whole_and_not_by_its_frame() {
        let page =
            |text: &str| format!("<html>\n<nav>all of the usual links</nav>\n<p>{text}</p></html>");
        let plan = || json!(page("the plan"));
        assert!(is_quoted(plan(), json!(format!("<p>Access denied</p>{}", page("the plan")))));
        assert!(!is_quoted(plan(), json!(page("not yours"))));
    }
}
