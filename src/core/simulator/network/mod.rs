//! Switches and cables under one virtual clock, and the things that can be done to them.
//!
//! The same topology, seed and changes always give the same run.

mod daemon;
mod fpm;
mod links;
mod multihop;
mod schedule;

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;

use self::daemon::Daemon;
use self::links::{Packet, Socket, SocketId};
use self::multihop::{Multihop, StreamId};
pub use self::schedule::Delays;
use self::schedule::Schedule;
use super::chip::Chip;
use super::{CableId, Kernel, Refusing, SwitchId, Topology};
use crate::bfd::BfdReport;
use crate::fib::backend::{Audit, Op, Place};
use crate::fpm::record::Record;
use crate::nexthop::{Address, Gateway, Port};
use crate::settings::{self, Config, Driver, MAIN_TABLE};
use crate::speaker::Speaker;
use crate::speaker::event::{ConnectionId, Drains, ErrorCounters, Event, Exit, Offload};
use crate::types::{IfIndex, Pace, PortCounters, Time, is_link_local};

/// A fabric that is still talking after this much virtual time will never stop.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub enum Change {
    /// Both ends lose carrier.
    Cut(CableId),
    /// The cable drops everything, and keeps its carrier.
    Silence(CableId),
    /// Undoes either.
    Mend(CableId),
    /// The carrier goes and returns so fast that only the kernels notice.
    Blink(CableId),
    PowerOff(SwitchId),
    /// Powers the switch on if it is off, and starts its daemon if that is not running.
    Start(SwitchId),
    Exit(SwitchId, Exit),
    Kill(SwitchId),
    Reload(SwitchId, Arc<Config>),
    /// Of the whole switch, or of the neighbor with this name.
    Drain {
        switch: SwitchId,
        neighbor: Option<String>,
        drained: bool,
    },
    /// Another program deletes all of the kernel's nexthops.
    Flush(SwitchId),
    /// Or all its rules.
    DeleteRules(SwitchId),
    /// Or its route to a prefix in one table.
    DeleteRoute(SwitchId, IpNet, u32),
    Refuse(SwitchId, Option<Refusing>),
    /// The connection to fpmsyncd ends, with all that is on its way, and fpmsyncd may restart.
    BreakFpm {
        switch: SwitchId,
        restarts: bool,
    },
    /// No packets flow here, so this is the only way for a daemon to see a load on its ports.
    Measure(SwitchId, BTreeMap<IfIndex, PortCounters>),
    /// Nor does BFD run, so this stands for what it would report of a cable.
    ReportLoss(SwitchId, CableId, BfdReport),
    CountErrors(SwitchId, ErrorCounters),
    /// A switchdev driver flags a route.
    Flag(SwitchId, IpNet, Offload),
    /// A port with no cable, such as a VRF or a VXLAN device, appears or changes.
    Device(SwitchId, Port),
    /// The port of this cable joins the VRF that has the table. Linux sets it down and up for that.
    Enslave {
        switch: SwitchId,
        cable: CableId,
        table: u32,
    },
}

/// What the fabric has done since it was last asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// UPDATEs, counted on the wire.
    pub updates: u64,
    /// Those of them that announce something.
    pub announcements: u64,
    pub kernel_operations: u64,
    /// Until the last UPDATE arrived or the last kernel was changed.
    pub time: Duration,
}

struct Switch {
    config: Arc<Config>,
    powered: bool,
    kernel: Kernel,
    /// It forwards in the kernel's place.
    chip: Option<Chip>,
    /// The cable in each port, and which end of it this is.
    ports: Vec<(CableId, usize)>,
    daemon: Option<Daemon>,
    /// Counts the daemon's starts, so that nothing meant for one reaches the next.
    run: u32,
    /// What the daemon leaves on disk for its next run.
    warm: bool,
    drains: Drains,
    places: Vec<Place>,
    record: Record,
    kernel_operations: u64,
}

impl Switch {
    fn is_busy(&self) -> bool {
        self.daemon.as_ref().is_some_and(|daemon| {
            daemon.exit.is_some()
                || !daemon.speaker.is_converged() && self.kernel.refusing().is_none()
        })
    }
}

/// Told which switch's kernel has just carried out an operation.
type Watch<'a> = &'a mut dyn FnMut(&Network, SwitchId);

struct Wire {
    ends: [(SwitchId, Port); 2],
    cut: bool,
    silent: bool,
    /// Counts the breaks. Nothing that was sent or connected before one outlives it.
    breaks: u32,
}

