//! Turns wanted routes into kernel operations. It knows nothing of BGP.
//!
//! The planner mirrors our part of the kernel: routes point at groups, and groups at gateways.
//! [`Fib::set`] only records a wish. [`Fib::plan`] closes the gap, a batch at a time and no faster
//! than the kernel answers, so a route that changes ten times meanwhile is written once.

mod audit;
mod gateways;
mod groups;
pub mod kernel;
mod refusals;
mod repair;
mod routes;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;

use self::gateways::Gateways;
use self::groups::{GroupId, Groups};
use self::kernel::{Audit, Gateway, NexthopId, Op, Place};
use self::refusals::Refusals;
use self::repair::{Bursts, Sweep};
use self::routes::Route;
pub use self::rules::Rules;
use crate::steer::weights;
use crate::store::{Interned, Interner, PerPrefix, PrefixId, PrefixQueue, PrefixSet, Prefixes};
use crate::types::{IfIndex, PerFamily, Time};

/// Batches of routine work outstanding: enough to keep the kernel busy, while a repair waits
/// behind only a millisecond or two of it.
const ROUTINE_WINDOW: u64 = 4;
const REPAIR_WINDOW: u64 = 16;

/// Where a prefix should be sent.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Forwarding {
    /// Sorted. Empty for a discard route.
    pub gateways: Box<[Gateway]>,
    /// One for each gateway, or none if they are equal.
    pub weights: Box<[u16]>,
    /// Prefixes with one tag tend to fail together, so they get a group of their own.
    pub tag: Option<u32>,
}

pub type Want = Interned<Forwarding>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub place: Place,
    /// The preferred source addresses that are usable now.
    pub sources: PerFamily<Option<IpAddr>>,
    pub max_groups: usize,
    /// Replacing a group makes the kernel walk the whole table.
    pub slow_replace: bool,
    /// Makes groups resilient, with this many buckets.
    pub buckets: Option<u16>,
    /// Route writes in a batch.
    pub batch: usize,
}

/// How far the kernel has come with a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It forwards on wanted gateways only, though perhaps not yet on all of them.
    Done,
    Pending,
    Refused,
}

#[derive(Debug)]
pub enum Request {
    Apply(Vec<Op>),
    Audit(Audit),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub gateway_ops: u64,
    pub group_ops: u64,
    pub route_ops: u64,
    pub nexthop_deletions: u64,
    pub refusals: u64,
    /// Entries that an audit found missing or altered.
    pub repairs: u64,
}

/// The batch being filled, and the count of those before it.
#[derive(Default)]
struct Pipeline {
    ops: Vec<Op>,
    sent: u64,
    answered: u64,
}

impl Pipeline {
    /// Returns the number of the batch that will carry the operation.
    fn push(&mut self, op: Op) -> u64 {
        self.ops.push(op);
        self.sent + 1
    }

    fn outstanding(&self) -> u64 {
        self.sent - self.answered
    }

    fn is_answered(&self, batch: u64) -> bool {
        batch <= self.answered
    }
}

pub struct Fib {
    settings: Settings,
    wants: Interner<Forwarding>,
    routes: PerPrefix<Route>,
    groups: Groups,
    gateways: Gateways,
    ids: gateways::Ids,
    pipeline: Pipeline,
    installed: usize,
    /// Multiplies the weights of the groups whose members are all on these ports.
    port_weights: BTreeMap<IfIndex, u16>,

    /// Routes to write: lone changes, which go first, and all others.
    express: PrefixQueue,
    queue: PrefixQueue,
    /// Routes that cannot be written until the kernel has answered.
    postponed: PrefixSet,
    /// Routes whose gateways are all lost, and whose new wants are about to come, and those whose
    /// new group was refused, until an audit has shown why.
    stranded: PrefixSet,
    /// Routes that the kernel refused, or whose gateways it refused. They wait for the next retry.
    refused: PrefixSet,
    /// Routes that have entered or left `refused`.
    revised: PrefixSet,
    /// Our routes at an earlier table or metric, which go once their successors stand.
    leftovers: BTreeMap<PrefixId, Vec<Place>>,
    leftovers_due: bool,
    /// Where routes of ours may still be, from before a reload or a restart.
    earlier_places: BTreeSet<Place>,

