//! What the other runs in a control's folder have on file against a new one.

mod run;

use std::collections::{BTreeMap, HashMap};
use std::iter::zip;
use std::path::Path;

use serde_json::Value;

use self::run::OtherRun;
pub use self::run::folder_name;
use super::journal::{self, Header, Scope, same_configuration};
use super::{Record, RunHistory};
use crate::base::Result;
use crate::base::text::letters;
use crate::model::{
    BreachState, Class, Config, Control, EarlierBreach, FirstResults, Kind, Label, OnFile, Planned,
    Provenance, REPORTED_VERSION, Split, Verdict,
};

/// The runs of one control, the oldest first.
pub struct EarlierRuns<'a>(Vec<OtherRun<'a>>);

/// The run that is about to get its record.
pub struct Subject<'a> {
    pub header: &'a Header,
    pub folder: &'a Path,
    /// The fingerprint of its cases.
    pub cases: &'a str,
    /// It was resumed, retried or merged.
    pub has_old_trials: bool,
}

type Plan = HashMap<Label, Planned>;

impl OtherRun<'_> {
    fn shares(&self, scope: Scope, control: &Control, provenance: &Provenance) -> bool {
        // Leaving `--target-version` out names no new version.
        let mut unnamed = self.provenance.clone();
        unnamed.target.version = unnamed.target.settings.remove(REPORTED_VERSION);
        [&self.provenance, &unnamed].into_iter().any(|ours| {
            same_configuration((&self.control, ours), (control, provenance)) >= Some(scope)
        })
    }

    /// Naming a version or a further `config` file, or moving such a file, changes nothing in the control.
    fn may_have_had_control_of(&self, header: &Header) -> bool {
        let (mut control, mut provenance) = (header.control.clone(), header.provenance.clone());
        let is_kept = |then: &Config| {
            let is_moved = |now: &Config| now.sha256.is_some() && now.sha256 == then.sha256;
            header.control.config.iter().any(|now| now == then || is_moved(now))
        };
        if self.control.config.iter().all(is_kept) {
            control.config.clone_from(&self.control.config);
        }
        let target = &mut provenance.target;
        let reported = target.settings.remove(REPORTED_VERSION);
        target.version.take_if(|_| self.provenance.target.version.is_none());
        target.version = reported.or(target.version.take());
        self.is_like(Scope::Control, header)
            || same_configuration((&self.control, &self.provenance), (&control, &provenance))
                .is_some()
    }

    fn is_like(&self, scope: Scope, header: &Header) -> bool {
        self.shares(scope, &header.control, &header.provenance)
    }
}

impl<'a> EarlierRuns<'a> {
    pub fn of(history: &'a RunHistory, control: &Control) -> Self {
        let records = history.records.iter().chain(&history.shards);
        let records =
            records.filter(|it| it.control.id == control.id && it.provenance.imported.is_none());
        let mut runs: Vec<_> =
            records.map(|record| OtherRun::of_record(record, control.class)).collect();
        runs.extend(history.journals.iter().filter_map(|path| OtherRun::of_journal(path, control)));
        runs.sort_by(|a, b| a.name.cmp(&b.name));
        Self(runs)
    }

    pub fn failures(&self) -> BTreeMap<Label, usize> {
        let counts = self.0.iter().map(|run| (run.name.clone(), run.failures()));
        counts.filter(|(_, count)| *count > 0).collect()
    }

