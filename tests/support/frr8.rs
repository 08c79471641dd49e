//! The one fault of a peer that tests excuse.
//!
//! If FRR 8 hears of an unnumbered neighbor, ours or BIRD, just as its port returns, it can forget that
//! address. It then has no BGP session on that port, or no BFD session, until the port goes down again.

use crate::{Daemon, Node, expect_eq};

/// Takes the port down and up if the node is FRR 8, and has forgotten. Returns whether it had.
pub fn remind(node: &Node, port: &str, has_bfd: bool) -> bool {
    if node.daemon() != Daemon::FRR8 {
        return false;
    }
    // One that has been stopped has forgotten nothing.
    let ask =
        |question: &str| node.0.shell(&format!("vtysh -c 'show {question}'")).unwrap_or_default();
    let neighbor = ask(&format!("bgp neighbors {port} json"));
    let has_forgotten = neighbor.contains(r#""bgpNeighborAddr":"none""#)
        || has_bfd
            && neighbor.contains(r#""bgpState":"Established""#)
            && !ask("bfd peers").contains(&format!("interface {port}\n"));
    if has_forgotten {
        node.cut(port);
        expect_eq(|| ask(&format!("interface {port}")).contains("is down"), true);
        node.restore(port);
    }
    has_forgotten
}
