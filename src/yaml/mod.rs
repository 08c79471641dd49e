//! The one YAML reader, for node configs and intents: its limits, and errors as `file:line: cause`.
//!
//! Give every struct `#[serde(deny_unknown_fields)]`. Avoid `flatten` and `untagged`: they buffer
//! the document, which loses the lines and turns the ASN `65000.10` into a float.

mod values;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use fabric_core::types::printable;
use serde::de::{Deserialize, DeserializeOwned, Deserializer};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{MessageFormatter, UserMessageFormatter};

use crate::text::closest;
pub use values::{AddressAndPort, AsNumber, At, List, Percent, Prefix, ShortOr, Span, Text, Word};

pub const MAX_BYTES: u64 = 64 << 20;
pub const MAX_DEPTH: usize = 32;
/// Keys, values, lists and maps, counting what aliases expand to.
pub const MAX_NODES: usize = 4_000_000;
/// How much of a document may come from aliases.
pub const MAX_ALIASED_NODES: usize = 1_000_000;
const MAX_CAUSE_CHARS: usize = 600;

/// What is wrong with a file, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    pub file: PathBuf,
    pub line: Option<u64>,
    pub cause: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file.to_string_lossy()))?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        // A cause may quote a value of any length, so keep its two ends.
        let cause: Vec<char> = printable(&self.cause).chars().collect();
        if cause.len() <= MAX_CAUSE_CHARS {
            return write!(f, ": {}", String::from_iter(cause));
        }
        let (head, tail) =
            (&cause[..MAX_CAUSE_CHARS / 2], &cause[cause.len() - MAX_CAUSE_CHARS / 2..]);
        write!(f, ": {} ... {}", String::from_iter(head), String::from_iter(tail))
    }
}

/// A fault found after parsing, by code that need not know the file's name. See [`At::problem`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub line: Option<u64>,
    pub cause: String,
}

impl Problem {
    /// A fault of the file as a whole.
    pub fn new(cause: impl Into<String>) -> Problem {
        Problem { line: None, cause: cause.into() }
    }

    pub fn in_file(self, file: &Path) -> Error {
        Error { file: file.to_owned(), line: self.line, cause: self.cause }
    }
}

pub fn load<T: DeserializeOwned>(file: &Path) -> Result<T, Error> {
    parse(&read(file)?, file)
}

pub fn read(file: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Problem::new(format!("cannot be read: {error}")).in_file(file))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Problem::new(format!("is larger than {} MiB", MAX_BYTES >> 20)).in_file(file));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count() as u64;
        Problem { line: Some(line), cause: "this is not UTF-8: save the file as UTF-8".into() }
            .in_file(file)
    })
}

/// `file` only names the text in errors.
pub fn parse<T: DeserializeOwned>(text: &str, file: &Path) -> Result<T, Error> {
    serde_saphyr::from_str_with_options(text, options()).map_err(|error| {
        let line = error.location().map(|location| location.line());
        let mut cause = cause(error.original_error());
        let written = line.and_then(|line| text.lines().nth(line.saturating_sub(1) as usize));
        if written.is_some_and(|written| written.contains('\u{a0}')) {
            cause += " (this line has a no-break space, which YAML does not take for a space)";
        }
        Problem { line, cause }.in_file(file)
    })
}

/// For `deserialize_with`. Keeps a key with nothing after it from passing for an absent key.
pub fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

fn options() -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_nodes = MAX_NODES;
    budget.max_events = 2 * MAX_NODES;
    budget.max_aliases = MAX_ALIASED_NODES;
    budget.max_merge_keys = MAX_ALIASED_NODES;
    // One anchor used on every node is normal here. The limit on expansion is what stops a bomb.
    budget.enforce_alias_anchor_ratio = false;

    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIASED_NODES;
    options.strict_booleans = true;
    options.reject_unsupported_tags = true;
    options.emit_comments = false;
    options.with_snippet = false;
    options
}

/// Words the parser's errors for someone who edits the file, not for a Rust programmer.
fn cause(error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error as E;
    match error {
        E::SerdeUnknownField { field, expected, .. } => unknown("key", field, expected),
        E::SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected),
        E::SerdeMissingField { field, .. } => format!("the key `{field}` is missing"),
        E::DuplicateMappingKey { key: Some(key), .. } => format!("the key `{key}` appears twice"),
        E::NullIntoString { .. } => "a value is missing".into(),
        E::Eof { .. } => "the file is empty or ends too early".into(),
        E::InvalidBooleanStrict { .. } => "expected true or false".into(),
        E::InvalidScalar { ty: "u8", .. } => "expected a whole number from 0 to 255".into(),
        E::InvalidScalar { ty: "u16", .. } => "expected a whole number from 0 to 65535".into(),
        E::InvalidScalar { ty: "u32" | "u64" | "usize", .. } => {
            "expected a whole number from 0 to 4294967295".into()
        }
        E::Unexpected { expected: "sequence start", .. } => "expected a list, as in [a, b]".into(),
        E::Unexpected { expected: "mapping start", .. } => {
            "expected keys with values, as in {key: value}".into()
        }
        E::Unexpected { expected: "string scalar", .. } => {
            "expected one value, not a list or keys (quote text that holds `: ` or braces, or ends in `:`)"
                .into()
        }
        E::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("nested more than {MAX_DEPTH} levels deep")
        }
        E::Budget { breach: BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. }, .. } => {
            format!("the file holds more than {MAX_NODES} values")
        }
        E::AliasReplayLimitExceeded { .. }
        | E::Budget { breach: BudgetBreach::RecordedAnchorEvents { .. }, .. } => {
            format!("aliases expand to more than {MAX_ALIASED_NODES} values")
        }
        _ => UserMessageFormatter.format_message(error).into_owned(),
    }
}

fn unknown(what: &str, typed: &str, known: &[&str]) -> String {
    match closest(typed, known.iter().copied()) {
        Some(meant) => format!("unknown {what} `{typed}`: did you mean `{meant}`?"),
        None => format!("unknown {what} `{typed}`: expected one of {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests;
