//! BMP, as pmacct's collector reads it, and beside a collector that does not read.

use std::collections::BTreeSet;
use std::io::Read;
use std::net::{TcpListener, TcpStream};

use fabric_core::wire::{Codec, Message};
use ipnet::IpNet;
use support::{
    Clos, Collector, Daemon, Features, Hub, PATIENCE, assert_has, expect_eq, must, parse, path,
};

const POLICY: &str = "policies: {in: [{match: {prefix: [10.9.0.0/16 le 32]}, action: reject}, \
    {set: {local_pref: 200, add_communities: ['1:2']}, action: accept}]}";

fn listed(collector: &Collector) -> Vec<String> {
    let line = |(is_post, peer, prefix)| {
        format!("{} {peer} {prefix}", if is_post { "post" } else { "pre" })
    };
    collector.routes().into_keys().map(line).collect()
}

#[test]
fn pmacct_follows_sessions_and_routes_before_and_after_policy() {
    let (hub, [one, two]) = Hub::running(POLICY, ["role: uplink, import: in", "role: uplink"]);
    one.announce_with(&path(&[65001, 4200000000]), &["10.1.0.0/24", "10.9.0.0/24"]);
    hub.node.expect_route("10.1.0.0/24", &["e1"]);
    let collector = Collector::start(&hub.node);
    let config = format!("{}bmp: [{{address: '{}'}}]", hub.node.config(), Collector::ADDRESS);
    hub.node.reload(&config);

    let first =
        ["pre 10.255.1.1 10.1.0.0/24", "pre 10.255.1.1 10.9.0.0/24", "post 10.255.1.1 10.1.0.0/24"];
    expect_eq(|| listed(&collector), first);
    let routes = Vec::from_iter(collector.routes().into_values());
    assert!(
        routes[0]["as_path"] == "65001 4200000000" && routes[0]["comms"].is_null(),
        "{}",
        routes[0]
    );
    assert!(routes[2]["local_pref"] == 200 && routes[2]["comms"] == "1:2", "{}", routes[2]);
    assert_eq!(collector.messages("init")[0]["bmp_init_info_sysname"], "hub");
    let up = &collector.messages("peer_up")[0];
    assert!(
        up["peer_asn"] == 65001 && up["local_port"] == 179 && up["local_ip"] == "10.255.1.0",
        "{up}"
    );
    assert_has(hub.node.ctl("status"), "connected to 127.0.0.1:1790");

    two.announce(&["10.2.0.0/24"]);
    one.withdraw(&["10.1.0.0/24"]);
    let of_two = ["pre 10.255.2.1 10.2.0.0/24", "post 10.255.2.1 10.2.0.0/24"];
    expect_eq(|| listed(&collector), [first[1], of_two[0], of_two[1]]);

    hub.node.reload(&config.replace("10.9.0.0/16", "10.8.0.0/16"));
    let accepted = "post 10.255.1.1 10.9.0.0/24";
    expect_eq(|| listed(&collector), [first[1], of_two[0], accepted, of_two[1]]);
    hub.node.reload(&config);
    hub.node.ctl("reset e2");
    expect_eq(|| listed(&collector), [first[1]]);
    assert_eq!(collector.messages("peer_down")[0]["reason_type"], 1);

    drop(collector);
    let collector = Collector::start(&hub.node);
    expect_eq(|| listed(&collector), [first[1]]);
}

