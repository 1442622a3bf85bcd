//! The texts that one argument has had: listed if they are few, and else what they have in common.

use std::collections::BTreeSet;

use chrono::{DateTime, NaiveDate};

use super::shape::Bound;
use crate::diagnostics::text::is_unsafe;

#[derive(Default)]
pub struct Words {
    pub distinct: BTreeSet<String>,
    pub count: usize,
}

/// A string between `quote`s, in the escapes that CEL and TOML share.
pub fn escaped(text: &str, quote: char) -> String {
    let escape = |c: char| match c {
        c if c == quote || c == '\\' => format!("\\{c}"),
        '\n' => "\\n".to_owned(),
        c if is_unsafe(c) => format!("\\U{:08x}", c as u32),
        c => c.to_string(),
    };
    format!("{quote}{}{quote}", text.chars().map(escape).collect::<String>())
}

/// A CEL string.
pub fn literal(text: &str) -> String {
    escaped(text, '\'')
}

pub fn list<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    format!("[{}]", texts.into_iter().map(literal).collect::<Vec<_>>().join(", "))
}

fn matching(path: &str, said: String, pattern: &str) -> Bound {
    Bound::new(said, format!("{path}.matches({})", literal(pattern)))
}

impl Words {
    pub fn add(&mut self, text: &str) {
        self.count += 1;
        self.distinct.insert(text.to_owned());
    }

    fn all(&self) -> impl Iterator<Item = &str> + Clone {
        self.distinct.iter().map(String::as_str)
    }

    pub fn bound(&self, path: &str, most_listed: usize) -> Option<Bound> {
        let longest = self.all().map(str::len).max()?;
        let found = (self.times(path))
            .or_else(|| self.listed(path, most_listed))
            .or_else(|| self.addresses(path, most_listed))
            .or_else(|| self.places(path, most_listed))
            .or_else(|| self.codes(path, longest));
        Some(found.unwrap_or_else(|| {
            let said = format!("any text of up to {longest} bytes");
            Bound::new(said, format!("size(bytes({path})) <= {longest}"))
        }))
    }

    /// A bound on past dates would refuse every future one.
    fn times(&self, path: &str) -> Option<Bound> {
        let (first, last) = (self.distinct.first()?, self.distinct.last()?);
        let said = |what| format!("any {what} (seen from {first} to {last})");
        let is_date =
            |text: &str| text.len() == 10 && NaiveDate::parse_from_str(text, "%F").is_ok();
        let day = "^[0-9]{4}-[0-9]{2}-[0-9]{2}";
        if self.all().all(|text| DateTime::parse_from_rfc3339(text).is_ok()) {
            Some(matching(path, said("time"), &format!("{day}[Tt ][0-9:.+Zz-]{{9,30}}$")))
        } else {
            self.all().all(is_date).then(|| matching(path, said("date"), &format!("{day}$")))
        }
    }

    /// Sentences are listed only if they recur, as set phrases do.
    fn listed(&self, path: &str, most: usize) -> Option<Bound> {
        let is_prose = self.all().any(|text| text.split_whitespace().count() > 3);
        let is_few =
            self.distinct.len() <= most && (!is_prose || self.distinct.len() * 2 <= self.count);
        let all = list(self.all());
        is_few.then(|| Bound::new(format!("one of {all}"), format!("{path} in {all}")))
    }

    /// The part that `anchor` finds in every text, if there are few of those.
    fn anchors<'a>(
        &'a self,
        most: usize,
        anchor: impl Fn(&'a str) -> Option<&'a str>,
    ) -> Option<(String, String)> {
        let anchors: BTreeSet<&str> = self.all().map(anchor).collect::<Option<_>>()?;
        let escaped: Vec<_> = anchors.iter().map(|anchor| regex::escape(anchor)).collect();
        (anchors.len() <= most.max(1)).then(|| (list(anchors), escaped.join("|")))
    }

    fn addresses(&self, path: &str, most: usize) -> Option<Bound> {
        let is_local = |c: char| c.is_ascii_alphanumeric() || "._+'-".contains(c);
        let (said, domains) = self.anchors(most, |text| {
            let (local, domain) = text.split_once('@')?;
            (!local.is_empty() && local.chars().all(is_local) && !domain.contains(' '))
                .then_some(domain)
        })?;
        Some(matching(
            path,
            format!("an address at {said}"),
            &format!("^[A-Za-z0-9._+'-]+@({domains})$"),
        ))
    }

    /// Paths and URLs: by their folders, or else by their first folder or host.
    fn places(&self, path: &str, most: usize) -> Option<Bound> {
        let up_to = |text: &'_ str, find: fn(&str) -> Option<usize>| {
            let skipped = text.find("://").map_or(1, |at| at + 3);
            let end = skipped + find(text.get(skipped..)?)?;
            let is_in_place = |c: char| c.is_alphanumeric() || "/:._~@%+- ".contains(c);
            let root = &text[..end];
            (root.chars().all(is_in_place) && root.split(' ').count() < 3).then_some(end)
        };
        let finders: [fn(&str) -> Option<usize>; 2] =
            [|rest| rest.rfind('/'), |rest| rest.find('/')];
        let (said, roots) = (finders.into_iter())
            .find_map(|find| self.anchors(most, |text| Some(&text[..=up_to(text, find)?])))?;
        let mut bound =
            matching(path, format!("starting with one of {said}"), &format!("^({roots})"));
        let climbs = regex::Regex::new(CLIMBS).ok()?;
        if !self.all().any(|text| climbs.is_match(text)) {
            bound.cel += &format!(" && !{path}.matches({})", literal(CLIMBS));
            bound.said += ", without '..'";
        }
        Some(bound)
    }

    /// Identifiers: their common start, and the kinds of character in the rest.
    fn codes(&self, path: &str, longest: usize) -> Option<Bound> {
        let (first, last) = (self.distinct.first()?, self.distinct.last()?);
        let shared = first.bytes().zip(last.bytes()).take_while(|(a, b)| a == b).count();
        let start = first[..first.floor_char_boundary(shared)]
            .trim_end_matches(|c: char| c.is_ascii_digit());
        let class = |c: char| match c {
            '0'..='9' => Some("0-9".to_owned()),
            'a'..='z' => Some("a-z".to_owned()),
            'A'..='Z' => Some("A-Z".to_owned()),
            c => c.is_ascii_punctuation().then(|| regex::escape(&c.to_string())),
        };
        let rests = self.all().flat_map(|text| text[start.len()..].chars());
        let classes: BTreeSet<String> = rests.map(class).collect::<Option<_>>()?;
        let (least, most) = (self.all().map(str::len).min()? - start.len(), longest - start.len());
        let pattern =
            format!("^{}[{}]{{{least},{most}}}$", regex::escape(start), String::from_iter(classes));
        (1..=200).contains(&most).then(|| matching(path, format!("like {pattern}"), &pattern))
    }
}

/// A step to the folder above, plain or percent-encoded.
const CLIMBS: &str = r"(?i)(^|/|\\|%2f|%5c)(\.|%2e){2}($|/|\\|%2f|%5c|\?|#)";
