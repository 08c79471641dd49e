//! Turns SONiC's CONFIG_DB into the lines that SONiC would give FRR.
//!
//! There are two schemas. `templates` is the usual one, of bgpcfgd, and `framework` that of frrcfgd,
//! which `frr_mgmt_framework_config` chooses.

mod framework;
mod tables;
mod templates;

use std::net::IpAddr;

use fabric_core::types::Family;
use ipnet::IpNet;

pub use self::tables::{Row, Tables};
use crate::lines::Lines;
use crate::translate::{Extras, roles};
use crate::yaml::Value;

/// What the names of the tables begin with that SONiC's `bgp` container acts on.
pub const ROUTING_TABLES: &[&str] = &[
    "BGP_",
    "ROUTE_MAP",
    "ROUTE_REDISTRIBUTE",
    "PREFIX",
    "COMMUNITY_SET",
    "EXTENDED_COMMUNITY_SET",
    "AS_PATH_SET",
    "STATIC_ROUTE",
    "OSPF",
    "PIM_",
    "IGMP_",
    "BFD_",
    "SRV6_",
    "VXLAN_EVPN_NVO",
];
/// The others that are read.
pub const OTHER_TABLES: &[&str] = &[
    "DEVICE_METADATA",
    "DEVICE_NEIGHBOR",
    "LOOPBACK_INTERFACE",
    "VLAN_INTERFACE",
    "INTERFACE",
    "PORT",
];

/// SONiC's mark on what a switch still advertises while its traffic is shifted away.
const TRAFFIC_SHIFT: &str = "12345:12345";
const VRFS: &str = "the import carries over only the default VRF: write the others under `vrfs`, in /etc/sonic/fabricbgpd.yaml";
const UNKNOWN: &str =
    "the import does not know it: if the switch needs it, look for a setting like it in the manual";

/// Collects FRR's lines.
#[derive(Default)]
struct Writer {
    lines: Lines,
    extras: Extras,
    /// Each neighbor and group.
    peers: Vec<String>,
}

impl Writer {
    /// A line of fixed words, in which each `{}` stands for the next of `values`, as one word.
    fn write(&mut self, place: Option<String>, pattern: &str, values: &[&str]) {
        let mut values = values.iter().copied();
        let words = Vec::from_iter(
            pattern.split(' ').map(|it| if it == "{}" { values.next().unwrap_or("") } else { it }),
        );
        self.lines.push(place, words.into_iter().chain(values));
    }

    /// One that SONiC adds by itself.
    fn imply(&mut self, pattern: &str, values: &[&str]) {
        self.write(None, pattern, values);
    }

    fn lose(&mut self, place: String, advice: &str) {
        let line = self.lines.push(Some(place), []);
        self.lines.lose(line, advice);
    }

    fn note(&mut self, place: String, text: &str) {
        let line = self.lines.push(Some(place), []);
        self.lines.note(line, text);
    }

    /// Remarks on each field of the row that is not one of these.
    fn lose_other_fields(&mut self, row: Row, known: &[&str]) {
        for (field, _) in row.fields().filter(|(field, _)| !known.contains(field)) {
            self.lose(row.place(field), UNKNOWN);
        }
    }
}

pub fn is_shifted_away(tables: &Tables) -> bool {
    tables.row("BGP_DEVICE_GLOBAL", "STATE").is_some_and(|row| row.is("tsa_enabled", "true"))
}

