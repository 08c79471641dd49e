//! One kind of host, as the intent describes it: how it is attached, and to which leaves.

use std::collections::BTreeSet;

use fabric_core::types::Asn;
use fabricbgpd::yaml::{At, List, Prefix, Text};

use super::Checked;
use super::level::Level;
use crate::intent::{Count, HostKinds, Hosts, Intent, Layer, Positions};

const DEFAULT_FIRST_TABLE: u16 = 101;
/// More than any site has. Each leaf is looked up among them.
const MAX_KINDS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attachment {
    /// Each NIC is in the bridge of its leaf.
    Bridged,
    /// Each NIC has a subnet of its own.
    Routed,
    /// The host is a node, with unnumbered sessions to two leaves.
    Speaker,
}

#[derive(Clone)]
pub struct HostKind<'a> {
    pub level: Level<'a>,
    pub name: Option<&'a str>,
    pub attachment: Attachment,
    pub dual_homed: bool,
    pub dials_in: bool,
    pub asn: Option<At<Asn>>,
    pub ranges: Option<&'a At<List<Prefix>>>,
    pub capacity: Option<At<Count>>,
    pub first_table: At<u16>,
    pub leaves: Selection,
    pub pods: Selection,
}

/// Some leaves or pods, counted from 0, or else all of them.
#[derive(Clone, Default)]
pub struct Selection(pub Option<At<BTreeSet<u32>>>);

impl Selection {
    fn of(written: Option<&At<List<Text<Positions>>>>) -> Selection {
        Selection(written.map(|written| {
            let ranges = written.0.iter().flat_map(|positions| &positions.0.0);
            let value = ranges.flat_map(|range| range.clone()).map(|it| it - 1).collect();
            At { value, line: written.line }
        }))
    }

    pub fn has(&self, position: u32) -> bool {
        self.0.as_ref().is_none_or(|chosen| chosen.contains(&position))
    }

    /// How many of them come before this position.
    pub fn rank(&self, position: u32) -> u32 {
        self.0.as_ref().map_or(position, |chosen| chosen.range(..position).count() as u32)
    }

    fn check_within(&self, count: u32, what: &str) -> Checked<()> {
        let Some(chosen) = &self.0 else { return Ok(()) };
        match chosen.last() {
            Some(&last) if last < count => Ok(()),
            _ => Err(chosen.problem(format!("choose among the {what} 1-{count}"))),
        }
    }
}

impl<'a> HostKind<'a> {
    pub fn all(intent: &'a Intent) -> Checked<Vec<Self>> {
        let Some(written) = &intent.hosts else { return Ok(Vec::new()) };
        match &written.value {
            HostKinds::Count(count) => {
                Ok(vec![HostKind::plain(Level::counted(At { value: count.0, line: written.line }))])
            }
            HostKinds::One(kind) => Ok(vec![HostKind::of(kind)?]),
            HostKinds::Several(kinds) if kinds.len() > MAX_KINDS => {
                Err(written.problem(format!("the limit is {MAX_KINDS} kinds of host")))
            }
            HostKinds::Several(kinds) => kinds.iter().map(|kind| HostKind::of(kind)).collect(),
        }
    }

    fn plain(level: Level<'a>) -> Self {
        HostKind {
            level,
            name: None,
            attachment: Attachment::Bridged,
            dual_homed: false,
            dials_in: false,
            asn: None,
            ranges: None,
            capacity: None,
            first_table: DEFAULT_FIRST_TABLE.into(),
            leaves: Selection::default(),
            pods: Selection::default(),
        }
    }

    fn of(written: &'a Hosts) -> Checked<Self> {
        let [dual_homed, routed, dials_in] = [written.dual_homed, written.routed, written.dial_in]
            .map(|it| it.is_some_and(|on| *on));
        let attachment = match (routed, dual_homed && !dials_in) {
            (false, false) => Attachment::Bridged,
            (true, false) => Attachment::Routed,
            (false, true) => Attachment::Speaker,
            (true, true) => {
                return Err(written.count.problem(
                    "a dual-homed host has unnumbered links, and is `routed` only with `dial_in`",
                ));
            }
        };
        let kind = HostKind {
            level: Level::hosts(written),
            name: written.kind.as_ref().map(|name| name.0.0.as_str()),
            attachment,
            dual_homed,
            dials_in,
            asn: written.asn.map(|asn| At { value: asn.0, line: asn.line }),
            ranges: written.ranges.as_ref(),
            capacity: written.capacity,
            first_table: written.first_table.unwrap_or(DEFAULT_FIRST_TABLE.into()),
            leaves: Selection::of(written.leaves.as_ref()),
            pods: Selection::of(written.pods.as_ref()),
        };
        kind.check_keys().map(|()| kind)
    }

    fn check_keys(&self) -> Checked<()> {
        let (layer, speaks) = (self.level.layer, self.attachment == Attachment::Speaker);
        let fault = if self.dials_in && self.ranges.is_none() {
            "say in `ranges` what those who dial in may announce"
        } else if self.dials_in && !(Layer { bfd: None, md5_key_file: None, ..layer }).is_empty() {
            "hosts that dial in take only the settings `bfd` and `md5_key_file`"
        } else if !self.dials_in && self.asn.is_some() {
            "`asn` is for hosts that dial in"
        } else if !speaks && layer.mtu.is_some() {
            "these hosts have the `mtu` of their leaves: set it there, or for the whole fabric"
        } else if !self.dials_in && !speaks && (!layer.is_empty() || self.ranges.is_some()) {
            "these hosts do not speak BGP: settings and `ranges` need `dual_homed` or `dial_in`"
        } else {
            return Ok(());
        };
        Err(self.level.count.problem(fault))
    }

    pub fn is_on(&self, pod: u32, leaf: u32) -> bool {
        self.pods.has(pod) && self.leaves.has(leaf)
    }

    /// Against a fabric with so many pods, and leaves in each.
    pub fn check_place(&self, pods: u32, leaves: u32) -> Checked<()> {
        self.pods.check_within(pods, "pods")?;
        self.leaves.check_within(leaves, "leaves")?;
        let lacks_partner = |leaf: u32| leaf ^ 1 >= leaves || !self.leaves.has(leaf ^ 1);
        if self.dual_homed && (0..leaves).any(|leaf| self.leaves.has(leaf) && lacks_partner(leaf)) {
            return Err(self.level.count.problem(
                "dual-homed hosts need an even number of leaves, which make whole pairs of 1-2, 3-4, 5-6...",
            ));
        }
        Ok(())
    }
}
