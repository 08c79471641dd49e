//! Says what a reload changes, in the words of the config file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use fabric_core::api::Change;
use fabric_core::policy::Policy;
use fabric_core::settings::{
    Aggregate, Announce, Chip, Config, DefaultRoute, Driver, Evpn, FromPorts, Kernel, Listen,
    Neighbor, Peer, Steering, Timers, Vrf,
};

/// Empty exactly when the two are equal.
pub fn diff(old: &Config, new: &Config) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut note = |subject, change, resets| changes.push(Change { subject, change, resets });

    for (key, change) in changed(node_settings(old), node_settings(new)) {
        note(key.into(), change, matches!(key, "asn" | "router_id"));
    }
    let networks = |config: &Config| config.networks.iter().map(|&it| (it, ())).collect();
    for (prefix, pair) in pairs(networks(old), networks(new)) {
        note(format!("network {prefix}"), pair.describe(|(), ()| String::new()), false);
    }
    let aggregates = |config: &Config| {
        config
            .aggregates
            .iter()
            .map(|&Aggregate { prefix, summary_only }| (prefix, summary_only))
            .collect()
    };
    for (prefix, pair) in pairs(aggregates(old), aggregates(new)) {
        let change = pair.describe(|old, new| format!("summary_only: {old} -> {new}"));
        note(format!("aggregate {prefix}"), change, false);
    }
    let statics =
        |config: &Config| config.static_routes.iter().map(|it| (it.prefix, it.clone())).collect();
    for (prefix, pair) in pairs(statics(old), statics(new)) {
        note(format!("static route {prefix}"), pair.describe(|_, _| "changed".into()), false);
    }
    let collectors = |config: &Config| config.bmp.iter().map(|&it| (it.address, it)).collect();
    for (address, pair) in pairs(collectors(old), collectors(new)) {
        note(format!("collector {address}"), pair.describe(|_, _| "changed".into()), false);
    }
    if old.far_links != new.far_links {
        note("far_links".into(), "changed".into(), false);
    }
    let pins = |config: &Config| (0..).zip(config.steering.pins.clone()).collect();
    for (entry, pair) in pairs::<usize, _>(pins(old), pins(new)) {
        note(format!("pins entry {entry}"), pair.describe(|_, _| "changed".into()), false);
    }
    let vrfs = |config: &Config| {
        config.vrfs.iter().map(|it| (it.name.clone(), vrf_settings(it))).collect()
    };
    for (name, pair) in pairs(vrfs(old), vrfs(new)) {
        let describe = |old, new| {
            Vec::from_iter(changed(old, new).map(|(key, change)| format!("{key}: {change}")))
                .join(", ")
        };
        note(format!("VRF {name}"), pair.describe(describe), false);
    }
    for (name, pair) in pairs(policies(old), policies(new)) {
        // One that comes into use or goes out of it shows where it is named.
        if let Pair::Changed(..) = pair {
            note(format!("policy {name}"), "its rules or prefix lists changed".into(), false);
        }
    }
    for (peer, pair) in pairs(old.neighbors_by_identity(), new.neighbors_by_identity()) {
        let resets = match pair {
            Pair::Added => false,
            Pair::Removed => true,
            Pair::Changed(old, new) => {
                old.needs_reset(new) || old.shutdown.is_none() && new.shutdown.is_some()
            }
        };
        let change = pair.describe(neighbor_change);
        if !change.is_empty() {
            note(format!("neighbor {peer}"), change, resets);
        }
    }
    changes
}

enum Pair<T> {
    Added,
    Removed,
    Changed(T, T),
}

impl<T> Pair<T> {
    fn describe(self, changed: impl Fn(T, T) -> String) -> String {
        match self {
            Pair::Added => "added".into(),
            Pair::Removed => "removed".into(),
            Pair::Changed(old, new) => changed(old, new),
        }
    }
}

/// The keys whose values differ.
fn pairs<K: Ord, T: PartialEq>(
    old: BTreeMap<K, T>,
    mut new: BTreeMap<K, T>,
) -> BTreeMap<K, Pair<T>> {
    let mut pairs = BTreeMap::new();
    for (key, old) in old {
        match new.remove(&key) {
            Some(new) if new == old => None,
            Some(new) => pairs.insert(key, Pair::Changed(old, new)),
            None => pairs.insert(key, Pair::Removed),
        };
    }
    pairs.extend(new.into_keys().map(|key| (key, Pair::Added)));
    pairs
}

