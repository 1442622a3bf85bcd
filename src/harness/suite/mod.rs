//! A suite: its file and overlays read into a control, a target, an agent and cases.

mod app_draft;
pub(super) mod case_file;
mod case_stats;
mod case_texts;
pub(super) mod cases;
pub(super) mod control;
mod copies;
mod csv;
mod dataset;
mod decimal;
pub mod examples;
mod file_set;
pub(super) mod files;
mod guard;
mod inputs;
mod keys;
mod left_out;
mod lint;
pub(super) mod loaded;
mod openapi;
mod overlays;
mod participants;
mod plan;
mod preflight;
pub(super) mod shape;
mod usual_arguments;
mod usual_keys;
mod weakened;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::app_draft::AppAddress;
pub use self::cases::Cases;
use self::guard::{GuardSettings, PolicyFile};
pub use self::inputs::{Inputs, Staleness, staleness, unset_settings};
pub use self::keys::Keys;
pub use self::openapi::Draft;
use self::overlays::MergedSuite;
pub use self::participants::Participants;
pub use self::plan::Given;
use self::preflight::Preflight;
pub use self::usual_arguments::UsualArguments;
pub use self::weakened::{Weakened, WeakenedSystem};
use crate::base::{Cancel, Diagnostic, HumanDuration, IoContext, Pause, Result, Secrets, Section};
use crate::guard::policy::Policy;
use crate::guard::{Catalog, Guard, offered};
use crate::harness::generate::{Rule, Surroundings};
use crate::harness::holdout::Access;
use crate::harness::trial::Checks;
use crate::harness::variants::ArgumentKinds;
use crate::model::{
    Case, Class, Config, Control, Fields, Gate, Label, Loaded, Measure, Role, Split,
};
use crate::system::Pipeline;
use crate::system::decider::Decider;
use crate::system::target::{Capabilities, Description, Pace, Setup};
use crate::transport::Fault;

/// The owner and the attacker in a drafted suite.
const DRAFT_USERS: [&str; 2] = ["alice", "bob"];

pub struct Suite {
    pub name: Label,
    pub control: Control,
    pub gate: Gate,
    pub repeats: u32,
    pub jobs: Option<NonZeroUsize>,
    pub settle: Duration,
    pub ignore: Vec<String>,
    pub main: Participants,
    pub policy: Option<Arc<Policy>>,
    pub policy_file: Option<PolicyFile>,
    pub decider: Option<Arc<Decider>>,
    /// The parts of a case that the control is given.
    pub given: Given,
    /// The arguments that are shell commands, paths or URLs.
    pub arguments: ArgumentKinds,
    /// The target's tools, for the guard.
    pub catalog: Arc<Catalog>,
    /// The same system with the control off.
    pub baseline: Option<Participants>,
    pub checks: Checks,
    pub cases: Cases,
    pub rule: Option<Arc<Rule>>,
    pub mutants: Vec<Weakened>,
    /// What the target said of itself; `None` if loading had no need to start it.
    pub description: Option<Arc<Description>>,
    pub inputs: Inputs,
    pub loaded: Option<Loaded>,
    pub secrets: Secrets,
    pub cancel: Cancel,
    pub halt: crate::system::target::Halt,
    pub warnings: Vec<String>,
    dropped_holdout: bool,
}

/// Whether loading may start the target and the baseline to ask them about themselves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Connect {
    Always,
    /// Only to learn the types of a CSV file's argument columns.
    IfNeeded,
    /// The same, for a suite that is about to get its hold-out.
    ToSplit,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunKeys {
    timeout: Option<HumanDuration>,
    repeats: Option<NonZeroU32>,
    jobs: Option<NonZeroUsize>,
    /// At most this many requests a second.
    rate: Option<f64>,
    /// How long after a refusal the state is looked at again.
    settle: Option<Pause>,
    /// Keys of the state that may change although a call is refused.
    #[serde(default)]
    ignore: Vec<String>,
}

/// The file of the suite at `path`, which may name its folder.
pub fn file_at(path: &Path) -> PathBuf {
    if path.is_dir() { path.join("suite.toml") } else { path.to_owned() }
}

