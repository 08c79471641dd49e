//! The schema of frrcfgd, in which nearly every field stands for one of FRR's lines.

use ipnet::IpNet;

use super::{Row, Tables, UNKNOWN, VRFS, Writer, ip};

/// The fields that make a line, and the line, in which each `{}` stands for the next one's value.
/// A line that takes no value is written if its field is `true`.
type Mapping = &'static [(&'static [&'static str], &'static str)];

#[rustfmt::skip]
const GLOBALS: Mapping = &[
    (&["router_id"], "bgp router-id {}"),
    (&["load_balance_mp_relax"], "bgp bestpath as-path multipath-relax"),
    (&["external_compare_router_id"], "bgp bestpath compare-routerid"),
    (&["default_ipv4_unicast"], "bgp default ipv4-unicast"),
    (&["default_local_preference"], "bgp default local-preference {}"),
    (&["network_import_check"], "bgp network import-check"),
    (&["graceful_restart_enable"], "bgp graceful-restart"),
    (&["gr_preserve_fw_state"], "bgp graceful-restart preserve-fw-state"),
    (&["gr_restart_time"], "bgp graceful-restart restart-time {}"),
    (&["gr_stale_routes_time"], "bgp graceful-restart stalepath-time {}"),
    (&["graceful_shutdown"], "bgp graceful-shutdown"),
    (&["log_nbr_state_changes"], "bgp log-neighbor-changes"),
    (&["deterministic_med"], "bgp deterministic-med"),
    (&["fast_external_failover"], "bgp fast-external-failover"),
    (&["max_dynamic_neighbors"], "bgp listen limit {}"),
    (&["max_med_time"], "bgp max-med on-startup {}"),
    (&["max_med_admin"], "bgp max-med administrative"),
    (&["max_delay"], "update-delay {}"),
    (&["coalesce_time"], "coalesce-time {}"),
    (&["keepalive", "holdtime"], "timers bgp {} {}"),
];

#[rustfmt::skip]
const GLOBALS_OF_FAMILY: Mapping = &[
    (&["max_ebgp_paths"], "maximum-paths {}"),
    (&["max_ibgp_paths"], "maximum-paths ibgp {}"),
    (&["route_download_filter"], "table-map {}"),
];

#[rustfmt::skip]
const PEER: Mapping = &[
    (&["peer_group_name"], "peer-group {}"),
    (&["asn"], "remote-as {}"),
    (&["peer_type"], "remote-as {}"),
    (&["name"], "description {}"),
    (&["local_addr"], "update-source {}"),
    (&["auth_password"], "password {} encrypted"),
    (&["keepalive", "holdtime"], "timers {} {}"),
    (&["conn_retry"], "timers connect {}"),
    (&["min_adv_interval"], "advertisement-interval {}"),
    (&["passive_mode"], "passive"),
    (&["peer_port"], "port {}"),
    (&["ttl_security_hops"], "ttl-security hops {}"),
    (&["ebgp_multihop"], "ebgp-multihop"),
    (&["bfd"], "bfd"),
    (&["capability_ext_nexthop"], "capability extended-nexthop"),
    (&["capability_dynamic"], "capability dynamic"),
    (&["enforce_first_as"], "enforce-first-as"),
    (&["solo_peer"], "solo"),
];

#[rustfmt::skip]
const PEER_OF_FAMILY: Mapping = &[
    (&["route_map_in"], "route-map {} in"),
    (&["route_map_out"], "route-map {} out"),
    (&["prefix_list_in"], "prefix-list {} in"),
    (&["prefix_list_out"], "prefix-list {} out"),
    (&["filter_list_in"], "filter-list {} in"),
    (&["filter_list_out"], "filter-list {} out"),
    (&["send_default_route"], "default-originate"),
    (&["default_rmap"], "default-originate route-map {}"),
    (&["max_prefix_limit"], "maximum-prefix {}"),
    (&["allow_as_in"], "allowas-in"),
    (&["allow_as_count"], "allowas-in {}"),
    (&["as_override"], "as-override"),
    (&["remove_private_as_enabled"], "remove-private-AS"),
    (&["soft_reconfiguration_in"], "soft-reconfiguration inbound"),
    (&["nhself"], "next-hop-self"),
    (&["rrclient"], "route-reflector-client"),
    (&["weight"], "weight {}"),
];

