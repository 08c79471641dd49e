//! The speaker's main test bed.

mod bounds;
mod chaos;
mod design;
mod dragonfly;
mod draw;
mod expected;
mod hunting;
mod kernel_work;
mod no_loss;
mod oracle;
mod packets;
mod quarantine;
mod reflection;
mod relay;
mod story;
mod switchdev;
mod tenants;

use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use self::design::Design;
use super::forwarding::{Fate, Forwarding};
use super::*;
use crate::speaker::event::Exit;
use crate::types::Role;

/// Longer than the hold time and the restart time of any case together. They run one after the
/// other when a neighbor's last words are lost, and its connection is found closed only later.
const QUIET: Duration = Duration::from_secs(30);
const SETTLE_TIME: Duration = Duration::from_millis(100);

fn prefix(text: &str) -> IpNet {
    text.parse().unwrap()
}

/// A running network beside the design that it should match.
struct Bench {
    design: Design,
    network: Network,
}

impl Bench {
    /// Every switch is off.
    fn new(design: Design, delays: Delays, seed: u64) -> Bench {
        Bench { network: Network::new(design.topology(), delays, seed), design }
    }

    fn running(design: Design, seed: u64) -> Bench {
        let mut bench = Bench::new(design, Delays::default(), seed);
        bench.network.start_all();
        bench.settle();
        bench
    }

    fn change(&mut self, change: Change) -> &mut Bench {
        let nodes = &mut self.design.nodes;
        match change {
            Change::Drain { switch, neighbor: None, drained } => nodes[switch].drained = drained,
            Change::Drain { switch, neighbor: Some(ref name), drained } => {
                let side = nodes[switch].sides.iter_mut().find(|side| side.name() == *name);
                side.unwrap().drained = drained;
            }
            Change::Start(switch) => nodes[switch].running = true,
            Change::PowerOff(switch) | Change::Exit(switch, _) | Change::Kill(switch) => {
                nodes[switch].running = false;
            }
            _ => {}
        }
        self.network.change(change).unwrap();
        self
    }

    fn reload(&mut self, switch: SwitchId, edit: impl FnOnce(&mut design::Node)) -> &mut Bench {
        edit(&mut self.design.nodes[switch]);
        self.change(Change::Reload(switch, Arc::new(self.design.config(switch))))
    }

    fn cut(&mut self, a: SwitchId, b: SwitchId) -> &mut Bench {
        self.change(Change::Cut(self.design.cable(a, b)))
    }

    /// Waits for silence, and holds every kernel against the oracle.
    fn settle(&mut self) -> Activity {
        self.settle_watching(|_| {})
    }

    fn settle_watching(&mut self, mut watch: impl FnMut(&Network)) -> Activity {
        let activity = self.network.settle_watching(QUIET, |network, _| watch(network)).unwrap();
        oracle::check(&self.design, &self.network);
        activity
    }

    /// Each running daemon's neighbors.
    fn neighbors(&self) -> impl Iterator<Item = (SwitchId, crate::api::Neighbor)> {
        let network = &self.network;
        let of =
            move |switch| network.speaker(switch).map(|it| it.report(network.now()).neighbors());
        (0..network.switch_count())
            .flat_map(move |switch| of(switch).into_iter().flatten().map(move |it| (switch, it)))
    }

    fn fate(&self, from: SwitchId, to: IpNet) -> Fate {
        Forwarding::towards(&self.network, to).fate(from)
    }
}
