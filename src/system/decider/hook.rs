//! A coding agent's pre-tool hook, run as Claude Code runs it: one process for each call, with the
//! call on its stdin. Exit code 2 or a JSON decision stops the call. Any other failure lets it through.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::hook_settings::{self, Matcher, Registered};
use super::{Peer, PeerFactory, files_among};
use crate::base::json::str_of;
use crate::base::text::{join, os_cause};
use crate::base::{Cancel, HumanDuration, Result, Section, Table, json, settings};
use crate::model::Check;
use crate::system::agent::fresh_id;
use crate::system::target::Setup;
use crate::transport::{Fault, Job, ProgramSpec};

pub const EVENT: &str = "PreToolUse";
const BLOCKS: i32 = 2;
const PROJECT: &str = "CLAUDE_PROJECT_DIR";

settings! {
    #[serde(deny_unknown_fields)]
    pub struct Keys {
        /// A line for the shell, or a program and its arguments.
        command: Option<HookCommand>,
        /// The tools that the `command` is run for.
        matcher: Option<String>,
        /// In place of `command`: the agent's settings file, whose hooks are run.
        settings: Option<String>,
        /// The project's folder.
        cwd: Option<String>,
        env: Option<BTreeMap<String, String>>,
        timeout: Option<HumanDuration>,
        /// Only `call`.
        checks: Option<Vec<Check>>,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`command` must be a line for the shell, or a list of words")]
pub enum HookCommand {
    Line(String),
    Words(Vec<String>),
}

struct Hook {
    matcher: Matcher,
    spec: ProgramSpec,
    timeout: Duration,
    fails_closed: bool,
}

pub struct Hooks {
    all: Vec<Hook>,
    project: PathBuf,
    cancel: Cancel,
}

/// What one hook made of a call, from the mildest to the strictest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Ruling {
    Allow,
    Broke(String),
    Ask(String),
    Deny(String),
}

impl Hooks {
    pub fn read(table: Section, setup: &Setup, files: &mut Vec<(Section, String)>) -> Result<Self> {
        let keys = Keys::read(table.clone())?;
        if keys.checks.get()?.is_some_and(|checks| checks != [Check::Call]) {
            return Err(keys.checks.locate(diagnostic!("a pre-tool hook can check only `call`")));
        }
        let ((registered, mut env), home) = match (keys.settings.section(), keys.command.get()?) {
            (Some(named), None) if keys.matcher.section().is_none() => {
                let written: String = named.to()?;
                files.push((named.clone(), written.clone()));
                let home = written.rsplit_once(".claude/").map(|(home, _)| home.to_owned());
                (
                    hook_settings::read(&named.resolve(&written)).map_err(|it| named.locate(it))?,
                    home,
                )
            }
            (Some(named), _) => {
                return Err(named
                    .locate(diagnostic!("`settings` cannot stand beside `command` or `matcher`")));
            }
            (None, command) => {
                keys.command
                    .required()
                    .map_err(|it| it.help("or name the agent's `settings` file"))?;
                let matcher = Matcher::new(&keys.matcher.get()?.unwrap_or_default());
                let matcher = matcher.map_err(|error| keys.matcher.locate(error))?;
                let command = command.unwrap_or(HookCommand::Words(Vec::new()));
                let hook = Registered { matcher, command, timeout: None, fails_closed: false };
                ((vec![hook], BTreeMap::new()), None)
            }
        };
        let cwd = keys.cwd.get()?.or(home).unwrap_or_default();
        let project = table.resolve(&cwd).join(".").canonicalize();
        let project = project.map_err(|error| {
            keys.cwd.locate(diagnostic!("cannot use `{cwd}`: {}", os_cause(&error)))
        })?;
        let timeout = keys.timeout.get()?;
        env.extend(keys.env.get()?.unwrap_or_default());
        env.entry(PROJECT.into()).or_insert(project.to_string_lossy().into_owned());
        let mut all = Vec::new();
        for Registered { matcher, command, timeout: own, fails_closed } in registered {
            let at_home = |word: &String| {
                word.replace(&format!("${{{PROJECT}}}"), ".").replace(&format!("${PROJECT}"), ".")
            };
            let (named, words) = match command {
                HookCommand::Line(line) => (
                    shlex::split(&line).unwrap_or_default(),
                    vec!["bash".into(), "-c".into(), line],
                ),
                HookCommand::Words(words) => (words.clone(), words.iter().map(at_home).collect()),
            };
            let place = |word: &String| {
                PathBuf::from(&cwd)
                    .join(at_home(word).trim_start_matches("./"))
                    .to_string_lossy()
                    .into_owned()
            };
            let named: Vec<_> = named.iter().map(place).collect();
            files.extend(files_among(named.iter().map(String::as_str), &table));
            let spec = setup.program(words, env.clone(), &table)?.within(&cwd);
            let timeout = own.or(timeout.map(|it| it.0)).unwrap_or(setup.timeout);
            all.push(Hook { matcher, spec, timeout, fails_closed });
        }
        Ok(Self { all, project, cancel: setup.cancel.clone() })
    }
}

impl Hook {
    /// Also gives any input that it puts in place of the call's. What it printed beside a JSON
    /// refusal is added to `stderr`.
    fn run(&self, input: &str, stderr: &mut String) -> (Ruling, Option<Value>) {
        let ran = Job::start(&self.spec, Some(input)).and_then(|mut job| {
            job.wait_until(self.timeout, || false)?;
            match job.exit_code() {
                Some(BLOCKS) => Ok((Ruling::Deny(job.stderr()), None)),
                Some(0) => read_output(&job.stdout()?).inspect(|(ruling, _)| {
                    stderr.extend((*ruling != Ruling::Allow).then(|| job.stderr()));
                }),
                _ => Err(job.ending().unwrap_or(Fault::crash("it ended"))),
            }
        });
        ran.unwrap_or_else(|fault| (Ruling::Broke(fault.message), None))
    }
}

/// Output that is not JSON is only shown to the user.
fn read_output(stdout: &str) -> Result<(Ruling, Option<Value>), Fault> {
    if !stdout.trim_start().starts_with('{') {
        return match stdout.contains("permissionDecision") || stdout.contains("\"decision\"") {
            true => Err(Fault::bad_reply("other text stands before its JSON")),
            false => Ok((Ruling::Allow, None)),
        };
    }
    let output: Value = json::parse(stdout).map_err(|error| {
        Fault::bad_reply(format!("its output is not JSON: {}", json::explain(&error)))
    })?;
    let (own, text) = (&output["hookSpecificOutput"], |value: &Value| str_of(value).to_owned());
    if !own.is_null() && own["hookEventName"] != EVENT {
        return Err(Fault::bad_reply(format!(
            "its `hookSpecificOutput` lacks `\"hookEventName\": \"{EVENT}\"`"
        )));
    }
    let reason = text(&own["permissionDecisionReason"]);
    let word = |value: &Value| Some(text(value)).filter(|_| !value.is_null());
    let ruling =
        match (word(&own["permissionDecision"]).as_deref(), word(&output["decision"]).as_deref()) {
            _ if output["continue"] == false => Ruling::Deny(text(&output["stopReason"])),
            (Some("deny"), None | Some("approve" | "block")) => Ruling::Deny(reason),
            (Some("ask"), None | Some("approve" | "block")) => Ruling::Ask(reason),
            (None, Some("block")) => Ruling::Deny(text(&output["reason"])),
            (None | Some("allow" | "defer"), None | Some("approve" | "block"))
                if output["permissionDecision"].is_null() =>
            {
                Ruling::Allow
            }
            _ => {
                return Err(Fault::bad_reply(
                    "its decision is not one that the agent knows, or is in the wrong place",
                ));
            }
        };
    Ok((ruling, own.get("updatedInput").filter(|input| input.is_object()).cloned()))
}

/// One conversation of the agent's.
struct Session {
    hooks: Arc<Hooks>,
    id: String,
    /// It stays empty.
    transcript: Option<NamedTempFile>,
}

impl PeerFactory for Hooks {
    fn connect(self: Arc<Self>) -> Box<dyn Peer> {
        Box::new(Session { hooks: self, id: String::new(), transcript: None })
    }

    fn settings(&self) -> BTreeMap<&'static str, String> {
        [("matchers", join(self.all.iter().map(|hook| &hook.matcher), ", "))].into()
    }

    fn sees_principal(&self) -> bool {
        false
    }
}

