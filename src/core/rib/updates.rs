//! What the RIB has for one neighbor, ready to be encoded.

use ipnet::IpNet;

use crate::types::{Family, PerFamily};
use crate::wire::{Attributes, NextHopField, PathId};

/// Prefixes that go out with the same attributes.
pub struct Announcement {
    pub family: Family,
    pub attributes: Attributes,
    pub next_hop: NextHopField,
    pub path_id: PathId,
    pub prefixes: Vec<IpNet>,
}

#[derive(Default)]
pub struct Updates {
    /// By path identifier, which is 0 for all but reflectors and clients.
    pub withdrawn: Vec<PerFamily<Vec<IpNet>>>,
    pub announced: Vec<Announcement>,
}

impl Updates {
    pub(super) fn withdraw(&mut self, PathId(path_id): PathId, prefix: IpNet) {
        let index = path_id as usize;
        if index >= self.withdrawn.len() {
            self.withdrawn.resize_with(index + 1, Default::default);
        }
        self.withdrawn[index][Family::of(&prefix)].push(prefix);
    }
}
