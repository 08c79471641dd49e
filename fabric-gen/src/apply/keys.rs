//! Checks the MD5 key files before any session depends on them. No key leaves its node.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::live::Live;
use crate::model::{Far, Machine, NodeId};
use crate::parallel;
use crate::rollout::Plan;
use crate::wording::listed;
use crate::wording::quote;

/// By file. None for one that cannot be read, or is empty.
type Digests<'a> = BTreeMap<&'a str, Option<String>>;

/// Each node that reloads must be able to read its keys, and both ends of a link that is to be reset
/// or to come up must have the same.
pub fn check(live: &Live, plan: &Plan, answering: &[NodeId]) -> Result<()> {
    let fabric = live.fabric;
    // With a salt that is never shown, a digest in a log is of no use for guessing the key.
    let salt = format!("{:032x}", fastrand::u128(..));
    let ask = |index: usize| digests(live, answering[index], &salt);
    let answers =
        parallel::map(answering.len(), live.jobs, ask).into_iter().collect::<Result<Vec<_>>>()?;
    let by_node: BTreeMap<NodeId, Digests> = answering.iter().copied().zip(answers).collect();
    let key_of = |id: NodeId| {
        by_node.get(&id)?.get(fabric.nodes[id].settings.md5_key_file.as_deref()?)?.as_ref()
    };

    let mut faults = Vec::new();
    for (&id, digests) in &by_node {
        let Some(changes) = plan.machines.get(&Machine::Node(id)).filter(|it| it.reloads) else {
            continue;
        };
        let node = &fabric.nodes[id];
        let unreadable = digests.iter().filter(|(_, digest)| digest.is_none());
        faults.extend(unreadable.map(|(file, _)| format!("{} has no key in {file}", node.name)));
        for port in &node.ports {
            let Far::Node(far) = port.far else { continue };
            let is_new = changes.first.iter().any(|it| it.port.as_ref() == Some(&port.name));
            if (is_new || changes.resets.contains_key(&port.name))
                && key_of(id).zip(key_of(far.node)).is_some_and(|(a, b)| a != b)
            {
                let [a, b] = [id.min(far.node), id.max(far.node)].map(|id| &fabric.nodes[id].name);
                faults.push(format!("{a} and {b} have different keys"));
            }
        }
    }
    faults.sort();
    faults.dedup();
    ensure!(
        faults.is_empty(),
        "put the MD5 key on every node first:\n{}",
        listed(&faults, 10).trim_end()
    );
    Ok(())
}

fn digests<'a>(live: &Live<'a>, id: NodeId, salt: &str) -> Result<Digests<'a>> {
    let files = live.fabric.key_files(id);
    if files.is_empty() {
        return Ok(Digests::new());
    }
    // The daemon ignores a BOM, and the space around a key.
    let digest = |file: &&str| {
        format!(
            "bom=$(printf '\\357\\273\\277')\n\
             key=$(LC_ALL=C sed \"s/^$bom//; s/^[[:space:]]*//; s/[[:space:]]*\\$//; /^\\$/d\" 2> /dev/null < {})\n\
             if [ -n \"$key\" ]; then printf %s \"{salt}$key\" | sha256sum; else echo; fi\n",
            quote(file)
        )
    };
    let printed = live
        .via
        .run(&live.fabric.nodes[id].name, &files.iter().map(digest).collect::<String>())?
        .stdout;
    let lines = printed.lines().map(|line| Some(line.to_owned()).filter(|line| !line.is_empty()));
    Ok(files.into_iter().zip(lines).collect())
}
