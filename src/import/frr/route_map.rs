//! The lines of a route map's entry.

use super::Outcome::{Carried, Lost, Needless};
use super::lists::community;
use super::model::{Clause, Match, Named, Set};
use super::{Parsed, family, number, value};
use crate::lines::LineId;

pub(super) fn line(clause: &mut Clause, id: LineId, words: &[&str]) -> Parsed {
    match *words {
        ["description", ..] => return Ok(Needless),
        ["call", name] => clause.call = Some(Named::new(id, name)),
        ["on-match", "next"] | ["continue"] => clause.goes_on = Some(id),
        ["match", ref rest @ ..] => clause.matches.push((id, condition(rest))),
        ["set", "weight", _] => return Ok(Lost("there is no weight: set `local_pref`")),
        ["set", ref rest @ ..] => match changes(rest)? {
            Some(changes) => clause.sets.extend(changes.into_iter().map(|change| (id, change))),
            None => {
                return Ok(Lost(
                    "a policy cannot set this, so the entry is carried over without it",
                ));
            }
        },
        _ => {
            return Ok(Lost(
                "a rule accepts, rejects or goes on to the next: rewrite the policy so",
            ));
        }
    }
    Ok(Carried)
}

/// One that is not known gets its remark when the route map is used.
fn condition(words: &[&str]) -> Match {
    let list = |key, name: &str| Match::List(key, name.to_owned());
    match *words {
        [ip @ ("ip" | "ipv6"), "address", "prefix-list", name] => {
            Match::PrefixList(family(ip), name.to_owned())
        }
        ["as-path", name] => list("as_path", name),
        ["community", name] | ["community", name, "any"] => list("community", name),
        ["large-community", name] | ["large-community", name, "any"] => {
            list("large_community", name)
        }
        ["extcommunity", name] => list("extended_community", name),
        ["interface", name] => Match::Interface(name.to_owned()),
        ["tag", tag] => tag.parse().map_or(Match::Unknown, Match::Tag),
        _ => Match::Unknown,
    }
}

fn changes(words: &[&str]) -> Result<Option<Vec<Set>>, String> {
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    let change = match *words {
        ["local-preference", value] if is_number(value) => Set::LocalPref(number(value)?),
        ["metric", value] if is_number(value) => Set::Med(number(value)?),
        ["origin", origin @ ("igp" | "egp" | "incomplete")] => Set::Origin(origin.to_owned()),
        ["as-path", "prepend", "last-as", count] => Set::PrependLast(number(count)?),
        ["as-path", "prepend", ref asns @ ..] => {
            Set::Prepend(asns.iter().map(|asn| value(asn, "an ASN")).collect::<Result<_, _>>()?)
        }
        ["community", ref values @ ..] => return Ok(replace_or_add("*:*", values)),
        ["large-community", ref values @ ..] => return Ok(replace_or_add("*:*:*", values)),
        ["comm-list", name, "delete"] => Set::RemoveListed("community", name.to_owned()),
        ["large-comm-list", name, "delete"] => {
            Set::RemoveListed("large_community", name.to_owned())
        }
        ["extcommunity", "bandwidth", amount, ..] => Set::Bandwidth(amount.parse().ok()),
        ["extcommunity", kind @ ("rt" | "soo"), ref values @ ..] => {
            let added = values.iter().map(|value| community(&format!("{kind}:{value}")));
            return Ok(added.collect::<Option<_>>().map(|added| vec![Set::Add(added)]));
        }
        ["extcommunity", "none"] => Set::Remove("extended"),
        ["ipv6", "next-hop", "prefer-global"] => Set::PreferGlobal,
        ["src", address] => Set::Source(value(address, "an address")?),
        ["tag", tag] => Set::Tag(number(tag)?),
        _ => return Ok(None),
    };
    Ok(Some(vec![change]))
}

/// `all` is the pattern for every community of the kind.
fn replace_or_add(all: &'static str, values: &[&str]) -> Option<Vec<Set>> {
    let added =
        values.iter().filter(|&&it| it != "additive" && it != "none").map(|it| community(it));
    let removal = (!values.contains(&"additive")).then_some(Set::Remove(all));
    Some(removal.into_iter().chain([Set::Add(added.collect::<Option<_>>()?)]).collect())
}
