//! The three names of a VRF: the FIB knows it by its table, FPM by the index of its device, and
//! APPL_DB by that device's name.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::message::{Key, Kind};
use crate::fib::{Destination, VrfTable};
use crate::types::IfIndex;

/// fpmsyncd drops the routes of a VRF whose name begins otherwise.
pub const VRF_PREFIX: &str = "Vrf";

#[derive(Clone, Debug)]
pub struct VrfDevice {
    pub name: String,
    pub index: IfIndex,
    pub table: VrfTable,
    pub is_configured: bool,
}

/// A route in APPL_DB.
#[derive(Clone, Debug)]
pub struct Found {
    pub vrf: Option<String>,
    pub prefix: IpNet,
    pub kind: Kind,
}

#[derive(Default)]
pub(super) struct Vrfs {
    devices: BTreeMap<VrfTable, IfIndex>,
    tables: BTreeMap<IfIndex, VrfTable>,
    configured: BTreeMap<String, VrfTable>,
    /// What APPL_DB has in a VRF is ours only once that is configured.
    found: Vec<Found>,
}

impl Vrfs {
    /// Returns the tables that have got another device.
    pub fn replace(&mut self, all: Vec<VrfDevice>) -> Vec<VrfTable> {
        let all = Vec::from_iter(all.into_iter().filter(|it| it.name.starts_with(VRF_PREFIX)));
        let renewed = all.iter().filter(|it| self.devices.get(&it.table) != Some(&it.index));
        let renewed = renewed.map(|it| it.table).collect();
        self.devices = all.iter().map(|it| (it.table, it.index)).collect();
        self.tables = all.iter().map(|it| (it.index, it.table)).collect();
        self.configured =
            all.into_iter().filter(|it| it.is_configured).map(|it| (it.name, it.table)).collect();
        renewed
    }

    /// The default VRF, and those that are configured.
    pub fn configured(&self) -> impl Iterator<Item = Option<VrfTable>> {
        std::iter::once(None).chain(self.configured.values().copied().map(Some))
    }

    /// `None` if the VRF's device has gone, since fpmsyncd can then be told nothing of it.
    pub fn key(&self, Destination { vrf, prefix }: Destination) -> Option<Key> {
        match vrf {
            Some(table) => Some(Key { vrf: Some(*self.devices.get(&table)?), prefix }),
            None => Some(prefix.into()),
        }
    }

    pub fn destination(&self, Key { vrf, prefix }: Key) -> Option<Destination> {
        match vrf {
            Some(device) => Some(Destination { vrf: Some(*self.tables.get(&device)?), prefix }),
            None => Some(prefix.into()),
        }
    }

    /// Returns those of these routes, and of earlier ones, that are ours by now.
    pub fn claim(&mut self, found: Vec<Found>) -> Vec<(Destination, Kind)> {
        let mut ours = Vec::new();
        for route in std::mem::take(&mut self.found).into_iter().chain(found) {
            match route.vrf.as_ref().map(|name| self.configured.get(name).copied()) {
                Some(None) => self.found.push(route),
                vrf => ours
                    .push((Destination { vrf: vrf.flatten(), prefix: route.prefix }, route.kind)),
            }
        }
        ours
    }
}
