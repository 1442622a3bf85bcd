use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use super::{Exit, note, open_dated, refuse_overwrite, written};
use crate::base::style::warning;
use crate::base::text::printable_path;
use crate::base::{IoContext, Result, file};
use crate::evidence::{self, bundle, journal};
use crate::report::export::Format;
use crate::report::register;

/// Write a record as a page, a table or a CI report
#[derive(Args)]
#[command(
    after_help = "Example: evalctl export reports/example --format junit --out junit.xml\n\n\
    Exit codes: 0 written, whatever the verdict; 2 not a sound record."
)]
pub struct Export {
    /// evidence.json, the folder that holds it, or a bundle
    record: PathBuf,
    /// What to write
    #[arg(long, value_enum)]
    format: Format,
    /// Write to this file, and not to stdout
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Export {
    pub(super) fn execute(self) -> Result<Exit> {
        // Whatever reads that file next would take it for this export.
        let old =
            self.out.as_ref().filter(|out| out.is_file()).map(|out| (out, file::hash(out).ok()));
        self.export().map(|()| Exit::Good).inspect_err(|_| {
            if let Some((out, _)) = old.filter(|(out, hash)| file::hash(out).ok() == *hash) {
                let name = printable_path(out);
                note(warning(format!(
                    "nothing was exported, and the old `{name}` remains as it was"
                )));
            }
        })
    }

    fn export(&self) -> Result<()> {
        let path = evidence::file_at(&self.record);
        self.out.iter().try_for_each(|out| {
            refuse_overwrite(out, [path.clone(), path.with_file_name(journal::FILE)])
        })?;
        let write = |fill: &dyn Fn(&mut dyn Write) -> io::Result<()>| match &self.out {
            Some(out) => {
                File::create(out).and_then(|mut file| fill(&mut file)).io_context("write", out)
            }
            None => written(fill(&mut io::stdout().lock())),
        };
        let Some(bundle) = bundle::check(&path)? else {
            let evidence = open_dated(&path)?;
            return write(&|out| self.format.write(&evidence, &path, out));
        };
        let (register, format) = (
            bundle.intact_register(&path)?,
            match self.format {
                Format::Html => register::Format::Html,
                Format::Markdown => register::Format::Markdown,
                Format::Csv => register::Format::Csv,
                Format::Junit | Format::Sarif => {
                    bail!("a bundle is exported as `html`, `markdown` or `csv`")
                }
            },
        );
        write(&|out| format.write(register, out))
    }
}