enum Task {
    Turn,
    Write(ConnectionId),
    Tell(Box<Event>),
    Apply(Vec<Op>),
    ReadNexthops,
    ReadRoutes,
    Fpm(u32, fpm::Step),
}

enum Job {
    Task { switch: SwitchId, run: u32, task: Task },
    Packet(Packet),
    Transmit(StreamId),
}

pub struct Network {
    switches: Vec<Switch>,
    cables: Vec<Wire>,
    sockets: HashMap<SocketId, Socket>,
    next_socket: SocketId,
    multihop: Multihop,
    slow_replace: bool,
    pace: Pace,
    largest_write: usize,
    schedule: Schedule<Job>,
    activity: Activity,
    counting_since: Time,
    /// When the last thing happened that was no keepalive or vain dial.
    active_at: Time,
}

impl Network {
    /// Every switch is off.
    pub fn new(topology: Topology, delays: Delays, seed: u64) -> Network {
        let switch = |config: Config| Switch {
            chip: match config.chip {
                Some(settings::Chip {
                    driver: Driver::Fpm { groups, .. }, budget, width, ..
                }) => Some(Chip::new(groups, budget, width)),
                _ => None,
            },
            record: Record::default(),
            config: Arc::new(config),
            powered: false,
            kernel: Kernel::default(),
            ports: Vec::new(),
            daemon: None,
            run: 0,
            warm: false,
            drains: Drains::default(),
            places: Vec::new(),
            kernel_operations: 0,
        };
        let mut switches: Vec<_> = topology.configs.into_iter().map(switch).collect();
        let mut cables = Vec::new();
        for (cable, [a, b]) in topology.cables.into_iter().enumerate() {
            let ends = [(0, a), (1, b)].map(|(end, mut plug)| {
                let switch = &mut switches[plug.switch];
                switch.ports.push((cable, end));
                if !plug.addresses.iter().any(|address| is_link_local(address.addr())) {
                    let address = Ipv6Addr::from((0xfe80 << 112) + 0x1_0000 + plug.switch as u128);
                    plug.addresses.push(IpNet::new_assert(address.into(), 64));
                }
                let index = IfIndex(switch.ports.len() as u32);
                let (name, table) = (plug.port, MAIN_TABLE);
                let port = Port {
                    index,
                    name,
                    up: false,
                    loopback: false,
                    mtu: None,
                    device: Default::default(),
                    speed: None,
                    table,
                };
                switch.kernel.set_port(port.clone());
                for address in plug.addresses {
                    switch.kernel.add_address(Address::plain(index, address));
                }
                (plug.switch, port)
            });
            cables.push(Wire { ends, cut: false, silent: false, breaks: 0 });
        }
        let mut multihop = Multihop::default();
        multihop.delay = topology.multihop_delay;
        for (id, addresses) in topology.loopbacks {
            let (index, name) = (IfIndex(switches[id].ports.len() as u32 + 1), "lo".to_owned());
            let kernel = &mut switches[id].kernel;
            kernel.set_port(Port {
                index,
                name,
                up: true,
                loopback: true,
                mtu: None,
                speed: None,
                device: Default::default(),
                table: MAIN_TABLE,
            });
            for address in addresses {
                kernel.add_address(Address::plain(index, address.into()));
                multihop.add_address(id, address);
            }
        }
        Network {
            switches,
            cables,
            multihop,
            sockets: HashMap::new(),
            next_socket: 0,
            slow_replace: topology.slow_replace,
            pace: topology.pace,
            largest_write: topology.largest_write.unwrap_or(usize::MAX),
            schedule: Schedule::new(delays, seed),
            activity: Activity::default(),
            counting_since: Time::START,
            active_at: Time::START,
        }
    }

    pub fn start_all(&mut self) {
        (0..self.switches.len()).for_each(|switch| self.set_power(switch, true));
        (0..self.switches.len()).for_each(|switch| self.start_daemon(switch));
    }

