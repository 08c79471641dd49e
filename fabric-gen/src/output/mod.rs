//! Everything that `build` writes. The same fabric always gives the same bytes.

mod config_db;
mod fabric_context;
mod folder;
mod node_context;
mod templates;

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use fabric_core::settings::{Config, Secret};
use folder::Folder;
use minijinja::value::Serde;
use minijinja::{Value, context};
use rayon::prelude::*;
use serde::Serialize;
use templates::Templates;

use crate::model::{Daemon, Fabric, NodeId, Platform};
use crate::record::{self, Record};

pub const SETUP_SCRIPT: &str = "setup.sh";
pub const FRR_KEYS_SCRIPT: &str = "frr-keys.sh";

/// Renders single files of a fabric.
pub struct Renderer<'a> {
    fabric: &'a Fabric,
    templates: Templates,
}

impl<'a> Renderer<'a> {
    pub fn new(fabric: &'a Fabric) -> Result<Self> {
        Ok(Renderer { fabric, templates: Templates::new(fabric.templates.as_deref())? })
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
        let has_keys = || self.fabric.sessions(node).iter().any(|it| it.md5_key_file.is_some());
        let is_needed = self.fabric.nodes[node].daemon == Daemon::Frr && has_keys();
        is_needed.then(|| self.node_file(node, FRR_KEYS_SCRIPT)).transpose()
    }

    /// The node as fabricbgpd would read its config, whichever daemon it runs. Keys are made up.
    pub fn speaker_config(&self, node: NodeId) -> Result<Config> {
        self.parse_config(node, &self.node_file(node, Daemon::Fabricbgpd.config_file())?)
    }

    fn parse_config(&self, node: NodeId, text: &str) -> Result<Config> {
        let file = Path::new(&self.fabric.nodes[node].name).join(Daemon::Fabricbgpd.config_file());
        Ok(fabricbgpd::config::parse_with_keys(text, &file, &|_| Secret::new("not the real key"))?)
    }

    /// Every file of a node, by its path within the node's folder.
    pub fn node_files(&self, id: NodeId) -> Result<Vec<(String, String)>> {
        let node = &self.fabric.nodes[id];
        let context = node_context::Context::new(self.fabric, id);
        let value = Value::from(Serde(&context));
        let mut files = Vec::new();
        for name in [node.daemon.config_file(), SETUP_SCRIPT] {
            files.push((name.to_owned(), self.templates.render(name, &value)?));
        }
        files.extend(self.frr_keys_script(id)?.map(|text| (FRR_KEYS_SCRIPT.to_owned(), text)));
        if node.platform == Platform::Sonic {
            let tables = self.templates.render(config_db::TEMPLATE, &value)?;
            files.push((config_db::FILE.to_owned(), config_db::from_yaml(&tables)?));
        }
        let standalone = context!(standalone => true, ..value.clone());
        files.push(("sysctl.conf".to_owned(), self.templates.render("sysctl.conf", &standalone)?));
        // The planner cannot vouch for a user's template, or for the number of pins.
        let unsure = self.fabric.templates.is_some() || self.fabric.steering.pinned_paths.is_some();
        if unsure && node.daemon == Daemon::Fabricbgpd {
            self.parse_config(id, &files[0].1).context("fabricbgpd would refuse its config")?;
        }
        for link in context.node.links() {
            let text = self
                .templates
                .render("link.network", &context!(link => Serde(&link), ..value.clone()))?;
            files.push((format!("networkd/20-fabric-{}.network", link.file_stem), text));
        }
        if !node.racks.is_empty() {
            let text = self.templates.render("rack.netdev", &value)?;
            files.push(("networkd/20-fabric-rack.netdev".to_owned(), text));
        }
        for name in &self.templates.extra_for_nodes {
            files.push((name.clone(), self.templates.render(&format!("node/{name}"), &value)?));
        }
        Ok(files)
    }

    fn write_node(&self, id: NodeId, folder: &Folder) -> Result<()> {
        let node = &self.fabric.nodes[id].name;
        let files = self.node_files(id).with_context(|| format!("for {node}"))?;
        files
            .iter()
            .try_for_each(|(name, text)| folder.add(&format!("{node}/{name}"), text.as_bytes()))
    }

    fn write_fabric(&self, record: &Record, folder: &Folder) -> Result<()> {
        let context = fabric_context::context(self.fabric, record);
        let render = |file: &str, template: &str| {
            folder.add(file, self.templates.render(template, &context)?.as_bytes())
        };
        render(&format!("{}.clab.yml", self.fabric.name), "clab.yml")?;
        for name in ["report.html", "inventory.yml", "topology.dot", "start.sh", "networkd.conf"] {
            render(name, name)?;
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
        (0..fabric.nodes.len()).into_par_iter().try_for_each(|id| renderer.write_node(id, &folder))
    };
    let (fabric_files, node_files) = rayon::join(write_fabric, write_nodes);
    fabric_files.and(node_files)?;
    folder.commit()
}

/// Writes `report.html` by itself, with a section on traffic.
pub fn write_report(fabric: &Fabric, traffic: &impl Serialize, file: &Path) -> Result<()> {
    let whole = fabric_context::context(fabric, &Record::of(fabric));
    let context = context!(traffic => Serde(traffic), ..whole);
    let page = Renderer::new(fabric)?.templates.render("report.html", &context)?;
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
