//! Patterns over whole AS paths: `65001 * 64512-65534`.

use std::str::FromStr;

use crate::types::Asn;
use crate::wire::AsPath;

const MAX_WORDS: usize = 32;
const ANY: (Asn, Asn) = (Asn(0), Asn(u32::MAX));

/// Each word is an ASN, a range of them, `?` for any one, or `*` for any number. `+` after one of
/// the first three lets it repeat. With no words it matches the empty path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AsPathPattern(Vec<Word>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Word {
    Between(Asn, Asn),
    /// Any number of these, or none.
    Run(Asn, Asn),
}

impl AsPathPattern {
    /// Takes one pass over the path, so no path that a neighbor sends can make it slow.
    pub fn matches(&self, path: &AsPath) -> bool {
        // Bit n is set while the ASNs so far can have used up n words.
        let mut reached = self.skipping_runs(1);
        for asn in path.asns() {
            let step = |(n, word): (usize, &Word)| match *word {
                Word::Run(low, high) if (low..=high).contains(&asn) => reached & 1 << n,
                Word::Between(low, high) if (low..=high).contains(&asn) => (reached & 1 << n) << 1,
                Word::Between(..) | Word::Run(..) => 0,
            };
            reached = self.skipping_runs(self.0.iter().enumerate().map(step).fold(0, |a, b| a | b));
        }
        reached >> self.0.len() & 1 == 1
    }

    /// A run may be empty.
    fn skipping_runs(&self, reached: u64) -> u64 {
        let runs = self.0.iter().enumerate().filter(|(_, word)| matches!(word, Word::Run(..)));
        runs.fold(reached, |reached, (n, _)| reached | (reached & 1 << n) << 1)
    }
}

impl FromStr for AsPathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |word: &str| {
            let (low, high) = word.split_once('-').unwrap_or((word, word));
            let (low, high) =
                if word == "?" { ANY } else { (low.parse().ok()?, high.parse().ok()?) };
            (low <= high).then_some((low, high))
        };
        let word = |word: &str| match word.strip_suffix('+') {
            _ if word == "*" => Some(vec![Word::Run(ANY.0, ANY.1)]),
            Some(once) => {
                range(once).map(|(low, high)| vec![Word::Between(low, high), Word::Run(low, high)])
            }
            None => range(word).map(|(low, high)| vec![Word::Between(low, high)]),
        };
        match text.split_whitespace().map(word).collect::<Option<Vec<_>>>().map(|it| it.concat()) {
            Some(words) if words.len() <= MAX_WORDS => Ok(AsPathPattern(words)),
            _ => Err(format!(
                "{text:?} is not an AS path pattern: write up to {MAX_WORDS} ASNs, ranges such as \
                 64512-65534, ? for any one AS and * for any number, as in \"* 65001 *\""
            )),
        }
    }
}
