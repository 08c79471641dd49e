//! Carries a changed prefix from the decision process to the kernel, and then to the neighbours.

use std::rc::Rc;

use super::Rib;
use super::decision::Selection;
use super::path::{Path, Source};
use super::rules::{Case, Change, Hold, Reach, Reason, Recipient, Verdict};
use crate::fib::{Fib, Progress};
use crate::store::PrefixId;
use crate::types::{Family, NeighborId, Time};

/// Which offers to bring up to date.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    /// The kernel does not forward on the new path yet, and withdrawals wait for nothing.
    Withdrawals,
    Everyone(Change),
    Only(NeighborId),
}

impl Rib {
    pub(super) fn evaluate(&mut self, now: Time, id: PrefixId, fib: &mut Fib) {
        let selection = self.select_following_drains(now, id, fib);
        if let Some(changes) = &mut self.changes {
            changes.push(self.prefixes[id]);
        }
        if self.adoption.is_waiting(id)
            && let Some(interim) = self.adoption.interim(id, &selection, fib)
        {
            if fib.wanted(id) != Some(&interim) {
                fib.set(now, id, Some(&interim));
            }
            return;
        }
        if self.adoption.is_newly_lost(id, selection.best.is_some()) {
            for index in 0..self.neighbors.len() {
                self.withdraw_earlier_offer(NeighborId(index as u32), id);
            }
        }
        if selection.best.is_none() {
            self.unused.insert(id);
        }
        fib.set(now, id, selection.want.as_ref().filter(|_| !self.connected.contains(id)));
        self.adoption.follow(id, fib);
        self.count_contribution(id, selection.best.is_some());
        match selection.refused.is_empty() {
            true => self.degraded.remove(id),
            false => self.degraded.insert(id),
        };
        match selection.below_floor {
            true => self.below_floor.insert(id),
            false => self.below_floor.remove(id),
        };
        if self.config.offer_rules {
            self.track_doubt(now, id, &selection);
        }
        match fib.progress(id) {
            Progress::Pending => {
                self.apply(now, id, &selection, Pass::Withdrawals);
                self.awaiting_kernel.push(id);
            }
            progress => self.release(now, id, &selection, progress),
        }
    }

    /// Begins the prefix's stay on its paths if they have just been drained. It stays on for as
    /// long as it would move to a restarting neighbour, which cannot follow the drain.
    fn select_following_drains(&mut self, now: Time, id: PrefixId, fib: &Fib) -> Rc<Selection> {
        let mut selection = self.select(id, fib);
        let is_stale = |path: &Path| match path.source {
            Source::Neighbor(neighbor) => self.neighbors[neighbor.index()].inbox.stale.contains(id),
            Source::Local(_) => false,
        };
        let entry = &mut self.entries[id];
        if self.config.offer_rules
            && (!entry.drained || !selection.uses_drained && selection.used().any(is_stale))
            && fib.wanted(id).is_some_and(|want| selection.has_only_drained_at(&want.gateways))
        {
            entry.settling.staying = true;
            self.deadlines.restart(id, &mut entry.settling, now + self.config.settle_time);
            selection = self.select(id, fib);
        }
        self.entries[id].drained = selection.uses_drained;
        selection
    }

    /// The neighbour may hold an offer of the prefix from before our restart. It would keep that
    /// until our End-of-RIB, which can be seconds away, and a withdrawal waits for nothing.
    pub(super) fn withdraw_earlier_offer(&mut self, neighbor: NeighborId, id: PrefixId) {
        let outbox = &mut self.neighbors[neighbor.index()].outbox;
        let family = Family::of(&self.prefixes[id]);
        let could_have_it = outbox
            .terms
            .as_ref()
            .is_some_and(|terms| terms.families[family] && !terms.originates(&self.prefixes[id]));
        if could_have_it && !outbox.offered.contains(id) {
            if !outbox.has_news() {
                self.woken.push(neighbor);
            }
            outbox.withdraw_unsent(id);
        }
    }

    /// Makes the offers that waited for the kernel.
    pub(super) fn release_awaiting(&mut self, now: Time, fib: &Fib) {
        for _ in 0..self.slice {
            let Some(id) = self.awaiting_kernel.pop() else { return };
            if self.is_queued(id) {
                continue;
            }
            let progress = fib.progress(id);
            if progress == Progress::Pending {
                // The kernel works in nearly this order, so the rest are pending too. Sending it
                // to the back keeps one restless prefix from holding up all the others.
                return self.awaiting_kernel.push(id);
            }
            let selection = self.select(id, fib);
            self.release(now, id, &selection, progress);
        }
    }

    /// Judges one prefix for a neighbour whose session or terms are new.
    pub(super) fn review(&mut self, now: Time, id: PrefixId, neighbor: NeighborId, fib: &Fib) {
        if !self.is_queued(id) && !self.awaiting_kernel.contains(id) {
            let selection = self.select(id, fib);
            self.apply(now, id, &selection, Pass::Only(neighbor));
        }
    }

