//! A fabric on one machine: a network namespace and a real daemon for each node, joined by veths.
//!
//! The namespaces have no names: they live as long as this process holds them open. So the host's
//! network never sees them, and they go with the process however it ends.

mod command;
mod daemon;
mod demo;
mod fabric;
mod intended;
mod janitor;
mod keeper;
mod namespaces;
mod node;
mod paths;
mod routes;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub use command::{Args, run};
pub use daemon::{Daemon, Kind};
pub use intended::changed_stand_ins;
use janitor::Janitor;
pub use keeper::{Request, dir_of, has_machine, hosts_in, is_up, send};
use namespaces::Namespaces;
pub use namespaces::become_privileged;
pub use nix::sys::signal::Signal;
pub use node::Node;
pub use paths::{Cable, shortest_paths};
pub use routes::{
    Entry, Hop, Nexthop, Route, Routes, list_routes, nexthops_by_id, resolve_routes, routes_in_use,
};
pub use traffic::{Flows, Report, Traffic};

/// Enough for a thousand nodes. FRR sizes its tables by this limit, so it is no higher.
const MAX_FILES: u64 = 8192;

pub struct Lab {
    // Dropped first, so that the daemons are reaped before the janitor leaves.
    nodes: BTreeMap<String, Arc<Node>>,
    janitor: Janitor,
    dir: PathBuf,
    /// The kernel delays link events by up to a second when a veth's ends have the same index.
    next_ifindex: AtomicU32,
    /// The cables that came from an intent.
    planned_cables: BTreeSet<[String; 2]>,
}

impl Lab {
    /// An empty lab in a folder of its own. Call [`become_privileged`] first.
    pub fn new() -> Result<Lab> {
        let dir = tempfile::Builder::new().prefix("fabric-lab.").tempdir();
        Lab::in_dir(dir.context("cannot make the lab's folder")?.keep())
    }

    /// An empty lab that owns `dir`, and removes it in the end.
    fn in_dir(dir: PathBuf) -> Result<Lab> {
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files.min(MAX_FILES), most_files)?;
        let janitor = Janitor::start(&dir)?;
        let (nodes, planned_cables) = Default::default();
        Ok(Lab { nodes, janitor, dir, next_ifindex: AtomicU32::new(100), planned_cables })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Adds a router with no ports.
    pub fn add_node(&mut self, name: &str) -> Result<Arc<Node>> {
        let dir = self.dir.join("nodes").join(name);
        fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let namespaces = Namespaces::create(name, &dir, self.janitor.pid())?;
        self.insert(Node::new(name, dir, namespaces)?)
    }

    /// Adds the running container whose first process is `pid`. Its daemon comes from its image.
    pub fn add_container(&mut self, name: &str, pid: u32) -> Result<Arc<Node>> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let namespaces = Namespaces::open(&process.join("ns"))?;
        self.insert(Node::new(name, process.join("root/run"), namespaces)?)
    }

    /// Adds a node of the lab that is up in `dir`, which goes on owning it.
    pub fn add_published(&mut self, name: &str, dir: &Path) -> Result<Arc<Node>> {
        let namespaces = Namespaces::open(&dir.join("namespaces").join(name))?;
        self.insert(Node::existing(name, dir.join("nodes").join(name), namespaces))
    }

    fn insert(&mut self, node: Node) -> Result<Arc<Node>> {
        ensure!(!self.nodes.contains_key(node.name()), "the lab already has {}", node.name());
        let node = Arc::new(node);
        self.nodes.insert(node.name().to_owned(), node.clone());
        Ok(node)
    }

    pub fn node(&self, name: &str) -> Result<&Arc<Node>> {
        self.nodes.get(name).with_context(|| format!("the lab has no node {name}"))
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.values()
    }

    /// Cables two ports, each given as `node:port`, and leaves them down.
    pub fn cable(&self, a: &str, b: &str) -> Result<()> {
        let ((a, a_port), (b, b_port)) = (self.end(a)?, self.end(b)?);
        let index = self.next_ifindex.fetch_add(2, Ordering::Relaxed);
        let (far_index, far) = (index + 1, b.namespaces().net_path()?);
        a.ip(&format!(
            "link add name {a_port} index {index} type veth \
             peer name {b_port} index {far_index} netns {}",
            far.display()
        ))?;
        Ok(())
    }

    /// Ends a node's programs, and removes its files. Its cables go with its namespace.
    fn remove_node(&mut self, name: &str) -> Result<()> {
        let node =
            self.nodes.remove(name).with_context(|| format!("the lab has no node {name}"))?;
        let dir = node.dir().to_owned();
        drop(node);
        Ok(fs::remove_dir_all(dir)?)
    }

    /// Starts the daemons of all configured nodes, side by side.
    pub fn start(&self) -> Result<()> {
        start_all(&Vec::from_iter(self.nodes().filter(|node| node.config_path().exists()).cloned()))
    }

    /// Finds `node:port`.
    pub fn end<'a>(&self, label: &'a str) -> Result<(&Arc<Node>, &'a str)> {
        let (node, port) = label.split_once(':').with_context(|| format!("{label} has no port"))?;
        Ok((self.node(node)?, port))
    }
}

fn start_all(nodes: &[Arc<Node>]) -> Result<()> {
    crate::parallel::map(nodes.len(), 32, |index| nodes[index].start()).into_iter().collect()
}

/// Asks again and again until `check` succeeds. Past `patience`, its last error is the result.
pub fn wait_for<T>(patience: Duration, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match check() {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() > patience => {
                bail!("still after {}: {error:#}", humantime::format_duration(patience))
            }
            // Quick at first, and then rarely enough to leave the CPU to the daemons.
            Err(_) => thread::sleep(
                (start.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(200)),
            ),
        }
    }
}

/// Opens a Unix socket by way of its folder's descriptor, as its path may have only 108 bytes.
fn by_short_path<T>(dir: &Path, name: &str, open: fn(String) -> io::Result<T>) -> Result<T> {
    fs::File::open(dir)
        .and_then(|dir| open(format!("/proc/self/fd/{}/{name}", dir.as_raw_fd())))
        .with_context(|| format!("cannot open {}", dir.join(name).display()))
}
