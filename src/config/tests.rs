use std::collections::BTreeSet;
use std::time::Duration;

use fabric_core::settings::{Bfd, Neighbor, Peer, Timers};
use fabric_core::types::{Asn, Role, RouterId};

use super::*;

const HEAD: &str = "asn: 65000\nrouter_id: 10.0.0.1\n";

fn parse(text: &str) -> Result<Config, String> {
    crate::config::parse(text, Path::new("a.yaml")).map_err(|error| error.to_string())
}

pub(super) fn config(rest: &str) -> Config {
    parse(&format!("{HEAD}{rest}")).unwrap()
}

pub(super) fn error(rest: &str) -> String {
    parse(&format!("{HEAD}{rest}")).unwrap_err()
}

#[test]
fn a_short_file_gets_the_defaults() {
    let mut expected = Config::new("leaf1", Asn(65000), RouterId([10, 0, 0, 1].into()));
    let peers = [
        Peer::Interface("swp1".into()),
        Peer::Interface("swp2".into()),
        Peer::Address([10, 255, 0, 1].into()),
        Peer::LinkLocal { interface: "swp3".into(), address: "fe80::1".parse().unwrap() },
        Peer::Range { prefix: "10.1.0.0/24".parse().unwrap(), max: 64 },
    ];
    expected.neighbors = peers.map(|peer| Neighbor::new(peer, Role::Uplink)).into();
    let read = config(
        "name: leaf1
neighbors:
  - {prefix: 10.1.0.0/24, role: uplink}
  - {address: 10.255.0.1, role: Uplink}
  - {interface: swp3, address: 'FE80::1', role: uplink}
  - {interface: swp1-2, role: uplink}",
    );
    assert_eq!(read, expected);
}

#[test]
fn empty_sections_are_allowed() {
    let empty = "networks:\nneighbors:\ngroups:\npolicies:\nkernel:\ntimers:\nlog:\nannounce:\n";
    assert_eq!(config(empty), config(""));
}

#[test]
fn the_nearest_setting_wins_key_by_key() {
    let read = config(
        "timers: {hold: 30s, connect_retry: 1s}
bfd: {interval: 50ms}
groups:
  hosts: {role: downlink, bfd: false, max_prefixes: 10, timers: {hold: 90s}}
neighbors:
  - {interface: a, group: hosts}
  - {interface: b, group: hosts, max_prefixes: 20, bfd: {multiplier: 5}, timers: {keepalive: 1s}}",
    );
    let [a, b] = &read.neighbors[..] else { panic!("{read:?}") };
    let seconds = |it: Timers| [it.keepalive, it.hold, it.connect_retry].map(|t| t.as_secs());
    assert_eq!((a.role, a.bfd, a.max_prefixes), (Role::Downlink, None, Some(10)));
    assert_eq!((seconds(a.timers), seconds(b.timers)), ([30, 90, 1], [1, 90, 1]));
    assert_eq!(b.bfd, Some(Bfd { interval: Duration::from_millis(50), multiplier: 5 }));
    assert_eq!(b.max_prefixes, Some(20));
}

#[test]
fn order_and_spelled_out_defaults_mean_nothing() {
    let short = config(
        "networks: [10.1.0.0/24, 10.0.0.1/32]
policies: {p: [{match: {community: ['1:1', '2:2'], prefix: ['::/0', 10.0.0.0/8]}, action: accept}]}
neighbors: [{interface: swp1-2, role: uplink, import: p}]",
    );
    let long = config(
        "neighbors:
  - {interface: swp2, group: up, passive: false, transit: true, bfd: false}
  - {interface: swp1, group: up, families: [ipv6, ipv4]}
groups: {up: {role: uplink, import: p}}
policies: {p: [{match: {prefix: [10.0.0.0/8, '::/0'], community: ['2:2', '1:1']}, action: accept}]}
timers: {keepalive: 3s, hold: 9s, connect_retry: 250ms, send_hold: 1m}
graceful_restart: {restart_time: 2m}
kernel: {table: 254, metric: 20, protocol: 186}
networks: [10.0.0.1/32, 10.1.0.0/24]",
    );
    assert_eq!(short, long);
    assert_ne!(short.source.digest, long.source.digest);
}

