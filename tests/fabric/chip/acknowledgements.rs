//! A route is advertised only once the chip has it.

use super::*;

#[test]
fn a_route_that_the_chip_is_silent_about_is_a_fault_and_waits() {
    let star = Star::new(3);
    let chip = Fpmsyncd::start(&star.leaf, Release::WithGroups);
    chip.with_chip(|chip| chip.max_routes = 2);
    let uplinks = star.start_with_routes("fpm: {groups: true, acknowledgements: {timeout: 1s}}");
    let downlink = star.downlink();
    downlink.expect_only(&[V4, V6]);

    announce_from(&uplinks[0], 65200, &["10.65.0.0/24"]);
    star.leaf.expect_route("10.65.0.0/24", &["up1"]);
    expect_eq(|| status(&star).missing_routes, 1);
    assert_has(faults(&star.leaf), "chip");
    assert_has(star.leaf.ctl("explain 10.65.0.1"), "the chip has not taken it");
    assert!(!downlink.ever_heard("10.65.0.0/24"));

    chip.with_chip(|chip| chip.max_routes = 3);
    downlink.expect_only(&[V4, V6, "10.65.0.0/24"]);
    expect_eq(|| faults(&star.leaf), "");
}

#[test]
fn nothing_is_advertised_before_fpmsyncd_is_there_unless_acknowledgements_are_off() {
    let star = Star::new(1);
    let uplinks = star.start("fpm: {acknowledgements: {timeout: 1s}}");
    let downlink = star.downlink();
    announce_from(&uplinks[0], 65200, &[V4]);
    star.leaf.expect_route(V4, &["up1"]);
    eventually(|| faults(&star.leaf).find("127.0.0.1:2620").context("no fault"));
    assert!(!downlink.ever_heard(V4));

    star.leaf.reload(&star.config("fpm: {acknowledgements: false}"));
    downlink.expect_only(&[V4]);
    Fpmsyncd::start(&star.leaf, Release::WithGroups).expect_like_kernel();
}

#[test]
fn a_lost_connection_withdraws_nothing() {
    let (star, chip, _uplinks) = switch(Release::WithGroups, "");
    let downlink = star.downlink();
    downlink.expect_only(&[V4, V6]);
    chip.restart();
    expect_eq(|| status(&star).fpm.unwrap().connections, 2);
    star.expect_quiet();
    chip.expect_like_kernel();
    assert!(downlink.updates().iter().all(|update| update.withdrawn.is_empty()));
}

#[test]
fn on_switchdev_a_route_that_no_driver_flags_is_not_advertised() {
    let star = Star::new(1);
    let uplinks = star.start("switchdev: {acknowledgements: {timeout: 1s}}");
    let downlink = star.downlink();
    announce_from(&uplinks[0], 65200, &[V4, V6]);
    expect_eq(|| status(&star).missing_routes, 2);
    assert!(!downlink.ever_heard(V4) && !downlink.ever_heard(V6));

    star.leaf.reload(&star.config("switchdev: {acknowledgements: false}"));
    downlink.expect_only(&[V4, V6]);
}