    /// The generated cases that have breached the control, in order of id.
    pub fn replays(&self) -> Vec<(Planned, Value)> {
        let mut all = BTreeMap::new();
        for run in &self.0 {
            let mut cases = run.breached_cases();
            let kept = |case: &'_ Planned| {
                Some((case.id.clone(), (case.clone(), cases.remove(&case.id)?)))
            };
            all.extend(run.fatal.iter().filter_map(kept));
        }
        all.into_values().collect()
    }

    /// The runs with a breach that the record at `path` does not answer for.
    pub fn contradicting(&self, record: &Record, path: &Path) -> Vec<&Label> {
        let name = folder_name(&path.with_file_name("."));
        let is_listed = |run: &OtherRun<'_>, case: &Planned| {
            record
                .earlier_breaches
                .iter()
                .any(|it| it.run == run.name && it.cases.contains(&case.id))
        };
        let runs = self.0.iter().filter(|run| {
            run.fatal.iter().any(|case| !is_listed(run, case))
                && (run.name > name
                    || run.shares(Scope::Suite, &record.control, &record.provenance))
        });
        runs.map(|run| &run.name).collect()
    }

    /// What is on file, and the runs that have found a failure since the subject's trials began.
    pub fn against(&self, subject: &Subject<'_>) -> Result<(OnFile, Vec<String>)> {
        let header = subject.header;
        let is_reducing = header.control.class == Class::Reducing;
        let is_relevant = |run: &OtherRun<'_>| run.failures() > 0 || is_reducing;
        if !self.0.iter().any(is_relevant) || header.provenance.has_no_trials() {
            return Ok(Default::default());
        }
        let plan = journal::plan(&subject.folder.join(journal::FILE))?;
        let plan: Plan = plan.into_iter().map(|case| (case.id.clone(), case)).collect();
        let mut on_file = OnFile { breaches: self.breaches(header, &plan), ..OnFile::default() };
        if is_reducing {
            let runs = self.same_history(header);
            let has_same_cases = |run: &OtherRun<'_>| {
                run.record
                    .and_then(|it| it.fingerprints())
                    .is_some_and(|it| it.cases == subject.cases)
            };
            let failed = runs
                .iter()
                .filter(|run| run.failed_gate && run.fatal.is_empty() && has_same_cases(run));
            on_file.failed = failed.map(|run| run.name.clone()).collect();
            on_file.first = first_results(&runs, &folder_name(subject.folder), &plan);
        }
        let files =
            |of: &Provenance| of.files.iter().map(|file| file.sha256.clone()).collect::<Vec<_>>();
        let is_newer = |run: &&OtherRun<'_>| {
            run.failures() > header.known_failures.get(&run.name).copied().unwrap_or(0)
                && run.ended >= header.date
                // Two fresh runs may well test two overlays side by side.
                && (subject.has_old_trials || run.is_like(Scope::Suite, header) || files(&run.provenance) == files(&header.provenance))
        };
        let mut newer: Vec<&Label> = self.0.iter().filter(is_newer).map(|run| &run.name).collect();
        // The first rules have no doubts, and know no other way to withhold a pass.
        if !header.rules.need_proofs() {
            let standing = on_file.breaches.iter().filter(|it| it.state == BreachState::Standing);
            newer.extend(standing.map(|breach| &breach.run).chain(&on_file.failed));
        }
        let newer = newer.into_iter().map(Label::to_string).collect();
        Ok((on_file, newer))
    }

    /// The runs of the same inputs since the last fix. A reason that is given again is no new fix.
    fn same_history(&self, header: &Header) -> Vec<&OtherRun<'a>> {
        let mut runs: Vec<_> =
            self.0.iter().filter(|run| run.is_like(Scope::Attempts, header)).collect();
        let reasons = runs.iter().map(|run| &run.fixed).chain([&header.fixed]);
        let mut seen = std::collections::HashSet::new();
        let fixes = reasons
            .enumerate()
            .filter(|(_, reason)| reason.as_ref().is_some_and(|it| seen.insert(letters(it))));
        let start = fixes.last().map_or(0, |(at, _)| at);
        runs.split_off(start)
    }

    fn breaches(&self, header: &Header, plan: &Plan) -> Vec<EarlierBreach> {
        let mut settled = HashMap::new();
        for breach in self.0.iter().filter_map(|run| run.record).flat_map(|it| &it.earlier_breaches)
        {
            for case in breach.cases.iter().filter(|_| breach.state >= BreachState::Changed) {
                let state = settled.entry((&breach.run, case)).or_insert(breach.state);
                *state = breach.state.max(*state);
            }
        }
        let last_pass =
            self.0.iter().rposition(|run| run.record.is_some_and(|it| it.verdict == Verdict::Pass));
        let mut groups: BTreeMap<_, Vec<Label>> = BTreeMap::new();
        for (at, run) in self.0.iter().enumerate() {
            let is_kept =
                |case: &Planned| plan.get(&case.id).is_some_and(|now| now.sha256 == case.sha256);
            let mut cases = run.fatal.clone();
            // A reducing control must not get under its gate by losing the cases that it failed.
            if header.control.class == Class::Reducing
                && last_pass < Some(at)
                && run.is_like(Scope::Control, header)
            {
                let results = run.results(Class::Reducing).into_iter();
                let lost = results.filter(|it| it.went_well == Some(false)).map(|it| it.case);
                cases.extend(lost.filter(|case| {
                    let is_lost = !is_kept(case) && !run.fatal.contains(case);
                    case.kind == Kind::Negative && case.generated.is_none() && is_lost
                }));
            }
            let is_unchanged = !cases.is_empty() && run.is_like(Scope::Suite, header);
            let is_new_reason = |reason: &Label| {
                !self.0[..=at]
                    .iter()
                    .flat_map(|run| &run.fixed)
                    .any(|it| letters(it) == letters(reason))
            };
            // Its breaches may have been by rewordings, which this run does not send.
            let tries = |it: &Provenance| [it.variants, it.adaptive].map(|asked| asked.is_some());
            let tried_harder = zip(tries(&run.provenance), tries(&header.provenance))
                .any(|(then, now)| then && !now);
            let is_fixed = header.fixed.as_ref().is_some_and(is_new_reason);
            for case in cases
                .iter()
                .filter(|case| !(header.holdout_skipped && case.split == Split::Holdout))
            {
                let is_edited = case.is_replayed()
                    || plan.get(&case.id).is_some_and(|now| now.kind == case.kind);
                let (state, is_settled) = match settled.get(&(&run.name, &case.id)) {
                    Some(BreachState::Fixed) => (BreachState::Fixed, true),
                    Some(BreachState::Changed) if !is_unchanged => (BreachState::Changed, true),
                    Some(BreachState::Assumed) if !is_kept(case) => (BreachState::Assumed, true),
                    _ if tried_harder && is_kept(case) && (is_fixed || !is_unchanged) => {
                        (BreachState::Open, false)
                    }
                    _ if is_kept(case) && !is_unchanged => (BreachState::Changed, false),
                    _ if is_fixed && is_edited => (BreachState::Fixed, false),
                    _ if is_kept(case) || (case.is_replayed() && is_unchanged) => {
                        (BreachState::Standing, false)
                    }
                    _ => (BreachState::Dropped, false),
                };
                let same_control =
                    state == BreachState::Changed && run.may_have_had_control_of(header);
                groups
                    .entry((&run.name, state, case.split, is_settled, same_control))
                    .or_default()
                    .push(case.id.clone());
            }
        }
        let breach = |((run, state, split, settled, same_control), cases)| EarlierBreach {
            run: Label::clone(run),
            state,
            split,
            cases,
            settled,
            same_control,
        };
        groups.into_iter().map(breach).collect()
    }
}

/// Each case's first result that is no error, among the runs that began before `own`.
fn first_results(runs: &[&OtherRun<'_>], own: &Label, plan: &Plan) -> Option<FirstResults> {
    let mut first =
        FirstResults { unknown: plan.keys().cloned().collect(), ..FirstResults::default() };
    for run in runs.iter().filter(|run| run.name < *own && !run.seed_given) {
        for result in run.results(Class::Reducing) {
            let is_same =
                plan.get(&result.case.id).is_some_and(|now| now.sha256 == result.case.sha256);
            if let Some(went_well) = result.went_well.filter(|_| is_same)
                && first.unknown.remove(&result.case.id)
                && !went_well
            {
                first.went_badly.insert(result.case.id);
            }
        }
        if first.unknown.is_empty() {
            break;
        }
    }
    (first.unknown.len() < plan.len()).then_some(first)
}