    bursts: Bursts,
    /// Groups to look at again, in order of time.
    lingering: VecDeque<(Time, GroupId)>,
    sweep: Sweep,

    refusals: Refusals,
    /// Refused gateways to try again.
    probes: Vec<Gateway>,
    audit_wanted: Option<Audit>,
    auditing: bool,
    /// When the running audit began, or else when the next may.
    audit_time: Time,

    pub counters: Counters,
}

impl Fib {
    pub fn new(settings: Settings) -> Fib {
        Fib::numbered(0, settings)
    }

    /// Planners that share a kernel each have a number, and by it their own range of nexthop ids.
    pub fn numbered(number: usize, settings: Settings) -> Fib {
        Fib {
            settings,
            wants: Interner::default(),
            routes: PerPrefix::default(),
            groups: Groups::default(),
            gateways: Gateways::default(),
            ids: gateways::Ids::of_planner(number),
            pipeline: Pipeline::default(),
            installed: 0,
            port_weights: BTreeMap::new(),
            express: PrefixQueue::default(),
            queue: PrefixQueue::default(),
            postponed: PrefixSet::default(),
            stranded: PrefixSet::default(),
            refused: PrefixSet::default(),
            revised: PrefixSet::default(),
            leftovers: BTreeMap::new(),
            leftovers_due: false,
            earlier_places: BTreeSet::new(),
            bursts: Bursts::default(),
            lingering: VecDeque::new(),
            sweep: Sweep::NotNeeded,
            refusals: Refusals::default(),
            probes: Vec::new(),
            audit_wanted: None,
            auditing: false,
            audit_time: Time::START,
            counters: Counters::default(),
        }
    }

    pub fn number_of(id: NexthopId) -> Option<usize> {
        gateways::Ids::planner_of(id)
    }

    pub fn want(&self, gateways: Vec<Gateway>, tag: Option<u32>) -> Want {
        self.weighted_want(gateways.into_iter().map(|gateway| (gateway, 1)).collect(), tag)
    }

    pub fn weighted_want(&self, mut shares: Vec<(Gateway, u64)>, tag: Option<u32>) -> Want {
        shares.sort_unstable();
        shares.dedup_by_key(|(gateway, _)| *gateway);
        let (gateways, shares): (Vec<_>, Vec<_>) = shares.into_iter().unzip();
        let weights = weights::from_shares(&shares);
        self.wants.intern(Forwarding { gateways: gateways.into(), weights, tag })
    }

    fn retag(&self, want: &Want, tag: Option<u32>) -> Want {
        let (gateways, weights) = (want.gateways.clone(), want.weights.clone());
        self.wants.intern(Forwarding { gateways, weights, tag })
    }

    pub fn set_port_weights(&mut self, weights: BTreeMap<IfIndex, u16>) {
        if std::mem::replace(&mut self.port_weights, weights) != self.port_weights {
            let multipath = self.groups.ids(|group| group.members.len() > 1);
            self.groups.touched.extend(multipath);
        }
    }

    /// Takes a gateway out of every group with one operation, and keeps it out until
    /// [`Fib::pardon`], while the wants that still name it catch up.
    pub fn lose(&mut self, gateway: Gateway) {
        if let Some(id) = self.gateways.ban(gateway) {
            self.pipeline.push(Op::DeleteNexthop(id));
            self.gateway_vanished(gateway);
        }
    }

    pub fn pardon(&mut self, gateway: Gateway) {
        self.gateways.pardon(gateway);
        self.try_again();
    }

