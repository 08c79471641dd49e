//! What reflectors and their clients are sent.
//!
//! | To | Our own routes | Paths from clients | Paths from reflectors, and from iBGP |
//! |---|---|---|---|
//! | A reflector | Yes | Yes | No |
//! | A client | Yes | Yes | Yes |
//!
//! Our own routes go with our address as their next hop, once the kernel forwards on them. The
//! others keep theirs, and go whether or not we can reach it ourselves: each client finds that out
//! for itself. So a link that fails under a reflector changes nothing that it has sent.
//!
//! A prefix has one *offer* for each next hop. Each keeps its place for as long as it lasts, and
//! that place is its path identifier. A neighbor without ADD-PATH is sent only the best.

use std::rc::Rc;

use hashbrown::HashMap;
use ipnet::IpNet;

use super::adj_out::AdjRibOut;
use super::anchor;
use super::best_path::{self, Limits, PerPath, Standing};
use super::export::{Export, ExportSettings, Offer, Suppression};
use super::path::{Path, Source};
use super::selection::Selection;
use super::settings::Settings;
use super::updates::{Announcement, Updates};
use crate::nexthop::Resolution;
use crate::store::{Interned, PerPrefix, PrefixId, PrefixSet, Prefixes};
use crate::types::{Family, NeighborId, PerFamily, Role, RouterId, Slice};
use crate::wire::PathId;

/// The most next hops that are passed on for one prefix. The best are chosen.
const MAX_OFFERS: usize = 64;

#[derive(Clone, PartialEq, Eq)]
enum Offered {
    /// With its mark.
    Own(Interned<Path>, Option<RouterId>),
    Reflected(Interned<Path>),
}

impl Offered {
    fn path(&self) -> &Interned<Path> {
        let (Offered::Own(path, _) | Offered::Reflected(path)) = self;
        path
    }

    fn has_next_hop_of(&self, other: &Offered) -> bool {
        match (self, other) {
            (Offered::Own(..), Offered::Own(..)) => true,
            (Offered::Reflected(a), Offered::Reflected(b)) => {
                a.received_next_hop.global == b.received_next_hop.global
            }
            _ => false,
        }
    }
}

/// The offers for one prefix, and so mostly for all prefixes of an UPDATE.
#[derive(Default, PartialEq, Eq)]
struct Offers {
    /// The list never gets shorter, since a neighbor may have yet to be told of a place's end.
    places: Vec<Option<Offered>>,
    best: Option<Offered>,
}

impl Offers {
    /// `wanted` has the best first.
    fn followed_by(&self, wanted: PerPath<Offered>) -> Offers {
        let place_of = |offer: &Offered| {
            self.places
                .iter()
                .position(|it| it.as_ref().is_some_and(|it| it.has_next_hop_of(offer)))
        };
        let mut places = vec![None; self.places.len().max(wanted.len())];
        let (old, new): (PerPath<_>, PerPath<_>) =
            wanted.iter().map(|it| (place_of(it), it)).partition(|it| it.0.is_some());
        for (place, offer) in old.into_iter().chain(new) {
            let place = place.or_else(|| places.iter().position(Option::is_none));
            places[place.expect("there is a place for each")] = Some(offer.clone());
        }
        Offers { places, best: wanted.into_iter().next() }
    }

    /// What the neighbor should have, by path identifier. FRR takes an identifier of 0 for none.
    fn for_neighbor(
        &self,
        family: Family,
        to: &ExportSettings,
    ) -> impl Iterator<Item = (PathId, Option<&Offered>)> {
        let offers =
            if to.add_path[family] { &self.places[..] } else { std::slice::from_ref(&self.best) };
        (1..).map(PathId).zip(offers.iter().map(Option::as_ref))
    }
}

/// The latest change of a prefix's offers. The next prefix of an UPDATE nearly always repeats it.
struct Transition {
    selection: Rc<Selection>,
    own: Option<Offered>,
    from: Rc<Offers>,
    to: Rc<Offers>,
}

#[derive(Default)]
pub(super) struct Reflection {
    /// All that have been reflectors or clients. Without any, nothing here is used.
    neighbors: Vec<NeighborId>,
    has_clients: bool,
    offers: PerPrefix<Option<Rc<Offers>>>,
    no_offers: Rc<Offers>,
    /// The prefixes that have any offer.
    offered: PerFamily<PrefixSet>,
    /// Those of them that have one of our own.
    own: PrefixSet,
    latest: Option<Transition>,
}

/// Whether the route enters the fabric here: it is rising, and not from behind another switch.
pub(super) fn is_own(selection: &Selection) -> bool {
    selection.rising && !selection.has_marks()
}

impl Reflection {
    #[inline]
    pub fn is_in_use(&self) -> bool {
        !self.neighbors.is_empty()
    }