pub(crate) fn lines(tables: &Tables) -> Result<(Lines, Extras), String> {
    let device =
        tables.row("DEVICE_METADATA", "localhost").ok_or("it has no DEVICE_METADATA|localhost")?;
    let mut writer = Writer::default();
    writer.extras.settings.set("fpm", true);
    if device.get("docker_routing_config_mode").is_some_and(|mode| mode.starts_with("split")) {
        writer.lose(
            device.place("docker_routing_config_mode"),
            "FRR runs from its own files here: import /etc/sonic/frr/frr.conf",
        );
    }
    if device.get("switch_type").is_some_and(|kind| ["voq", "chassis-packet"].contains(&kind))
        || device.get("sub_role").is_some()
    {
        writer.lose(
            device.place("switch_type"),
            "a chassis or a switch with several chips needs FRR",
        );
    }
    device.get("hostname").into_iter().for_each(|name| writer.imply("hostname {}", &[name]));
    let loopbacks = tables.addresses("LOOPBACK_INTERFACE").filter(|(name, _)| *name == "Loopback0");
    let loopbacks = Family::ALL
        .map(|family| loopbacks.clone().map(|it| it.1).find(|it| Family::of(it) == family));
    for loopback in loopbacks.into_iter().flatten() {
        let (name, ip) = (format!("source-{}", Family::of(&loopback)), ip(loopback));
        writer.imply("route-map {} permit 10", &[&name]);
        writer.imply("set src {}", &[&loopback.addr().to_string()]);
        writer.imply("{} protocol bgp route-map {}", &[ip, &name]);
    }
    let id = device
        .get("bgp_router_id")
        .map(str::to_owned)
        .or(loopbacks[0].map(|it| it.addr().to_string()));
    id.into_iter()
        .for_each(|id| writer.write(Some(device.place("bgp_router_id")), "router-id {}", &[&id]));

    let advertised = static_routes(&mut writer, tables);
    let read = match device.is("frr_mgmt_framework_config", "true") {
        true => framework::write(&mut writer, tables)?,
        false => templates::write(&mut writer, tables, device, loopbacks, &advertised)?,
    };
    shift_traffic(&mut writer, tables, &loopbacks);
    place_neighbors(&mut writer, tables, device);
    let is_read = |table: &str| {
        read.contains(&table) || ["STATIC_ROUTE", "BGP_DEVICE_GLOBAL"].contains(&table)
    };
    for table in tables
        .names()
        .filter(|it| ROUTING_TABLES.iter().any(|start| it.starts_with(start)) && !is_read(it))
    {
        tables.rows(table).for_each(|row| writer.lose(row.place(""), UNKNOWN));
    }
    Ok((writer.lines, writer.extras))
}

fn ip(prefix: IpNet) -> &'static str {
    if Family::of(&prefix) == Family::Ipv4 { "ip" } else { "ipv6" }
}

/// Returns the prefixes that bgpcfgd would advertise.
fn static_routes(writer: &mut Writer, tables: &Tables) -> Vec<IpNet> {
    let mut advertised = Vec::new();
    for row in tables.rows("STATIC_ROUTE") {
        let Some(Ok(prefix)) = row.in_default_vrf(1).map(|key| key[0].parse::<IpNet>()) else {
            writer.lose(
                row.place(""),
                "only a route to a prefix of the default VRF can be carried over",
            );
            continue;
        };
        let [gateways, ports, distances, discards] =
            ["nexthop", "ifname", "distance", "blackhole"].map(|it| row.list(it));
        for index in 0..gateways.len().max(ports.len()).max(discards.len()) {
            let at = |list: &[&'_ str]| {
                list.get(index)
                    .map(|it| it.to_string())
                    .filter(|it| !["", "0", "0.0.0.0", "::"].contains(&&**it))
            };
            let target = match at(&discards).as_deref() {
                Some("true") => vec!["blackhole".to_owned()],
                _ => at(&gateways).into_iter().chain(at(&ports)).collect(),
            };
            let words = Vec::from_iter(
                [ip(prefix).to_owned(), prefix.to_string()]
                    .into_iter()
                    .chain(target)
                    .chain(at(&distances)),
            );
            writer.write(
                Some(row.place("")),
                "{} route {}",
                &Vec::from_iter(words.iter().map(String::as_str)),
            );
        }
        let is_plain =
            |field, values: &[&str]| row.list(field).iter().all(|it| values.contains(it));
        if !is_plain("nexthop-vrf", &["", "default"]) || !is_plain("bfd", &["false"]) {
            writer.lose(
                row.place(""),
                "the route is installed, but without BFD, and in the default VRF",
            );
        }
        writer.lose_other_fields(
            row,
            &["nexthop", "ifname", "distance", "blackhole", "advertise", "nexthop-vrf", "bfd"],
        );
        advertised.extend((!row.list("advertise").contains(&"false")).then_some(prefix));
    }
    advertised
}

