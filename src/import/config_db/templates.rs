//! The usual schema, in which bgpcfgd's templates supply all but the neighbors.

use std::net::IpAddr;

use fabric_core::types::Family;
use ipnet::IpNet;

use super::{Row, Tables, VRFS, Writer, ip};

/// Returns the tables that it has read. It ends inside `router bgp`.
pub(super) fn write(
    writer: &mut Writer,
    tables: &Tables,
    device: Row,
    loopbacks: [Option<IpNet>; 2],
    advertised_routes: &[IpNet],
) -> Result<&'static [&'static str], String> {
    let asn = device.get("bgp_asn").ok_or("DEVICE_METADATA|localhost has no bgp_asn")?;
    writer.imply("route-map FROM_BGP_PEER_V6 permit 1", &[]);
    writer.imply("set ipv6 next-hop prefer-global", &[]);
    for (prefix, sequence) in advertised_routes.iter().zip(1..) {
        let words = [ip(*prefix), &sequence.to_string(), &prefix.to_string()];
        writer.imply("{} prefix-list advertised seq {} permit {}", &words);
    }
    for (ip, sequence) in [("ip", "10"), ("ipv6", "20")] {
        writer.imply("route-map STATIC_ROUTE_FILTER permit {}", &[sequence]);
        writer.imply("match {} address prefix-list advertised", &[ip]);
    }

    writer.write(Some(device.place("bgp_asn")), "router bgp {}", &[asn]);
    for line in [
        "no bgp default ipv4-unicast",
        "no bgp ebgp-requires-policy",
        "bgp bestpath as-path multipath-relax",
    ] {
        writer.imply(line, &[]);
    }
    let is_tor = device.is("type", "ToRRouter");
    if is_tor {
        writer.imply("bgp graceful-restart restart-time 240", &[]);
        writer.imply("bgp graceful-restart select-defer-time 45", &[]);
    }
    let ipv6_length = if device.is("bgp_adv_lo_prefix_as_128", "true") { 128 } else { 64 };
    let loopbacks = loopbacks
        .iter()
        .zip([32, ipv6_length])
        .filter_map(|(it, length)| IpNet::new((*it)?.addr(), length).ok());
    for network in loopbacks.chain(tables.addresses("VLAN_INTERFACE").map(|it| it.1)) {
        writer.imply("network {}", &[&network.to_string()]);
    }

    let bounces_back = device.is("type", "LeafRouter")
        && tables.rows("BGP_BBR").any(|row| row.is("status", "enabled"));
    for row in tables.rows("BGP_NEIGHBOR") {
        match row.in_default_vrf(1).map(|key| key[0].parse()) {
            Some(Ok(address)) => neighbor(writer, row, device, address, is_tor || bounces_back),
            Some(Err(_)) => writer
                .lose(row.place(""), "a port is a neighbor only with `frr_mgmt_framework_config`"),
            None => writer.lose(row.place(""), VRFS),
        }
    }
    tables.rows("BGP_PEER_RANGE").for_each(|row| range(writer, row));
    for family in Family::ALL
        .into_iter()
        .filter(|&family| advertised_routes.iter().any(|it| Family::of(it) == family))
    {
        enter_family(writer, family);
        writer.imply("redistribute static route-map STATIC_ROUTE_FILTER", &[]);
    }
    Ok(&["BGP_NEIGHBOR", "BGP_PEER_RANGE", "BGP_BBR"])
}

fn enter_family(writer: &mut Writer, family: Family) {
    writer.imply("address-family {} unicast", &[&family.to_string().to_lowercase()]);
}

fn neighbor(writer: &mut Writer, row: Row, device: Row, address: IpAddr, allows_own_asn: bool) {
    let name = &address.to_string();
    writer.peers.push(name.clone());
    writer.write(
        Some(row.place("asn")),
        "neighbor {} remote-as {}",
        &[name, row.get("asn").unwrap_or("")],
    );
    row.get("name")
        .into_iter()
        .for_each(|it| writer.imply("neighbor {} description {}", &[name, it]));
    let timers = [row.get("keepalive").unwrap_or("60"), row.get("holdtime").unwrap_or("180")];
    if timers != ["60", "180"] {
        writer.write(
            Some(row.place("holdtime")),
            "neighbor {} timers {} {}",
            &[name, timers[0], timers[1]],
        );
    }
    if row
        .get("admin_status")
        .or(device.get("default_bgp_status"))
        .is_some_and(|it| it.eq_ignore_ascii_case("down"))
    {
        writer.imply("neighbor {} shutdown", &[name]);
    }
    enter_family(writer, Family::of_address(address));
    writer.imply("neighbor {} activate", &[name]);
    if allows_own_asn {
        writer.imply("neighbor {} allowas-in 1", &[name]);
    }
    if address.is_ipv6() {
        writer.imply("neighbor {} route-map FROM_BGP_PEER_V6 in", &[name]);
    }
    if row.get("rrclient").is_some_and(|it| it != "0") {
        writer.write(Some(row.place("rrclient")), "neighbor {} route-reflector-client", &[name]);
    }
    writer.lose_other_fields(
        row,
        &[
            "asn",
            "name",
            "keepalive",
            "holdtime",
            "admin_status",
            "rrclient",
            "nhopself",
            "local_addr",
        ],
    );
}

/// Servers that dial in. SONiC takes their routes, and sends them none.
fn range(writer: &mut Writer, row: Row) {
    let Some(&[name]) = row.in_default_vrf(1).as_deref() else {
        return writer.lose(row.place(""), VRFS);
    };
    writer.imply("neighbor {} peer-group", &[name]);
    writer.write(
        Some(row.place("peer_asn")),
        "neighbor {} remote-as {}",
        &[name, row.get("peer_asn").unwrap_or("external")],
    );
    if row.get("peer_asn").is_none() {
        writer.lose(
            row.place(""),
            "SONiC takes only the ASN of its deployment here, and the config any: set `peer_asn`",
        );
    }
    for prefix in row.list("ip_range") {
        writer.write(
            Some(row.place("ip_range")),
            "bgp listen range {} peer-group {}",
            &[prefix, name],
        );
    }
    for family in Family::ALL {
        enter_family(writer, family);
        writer.imply("neighbor {} activate", &[name]);
        writer.imply("neighbor {} route-map TO_BGP_SPEAKER out", &[name]);
    }
    writer.note(
        row.place(""),
        "these neighbors have to be on a connected subnet, and may call any address of the switch",
    );
    writer.lose_other_fields(row, &["name", "peer_asn", "ip_range", "src_address"]);
}
