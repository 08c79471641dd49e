//! Where to send a route's traffic, in one form for all the ways that speakers write it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// A decoded next hop has at least one of the two, and a link-local address is never `global`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NextHop {
    pub global: Option<IpAddr>,
    pub link_local: Option<Ipv6Addr>,
}

impl From<IpAddr> for NextHop {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V6(v6) if v6.is_unicast_link_local() => {
                NextHop { global: None, link_local: Some(v6) }
            }
            _ => NextHop { global: Some(address), link_local: None },
        }
    }
}

impl fmt::Display for NextHop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.global, self.link_local) {
            (Some(global), Some(link_local)) => write!(f, "{global} ({link_local})"),
            (Some(global), None) => global.fmt(f),
            (None, Some(link_local)) => link_local.fmt(f),
            (None, None) => f.write_str("none"),
        }
    }
}