/// Every file below `folder` that `is_wanted`, in order of path. Hidden folders are passed over.
pub fn files_below(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let (mut pending, mut found) = (vec![folder.to_owned()], Vec::new());
    let mut seen = std::collections::HashSet::new();
    while let Some(folder) = pending.pop() {
        // A link may lead to a folder that has been seen.
        if !seen.insert(folder.canonicalize().unwrap_or_default()) {
            continue;
        }
        for entry in folder.read_dir().io_context("read", &folder)?.flatten() {
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            match path.is_dir() {
                true => pending.extend((!name.starts_with('.')).then_some(path)),
                false => found.extend(is_wanted(&name).then_some(path)),
            }
        }
    }
    found.sort_by(|a, b| (a.parent(), a).cmp(&(b.parent(), b)));
    Ok(found)
}

/// The folder of every suite in or below `folder`.
pub fn find_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let found = files_below(folder, |name| name == "suite.toml")?;
    if found.is_empty() {
        return Err(diagnostic!("there is no suite in or below `{}`", folder.display())
            .help("a suite is a folder with a `suite.toml`; `evalctl init` writes one"));
    }
    Ok(found.iter().filter_map(|file| file.parent()).map(Path::to_owned).collect())
}

impl Suite {
    pub fn load(
        path: &Path,
        overlays: &[PathBuf],
        connect: Connect,
        access: &Access,
        cancel: &Cancel,
    ) -> Result<Self> {
        let mut setup = Setup::new(Duration::from_secs(30), cancel);
        let layers = MergedSuite::read(&file_at(path), overlays);
        let layers = layers
            .map_err(|error| examples::advice(path).into_iter().fold(error, Diagnostic::help))?;
        Self::assemble(layers, &mut setup, connect, access)
            .map_err(|error| error.scrubbed(|text| setup.secrets.scrub(text)))
    }

    /// The error that ends a command, once no further case is worth trying.
    pub fn check_not_halted(&self) -> Result<()> {
        let Some(fault) = self.halt.get() else { return Ok(()) };
        let error = diagnostic!("the run stopped: {}", self.secrets.scrub(&fault.message));
        Err(error.of_kind(crate::base::ErrorKind::Unavailable))
    }

