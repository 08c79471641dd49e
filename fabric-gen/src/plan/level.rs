//! What the intent says of one tier.

use std::borrow::Cow;

use fabricbgpd::ports::Ports;
use fabricbgpd::yaml::{At, ShortOr, Text};

use super::Checked;
use super::naming::Naming;
use crate::intent::{Count, Hosts, Intent, Layer, Switches};
use crate::model::Speed;

/// One side of a tier's ports.
#[derive(Clone, Copy)]
pub struct PortList<'a> {
    pub key: &'static str,
    pub named: Option<&'a At<Text<Ports>>>,
}

impl<'a> PortList<'a> {
    pub fn names(self) -> Option<&'a [String]> {
        self.named.map(|ports| ports.0.names())
    }

    pub fn len(self) -> Option<u32> {
        self.names().map(|names| names.len() as u32)
    }

    /// The position has passed [`Self::require`].
    pub fn name(self, position: u32) -> Cow<'a, str> {
        match self.names() {
            Some(names) => Cow::Borrowed(&names[position as usize]),
            None => Cow::Owned(format!("{}{}", self.key, position + 1)),
        }
    }

    pub fn require(self, who: &str, needed: u64, what_for: &str) -> Checked<()> {
        match self.named.zip(self.len()) {
            Some((ports, len)) if u64::from(len) < needed => Err(ports.problem(format!(
                "{who} needs {needed} ports {what_for}, but \"{}: {}\" has {len}",
                self.key, ports.0
            ))),
            _ => Ok(()),
        }
    }
}

/// One tier.
#[derive(Clone, Copy)]
pub struct Level<'a> {
    /// Per pod, plane or group. 0 when the fabric has no such tier.
    pub count: At<u32>,
    pub down: PortList<'a>,
    pub up: PortList<'a>,
    /// Parallel cables to each switch above, or to each other group of a Dragonfly+.
    pub links: u32,
    pub speed: Option<Speed>,
    /// The ports in a cage, down and up.
    pub breakout: [Option<Count>; 2],
    pub layer: Layer<'a>,
    pub naming: Naming<'a>,
}

impl<'a> Level<'a> {
    pub fn counted(count: At<u32>) -> Self {
        let [down, up] = ["down", "up"].map(|key| PortList { key, named: None });
        let (layer, naming) = Default::default();
        Level { count, down, up, links: 1, speed: None, breakout: [None; 2], layer, naming }
    }

    pub fn of(written: Option<&'a At<ShortOr<Count, Switches>>>) -> Self {
        let Some(written) = written else { return Level::counted(0.into()) };
        let here = |value| At { value, line: written.line };
        match &written.value {
            ShortOr::Short(count) => Level::counted(here(count.0)),
            ShortOr::Full(full) => Level {
                count: full.count.map_or(here(0), number),
                down: PortList { key: "down", named: full.down.as_ref() },
                up: PortList { key: "up", named: full.up.as_ref() },
                breakout: match &full.breakout {
                    Some(ShortOr::Short(both)) => [Some(*both); 2],
                    Some(ShortOr::Full(each)) => [each.down, each.up],
                    None => [None; 2],
                },
                links: full.links.map_or(1, |links| links.0),
                speed: full.speed.map(|speed| speed.0),
                layer: full.layer(),
                naming: Naming {
                    pattern: full.name.as_ref(),
                    first_management: full.management.as_ref(),
                },
            },
        }
    }

    pub fn superspines(intent: &'a Intent) -> Self {
        let Some(written) = &intent.superspines else { return Level::counted(0.into()) };
        match &written.value {
            ShortOr::Short(count) => Level::counted(At { value: count.0, line: written.line }),
            ShortOr::Full(full) => Level {
                down: PortList { key: "down", named: full.down.as_ref() },
                layer: full.layer(),
                naming: Naming {
                    pattern: full.name.as_ref(),
                    first_management: full.management.as_ref(),
                },
                ..Level::counted(number(full.per_group))
            },
        }
    }

    pub fn hosts(written: &'a Hosts) -> Self {
        Level {
            up: PortList { key: "up", named: written.up.as_ref() },
            speed: written.speed.map(|speed| speed.0),
            layer: written.layer(),
            naming: Naming {
                pattern: written.name.as_ref(),
                first_management: written.management.as_ref(),
            },
            ..Level::counted(number(written.count))
        }
    }
}

pub fn number(count: At<Count>) -> At<u32> {
    At { value: count.0, line: count.line }
}
