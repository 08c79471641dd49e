//! Draining the node or one neighbor (RFC 8326): the orders, and when a drain counts as done. Also
//! the orders to shut a neighbor down and to exempt it from quarantine, which are kept with them.
//!
//! The GRACEFUL_SHUTDOWN community itself is added in the RIB's `import` and `export`.

use std::time::Duration;

use super::actions::Actions;
use super::event::{Drains, Topic};
use super::neighbors::{Neighbor, Neighbors};
use super::routing::Routing;
use crate::api;
use crate::settings::Config;
use crate::types::Time;

/// A detour takes up to three settle times to appear, and other routers are slower than we are.
const QUIET_SETTLE_TIMES: u32 = 5;
const SHORTEST_QUIET: Duration = Duration::from_millis(500);
/// Unrelated churn cannot keep a drain from finishing for more than this many quiet times.
const MAX_QUIET_TIMES: u32 = 20;

const SET_IN_CONFIG: &str = "the config says `drained: true`: change it there, and reload";

/// How far the latest drain has come.
///
/// BGP has no word for "I have moved my traffic". So a drain is done once all neighbors have been
/// told, our own kernel has followed, and no more UPDATEs pass.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Telling,
    AwaitingQuiet { since: Time },
    Done,
}

/// The drain of `drained_start`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    /// For so long from the first session on.
    Waiting(Duration),
    Until(Time),
    Over,
}

pub(super) struct Drain {
    by_command: Drains,
    start: Start,
    progress: Progress,
}

impl Drain {
    pub fn new(by_command: Drains, at_start: Option<Duration>) -> Drain {
        let start = at_start.map_or(Start::Over, Start::Waiting);
        Drain { by_command, start, progress: Progress::Done }
    }

    pub fn is_starting(&self) -> bool {
        self.start != Start::Over
    }

    pub fn start_deadline(&self) -> Option<Time> {
        if let Start::Until(time) = self.start { Some(time) } else { None }
    }

    pub fn follow_start(&mut self, now: Time, neighbors: &Neighbors, actions: &mut Actions) {
        match self.start {
            Start::Waiting(span) if neighbors.iter().any(Neighbor::is_established) => {
                self.start = Start::Until(now + span);
                let text = format!("starting drained, for {}", humantime::format_duration(span));
                actions.note(Topic::Drain, None, text);
            }
            Start::Until(time) if time <= now => {
                self.start = Start::Over;
                actions.note(Topic::Drain, None, "the drained start is over");
            }
            _ => {}
        }
    }

    pub fn set_shutdown(
        &mut self,
        name: &str,
        reason: Option<String>,
        neighbors: &Neighbors,
        actions: &mut Actions,
    ) -> Result<(), String> {
        let orders = &mut self.by_command.shut_down;
        let neighbor = match neighbors.named(name) {
            Ok(id) => &neighbors[id],
            Err(_) if reason.is_none() && orders.remove(name).is_some() => return Ok(()),
            Err(error) => return Err(error),
        };
        let text = match reason {
            Some(reason) => {
                orders.insert(neighbor.name.clone(), reason).is_none().then_some("shut down")
            }
            None if neighbor.settings.shutdown.is_some() => {
                return Err("the config says `shutdown`: change it there, and reload".into());
            }
            None => orders.remove(&neighbor.name).map(|_| "enabled"),
        };
        text.into_iter().for_each(|text| actions.note(Topic::Session, Some(&neighbor.name), text));
        Ok(())
    }

    pub fn set_exempt(
        &mut self,
        name: &str,
        is_exempt: bool,
        neighbors: &Neighbors,
        actions: &mut Actions,
    ) -> Result<(), String> {
        let text = if is_exempt { "exempt" } else { "no longer exempt" };
        let exempt = &mut self.by_command.exempt;
        // An exemption can outlive its neighbor.
        if !is_exempt && exempt.remove(name) {
            actions.note(Topic::Quarantine, Some(name), text);
            return Ok(());
        }
        let name = &neighbors[neighbors.named(name)?].name;
        let has_changed = if is_exempt { exempt.insert(name.clone()) } else { exempt.remove(name) };
        if has_changed {
            actions.note(Topic::Quarantine, Some(name), text);
        }
        Ok(())
    }

