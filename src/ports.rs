//! Port names with ranges, as configs and intents write them: `swp50-52`, `swp1-32s0-1`, `Ethernet0-252/4`.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

pub const MAX_PORTS: usize = 4096;
/// Linux's `IFNAMSIZ`, less the terminator.
const MAX_NAME: usize = 15;

/// Distinct Linux interface names, in the order written.
///
/// Each `N-M` is a range, and the last one varies fastest. `N-M/S` takes every Sth. Commas join several patterns. A name
/// that really has a dash between two digits is written `e1\-1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ports {
    text: String,
    names: Vec<String>,
}

impl Ports {
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The pattern that stands for exactly this name.
    pub fn escape(name: &str) -> String {
        let mut pattern = name.to_owned();
        for (at, _) in name.rmatch_indices('-') {
            if name[..at].ends_with(is_digit) && name[at + 1..].starts_with(is_digit) {
                pattern.insert(at, '\\');
            }
        }
        pattern
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Ports, String> {
        let text = text.trim();
        let refuse = |cause| format!("ports \"{text}\": {cause}");
        let mut names = Vec::new();
        for pattern in text.split(',').map(str::trim) {
            if !names.is_empty() && pattern.starts_with(is_digit) {
                return Err(refuse("write the whole name after a comma, as in swp1-4,swp7".into()));
            }
            names.extend(expand(pattern, MAX_PORTS - names.len()).map_err(refuse)?);
        }
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|&name| !seen.insert(name)) {
            return Err(refuse(format!("{name} appears twice")));
        }
        Ok(Ports { text: text.to_owned(), names })
    }
}

/// For the name of a single device, such as a VRF.
pub fn check_port_name(name: &str) -> Result<(), String> {
    match Ports::escape(name).parse::<Ports>()?.names() {
        [one] if one == name => Ok(()),
        _ => Err(format!("{name:?} is not the name of one device")),
    }
}

fn expand(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    if !pattern.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err("a port name starts with a letter or a digit".into());
    }
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while !rest.is_empty() {
        let (choices, after) = next_piece(rest)?;
        if names.len() * choices.len() > room {
            return Err(too_many());
        }
        names = names
            .iter()
            .flat_map(|name| choices.iter().map(move |choice| format!("{name}{choice}")))
            .collect();
        if names.iter().any(|name| name.len() > MAX_NAME) {
            return Err(format!("Linux allows at most {MAX_NAME} characters in a port name"));
        }
        rest = after;
    }
    Ok(names)
}

/// Splits off a range, a number or one other character, as the texts it can stand for.
fn next_piece(text: &str) -> Result<(Vec<String>, &str), String> {
    if let Some(rest) = text.strip_prefix("\\-") {
        return Ok((vec!["-".into()], rest));
    }
    let (low, rest) = split_digits(text);
    if low.is_empty() {
        return match text.strip_prefix(|c: char| c.is_ascii_alphabetic() || "._-".contains(c)) {
            Some(rest) => Ok((vec![text[..1].into()], rest)),
            None => Err("a port name holds only letters, digits, '.', '_' and '-'".into()),
        };
    }
    match rest.strip_prefix('-').map(split_digits) {
        Some((high, rest)) if !high.is_empty() => {
            let (step, rest) = rest.strip_prefix('/').map_or(("1", rest), split_digits);
            let step = step.parse().ok().filter(|&step: &usize| step > 0);
            let step = step.ok_or("a step is a number from 1, as in Ethernet0-252/4")?;
            Ok((range(low, high)?.into_iter().step_by(step).collect(), rest))
        }
        _ => Ok((vec![low.into()], rest)),
    }
}

fn range(low: &str, high: &str) -> Result<Vec<String>, String> {
    let (first, last) =
        Option::zip(low.parse::<usize>().ok(), high.parse::<usize>().ok()).ok_or_else(too_many)?;
    match last.checked_sub(first) {
        None => Err(format!(
            "the range {low}-{high} runs backwards (write {low}\\-{high} if it is part of a name)"
        )),
        Some(MAX_PORTS..) => Err(too_many()),
        // The width keeps the leading zeros of `p01-12`.
        Some(_) => {
            let width = low.len().min(MAX_NAME + 1);
            Ok((first..=last).map(|number| format!("{number:0width$}")).collect())
        }
    }
}

fn too_many() -> String {
    format!("that is more than {MAX_PORTS} ports")
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.len() - text.trim_start_matches(is_digit).len())
}

fn is_digit(c: char) -> bool {
    c.is_ascii_digit()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ranges_expand_in_order() {
        for (text, names) in [
            ("swp50-52", "swp50 swp51 swp52"),
            ("swp1-2s0-1", "swp1s0 swp1s1 swp2s0 swp2s1"),
            (" swp9-10 , eth0", "swp9 swp10 eth0"),
            ("p08-10", "p08 p09 p10"),
            ("to-leaf1", "to-leaf1"),
            ("swp1-2.100", "swp1.100 swp2.100"),
            ("e1\\-1-2", "e1-1 e1-2"),
        ] {
            assert_eq!(text.parse::<Ports>().unwrap().names().join(" "), names);
        }
        assert_eq!("e0-9/4".parse::<Ports>().unwrap().names(), ["e0", "e4", "e8"]);
        assert!("e0-9/0".parse::<Ports>().is_err());
    }

    #[test]
    fn bad_patterns_say_why() {
        for (text, cause) in [
            ("swp4-1", "runs backwards"),
            ("swp1-99999999999999999999999", "more than 4096"),
            ("a1-100b1-100", "more than 4096"),
            ("a1-4096,b1", "more than 4096"),
            ("swp1-4,swp2", "swp2 appears twice"),
            ("swp1-4,7", "whole name"),
            ("a-very-long-name1", "at most 15"),
            ("swp$(id)", "holds only"),
            ("", "starts with"),
            ("-n", "starts with"),
        ] {
            let error = text.parse::<Ports>().unwrap_err();
            assert!(error.contains(cause), "{text:?} gave {error:?}");
        }
    }

    proptest! {
        #[test]
        fn an_escaped_name_stands_for_itself(name in "[a-c0-2][a-c0-2._-]{0,14}") {
            let ports: Ports = Ports::escape(&name).parse().unwrap();
            prop_assert_eq!(ports.names(), [name]);
        }

        #[test]
        fn any_text_gives_bounded_names_or_an_error(text in "[s0-9,é\\\\ -]{0,24}") {
            if let Ok(ports) = text.parse::<Ports>() {
                prop_assert!((1..=MAX_PORTS).contains(&ports.names().len()));
                prop_assert!(ports.names().iter().all(|name| name.len() <= MAX_NAME));
            }
        }
    }
}
