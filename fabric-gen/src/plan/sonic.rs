//! What an intent cannot ask of a switch that runs SONiC.

use crate::model::{Daemon, Fabric, NodeId, Platform, Scheme};

/// Returns the cause, to follow "NODE runs SONiC, ".
pub(super) fn obstacle(fabric: &Fabric, id: NodeId) -> Option<String> {
    let (node, steering) = (&fabric.nodes[id], fabric.steering);
    if node.platform != Platform::Sonic {
        return None;
    }
    let is_front_panel =
        |name: &str| name.strip_prefix("Ethernet").is_some_and(|it| it.parse::<u16>().is_ok());
    let mut ports = node.ports.iter().map(|port| &port.name).chain(&node.rack_ports);
    if let Some(port) = ports.find(|name| !is_front_panel(name)) {
        return Some(format!(
            "which has no port {port}: name the ports, as in `up: Ethernet96-124/4`"
        ));
    }
    let is_frr = node.daemon == Daemon::Frr;
    let has_keys = !fabric.key_files(id).is_empty();
    let obstacles = [
        (node.daemon == Daemon::Bird, "where BIRD cannot feed the chip"),
        (
            node.ports.iter().any(|port| port.has_fixed_link_local()),
            "and BIRD next to it needs `addressing: numbered`, which a dual-homed host cannot have",
        ),
        (is_frr && has_keys, "whose FRR cannot be given `md5_key_file`"),
        (is_frr && steering.weighted_ecmp, "whose FRR cannot be given `weighted_ecmp`"),
        (steering.resilient_hashing, "where `resilient_hashing` does not reach the chip"),
        (steering.adaptive_weights, "where `adaptive_weights` cannot see the chip's packets"),
        (
            steering.pinned_paths == Some(Scheme::SourceDestination),
            "where a pin by source does not reach the chip: use `pinned_paths: destination`",
        ),
    ];
    obstacles.into_iter().find_map(|(applies, cause)| applies.then(|| cause.to_owned()))
}
