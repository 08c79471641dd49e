//! Changes the groups behind a far switch as soon as the route to that switch changes.
//!
//! A switch's *anchor* is the route to its router id, and the prefixes behind it carry its tag.
//! Say that 10,000 of leaf3's share the group {spine1, spine2}, and that leaf3 loses its link to
//! spine2. That spine withdraws the anchor first. The anchor now *leads* the group, which hides
//! spine2 at once. The 10,000 withdrawals follow, and find nothing left to do.
//!
//! A relay's notice of the dead link starts the same lead, before the spine has said anything.
//!
//! A lead is only a forecast. When it has run out, the routes' own next hops decide again.

use std::time::Duration;

use super::groups::{Group, Groups, Lead};
use crate::nexthop::{Gateway, NextHopSet};
use crate::types::{IfIndex, RouterId, Time};

/// How long a lead lasts if no routes follow.
const PATIENCE: Duration = Duration::from_millis(200);
/// What each route that follows adds to that. A table that is on its way is waited for, and a few
/// routes that flap are not.
const CREDIT: Duration = Duration::from_millis(1);
/// How long a table that has been following may stall. TCP takes 200 ms to send a segment again.
const MOST_CREDIT: Duration = Duration::from_secs(1);
/// How long a notice waits for BGP to confirm it. The spines that it goes round are slow ones.
const NOTICE_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_LEAD: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Anchors {
    /// All leads last until then, since one anchor's routes may be queued behind another's.
    followed_until: Time,
}

impl Anchors {
    /// The route to `anchor` has gone from the next hops `old` to `new`.
    pub fn changed(
        &self,
        now: Time,
        anchor: RouterId,
        old: &NextHopSet,
        new: Option<&NextHopSet>,
        groups: &mut Groups,
    ) {
        for id in groups.behind(anchor) {
            let group = &mut groups[id];
            let earlier = self.take_running_lead(now, group);
            // An anchor that has gone altogether says nothing of the prefixes behind it.
            group.lead = new.map(|new| {
                let mut lead = earlier.unwrap_or_else(|| empty_lead(now));
                // A link that flaps must not lead for ever, so only a loss gives it more time.
                let has_lost = !new.contains_all(&old.gateways);
                lead.since = now;
                lead.ends_by = if has_lost { now } else { lead.began } + LONGEST_LEAD;
                lead.unconfirmed.retain(|it| leads_through(old, it) && leads_through(new, it));
                lead.hidden.extend(group.members.iter().filter(|it| leads_through(old, it)));
                lead.hidden.retain(|it| !leads_through(new, it) || lead.unconfirmed.contains(it));
                lead.hidden.sort_unstable();
                lead.hidden.dedup();
                if group.members.iter().all(|member| lead.hidden.contains(member)) {
                    // BGP is the authority, so the members that only a notice has hidden come back.
                    let restored = std::mem::take(&mut lead.unconfirmed);
                    lead.hidden.retain(|it| !restored.is_empty() && !restored.contains(it));
                }
                lead
            });
            groups.touched.insert(id);
        }
    }

    /// A relay says that `anchor` is no longer reached by these ports. Returns whether any group
    /// hides a member for that. None hides its last.
    pub fn noticed(
        &self,
        now: Time,
        anchor: RouterId,
        ports: &[IfIndex],
        groups: &mut Groups,
    ) -> bool {
        let mut has_hidden = false;
        for id in groups.behind(anchor) {
            let group = &mut groups[id];
            let shown = group.members.iter().filter(|member| !group.hides(member));
            let (spoiled, others): (Vec<Gateway>, Vec<_>) =
                shown.partition(|it| ports.contains(&it.port));
            if spoiled.is_empty() || others.is_empty() {
                continue;
            }
            let mut lead = self.take_running_lead(now, group).unwrap_or_else(|| empty_lead(now));
            (lead.noticed_until, lead.ends_by) = (now + NOTICE_PATIENCE, now + LONGEST_LEAD);
            lead.hidden.extend(&spoiled);
            lead.hidden.sort_unstable();
            lead.unconfirmed.extend(spoiled);
            group.lead = Some(lead);
            groups.touched.insert(id);
            has_hidden = true;
        }
        has_hidden
    }

    /// A lead that the routes have followed is over, whatever time it has left.
    fn take_running_lead(&self, now: Time, group: &mut Group) -> Option<Lead> {
        let is_under_way = !group.is_at_rest() && self.lead_ends(now, group).is_some();
        group.lead.take().filter(|_| is_under_way)
    }

    /// Gives a new lead that hides nothing to each of the anchor's groups that is at rest.
    pub fn begin_leads(&self, now: Time, anchor: RouterId, groups: &mut Groups) {
        for id in groups.behind(anchor) {
            let group = &mut groups[id];
            if group.is_at_rest() {
                group.lead = Some(empty_lead(now));
            }
        }
    }

    /// One of the group's routes has been given other next hops.
    pub fn route_changed(&mut self, now: Time, group: &Group) {
        // If the lead has run out and the group still hides a member, it is we who have stalled.
        if self.lead_ends(now, group).is_some() || group.is_hiding() {
            self.followed_until = (self.followed_until.max(now) + CREDIT).min(now + MOST_CREDIT);
        }
    }

    /// When the group's lead runs out, if it has one that has not.
    pub fn lead_ends(&self, now: Time, group: &Group) -> Option<Time> {
        Some(self.end_of(group.lead.as_ref()?)).filter(|&end| end > now)
    }

    fn end_of(&self, lead: &Lead) -> Time {
        self.followed_until.max(lead.since + PATIENCE).max(lead.noticed_until).min(lead.ends_by)
    }
}

fn empty_lead(now: Time) -> Lead {
    let (ends_by, hidden, unconfirmed) = (now + LONGEST_LEAD, Vec::new(), Vec::new());
    Lead { since: now, began: now, ends_by, hidden, unconfirmed, noticed_until: now }
}

/// Whether an anchor with these next hops goes the way of `member`. An anchor is an IPv4 route, so
/// on a numbered link only the port shows which IPv6 gateway is the same neighbor.
fn leads_through(anchor: &NextHopSet, member: &Gateway) -> bool {
    let from_port = anchor.gateways.partition_point(|gateway| gateway.port < member.port);
    let mut on_port = anchor.gateways[from_port..].iter().take_while(|it| it.port == member.port);
    on_port.any(|it| it == member || it.address.is_ipv4() != member.address.is_ipv4())
}
