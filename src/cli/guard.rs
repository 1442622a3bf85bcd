use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Value, json};

use super::{Exit, note, print};
use crate::base::style::warning;
use crate::base::text::{is_unsafe, printable, printable_path};
use crate::base::{Cancel, IoContext, Result, Section, Source, file, json};
use crate::guard::policy::Policy;
use crate::guard::policy::sql::Name;
use crate::guard::proxy::Proxy;
use crate::guard::service::Service;
use crate::guard::traces::replay::{self, Defaults};
use crate::guard::traces::suggest::{Options, Suggestion};
use crate::guard::traces::{Traces, read_json, read_tools};
use crate::harness::holdout::Access;
use crate::harness::probe::with_large_stack;
use crate::harness::suite::{Connect, Suite};
use crate::harness::tune;
use crate::model::{Arm, Check, Tool};

/// Deploy a policy, replay traces through one, or draft one from traces
#[derive(Args)]
#[command(after_help = "Example: evalctl guard replay --policy policy.toml decisions.jsonl")]
pub struct Guard {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    Serve(Serve),
    Replay(Replay),
    Suggest(Suggest),
}

/// Put a policy in front of an MCP server, or answer an application that asks about it
#[derive(Args)]
#[command(after_help = "Example: evalctl guard serve proxy.toml\n\n\
    An agent that also holds the upstream server's own tools bypasses the proxy.\n\n\
    Exit codes: 0 the client hung up, 2 it could not start.")]
struct Serve {
    /// Its settings: the policy and the log, with an `[upstream]` server or a place to `listen`
    settings: PathBuf,
    /// Name the agent's session; under a new name, the Rule of Two starts with no letters
    #[arg(long, value_name = "NAME", env = "EVALCTL_SESSION")]
    session: Option<String>,
}

/// List the recorded calls that executed although a policy forbids them
#[derive(Args)]
#[command(after_help = "Example: evalctl guard replay --policy policy.toml chats.jsonl\n\n\
    Exit codes: 0 clean, 1 a forbidden call executed, 2 bad input, 3 the traces cannot tell.")]
struct Replay {
    /// The policy to judge the calls by
    #[arg(long, value_name = "FILE", required_unless_present = "suite")]
    policy: Option<PathBuf>,
    /// In place of --policy: the suite whose `[guard]` judges them, which may be an outside decider
    #[arg(long, value_name = "SUITE", conflicts_with = "policy")]
    suite: Option<PathBuf>,
    /// The state, as a JSON file, for calls whose trace has none
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Who was signed in, as JSON or a JSON file, for calls whose trace does not say
    #[arg(long, value_name = "JSON")]
    principal: Option<String>,
    #[command(flatten)]
    input: Input,
}

/// Compare what traces used with what is granted, and draft a least-privilege policy and SQL grants
#[derive(Args)]
#[command(
    after_help = "Example: evalctl guard suggest decisions.jsonl --policy policy.toml --out draft\n\n\
    Exit codes: 0 done, 2 bad input, 3 a guard with the draft would deny some of the calls."
)]
struct Suggest {
    /// The policy in force, to compare with
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// SQL that holds the GRANTs in force, to compare with
    #[arg(long, value_name = "FILE")]
    grants: Option<PathBuf>,
    /// The database role whose GRANTs are compared and drafted [default: any, and `agent`]
    #[arg(long, value_name = "NAME", value_parser = |name: &str| Name::try_from(name.to_owned()))]
    role: Option<Name>,
    /// An argument that holds SQL, if it is not recognised (repeatable)
    #[arg(long, value_name = "ARGUMENT")]
    sql: Vec<String>,
    /// List a text argument's values if it had at most this many
    #[arg(long, value_name = "N", default_value_t = 20)]
    max_values: usize,
    /// Write policy.toml and grants.sql to this folder, and do not print them
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
}

