//! A second data plane: a switch's chip, fed through SONiC's fpmsyncd.
//!
//! ```text
//! kernel's FIB ─► merger ─► chip's FIB ─► pacer ─► translator ─► fpmsyncd ─► orchagent ─► chip
//! ```
//!
//! The chip has a [`Fib`] of its own. It takes routes fifty times more slowly than Linux, has few
//! groups, and can change only some of them, and none of that may hold the kernel up. That FIB
//! decides between changing a group and moving its routes just as the kernel's does.

mod merger;
pub mod message;
mod pacer;
pub mod record;
mod resync;
mod translator;
mod vrfs;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use hashbrown::HashSet;
use ipnet::IpNet;

use self::merger::Merger;
pub use self::merger::{AllSources, ForeignHop, Sources, is_on_chip};
use self::message::{ALIAS, BGP, Key, Message};
use self::pacer::Pacer;
use self::record::{Entry, Held, Record};
pub use self::resync::Heard;
use self::resync::{Link, Resync};
use self::translator::Translator;
pub use self::vrfs::{Found, VRF_PREFIX, VrfDevice};
use crate::fib::backend::{Capabilities, KernelRoute, Op, Place, Replaces, Snapshot, Target};
use crate::fib::{self, Acknowledgements, Budget, Destination, Fib, Priority, Request, VrfTable};
use crate::nexthop::{Forwarding, Gateway, Installation, NextHopSets};
use crate::types::{IfIndex, RouterId, Time};

/// That of the default VRF. The chip has no metrics, so any will do.
const PLACE: Place = Place { table: 0, metric: 20, protocol: BGP };

/// A connection that takes nothing for this long is a fault, and is not waited for at an exit.
const STALL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// fpmsyncd knows groups from release 202505 on.
    pub groups: bool,
    /// IPv4 routes name IPv6 gateways, and not [`ALIAS`].
    pub ipv6_next_hops: bool,
    /// How long the chip has to acknowledge a route. `None` waits for no acknowledgement.
    pub timeout: Option<Duration>,
    pub budget: Budget,
    pub width: usize,
}

#[derive(Clone, Debug)]
pub enum Event {
    Connected(Box<Connection>),
    /// Or a dial has failed.
    Disconnected(String),
    /// The socket has taken an [`Action::Send`].
    Written,
    /// fpmsyncd has answered these routes.
    Answered(Vec<Key>),
}

#[derive(Clone, Debug, Default)]
pub struct Connection {
    /// What earlier runs have sent. It counts only the first time.
    pub record: Record,
    /// The routes in APPL_DB, if that can be read.
    pub found: Vec<Found>,
    /// fpmsyncd is in a warm restart, and passes nothing on before [`Action::TableSent`].
    pub is_warm: bool,
    /// It is known to answer only once orchagent has: `suppress-fib-pending`.
    pub waits_for_chip: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Keep these for the next run.
    Record(Vec<Entry>),
    /// On the present connection, or not at all.
    Send(Vec<Message>),
    /// [`ALIAS`] is to stand for these neighbors, each on its port. With none, it goes from all.
    Aliases(Vec<Gateway>),
    /// This connection has been sent all that there is.
    TableSent,
}

pub struct Fpm {
    settings: Settings,
    sets: NextHopSets,
    random: fastrand::Rng,
    merger: Merger,
    fib: Fib,
    pacer: Pacer,
    translator: Translator,
    acknowledgements: Acknowledgements,
    /// Routes that an earlier run has sent, and that the chip may never have taken.
    unconfirmed: HashSet<Destination>,
    /// Destinations to choose the route of again, and to report.
    due: BTreeSet<Destination>,
    reports: Vec<Destination>,
    resync: Resync,
    /// As in the latest [`Connection`].
    waits_for_chip: bool,
    messages: u64,
    actions: VecDeque<Action>,
}

/// Of a route in the chip's FIB.
fn destination(prefix: IpNet, place: Place) -> Destination {
    Destination { vrf: VrfTable::new(place.table).filter(|_| place.table != PLACE.table), prefix }
}

fn destinations(fib: &Fib) -> impl Iterator<Item = Destination> {
    fib.routes().map(|(table, prefix, _)| Destination::of(table, prefix))
}

fn fib_settings(settings: &Settings) -> fib::Settings {
    fib::Settings {
        place: PLACE,
        sources: Default::default(),
        max_groups: usize::MAX,
        budget: Some(settings.budget),
        buckets: None,
        resilient_policy_tables: 0,
        resilient_overrides: false,
        batch: pacer::BATCH,
    }
}

