//! What is not ours stays as it is, and nothing is advertised that the kernel does not forward.

use super::*;

#[test]
fn other_programs_routes_rules_and_nexthops_are_never_changed() {
    let star = Star::new(2);
    // Our own ids are learned from a first run, so that the other program can take them.
    let uplinks = star.start_with_routes("");
    let ids = star.leaf.nexthops();
    star.leaf.stop();
    drop(uplinks);
    for id in ids.keys() {
        star.leaf.ip(&format!("nexthop add id {id} via fe80::7 dev down1 protocol static"));
    }
    star.leaf.ip("nexthop add id 5 via fe80::5 dev up1 protocol bgp\n\
         route add 10.70.0.0/24 nhid 5 metric 20 protocol bgp\n\
         route add 10.71.0.0/24 dev down1 metric 20 protocol static\n\
         route add fd00:71::/64 via fe80::5 dev down1 metric 20 protocol static\n\
         route add 10.64.0.0/24 dev down1 metric 30 protocol bgp\n\
         rule add from 10.9.0.0/16 table 9 protocol bgp");
    let everything = || star.leaf.shell("ip route; ip -6 route; ip nexthop; ip rule");
    let before = everything();

    let uplinks = star.start_with_routes("");
    let contested = ["10.70.0.0/24", "10.71.0.0/24", "fd00:71::/64"];
    uplinks[0].announce(&contested);
    expect_eq(|| star.leaf.status().kernel.refusals >= 3, true);
    let during = everything();
    assert!(before.lines().all(|line| during.contains(line)), "{before}\nbecame\n{during}");

    uplinks[0].withdraw(&contested);
    star.expect_quiet();
    star.leaf.kill();
    let _uplinks = star.start_with_routes("");
    star.leaf.stop();
    assert_eq!(everything(), before);
}

#[test]
fn a_route_that_another_program_takes_over_is_left_to_it_until_it_lets_go() {
    let star = Star::new(2);
    let uplinks = star.start_with_routes("");
    star.leaf.ip("route replace 10.64.0.0/24 dev down1 metric 20 protocol static");
    expect_eq(|| star.leaf.status().kernel.refusals > 0, true);
    uplinks[0].withdraw(&[V4, V6]);
    star.leaf.expect_route(V6, &["up2"]);
    assert_eq!(star.leaf.ports_to(V4), ["down1"]);

    star.leaf.ip("route delete 10.64.0.0/24 protocol static");
    star.leaf.expect_route(V4, &["up2"]);
}

#[test]
fn a_path_that_the_kernel_refuses_is_not_advertised_until_it_is_taken() {
    let star = Star::new(1);
    star.leaf.ip("route add blackhole 10.64.0.0/24 metric 20 protocol static");
    let uplinks = star.start("");
    let downlink = star.downlink();
    uplinks[0].announce(&[V4, V6]);
    downlink.expect_route(V6);
    expect_eq(|| star.leaf.status().kernel.refusals >= 2, true);
    assert!(!downlink.routes().contains_key(&parse(V4)));
    let warnings = star.leaf.status().warnings;
    assert!(warnings.iter().any(|warning| warning.contains(V4)), "{warnings:?}");

    star.leaf.ip("route delete 10.64.0.0/24");
    downlink.expect_route(V4);
    assert_eq!(star.leaf.ports_to(V4), ["up1"]);
}

#[test]
fn the_kernel_forwards_on_a_path_before_a_neighbor_hears_of_it() {
    let star = Star::new(1);
    let uplinks = star.start("");
    let mut downlink = eventually(|| Connection::dial(&star.far, "fe80::1%down1"));
    must(downlink.exchange_opens(&open(65001)));
    must(downlink.exchange_keepalives());
    let prefixes = many(0..30_000);
    let mut unheard = prefixes.len();

    std::thread::scope(|scope| {
        scope.spawn(|| uplinks[0].announce(&prefixes));
        must(star.leaf.enter(|| {
            while unheard > 0 {
                downlink.send(fabric_core::wire::Codec::keepalive)?;
                let fabric_core::wire::Message::Update(update) = downlink.receive()? else {
                    continue;
                };
                // The last was written last, and so is the likeliest to be missing.
                for prefix in update.announced.iter().flat_map(|(_, prefixes)| prefixes).rev() {
                    let socket = std::net::UdpSocket::bind("0.0.0.0:0")?;
                    socket
                        .connect((prefix.addr(), 9))
                        .with_context(|| format!("no {prefix} yet"))?;
                    unheard -= 1;
                }
            }
            Ok(())
        }));
    });
}

#[test]
fn wrong_sysctls_are_named_and_left_as_they_are() {
    let star = Star::new(2);
    let wrong = [
        ("net.ipv4.ip_forward", "0"),
        ("net.ipv6.conf.all.forwarding", "0"),
        ("net.ipv4.fib_multipath_hash_policy", "0"),
        ("net.ipv6.fib_multipath_hash_policy", "0"),
        ("net.ipv4.nexthop_compat_mode", "1"),
    ];
    wrong.iter().for_each(|(name, value)| must(star.leaf.sysctl(name, value)));
    let all = || star.leaf.shell("cd /proc/sys/net; grep -rs . ipv4 ipv6 | sort");
    let before = all();

    let _uplinks = star.start_with_routes("");
    let warnings = star.leaf.status().warnings;
    for (name, _) in wrong {
        star.leaf.expect_log(name);
        assert!(warnings.iter().any(|warning| warning.contains(name)), "{name}: {warnings:?}");
    }
    star.leaf.stop();
    assert_eq!(all(), before);
}

#[test]
fn a_missing_privilege_is_named_and_nothing_is_written() {
    let net = Net::cabled(&["leaf:up1 spine:down1"]);
    let leaf = net.node("leaf");
    must(leaf.configure(Daemon::OURS, &router(1, &[], &[("up1", "uplink")])));
    for capability in ["net_admin", "net_raw", "net_bind_service"] {
        let said = leaf.shell(&format!(
            "setpriv --bounding-set -{capability} --inh-caps -{capability} \
             fabricbgpd --config /run/fabricbgpd.yaml 2>&1 || echo status $?"
        ));
        assert!(said.contains(&format!("CAP_{}", capability.to_uppercase())), "{said}");
        assert!(said.ends_with("status 1\n"), "{said}");
        assert_eq!(leaf.shell("ls /run"), "fabricbgpd.yaml\n");
    }
}
