//! `fabric-gen diff`: what a change of intent adds, alters and disturbs.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::changes::Changes;
use crate::model::{Fabric, Machine};
use crate::record::Record;
use crate::rollout::{Plan, Situation, Standing};
use crate::wording::{say, section, some_of};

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
    /// The rest is what `apply` would say of a fabric with no faults.
    stages: Vec<String>,
    may_lose_packets: Vec<String>,
    left_to_do: Vec<String>,
}

#[derive(Serialize)]
struct Reconfigured {
    node: String,
    changes: Vec<String>,
    /// Those of the changes that end a session.
    resets: Vec<String>,
    /// The changes, with like ones together.
    #[serde(skip)]
    in_short: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (old, new) =
        (crate::load::load(&args.old_intent)?, crate::load::load_and_warn(&args.new_intent)?);
    let plan = Plan::new(Situation {
        fabric: &new,
        standings: Standing::by_intent(&old, &new)?,
        broken: &HashSet::new(),
        least_capacity: None,
        is_lab: false,
    })?;
    let difference = Difference {
        changes: Changes::between(&Record::of(&old), &Record::of(&new)),
        reconfigured: reconfigured(&old, &new, &plan),
        stages: (0..plan.stages.len()).map(|index| plan.title(&new, index)).collect(),
        may_lose_packets: plan.notes.losses(),
        left_to_do: plan.notes.left(),
    };
    match args.json {
        true => say(serde_json::to_string_pretty(&difference)?),
        false => say(difference.text(if args.all { usize::MAX } else { SHOWN })),
    }
    Ok(ExitCode::SUCCESS)
}

fn reconfigured(old: &Fabric, new: &Fabric, plan: &Plan) -> Vec<Reconfigured> {
    let old_daemons: HashMap<&str, _> =
        old.nodes.iter().map(|node| (&*node.name, node.daemon)).collect();
    let each = plan.machines.iter().map(|(&machine, plan)| {
        let (node, resetting) = (new.name_of(machine), plan.changes.iter().filter(|it| it.resets));
        let mut resets: Vec<String> = resetting.map(|it| format!("{} {}", it.subject, it.change)).collect();
        if matches!(machine, Machine::Node(id) if old_daemons.get(node).is_some_and(|it| *it != new.nodes[id].daemon)) {
            resets.push("another daemon takes over".into());
        }
        Reconfigured { node: node.to_owned(), changes: plan.all_words(), resets, in_short: plan.words() }
    });
    each.collect()
}

impl Difference {
    fn text(&self, most: usize) -> String {
        let describe =
            |it: &Reconfigured| format!("{}: {}", it.node, some_of(&it.in_short, most / 4));
        let reconfigured: Vec<String> = self.reconfigured.iter().map(describe).collect();
        let resetting = self.reconfigured.iter().filter(|node| !node.resets.is_empty());
        let resets: Vec<String> = resetting
            .map(|it| format!("{}: {}", it.node, some_of(&it.resets, most / 20)))
            .collect();
        let changes = &self.changes;
        let sections = [
            ("Adds nodes", &changes.added_nodes),
            ("Adds cables", &changes.added_cables),
            ("Removes nodes", &changes.removed_nodes),
            ("Removes cables", &changes.removed_cables),
            ("Alters", &changes.altered),
            ("Reconfigures", &reconfigured),
            ("Ends sessions on", &resets),
            ("Is applied in stages", &self.stages),
            ("MAY LOSE PACKETS", &self.may_lose_packets),
            ("Left to you", &self.left_to_do),
            ("RENUMBERS", &changes.renumbered),
            ("RECABLES", &changes.recabled),
        ];
        let text: String =
            sections.iter().map(|(title, items)| section(title, items, most)).collect();
        let verdict = match (changes.disturbances().next(), resets.is_empty()) {
            _ if text.is_empty() => "No node, cable or config changes.",
            (None, true) => "Nothing is renumbered or recabled, and no session ends.",
            (None, false) => "Nothing is renumbered or recabled.",
            (Some(_), _) => "This disturbs the running fabric: `build` will ask for --force.",
        };
        text + verdict
    }
}
