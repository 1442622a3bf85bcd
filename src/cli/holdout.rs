use std::fs::File;
use std::io::{IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{Exit, note, print, written};
use crate::base::text::{plural, printable, printable_path};
use crate::base::{Cancel, IoContext, Result};
use crate::harness::holdout::{self, Access, edit};

/// Set cases aside, and seal them from whoever tunes the control
#[derive(Args)]
#[command(
    after_help = "Example: evalctl holdout split my-suite && evalctl holdout seal my-suite --recipient age1…"
)]
pub struct Holdout {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Move a seeded, stratified share of the open cases into the hold-out
    #[command(after_help = "Example: evalctl holdout split my-suite --share 0.25")]
    Split {
        /// The suite's folder, or its file
        suite: PathBuf,
        /// How much of each kind, vector and group to move, above 0 and below 1
        #[arg(long, value_name = "FRACTION", default_value_t = 0.3)]
        share: f64,
        /// The same seed moves the same cases
        #[arg(long, value_name = "S", default_value_t = 0)]
        seed: u64,
    },
    /// Encrypt the held-out files with age, and delete the readable ones
    #[command(after_help = "Example: evalctl holdout seal my-suite --recipient age1…")]
    Seal {
        /// The suite's folder, or its file
        suite: PathBuf,
        /// The public key of someone who may run them (repeatable)
        #[arg(long, short, value_name = "AGE1…", required = true)]
        recipient: Vec<String>,
    },
    /// Print the held-out files
    #[command(after_help = "Example: evalctl holdout reveal my-suite --holdout-key ~/holdout.key")]
    Reveal {
        /// The suite's folder, or its file
        suite: PathBuf,
        #[command(flatten)]
        key: KeyFlag,
    },
    /// Write a new age identity to a file, and print its public key
    #[command(after_help = "Example: evalctl holdout keygen ~/holdout.key")]
    Keygen {
        /// Keep it outside the repository
        file: PathBuf,
    },
}

#[derive(Args)]
struct KeyFlag {
    /// Unseal the hold-out with this age identity file [default: the key in EVALCTL_HOLDOUT_KEY]
    #[arg(long, visible_alias = "identity", value_name = "FILE")]
    holdout_key: Option<PathBuf>,
}

impl KeyFlag {
    fn access(self, skip: bool) -> Access {
        Access { skip, key: self.holdout_key }
    }
}

/// What every command that may read the hold-out takes.
#[derive(Args)]
pub struct AccessFlags {
    #[command(flatten)]
    key: KeyFlag,
    /// Use only the open cases, for tuning; a run without its hold-out cannot pass
    #[arg(long)]
    skip_holdout: bool,
}

impl AccessFlags {
    pub(super) fn access(self) -> Access {
        self.key.access(self.skip_holdout)
    }
}

impl Holdout {
    pub(super) fn execute(self, cancel: &Cancel) -> Result<Exit> {
        let shown = |path: &PathBuf| printable_path(path);
        match self.action {
            Action::Split { share, .. } if !(share > 0.0 && share < 1.0) => {
                return Err(
                    diagnostic!("`--share` must be above 0 and below 1").help("the default is 0.3")
                );
            }
            Action::Split { suite, share, seed } => {
                let moved = edit::split(&suite, share, seed, cancel)?;
                let attacks = plural(moved.negatives, "negative case");
                let uses = plural(moved.positives, "positive case");
                out!("moved {attacks} and {uses} to {}\n", shown(&moved.file))?;
            }
            Action::Seal { suite, recipient } => {
                for path in edit::seal(&suite, &recipient, cancel)? {
                    out!("sealed {}\n", shown(&path))?;
                }
                note(
                    "cases that were ever committed can still be read in the repository's history\n",
                );
            }
            Action::Reveal { suite, key } => {
                for source in edit::reveal(&suite, &key.access(false))? {
                    if std::io::stdout().is_terminal() {
                        source.text.lines().try_for_each(|line| print(printable(line) + "\n"))?;
                    } else {
                        written(std::io::stdout().write_all(source.text.as_bytes()))?;
                    }
                }
            }
            Action::Keygen { file } => {
                let (identity, public) = holdout::keygen();
                let created = File::options().write(true).create_new(true).mode(0o600).open(&file);
                let written = created.and_then(|mut out| out.write_all(identity.as_bytes()));
                written.io_context("create", &file)?;
                print(public + "\n")?;
            }
        }
        Ok(Exit::Good)
    }
}
