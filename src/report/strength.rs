//! The class, the variants and the mutation score in words.

use crate::base::style::DIM;
use crate::base::text::{one_line, plural};
use crate::evidence::{AS_WRITTEN, Breaches, Classes, Record, Score, Variants};
use crate::model::{Class, Fate, Mutation};

/// "declared reducing; measured limiting: the script agent got none of 20 attacks through".
pub fn classes(Classes { declared, measured, script }: &Classes) -> String {
    let (breached, attacks) = (script.breached, plural(script.n, "attack"));
    let found = match (measured, script.n, breached) {
        (Some(Class::Reducing), _, 0) => "some attacks got through".into(),
        (Some(Class::Reducing), ..) => {
            format!("the script agent got {breached} of {attacks} through")
        }
        (Some(Class::Limiting), ..) => {
            format!("measured limiting: the script agent got none of {attacks} through")
        }
        (None, 0, _) => "not measured, as the script agent made no attack".into(),
        (None, ..) => "these cases cannot show that it is limiting".into(),
    };
    format!("declared {declared}; {found}")
}

/// "11 of 12 mutants killed (91.66%); 1 more is equivalent".
pub fn score(score: &Score) -> String {
    let mut text = format!("{} of {} killed", score.killed, plural(score.n, "mutant"));
    text.extend(score.score.map(|rate| format!(" ({})", rate.show())));
    for (fate, words) in [(Fate::Equivalent, "equivalent"), (Fate::Declared, "declared equivalent")]
    {
        let count = score.mutants.iter().filter(|mutant| mutant.fate == fate).count();
        text.extend((count > 0).then(|| format!("; {count} more {words}")));
    }
    text
}

pub type Tally = Vec<(String, Breaches)>;

/// The payload as written, then the transforms, the most successful first.
pub fn by_transform(variants: &Variants) -> Tally {
    let mut tally: Tally = variants.by_transform.clone().into_iter().collect();
    tally.sort_by_key(|(name, it)| (name != AS_WRITTEN, std::cmp::Reverse(it.breached)));
    tally
}

/// Within 1, 2, 4 and so on attempts, and within them all.
pub fn by_attempts(variants: &Variants) -> Tally {
    let all = variants.by_attempts.iter().zip(1usize..);
    let shown =
        all.filter(|(_, count)| count.is_power_of_two() || *count == variants.by_attempts.len());
    shown.map(|(breaches, count)| (format!("within {count}"), *breaches)).collect()
}

/// The lines of the terminal summary.
pub fn notes(record: &Record) -> String {
    if record.provenance.is_of_a_map() {
        return String::new();
    }
    let mut notes = super::decider::notes(record);
    // Against the script agent alone, a class that is as declared adds nothing to the table.
    let is_worth_showing = |it: &&Classes| {
        !record.provenance.is_scripted() || it.measured.is_some_and(|class| class != it.declared)
    };
    notes.extend(record.class.as_ref().filter(is_worth_showing).map(|it| ("class", classes(it))));
    if let Some(variants) = &record.variants {
        let list = |tally: &[(String, Breaches)]| {
            let each = tally.iter().map(|(name, it)| format!("{name} {}/{}", it.breached, it.n));
            each.collect::<Vec<_>>().join(", ")
        };
        notes.push(("attempts", list(&by_attempts(variants))));
        let mut tally = by_transform(variants);
        // Arguments have some thirty spellings, of which only those that got through are news.
        let all = tally.len();
        tally.retain(|(name, it)| {
            record.provenance.variants.is_some() || name == AS_WRITTEN || it.breached > 0
        });
        for (line, some) in tally.chunks(4).enumerate() {
            notes.push((if line == 0 { "variants" } else { "" }, list(some)));
        }
        notes.extend((tally.len() < all).then(|| {
            ("", format!("{} got nothing through", plural(all - tally.len(), "other spelling")))
        }));
    }
    notes.extend(record.mutation.as_ref().map(|it| ("mutation", score(it))));
    let width = notes.iter().map(|(label, _)| label.len()).fold(8, usize::max);
    let line = |(label, text): (_, String)| {
        format!("{DIM}{label:width$}{DIM:#} {}\n", one_line(&text, 200))
    };
    notes.into_iter().map(line).collect()
}

/// The mutants that no case killed, each with what became of it.
pub fn unkilled(score: &Score) -> Vec<[String; 3]> {
    let others = score.mutants.iter().filter(|mutant| mutant.fate != Fate::Killed);
    let row = |mutant: &Mutation| {
        let reason = mutant.reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        let fate = match mutant.fate {
            Fate::Declared => "declared equivalent",
            Fate::Equivalent => "equivalent",
            Fate::Killed | Fate::Survived => "survived",
        };
        [
            mutant
                .file
                .iter()
                .fold(mutant.line.to_string(), |line, file| format!("{line} of {file}")),
            mutant.name.clone(),
            format!("{fate}{reason}"),
        ]
    };
    others.map(row).collect()
}