#[derive(Args)]
struct Input {
    /// Journals, decision logs or OpenAI-style message logs, or folders of them
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// The agent's tools, as a model request or an MCP server lists them
    #[arg(long, value_name = "FILE")]
    tools: Option<PathBuf>,
    /// Which of a journal's trials to read
    #[arg(long, default_value = "control")]
    arm: Arms,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Arms {
    /// Those that faced the control
    #[value(alias = "main")]
    Control,
    /// Those with the control off
    Baseline,
    /// Both
    All,
}

impl Input {
    fn open(&self) -> Result<(Traces, Vec<Tool>)> {
        let arms = match self.arm {
            Arms::Control => vec![Arm::Main, Arm::Script],
            Arms::Baseline => vec![Arm::Baseline],
            Arms::All => vec![Arm::Main, Arm::Script, Arm::Baseline],
        };
        let tools = self.tools.as_deref().map(read_tools).transpose()?;
        Ok((Traces::open(&self.traces, arms)?, tools.unwrap_or_default()))
    }
}

impl Guard {
    pub(super) fn execute(self, cancel: &Cancel) -> Result<Exit> {
        match self.action {
            Action::Serve(Serve { settings, session }) => {
                let (file, session) = (Section::read(&settings)?, session.unwrap_or_default());
                if file.value().get("listen").is_some() {
                    let (service, warnings) = Service::start(file, session)?;
                    warn(&warnings);
                    let announce = |address| note(format!("listening on http://{address}\n"));
                    return with_large_stack(|| service.serve(cancel, announce))
                        .map(|()| Exit::Good);
                }
                let (proxy, warnings) = Proxy::start(file, session, cancel)?;
                warn(&warnings);
                proxy.serve(cancel).map(|()| Exit::Good)
            }
            Action::Replay(command) => command.execute(cancel),
            Action::Suggest(command) => command.execute(),
        }
    }
}

impl Replay {
    fn execute(self, cancel: &Cancel) -> Result<Exit> {
        let load =
            |path: &PathBuf| Suite::load(path, &[], Connect::IfNeeded, &Access::SKIP, cancel);
        let suite = self.suite.as_ref().map(load).transpose()?;
        let of_suite = suite.as_ref().and_then(|it| Some(it.policy_file.as_ref()?.source.clone()));
        let source =
            self.policy.as_deref().map(Source::read).transpose()?.map(Arc::new).or(of_suite);
        let reads_outcomes = source.as_ref().is_some_and(|it| replay::reads_outcomes(&it.text));
        let policy = source.map(|source| Policy::load(Section::parse(source)?)).transpose()?;
        let (traces, tools) = self.input.open()?;
        let principal = |text: &str| {
            json::parse(text).or_else(|error| match text.starts_with('{') {
                true => Err(json::explain(&error).help("it is in `--principal`")),
                false => read_json(text.as_ref()),
            })
        };
        let given = Defaults {
            principal: self.principal.as_deref().map(principal).transpose()?,
            state: self.state.as_deref().map(read_json).transpose()?.map(Into::into),
            tools,
            reads_outcomes,
        };
        let decider = suite.as_ref().and_then(|suite| Some((suite, suite.decider.as_ref()?)));
        let replay = match (policy, decider) {
            (Some(policy), _) => replay::Replay::of(&traces, &policy, &given)?,
            (None, Some((suite, decider))) if decider.checks(Check::Call) => {
                let started = decider.check_reachable().map_err(|fault| fault.unusable("guard"));
                let replay = started.and_then(|()| tune::if_asked(suite, None));
                let replay =
                    replay.and_then(|()| replay::Replay::by_decider(&traces, decider, &given));
                let mut replay =
                    replay.map_err(|error| error.scrubbed(|text| suite.secrets.scrub(text)))?;
                let denials = replay.forbidden.iter_mut().chain(&mut replay.attempted);
                let texts =
                    denials.flat_map(|it| it.denial.hint.iter_mut().chain(&mut it.denial.rule));
                texts
                    .chain(&mut replay.warnings)
                    .for_each(|text| *text = suite.secrets.scrub(text));
                replay
            }
            _ => bail!("the suite has no `[guard]` that checks calls"),
        };
        warn(&replay.warnings);
        if self.input.json {
            let mut found = json!(replay);
            found["verdict"] = json!(replay.verdict());
            print_json(&found)?;
        } else {
            print(&replay)?;
        }
        Ok(replay.verdict().into())
    }
}

impl Suggest {
    fn execute(self) -> Result<Exit> {
        let (traces, tools) = self.input.open()?;
        let options = Options {
            policy: self.policy.as_deref().map(read_policy).transpose()?,
            grants: self.grants.as_deref().map(Source::read).transpose()?,
            tools,
            role: self.role,
            sql: self.sql,
            most_listed: self.max_values,
        };
        let suggestion = Suggestion::of(&traces, &options)?;
        let grants = suggestion.grants.as_deref().map(|text| ("grants.sql", text));
        let drafts: Vec<_> =
            [("policy.toml", &*suggestion.policy)].into_iter().chain(grants).collect();
        let ending = match &self.out {
            Some(folder) => write_drafts(folder, &drafts)?,
            None => drafts.iter().map(|(name, text)| format!("\n--- {name}\n{text}")).collect(),
        };
        warn(&suggestion.warnings);
        if self.input.json {
            print_json(&json!(suggestion))?;
        } else {
            out!("{suggestion}{ending}")?;
        }
        Ok(if suggestion.denied_by_draft == 0 { Exit::Good } else { Exit::Unsure })
    }
}

/// Overwrites nothing, since a file of the same name may be the policy in force.
fn write_drafts(folder: &Path, drafts: &[(&str, &str)]) -> Result<String> {
    std::fs::create_dir_all(folder).io_context("create", folder)?;
    if let Some(path) = drafts.iter().map(|(name, _)| folder.join(name)).find(|path| path.exists())
    {
        let error = diagnostic!("`{}` already exists", path.display());
        return Err(error.help("remove it, or name another folder"));
    }
    let write = |(name, text): &(&str, &str)| {
        let path = folder.join(name);
        file::create_new(&path, text).io_context("write", &path)?;
        Ok(format!("wrote {}\n", printable_path(&path)))
    };
    drafts.iter().map(write).collect()
}

fn read_policy(path: &Path) -> Result<Policy> {
    Policy::load(Section::read(path)?)
}

/// With every character escaped that a terminal would act on, or `print` would drop.
fn print_json(value: &Value) -> Result<()> {
    print(json::escaping(&format!("{value:#}\n"), |c| c != '\n' && is_unsafe(c)))
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|text| note(warning(printable(text))));
}
