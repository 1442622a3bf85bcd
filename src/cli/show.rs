use std::path::PathBuf;

use clap::Args;

use super::{Exit, case_file, print};
use crate::base::json::str_of;
use crate::base::text::is_unsafe;
use crate::base::{Result, json};
use crate::evidence;
use crate::report::breaches;
use crate::report::case::CaseReport;
use crate::report::summary::Summary;

/// Print a record's summary again, or one case's calls, decisions and goal
#[derive(Args)]
#[command(after_help = "Example: evalctl show reports/example indirect-001")]
pub struct Show {
    /// evidence.json, or the folder that holds it
    record: PathBuf,
    /// The id of a case
    case: Option<String>,
    /// Append the generated breach CASE to this JSONL case file; with no CASE, every minimised breach
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Show {
    pub(super) fn execute(self) -> Result<Exit> {
        let path = evidence::file_at(&self.record);
        let record = evidence::open(&path)?.record;
        if let Some(out) = &self.out {
            case_file::check(out)?;
            for case in breaches::saved(&record, &path, self.case.as_deref())? {
                let line = json::escaping(&case.to_string(), is_unsafe) + "\n";
                case_file::add(out, str_of(&case["id"]), &line)?;
            }
            return Ok(Exit::Good);
        }
        match &self.case {
            Some(id) => print(CaseReport::new(&record, &path, id)?)?,
            None => print(Summary::new(&record, &path)?)?,
        }
        Ok(Exit::Good)
    }
}
