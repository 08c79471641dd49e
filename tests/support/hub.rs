//! One daemon, with a numbered link to each of some neighbors that the test plays by hand.

use std::collections::BTreeSet;
use std::fmt::Display;

use fabric_core::wire::{AsPath, Attributes, Message, Notification};

use crate::{Context, Net, Node, Peer, eventually, expect_eq, open, parse};

/// The daemon is AS 65000 with router id 10.0.0.1. Its port `eN` has 10.255.N.0/31, and leads to
/// the node `nN`, which has 10.255.N.1 and speaks as AS 65000 + N.
pub struct Hub {
    pub node: Node,
    pub net: Net,
}

impl Hub {
    /// Cables it, but starts nothing.
    #[track_caller]
    pub fn new(links: u32) -> Hub {
        let net = Net::cabled(&Vec::from_iter((1..=links).map(|n| format!("hub:e{n} n{n}:up"))));
        let hub = Hub { node: net.node("hub"), net };
        for n in 1..=links {
            hub.node.add_address(&format!("e{n}"), format!("10.255.{n}.0/31"));
            hub.far(n).add_address("up", format!("10.255.{n}.1/31"));
        }
        hub
    }

    /// Starts the daemon with [`Hub::config`], and brings up every session.
    #[track_caller]
    pub fn running<const N: usize>(settings: &str, neighbors: [&str; N]) -> (Hub, [Peer; N]) {
        let hub = Hub::new(N as u32);
        hub.node.start_with(&Hub::config(settings, &neighbors));
        let peers = std::array::from_fn(|index| hub.dial(index as u32 + 1));
        (hub, peers)
    }

    /// `settings` is top-level YAML. Each neighbor is given by its keys: `role: uplink`.
    pub fn config(settings: &str, neighbors: &[&str]) -> String {
        let entry = |(n, keys)| format!("{{address: 10.255.{n}.1, passive: true, {keys}}}");
        let neighbors = Vec::from_iter((1..).zip(neighbors).map(entry)).join(",\n  ");
        format!(
            "name: hub\nasn: 65000\nrouter_id: 10.0.0.1\nneighbors: [{neighbors}]\n{settings}\n"
        )
    }

    #[track_caller]
    pub fn far(&self, n: u32) -> Node {
        self.net.node(&format!("n{n}"))
    }

    /// Brings up session N, with an empty table.
    #[track_caller]
    pub fn dial(&self, n: u32) -> Peer {
        let peer = Peer::dial(&self.far(n), &format!("10.255.{n}.0"), &open(65000 + n));
        peer.end_of_rib();
        peer
    }
}

/// Attributes with only this AS path.
pub fn path(asns: &[u32]) -> Attributes {
    let as_path = AsPath::from_sequence(asns.iter().copied().map(fabric_core::types::Asn));
    Attributes { as_path, ..Attributes::default() }
}

impl Peer {
    /// Waits until exactly these prefixes stand announced to it.
    #[track_caller]
    pub fn expect_only(&self, prefixes: &[impl Display]) {
        let wanted = BTreeSet::from_iter(prefixes.iter().map(|it| parse(&it.to_string())));
        expect_eq(|| BTreeSet::from_iter(self.routes().into_keys()), wanted);
    }

    /// Whether the prefix was announced to it at any time, however briefly.
    pub fn ever_heard(&self, prefix: &str) -> bool {
        let mut announced = self.updates().into_iter().flat_map(|update| update.announced);
        announced.any(|(_, prefixes)| prefixes.contains(&parse(prefix)))
    }

    /// Waits for a NOTIFICATION, and takes it out of any hard reset.
    #[track_caller]
    pub fn expect_notification(&self) -> Notification {
        eventually(|| {
            let last = self.messages().into_iter().find_map(|message| match message {
                Message::Notification(notification) => Some(notification.inner()),
                _ => None,
            });
            last.context("no NOTIFICATION has come")
        })
    }
}

impl Node {
    /// Runs fabricctl, which must exit with status 1, and returns its complaint.
    #[track_caller]
    pub fn ctl_fails(&self, args: &str) -> String {
        self.fails(&format!("fabricctl {args}"))
    }

    /// Runs a command, which must exit with status 1, and returns all that it printed.
    #[track_caller]
    pub fn fails(&self, command: &str) -> String {
        self.shell(&format!("set +e; {command} 2>&1; [ $? = 1 ]"))
    }
}

/// Asserts that a text holds another, and shows both if not.
#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in:\n{}", text.as_ref());
}
