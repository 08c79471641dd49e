use fabric_core::fpm::message::{BGP, Key, Message, Target};
use fabric_core::types::IfIndex;
use fabricbgpd::dataplane::sonic::Database;
use support::*;

const SHARED: &str = "172.16.0.0/24";

#[test]
#[ignore = "needs VRF devices, so it runs in the guests of `make kernels`"]
fn each_vrf_has_its_own_routes_on_the_chip_through_a_restart_and_a_reload() {
    let net = Net::cabled(&["hub:Ethernet1 far1:up", "hub:Ethernet2 far2:up"]);
    let hub = net.node("hub");
    let (redis, chip) = (Redis::start(&hub), Fpmsyncd::start(&hub, Release::WithGroups));
    let config = |numbers: &[u8]| {
        let vrf = |n| format!("Vrf{n}: {{neighbors: [{{address: 10.255.0.1, role: downlink}}]}}");
        let vrfs = Vec::from_iter(numbers.iter().map(vrf)).join(", ");
        format!(
            "asn: 65000\nrouter_id: 10.0.0.1\nfpm: {{groups: true, database: {}}}\nvrfs: {{{vrfs}}}",
            Redis::SOCKET
        )
    };
    let far_config = |networks: &str| {
        format!(
            "asn: 65001\nrouter_id: 10.0.0.2\nnetworks: [{networks}]\nneighbors: [{{address: 10.255.0.0, role: uplink}}]"
        )
    };
    for n in [1, 2] {
        hub.ip(&format!("link add Vrf{n} index 70{n}000 up type vrf table 100{n}\nlink set Ethernet{n} master Vrf{n}"));
        hub.add_address(&format!("Ethernet{n}"), "10.255.0.0/31");
        let far = net.node(&format!("far{n}"));
        far.add_address("up", "10.255.0.1/31");
        far.start_with(&far_config(&format!("{SHARED}, 172.17.{n}.0/24")));
        // FRR has left this one.
        let fields = [("protocol", "bgp"), ("blackhole", "true")];
        redis.set(Database::Application, &format!("ROUTE_TABLE:Vrf{n}:fd00:9::/64"), &fields);
        let key = Key { vrf: Some(IfIndex(700_000 + 1000 * n)), prefix: parse("fd00:9::/64") };
        chip.with_chip(|it| {
            it.receive(Message::Route { key, protocol: BGP, target: Target::Discard })
        });
    }
    let expect = |n: u8, prefixes: &[&str]| {
        let on_port = |it: &&str| (parse(it), vec![(format!("Ethernet{n}"), 1)]);
        expect_eq(
            || chip.routes_in(Some(&format!("Vrf{n}"))),
            prefixes.iter().map(on_port).collect::<std::collections::BTreeMap<_, _>>(),
        );
    };

    hub.start_with(&config(&[1]));
    expect(1, &["10.255.0.0/31", SHARED, "172.17.1.0/24"]);
    hub.expect_converged();
    assert_eq!(chip.routes_in(Some("Vrf2")).len(), 1, "a VRF that is not configured is left alone");
    hub.reload(&config(&[1, 2]));
    expect(2, &["10.255.0.0/31", SHARED, "172.17.2.0/24"]);
    hub.expect_converged();
    assert_has(hub.ctl(&format!("explain --vrf Vrf2 {SHARED}")), "Chip");

    hub.exit_for_restart();
    net.node("far1").reload(&far_config("172.17.1.0/24"));
    hub.start();
    expect(1, &["10.255.0.0/31", "172.17.1.0/24"]);
    expect(2, &["10.255.0.0/31", SHARED, "172.17.2.0/24"]);

    hub.reload(&config(&[2]));
    expect(1, &[]);
    expect(2, &["10.255.0.0/31", SHARED, "172.17.2.0/24"]);
    assert_eq!(chip.routes().len(), 0);
    eventually(|| chip.check_health());
}
