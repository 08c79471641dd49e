//! `vrfs` and `evpn`.

use fabric_core::api::{EvpnRoute, Vrf};

use crate::show::{or_dash, titled};

pub fn vrfs(vrfs: &[Vrf]) -> String {
    let header =
        ["VRF", "TABLE", "VNI", "VTEP", "IPV4", "IPV6", "IMPORTED", "EXPORTED", "KERNEL", "FAULT"];
    let row = |it: &Vrf| {
        [
            it.name.clone(),
            or_dash(it.table),
            or_dash(it.vni),
            or_dash(it.vtep),
            it.ipv4_routes.to_string(),
            it.ipv6_routes.to_string(),
            it.imported.to_string(),
            it.exported.to_string(),
            it.kernel_routes.to_string(),
            or_dash(it.fault.as_ref()),
        ]
    };
    titled(header, vrfs.iter().map(row))
}

pub fn evpn_routes(routes: &[EvpnRoute]) -> String {
    let header = ["TYPE", "RD", "PREFIX", "VNI", "NEXT HOP", "FROM", "TARGETS", "VRF"];
    let row = |it: &EvpnRoute| {
        let communities = it.attributes.extended_communities.iter();
        let targets = Vec::from_iter(communities.filter_map(|it| it.strip_prefix("rt:")));
        let others =
            if it.from.len() > 1 { format!(" +{}", it.from.len() - 1) } else { String::new() };
        [
            it.route_type.to_string(),
            or_dash(it.route_distinguisher.as_ref()),
            or_dash(it.prefix),
            or_dash(it.vni),
            it.next_hop.to_string(),
            or_dash(it.from.first()) + &others,
            targets.join(" "),
            or_dash(it.vrf.clone().or(it.reason.as_ref().map(|why| format!("none: {why}")))),
        ]
    };
    titled(header, routes.iter().map(row))
}