    pub fn change(&mut self, change: Change) -> Result<()> {
        let now = self.now();
        self.active_at = now;
        match change {
            Change::Cut(cable) => self.set_cable(cable, true, false),
            Change::Silence(cable) => self.set_cable(cable, false, true),
            Change::Mend(cable) => self.set_cable(cable, false, false),
            Change::Blink(cable) => self.blink(cable),
            Change::Device(switch, port) => {
                self.switches[switch].kernel.set_port(port.clone());
                self.notify(switch, Event::Port(port));
            }
            Change::Enslave { switch, cable, table } => {
                let Wire { cut, silent, .. } = self.cables[cable];
                self.set_cable(cable, true, false);
                let ends = self.cables[cable].ends.iter_mut().filter(|end| end.0 == switch);
                ends.for_each(|(_, port)| port.table = table);
                self.report_ports(cable);
                self.set_cable(cable, cut, silent);
            }
            Change::PowerOff(switch) => {
                self.set_power(switch, false);
                self.end_daemon(switch, false);
                let switch = &mut self.switches[switch];
                switch.kernel.flush();
                switch.chip.iter_mut().for_each(Chip::power_off);
                switch.record = Record::default();
            }
            Change::BreakFpm { switch, restarts } => self.break_fpm(switch, restarts),
            Change::Start(switch) => {
                self.set_power(switch, true);
                self.start_daemon(switch);
            }
            Change::Exit(switch, exit) => self.exit_daemon(switch, exit),
            Change::Kill(switch) => {
                let warm = self.switches[switch].warm;
                self.end_daemon(switch, warm);
            }
            Change::Reload(switch, config) => {
                self.switches[switch].config = config.clone();
                self.with_speaker(switch, |speaker| speaker.reload(now, config));
                if let Some(watch) = self.speaker(switch).map(Speaker::watch) {
                    self.notify(switch, Event::Rescanned(watch));
                }
            }
            Change::Drain { switch, neighbor, drained } => {
                let drain =
                    |speaker: &mut Speaker| speaker.drain(now, neighbor.as_deref(), drained);
                let done = self.with_speaker(switch, drain).context("its daemon is not running")?;
                done.map_err(anyhow::Error::msg)?;
            }
            Change::Flush(switch) => {
                self.switches[switch].kernel.flush();
                self.notify(switch, Event::KernelDisturbed(Audit::Everything));
            }
            Change::DeleteRoute(switch, prefix, table) => {
                let kernel = &mut self.switches[switch].kernel;
                let routes = kernel.snapshot(Audit::Everything).routes.into_iter().flatten();
                let found = routes.filter(|it| (it.prefix, it.place.table) == (prefix, table));
                kernel.apply(found.map(|it| Op::DeleteRoute { prefix, place: it.place }).collect());
                self.notify(switch, Event::KernelDisturbed(Audit::Everything));
            }
            Change::DeleteRules(switch) => {
                let kernel = &mut self.switches[switch].kernel;
                kernel.apply(
                    kernel
                        .snapshot(Audit::Everything)
                        .rules
                        .into_iter()
                        .map(Op::DeleteRule)
                        .collect(),
                );
                self.notify(switch, Event::KernelDisturbed(Audit::Everything));
            }
            Change::Refuse(switch, refusing) => {
                self.switches[switch].kernel.refuse(refusing);
                if matches!(refusing, Some(Refusing::Gateways(_) | Refusing::Route(_))) {
                    self.notify(switch, Event::KernelDisturbed(Audit::Everything));
                }
            }
            Change::Flag(switch, prefix, offload) => {
                self.tell(
                    switch,
                    Event::Offloads { routes: vec![(prefix, offload)], is_reading: false },
                );
            }
            Change::ReportLoss(switch, cable, report) => {
                let port = Some(self.port(switch, cable));
                let sessions = self.switches[switch].daemon.iter().flat_map(|it| &it.bfd);
                for ends in Vec::from_iter(sessions.copied().filter(|ends| ends.port == port)) {
                    self.tell(switch, Event::BfdReport(ends, report));
                }
            }
            Change::CountErrors(switch, counters) => {
                self.tell(switch, Event::ErrorsCounted(counters))
            }
            Change::Measure(switch, counters) => {
                self.tell(switch, Event::PortsMeasured(now, counters));
            }
        }
        Ok(())
    }

    pub fn run_for(&mut self, span: Duration) {
        self.run_watching(span, |_, _| {});
    }

    /// Calls `watch` after each operation in a switch's kernel.
    pub fn run_watching(&mut self, span: Duration, mut watch: impl FnMut(&Network, SwitchId)) {
        let until = self.now() + span;
        while self.step(until, &mut watch) {}
    }

    /// Runs until every daemon has converged and nothing has happened for `quiet`. A daemon whose
    /// kernel is [refusing](Refusing) never stops trying, so only what it sends counts.
    pub fn settle(&mut self, quiet: Duration) -> Result<Activity> {
        self.settle_watching(quiet, |_, _| {})
    }

