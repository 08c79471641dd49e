//! Where every switch should forward, worked out by a graph search that knows nothing of BGP
//! messages, hunting or timers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::design::Side;
use super::*;
use crate::api::Lookup;
use crate::rib::Suppression;
use crate::types::Family;

/// Lower is better, field by field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    drained: bool,
    not_favourite: bool,
    length: usize,
    internal: bool,
}

/// What a switch tells its neighbors of a prefix.
#[derive(Clone, Copy, Debug, Default)]
struct Advertisement {
    cost: Cost,
    is_own: bool,
    /// The path has been through the one AS that has several nodes.
    through_pair: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// One of the switch's `networks`.
    Own,
    /// An aggregate.
    Discard,
    /// The cables to use, each with the switch at its far end.
    Via(BTreeMap<CableId, SwitchId>),
    /// It has a path, but its kernel refuses the route.
    Refused,
}

/// For each prefix, each switch's route.
pub struct Expected(pub BTreeMap<IpNet, Vec<Option<Route>>>);

struct Search<'a> {
    design: &'a Design,
    network: &'a Network,
    prefix: IpNet,
    advertised: Vec<Option<Advertisement>>,
}

impl Search<'_> {
    /// What arrives at `near` over one of its cables, if that passes every check.
    fn across(&self, near: SwitchId, side: &Side) -> Option<Advertisement> {
        let (design, prefix) = (self.design, self.prefix);
        let (far, back) = (&design.nodes[side.far], design.opposite(side));
        let internal = design.nodes[near].settings.asn == far.settings.asn;
        let is_made_up = back.settings.default_originate.is_some() && prefix.prefix_len() == 0;
        let Advertisement { cost, is_own, through_pair } = match is_made_up {
            true => self.own(side.far),
            false => self.advertised[side.far].filter(|_| back.export.passes(prefix))?,
        };
        let through_pair = through_pair || !internal && self.is_paired(side.far);
        let is_summarised = matches!(back.settings.role, Role::Uplink | Role::External)
            && far
                .settings
                .aggregates
                .iter()
                .any(|aggregate| aggregate.summary_only && is_inside(prefix, aggregate.prefix));
        let port = self.network.port(near, side.cable);
        let is_usable = far.running
            && self.network.carries(side.cable)
            && self.network.kernel(near).refusing() != Some(Refusing::Gateways(port))
            && side.import.passes(prefix)
            && !is_summarised
            && (is_own || side.settings.transit)
            && !(through_pair && self.is_paired(near))
            && !(internal && cost.internal);
        let prepend = side.import.prepend + if is_made_up { 0 } else { back.export.prepend };
        let cost = Cost {
            drained: cost.drained || far.drained || side.drained || back.drained,
            length: cost.length + usize::from(!internal) + usize::from(prepend),
            internal,
            ..cost
        };
        (is_usable
            && !(side.settings.role == Role::Downlink && !is_own && self.is_in_reserve(near, side)))
        .then_some(Advertisement { cost, is_own: false, through_pair })
    }

    /// Whether the far switch keeps a detour back because `near` has others. Which switches offer
    /// one depends on the order of events, so this alone is asked of the speaker.
    fn is_in_reserve(&self, near: SwitchId, side: &Side) -> bool {
        let has_many = self.design.nodes[near].sides.len() > 4;
        let Some(far) = self.network.speaker(side.far).filter(|_| has_many) else { return false };
        let explanation = far.report(self.network.now()).explain(Lookup::Prefix(self.prefix));
        let (name, reason) =
            (self.design.opposite(side).name(), Suppression::HasDetours.to_string());
        let mut offers = explanation.into_iter().flat_map(|it| it.offers);
        offers.any(|offer| offer.neighbor == name && offer.reason.as_ref() == Some(&reason))
    }

    fn is_paired(&self, switch: SwitchId) -> bool {
        let asn = self.design.nodes[switch].settings.asn;
        self.design.nodes.iter().filter(|node| node.settings.asn == asn).count() > 1
    }

    fn own(&self, switch: SwitchId) -> Advertisement {
        let not_favourite = self.design.favourite != Some(switch);
        let cost = Cost { not_favourite, ..Cost::default() };
        Advertisement { cost, is_own: true, through_pair: false }
    }

    /// Takes all of a switch's paths of this cost, and passes on that of the lowest router id.
    fn select(&mut self, switch: SwitchId, cost: Cost) -> Route {
        let node = &self.design.nodes[switch];
        if self.network.kernel(switch).refusing() == Some(Refusing::Route(self.prefix)) {
            return Route::Refused;
        }
        let paths = node.sides.iter().filter_map(|side| Some((side, self.across(switch, side)?)));
        let paths: Vec<_> = paths.filter(|(_, advertisement)| advertisement.cost == cost).collect();
        let router_id = |side: &Side| self.design.nodes[side.far].settings.router_id;
        let &(_, mut best) = paths.iter().min_by_key(|(side, _)| router_id(side)).unwrap();
        let floor = node.settings.steering.capacity_floor.next_hops;
        best.cost.drained |= floor.is_some_and(|floor| paths.len() < floor);
        self.advertised[switch] = Some(best);
        Route::Via(paths.iter().map(|(side, _)| (side.cable, side.far)).collect())
    }

    /// Dijkstra's search from all the origins at once. `routes` has theirs, and gets the others.
    fn run(mut self, routes: &mut [Option<Route>]) {
        let nodes = &self.design.nodes;
        for origin in (0..nodes.len()).filter(|&switch| routes[switch].is_some()) {
            self.advertised[origin] = Some(self.own(origin));
        }
        let mut frontier = BTreeSet::new();
        for (switch, node) in nodes.iter().enumerate() {
            let advertised = node.sides.iter().filter_map(|side| self.across(switch, side));
            frontier.extend(advertised.map(|advertisement| (advertisement.cost, switch)));
        }
        while let Some((cost, switch)) = frontier.pop_first() {
            if routes[switch].is_none() && nodes[switch].running {
                routes[switch] = Some(self.select(switch, cost));
                for side in &nodes[switch].sides {
                    let advertisement = self.across(side.far, self.design.opposite(side));
                    frontier
                        .extend(advertisement.map(|advertisement| (advertisement.cost, side.far)));
                }
            }
        }
    }
}

