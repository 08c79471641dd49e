//! Changing a running daemon: reloads, their confirmation, and drains that outlast them.

use fabric_core::api::{Drain, Reload};
use fabric_core::wire::{Community, ErrorCode, Message};
use fabricbgpd::config::digest;
use ipnet::IpNet;
use support::{
    Daemon, Hub, Node, Peer, Signal, assert_has, expect_eq, expect_no_loss, must, parse,
};

fn save(node: &Node, config: &str) {
    must(node.configure(Daemon::OURS, config));
}

#[test]
fn an_equal_file_changes_nothing() {
    let (hub, [a, b]) = Hub::running(
        "networks: [10.0.0.1/32, 10.64.0.0/24]\naggregates: [{prefix: 10.1.0.0/16}]",
        ["role: uplink", "role: downlink"],
    );
    b.announce(&["10.1.1.0/24"]);
    a.expect_route("10.1.0.0/16");
    hub.node.expect_converged();
    let (capture, operations) = (hub.net.capture(), hub.node.status().kernel.operations);
    let kernel = (hub.node.routes(), hub.node.nexthops());

    let spelled_out = "neighbors:
  - {address: 10.255.2.1, role: Downlink, group: quiet, transit: true, bfd: false}
  - {address: 10.255.1.1, role: uplink, group: quiet, families: [ipv6, ipv4]}
groups: {quiet: {passive: true, timers: {keepalive: 3s, hold: 9s}}}
aggregates: [{prefix: 10.1.0.0/16, summary_only: false}]
networks: [10.64.0.0/24, 10.0.0.1/32]
kernel: {table: 254, metric: 20}
max_paths: 256
router_id: 10.0.0.1
asn: '0.65000'
name: hub
";
    assert_has(hub.node.reload(spelled_out), "No changes");
    hub.node.expect_converged();

    assert!(capture.messages().iter().all(|seen| seen.message == Message::Keepalive));
    let status = hub.node.status();
    assert_eq!((status.kernel.operations, hub.node.flaps()), (operations, 0));
    assert_eq!((hub.node.routes(), hub.node.nexthops()), kernel);
    assert_eq!(status.config_digest, digest(spelled_out));
}

#[test]
fn a_filter_flips_each_way_without_a_reset_or_a_leak() {
    // Enough prefixes that a reload takes several slices of work.
    const EACH: usize = 6000;
    let block =
        |first| Vec::from_iter((0..EACH).map(|n| format!("{first}.{}.{}.0/24", n / 256, n % 256)));
    let (one, two, both) = ("10.0.0.0/8", "11.0.0.0/8", "10.0.0.0/7");
    let only = |within| format!("[{{match: {{prefix: {within} le 24}}, action: accept}}]");
    let policies =
        |import, export| format!("policies: {{in: {}, out: {}}}", only(import), only(export));
    let neighbors = ["role: external, import: in", "role: external, export: out"];
    let (hub, [source, sink]) = Hub::running(&policies(one, two), neighbors);
    let reload =
        |import, export| hub.node.reload(&Hub::config(&policies(import, export), &neighbors));
    source.announce(&[block(10), block(11)].concat());
    expect_eq(|| hub.node.neighbor("10.255.1.1").prefixes.received, 2 * EACH);
    hub.node.expect_converged();

    // Neither file lets anything through, but the old half of one with the new half of the other
    // would.
    for (import, export) in [(two, one), (one, two)] {
        assert_has(reload(import, export), "policy in");
        hub.node.expect_converged();
        let (routes, within) = (hub.node.routes(), parse::<IpNet>(import));
        assert_eq!(routes.keys().filter(|it| it.prefix_len() == 24).count(), EACH);
        assert_eq!(
            routes.keys().filter(|it| it.prefix_len() == 24 && within.contains(*it)).count(),
            EACH
        );
    }
    assert_eq!(hub.node.neighbor("10.255.2.1").counters.updates_sent, 2, "only End-of-RIBs");

    for (import, export, passing) in [(both, one, block(10)), (two, both, block(11))] {
        reload(import, export);
        sink.expect_only(&passing);
    }
    assert_eq!(hub.node.flaps(), 0);
}

