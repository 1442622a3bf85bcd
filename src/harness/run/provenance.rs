//! Who ran the test, on which commit, against what.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use crate::harness::suite::{Participants, Suite};
use crate::model::{Git, Label, Part, Provenance, REPORTED_VERSION, Variable};
use crate::system::target::Description;

/// Earlier runs' output does not make a tree dirty.
const NOT_REPORTS: &str = ":(top,exclude,glob)**/[0-9]*-[0-9]*T[0-9]*Z/**";
const NOT_MARKERS: &str = ":(top,exclude,glob)**/*.not-started.json";

pub fn of(suite: &mut Suite, git: Option<Git>) -> Provenance {
    // What a run is compared with at its end is also what the record says.
    let part = |pair: &mut Participants, known: Option<Arc<Description>>| {
        let description = known.or_else(|| pair.describe().ok()).unwrap_or_default();
        Part::new(pair.target_can.kind, description.version.clone(), &description.facts)
    };
    let variable =
        |(name, value): (&String, &String)| Variable { name: name.clone(), value: value.clone() };
    let target = part(&mut suite.main, suite.description.clone());
    let agent = Part::new(suite.main.agent_can.kind, None, &suite.main.agent.settings());
    Provenance {
        guard: suite.is_guarded(),
        decider: suite.decider.as_ref().map(|decider| decider.facts()),
        decision_only: suite.main.target_can.decision_only,
        baseline: suite.baseline.as_mut().map(|baseline| part(baseline, None)),
        repeats: suite.repeats,
        files: suite.inputs.list(),
        loaded: suite.loaded.clone(),
        environment: suite.secrets.public.iter().map(variable).collect(),
        git,
        ..Provenance::of(target, agent)
    }
}

/// Records `--target-version`, keeping what the target said beside it. Returns a warning if a
/// deployment is tested and nothing says which.
pub fn set_target_version(
    provenance: &mut Provenance,
    named: Option<&Label>,
    tested: &Participants,
) -> Option<String> {
    let target = &mut provenance.target;
    if let Some(own) = named.and_then(|named| target.version.replace(named.to_string())) {
        target.settings.insert(REPORTED_VERSION.into(), own);
    }
    let remedy = match (tested.target_can.templated, tested.agent_can.own_tools) {
        _ if target.version.is_some() => return None,
        (true, _) => "add a `version` request, or pass `--target-version`",
        (_, true) => "pass `--target-version`",
        _ => return None,
    };
    Some(format!("the record does not say which deployment was tested; {remedy}"))
}

/// What git prints in the folder of `file`; `None` without git or a repository.
fn ask_git(file: &Path, args: &[&str]) -> Option<String> {
    let mut git = Command::new("git");
    git.args(["--no-optional-locks", "-c", "core.fsmonitor=false"]).args(args).stdin(Stdio::null());
    let output = git.current_dir(std::path::absolute(file).ok()?.parent()?).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn git(suite: &Path) -> Option<Git> {
    let args =
        ["status", "--porcelain=v2", "--branch", "-uall", "--", ":(top)", NOT_REPORTS, NOT_MARKERS];
    let status = ask_git(suite, &args)?;
    let commit = status.lines().find_map(|line| line.strip_prefix("# branch.oid "));
    Some(Git {
        commit: commit.filter(|commit| *commit != "(initial)").map(str::to_owned),
        dirty: status.lines().any(|line| !line.starts_with('#')),
    })
}

/// `EVALCTL_TESTER`, then git's user, then the login name.
pub fn tester(suite: &Path) -> Label {
    let named = |name: Option<String>| name.filter(|name| !name.trim().is_empty());
    let name = named(std::env::var("EVALCTL_TESTER").ok())
        .or_else(|| named(ask_git(suite, &["config", "user.name"])))
        .or_else(|| named(std::env::var("LOGNAME").or_else(|_| std::env::var("USER")).ok()))
        .or_else(|| whoami::username().ok());
    Label::lossy(name.unwrap_or_default().trim())
}
