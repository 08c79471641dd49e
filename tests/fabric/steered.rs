//! Fabrics whose intent steers their traffic, with real flows.

use support::*;

/// How many flows from one address to another arrive on each port of the last leaf.
fn flows_by_port(from: &Node, source: &str, to: &Node, destination: &str) -> Vec<(String, usize)> {
    let flows = Flows { source_ports: 300, ..Flows::new(parse(source), parse(destination)) };
    let traffic = must(Traffic::start(from, to, flows));
    must(traffic.wait_until_clean(PATIENCE));
    must(traffic.stop()).flows_by_port.into_iter().collect()
}

#[test]
fn pinned_flows_cross_the_planned_spine_survive_its_loss_and_return() {
    let net =
        Net::running("{name: t, spines: 4, leaves: 2, hosts: 2, pinned_paths: source-destination}");
    let [one, two] = net.nodes(["leaf1", "leaf2"]);
    for (leaf, rack) in [(&one, 0), (&two, 1)] {
        (2..=3).for_each(|host| leaf.add_address("rack", format!("10.64.{rack}.{host}/24")));
    }
    let ports = |source, destination| -> Vec<String> {
        flows_by_port(&one, source, &two, destination).into_iter().map(|(port, _)| port).collect()
    };
    expect_eq(|| ports("10.64.0.2", "10.64.1.2"), ["up1"]);
    expect_eq(|| ports("10.64.0.2", "10.64.1.3"), ["up2"]);
    expect_eq(|| ports("10.64.0.3", "10.64.1.2"), ["up3"]);

    two.cut("up3");
    expect_eq(|| ports("10.64.0.3", "10.64.1.2"), ["up1", "up2", "up4"]);
    two.restore("up3");
    expect_eq(|| ports("10.64.0.3", "10.64.1.2"), ["up3"]);
}

#[test]
fn a_spine_that_lost_one_of_two_cables_to_a_far_leaf_gets_a_third_of_its_flows() {
    let net = Net::running(
        "{name: t, spines: 2, leaves: {count: 2, links: 2}, speed: 100G, weighted_ecmp: true}",
    );
    let [one, two] = net.nodes(["leaf1", "leaf2"]);
    two.cut("up1");
    eventually(|| {
        let weights =
            one.shell("ip nexthop show id $(ip route show 10.64.1.0/24 | cut -d ' ' -f 3)");
        let members = weights.split(' ').nth(3).context("no group")?.split('/');
        let mut weights: Vec<u32> =
            members.map(|it| it.split_once(',').map_or(1, |it| parse(it.1))).collect();
        weights.sort_unstable();
        ensure!(
            matches!(weights[..], [a, b, c, d] if a == b && c == d && c == 2 * a),
            "{weights:?}"
        );
        Ok(())
    });
    let flows = flows_by_port(&one, "10.64.0.1", &two, "10.64.1.1");
    // Of 300 flows, 100 are expected, and 150 without weights. This is four deviations each way.
    assert!(matches!(&flows[0], (port, 67..=133) if port == "up2"), "{flows:?}");
}
