//! Notices of dead links, past spines that run FRR.

use support::site::Site;
use support::*;

const LEAVES_OURS: &str = "name: t\nspines: {count: 2, daemon: frr}\nleaves: 4\n";

#[test]
fn a_leaf_routes_round_a_far_link_while_the_spine_says_nothing() {
    let keyed = "leaves: {count: 4, md5_key_file: /run/relay.key}\nrelays: [leaf3, leaf4]";
    let net = Net::planned(&LEAVES_OURS.replace("leaves: 4", keyed));
    let [near, far, spine, relay, other_relay] =
        net.nodes(["leaf1", "leaf2", "spine1", "leaf3", "leaf4"]);
    [&near, &far, &relay, &other_relay].iter().for_each(|leaf| leaf.write("relay.key", "secret"));
    net.start();
    net.expect_full_ecmp();
    let status = |leaf: &Node| leaf.status().relay.expect("it has relays");
    [&near, &far].iter().for_each(|leaf| expect_eq(|| status(leaf).sessions, 2));
    assert_has(near.shell("ss --tcp --info --no-header dst 10.0.0.0/8"), "md5keys");
    relay.stop();
    expect_eq(|| status(&near).sessions, 1);

    // The spine's daemon is held, so that only the relay can tell.
    must(spine.signal(Signal::SIGSTOP));
    far.cut("up1");
    expect_eq(|| status(&near).notices_followed, 1);
    near.expect_log("routing round that ahead of BGP");
    must(spine.signal(Signal::SIGCONT));
    for rack in ["10.64.1.0/24", "fd00:64:0:1::/64"] {
        near.expect_route(rack, &["up2"]);
    }
    assert_has(near.ctl("status"), "notices: 1 heard, 1 ahead of BGP");
    assert_has(near.ctl("events --topic relay"), "relay");

    // If FRR learns of the cut only after the link is back, it ends the new session too.
    expect_eq(
        || spine.shell("vtysh -c 'show bgp neighbors down2'").contains("BGP state = Established"),
        false,
    );
    far.restore("up1");
    near.expect_route("10.64.1.0/24", &["up1", "up2"]);
    expect_eq(|| status(&near).lost_links.len(), 0);
    other_relay.stop();
    far.cut("up2");
    near.expect_route("10.64.1.0/24", &["up1"]);
    let (heard, losses_of_up1) = (status(&near).notices_heard, far.neighbor("up1").counters.flaps);
    assert!(heard <= losses_of_up1, "{heard} notices for {losses_of_up1} losses");
}

#[test]
fn apply_brings_relays_in_and_status_names_a_lost_one() {
    let site = Site::up(LEAVES_OURS);
    let (_net, [one, two]) = site.machines(["leaf1", "leaf2"]);
    let traffic = one.send_traffic("10.64.0.1", &two, "10.64.1.1");
    site.apply(&format!("{LEAVES_OURS}relays: [leaf3, leaf4]"));
    site.expect_verified();
    expect_no_loss([traffic]);
    site.shell("leaf1", "fabricctl shutdown leaf3");
    eventually(|| {
        let printed = site.run("status intent.yaml").err().context("all is well")?;
        printed.find("the relay leaf3 has no session with leaf1").context(printed)
    });
}
