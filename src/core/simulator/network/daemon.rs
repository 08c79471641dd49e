//! Drives each speaker as the real daemon does, and carries its requests to the model kernel.

use std::collections::{BTreeMap, BTreeSet};

use super::links::SocketId;
use super::{Job, Network, Task, Watch, fpm};
use crate::fib::backend::{Audit, Capabilities, Op, Refusal};
use crate::simulator::SwitchId;
use crate::speaker::Speaker;
use crate::speaker::event::{Action, ConnectionId, Event, Exit, Start};
use crate::types::{Endpoints, IfIndex, Time};

pub(super) struct Daemon {
    pub speaker: Speaker,
    pub sockets: BTreeMap<ConnectionId, SocketId>,
    /// The ports on which it advertises and listens for a router.
    pub discovering: BTreeSet<IfIndex>,
    /// The BFD sessions that it has asked for.
    pub bfd: BTreeSet<Endpoints>,
    pub exit: Option<Exit>,
    pub fpm: fpm::Link,
    turn_at: Option<Time>,
    /// When the latest of each of three ordered streams is due.
    last_request: Time,
    last_answer: Time,
    last_notification: Time,
}

impl Network {
    pub(super) fn start_daemon(&mut self, id: SwitchId) {
        // A supervisor waits for the old process, and this cuts that wait short.
        if let Some(exit) = self.switches[id].daemon.as_ref().and_then(|it| it.exit.as_ref()) {
            self.end_daemon(id, *exit == Exit::Restart);
        }
        let (now, switch) = (self.now(), &mut self.switches[id]);
        if switch.daemon.is_some() {
            return;
        }
        let start = Start {
            ports: switch.kernel.ports().cloned().collect(),
            addresses: switch.kernel.addresses().to_vec(),
            earlier_places: switch.places.clone(),
            kernel: switch.kernel.snapshot(Audit::Everything),
            warm: std::mem::replace(&mut switch.warm, true),
            drains: switch.drains.clone(),
            backend: Capabilities {
                replaces_groups_slowly: self.slow_replace,
                ..Capabilities::LINUX
            },
            pace: self.pace,
            seed: self.schedule.random.u64(..),
            ..Start::default()
        };
        switch.daemon = Some(Daemon {
            speaker: Speaker::new(now, switch.config.clone(), start),
            sockets: BTreeMap::new(),
            discovering: BTreeSet::new(),
            bfd: BTreeSet::new(),
            exit: None,
            fpm: fpm::Link::default(),
            turn_at: None,
            last_request: now,
            last_answer: now,
            last_notification: now,
        });
        self.dial_fpmsyncd(id);
        self.with_speaker(id, |_| {});
    }

    pub(super) fn exit_daemon(&mut self, id: SwitchId, exit: Exit) {
        let now = self.now();
        if let Some(daemon) = self.switches[id].daemon.as_mut().filter(|it| it.exit.is_none()) {
            daemon.exit = Some(exit.clone());
            self.with_speaker(id, |speaker| speaker.exit(now, exit));
        }
    }

    /// The process is gone, and the kernel closes its sockets.
    pub(super) fn end_daemon(&mut self, id: SwitchId, warm: bool) {
        let switch = &mut self.switches[id];
        switch.warm = warm;
        let Some(daemon) = switch.daemon.take() else { return };
        switch.run += 1;
        (switch.drains, switch.places) = (daemon.speaker.drains().clone(), daemon.speaker.places());
        daemon.sockets.into_values().for_each(|socket| self.close(socket, &[]));
        for stream in self.multihop.streams_of(id) {
            match self.is_powered(id) {
                true => self.close_stream(stream, &[]),
                false => self.multihop.abort(stream),
            }
        }
    }

    /// Gives the speaker input, if it is running, and a turn soon after.
    pub(super) fn with_speaker<T>(
        &mut self,
        id: SwitchId,
        input: impl FnOnce(&mut Speaker) -> T,
    ) -> Option<T> {
        let result = input(&mut self.switches[id].daemon.as_mut()?.speaker);
        self.act(id);
        let soon = self.schedule.after(self.schedule.delays.daemon);
        self.wake(id, soon);
        Some(result)
    }

    pub(super) fn tell(&mut self, id: SwitchId, event: Event) {
        let now = self.now();
        self.with_speaker(id, |speaker| speaker.handle(now, event));
    }

    /// Sends a netlink notification.
    pub(super) fn notify(&mut self, id: SwitchId, event: Event) {
        let Some(daemon) = &mut self.switches[id].daemon else { return };
        let at = self.schedule.in_order(&mut daemon.last_notification, self.schedule.delays.kernel);
        self.plan(id, at, Task::Tell(Box::new(event)));
    }