#[test]
fn pmacct_has_both_families_of_unnumbered_peers_again_after_their_graceful_restart() {
    let features = Features { graceful_restart: true, ..Features::NONE };
    let mut clos = Clos::running(&[Daemon::FRR10, Daemon::OURS], &[Daemon::OURS], features);
    let collector = Collector::start(&clos.node("leaf1"));
    clos.change("leaf1", |it| {
        it.more = format!("bmp: [{{address: '{}', pre_policy: false}}]", Collector::ADDRESS)
    });
    let loopbacks = || {
        let routes = collector.routes().into_keys();
        BTreeSet::from_iter(
            routes
                .filter(|it| it.0 && it.2.contains("10") && !it.2.starts_with("10.0.0.1/"))
                .map(|it| it.2),
        )
    };
    let wanted = ["10.0.0.101/32", "10.0.0.102/32", "fd00::101/128", "fd00::102/128"];
    let wanted = BTreeSet::from(wanted.map(str::to_owned));
    expect_eq(loopbacks, wanted.clone());

    clos.node("spine2").exit_for_restart();
    expect_eq(|| loopbacks().len(), 2);
    clos.node("spine2").start();
    expect_eq(loopbacks, wanted);
    assert!(collector.routes().keys().all(|it| it.0), "it was sent routes before policy");
}

/// Reads until the routes that stand are the wanted ones. Returns how many were announced.
fn read_until(stream: &mut TcpStream, wanted: &BTreeSet<IpNet>) -> usize {
    const HEADERS: usize = 6 + 42;
    let (mut routes, mut announced) = (BTreeSet::new(), 0);
    must(stream.set_read_timeout(Some(PATIENCE)));
    while routes.len() != wanted.len() || routes != *wanted {
        let mut message = vec![0; 6];
        must(stream.read_exact(&mut message));
        message.resize(u32::from_be_bytes(must(message[1..5].try_into())) as usize, 0);
        must(stream.read_exact(&mut message[6..]));
        if message[5] == 0 {
            let Ok(Some(Message::Update(update))) =
                Codec::default().decode(&mut &message[HEADERS..])
            else {
                panic!("{message:?} holds no UPDATE");
            };
            update.withdrawn.iter().for_each(|prefix| assert!(routes.remove(prefix)));
            for (_, prefixes) in update.announced {
                announced += prefixes.len();
                routes.extend(prefixes);
            }
        }
    }
    announced
}

#[test]
fn a_collector_that_does_not_read_delays_nobody_and_is_then_told_only_how_things_stand() {
    const ROUNDS: u32 = 20;
    const PREFIXES: u32 = 2000;
    let (hub, [peer, listener]) = Hub::running("", ["role: downlink", "role: downlink"]);
    let stuck = must(hub.node.enter(|| Ok(TcpListener::bind("127.0.0.1:1791")?)));
    must(socket2::SockRef::from(&stuck).set_recv_buffer_size(4096));
    let reading = must(hub.node.enter(|| Ok(TcpListener::bind("127.0.0.1:1792")?)));
    hub.node.reload(&format!(
        "{}bmp: [{{address: '127.0.0.1:1791', post_policy: false}}, {{address: '127.0.0.1:1792', pre_policy: false}}]",
        hub.node.config()
    ));
    let [mut stuck, mut reading] = [stuck, reading].map(|it| must(it.accept()).0);
    let prefixes = |round: u32| {
        let prefix =
            move |n: u32| parse::<IpNet>(&format!("10.{}.{}.{}/32", 100 + round, n / 256, n % 256));
        Vec::from_iter((0..PREFIXES).map(prefix))
    };
    let last = BTreeSet::from_iter(prefixes(ROUNDS));
    std::thread::scope(|scope| {
        scope.spawn(|| read_until(&mut reading, &last));
        for round in 1..=ROUNDS {
            peer.withdraw(&prefixes(round - 1));
            for (prefix, origin) in prefixes(round).iter().zip(1..) {
                peer.announce_with(&path(&[65001, origin]), &[prefix]);
            }
            hub.node.expect_route(prefixes(round)[PREFIXES as usize - 1], &["e1"]);
        }
        listener.expect_only(&prefixes(ROUNDS));
    });
    assert!(hub.node.status().bmp[0].behind);

    assert!(read_until(&mut stuck, &last) < (ROUNDS * PREFIXES / 2) as usize);
    expect_eq(|| hub.node.status().bmp[0].behind, false);
    assert_eq!(hub.node.flaps(), 0);
}
