//! VRFs and EVPN, on the real kernel and with FRR. Those that need VRF devices run in the guests of
//! `make kernels`.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use fabric_core::api::{EvpnRoute, State, Vrf};
use fabric_core::wire::Message;
use support::*;

use support::site::Site;

/// Both tenants have these subnets, on a port each of both leaves.
const TWINS: &str = "name: t
spines: 2
leaves: 2
nodes: {leaf2: {daemon: frr}, spine2: {daemon: frr}}
tenants:
  red:
    vni: 100
    ports:
      - {at: 'leaf1:red1', ip: [192.168.1.1/24, 'fd01:1::1/64']}
      - {at: 'leaf2:red2', ip: [192.168.2.1/24, 'fd01:2::1/64']}
  blue:
    vni: 70200
    ports:
      - {at: 'leaf1:blue1', ip: [192.168.1.1/24, 'fd01:1::1/64']}
      - {at: 'leaf2:blue2', ip: [192.168.2.1/24, 'fd01:2::1/64']}
";

fn addresses(leaf: usize) -> [String; 2] {
    [format!("192.168.{leaf}.9"), format!("fd01:{leaf}::9")]
}

/// A server, and a socket that takes what is sent to it in either family.
struct Server(Node, UdpSocket);

impl Server {
    fn new(net: &mut Net, tenant: &str, leaf: usize) -> Server {
        let name = format!("{tenant}{leaf}");
        let node = net.add(&name);
        net.node(&format!("leaf{leaf}")).ip(&format!("link delete dev {name}"));
        net.cable(&format!("{name}:eth0"), &format!("leaf{leaf}:{name}"));
        node.restore("eth0");
        net.node(&format!("leaf{leaf}")).shell(&format!("sh /run/setup.sh {name} 2> /dev/null"));
        let [ipv4, ipv6] = addresses(leaf);
        node.add_address("eth0", format!("{ipv4}/24"));
        node.add_address("eth0", format!("{ipv6}/64"));
        node.ip(&format!(
            "route add default via 192.168.{leaf}.1\nroute add default via fd01:{leaf}::1"
        ));
        let socket = must(node.enter(|| Ok(UdpSocket::bind("[::]:7000")?)));
        must(socket.set_read_timeout(Some(Duration::from_millis(500))));
        Server(node, socket)
    }

    /// Each packet names its sender's tenant. Fails at once if one of another tenant arrives.
    fn expect_to_reach(&self, far: &Server, address: &str) {
        let (tenant, address) =
            (self.0.name().trim_end_matches(['1', '2']), parse::<IpAddr>(address));
        eventually(|| {
            self.1.send_to(format!("{tenant} {address}").as_bytes(), (address, 7000))?;
            loop {
                let mut packet = [0; 64];
                let length = far.1.recv(&mut packet)?;
                let text = String::from_utf8_lossy(&packet[..length]);
                assert!(text.starts_with(tenant), "{} has got {text}", far.0.name());
                if text.ends_with(&address.to_string()) {
                    return Ok(());
                }
            }
        });
    }
}

