//! `fabric-gen diff`: what a change of intent adds, alters and disturbs.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use fabricbgpd::config;
use rayon::prelude::*;
use serde::Serialize;

use crate::changes::Changes;
use crate::model::{Fabric, NodeId};
use crate::output::{Renderer, SETUP_SCRIPT};
use crate::record::Record;
use crate::wording::{listed, say, some_of};

/// Per section, unless `--all` is given.
const SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The intent as it is
    old_intent: PathBuf,
    /// The intent as it will be
    new_intent: PathBuf,
    /// List everything, however long
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Difference {
    #[serde(flatten)]
    changes: Changes,
    /// The nodes that stay, and whose config or set-up changes.
    reconfigured: Vec<Reconfigured>,
}

#[derive(Serialize)]
struct Reconfigured {
    node: String,
    changes: Vec<String>,
    /// Those of the changes that end a session.
    resets: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (old, new) =
        (crate::load::load(&args.old_intent)?, crate::load::load_and_warn(&args.new_intent)?);
    let difference = Difference {
        changes: Changes::between(&Record::of(&old), &Record::of(&new)),
        reconfigured: reconfigured(&old, &new)?,
    };
    match args.json {
        true => say(serde_json::to_string_pretty(&difference)?),
        false => say(difference.text(if args.all { usize::MAX } else { SHOWN })),
    }
    Ok(ExitCode::SUCCESS)
}

fn reconfigured(old: &Fabric, new: &Fabric) -> Result<Vec<Reconfigured>> {
    let old_ids: HashMap<_, NodeId> = old.nodes.iter().map(|node| &node.name).zip(0..).collect();
    let (before, after) = (Renderer::new(old)?, Renderer::new(new)?);
    let compare = |id: NodeId| -> Result<Option<Reconfigured>> {
        let node = new.nodes[id].name.clone();
        let Some(&old_id) = old_ids.get(&node) else { return Ok(None) };
        let (mut changes, mut resets) = (Vec::new(), Vec::new());
        if before.config(old_id)? != after.config(id)? {
            for change in config::diff(&before.speaker_config(old_id)?, &after.speaker_config(id)?)
            {
                let text = format!("{} {}", change.subject, change.change);
                resets.extend(change.resets.then(|| text.clone()));
                changes.push(text);
            }
            if old.nodes[old_id].daemon != new.nodes[id].daemon {
                resets.push("another daemon takes over".into());
            }
            if changes.is_empty() {
                changes.push(format!("new {}", new.nodes[id].daemon.config_file()));
            }
        }
        if before.node_file(old_id, SETUP_SCRIPT)? != after.node_file(id, SETUP_SCRIPT)? {
            changes.push(format!("new {SETUP_SCRIPT}"));
        }
        Ok((!changes.is_empty()).then_some(Reconfigured { node, changes, resets }))
    };
    let compared: Vec<_> = (0..new.nodes.len()).into_par_iter().map(compare).collect();
    compared.into_iter().filter_map(Result::transpose).collect()
}

impl Difference {
    fn text(&self, most: usize) -> String {
        let per_node = |pick: fn(&Reconfigured) -> &Vec<String>| -> Vec<String> {
            let nodes = self.reconfigured.iter().filter(|node| !pick(node).is_empty());
            nodes.map(|it| format!("{}: {}", it.node, some_of(pick(it), most / 4))).collect()
        };
        let (changes, resets) = (&self.changes, per_node(|node| &node.resets));
        let sections = [
            ("Adds nodes", &changes.added_nodes),
            ("Adds cables", &changes.added_cables),
            ("Removes nodes", &changes.removed_nodes),
            ("Removes cables", &changes.removed_cables),
            ("Alters", &changes.altered),
            ("Reconfigures", &per_node(|node| &node.changes)),
            ("Ends sessions on", &resets),
            ("RENUMBERS", &changes.renumbered),
            ("RECABLES", &changes.recabled),
        ];
        let sections = sections.iter().filter(|(_, items)| !items.is_empty());
        let text: String = sections
            .map(|(title, items)| format!("{title} ({}):\n{}\n", items.len(), listed(items, most)))
            .collect();
        let verdict = match (changes.disturbances().next(), resets.is_empty()) {
            _ if text.is_empty() => "No node, cable or config changes.",
            (None, true) => "Nothing is renumbered or recabled, and no session ends.",
            (None, false) => "Nothing is renumbered or recabled.",
            (Some(_), _) => "This disturbs the running fabric: `build` will ask for --force.",
        };
        text + verdict
    }
}