    pub fn by_command(&self) -> &Drains {
        &self.by_command
    }

    pub fn set_node(
        &mut self,
        drained: bool,
        config: &Config,
        actions: &mut Actions,
    ) -> Result<(), String> {
        if config.drained && !drained {
            return Err(SET_IN_CONFIG.into());
        }
        if !drained {
            self.start = Start::Over;
        }
        if self.by_command.node != drained {
            self.by_command.node = drained;
            self.ordered(None, drained, actions);
        }
        Ok(())
    }

    pub fn set_neighbor(
        &mut self,
        name: &str,
        drained: bool,
        neighbors: &Neighbors,
        actions: &mut Actions,
    ) -> Result<(), String> {
        let names = &mut self.by_command.neighbors;
        let neighbor = match neighbors.named(name) {
            Ok(id) => &neighbors[id],
            // A drain can outlive its neighbor, and must still be possible to lift.
            Err(_) if !drained && names.remove(name) => return Ok(()),
            Err(error) => return Err(error),
        };
        if neighbor.settings.drained && !drained {
            return Err(SET_IN_CONFIG.into());
        }
        let has_changed = if drained {
            names.insert(neighbor.name.clone())
        } else {
            names.remove(&neighbor.name)
        };
        if has_changed {
            self.ordered(Some(&neighbor.name), drained, actions);
        }
        Ok(())
    }

    fn ordered(&mut self, neighbor: Option<&str>, drained: bool, actions: &mut Actions) {
        actions.note(Topic::Drain, neighbor, if drained { "draining" } else { "undrained" });
        if drained {
            self.progress = Progress::Telling;
        }
    }

    pub fn reconfigure(&mut self, old: &Config, new: &Config) {
        if new.drained_start.is_none() {
            self.start = Start::Over;
        }
        let mut drained = new.neighbors.iter().filter(|neighbor| neighbor.drained);
        let was_in_use = |peer| old.neighbor(peer).is_some_and(|neighbor| !neighbor.drained);
        if new.drained && !old.drained || drained.any(|neighbor| was_in_use(&neighbor.peer)) {
            self.progress = Progress::Telling;
        }
    }

    pub fn advance(
        &mut self,
        now: Time,
        config: &Config,
        neighbors: &Neighbors,
        routing: &Routing,
        actions: &mut Actions,
    ) {
        let has_been_told = |neighbor: &Neighbor| match neighbor.is_established() {
            true => neighbor.adj_out(routing).is_reviewed(),
            // One that is restarting goes on forwarding through us until it is back.
            false => {
                !(neighbor.is_restarting()
                    && neighbor.is_sent_drained_routes(config, &self.by_command))
            }
        };
        if self.next_deadline(config, neighbors).is_some_and(|at| at <= now) {
            self.progress = Progress::Done;
            actions.note(Topic::Drain, None, "the neighbors have had time to move away");
        } else if self.progress == Progress::Telling
            && routing.is_selecting()
            && !routing.fabric.rib.is_adopting()
            && !routing.fib.has_routes_to_write()
            && !routing.chip.has_routes_to_write()
            && neighbors.iter().all(has_been_told)
        {
            self.progress = Progress::AwaitingQuiet { since: now };
        }
    }

    pub fn next_deadline(&self, config: &Config, neighbors: &Neighbors) -> Option<Time> {
        let Progress::AwaitingQuiet { since } = self.progress else { return None };
        let quiet = (config.settle_time * QUIET_SETTLE_TIMES).max(SHORTEST_QUIET);
        Some((neighbors.last_update().max(since) + quiet).min(since + quiet * MAX_QUIET_TIMES))
    }

    /// For the node or a neighbor that is drained, or is not.
    pub fn state(&self, drained: bool) -> api::Drain {
        match self.progress {
            _ if !drained => api::Drain::Off,
            Progress::Done => api::Drain::Drained,
            Progress::Telling | Progress::AwaitingQuiet { .. } => api::Drain::Draining,
        }
    }
}
