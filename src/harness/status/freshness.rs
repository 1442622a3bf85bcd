//! Whether what a record tested is still what is there.

use std::path::Path;

use crate::base::text::{printable, some_of};
use crate::base::{Cancel, Result, Section};
use crate::evidence::{self, Notice, Origin, Record, RecordSummary, RunHistory};
use crate::harness::holdout::Access;
use crate::harness::suite::{self, Connect, Suite};
use crate::model::{Part, REPORTED_VERSION, Verdict};

/// Where the record at `path` was made from. A suite that is `declared` stands for that.
fn origin(path: &Path, declared: Option<&Path>) -> Option<Origin> {
    let found = Origin::beside(path);
    let Some(suite) = declared.map(Path::to_owned) else { return found };
    let overlays = found.into_iter().flat_map(|origin| origin.overlays).collect::<Vec<_>>();
    Some(Origin {
        suite,
        overlays: if overlays.iter().all(|it| it.exists()) { overlays } else { Vec::new() },
    })
}

/// The files and settings that differ; `None` if the suite cannot be found.
fn changes(record: &Record, origin: &Origin) -> Option<Vec<String>> {
    let found = suite::staleness(&record.provenance, &origin.suite, &origin.overlays).ok()?;
    Some([found.changed, found.missing].concat())
}

/// What an export of the record must say, each with a sentence that gives the details.
pub fn notices(record: &Record, path: &Path) -> Vec<(Notice, String)> {
    let changed =
        origin(path, None).and_then(|origin| changes(record, &origin)).filter(|it| !it.is_empty());
    let stale = changed.map(|changed| {
        (Notice::Stale, format!("the record is stale; changed since: {}", some_of(&changed)))
    });
    let superseded = evidence::superseded(path).map(|(latest, verdict)| {
        let sentence = format!(
            "this is revision {}, and the later revision {latest} is `{verdict}`",
            record.revision
        );
        (Notice::Superseded(latest, verdict), sentence)
    });
    let breach = evidence::contradicted(record, path).filter(|_| superseded.is_none());
    let breach = breach.map(|run| {
        (
            Notice::Contradicted,
            format!("the run `{run}` found a breach that this pass does not answer for"),
        )
    });
    superseded.into_iter().chain(breach).chain(stale).collect()
}

/// Whether the record says where its suite was, and that can no longer be read.
pub fn has_lost_its_suite(record: &Record, path: &Path) -> bool {
    origin(path, None).is_some_and(|origin| changes(record, &origin).is_none())
}

/// A pass under an overlay that replaces the control, its gate or its cases says nothing of the suite as it stands.
/// So that needs a pass of its own, if it is `declared` or has ever been run.
pub fn of_the_suite_itself(
    history: &RunHistory,
    latest: &RecordSummary,
    declared: Option<&Path>,
) -> Option<String> {
    let overlays =
        Origin::beside(&latest.path).filter(|_| latest.verdict == Verdict::Pass)?.overlays;
    let replaced = overlays.iter().filter_map(|overlay| Section::read(overlay).ok()).find_map(
        |mut overlay| {
            ["control", "guard", "target", "gate", "cases", "holdout"]
                .into_iter()
                .find(|key| overlay.take(key).is_some())
        },
    )?;
    let is_plain =
        |run: &&RecordSummary| Origin::beside(&run.path).is_some_and(|it| it.overlays.is_empty());
    let why = match history.of(&latest.control.id).rev().find(is_plain) {
        None => declared.map(|_| "has never been run")?,
        Some(plain) => {
            let record = evidence::open(&plain.path).ok()?.record;
            let changed = changes(&record, &origin(&plain.path, declared)?)?;
            (!changed.is_empty()).then_some("has changed since it was last run")?
        }
    };
    Some(format!(
        "this pass is under an overlay with its own `{replaced}`, and the suite itself {why}"
    ))
}

/// `unchanged`, `changed` or `unknown`, and why. With `asking`, the suite's systems are started or contacted.
pub fn of(
    record: &Record,
    path: &Path,
    declared: Option<&Path>,
    asking: Option<&Cancel>,
) -> (&'static str, Option<String>) {
    let Some((changed, origin)) =
        origin(path, declared).and_then(|origin| Some((changes(record, &origin)?, origin)))
    else {
        return ("unknown", Some("the suite is not where it was".into()));
    };
    if !changed.is_empty() {
        return ("changed", Some(format!("changed since: {}", some_of(&changed))));
    }
    let (config, files) = (&record.control.config, &record.provenance.files);
    let mut elsewhere: Vec<_> =
        config.iter().filter(|it| !files.iter().any(|file| file.location == it.location)).collect();
    if let Some(cancel) = asking.filter(|_| !record.provenance.is_of_a_map()) {
        match ask(record, &origin, cancel) {
            Ok(None) => elsewhere.retain(|config| config.sha256.is_none()),
            Ok(Some(change)) => return ("changed", Some(change)),
            Err(error) => {
                return (
                    "unknown",
                    Some(format!("its target could not be asked: {}", error.message())),
                );
            }
        }
    }
    match Vec::from_iter(elsewhere.iter().map(|config| &config.location)) {
        elsewhere if !elsewhere.is_empty() => {
            ("unknown", Some(format!("only a new run can check {}", some_of(&elsewhere))))
        }
        _ if config.is_empty() => ("unknown", Some("the control names no `config`".into())),
        _ => ("unchanged", None),
    }
}

/// How the target or the decider now differs from the record, if it does. No case is run.
fn ask(record: &Record, origin: &Origin, cancel: &Cancel) -> Result<Option<String>> {
    let suite =
        Suite::load(&origin.suite, &origin.overlays, Connect::Always, &Access::SKIP, cancel)?;
    let then = &record.provenance;
    let has_version = suite.description.as_ref().is_some_and(|it| it.version.is_some());
    if let Some(version) = then.target.version.as_ref().filter(|_| !has_version) {
        bail!("it reports no version to compare with `{version}`");
    }
    let changed = |name: &str, then: &Part, now: Option<String>| {
        let now = printable(&suite.secrets.scrub(&now?));
        let then =
            then.settings.get(REPORTED_VERSION).or(then.version.as_ref()).map_or("none", |it| it);
        (then != now).then(|| format!("the {name}'s version is now `{now}`, and was `{then}`"))
    };
    let of_target = changed(
        "target",
        &then.target,
        suite.description.as_ref().and_then(|it| it.version.clone()),
    );
    let deciders = then.decider.as_ref().zip(suite.decider.as_ref());
    let of_decider =
        deciders.and_then(|(then, now)| changed("decider", &then.part, now.facts().part.version));
    let is_same = suite.control.config == record.control.config
        && suite.loaded.as_ref().map(|it| &it.sha256) == then.loaded.as_ref().map(|it| &it.sha256);
    Ok(of_target
        .or(of_decider)
        .or((!is_same).then(|| "the target has loaded another configuration".into())))
}
