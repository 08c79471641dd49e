//! The scenarios. Each is judged by kernel tables and packets, and panics where it fails.

mod change;
mod failure;
mod hosts;
mod sessions;

use std::fmt;

use support::{Clos, Daemon, Features, Net};

pub struct Scenario {
    pub name: &'static str,
    pub run: fn(Cell),
}

macro_rules! scenarios {
    ($($module:ident::$name:ident),* $(,)?) => {
        &[$(Scenario { name: stringify!($name), run: $module::$name }),*]
    };
}

/// Each runs against each of [`ROUTERS`], with us as the leaves and as the spines.
pub const WITH_ROUTERS: &[Scenario] = scenarios![
    sessions::unnumbered_ecmp,
    sessions::numbered_ecmp,
    sessions::md5,
    sessions::ttl_security,
    sessions::two_byte_asn,
    change::withdrawal,
    change::communities,
    change::route_refresh,
    change::drain,
    change::graceful_restart,
    change::restart_with_bfd,
    failure::far_link_failure,
    failure::anchors,
    failure::double_link_failure,
    failure::bfd,
];
pub const ROUTERS: [Daemon; 4] = [Daemon::FRR8, Daemon::FRR10, Daemon::BIRD2, Daemon::BIRD3];

pub const WITH_HOSTS: &[Scenario] = scenarios![hosts::host];
pub const HOSTS: [Daemon; 2] = [Daemon::GOBGP, Daemon::EXABGP];

/// The tier that our daemon plays.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Leaf,
    Spine,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Part::Leaf { "leaf" } else { "spine" })
    }
}

/// The circumstances of one run of a scenario.
#[derive(Clone, Copy)]
pub struct Cell {
    pub peer: Daemon,
    pub part: Part,
    pub in_containers: bool,
}

impl Cell {
    fn net(self) -> Net {
        if self.in_containers { Net::in_containers() } else { Net::default() }
    }

    fn plan(self, spines: usize, leaves: usize, features: Features) -> Clos {
        let (spine, leaf) = match self.part {
            Part::Leaf => (self.peer, Daemon::OURS),
            Part::Spine => (Daemon::OURS, self.peer),
        };
        Clos::plan(self.net(), &vec![spine; spines], &vec![leaf; leaves], features)
    }

    /// A converged Clos of this many spines and leaves.
    fn clos(self, spines: usize, leaves: usize, features: Features) -> Clos {
        self.plan(spines, leaves, features).run()
    }
}