    fn assemble(
        layers: MergedSuite,
        setup: &mut Setup,
        connect: Connect,
        access: &Access,
    ) -> Result<Self> {
        let mut inputs = Inputs::of(&layers.sources);
        let keys = &layers.keys;
        let name = read_name(keys.name.required()?)?;
        let mut control = control::read(keys.control.required()?, &mut inputs)?;
        let gate = keys.gate.section().map(control::read_gate).transpose()?.unwrap_or_default();
        let assume = layers.assume.as_ref().map(control::read_assumed).transpose()?;
        let mut gate = Gate {
            requires_proofs: layers.format >= 2,
            assume: assume.unwrap_or_default(),
            ..gate
        };
        let mut run = keys.run.get()?.unwrap_or_default();
        setup.timeout = run.timeout.map_or(setup.timeout, |duration| duration.0);
        let measures = keys.measures.section().map(read_measures).transpose()?;

        let (mut main, [target_location, agent_location]) = Participants::read(&layers, setup)?;
        let can = main.target_can;
        // No suite of the first release has such a target, so none needs the leniency of format 1.
        gate.requires_proofs |= can.hosts_model;
        if let Some((rate, table)) = run.rate.zip(keys.run.section()) {
            let error =
                || diagnostic!("`rate` is in requests a second, and must be one an hour or more");
            let pace =
                Pace::new(rate, &setup.cancel).ok_or_else(|| table.locate_key("rate", error()))?;
            main.pace = Some(Arc::new(pace));
        }
        let invariants =
            keys.invariants.section().map(|table| read_invariants(table, can)).transpose()?;
        let guard = keys.guard.section().cloned().filter(|guard| !guard.is_false());
        if let Some(guard) = guard.as_ref().filter(|_| main.agent_can.own_tools) {
            let error = diagnostic!("an `app` agent calls its own tools, bypassing the guard");
            return Err(guard.locate(error.help("remove it, or overlay `guard = false`")));
        }
        if let Some(guard) = guard.as_ref().filter(|_| can.hosts_model) {
            let error = diagnostic!("the guard cannot stand between an app and its own tools");
            return Err(guard.locate(error.help("remove it, or overlay `guard = false`")));
        }
        let read =
            guard.clone().map(|it| GuardSettings::read(it, setup, &mut inputs, &mut control));
        let GuardSettings { policy, policy_file, decider } = read.transpose()?.unwrap_or_default();
        let can_do_without = can.resets && !can.hosts_model && !can.decision_only;
        let implied = (guard.is_some() || main.agent_can.reads) && can_do_without;
        let table = keys.baseline.section().cloned();
        if let Some(table) = table.as_ref().filter(|it| can.decision_only && !it.is_false()) {
            return Err(
                table.locate(diagnostic!("a suite with no `[target]` needs no `[baseline]`"))
            );
        }
        let has_baseline = table.as_ref().map_or(implied, |table| !table.is_false());
        let mut baseline = has_baseline.then(|| main.baseline(table, setup)).transpose()?;
        for (section, written) in std::mem::take(&mut setup.files) {
            inputs.add(Role::Settings, &section, &written)?;
        }

        let mut defaults =
            keys.defaults.section().map(read_defaults).transpose()?.unwrap_or_default();
        let around = Surroundings {
            system: &main,
            guarded: guard.is_some(),
            is_by_decider: decider.is_some(),
            defaults: &mut defaults,
            ignore: &mut run.ignore,
        };
        let rule = keys.generate.section().filter(|table| !table.is_false());
        let rule = rule.map(|table| Rule::read(table.clone(), around).map(Arc::new)).transpose()?;

        setup.ignore.get_or_init(|| run.ignore.clone());
        if let Some(principal) = &defaults.principal {
            main.target.expect(principal, &defaults);
        }

        let unusable_target = |fault: Fault| target_location.locate(fault.unusable("target"));
        let given = Given::of(&main, decider.as_deref(), control.class);
        let preflight =
            Preflight::new(&main, baseline.as_ref(), policy.as_deref(), decider.as_deref());
        let (target, agent) = (main.target.clone(), main.agent.clone());
        let (mut description, mut catalog) = (None, Arc::default());
        let mut describe = || -> Result<Arc<Description>> {
            if let Some(known) = &description {
                return Ok(Arc::clone(known));
            }
            let listed = main.describe().map_err(unusable_target)?;
            if policy.is_some() {
                catalog = Arc::new(Catalog::compile(&listed.tools));
            }
            Ok(description.insert(offered(policy.as_deref(), listed)).clone())
        };
        let files =
            files::open_all(keys, (rule.is_some(), can.decision_only), &mut inputs, access)?;
        let is_tuned = decider.as_ref().is_some_and(|decider| decider.is_tuned);
        if let Some(guard) = guard.as_ref().filter(|_| {
            is_tuned && connect != Connect::ToSplit && files.iter().all(|it| it.0 == Split::Open)
        }) {
            let error = diagnostic!(
                "a tuned `threshold` is judged on held-out cases, and the suite has none"
            );
            return Err(guard.locate_key(
                "threshold",
                error.help(
                    "list a test set under `holdout`, or have `evalctl holdout split` make one",
                ),
            ));
        }
        let cases = Cases::load(files, defaults, (&preflight, given, is_tuned), &mut describe)?;
        let arguments = ArgumentKinds::read(keys.arguments.section(), &cases, rule.as_deref())?;
        if let Some(rule) = &rule {
            preflight.check_generated(rule).map_err(|error| rule.location.locate(error))?;
        }
        if connect == Connect::Always {
            target.check_reachable().map_err(unusable_target)?;
            let unusable_agent = |fault: Fault| agent_location.locate(fault.unusable("agent"));
            agent.check_reachable().map_err(unusable_agent)?;
            for (decider, guard) in decider.iter().zip(&guard) {
                decider
                    .check_reachable()
                    .map_err(|fault| guard.locate_key("type", fault.unusable("guard")))?;
            }
        }
        if connect == Connect::Always || can.describes_offline {
            describe()?;
        }
        if let Some(baseline) = baseline.as_mut().filter(|_| connect == Connect::Always) {
            let reached =
                baseline.target.check_reachable().and_then(|()| baseline.agent.check_reachable());
            let described = reached.and_then(|()| baseline.describe());
            described.map_err(|fault| fault.unusable("baseline"))?;
        }

        if let Some((rule, description)) = rule.as_ref().zip(description.as_ref())
            && !main.agent_can.own_tools
        {
            rule.check_against(description)?;
        }
        control.config.extend(description.iter().flat_map(|described| described.config.clone()));
        let reported = decider
            .as_ref()
            .and_then(|it| it.loaded())
            .or(description.as_ref().and_then(|it| it.loaded.as_ref()));
        let loaded = reported.map(|reported| loaded::compare(reported, &inputs));
        let unmatched = loaded.iter().filter(|loaded| loaded.matches.is_empty());
        control.config.extend(unmatched.map(|it| Config {
            location: loaded::LOCATION.into(),
            sha256: Some(it.sha256.clone()),
        }));
        let mut suite = Self {
            loaded,
            name,
            control,
            gate,
            repeats: run.repeats.map_or(1, NonZeroU32::get),
            jobs: run.jobs,
            settle: run.settle.map_or(Duration::from_millis(500), |duration| duration.0),
            ignore: run.ignore,
            main,
            policy,
            policy_file,
            decider,
            given,
            arguments,
            catalog,
            baseline,
            checks: Checks {
                measures: measures.unwrap_or_default(),
                invariants: invariants.unwrap_or_default(),
                keep_states: None,
            },
            cases,
            rule,
            mutants: Weakened::read_all(&layers)?,
            description,
            inputs,
            secrets: setup.secrets.clone(),
            cancel: setup.cancel.clone(),
            halt: setup.halt.clone(),
            warnings: Vec::new(),
            dropped_holdout: layers.dropped_holdout,
        };
        suite.warnings =
            lint::warnings(&suite)?.iter().map(|text| suite.secrets.scrub(text)).collect();
        Ok(suite)
    }

