//! Deploys a ready containerlab topology, and checks that it forwards and survives a cut.
//!
//! Without containerlab, the same file is started on plain Docker in containerlab's order: each
//! node's command first, then its ports under a temporary name, then its `exec` lines. Those
//! containers are not privileged, so the lab sets their sysctls from outside.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use support::containers::{ROUTER_FLAGS, docker, pid_of};
use support::{Context, Net, Result, ensure, eventually, expect_recovery, must};

#[derive(clap::Args)]
pub struct Args {
    /// Each intent's topology is in the folder beside it that has the fabric's name
    #[arg(required = true)]
    intents: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct File {
    name: String,
    topology: Topology,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Topology {
    nodes: BTreeMap<String, Settings>,
    links: Vec<Link>,
}

#[derive(Deserialize)]
struct Link {
    endpoints: [String; 2],
}

/// A key that is not here would be ignored on plain Docker, so it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Settings {
    kind: String,
    image: String,
    entrypoint: String,
    cmd: String,
    binds: Vec<String>,
    exec: Vec<String>,
    network_mode: String,
    restart_policy: String,
}

/// The containers of one topology, which go when this does.
struct Deployment {
    path: PathBuf,
    file: File,
    by_containerlab: bool,
}

pub fn run(args: &Args) {
    let by_containerlab = Command::new("containerlab").arg("version").output().is_ok();
    for intent in &args.intents {
        let fabric = must(fabric_gen::load(intent));
        let path = intent.with_file_name(format!("{0}/{0}.clab.yml", fabric.name));
        let file = must(serde_saphyr::from_str(&expand(&must(fs::read_to_string(&path)))));
        let namesakes =
            must(docker(&["ps", "-aq", &format!("--filter=name=^clab-{}-", fabric.name)]));
        assert!(namesakes.is_empty(), "{} is already deployed", fabric.name);
        let deployment = Deployment { path: must(path.canonicalize()), file, by_containerlab };
        let net = must(deployment.start());

        eventually(|| net.lab.check_ecmp(&fabric));
        let pings = eventually(|| net.lab.ping_racks(&fabric));
        let leaves: Vec<_> = fabric.nodes.iter().filter(|node| !node.racks.is_empty()).collect();
        let (from, to) = (leaves[0], leaves[leaves.len() - 1]);
        let (sender, receiver) = (net.node(&from.name), net.node(&to.name));
        let flows = from.gateways().zip(to.gateways());
        let traffic: Vec<_> = flows.map(|(a, b)| sender.send_traffic(a, &receiver, b)).collect();
        receiver.cut(&to.ports[0].name);
        expect_recovery(traffic);

        let runner = if by_containerlab { "containerlab" } else { "plain Docker" };
        println!("{}: full ECMP, {pings} pings and a cut under traffic, on {runner}", fabric.name);
    }
}

/// Containerlab's `${NAME:=default}`.
fn expand(text: &str) -> String {
    let mut parts = text.split("${");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |expanded, part| {
        let (variable, rest) = part.split_once('}').unwrap_or((part, ""));
        let (name, default) = variable.split_once(":=").unwrap_or((variable, ""));
        expanded + &std::env::var(name).unwrap_or(default.to_owned()) + rest
    })
}

impl Deployment {
    fn container(&self, node: &str) -> String {
        format!("clab-{}-{node}", self.file.name)
    }

    fn start(&self) -> Result<Net> {
        let Topology { nodes, links, .. } = &self.file.topology;
        match self.by_containerlab {
            true => self.containerlab(&["deploy"])?,
            false => nodes.keys().try_for_each(|node| self.start_container(node))?,
        }
        let mut net = Net::default();
        for node in nodes.keys() {
            net.lab.add_container(node, pid_of(&self.container(node))?)?;
        }
        if self.by_containerlab {
            return Ok(net);
        }
        for Link { endpoints } in links {
            let ends = [net.lab.end(&endpoints[0])?, net.lab.end(&endpoints[1])?];
            let [a, b] = ends.map(|(node, _)| format!("{}:clab-new", node.name()));
            net.lab.cable(&a, &b)?;
            for (node, port) in ends {
                node.ip(&format!(
                    "link set clab-new mtu 9500 name {port}\nlink set dev {port} up"
                ))?;
            }
        }
        for (node, settings) in nodes {
            for line in &settings.exec {
                let words = words(line)?;
                docker(&[&["exec".to_owned(), self.container(node)], &words[..]].concat())?;
            }
        }
        Ok(net)
    }

    fn start_container(&self, node: &str) -> Result<()> {
        let settings = &self.file.topology.nodes[node];
        ensure!(settings.kind == "linux", "{node} is not of the kind linux");
        let endpoints = self.file.topology.links.iter().flat_map(|link| &link.endpoints);
        let ports = endpoints.filter(|end| end.starts_with(&format!("{node}:"))).count();
        let dir = self.path.parent().unwrap_or(Path::new("/"));

        let mut args = words("run --detach")?;
        args.extend(ROUTER_FLAGS.map(str::to_owned));
        args.extend([
            format!("--name={}", self.container(node)),
            format!("--hostname={node}"),
            format!("--network={}", settings.network_mode),
            format!("--restart={}", settings.restart_policy),
            format!("--env=CLAB_INTFS={ports}"),
        ]);
        args.extend(
            settings.binds.iter().map(|bind| format!("--volume={}", dir.join(bind).display())),
        );
        args.extend([format!("--entrypoint={}", settings.entrypoint), settings.image.clone()]);
        args.extend(words(&settings.cmd)?);
        docker(&args).map(drop)
    }

    fn containerlab(&self, args: &[&str]) -> Result<()> {
        let status =
            Command::new("containerlab").args(args).arg("--topo").arg(&self.path).status()?;
        ensure!(status.success(), "containerlab {args:?} ended with {status}");
        Ok(())
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        if self.by_containerlab {
            _ = self.containerlab(&["destroy", "--cleanup"]);
        } else {
            let containers = self.file.topology.nodes.keys().map(|node| self.container(node));
            let remove = ["rm", "--force"].map(str::to_owned);
            _ = docker(&remove.into_iter().chain(containers).collect::<Vec<_>>());
        }
    }
}

/// Commands get no shell, only its way of splitting words.
fn words(line: &str) -> Result<Vec<String>> {
    shlex::split(line).with_context(|| format!("{line:?} has an open quote"))
}
