//! Routes as an operator sees them. The reasons come from the very code that decides.

use ipnet::IpNet;

use super::Speaker;
use crate::control::api::{self, Lookup, RouteQuery, Select, View};
use crate::fib::Progress;
use crate::rib::{Path, Reason, Rejection, Source, Standing, Verdict};
use crate::store::PrefixId;
use crate::types::{Family, NeighborId, Time};

/// Prefixes to look at for one page of routes, however few of them match.
const PAGE_PREFIXES: usize = 8192;

#[derive(Clone, Copy)]
enum Table {
    Main,
    Received(NeighborId),
    Advertised(NeighborId),
}

impl Speaker {
    pub fn routes(&self, query: &RouteQuery) -> Result<api::RoutePage, String> {
        let table = match &query.view {
            View::Table => Table::Main,
            View::Received(name) => Table::Received(self.neighbors.named(name)?),
            View::Advertised(name) => Table::Advertised(self.neighbors.named(name)?),
        };
        let within = match query.select {
            Select::All => None,
            Select::Within(prefix) => Some(prefix),
            Select::One(lookup) => {
                let route = self.candidates(lookup).find_map(|id| self.route(table, id));
                return Ok(api::RoutePage { routes: route.into_iter().collect(), next: None });
            }
        };
        let first = PrefixId(query.cursor.map_or(0, |it| it.try_into().unwrap_or(u32::MAX)));
        let (mut routes, mut paths) = (Vec::new(), 0);
        for (scanned, (id, prefix)) in self.rib.prefixes.iter_from(first).enumerate() {
            if paths >= api::PAGE_PATHS || scanned >= PAGE_PREFIXES {
                return Ok(api::RoutePage { routes, next: Some(id.0.into()) });
            }
            if within.is_none_or(|within| within.contains(&prefix))
                && let Some(route) = self.route(table, id)
            {
                paths += route.paths.len();
                routes.push(route);
            }
        }
        Ok(api::RoutePage { routes, next: None })
    }

    pub fn explain(&self, now: Time, lookup: Lookup) -> Result<api::Explanation, String> {
        // An address follows the longest usable prefix. Failing that, a rejected one says most.
        let usable = self.candidates(lookup).find(|&id| self.rib.is_reachable(id));
        let known = |&id: &PrefixId| self.rib.has_paths(id) || self.fib.installed(id).is_some();
        let id =
            usable.or_else(|| self.candidates(lookup).find(known)).ok_or_else(|| match lookup {
                Lookup::Prefix(prefix) => format!("nobody has announced {prefix}"),
                Lookup::Address(address) => {
                    format!("nobody has announced a prefix that has {address}")
                }
            })?;
        let selection = self.rib.selection(id, &self.fib);
        let pins = self.describe_pins(match lookup {
            Lookup::Prefix(prefix) => prefix,
            Lookup::Address(address) => address.into(),
        });
        Ok(api::Explanation {
            steering: [self.describe_steering(selection.below_floor, selection.from_uplinks), pins]
                .concat(),
            prefix: self.rib.prefixes[id],
            paths: self.paths(id, true, |_| true),
            kernel: self.kernel_entry(id),
            offers: self
                .neighbors_in_order()
                .into_iter()
                .map(|to| self.offer(now, to, id))
                .collect(),
        })
    }

    /// The known prefixes that answer a look-up, longest first.
    fn candidates(&self, lookup: Lookup) -> impl Iterator<Item = PrefixId> {
        let (first, widen) = match lookup {
            Lookup::Prefix(prefix) => (prefix.trunc(), false),
            Lookup::Address(address) => (address.into(), true),
        };
        std::iter::successors(Some(first), move |it: &IpNet| it.supernet().filter(|_| widen))
            .filter_map(|prefix| self.rib.prefixes.find(&prefix))
    }

    fn route(&self, table: Table, id: PrefixId) -> Option<api::Route> {
        let prefix = self.rib.prefixes[id];
        let paths = match table {
            Table::Main => self.paths(id, false, Path::is_usable),
            Table::Received(from) => {
                let received = &self.rib.path(id, Source::Neighbor(from))?.received;
                let paths = self.paths(id, true, |path| path.source == Source::Neighbor(from));
                paths
                    .into_iter()
                    .map(|it| api::Path { attributes: received.into(), ..it })
                    .collect()
            }
            Table::Advertised(to) => {
                let next_hop = self.neighbors[to].up.as_ref()?.next_hops[Family::of(&prefix)]?;
                let best = self.rib.selection(id, &self.fib).best.clone();
                vec![api::Path {
                    from: best.map_or("default_originate".into(), |it| self.source_name(it.source)),
                    next_hop: next_hop.global.or(next_hop.link_local.map(Into::into)),
                    interface: self.neighbors[to].port().map(|port| self.ports.name(port)),
                    selected: true,
                    stale: false,
                    reason: None,
                    attributes: (&self.rib.advertised(to, id)?).into(),
                }]
            }
        };
        let installed = self.fib.installed(id).is_some() && self.fib.progress(id) == Progress::Done;
        (!paths.is_empty()).then_some(api::Route { prefix, installed, paths })
    }

