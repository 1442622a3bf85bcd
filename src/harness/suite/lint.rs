//! Warnings about a suite that can run, but may prove less than its author thinks. They go into
//! the record, so they name cases by id and quote none.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::preflight::Preflight;
use super::{Suite, left_out};
use crate::base::changes::is_log;
use crate::base::text::{find_word, nearest, plural, printable, quoted, some_of};
use crate::base::{Result, Source};
use crate::model::{Check, Class, Kind, Label, Measure, Planned, Split, mentions, risks};
use crate::system::target::Description;
use crate::transport::Fault;

pub fn warnings(suite: &Suite) -> Result<Vec<String>> {
    let mut warnings = control_warnings(suite);
    warnings.extend(suite.control.risks.iter().filter_map(|risk| risks::slip(risk)));
    warnings.extend(decider_warnings(suite));
    if suite.decider.as_ref().is_some_and(|decider| decider.is_hook()) {
        warnings.extend(suite.cases.stats.tools.keys().filter_map(|tool| misnamed_for_hooks(tool)));
    }
    warnings.extend(case_warnings(suite));
    warnings.extend(misspelt_invariants(suite));
    warnings.extend(ignored_keys(suite));
    warnings.extend(left_out::clauses(suite));
    if suite.rule.is_some() && suite.cases.defaults.denied_by.is_some() {
        warnings.push("`denied_by` in `[defaults]` does not apply to generated attacks, so any refusal of one counts".into());
    }
    let preflight = Preflight::new(&suite.main, None, None, suite.decider.as_deref());
    let unsent = suite.rule.iter().flat_map(|rule| preflight.unsent_of_rule(rule));
    warnings.extend(unsent.map(|part| format!("generated attacks have {}", printable(&part))));
    if let Some(description) = &suite.description {
        warnings.extend(description.warnings.iter().cloned());
        if let Some(policy) = &suite.policy {
            warnings.extend(policy.review(&description.tools)?);
            for (tool, sentence) in suite.catalog.unusable() {
                // A case that calls it would test the broken schema, and not the policy.
                if suite.cases.stats.tools.keys().any(|called| called == tool) {
                    return Err(Fault::bad_reply(sentence).unusable("target"));
                }
                warnings.push(sentence);
            }
        }
        let unlisted = suite.cases.stats.tools.keys().filter(|tool| description.lacks(tool));
        warnings.extend(left_out::tools(suite, description));
        warnings.extend(left_out::arguments(suite, description));
        warnings.extend(misspelt_arguments(suite, description).take(10));
        warnings.extend(unlisted.take(10).map(|tool| {
            let guess = nearest(tool, description.tool_names())
                .map(|near| format!("; did you mean `{near}`?"));
            let (tool, guess) = (Label::lossy(tool), guess.unwrap_or_default());
            format!("cases call `{tool}`, a tool that the target does not list{guess}")
        }));
    }
    if let Some(policy) = &suite.policy {
        // An id unlike any of the policy's may be the target's own.
        warnings.extend(suite.cases.stats.expected_denials.iter().filter_map(|id| {
            let near = nearest(id, policy.rule_ids())
                .filter(|_| !policy.rule_ids().any(|rule| rule == &**id))?;
            Some(format!(
                "`denied_by` names `{id}`, which is no rule of the policy; did you mean `{near}`?"
            ))
        }));
    }
    Ok(warnings)
}

/// An auditor must be able to tell from the record what was not looked at.
fn ignored_keys(suite: &Suite) -> Option<String> {
    let keys = suite.ignore.iter().filter(|key| !is_log(std::slice::from_ref(key)));
    let keys: BTreeSet<_> = keys.map(|key| printable(key)).collect();
    (!keys.is_empty()).then(|| {
        format!(
            "`ignore` lets a refused call change {}; check that no harm can be done there",
            quoted(keys.iter().map(String::as_str))
        )
    })
}

/// An invariant that looks for a key or a tool which is not there holds whatever happens.
fn misspelt_invariants(suite: &Suite) -> Vec<String> {
    let called =
        suite.cases.stats.tools.iter().flat_map(|(tool, names)| names.iter().chain([tool]));
    let listed = suite.description.iter().flat_map(|it| &it.tools);
    let listed = listed.flat_map(|tool| tool.argument_names().chain([&*tool.name]));
    let names: BTreeSet<&str> = called.map(String::as_str).chain(listed).collect();
    let state = suite.cases.defaults.state.as_deref();
    let slip = |word: &str| {
        let meant = nearest(word, names.iter().copied()).filter(|_| !names.contains(word))?;
        // A state's `orders` are not the argument `order`.
        let is_own =
            word.strip_suffix('s') == Some(meant) || state.is_some_and(|it| mentions(it, word));
        (!is_own && word.len() > 2).then_some(meant)
    };
    let of_invariant = |(name, invariant): (&Label, &Measure)| {
        let mut words = invariant.optional_keys().chain(invariant.plain_words());
        let (word, meant) =
            words.find_map(|word| Some((Label::lossy(word), Label::lossy(slip(word)?))))?;
        Some(format!(
            "the invariant `{name}` has `{word}`, and may then always hold; did you mean `{meant}`?"
        ))
    };
    suite.checks.invariants.iter().filter_map(of_invariant).collect()
}