#[test]
#[ignore = "needs VRF devices, so it runs in the guests of `make kernels`"]
fn two_tenants_with_the_same_addresses_stay_apart_with_frr_as_leaf_and_as_spine() {
    let mut net = Net::planned(TWINS);
    let tenants =
        ["red", "blue"].map(|tenant| [1, 2].map(|leaf| Server::new(&mut net, tenant, leaf)));
    net.start();
    let expect_each_to_reach_its_own = || {
        for ([near, far], family) in tenants.iter().flat_map(|it| [(it, 0), (it, 1)]) {
            near.expect_to_reach(far, &addresses(2)[family]);
            far.expect_to_reach(near, &addresses(1)[family]);
        }
    };
    let leaf = net.node("leaf1");
    net.expect_full_ecmp();
    expect_each_to_reach_its_own();
    let [red1, red2] = &tenants[0];
    let loopback = net.fabric().nodes[must(net.fabric().find("leaf2").context("leaf2"))].router_id;
    for outside in [&loopback.to_string(), "10.64.0.1"] {
        assert!(
            red1.0.ping(parse(&addresses(1)[0]), parse(outside)).is_err(),
            "red reaches {outside}"
        );
    }
    let imported = |it: &EvpnRoute| Some(format!("{} {}", it.vrf.as_ref()?, it.prefix?));
    let mut routes =
        Vec::from_iter(leaf.json::<Vec<EvpnRoute>>("evpn").iter().filter_map(imported));
    routes.sort();
    assert_eq!(
        routes,
        ["blue 192.168.2.0/24", "blue fd01:2::/64", "red 192.168.2.0/24", "red fd01:2::/64"]
    );
    assert_has(leaf.ctl("explain --vrf red 192.168.2.9"), "br100");

    // Each spine alone passes on the other leaf's routes.
    for (port, other) in [("up1", "up2"), ("up2", "up1")] {
        leaf.cut(port);
        leaf.expect_route(format!("{loopback}/32"), &[other]);
        expect_each_to_reach_its_own();
        leaf.restore(port);
        net.expect_full_ecmp();
    }

    for damage in [
        "ip neighbor flush dev br100 nud noarp",
        "bridge fdb del $(bridge fdb show dev vni100 | grep dst | cut -d ' ' -f 1) dev vni100 self",
        "bridge fdb replace 02:fa:0a:00:00:03 dev vni100 dst 10.0.0.3 vni 70200 self static",
        "ip route flush vrf red proto bgp",
        "ip link set dev vni100 down && ip link set dev vni100 up",
    ] {
        leaf.shell(damage);
        eventually(|| {
            let entries = leaf.shell("ip neighbor show dev br100 nud noarp proto bgp; bridge fdb show dev vni100; ip route show vrf red proto bgp");
            ensure!(
                entries.matches(&loopback.to_string()).count() == 3
                    && entries.contains("192.168.2.0/24")
                    && !entries.contains("vni 70200"),
                "after `{damage}`: {entries}"
            );
            Ok(())
        });
    }
    expect_each_to_reach_its_own();

    leaf.expect_converged();
    let traffic = [0, 1]
        .map(|family| red1.0.send_traffic(&addresses(1)[family], &red2.0, &addresses(2)[family]));
    leaf.restart();
    leaf.expect_converged();
    expect_no_loss(traffic);
    assert_eq!(leaf.status().kernel.repairs, 0);
    leaf.stop();
    assert_eq!(leaf.shell("ip route show table all proto bgp; ip neighbor show nud all proto bgp; bridge fdb | grep -e extern || true"), "");
}

const CLOUD: &str = "name: t
spines: 2
leaves: 4
hosts: [{kind: gpu, count: 2, routed: true, leaves: 1-2}, {kind: store, count: 1, dual_homed: true, leaves: 3-4}]
external:
  isp: {asn: 64900, accept: [198.51.100.0/24], announce: [10.64.0.0/16], links: [{at: 'leaf2:wan', ip: [192.0.2.0/31]}]}
";

