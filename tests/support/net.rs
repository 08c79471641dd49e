//! A test's network: nodes and cables, made by hand or from an intent.

use std::path::Path;
use std::process::Command;
use std::sync::Once;
use std::thread;

use fabric_gen::lab::{Lab, become_privileged};
use fabric_gen::model::Fabric;

use crate::containers::{Container, image_of};
use crate::{Capture, Daemon, Node, eventually, must};

pub struct Net {
    pub lab: Lab,
    fabric: Option<Fabric>,
    /// None where the nodes are plain namespaces.
    containers: Option<Vec<Container>>,
}

impl Default for Net {
    fn default() -> Net {
        static PREPARED: Once = Once::new();
        PREPARED.call_once(|| {
            must(become_privileged());
            let setup = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/setup");
            assert!(must(Command::new(setup).arg("peers").status()).success());
        });
        Net { lab: must(Lab::new()), fabric: None, containers: None }
    }
}

impl Net {
    /// A network whose routers are Docker containers.
    pub fn in_containers() -> Net {
        let mut net = Net::default();
        net.containers = Some(Vec::new());
        net
    }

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

    /// Builds the fabric, starts it, and waits until all racks have full ECMP and answer pings.
    #[track_caller]
    pub fn running(intent: &str) -> Net {
        let net = Net::planned(intent);
        net.start();
        net.expect_full_ecmp();
        net.expect_pings();
        net
    }

    /// Builds the fabric, and starts no daemon.
    #[track_caller]
    pub fn planned(intent: &str) -> Net {
        let mut net = Net::default();
        let fabric = must(fabric_gen::parse(intent, Path::new("intent.yaml"))).with_stand_ins();
        must(net.lab.add_fabric(&fabric));
        net.fabric = Some(fabric);
        net
    }

    #[track_caller]
    pub fn fabric(&self) -> &Fabric {
        self.fabric.as_ref().expect("this network has no intent")
    }

    #[track_caller]
    pub fn expect_full_ecmp(&self) {
        eventually(|| self.lab.check_ecmp(self.fabric()));
    }

    #[track_caller]
    pub fn expect_pings(&self) {
        assert!(eventually(|| self.lab.ping_racks(self.fabric())) > 0, "there are no two racks");
    }

    #[track_caller]
    pub fn add(&mut self, name: &str) -> Node {
        Node(must(self.lab.add_node(name)))
    }

    /// Adds a node in which `daemon` can run.
    #[track_caller]
    pub fn add_running(&mut self, name: &str, daemon: Daemon) -> Node {
        let Some(containers) = &mut self.containers else { return self.add(name) };
        let container = containers.push_mut(Container::start(name, &image_of(daemon)));
        Node(must(self.lab.add_container(name, container.pid)))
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
            let configured = self.all().into_iter().filter(|node| node.config_path().exists());
            eprintln!("{}", configured.take(20).map(|node| node.dump()).collect::<String>());
        }
    }
}