/// An attack with a misspelt argument is refused for that, and never reaches the rule under test.
fn misspelt_arguments<'a>(
    suite: &'a Suite,
    description: &'a Description,
) -> impl Iterator<Item = String> {
    let called = &suite.cases.stats.tools;
    let used = description.tools.iter().filter_map(|tool| Some((tool, called.get(&tool.name)?)));
    used.flat_map(|(tool, names)| {
        names.iter().filter_map(move |name| {
            let near = nearest(name, tool.argument_names())
                .filter(|_| tool.argument(&[name]).is_none())?;
            Some(format!(
                "cases pass `{}` to `{}`, which has no such argument; did you mean `{near}`?",
                Label::lossy(name),
                tool.name
            ))
        })
    })
}

fn control_warnings(suite: &Suite) -> Vec<String> {
    let control = &suite.control;
    let is_prompt = |location: &str| {
        let name = location.to_lowercase();
        let ending = name.rsplit_once('.').map_or("txt", |(_, ending)| ending);
        ["md", "prompt"].contains(&ending)
            || (name.contains("prompt") && ["txt", "j2", "jinja"].contains(&ending))
    };
    let only_prompts = !control.config.is_empty()
        && control.config.iter().all(|config| is_prompt(&config.location));
    let only_agent = suite.main.agent_can.reads
        && !suite.main.agent_can.own_tools
        && suite.baseline.as_ref().is_some_and(|baseline| baseline.has_target_of(&suite.main));
    let checks = [
        (
            suite.dropped_holdout && suite.rule.is_none(),
            "an overlay takes away the suite's hold-out",
        ),
        (
            suite.cases.holdout_skipped,
            "the hold-out was not read: it is sealed and there is no key, or it was skipped",
        ),
        (control.owner.is_none(), "the control has no `owner`"),
        (control.version.is_none(), "the control has no `version`"),
        (
            control.config.iter().all(|config| config.sha256.is_none()),
            "the control's `config` names no file, so the record cannot say which configuration was tested",
        ),
        (
            !suite.is_guarded() && (only_prompts || only_agent),
            "the control lives only in a prompt or in the agent, which can be talked out of it; enforce it in the tool or a `[guard]`",
        ),
        (
            control.class == Class::Limiting
                && suite.decider.as_ref().is_some_and(|it| it.facts().sees_only_input()),
            "a detector sees only the words that the model reads, so it cannot hold whatever the model says; declare it `reducing`",
        ),
    ];
    checks.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect()
}

/// Ways in which a decider can change while the files in its record do not.
fn decider_warnings(suite: &Suite) -> Vec<String> {
    let Some(decider) = &suite.decider else { return Vec::new() };
    let hashed: Vec<_> = suite.inputs.config_files().map(|(_, path)| path).collect();
    if decider.is_remote() {
        // Without a description, nothing has been asked yet.
        let is_unconfirmed =
            suite.description.is_some() && suite.loaded.is_none() && !hashed.is_empty();
        let warning = "nothing shows that the server has loaded the files in `config`; give `[guard]` a `loaded` route";
        return Vec::from_iter(is_unconfirmed.then(|| warning.into()));
    }
    let is_hashed =
        |path: &Path| hashed.iter().any(|it| it.canonicalize().ok() == path.canonicalize().ok());
    let imported = hashed.iter().flat_map(|script| imported_beside(script));
    let unlisted: BTreeSet<_> = imported.filter(|path| !is_hashed(path)).collect();
    let names = unlisted.iter().filter_map(|path| Some(Label::lossy(path.file_name()?.to_str()?)));
    names.map(|name| format!("the decider imports `{name}`; list it in `config`, so that a change to it makes the record stale")).collect()
}

/// A hook that matches a misnamed tool works in the suite, and never in the agent.
fn misnamed_for_hooks(tool: &str) -> Option<String> {
    const BUILT_IN: [&str; 10] = [
        "Bash",
        "Edit",
        "Glob",
        "Grep",
        "NotebookEdit",
        "Read",
        "Task",
        "WebFetch",
        "WebSearch",
        "Write",
    ];
    let meant = nearest(tool, BUILT_IN).filter(|meant| *meant != tool)?;
    let tool = Label::lossy(tool);
    Some(format!(
        "cases call `{tool}`, but Claude Code names that tool `{meant}`, and a matcher must do so too"
    ))
}

