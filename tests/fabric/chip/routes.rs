//! What the chip is sent.

use fabric_core::fpm::message::ALIAS;
use fabric_core::simulator::chip::Route;
use fabric_core::types::Asn;
use fabric_core::wire::bandwidth;

use super::*;

#[test]
fn the_chip_follows_routes_of_both_families_through_failures() {
    for release in Release::BOTH {
        let (star, chip, uplinks) = switch(release, "");
        [V4, V6].iter().for_each(|prefix| chip.expect_route(prefix, &ALL));
        let is_grouped = chip.with_chip(|chip| {
            matches!(chip.routes()[&parse::<ipnet::IpNet>(V4).into()], Route::Group(_))
        });
        assert_eq!(is_grouped, release == Release::WithGroups);

        star.leaf.cut("up1");
        chip.expect_route(V6, &["up2", "up3"]);
        uplinks[1].withdraw(&[V4]);
        chip.expect_route(V4, &["up3"]);
        announce_from(&uplinks[1], 65200, &[V4]);
        chip.expect_route(V4, &["up2", "up3"]);
        uplinks[1..].iter().for_each(|peer| peer.withdraw(&[V4, V6]));
        expect_eq(|| chip.routes().len(), 0);
        chip.expect_like_kernel();
    }
}

#[test]
fn an_unnumbered_neighbor_has_an_ipv4_alias_with_its_mac_address() {
    let (star, chip, _uplinks) = switch(Release::WithGroups, "");
    let gateways = |prefix| {
        chip.with_chip(|chip| {
            Vec::from_iter(
                chip.hops(&chip.routes()[&parse::<ipnet::IpNet>(prefix).into()])
                    .iter()
                    .map(|it| it.0.address),
            )
        })
    };
    assert_eq!(gateways(V4), [ALIAS; 3]);
    assert_eq!(gateways(V6), [parse::<std::net::IpAddr>("fe80::2"); 3]);
    let entry = || star.leaf.ip("neighbor show 169.254.0.1 dev up2").trim().to_owned();
    let mac =
        star.far.shell("ip -brief link show up2").split_whitespace().nth(2).unwrap().to_owned();
    eventually(|| {
        entry()
            .starts_with(&format!("169.254.0.1 lladdr {mac} PERMANENT"))
            .then_some(())
            .with_context(entry)
    });

    star.leaf.reload(&star.config("fpm: {groups: true, ipv6_next_hops: true}"));
    expect_eq(|| gateways(V4), gateways(V6));
    chip.expect_like_kernel();
}

#[test]
fn connected_static_discard_and_other_kernel_routes_reach_the_chip() {
    for release in Release::BOTH {
        let more = "networks: [10.9.0.0/16]\nstatic_routes: [{prefix: 10.8.0.0/16, via: 192.0.2.9}, {prefix: 'fd00:8::/32', discard: true}]";
        let (star, chip, uplinks) = switch(release, more);
        announce_from(&uplinks[0], 65200, &["10.0.0.0/8"]);
        chip.expect_route("10.9.0.0/16", &[]);
        chip.expect_route("fd00:8::/32", &[]);
        assert_eq!(chip.ports_to("10.8.0.0/16"), None);

        star.leaf.ip("address add 192.0.2.1/24 dev down1\naddress add fd00:2::1/64 dev down1\nroute add 10.7.0.0/16 via 192.0.2.7");
        for prefix in ["192.0.2.0/24", "fd00:2::/64", "10.8.0.0/16", "10.7.0.0/16"] {
            chip.expect_route(prefix, &["down1"]);
        }
        // Each of these changes a route's kind.
        star.leaf.ip(&format!("address add 10.9.0.1/16 dev down1\nroute add blackhole {V4}"));
        chip.expect_route("10.9.0.0/16", &["down1"]);
        chip.expect_route(V4, &[]);
        star.leaf.ip(&format!("route delete blackhole {V4}\naddress flush dev down1 scope global"));
        chip.expect_route(V4, &ALL);
        chip.expect_route("10.9.0.0/16", &[]);
        chip.expect_like_kernel();
    }
}

#[test]
fn a_management_port_is_kept_off_the_chip() {
    let (star, chip, _uplinks) = switch(Release::WithGroups, "");
    star.cable("eth0");
    star.leaf.ip("address add 198.51.100.2/24 dev eth0\nroute add default via 198.51.100.1\naddress add 192.0.2.1/24 dev down1");
    chip.expect_route("192.0.2.0/24", &["down1"]);
    assert_eq!([chip.ports_to("198.51.100.0/24"), chip.ports_to("0.0.0.0/0")], [None, None]);
}