#[test]
#[ignore = "needs VRF devices, so it runs in the guests of `make kernels`"]
fn apply_adds_moves_and_removes_tenants_and_disturbs_no_other() {
    for extra in ["", "reflectors: [spine1, spine2]\n"] {
        let intent = |tenants: &str| {
            format!(
                "{CLOUD}{extra}tenants:\n  red: {{vni: 100, hosts: ['*gpu1'], external: isp}}\n{tenants}"
            )
        };
        let site = Site::up(&intent(""));
        let (_net, [one, two]) = site.machines(["rack1-gpu1", "rack2-gpu1"]);
        let traffic = one.send_traffic("10.64.0.3", &two, "10.64.1.3");
        let trace = |ends: &str| site.run(&format!("trace intent.yaml {ends}"));
        assert_has(trace("rack1-gpu1 rack2-gpu1").unwrap(), "The tunnel from leaf1");
        assert_has(trace("rack1-gpu1 198.51.100.7").unwrap(), "isp, handed over");
        assert_has(trace("rack1-gpu1 rack2-gpu2").unwrap_err(), "belongs to the tenant red");

        site.apply(&intent("  blue: {vni: 200, hosts: ['*gpu2', '*store*']}"));
        site.expect_verified();
        trace("rack1-gpu2 rack2-gpu2").unwrap();
        trace("rack1-gpu2 198.51.100.7").unwrap_err();
        site.apply(&intent("  blue: {vni: 200, hosts: [rack1-gpu2]}\n  green: {vni: 300, hosts: [rack2-gpu2, '*store*']}"));
        trace("rack1-gpu2 rack2-gpu2").unwrap_err();
        site.shell("leaf2", "ip link set dev vni300 down");
        eventually(|| {
            let printed = site.run("status intent.yaml").err().context("all is well")?;
            printed.find("leaf2:green: VRF: vni300 is down").context(printed)
        });
        site.shell("leaf2", "ip link set dev vni300 up");
        site.apply(&intent(""));
        site.expect_verified();
        trace("rack1-gpu2 rack2-gpu2").unwrap();
        assert_eq!(site.shell("leaf1", "ip -brief link show type vrf | cut -d ' ' -f 1"), "red\n");
        expect_no_loss([traffic]);
    }
}

#[test]
#[ignore = "needs VRF devices, so it runs in the guests of `make kernels`"]
fn each_vrf_has_its_own_neighbors_and_keys_and_management_has_the_metrics_and_bmp() {
    let net = Net::cabled(&["hub:red0 red:up", "hub:blue0 blue:up", "hub:mgmt0 mgmt:up"]);
    let hub = net.node("hub");
    for (name, table) in [("red", 10), ("blue", 20), ("mgmt", 30)] {
        hub.ip(&format!(
            "link add {name} up type vrf table {table}\nlink set {name}0 master {name}"
        ));
        hub.add_address(&format!("{name}0"), "10.255.0.0/31");
        net.node(name).add_address("up", "10.255.0.1/31");
    }
    let mut config = "asn: 65000\nrouter_id: 10.0.0.1\nmanagement_vrf: mgmt\nmetrics: {listen: '10.255.0.0:9179'}\nbmp: ['10.255.0.1:1790']\nvrfs:\n".to_owned();
    for (name, is_passive) in [("red", true), ("blue", false)] {
        let (far, key) = (net.node(name), format!("md5_key_file: /run/{name}.key"));
        [&hub, &far].iter().for_each(|node| node.write(&format!("{name}.key"), name));
        config += &format!(
            "  {name}: {{networks: 10.{}.0.0/16, neighbors: [{{address: 10.255.0.1, role: downlink, passive: {is_passive}, {key}}}]}}\n",
            name.len()
        );
        far.start_with(&format!(
            "asn: 65001\nrouter_id: 10.0.0.2\nnetworks: 172.16.0.0/24\nneighbors: [{{address: 10.255.0.0, role: uplink, passive: {}, {key}}}]",
            !is_passive
        ));
    }
    let management = net.node("mgmt");
    let collector = must(management.enter(|| Ok(TcpListener::bind("10.255.0.1:1790")?)));
    hub.start_with(&config);
    for name in ["red", "blue"] {
        expect_eq(|| hub.neighbor(&format!("10.255.0.1%{name}")).state, State::Established);
        let routes = || {
            Vec::from_iter(
                net.node(name)
                    .routes()
                    .into_iter()
                    .filter(|it| it.1.protocol == "bgp" && it.1.kind == "unicast")
                    .map(|it| it.0.to_string()),
            )
        };
        expect_eq(routes, [format!("10.{}.0.0/16", name.len())]);
        eventually(|| {
            hub.shell(&format!("ip route get 172.16.0.1 vrf {name} 2>&1 || true"))
                .find(&format!("dev {name}0"))
                .context("no route")
        });
    }
    assert_eq!(hub.route("172.16.0.0/24"), None);
    assert_eq!(
        Vec::from_iter(hub.json::<Vec<Vrf>>("vrfs").iter().map(|it| it.table)),
        [Some(20), Some(10)]
    );

    let scrape = |node: &Node| {
        node.enter(|| {
            let (mut stream, mut text) = (TcpStream::connect("10.255.0.0:9179")?, String::new());
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
            Ok(stream.read_to_string(&mut text).map(|_| text)?)
        })
    };
    assert_has(must(scrape(&management)), "10.255.0.1%red");
    assert!(scrape(&net.node("red")).is_err());
    must(socket2::SockRef::from(&collector).set_read_timeout(Some(PATIENCE)));
    must(collector.accept());
}