/// Traffic Shift Away: each neighbor is sent the switch's loopbacks, and nothing else.
fn shift_traffic(writer: &mut Writer, tables: &Tables, loopbacks: &[Option<IpNet>; 2]) {
    for row in tables.rows("BGP_DEVICE_GLOBAL") {
        writer.lose_other_fields(
            row,
            &["tsa_enabled", "chassis_tsa_supported", "wcmp_enabled", "idf_isolation_state"],
        );
        if row.get("idf_isolation_state").is_some_and(|state| state != "unisolated") {
            writer.lose(row.place("idf_isolation_state"), "isolate the switch with TSA");
        }
        if row.is("wcmp_enabled", "true") {
            writer.extras.settings.set("weighted_ecmp", true);
        }
    }
    if !is_shifted_away(tables) {
        return;
    }
    writer.extras.settings.set("drained", true);
    writer.note(
        "BGP_DEVICE_GLOBAL|STATE tsa_enabled".into(),
        "the config is that of a switch whose traffic is shifted away",
    );
    for family in Family::ALL {
        writer.imply("address-family {} unicast", &[&family.to_string().to_lowercase()]);
        for peer in writer.peers.clone() {
            writer.imply("neighbor {} route-map TSA out", &[&peer]);
        }
    }
    for (loopback, sequence) in loopbacks.iter().flatten().zip(["10", "20"]) {
        let length = if loopback.addr().is_ipv4() { 32 } else { 64 };
        let around = IpNet::new_assert(loopback.addr(), length).trunc().to_string();
        for prefix in [around, IpNet::from(loopback.addr()).to_string()] {
            writer.imply("{} prefix-list loopbacks permit {}", &[ip(*loopback), &prefix]);
        }
        writer.imply("route-map TSA permit {}", &[sequence]);
        writer.imply("match {} address prefix-list loopbacks", &[ip(*loopback)]);
        writer.imply("set community {}", &[TRAFFIC_SHIFT]);
    }
}

/// From the bottom up, by how SONiC's names for devices end.
fn tier(kind: &str) -> Option<usize> {
    ["Server", "ToRRouter", "LeafRouter", "SpineRouter", "Hub"]
        .iter()
        .position(|end| kind.ends_with(end))
}

/// Gives each neighbor its role and its link's speed, where the tables tell.
fn place_neighbors(writer: &mut Writer, tables: &Tables, device: Row) {
    let own = device.get("type").and_then(tier);
    for row in tables.rows("BGP_NEIGHBOR") {
        let Some(&[name]) = row.in_default_vrf(1).as_deref() else { continue };
        let name = &name.parse::<IpAddr>().map_or(name.to_owned(), |it| it.to_string());
        let theirs = row
            .get("name")
            .and_then(|it| tier(tables.row("DEVICE_NEIGHBOR_METADATA", it)?.get("type")?));
        if let Some((own, theirs)) = own.zip(theirs) {
            writer.extras.roles.insert(name.to_owned(), roles::between(own, theirs));
        }
        // The kernel's devices for the chip's ports do not report the real speed.
        let is_on = |(_, subnet): &(&str, IpNet)| {
            name.parse::<IpAddr>().is_ok_and(|it| subnet.contains(&it))
        };
        let port = tables.addresses("INTERFACE").find(is_on).map_or(&name[..], |it| it.0);
        let megabits =
            tables.row("PORT", port).and_then(|port| port.get("speed")?.parse::<u32>().ok());
        if let Some(megabits) = megabits
            .filter(|_| writer.extras.settings.get("weighted_ecmp") == Some(&Value::from(true)))
        {
            writer.extras.bandwidths.insert(name.to_owned(), format!("{megabits}M"));
        }
    }
}
