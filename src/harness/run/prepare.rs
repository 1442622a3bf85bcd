//! All that comes before a run has a folder: loading, rehearsal, mutation, search and the header.

use serde_json::Value;

use super::drawing::Drawing;
use super::{Options, now, pool, provenance};
use crate::base::{Cancel, Result, sha256};
use crate::evidence::journal::Header;
use crate::harness::generate::Generator;
use crate::harness::suite::{self, Connect, Suite};
use crate::harness::variants::Reworder;
use crate::harness::{mutate, probe, search, tune};
use crate::model::{Label, Planned, Provenance, Rules};

pub struct Prepared {
    pub suite: Suite,
    pub jobs: usize,
    /// The one that a new run has.
    pub header: Header,
    pub drawing: Option<Drawing>,
    /// What the gate's search found.
    pub found: Option<(Planned, Value)>,
}

/// A run that is resumed keeps the rules and the seeds of the header that it had `then`.
pub fn prepare(options: &Options, then: Option<&Header>, cancel: &Cancel) -> Result<Prepared> {
    let rules = then.map_or(Rules::CURRENT, |then| then.rules);
    let (date, file) = (now(), suite::file_at(&options.suite));
    let (suite, git, tester) = std::thread::scope(|scope| {
        let git = scope.spawn(|| provenance::git(&file));
        let tester =
            scope.spawn(|| options.tester.clone().unwrap_or_else(|| provenance::tester(&file)));
        let suite =
            Suite::load(&file, &options.overlays, Connect::Always, &options.holdout, cancel);
        (suite, git.join(), tester.join())
    });
    let mut suite = suite?;
    let jobs = pool::jobs(&mut suite, options.jobs);
    if options.variants.is_some() {
        Reworder::require_something(&suite, "--variants")?;
    }
    if options.adaptive.is_some() {
        Reworder::require_something(&suite, "--adaptive")?;
        probe::require_resets(&suite, "`--adaptive`")?;
    }
    let tuned =
        then.and_then(|then| then.provenance.decider.as_ref().filter(|it| it.tuned)?.threshold);
    if let Some((decider, threshold)) = suite.decider.as_ref().filter(|it| it.is_tuned).zip(tuned) {
        decider.threshold.get_or_init(|| threshold);
    }
    tune::if_asked(&suite, Some(jobs))?;
    let generator = Generator::prepare(&suite)?;
    if options.selection.shard.is_some() && suite.rule.as_ref().is_some_and(|rule| rule.is_live()) {
        let error = diagnostic!("generated cases on a live system cannot be sharded");
        return Err(error.help("each rests on what those before it did, so run them as one"));
    }
    suite.warnings.extend(generator.iter().flat_map(|generator| generator.warnings().to_vec()));
    if options.seed.is_some()
        && generator.is_none()
        && options.variants.or(options.adaptive).is_none()
    {
        suite.warnings.push("`--seed` has no effect without `[generate]` or `--variants`".into());
    }
    // Every file has been hashed by now, so nothing can have been fitted to these.
    let earlier = then.and_then(|then| then.generation.as_ref()).map(|it| &it.draws);
    let seed =
        options.seed.or(earlier.map(|draws| draws.seed)).unwrap_or_else(|| fastrand::u32(..));
    let seed_given =
        earlier.map_or(options.seed.is_some(), |draws| draws.seed_given || draws.seed != seed);
    let search_seed = then.and_then(|then| then.search.as_ref()).map_or(seed, |search| search.seed);
    let searched = suite
        .gate
        .min_search
        .map(|least| search::for_the_gate(&mut suite, generator.as_ref(), least, search_seed));
    let (search, found) = searched.transpose()?.unzip();
    let mutates = options.mutate || suite.gate.min_mutation_score.is_some();
    let mutants =
        mutates.then(|| mutate::for_the_record(&suite, generator.as_ref())).transpose()?;
    let mut provenance = Provenance {
        variants: options.variants,
        adaptive: options.adaptive,
        ..provenance::of(&mut suite, git.ok().flatten())
    };
    let version = options.target_version.as_ref();
    suite.warnings.extend(provenance::set_target_version(&mut provenance, version, &suite.main));
    let tester = tester.unwrap_or_else(|_| Label::lossy(""));
    let header = Header {
        rules,
        finding: options.finding.clone(),
        gate: suite.gate,
        holdout_skipped: suite.cases.holdout_skipped,
        reveal_holdout: options.reveal_holdout,
        selection: options.selection.clone(),
        tools: suite.description.as_ref().map(|listed| {
            let tools =
                if rules.need_proofs() { listed.sorted().tools } else { listed.tools.clone() };
            sha256(serde_json::json!(tools).to_string().as_bytes())
        }),
        shapes: Some(suite.cases.stats.shapes.len() as u64),
        fixed: options.fixed.clone(),
        warnings: suite.warnings.clone(),
        mutants,
        generation: generator.as_ref().map(|generator| generator.generation(seed, seed_given)),
        search,
        ..Header::new(date, tester, suite.name.clone(), suite.control.clone(), provenance)
    };
    let header = header.scrubbed(&suite.secrets);
    let drawing = generator.map(|generator| Drawing::new(generator, seed, &suite));
    Ok(Prepared { suite, jobs, header, drawing, found: found.flatten() })
}
