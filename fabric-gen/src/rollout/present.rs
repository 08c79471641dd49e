//! What each machine has before a change: as it answers, or as an older intent describes it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use fabric_core::api::Drain;
use rayon::prelude::*;

use crate::live::{Observation, RunningConfig, Session, configured_ports};
use crate::model::{Daemon, Fabric, HostChoice, Machine, NodeId, Role, State, session_name};
use crate::output::Renderer;
use crate::setup::{self, Adjustment, Earlier, Setup};

pub enum Standing {
    Present(Box<Present>),
    /// It is about to be started, with its new files.
    New,
    /// It does not answer.
    LeftOut,
}

pub struct Present {
    pub setup: Setup,
    pub adjustments: Vec<Adjustment>,
    pub runs_networkd: bool,
    /// None for a server.
    pub routing: Option<Routing>,
}

pub struct Routing {
    pub sessions: BTreeMap<String, Session>,
    pub config: RunningConfig,
    /// The sessions that need a reset even if the config's text stays, and those of them that do
    /// for a new MD5 key.
    pub waiting: BTreeSet<String>,
    pub new_keys: BTreeSet<String>,
    pub can_defer_resets: bool,
    pub is_drained: bool,
}

impl Standing {
    pub fn present(&self) -> Option<&Present> {
        if let Standing::Present(present) = self { Some(present) } else { None }
    }

    pub fn observed(observation: &Observation) -> Standing {
        let routing = observation.speaker.iter().flatten().next().map(|speaker| {
            let running = speaker.running.as_ref();
            let new_keys = running.map(|it| it.new_keys.clone()).unwrap_or_default();
            let deferred = running.into_iter().flat_map(|it| &it.status.deferred_resets);
            Routing {
                sessions: speaker.sessions.clone(),
                config: running.map_or(RunningConfig::AsWanted, |it| it.config.clone()),
                waiting: deferred.chain(&new_keys).cloned().collect(),
                new_keys,
                can_defer_resets: running.is_some_and(|it| it.can_defer_resets),
                is_drained: running.is_some_and(|it| it.status.drain != Drain::Off),
            }
        });
        Standing::Present(Box::new(Present {
            setup: observation.setup.clone(),
            adjustments: observation.adjustments.clone(),
            runs_networkd: observation.runs_networkd,
            routing,
        }))
    }

    /// For each machine of `new`, if the fabric runs just as `old` says, with all its files installed.
    pub fn by_intent(old: &Fabric, new: &Fabric) -> Result<BTreeMap<Machine, Standing>> {
        let by_name: HashMap<&str, Machine> =
            old.machines(HostChoice::Routed).into_iter().map(|it| (old.name_of(it), it)).collect();
        let sides = Sides { old, new, before: Renderer::new(old)?, after: Renderer::new(new)? };
        let standing = |machine| {
            let standing = match by_name.get(new.name_of(machine)) {
                Some(&was) => Standing::Present(Box::new(sides.present(was, machine)?)),
                None => Standing::New,
            };
            Ok((machine, standing))
        };
        Vec::from_par_iter(new.machines(HostChoice::Routed).into_par_iter().map(standing))
            .into_iter()
            .collect()
    }
}

struct Sides<'a> {
    old: &'a Fabric,
    new: &'a Fabric,
    before: Renderer<'a>,
    after: Renderer<'a>,
}

impl Sides<'_> {
    fn present(&self, was: Machine, is: Machine) -> Result<Present> {
        let mut setup = Setup::wanted(self.old, &self.before, was)?;
        let wanted = Setup::wanted(self.new, &self.after, is)?;
        // The ports that gain a cable are there, and down.
        wanted
            .ports
            .keys()
            .filter(|name| *name != setup::BRIDGE)
            .for_each(|name| _ = setup.ports.entry(name.clone()).or_default());
        let (routing, earlier) = match (was, is) {
            (Machine::Node(old_id), Machine::Node(id)) => {
                let routing = self.routing(old_id, id)?;
                let ports = configured_ports(self.new, id, &routing.sessions);
                let earlier = Earlier::of_node(self.new, id, ports, routing.config.both());
                (Some(routing), earlier)
            }
            _ => (None, Earlier::of_server()),
        };
        let adjustments = setup::adjustments(&setup, &wanted, &earlier);
        // Nothing else needs them, and there can be 50,000 machines.
        setup.sysctls.clear();
        Ok(Present { setup, adjustments, runs_networkd: false, routing })
    }

    /// Another daemon's config is compared as the one that fabricbgpd would have in its place.
    fn routing(&self, old_id: NodeId, id: NodeId) -> Result<Routing> {
        let config = match self.before.config(old_id)? == self.after.config(id)? {
            true => RunningConfig::AsWanted,
            false => RunningConfig::Other(Box::new([
                self.before.speaker_config(old_id)?,
                self.after.speaker_config(id)?,
            ])),
        };
        let sessions = self.old.sessions(old_id).into_iter().map(|session| {
            let (port, is_uplink_or_global) = (
                Some(session.port.name.clone()),
                matches!(session.role, Role::Uplink | Role::Global),
            );
            (
                session_name(Daemon::Fabricbgpd, &session),
                Session { port, is_uplink_or_global, ..Session::default() },
            )
        });
        Ok(Routing {
            sessions: sessions.collect(),
            config,
            waiting: BTreeSet::new(),
            new_keys: BTreeSet::new(),
            can_defer_resets: true,
            is_drained: self.old.nodes[old_id].state == State::Drained,
        })
    }
}
