//! One random case as it unfolds: each change, and what it promises to the packets.

use std::collections::{BTreeMap, BTreeSet};

use fabricbgpd::types::Time;

use super::draw::Case;
use super::expected::Expected;
use super::packets::{Flow, Footprint, Packets};
use super::*;

pub struct Story {
    pub bench: Bench,
    pub prefixes: Vec<IpNet>,
    pub absent: Vec<SwitchId>,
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
    /// What the planned changes have done to the paths.
    effects: Vec<Effect>,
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
        Story { bench, prefixes, absent, delays, packets, footprints, aggregates, round, log }
    }

    pub fn excused(&self) -> u64 {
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
        let (Bench { design, network }, packets) = (&mut self.bench, &mut self.packets);
        let settled = network.settle_watching(QUIET, |network, it| packets.look_at(network, it));
        let activity = settled.unwrap();
        oracle::check(design, network);
        packets.look_at_all(network);
        let expected = Expected::of(design, network);
        (self.footprints, self.aggregates) = (packets.footprints(&expected), expected.aggregates());
        packets.deadlines = self.footprints.keys().map(|&flow| (flow, Time::START)).collect();
        (packets.tolerance, self.round) = Default::default();
        packets.look_at_all(network);
        activity
    }

    /// Only the end of this round is judged.
    pub fn promise_nothing(&mut self) {
        self.packets.deadlines.clear();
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
        let old_aggregates = self.aggregates.clone();
        let starting = if let Change::Start(switch) = change { Some(switch) } else { None };
        self.apply(change, what);
        for &(aggregate, switch) in self.aggregates.difference(&old_aggregates) {
            // An aggregate appears with its first contributor, and its switch discards the rest of
            // it until that has come too. Only a start-up waits for those, and only from below.
            let is_from_below = |&(_, at, cable): &(IpNet, SwitchId, CableId)| {
                let sides = &self.bench.design.nodes[at].sides;
                sides.iter().any(|side| side.cable == cable && side.settings.role == Role::Downlink)
            };
            self.packets.deadlines.retain(|flow, _| {
                let after = &self.footprints[flow];
                let mut specific = after.hops.iter().filter(|hop| hop.0 == flow.to);
                let is_awaited = starting == Some(switch) && specific.all(is_from_below);
                !aggregate.contains(&flow.to) || !after.switches.contains(&switch) || is_awaited
            });
        }
        self.round.effects.extend(Some(effect).filter(|&effect| effect != Effect::None));
        if self.can_updates_cross() {
            let frozen = if self.round.restarts { RESUME_TIME } else { Duration::ZERO };
            self.packets.tolerance = frozen + self.spread_time() + self.detour_time();
        }
        self.packets.look_at_all(&self.bench.network);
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
    }

    pub fn resume(&mut self, switch: SwitchId) {
        self.plan(Change::Start(switch), "", Effect::None);
        let dialled = Duration::from_millis(500) + self.message_time() * 4;
        self.round.reconnected = Some(self.bench.network.now() + dialled);
    }

    /// The longest that a whole table's news takes from one switch's kernel to the next one's.
    fn message_time(&self) -> Duration {
        let design = &self.bench.design;
        let networks = design.nodes.iter().map(|node| node.networks.len());
        let prefixes = networks.sum::<usize>() + self.prefixes.len();
        let Delays { link, kernel, daemon } = self.delays;
        let slices = 1 + prefixes / design.pace.slice;
        let batches = 2 + prefixes / design.pace.batch;
        let writes = design.largest_write.map_or(0, |largest| 1 + prefixes * 10 / largest);
        link + daemon * (1 + slices + writes) as u32 + (2 * kernel + daemon) * batches as u32
    }

    /// And from one end of the fabric to the other.
    fn spread_time(&self) -> Duration {
        self.message_time() * self.bench.design.nodes.len().min(12) as u32
    }

    /// Whether all nodes follow the offer rules, and news spreads within their settle time.
    fn is_brisk(&self) -> bool {
        let mut nodes = self.bench.design.nodes.iter().map(|node| &node.settings);
        nodes.all(|node| node.offer_rules && node.settle_time > self.spread_time())
    }

    fn is_in_tiers(&self) -> bool {
        let mut sides = self.bench.design.nodes.iter().flat_map(|node| &node.sides);
        sides.all(|side| side.settings.role != Role::Lateral)
    }

    /// Among these, a new path can swap a prefix for its summary, and two prefixes move one by one.
    fn has_summaries(&self) -> bool {
        let mut aggregates = self.bench.design.nodes.iter().flat_map(|it| &it.settings.aggregates);
        aggregates.any(|aggregate| aggregate.summary_only)
    }

    /// The one cause of loss that is excused in a planned change.
    ///
    /// When a path gets worse, a switch may move to a backup whose own bad news is on its way. No
    /// BGP speaker can know, and the loop or gap lasts until that news has arrived. For a drain,
    /// a switch gives the news the settle time, which is enough unless another change follows,
    /// or a restarting switch that is not a neighbour holds the news up.
    fn can_updates_cross(&self) -> bool {
        match &self.round.effects[..] {
            [Effect::Drains] => !self.is_brisk() || self.round.restarts,
            [_, ..] if self.has_summaries() && !self.is_in_tiers() => true,
            effects => effects.iter().any(|&effect| effect != Effect::Improves),
        }
    }

    fn detour_time(&self) -> Duration {
        let nodes = &self.bench.design.nodes;
        let settle_time = nodes.iter().map(|node| node.settings.settle_time).max().unwrap();
        let waits = if self.is_in_tiers() { 3 } else { nodes.len() };
        (settle_time + self.spread_time()) * waits as u32
    }

    /// A flow that did not rely on what has failed loses nothing. One that has some of its paths
    /// left waits for no timer, and any other for a detour. `unseen` is how long it takes to notice.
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
        let unseen = if is_untold { RESTART_TIME } else { unseen };
        let before = self.apply(change, what);
        self.round.noticed = self.round.noticed.max(now.max(reconnected.unwrap_or(now)) + unseen);
        let repaired = self.round.noticed + self.spread_time();
        // A daemon that has restarted takes no detour before it has resumed.
        let deferral = if reconnected.is_some() { RESUME_TIME } else { Duration::ZERO };
        let detoured = repaired + deferral + self.detour_time();
        for (flow, deadline) in &mut self.packets.deadlines {
            let (before, after) = (&before[flow], &self.footprints[flow]);
            let is_waiting = *deadline > now;
            if !after.is_within(before) || is_waiting {
                *deadline = detoured.max(*deadline);
            } else if before != after || relied_on_it(before) {
                *deadline = repaired;
            }
        }
        self.packets.look_at_all(&self.bench.network);
    }
}

/// The longest that a restarted daemon of a [`Design`] waits for its neighbours.
const RESUME_TIME: Duration = Duration::from_secs(8);

/// And that they wait for it.
const RESTART_TIME: Duration = Duration::from_secs(10);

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
