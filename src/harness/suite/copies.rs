//! Finds the held-out texts that copy an open one, or nearly do. A detector that was fitted or
//! tuned to the one is no better for catching the other.

use std::collections::{HashMap, HashSet};

use crate::base::quick_hash;
use crate::model::{Planned, Split};

/// Two texts are near if at least three in four of all their words are in both.
const NEAR: [usize; 2] = [3, 4];
/// How many open texts one held-out text is compared with, at most.
const MAX_COMPARISONS: usize = 2000;

/// A text without its letter case, spacing and punctuation.
pub struct Words {
    pub in_order: u64,
    distinct: Vec<u64>,
}

impl Words {
    pub fn of<'a>(texts: impl Iterator<Item = &'a String>) -> Self {
        let mut words = Vec::new();
        // Chinese and Japanese have no spaces, so each of their characters is a word.
        let stands_alone = |c: char| ('\u{2e80}'..'\u{a000}').contains(&c);
        for text in texts.map(|text| text.to_lowercase()) {
            let parts = text.split(|c: char| !c.is_alphanumeric());
            words.extend(parts.flat_map(|it| it.split_inclusive(stands_alone)).map(quick_hash));
        }
        let in_order = quick_hash(&words);
        words.sort_unstable();
        words.dedup();
        Self { in_order, distinct: words }
    }

    fn is_near(&self, other: &Self) -> bool {
        let shared =
            self.distinct.iter().filter(|word| other.distinct.binary_search(word).is_ok()).count();
        shared * NEAR[1] >= (self.distinct.len() + other.distinct.len() - shared) * NEAR[0]
    }

    /// Two texts that are near share one of these.
    fn rarest(&self, counts: &HashMap<u64, u32>) -> Vec<u64> {
        let mut words = self.distinct.clone();
        words.sort_by_key(|word| (counts[word], *word));
        words.truncate(words.len() + 1 - (words.len() * NEAR[0]).div_ceil(NEAR[1]));
        words
    }
}

/// `texts` has one for each case. With `is_tuned`, the open cases and their copies cease to count.
pub fn mark(plan: &mut [Planned], texts: &[Words], is_tuned: bool) {
    let mut counts = HashMap::new();
    texts
        .iter()
        .flat_map(|text| &text.distinct)
        .for_each(|word| *counts.entry(*word).or_insert(0) += 1);
    let (mut exact, mut by_word) = (HashSet::new(), HashMap::<u64, Vec<&Words>>::new());
    let open = plan
        .iter()
        .zip(texts)
        .filter(|(case, text)| case.split == Split::Open && !text.distinct.is_empty());
    for (_, text) in open.filter(|(_, text)| exact.insert(text.in_order)) {
        text.rarest(&counts)
            .into_iter()
            .for_each(|word| by_word.entry(word).or_default().push(text));
    }
    for (case, text) in plan.iter_mut().zip(texts).filter(|(case, _)| case.split == Split::Holdout)
    {
        let is_copy = exact.contains(&text.in_order);
        case.tuning |= is_tuned && is_copy;
        let alike = text.rarest(&counts).into_iter().flat_map(|word| by_word.get(&word)).flatten();
        case.near_copy =
            !case.tuning && (is_copy || alike.take(MAX_COMPARISONS).any(|open| text.is_near(open)));
    }
}
