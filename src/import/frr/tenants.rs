//! The lines of VRFs and of EVPN.

use fabric_core::types::Family;
use fabric_core::wire::{RouteDistinguisher, RouteTarget};

use super::Outcome::{Carried, Lost, Needless, Note};
use super::model::{Applied, Frr, Named, Vrf};
use super::{Parsed, family, number, value};
use crate::lines::LineId;

pub(super) const BRIDGING: &str = "fabricbgpd routes between leaves (type 5) and does not bridge: keep FRR on a leaf that needs that";
const NOT_IN_A_VRF: &str =
    "a VRF has only neighbors on its links, networks, aggregates and connected routes";

/// One of the block `vrf NAME`.
pub(super) fn device(vrf: &mut Vrf, words: &[&str]) -> Parsed {
    match *words {
        ["vni", vni] | ["vni", vni, "prefix-routes-only"] => vrf.vni = Some(number(vni)?),
        ["ip" | "ipv6", "route", ..] => {
            return Ok(Lost("add it with `ip route`, and announce it by the VRF's `networks`"));
        }
        ["ip" | "ipv6", "nht", ..] => return Ok(Needless),
        _ => return Ok(Lost(NOT_IN_A_VRF)),
    }
    Ok(Carried)
}

/// What becomes of a line of `router bgp ASN vrf NAME`, unless it means what it does outside.
pub(super) fn own_outcome(words: &[&str]) -> Option<super::Outcome> {
    match *words {
        ["bgp", "router-id", _] => Some(Note("a VRF has the router id of the node")),
        ["neighbor", _, "bfd", ..] => Some(Lost("a neighbor in a VRF cannot have BFD")),
        ["import", "vrf", ..] => Some(Lost("no route passes from one VRF to another")),
        ["neighbor" | "address-family" | "network" | "aggregate-address" | "no", ..]
        | ["redistribute", "connected", ..]
        | [
            "bgp",
            "bestpath" | "default" | "network" | "ebgp-requires-policy" | "log-neighbor-changes",
            ..,
        ] => None,
        ["maximum-paths", ..] | ["timers", "bgp", ..] => {
            Some(Note("a VRF follows the setting of the node"))
        }
        _ => Some(Lost(NOT_IN_A_VRF)),
    }
}

/// One of `address-family l2vpn evpn`, outside a VRF.
pub(super) fn evpn(frr: &mut Frr, words: &[&str]) -> Parsed {
    let (is_on, words) = words.strip_prefix(&["no"]).map_or((true, words), |rest| (false, rest));
    let ["neighbor", name, ref rest @ ..] = *words else {
        return Ok(match words {
            ["advertise-all-vni"] | ["advertise", "ipv4" | "ipv6", "unicast"] => Needless,
            _ => Lost(BRIDGING),
        });
    };
    let is_valley_filter = |map: &str| {
        frr.route_maps.get(map).is_some_and(|it| it.values().all(|clause| clause.has_only_tags()))
    };
    let is_needless = matches!(*rest, ["route-map", map, _] if is_valley_filter(map));
    let peer = frr.peers.get_mut(name).ok_or("there is no such neighbor or peer group")?;
    match *rest {
        ["activate"] => peer.has_evpn = Some(is_on),
        ["route-reflector-client"] if is_on => peer.is_client = true,
        ["attribute-unchanged", "next-hop"]
        | ["soft-reconfiguration", "inbound"]
        | ["send-community", ..] => return Ok(Needless),
        _ if is_needless => {
            return Ok(Note("an EVPN route from one `uplink` never goes to another"));
        }
        _ => {
            return Ok(Lost(
                "a neighbor has no settings for EVPN alone: filter by the `import` and `export` of each VRF",
            ));
        }
    }
    Ok(Carried)
}

/// The same, inside one.
pub(super) fn evpn_of_vrf(vrf: &mut Vrf, id: LineId, words: &[&str]) -> Parsed {
    match *words {
        ["advertise", name @ ("ipv4" | "ipv6"), "unicast"] => {
            advertise(vrf, family(name), id, None)
        }
        ["advertise", name @ ("ipv4" | "ipv6"), "unicast", "route-map", map] => {
            advertise(vrf, family(name), id, Some(map))
        }
        ["rd", text] => {
            vrf.distinguisher = Some(value::<RouteDistinguisher>(text, "a route distinguisher")?)
        }
        ["route-target", way @ ("import" | "export" | "both"), ref targets @ ..] => {
            for text in targets {
                value::<RouteTarget>(text, "a route target without `*`")?;
                vrf.import_targets.extend((way != "export").then(|| (*text).to_owned()));
                vrf.export_targets.extend((way != "import").then(|| (*text).to_owned()));
            }
        }
        ["default-originate", ..] => {
            return Ok(Lost("put the default route in the VRF's `networks`"));
        }
        _ => return Ok(Lost("a VRF sends plain routes of type 5, from its own VTEP")),
    }
    Ok(Carried)
}

fn advertise(vrf: &mut Vrf, family: Family, line: LineId, map: Option<&str>) {
    vrf.advertised[family] = Some(Applied { line, map: map.map(|name| Named::new(line, name)) });
}
