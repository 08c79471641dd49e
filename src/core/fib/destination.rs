//! What a chip has one route to.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::tables::{Table, VrfTable};

/// A prefix, in a VRF or with `None` in the default one. As text it is `10.1.0.0/24`, or with the
/// VRF's table `10.1.0.0/24%1001`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    pub vrf: Option<VrfTable>,
    pub prefix: IpNet,
}

impl Destination {
    pub fn of(table: Table, prefix: IpNet) -> Destination {
        let vrf = if let Table::Vrf(vrf) = table { Some(vrf) } else { None };
        Destination { vrf, prefix }
    }

    /// The table of BGP's route to it.
    pub fn table(self) -> Table {
        self.vrf.map_or(Table::Main, Table::Vrf)
    }

    fn parse(text: &str) -> Option<Destination> {
        let (prefix, vrf) = match text.split_once('%') {
            Some((prefix, table)) => (prefix, Some(VrfTable::new(table.parse().ok()?)?)),
            None => (text, None),
        };
        Some(Destination { vrf, prefix: prefix.parse().ok()? })
    }
}

impl From<IpNet> for Destination {
    fn from(prefix: IpNet) -> Destination {
        Destination { vrf: None, prefix }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.vrf {
            Some(vrf) => write!(f, "{}%{}", self.prefix, vrf.number()),
            None => self.prefix.fmt(f),
        }
    }
}

impl Serialize for Destination {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Destination {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Destination, D::Error> {
        Destination::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("expected a prefix, and perhaps % and a table"))
    }
}
