//! A reload that ends no session.
//!
//! New timers or a new MD5 key need a new session, and a plain reload resets all such sessions at
//! once. With deferred resets the node runs a mixture instead: the loaded config, in which each of
//! those neighbors still has what its session was opened with. An operator can then drain one link
//! at a time, and reset its two ends together. A multihop session has no link, and a tenant's
//! must not outlast its place in a VRF, so those never wait.

use std::collections::BTreeMap;

use fabric_core::settings::{Config, Neighbor, Peer};

use super::dragonfly;

/// What becomes of a neighbor that the loaded config no longer has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    Deferred,
    AtOnce,
}

fn may_wait(neighbor: &Neighbor) -> bool {
    neighbor.multihop.is_none() && neighbor.vrf.is_none()
}

/// `loaded`, without the changes that would end the sessions of `running` that are `kept`.
pub fn mixture(
    running: &Config,
    loaded: &Config,
    removal: Removal,
    kept: impl Fn(&Peer) -> bool,
) -> Config {
    let mut neighbors: BTreeMap<Peer, Neighbor> = loaded
        .neighbors_by_identity()
        .into_iter()
        .map(|(peer, neighbor)| (peer, neighbor.clone()))
        .collect();
    // A global session must not outlast the table of minimal paths, nor an uplink run beside it.
    let is_allowed = |old: &Neighbor| dragonfly::allows(old.role, loaded.dragonfly.is_some());
    for old in
        running.neighbors.iter().filter(|old| kept(&old.peer) && may_wait(old) && is_allowed(old))
    {
        match neighbors.get_mut(&old.peer.identity()) {
            Some(new) if new.vrf.is_none() && old.needs_reset(new) => {
                *new = old.updated_in_session(new)
            }
            None if removal == Removal::Deferred => {
                neighbors.insert(old.peer.identity(), old.clone());
            }
            Some(_) | None => {}
        }
    }
    Config { neighbors: neighbors.into_values().collect(), ..loaded.clone() }
}

/// The neighbors on the links of `running` whose sessions would end if `loaded` took its place.
pub fn resets<'a>(running: &'a Config, loaded: &Config) -> Vec<&'a Peer> {
    let loaded = loaded.neighbors_by_identity();
    let must_end = |old: &&Neighbor| {
        loaded.get(&old.peer.identity()).is_none_or(|new| new.vrf.is_none() && old.needs_reset(new))
    };
    running
        .neighbors
        .iter()
        .filter(|old| may_wait(old))
        .filter(must_end)
        .map(|old| &old.peer)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[test]
    fn only_what_would_end_a_kept_session_waits() {
        let running = config("neighbors: [{interface: 'e1-3', role: uplink}]");
        let loaded = config(
            "timers: {hold: 30s}\nbfd: true\nneighbors: [{interface: 'e1-2,e4', role: uplink}]",
        );
        let waiting = |removal| {
            let mixed = mixture(&running, &loaded, removal, |peer| peer.to_string() != "e2");
            assert!(mixed.neighbors[0].bfd.is_some());
            assert_eq!(mixed.neighbors.last(), loaded.neighbors.last());
            Vec::from_iter(resets(&mixed, &loaded).iter().map(ToString::to_string))
        };
        assert_eq!(waiting(Removal::Deferred), ["e1", "e3"]);
        assert_eq!(waiting(Removal::AtOnce), ["e1"]);
    }

    #[test]
    fn a_global_session_waits_only_while_the_node_keeps_another() {
        let [none, up, one, two] =
            [("e9", "downlink"), ("e1", "uplink"), ("e1", "global"), ("e1-2", "global")].map(
                |(ports, role)| {
                    config(&format!("neighbors: [{{interface: {ports}, role: {role}}}]"))
                },
            );
        let mixed = |running, loaded| mixture(running, loaded, Removal::Deferred, |_| true);
        assert_eq!(mixed(&two, &one), two);
        for (running, loaded) in [(&two, &none), (&two, &up), (&up, &two)] {
            assert_eq!(&mixed(running, loaded), loaded);
        }
    }
}
