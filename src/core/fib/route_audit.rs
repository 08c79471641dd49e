//! Compares the routes that the kernel has dumped with the mirror, and mends the difference.
//!
//! A large table takes seconds to dump and to compare, and no repair may wait for that. So writes
//! go on, and the routes that they touch are left out: those have just been written afresh. Each
//! slice is compared while no write is unanswered, since a refused one has touched nothing.

use std::collections::BTreeSet;

use super::backend::{KernelRoute, Place, Target};
use super::mirror::Mirror;
use super::pipeline::Written;
use super::routes::{Presence, Priority, RouteId};
use crate::nexthop::Forwarding;
use crate::store::IdSet;
use crate::types::Family;

pub(super) struct RouteAudit {
    /// What has yet to be compared. After that, the mirror is searched from `next_id` on for the
    /// routes that the dump lacks.
    dump: std::vec::IntoIter<KernelRoute>,
    next_id: RouteId,
    seen: IdSet<RouteId>,
    seen_leftovers: BTreeSet<(RouteId, Place)>,
    /// The routes that the dump before this one lacked, and those that this one does.
    ///
    /// An IPv6 dump can skip routes when others are deleted meanwhile. So what it lacks is written
    /// again only if the next lacks it too.
    suspects: IdSet<RouteId>,
    pub new_suspects: IdSet<RouteId>,
    /// How many of our routes were missing or altered.
    pub faults: u64,
}

impl RouteAudit {
    pub fn new(dump: Vec<KernelRoute>, suspects: IdSet<RouteId>) -> RouteAudit {
        let (next_id, seen, seen_leftovers, new_suspects, faults) = Default::default();
        let dump = dump.into_iter();
        RouteAudit { dump, next_id, seen, seen_leftovers, suspects, new_suspects, faults }
    }

    /// Looks at up to `limit` routes. Returns whether that was the last of them.
    pub fn advance(&mut self, mirror: &mut Mirror, written: &Written, limit: usize) -> bool {
        let mut ours: Vec<_> = mirror.groups.iter().map(|(_, group)| group.nexthop).collect();
        ours.extend(mirror.gateways.objects().map(|(_, id)| id));
        ours.sort_unstable();
        for _ in 0..limit {
            if let Some(actual) = self.dump.next() {
                // Another daemon may use our protocol number, so that alone proves nothing.
                let is_ours = match actual.target {
                    Target::Nexthop(nexthop) => ours.binary_search(&nexthop).is_ok(),
                    Target::Discard => mirror.places.have_used(actual.place),
                };
                if is_ours && !written.contains(actual.prefix, actual.place) {
                    self.check_found(mirror, &actual);
                }
            } else if let Some(id) = mirror.routes.first_from(self.next_id) {
                self.next_id = RouteId::from(u32::from(id) + 1);
                self.check_wanted(mirror, id, written);
            } else {
                return true;
            }
        }
        false
    }

    fn check_found(&mut self, mirror: &mut Mirror, actual: &KernelRoute) {
        let table = mirror.places.table_at(actual.place);
        let id = mirror.routes.find_or_add(table, actual.prefix);
        if !actual.place.has_key_of(mirror.places.of(table)) {
            self.seen_leftovers.insert((id, actual.place));
            return mirror.routes.add_leftover(id, actual.place);
        }
        self.seen.insert(id);
        let route = &mirror.routes[id];
        let expected = match (&route.forwarding, route.group()) {
            (Some(Forwarding::Discard), _) => Some((Target::Discard, None)),
            (Some(Forwarding::Via(_)), Some(group)) => Some((
                Target::Nexthop(mirror.groups[group].nexthop),
                mirror.settings.source(table, &actual.prefix),
            )),
            _ => None,
        };
        let is_right = expected == Some((actual.target, actual.source))
            && actual.place == mirror.places.of(route.table);
        if !is_right {
            self.faults += u64::from(route.presence() != Presence::Outdated);
            mirror.routes.set_presence(id, Presence::Outdated);
            mirror.routes.schedule(id, Priority::Routine);
        } else if !route.is_present() {
            mirror.routes.set_presence(id, Presence::Current);
        }
        mirror.routes[id].protocol = actual.place.protocol;
    }

    fn check_wanted(&mut self, mirror: &mut Mirror, id: RouteId, written: &Written) {
        let routes = &mut mirror.routes;
        let (prefix, place) = (routes[id].prefix, mirror.places.of(routes[id].table));
        let may_be_skipped = written.has_deleted && Family::of(&prefix) == Family::Ipv6;
        if routes[id].is_present() && !self.seen.contains(id) && !written.contains(prefix, place) {
            if may_be_skipped {
                self.new_suspects.insert(id);
            }
            if !may_be_skipped || self.suspects.contains(id) {
                self.faults += 1;
                routes.set_presence(id, Presence::Absent);
                routes.schedule(id, Priority::Repair);
            }
        }
        if !may_be_skipped && let Some(places) = routes.leftovers.get_mut(&id) {
            places.retain(|&place| {
                self.seen_leftovers.contains(&(id, place)) || written.contains(prefix, place)
            });
            if places.is_empty() {
                routes.leftovers.remove(&id);
                routes.remove_if_gone(id);
            }
        }
    }
}
