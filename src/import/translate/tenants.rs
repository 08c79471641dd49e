//! Turns FRR's VRFs into ours.

use std::collections::BTreeMap;

use fabric_core::types::PerFamily;

use super::neighbors::{self, Neighbors};
use super::origination;
use super::policies::Use;
use crate::frr::Vrf;
use crate::yaml::{Map, Value};

/// `main` is what has translated the neighbors outside any VRF, and gets these ones' keys too.
pub fn vrfs<'a>(vrfs: &'a BTreeMap<String, Vrf>, main: &mut Neighbors<'a, '_>) -> Map {
    let (outside, mut all) = (main.frr, Map::default());
    for (name, vrf) in vrfs {
        let (policies, lines, mut entry) = (&mut *main.policies, &mut *main.lines, Map::default());
        if let Some(vni) = vrf.vni {
            entry.set("vni", Value::plain(vni));
            entry.set_some("route_distinguisher", vrf.distinguisher.map(Value::text));
            entry.set_some("import_targets", Some(Value::texts(&vrf.import_targets)));
            entry.set_some("export_targets", Some(Value::texts(&vrf.export_targets)));
            // FRR sends nothing of a family that has no `advertise`.
            let rules = PerFamily(vrf.advertised.0.each_ref().map(|applied| {
                Some(
                    applied
                        .as_ref()
                        .map(|it| policies.of_map(it.map.as_ref(), Use::Export, lines))
                        .unwrap_or_default(),
                )
            }));
            entry
                .set_some("export", policies.name(&format!("from-{name}"), rules).map(Value::text));
        }
        entry.set_some("networks", Some(origination::networks(&vrf.bgp, lines)));
        entry.set_some("announce", Some(origination::announce(&vrf.bgp, policies, lines)));
        entry.set_some("aggregates", Some(origination::aggregates(&vrf.bgp, lines)));
        let members = neighbors::members(&vrf.bgp, lines);
        main.frr = &vrf.bgp;
        let neighbors = members.iter().filter_map(|member| main.entry(member).map(Value::from));
        entry.set_some("neighbors", Some(Value::List(neighbors.collect())));
        // The management VRF has a block too, with nothing of BGP in it.
        all.set_some(name, Some(entry));
    }
    main.frr = outside;
    all
}