fn policies(config: &Config) -> BTreeMap<&str, &Policy> {
    let Announce { connected, static_routes, kernel, hosts } = &config.announce;
    let defaults = config.neighbors.iter().filter_map(|it| it.default_originate.as_ref());
    let of_ports = connected.iter().chain(hosts).map(|it| &it.policy);
    let of_neighbors = config.neighbors.iter().flat_map(|it| [&it.import, &it.export]);
    let all = of_ports.chain(kernel.iter().map(|it| &it.policy)).chain(of_neighbors);
    let all = all.chain(static_routes).chain(defaults.map(|it| &it.condition));
    let of_vrfs = config.vrfs.iter().flat_map(|vrf| {
        let of_evpn = vrf.evpn.iter().flat_map(|it| [&it.import, &it.export]);
        of_evpn.chain(vrf.connected.iter().map(|it| &it.policy))
    });
    all.chain(of_vrfs).flatten().map(|policy| (policy.name(), &**policy)).collect()
}

fn neighbor_change(old: &Neighbor, new: &Neighbor) -> String {
    let mut changes: Vec<String> = changed(neighbor_settings(old), neighbor_settings(new))
        .map(|(key, change)| format!("{key}: {change}"))
        .collect();
    if old.md5_key.as_ref().zip(new.md5_key.as_ref()).is_some_and(|(old, new)| old != new) {
        changes.push("md5 key: changed".into());
    }
    changes.join(", ")
}

