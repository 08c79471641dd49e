//! Patterns over whole AS paths: `65001 * 64512-65534`.

use std::str::FromStr;

use crate::types::Asn;
use crate::wire::AsPath;

const MAX_WORDS: usize = 32;

/// Each word is an ASN, a range of them, `?` for any one, or `*` for any number. With no words it
/// matches the empty path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AsPathPattern(Vec<Word>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Word {
    Between(Asn, Asn),
    AnyRun,
}

impl AsPathPattern {
    /// Takes one pass over the path, so no path that a neighbor sends can make it slow.
    pub fn matches(&self, path: &AsPath) -> bool {
        // Bit n is set while the ASNs so far can have used up n words.
        let mut reached = self.skipping_runs(1);
        for asn in path.asns() {
            let step = |(n, word): (usize, &Word)| match *word {
                Word::AnyRun => reached & 1 << n,
                Word::Between(low, high) if (low..=high).contains(&asn) => (reached & 1 << n) << 1,
                Word::Between(..) => 0,
            };
            reached = self.skipping_runs(self.0.iter().enumerate().map(step).fold(0, |a, b| a | b));
        }
        reached >> self.0.len() & 1 == 1
    }

    /// A run may be empty.
    fn skipping_runs(&self, reached: u64) -> u64 {
        let runs = self.0.iter().enumerate().filter(|(_, word)| **word == Word::AnyRun);
        runs.fold(reached, |reached, (n, _)| reached | (reached & 1 << n) << 1)
    }
}

impl FromStr for AsPathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = |word: &str| match word {
            "*" => Some(Word::AnyRun),
            "?" => Some(Word::Between(Asn(0), Asn(u32::MAX))),
            _ => {
                let (low, high) = word.split_once('-').unwrap_or((word, word));
                let (low, high) = (low.parse().ok()?, high.parse().ok()?);
                (low <= high).then_some(Word::Between(low, high))
            }
        };
        match text.split_whitespace().map(word).collect::<Option<Vec<_>>>() {
            Some(words) if words.len() <= MAX_WORDS => Ok(AsPathPattern(words)),
            _ => Err(format!(
                "{text:?} is not an AS path pattern: write up to {MAX_WORDS} ASNs, ranges such as \
                 64512-65534, ? for any one AS and * for any number, as in \"* 65001 *\""
            )),
        }
    }
}
