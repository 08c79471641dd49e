//! Fabrics made from an intent forward, whichever daemon plays which part.

use support::{Net, must};

/// Sends flows between all racks in each family, and sees them come down from every spine.
fn expect_flows_on_every_uplink(intent: &str) {
    let net = Net::running(intent);
    let leaves: Vec<_> = net.fabric().nodes.iter().filter(|node| !node.racks.is_empty()).collect();
    for (from, to) in leaves.iter().zip(leaves.iter().cycle().skip(1)) {
        assert_eq!(from.gateways().count(), 2);
        for (source, destination) in from.gateways().zip(to.gateways()) {
            let traffic =
                net.node(&from.name).send_traffic(source, &net.node(&to.name), destination);
            let report = must(traffic.stop());
            assert_eq!(report.lost, 0);
            assert_eq!(report.flows_by_port.len(), to.ports.len(), "{} {report:?}", from.name);
        }
    }
}

const MIXED: &str = "
name: mixed
spines: 3
leaves: 4
nodes:
  spine2: {daemon: frr}
  spine3: {daemon: bird}
  leaf2: {daemon: frr}
  leaf3: {daemon: bird}
";

#[test]
fn frr_and_bird_as_spine_and_as_leaf_on_unnumbered_links() {
    expect_flows_on_every_uplink(MIXED);
}

#[test]
fn frr_and_bird_as_spine_and_as_leaf_on_numbered_links() {
    expect_flows_on_every_uplink(&format!("{MIXED}addressing: numbered"));
}