    /// Returns whether the offers of all prefixes have to be made anew.
    pub fn add_neighbor(&mut self, neighbor: NeighborId, role: Role) -> bool {
        let before = (self.is_in_use(), self.has_clients);
        if let Err(index) = self.neighbors.binary_search(&neighbor) {
            self.neighbors.insert(index, neighbor);
        }
        self.has_clients |= role == Role::Client;
        self.latest = None;
        before != (true, self.has_clients)
    }

    pub fn offered(&self, family: Family) -> &PrefixSet {
        &self.offered[family]
    }

    pub fn own(&self) -> &PrefixSet {
        &self.own
    }

    fn offers(&self, id: PrefixId) -> &Rc<Offers> {
        self.offers[id].as_ref().unwrap_or(&self.no_offers)
    }

    /// Makes the prefix's offers, and tells the neighbors for which they have changed.
    ///
    /// `installed` is the best path that the kernel has come to forward on, with its mark.
    pub fn follow_selection(
        &mut self,
        id: PrefixId,
        prefix: &IpNet,
        selection: &Rc<Selection>,
        installed: Option<(&Interned<Path>, Option<RouterId>)>,
        adj_outs: &mut [AdjRibOut],
        woken: &mut Vec<NeighborId>,
    ) {
        // While the kernel catches up, the installed path may still be one from another switch.
        let installed = installed.filter(|(path, _)| {
            is_own(selection) && matches!(path.role(), None | Some(Role::Downlink | Role::External))
        });
        let own = installed.map(|(path, mark)| Offered::Own(path.clone(), mark));
        self.own.set(id, own.is_some());
        let old = self.offers(id).clone();
        let new = self.offers_after(&old, selection, own);
        if Rc::ptr_eq(&old, &new) {
            return;
        }
        let family = Family::of(prefix);
        self.offered[family].set(id, new.best.is_some());
        self.offers[id] = Some(new.clone());
        for &neighbor in &self.neighbors {
            let adj_out = &mut adj_outs[neighbor.index()];
            if adj_out.settings().is_some_and(|to| {
                to.role.is_reflection()
                    && old.for_neighbor(family, to).ne(new.for_neighbor(family, to))
            }) {
                self.review(id, prefix, neighbor, adj_out, woken);
            }
        }
    }

    fn offers_after(
        &mut self,
        old: &Rc<Offers>,
        selection: &Rc<Selection>,
        own: Option<Offered>,
    ) -> Rc<Offers> {
        if let Some(latest) = &self.latest
            && Rc::ptr_eq(&latest.selection, selection)
            && Rc::ptr_eq(&latest.from, old)
            && latest.own == own
        {
            return latest.to.clone();
        }
        let reflected = if self.has_clients { reflectable(selection) } else { PerPath::new() };
        let wanted = own.iter().cloned().chain(reflected.into_iter().map(Offered::Reflected));
        let mut wanted: PerPath<_> = wanted.take(MAX_OFFERS).collect();
        // Our own is the best of those that we use, but a drain must not hide the others.
        wanted.sort_by_key(|offer| offer.path().is_drained());
        let new = old.followed_by(wanted);
        let to = if new == **old { old.clone() } else { Rc::new(new) };
        self.latest = Some(Transition {
            selection: selection.clone(),
            own,
            from: old.clone(),
            to: to.clone(),
        });
        to
    }

    /// Has the neighbor told of the prefix's offers, or of their end.
    pub fn review(
        &self,
        id: PrefixId,
        prefix: &IpNet,
        neighbor: NeighborId,
        adj_out: &mut AdjRibOut,
        woken: &mut Vec<NeighborId>,
    ) {
        let Some(to) = adj_out.settings() else { return };
        let (is_sent, had_updates) =
            (self.suppression(id, prefix, neighbor, to).is_none(), adj_out.has_updates());
        match is_sent {
            true => adj_out.advertise(id, true),
            false => adj_out.withdraw(id),
        }
        if !had_updates && adj_out.has_updates() {
            woken.push(neighbor);
        }
    }

    /// Why the neighbor is sent none of the prefix's offers.
    pub fn suppression(
        &self,
        id: PrefixId,
        prefix: &IpNet,
        neighbor: NeighborId,
        to: &ExportSettings,
    ) -> Option<Suppression> {
        let mut first_reason = None;
        for offer in self.offers(id).for_neighbor(Family::of(prefix), to).filter_map(|it| it.1) {
            match export(prefix, offer, neighbor, to) {
                Ok(_) => return None,
                Err(why) => _ = first_reason.get_or_insert(why),
            }
        }
        first_reason.or(Some(Suppression::NotOurs))
    }