fn capabilities(settings: &Settings) -> Capabilities {
    Capabilities {
        shrinks_groups: false,
        acknowledges: true,
        can_be_read_back: false,
        replaces_groups_slowly: false,
        // orchagent makes a new object for a group that comes to have one member, or ceases to,
        // and leaves its routes on the old one.
        replaces: if settings.groups { Replaces::Multipath } else { Replaces::None },
    }
}

impl Fpm {
    pub fn new(settings: Settings, sets: NextHopSets, seed: u64) -> Fpm {
        let (backend, empty) = (capabilities(&settings), Snapshot::default());
        Fpm {
            fib: Fib::new(fib_settings(&settings), backend, sets.clone(), &empty, &[]),
            settings,
            sets,
            random: fastrand::Rng::with_seed(seed),
            merger: Merger::default(),
            pacer: Pacer::default(),
            translator: Translator::default(),
            acknowledgements: Acknowledgements::new(settings.timeout.unwrap_or_default()),
            unconfirmed: HashSet::new(),
            due: BTreeSet::new(),
            reports: Vec::new(),
            resync: Resync::new(),
            waits_for_chip: false,
            messages: 0,
            actions: VecDeque::new(),
        }
    }

    pub fn configure(&mut self, now: Time, settings: Settings, sources: AllSources) {
        let old = std::mem::replace(&mut self.settings, settings);
        if old == settings {
            return;
        }
        if !self.resync.knows_chip() {
            return self.reports.extend(self.merger.destinations(self.translator.vrfs(), sources));
        }
        if old == (Settings { budget: old.budget, ..settings }) {
            return self.fib.configure(fib_settings(&settings));
        }
        self.start_over(now, sources);
        if self.is_connected() {
            self.resend(now, Vec::new(), self.resync.is_warm());
        }
    }

    /// Makes the FIB anew from the kernel's. Routes that the record shows to be right keep their
    /// groups, so a restart changes nothing in the chip.
    fn start_over(&mut self, now: Time, sources: AllSources) {
        let settings = self.settings;
        self.merger.configure(self.sets.clone(), &settings);
        self.merger.withholds_discards = self.must_withhold_discards();
        self.translator.uses_groups = settings.groups;
        let destinations = self.merger.destinations(self.translator.vrfs(), sources).into_iter();
        let wanted =
            Vec::from_iter(destinations.map(|it| (it, self.merger.route(it, sources(it.vrf)))));

        let (mut groups, mut routes) = (BTreeSet::new(), Vec::new());
        for &(destination, ref forwarding) in &wanted {
            let record = self.translator.record();
            match (record.routes.get(&destination), forwarding) {
                (Some(&Held::Group(id)), Some(Forwarding::Via(set)))
                    if settings.groups && record.has_group(id, set) =>
                {
                    groups.insert(id);
                    let target = Target::Nexthop(id);
                    let (prefix, place) = (destination.prefix, destination.table().place(PLACE));
                    routes.push(KernelRoute { prefix, place, target, source: None });
                }
                // The last run may have ended before it could record the route.
                (None, Some(_)) => self.translator.enter(Entry::Doubt(destination, None)),
                _ => {}
            }
        }
        self.acknowledgements = Acknowledgements::new(settings.timeout.unwrap_or_default());
        self.unconfirmed = match settings.timeout {
            Some(_) => routes.iter().map(|route| destination(route.prefix, route.place)).collect(),
            None => HashSet::new(),
        };
        let nexthops = self.translator.hand_over(&groups, BGP);
        let snapshot = Snapshot { nexthops, routes: Some(routes), ..Snapshot::default() };
        let backend = capabilities(&settings);
        self.fib = Fib::new(fib_settings(&settings), backend, self.sets.clone(), &snapshot, &[]);
        // fpmsyncd ignores a new meaning for an id that it knows.
        self.fib.number_nexthops_from(self.random.u32(..));
        self.pacer.disown_batches();
        for (destination, forwarding) in wanted {
            self.fib.set(now, destination.table(), destination.prefix, forwarding.as_ref());
            self.reports.push(destination);
        }
    }

    fn resend(&mut self, now: Time, found: Vec<Found>, is_warm: bool) {
        self.resync.begin_resending(is_warm);
        self.acknowledgements.expect_from((!is_warm).then_some(now));
        self.translator.begin_connection(found, is_warm);
        self.fib.rewrite_all();
    }

