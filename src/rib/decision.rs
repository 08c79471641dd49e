//! The decision process (RFC 4271 9.1.2): each step removes paths, and those left are equal.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;

use super::Rib;
use super::capacity::Capacity;
use super::path::{Local, Path, PathSet, Source};
use crate::config::{CapacityFloor, Role};
use crate::fib::kernel::Gateway;
use crate::fib::{Fib, Want};
use crate::store::Interned;
use crate::types::NeighborId;

/// The steps, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Import,
    Kernel,
    Local,
    Staying,
    Drain,
    LocalPref,
    PathLength,
    Origin,
    Med,
    External,
    MaxPaths,
}

impl fmt::Display for Step {
    /// Why a path lost at this step.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Step::Import => "rejected",
            Step::Kernel => "the kernel refuses its next hop",
            Step::Local => "we originate the prefix",
            Step::Staying => "the paths in use were just drained, and stay for the settle time",
            Step::Drain => "drained (GRACEFUL_SHUTDOWN)",
            Step::LocalPref => "lower local preference",
            Step::PathLength => "longer AS path",
            Step::Origin => "worse ORIGIN",
            Step::Med => "higher MED",
            Step::External => "learned by iBGP",
            Step::MaxPaths => "beyond max_paths",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Forwarded on, and advertised.
    Best,
    /// Forwarded on.
    Equal,
    Lost(Step),
}

impl Standing {
    pub fn is_used(self) -> bool {
        !matches!(self, Standing::Lost(_))
    }
}

struct Contest<'a> {
    paths: &'a [Interned<Path>],
    standings: Vec<Standing>,
    left: Vec<usize>,
}

impl Contest<'_> {
    fn remove(&mut self, step: Step, loses: impl Fn(&Path) -> bool) {
        self.left.retain(|&index| {
            let lost = loses(&self.paths[index]);
            if lost {
                self.standings[index] = Standing::Lost(step);
            }
            !lost
        });
    }

    fn keep_lowest<K: Ord>(&mut self, step: Step, key: impl Fn(&Path) -> K) {
        if self.left.len() > 1
            && let Some(lowest) = self.left.iter().map(|&index| key(&self.paths[index])).min()
        {
            self.remove(step, |path| key(path) > lowest);
        }
    }

    /// MEDs compare only among the paths from one neighbouring AS.
    fn keep_lowest_meds(&mut self) {
        let key =
            |path: &Path| (path.attributes().as_path.first(), path.attributes().med.unwrap_or(0));
        if self.left.iter().any(|&index| self.paths[index].attributes().med.is_some()) {
            let mut lowest: Vec<_> =
                self.left.iter().map(|&index| key(&self.paths[index])).collect();
            lowest.sort_unstable();
            lowest.dedup_by_key(|(asn, _)| *asn);
            self.remove(Step::Med, |path| lowest.binary_search(&key(path)).is_err());
        }
    }
}

#[derive(Clone, Copy)]
struct Limits {
    max_paths: usize,
    /// Drained paths are preferred for now. See [`Selection::has_only_drained_at`].
    staying: bool,
}

/// The standing of each path. It does not depend on the order in which they arrived.
///
/// A winner whose gateway the kernel refuses is disqualified, and the contest is run again. So
/// only paths that would otherwise be in use lose at [`Step::Kernel`].
fn decide(paths: &[Interned<Path>], limits: Limits, refused: &BTreeSet<Gateway>) -> Vec<Standing> {
    let is_refused = |path: &Path| path.gateway().is_some_and(|it| refused.contains(&it));
    let mut disqualified = Vec::new();
    loop {
        let standings = run_contest(paths, limits, &disqualified);
        let winners = paths.iter().zip(&standings).filter(|(_, standing)| standing.is_used());
        let before = disqualified.len();
        disqualified.extend(winners.filter(|(it, _)| is_refused(it)).map(|(it, _)| it.source));
        if disqualified.len() == before {
            return standings;
        }
    }
}

