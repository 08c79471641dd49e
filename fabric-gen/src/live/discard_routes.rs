//! Whether a node has the discard routes that its set-up makes, and no older ones.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{Finding, Kind};
use crate::lab::Route;
use crate::model::{Daemon, Node, Platform};

pub fn judge(node: &Node, routes: &[(IpNet, Route)]) -> Vec<Finding> {
    // The daemon makes its own, and on SONiC they are static routes of CONFIG_DB.
    if node.daemon == Daemon::Fabricbgpd || node.platform == Platform::Sonic {
        return Vec::new();
    }
    let wanted: BTreeSet<IpNet> = node.discarded().collect();
    let found: BTreeSet<IpNet> = routes
        .iter()
        .filter(|(_, route)| route.kind == "blackhole" && route.metric == Node::DISCARD_METRIC)
        .map(|&(prefix, _)| prefix)
        .collect();
    let faults = [
        (&wanted - &found, "run setup.sh, since there is none for"),
        (&found - &wanted, "run setup.sh, since an old one is left for"),
    ];
    let finding = |(prefixes, fault): (BTreeSet<IpNet>, &str)| {
        Finding::new(Kind::DiscardRoute, &node.name, None, fault).about(Vec::from_iter(prefixes))
    };
    faults.into_iter().filter(|(prefixes, _)| !prefixes.is_empty()).map(finding).collect()
}