    pub fn handle(&mut self, now: Time, event: Event, sources: AllSources) {
        match event {
            Event::Connected(connection) => {
                let Connection { record, found, is_warm, waits_for_chip } = *connection;
                self.waits_for_chip = waits_for_chip;
                self.review_discards(now, sources);
                if self.resync.connected(now, is_warm) {
                    self.translator.restore(record);
                    self.start_over(now, sources);
                }
                self.resend(now, found, is_warm);
            }
            Event::Disconnected(reason) => {
                if self.is_connected() && self.settings.timeout.is_none() {
                    self.reports.extend(destinations(&self.fib));
                }
                self.resync.disconnected(reason);
                self.actions
                    .retain(|action| !matches!(action, Action::Send(_) | Action::TableSent));
                (0..self.pacer.give_up()).for_each(|_| self.fib.answered(now, Vec::new()));
            }
            Event::Written => self.pacer.written(),
            Event::Answered(keys) => keys.into_iter().for_each(|it| self.answered(now, it)),
        }
    }

    /// Up to release 202411, orchagent's answer to a discard route has an empty protocol, on which
    /// fpmsyncd ends.
    fn must_withhold_discards(&self) -> bool {
        self.waits_for_chip && !self.settings.groups
    }

    fn review_discards(&mut self, now: Time, sources: AllSources) {
        let withholds = self.must_withhold_discards();
        if std::mem::replace(&mut self.merger.withholds_discards, withholds) != withholds {
            for destination in self.merger.destinations(self.translator.vrfs(), sources) {
                self.update(now, destination, sources(destination.vrf), &|_| false);
            }
        }
    }

    fn answered(&mut self, now: Time, key: Key) {
        if self.pacer.answered(&key).is_some_and(|sent| self.resync.answered(now, sent)) {
            self.translator.enter(Entry::Age);
        }
        let Some(destination) = self.translator.vrfs().destination(key) else { return };
        if self.acknowledgements.is_ambiguous(&destination) {
            // Whatever answers come after this are for the route as it is now.
            self.fib.rewrite(destination.table(), &destination.prefix);
        } else {
            self.acknowledgements.settle(destination);
        }
    }

    // What the routes should be.

    /// Follows the kernel's FIB for one destination, with the `sources` of its VRF. `is_backup` is
    /// as for [`Fib::set_with_backups`].
    pub fn update(
        &mut self,
        now: Time,
        destination: Destination,
        sources: Option<Sources>,
        is_backup: &dyn Fn(&Gateway) -> bool,
    ) {
        if !self.resync.knows_chip() {
            return;
        }
        let forwarding = self.merger.route(destination, sources);
        let is_backup = |gateway: &Gateway| is_backup(&self.merger.original(*gateway));
        self.fib.set_with_backups(
            now,
            destination.table(),
            destination.prefix,
            forwarding.as_ref(),
            &is_backup,
        );
        if forwarding.is_none() {
            // Until it has gone, its packets do not take the shorter route.
            self.fib.expedite(destination.table(), &destination.prefix, Priority::Repair);
            self.acknowledgements.settle(destination);
            self.unconfirmed.remove(&destination);
        }
    }

    /// A route other than BGP's has changed.
    pub fn review(&mut self, destination: Destination) {
        self.due.insert(destination);
    }

    pub fn set_foreign(&mut self, hop: ForeignHop, is_present: bool) {
        self.merger.set_foreign(hop, is_present);
        self.review(hop.prefix.into());
    }

    /// Takes all VRF devices that there are.
    pub fn set_vrfs(&mut self, devices: Vec<VrfDevice>) {
        let renewed = self.translator.set_vrfs(devices);
        let is_renewed = |it: &Destination| it.vrf.is_some_and(|vrf| renewed.contains(&vrf));
        if !renewed.is_empty() {
            for destination in Vec::from_iter(destinations(&self.fib).filter(is_renewed)) {
                self.fib.rewrite(destination.table(), &destination.prefix);
            }
        }
        if matches!(self.resync.link(), Link::Up) && self.translator.has_strays() {
            self.resync.sweep_again();
        }
    }

    pub fn ports_changed(&mut self) {
        self.merger.forget_latest();
    }

    pub fn expect_changes_behind(&mut self, now: Time, anchor: RouterId) {
        self.fib.expect_changes_behind(now, anchor);
    }

    pub fn expect_loss(&mut self, now: Time, anchor: RouterId, ports: &[IfIndex]) {
        self.fib.expect_loss(now, anchor, ports);
    }

    pub fn invalidate(&mut self, gateway: Gateway) {
        let alias = Gateway { address: ALIAS, ..gateway };
        if self.merger.original(alias) == gateway {
            self.fib.invalidate(alias);
        }
        self.fib.invalidate(gateway);
    }

