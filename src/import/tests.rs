use proptest::prelude::*;

use super::*;

const START: &str = "frr defaults datacenter
router bgp 65001
 bgp router-id 10.0.0.1
 bgp bestpath as-path multipath-relax
 neighbor swp1 interface remote-as external
";

/// The config, and the remarks on lines that are not carried over.
fn import_text(text: &str) -> (String, Vec<String>) {
    outcome(frr_conf(text, None).unwrap())
}

fn outcome(import: Import) -> (String, Vec<String>) {
    let lost = import.remarks.iter().filter(|it| it.weight == Weight::Lost);
    (import.yaml.clone(), lost.map(ToString::to_string).collect())
}

#[test]
fn lines_become_settings() {
    for (lines, wanted) in [
        ("neighbor swp1 shutdown message bad optic", "shutdown: \"bad optic\""),
        ("neighbor swp1 local-as 64900", "local_as: "),
        ("neighbor swp1 timers 1 3", "timers: {keepalive: 1s, hold: 3s}"),
        ("no bgp default ipv4-unicast", "interface: swp1"),
        (
            "neighbor swp1 route-map M in\nroute-map M permit 1\n set extcommunity bandwidth 90",
            "bandwidth: \"90M\"",
        ),
        ("interface swp1\n no ipv6 nd suppress-ra", "interface: swp1"),
        ("bgp graceful-shutdown", "drained: true"),
        ("neighbor swp1 maximum-prefix 100", "max_accepted_prefixes: 100"),
        ("neighbor swp1 maximum-prefix 100 force", "max_prefixes: 100"),
        ("maximum-paths 16", "max_paths: 16"),
        (
            "neighbor 10.0.0.2 remote-as internal\nneighbor 10.0.0.2 update-source 10.0.0.1",
            "multihop: true",
        ),
        (
            "neighbor 10.0.0.2 remote-as 65002\nneighbor 10.0.0.2 ebgp-multihop 3",
            "multihop: {hops: 3}",
        ),
        (
            "neighbor 10.0.0.2 remote-as internal\nneighbor 10.0.0.2 route-reflector-client",
            "role: client",
        ),
        ("address-family l2vpn evpn\nneighbor swp1 activate", "families: [ipv4, evpn]"),
        ("vrf red\nvni 7", "red: {vni: 7, export: reject-all}"),
        (
            "vrf red\nvni 7\nrouter bgp 65001 vrf red\naddress-family l2vpn evpn\nroute-target both 1:2",
            "import_targets: [\"1:2\"]",
        ),
        (
            "neighbor swp1 description uplink\naggregate-address 10.0.0.0/8 summary-only",
            "{prefix: 10.0.0.0/8, summary_only: true}",
        ),
        ("ip route 10.1.0.0/16 Null0", "{prefix: 10.1.0.0/16, discard: true}"),
        ("ip route 10.1.0.0/16 192.0.2.1 200", "last_resort: true"),
        ("neighbor swp1 filter-list L out\nbgp as-path access-list L permit ^$", "as_path: "),
    ] {
        let (config, lost) = import_text(&format!("{START}{lines}"));
        assert!(config.contains(wanted) && lost.is_empty(), "{lines} gives {config}{lost:?}");
    }
}

#[test]
fn what_cannot_be_carried_over_is_named_by_its_line() {
    for line in [
        "neighbor swp1 weight 5",
        "neighbor swp1 some-new-feature",
        "neighbor swp1 timers soon later",
        "bgp confederation identifier 1",
        "router bgp 65002 vrf red",
        "address-family ipv4 vpn",
        "ip route 10.1.0.0/16 192.0.2.1 table 7",
    ] {
        let (_, lost) = import_text(&format!("{START}{line}"));
        assert!(matches!(&lost[..], [only] if only.starts_with("6: ")), "{line} gives {lost:?}");
    }
}

#[test]
fn what_would_mean_something_else_here_is_not_carried_over() {
    for (lines, cause) in [
        (
            "neighbor swp1 as-override\naddress-family ipv6\nneighbor swp1 activate",
            "gives it to both",
        ),
        ("address-family l2vpn evpn\nadvertise-svi-ip", "does not bridge"),
        (
            "router bgp 65001 vrf red\naddress-family ipv4\nimport vrf blue",
            "from one VRF to another",
        ),
        ("aggregate-address 10.0.0.0/8 summary-only", "still get the more specific"),
        ("interface vlan20\n no ipv6 nd suppress-ra", "radvd"),
    ] {
        let (_, lost) = import_text(&format!("{START}{lines}"));
        assert!(matches!(&lost[..], [only] if only.contains(cause)), "{lines} gives {lost:?}");
    }
}