    /// The next thing to ask of the kernel. `busy` says that more changes are about to come.
    pub fn plan(&mut self, now: Time, prefixes: &Prefixes, busy: bool) -> Option<Request> {
        self.retry_if_due(now);
        if self.sweep.deadline().is_some_and(|at| at <= now) {
            self.sweep = Sweep::Due;
        }
        if self.pipeline.ops.is_empty()
            && !self.auditing
            && now >= self.audit_time
            && let Some(scope) = self.audit_wanted.take()
        {
            (self.auditing, self.audit_time) = (true, now);
            return Some(Request::Audit(scope));
        }
        // A snapshot can be compared only with a mirror that has stood still since it was taken.
        if !self.auditing && (self.audit_wanted.is_none() || now < self.audit_time) {
            if self.pipeline.outstanding() < REPAIR_WINDOW {
                let probes = std::mem::take(&mut self.probes);
                self.usable_gateways(&probes);
                self.review_groups(now, busy);
            }
            // A repair does not share its batch with routine work.
            if self.pipeline.ops.is_empty() && self.pipeline.outstanding() < ROUTINE_WINDOW {
                self.write_routes(prefixes);
                self.review_groups(now, busy);
                self.tidy(now, prefixes, busy);
            }
        }
        if self.pipeline.ops.is_empty() {
            return None;
        }
        self.pipeline.sent += 1;
        let ops = std::mem::take(&mut self.pipeline.ops);
        for op in &ops {
            *match op {
                Op::Gateway { .. } => &mut self.counters.gateway_ops,
                Op::Group { .. } => &mut self.counters.group_ops,
                Op::DeleteNexthop(_) => &mut self.counters.nexthop_deletions,
                _ => &mut self.counters.route_ops,
            } += 1;
        }
        Some(Request::Apply(ops))
    }

    /// The work that can wait until no route does.
    fn tidy(&mut self, now: Time, prefixes: &Prefixes, busy: bool) {
        if self.has_routes_to_write() {
            return;
        }
        self.delete_empty_groups(now);
        if !busy {
            self.grow_groups();
        }
        if self.pipeline.ops.is_empty() && self.pipeline.outstanding() == 0 {
            self.delete_leftovers(prefixes);
            if self.groups.are_settled() && !self.refusals.awaits_diagnosis() {
                for id in self.gateways.take_unused() {
                    self.pipeline.push(Op::DeleteNexthop(id));
                }
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let can_review = !self.auditing && self.pipeline.outstanding() < REPAIR_WINDOW;
        let lingering = self.lingering.front().filter(|_| can_review).map(|&(at, _)| at);
        let audit = (self.audit_wanted.is_some() && !self.auditing).then_some(self.audit_time);
        [self.refusals.deadline(), lingering, self.sweep.deadline(), audit]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn has_routes_to_write(&self) -> bool {
        !(self.express.is_empty() && self.queue.is_empty() && self.postponed.is_empty())
    }

    /// Whether [`Fib::plan`] could get further right now, although it has just returned nothing.
    pub fn has_work(&self) -> bool {
        !self.auditing
            && self.pipeline.outstanding() < ROUTINE_WINDOW
            && !(self.express.is_empty() && self.queue.is_empty())
    }

    /// Whether the kernel holds all that is wanted and that it would take, and nothing else.
    pub fn is_idle(&self) -> bool {
        self.forwards_as_wanted() && self.groups.empty.is_empty() && !self.leftovers_due
    }

    pub fn forwards_as_wanted(&self) -> bool {
        !self.has_routes_to_write()
            && self.probes.is_empty()
            && self.groups.are_settled()
            && self.pipeline.ops.is_empty()
            && self.pipeline.outstanding() == 0
            && !self.auditing
            && self.audit_wanted.is_none()
    }

    pub fn is_auditing(&self) -> bool {
        self.auditing
    }

    /// Whether any of our nexthop objects is for such a gateway.
    pub fn uses(&self, matches: impl Fn(&Gateway) -> bool) -> bool {
        self.gateways.ready().any(|(gateway, _)| matches(&gateway))
    }

    pub fn has_entries(&self) -> bool {
        self.installed + self.groups.count() + self.gateway_count() + self.leftovers.len() > 0
    }

    pub fn route_count(&self) -> usize {
        self.installed
    }

    pub fn group_count(&self) -> usize {
        self.groups.count()
    }

    pub fn gateway_count(&self) -> usize {
        self.gateways.ready().count()
    }
}
