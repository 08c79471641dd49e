//! Small helpers for what the commands print.

use std::fmt::Display;
use std::io::Write;

use fabric_core::types::printable;

/// Prints a line. A reader that has gone, such as `head`, is no reason to stop or to panic.
pub fn say(line: impl Display) {
    _ = writeln!(std::io::stdout(), "{line}");
}

/// For a command that would go on for ever. Returns whether anybody is still reading.
pub fn try_say(line: impl Display) -> bool {
    writeln!(std::io::stdout(), "{line}").is_ok()
}

/// Like [`say`], on standard error.
pub fn complain(line: impl Display) {
    _ = writeln!(std::io::stderr(), "{line}");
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

/// A title with the number of items, and the first `most` of them. Nothing if there are none.
pub fn section(title: &str, items: &[String], most: usize) -> String {
    match items.len() {
        0 => String::new(),
        count => format!("{title} ({count}):\n{}\n", listed(items, most)),
    }
}

/// `2:1`, `1.33:1` or `1:2`.
pub fn ratio(down: f64, up: f64) -> String {
    let rounded = |value: f64| (value * 100.0).round() / 100.0;
    match down >= up {
        true => format!("{}:1", rounded(down / up)),
        false => format!("1:{}", rounded(up / down)),
    }
}

/// The first `most` items on one line, and how many more there are.
pub fn some_of(items: &[impl Display], most: usize) -> String {
    let shown: Vec<String> = items.iter().take(most).map(ToString::to_string).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// One shell word. A NUL is let through, and then refused as part of a command.
pub fn quote(text: &str) -> String {
    let quoted = shlex::Quoter::new().allow_nul(true).quote(text);
    quoted.expect("only a NUL cannot be quoted").into_owned()
}
