//! The VRFs and the EVPN table, as an operator sees them.

use crate::api;
use crate::fib::Table;
use crate::speaker::neighbors::Neighbors;
use crate::speaker::routing::Routing;
use crate::speaker::tenants::{OVERLAY, Vrf};
use crate::types::Family;

pub(super) fn vrfs(routing: &Routing) -> Vec<api::Vrf> {
    let mut vrfs = Vec::from_iter(routing.tenants.iter().map(|(_, vrf)| describe(vrf, routing)));
    vrfs.sort_by(|a, b| a.name.cmp(&b.name));
    vrfs
}

fn describe(vrf: &Vrf, routing: &Routing) -> api::Vrf {
    let evpn = vrf.settings.evpn.as_ref();
    api::Vrf {
        name: vrf.settings.name.clone(),
        table: vrf.table.map(|table| table.number()),
        vni: evpn.map(|it| it.vni),
        route_distinguisher: evpn.map(|it| it.distinguisher.to_string()),
        vtep: vrf.overlay.end().map(|end| end.vtep),
        ipv4_routes: vrf.instance.rib.table().reachable(Family::Ipv4).len(),
        ipv6_routes: vrf.instance.rib.table().reachable(Family::Ipv6).len(),
        imported: vrf.instance.rib.adj_in(OVERLAY).accepted_count(),
        exported: vrf.overlay.exported_count(),
        kernel_routes: routing.fib.route_count(|table| Some(table) == vrf.table.map(Table::Vrf)),
        fault: routing.tenants.fault(vrf).or_else(|| {
            let vtep = vrf.overlay.end()?.vtep;
            (!routing.ports().has(vtep.into()))
                .then(|| format!("its VTEP, {vtep}, is no address of this machine"))
        }),
    }
}

pub(super) fn evpn_page(routing: &Routing, neighbors: &Neighbors, cursor: u32) -> api::EvpnPage {
    let mut all = routing.tenants.evpn.routes_from(cursor);
    let routes = all.by_ref().take(api::PAGE_PATHS).map(|(_, key, paths)| {
        let destination = routing.tenants.destination(key, &paths[0]);
        api::EvpnRoute {
            route_type: key.route_type(),
            route_distinguisher: key.distinguisher().map(|it| it.to_string()),
            prefix: key.prefix(),
            vni: key.prefix().and(paths[0].details.plain_vni()),
            next_hop: paths[0].next_hop,
            from: paths
                .iter()
                .map(|path| path.neighbor().map_or("local".into(), |id| neighbors[id].name.clone()))
                .collect(),
            vrf: destination.ok().map(|vrf| vrf.settings.name.clone()),
            reason: destination.err().map(|why| why.to_string()),
            attributes: (&paths[0].attributes).into(),
        }
    });
    api::EvpnPage { routes: routes.collect(), next: all.next().map(|(id, ..)| id) }
}