fn run_contest(paths: &[Interned<Path>], limits: Limits, disqualified: &[Source]) -> Vec<Standing> {
    let standings = vec![Standing::Equal; paths.len()];
    let mut contest = Contest { paths, standings, left: (0..paths.len()).collect() };
    contest.remove(Step::Import, |path| !path.is_usable());
    contest.remove(Step::Kernel, |path| disqualified.contains(&path.source));
    contest.keep_lowest(Step::Local, |path| match path.source {
        Source::Local(kind) => (false, Some(kind)),
        Source::Neighbor(_) => (true, None),
    });
    if limits.staying {
        contest.keep_lowest(Step::Staying, |path| !path.is_drained());
    }
    contest.keep_lowest(Step::Drain, Path::is_drained);
    contest.keep_lowest(Step::LocalPref, |path| Reverse(path.local_pref()));
    contest.keep_lowest(Step::PathLength, |path| path.attributes().as_path.len());
    contest.keep_lowest(Step::Origin, |path| path.attributes().origin);
    contest.keep_lowest_meds();
    contest.keep_lowest(Step::External, Path::is_internal);

    let Contest { mut standings, mut left, .. } = contest;
    left.sort_by_key(|&index| {
        paths[index].sender.as_ref().map(|sender| (sender.router_id, sender.address, sender.port))
    });
    if let Some(&best) = left.first() {
        standings[best] = Standing::Best;
    }
    for &index in left.iter().skip(limits.max_paths) {
        standings[index] = Standing::Lost(Step::MaxPaths);
    }
    standings
}

/// The outcome for one set of paths, and so for every prefix that has that set.
#[derive(Default)]
pub struct Selection {
    pub set: Option<Interned<PathSet>>,
    standings: Vec<Standing>,
    /// As it is passed on, so with our bandwidth and the mark of the capacity floor.
    pub best: Option<Interned<Path>>,
    /// `None` when the kernel needs no route from us.
    pub want: Option<Want>,
    /// Our own, or forwarded only to downlinks and externals.
    pub rising: bool,
    /// Forwarded to at least one uplink.
    pub from_uplinks: bool,
    /// It has come down from an uplink, to this switch or to one before it.
    pub descended: bool,
    pub below_floor: bool,
    /// Whether any usable path is drained, and whether those in use are.
    has_drained: bool,
    pub uses_drained: bool,
    /// The gateways that would be in use if the kernel took them.
    pub refused: Vec<Gateway>,
}

impl Selection {
    pub(super) fn of(
        set: Option<&Interned<PathSet>>,
        staying: bool,
        rib: &Rib,
        fib: &Fib,
    ) -> Selection {
        let config = &*rib.config;
        let paths = set.map_or(&[][..], |set| &set.0);
        let limits = Limits { max_paths: config.max_paths, staying };
        let standings = decide(paths, limits, fib.refused_gateways());
        let refused =
            paths.iter().zip(&standings).filter(|it| *it.1 == Standing::Lost(Step::Kernel));
        let refused = refused.filter_map(|(path, _)| path.gateway()).collect();
        let selection = Selection { set: set.cloned(), standings, refused, ..Selection::default() };
        let best = selection.paths().find(|(_, standing)| *standing == Standing::Best);
        let Some((best, _)) = best else { return selection };
        let used: Vec<&Path> = selection.used().collect();
        let roles = || used.iter().filter_map(|path| path.role());
        let rising = roles().all(|role| matches!(role, Role::Downlink | Role::External));
        let from_uplinks = roles().any(|role| role == Role::Uplink);
        let descended = from_uplinks || used.iter().any(|path| path.is_detour());

        let capacity = (config.steering.weighted_ecmp
            || config.steering.capacity_floor != CapacityFloor::default())
        .then(|| Capacity::of(&used, from_uplinks, config, &rib.links));
        let want = match best.source {
            Source::Local(Local::Aggregate) => Some(fib.want(Vec::new(), None)),
            Source::Local(_) => None,
            Source::Neighbor(_) => {
                let gateways = used.iter().filter_map(|path| path.gateway());
                let shares = capacity.iter().flat_map(|it| it.shares.iter().flatten().copied());
                let shares = gateways.zip(shares.chain(std::iter::repeat(1))).collect();
                Some(fib.weighted_want(shares, best.attributes().as_path.origin().map(|asn| asn.0)))
            }
        };
        let marked = capacity.as_ref().and_then(|capacity| capacity.mark(best, config));
        let has_drained = paths.iter().any(|path| path.is_usable() && path.is_drained());
        let uses_drained = best.is_drained();
        let best = Some(marked.map_or_else(|| best.clone(), |path| rib.intern(path)));
        let below_floor = capacity.is_some_and(|capacity| capacity.below_floor);
        Selection {
            best,
            want,
            rising,
            from_uplinks,
            descended,
            below_floor,
            has_drained,
            uses_drained,
            ..selection
        }
    }

