//! Takes over the entries that an earlier run has left in the kernel, so that they go on
//! forwarding.

use std::collections::BTreeMap;

use super::audit;
use super::backend::{KernelNexthop, Mode, NexthopId, NexthopKind, Snapshot, Spread, Target};
use super::groups::{Form, Group};
use super::mirror::Mirror;
use super::pipeline::Written;
use super::route_audit::RouteAudit;
use super::routes::{GroupId, Presence, Priority};
use super::tables::Table;
use crate::nexthop::{Forwarding, Gateway, Tag};

/// Fills an empty mirror. Each route is wanted just as it is, until it is set anew.
pub(super) fn adopt(mirror: &mut Mirror, snapshot: &Snapshot) {
    let mut nexthops = snapshot.nexthops.clone();
    nexthops.sort_by_key(|found| found.id);
    let gateways = adopt_gateways(mirror, &nexthops);
    let mut groups = adopt_groups(mirror, &mut nexthops, &gateways);
    let routes = || snapshot.routes.iter().flatten();

    for route in routes() {
        let Target::Nexthop(nexthop) = route.target else { continue };
        if let Some(&gateway) = gateways.get(&nexthop) {
            groups.entry(nexthop).or_insert_with(|| {
                let (set, members) = (mirror.sets.even([gateway], None), [gateway].into());
                mirror.add_group(Group::new(nexthop, set, members, Spread::default(), Form::Single))
            });
        }
        // A route that points at one of our nexthops shows a place that an earlier run has used.
        if groups.contains_key(&nexthop) && mirror.places.table_at(route.place) == Table::Main {
            mirror.places.earlier.insert(route.place);
        }
    }
    for route in routes() {
        let group = match route.target {
            Target::Nexthop(nexthop) if groups.contains_key(&nexthop) => Some(groups[&nexthop]),
            Target::Discard if mirror.places.have_used(route.place) => None,
            _ => continue,
        };
        let table = mirror.places.table_at(route.place);
        let id = mirror.routes.find_or_add(table, route.prefix);
        if mirror.routes[id].forwarding.is_some() {
            continue;
        }
        mirror.routes.set_presence(id, Presence::Current);
        let Some(group) = group else {
            mirror.routes[id].forwarding = Some(Forwarding::Discard);
            continue;
        };
        if table == Table::Minimal {
            let set = mirror.sets.with_tag(&mirror.groups[group].intended, Some(Tag::Minimal));
            mirror.groups.set_intended(group, set);
        }
        mirror.join(id, group, mirror.groups[group].intended.clone());
        if mirror.groups[group].form != mirror.settings.form(table) {
            mirror.routes.schedule(id, Priority::Routine);
        }
    }
    mirror.gateways.tunnels_read(&snapshot.tunnels);
    audit::reconcile(mirror, &nexthops);
    // This finds the routes that are at another place or have another source than they should.
    if let Some(routes) = snapshot.routes.clone() {
        RouteAudit::new(routes, Default::default()).advance(
            mirror,
            &Written::default(),
            usize::MAX,
        );
    }
}

/// Returns the gateway of each of our objects. Of several for one gateway, the first is kept.
fn adopt_gateways(mirror: &mut Mirror, nexthops: &[KernelNexthop]) -> BTreeMap<NexthopId, Gateway> {
    let mut gateways = BTreeMap::new();
    for found in nexthops {
        if let NexthopKind::Gateway(gateway) = found.kind
            && audit::is_ours(mirror, found)
        {
            mirror.gateways.adopt(gateway, found.id);
            gateways.insert(found.id, gateway);
        }
    }
    gateways
}

/// Version 0.1.0 gives each table of pins its own objects for the same gateways. A group that has
/// such a duplicate is rewritten, here and in `nexthops`, before the duplicate is deleted.
fn adopt_groups(
    mirror: &mut Mirror,
    nexthops: &mut [KernelNexthop],
    gateways: &BTreeMap<NexthopId, Gateway>,
) -> BTreeMap<NexthopId, GroupId> {
    let mut groups = BTreeMap::new();
    for found in nexthops {
        let is_ours = audit::is_ours(mirror, found);
        let NexthopKind::Group(listed, spread) = &mut found.kind else { continue };
        let members: Option<Vec<_>> = listed.iter().map(|id| gateways.get(id).copied()).collect();
        let Some(members) = members.filter(|members| is_ours && !members.is_empty()) else {
            continue;
        };
        let kept: Vec<_> = members.iter().filter_map(|member| mirror.gateways.id(member)).collect();

        let weights = spread.weights.iter().copied().map(u64::from).chain(std::iter::repeat(1));
        let set = mirror.sets.weighted(members.into_iter().zip(weights).collect(), None);
        let (members, form) = (set.gateways.clone(), Form::with_buckets(spread.buckets));
        let group = mirror.add_group(Group::new(found.id, set, members, spread.clone(), form));
        mirror.groups[group].is_adopted = true;
        mirror.groups.touched.insert(group);
        groups.insert(found.id, group);
        if *listed != kept {
            *listed = kept;
            mirror.write_group(group, Mode::Replace);
        }
    }
    groups
}