fn is_inside(prefix: IpNet, aggregate: IpNet) -> bool {
    aggregate != prefix && aggregate.contains(&prefix)
}

impl Expected {
    pub fn of(design: &Design, network: &Network) -> Expected {
        let nodes = || design.nodes.iter();
        let networks = nodes().flat_map(|node| node.networks.iter().copied());
        let aggregates =
            nodes().flat_map(|node| node.settings.aggregates.iter().map(|it| it.prefix));
        let defaults = Family::ALL.map(Family::default_route);
        let mut prefixes = Vec::from_iter(networks.chain(aggregates).chain(defaults));
        // An aggregate depends on the longer prefixes.
        prefixes.sort_by_key(|prefix| (std::cmp::Reverse(prefix.prefix_len()), *prefix));
        prefixes.dedup();

        let mut expected = Expected(BTreeMap::new());
        for prefix in prefixes {
            let origin = |(switch, node): (SwitchId, &design::Node)| {
                let has_contributor = || {
                    let mut inside = expected.0.iter().filter(|it| is_inside(*it.0, prefix));
                    inside.any(|(_, routes)| routes[switch].is_some())
                };
                let aggregates = node.settings.aggregates.iter().any(|it| it.prefix == prefix);
                match node.running {
                    true if node.networks.contains(&prefix) => Some(Route::Own),
                    true if aggregates && has_contributor() => Some(Route::Discard),
                    _ => None,
                }
            };
            let mut routes: Vec<_> = nodes().enumerate().map(origin).collect();
            let advertised = vec![None; routes.len()];
            Search { design, network, prefix, advertised }.run(&mut routes);
            expected.0.insert(prefix, routes);
        }
        expected
    }

    /// Each aggregate, with each switch that originates it.
    pub fn aggregates(&self) -> BTreeSet<(IpNet, SwitchId)> {
        let routes = self.0.iter().flat_map(|(&prefix, routes)| {
            routes.iter().enumerate().map(move |(switch, route)| (prefix, switch, route))
        });
        let discards = routes.filter(|(.., route)| **route == Some(Route::Discard));
        discards.map(|(prefix, switch, _)| (prefix, switch)).collect()
    }

    /// The route that a switch has for an address, and its prefix.
    pub fn longest_match(&self, switch: SwitchId, address: IpAddr) -> Option<(IpNet, &Route)> {
        let mut covering = self.0.iter().rev().filter(|(prefix, _)| prefix.contains(&address));
        covering.find_map(|(&prefix, routes)| {
            Some((prefix, routes[switch].as_ref().filter(|route| **route != Route::Refused)?))
        })
    }
}