#[test]
fn asdot_keeps_its_zeros_quoted_or_bare() {
    for (text, number) in [("1", 4259840001), ("10", 4259840010), ("100", 4259840100)] {
        for asn in [format!("65000.{text}"), format!("'65000.{text}'")] {
            let read = parse(&format!(
                "{{asn: {asn}, router_id: 10.0.0.1, groups: {{g: {{remote_asn: {asn}}}}},
                  neighbors: [{{interface: a, role: lateral, group: g}}]}}"
            ))
            .unwrap();
            assert_eq!((read.asn, read.neighbors[0].remote_asn), (Asn(number), Some(Asn(number))));
        }
    }
}

#[test]
fn a_fault_is_named_with_its_line() {
    let neighbor = |keys: &str| format!("neighbors:\n- {{role: uplink, {keys}}}");
    let rule = |keys: &str| format!("policies:\n  p: [{{{keys}}}]");
    for (rest, cause) in [
        ("name: a\nname: b".into(), "`name` appears twice"),
        ("name: a\nneighbours: []".into(), "did you mean `neighbors`?"),
        ("name: a\nmax_paths: 0".into(), "from 1 to 1024"),
        ("kernel:\n  protocol: 2".into(), "from 5 to 255"),
        ("kernel:\n  preferred_source: [10.0.0.1, 10.0.0.2]".into(), "two ipv4"),
        ("timers:\n  hold: 2s".into(), "from 3s to 65535s"),
        ("timers:\n  {hold: 3s, keepalive: 3s}".into(), "less than hold (3s)"),
        ("bfd:\n  interval: 1ms".into(), "from 10ms"),
        ("capacity_floor:\n  percent: 0.5".into(), "whole percentage"),
        (
            "neighbors: [{interface: a, role: uplink}]\npins: [{via: {a: 10.0.0.0/24}}]".into(),
            "a pin leads to one host",
        ),
        ("neighbors:\n- {address: 10.255.0.1, role: global}".into(), "give it an `interface`"),
        (
            "neighbors: [{interface: a, role: global}]\ndragonfly: {routing: spread}\nfpm: true"
                .into(),
            "a chip follows no policy rule",
        ),
        (
            "neighbors: [{interface: a, role: uplink}]\ndragonfly: {routing: spread}".into(),
            "have the role `global`, but a is an `uplink`",
        ),
        ("announce:\n  hosts: true".into(), "name the ports"),
        ("announce:\n  connected:".into(), "expected one value"),
        ("groups:\n  g: {interface: a}".into(), "only settings"),
        ("groups:\n  g: {import: nope}".into(), "no policy `nope`"),
        ("policies:\n  accept-all: []".into(), "built in"),
        ("neighbors:\n- interface: a".into(), "`lateral` (in the fabric"),
        (
            "neighbors: [{interface: a1-4, role: uplink},\n  {interface: a2, role: uplink}]".into(),
            "a2 is already a neighbor, on line 3",
        ),
        (neighbor("passive: true"), "exactly one of"),
        (neighbor("address: 'fe80::1'"), "needs `interface`"),
        (neighbor("address: 10.0.0.2, interface: a"), "not link-local"),
        (neighbor("address: 10.0.0.2, local_address: 'fd00::1'"), "not the kind of address"),
        (neighbor("address: 10.0.0.256"), "\"10.0.0.256\": invalid IP address"),
        (neighbor("interface: a, max_neighbors: 2"), "goes with `prefix`"),
        (neighbor("interface: a, export: accept_all"), "did you mean `accept-all`?"),
        (neighbor("interface: a, group: g"), "no group `g`"),
        (neighbor("interface: a, families: []"), "ipv4, ipv6 or both"),
        (neighbor("interface: a, md5_key_file: missing.key"), "missing.key: No such file"),
        (rule("set: {med: 1}"), "`action` is missing"),
        (rule("set: {med: 1}, action: reject"), "would do nothing"),
        (rule("match: {prefix_list: l}, action: accept"), "no prefix list `l`"),
        (rule("match: {prefix: 10.0.0.0/8 le 4}, action: accept"), "8 <= ge <= le <= 32"),
        (rule("match: {community: '1:2:3'}, action: accept"), "another kind"),
        (rule("match: {as_path: _65001_}, action: accept"), "not an AS path pattern"),
    ] {
        let error = parse(&format!("{HEAD}{rest}")).unwrap_err();
        assert!(error.starts_with("a.yaml:4: ") && error.contains(cause), "{rest:?} gave {error}");
    }
}

