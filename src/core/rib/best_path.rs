//! The decision process (RFC 4271 9.1.2): each step removes paths, and those left are equal.

use std::cmp::Reverse;
use std::fmt;

use smallvec::SmallVec;

use super::path::{Path, PathKey, Source};
use crate::nexthop::Resolution;
use crate::store::Interned;
use crate::types::Role;

/// The steps, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Import,
    Kernel,
    Local,
    Outdated,
    Staying,
    Drain,
    LocalPref,
    PathLength,
    Origin,
    Med,
    External,
    Underlay,
    MaxPaths,
}

impl fmt::Display for Step {
    /// Why a path lost at this step.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Step::Import => "rejected",
            Step::Kernel => "the kernel refuses its next hop",
            Step::Local => "we originate the prefix",
            Step::Outdated => "its reflector is restarting",
            Step::Staying => "the paths in use were just drained, and stay for the settle time",
            Step::Drain => "drained (GRACEFUL_SHUTDOWN)",
            Step::LocalPref => "lower local preference",
            Step::PathLength => "longer AS path",
            Step::Origin => "worse ORIGIN",
            Step::Med => "higher MED",
            Step::External => "learned by iBGP",
            Step::Underlay => "another next hop has a better route",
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

/// A value for each path to a prefix. Those of a few paths need no allocation.
pub(super) type PerPath<T> = SmallVec<[T; 8]>;

struct Contest<'a> {
    paths: &'a [Interned<Path>],
    standings: PerPath<Standing>,
    left: PerPath<usize>,
}

impl Contest<'_> {
    fn remove(&mut self, step: Step, loses: impl Fn(&Path) -> bool) {
        self.left.retain(|&mut index| {
            let lost = loses(&self.paths[index]);
            if lost {
                self.standings[index] = Standing::Lost(step);
            }
            !lost
        });
    }

    fn keep_lowest<K: Ord>(&mut self, step: Step, key: impl Fn(&Path) -> K) {
        let keys = || self.left.iter().map(|&index| key(&self.paths[index]));
        // At most steps they all tie.
        if let [first, others @ ..] = &self.left[..]
            && let first = key(&self.paths[*first])
            && others.iter().any(|&index| key(&self.paths[index]) != first)
            && let Some(lowest) = keys().min()
        {
            self.remove(step, |path| key(path) > lowest);
        }
    }

    /// MEDs compare only among the paths from one neighboring AS.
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
pub(super) struct Limits {
    pub max_paths: usize,
    /// Drained paths are preferred for now. See `Hunting::follow_drain`.
    pub staying: bool,
}

/// The standing of each path. It does not depend on the order in which they arrived.
///
/// A winner whose gateway the kernel refuses is disqualified, and the contest is run again. So
/// only paths that would otherwise be in use lose at [`Step::Kernel`].
pub(super) fn decide(paths: &[Interned<Path>], limits: Limits) -> PerPath<Standing> {
    let is_refused = |path: &Path| matches!(path.resolution(), Some(Resolution::Refused(_)));
    let mut disqualified = Vec::new();
    loop {
        let standings = run_contest(paths, limits, &disqualified);
        let winners = paths.iter().zip(&standings).filter(|(_, standing)| standing.is_used());
        let before = disqualified.len();
        disqualified.extend(winners.filter(|(it, _)| is_refused(it)).map(|(it, _)| it.key()));
        if disqualified.len() == before {
            return standings;
        }
    }
}