#[rustfmt::skip]
const ROUTE_MAP: Mapping = &[
    (&["match_as_path"], "match as-path {}"),
    (&["match_community"], "match community {}"),
    (&["match_ext_community"], "match extcommunity {}"),
    (&["match_interface"], "match interface {}"),
    (&["match_tag"], "match tag {}"),
    (&["match_ipv6_prefix_set"], "match ipv6 address prefix-list {}"),
    (&["call_route_map"], "call {}"),
    (&["set_local_pref"], "set local-preference {}"),
    (&["set_med"], "set metric {}"),
    (&["set_tag"], "set tag {}"),
    (&["set_ipv6_next_hop_prefer_global"], "set ipv6 next-hop prefer-global"),
];

/// Returns the tables that it has read. It ends inside `router bgp`.
pub(super) fn write(
    writer: &mut Writer,
    tables: &Tables,
) -> Result<&'static [&'static str], String> {
    let globals = tables.row("BGP_GLOBALS", "default").ok_or("it has no BGP_GLOBALS|default")?;
    lists(writer, tables);
    tables.rows("ROUTE_MAP").for_each(|row| route_map(writer, tables, row));
    writer.write(
        Some(globals.place("local_asn")),
        "router bgp {}",
        &[globals.get("local_asn").unwrap_or("")],
    );
    writer.imply("no bgp default ipv4-unicast", &[]);
    writer.imply("no bgp ebgp-requires-policy", &[]);
    for (row, _) in rows(writer, tables, "BGP_GLOBALS", 0) {
        map_fields(writer, row, &[], GLOBALS, &["local_asn", "max_med_val", "establish_wait"]);
    }
    for (table, is_group) in [("BGP_PEER_GROUP", true), ("BGP_NEIGHBOR", false)] {
        for (row, key) in rows(writer, tables, table, 1) {
            peer(writer, row, key[0], is_group);
        }
    }
    for (row, key) in rows(writer, tables, "BGP_GLOBALS_LISTEN_PREFIX", 1) {
        let group = row.get("peer_group").unwrap_or("");
        writer.write(Some(row.place("")), "bgp listen range {} peer-group {}", &[key[0], group]);
    }
    families(writer, tables);
    Ok(&[
        "BGP_GLOBALS",
        "BGP_GLOBALS_AF",
        "BGP_GLOBALS_AF_NETWORK",
        "BGP_GLOBALS_AF_AGGREGATE_ADDR",
        "BGP_GLOBALS_LISTEN_PREFIX",
        "BGP_PEER_GROUP",
        "BGP_PEER_GROUP_AF",
        "BGP_NEIGHBOR",
        "BGP_NEIGHBOR_AF",
        "ROUTE_REDISTRIBUTE",
        "ROUTE_MAP",
        "ROUTE_MAP_SET",
        "PREFIX",
        "PREFIX_SET",
        "COMMUNITY_SET",
        "AS_PATH_SET",
    ])
}

/// The rows of the default VRF, each with the `count` further parts of its key.
fn rows<'a>(
    writer: &mut Writer,
    tables: &'a Tables,
    table: &str,
    count: usize,
) -> Vec<(Row<'a>, Vec<&'a str>)> {
    let keyed = |row: Row<'a>| {
        let key = row.in_default_vrf(count);
        if key.is_none() {
            writer.lose(row.place(""), VRFS);
        }
        Some((row, key?))
    };
    tables.rows(table).filter_map(keyed).collect()
}

/// Writes the row's lines, each after `start`, and remarks on any other field but `also_read`.
fn map_fields(writer: &mut Writer, row: Row, start: &[&str], mapping: Mapping, also_read: &[&str]) {
    for (fields, pattern) in mapping {
        let Some(values) = fields.iter().map(|field| row.get(field)).collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        let takes_values = pattern.contains("{}");
        if takes_values || row.is(fields[0], "true") {
            let pattern = "{} ".repeat(start.len()) + pattern;
            writer.write(
                Some(row.place(fields[0])),
                &pattern,
                &[start, if takes_values { &values } else { &[] }].concat(),
            );
        }
    }
    let is_known =
        |field: &str| also_read.contains(&field) || mapping.iter().any(|it| it.0.contains(&field));
    // An option that is off asks for nothing.
    for (field, _) in row.fields().filter(|&(field, value)| !is_known(field) && value != "false") {
        writer.lose(row.place(field), UNKNOWN);
    }
}

