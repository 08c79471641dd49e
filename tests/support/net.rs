//! A test's network: nodes and cables, made by hand or from an intent.

use std::path::Path;
use std::process::Command;
use std::sync::Once;
use std::thread;

use fabric_gen::lab::{Lab, become_privileged};

use crate::{Capture, Node, must};

pub struct Net {
    pub lab: Lab,
}

impl Default for Net {
    fn default() -> Net {
        static PREPARED: Once = Once::new();
        PREPARED.call_once(|| {
            must(become_privileged());
            let fetch = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/setup");
            assert!(must(Command::new(fetch).arg("peers").status()).success());
        });
        Net { lab: must(Lab::new()) }
    }
}

impl Net {
    /// Makes every node that the cables name, and joins them: `["leaf:up1 spine:down1"]`.
    #[track_caller]
    pub fn cabled(cables: &[impl AsRef<str>]) -> Net {
        let mut net = Net::default();
        for cable in cables {
            let (a, b) = cable.as_ref().split_once(' ').expect("a cable has two ends");
            for (node, _) in [a, b].iter().filter_map(|end| end.split_once(':')) {
                if net.lab.node(node).is_err() {
                    net.add(node);
                }
            }
            net.cable(a, b);
        }
        net
    }

    #[track_caller]
    pub fn add(&mut self, name: &str) -> Node {
        Node(must(self.lab.add_node(name)))
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Node {
        Node(must(self.lab.node(name)).clone())
    }

    /// `let [leaf, spine] = net.nodes(["leaf1", "spine1"]);`
    #[track_caller]
    pub fn nodes<const N: usize>(&self, names: [&str; N]) -> [Node; N] {
        names.map(|name| self.node(name))
    }

    pub fn all(&self) -> Vec<Node> {
        self.lab.nodes().cloned().map(Node).collect()
    }

    /// Joins two ports, each given as `node:port`, and brings them up.
    #[track_caller]
    pub fn cable(&self, a: &str, b: &str) {
        must(self.lab.cable(a, b));
        for (node, port) in [a, b].map(|end| must(self.lab.end(end))) {
            must(node.restore(port));
        }
    }

    /// Starts every configured daemon, all at once.
    #[track_caller]
    pub fn start(&self) {
        must(self.lab.start());
    }

    /// Records every BGP message that any node sends from now on.
    pub fn capture(&self) -> Capture {
        Capture::start(&self.all())
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        if thread::panicking() {
            self.all().iter().take(8).for_each(|node| eprintln!("{}", node.dump()));
        }
    }
}
