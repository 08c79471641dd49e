//! One node of a lab: running code and programs in it, and failing its ports.

mod processes;

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};

use self::processes::Processes;
use super::daemon::Daemon;
use super::namespaces::{Namespaces, bind, on_own_thread};

/// Where a node's fabricbgpd listens, as its programs see it.
pub const SOCKET: &str = "/run/fabricbgpd.sock";

const ROUTER_SYSCTLS: [(&str, &str); 12] = [
    ("net.ipv4.ip_forward", "1"),
    ("net.ipv6.conf.all.forwarding", "1"),
    ("net.ipv4.nexthop_compat_mode", "0"),
    ("net.ipv4.conf.all.ignore_routes_with_linkdown", "1"),
    // Linux 5.10 heeds only each port's own setting.
    ("net.ipv4.conf.default.ignore_routes_with_linkdown", "1"),
    ("net.ipv6.conf.all.ignore_routes_with_linkdown", "1"),
    ("net.ipv4.conf.all.rp_filter", "0"),
    ("net.ipv4.conf.default.rp_filter", "0"),
    ("net.ipv6.conf.all.accept_dad", "0"),
    ("net.ipv6.conf.default.accept_dad", "0"),
    ("net.ipv6.conf.default.keep_addr_on_down", "1"),
    ("net.ipv4.ping_group_range", "0 0"),
];

pub struct Node {
    name: String,
    dir: PathBuf,
    processes: Mutex<Processes>,
    namespaces: Namespaces,
}

impl Node {
    /// One that is set up already.
    pub(super) fn existing(name: &str, dir: PathBuf, namespaces: Namespaces) -> Node {
        Node { name: name.to_owned(), dir, namespaces, processes: Mutex::default() }
    }

    pub(super) fn new(name: &str, dir: PathBuf, namespaces: Namespaces) -> Result<Node> {
        let node = Node::existing(name, dir, namespaces);
        for (key, value) in ROUTER_SYSCTLS {
            node.sysctl(key, value)?;
        }
        node.hash_on_ports()?;
        node.ip("link set dev lo up")?;
        Ok(node)
    }

    /// Policy 1 reuses the hash that a packet brings along a veth, so every node would make the
    /// same choice. It serves only before Linux 5.14, which brought policy 3 and its fields.
    fn hash_on_ports(&self) -> Result<()> {
        const ADDRESSES_PROTOCOL_AND_PORTS: &str = "0x37";
        let has_fields = Path::new("/proc/sys/net/ipv4/fib_multipath_hash_fields").exists();
        for family in ["ipv4", "ipv6"] {
            let key = |name| format!("net.{family}.fib_multipath_hash_{name}");
            if has_fields {
                self.sysctl(&key("fields"), ADDRESSES_PROTOCOL_AND_PORTS)?;
            }
            self.sysctl(&key("policy"), if has_fields { "3" } else { "1" })?;
        }
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The folder that the node's programs see as /run. It holds their config, log and sockets.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn namespaces(&self) -> &Namespaces {
        &self.namespaces
    }

    /// Has the node's programs see one of its own folders in place of the host's, if that exists.
    pub(super) fn hide(&self, own: &str, hosts: &str) -> Result<()> {
        on_own_thread(|| {
            self.namespaces.enter_all()?;
            match Path::new(hosts).is_dir() {
                true => bind(&Path::new("/run").join(own), hosts),
                false => Ok(()),
            }
        })
    }

    fn processes(&self) -> MutexGuard<'_, Processes> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` in the node's network. Sockets and threads that it makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| self.namespaces.enter_network().and_then(|()| work()))
    }

    pub fn sysctl(&self, key: &str, value: &str) -> Result<()> {
        let path = Path::new("/proc/sys").join(key.replace('.', "/"));
        self.enter(|| Ok(fs::write(path, value)?))
            .with_context(|| format!("cannot set {key} in {}", self.name))
    }

    /// Starts a program in the node. It ends with the lab at the latest.
    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        self.spawn_beside(self.daemon(), command)
    }

    fn spawn_beside(&self, daemon: Daemon, command: &mut Command) -> Result<Child> {
        command.env("PATH", daemon.search_path()?).env("FABRICBGPD_SOCKET", SOCKET);
        on_own_thread(|| -> Result<_> {
            self.namespaces.enter_all()?;
            Ok(command.spawn()?)
        })
        .with_context(|| format!("cannot run {:?} in {}", command.get_program(), self.name))
    }

    /// Runs a program to its end, and returns what it printed. Its failure is an error.
    pub fn run<S: AsRef<OsStr>>(&self, program: &str, args: &[S]) -> Result<String> {
        let mut command = Command::new(program);
        let child = self.spawn(piped(command.args(args)))?;
        self.finish(&command, child, "")
    }

    pub fn shell(&self, script: &str) -> Result<String> {
        self.run("sh", &["-ec", script])
    }

    /// Runs `ip` commands, one a line. They come from the host, so a container needs no `ip`.
    pub fn ip(&self, commands: &str) -> Result<String> {
        self.network_tool("ip", &["-batch", "-"], commands)
    }

    pub(super) fn network_tool(&self, program: &str, args: &[&str], input: &str) -> Result<String> {
        let mut command = Command::new(Daemon::OURS.locate(program)?);
        let child = self.enter(|| Ok(piped(command.args(args)).spawn()?))?;
        self.finish(&command, child, input)
    }

    fn finish(&self, command: &Command, mut child: Child, input: &str) -> Result<String> {
        if let Some(mut stdin) = child.stdin.take() {
            // A program that stops reading says why in its own words.
            _ = writeln!(stdin, "{input}");
        }
        let output = child.wait_with_output()?;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        ensure!(
            output.status.success(),
            "in {}, {:?} {:?} {input} ended with {}: {}{stdout}",
            self.name,
            command.get_program(),
            command.get_args().collect::<Vec<_>>(),
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(stdout)
    }

    /// Takes a port down. The far end loses its carrier.
    pub fn cut(&self, port: &str) -> Result<()> {
        self.ip(&format!("link set dev {port} down")).map(drop)
    }

    pub fn restore(&self, port: &str) -> Result<()> {
        self.ip(&format!("link set dev {port} up")).map(drop)
    }

    /// Silently drops what arrives at a port and matches an nftables expression, such as
    /// `udp dport 3784`. An empty one matches everything. The carrier stays up.
    pub fn drop_incoming(&self, port: &str, matching: &str) -> Result<()> {
        let hook = format!("type filter hook ingress device \"{port}\" priority 0");
        let rules = format!(
            "table netdev drop_{port} {{ chain incoming {{ {hook}; {matching} drop; }}; }}"
        );
        self.network_tool("nft", &["-f", "-"], &rules).map(drop)
    }

    /// Undoes [`drop_incoming`](Self::drop_incoming).
    pub fn pass_incoming(&self, port: &str) -> Result<()> {
        self.network_tool("nft", &["-f", "-"], &format!("delete table netdev drop_{port}"))
            .map(drop)
    }
}

fn piped(command: &mut Command) -> &mut Command {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped())
}
