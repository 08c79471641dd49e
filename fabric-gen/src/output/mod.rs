//! Everything that `build` writes. The same fabric always gives the same bytes.

mod config_db;
mod fabric_context;
mod folder;
mod node_context;
mod reflection_context;
mod server_context;
mod templates;
mod tenant_context;

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use fabric_core::settings::{Config, Secret};
use fabricbgpd::config;
use folder::Folder;
use minijinja::value::Serde;
use minijinja::{Value, context};
use rayon::prelude::*;
use serde::Serialize;
use templates::Templates;

use crate::model::{Daemon, Fabric, HostChoice, HostRoutes, Machine, NodeId, Platform};
use crate::record::{self, Record};
use crate::report::Mark;

pub const SETUP_SCRIPT: &str = "setup.sh";
pub const SYSCTL_FILE: &str = "sysctl.conf";
pub const NETWORKD_FOLDER: &str = "networkd/";
pub const FRR_KEYS_SCRIPT: &str = "frr-keys.sh";

/// Renders single files of a fabric.
pub struct Renderer<'a> {
    fabric: &'a Fabric,
    templates: Templates,
    host_routes: HostRoutes,
}

/// Texts, each with its path within a machine's folder.
pub type Files = Vec<(String, String)>;

/// How the names of a machine's files for systemd-networkd begin. A server can be in two fabrics.
pub fn networkd_prefix(fabric: &Fabric, machine: Machine) -> String {
    match machine {
        Machine::Node(_) => "20-fabric-".to_owned(),
        Machine::Server(_) => format!("20-fabric-{}.", fabric.name),
    }
}

impl<'a> Renderer<'a> {
    pub fn new(fabric: &'a Fabric) -> Result<Self> {
        let templates = Templates::new(fabric.templates.as_deref())?;
        Ok(Renderer { fabric, templates, host_routes: HostRoutes::new(fabric) })
    }

    pub fn host_routes(&self) -> &HostRoutes {
        &self.host_routes
    }

    /// A node's file that has a template of its name, such as `setup.sh` or `frr.conf`.
    pub fn node_file(&self, node: NodeId, name: &str) -> Result<String> {
        self.templates.render(name, &Serde(node_context::Context::new(self.fabric, node)).into())
    }

    /// The config for the node's own daemon.
    pub fn config(&self, node: NodeId) -> Result<String> {
        self.node_file(node, self.fabric.nodes[node].daemon.config_file())
    }

    /// `None` unless the node runs FRR, and has sessions with MD5.
    pub fn frr_keys_script(&self, node: NodeId) -> Result<Option<String>> {
        let is_needed = self.fabric.nodes[node].daemon == Daemon::Frr
            && !self.fabric.key_files(node).is_empty();
        is_needed.then(|| self.node_file(node, FRR_KEYS_SCRIPT)).transpose()
    }

    /// The node as fabricbgpd would read its config, whichever daemon it runs. Keys are made up.
    pub fn speaker_config(&self, node: NodeId) -> Result<Config> {
        self.parse_config(node, &self.node_file(node, Daemon::Fabricbgpd.config_file())?)
    }

    /// Each key file is taken to hold another key.
    pub fn parse_config(&self, node: NodeId, text: &str) -> Result<Config> {
        let file = Path::new(&self.fabric.nodes[node].name).join(Daemon::Fabricbgpd.config_file());
        let made_up = |key_file: &Path| Secret::new(&config::digest(&key_file.to_string_lossy()));
        Ok(config::parse_with_keys(text, &file, &made_up)?)
    }

    /// The files that set a machine's ports and sysctls, at once and at each boot.
    pub fn setup_files(&self, machine: Machine) -> Result<Files> {
        match machine {
            Machine::Node(id) => self.node_setup_files(id),
            Machine::Server(index) => self.server_setup_files(index),
        }
    }

    fn networkd_file(&self, machine: Machine, name: &str) -> String {
        format!("{NETWORKD_FOLDER}{}{name}", networkd_prefix(self.fabric, machine))
    }

    fn node_setup_files(&self, id: NodeId) -> Result<Files> {
        let context = node_context::Context::new(self.fabric, id);
        let value = Value::from(Serde(&context));
        let standalone = context!(standalone => true, ..value.clone());
        let mut files = vec![
            (SETUP_SCRIPT.to_owned(), self.templates.render(SETUP_SCRIPT, &value)?),
            (SYSCTL_FILE.to_owned(), self.templates.render(SYSCTL_FILE, &standalone)?),
        ];
        let path = |name: &str| self.networkd_file(Machine::Node(id), name);
        for link in context.node.links() {
            let value = context!(link => Serde(&link), ..value.clone());
            let text = self.templates.render("link.network", &value)?;
            files.push((path(&format!("{}.network", link.file_stem)), text));
        }
        if self.fabric.nodes[id].has_bridge() {
            files.push((path("rack.netdev"), self.templates.render("rack.netdev", &value)?));
        }
        Ok(files)
    }

    fn server_setup_files(&self, index: usize) -> Result<Files> {
        let context = server_context::Context::new(self.fabric, &self.host_routes, index);
        let value = Value::from(Serde(&context));
        let mut files = vec![
            (SETUP_SCRIPT.to_owned(), self.templates.render("host-setup.sh", &value)?),
            (SYSCTL_FILE.to_owned(), self.templates.render("host-sysctl.conf", &value)?),
        ];
        for nic in &context.server.nics {
            let path = self.networkd_file(Machine::Server(index), &format!("{}.network", nic.name));
            let value = context!(nic => Serde(nic), ..value.clone());
            files.push((path, self.templates.render("host.network", &value)?));
        }
        Ok(files)
    }

