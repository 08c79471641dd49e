//! The table, metric, protocol and preferred source of our routes.

use super::*;

/// Our routes in any table, as `ip` prints them, less their nexthop ids.
fn our_routes(node: &Node, protocol: u8) -> Vec<String> {
    let script = format!("for v in 4 6; do ip -$v route show table all protocol {protocol}; done");
    let tidy = |line: &str| {
        let mut words: Vec<_> =
            line.split_whitespace().take_while(|&word| word != "pref").collect();
        words.drain(1..3);
        words.join(" ")
    };
    node.shell(&script).lines().map(tidy).collect()
}

#[test]
fn table_metric_protocol_and_source_are_as_configured() {
    let star = Star::new(1);
    star.leaf.ip("address add 10.0.0.1/32 dev lo\naddress add fd00::1/128 dev lo");
    let kernel =
        "kernel: {table: 1000, metric: 77, protocol: 200, preferred_source: [10.0.0.1, 'fd00::1']}";
    let uplinks = star.start(kernel);
    uplinks[0].announce(&[V4, V6]);
    expect_eq(
        || our_routes(&star.leaf, 200),
        [
            "10.64.0.0/24 table 1000 src 10.0.0.1 metric 77",
            "fd00:64::/64 table 1000 src fd00::1 metric 77",
        ],
    );
    assert_eq!(star.leaf.shell("ip nexthop show protocol 200"), star.leaf.shell("ip nexthop"));

    star.leaf.stop();
    assert!(our_routes(&star.leaf, 200).is_empty() && star.leaf.nexthops().is_empty());
}

#[test]
fn routes_carry_the_preferred_source_whenever_it_is_usable() {
    let star = Star::new(2);
    let _uplinks = star.start_with_routes("kernel: {preferred_source: [10.0.0.1, 'fd00::1']}");
    let sources = || [V4, V6].map(|prefix| star.leaf.route(prefix).map(|route| route.source));
    assert_eq!(sources(), [Some(None); 2]);

    let addresses =
        |verb| format!("address {verb} 10.0.0.1/32 dev lo\naddress {verb} fd00::1/128 dev lo\n");
    let carried = ["10.0.0.1", "fd00::1"].map(|source| Some(Some(parse(source))));
    for _ in 0..2 {
        star.leaf.ip(&addresses("add"));
        expect_eq(sources, carried);
        // Gone and back before the daemon can look.
        must(star.leaf.signal(Signal::SIGSTOP));
        star.leaf.ip(&(addresses("delete") + &addresses("add")));
        must(star.leaf.signal(Signal::SIGCONT));
        expect_eq(sources, carried);
        star.leaf.ip(&addresses("delete"));
        expect_eq(sources, [Some(None); 2]);
        star.expect_all_uplinks();
    }
    assert_eq!(star.leaf.flaps(), 0);
}

#[test]
fn a_new_metric_or_table_is_added_before_the_old_is_deleted() {
    let star = Star::new(2);
    let _uplinks = star.start_with_routes("");
    let mut watch = Watch::start(&star.leaf);
    let mut old = Place { table: 254, metric: 20, protocol: 186 };
    for (table, metric) in [(254, 50), (254, 10), (100, 10), (254, 20)] {
        let new = Place { table, metric, ..old };
        star.leaf.reload(&star.config(&format!("kernel: {{table: {table}, metric: {metric}}}")));
        star.expect_quiet();
        expect_eq(|| our_routes(&star.leaf, 186).len(), 2);
        let changes = watch.changes();
        for prefix in [V4, V6].map(parse) {
            let position = |wanted| changes.iter().position(|&change| change == wanted);
            let (added, deleted) = (Change::Route(prefix, new), Change::RouteGone(prefix, old));
            assert!(
                position(added).is_some() && position(added) < position(deleted),
                "{changes:?}"
            );
        }
        old = new;
    }
    assert_eq!(star.leaf.flaps(), 0);
}

#[test]
fn a_refused_move_is_shown_and_retried() {
    let star = Star::new(1);
    let _uplinks = star.start_with_routes("");
    star.leaf.ip("route add blackhole 10.64.0.0/24 metric 50 protocol static");
    star.leaf.reload(&star.config("kernel: {metric: 50}"));
    star.leaf.expect_log("File exists");
    expect_eq(|| our_routes(&star.leaf, 186), ["10.64.0.0/24 metric 20", "fd00:64::/64 metric 50"]);

    star.leaf.ip("route delete 10.64.0.0/24 metric 50");
    expect_eq(|| our_routes(&star.leaf, 186), ["10.64.0.0/24 metric 50", "fd00:64::/64 metric 50"]);
    expect_eq(|| star.leaf.status().warnings, Vec::<String>::new());
}