    /// Takes a slice of the prefixes that the neighbor has yet to be told of.
    pub fn take_updates(
        &self,
        neighbor: NeighborId,
        adj_out: &mut AdjRibOut,
        slice: Slice,
        prefixes: &Prefixes,
        own: &Settings,
    ) -> Option<Updates> {
        let to = adj_out.settings().filter(|_| adj_out.has_updates())?.clone();
        let mut updates = Updates::default();
        let mut announcements = HashMap::new();
        for () in slice {
            let Some(id) = adj_out.next_dirty() else { break };
            let (prefix, is_advertised) = (prefixes[id], adj_out.advertised().contains(id));
            // Only the prefix is remembered as sent, so a place may be withdrawn that never was.
            let was_sent = adj_out.set_sent(id, is_advertised) != is_advertised;
            for (path_id, offer) in self.offers(id).for_neighbor(Family::of(&prefix), &to) {
                match offer
                    .filter(|_| is_advertised)
                    .and_then(|it| export(&prefix, it, neighbor, &to).ok())
                {
                    Some(export) => {
                        let index = *announcements.entry((export, path_id)).or_insert_with(|| {
                            updates
                                .announced
                                .push(Announcement { path_id, ..export.announcement(&to, own) });
                            updates.announced.len() - 1
                        });
                        updates.announced[index].prefixes.push(prefix);
                    }
                    None if was_sent => updates.withdraw(path_id, prefix),
                    None => {}
                }
            }
        }
        Some(updates)
    }

    /// Each path that the neighbor is sent, with the one that it is made from.
    pub fn advertised(
        &self,
        id: PrefixId,
        prefix: &IpNet,
        neighbor: NeighborId,
        to: &ExportSettings,
        own: &Settings,
    ) -> Vec<(Option<Interned<Path>>, Announcement)> {
        let announced = |(path_id, offer): (PathId, Option<&Offered>)| {
            let export = export(prefix, offer?, neighbor, to).ok()?;
            Some((
                Some(offer?.path().clone()),
                Announcement { path_id, ..export.announcement(to, own) },
            ))
        };
        self.offers(id).for_neighbor(Family::of(prefix), to).filter_map(announced).collect()
    }

    /// The prefix's id may go to another.
    pub fn forget(&mut self, id: PrefixId) {
        self.offers.reset(id);
    }

    /// Lets go of the paths that only the memory of the latest change holds.
    pub fn forget_transition(&mut self) {
        self.latest = None;
    }

    pub fn shrink(&mut self, end: PrefixId) {
        self.offers.shrink(end);
        self.own.shrink();
        self.offered.0.iter_mut().for_each(PrefixSet::shrink);
    }
}

/// For each next hop, the best of the paths that may be reflected. The best of all comes first.
fn reflectable(selection: &Selection) -> PerPath<Interned<Path>> {
    let may_be_reflected = |path: &&Interned<Path>| {
        (path.is_internal() || path.role().is_some_and(Role::is_reflection))
            && path.received_next_hop.global.is_some()
            && path
                .resolution()
                .is_some_and(|it| !matches!(it, Resolution::BfdDown | Resolution::SessionDown))
    };
    let mut paths: PerPath<_> =
        selection.paths().map(|it| it.0).filter(may_be_reflected).cloned().collect();
    let rank = |path: &Interned<Path>| {
        let attributes = path.attributes();
        let is_second_hand = path.role() != Some(Role::Client);
        (
            path.is_drained(),
            std::cmp::Reverse(path.local_pref()),
            attributes.as_path.len(),
            attributes.origin,
            is_second_hand,
            best_path::tie_break(path),
        )
    };
    paths.sort_by_key(|path| (path.received_next_hop.global, rank(path)));
    paths.dedup_by_key(|path| path.received_next_hop.global);
    paths.sort_by_key(rank);
    // A client without ADD-PATH should get one whose next hop is alive, as far as we can tell.
    let standings = best_path::decide(&paths, Limits { max_paths: 1, staying: false });
    if let Some(best) = standings.iter().position(|&it| it == Standing::Best) {
        paths[..=best].rotate_right(1);
    }
    paths
}

/// How the offer goes to the neighbor, or why it does not.
fn export<'a>(
    prefix: &IpNet,
    offered: &'a Offered,
    neighbor: NeighborId,
    to: &ExportSettings,
) -> Result<Export<'a>, Suppression> {
    let path = offered.path();
    let mark = match offered {
        Offered::Own(_, mark) => *mark,
        Offered::Reflected(_) => anchor::mark_of(path.attributes()),
    };
    let is_reflected = matches!(offered, Offered::Reflected(_));
    let next_hop = to.next_hop_for(prefix, path, is_reflected).ok_or(Suppression::Family)?;
    if path.source == Source::Neighbor(neighbor) {
        Err(Suppression::IsNextHop)
    } else if next_hop.global.map(IpNet::from) == Some(*prefix) {
        Err(Suppression::OwnNextHop)
    } else if is_reflected && to.role == Role::Reflector && path.role() != Some(Role::Client) {
        Err(Suppression::NotOurs)
    } else if !to.internal
        && to.check_peer_asn_in_path
        && path.attributes().as_path.contains(to.asn)
    {
        Err(Suppression::AsnInPath)
    } else if path.attributes().forbids_export(to.internal) {
        Err(Suppression::Community)
    } else {
        let offer = Offer { path, descended: false, mark, is_reflected };
        Export::of(prefix, Some(offer), to, |policy, path| policy.decide(prefix, path.attributes()))
            .ok_or(Suppression::Policy)
    }
}
