//! Small helpers for putting users' words into messages.

use std::borrow::Cow;
use std::path::Path;

/// Whether a terminal would act on the character, hide it, or reorder text around it.
pub fn is_unsafe(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_control();
    }
    c.is_control()
        || matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn has_unsafe(text: &str) -> bool {
    // With no early exit, plain ASCII is checked many bytes at a time.
    !text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'))
        && text.contains(is_unsafe)
}

/// The text with control characters spelt out, so that it stays one harmless line.
pub fn printable(text: &str) -> String {
    if !has_unsafe(text) {
        return text.to_owned();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

pub fn printable_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// Its words on one line.
pub fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The first `most` characters, with an ellipsis if there were more.
pub fn clip(text: &str, most: usize) -> Cow<'_, str> {
    match (text.len() > most).then(|| text.char_indices().nth(most)).flatten() {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// Text from a case or a target, as one printable line of bounded length.
pub fn one_line(text: &str, most: usize) -> String {
    printable(&clip(text, most))
}

/// Whether a name such as `getOrder`, `get_order` or `GET-ORDER` has one of the words.
pub fn is_named_with(name: &str, words: &[&str]) -> bool {
    let is_mixed = name.contains(char::is_lowercase);
    name.split(|c: char| !c.is_alphanumeric()).any(|mut part| {
        while !part.is_empty() {
            let start = part.rfind(|c: char| is_mixed && c.is_uppercase()).unwrap_or(0);
            if words.iter().any(|word| word.eq_ignore_ascii_case(&part[start..])) {
                return true;
            }
            part = &part[..start];
        }
        false
    })
}

/// A text without its letter case, spacing and punctuation.
pub fn letters(text: &str) -> String {
    let mut letters = text.to_lowercase();
    letters.retain(char::is_alphanumeric);
    letters
}

/// Whether the text is one of the words, but for letter case, spacing and punctuation. The words are
/// in lowercase ASCII letters.
pub fn is_spelling_of(text: &str, words: &[&str]) -> bool {
    let (mut letters, mut length) = ([0; 24], 0);
    for byte in text.bytes().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()) {
        let Some(letter) = letters.get_mut(length) else { return false };
        (*letter, length) = (byte.to_ascii_lowercase(), length + 1);
    }
    words.iter().any(|word| word.as_bytes() == &letters[..length])
}

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let length = name.chars().count();
    let allowed = (length / 4).clamp(1, 3);
    candidates
        .into_iter()
        .map(|candidate| (candidate.to_lowercase(), candidate))
        .filter(|(lower, _)| lower.chars().count().abs_diff(length) <= allowed)
        .map(|(lower, candidate)| (strsim::osa_distance(&name, &lower), candidate))
        .filter(|&(distance, _)| distance <= allowed)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// The items, with `separator` between each two.
pub fn join(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// "`a`, `b`, `c`".
pub fn quoted<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    join(names.into_iter().map(|name| format!("`{name}`")), ", ")
}

/// "`a`, `b`, `c` and 4 more".
pub fn some_of<S: AsRef<str>>(names: &[S]) -> String {
    let shown = quoted(names.iter().take(3).map(AsRef::as_ref));
    match names.len() {
        0..=3 => shown,
        all => format!("{shown} and {} more", all - 3),
    }
}

/// "1 case", "2 cases".
pub fn plural(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// An operating system's reason, without its error number.
pub fn os_cause(error: &std::io::Error) -> String {
    let text = error.to_string();
    lower_first(text.split(" (os error").next().unwrap_or(&text))
}

/// Lowers the capital that starts a sentence, and leaves an acronym alone.
pub fn lower_first(text: &str) -> String {
    match text.as_bytes() {
        [first, second, ..] if first.is_ascii_uppercase() && !second.is_ascii_uppercase() => {
            format!("{}{}", first.to_ascii_lowercase() as char, &text[1..])
        }
        _ => text.to_owned(),
    }
}

/// Where `word` first stands in `text` other than as part of a longer name.
pub fn find_word(text: &str, word: &str) -> Option<usize> {
    let in_name = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(word).map(|(at, _)| at).find(|&at| {
        !word.is_empty()
            && !text[..at].ends_with(in_name)
            && !text[at + word.len()..].starts_with(in_name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}\x7f"), r"é\u{1b}[2J\n\u{202e}\u{7f}");
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        assert_eq!(nearest("gaol", ["id", "goal"]), Some("goal"));
        assert_eq!(nearest("colour", ["id", "goal"]), None);
    }

    #[test]
    fn a_name_has_a_word_in_any_style_but_not_as_part_of_another() {
        for name in ["get", "getOrder", "order_get", "GET-ORDER", "é.bulkGetAll"] {
            assert!(is_named_with(name, &["get"]), "{name}");
        }
        for name in ["", "budget", "GETORDER", "getter", "forgetÉ"] {
            assert!(!is_named_with(name, &["get"]), "{name}");
        }
    }
}
