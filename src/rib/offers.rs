//! Carries a changed prefix from the decision process to the kernel, and then to the neighbours.

use super::decision::Selection;
use super::rules::{Case, Change, Hold, Reach, Recipient, Verdict};
use super::{Rib, SLICE};
use crate::fib::{Fib, Progress};
use crate::store::PrefixId;
use crate::types::{NeighborId, Time};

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
        let selection = self.select(id, fib);
        if selection.best.is_some() {
            self.adopted.remove(id);
        } else {
            self.unused.insert(id);
        }
        if !self.adopted.contains(id) {
            fib.set(now, id, selection.want.as_ref());
        }
        if let Some(changes) = &mut self.changes {
            changes.push(self.prefixes[id]);
        }
        self.count_contribution(id, selection.best.is_some());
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

    /// Makes the offers that waited for the kernel.
    pub(super) fn release_awaiting(&mut self, now: Time, fib: &Fib) {
        for _ in 0..SLICE {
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

    /// Rule 3.
    fn track_doubt(&mut self, now: Time, id: PrefixId, selection: &Selection) {
        let entry = &mut self.entries[id];
        let changed = entry.offer != selection.best;
        if changed && let Some(old) = entry.offer.as_deref().and_then(Reach::of) {
            let origin = selection.best.as_ref().map(|best| best.attributes().as_path.origin());
            let known = entry.settling.doubt.is_some_and(|doubt| doubt.origin == old.origin);
            if !known
                && origin.is_none_or(|new| new == Some(old.origin))
                && !old.holds_in(selection)
            {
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
            (old, new) if old == new => Change::None,
            (Some(old), Some(new)) => Change::between(old, new),
            _ => Change::Real,
        };
        entry.offer = offer;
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
        let settling = &mut self.entries[id].settling;
        let (mut needs_deadline, mut needs_whole_time) = (false, false);
        for index in neighbors {
            let neighbor = NeighborId(index as u32);
            let outbox = &mut self.neighbors[index].outbox;
            if pass == Pass::Withdrawals && !outbox.offered.contains(id) {
                continue;
            }
            let Some(to) = outbox.recipient(neighbor, id) else { continue };
            let Recipient { offered, terms, .. } = to;
            let verdict = case.verdict(&to);
            let waits_for_swap = change == Change::Swap && terms.follows_rules(&config);
            let differs = change != Change::None && !terms.originates(&case.prefix);
            let had_news = outbox.has_news();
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
        let origin = || selection.best.as_ref()?.attributes().as_path.origin();
        Case {
            config,
            prefix,
            selection,
            refused: entry.offer.is_none(),
            summarised: self.is_summarised(&prefix),
            in_doubt: entry.settling.doubt.is_some_and(|doubt| origin() == Some(doubt.origin)),
            settled: entry.settling.over,
        }
    }
}