    pub fn revalidate(&mut self, gateway: Gateway) {
        self.fib.revalidate(Gateway { address: ALIAS, ..gateway });
        self.fib.revalidate(gateway);
    }

    /// The kernel's FIB has been emptied for good. Connected routes and other programs' stay.
    pub fn stop(&mut self) {
        self.due.extend(destinations(&self.fib));
        self.merger.remove_aliases();
        self.resync.stop_awaiting_table();
    }

    // The work.

    pub fn awaits_table(&self) -> bool {
        self.resync.awaits_table()
    }

    pub fn heard(&mut self, now: Time, heard: Heard) {
        self.resync.heard(now, heard);
    }

    /// `busy` says that more changes are about to come.
    pub fn work(&mut self, now: Time, slice: usize, busy: bool, sources: AllSources) {
        for _ in 0..slice {
            let Some(destination) = self.due.pop_first() else { break };
            self.update(now, destination, sources(destination.vrf), &|_| false);
            // It may be a pin, which has to change before the route that it lies in.
            self.fib.expedite(destination.table(), &destination.prefix, Priority::Override);
            self.reports.push(destination);
        }
        self.acknowledgements.expire(now);
        if self.resync.take_reconciled(now) {
            // Up to release 202411 it has not counted discard routes as sent again, and has deleted them.
            for destination in [self.discard_routes(), self.translator.reconciled()].concat() {
                self.fib.rewrite(destination.table(), &destination.prefix);
            }
        }
        if self.is_connected() {
            while self.write(now, busy) {}
        }
        if !self.translator.entries.is_empty() {
            self.actions.push_back(Action::Record(std::mem::take(&mut self.translator.entries)));
        }
        if std::mem::take(&mut self.merger.aliases_have_changed) {
            self.actions.push_front(Action::Aliases(self.merger.aliases()));
        }
    }

    fn discard_routes(&self) -> Vec<Destination> {
        let discards = self.fib.routes().filter(|(_, _, it)| **it == Forwarding::Discard);
        discards.map(|(table, prefix, _)| Destination::of(table, prefix)).collect()
    }

    /// Returns whether it got any further.
    fn write(&mut self, now: Time, busy: bool) -> bool {
        (0..self.pacer.take_arrived(now)).for_each(|_| self.fib.answered(now, Vec::new()));
        while let Some(Request::Apply(ops)) = self.fib.plan(now, busy) {
            self.pacer.push(ops, true);
        }
        self.finish_resending(now);
        let Some((ops, ends_batch)) = self.pacer.take_slice() else {
            return self.pacer.next_deadline().is_some_and(|at| at <= now);
        };
        for op in &ops {
            let has_changed =
                self.translator.translate(op, |destination| self.merger.protocol(destination));
            if let Op::Route { prefix, place, target, .. } = *op {
                self.await_answer(now, destination(prefix, place), target, has_changed);
            }
        }
        self.send(now, ends_batch);
        true
    }

    fn await_answer(
        &mut self,
        now: Time,
        destination: Destination,
        target: Target,
        has_changed: bool,
    ) {
        let was_unconfirmed = self.unconfirmed.remove(&destination);
        // Up to release 202411 a discard route may get no answer.
        let gets_answer = target != Target::Discard
            && self.merger.protocol(&destination) == BGP
            && self.fib.forwarding(destination.table(), &destination.prefix).is_some();
        if self.settings.timeout.is_none() || !gets_answer {
            self.acknowledgements.settle(destination);
        } else if has_changed || was_unconfirmed {
            self.acknowledgements.written(now, destination);
        } else {
            self.acknowledgements.repeated(now, destination);
        }
    }

    fn send(&mut self, now: Time, ends_batch: bool) {
        let messages = std::mem::take(&mut self.translator.messages);
        let routes = messages.iter().filter_map(|message| match message {
            Message::Route { key, .. } => Some(*key),
            _ => None,
        });
        self.pacer.sent(now, messages.len(), routes.collect(), ends_batch);
        self.messages += messages.len() as u64;
        if !messages.is_empty() {
            self.actions.push_back(Action::Record(std::mem::take(&mut self.translator.entries)));
            self.actions.push_back(Action::Send(messages));
        }
    }

