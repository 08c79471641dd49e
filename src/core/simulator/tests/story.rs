//! One random case as it unfolds: each change, and what it promises to the packets.

use std::collections::{BTreeMap, BTreeSet};

use super::bounds::Bounds;
use super::draw::Case;
use super::expected::Expected;
use super::packets::{Excused, Flow, Footprint, Packets};
use super::*;
use crate::settings::Chip;
use crate::types::Time;

pub struct Story {
    pub bench: Bench,
    pub prefixes: Vec<IpNet>,
    pub absent: Vec<SwitchId>,
    /// Notices are late or wrong, which may narrow a bystander as a wrong anchor does.
    pub notices_may_mislead: bool,
    delays: Delays,
    packets: Packets,
    /// Those of the flows that should arrive now.
    footprints: BTreeMap<Flow, Footprint>,
    /// Those that should be originated now, and where.
    aggregates: BTreeSet<(IpNet, SwitchId)>,
    round: Round,
    log: Vec<String>,
}

/// What has happened since the fabric was last silent.
#[derive(Default)]
struct Round {
    /// Whether daemons are restarted, and when they have their sessions back.
    restarts: bool,
    reconnected: Option<Time>,
    /// When every failure has been noticed.
    noticed: Time,
    /// What the planned changes have done to the paths, and when.
    effects: Vec<(Time, Effect)>,
}

/// What a planned change does to the paths.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    None,
    Improves,
    Drains,
    Lengthens,
}

impl Story {
    pub fn begin(Case { design, delays, prefixes, absent }: Case, seed: u64) -> Story {
        let packets = Packets::to(&prefixes, design.nodes.len());
        let mut bench = Bench::new(design, delays, seed);
        bench.network.start_all();
        absent.iter().for_each(|&host| _ = bench.change(Change::Kill(host)));
        let (footprints, aggregates, round, log) = Default::default();
        let notices_may_mislead = false;
        Story {
            bench,
            prefixes,
            absent,
            notices_may_mislead,
            delays,
            packets,
            footprints,
            aggregates,
            round,
            log,
        }
    }

    pub fn excused(&self) -> Excused {
        self.packets.excused
    }

    fn note(&mut self, text: String) {
        self.log.push(format!("{:?}: {text}", self.bench.network.now()));
    }

    pub fn wait(&mut self, span: Duration) {
        let packets = &mut self.packets;
        self.bench.network.run_watching(span, |network, switch| packets.look_at(network, switch));
        self.packets.look_at_all(&self.bench.network);
    }

    /// Ends a round. From then on no flow may lose a packet, until a change says otherwise.
    pub fn settle(&mut self) -> Activity {
        self.note("settle".into());
        let mut activity = self.fall_silent();
        while let Some(probation) = self.longest_probation() {
            self.wait(probation);
            activity = self.fall_silent();
        }
        let (Bench { design, network }, packets) = (&mut self.bench, &mut self.packets);
        oracle::check(design, network);
        packets.look_at_all(network);
        let expected = Expected::of(design, network);
        (self.footprints, self.aggregates) = (packets.footprints(&expected), expected.aggregates());
        packets.deadlines = self.footprints.keys().map(|&flow| (flow, Time::START)).collect();
        (packets.tolerance, self.round) = Default::default();
        packets.anchors_may_mislead = self.notices_may_mislead;
        packets.bystanders.clear();
        packets.look_at_all(network);
        packets.record_next_hops();
        packets.bystanders.retain(|flow, _| {
            let node = &design.nodes[flow.from];
            // A chip that is out of groups narrows one route to make room for another.
            let is_tight = node.settings.chip.as_ref().is_some_and(|it| it.budget != Chip::BUDGET);
            !node.networks.contains(&flow.to) && !is_tight
        });
        activity
    }

    fn fall_silent(&mut self) -> Activity {
        let (network, packets) = (&mut self.bench.network, &mut self.packets);
        network.settle_watching(QUIET, |network, it| packets.look_at(network, it)).unwrap()
    }

