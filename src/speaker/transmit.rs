//! Fills a connection's output from the neighbour's offers, once the socket has taken the last lot.

use super::event::{Action, ConnectionId, Topic};
use super::{NOTE_INTERVAL, Speaker};
use crate::types::{Family, NeighborId, Time};

impl Speaker {
    /// The bytes to write next. Report how many were taken with [`Speaker::sent`], and call again
    /// until there are none.
    pub fn transmit(&mut self, now: Time, connection: ConnectionId) -> &[u8] {
        let (id, key) = (connection.neighbor, connection.key());
        let Some(neighbor) = self.neighbors.get(id) else { return &[] };
        if neighbor.up.as_ref().is_some_and(|up| up.key == key) {
            while self.neighbors[id].session.output(key).is_empty() && self.fill(now, id) {}
            let neighbor = &mut self.neighbors[id];
            if let Some(up) = &mut neighbor.up {
                up.writable = !neighbor.session.output(key).is_empty();
            }
            self.schedule(id);
        }
        self.neighbors[id].session.output(key)
    }

    pub fn sent(&mut self, now: Time, connection: ConnectionId, count: usize) {
        if let Some(neighbor) = self.neighbors.get_mut(connection.neighbor) {
            neighbor.session.sent(now, connection.key(), count);
        }
    }

    /// Returns false once there is nothing more to say.
    fn fill(&mut self, now: Time, id: NeighborId) -> bool {
        let updates = self.rib.take_updates(id);
        let ends = updates.is_none() && self.end_of_rib_is_due(id);
        let neighbor = &mut self.neighbors[id];
        let form = neighbor.settings.link_local_next_hop;
        let (Some(up), Some(agreed), Some(mut writer)) =
            (&neighbor.up, &neighbor.agreed, neighbor.session.writer(now))
        else {
            return false;
        };
        if ends {
            self.owed_end_of_rib.remove(&id);
            agreed.families.iter().for_each(|family| writer.end_of_rib(family));
        }
        let Some(updates) = updates else { return false };
        self.last_update = now;
        for family in Family::ALL.into_iter().filter(|&it| !updates.withdrawn[it].is_empty()) {
            writer.withdraw(family, &updates.withdrawn[family]);
        }
        let mut too_large = None;
        for bundle in &updates.announced {
            let Some(next_hop) = up.next_hops[bundle.family] else { continue };
            let next_hop = next_hop.in_form(form);
            if writer
                .announce(bundle.family, &bundle.attributes, next_hop, &bundle.prefixes)
                .is_err()
            {
                // RFC 8654 4: an earlier announcement must not stand in its place.
                writer.withdraw(bundle.family, &bundle.prefixes);
                too_large = bundle.prefixes.first();
            }
        }
        if let Some(prefix) = too_large.filter(|_| now >= neighbor.next_fault_note) {
            neighbor.next_fault_note = now + NOTE_INTERVAL;
            let text = format!("{prefix} is not sent: its attributes do not fit in a message");
            self.warn(Topic::Session, self.name(id), text);
        }
        true
    }

    fn end_of_rib_is_due(&self, id: NeighborId) -> bool {
        self.owed_end_of_rib.contains(&id)
            && !self.neighbors[id].liveness.has_failed()
            && self.rib.is_up_to_date(id)
            && self.phase_allows_end_of_rib(id)
    }

    pub(super) fn wake_writers(&mut self) {
        let ending = self.owed_end_of_rib.iter().filter(|&&id| self.end_of_rib_is_due(id));
        for id in ending.copied().collect::<Vec<_>>() {
            self.wake(id);
        }
        while let Some(id) = self.rib.poll_woken() {
            self.wake(id);
        }
    }

    pub(super) fn wake(&mut self, id: NeighborId) {
        if let Some(up) = self.neighbors.get_mut(id).and_then(|neighbor| neighbor.up.as_mut())
            && !std::mem::replace(&mut up.writable, true)
        {
            self.actions.push_back(Action::Writable(ConnectionId::new(id, up.key)));
        }
    }
}