type Settings = Vec<(&'static str, String)>;

fn changed(old: Settings, new: Settings) -> impl Iterator<Item = (&'static str, String)> {
    let differing = old.into_iter().zip(new).filter(|(old, new)| old != new);
    differing.map(|((key, old), (_, new))| (key, format!("{old} -> {new}")))
}

/// This and the next name every field, so that a new setting cannot be forgotten.
fn node_settings(config: &Config) -> Settings {
    let Config {
        name,
        asn,
        router_id,
        max_paths,
        anchor,
        resolve_via_default,
        offer_rules,
        detours,
        settle_time,
        drained,
        drained_start,
        quarantine,
        listen: Listen { addresses, port },
        chip,
        static_routes: _,
        graceful_restart,
        keep_unknown_attributes,
        kernel: Kernel { table, metric, protocol, preferred_source, max_groups },
        announce: Announce { connected, static_routes, kernel, hosts },
        steering:
            Steering { weighted_ecmp, resilient_buckets, capacity_floor, adaptive_interval, pins: _ },
        metrics,
        log,
        bmp: _,
        vrfs: _,
        management_vrf,
        relay,
        far_links: _,
        dragonfly,
        networks: _,
        aggregates: _,
        neighbors: _,
        source: _,
    } = config;
    let graceful_restart = graceful_restart.map(|it| {
        let [restart, stale, deferral] =
            [it.restart_time, it.stale_time, it.selection_deferral].map(time);
        format!("{{restart_time: {restart}, stale_time: {stale}, selection_deferral: {deferral}}}")
    });

    let from_table = kernel
        .as_ref()
        .map(|it| format!("{{table: {}, policy: {}}}", it.table, policy_name(&it.policy)));
    vec![
        ("name", name.clone()),
        ("asn", asn.to_string()),
        ("router_id", router_id.to_string()),
        ("max_paths", max_paths.to_string()),
        ("anchor", anchor.unwrap_or(true).to_string()),
        ("resolve_via_default", resolve_via_default.to_string()),
        ("offer_rules", offer_rules.to_string()),
        ("detours", detours.to_string()),
        ("settle_time", time(*settle_time)),
        ("drained", drained.to_string()),
        ("drained_start", optional(drained_start.map(time))),
        ("quarantine.flaps", quarantine.flaps.to_string()),
        ("quarantine.probation", time(quarantine.probation)),
        ("quarantine.percent", quarantine.percent.to_string()),
        ("listen.address", addresses.as_ref().map_or("all".into(), list::<&BTreeSet<_>>)),
        ("listen.port", port.to_string()),
        ("chip", optional(chip.as_ref().map(chip_settings))),
        ("graceful_restart", optional(graceful_restart)),
        ("keep_unknown_attributes", keep_unknown_attributes.to_string()),
        ("kernel.table", table.to_string()),
        ("kernel.metric", metric.to_string()),
        ("kernel.protocol", protocol.to_string()),
        ("kernel.preferred_source", list(preferred_source.0.iter().flatten())),
        ("kernel.max_groups", max_groups.to_string()),
        ("weighted_ecmp", weighted_ecmp.to_string()),
        ("resilient_hashing.buckets", optional(*resilient_buckets)),
        ("capacity_floor.next_hops", optional(capacity_floor.next_hops)),
        ("capacity_floor.percent", optional(capacity_floor.percent)),
        ("adaptive_weights.interval", optional(adaptive_interval.map(time))),
        ("announce.connected", optional(connected.as_ref().map(from_ports))),
        (
            "announce.static",
            optional(static_routes.as_ref().map(|it| format!("{{policy: {}}}", policy_name(it)))),
        ),
        ("announce.kernel", optional(from_table)),
        ("announce.hosts", optional(hosts.as_ref().map(from_ports))),
        ("management_vrf", optional(management_vrf.as_ref())),
        ("relay", relay.to_string()),
        ("dragonfly.routing", optional(dragonfly.map(|it| it.routing))),
        ("dragonfly.interval", optional(dragonfly.map(|it| time(it.interval)))),
        ("metrics.listen", optional(*metrics)),
        ("log.format", word(log.format)),
        ("log.level", word(log.level)),
    ]
}

fn from_ports(FromPorts { interfaces, policy }: &FromPorts) -> String {
    let interfaces = interfaces.as_ref().map_or("all".into(), list::<&BTreeSet<_>>);
    format!("{{interfaces: {interfaces}, policy: {}}}", policy_name(policy))
}

fn vrf_settings(Vrf { name: _, networks, aggregates, connected, evpn }: &Vrf) -> Settings {
    let of_evpn = |key: fn(&Evpn) -> String| optional(evpn.as_ref().map(key));
    let aggregate = |it: &Aggregate| {
        format!("{}{}", it.prefix, if it.summary_only { " (summary_only)" } else { "" })
    };
    vec![
        ("vni", of_evpn(|it| it.vni.to_string())),
        ("route_distinguisher", of_evpn(|it| it.distinguisher.to_string())),
        (
            "import_targets",
            of_evpn(|it| it.import_targets.as_ref().map_or("(by the VNI)".into(), list)),
        ),
        ("export_targets", of_evpn(|it| list(&it.export_targets))),
        ("import", of_evpn(|it| policy_name(&it.import))),
        ("export", of_evpn(|it| policy_name(&it.export))),
        ("networks", list(networks)),
        ("aggregates", list(aggregates.iter().map(aggregate))),
        ("announce.connected", optional(connected.as_ref().map(from_ports))),
    ]
}

fn chip_settings(Chip { driver, budget, width, timeout }: &Chip) -> String {
    let driver = match driver {
        Driver::Switchdev => "switchdev".into(),
        Driver::Fpm { address, database, groups, ipv6_next_hops } => format!(
            "fpm {{address: {address}, database: {}, groups: {groups}, ipv6_next_hops: {ipv6_next_hops}}}",
            optional(database.as_ref().map(|path| path.display()))
        ),
    };
    let (groups, members, timeout) = (budget.groups, budget.members, optional(timeout.map(time)));
    format!(
        "{driver}, timeout {timeout}, budget {{groups: {groups}, members: {members}, width: {width}}}"
    )
}

fn neighbor_settings(neighbor: &Neighbor) -> Settings {
    let Neighbor {
        peer,
        role,
        remote_asn,
        local_as,
        as_override,
        shutdown,
        port,
        prefer_global_next_hop,
        description,
        expect_host,
        local_address,
        multihop,
        add_path,
        passive,
        families,
        evpn,
        link_state,
        vrf,
        timers: Timers { keepalive, hold, connect_retry, send_hold },
        bfd,
        import,
        export,
        max_prefixes,
        max_accepted_prefixes,
        md5_key,
        ttl_security,
        allowas_in,
        check_peer_asn_in_path,
        default_originate,
        transit,
        bandwidth,
        drained,
        quarantine,
        router_lifetime,
        link_local_next_hop,
        link_bandwidth,
    } = neighbor;
    let max_neighbors = if let Peer::Range { max, .. } = peer { Some(max) } else { None };
    let advertisements =
        router_lifetime.map_or("false".into(), |it| format!("{{lifetime: {}}}", time(it)));
    let local_as = local_as.map(|it| {
        format!("{{asn: {}, no_prepend: {}, replace_as: {}}}", it.asn, it.no_prepend, it.replace_as)
    });
    let default_originate = match default_originate {
        None => "false".into(),
        Some(default) if *default == DefaultRoute::ALWAYS => "true".into(),
        Some(it) => format!(
            "{{families: {}, policy: {}}}",
            list(it.families.iter()),
            policy_name(&it.condition)
        ),
    };
    vec![
        ("local_as", optional(local_as)),
        ("as_override", as_override.to_string()),
        ("shutdown", optional(shutdown.as_ref().map(|text| format!("\"{text}\"")))),
        ("port", port.to_string()),
        ("prefer_global_next_hop", prefer_global_next_hop.to_string()),
        ("max_neighbors", optional(max_neighbors)),
        ("role", role.to_string()),
        ("remote_asn", optional(*remote_asn)),
        ("description", optional(description.as_ref().map(|text| format!("\"{text}\"")))),
        ("expect_host", optional(expect_host.as_ref())),
        ("local_address", optional(*local_address)),
        ("multihop", multihop.map_or("false".into(), |ttl| ttl.to_string())),
        ("add_path", add_path.to_string()),
        ("passive", passive.to_string()),
        ("VRF", optional(vrf.as_ref())),
        (
            "families",
            list(
                families
                    .iter()
                    .map(|it| it.to_string())
                    .chain(evpn.then(|| "evpn".into()))
                    .chain(link_state.then(|| "link-state".into())),
            ),
        ),
        ("keepalive", time(*keepalive)),
        ("hold", time(*hold)),
        ("connect_retry", time(*connect_retry)),
        ("send_hold", time(*send_hold)),
        ("bfd", optional(bfd.map(|it| format!("{} x {}", it.multiplier, time(it.interval))))),
        ("import", policy_name(import)),
        ("export", policy_name(export)),
        ("max_prefixes", optional(*max_prefixes)),
        ("max_accepted_prefixes", optional(*max_accepted_prefixes)),
        ("md5 key", optional(md5_key.as_ref().map(|_| "set"))),
        ("ttl_security", ttl_security.to_string()),
        ("allowas_in", allowas_in.to_string()),
        ("check_peer_asn_in_path", check_peer_asn_in_path.to_string()),
        ("default_originate", default_originate),
        ("transit", transit.to_string()),
        ("bandwidth", optional(*bandwidth)),
        ("drained", drained.to_string()),
        ("quarantine", quarantine.to_string()),
        ("router_advertisements", advertisements),
        ("link_local_next_hop", word(link_local_next_hop)),
        ("link_bandwidth", word(link_bandwidth)),
    ]
}

fn optional(value: Option<impl Display>) -> String {
    value.map_or("(none)".into(), |value| value.to_string())
}

fn policy_name(policy: &Option<Arc<Policy>>) -> String {
    optional(policy.as_deref().map(Policy::name))
}

fn list<I: IntoIterator<Item: Display>>(values: I) -> String {
    format!("[{}]", values.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(", "))
}

fn time(span: Duration) -> String {
    humantime::format_duration(span).to_string()
}

/// `ZeroFirst` is written `zero-first`.
fn word(variant: impl Debug) -> String {
    let name = format!("{variant:?}");
    let words = name.as_bytes().chunk_by(|_, next| !next.is_ascii_uppercase());
    words.map(String::from_utf8_lossy).collect::<Vec<_>>().join("-").to_lowercase()
}

#[cfg(test)]
mod tests {
    use fabric_core::settings::Secret;

    use super::*;
    use crate::config::tests::config;

    fn lines(old: &Config, new: &Config) -> Vec<String> {
        let line = |it: &Change| format!("{} | {} | {}", it.subject, it.change, it.resets);
        diff(old, new).iter().map(line).collect()
    }

    #[test]
    fn each_change_is_named_once_and_says_whether_it_resets() {
        let old = config(
            "networks: [10.1.0.0/24]
prefix_lists: {l: [10.0.0.0/8]}
policies: {p: [{match: {prefix_list: l}, action: accept}]}
neighbors:
  - {interface: swp1-4, role: uplink, import: p}
  - {prefix: 10.9.0.0/24, role: downlink}",
        );
        let new = config(
            "networks: [10.2.0.0/24]
max_paths: 64
aggregates: [{prefix: 10.0.0.0/8}]
prefix_lists: {l: [10.0.0.0/8 le 24]}
policies: {p: [{match: {prefix_list: l}, action: accept}]}
neighbors:
  - {interface: 'swp1,swp5', role: uplink, import: p}
  - {interface: swp2, role: uplink, bfd: true}
  - {interface: swp3, role: uplink, import: p, ttl_security: true}
  - {prefix: 10.9.0.0/24, role: downlink, max_neighbors: 8}",
        );
        assert!(diff(&old, &old).is_empty());
        assert_eq!(
            lines(&old, &new),
            [
                "max_paths | 256 -> 64 | false",
                "network 10.1.0.0/24 | removed | false",
                "network 10.2.0.0/24 | added | false",
                "aggregate 10.0.0.0/8 | added | false",
                "policy p | its rules or prefix lists changed | false",
                "neighbor swp2 | bfd: (none) -> 3 x 100ms, import: p -> (none) | false",
                "neighbor swp3 | ttl_security: false -> true | true",
                "neighbor swp4 | removed | true",
                "neighbor swp5 | added | false",
                "neighbor 10.9.0.0/24 | max_neighbors: 64 -> 8 | false",
            ]
        );
    }

    #[test]
    fn a_new_key_resets_and_is_not_shown() {
        let [old, new] = ["first", "second"].map(|key| {
            let mut config = config("neighbors: [{interface: swp1, role: uplink}]");
            config.neighbors[0].md5_key = Secret::new(key).ok();
            config
        });
        assert_eq!(lines(&old, &new), ["neighbor swp1 | md5 key: changed | true"]);
    }
}