    /// Like [`Self::settle`], and calls `watch` after each operation in a switch's kernel.
    pub fn settle_watching(
        &mut self,
        quiet: Duration,
        mut watch: impl FnMut(&Network, SwitchId),
    ) -> Result<Activity> {
        let give_up = self.now() + PATIENCE;
        let mut since = self.now();
        loop {
            while self.step((self.active_at.max(since) + quiet).min(give_up), &mut watch) {}
            let busy = self.switches.iter().find(|switch| switch.is_busy());
            ensure!(
                self.now() < give_up,
                "the fabric did not fall silent within {} of simulated time{}",
                humantime::format_duration(PATIENCE),
                busy.map(|it| format!(": {} is still busy", it.config.name)).unwrap_or_default()
            );
            since = self.now();
            if busy.is_none() {
                self.counting_since = since;
                return Ok(std::mem::take(&mut self.activity));
            }
        }
    }

    /// Does the next job that is due by `until`, or else moves the clock there.
    fn step(&mut self, until: Time, watch: Watch) -> bool {
        match self.schedule.pop(until) {
            Some(Job::Task { switch, run, task }) if self.switches[switch].run == run => {
                self.run_task(switch, task, watch);
            }
            Some(Job::Task { .. }) => {}
            Some(Job::Packet(packet)) => self.arrive(packet),
            Some(Job::Transmit(stream)) => self.transmit(stream),
            None => return false,
        }
        true
    }

    /// Notes that the fabric has not converged yet.
    fn record_progress(&mut self) {
        self.active_at = self.now();
        self.activity.time = self.now() - self.counting_since;
    }

    pub fn now(&self) -> Time {
        self.schedule.now()
    }

    pub fn switch_count(&self) -> usize {
        self.switches.len()
    }

    pub fn config(&self, switch: SwitchId) -> &Config {
        &self.switches[switch].config
    }

    pub fn is_powered(&self, switch: SwitchId) -> bool {
        self.switches[switch].powered
    }

    pub fn kernel(&self, switch: SwitchId) -> &Kernel {
        &self.switches[switch].kernel
    }

    pub fn chip(&self, switch: SwitchId) -> Option<&Chip> {
        self.switches[switch].chip.as_ref()
    }

    /// Where the switch's chip sends packets for a prefix, if it has one.
    pub fn chip_lookup(&self, switch: SwitchId, prefix: IpNet) -> Option<Vec<Gateway>> {
        let is_up = |port| self.cables[self.plug(switch, port).0].ends[0].1.up;
        Some(self.chip(switch)?.lookup(prefix, is_up))
    }

    /// How often the switch's daemon has ended.
    pub fn exits(&self, switch: SwitchId) -> u32 {
        self.switches[switch].run
    }

    /// How many operations the switch's kernel has ever been asked for.
    pub fn kernel_operations(&self, switch: SwitchId) -> u64 {
        self.switches[switch].kernel_operations
    }

    pub fn speaker(&self, switch: SwitchId) -> Option<&Speaker> {
        self.switches[switch].daemon.as_ref().map(|daemon| &daemon.speaker)
    }

    /// The cables at a switch, each with the switch at its far end.
    pub fn cables_at(&self, switch: SwitchId) -> impl Iterator<Item = (CableId, SwitchId)> {
        let ports = self.switches[switch].ports.iter();
        ports.map(|&(cable, end)| (cable, self.cables[cable].ends[1 - end].0))
    }

    /// Whether a packet can cross the cable.
    pub fn carries(&self, cable: CableId) -> bool {
        let wire = &self.cables[cable];
        wire.ends[0].1.up && !wire.silent
    }

    /// The cable over which a gateway is reached and the switch that has its address, if a packet
    /// would get there.
    pub fn follow(&self, switch: SwitchId, gateway: Gateway) -> Option<(CableId, SwitchId)> {
        let (cable, end) = self.plug(switch, gateway.port);
        let (far, port) = &self.cables[cable].ends[1 - end];
        let mut addresses = self.kernel(*far).addresses_on(port.index);
        let answers = addresses.any(|own| own.local == gateway.address);
        (answers && self.carries(cable)).then_some((cable, *far))
    }

    /// The port of a switch that a cable is in.
    pub fn port(&self, switch: SwitchId, cable: CableId) -> IfIndex {
        let ends = &self.cables[cable].ends;
        ends[usize::from(ends[1].0 == switch)].1.index
    }

    fn plug(&self, switch: SwitchId, port: IfIndex) -> (CableId, usize) {
        self.switches[switch].ports[port.0 as usize - 1]
    }
}
