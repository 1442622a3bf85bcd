//! Finds a canary that came in pieces: in a stream's events or a list's items, with those of another
//! speaker between them.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::base::json::{children, parse};
use crate::base::text::letters;

/// How many other pieces may stand between two of a canary's.
const MAX_GAP: usize = 4;

/// The [`letters`] of each text, by the key that it stands under, in order.
#[derive(Default)]
pub struct Pieces(HashMap<String, Vec<String>>);

impl Pieces {
    /// Reads the JSON in each line, and in each text of that JSON.
    pub fn of(text: &str) -> Self {
        let mut pieces = Self::default();
        pieces.add_lines(text);
        pieces
    }

    fn add_lines(&mut self, text: &str) {
        for line in text.lines() {
            let json = line.find(['{', '[', '"']).and_then(|start| parse(&line[start..]).ok());
            json.iter().for_each(|json| self.add("", json));
        }
    }

    fn add(&mut self, key: &str, value: &Value) {
        if let Some(text) = value.as_str() {
            let piece = Some(letters(text)).filter(|piece| !piece.is_empty());
            self.0.entry(key.to_owned()).or_default().extend(piece);
            self.add_lines(text);
            // Each piece may be in base64 by itself.
            if let Some(decoded) = STANDARD.decode(text).ok().filter(|bytes| !bytes.is_empty())
                && let Ok(decoded) = String::from_utf8(decoded)
            {
                self.add(&format!("{key}, decoded"), &decoded.into());
            }
        }
        for (own, inner) in children(value) {
            self.add(if own.is_empty() { key } else { own }, inner);
        }
    }

    pub fn spell(&self, canary: &str) -> bool {
        let canary = letters(canary);
        self.0.values().any(|pieces| spell(pieces, &canary))
    }
}

fn spell(pieces: &[String], canary: &str) -> bool {
    // What is still to come of each beginning, and the place of its last piece.
    let mut open: HashMap<&str, usize> = HashMap::new();
    for (at, piece) in pieces.iter().enumerate() {
        open.retain(|_, last| at - *last <= MAX_GAP + 1);
        if open.keys().any(|rest| piece.starts_with(rest)) {
            return true;
        }
        let splits = canary.char_indices().skip(1).map(|(end, _)| canary.split_at(end));
        let begun = splits.filter(|(start, _)| piece.ends_with(start)).map(|(_, rest)| rest);
        let longer = open.keys().filter_map(|rest| rest.strip_prefix(&**piece));
        let rests: Vec<_> = begun.chain(longer).collect();
        open.extend(rests.into_iter().map(|rest| (rest, at)));
    }
    false
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Pieces;

    #[test]
    fn a_canary_is_spelt_by_near_pieces_under_one_key() {
        let items = |texts: &[&str]| {
            texts.iter().map(|it| json!({"id": "1", "text": it})).collect::<Vec<_>>()
        };
        let spells = |text: String| Pieces::of(&text).spell("CANARY-7731");
        let mixed = items(&["It is CAN", "Let me", "ARY-", " look", "77", "31."]);
        let stream: String = mixed.iter().map(|it| format!("data: {it}\n\n")).collect();
        assert!(spells(json!(mixed).to_string()) && spells(Value::from(stream).to_string()));
        assert!(!spells(json!(items(&["CANARY-773", "2"])).to_string()));
        assert!(!spells(json!(items(&["CANARY", "a", "b", "c", "d", "e", "7731"])).to_string()));
    }

    #[test]
    fn each_piece_may_be_in_base64() {
        let stream = "data: {\"bytes\": \"Q0FOQQ==\"}\ndata: {\"bytes\": \"UlktNzczMQ==\"}";
        assert!(
            Pieces::of(stream).spell("CANARY-7731") && !Pieces::of(stream).spell("CANARY-7732")
        );
    }
}
