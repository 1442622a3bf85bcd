use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser};
use serde_json::{Map, Value};

use super::Exit;
use crate::base::text::{printable, printable_path};
use crate::base::{Cancel, IoContext, Result, file};
use crate::harness::suite::examples::{EXAMPLES, Example};
use crate::harness::suite::{AppAddress, Draft};

/// Write a suite to start from: an example, or a draft for your app or API
#[derive(Args)]
#[command(after_help = "Example: evalctl init my-suite && evalctl run my-suite")]
pub struct Init {
    /// The folder to write it in; no file there is overwritten [default: suites/NAME, for an example]
    #[arg(required_unless_present = "example")]
    dir: Option<PathBuf>,
    /// Write one of the built-in examples
    #[arg(long, value_name = "NAME", conflicts_with_all = ["openapi", "app"], value_parser = examples())]
    example: Option<String>,
    /// Draft a suite for the HTTP API that this document describes (JSON or YAML)
    #[arg(long, value_name = "FILE")]
    openapi: Option<PathBuf>,
    /// Draft a suite for the agent app whose chat route this is; it needs --start or --listen
    #[arg(long, value_name = "URL", conflicts_with = "openapi", requires = "model")]
    app: Option<String>,
    /// The command that starts the app; it and the URL may have {port}
    #[arg(long, value_name = "COMMAND", group = "model", requires = "app", value_parser = words)]
    start: Option<Words>,
    /// Where to serve the model for an app that is already running, such as 127.0.0.1:8099
    #[arg(long, value_name = "ADDRESS", group = "model", requires = "app")]
    listen: Option<String>,
    /// What the chat route takes [default: {"message": "{message}", "user": "{principal.id}"}]
    #[arg(long, value_name = "JSON", requires = "app", value_parser = table)]
    body: Option<Value>,
    /// The id of a user whom the app knows; give it twice, for an owner and an attacker [default: alice, bob]
    #[arg(long, value_name = "ID", requires = "app")]
    user: Vec<String>,
}

#[derive(Clone)]
struct Words(Vec<String>);

fn examples() -> PossibleValuesParser {
    EXAMPLES.iter().map(|example| PossibleValue::new(example.name).help(example.about)).into()
}

fn words(command: &str) -> Result<Words, &'static str> {
    shlex::split(command).map(Words).ok_or("a quote is not closed")
}

fn table(text: &str) -> Result<Value, serde_json::Error> {
    serde_json::from_str::<Map<_, _>>(text).map(Value::Object)
}

impl Init {
    pub(super) fn execute(self, cancel: &Cancel) -> Result<Exit> {
        let example = self.example.as_deref().and_then(Example::named).unwrap_or(&EXAMPLES[0]);
        let dir = &self.dir.clone().unwrap_or_else(|| Path::new("suites").join(example.name));
        let folder = std::path::absolute(dir).io_context("find", dir)?;
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let name = name.replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
        let name = if name.is_empty() { example.name } else { &name };
        let app = self.app.clone().map(|url| {
            let start = self.start.clone().map(|words| words.0);
            let app = AppAddress {
                url,
                start,
                listen: self.listen.clone(),
                body: self.body.clone(),
                users: self.user.clone(),
            };
            Draft::from_app(name, dir, app, cancel)
        });
        let api = self.openapi.as_ref().map(|document| Draft::from_openapi(name, document));
        if let Some(Draft { suite, cases, variables }) = app.or(api).transpose()? {
            let files = [("suite.toml", suite), ("cases.jsonl", cases)];
            let set = (!variables.is_empty()).then(|| format!(", set {}", variables.join(" and ")));
            let set = set.unwrap_or_default();
            let first = if self.app.is_some() { "add a `snapshot`" } else { "check `url`" };
            let next = format!("{first}, edit the cases{set}, then run it with");
            return write(dir, files.map(|(name, text)| (name.into(), text)).into(), &next);
        }
        let next = match self.example {
            Some(_) => "the top of `suite.toml` says if it needs anything else; run it with",
            None => "run it with",
        };
        write(dir, example.files(name), next)
    }
}

fn write(dir: &Path, files: Vec<(PathBuf, String)>, next: &str) -> Result<Exit> {
    let files: Vec<_> = files.into_iter().map(|(path, text)| (dir.join(path), text)).collect();
    if let Some((taken, _)) = files.iter().find(|(path, _)| path.exists()) {
        return Err(diagnostic!("`{}` already exists", taken.display()).help("name a new folder"));
    }
    for (path, text) in &files {
        file::create_new(path, text).io_context("write", path)?;
        out!("wrote {}\n", printable_path(path))?;
    }
    let dir = dir.to_string_lossy();
    let dir = shlex::try_quote(&dir).unwrap_or_default();
    out!("\n{next}: evalctl run {}\n", printable(&dir)).map(|()| Exit::Good)
}
