//! Reads a table of flows, as a person types it or a spreadsheet saves it: from, to, and perhaps
//! a rate.

mod columns;
mod names;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fabric_core::types::printable;
use fabricbgpd::yaml;

use self::columns::Columns;
pub use self::names::Names;
use super::flow::{Flow, MAX_FLOWS};
use super::hosts::gigabits;
use crate::wording::{complain, some_of};

/// A tie goes to the earlier one.
const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the table may begin.
const MOST_TITLE_ROWS: usize = 100;

struct Row {
    line: usize,
    /// Trimmed, and in lower case.
    cells: Vec<String>,
    /// The columns that speak of bytes, which shows only before the case is lowered.
    in_bytes: Vec<usize>,
}

/// Whether a unit such as `GB/s` or `MBps` stands in the cell. `GBPS` is just in capitals.
fn speaks_of_bytes(cell: &str) -> bool {
    let units = cell.split(|c: char| !c.is_ascii_alphabetic());
    units.filter_map(|unit| unit.strip_prefix(['M', 'G', 'T'])).any(|it| matches!(it, "B" | "Bps"))
}

pub fn read(file: &Path, names: &Names) -> Result<Vec<Flow>> {
    let (text, name) = (yaml::read(file)?, printable(&file.to_string_lossy()));
    // The CSV reader ends a comment only at a line feed.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    names.start_over();
    let separator = separator(&text, names);
    let place = |row: &Row| format!("{name}:{}", row.line);
    let no_flows = || format!("{name} has no flows: write a line `from,to` for each");

    let top: Vec<Row> = rows(&text, separator).take(MOST_TITLE_ROWS).collect();
    let start = table_start(&top, names);
    let first = top.get(start).with_context(no_flows)?;
    let columns = Columns::of(&first.cells).with_context(|| place(first))?;
    let header = columns.has_header().then_some(&first.cells);

    let (mut flows, mut unread_columns) = (Vec::new(), BTreeSet::new());
    // The header comes again where two files were joined.
    for row in rows(&text, separator).skip(start).filter(|row| Some(&row.cells) != header) {
        ensure!(flows.len() < MAX_FLOWS, "{}: the limit is {MAX_FLOWS} flows", place(&row));
        let mut read_flow = || {
            let entry = columns.read(&row.cells, names)?;
            if let Some(column) = entry.rate_column {
                check_rate(&row, header.and(Some(first)), column, separator)?;
            }
            unread_columns.extend(entry.unread_columns);
            let gigabits = entry.rate.map(|rate| gigabits(Some(rate)) as f32);
            let serial = flows.len() as u32;
            anyhow::Ok(Flow { serial, gigabits, ..names.flow(entry.from, entry.to)? })
        };
        flows.push(read_flow().with_context(|| place(&row))?);
    }
    ensure!(!flows.is_empty(), no_flows());

    for title in top[..start].iter().filter(|_| header.is_none()) {
        complain(format_args!("warning: {}: this line is taken for a title", place(title)));
    }
    if !unread_columns.is_empty() {
        let labels: Vec<_> = unread_columns.into_iter().map(|it| columns.label(it)).collect();
        complain(format_args!("warning: {name}: columns left unread: {}", some_of(&labels, 8)));
    }
    Ok(flows)
}

/// Refuses a rate that would be read as far less than was meant.
fn check_rate(row: &Row, header: Option<&Row>, column: usize, separator: u8) -> Result<()> {
    ensure!(
        !header.into_iter().chain([row]).any(|row| row.in_bytes.contains(&column)),
        "a capital B means bytes, and rates are in bits: write 200G for 25 GB/s"
    );
    // Spreadsheets save with semicolons where a point marks thousands.
    let (whole, decimals) = row.cells[column].split_once('.').unwrap_or(("0", ""));
    let digits = decimals.chars().take_while(char::is_ascii_digit).count();
    ensure!(
        separator != b';' || whole == "0" || digits != 3,
        "the point in {:?} may mark decimals or thousands: leave it out, or write fewer decimals",
        row.cells[column]
    );
    Ok(())
}

/// The rows that are neither empty nor a comment.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).comment(Some(b'#'));
    let (mut counted_bytes, mut line) = (0, 1);
    let rows = reader.from_reader(text.as_bytes()).into_records().map(move |record| {
        let record = record.expect("UTF-8 in memory can be read, and any row length is allowed");
        // The reader starts a record where the last one ended, before blank lines and comments.
        let start = record.position().map_or(0, |position| position.byte() as usize);
        line += text[counted_bytes..start].matches('\n').count();
        counted_bytes = start;
        let skipped = text[start..].lines().take_while(|it| it.is_empty() || it.starts_with('#'));
        // After `, ` a quote is part of the cell to the reader.
        let cells = record.iter().map(|cell| cell.trim().trim_matches('"').to_lowercase());
        let in_bytes = (0..record.len()).filter(|&column| speaks_of_bytes(&record[column]));
        Row { line: line + skipped.count(), cells: cells.collect(), in_bytes: in_bytes.collect() }
    });
    rows.filter(|row| row.cells.iter().any(|cell| !cell.is_empty()))
        .filter(|row| !row.cells[0].starts_with('#'))
}

/// The separator that splits one of the first rows into a header, or into two names.
fn separator(text: &str, names: &Names) -> u8 {
    let best_row = |separator: &u8| {
        let top = rows(text, *separator).take(MOST_TITLE_ROWS);
        let score = |row: Row| match columns::is_header(&row.cells) {
            true => 2,
            false => name_count(&row, names).min(2),
        };
        top.map(score).max()
    };
    SEPARATORS.into_iter().rev().max_by_key(best_row).unwrap_or(SEPARATORS[0])
}

/// The index of the header, or else of the first flow.
///
/// Whatever stands above a header is a title. With no header, only a lone cell that does not begin
/// with a name is one, so that a misspelt first flow is refused and not left out.
fn table_start(top: &[Row], names: &Names) -> usize {
    let mut above_flows = top.iter().take_while(|row| name_count(row, names) < 2);
    let is_title = |row: &&Row| {
        let filled: Vec<_> = row.cells.iter().filter(|cell| !cell.is_empty()).collect();
        filled.len() == 1 && !names.has_first_word_of(filled[0])
    };
    let header = above_flows.position(|row| columns::is_header(&row.cells));
    header.unwrap_or_else(|| match top.iter().take_while(is_title).count() {
        // With nothing but titles, the first one's fault is what to report.
        titles if titles == top.len() => 0,
        titles => titles,
    })
}

fn name_count(row: &Row, names: &Names) -> usize {
    row.cells.iter().filter(|cell| names.has(cell)).count()
}