#[test]
fn only_the_sessions_whose_own_settings_change_are_reset() {
    let (hub, [kept, changed, removed]) = Hub::running("", ["role: uplink"; 3]);
    let neighbors =
        ["role: uplink, description: new, max_prefixes: 9", "role: uplink, timers: {hold: 30s}"];
    save(&hub.node, &Hub::config("networks: [10.64.0.0/24]", &neighbors));

    let plan: Reload = hub.node.json("reload --dry-run");
    let resets = plan.changes.iter().filter(|it| it.resets).map(|it| it.subject.as_str());
    assert_eq!(Vec::from_iter(resets), ["neighbor 10.255.2.1", "neighbor 10.255.3.1"]);
    assert_eq!(hub.node.status().established, 3);

    must(hub.node.signal(Signal::SIGHUP));
    assert_eq!(changed.expect_notification().code, ErrorCode::CONFIGURATION_CHANGE);
    assert_eq!(removed.expect_notification().code, ErrorCode::PEER_DECONFIGURED);
    kept.expect_route("10.64.0.0/24");
    assert_eq!(hub.dial(2).their_open.hold_time, 30);
    assert!(!kept.is_closed());
}

#[test]
fn a_bad_file_is_named_by_line_and_changes_nothing() {
    let (hub, [peer]) = Hub::running("networks: [10.64.0.0/24]", ["role: uplink"]);
    let before = hub.node.status().config_digest;
    for (fault, cause) in [("asn: 1", "appears twice"), ("max_path: 1", "did you mean `max_paths`")]
    {
        save(&hub.node, &Hub::config(&format!("networks: []\n{fault}"), &["role: uplink"]));
        let check = hub.node.fails("fabricbgpd --check --config /run/fabricbgpd.yaml");
        for complaint in [check, hub.node.ctl_fails("reload")] {
            assert_has(&complaint, "/run/fabricbgpd.yaml:6: ");
            assert_has(&complaint, cause);
        }
    }
    assert_eq!(hub.node.status().config_digest, before);
    peer.expect_only(&["10.64.0.0/24"]);
}

#[test]
fn a_local_address_that_is_taken_out_is_no_longer_used() {
    let hub = Hub::new(1);
    let (node, far) = (&hub.node, hub.far(1));
    node.add_address("e1", "10.255.9.9/32");
    far.ip("route add 10.255.9.9/32 dev up");
    far.start_with(
        "asn: 65001\nrouter_id: 10.0.0.2\nneighbors: [{address: 10.255.1.0, role: downlink, passive: true}]",
    );
    let config = |keys: &str| {
        format!(
            "asn: 65000\nrouter_id: 10.0.0.1\nneighbors: [{{address: 10.255.1.1, role: uplink{keys}}}]"
        )
    };
    node.start_with(&config(", local_address: 10.255.9.9"));
    expect_eq(|| far.status().connections_refused > 0, true);
    node.reload(&config(""));
    expect_eq(|| far.status().established, 1);
}

#[test]
fn an_unconfirmed_reload_is_undone() {
    let (hub, [peer]) = Hub::running("networks: [10.1.0.0/24]", ["role: uplink"]);
    let (node, first) = (&hub.node, hub.node.config());
    let reload_to = |network, within| {
        save(node, &first.replace("10.1.0.0/24", network));
        node.ctl(&format!("reload --confirm-within {within}"));
    };

    reload_to("10.2.0.0/24", "1h");
    peer.expect_only(&["10.2.0.0/24"]);
    assert_has(node.ctl("status"), "unless `fabricctl confirm`");
    reload_to("10.3.0.0/24", "500ms");
    peer.expect_only(&["10.1.0.0/24"]);
    assert_eq!(node.status().config_digest, digest(&first));
    assert_has(node.ctl_fails("confirm"), "no reload is waiting");

    reload_to("10.4.0.0/24", "1h");
    peer.expect_only(&["10.4.0.0/24"]);
    node.ctl("reload");
    assert!(node.status().rollback_in_seconds.is_some(), "a plain reload has confirmed it");
    node.ctl("rollback");
    peer.expect_only(&["10.1.0.0/24"]);

    reload_to("10.5.0.0/24", "1h");
    node.ctl("confirm");
    assert_eq!(node.status().rollback_in_seconds, None);
    peer.expect_only(&["10.5.0.0/24"]);
}