fn peer(writer: &mut Writer, row: Row, name: &str, is_group: bool) {
    writer.peers.push(name.to_owned());
    let pattern = if is_group { "neighbor {} peer-group" } else { "neighbor {} interface" };
    writer.write(Some(row.place("")), pattern, &[name]);
    if row.is("admin_status", "down") || row.is("admin_status", "false") {
        let message =
            Vec::from_iter(row.get("shutdown_message").into_iter().flat_map(|it| ["message", it]));
        writer.imply("neighbor {} shutdown", &[&[name][..], &message].concat());
    }
    if let Some(asn) = row.get("local_asn") {
        let options =
            [("local_as_no_prepend", "no-prepend"), ("local_as_replace_as", "replace-as")];
        let options = options.into_iter().filter(|it| row.is(it.0, "true")).map(|it| it.1);
        writer.write(
            Some(row.place("local_asn")),
            "neighbor {} local-as",
            &Vec::from_iter([name, asn].into_iter().chain(options)),
        );
    }
    let also_read = [
        "admin_status",
        "shutdown_message",
        "local_asn",
        "local_as_no_prepend",
        "local_as_replace_as",
    ];
    map_fields(writer, row, &["neighbor", name], PEER, &also_read);
}

/// Opens the block of a family that is written as in `ipv4_unicast`. Returns whether we carry it.
fn enter(writer: &mut Writer, row: Row, family: &str) -> bool {
    match family.trim_end_matches("_unicast") {
        name @ ("ipv4" | "ipv6") => writer.imply("address-family {} unicast", &[name]),
        _ => {
            writer.lose(row.place(""), "fabricbgpd carries only IPv4 and IPv6 unicast; keep FRR on a switch that needs more");
            return false;
        }
    }
    true
}

fn families(writer: &mut Writer, tables: &Tables) {
    for (row, key) in rows(writer, tables, "BGP_GLOBALS_AF", 1) {
        if enter(writer, row, key[0]) {
            map_fields(writer, row, &[], GLOBALS_OF_FAMILY, &[]);
        }
    }
    for (table, command) in [
        ("BGP_GLOBALS_AF_NETWORK", "network {}"),
        ("BGP_GLOBALS_AF_AGGREGATE_ADDR", "aggregate-address {}"),
    ] {
        for (row, key) in rows(writer, tables, table, 2) {
            let option = row.is("summary_only", "true").then_some("summary-only");
            writer.write(
                Some(row.place("")),
                command,
                &Vec::from_iter([key[1]].into_iter().chain(option)),
            );
            map_fields(writer, row, &[], &[], &["summary_only"]);
        }
    }
    for (row, key) in rows(writer, tables, "ROUTE_REDISTRIBUTE", 3) {
        if enter(writer, row, key[2]) {
            let map = row.get("route_map").into_iter().flat_map(|name| ["route-map", name]);
            writer.write(
                Some(row.place("")),
                "redistribute",
                &Vec::from_iter([key[0]].into_iter().chain(map)),
            );
            map_fields(writer, row, &[], &[], &["route_map"]);
        }
    }
    for table in ["BGP_PEER_GROUP_AF", "BGP_NEIGHBOR_AF"] {
        for (row, key) in rows(writer, tables, table, 2) {
            if enter(writer, row, key[1]) {
                match row.get("admin_status") {
                    Some("up" | "true") => writer.imply("neighbor {} activate", &[key[0]]),
                    Some(_) => writer.imply("no neighbor {} activate", &[key[0]]),
                    None => {}
                }
                let sends_all =
                    row.get("send_community").is_none_or(|kinds| ["both", "all"].contains(&kinds));
                let also_read = ["admin_status", if sends_all { "send_community" } else { "" }];
                map_fields(writer, row, &["neighbor", key[0]], PEER_OF_FAMILY, &also_read);
            }
        }
    }
}

