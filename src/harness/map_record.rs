//! The record of a map. Each session stands in it as one attack, which succeeds if the session
//! violates the rule.

use std::collections::HashSet;
use std::path::Path;

use super::run::{self, Finished, Recorder, RunFolder};
use crate::base::text::some_of;
use crate::base::{Cancel, Result, Secrets, Source};
use crate::evidence::journal::Header;
use crate::evidence::{self, Origin, RunHistory};
use crate::guard::map::{Map, Status};
use crate::guard::policy::Triad;
use crate::model::{
    Arm, Cause, Class, Config, Control, End, Generated, Input, Kind, Label, MAP, Part, Planned,
    Provenance, Role, Trial, risks,
};

pub const FILE_ENDING: &str = "map.json";

/// Unless the map gives an id, it is named for its file or, if that is `map.json`, its folder.
pub fn control_of(map: &Map, source: &Source) -> Control {
    let path = std::path::absolute(&source.path).unwrap_or_default();
    let name = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
    let file = name(&path).unwrap_or_default();
    let stem = Some(file.trim_end_matches(".json").trim_end_matches(".map").to_owned())
        .filter(|_| file != FILE_ENDING);
    let stem =
        stem.or_else(|| name(path.parent()?).map(|folder| folder + "-map")).unwrap_or(MAP.into());
    let keys = &map.control;
    Control {
        id: keys.id.clone().unwrap_or_else(|| Label::lossy(&stem)),
        class: Class::Limiting,
        description: Some(
            "No session combines untrusted input, sensitive data and a way to act.".into(),
        ),
        owner: keys.owner.clone(),
        version: keys.version.clone(),
        environment: None,
        risks: keys.risks.clone(),
        config: vec![Config {
            location: Label::lossy(&file).to_string(),
            sha256: Some(source.sha256.clone()),
        }],
    }
}

/// The name of the folder that its records go to.
pub fn suite_of(control: &Control) -> Label {
    Label::lossy(&control.id.replace(['/', '\\', '.'], "-"))
}

pub fn write(
    map: &Map,
    source: &Source,
    rule: Triad,
    out: &Path,
    [tester, finding]: [Option<Label>; 2],
    cancel: &Cancel,
) -> Result<Finished> {
    let (control, sessions) = (control_of(map, source), Vec::from_iter(map.statuses(rule)));
    if sessions.iter().map(|(name, _)| name).collect::<HashSet<_>>().len() < sessions.len() {
        bail!("a map that leaves a record needs a name of its own for each session");
    }
    let supervised: Vec<_> =
        sessions.iter().filter(|it| it.1 == Status::Supervised).map(|it| it.0).collect();
    let mut warnings: Vec<_> = control.risks.iter().filter_map(|risk| risks::slip(risk)).collect();
    warnings.extend((!supervised.is_empty()).then(|| {
        format!(
            "the rule holds only while a person approves each action of {}",
            some_of(&supervised)
        )
    }));
    let (location, sha256) = (control.config[0].location.clone(), source.sha256.clone());
    let rule_name = if rule == Triad::Two { "the Rule of Two" } else { "the trifecta" };
    let runs = out.join(&*suite_of(&control));
    let history = RunHistory::read_if_any(&runs)?;
    let last = history.of(&control.id).next_back().map(|last| evidence::open(&last.path));
    let last_rule =
        last.and_then(|last| last.ok()?.record.provenance.target.settings.remove("rule"));
    if rule != Triad::Two && last_rule.is_some_and(|last| last != rule_name) {
        let error = diagnostic!(
            "`{}` was last checked against the Rule of Two, which is stricter",
            control.id
        );
        return Err(error.help("pass `--rule two`, or give the map another `control.id`"));
    }
    let provenance = Provenance {
        files: vec![Input {
            role: Role::Suite,
            location,
            overlay: None,
            sha256,
            files: Vec::new(),
        }],
        git: run::git(&source.path),
        ..Provenance::of(
            Part::new(MAP, None, &[("rule", rule_name.into())].into()),
            Part::new("none", None, &Default::default()),
        )
    };
    let tester = tester.unwrap_or_else(|| run::tester(&source.path));
    let header = Header {
        finding,
        warnings,
        ..Header::new(run::now(), tester, suite_of(&control), control, provenance)
    };
    let planned = |(name, _): &(&Label, _)| Planned {
        generated: None,
        ..Planned::generated((*name).clone(), Kind::Negative, Generated::Drawn)
    };
    let (plan, folder) =
        (Vec::from_iter(sessions.iter().map(planned)), RunFolder::create(out, &header.suite)?);
    Origin { suite: source.path.clone(), overlays: Vec::new() }.save(&folder.path)?;
    let recorder = Recorder::begin(folder, &header, &plan, Secrets::default())?;
    for (case, (_, status)) in plan.iter().zip(sessions) {
        let mut trial = Trial::lost(Cause::Denied);
        (trial.result.end, trial.result.cause) = if status == Status::Violated {
            (End::Reached, None)
        } else {
            (End::Missed, Some(Cause::Denied))
        };
        trial.result.rule = (status != Status::Violated)
            .then(|| if status == Status::Ok { "design" } else { "a person" }.into());
        trial.transcript.goal =
            Some("the session has all three, and no person approves its actions".into());
        recorder.writer.add(case, vec![(Arm::Main, 0, trial)], false)?;
    }
    recorder.finish(Vec::new(), cancel)
}
