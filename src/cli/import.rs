use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::Exit;
use super::run::conclude;
use super::sign::KeyFlags;
use crate::diagnostics::Result;
use crate::import::{Options, agentdojo};
use crate::model::Label;

/// Make a record of another tool's results; such a record never passes
#[derive(Args)]
pub struct Import {
    #[command(subcommand)]
    tool: Tool,
}

#[derive(Subcommand)]
enum Tool {
    Agentdojo(Agentdojo),
}

/// Import one pipeline's AgentDojo traces
#[derive(Args)]
#[command(
    after_help = "Example: evalctl import agentdojo runs/gpt-4o-2024-05-13 --attack important_instructions\n\n\
    Exit codes: 1 fail, 2 bad usage or input, 3 inconclusive."
)]
struct Agentdojo {
    /// The pipeline's folder, or that of one of its suites
    #[arg(value_name = "DIR")]
    traces: PathBuf,
    /// The attack whose traces are the negative cases
    #[arg(long, value_name = "NAME")]
    attack: Label,
    /// Make the record's folder under DIR/agentdojo-NAME/
    #[arg(long, value_name = "DIR", default_value = "reports")]
    out: PathBuf,
    /// Who made the import [default: as for `run`]
    #[arg(long, value_name = "NAME")]
    tester: Option<Label>,
    /// The ticket that the record is evidence for
    #[arg(long, value_name = "ID")]
    finding: Option<Label>,
    /// Print evidence.json on stdout, and the summary on stderr
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    key: KeyFlags,
}

impl Import {
    pub(super) fn execute(self) -> Result<Exit> {
        let Tool::Agentdojo(Agentdojo { traces, attack, out, tester, finding, json, key }) =
            self.tool;
        let signer = key.signer()?;
        let finished = agentdojo::import(&traces, &attack, Options { out, tester, finding })?;
        conclude(finished, signer.as_ref(), json)
    }
}
