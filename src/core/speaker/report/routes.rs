//! Routes as an operator sees them. The reasons come from the very code that decides.

use ipnet::IpNet;

use super::{chip, neighbor};
use crate::api::{self, Lookup, RouteQuery, Select, View};
use crate::fib::{self, Fib, KernelEntry};
use crate::nexthop::{Installation, Ports};
use crate::rib::{Announcement, Decision, Path, Rejection, Rib, Source, Standing, Suppression};
use crate::settings::MINIMAL_TABLE;
use crate::speaker::adaptive_weights::AdaptiveWeights;
use crate::speaker::neighbors::{Neighbor, Neighbors};
use crate::speaker::routing::Routing;
use crate::speaker::tenants::VrfId;
use crate::steer::pins::PinnedPaths;
use crate::store::{Interned, PrefixId};
use crate::types::{NeighborId, RouterId, Time};

/// Prefixes to look at for one page of routes, however few of them match.
const PAGE_PREFIXES: usize = 4096;

#[derive(Clone, Copy)]
enum Table {
    Main,
    Received(NeighborId),
    Advertised(NeighborId),
}

/// How a path is described.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    Plain,
    Reasons,
    /// With its reason, and with its attributes from before the import policy.
    AsReceived,
}

pub(super) struct Routes<'a> {
    neighbors: &'a Neighbors,
    ports: &'a Ports,
    rib: &'a Rib,
    fib: &'a Fib,
    pins: &'a PinnedPaths,
    routing: &'a Routing,
    vrf: Option<VrfId>,
    /// `None` for a VRF whose device is missing.
    kernel_table: Option<fib::Table>,
}

