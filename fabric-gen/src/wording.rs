//! Small helpers for what the commands print.

use std::fmt::Display;
use std::io::Write;

use fabricbgpd::text::printable;

/// Prints a line. A reader that has gone, such as `head`, is no reason to stop or to panic.
pub fn say(line: impl Display) {
    _ = writeln!(std::io::stdout(), "{line}");
}

/// `1 leaf`, `2 leaves`.
pub fn count(number: usize, noun: &str) -> String {
    match (number, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "leaf") => format!("{number} leaves"),
        (_, "switch" | "prefix") => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// One indented line for each of the first `most` items, and one for the rest.
pub fn listed(items: &[impl AsRef<str>], most: usize) -> String {
    let shown = items.iter().take(most).map(|item| format!("  {}\n", printable(item.as_ref())));
    let rest = (items.len() > most).then(|| format!("  and {} more\n", items.len() - most));
    shown.chain(rest).collect()
}
