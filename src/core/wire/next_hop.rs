//! Where to send a route's traffic, in one form for all the ways that speakers write it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::types::Family;

/// How to write a next hop that has only a link-local address. RFC 2545 leaves that open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LinkLocalForm {
    /// In both halves of the 32 bytes, as FRR does.
    #[default]
    Twice,
    /// In 16 bytes.
    Once,
    /// After `::`, as BIRD does.
    ZeroFirst,
}

/// A decoded next hop has at least one of the two, and a link-local address is never `global`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NextHopField {
    pub global: Option<IpAddr>,
    pub link_local: Option<Ipv6Addr>,
}

impl From<IpAddr> for NextHopField {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V6(v6) if v6.is_unicast_link_local() => {
                NextHopField { global: None, link_local: Some(v6) }
            }
            _ => NextHopField { global: Some(address), link_local: None },
        }
    }
}

impl NextHopField {
    /// Reads the next hop field for routes of `family`. None if its length is wrong; addresses
    /// that no host can have are left out.
    ///
    /// A lone link-local address comes in three forms: by itself, twice, or after `::`.
    pub(super) fn decode(field: &[u8], family: Family) -> Option<Self> {
        let (first, second) = match (family, field.as_chunks::<16>()) {
            (Family::Ipv4, ([], &[a, b, c, d])) => (IpAddr::from([a, b, c, d]), None),
            (_, (&[first], [])) => (first.into(), None),
            (_, (&[first, second], [])) => (first.into(), Some(Ipv6Addr::from(second))),
            _ => return None,
        };
        let first = if family == Family::Ipv4 { first.to_canonical() } else { first };
        let is_host =
            !(first.is_unspecified() || first.is_multicast() || first == Ipv4Addr::BROADCAST);
        let next_hop = if is_host { first.into() } else { NextHopField::default() };
        let link_local = second.filter(Ipv6Addr::is_unicast_link_local).or(next_hop.link_local);
        Some(NextHopField { link_local, ..next_hop })
    }

    /// The same next hop, such that it is encoded in this form.
    pub fn in_form(self, form: LinkLocalForm) -> Self {
        let NextHopField { global: None, link_local: Some(address) } = self else { return self };
        match form {
            LinkLocalForm::Twice => self,
            LinkLocalForm::Once => NextHopField { global: Some(address.into()), link_local: None },
            LinkLocalForm::ZeroFirst => {
                NextHopField { global: Some(Ipv6Addr::UNSPECIFIED.into()), ..self }
            }
        }
    }

    /// The IPv6 form (RFC 2545). A lone link-local address goes twice.
    pub(super) fn encode_ipv6(self, out: &mut Vec<u8>) {
        let global = self.global.map(|address| match address {
            IpAddr::V4(v4) => v4.to_ipv6_mapped(),
            IpAddr::V6(v6) => v6,
        });
        out.push(if self.link_local.is_some() { 32 } else { 16 });
        out.extend(global.or(self.link_local).unwrap_or(Ipv6Addr::UNSPECIFIED).octets());
        out.extend(self.link_local.iter().flat_map(Ipv6Addr::octets));
    }
}

impl fmt::Display for NextHopField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.global, self.link_local) {
            (Some(global), Some(link_local)) => write!(f, "{global} ({link_local})"),
            (Some(global), None) => global.fmt(f),
            (None, Some(link_local)) => link_local.fmt(f),
            (None, None) => f.write_str("none"),
        }
    }
}
