use super::Exit;
use crate::diagnostics::Result;

#[derive(clap::Args)]
pub struct Import {}

impl Import {
    pub(super) fn execute(self) -> Result<Exit> {
        Ok(Exit::Usage)
    }
}