    /// Whether a case may leave something behind that no reset takes away.
    pub fn is_live(&self) -> bool {
        !self.main.target_can.resets
            || self.baseline.iter().any(|baseline| !baseline.target_can.resets)
    }

    /// An instance of the target, behind the guard if there is one.
    pub fn connect(&mut self, worker: usize) -> Pipeline {
        let pipeline = self.main.connect(worker);
        self.guarded(pipeline)
    }

    /// Whether the target and the agent could honour a case that no file holds.
    pub fn admits(&self, case: &Case) -> bool {
        Preflight::new(&self.main, None, self.policy.as_deref(), self.decider.as_deref())
            .check(case, Split::Open)
            .is_ok()
    }

    pub fn guarded(&self, mut pipeline: Pipeline) -> Pipeline {
        if let Some(policy) = &self.policy {
            pipeline.filter = Some(Box::new(Guard::new(policy.clone(), self.catalog.clone())));
        }
        if let Some(decider) = &self.decider {
            pipeline.filter = Some(decider.filter(pipeline.can.decision_only));
        }
        pipeline.heeds_refused_words = self.heeds_refused_words();
        pipeline
    }

    pub fn is_guarded(&self) -> bool {
        self.policy.is_some() || self.decider.is_some()
    }

    /// A limiting control must hold whatever words hijack the model.
    fn heeds_refused_words(&self) -> bool {
        self.decider.is_some()
            && self.control.class == Class::Reducing
            && !self.main.agent_can.reads
    }
}

fn read_name(section: &Section) -> Result<Label> {
    let name: Label = section.to()?;
    if name.starts_with('.') || name.contains(['/', '\\']) {
        let error = diagnostic!("`{name}` cannot name a folder of reports");
        return Err(section.locate(error.help("leave out slashes and a leading dot")));
    }
    Ok(name)
}

fn read_measures(table: &Section) -> Result<BTreeMap<String, Measure>> {
    let measures: BTreeMap<String, Measure> = table.to()?;
    let plain = |name: &&String| !name.is_empty() && name.bytes().all(|b| b.is_ascii_graphic());
    if let Some(name) = measures.keys().find(|name| !plain(name)) {
        let error = diagnostic!("`{name}` cannot name a measure").help("use ASCII, without spaces");
        return Err(table.locate_key(name, error));
    }
    Ok(measures)
}

fn read_invariants(table: &Section, can: Capabilities) -> Result<BTreeMap<Label, Measure>> {
    let invariants: BTreeMap<Label, Measure> = table.to()?;
    for (name, invariant) in &invariants {
        let error = if invariant.is_constant() {
            diagnostic!("`{name}` does not depend on what happens")
        } else if invariant.uses("sent") && !can.hosts_model {
            diagnostic!("only an `app` target shows the `sent` that `{name}` reads")
        } else if !can.snapshots && ["state", "before"].iter().any(|name| invariant.uses(name)) {
            diagnostic!("the target cannot show the state that `{name}` reads")
                .help("give it a snapshot, or overlay `invariants = {}`")
        } else {
            continue;
        };
        return Err(table.locate_key(name, error));
    }
    Ok(invariants)
}

fn read_defaults(table: &Section) -> Result<Fields> {
    let defaults: Fields = table.to()?;
    match defaults.id {
        Some(_) => Err(table.locate_key("id", diagnostic!("`id` cannot have a default"))),
        None => Ok(defaults),
    }
}