    fn paths(&self, id: PrefixId, reasons: bool, keep: impl Fn(&Path) -> bool) -> Vec<api::Path> {
        let selection = self.rib.selection(id, &self.fib);
        let mut paths: Vec<_> = selection.paths().filter(|(path, _)| keep(path)).collect();
        paths.sort_by_key(|&(_, standing)| match standing {
            Standing::Best => (0, None),
            Standing::Equal => (1, None),
            Standing::Lost(step) => (2, Some(std::cmp::Reverse(step))),
        });
        let describe = |path: &Path, standing| {
            let gateway = path.verdict.ok().flatten();
            let named = path.next_hop.global.or(path.next_hop.link_local.map(Into::into));
            api::Path {
                from: self.source_name(path.source),
                next_hop: gateway.map(|it| it.address).or(named),
                interface: gateway.map(|it| self.ports.name(it.port)),
                selected: !matches!(standing, Standing::Lost(_)),
                stale: matches!(path.source, Source::Neighbor(it) if self.rib.inbox(it).stale.contains(id)),
                reason: reasons.then(|| self.reason(id, path, standing)),
                attributes: path.attributes().into(),
            }
        };
        paths.into_iter().map(|(path, standing)| describe(path, standing)).collect()
    }

    fn source_name(&self, source: Source) -> String {
        match source {
            Source::Local(kind) => kind.to_string(),
            Source::Neighbor(id) => self.neighbors[id].name.clone(),
        }
    }

    fn reason(&self, id: PrefixId, path: &Path, standing: Standing) -> String {
        let policy = match path.source {
            Source::Neighbor(from) => self.neighbors[from].settings.import.as_ref(),
            Source::Local(_) => None,
        };
        match (path.verdict, policy, standing) {
            (Err(Rejection::Policy), Some(policy), _) => {
                policy.explain(&self.rib.prefixes[id], &path.received)
            }
            (Err(rejection), ..) => format!("rejected: {rejection}"),
            (.., Standing::Best) => "best".into(),
            (.., Standing::Equal) => "as good as the best".into(),
            (.., Standing::Lost(step)) => format!("lost: {step}"),
        }
    }

    fn kernel_entry(&self, id: PrefixId) -> api::KernelEntry {
        let installed = self.fib.installed(id);
        let best = self.rib.selection(id, &self.fib).best.clone();
        let note = match (self.fib.progress(id), installed, best) {
            (Progress::Refused, ..) => Some(match self.fib.last_refusal() {
                Some(refusal) => format!("refused, and being retried: {}", refusal.reason),
                None => "none of its gateways can be used".into(),
            }),
            (Progress::Pending, ..) => Some("being written".into()),
            _ if self.rib.adoption().is_waiting(id) => Some("kept from before the restart".into()),
            (_, Some(None), _) => Some("a discard route for the aggregate".into()),
            (_, Some(_), _) => None,
            (_, None, Some(_)) if self.discards.is_installed(&self.rib.prefixes[id]) => {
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
        let (group, members) = installed.flatten().unzip();
        let next_hop = |(index, it): (usize, &crate::fib::kernel::Gateway)| api::NextHop {
            weight: self.fib.weights(id).get(index).copied(),
            address: it.address,
            interface: self.ports.name(it.port),
        };
        api::KernelEntry {
            installed: installed.is_some(),
            group: group.map(|id| id.0),
            next_hops: members.into_iter().flatten().enumerate().map(next_hop).collect(),
            note,
        }
    }

    fn offer(&self, now: Time, to: NeighborId, id: PrefixId) -> api::Offer {
        let neighbor = &self.neighbors[to];
        let advertised = neighbor.up.as_ref().and_then(|_| self.rib.advertised(to, id));
        let best = self.rib.selection(id, &self.fib).best.clone();
        let policy = neighbor.settings.export.as_ref().zip(best);
        let reason = match (neighbor.trouble(now), self.rib.verdict(to, id, &self.fib), policy) {
            (Some(trouble), ..) => Some(format!("the session is not in use: {trouble}")),
            (_, Some(Verdict::Suppressed(Reason::Policy)), Some((policy, best))) => {
                Some(policy.explain(&self.rib.prefixes[id], best.attributes()))
            }
            (_, Some(Verdict::Suppressed(reason)), _) => Some(reason.to_string()),
            (_, Some(Verdict::Held(hold)), _) => Some(format!("held: {hold}")),
            _ => advertised.is_none().then(|| "held: the kernel does not forward on it yet".into()),
        };
        api::Offer {
            neighbor: neighbor.name.clone(),
            advertised: advertised.as_ref().map(Into::into),
            reason,
        }
    }
}
