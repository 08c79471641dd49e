//! Checks of single values, for every part of the file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use fabric_core::settings::{MAIN_TABLE, Secret};
use humantime::format_duration;

use super::file::Name;
use crate::text::closest;
use crate::yaml::{At, Problem, ShortOr, Span};

pub type Checked<T> = Result<T, Problem>;

pub type ReadKey<'a> = &'a dyn Fn(&Path) -> Result<Secret, String>;

pub const SECOND: Duration = Duration::from_secs(1);

pub const HOUR: Duration = Duration::from_secs(3600);

/// The longest hostname that Linux allows.
pub const MAX_NAME: usize = 64;

/// A feature that is `false`, `true` for its defaults, or a map of settings.
pub fn switched<W: Default, T>(
    written: &ShortOr<bool, W>,
    resolve: impl Fn(&W) -> Checked<T>,
) -> Checked<Option<T>> {
    match written {
        ShortOr::Short(false) => Ok(None),
        ShortOr::Short(true) => resolve(&W::default()).map(Some),
        ShortOr::Full(settings) => resolve(settings).map(Some),
    }
}

pub fn sorted<T: Ord>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    BTreeSet::from_iter(values).into_iter().collect()
}

pub fn number<T: PartialOrd + Display>(
    key: &str,
    written: Option<At<T>>,
    allowed: RangeInclusive<T>,
) -> Checked<Option<T>> {
    match written {
        Some(at) if !allowed.contains(&at.value) => {
            Err(at.problem(format!("{key} must be from {} to {}", allowed.start(), allowed.end())))
        }
        _ => Ok(written.map(|at| at.value)),
    }
}

pub fn span(
    key: &str,
    written: Option<At<Span>>,
    allowed: RangeInclusive<Duration>,
) -> Checked<Option<Duration>> {
    match written {
        Some(at) if !allowed.contains(&at.0) => {
            let (least, most) =
                (format_duration(*allowed.start()), format_duration(*allowed.end()));
            Err(at.problem(format!("{key} must be from {least} to {most}")))
        }
        _ => Ok(written.map(|at| at.0)),
    }
}

/// A time that travels in a message as a count of seconds.
pub fn seconds(
    key: &str,
    written: Option<At<Span>>,
    allowed: RangeInclusive<u64>,
) -> Checked<Option<Duration>> {
    match written {
        Some(at) if at.0.subsec_nanos() != 0 || !allowed.contains(&at.0.as_secs()) => {
            let (least, most) = allowed.into_inner();
            Err(at.problem(format!("{key} must be whole seconds from {least}s to {most}s")))
        }
        _ => Ok(written.map(|at| at.0)),
    }
}

pub fn text(key: &str, written: Option<&Name>, max: usize) -> Checked<Option<String>> {
    match written {
        Some(at) if !(1..=max).contains(&at.0.len()) || at.0.contains(char::is_control) => {
            Err(at.problem(format!("{key} must be one line of 1 to {max} bytes")))
        }
        _ => Ok(written.map(|at| at.0.clone())),
    }
}

/// Finds what a name refers to, or says that there is no such `kind` of thing.
pub fn look_up<'a, T>(
    kind: &str,
    name: &str,
    defined: &'a BTreeMap<String, T>,
) -> Result<&'a T, String> {
    defined.get(name).ok_or_else(|| match closest(name, defined.keys().map(String::as_str)) {
        Some(meant) => format!("there is no {kind} `{name}`: did you mean `{meant}`?"),
        None => format!("there is no {kind} `{name}`"),
    })
}

pub fn table(written: Option<At<u32>>) -> Checked<u32> {
    match written {
        Some(at @ At { value: 0 | 255, .. }) => {
            Err(at.problem("tables 0 and 255 are the kernel's own; the main table is 254"))
        }
        _ => Ok(written.map_or(MAIN_TABLE, |at| at.value)),
    }
}
