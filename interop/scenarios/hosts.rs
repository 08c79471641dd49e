//! A server that speaks BGP dials in to its leaf, and announces a service address in each family.

use support::{Daemon, Kind, must};

use super::Cell;

const LEAF: &str = r#"
asn: 4200000001
router_id: 10.0.0.1
networks: [10.0.0.1/32]
neighbors:
  - {prefix: 10.64.0.0/24, role: downlink, families: [ipv4]}
  - {prefix: "fd00:64::/64", role: downlink, families: [ipv6]}
"#;

const GOBGP: &str = r#"
[global.config]
as = 65100
router-id = "10.64.0.2"
port = -1

[[neighbors]]
config = {neighbor-address = "10.64.0.1", peer-as = 4200000001}
timers.config.connect-retry = 1

[[neighbors]]
config = {neighbor-address = "fd00:64::1", peer-as = 4200000001}
timers.config.connect-retry = 1
"#;

const EXABGP: &str = "
neighbor 10.64.0.1 {
    router-id 10.64.0.2;
    local-address 10.64.0.2;
    local-as 65100;
    peer-as 4200000001;
    family { ipv4 unicast; }
    static { route 10.9.9.9/32 next-hop self; }
}
neighbor fd00:64::1 {
    router-id 10.64.0.2;
    local-address fd00:64::2;
    local-as 65100;
    peer-as 4200000001;
    family { ipv6 unicast; }
    static { route fd00:9::9/128 next-hop fd00:64::2; }
}
";

pub fn host(cell: Cell) {
    let mut net = cell.net();
    let (leaf, host) = (net.add_running("leaf", Daemon::OURS), net.add_running("host", cell.peer));
    net.cable("leaf:swp1", "host:eth1");
    for (node, port, number) in [(&leaf, "swp1", 1), (&host, "eth1", 2)] {
        node.add_address(port, format!("10.64.0.{number}/24"));
        node.add_address(port, format!("fd00:64::{number}/64"));
    }
    let services = [("10.9.9.9/32", "10.64.0.1"), ("fd00:9::9/128", "fd00:64::1")];
    services.iter().for_each(|(service, _)| host.add_address("lo", service));

    leaf.start_with(LEAF);
    must(host.configure(cell.peer, if cell.peer.kind == Kind::Gobgp { GOBGP } else { EXABGP }));
    host.start();
    if cell.peer.kind == Kind::Gobgp {
        host.shell("gobgp global rib add 10.9.9.9/32; gobgp global rib -a ipv6 add fd00:9::9/128");
    }
    for (service, gateway) in services {
        leaf.expect_route(service, &["swp1"]);
        leaf.expect_ping(gateway, service);
    }

    host.stop();
    services.iter().for_each(|(service, _)| leaf.expect_no_route(service));
}
