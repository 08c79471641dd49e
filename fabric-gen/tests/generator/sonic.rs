//! `platform: sonic`.

use serde_json::{Value, json};

use crate::{Desk, assert_has};

const SONIC: &str = include_str!("../../../examples/sonic.yaml");
const BORDER: &str = "name: t
platform: sonic
addressing: numbered
mtu: 9100
pods: 2
summaries: true
hosts:
  - {count: 1, pods: 1, dual_homed: true, ranges: 203.0.113.0/24}
  - {count: 1, pods: 2, routed: true, dial_in: true, ranges: [10.244.0.0/16, '2001:db8::1/128']}
leaves: {count: 2, links: 2, down: Ethernet0-12/4, up: Ethernet16-28/4}
spines: {count: 2, down: Ethernet0-12/4, up: Ethernet16}
superspines: {per_group: 1, down: Ethernet0-4/4}
external:
  wan: {asn: 64999, accept: [0.0.0.0/0], announce: [10.64.0.0/10], links: [{at: 'p1-leaf1:Ethernet64', ip: 192.0.2.1/31}]}
";

fn tables(desk: &Desk, node: &str) -> Value {
    serde_json::from_str(&desk.read(&format!("{node}/config_db.json"))).unwrap()
}

#[test]
fn each_switch_gets_tables_whose_values_are_all_text() {
    let desk = Desk::built(SONIC);
    let leaf = tables(&desk, "leaf2");
    assert_eq!(leaf["DEVICE_METADATA"]["localhost"]["bgp_asn"], "4200000003");
    assert_eq!(leaf["INTERFACE"]["Ethernet100"], json!({"ipv6_use_link_local_only": "enable"}));
    assert_eq!(leaf["BGP_NEIGHBOR"]["default|Ethernet100"]["name"], "spine2");
    assert_eq!(leaf["VLAN_MEMBER"].as_object().unwrap().len(), 24);
    assert!(tables(&desk, "spine1").get("VLAN").is_none());
    assert!(
        desk.path("out/leaf1/fabricbgpd.yaml").exists()
            && desk.path("out/leaf1/config_db.json").exists()
    );
}

#[test]
fn the_tables_of_a_fabric_with_every_feature_import_whole() {
    let desk = Desk::built(BORDER);
    let nodes = desk.record()["nodes"].as_array().unwrap().clone();
    for node in nodes.iter().map(|node| node["name"].as_str().unwrap()) {
        assert_has(
            desk.run(&format!("import out/{node}/config_db.json")).unwrap(),
            "\nfpm: true\n",
        );
    }
    assert_eq!(
        tables(&desk, "p1-leaf1")["PREFIX"]["import-wan-ipv4|1|0.0.0.0/0|exact"]["action"],
        "permit"
    );
    let host = desk.record()["hosts"][0]["name"].as_str().unwrap().to_owned();
    assert!(!desk.path(&format!("out/{host}/config_db.json")).exists());
}

#[test]
fn what_sonic_cannot_do_is_refused_with_its_cause() {
    for (intent, cause) in [
        (
            "name: t\nplatform: sonic\nleaves: 2\nspines: 2".to_owned(),
            ":2: leaf1 runs SONiC, which has no port up1",
        ),
        (SONIC.replace("daemon: frr", "daemon: bird"), "BIRD"),
        (format!("{SONIC}md5_key_file: /etc/key"), "whose FRR cannot be given `md5_key_file`"),
        (SONIC.replace("daemon: frr", "resilient_hashing: true"), "does not reach the chip"),
    ] {
        assert_has(Desk::new().build(&intent).unwrap_err(), cause);
    }
    assert_has(
        Desk::built(SONIC).run("apply intent.yaml --via {node}").unwrap_err(),
        "only SONiC may change",
    );
}
