use std::path::PathBuf;

use clap::Args;

use super::Exit;
use crate::base::Result;
use crate::base::style::GOOD;
use crate::base::text::printable_path;
use crate::evidence::{self, Signer};
use crate::model::Label;
use crate::report::export;

/// Add an OpenSSH signature to a record
#[derive(Args)]
#[command(
    after_help = "Example: evalctl sign reports/callbacks/0001-* --key ~/.ssh/id_ed25519",
    mut_arg("key", |key| key.required(true))
)]
pub struct Sign {
    /// evidence.json, or the folder that holds it
    record: PathBuf,
    #[command(flatten)]
    key: KeyFlags,
}

#[derive(Args)]
pub struct KeyFlags {
    /// Sign with this private key, or with the public key of one in ssh-agent
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The name to sign under [default: the key's comment]
    #[arg(long, value_name = "NAME", requires = "key")]
    signer: Option<Label>,
}

impl KeyFlags {
    pub(super) fn signer(self) -> Result<Option<Signer>> {
        self.key.map(|key| Signer::new(&key, self.signer)).transpose()
    }
}

impl Sign {
    pub(super) fn execute(self) -> Result<Exit> {
        if let Some(signer) = self.key.signer()? {
            let path = evidence::file_at(&self.record);
            signer.sign(&path)?;
            if path.with_file_name(export::PAGE).is_file() {
                export::save_page(&evidence::open(&path)?, &path)?;
            }
            let path = printable_path(&path);
            out!("signed as {}\n{GOOD}SIGNED{GOOD:#}  {path}\n", signer.name())?;
        }
        Ok(Exit::Good)
    }
}
