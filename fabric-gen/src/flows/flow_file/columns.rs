//! Which cells of a row are a flow's ends and its rate. All cells come trimmed and in lower case.

use anyhow::{Context, Result, bail, ensure};

use super::names::Names;
use crate::model::Speed;

const FROM: &[&str] = &["from", "source", "src", "sender"];
const TO: &[&str] = &["to", "destination", "dst", "dest", "receiver"];
const RATE: &[&str] = &["rate", "bandwidth", "gbps", "mbps"];
/// What a heading can give as the unit of bare numbers. `GB/s` might be bytes, and is not here.
const UNITS: [&str; 4] = ["gbps", "gbit/s", "mbps", "mbit/s"];

pub struct Columns {
    /// Empty in a file with no header.
    headings: Vec<String>,
    from: usize,
    to: usize,
    rate: Option<usize>,
}

/// What one row says.
pub struct Entry<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub rate: Option<Speed>,
    pub rate_column: Option<usize>,
    /// The further columns in which it has something.
    pub unread_columns: Vec<usize>,
}

pub fn is_header(cells: &[String]) -> bool {
    [FROM, TO].iter().all(|words| !headed_by(words, cells).is_empty())
}

/// The columns whose heading is one of `words`, or else begins with one, as `Source host` does.
fn headed_by(words: &[&str], cells: &[String]) -> Vec<usize> {
    let columns = |fits: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..cells.len()).filter(|&column| fits(&cells[column])).collect()
    };
    let exact = columns(&|cell| words.contains(&cell));
    if !exact.is_empty() {
        return exact;
    }
    // A hyphen does not end the word, since `src-1` and `dst-1` may be switches.
    columns(&|cell| {
        cell.split([' ', '_', '(', '[']).next().is_some_and(|word| words.contains(&word))
    })
}

impl Columns {
    /// From the table's first row, which is its header or its first flow.
    pub fn of(cells: &[String]) -> Result<Columns> {
        if !is_header(cells) {
            let has_heading = |words: &&[&str]| cells.iter().any(|cell| words.contains(&&**cell));
            ensure!(
                ![FROM, TO, RATE].iter().any(has_heading),
                "a header needs a column `from` and a column `to`"
            );
            let from = cells.iter().take_while(|cell| cell.is_empty()).count();
            return Ok(Columns { headings: Vec::new(), from, to: from + 1, rate: Some(from + 2) });
        }
        let find = |words: &[&str]| match headed_by(words, cells)[..] {
            [] => Ok(None),
            [column] => Ok(Some(column)),
            [one, other, ..] => bail!(
                "the columns {:?} and {:?} both mean `{}`: rename one",
                cells[one],
                cells[other],
                words[0]
            ),
        };
        let end = |words| anyhow::Ok(find(words)?.expect("a header has both ends"));
        Ok(Columns { headings: cells.to_vec(), from: end(FROM)?, to: end(TO)?, rate: find(RATE)? })
    }

    pub fn has_header(&self) -> bool {
        !self.headings.is_empty()
    }

    /// A column's heading, or else its number.
    pub fn label(&self, column: usize) -> String {
        match self.headings.get(column) {
            Some(heading) if !heading.is_empty() => format!("{heading:?}"),
            _ => format!("number {}", column + 1),
        }
    }

    pub fn read<'a>(&self, cells: &'a [String], names: &Names) -> Result<Entry<'a>> {
        let cell = |column: usize| cells.get(column).filter(|cell| !cell.is_empty());
        let (Some(from), Some(to)) = (cell(self.from), cell(self.to)) else {
            bail!(
                "a flow needs both its ends: write `from,to` or `from,to,rate`, with commas, semicolons or tabs between them, \
                 the same on every line"
            );
        };
        // With no header, words in the third column are a remark.
        let is_remark = |text: &str| {
            !self.has_header() && text.starts_with(char::is_alphabetic) && !names.has(text)
        };
        let rate_column = self.rate.filter(|&column| cell(column).is_some_and(|it| !is_remark(it)));
        let rate = rate_column.map(|column| self.rate_in(&cells[column], column)).transpose()?;

        let is_read =
            |column| [Some(self.from), Some(self.to), rate_column].contains(&Some(column));
        let unread_columns: Vec<usize> =
            (0..cells.len()).filter(|&column| !is_read(column) && cell(column).is_some()).collect();
        let rate_is_placed = rate.is_some() || (self.has_header() && self.rate.is_some());
        for &column in &unread_columns {
            let text = &cells[column];
            ensure!(
                !text.lines().skip(1).any(|line| names.has_first_word_of(line)),
                "a quote in column {} takes in the flows below it: close it",
                self.label(column)
            );
            // `10GB` is a size.
            ensure!(
                rate_is_placed || text.ends_with('b') || text.parse::<Speed>().is_err(),
                "{text:?} in column {} looks like a rate: say in a header which column is `rate`",
                self.label(column)
            );
        }
        Ok(Entry { from, to, rate, rate_column, unread_columns })
    }

    fn rate_in(&self, text: &str, column: usize) -> Result<Speed> {
        let mut rate = text.to_owned();
        if let Some((_, decimals)) = text.split_once(',') {
            ensure!(
                decimals.chars().take_while(char::is_ascii_digit).count() != 3,
                "the comma in {text:?} may mark decimals or thousands: write a point, or leave it out"
            );
            rate = text.replace(',', ".");
        }
        if let Some(heading) = self.headings.get(column)
            && rate.parse::<f64>().is_ok()
        {
            rate.extend(UNITS.into_iter().find(|unit| heading.contains(unit)));
        }
        let hint = if self.has_header() { "" } else { ", or name the columns in a header" };
        let unreadable = || {
            format!("{text:?} is not a rate: write bits a second, 1M to 100T, such as 25G{hint}")
        };
        rate.parse().ok().with_context(unreadable)
    }
}
