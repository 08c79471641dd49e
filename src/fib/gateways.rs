//! The nexthop objects for single gateways, and the ids of all nexthop objects.

use std::collections::{BTreeMap, BTreeSet};

use super::Pipeline;
use super::kernel::{Gateway, Mode, NexthopId, Op};

/// Hands out nexthop ids, far above those that people, the kernel and FRR choose.
pub(super) struct Ids {
    planner: usize,
    next: u32,
    /// The ids in its range that were taken at the last audit, by anyone.
    pub taken: BTreeSet<NexthopId>,
}

impl Ids {
    const FIRST: u32 = 1_000_000_000;
    const PER_PLANNER: u32 = 50_000_000;

    pub fn of_planner(planner: usize) -> Ids {
        Ids { planner, next: 0, taken: BTreeSet::new() }
    }

    pub fn planner_of(id: NexthopId) -> Option<usize> {
        Some((id.0.checked_sub(Ids::FIRST)? / Ids::PER_PLANNER) as usize)
    }

    pub fn could_be_ours(&self, id: NexthopId) -> bool {
        Ids::planner_of(id) == Some(self.planner)
    }

    pub fn allocate(&mut self) -> NexthopId {
        loop {
            let id = NexthopId(Ids::FIRST + self.planner as u32 * Ids::PER_PLANNER + self.next);
            self.next = (self.next + 1) % Ids::PER_PLANNER;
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
        created: u64,
        groups: usize,
    },
    Refused,
    Banned,
}

#[derive(Default)]
pub(super) struct Gateways {
    states: BTreeMap<Gateway, State>,
    maybe_unused: bool,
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
                let op = Op::Gateway { id, gateway, protocol, mode: Mode::Create };
                State::Made { id, created: pipeline.push(op), groups: 0 }
            });
            if let State::Made { created, .. } = state {
                waiting |= !pipeline.is_answered(*created);
                usable.push(gateway);
            }
        }
        (!waiting).then(|| usable.into())
    }

    /// Returns false if the gateway already has an object.
    pub fn adopt(&mut self, gateway: Gateway, id: NexthopId) -> bool {
        self.maybe_unused = true;
        let vacant = !self.states.contains_key(&gateway);
        self.states.entry(gateway).or_insert(State::Made { id, created: 0, groups: 0 });
        vacant
    }

    pub fn id(&self, gateway: &Gateway) -> Option<NexthopId> {
        match self.states.get(gateway)? {
            State::Made { id, .. } => Some(*id),
            State::Refused | State::Banned => None,
        }
    }

    /// Whether the kernel has taken the gateway's object.
    pub fn is_made(&self, gateway: &Gateway, pipeline: &Pipeline) -> bool {
        matches!(self.states.get(gateway), Some(State::Made { created, .. }) if pipeline.is_answered(*created))
    }

    pub fn ready(&self) -> impl Iterator<Item = (Gateway, NexthopId)> {
        self.states.iter().filter_map(|(gateway, state)| match state {
            State::Made { id, .. } => Some((*gateway, *id)),
            State::Refused | State::Banned => None,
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
        unused
    }

    /// Returns the object to delete, if there is one.
    pub fn ban(&mut self, gateway: Gateway) -> Option<NexthopId> {
        let id = self.id(&gateway);
        self.states.insert(gateway, State::Banned);
        id
    }

    pub fn is_banned(&self, gateway: &Gateway) -> bool {
        matches!(self.states.get(gateway), Some(State::Banned))
    }

    pub fn pardon(&mut self, gateway: Gateway) {
        if self.is_banned(&gateway) {
            self.states.remove(&gateway);
        }
    }

    /// Returns whether the refused object was still the gateway's current one.
    pub fn refuse(&mut self, gateway: Gateway, id: NexthopId) -> bool {
        let current = self.id(&gateway) == Some(id);
        if current {
            self.states.insert(gateway, State::Refused);
        }
        current
    }

    pub fn forget(&mut self, gateway: Gateway) {
        self.states.remove(&gateway);
    }

    pub fn forget_refusals(&mut self) {
        self.states.retain(|_, state| !matches!(state, State::Refused));
    }
}
