//! What a web page shows its reader.

use html5gum::{DefaultEmitter, Token, Tokenizer};

pub fn is_page(text: &str) -> bool {
    text.starts_with('<') && text.contains("</")
}

/// Each run of text between its tags, apart from scripts and styles.
pub fn shown_texts(page: &str) -> Vec<String> {
    let (mut emitter, mut texts, mut is_code) = (DefaultEmitter::default(), Vec::new(), false);
    emitter.naively_switch_states(true);
    for token in Tokenizer::new_with_emitter(page, emitter).flatten() {
        match token {
            Token::String(text) if !is_code => {
                texts.push(String::from_utf8_lossy(&text).trim().to_owned())
            }
            Token::StartTag(tag) => is_code = [&b"script"[..], b"style"].contains(&&tag.name[..]),
            Token::EndTag(_) => is_code = false,
            _ => {}
        }
    }
    texts.retain(|text| !text.is_empty());
    texts
}