    pub(super) fn plan(&mut self, switch: SwitchId, at: Time, task: Task) {
        let is_retrying = self.switches[switch].kernel.refusing().is_some();
        if !matches!(task, Task::Turn | Task::Write(_)) && !is_retrying {
            self.active_at = self.active_at.max(at);
        }
        self.schedule.push(at, Job::Task { switch, run: self.switches[switch].run, task });
    }

    fn wake(&mut self, id: SwitchId, at: Time) {
        let at = at.max(self.now());
        if let Some(daemon) = &mut self.switches[id].daemon
            && daemon.turn_at.is_none_or(|planned| at < planned)
        {
            daemon.turn_at = Some(at);
            self.plan(id, at, Task::Turn);
        }
    }

    pub(super) fn run_task(&mut self, id: SwitchId, task: Task, watch: Watch) {
        let answer = match task {
            Task::Turn => return self.turn(id),
            Task::Write(connection) => return self.write(id, connection),
            Task::Tell(event) => return self.tell(id, *event),
            Task::Fpm(number, step) => return self.run_fpm(id, number, step, watch),
            Task::ReadNexthops => {
                Event::KernelNexthops(self.kernel(id).snapshot(Audit::Nexthops).nexthops)
            }
            Task::ReadRoutes => {
                let event = Event::KernelRoutes(self.kernel(id).snapshot(Audit::Everything));
                let at = self.schedule.after(self.schedule.delays.kernel);
                return self.plan(id, at, Task::Tell(Box::new(event)));
            }
            Task::Apply(ops) => Event::KernelDone(self.apply(id, ops, watch)),
        };
        if let Some(daemon) = &mut self.switches[id].daemon {
            let at = self.schedule.in_order(&mut daemon.last_answer, self.schedule.delays.kernel);
            self.plan(id, at, Task::Tell(Box::new(answer)));
        }
    }

    fn apply(&mut self, id: SwitchId, ops: Vec<Op>, watch: Watch) -> Vec<Refusal> {
        if self.kernel(id).refusing().is_none() {
            self.activity.kernel_operations += ops.len() as u64;
            self.record_progress();
        }
        let mut refusals = Vec::new();
        for op in ops {
            self.switches[id].kernel_operations += 1;
            refusals.extend(self.switches[id].kernel.try_one(op));
            watch(self, id);
        }
        refusals
    }

    fn turn(&mut self, id: SwitchId) {
        let now = self.now();
        let Some(daemon) = &mut self.switches[id].daemon else { return };
        // An earlier turn may have taken this one's place.
        if daemon.turn_at.take_if(|at| *at == now).is_none() {
            return;
        }
        let has_more = daemon.speaker.work(now);
        self.act(id);
        let Some(daemon) = &self.switches[id].daemon else { return };
        if daemon.speaker.is_finished(now) {
            return self.end_daemon(id, daemon.exit == Some(Exit::Restart));
        }
        // A turn takes time, so even a speaker that never rests cannot stop the clock.
        let soon = self.schedule.after(self.schedule.delays.daemon);
        let next = if has_more { Some(soon) } else { daemon.speaker.next_deadline() };
        if let Some(next) = next {
            self.wake(id, if next > now { next } else { soon });
        }
    }

    /// Carries out all that the speaker asks for.
    fn act(&mut self, id: SwitchId) {
        while let Some(daemon) = &mut self.switches[id].daemon
            && let Some(action) = daemon.speaker.poll_action()
        {
            let delays = self.schedule.delays;
            let mut request =
                |task| (self.schedule.in_order(&mut daemon.last_request, delays.kernel), task);
            let (at, task) = match action {
                Action::Kernel(ops) => request(Task::Apply(ops)),
                Action::ReadNexthops => request(Task::ReadNexthops),
                Action::ReadRoutes => (self.schedule.after(delays.kernel), Task::ReadRoutes),
                Action::Fpm(action) => {
                    self.act_on_fpm(id, action);
                    continue;
                }
                Action::ReleaseMemory | Action::ReadOffloads => continue,
                // The answer is a `Change::Measure`, if any.
                Action::MeasurePorts => continue,
                Action::Writable(connection) => {
                    (self.schedule.after(delays.daemon), Task::Write(connection))
                }
                action => {
                    self.act_on_links(id, action);
                    continue;
                }
            };
            self.plan(id, at, task);
        }
    }
}
