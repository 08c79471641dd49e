//! pmacct's BMP collector in a node, and what it has understood.

use std::collections::BTreeMap;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::{Daemon, Kind, Node, must};

pub struct Collector {
    process: Child,
    node: Node,
}

/// Whether it is after policy, the neighbor's address, and the prefix.
pub type RouteKey = (bool, String, String);

impl Collector {
    pub const ADDRESS: &str = "127.0.0.1:1790";

    /// Its log starts empty.
    #[track_caller]
    pub fn start(node: &Node) -> Collector {
        let settings = "bmp_daemon_ip: 127.0.0.1\nbmp_daemon_port: 1790\nbmp_daemon_max_peers: 16\n\
            bmp_daemon_msglog_file: /run/bmp.json\n";
        node.write("pmbmpd.conf", settings);
        node.write("bmp.json", "");
        let package = Daemon { kind: Kind::default(), release: Some("pmacct") };
        let mut command = Command::new(must(package.locate("pmbmpd")));
        command.args(["-f", "/run/pmbmpd.conf"]).stderr(Stdio::null());
        Collector { process: must(node.spawn(&mut command)), node: node.clone() }
    }

    /// But for a last line that is still being written.
    pub fn log(&self) -> Vec<Value> {
        let text = must(std::fs::read_to_string(self.node.dir().join("bmp.json")));
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| must(serde_json::from_str(line))).collect()
    }

    pub fn messages(&self, kind: &str) -> Vec<Value> {
        self.log().into_iter().filter(|entry| entry["bmp_msg_type"] == kind).collect()
    }

    /// The routes that stand after all of the log.
    pub fn routes(&self) -> BTreeMap<RouteKey, Value> {
        let mut routes = BTreeMap::<RouteKey, Value>::new();
        for entry in self.log() {
            let text = |key: &str| entry[key].as_str().unwrap_or_default().to_owned();
            let key = (entry["is_post"] == 1, text("peer_ip"), text("ip_prefix"));
            match (&*text("bmp_msg_type"), &*text("log_type")) {
                ("route_monitor", "update") => _ = routes.insert(key, entry),
                ("route_monitor", "withdraw") => _ = routes.remove(&key),
                ("peer_down", _) => routes.retain(|route, _| route.1 != key.1),
                _ => {}
            }
        }
        routes
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