#[test]
fn a_lab_with_tenants_comes_up_or_says_that_the_kernel_has_no_vrfs() {
    let mut net = Net::default();
    let has_vrfs =
        net.add("probe").run("ip", &["link", "add", "v", "type", "vrf", "table", "7"]).is_ok();
    let fabric = must(fabric_gen::parse(TWINS, "intent.yaml".as_ref()));
    match net.lab.add_fabric(&fabric) {
        Ok(_) => assert!(has_vrfs),
        Err(error) => {
            assert_has(format!("{has_vrfs} {error:#}"), "tenants need a kernel with VRF devices")
        }
    }
}

#[test]
fn a_spine_passes_on_every_route_type_unchanged_and_installs_none() {
    let hub = Hub::new(2);
    hub.node.start_with(&Hub::config("families: [ipv4, evpn]", &["role: downlink"; 2]));
    let [near, far] = [1, 2].map(|n| {
        let mut open = open(65000 + n);
        open.capabilities.evpn = true;
        Peer::dial(&hub.far(n), &format!("10.255.{n}.0"), &open)
    });
    // Types 1 to 5, and one that no RFC has. In type 2, the 30th byte is the length of no address.
    let routes =
        [(1, 25), (2, 33), (3, 17), (4, 23), (5, 34), (200, 9)].map(|(route_type, length)| {
            let body =
                (0..length).map(|index| if index == 29 && route_type == 2 { 0 } else { index });
            Vec::from_iter([route_type, length].into_iter().chain(body))
        });
    let reach = [&[0, 25, 70, 4, 10, 9, 9, 9, 0][..], &routes.concat()].concat();
    let attributes = [
        &[0x40, 1, 1, 0, 0x40, 2, 6, 2, 1, 0, 0, 0xfd, 0xe9, 0x80, 14, reach.len() as u8][..],
        &reach,
    ]
    .concat();
    let body = [&[0, 0, 0, attributes.len() as u8][..], &attributes].concat();
    near.send_raw_update(&body);

    let message = [&[0xff; 16][..], &[0, 19 + body.len() as u8, 2], &body].concat();
    let codec = fabric_core::wire::Codec { evpn: true, ..Default::default() };
    let Ok(Some(Message::Update(sent))) = codec.decode(&mut &message[..]) else {
        panic!("it is no UPDATE")
    };
    let sent = must(sent.evpn.context("it has no EVPN")).announced;
    assert_eq!(sent.len(), routes.len());
    let heard = || Vec::from_iter(far.updates().into_iter().filter_map(|update| update.evpn));
    expect_eq(
        || heard().iter().flat_map(|it| &it.announced).filter(|it| sent.contains(it)).count(),
        sent.len(),
    );
    assert!(
        heard().iter().all(|it| it.announced.is_empty() || it.next_hop == Some(parse("10.9.9.9")))
    );
    assert_eq!(hub.node.status().kernel.operations, 0);
    drop(near);
    expect_eq(|| heard().iter().flat_map(|it| &it.withdrawn).count(), sent.len());
}
