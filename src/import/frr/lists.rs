//! Prefix lists, community lists and AS path lists.

use fabric_core::policy::{AnyCommunity, AsPathPattern, CommunityPattern};
use fabric_core::types::Family;

use super::Outcome::{Carried, Lost, Needless};
use super::model::{Entry, Frr, List};
use super::{Parsed, number};
use crate::lines::LineId;

/// The most patterns that one regular expression is turned into.
const MAX_PATTERNS: usize = 64;

/// Adds `[seq N] permit|deny WORDS`. FRR numbers an entry that has no `seq` in steps of five.
fn add<T>(
    list: &mut List<T>,
    line: LineId,
    words: &[&str],
    read: impl FnOnce(&[&str]) -> Result<T, String>,
) -> Result<u32, String> {
    let (sequence, words) = match *words {
        ["seq", sequence, ref rest @ ..] => (number(sequence)?, rest),
        _ => (list.keys().next_back().map_or(0, |last| last / 5 * 5).saturating_add(5), words),
    };
    let [action @ ("permit" | "deny"), rest @ ..] = words else {
        return Err("an entry of a list begins with permit or deny".into());
    };
    list.insert(sequence, Entry { line, permits: *action == "permit", value: read(rest)? });
    Ok(sequence)
}

pub(super) fn prefixes(
    frr: &mut Frr,
    line: LineId,
    family: Family,
    name: &str,
    words: &[&str],
) -> Parsed {
    if words.first() == Some(&"description") {
        return Ok(Needless);
    }
    let read = |words: &[&str]| match *words {
        ["any"] => format!("{} ge 0", family.default_route()).parse(),
        [prefix, ref lengths @ ..]
            if let Ok(prefix) = prefix.parse::<ipnet::IpNet>()
                && Family::of(&prefix) == family =>
        {
            format!("{} {}", prefix.trunc(), lengths.join(" ")).parse()
        }
        _ => Err(format!("it has no {family} prefix")),
    };
    add(frr.prefix_lists.entry((family, name.to_owned())).or_default(), line, words, read)
        .map(|_| Carried)
}

pub(super) fn as_paths(frr: &mut Frr, line: LineId, name: &str, words: &[&str]) -> Parsed {
    let list = frr.lists.entry(("as_path", name.to_owned())).or_default();
    let sequence = add(list, line, words, |words| Ok(as_path_patterns(&words.join(" "))))?;
    Ok(match list[&sequence].value {
        Some(_) => Carried,
        None => Lost("write this regular expression as `as_path` patterns, such as \"* 65001 *\""),
    })
}

pub(super) fn communities(frr: &mut Frr, line: LineId, kind: &str, words: &[&str]) -> Parsed {
    let (is_expanded, name, words) = match *words {
        [form @ ("standard" | "expanded"), name, ref rest @ ..] => (form == "expanded", name, rest),
        [name, ref rest @ ..] => (number(name)? >= 100, name, rest),
        [] => return Err("it names no list".into()),
    };
    let (key, fields) = match kind {
        "community-list" => ("community", 2),
        "large-community-list" => ("large_community", 3),
        _ if words.last() == Some(&"SoO:65535:") => {
            frr.lists_of_marks.insert(name.to_owned());
            return Ok(Needless);
        }
        _ => ("extended_community", 3),
    };
    let read = |words: &[&str]| {
        Ok(match *words {
            [expression] if is_expanded => community_pattern(expression, fields),
            [kind @ ("rt" | "soo"), value] => community(&format!("{kind}:{value}")),
            [value] => community(value),
            _ => None,
        }
        .map(|pattern| vec![pattern]))
    };
    let list = frr.lists.entry((key, name.to_owned())).or_default();
    let sequence = add(list, line, words, read)?;
    Ok(match list[&sequence].value {
        Some(_) => Carried,
        None => Lost(
            "a rule matches any one of some communities, each of which may have * for a field: rewrite it so",
        ),
    })
}

/// As our config writes it.
pub(super) fn community(word: &str) -> Option<String> {
    let word = if word == "local-AS" { "65535:65283" } else { word };
    word.parse::<AnyCommunity>().is_ok().then(|| word.to_owned())
}

/// For an expression that stands for whole fields, such as `_65000:[0-9]+_`.
fn community_pattern(expression: &str, fields: usize) -> Option<String> {
    if expression == ".*" {
        return Some(vec!["*"; fields].join(":"));
    }
    let inner = expression.strip_prefix('_')?;
    let inner = inner.strip_suffix('_').or_else(|| inner.ends_with(":.*").then_some(inner))?;
    let field = |field| if [".*", "[0-9]+", "[0-9]*"].contains(&field) { "*" } else { field };
    let pattern = Vec::from_iter(inner.split(':').map(field)).join(":");
    (pattern.split(':').count() == fields && pattern.parse::<CommunityPattern>().is_ok())
        .then_some(pattern)
}

/// The patterns that together match what the expression does, if it speaks only of whole ASNs.
pub fn as_path_patterns(expression: &str) -> Option<Vec<String>> {
    let expression = expression.replace("[0-9]+", "?").replace(' ', "_");
    if matches!(&*expression, ".*" | "^.*$" | "^.*" | ".*$") {
        return Some(vec!["*".into()]);
    }
    if matches!(&*expression, ".+" | "^.+$" | "?") {
        return Some(vec!["? *".into()]);
    }
    let (open_start, inner) = match expression.strip_prefix('^') {
        Some(inner) => (false, inner),
        None => (true, expression.trim_start_matches(".*").strip_prefix('_')?),
    };
    let (open_end, inner) = match inner.strip_suffix('$').filter(|inner| !inner.ends_with("_.*")) {
        Some(inner) => (false, inner),
        None => (true, inner.trim_end_matches('$').trim_end_matches(".*").strip_suffix('_')?),
    };
    let mut patterns = vec![String::from(if open_start { "*" } else { "" })];
    let mut rest = inner;
    while !rest.is_empty() {
        let (choices, after) = as_path_step(rest)?;
        patterns = patterns
            .iter()
            .flat_map(|it| choices.iter().map(move |choice| format!("{it} {choice}")))
            .collect();
        rest = if after.is_empty() {
            after
        } else {
            after.strip_prefix('_').filter(|it| !it.is_empty())?
        };
        if patterns.len() > MAX_PATTERNS {
            return None;
        }
    }
    let finish = |pattern: String| {
        let pattern = (pattern + if open_end { " *" } else { "" }).trim().to_owned();
        pattern.parse::<AsPathPattern>().is_ok().then_some(pattern)
    };
    patterns.into_iter().map(finish).collect()
}

/// Splits off one ASN, one that repeats, a choice of several, or a gap.
fn as_path_step(text: &str) -> Option<(Vec<String>, &str)> {
    if let Some(rest) = text.strip_prefix(".*") {
        // The separators on its two sides are different ones, so at least one ASN lies between.
        return Some((vec!["?+".into()], rest));
    }
    if let Some((choices, rest)) = text.strip_prefix('(').and_then(|it| it.split_once(')')) {
        let choices = Vec::from_iter(choices.split('|').map(str::to_owned));
        return choices.iter().all(|it| it.parse::<u32>().is_ok()).then_some((choices, rest));
    }
    let length =
        if text.starts_with('?') { 1 } else { text.bytes().take_while(u8::is_ascii_digit).count() };
    let (asn, rest) = text.split_at(length);
    match rest.strip_prefix(&format!("(_{asn})*")) {
        _ if asn.is_empty() => None,
        Some(rest) => Some((vec![format!("{asn}+")], rest)),
        None => Some((vec![asn.to_owned()], rest)),
    }
}