    /// Rule 3: remembers how near the origin was when the advertised path is lost, and forgets it
    /// once a path that near is back or the settle time has passed.
    fn track_doubt(&mut self, now: Time, id: PrefixId, selection: &Selection) {
        let entry = &mut self.entries[id];
        let changed = entry.offer != selection.best;
        let lost = entry.offer.as_deref().filter(|old| changed && Reach::is_lost(old, selection));
        if let Some(old) = lost.and_then(Reach::of) {
            let origin = selection.best.as_ref().map(|best| best.attributes().as_path.origin());
            let known = entry.settling.doubt.is_some_and(|doubt| doubt.origin == old.origin);
            if !known && origin.is_none_or(|new| new == Some(old.origin)) {
                entry.settling.doubt = Some(old);
            }
        }
        entry.settling.doubt.take_if(|doubt| doubt.holds_in(selection));
        if changed && entry.settling.doubt.is_some() {
            self.deadlines.restart(id, &mut entry.settling, now + self.config.settle_time);
        }
    }

    fn release(&mut self, now: Time, id: PrefixId, selection: &Selection, progress: Progress) {
        let entry = &mut self.entries[id];
        let offer = selection.best.clone().filter(|_| progress == Progress::Done);
        let change = match (&entry.offer, &offer) {
            _ if entry.settling.over && entry.settling.swapped => Change::Real,
            (Some(_), Some(_)) if entry.descended != selection.descended => Change::Real,
            (old, new) if old == new => Change::None,
            (Some(old), Some(new)) => Change::between(old, new),
            _ => Change::Real,
        };
        (entry.offer, entry.descended) = (offer, selection.descended);
        entry.settling.swapped &= change != Change::Real;
        self.apply(now, id, selection, Pass::Everyone(change));
    }

    fn apply(&mut self, now: Time, id: PrefixId, selection: &Selection, pass: Pass) {
        let config = self.config.clone();
        let mut case = self.case(&config, id, selection);
        case.refused &= pass != Pass::Withdrawals;
        let (change, neighbors) = match pass {
            Pass::Withdrawals => (Change::None, 0..self.neighbors.len()),
            Pass::Everyone(change) => (change, 0..self.neighbors.len()),
            Pass::Only(neighbor) => (Change::None, neighbor.index()..neighbor.index() + 1),
        };
        let has_moved = self.adoption.has_moved(id);
        let settling = &mut self.entries[id].settling;
        let (mut needs_deadline, mut needs_whole_time) = (false, false);
        for index in neighbors {
            let neighbor = NeighborId(index as u32);
            let outbox = &mut self.neighbors[index].outbox;
            if pass == Pass::Withdrawals && !outbox.offered.contains(id) && !has_moved {
                continue;
            }
            let Some(to) = outbox.recipient(neighbor, id) else { continue };
            let Recipient { offered, terms, .. } = to;
            let verdict = case.verdict(&to);
            let waits_for_swap = change == Change::Swap && terms.follows_rules(&config);
            let differs = change != Change::None && !terms.originates(&case.prefix);
            let had_news = outbox.has_news();
            let is_ruled_out = match verdict {
                Verdict::Suppressed(reason) => reason != Reason::Family,
                verdict => verdict == Verdict::Held(Hold::Doubt),
            };
            match verdict {
                Verdict::Offer if pass == Pass::Withdrawals => continue,
                Verdict::Offer => {
                    if offered && waits_for_swap {
                        self.counters.swaps_held += u64::from(!settling.swapped);
                        (settling.swapped, needs_deadline) = (true, true);
                    }
                    outbox.offer(id, differs && !waits_for_swap);
                }
                Verdict::Held(Hold::Doubt) => {
                    self.counters.doubts_held += u64::from(offered || differs);
                    outbox.retract(id);
                }
                Verdict::Held(hold) => {
                    let fresh = outbox.hold(id);
                    self.counters.detours_held += u64::from(fresh || settling.retreat);
                    needs_deadline |= hold == Hold::Detour;
                    needs_whole_time |= hold == Hold::Detour && (fresh || settling.retreat);
                }
                Verdict::Suppressed(reason) => {
                    self.counters.suppressed += u64::from(differs && reason.is_rule_one());
                    outbox.held.remove(id);
                    outbox.retract(id);
                }
            }
            if has_moved && is_ruled_out {
                // It may hold an offer from before our restart, as in `withdraw_earlier_offer`.
                outbox.withdraw_unsent(id);
            }
            if !had_news && outbox.has_news() {
                self.woken.push(neighbor);
            }
        }
        if matches!(pass, Pass::Everyone(_)) {
            (settling.over, settling.retreat) = (false, false);
        }
        if needs_whole_time || needs_deadline && !settling.running {
            self.deadlines.restart(id, settling, now + config.settle_time);
        }
    }

    pub(super) fn case<'a>(
        &self,
        config: &'a crate::config::Config,
        id: PrefixId,
        selection: &'a Selection,
    ) -> Case<'a> {
        let (entry, prefix) = (&self.entries[id], self.prefixes[id]);
        let doubt = entry.settling.doubt.zip(selection.best.as_ref());
        Case {
            config,
            prefix,
            selection,
            refused: entry.offer.is_none(),
            summarised: self.is_summarised(&prefix),
            in_doubt: doubt.is_some_and(|(lost, best)| lost.casts_doubt_on(best)),
            settled: entry.settling.over,
        }
    }
}
