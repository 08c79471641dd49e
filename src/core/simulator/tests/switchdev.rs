//! On switchdev, the kernel's flags say what may be advertised.

use super::*;
use crate::settings::{self, Driver};
use crate::speaker::event::Offload;

#[test]
fn a_spine_advertises_a_rack_just_while_its_driver_has_taken_the_route() {
    let (far_leaf, spine) = (1, 2);
    let design = Design::two_tiers(1, 2, 1).announcing(0);
    let (rack, mut topology) = (design.nodes[0].networks[0], design.topology());
    topology.configs[spine].chip = Some(settings::Chip {
        driver: Driver::Switchdev,
        budget: settings::Chip::BUDGET,
        width: settings::Chip::WIDTH,
        timeout: Some(settings::Chip::TIMEOUT),
    });
    let mut network = Network::new(topology, Delays::default(), 0);
    network.start_all();
    network.run_for(QUIET);

    for (flag, is_advertised) in [
        (Offload::NotYet, false),
        (Offload::Done, true),
        (Offload::Failed, false),
        (Offload::Done, true),
    ] {
        network.change(Change::Flag(spine, rack, flag)).unwrap();
        network.run_for(QUIET);
        assert_eq!(
            oracle::routes(&network, far_leaf).contains_key(&rack),
            is_advertised,
            "{flag:?}"
        );
    }
}
