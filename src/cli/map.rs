use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::run::{CreditFlags, inform};
use super::sign::KeyFlags;
use super::{Exit, note, print};
use crate::base::text::printable_path;
use crate::base::{Cancel, Result, Source};
use crate::guard::map;
use crate::guard::policy::Triad;
use crate::harness::map_record;
use crate::harness::run::Finished;
use crate::report::export;

/// Check that no session combines untrusted input, sensitive data and a way to act
#[derive(Args)]
#[command(after_help = "Example: evalctl map agent.json --rule two\n\n\
    Exit codes: 0 the rule holds, 1 it is violated, 2 a bad map.")]
pub struct Map {
    /// The map, as JSON with English or Portuguese keys
    file: PathBuf,
    /// Which three things no session may combine
    #[arg(long, visible_alias = "regra", default_value = "trifecta")]
    rule: Rule,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Also leave a record under DIR, for `status` and for an auditor
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    credit: CreditFlags,
    #[command(flatten)]
    key: KeyFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Rule {
    /// Untrusted input, sensitive data and sending out (or `triade`)
    #[value(aliases = ["triade", "tríade"])]
    Trifecta,
    /// The Rule of Two: changing state also counts as sending out (or `dois`)
    #[value(alias = "dois")]
    Two,
}

impl Map {
    pub(super) fn execute(self, cancel: &Cancel) -> Result<Exit> {
        let (source, signer) = (Source::read(&self.file)?, self.key.signer()?);
        let (map, credit) = (map::Map::read(&source)?, [self.credit.tester, self.credit.finding]);
        if self.out.is_none() && (signer.is_some() || credit != [None, None]) {
            bail!("`--key`, `--tester` and `--finding` are for a record, which needs `--out`");
        }
        note(map.warnings());
        let rule = match self.rule {
            Rule::Trifecta => Triad::Trifecta,
            Rule::Two => Triad::Two,
        };
        if self.json {
            out!("{:#}\n", map.json(rule))?;
        } else {
            let (report, notes) = map.report(rule);
            print(report)?;
            note(notes);
        }
        if let Some(out) = &self.out {
            let Finished { mut evidence, path } =
                map_record::write(&map, &source, rule, out, credit, cancel)?;
            evidence.signatures =
                signer.map(|signer| signer.sign(&path)).transpose()?.unwrap_or_default();
            export::save_page(&evidence, &path)?;
            let verdict = evidence.record.verdict;
            let (style, word) = (verdict.style(), verdict.to_string().to_uppercase());
            inform(self.json, format!("\n{style}{word}{style:#}  {}\n", printable_path(&path)))?;
        }
        Ok(if map.holds(rule) { Exit::Good } else { Exit::Bad })
    }
}
