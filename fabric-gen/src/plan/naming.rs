//! The name and the management address that a position gives a switch or a host.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fabricbgpd::yaml::{At, Text};

use super::Checked;
use crate::intent::{Field, NamePattern};
use crate::model::Place;

/// What a tier, or a kind of host, says of its members.
#[derive(Clone, Copy, Default)]
pub struct Naming<'a> {
    pub pattern: Option<&'a At<Text<NamePattern>>>,
    pub first_management: Option<&'a At<Text<IpAddr>>>,
}

/// One member. Every number starts at 1.
pub struct Member<'a> {
    pub fabric: &'a str,
    pub place: Place,
    pub rack: Option<u32>,
    pub rail: Option<u32>,
    /// Counts through the whole tier or kind, with gaps for growth.
    pub number: u64,
}

impl Naming<'_> {
    pub fn needs_numbers(self) -> bool {
        self.first_management.is_some() || self.pattern.is_some_and(|it| it.0.has(Field::Number))
    }

    /// Without a pattern: `leaf3`, `p2-spine1`, `pl1-g2-superspine4`, `p1-rack2-host5`.
    pub fn name(self, member: &Member, kind: impl Display) -> Checked<String> {
        let Member { place, rack, .. } = *member;
        let Some(pattern) = self.pattern else {
            let parts = [("pl", place.plane), ("p", place.pod), ("g", place.group), ("rack", rack)];
            let parts = parts.map(|(prefix, number)| number.map(|n| format!("{prefix}{n}-")));
            return Ok(format!(
                "{}{kind}{}",
                String::from_iter(parts.into_iter().flatten()),
                place.index
            ));
        };
        let value = |field| {
            let number = match field {
                Field::Fabric => return Some(member.fabric.to_owned()),
                Field::Number => return Some(member.number.to_string()),
                Field::Plane => place.plane,
                Field::Pod => place.pod,
                Field::Group => place.group,
                Field::Rack => rack,
                Field::Rail => member.rail,
                Field::Index => Some(place.index),
            };
            number.map(|number| number.to_string())
        };
        pattern.0.fill(value).map_err(|cause| pattern.problem(cause))
    }

    pub fn management(self, member: &Member) -> Checked<Option<IpAddr>> {
        let Some(first) = self.first_management else { return Ok(None) };
        let steps = member.number - 1;
        let address = match first.0 {
            IpAddr::V4(first) => {
                let bits = u32::try_from(u64::from(first.to_bits()) + steps).ok();
                bits.map(|bits| Ipv4Addr::from_bits(bits).into())
            }
            IpAddr::V6(first) => first
                .to_bits()
                .checked_add(steps.into())
                .map(|bits| Ipv6Addr::from_bits(bits).into()),
        };
        address.map(Some).ok_or_else(|| first.problem("the addresses that follow it run out"))
    }
}
