//! The notices of dead links that a switch has: its own, those that it has heard, and what each
//! neighbor is owed.
//!
//! A leaf that loses a spine tells its relays, and they tell the other leaves. A relay passes on
//! only what a neighbor says of itself, so a notice makes two hops and cannot loop. It lasts until
//! it is withdrawn or its session ends. No graceful restart keeps one.

use std::collections::{BTreeMap, BTreeSet};

use crate::types::{NeighborId, RouterId};
use crate::wire::{Adjacency, LinkStateUpdate, Sequence};

/// Of one neighbor. Any more are ignored, which costs only speed.
const MOST_HEARD: usize = 65_536;
/// The same for what a relay passes on, since that goes to every leaf.
const MOST_RELAYED: usize = 1024;

/// What passes on one session.
struct Exchange {
    router_id: RouterId,
    heard: BTreeMap<Adjacency, Sequence>,
    sent: BTreeMap<Adjacency, Sequence>,
    /// Where it may have yet to be told of a difference.
    dirty: BTreeSet<Adjacency>,
}

#[derive(Default)]
pub struct Notices {
    is_relay: bool,
    latest: Sequence,
    own: BTreeMap<Adjacency, Sequence>,
    /// What the neighbors say of themselves, if we are a relay.
    relayed: BTreeMap<Adjacency, (NeighborId, Sequence)>,
    sessions: BTreeMap<NeighborId, Exchange>,
    news: Vec<Adjacency>,
    /// The neighbors that have come to have something to be sent.
    woken: Vec<NeighborId>,
}

impl Notices {
    pub fn set_relay(&mut self, is_relay: bool) {
        if std::mem::replace(&mut self.is_relay, is_relay) != is_relay {
            let heard =
                self.sessions.iter().flat_map(|(&id, it)| it.heard.keys().map(move |&it| (id, it)));
            for (from, adjacency) in Vec::from_iter(heard) {
                self.review_relayed(from, adjacency);
            }
        }
    }

    /// Takes all the adjacencies of ours that are down now.
    pub fn set_own(&mut self, lost: BTreeSet<Adjacency>) {
        let known = BTreeSet::from_iter(self.own.keys().copied());
        for &adjacency in known.symmetric_difference(&lost) {
            if self.own.remove(&adjacency).is_none() {
                self.latest.0 += 1;
                self.own.insert(adjacency, self.latest);
            }
            self.mark_dirty(adjacency);
        }
    }

    pub fn session_began(&mut self, neighbor: NeighborId, router_id: RouterId) {
        let dirty = self.own.keys().chain(self.relayed.keys()).copied().collect();
        let (heard, sent) = Default::default();
        self.sessions.insert(neighbor, Exchange { router_id, heard, sent, dirty });
    }

    pub fn session_ended(&mut self, neighbor: NeighborId) {
        for adjacency in
            self.sessions.remove(&neighbor).into_iter().flat_map(|it| it.heard.into_keys())
        {
            self.review_relayed(neighbor, adjacency);
        }
    }

    pub fn receive(&mut self, from: NeighborId, update: &LinkStateUpdate) {
        let withdrawn = update.withdrawn.iter().map(|&it| (it, None));
        for (adjacency, loss) in
            withdrawn.chain(update.announced.iter().map(|&it| (it, update.loss)))
        {
            // Each relay sends a copy, and only the first is news.
            let is_known =
                self.sessions.values().any(|it| it.heard.get(&adjacency) == loss.as_ref());
            let Some(Exchange { heard, .. }) = self.sessions.get_mut(&from) else { return };
            heard.remove(&adjacency);
            if let Some(sequence) = loss.filter(|_| heard.len() < MOST_HEARD) {
                heard.insert(adjacency, sequence);
                self.news.extend((!is_known).then_some(adjacency));
            }
            self.review_relayed(from, adjacency);
        }
    }

    fn review_relayed(&mut self, from: NeighborId, adjacency: Adjacency) {
        let is_passed_on = |it: &&Exchange| {
            self.is_relay
                && it.router_id == adjacency.local.router_id
                && it.heard.len() <= MOST_RELAYED
        };
        let session = self.sessions.get(&from).filter(is_passed_on);
        match session.and_then(|it| it.heard.get(&adjacency)) {
            Some(&sequence) => self.relayed.insert(adjacency, (from, sequence)),
            None if self.relayed.get(&adjacency).is_some_and(|it| it.0 == from) => {
                self.relayed.remove(&adjacency)
            }
            None => return,
        };
        self.mark_dirty(adjacency);
    }

