//! Link state past slow spines: reports our lost uplinks, and acts on other leaves' notices.
//!
//! A notice only makes the FIB hide a member early, as an anchor does. It never reaches the RIB, so
//! nothing is selected or advertised for it.

use std::collections::{BTreeMap, BTreeSet};

use super::actions::WarningLimit;
use super::event::Topic;
use super::neighbors::{Context, Neighbors};
use crate::api;
use crate::relay::Notices;
use crate::settings::Config;
use crate::types::Role;
use crate::wire::{Adjacency, Router};

#[derive(Default)]
pub(super) struct Relay {
    /// Some neighbor has the family.
    is_in_use: bool,
    heard: u64,
    followed: u64,
    notes: WarningLimit,
}

impl Relay {
    pub fn configure(&mut self, config: &Config, notices: &mut Notices) {
        self.is_in_use = config.neighbors.iter().any(|it| it.link_state);
        notices.set_relay(config.relay);
        if !self.is_in_use {
            notices.set_own(BTreeSet::new());
        }
    }

    /// Call it after each change of the neighbors, which `have_changed` in more than their input.
    pub fn follow(&mut self, have_changed: bool, neighbors: &mut Neighbors, context: &mut Context) {
        if !self.is_in_use || context.node.is_exiting {
            return;
        }
        if have_changed {
            context.notices.set_own(lost_spines(neighbors, context.config));
        }
        let woken = Vec::from_iter(std::iter::from_fn(|| context.notices.poll_woken()));
        if !woken.is_empty() {
            neighbors.request_writes(woken, context);
        }
        while let Some(adjacency) = context.notices.poll_news() {
            self.act_on(adjacency, context);
        }
    }

    fn act_on(
        &mut self,
        Adjacency { local: leaf, remote: spine }: Adjacency,
        context: &mut Context,
    ) {
        let Context { now, config, routing, actions, .. } = context;
        self.heard += 1;
        let names = config.far_links.get(&spine.router_id).into_iter().flatten();
        let ports =
            Vec::from_iter(names.filter_map(|name| Some(routing.ports().named(name)?.index)));
        routing.chip.fpm.iter_mut().for_each(|fpm| fpm.expect_loss(*now, leaf.router_id, &ports));
        if routing.fib.expect_loss(*now, leaf.router_id, &ports) {
            self.followed += 1;
            routing.write_to_kernel(*now, actions);
            if self.notes.allows(*now) {
                let text = format!(
                    "{} has lost {}: routing round that ahead of BGP",
                    leaf.router_id, spine.router_id
                );
                actions.note(Topic::Relay, None, text);
            }
        }
    }

    pub fn status(&self, config: &Config, notices: &Notices) -> Option<api::Relay> {
        let describe =
            |it: Adjacency| api::LostLink { leaf: it.local.router_id, spine: it.remote.router_id };
        self.is_in_use.then(|| api::Relay {
            is_relay: config.relay,
            sessions: notices.session_count(),
            lost_links: notices.all().into_iter().map(describe).collect(),
            notices_heard: self.heard,
            notices_followed: self.followed,
        })
    }
}

/// Those that we have had an uplink to, and have none to now. Parallel cables count together.
fn lost_spines(neighbors: &Neighbors, config: &Config) -> BTreeSet<Adjacency> {
    let local = Router { router_id: config.router_id, asn: config.asn };
    let mut is_reached = BTreeMap::new();
    for uplink in neighbors.iter().filter(|it| it.settings.role == Role::Uplink) {
        if let (Some(session), None) = (&uplink.negotiated, uplink.attachment.vrf) {
            let remote = Router { router_id: session.router_id, asn: session.asn };
            *is_reached.entry(Adjacency { local, remote }).or_default() |=
                uplink.can_carry_traffic();
        }
    }
    is_reached
        .into_iter()
        .filter(|&(_, is_reached): &(_, bool)| !is_reached)
        .map(|it| it.0)
        .collect()
}