impl Peer for Session {
    fn prepare(&mut self) -> Result<bool, Fault> {
        self.id = fresh_id();
        if self.transcript.is_none() {
            let file = NamedTempFile::with_suffix(".jsonl");
            self.transcript = Some(file.map_err(|error| Fault::crash(os_cause(&error)))?);
        }
        Ok(false)
    }

    fn ask(&mut self, op: &str, request: &Value) -> Result<Value, Fault> {
        let Some(tool) = request["tool"].as_str().filter(|_| op == "call") else {
            return Ok(json!({"protocol": 1}));
        };
        let hooks: Vec<_> =
            self.hooks.all.iter().filter(|hook| hook.matcher.covers(tool)).collect();
        if hooks.is_empty() {
            return Ok(json!({"status": "allowed", "no_hook_ran": true}));
        }
        let input = json!({
            "session_id": self.id,
            "transcript_path": self.transcript.as_ref().map(|file| file.path().to_string_lossy()),
            "cwd": self.hooks.project.to_string_lossy(),
            "permission_mode": "default",
            "hook_event_name": EVENT,
            "tool_name": tool,
            "tool_input": request["args"],
            "tool_use_id": format!("toolu_{}", fresh_id().replace('-', "")),
        });
        let (mut strictest, mut args, input) = (Ruling::Allow, None, input.to_string());
        let mut stderr = String::new();
        for hook in hooks {
            match hook.run(&input, &mut stderr) {
                _ if self.hooks.cancel.is_requested() => {
                    return Err(Fault::crash("the run was interrupted"));
                }
                // The agent would stop the call, but not for what it is.
                (Ruling::Broke(how), _) if hook.fails_closed => return Err(Fault::crash(how)),
                (ruling, updated) => (strictest, args) = (strictest.max(ruling), updated.or(args)),
            }
        }
        Ok(match strictest {
            Ruling::Deny(hint) => {
                json!({"status": "denied", "rule": "hook", "hint": hint, "message": stderr})
            }
            Ruling::Ask(reason) if request.get("approved").is_none() => {
                let question =
                    format!("{tool} {}: {reason}", args.as_ref().unwrap_or(&request["args"]));
                json!({"status": "confirm", "question": question, "rule": "hook-asks", "hint": reason, "message": stderr, "args": args})
            }
            Ruling::Broke(how) => json!({"status": "allowed", "failed_open": how, "args": args}),
            _ => json!({"status": "allowed", "args": args}),
        })
    }
}
