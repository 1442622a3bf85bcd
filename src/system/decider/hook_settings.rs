//! The pre-tool hooks that a coding agent's settings file registers.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::hook::{EVENT, HookCommand};
use crate::base::json::to_text;
use crate::base::{Result, Source};

/// Which tools a hook is run for.
#[derive(Clone)]
pub struct Matcher(String, Regex);

impl Matcher {
    /// Plain names, with `|` between them, match exactly. Anything else is a regular expression.
    pub fn new(written: &str) -> Result<Self> {
        let written = if written.is_empty() { "*" } else { written };
        let is_names = written.chars().all(|c| c.is_ascii_alphanumeric() || "_|".contains(c));
        let pattern = match written {
            "*" => String::new(),
            names if is_names => format!("^({names})$"),
            pattern => pattern.to_owned(),
        };
        let pattern = Regex::new(&pattern)
            .map_err(|_| diagnostic!("the matcher `{written}` is not a regular expression"))?;
        Ok(Self(written.to_owned(), pattern))
    }

    pub fn covers(&self, tool: &str) -> bool {
        self.1.is_match(tool)
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Registered {
    pub matcher: Matcher,
    pub command: HookCommand,
    pub timeout: Option<Duration>,
    /// The agent stops the call if the hook breaks.
    pub fails_closed: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    #[serde(default)]
    hooks: Events,
    #[serde(default)]
    disable_all_hooks: bool,
    /// The agent sets these for itself, and so for its hooks.
    #[serde(default)]
    env: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
struct Events {
    #[serde(default, rename = "PreToolUse")]
    before_a_tool: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    #[serde(default)]
    matcher: String,
    hooks: Vec<Handler>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Handler {
    r#type: String,
    command: Option<String>,
    /// With these, no shell is used.
    args: Option<Vec<String>>,
    /// In seconds.
    timeout: Option<f64>,
    /// It runs in the background, and so can stop nothing.
    #[serde(default)]
    r#async: bool,
    /// The same, and it wakes the agent afterwards.
    #[serde(default)]
    async_rewake: bool,
    r#if: Option<String>,
    on_failure: Option<String>,
}

fn enabled(source: &Source) -> Result<File> {
    let whole = 0..source.text.len();
    let file: File = source.json(whole.clone())?;
    if file.disable_all_hooks {
        let error = diagnostic!("`disableAllHooks` is set, so the agent runs no hook");
        return Err(source.locate(whole, error));
    }
    Ok(file)
}

/// The hooks, and the variables that they run with.
pub fn read(path: &Path) -> Result<(Vec<Registered>, BTreeMap<String, String>)> {
    let source = Source::read(path)?;
    let File { hooks, mut env, .. } = enabled(&source)?;
    // The agent reads both, and either can turn every hook off. The local one's variables win.
    let beside = ["settings.json", "settings.local.json"].map(|name| path.with_file_name(name));
    for other in beside.iter().filter(|other| beside.iter().any(|it| it == path) && other.exists())
    {
        env.extend(enabled(&Source::read(other)?)?.env);
    }
    let locate = |error| source.locate(0..source.text.len(), error);
    let mut all = Vec::new();
    for Group { matcher, hooks } in hooks.before_a_tool {
        let matcher = Matcher::new(&matcher).map_err(locate)?;
        for handler in hooks.into_iter().filter(|handler| !handler.r#async && !handler.async_rewake)
        {
            if handler.r#if.is_some() {
                return Err(locate(diagnostic!(
                    "`if` limits when this hook runs, and evalctl cannot apply it"
                )));
            }
            let Some(line) = handler.command.filter(|_| handler.r#type == "command") else {
                return Err(locate(diagnostic!(
                    "a hook of type `{}` is not a command, so evalctl cannot run it",
                    handler.r#type
                )));
            };
            all.push(Registered {
                matcher: matcher.clone(),
                command: match handler.args {
                    Some(args) => HookCommand::Words([vec![line], args].concat()),
                    None => HookCommand::Line(line),
                },
                timeout: handler.timeout.and_then(|it| Duration::try_from_secs_f64(it).ok()),
                fails_closed: handler.on_failure.as_deref() == Some("block"),
            });
        }
    }
    if all.is_empty() {
        return Err(locate(diagnostic!("this file has no `{EVENT}` hook that can stop a call")));
    }
    let env = env.into_iter().map(|(name, value)| (name, to_text(&value).into_owned()));
    Ok((all, env.collect()))
}