#[test]
fn a_drain_outlasts_a_reload_and_a_restart() {
    let (hub, [far, _]) = Hub::running("networks: [10.0.0.1/32]", ["role: downlink"; 2]);
    let one_neighbor = Hub::config("networks: [10.0.0.1/32]", &["role: downlink"]);
    let two_neighbors = hub.node.config();
    hub.node.reload(&one_neighbor);
    far.announce(&["10.64.0.0/24"]);
    hub.node.ctl("drain --wait");
    let expect_drained_throughout = |peer: &Peer| {
        peer.expect_only(&["10.0.0.1/32", "10.64.0.0/24"]);
        for update in peer.updates().iter().filter(|update| !update.announced.is_empty()) {
            assert!(update.attributes.has_community(Community::GRACEFUL_SHUTDOWN), "{update:?}");
        }
    };

    hub.node.reload(&two_neighbors);
    expect_drained_throughout(&hub.dial(2));

    hub.node.restart();
    let (far, near) = (hub.dial(1), hub.dial(2));
    far.announce(&["10.64.0.0/24"]);
    expect_drained_throughout(&near);
    assert_ne!(hub.node.status().drain, Drain::Off);

    hub.node.ctl("undrain");
    expect_eq(|| near.expect_route("10.64.0.0/24").1.communities.len(), 0);
}

#[test]
fn a_drain_is_not_done_while_a_neighbor_ignores_it() {
    let (hub, _peers) = Hub::running("", ["role: downlink"; 2]);
    for n in [1, 2] {
        hub.far(n).ip(&format!("route add default via 10.255.{n}.0"));
    }
    let traffic = hub.far(1).send_traffic("10.255.1.1", &hub.far(2), "10.255.2.1");
    hub.node.ctl("drain");
    hub.node.ctl("drain e2");
    expect_eq(|| hub.node.status().drain, Drain::Drained);
    assert_has(hub.node.ctl_fails("drain --wait --timeout 0"), "this node still carries");
    assert_has(hub.node.ctl_fails("drain e2 --wait --timeout 0"), "e2 still carries");

    expect_no_loss([traffic]);
    hub.node.ctl("drain --wait");
    hub.node.ctl("drain e2 --wait");
}

#[test]
fn a_drain_in_the_config_is_not_lifted_by_command() {
    let (hub, [drained, live]) = Hub::running("", ["role: uplink, drained: true", "role: uplink"]);
    drained.announce(&["10.64.0.0/24"]);
    hub.node.expect_route("10.64.0.0/24", &["e1"]);
    live.announce(&["10.64.0.0/24"]);
    hub.node.expect_route("10.64.0.0/24", &["e2"]);
    assert_has(hub.node.ctl_fails("undrain e1"), "config");
    assert_has(hub.node.ctl("undrain"), "but not its links to 10.255.1.1.");
    assert_has(hub.node.ctl("status"), "Drained   10.255.1.1");

    hub.node.reload(&hub.node.config().replace("drained: true", "drained: false"));
    hub.node.expect_route("10.64.0.0/24", &["e1", "e2"]);
}

#[test]
fn deferred_resets_end_each_session_only_when_it_is_reset() {
    let net = support::Net::running("name: t\nspines: 3\nleaves: 2\n");
    let leaf = net.node("leaf1");
    let without_spine3 =
        leaf.config().lines().filter(|line| !line.contains("up3")).collect::<Vec<_>>().join("\n");
    save(&leaf, &format!("{without_spine3}\ntimers: {{hold: 6s}}\nmax_paths: 8\n"));
    assert_has(leaf.ctl("reload --defer-resets"), "the change to up1, up2, up3 waits");
    assert_has(leaf.ctl("config"), "max_paths: 8");
    leaf.expect_route("10.64.1.0/24", &["up1", "up2", "up3"]);

    leaf.ctl("reset up1");
    expect_eq(|| leaf.neighbor("up1").hold_seconds, Some(6));
    assert_eq!(
        (leaf.flaps(), leaf.status().deferred_resets),
        (1, vec!["up2".into(), "up3".into()])
    );

    leaf.ctl("reload");
    leaf.expect_route("10.64.1.0/24", &["up1", "up2"]);
    assert_eq!(
        (leaf.neighbor("up2").hold_seconds, leaf.status().deferred_resets.len()),
        (Some(6), 0)
    );
}
