//! Decides, before anything is touched, whether the fabric can bear the change.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};

use crate::live::Survey;
use crate::model::{End, Fabric, Far, Link, NodeId, Role, State, Tier, session_name};
use crate::sim;
use crate::wording::some_of;

/// The new intent with the faults that the fabric has already, and that no config will mend.
pub struct Actual {
    /// Without the broken and the drained links, and with the nodes that an operator has drained by
    /// command.
    pub fabric: Fabric,
    pub broken: HashSet<End>,
    /// With the broken ones, so that the simulator knows which racks belong together.
    all_links: Vec<Link>,
    /// The leaves that have no working uplink even now.
    stranded: HashSet<String>,
}

impl Actual {
    pub fn new(fabric: &Fabric, survey: &Survey) -> Actual {
        let mut actual = fabric.clone();
        let (mut down, mut drained) = (HashSet::new(), HashSet::new());
        let mut stranded = HashSet::new();
        for (id, node) in fabric.nodes.iter().enumerate() {
            let Some(speaker) = survey.speaker(id) else { continue };
            for session in fabric.sessions(id) {
                let Some(found) = speaker.sessions.get(&session_name(node.daemon, &session)) else {
                    continue;
                };
                down.extend(found.down.is_some().then_some((id, &session.port.name)));
                drained.extend(found.is_drained.then_some((id, &session.port.name)));
            }
            let mut uplinks = speaker.sessions.values().filter(|it| it.is_uplink).peekable();
            if uplinks.peek().is_some() && uplinks.all(|it| it.down.is_some() || it.is_drained) {
                stranded.insert(node.name.clone());
            }
            if speaker.status.as_ref().is_some_and(|status| status.drained_by_command) {
                actual.nodes[id].state = State::Drained;
            }
        }
        // A link that only one end has configured is one that this change brings up.
        let key = |end: End| (end.node, &fabric.port(end).name);
        let is_broken = |&end: &End| {
            let far = if let Far::Node(far) = fabric.port(end).far { far } else { end };
            let ends = [end, far].map(key);
            ends.iter().all(|end| down.contains(end))
                || ends.iter().any(|end| drained.contains(end))
        };
        let broken: HashSet<End> = fabric.ends().filter(is_broken).collect();
        actual.links.retain(|link| !broken.contains(&link.a));
        Actual { fabric: actual, broken, all_links: fabric.links.clone(), stranded }
    }

    pub fn check_racks_stay_connected(&self) -> Result<()> {
        let fabric = &self.fabric;
        let drained: Vec<&String> = fabric
            .switches()
            .filter(|node| node.state == State::Drained)
            .map(|node| &node.name)
            .collect();
        // A whole Clos is connected by construction, and a large one takes minutes to simulate.
        if fabric.is_clos()
            && drained.is_empty()
            && fabric.absent.is_empty()
            && self.broken.is_empty()
        {
            return Ok(());
        }
        let whole = Fabric { links: self.all_links.clone(), ..fabric.clone() };
        let mut reach = sim::without_drained(&whole, &self.broken)?;
        // Whoever drains a leaf means to take its rack out, and a stranded one has nothing to lose.
        reach
            .racks_cut_off
            .retain(|rack| !drained.contains(&rack) && !self.stranded.contains(rack));
        let without = match drained.is_empty() {
            true => String::new(),
            false => format!("without {}, ", some_of(&drained, 4)),
        };
        ensure!(
            reach.racks_cut_off.is_empty(),
            "{without}the simulator shows racks cut off: {}",
            some_of(&reach.racks_cut_off, 8)
        );
        let pairs: Vec<_> =
            reach.unreachable.iter().map(|it| format!("{} to {}", it.from, it.to)).collect();
        ensure!(
            reach.is_sound(),
            "{without}the simulator shows no path from {}",
            some_of(&pairs, 4)
        );
        Ok(())
    }

    /// Each leaf, and each pod under super-spines, must keep this share of its uplinks: of those
    /// in the intent, or of those that it has now if that is more.
    pub fn check_capacity(&self, survey: &Survey, least_percent: f64) -> Result<()> {
        let nodes = &self.fabric.nodes;
        let mut uplinks: BTreeMap<String, [usize; 2]> = BTreeMap::new();
        let is_live = |id: NodeId| nodes[id].state == State::Live;
        for (id, node) in nodes.iter().enumerate() {
            let owner = match (node.tier, node.place.pod) {
                (Tier::Leaf, _) if is_live(id) => node.name.clone(),
                (Tier::Spine, Some(pod)) => {
                    let plane = node.place.plane.map(|plane| format!(" of plane {plane}"));
                    format!("pod {pod}{}", plane.unwrap_or_default())
                }
                _ => continue,
            };
            let sessions = self.fabric.sessions(id);
            let planned = || sessions.iter().filter(|session| session.role == Role::Uplink);
            let works = |far| matches!(far, Far::Node(end) if is_live(end.node) && !self.broken.contains(&end));
            let running =
                survey.speaker(id).into_iter().flat_map(|speaker| speaker.sessions.values());
            let [kept, all] = uplinks.entry(owner).or_default();
            *kept += planned().filter(|session| is_live(id) && works(session.port.far)).count();
            *all += planned().count().max(running.filter(|session| session.is_uplink).count());
        }
        for (owner, [kept, all]) in uplinks.into_iter().filter(|(_, [_, all])| *all > 0) {
            let percent = 100.0 * kept as f64 / all as f64;
            ensure!(
                percent >= least_percent,
                "{owner} would keep {percent:.0}% of its uplinks, and --min-capacity is {least_percent}%"
            );
        }
        Ok(())
    }
}