#[test]
fn a_condition_that_is_not_understood_lets_nothing_more_through() {
    let (config, lost) = import_text(&format!(
        "{START}neighbor swp1 route-map M in\nroute-map M permit 10\n match rpki valid"
    ));
    assert!(!config.contains("accept") && config.contains("import: "), "{config}");
    assert!(lost.iter().any(|it| it.starts_with("8: ")), "{lost:?}");
}

#[test]
fn a_neighbor_without_a_policy_depends_on_the_profile() {
    let with = |first: &str| import_text(&START.replace("frr defaults datacenter", first));
    assert!(!with("frr defaults datacenter").0.contains("import: "));
    let (config, lost) = with("frr defaults traditional");
    assert!(config.contains("import: ") && lost.is_empty());
    assert!(with("").1[0].contains("add `frr defaults datacenter`"));
}

#[test]
fn no_key_is_shown_wherever_it_stands() {
    let lines = [
        "neighbor swp1 password hunter2",
        "neighbor nobody password hunter2",
        "neighbor swp1 password hunter2 and more",
        "password hunter2",
        "enable password 8 hunter2",
        "key chain k\n key 1\n  key-string hunter2",
        "interface swp1\n ip ospf message-digest-key 1 md5 hunter2\n ip ospf authentication-key hunter2",
        "router bgp 1 vrf red\n neighbor swp2 password hunter2",
    ];
    for line in lines {
        let import = frr_conf(&format!("{START}{line}"), None).unwrap();
        let shown =
            String::from_iter(import.remarks.iter().map(ToString::to_string)) + &import.yaml;
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn sonics_usual_tables_give_roles_networks_and_a_remark_on_each_unknown_row() {
    let json = r#"{
      "DEVICE_METADATA": {"localhost": {"hostname": "tor", "type": "ToRRouter", "bgp_asn": "65001"}},
      "LOOPBACK_INTERFACE": {"Loopback0|10.1.0.32/32": {}, "Loopback0|fc00:1::32/128": {}},
      "VLAN_INTERFACE": {"Vlan1000|192.168.0.1/21": {}},
      "DEVICE_NEIGHBOR_METADATA": {"t1": {"type": "LeafRouter"}},
      "BGP_NEIGHBOR": {"10.0.0.57": {"asn": "64600", "name": "t1", "local_addr": "10.0.0.56"}},
      "BGP_MONITORS": {"10.9.9.9": {"asn": "65001"}}
    }"#;
    let (config, lost) =
        outcome(tables(&config_db::Tables::from_json(json).unwrap(), None).unwrap());
    for wanted in
        ["router_id: 10.1.0.32", "192.168.0.0/21", "fc00:1::/64", "role: uplink", "fpm: true"]
    {
        assert!(config.contains(wanted), "{wanted} is not in {config}");
    }
    assert!(matches!(&lost[..], [only] if only.starts_with("BGP_MONITORS|10.9.9.9")), "{lost:?}");
}

proptest! {
    #[test]
    fn any_lines_give_a_config_that_loads_or_a_remark(picks in prop::collection::vec(prop::collection::vec(0usize..1000, 1..7), 0..12)) {
        let words = Vec::from_iter(
            "neighbor swp1 G 10.0.0.2 peer-group interface remote-as 7 0 4294967296 route-map M in out permit deny \
             match set ip ipv6 address prefix-list community 1:1 as-path prepend bgp access-list ^7_ 10.0.0.0/8 ::/0 le ge \
             route no call on-match next goto network redistribute connected description \" # {a: exit timers"
                .split_whitespace(),
        );
        let line = |picks: &Vec<usize>| Vec::from_iter(picks.iter().map(|it| words[it % words.len()])).join(" ");
        let import = frr_conf(&(START.to_owned() + &Vec::from_iter(picks.iter().map(line)).join("\n")), None).unwrap();
        let loads = fabricbgpd::config::parse(&import.yaml, Path::new("imported.yaml")).is_ok();
        prop_assert!(loads || !import.is_whole());
    }
}