    /// A neighbor that reads nothing is owed no more than what stands now, and what it was sent.
    fn mark_dirty(&mut self, adjacency: Adjacency) {
        let stands = self.own.contains_key(&adjacency) || self.relayed.contains_key(&adjacency);
        for (&neighbor, Exchange { sent, dirty, .. }) in &mut self.sessions {
            if !stands && !sent.contains_key(&adjacency) {
                dirty.remove(&adjacency);
            } else if dirty.insert(adjacency) && dirty.len() == 1 {
                self.woken.push(neighbor);
            }
        }
    }

    /// The next thing to tell the neighbor: a loss, or with `None` the end of one.
    pub fn take_update(&mut self, to: NeighborId) -> Option<(Adjacency, Option<Sequence>)> {
        let Exchange { sent, dirty, .. } = self.sessions.get_mut(&to)?;
        while let Some(adjacency) = dirty.pop_first() {
            let relayed = self.relayed.get(&adjacency).filter(|it| it.0 != to).map(|it| it.1);
            let wanted = self.own.get(&adjacency).copied().or(relayed);
            let before = match wanted {
                Some(sequence) => sent.insert(adjacency, sequence),
                None => sent.remove(&adjacency),
            };
            if before != wanted {
                return Some((adjacency, wanted));
            }
        }
        None
    }

    /// A loss that has been heard of for the first time.
    pub fn poll_news(&mut self) -> Option<Adjacency> {
        self.news.pop()
    }

    pub fn poll_woken(&mut self) -> Option<NeighborId> {
        self.woken.pop()
    }

    /// Every adjacency that is known to be down, ours too.
    pub fn all(&self) -> BTreeSet<Adjacency> {
        let heard = self.sessions.values().flat_map(|it| it.heard.keys());
        heard.chain(self.own.keys()).copied().collect()
    }

    pub fn session_count(&self) -> usize {
        self.sessions.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Asn;
    use crate::wire::Router;

    fn router(number: u32) -> Router {
        Router { router_id: RouterId(number.into()), asn: Asn(number) }
    }

    fn lost(leaf: u32, spine: u32, sequence: u64) -> LinkStateUpdate {
        let announced = vec![Adjacency { local: router(leaf), remote: router(spine) }];
        LinkStateUpdate { announced, loss: Some(Sequence(sequence)), ..Default::default() }
    }

    /// Neighbor N is router N.
    fn with_three_sessions(is_relay: bool) -> Notices {
        let mut notices = Notices::default();
        notices.set_relay(is_relay);
        (1..=3).for_each(|it| notices.session_began(NeighborId(it), router(it).router_id));
        notices
    }

    fn owed(notices: &mut Notices, to: u32) -> Vec<Option<Sequence>> {
        std::iter::from_fn(|| Some(notices.take_update(NeighborId(to))?.1)).collect()
    }

    #[test]
    fn a_relay_passes_on_what_a_leaf_says_of_itself_until_that_leaf_goes() {
        let mut relay = with_three_sessions(true);
        relay.receive(NeighborId(1), &lost(1, 100, 7));
        relay.receive(NeighborId(1), &lost(3, 100, 8));
        assert_eq!((owed(&mut relay, 1), owed(&mut relay, 2)), (vec![], vec![Some(Sequence(7))]));
        relay.session_ended(NeighborId(1));
        assert_eq!((owed(&mut relay, 2), owed(&mut relay, 3)), (vec![None], vec![]));
        assert!(relay.all().is_empty());
    }

    #[test]
    fn a_leaf_passes_nothing_on_and_takes_each_loss_for_news_once() {
        let mut leaf = with_three_sessions(false);
        let mut is_news = |from, sequence| {
            leaf.receive(NeighborId(from), &lost(1, 100, sequence));
            leaf.poll_news().is_some()
        };
        assert_eq!(
            [is_news(1, 7), is_news(1, 7), is_news(2, 7), is_news(2, 8)],
            [true, false, false, true]
        );
        assert_eq!(owed(&mut leaf, 3), []);
    }

    #[test]
    fn a_flood_is_cut_off() {
        let mut relay = with_three_sessions(true);
        (0..70_000).for_each(|spine| relay.receive(NeighborId(1), &lost(1, spine, 1)));
        assert_eq!((relay.all().len(), owed(&mut relay, 2).len()), (MOST_HEARD, MOST_RELAYED));
    }
}