fn run_contest(
    paths: &[Interned<Path>],
    limits: Limits,
    disqualified: &[PathKey],
) -> PerPath<Standing> {
    let standings = PerPath::from_elem(Standing::Equal, paths.len());
    let mut contest = Contest { paths, standings, left: (0..paths.len()).collect() };
    contest.remove(Step::Import, |path| !path.is_usable());
    if !disqualified.is_empty() {
        contest.remove(Step::Kernel, |path| disqualified.contains(&path.key()));
    }
    contest.keep_lowest(Step::Local, |path| match path.source {
        Source::Local(kind) => (false, Some(kind)),
        Source::Neighbor(_) => (true, None),
    });
    let has_recursion = contest.left.iter().any(|&index| paths[index].is_recursive());
    if has_recursion {
        contest.keep_lowest(Step::Outdated, |path| {
            path.tracked_next_hop().is_some_and(|it| it.is_outdated())
        });
    }
    if limits.staying {
        contest.keep_lowest(Step::Staying, |path| !path.is_drained());
    }
    contest.keep_lowest(Step::Drain, Path::is_drained);
    contest.keep_lowest(Step::LocalPref, |path| Reverse(path.local_pref()));
    contest.keep_lowest(Step::PathLength, |path| path.attributes().as_path.len());
    contest.keep_lowest(Step::Origin, |path| path.attributes().origin);
    contest.keep_lowest_meds();
    contest.keep_lowest(Step::External, Path::is_internal);
    if has_recursion {
        // A next hop on a link has no route, and so comes first. But an uplink comes last: while
        // some spines carry only loopbacks, the others would get all the traffic.
        contest.keep_lowest(Step::Underlay, |path| {
            let is_of_uplink = path.sender.as_ref().is_some_and(|it| it.role == Role::Uplink);
            (is_of_uplink, path.underlay().map(|route| route.distance))
        });
    }

    let Contest { mut standings, mut left, .. } = contest;
    left.sort_by_key(|&index| tie_break(&paths[index]));
    if let Some(&best) = left.first() {
        standings[best] = Standing::Best;
    }
    // Recursive paths share gateways, so for them it is the gateways that are limited.
    for &index in left.iter().skip(limits.max_paths).filter(|&&it| !paths[it].is_recursive()) {
        standings[index] = Standing::Lost(Step::MaxPaths);
    }
    standings
}

/// The lowest of equal paths is the best (RFC 4271 9.1.2.2, RFC 4456 9).
pub(super) fn tie_break(path: &Path) -> impl Ord + use<> {
    path.sender.as_ref().map(|sender| {
        let originator = path.received.originator_id().unwrap_or(sender.router_id);
        let reflections = path.received.cluster_list().len();
        (originator, reflections, sender.address, sender.port, path.received_next_hop.global)
    })
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::rc::Rc;

    use proptest::prelude::*;

    use super::*;
    use crate::rib::path::Provenance;
    use crate::rib::{Local, Rejection, Sender};
    use crate::store::Interner;
    use crate::types::{Asn, NeighborId, Role, RouterId};
    use crate::wire::{AsPath, Attributes, Community, Origin};

    fn path(from: u8, asns: &[u32], edit: impl FnOnce(&mut Attributes)) -> Path {
        let as_path = AsPath::from_sequence(asns.iter().copied().map(Asn));
        let mut attributes = Attributes { as_path, ..Attributes::default() };
        edit(&mut attributes);
        let address = Ipv4Addr::new(10, 0, 0, from);
        let sender = Sender {
            role: Role::Uplink,
            asn: Asn(asns[0]),
            internal: false,
            router_id: RouterId(address),
            address: address.into(),
            port: None,
        };
        let provenance = Provenance {
            source: Source::Neighbor(NeighborId(from.into())),
            sender: Some(Rc::new(sender)),
            ..Provenance::local(Local::Network)
        };
        made_of(provenance, attributes)
    }

    fn made_of(provenance: Provenance, received: Attributes) -> Path {
        Path { provenance: Interner::default().intern(provenance), received, changed: None }
    }

    fn standings(paths: impl IntoIterator<Item = Path>, max_paths: usize) -> Vec<Standing> {
        let interner = Interner::default();
        let paths: Vec<_> = paths.into_iter().map(|it| interner.intern(it)).collect();
        decide(&paths, Limits { max_paths, staying: false }).to_vec()
    }

    #[test]
    fn each_step_removes_its_losers() {
        let preferred = |it: &mut Attributes| it.local_pref = Some(200);
        let looped = path(1, &[1], preferred);
        let rejected = Provenance { next_hop: Err(Rejection::Loop), ..(*looped).clone() };
        let paths = [
            made_of(rejected, looped.received),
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
        let own = made_of(Provenance::local(Local::Host), Attributes::default());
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
