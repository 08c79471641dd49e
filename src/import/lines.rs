//! The lines of an FRR config, and what has become of those that are not simply carried over.

use std::collections::BTreeSet;

use fabric_core::types::printable;

/// Far more than a switch with a full list of customers' prefixes has.
const MAX_LINES: usize = 1_000_000;
/// Of a line that is quoted in a remark.
const MAX_QUOTE: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// It is not carried over.
    Lost,
    /// It is, or need not be, but something about that is worth knowing.
    Note,
    /// It does not bear on routing, or asks for what fabricbgpd always does.
    Needless,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    pub weight: Weight,
    /// A line's number, or a table's name, key and field. `None` for the whole.
    pub place: Option<String>,
    /// The line, without any key.
    pub quote: String,
    pub text: String,
}

/// To follow a file's name and a colon.
impl std::fmt::Display for Remark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.place.iter().try_for_each(|place| write!(f, "{place}:"))?;
        f.write_str(if self.weight == Weight::Lost { " not carried over: " } else { " note: " })?;
        if !self.quote.is_empty() {
            write!(f, "`{}`: ", self.quote)?;
        }
        f.write_str(&self.text)
    }
}

struct Line {
    /// `None` for one that SONiC adds by itself.
    place: Option<String>,
    words: Vec<String>,
}

#[derive(Default)]
pub struct Lines {
    lines: Vec<Line>,
    remarks: BTreeSet<(Option<LineId>, Weight, String)>,
}

impl Lines {
    pub fn of_text(text: &str) -> Result<Lines, String> {
        let mut lines = Lines::default();
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            if number > MAX_LINES {
                return Err(format!("it has more than {MAX_LINES} lines"));
            }
            if !line.trim_start().starts_with(['!', '#']) {
                lines.push(Some(number.to_string()), line.split_whitespace());
            }
        }
        Ok(lines)
    }

    pub fn push<'a>(
        &mut self,
        place: Option<String>,
        words: impl IntoIterator<Item = &'a str>,
    ) -> LineId {
        self.lines.push(Line { place, words: words.into_iter().map(str::to_owned).collect() });
        LineId(self.lines.len() - 1)
    }

    /// All that have any words.
    pub fn all(&self) -> Vec<(LineId, Vec<String>)> {
        let lines = self.lines.iter().enumerate().filter(|(_, line)| !line.words.is_empty());
        lines.map(|(index, line)| (LineId(index), line.words.clone())).collect()
    }

    /// `advice` says what to do about it.
    pub fn lose(&mut self, line: impl Into<Option<LineId>>, advice: impl Into<String>) {
        self.remarks.insert((line.into(), Weight::Lost, advice.into()));
    }

    pub fn note(&mut self, line: impl Into<Option<LineId>>, text: impl Into<String>) {
        self.remarks.insert((line.into(), Weight::Note, text.into()));
    }

    pub fn pass_over(&mut self, line: LineId) {
        self.remarks.insert((Some(line), Weight::Needless, String::new()));
    }

    pub fn into_remarks(self) -> Vec<Remark> {
        let remark = |(id, weight, text): (Option<LineId>, Weight, String)| {
            let line = id.map(|id| &self.lines[id.0]);
            let is_implied = line.is_some_and(|line| line.place.is_none());
            (!is_implied || weight == Weight::Lost).then(|| Remark {
                weight,
                place: line.and_then(|line| line.place.as_deref().map(printable)),
                quote: line.map(|line| quote(&line.words)).unwrap_or_default(),
                text: printable(&text),
            })
        };
        self.remarks.into_iter().filter_map(remark).collect()
    }
}

/// A line that is not understood may hold a key anywhere after a word that hints at one.
fn quote(words: &[String]) -> String {
    let hints_at_key = |word: &String| {
        let word = word.to_lowercase().replace("passive", "");
        ["pas", "key", "secret", "auth", "md5", "snmp"].iter().any(|hint| word.contains(hint))
    };
    let shown = words.iter().position(hints_at_key).map_or(words.len(), |index| index + 1);
    // The word itself may run on into the key, as in `password=abc`.
    let name = |word: &String| match hints_at_key(word) {
        true => word
            .split(|it: char| !it.is_ascii_alphanumeric() && !"-_".contains(it))
            .next()
            .unwrap_or("")
            .to_owned(),
        false => word.clone(),
    };
    let text = Vec::from_iter(words[..shown].iter().map(name)).join(" ");
    let is_cut = shown < words.len() || text.chars().count() > MAX_QUOTE;
    printable(&String::from_iter(text.chars().take(MAX_QUOTE))) + if is_cut { " ..." } else { "" }
}
