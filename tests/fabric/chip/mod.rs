//! The daemon and a switch's chip, which a stand-in for fpmsyncd plays.

mod acknowledgements;
mod restart;
mod routes;
mod sonic;
mod vrfs;

use fabric_core::api;
use support::*;

use crate::star::*;

const ALL: [&str; 3] = ["up1", "up2", "up3"];

/// A leaf with three uplinks that have brought [`V4`] and [`V6`].
fn switch(release: Release, more: &str) -> (Star, Fpmsyncd, Vec<Peer>) {
    let star = Star::new(3);
    let chip = Fpmsyncd::start(&star.leaf, release);
    let uplinks = star.start_with_routes(&format!("{}\n{more}", release.setting()));
    chip.expect_like_kernel();
    (star, chip, uplinks)
}

fn status(star: &Star) -> api::Chip {
    star.leaf.status().chip.expect("there is a chip")
}

fn faults(node: &Node) -> String {
    node.status().warnings.join("\n")
}
