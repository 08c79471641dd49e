//! A lost connection, or a restart of either side, leaves no stale route.

use fabric_core::fpm::message::{BGP, Message, Target};
use fabricbgpd::dataplane::sonic::Database;

use super::*;

/// Returns the uplinks of a daemon that has just started, of which the first two bring only [`V4`].
fn return_with_less(star: &Star) -> Vec<Peer> {
    let uplinks = Vec::from_iter(
        (1..=3).map(|it| Peer::dial(&star.far, &format!("fe80::1%up{it}"), &open(65100 + it))),
    );
    uplinks[..2].iter().for_each(|peer| announce_from(peer, 65200, &[V4]));
    uplinks.iter().for_each(Peer::end_of_rib);
    uplinks
}

#[test]
fn what_fpmsyncd_never_read_is_made_good_on_the_next_connection() {
    for (release, end) in Release::BOTH
        .into_iter()
        .flat_map(|it| [Fpmsyncd::hang_up, Fpmsyncd::restart].map(|end| (it, end)))
    {
        let (star, chip, uplinks) = switch(release, "");
        load(&star, &uplinks[1..], 65300, &many(0..2000));
        chip.expect_like_kernel();

        chip.stall(true);
        uplinks[1..].iter().for_each(|peer| peer.withdraw(&many(0..2000)));
        uplinks[0].withdraw(&[V6]);
        expect_eq(|| star.accepted(), 5);
        star.leaf.expect_route(V6, &["up2", "up3"]);
        end(&chip);
        chip.stall(false);
        chip.expect_like_kernel();
    }
}

#[test]
fn a_killed_daemon_leaves_the_chip_forwarding_and_its_successor_sweeps_it() {
    for (release, restarts_too) in
        Release::BOTH.into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let (star, chip, uplinks) = switch(release, "graceful_restart: {selection_deferral: 2s}");
        load(&star, &uplinks[1..], 65300, &many(0..2000));
        chip.expect_like_kernel();
        star.leaf.kill();
        drop(uplinks);
        if restarts_too {
            chip.restart();
        }
        assert_eq!(chip.routes().len(), 2002);

        star.leaf.start();
        let _uplinks = return_with_less(&star);
        eventually(|| {
            assert!(chip.ports_to(V4).is_some_and(|ports| ports.len() >= 2));
            ensure!(chip.routes().len() == 1, "the chip has stale routes");
            Ok(())
        });
        chip.expect_route(V4, &["up1", "up2"]);
        chip.expect_like_kernel();
    }
}

#[test]
fn only_a_stop_takes_the_routes_off_the_chip() {
    let (star, chip, _uplinks) = switch(Release::WithGroups, "");
    star.leaf.write("fabricbgpd.yaml", &star.config(""));
    assert_has(star.leaf.ctl_fails("reload"), "stop the daemon");
    chip.expect_like_kernel();
    star.leaf.stop();
    expect_eq(|| chip.routes().len(), 0);
    must(chip.check_health());
}

#[test]
fn the_routes_that_frr_left_in_appl_db_are_swept() {
    let star = Star::new(3);
    let (redis, chip) =
        (Redis::start(&star.leaf), Fpmsyncd::start(&star.leaf, Release::WithGroups));
    for (prefix, key) in [("10.1.0.1/32", "10.1.0.1"), (V4, V4)] {
        redis.set(
            Database::Application,
            &format!("ROUTE_TABLE:{key}"),
            &[("protocol", "bgp"), ("blackhole", "true")],
        );
        chip.with_chip(|chip| {
            chip.receive(Message::Route {
                key: parse::<ipnet::IpNet>(prefix).into(),
                protocol: BGP,
                target: Target::Discard,
            })
        });
    }
    let _uplinks = star.start_with_routes(&format!(
        "fpm: {{database: {}}}\ngraceful_restart: {{selection_deferral: 2s}}",
        Redis::SOCKET
    ));
    chip.expect_like_kernel();
}

#[test]
fn in_a_warm_restart_fpmsyncd_is_told_of_the_end_only_when_every_neighbor_has_spoken() {
    for release in Release::BOTH {
        let star = Star::new(3);
        let (redis, chip) = (Redis::start(&star.leaf), Fpmsyncd::start(&star.leaf, release));
        chip.use_database(&redis);
        let groups = release == Release::WithGroups;
        let uplinks = star
            .start_with_routes(&format!("fpm: {{groups: {groups}, database: {}}}\nstatic_routes: [{{prefix: 10.9.0.0/16, discard: true}}]", Redis::SOCKET));
        load(&star, &uplinks, 65300, &[parse("10.8.0.0/16")]);
        chip.expect_like_kernel();
        redis.enable_warm_restart();
        star.leaf.exit_for_restart();
        drop(uplinks);
        chip.restart();

        // A route changes its kind, and another stays a discard route.
        let routes = "static_routes: [{prefix: 10.8.0.0/16, discard: true}, ";
        star.leaf.start_with(&star.leaf.config().replace("static_routes: [", routes));
        expect_eq(|| chip.is_reconciling(), true);
        let _uplinks = return_with_less(&star);
        expect_eq(|| star.accepted(), 2);
        assert!(chip.is_reconciling());
        assert_eq!(chip.ports_to(V6).unwrap(), ALL);

        let downlink = star.downlink();
        downlink.expect_only(&[V4]);
        expect_eq(|| chip.ports_to(V6), None);
        chip.expect_like_kernel();
    }
}

#[test]
fn an_old_fpmsyncd_that_waits_for_the_chip_is_sent_no_discard_route() {
    let star = Star::new(3);
    let (redis, chip) =
        (Redis::start(&star.leaf), Fpmsyncd::start(&star.leaf, Release::WithoutGroups));
    let suppress = |state| {
        redis.set(Database::Config, "DEVICE_METADATA|localhost", &[("suppress-fib-pending", state)])
    };
    suppress("enabled");
    let _uplinks = star.start_with_routes(&format!(
        "fpm: {{groups: false, database: {}}}\nstatic_routes: [{{prefix: 10.9.0.0/16, discard: true}}]",
        Redis::SOCKET
    ));
    assert_eq!(chip.ports_to("10.9.0.0/16"), None);
    assert_has(faults(&star.leaf), "discard routes are kept off the chip");

    let config = star.leaf.config();
    star.leaf.reload(&config.replace("{prefix: 10.9.0.0/16, discard: true}", ""));
    expect_eq(|| faults(&star.leaf).contains("discard routes"), false);
    star.leaf.reload(&config);
    expect_eq(|| faults(&star.leaf).contains("discard routes"), true);

    suppress("disabled");
    chip.restart();
    chip.expect_like_kernel();
}

#[test]
fn fpm_is_not_added_while_a_rollback_could_take_it_away() {
    let star = Star::new(3);
    let chip = Fpmsyncd::start(&star.leaf, Release::WithGroups);
    let _uplinks = star.start_with_routes("");
    star.leaf.ctl("reload --confirm-within 10m");
    star.leaf.write("fabricbgpd.yaml", &star.config("fpm: true"));
    assert_has(star.leaf.ctl_fails("reload"), "or its rollback");

    star.leaf.ctl("confirm");
    star.leaf.ctl("reload");
    chip.expect_like_kernel();
}
