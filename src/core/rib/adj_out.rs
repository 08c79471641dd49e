//! One neighbor's Adj-RIB-Out, as sets of prefixes.
//!
//! Nothing is encoded until the socket can take it. So the last change wins, a slow neighbor costs
//! no more memory than a fast one, and UPDATEs pack under load with no timer.

use super::decision::{Circumstances, Decision, Scope};
use super::export::ExportSettings;
use crate::store::{Backlog, PrefixId, PrefixSet};
use crate::types::Role;

#[derive(Default)]
pub struct AdjRibOut {
    /// `None` while nothing is advertised. They outlast the session during its graceful restart.
    pub(super) settings: Option<ExportSettings>,
    /// What the neighbor should have.
    advertised: PrefixSet,
    /// What it has been sent on the present connection.
    sent: PrefixSet,
    /// Where it has yet to be told of a difference.
    dirty: Backlog<PrefixId>,
    /// What has to be decided afresh, and sent even if unchanged, as after a ROUTE-REFRESH.
    to_resend: PrefixSet,
    /// Those of `to_resend` that the neighbor's job has yet to look at.
    unreviewed: Backlog<PrefixId>,
}

impl AdjRibOut {
    pub fn settings(&self) -> Option<&ExportSettings> {
        self.settings.as_ref()
    }

    /// Whether it is that of a reflector or a client.
    pub(super) fn is_reflection(&self) -> bool {
        self.settings.as_ref().is_some_and(|to| to.role.is_reflection())
    }

    pub(super) fn is_global(&self) -> bool {
        self.settings.as_ref().is_some_and(|to| to.role == Role::Global)
    }

    pub fn advertised(&self) -> &PrefixSet {
        &self.advertised
    }

    /// Whether every prefix has been decided under the present settings.
    pub fn is_reviewed(&self) -> bool {
        self.to_resend.is_empty()
    }

    /// Whether the neighbor has been told all that can be decided now.
    pub fn is_up_to_date(&self) -> bool {
        self.is_reviewed() && !self.has_updates()
    }

    /// Whether the neighbor is being sent routes, and not this one.
    pub(super) fn lacks(&self, id: PrefixId) -> bool {
        self.settings.is_some() && !self.advertised.contains(id)
    }

    pub(super) fn has_updates(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// Returns whether the neighbor had nothing to be told before, and now has.
    #[inline]
    pub(super) fn carry_out(
        &mut self,
        id: PrefixId,
        decision: Decision,
        how: Circumstances,
    ) -> bool {
        let had_updates = self.has_updates();
        match decision {
            Decision::Advertise if how.scope == Scope::WithdrawalsOnly => {}
            Decision::Advertise => self.advertise(id, how.has_changed),
            Decision::Held(_) | Decision::Suppressed(_) => self.withdraw(id),
        }
        if how.may_be_stale && decision.forbids_stale_route() {
            self.withdraw_stale(id);
        }
        if how.is_anchor {
            self.put_first(id);
        }
        !had_updates && self.has_updates()
    }

    /// `has_changed` says that an advertisement that the neighbor already has is to be replaced.
    pub(super) fn advertise(&mut self, id: PrefixId, has_changed: bool) {
        let is_new = self.advertised.insert(id);
        let is_asked_for = self.to_resend.remove(id);
        if is_new || is_asked_for || has_changed {
            self.dirty.insert(id);
        }
    }

    pub(super) fn withdraw(&mut self, id: PrefixId) {
        self.to_resend.remove(id);
        if self.advertised.remove(id) {
            self.dirty.set(id, self.sent.contains(id));
        }
    }

    /// Withdraws a prefix that the neighbor may hold from before our restart. It would keep that
    /// until our End-of-RIB, which can be seconds away, and a withdrawal waits for nothing.
    pub(super) fn withdraw_stale(&mut self, id: PrefixId) {
        self.sent.insert(id);
        self.dirty.insert(id);
    }

    pub(super) fn resend(&mut self, id: PrefixId) {
        self.to_resend.insert(id);
        self.unreviewed.insert(id);
    }

    pub(super) fn resend_all(&mut self, ids: &PrefixSet) {
        self.to_resend.add_all(ids);
        self.unreviewed.add_all(ids);
    }

    /// Whatever is to be done for the prefix comes before any other.
    pub(super) fn put_first(&mut self, id: PrefixId) {
        self.unreviewed.put_first(id);
        self.dirty.put_first(id);
    }

    pub(super) fn has_unreviewed(&self) -> bool {
        !self.unreviewed.is_empty()
    }

    /// The next prefix for the neighbor's job, and whether that is still to be resent.
    pub(super) fn next_unreviewed(&mut self) -> Option<(PrefixId, bool)> {
        self.unreviewed.pop().map(|id| (id, self.to_resend.contains(id)))
    }

    pub(super) fn next_dirty(&mut self) -> Option<PrefixId> {
        self.dirty.pop()
    }

    /// Records that the prefix is being announced or withdrawn. Returns whether that is a change.
    pub(super) fn set_sent(&mut self, id: PrefixId, is_sent: bool) -> bool {
        self.sent.set(id, is_sent)
    }

    /// The connection has gone, and with it all that was said on it.
    pub(super) fn forget_sent(&mut self) {
        (self.sent, self.dirty) = Default::default();
    }

    pub(super) fn shrink(&mut self) {
        let AdjRibOut { advertised, sent, dirty, to_resend, unreviewed, .. } = self;
        [advertised, sent, dirty, to_resend, unreviewed].into_iter().for_each(PrefixSet::shrink);
    }

    pub(super) fn mentions(&self, id: PrefixId) -> bool {
        [&self.advertised, &self.sent, &self.dirty, &self.to_resend, &self.unreviewed]
            .iter()
            .any(|set| set.contains(id))
    }
}