impl<'a> Routes<'a> {
    pub fn new(neighbors: &'a Neighbors, routing: &'a Routing, vrf: Option<VrfId>) -> Routes<'a> {
        let Routing { fib, pins, .. } = routing;
        let kernel_table =
            vrf.map_or(Some(fib::Table::Main), |id| routing.tenants[id].table.map(fib::Table::Vrf));
        Routes {
            neighbors,
            ports: &routing.instance(vrf).ports,
            rib: &routing.instance(vrf).rib,
            fib,
            pins,
            routing,
            vrf,
            kernel_table,
        }
    }

    /// The neighbor that has this id in the RIB. `None` stands for EVPN.
    fn neighbor(&self, id: NeighborId) -> Option<&'a Neighbor> {
        Some(
            &self.neighbors
                [self.vrf.map_or(Some(id), |vrf| self.routing.tenants[vrf].member(id))?],
        )
    }

    /// The id that a neighbor has in the RIB.
    fn named(&self, name: &str) -> Result<NeighborId, String> {
        let neighbor = &self.neighbors[self.neighbors.named(name)?];
        match &neighbor.settings.vrf {
            _ if neighbor.attachment.vrf == self.vrf => Ok(neighbor.attachment.id),
            Some(vrf) => Err(format!("{name} is in the VRF {vrf}: add `--vrf {vrf}`")),
            None => Err(format!("{name} is in no VRF")),
        }
    }

    fn prefix(&self, id: PrefixId) -> IpNet {
        self.rib.table().prefixes()[id]
    }

    fn installed(&self, id: PrefixId) -> Option<KernelEntry<'a>> {
        self.fib.kernel_entry(self.kernel_table?, &self.prefix(id))
    }

    fn table(&self, view: &View) -> Result<Table, String> {
        Ok(match view {
            View::Table => Table::Main,
            View::Received(name) => Table::Received(self.named(name)?),
            View::Advertised(name) => Table::Advertised(self.named(name)?),
        })
    }

    /// The next prefixes that may answer a query, and the cursor of those after them.
    fn scan(&self, query: &RouteQuery) -> Result<(Vec<PrefixId>, Option<u64>), String> {
        let table = self.table(&query.view)?;
        let within = match query.select {
            Select::All => None,
            Select::Within(prefix) => Some(prefix),
            Select::One(lookup) => {
                let id = self.candidates(lookup).find(|&id| self.route(table, id).is_some());
                return Ok((id.into_iter().collect(), None));
            }
        };
        let is_listed = |&(id, prefix): &(PrefixId, IpNet)| {
            within.is_none_or(|within| within.contains(&prefix))
                && match table {
                    Table::Main => self.rib.table().has_paths(id),
                    Table::Received(from) => self.rib.adj_in(from).received().contains(id),
                    Table::Advertised(to) => self.rib.adj_out(to).advertised().contains(id),
                }
        };
        let first = PrefixId(query.cursor.map_or(0, |it| it.try_into().unwrap_or(u32::MAX)));
        let mut all = self.rib.table().prefixes().iter_from(first);
        let ids = all.by_ref().take(PAGE_PREFIXES).filter(is_listed).map(|(id, _)| id).collect();
        Ok((ids, all.next().map(|(id, _)| id.0.into())))
    }

    /// A page of the routes to these prefixes, each of which comes with its cursor.
    fn fill_page(
        &self,
        view: &View,
        ids: impl Iterator<Item = (u64, PrefixId)>,
    ) -> Result<api::RoutePage, String> {
        let (table, mut routes, mut paths) = (self.table(view)?, Vec::new(), 0);
        for (cursor, id) in ids {
            if paths >= api::PAGE_PATHS {
                return Ok(api::RoutePage { routes, next: Some(cursor) });
            }
            let route = self.route(table, id);
            paths += route.as_ref().map_or(1, |route| route.paths.len());
            routes.extend(route);
        }
        Ok(api::RoutePage { routes, next: None })
    }

    pub fn page(&self, query: &RouteQuery) -> Result<api::RoutePage, String> {
        let (ids, next) = self.scan(query)?;
        let page = self.fill_page(&query.view, ids.into_iter().map(|id| (id.0.into(), id)))?;
        Ok(api::RoutePage { next: page.next.or(next), ..page })
    }

    pub fn prefixes(&self, query: &RouteQuery) -> Result<api::PrefixPage, String> {
        let (ids, next) = self.scan(query)?;
        Ok(api::PrefixPage { prefixes: ids.into_iter().map(|id| self.prefix(id)).collect(), next })
    }

    pub fn page_of(&self, view: &View, prefixes: &[IpNet]) -> Result<api::RoutePage, String> {
        let ids = prefixes.iter().map(|prefix| self.rib.table().find(prefix));
        self.fill_page(view, (0..).zip(ids).filter_map(|(index, id)| Some((index, id?))))
    }

    pub fn explain(
        &self,
        now: Time,
        lookup: Lookup,
        weights: &AdaptiveWeights,
    ) -> Result<api::Explanation, String> {
        // An address follows the longest usable prefix. Failing that, a rejected one says most.
        let usable = self.candidates(lookup).find(|&id| self.rib.table().is_reachable(id));
        let known = |&id: &PrefixId| self.rib.table().has_paths(id) || self.installed(id).is_some();
        let id =
            usable.or_else(|| self.candidates(lookup).find(known)).ok_or_else(|| match lookup {
                Lookup::Prefix(prefix) => format!("nobody has announced {prefix}"),
                Lookup::Address(address) => {
                    format!("nobody has announced a prefix that has {address}")
                }
            })?;
        let selection = self.rib.selection(id);
        let mut steering = Vec::new();
        if selection.below_floor {
            steering.push("below the capacity floor, so it is advertised as drained".into());
        }
        if selection.from_uplinks {
            steering.extend(weights.describe(self.ports));
        }
        let within = match lookup {
            Lookup::Prefix(prefix) => prefix,
            Lookup::Address(address) => address.into(),
        };
        if self.vrf.is_none() {
            steering.extend(self.pins.describe(within, self.fib));
            steering.extend(self.fib.kernel_entry(fib::Table::Minimal, &self.prefix(id)).map(
                |entry| match entry {
                    KernelEntry::Discard => {
                        format!("table {MINIMAL_TABLE} discards packets from global links")
                    }
                    KernelEntry::Group { members, .. } => {
                        let ports =
                            Vec::from_iter(members.iter().map(|it| self.ports.name(it.port)));
                        format!(
                            "table {MINIMAL_TABLE} sends packets from global links by {}",
                            ports.join(", ")
                        )
                    }
                },
            ));
        }
        let table = self.rib.table();
        let anchor = table.next_hops(id).and_then(|set| set.anchor());
        let has_route = |it: RouterId| {
            table.find(&it.host_route()).and_then(|id| table.next_hops(id)).is_some()
        };
        let anchor_note = match anchor {
            Some(anchor) if !has_route(anchor) => Some("not in use, since we have no route to it"),
            None if selection.has_mixed_marks() => Some("the paths in use have different marks"),
            _ => None,
        };
        Ok(api::Explanation {
            steering,
            prefix: self.prefix(id),
            paths: self.paths(id, Detail::Reasons, |_| true),
            kernel: self.kernel_entry(id),
            chip: self.destination(id).and_then(|it| chip::entry(self.routing, it, self.ports)),
            anchor,
            anchor_note: anchor_note.map(str::to_owned),
            offers: neighbor::in_order(self.neighbors)
                .into_iter()
                .filter(|to| to.attachment.vrf == self.vrf)
                .map(|to| self.advertisement(now, to, id))
                .collect(),
        })
    }

    /// The known prefixes that answer a look-up, longest first.
    fn candidates(&self, lookup: Lookup) -> impl Iterator<Item = PrefixId> {
        let prefixes = match lookup {
            Lookup::Prefix(prefix) => vec![prefix.trunc()],
            Lookup::Address(address) => {
                std::iter::successors(Some(address.into()), IpNet::supernet).collect()
            }
        };
        prefixes.into_iter().filter_map(|prefix| self.rib.table().find(&prefix))
    }

    fn route(&self, table: Table, id: PrefixId) -> Option<api::Route> {
        let prefix = self.prefix(id);
        let paths = match table {
            Table::Main => self.paths(id, Detail::Plain, Path::is_usable),
            Table::Received(from) => {
                self.paths(id, Detail::AsReceived, |path| path.source == Source::Neighbor(from))
            }
            Table::Advertised(to) => {
                let neighbor = self.neighbor(to).filter(|it| it.is_established())?;
                let describe =
                    |(path, announcement): (Option<Interned<Path>>, Announcement)| api::Path {
                        from: path
                            .map_or("default_originate".into(), |it| self.source_name(it.source)),
                        next_hop: announcement
                            .next_hop
                            .global
                            .or(announcement.next_hop.link_local.map(Into::into)),
                        interface: neighbor.location.port().map(|port| self.ports.name(port)),
                        selected: true,
                        attributes: (&announcement.attributes).into(),
                        ..api::Path::default()
                    };
                self.rib.advertised(to, id).into_iter().map(describe).collect()
            }
        };
        let installed = self.installed(id).is_some()
            && self.destination(id).is_some_and(|it| {
                self.routing.chip.installation(it, self.fib) == Installation::Installed
            });
        (!paths.is_empty()).then_some(api::Route { prefix, installed, paths })
    }

    fn paths(&self, id: PrefixId, detail: Detail, keep: impl Fn(&Path) -> bool) -> Vec<api::Path> {
        let selection = self.rib.selection(id);
        let mut paths: Vec<_> = selection.paths().filter(|(path, _)| keep(path)).collect();
        paths.sort_by_key(|&(_, standing)| match standing {
            Standing::Best => (0, None),
            Standing::Equal => (1, None),
            Standing::Lost(step) => (2, Some(std::cmp::Reverse(step))),
        });
        let describe = |path: &Path, standing| {
            let gateway = path.gateway();
            let named =
                path.received_next_hop.global.or(path.received_next_hop.link_local.map(Into::into));
            api::Path {
                from: self.source_name(path.source),
                next_hop: gateway.map(|it| it.address).or(named),
                interface: gateway.map(|it| self.ports.name(it.port)),
                selected: !matches!(standing, Standing::Lost(_)),
                stale: matches!(path.source, Source::Neighbor(it) if self.rib.adj_in(it).is_path_stale(id, path)),
                resolved_by: path.underlay().map(|route| route.prefix),
                reason: (detail != Detail::Plain).then(|| self.reason(id, path, standing)),
                attributes: if detail == Detail::AsReceived {
                    &path.received
                } else {
                    path.attributes()
                }
                .into(),
            }
        };
        paths.into_iter().map(|(path, standing)| describe(path, standing)).collect()
    }

    fn source_name(&self, source: Source) -> String {
        match source {
            Source::Local(kind) => kind.to_string(),
            Source::Neighbor(id) => self.neighbor(id).map_or("evpn".into(), |it| it.name.clone()),
        }
    }

    fn reason(&self, id: PrefixId, path: &Path, standing: Standing) -> String {
        let policy = match path.source {
            Source::Neighbor(from) => {
                self.neighbor(from).and_then(|it| it.settings.import.as_ref())
            }
            Source::Local(_) => None,
        };
        match (path.rejection(), policy, standing) {
            (Some(Rejection::Policy), Some(policy), _) => {
                policy.explain(&self.prefix(id), &path.received)
            }
            (Some(Rejection::NextHop), ..) if self.source_name(path.source) == "evpn" => {
                "rejected: there is no route to its VTEP, or the VXLAN device is not ready".into()
            }
            (Some(rejection), ..) => format!("rejected: {rejection}"),
            (.., Standing::Best) => "best".into(),
            (.., Standing::Equal) if path.is_non_minimal() => {
                "non-minimal, and has a share of the traffic".into()
            }
            (.., Standing::Equal) => "as good as the best".into(),
            (.., Standing::Lost(step)) => format!("lost: {step}"),
        }
    }

    /// `None` in a VRF whose device is missing.
    fn destination(&self, id: PrefixId) -> Option<fib::Destination> {
        Some(fib::Destination::of(self.kernel_table?, self.prefix(id)))
    }

    fn kernel_entry(&self, id: PrefixId) -> api::KernelEntry {
        let (prefix, installed) = (self.prefix(id), self.installed(id));
        let Some(table) = self.kernel_table else {
            return chip::describe(None, Some("the VRF's device is missing".into()), self.ports);
        };
        if let Some(held) =
            self.fib.kernel_entry(fib::Table::Override, &prefix).filter(|_| self.vrf.is_none())
        {
            let note = "a static route or a pin, which wins over BGP".to_owned();
            return chip::describe(Some(held), Some(note), self.ports);
        }
        let best = self.rib.selection(id).best.clone();
        let note = match (self.fib.installation(table, &prefix), &installed, best) {
            (Installation::Refused, ..) => Some(match self.fib.latest_refusal() {
                Some(refusal) => format!("refused, and being retried: {}", refusal.reason),
                None => "none of its gateways can be used".into(),
            }),
            (Installation::Pending, ..) => Some("being written".into()),
            _ if self.rib.adoption().is_waiting(id) => Some("kept from before the restart".into()),
            (_, Some(KernelEntry::Discard), _) => Some("a discard route for the aggregate".into()),
            (_, Some(_), _) => None,
            (_, None, Some(_))
                if self.vrf.is_none()
                    && self.fib.kernel_entry(fib::Table::LastResort, &prefix).is_some() =>
            {
                Some("our own prefix; what no other route to it takes is discarded".into())
            }
            (_, None, Some(best)) if best.is_local() => {
                Some("our own prefix needs no route".into())
            }
            (_, None, Some(_)) if self.rib.is_connected(id) => {
                Some("we are on this subnet, so its connected route is used".into())
            }
            (_, None, Some(_)) => Some("not selected yet".into()),
            (_, None, None) => Some("there is no usable path".into()),
        };
        chip::describe(installed, note, self.ports)
    }

    fn advertisement(&self, now: Time, neighbor: &Neighbor, id: PrefixId) -> api::Advertisement {
        let to = neighbor.attachment.id;
        let advertised =
            neighbor.established().and_then(|_| self.rib.advertised(to, id).into_iter().next());
        let best = self.rib.selection(id).best.clone();
        let policy = neighbor.settings.export.as_ref().zip(best);
        let reason = match (neighbor::trouble(now, neighbor), self.rib.decision(to, id), policy) {
            (Some(trouble), ..) => Some(format!("the session is not in use: {trouble}")),
            (_, Some(Decision::Suppressed(Suppression::Policy)), Some((policy, best))) => {
                Some(policy.explain(&self.prefix(id), best.attributes()))
            }
            (_, Some(Decision::Suppressed(reason)), _) => Some(reason.to_string()),
            (_, Some(Decision::Held(hold)), _) => Some(format!("held: {hold}")),
            _ if advertised.is_some() => None,
            _ if self.routing.chip.exists() => {
                Some("held: the chip does not forward on it yet".into())
            }
            _ => Some("held: the kernel does not forward on it yet".into()),
        };
        api::Advertisement {
            neighbor: neighbor.name.clone(),
            advertised: advertised.map(|(_, it)| (&it.attributes).into()),
            reason,
        }
    }
}