    fn longest_probation(&self) -> Option<Duration> {
        let up =
            self.bench.neighbors().filter(|(_, it)| it.state == crate::api::State::Established);
        up.filter_map(|(_, it)| it.link.probation_seconds).max().map(Duration::from_secs)
    }

    /// Only the end of this round is judged.
    pub fn promise_nothing(&mut self) {
        self.packets.deadlines.clear();
    }

    /// The one cause that is excused for the narrowing of a bystander: an anchor that is withdrawn
    /// or refused by itself, or that goes another way than the prefixes behind it.
    pub fn allow_misleading_anchors(&mut self) {
        self.packets.anchors_may_mislead = true;
    }

    /// Makes a change, and returns the footprints from before it.
    fn apply(&mut self, change: Change, what: &str) -> BTreeMap<Flow, Footprint> {
        self.note(match &change {
            Change::Reload(switch, _) => format!("Reload({switch}) {what}"),
            change => format!("{change:?}"),
        });
        let Bench { design, network } = self.bench.change(change);
        if self.packets.deadlines.is_empty() {
            return BTreeMap::new();
        }
        let expected = Expected::of(design, network);
        let footprints = self.packets.footprints(&expected);
        self.aggregates = expected.aggregates();
        self.packets.deadlines.retain(|flow, _| footprints.contains_key(flow));
        std::mem::replace(&mut self.footprints, footprints)
    }

    /// A flow that should arrive both before and after it loses nothing.
    pub fn plan(&mut self, change: Change, what: &str, effect: Effect) {
        if effect != Effect::None || !matches!(change, Change::Start(_)) {
            self.packets.bystanders.clear();
        }
        let old_aggregates = self.aggregates.clone();
        let starting = if let Change::Start(switch) = change { Some(switch) } else { None };
        self.apply(change, what);
        for (aggregate, switch) in &self.aggregates - &old_aggregates {
            self.follow_new_aggregate(aggregate, switch, starting == Some(switch));
        }
        // One of `networks` is announced as soon as there is a session, even a default route.
        if let Some(switch) = starting.filter(|_| effect != Effect::None) {
            let networks = self.bench.design.nodes[switch].networks.clone();
            for default in networks.into_iter().filter(|it| it.prefix_len() == 0) {
                self.follow_new_aggregate(default, switch, false);
            }
        }
        if effect != Effect::None {
            self.round.effects.push((self.bench.network.now(), effect));
        }
        let bounds = self.bounds();
        if self.can_updates_cross(&bounds) {
            let frozen = if self.round.restarts { bounds.resume } else { Duration::ZERO };
            self.packets.tolerance = frozen + bounds.spread + bounds.detour;
        }
        self.packets.look_at_all(&self.bench.network);
    }

    /// An aggregate appears with its first contributor, and its switch discards the rest of it
    /// until that has come too. Only a start-up waits for the others, and only for those below.
    fn follow_new_aggregate(&mut self, aggregate: IpNet, switch: SwitchId, is_starting: bool) {
        let leads_down = |&(_, at, cable): &(IpNet, SwitchId, CableId)| {
            let sides = &self.bench.design.nodes[at].sides;
            sides.iter().any(|side| side.cable == cable && side.settings.role == Role::Downlink)
        };
        self.packets.deadlines.retain(|flow, _| {
            let Footprint { hops, switches, .. } = &self.footprints[flow];
            let is_awaited =
                is_starting && hops.iter().filter(|it| it.0 == flow.to).all(leads_down);
            is_awaited || !aggregate.contains(&flow.to) || !switches.contains(&switch)
        });
    }

    /// A change in a round that promises nothing.
    pub fn force(&mut self, change: Change, what: &str) {
        self.apply(change, what);
    }

    /// Ends a daemon that is about to be started again. That is no news to anybody's routes.
    pub fn interrupt(&mut self, change: Change) {
        self.note(format!("{change:?}, to return"));
        self.bench.network.change(change).unwrap();
        self.round.restarts = true;
        // A daemon that is resuming leaves drained paths until it knows that there are no others.
        let may_drain = |node: &design::Node| {
            node.drained
                || node.sides.iter().any(|side| side.drained)
                || node.settings.steering.capacity_floor.next_hops.is_some()
        };
        if self.bench.design.nodes.iter().any(may_drain) {
            self.packets.bystanders.clear();
        }
    }

