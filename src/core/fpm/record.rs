//! What fpmsyncd has been told, since it cannot be asked, and forgets nothing when we go.
//!
//! It answers no deletion, so one may be lost with the connection and nobody would know. What has
//! been removed therefore stays in *doubt* until a write that came well after it has been answered.
//!
//! A record is changed only by [`Entry`]s. The daemon keeps those on disk for its next run.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::message::{Kind, Member};
use crate::fib::Destination;
use crate::fib::backend::NexthopId;
use crate::nexthop::NextHopSet;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Group(NexthopId, Vec<Member>),
    DeleteGroup(NexthopId),
    Route(Destination, Held),
    DeleteRoute(Destination),
    /// There may be a route of this kind, or with `None` of one that is not known.
    Doubt(Destination, Option<Kind>),
    /// All that came before the last `Age` has arrived.
    Age,
}

/// Where a route points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Held {
    Group(NexthopId),
    /// With the FIB's id for its next hops, which fpmsyncd is not told.
    Inline(NexthopId),
    Discard,
}

impl Held {
    pub fn kind(self) -> Kind {
        match self {
            Held::Group(_) => Kind::Group,
            Held::Inline(_) => Kind::Inline,
            Held::Discard => Kind::Discard,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Group {
    pub members: Vec<Member>,
    pub routes: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Doubts {
    pub routes: BTreeSet<(Destination, Option<Kind>)>,
    pub groups: BTreeMap<NexthopId, Vec<Member>>,
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub(super) routes: HashMap<Destination, Held>,
    pub(super) groups: BTreeMap<NexthopId, Group>,
    /// From before the last [`Entry::Age`], and from after it.
    pub(super) doubts: [Doubts; 2],
}

impl Record {
    pub fn apply(&mut self, entry: &Entry) {
        let newer = &mut self.doubts[1];
        let old = match *entry {
            Entry::Route(destination, held) => {
                self.count_use(held, 1);
                self.routes.insert(destination, held)
            }
            Entry::DeleteRoute(destination) => {
                let old = self.routes.remove(&destination);
                newer.routes.insert((destination, old.map(Held::kind)));
                old
            }
            Entry::Group(id, ref members) => {
                return self.groups.entry(id).or_default().members.clone_from(members);
            }
            Entry::DeleteGroup(id) => {
                return newer.groups.extend(self.groups.remove(&id).map(|it| (id, it.members)));
            }
            Entry::Doubt(destination, kind) => {
                newer.routes.insert((destination, kind));
                return;
            }
            Entry::Age => return self.doubts = [std::mem::take(newer), Doubts::default()],
        };
        old.into_iter().for_each(|held| self.count_use(held, -1));
    }

    fn count_use(&mut self, held: Held, change: isize) {
        if let Held::Group(id) = held
            && let Some(group) = self.groups.get_mut(&id)
        {
            group.routes = group.routes.saturating_add_signed(change);
        }
    }

    /// Whether the group has just these next hops.
    pub(super) fn has_group(&self, id: NexthopId, set: &NextHopSet) -> bool {
        let wanted = set.gateways.iter().map(|gateway| (*gateway, set.weight_of(gateway)));
        let members = self.groups.get(&id).into_iter().flat_map(|group| &group.members);
        members.map(|member| (member.gateway, member.weight.into())).eq(wanted)
    }

    /// The fewest entries that make an empty record into this one.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for doubts in &self.doubts {
            entries.push(Entry::Age);
            entries.extend(
                doubts.routes.iter().map(|&(destination, kind)| Entry::Doubt(destination, kind)),
            );
            for (&id, members) in &doubts.groups {
                entries.extend([Entry::Group(id, members.clone()), Entry::DeleteGroup(id)]);
            }
        }
        entries.extend(self.groups.iter().map(|(&id, it)| Entry::Group(id, it.members.clone())));
        entries.extend(
            self.routes.iter().map(|(&destination, &held)| Entry::Route(destination, held)),
        );
        entries
    }
}