#[test]
fn a_key_is_read_beside_the_config_and_never_printed() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("key"), "\u{feff}hunter2\r\n").unwrap();
    let text = format!("{HEAD}neighbors: [{{interface: a, role: uplink, md5_key_file: key}}]");
    let read = crate::config::parse(&text, &folder.path().join("a.yaml")).unwrap();
    assert_eq!(read.neighbors[0].md5_key.as_ref().unwrap().expose(), b"hunter2");
    assert!(!format!("{read:?}").contains("hunter2"));
}

#[test]
fn a_range_with_a_key_cannot_cover_a_neighbor_without_one() {
    let parse = |address: &str| {
        let text = format!(
            "{HEAD}neighbors:\n- {{address: {address}, role: uplink}}\n\
             - {{prefix: 10.0.0.0/24, role: downlink, md5_key_file: key}}"
        );
        let key = |_: &_| Secret::new("hunter2");
        crate::config::parse_with_keys(&text, Path::new("a.yaml"), &key)
            .map_err(|it| it.to_string())
    };
    assert!(parse("10.0.1.5").is_ok());
    let error = parse("10.0.0.5").unwrap_err();
    assert!(error.starts_with("a.yaml:4: 10.0.0.5 needs an MD5 key"), "{error}");
}

#[test]
fn the_digest_is_sha256() {
    assert!(digest("abc").starts_with("ba7816bf8f01cfea414140de5dae2223"));
}

const MANUAL: &str = include_str!("../../docs/configuration.md");

#[test]
fn the_examples_in_the_manual_and_the_package_are_valid() {
    let blocks = MANUAL.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    for example in blocks.chain([include_str!("../../packaging/fabricbgpd.yaml")]) {
        let head = if example.contains("router_id") { "" } else { HEAD };
        assert_eq!(parse(&format!("{head}{example}")).err(), None, "{example}");
    }
}

#[test]
fn the_manual_names_every_key() {
    let words: BTreeSet<&str> = MANUAL.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let schema = schema().to_value();
    let sections = schema["$defs"].as_object().unwrap().values().chain([&schema]);
    let keys = sections.filter_map(|it| it["properties"].as_object()).flat_map(|it| it.keys());
    let (named, missing): (Vec<_>, Vec<_>) = keys.partition(|key| words.contains(key.as_str()));
    assert!(named.len() > 70 && missing.is_empty(), "{missing:?}");
}

#[test]
fn far_links_warns_of_a_port_that_no_neighbor_has() {
    let warnings = |uplink: &str, port: &str| {
        let relay = "{address: 10.0.0.3, role: reflector, families: link-state}";
        let neighbors = format!("neighbors: [{{{uplink}, role: uplink}}, {relay}]");
        config(&format!("{neighbors}\nfar_links: {{10.0.0.2: {port}}}")).warnings()
    };
    assert_eq!(warnings("interface: swp1", "swp1"), [""; 0]);
    assert_eq!(
        warnings("interface: swp1", "swp2"),
        ["`far_links` names the port swp2, which no neighbor has"]
    );
    assert_eq!(warnings("address: 10.255.0.1", "swp2"), [""; 0]);
}