    pub fn resume(&mut self, switch: SwitchId) {
        self.plan(Change::Start(switch), "", Effect::None);
        let dialled = Duration::from_millis(500) + self.bounds().hop * 4;
        self.round.reconnected = Some(self.bench.network.now() + dialled);
    }

    fn bounds(&self) -> Bounds {
        Bounds::of(&self.bench.design, self.delays, self.prefixes.len())
    }

    /// The one cause of loss that is excused in a planned change.
    ///
    /// When a path gets worse, a switch may move to a backup whose own bad news is on its way. No
    /// BGP speaker can know, and the loop or gap lasts until that news has arrived.
    fn can_updates_cross(&self, bounds: &Bounds) -> bool {
        let effects = &self.round.effects;
        let (Some(&(first, _)), Some(&(last, _))) = (effects.first(), effects.last()) else {
            return false;
        };
        let has = |wanted| effects.iter().any(|&(_, effect)| effect == wanted);
        // Switches stay on drained paths to let the news through, unless a restart holds it up.
        let drain_is_unsafe = self.round.restarts || (last - first) + bounds.spread >= bounds.stay;
        // There a new path can swap a prefix for its summary, and the two move one by one.
        let mut aggregates = self.bench.design.nodes.iter().flat_map(|it| &it.settings.aggregates);
        let summaries_are_unsafe = bounds.has_laterals && aggregates.any(|it| it.summary_only);
        has(Effect::Lengthens) || has(Effect::Drains) && drain_is_unsafe || summaries_are_unsafe
    }

    /// A flow that did not rely on what has failed loses nothing. One that has some of its paths
    /// left waits for no timer, and any other for a detour. `unseen` is how long it takes to
    /// notice.
    pub fn fail(
        &mut self,
        change: Change,
        what: &str,
        unseen: Duration,
        relied_on_it: impl Fn(&Footprint) -> bool,
    ) {
        let (now, reconnected) = (self.bench.network.now(), self.round.reconnected);
        // With no session, no message or hold timer tells of it.
        let needs_session =
            matches!(change, Change::Exit(..) | Change::Silence(_) | Change::Reload(..));
        let is_untold = needs_session && reconnected > Some(now);
        let unseen = if is_untold { self.bounds().restart } else { unseen };
        // Reserves may have stepped in since the last change.
        let Bench { design, network } = &self.bench;
        let present = self.packets.footprints(&Expected::of(design, network));
        let relies_now = |flow: &Flow| present.get(flow).is_some_and(&relied_on_it);
        let before = self.apply(change, what);
        self.packets.bystanders.retain(|flow, _| {
            let is_apart = |it| Some(it) == self.footprints.get(flow) && !relied_on_it(it);
            before.get(flow).is_some_and(is_apart) && !relies_now(flow)
        });
        self.round.noticed = self.round.noticed.max(now.max(reconnected.unwrap_or(now)) + unseen);
        let repaired = self.round.noticed + self.bounds().spread;
        // A daemon that has restarted takes no detour before it has resumed.
        let deferral = if reconnected.is_some() { self.bounds().resume } else { Duration::ZERO };
        let detoured = repaired + deferral + self.bounds().detour;
        for (flow, deadline) in &mut self.packets.deadlines {
            let (before, after) = (&before[flow], &self.footprints[flow]);
            let is_waiting = *deadline > now;
            if !after.is_within(before) || is_waiting {
                *deadline = detoured.max(*deadline);
            } else if before != after || relied_on_it(before) || relies_now(flow) {
                *deadline = repaired;
            }
        }
        self.packets.look_at_all(&self.bench.network);
    }
}

/// Tells the story of a case that fails.
impl Drop for Story {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let design = &self.bench.design;
        for (switch, node) in design.nodes.iter().enumerate() {
            println!("n{switch}: {node}");
        }
        println!("{:?}, {:?}, writes of {:?}", self.delays, design.pace, design.largest_write);
        println!("{}", self.log.join("\n"));
    }
}
