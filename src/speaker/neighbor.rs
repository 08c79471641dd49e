//! What the speaker knows of each neighbour.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use super::bfd::Liveness;
use super::event::Endpoints;
use crate::config::{self, Peer};
use crate::fib::kernel::Gateway;
use crate::rib::Sender;
use crate::session::{ConnectionKey, Negotiated, Session};
use crate::steer::Speed;
use crate::types::{IfIndex, NeighborId, PerFamily, Time};
use crate::wire::NextHop;

pub(super) struct Neighbor {
    pub name: String,
    /// For a dynamic neighbour, its address; `settings.peer` is then the range.
    pub peer: Peer,
    pub settings: Rc<config::Neighbor>,
    /// It is no longer wanted, and its slot is freed once its paths are gone.
    pub retired: bool,

    /// Where it is, or why it cannot be reached.
    pub link: Result<Endpoints, String>,
    /// The last that its port reported, which one without carrier does not.
    pub port_speed: Option<Speed>,
    pub discovery: Discovery,
    pub liveness: Liveness,
    pub session: Session,
    pub up: Option<Up>,
    /// What was agreed on the present session, or else the last.
    pub agreed: Option<Negotiated>,
    /// When the session last came up or went down.
    pub since: Time,
    /// No session before then, since it went over its prefix limit.
    pub barred_until: Option<Time>,
    /// When the paths that are kept over its restart expire.
    pub stale_until: Option<Time>,
    /// When they expire at the latest, however often it comes back without finishing.
    pub stale_limit: Option<Time>,
    /// Our end of the latest session. It stays our end of the link for as long as it exists.
    pub session_local: Option<IpAddr>,
    /// Its latest call, and which of our addresses that came to.
    pub called_at: Option<(ConnectionKey, IpAddr)>,
    /// The gateways that its paths name, and those taken out of the kernel with its last session.
    pub gateways: Vec<Gateway>,
    pub lost_gateways: Vec<Gateway>,

    /// Its entry in the speaker's timers.
    pub scheduled: Option<Time>,
    pub next_fault_note: Time,
}

/// The search for an unnumbered neighbour.
#[derive(Default)]
pub(super) struct Discovery {
    /// The port and address that we advertise on.
    pub from: Option<(IfIndex, Ipv6Addr)>,
    pub router: Option<Ipv6Addr>,
    pub warned_of_second: bool,
}

/// What lasts as long as an established session.
pub(super) struct Up {
    pub key: ConnectionKey,
    pub sender: Rc<Sender>,
    pub next_hops: PerFamily<Option<NextHop>>,
    /// The families whose End-of-RIB has yet to come.
    pub awaited: PerFamily<bool>,
    /// It has sent its End-of-RIB, or has had long enough to.
    pub complete: bool,
    pub last_update: Time,
    /// An `Action::Writable` is outstanding.
    pub writable: bool,
}

impl Neighbor {
    pub fn new(
        now: Time,
        peer: Peer,
        settings: Rc<config::Neighbor>,
        session: Session,
    ) -> Neighbor {
        Neighbor {
            name: peer.to_string(),
            peer,
            settings,
            retired: false,
            link: Err(String::new()),
            port_speed: None,
            discovery: Discovery::default(),
            liveness: Liveness::default(),
            session,
            up: None,
            agreed: None,
            since: now,
            barred_until: None,
            stale_until: None,
            stale_limit: None,
            session_local: None,
            called_at: None,
            gateways: Vec::new(),
            lost_gateways: Vec::new(),
            scheduled: None,
            next_fault_note: now,
        }
    }

    pub fn is_dynamic(&self) -> bool {
        matches!(self.settings.peer, Peer::Range { .. })
    }

    pub fn port(&self) -> Option<IfIndex> {
        self.link.as_ref().ok()?.port
    }
}

#[derive(Default)]
pub(super) struct Neighbors {
    slots: Vec<Option<Neighbor>>,
    made: u32,
}

impl Neighbors {
    /// A number that no earlier neighbour has had.
    pub fn next_serial(&mut self) -> u32 {
        self.made = self.made.wrapping_add(1);
        self.made
    }

    pub fn insert(&mut self, neighbor: Neighbor) -> NeighborId {
        let index = self.slots.iter().position(Option::is_none).unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[index] = Some(neighbor);
        NeighborId(index as u32)
    }

    pub fn remove(&mut self, id: NeighborId) -> Option<Neighbor> {
        self.slots[id.index()].take()
    }

    pub fn get(&self, id: NeighborId) -> Option<&Neighbor> {
        self.slots.get(id.index())?.as_ref()
    }

    pub fn get_mut(&mut self, id: NeighborId) -> Option<&mut Neighbor> {
        self.slots.get_mut(id.index())?.as_mut()
    }

    /// All but the retired.
    pub fn iter(&self) -> impl Iterator<Item = (NeighborId, &Neighbor)> {
        let slots = (0..).map(NeighborId).zip(&self.slots);
        slots.filter_map(|(id, slot)| Some((id, slot.as_ref().filter(|it| !it.retired)?)))
    }

    pub fn ids(&self, keep: impl Fn(&Neighbor) -> bool) -> Vec<NeighborId> {
        self.iter().filter(|(_, neighbor)| keep(neighbor)).map(|(id, _)| id).collect()
    }

    pub fn find(&self, matches: impl Fn(&Neighbor) -> bool) -> Option<NeighborId> {
        self.iter().find(|(_, neighbor)| matches(neighbor)).map(|(id, _)| id)
    }

    /// By the name that commands show, or else by an address or hostname that only one has.
    pub fn named(&self, name: &str) -> Result<NeighborId, String> {
        if let Some(id) = self.find(|neighbor| neighbor.name == name) {
            return Ok(id);
        }
        let address = name.parse().ok();
        let matches = self.ids(|neighbor| {
            neighbor.link.as_ref().is_ok_and(|link| Some(link.remote) == address)
                || neighbor.agreed.as_ref().is_some_and(|it| it.hostname.as_deref() == Some(name))
        });
        match matches[..] {
            [id] => Ok(id),
            [] => Err(format!("there is no neighbour {name:?}: `fabricctl neighbors` lists them")),
            _ => {
                let names: Vec<_> = matches.iter().map(|&id| self[id].name.as_str()).collect();
                Err(format!("{name:?} is several neighbours: name one of {}", names.join(", ")))
            }
        }
    }
}

impl Index<NeighborId> for Neighbors {
    type Output = Neighbor;

    fn index(&self, id: NeighborId) -> &Neighbor {
        self.get(id).expect("a neighbour outlives the references to it")
    }
}

impl IndexMut<NeighborId> for Neighbors {
    fn index_mut(&mut self, id: NeighborId) -> &mut Neighbor {
        self.get_mut(id).expect("a neighbour outlives the references to it")
    }
}
