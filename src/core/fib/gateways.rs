//! The nexthop objects for single gateways, and the ids of all nexthop objects.

use std::collections::{BTreeMap, BTreeSet};

use super::backend::{Mode, NexthopId, Tunnel};
use super::pipeline::{Batch, Pipeline};
use super::tunnels::Tunnels;
use crate::nexthop::Gateway;

/// Hands out nexthop ids, far above those that people, the kernel and FRR choose.
#[derive(Default)]
pub(super) struct Ids {
    next: u32,
    /// The ids in our range that were taken at the last audit, by anyone.
    pub taken: BTreeSet<NexthopId>,
}

impl Ids {
    const FIRST: u32 = 1_000_000_000;
    const COUNT: u32 = 50_000_000;

    /// The whole range above `FIRST` counts, since version 0.1.0 numbers the objects of pins there.
    pub fn could_be_ours(id: NexthopId) -> bool {
        id.0 >= Ids::FIRST
    }

    /// Goes on from this place in the range.
    pub fn skip_to(&mut self, number: u32) {
        self.next = number % Ids::COUNT;
    }

    pub fn allocate(&mut self) -> NexthopId {
        loop {
            let id = NexthopId(Ids::FIRST + self.next);
            self.next = (self.next + 1) % Ids::COUNT;
            if !self.taken.contains(&id) {
                return id;
            }
        }
    }
}

enum State {
    /// Usable once batch `created` is answered. So a gateway that the kernel refuses never takes
    /// a whole group down with it.
    Made {
        id: NexthopId,
        created: Batch,
        /// How many groups have it as a member.
        groups: usize,
    },
    Refused,
    /// It has failed. It is not made again, although some routes have yet to stop asking for it.
    Invalid,
}

#[derive(Default)]
pub(super) struct Gateways {
    states: BTreeMap<Gateway, State>,
    maybe_unused: bool,
    pub tunnels: Tunnels,
}

impl Gateways {
    /// Those of `wanted` that can be used, or `None` while some are still being made.
    pub fn prepare(
        &mut self,
        wanted: &[Gateway],
        protocol: u8,
        ids: &mut Ids,
        pipeline: &mut Pipeline,
    ) -> Option<Box<[Gateway]>> {
        let mut usable = Vec::with_capacity(wanted.len());
        let mut waiting = false;
        for &gateway in wanted {
            let state = self.states.entry(gateway).or_insert_with(|| {
                self.maybe_unused = true;
                let id = ids.allocate();
                let op =
                    self.tunnels.prepare_gateway(id, gateway, protocol, Mode::Create, pipeline);
                State::Made { id, created: pipeline.push(op), groups: 0 }
            });
            if let State::Made { created, .. } = state {
                waiting |= !pipeline.is_answered(*created);
                usable.push(gateway);
            }
        }
        (!waiting).then(|| usable.into())
    }

    /// A gateway that already has an object keeps it.
    pub fn adopt(&mut self, gateway: Gateway, id: NexthopId) {
        self.maybe_unused = true;
        self.states.entry(gateway).or_insert(State::Made {
            id,
            created: Batch::default(),
            groups: 0,
        });
    }

    pub fn id(&self, gateway: &Gateway) -> Option<NexthopId> {
        match self.states.get(gateway)? {
            State::Made { id, .. } => Some(*id),
            State::Refused | State::Invalid => None,
        }
    }

    /// Whether the kernel has taken the gateway's object.
    pub fn is_made(&self, gateway: &Gateway, pipeline: &Pipeline) -> bool {
        matches!(self.states.get(gateway), Some(State::Made { created, .. }) if pipeline.is_answered(*created))
    }

    pub fn objects(&self) -> impl Iterator<Item = (Gateway, NexthopId)> {
        self.states.iter().filter_map(|(gateway, state)| match state {
            State::Made { id, .. } => Some((*gateway, *id)),
            State::Refused | State::Invalid => None,
        })
    }

    /// Records that a group's members have gone from `old` to `new`.
    pub fn exchange(&mut self, old: &[Gateway], new: &[Gateway]) {
        for (members, change) in [(new, 1), (old, -1)] {
            for gateway in members {
                if let Some(State::Made { groups, .. }) = self.states.get_mut(gateway) {
                    *groups = groups.saturating_add_signed(change);
                    self.maybe_unused |= *groups == 0;
                }
            }
        }
    }

    pub fn take_unused(&mut self) -> Vec<NexthopId> {
        let mut unused = Vec::new();
        if std::mem::take(&mut self.maybe_unused) {
            self.states.retain(|_, state| match state {
                State::Made { id, groups: 0, .. } => {
                    unused.push(*id);
                    false
                }
                _ => true,
            });
        }
        self.tunnels.may_be_unused |= !unused.is_empty();
        unused
    }

    pub fn delete_unused_tunnels(&mut self, pipeline: &mut Pipeline) {
        let is_made = |it: &Gateway| matches!(self.states.get(it), Some(State::Made { .. }));
        self.tunnels.delete_unused(is_made, pipeline);
    }

    /// Returns how many tunnels were missing or altered.
    pub fn tunnels_read(&mut self, found: &[(Tunnel, bool)]) -> u64 {
        self.tunnels.audited(found, |it| matches!(self.states.get(it), Some(State::Made { .. })))
    }

    /// Writes a gateway's object again.
    pub fn rewrite(
        &mut self,
        id: NexthopId,
        gateway: Gateway,
        protocol: u8,
        pipeline: &mut Pipeline,
    ) {
        let op = self.tunnels.prepare_gateway(id, gateway, protocol, Mode::Replace, pipeline);
        pipeline.push(op);
    }

    /// Returns the object to delete, if there is one.
    pub fn invalidate(&mut self, gateway: Gateway) -> Option<NexthopId> {
        let id = self.id(&gateway);
        self.states.insert(gateway, State::Invalid);
        self.tunnels.may_be_unused = true;
        id
    }

    pub fn is_invalid(&self, gateway: &Gateway) -> bool {
        matches!(self.states.get(gateway), Some(State::Invalid))
    }

    pub fn revalidate(&mut self, gateway: Gateway) {
        if self.is_invalid(&gateway) {
            self.states.remove(&gateway);
        }
    }

    /// Returns whether the refused object was still the gateway's current one.
    pub fn refuse(&mut self, gateway: Gateway, id: NexthopId) -> bool {
        let current = self.id(&gateway) == Some(id);
        if current {
            self.states.insert(gateway, State::Refused);
            self.tunnels.may_be_unused = true;
        }
        current
    }

    pub fn forget(&mut self, gateway: Gateway) {
        self.tunnels.may_be_unused = true;
        self.states.remove(&gateway);
    }

    pub fn forget_refusals(&mut self) {
        self.states.retain(|_, state| !matches!(state, State::Refused));
    }
}