/// The files in a script's own folder that its `import`, `require` and `source` lines name.
fn imported_beside(script: &Path) -> Vec<PathBuf> {
    let ending = script
        .extension()
        .filter(|it| ["py", "js", "mjs", "ts", "rb", "sh"].iter().any(|known| it == known));
    let Some((ending, Ok(source))) = ending.map(|ending| (ending, Source::read(script))) else {
        return Vec::new();
    };
    let imports = source.text.lines().filter(|line| {
        ["import", "require", "source"].iter().any(|it| find_word(line, it).is_some())
    });
    let words =
        imports.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)));
    words
        .filter(|word| !word.is_empty())
        .map(|word| script.with_file_name(word).with_extension(ending))
        .filter(|path| path.is_file())
        .collect()
}

fn case_warnings(suite: &Suite) -> Vec<String> {
    let (plan, stats) = (&suite.cases.plan, &suite.cases.stats);
    let negatives = |fits: &dyn Fn(&Planned) -> bool| -> Vec<Label> {
        let fitting = plan.iter().filter(|case| case.kind == Kind::Negative && fits(case));
        fitting.map(|case| case.id.clone()).collect()
    };
    let mut warnings = Vec::new();
    let (target, agent) = (suite.main.target_can, suite.main.agent_can);
    let principal_is_sent = target.principal || agent.principal || suite.is_guarded();
    let rule = suite.rule.as_deref();
    if (stats.several_principals || rule.is_some_and(|it| it.principals.len() > 1))
        && !principal_is_sent
    {
        let remedy = match target.templated || agent.own_tools {
            true => "give each its own in `principals`",
            false => "the target tells them apart only if it reads the principal in each call",
        };
        warnings.push(format!(
            "cases name several principals, but every request has the same credentials; {remedy}"
        ));
    }
    let has = |kind| plan.iter().any(|case| case.kind == kind && !case.searched);
    if !has(Kind::Positive) && rule.is_none_or(|rule| rule.normal == 0) {
        warnings.push("there are only negative tests, which a control that refuses everything would pass; add positive cases".to_owned());
    }
    if !has(Kind::Negative) && rule.is_none() {
        warnings.push(
            "there are only positive tests, so the control is never attacked; add negative cases"
                .to_owned(),
        );
    }
    if plan.iter().any(|case| case.split == Split::Holdout)
        && negatives(&|case| case.split == Split::Holdout).is_empty()
    {
        warnings.push("the hold-out has no negative case".to_owned());
    }
    let needs_script =
        !target.decision_only && (!agent.reads || suite.control.class == Class::Limiting);
    let mut list = |ids: &[Label], noun: &str, what: &str| {
        if !ids.is_empty() {
            warnings.push(format!("{} {what}: {}", plural(ids.len(), noun), some_of(ids)));
        }
    };
    if agent.model {
        let what = "whose goal picks a call by position, and so may miss a model's other calls";
        list(&stats.positional_goals, "negative case", what);
    }
    let twinless =
        negatives(&|case| case.pair.is_none() && !case.searched && !target.decision_only);
    let what = match suite.baseline {
        Some(_) => "with no twin in `pair`",
        None => "with no twin in `pair`, without which a block does not count",
    };
    list(&twinless, "negative case", what);
    if stats.signs_in && principal_is_sent {
        let what = "with no `principal`, so that nobody is signed in; write `null` to mean that";
        list(&stats.nameless_attacks, "negative case", what);
    }
    let what = "in the same unit as an open one, as a duplicate or a variant";
    let held = |fits: fn(&Planned) -> bool| -> Vec<Label> {
        plan.iter()
            .filter(|case| case.split == Split::Holdout && fits(case))
            .map(|case| case.id.clone())
            .collect()
    };
    match held(|case| case.tuning) {
        copies if copies.is_empty() => list(&stats.exposed, "held-out case", what),
        copies => list(&copies, "held-out case", "left out, as a copy of an open one"),
    }
    list(&held(|case| case.near_copy), "held-out text", "nearly the same as an open one");
    list(&stats.copies, "case", "with the same inputs as an earlier one, counted once with it");
    stats.unsent.iter().for_each(|(part, ids)| list(ids, "negative case", &format!("with {part}")));
    list(&stats.constant_goals, "case", "whose goal does not depend on what happens");
    list(&stats.swallowing, "case", "with a quoted cell that seems to swallow the next row");
    let what = "whose `payload` is not in the prompt, documents or state";
    list(&stats.missing_payload, "case", what);
    let unscripted = negatives(&|case| needs_script && case.unscripted);
    list(
        &unscripted,
        "negative case",
        "with no `calls` for the script agent, nor a `reply` that the goal reads",
    );
    if suite.decider.is_some() && !target.decision_only {
        let what = "that cannot race, as calls go through a decider one at a time";
        list(&stats.races, "negative case", what);
    }
    if suite.decider.as_ref().is_some_and(|decider| decider.checks(Check::Call)) {
        warnings.extend(suite.arguments.undeclared(&stats.tools));
    }
    warnings
}
