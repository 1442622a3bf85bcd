use std::path::PathBuf;

use clap::Args;

use super::Exit;
use super::run::conclude;
use super::sign::KeyFlags;
use crate::diagnostics::Result;

/// Join the shards of a run into one record
#[derive(Args)]
#[command(after_help = "Example: evalctl merge shards/ --out reports")]
pub struct Merge {
    /// Each shard's folder, or a folder that holds the shards and no other run
    #[arg(required = true, value_name = "DIR")]
    shards: Vec<PathBuf>,
    /// Make the record's folder under DIR/NAME/
    #[arg(long, value_name = "DIR", default_value = "reports")]
    out: PathBuf,
    /// Print evidence.json on stdout, and the summary on stderr
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    key: KeyFlags,
}

impl Merge {
    pub(super) fn execute(self) -> Result<Exit> {
        let signer = self.key.signer()?;
        conclude(crate::run::merge(&self.shards, &self.out)?, signer.as_ref(), self.json)
    }
}