    /// A node's daemon's config, and what the user's templates add.
    fn routing_files(&self, id: NodeId) -> Result<Files> {
        let node = &self.fabric.nodes[id];
        let value = Value::from(Serde(node_context::Context::new(self.fabric, id)));
        let config = self.templates.render(node.daemon.config_file(), &value)?;
        // The planner cannot vouch for a user's template, or for the number of pins.
        let unsure = self.fabric.templates.is_some() || self.fabric.steering.pinned_paths.is_some();
        if unsure && node.daemon == Daemon::Fabricbgpd {
            self.parse_config(id, &config).context("fabricbgpd would refuse its config")?;
        }
        let mut files = vec![(node.daemon.config_file().to_owned(), config)];
        files.extend(self.frr_keys_script(id)?.map(|text| (FRR_KEYS_SCRIPT.to_owned(), text)));
        if node.platform == Platform::Sonic {
            let tables = self.templates.render(config_db::TEMPLATE, &value)?;
            files.push((config_db::FILE.to_owned(), config_db::from_yaml(&tables)?));
        }
        for name in &self.templates.extra_for_nodes {
            files.push((name.clone(), self.templates.render(&format!("node/{name}"), &value)?));
        }
        Ok(files)
    }

    /// Every file of a machine's folder.
    pub fn files(&self, machine: Machine) -> Result<Files> {
        let mut files = self.setup_files(machine)?;
        if let Machine::Node(id) = machine {
            files.extend(self.routing_files(id)?);
        }
        Ok(files)
    }

    fn write_machine(&self, machine: Machine, folder: &Folder) -> Result<()> {
        let owner = self.fabric.name_of(machine);
        let files = self.files(machine).with_context(|| format!("for {owner}"))?;
        files
            .iter()
            .try_for_each(|(name, text)| folder.add(&format!("{owner}/{name}"), text.as_bytes()))
    }

    fn write_fabric(&self, record: &Record, folder: &Folder) -> Result<()> {
        let context = fabric_context::context(self.fabric, record, &[]);
        let render = |file: &str, template: &str| {
            folder.add(file, self.templates.render(template, &context)?.as_bytes())
        };
        render(&format!("{}.clab.yml", self.fabric.name), "clab.yml")?;
        for name in ["report.html", "inventory.yml", "topology.dot", "start.sh", "networkd.conf"] {
            render(name, name)?;
        }
        if record.speakers().any(|node| node.metrics.is_some()) {
            render("prometheus-targets.yml", "prometheus-targets.yml")?;
        }
        for name in &self.templates.extra_for_fabric {
            render(name, &format!("fabric/{name}"))?;
        }
        folder.add("cables.csv", &record.cables_as_csv()?)?;
        let mut json = serde_json::to_vec_pretty(record)?;
        json.push(b'\n');
        folder.add(record::FILE, &json)
    }
}

/// Writes every output into `dir`, and returns how many files changed.
pub fn write(fabric: &Fabric, dir: &Path) -> Result<usize> {
    let renderer = Renderer::new(fabric)?;
    let folder = Folder::open(dir)?;
    // The fabric's own files are the longest job, so they start first.
    let write_fabric = || renderer.write_fabric(&Record::of(fabric), &folder);
    let write_nodes = || {
        let machines = fabric.machines(HostChoice::Routed).into_par_iter();
        machines.try_for_each(|machine| renderer.write_machine(machine, &folder))
    };
    let (fabric_files, node_files) = rayon::join(write_fabric, write_nodes);
    fabric_files.and(node_files)?;
    folder.commit()
}

/// Writes `report.html` by itself, with a section on traffic.
pub fn write_report(fabric: &Fabric, traffic: &impl Serialize, file: &Path) -> Result<()> {
    let whole = fabric_context::context(fabric, &Record::of(fabric), &[]);
    write_page(fabric, &context!(traffic => Serde(traffic), ..whole), file)
}

/// The same, with a section on what is wrong with the running fabric.
pub fn write_status_report(
    fabric: &Fabric,
    status: &impl Serialize,
    summary: &str,
    marks: &[Mark],
    file: &Path,
) -> Result<()> {
    let whole = fabric_context::context(fabric, &Record::of(fabric), marks);
    write_page(fabric, &context!(status => Serde(status), summary, ..whole), file)
}

fn write_page(fabric: &Fabric, context: &minijinja::Value, file: &Path) -> Result<()> {
    let page = Renderer::new(fabric)?.templates.render("report.html", context)?;
    let write = || {
        let mut staged = tempfile::Builder::new();
        staged.permissions(Permissions::from_mode(0o666));
        let mut staged = staged.tempfile_in(std::path::absolute(file)?.with_file_name(""))?;
        staged.write_all(page.as_bytes())?;
        anyhow::Ok(staged.persist(file)?)
    };
    write().map(drop).with_context(|| format!("cannot write {}", file.display()))
}

/// See [`Renderer::speaker_config`], which is faster for many nodes.
pub fn speaker_config(fabric: &Fabric, node: NodeId) -> Result<Config> {
    Renderer::new(fabric)?.speaker_config(node)
}
