//! What follows from the decision process for a prefix: its next-hop set, and the path to pass on.

use std::rc::Rc;

use ipnet::IpNet;

use super::anchor::{self, Marking};
use super::best_path::{self, Limits, PerPath, Standing, Step};
use super::capacity::{Capacity, Links};
use super::global_paths::{self, DirectWeights};
use super::path::{Local, Path, PathSet, Source};
use super::recursion::{self, Found};
use super::settings::{CapacityFloor, Settings};
use super::table::Table;
use crate::nexthop::{Forwarding, Gateway, NextHopSet, NextHopSets, Tag, UnderlayRoute};
use crate::store::{Interned, PrefixId};
use crate::types::{NeighborId, Role};

/// More prefixes than the kernel is mostly behind by.
const RECENT: usize = 2048;
/// A change of fewer path sets than this is not worth the memory that they would touch.
const FEW: usize = 16;

/// The result for one set of paths, and so for every prefix that has that set.
#[derive(Default)]
pub struct Selection {
    set: Option<Interned<PathSet>>,
    /// For each path of the set.
    standings: PerPath<Standing>,
    /// The same by neighbor id, since export asks for each neighbor and each prefix.
    by_neighbor: PerPath<Option<Standing>>,
    /// As it is passed on, so with our bandwidth and the mark of the capacity floor.
    pub best: Option<Interned<Path>>,
    /// `None` when the kernel needs no route from us.
    pub forwarding: Option<Forwarding>,
    /// It is our own, or forwarded only to downlinks and externals. So it is on its way up.
    pub rising: bool,
    /// It is forwarded to at least one uplink.
    pub from_uplinks: bool,
    /// It has come down from an uplink, to this switch or to one before it.
    pub descended: bool,
    pub marking: Marking,
    pub below_floor: bool,
    /// Whether any usable path is drained, and whether those in use are.
    pub has_drained: bool,
    pub uses_drained: bool,
    /// The gateways that would be in use if the kernel took them.
    pub refused: Vec<Gateway>,
    /// With global links: the selection among its minimal paths alone, if it has any.
    minimal: Option<Rc<Selection>>,
}

impl Selection {
    pub fn paths(&self) -> impl Iterator<Item = (&Interned<Path>, Standing)> {
        self.set.iter().flat_map(|set| &set.0).zip(self.standings.iter().copied())
    }

    /// What packets from a global link go by.
    pub fn minimal(&self) -> Rc<Selection> {
        self.minimal.clone().unwrap_or_default()
    }

    /// The paths that are forwarded on.
    pub fn used(&self) -> impl Iterator<Item = &Path> {
        self.paths().filter(|(_, standing)| standing.is_used()).map(|(path, _)| &**path)
    }

    pub fn path_from(&self, source: Source) -> Option<&Path> {
        self.set.as_ref()?.get(source.into()).map(|path| &**path)
    }

    /// Whether some usable path leads through the gateway, however it fared.
    pub fn has_path_through(&self, gateway: &Gateway) -> bool {
        let is_beyond = |route: Rc<UnderlayRoute>| route.paths.iter().any(|(_, it)| it == gateway);
        self.paths().any(|(path, _)| {
            path.gateway() == Some(*gateway) || path.underlay().is_some_and(is_beyond)
        })
    }

    /// Each gateway that is in use, with the neighbor whose path leads through it. For a recursive
    /// path, those are the neighbors of the route to its next hop.
    pub fn used_gateways(&self) -> Vec<(NeighborId, Gateway)> {
        let mut used = Vec::new();
        for path in self.used() {
            if let (Source::Neighbor(neighbor), Some(gateway)) = (path.source, path.gateway()) {
                used.push((neighbor, gateway));
            } else if let Some(route) = path.underlay() {
                used.extend(route.paths.iter().filter(|(_, it)| route.next_hops.contains(it)));
            }
        }
        used
    }

    /// Whether any path in use has another switch's mark.
    pub fn has_marks(&self) -> bool {
        self.used().any(|path| anchor::mark_of(path.attributes()).is_some())
    }

    pub fn has_mixed_marks(&self) -> bool {
        let marks = || self.used().map(|path| anchor::mark_of(path.attributes()));
        marks().min() != marks().max()
    }

