//! Dragonfly+: what TCP gets out of five groups with slow global links, under each way to route.

use std::net::{TcpListener, TcpStream};

use support::site::Site;
use support::{Node, must};

use crate::elephants::{limit_to, race};

const GROUPS: usize = 5;
const MEGABITS: u32 = 20;
/// From each leaf. Each spine then has eight for each of its global links.
const FLOWS: usize = 32;
const ROUNDS: usize = 3;

pub const ROUTINGS: [&str; 3] = ["minimal", "spread", "adaptive"];

/// For each round, the milliseconds that all flows together take for a gigabyte: under each routing
/// when each group sends to the next, and then under each when it sends to all.
pub fn flows() -> Vec<Vec<f64>> {
    let intent = |routing| {
        format!(
            "name: t\nfamilies: ipv4\ndragonfly: {{groups: {GROUPS}, routing: {routing}}}\nleaves: 2\nspines: {{count: 2, speed: {MEGABITS}M}}\n"
        )
    };
    let site = Site::up(&intent(ROUTINGS[0]));
    let names = |tier| -> [String; 2 * GROUPS] {
        std::array::from_fn(|it| format!("p{}-{tier}{}", it / 2 + 1, it % 2 + 1))
    };
    let (_leaves, leaves) = site.machines(names("leaf").each_ref().map(String::as_str));
    let (_spines, spines) = site.machines(names("spine").each_ref().map(String::as_str));
    for spine in &spines {
        (1..GROUPS).for_each(|port| limit_to(spine, &format!("up{port}"), MEGABITS));
    }
    let mut rounds = vec![vec![0.0; 2 * ROUTINGS.len()]; ROUNDS];
    for (column, routing) in ROUTINGS.into_iter().enumerate() {
        site.apply(&intent(routing));
        for round in &mut rounds {
            // In this order, adaptive routing meets uniform traffic right after it has spread.
            for (pattern, far_groups) in [1, GROUPS - 1].into_iter().enumerate() {
                let paces = race(&connect(&leaves, far_groups), || 0).0;
                round[pattern * ROUTINGS.len() + column] =
                    1000.0 / paces.iter().map(|it| it.recip()).sum::<f64>();
            }
        }
    }
    rounds
}

/// Each leaf's flows go to the leaves of so many of the following groups, in turn.
fn connect(leaves: &[Node], far_groups: usize) -> Vec<(TcpStream, TcpStream)> {
    let listen = |leaf: &Node| {
        let address = leaf.status().router_id.0;
        must(leaf.enter(|| Ok(TcpListener::bind((address, 0))?)))
    };
    let listeners = Vec::from_iter(leaves.iter().map(listen));
    let connect = |index: usize| {
        let (from, flow) = (index / FLOWS, index % FLOWS);
        let listener = &listeners[(from + 2 * (1 + flow % far_groups)) % leaves.len()];
        let sender = must(leaves[from].enter(|| Ok(TcpStream::connect(listener.local_addr()?)?)));
        // A close then resets, so that nothing is left to send into the next run.
        must(socket2::SockRef::from(&sender).set_linger(Some(std::time::Duration::ZERO)));
        (sender, must(listener.accept()).0)
    };
    (0..leaves.len() * FLOWS).map(connect).collect()
}