    /// Once all that is wanted has been written again, what is left of earlier times is stale.
    fn finish_resending(&mut self, now: Time) {
        let has_written_all =
            || self.pacer.is_idle() && !self.fib.has_routes_to_write() && self.due.is_empty();
        if !self.resync.may_sweep() || !has_written_all() {
            return;
        }
        let mut strays = Vec::from_iter(self.translator.strays().take(pacer::BATCH));
        strays.dedup();
        if !strays.is_empty() {
            let delete = |it: Destination| Op::DeleteRoute {
                prefix: it.prefix,
                place: it.table().place(PLACE),
            };
            return self.pacer.push(strays.into_iter().map(delete).collect(), false);
        }
        if self.translator.delete_stray_groups(pacer::BATCH) {
            return self.send(now, false);
        }
        self.actions.push_back(Action::TableSent);
        if let Some(reconciled_at) = self.resync.finish_resending(now) {
            self.acknowledgements.expect_from(Some(reconciled_at));
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// A destination whose [`installation`](Self::installation) may have changed.
    pub fn poll_report(&mut self) -> Option<Destination> {
        let of_fib =
            self.fib.poll_report().map(|(table, prefix, _)| Destination::of(table, prefix));
        of_fib.or_else(|| self.acknowledgements.poll_changed()).or_else(|| self.reports.pop())
    }

    pub fn report_later(&mut self, destination: &Destination) {
        self.fib.report_later(destination.table(), &destination.prefix);
    }

    pub fn has_reports(&self) -> bool {
        self.fib.has_reports() || self.acknowledgements.has_changed() || !self.reports.is_empty()
    }

    pub fn has_work(&self) -> bool {
        !self.due.is_empty() || self.is_connected() && self.fib.has_work()
    }

    pub fn next_deadline(&self, is_exiting: bool) -> Option<Time> {
        let of_fib = self.fib.next_deadline().filter(|_| self.is_connected());
        let stall = self.pacer.blocked_since().filter(|_| is_exiting).map(|since| since + STALL);
        [
            self.resync.next_deadline(),
            of_fib,
            stall,
            self.pacer.next_deadline(),
            self.acknowledgements.next_deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    // Questions.

    /// For a destination that has a route in the kernel's FIB.
    pub fn installation(&self, destination: &Destination) -> Installation {
        if self.settings.timeout.is_none() && !self.is_connected() {
            return Installation::Installed;
        }
        if !self.resync.knows_chip() || self.unconfirmed.contains(destination) {
            return Installation::Pending;
        }
        self.fib
            .installation(destination.table(), &destination.prefix)
            .max(self.acknowledgements.installation(destination))
    }

    pub fn is_connected(&self) -> bool {
        !matches!(self.resync.link(), Link::Down(_))
    }

    pub fn is_stalled(&self, now: Time) -> bool {
        self.pacer.blocked_since().is_some_and(|since| now >= since + STALL)
    }

    /// Whether fpmsyncd has been sent all that it should have, and nothing else is left there.
    pub fn has_sent_all(&self) -> bool {
        let has_swept = match self.resync.link() {
            _ if self.resync.is_warm() => false,
            Link::Down(_) => false,
            Link::Resending { .. } => !self.translator.has_strays(),
            Link::Up => true,
        };
        has_swept && self.due.is_empty() && self.fib.is_idle() && self.pacer.is_idle()
    }

    /// What needs an operator, apart from the routes that the chip lacks.
    pub fn fault(&self, now: Time) -> Option<String> {
        match self.resync.link() {
            Link::Down(reason) => Some(format!("no route reaches the chip: fpmsyncd: {reason}")),
            _ if self.is_stalled(now) => {
                Some("no route reaches the chip: fpmsyncd does not read".into())
            }
            _ if self.resync.is_warm() => Some(
                "fpmsyncd is in a warm restart, and no change reaches the chip until that ends"
                    .into(),
            ),
            _ if !self.merger.withheld.is_empty() => Some(
                "discard routes are kept off the chip: with suppress-fib-pending, one ends fpmsyncd up to release 202411".into(),
            ),
            Link::Resending { .. } | Link::Up => None,
        }
    }

    pub fn fib(&self) -> &Fib {
        &self.fib
    }

    pub fn acknowledgements(&self) -> &Acknowledgements {
        &self.acknowledgements
    }

    /// `None` until the first connection has brought that of earlier runs.
    pub fn record(&self) -> Option<&Record> {
        self.resync.knows_chip().then(|| self.translator.record())
    }

    /// Since the start.
    pub fn message_count(&self) -> u64 {
        self.messages
    }

    pub fn connection_count(&self) -> u64 {
        self.resync.connection_count()
    }

    pub fn shrink(&mut self) {
        self.fib.shrink();
        self.translator.shrink();
        self.unconfirmed.shrink_to_fit();
        self.reports.shrink_to_fit();
    }
}