#[test]
fn weights_and_pins_reach_the_chip() {
    for release in Release::BOTH {
        let hub = Hub::new(2);
        let chip = Fpmsyncd::start(&hub.node, release);
        let settings = format!(
            "{}\nweighted_ecmp: true\npins: [{{via: {{10.255.2.1: [10.64.0.7/32]}}}}]",
            release.setting()
        );
        hub.node.start_with(&Hub::config(
            &settings,
            &["role: uplink, bandwidth: 400G", "role: uplink, bandwidth: 100G"],
        ));
        let peers = [hub.dial(1), hub.dial(2)];
        for peer in &peers {
            let mut attributes = peer.attributes.clone();
            bandwidth::advertise(&mut attributes, Asn(65001), Some(800_000_000_000));
            peer.announce_with(&attributes, &[V4]);
        }
        chip.expect_route("10.64.0.7/32", &["e2"]);
        eventually(|| {
            let hops = &chip.routes()[&parse(V4)];
            ensure!(
                matches!(hops[..], [(_, fast), (_, slow)] if (f64::from(fast) / f64::from(slow)).round() == 4.0),
                "{hops:?}"
            );
            Ok(())
        });
        peers[1].withdraw(&[V4]);
        expect_eq(|| chip.ports_to("10.64.0.7/32"), None);
        chip.expect_like_kernel();
    }
}

#[test]
fn a_far_failure_of_20_000_prefixes_takes_under_ten_messages() {
    let (star, chip, uplinks) = switch(Release::WithGroups, "");
    let cut_off =
        load_leaf(&star, &uplinks, "10.0.0.8", &[many(0..19_000), many_in_ipv6(999)].concat());
    chip.expect_like_kernel();
    star.expect_quiet();
    chip.take_volume();

    // A sender that stalled would outlast the anchor's lead, so it all waits in the socket.
    must(star.leaf.signal(Signal::SIGSTOP));
    uplinks[0].withdraw(&cut_off);
    must(star.leaf.signal(Signal::SIGCONT));
    expect_eq(|| star.leaf.neighbor("fe80::2%up1").prefixes.received, 2);
    star.expect_quiet();
    chip.expect_route(cut_off[777], &["up2", "up3"]);
    chip.expect_like_kernel();
    let sent = chip.take_volume();
    assert!((1..10).contains(&sent.messages), "{sent:?}");
}

#[test]
fn a_repair_overtakes_a_table_that_fpmsyncd_has_yet_to_read() {
    let (star, chip, uplinks) = switch(Release::WithGroups, "");
    chip.stall(true);
    uplinks[1..].iter().for_each(|peer| announce_from(peer, 65300, &many(0..20_000)));
    expect_eq(|| star.leaf.routes().len() > 20_000, true);
    star.leaf.cut("up1");
    star.leaf.expect_route(V4, &["up2", "up3"]);

    // This chip stops at a quarter of the table, and stays there until it has been looked at.
    chip.stall_after(5000);
    chip.stall(false);
    chip.expect_route(V4, &["up2", "up3"]);
    assert!(chip.routes().len() < 10_000);
    chip.stall_after(usize::MAX);
    chip.expect_like_kernel();
}

#[test]
fn past_the_budget_groups_are_shared_and_every_route_keeps_several_sound_next_hops() {
    for release in Release::BOTH {
        let star = Star::new(6);
        let chip = Fpmsyncd::start(&star.leaf, release);
        chip.with_chip(|chip| chip.limits.groups = 24);
        let uplinks = star.start(&format!("{}\nbudget: {{groups: 24}}", release.setting()));
        // A prefix for each set of three or more uplinks.
        let sets = Vec::from_iter((0..64u32).filter(|set| set.count_ones() >= 3).zip(many(0..64)));
        for (bit, peer) in uplinks.iter().enumerate() {
            let own = sets.iter().filter(|(set, _)| set >> bit & 1 == 1);
            own.for_each(|(set, prefix)| announce_from(peer, 65200 + set, &[prefix]));
        }
        expect_eq(
            || star.accepted(),
            sets.iter().map(|it| it.0.count_ones() as usize).sum::<usize>(),
        );
        star.expect_quiet();
        eventually(|| {
            let (kernel, routes) = (star.leaf.routes(), chip.routes());
            for (_, prefix) in &sets {
                let (all, hops) =
                    (kernel[prefix].ports(), routes.get(prefix).context("a route is lost")?);
                ensure!(
                    hops.len() >= 2 && hops.iter().all(|it| all.contains(&&*it.0)),
                    "{prefix} has {hops:?} of {all:?}"
                );
            }
            chip.check_health()
        });
        assert_has(faults(&star.leaf), "raise `budget`");
    }
}

#[test]
fn status_and_explain_show_the_chip() {
    let (star, _chip, _uplinks) = switch(Release::WithGroups, "");
    expect_eq(|| (status(&star).routes, status(&star).pending_routes), (2, 0));
    assert_has(star.leaf.ctl("status"), "127.0.0.1:2620");
    assert_has(star.leaf.ctl("explain 10.64.0.1"), "Chip");
}