    /// How the neighbor's own path fared, if it has one.
    pub fn standing_of(&self, neighbor: NeighborId) -> Option<Standing> {
        *self.by_neighbor.get(neighbor.index())?
    }
}

/// Makes selections, and remembers the latest, which mostly serves the next prefix too.
pub(super) struct Selector {
    pub settings: Rc<Settings>,
    pub links: Links,
    pub direct_weights: DirectWeights,
    pub sets: NextHopSets,
    /// We announce our router id, and so mark our rising routes.
    pub has_anchor: bool,
    /// For an ordinary prefix, and for one that stays on drained paths.
    latest: [Rc<Selection>; 2],
    /// Of ordinary prefixes, by id. Each is wanted again once the kernel has installed its route.
    recent: Vec<Option<Rc<Selection>>>,
    /// The selections made since those were last forgotten.
    made: usize,
}

impl Selector {
    pub fn new(settings: Rc<Settings>, sets: NextHopSets) -> Selector {
        let (links, direct_weights, latest, recent) = Default::default();
        Selector {
            settings,
            links,
            direct_weights,
            sets,
            has_anchor: false,
            latest,
            recent,
            made: 0,
        }
    }

    /// The same paths may now give another result.
    pub fn invalidate(&mut self) {
        self.latest = Default::default();
        self.forget_recent();
    }

    pub fn forget_recent(&mut self) {
        self.recent.clear();
        self.made = 0;
    }

    pub fn select(&mut self, table: &Table, id: PrefixId, staying: bool) -> Rc<Selection> {
        let latest = &self.latest[usize::from(staying)];
        if latest.set.as_ref() == table.paths(id) {
            return latest.clone();
        }
        let selection = self.peek(table, id, staying);
        self.latest[usize::from(staying)] = selection.clone();
        self.made += 1;
        if !staying && self.made > FEW {
            self.recent.resize(RECENT, None);
            self.recent[id.0 as usize % RECENT] = Some(selection.clone());
        }
        selection
    }

    pub fn peek(&self, table: &Table, id: PrefixId, staying: bool) -> Rc<Selection> {
        let Some(set) = table.paths(id) else { return Rc::default() };
        let recent = self.recent.get(id.0 as usize % RECENT).into_iter().flatten();
        let mut known =
            [&self.latest[usize::from(staying)]].into_iter().chain(recent.filter(|_| !staying));
        let known = known.find(|selection| selection.set.as_ref() == Some(set)).cloned();
        known.unwrap_or_else(|| Rc::new(self.compute(table, set, staying)))
    }

    /// What the prefix offers to a recursive next hop: its selection, were it not for recursive paths.
    pub fn underlay(
        &self,
        table: &Table,
        prefix: IpNet,
        is_staying: impl Fn(PrefixId) -> bool,
    ) -> Found {
        let Some(id) = table.find(&prefix) else { return Found::Nothing };
        let mut selection = self.peek(table, id, is_staying(id));
        if selection.used().any(Path::is_recursive) {
            let direct = selection.paths().map(|(path, _)| path).filter(|it| !it.is_recursive());
            let direct = Interned::apart(PathSet(direct.cloned().collect()));
            selection = Rc::new(self.compute(table, &direct, is_staying(id)));
        }
        let paths = selection.paths().filter_map(|(path, _)| match path.source {
            Source::Neighbor(neighbor) => Some((neighbor, path.gateway()?)),
            Source::Local(_) => None,
        });
        match (selection.used().next(), &selection.forwarding) {
            (None, _) => Found::Nothing,
            (Some(path), Some(Forwarding::Via(next_hops))) => Found::Route(UnderlayRoute {
                prefix,
                next_hops: next_hops.clone(),
                distance: path.distance(),
                paths: paths.collect(),
            }),
            (Some(_), _) => Found::Own,
        }
    }

    fn compute(&self, table: &Table, set: &Interned<PathSet>, staying: bool) -> Selection {
        let mut selection = self.choose(table, set, staying);
        if self.settings.global_routing.is_some() {
            let among = |paths| Rc::new(self.choose(table, &Interned::apart(paths), false));
            selection.minimal = global_paths::minimal_paths(set).map(among);
        }
        selection
    }

