//! Compares the configuration that a system says it has loaded with the control's files.

use std::path::Path;

use serde_json::Value;

use super::Inputs;
use crate::base::json::{children, to_text};
use crate::base::{Source, json, sha256};
use crate::model::{Config, Loaded};

/// The name of its hash among the control's `config`, where no file holds the same.
pub const LOCATION: &str = "what the system has loaded";
/// A larger file, such as a model's weights, can match only by its hash.
const MAX_COMPARED: u64 = 16 << 20;

/// What editors and `sed -i` leave beside a file. A copy of the old policy is not the policy.
const BACKUPS: [&str; 7] = [".bak", ".orig", ".old", ".save", ".swp", ".backup", "~"];

/// A list or a table of several matches if each of its parts does. A key that names one of the files
/// must match that file.
pub fn compare(loaded: &Value, inputs: &Inputs) -> Loaded {
    let is_backup =
        |config: &Config| BACKUPS.iter().any(|ending| config.location.ends_with(ending));
    let files: Vec<_> = inputs.config_files().filter(|(config, _)| !is_backup(config)).collect();
    let file_of = |(key, part): (&str, &Value)| {
        let is_named = |config: &Config| {
            let (key, location) = (Path::new(key), Path::new(&config.location));
            key.file_name().is_some() && (key.ends_with(location) || location.ends_with(key))
        };
        let names_one = files.iter().any(|(config, _)| is_named(config));
        // Nothing at all would match any empty file.
        let is_empty = to_text(part).trim().is_empty() || part.is_null();
        let mut candidates = files.iter().filter(|(config, _)| {
            if names_one { is_named(config) } else { !is_empty || files.len() == 1 }
        });
        candidates
            .find(|(config, path)| holds(config, path, part))
            .map(|(config, _)| config.location.clone())
    };
    let matches = file_of(("", loaded))
        .map(|whole| vec![whole])
        .or_else(|| children(loaded).map(file_of).collect());
    Loaded { sha256: sha256(to_text(loaded).as_bytes()), matches: matches.unwrap_or_default() }
}

/// Whether the file has this hash, this text or this data.
fn holds(config: &Config, path: &Path, loaded: &Value) -> bool {
    let hash = loaded.as_str().map(|text| text.trim().trim_start_matches("sha256:").to_lowercase());
    if hash.is_some() && hash == config.sha256 {
        return true;
    }
    let is_small = path.metadata().is_ok_and(|file| file.len() <= MAX_COMPARED);
    let Some(Ok(Source { text, .. })) = is_small.then(|| Source::read(path)) else { return false };
    let data = match path.extension().and_then(|ending| ending.to_str()) {
        Some("toml") => toml::from_str(&text).ok(),
        Some("yaml" | "yml") => serde_saphyr::from_str(&text).ok(),
        _ => json::parse::<Value>(&text).ok(),
    };
    let is_same_text = |loaded: &str| loaded.trim().lines().eq(text.trim().lines());
    data.as_ref() == Some(loaded)
        || loaded.as_str().is_some_and(is_same_text)
        || (loaded.is_null() && text.trim().is_empty())
}
