//! Refuses a change of tenants that would need one device for two things at once.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use fabric_core::settings::Config;

use super::Standing;
use crate::model::{Fabric, Machine};

pub(super) fn check(fabric: &Fabric, standings: &BTreeMap<Machine, Standing>) -> Result<()> {
    for (&machine, standing) in standings {
        let configs = standing.present().and_then(|it| it.routing.as_ref()?.config.both());
        let Some((running, wanted)) = configs else { continue };
        let (by_name, switch) = (BTreeMap::from_iter(vnis(running)), fabric.name_of(machine));
        let by_vni = BTreeMap::from_iter(vnis(running).map(|(name, vni)| (vni, name)));
        for (name, vni) in vnis(wanted) {
            if by_name.get(name).is_some_and(|&old| old != vni) {
                bail!(
                    "{name} has another VNI on {switch}: remove the tenant first, in an apply of its own"
                );
            } else if let Some(other) = by_vni.get(&vni).filter(|&&other| other != name) {
                bail!(
                    "{other} has the VNI {vni} on {switch}: remove that tenant first, in an apply of its own"
                );
            }
        }
    }
    Ok(())
}

fn vnis(config: &Config) -> impl Iterator<Item = (&str, u32)> {
    config.vrfs.iter().filter_map(|vrf| Some((vrf.name.as_str(), vrf.evpn.as_ref()?.vni)))
}
