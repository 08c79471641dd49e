//! Decides, before anything is touched, whether the fabric can bear the change.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, ensure};
use fabric_core::api::Quarantine;

use crate::live::Survey;
use crate::model::{End, Fabric, Far, Link, NodeId, Role, State, Tier, session_name};
use crate::sim;
use crate::wording::some_of;

/// The new intent with the faults that the fabric has already, and that no config will mend.
pub struct Actual {
    /// Without the links that are down, quarantined or drained by command, and with the nodes that an operator has drained by
    /// command.
    pub fabric: Fabric,
    pub broken: HashSet<End>,
    /// With the broken ones, so that the simulator knows which racks belong together.
    all_links: Vec<Link>,
    /// The leaves that have no working uplink even now.
    stranded: HashSet<String>,
    /// The links that an operator has drained or shut down, under a name that their neighbor loses.
    pub forgotten_orders: BTreeSet<String>,
}

impl Actual {
    /// `is_new` tells the nodes that are about to be started from those that are left out.
    pub fn new(fabric: &Fabric, survey: &Survey, is_new: impl Fn(NodeId) -> bool) -> Actual {
        let mut actual = fabric.clone();
        let (mut down, mut drained) = (HashSet::new(), HashSet::new());
        let (mut stranded, mut forgotten_orders) = (HashSet::new(), BTreeSet::new());
        let is_left_out = |id: NodeId| survey.speaker(id).is_none() && !is_new(id);
        for (id, node) in fabric.nodes.iter().enumerate() {
            let Some(speaker) = survey.speaker(id) else {
                // Only the other end can tell whether its links are up.
                down.extend(node.ports.iter().filter(|_| !is_new(id)).map(|port| (id, &port.name)));
                stranded.extend(is_left_out(id).then(|| node.name.clone()));
                continue;
            };
            for session in fabric.sessions(id) {
                let Some(found) = speaker.sessions.get(&session_name(node.daemon, &session)) else {
                    // A link to a node that is left out cannot be brought up.
                    let far = session.port.far.end().map(|far| far.node);
                    down.extend(far.is_some_and(is_left_out).then_some((id, &session.port.name)));
                    // With new addresses, the link's sessions have other names.
                    let port = Some(&session.port.name);
                    let old = || speaker.sessions.values().filter(|it| it.port.as_ref() == port);
                    if old().next().is_some() && old().all(|it| it.down.is_some()) {
                        down.insert((id, &session.port.name));
                    }
                    if !session.port.is_drained
                        && old().any(|it| it.is_drained_by_command || it.is_shut_down)
                    {
                        forgotten_orders.insert(format!("{}:{}", node.name, session.port.name));
                    }
                    continue;
                };
                down.extend(found.down.is_some().then_some((id, &session.port.name)));
                let is_avoided =
                    found.is_drained_by_command || found.link.quarantine == Quarantine::Quarantined;
                drained.extend(is_avoided.then_some((id, &session.port.name)));
            }
            let mut uplinks =
                speaker.sessions.values().filter(|it| it.is_uplink_or_global).peekable();
            if uplinks.peek().is_some()
                && uplinks.all(|it| it.down.is_some() || it.is_drained_by_command)
            {
                stranded.insert(node.name.clone());
            }
            if speaker.running.as_ref().is_some_and(|it| it.status.drained_by_command) {
                actual.nodes[id].state = State::Drained;
            }
        }
        // A link that only one end has configured is one that this change brings up.
        let key = |end: End| (end.node, &fabric.port(end).name);
        let is_broken = |&end: &End| {
            let far = fabric.port(end).far.end().unwrap_or(end);
            let ends = [end, far].map(key);
            ends.iter().all(|end| down.contains(end))
                || ends.iter().any(|end| drained.contains(end))
        };
        let broken: HashSet<End> = fabric.ends().filter(is_broken).collect();
        actual.links.retain(|link| !broken.contains(&link.a));
        Actual {
            fabric: actual,
            broken,
            all_links: fabric.links.clone(),
            stranded,
            forgotten_orders,
        }
    }

    /// Whether the change has failed unless this port's sessions are up, and on the right cable.
    pub fn must_come_up(&self, end: End) -> bool {
        !self.broken.contains(&end) && !matches!(self.fabric.port(end).far, Far::Server(_))
    }

    /// Those that are broken, or that the intent drains.
    fn out_of_use(&self) -> HashSet<End> {
        let drained = self.fabric.ends().filter(|&end| self.fabric.port(end).is_drained);
        drained.chain(self.broken.iter().copied()).collect()
    }

    pub fn check_racks_stay_connected(&self) -> Result<()> {
        let (fabric, out_of_use) = (&self.fabric, self.out_of_use());
        let drained: Vec<&String> = fabric
            .switches()
            .filter(|node| node.state == State::Drained)
            .map(|node| &node.name)
            .collect();
        // A whole Clos is connected by construction, and a large one takes minutes to simulate.
        if fabric.is_clos()
            && drained.is_empty()
            && fabric.absent.is_empty()
            && out_of_use.is_empty()
        {
            return Ok(());
        }
        let whole = Fabric { links: self.all_links.clone(), ..fabric.clone() };
        let mut reach = sim::without_drained(&whole, &out_of_use)?;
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

    /// Each leaf, and each pod or Dragonfly+ group, must keep this share of its uplinks: of those
    /// in the intent, or of those that it has now if that is more.
    pub fn check_capacity(&self, survey: &Survey, least_percent: f64) -> Result<()> {
        let (nodes, out_of_use) = (&self.fabric.nodes, self.out_of_use());
        let mut uplinks: BTreeMap<String, [usize; 2]> = BTreeMap::new();
        let is_live = |id: NodeId| nodes[id].state == State::Live;
        for (id, node) in nodes.iter().enumerate() {
            let owner = match (node.tier, node.place.pod) {
                (Tier::Leaf, _) if is_live(id) && survey.speaker(id).is_some() => node.name.clone(),
                (Tier::Spine, Some(pod)) => {
                    let plane = node.place.plane.map(|plane| format!(" of plane {plane}"));
                    format!("pod {pod}{}", plane.unwrap_or_default())
                }
                _ => continue,
            };
            let sessions = self.fabric.sessions(id);
            let planned = || {
                sessions
                    .iter()
                    .filter(|session| matches!(session.role, Role::Uplink | Role::Global))
            };
            let works = |far| matches!(far, Far::Node(end) if is_live(end.node) && !out_of_use.contains(&end));
            let running =
                survey.speaker(id).into_iter().flat_map(|speaker| speaker.sessions.values());
            let [kept, all] = uplinks.entry(owner).or_default();
            *kept += planned().filter(|session| is_live(id) && works(session.port.far)).count();
            *all += planned()
                .count()
                .max(running.filter(|session| session.is_uplink_or_global).count());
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