fn lists(writer: &mut Writer, tables: &Tables) {
    for row in tables.rows("PREFIX") {
        let (name, sequence, prefix, lengths) = match Vec::from_iter(row.key.split('|'))[..] {
            [name, sequence, prefix, lengths] => (name, vec!["seq", sequence], prefix, lengths),
            [name, prefix, lengths] => (name, Vec::new(), prefix, lengths),
            _ => (row.key, Vec::new(), "", ""),
        };
        let lengths =
            lengths.split_once("..").map_or(Vec::new(), |(ge, le)| vec!["ge", ge, "le", le]);
        let ip = prefix.parse::<IpNet>().map_or("ip", ip);
        let words = [
            vec![ip, name],
            sequence,
            vec![row.get("action").unwrap_or("permit"), prefix],
            lengths,
        ];
        writer.write(Some(row.place("")), "{} prefix-list {}", &words.concat());
    }
    for row in tables.rows("COMMUNITY_SET").chain(tables.rows("AS_PATH_SET")) {
        if row.is("action", "deny") {
            writer.note(row.place("action"), "as in SONiC, the set permits all the same");
        }
    }
    for row in tables.rows("COMMUNITY_SET") {
        let (kind, members) = (
            row.get("set_type").unwrap_or("standard").to_lowercase(),
            row.list("community_member"),
        );
        for entry in
            members.chunks(if row.is("match_action", "all") { members.len().max(1) } else { 1 })
        {
            let start = [&kind, row.key, "permit"];
            writer.write(Some(row.place("")), "bgp community-list", &[&start, entry].concat());
        }
    }
    for row in tables.rows("AS_PATH_SET") {
        for member in row.list("as_path_set_member") {
            let words = [row.key, "permit", member];
            writer.write(Some(row.place("")), "bgp as-path access-list", &words);
        }
    }
}

fn route_map(writer: &mut Writer, tables: &Tables, row: Row) {
    let (name, sequence) = row.key.split_once('|').unwrap_or((row.key, ""));
    let action = row.get("route_operation").unwrap_or("permit").to_lowercase();
    writer.write(Some(row.place("")), "route-map {} {} {}", &[name, &action, sequence]);
    let mut write =
        |field, pattern, values: &[&str]| writer.write(Some(row.place(field)), pattern, values);
    if let Some(list) = row.get("match_prefix_set") {
        let is_ipv6 = tables.row("PREFIX_SET", list).is_some_and(|set| set.is("mode", "IPv6"));
        write(
            "match_prefix_set",
            "match {} address prefix-list {}",
            &[if is_ipv6 { "ipv6" } else { "ip" }, list],
        );
    }
    if let Some(origin) = row.get("set_origin") {
        write("set_origin", "set origin {}", &[&origin.to_lowercase()]);
    }
    if row.get("set_community_inline").is_some() {
        write("set_community_inline", "set community", &row.list("set_community_inline"));
    }
    let repeats =
        row.get("set_repeat_asn").and_then(|it| it.parse::<u8>().ok()).unwrap_or(1).max(1);
    let asns = [row.list("set_asn").repeat(repeats.into()), row.list("set_asn_list")].concat();
    if !asns.is_empty() {
        write("set_asn", "set as-path prepend", &asns);
    }
    // A condition that is not known has to keep the entry from matching everything.
    let is_mapped =
        |field: &str| field == "match_prefix_set" || ROUTE_MAP.iter().any(|it| it.0 == [field]);
    let unknown = Vec::from_iter(
        row.fields().map(|it| it.0).filter(|it| it.starts_with("match_") && !is_mapped(it)),
    );
    unknown.iter().for_each(|&field| write(field, "match {}", &[field]));
    let also_read = [
        "route_operation",
        "match_prefix_set",
        "set_origin",
        "set_community_inline",
        "set_asn",
        "set_repeat_asn",
        "set_asn_list",
    ];
    map_fields(writer, row, &[], ROUTE_MAP, &[&also_read[..], &unknown].concat());
}