    /// Whether these gateways still offer the prefix, and all of them as drained.
    ///
    /// When that happens to the gateways in use, the prefix *stays* on drained paths for the settle
    /// time. They still forward, while an undrained path may lead through the same drain and be
    /// about to say so. A spine that moved to a leaf's detour at once would meet that leaf moving
    /// to the spine, and packets would loop between the two until their UPDATEs had crossed.
    pub(super) fn has_only_drained_at(&self, gateways: &[Gateway]) -> bool {
        let paths = self.paths().map(|(path, _)| path);
        let mut theirs = paths
            .filter(|path| path.gateway().is_some_and(|it| gateways.binary_search(&it).is_ok()));
        self.has_drained
            && theirs.next().is_some_and(|first| first.is_drained())
            && theirs.all(|path| path.is_drained())
    }

    pub fn paths(&self) -> impl Iterator<Item = (&Interned<Path>, Standing)> {
        self.set.iter().flat_map(|set| &set.0).zip(self.standings.iter().copied())
    }

    /// The paths that are forwarded on.
    pub fn used(&self) -> impl Iterator<Item = &Path> {
        self.paths().filter(|(_, standing)| standing.is_used()).map(|(path, _)| &**path)
    }

    /// How the neighbour's own path fared, if it has one.
    pub fn standing_of(&self, neighbor: NeighborId) -> Option<Standing> {
        Some(self.standings[self.set.as_ref()?.position(Source::Neighbor(neighbor)).ok()?])
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::rc::Rc;

    use proptest::prelude::*;

    use super::*;
    use crate::rib::{Rejection, Sender};
    use crate::store::Interner;
    use crate::types::{Asn, RouterId};
    use crate::wire::{AsPath, Attributes, Community, Origin};

    fn path(from: u8, asns: &[u32], edit: impl FnOnce(&mut Attributes)) -> Path {
        let as_path = AsPath::from_sequence(asns.iter().copied().map(Asn));
        let mut attributes = Attributes { as_path, ..Attributes::default() };
        edit(&mut attributes);
        let address = Ipv4Addr::new(10, 0, 0, from);
        let sender = Sender {
            role: Role::Uplink,
            internal: false,
            router_id: RouterId(address),
            address: address.into(),
            port: None,
        };
        Path {
            source: Source::Neighbor(NeighborId(from.into())),
            sender: Some(Rc::new(sender)),
            ..Path::local(Local::Network, attributes)
        }
    }

    fn standings(paths: impl IntoIterator<Item = Path>, max_paths: usize) -> Vec<Standing> {
        let interner = Interner::default();
        let paths: Vec<_> = paths.into_iter().map(|it| interner.intern(it)).collect();
        decide(&paths, Limits { max_paths, staying: false }, &BTreeSet::new())
    }

    #[test]
    fn each_step_removes_its_losers() {
        let preferred = |it: &mut Attributes| it.local_pref = Some(200);
        let paths = [
            Path { verdict: Err(Rejection::Loop), ..path(1, &[1], preferred) },
            path(2, &[2], |it| {
                preferred(it);
                it.add_community(Community::GRACEFUL_SHUTDOWN);
            }),
            path(3, &[3], |it| it.local_pref = Some(99)),
            path(4, &[4, 4, 9], |_| ()),
            path(5, &[5, 9], |it| it.origin = Origin::Incomplete),
            path(6, &[7, 9], |it| it.med = Some(6)),
            path(7, &[7, 9], |it| it.med = Some(5)),
            path(8, &[8, 9], |it| it.med = Some(50)),
            path(9, &[10, 11], |_| ()),
        ];
        let steps =
            [Step::Import, Step::Drain, Step::LocalPref, Step::PathLength, Step::Origin, Step::Med];
        let rest = [Standing::Best, Standing::Equal, Standing::Lost(Step::MaxPaths)];
        assert_eq!(standings(paths, 2), [&steps.map(Standing::Lost)[..], &rest].concat());
    }

    #[test]
    fn our_own_path_beats_any_learned_one() {
        let own = Path::local(Local::Host, Attributes::default());
        let learned = path(1, &[1], |it| it.local_pref = Some(1000));
        assert_eq!(standings([own, learned], 8), [Standing::Best, Standing::Lost(Step::Local)]);
    }

    proptest! {
        #[test]
        fn the_order_of_the_paths_does_not_matter(
            shapes in prop::collection::vec((1..3u32, 1..3usize, prop::option::of(0..3u32)), 1..8),
            turn in 0..8usize,
        ) {
            let mut paths: Vec<_> = (1..)
                .zip(shapes)
                .map(|(from, (asn, length, med))| path(from, &vec![asn; length], |it| it.med = med))
                .collect();
            let turn = turn % paths.len();
            let mut expected = standings(paths.clone(), 3);
            expected.rotate_left(turn);
            paths.rotate_left(turn);
            prop_assert_eq!(standings(paths, 3), expected);
        }
    }
}