    fn choose(&self, table: &Table, set: &Interned<PathSet>, staying: bool) -> Selection {
        let (settings, paths) = (&*self.settings, &set.0);
        let mut standings =
            best_path::decide(paths, Limits { max_paths: settings.max_paths, staying });
        let direct_weight = settings.global_routing.and_then(|routing| {
            global_paths::spread(
                paths,
                &mut standings,
                routing,
                &self.direct_weights,
                settings.max_paths,
            )
        });
        let with =
            |wanted| paths.iter().zip(&standings).filter(move |it| *it.1 == wanted).map(|it| it.0);
        let refused =
            with(Standing::Lost(Step::Kernel)).filter_map(|path| path.gateway()).collect();
        let best = with(Standing::Best).next();
        let mut by_neighbor = PerPath::new();
        for (path, &standing) in paths.iter().zip(&standings) {
            // The paths are sorted by source. Of a neighbor's several, the first counts.
            if let Source::Neighbor(neighbor) = path.source
                && by_neighbor.len() <= neighbor.index()
            {
                by_neighbor.resize(neighbor.index(), None);
                by_neighbor.push(Some(standing));
            }
        }
        let selection = Selection {
            set: Some(set.clone()),
            standings,
            by_neighbor,
            refused,
            ..Selection::default()
        };
        let Some(best) = best else { return selection };

        let used: PerPath<&Path> = selection.used().collect();
        let roles = || used.iter().filter_map(|path| path.role());
        let from_uplinks = roles().any(|role| role == Role::Uplink);
        let rising = roles().all(|role| matches!(role, Role::Downlink | Role::External));
        let mark = anchor::common_mark(&used);
        let marking = match mark {
            Some(_) => Marking::Kept,
            None if rising && self.has_anchor => Marking::Own,
            None => Marking::Unmarked,
        };
        let needs_capacity = !best.is_recursive()
            && (settings.weighted_ecmp || settings.capacity_floor != CapacityFloor::default());
        let capacity =
            needs_capacity.then(|| Capacity::of(&used, from_uplinks, settings, &self.links));
        let forwarding = match best.source {
            Source::Local(Local::Aggregate) => Some(Forwarding::Discard),
            Source::Local(_) => None,
            Source::Neighbor(_) if best.is_recursive() => Some(Forwarding::Via(
                recursion::next_hop_set(&used, settings.max_paths, &self.sets),
            )),
            Source::Neighbor(_) => {
                let gateways = used.iter().filter_map(|path| path.gateway());
                let tag = mark.filter(|_| settings.anchors).map(Tag::Anchor);
                let spread = direct_weight.map(|direct| {
                    Vec::from_iter(
                        used.iter().map(|it| if it.is_non_minimal() { 1 } else { direct.into() }),
                    )
                });
                let shares =
                    spread.as_deref().or(capacity.as_ref().and_then(|it| it.shares.as_deref()));
                Some(Forwarding::Via(match shares {
                    Some(shares) => {
                        self.sets.weighted(gateways.zip(shares.iter().copied()).collect(), tag)
                    }
                    None => self.even_set(gateways.collect(), tag),
                }))
            }
        };
        let marked = capacity.as_ref().and_then(|capacity| capacity.mark(best, settings));
        let descended = from_uplinks || used.iter().any(|path| path.is_detour());
        drop(used);
        Selection {
            best: Some(marked.map_or_else(|| best.clone(), |path| table.intern(path))),
            forwarding,
            rising,
            marking,
            from_uplinks,
            descended,
            below_floor: capacity.is_some_and(|capacity| capacity.below_floor),
            has_drained: paths.iter().any(|path| path.is_drained() && path.is_usable()),
            uses_drained: best.is_drained(),
            ..selection
        }
    }

    /// Other paths mostly lead through the same gateways as the latest.
    fn even_set(&self, mut gateways: PerPath<Gateway>, tag: Option<Tag>) -> NextHopSet {
        gateways.sort_unstable();
        let latest = self.latest[0].forwarding.as_ref().and_then(Forwarding::next_hops);
        let latest =
            latest.filter(|it| it.tag == tag && it.weights.is_empty() && *it.gateways == *gateways);
        latest.cloned().unwrap_or_else(|| self.sets.even(gateways, tag))
    }
}
