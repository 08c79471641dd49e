//! Follows what the config asks us to announce, or to tell a chip: other programs' routes, and ARP
//! and ND entries. It also notices changes to the entries of our tunnels.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use fabric_core::fib::backend::Place;
use fabric_core::fpm::ForeignHop;
use fabric_core::speaker::watch::{LocalEntry, Watch};
use fabric_core::types::{Family, IfIndex, Mac};
use rtnetlink::packet_route::link::LinkHeader;
use rtnetlink::packet_route::neighbour::NeighbourState;
use rtnetlink::packet_route::route::RouteType;

use super::monitor::GROUPS;
use super::netlink::message::{Message, number};
use super::netlink::neighbor::{self, NDA_MASTER, attribute, mac};
use super::netlink::route::{self, Route, Selection};
use super::netlink::{Heard, Netlink, SenderId, link, nexthop, tunnel};

/// Notifications read in one go.
const ROUND: usize = 1024;

const LOCAL_TABLE: u32 = libc::RT_TABLE_LOCAL as u32;

/// The entries that exist now.
pub type Seen = HashSet<LocalEntry>;

/// Keeps a [`Seen`] up to date. It hears nothing that its [`Watch`] does not need.
pub struct Watcher {
    watch: Watch,
    notifications: Netlink,
    /// Held open, so that a scan works when descriptors have run out.
    requests: Netlink,
    /// Whether `notifications` is in the groups that `watch` needs.
    subscribed: bool,
    /// Something has happened that only a new scan can settle.
    needs_scan: bool,
    stations: Stations,
    /// Another program may have changed the entries of our tunnels.
    tunnels_disturbed: bool,
}

/// What the bridges know. A bridge stays up when one of its cables goes, and so do the ARP and ND
/// entries above it; but it forgets the MAC addresses on that cable at once.
#[derive(Default)]
struct Stations {
    bridged: HashSet<Mac>,
    /// Once in a bridge's table, and no longer. Hosts with these addresses do not count.
    lost: HashSet<Mac>,
    has_scanned: bool,
}

impl Stations {
    /// Takes the bridges' whole tables, and the addresses that ARP and ND entries still name.
    fn renew(&mut self, bridged: HashSet<Mac>, named: &HashSet<Mac>) {
        self.lost.extend(self.bridged.drain());
        self.lost.retain(|mac| named.contains(mac) && !bridged.contains(mac));
        self.bridged = bridged;
    }

    fn read(&mut self, message: Message) -> News {
        let new = message.kind == libc::RTM_NEWNEIGH;
        match (bridge_entry(message), host(message)) {
            (Some((_, mac)), _) if new && !self.lost.contains(&mac) => {
                self.bridged.insert(mac);
                News::None
            }
            (Some(_), _) => News::NeedsScan,
            (_, Some(host)) => match host.mac.filter(|mac| self.lost.contains(mac)) {
                // It has just answered, and by no bridge, so it has moved to a routed port.
                Some(mac) if host.confirmed => {
                    self.lost.remove(&mac);
                    News::NeedsScan
                }
                None if host.resolved => News::Present(host.entry),
                _ => News::Absent(host.entry),
            },
            (None, None) => News::None,
        }
    }
}

impl Watcher {
    pub fn open(watch: Watch, ours: SenderId) -> io::Result<Watcher> {
        Ok(Watcher {
            watch,
            notifications: Netlink::listen(&[], ours)?,
            requests: Netlink::open()?,
            subscribed: false,
            needs_scan: true,
            stations: Stations::default(),
            tunnels_disturbed: false,
        })
    }

    /// Looks for something else from the next scan on, which is then due.
    pub fn set_watch(&mut self, watch: Watch) {
        self.watch = watch;
        self.subscribed = false;
        self.needs_scan = true;
        self.stations = Stations::default();
    }

    fn subscribe(&mut self) -> io::Result<()> {
        let routes = (&GROUPS[..], !Filter(&self.watch).tables().is_empty());
        let hosts = (&[libc::RTNLGRP_NEIGH][..], self.watch.hosts || self.watch.tunnels);
        for (groups, wanted) in [routes, hosts] {
            match wanted {
                true => self.notifications.join(groups)?,
                false => self.notifications.leave(groups)?,
            }
        }
        self.subscribed = true;
        Ok(())
    }

    /// Whether the entries of our tunnels need an audit, since the last call.
    pub fn take_tunnels_disturbed(&mut self) -> bool {
        std::mem::take(&mut self.tunnels_disturbed) && self.watch.tunnels
    }

    /// Whether [`scan`](Self::scan) is due.
    pub fn needs_scan(&self) -> bool {
        self.needs_scan
    }

    /// Reads everything anew, and reports how it differs from `seen`. After an error `seen` is
    /// as it was, and a scan is still due.
    pub fn scan(
        &mut self,
        seen: &mut Seen,
        changes: &mut Vec<(LocalEntry, bool)>,
    ) -> io::Result<()> {
        if !self.subscribed {
            self.subscribe()?;
        }
        let netlink = &mut self.requests;
        let mut now = Seen::new();
        let tables = Filter(&self.watch).tables();
        if !tables.is_empty() {
            // The kernel tells of a lost address before it has removed the routes through it. A
            // dump of nexthops waits for it to finish, and one of routes does not.
            nexthop::dump(netlink)?;
        }
        for table in tables {
            let filter = Filter(&self.watch);
            let keep = |route, payload: &[u8]| {
                let entries = || {
                    filter.entries(route).into_iter().flatten().chain(filter.hops(route, payload))
                };
                filter
                    .counts(route)
                    .then(|| entries().collect::<Vec<_>>())
                    .filter(|it| !it.is_empty())
            };
            now.extend(route::dump(netlink, Selection::Table(table), keep)?.into_iter().flatten());
        }
        if self.watch.hosts {
            let mut header = [0; neighbor::HEADER];
            let resolved = |message: Message| host(message).filter(|host| host.resolved);
            let hosts = netlink.dump(libc::RTM_GETNEIGH, &header, &[], resolved)?;
            header[0] = libc::AF_BRIDGE as u8;
            let bridged = netlink.dump(libc::RTM_GETNEIGH, &header, &[], bridge_entry)?;
            let named = hosts.iter().filter_map(|host| host.mac).collect();
            let (bridges, bridged) = bridged.into_iter().unzip();
            // A cable may have gone before our time, so any host above a bridge has to be in its
            // table.
            if !self.stations.has_scanned {
                let ports = with_their_vlans(netlink, bridges)?;
                let above = hosts.iter().filter(|host| ports.contains(&host.port));
                self.stations.lost.extend(above.filter_map(|host| host.mac));
                self.stations.has_scanned = true;
            }
            self.stations.renew(bridged, &named);
            let lost = |host: &&Host| host.mac.is_some_and(|mac| self.stations.lost.contains(&mac));
            now.extend(hosts.iter().filter(|host| !lost(host)).map(|host| host.entry));
        }
        changes.extend(seen.difference(&now).map(|&what| (what, false)));
        changes.extend(now.difference(seen).map(|&what| (what, true)));
        *seen = now;
        self.needs_scan = false;
        Ok(())
    }

    /// Applies waiting notifications to `seen`. Returns whether none is left.
    pub fn take(&mut self, seen: &mut Seen, changes: &mut Vec<(LocalEntry, bool)>) -> bool {
        for _ in 0..ROUND {
            let heard = self.notifications.take(|message| {
                if matches!(message.kind, libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH) {
                    self.tunnels_disturbed |=
                        tunnel::is_disturbed_by(message, self.watch.place().protocol);
                }
                for news in Filter(&self.watch).read(message, seen, &mut self.stations) {
                    match news {
                        News::Present(what) if seen.insert(what) => changes.push((what, true)),
                        News::Absent(what) if seen.remove(&what) => changes.push((what, false)),
                        News::NeedsScan => self.needs_scan = true,
                        _ => {}
                    }
                }
            });
            match heard {
                Ok(Heard::Messages) => {}
                Ok(Heard::Nothing) => return true,
                Ok(Heard::Overrun) | Err(_) => {
                    (self.needs_scan, self.tunnels_disturbed) = (true, true)
                }
            }
        }
        false
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.notifications.as_fd()
    }
}

enum News {
    None,
    Present(LocalEntry),
    Absent(LocalEntry),
    NeedsScan,
}

/// Reads the kernel's messages for what a [`Watch`] asks for.
struct Filter<'a>(&'a Watch);

impl Filter<'_> {
    /// The tables in which routes are looked for.
    fn tables(&self) -> BTreeSet<u32> {
        let covering = [self.0.place().table, LOCAL_TABLE];
        let covering = covering.into_iter().filter(|_| !self.0.networks.is_empty());
        covering.chain(self.0.table).chain(self.table_of_chip()).collect()
    }

    fn table_of_chip(&self) -> Option<u32> {
        self.0.hops_for.map(|_| self.0.place().table)
    }

    fn hops(&self, route: Route, payload: &[u8]) -> Vec<LocalEntry> {
        let hop = |via| {
            LocalEntry::Hop(ForeignHop { prefix: route.prefix, metric: route.place.metric, via })
        };
        match route.kind {
            _ if Some(route.place.table) != self.table_of_chip() => Vec::new(),
            RouteType::Unicast => {
                let hops = route::hops(payload, Family::of(&route.prefix)).into_iter();
                hops.map(|(gateway, weight)| hop(Some((gateway, u16::from(weight) + 1)))).collect()
            }
            _ => vec![hop(None)],
        }
    }

    fn read(&self, message: Message, seen: &Seen, stations: &mut Stations) -> [News; 2] {
        match message.kind {
            libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => {
                [if self.0.hosts { stations.read(message) } else { News::None }, News::None]
            }
            libc::RTM_NEWROUTE | libc::RTM_DELROUTE => {
                let Some(route) = route::parse(message.payload) else {
                    return [News::None, News::None];
                };
                // A notification does not say which next hops the route has had before.
                if Some(route.place.table) == self.table_of_chip()
                    && self.counts(Route { dead: false, ..route })
                {
                    return [News::NeedsScan, News::None];
                }
                let is_there = message.kind == libc::RTM_NEWROUTE && self.counts(route);
                self.entries(route).map(|what| match what {
                    Some(what) if is_there => News::Present(what),
                    // Another route to the prefix may remain.
                    Some(what) if seen.contains(&what) => News::NeedsScan,
                    _ => News::None,
                })
            }
            // Links, addresses and nexthops take IPv4 routes with them, and nothing is said. If
            // only covering routes are looked for, that matters just while there is one to lose.
            _ if self.0.table.or(self.table_of_chip()).is_some() || !seen.is_empty() => {
                [News::NeedsScan, News::None]
            }
            _ => [News::None, News::None],
        }
    }

    /// What a route to this prefix in this table counts as.
    fn entries(&self, Route { prefix, place, .. }: Route) -> [Option<LocalEntry>; 2] {
        let can_cover =
            [self.0.place().table, LOCAL_TABLE].contains(&place.table) && prefix.prefix_len() > 0;
        [
            (Some(place.table) == self.0.table).then_some(LocalEntry::KernelRoute(prefix)),
            (can_cover && self.0.covers_a_network(prefix))
                .then_some(LocalEntry::CoveringRoute(prefix)),
        ]
    }

    /// Whether the route is another program's, and in force.
    fn counts(&self, route: Route) -> bool {
        use RouteType::{BlackHole, Local, Prohibit, Unicast, Unreachable};
        let Place { table, protocol, .. } = route.place;
        // An earlier protocol number of ours may since have gone to another program, at another
        // metric.
        let is_ours = protocol == self.0.place().protocol
            || self.0.ours.iter().any(|&ours| ours.all_in_table().contains(&route.place));
        let is_of_a_kind = match table {
            LOCAL_TABLE => route.kind == Local,
            _ => matches!(route.kind, Unicast | BlackHole | Unreachable | Prohibit),
        };
        !is_ours
            && protocol != libc::RTPROT_KERNEL
            && is_of_a_kind
            && !route.dead
            && is_of_use_elsewhere(route.prefix.addr())
    }
}

/// An ARP or ND entry.
struct Host {
    entry: LocalEntry,
    port: IfIndex,
    mac: Option<Mac>,
    resolved: bool,
    /// It has answered lately.
    confirmed: bool,
}

fn host(message: Message) -> Option<Host> {
    use NeighbourState::{Delay, Permanent, Probe, Reachable, Stale};
    let neighbor::Entry { port, address, mac, state } =
        neighbor::parse(message).filter(|entry| is_of_use_elsewhere(entry.address))?;
    let resolved = message.kind == libc::RTM_NEWNEIGH
        && matches!(state, Reachable | Stale | Delay | Probe | Permanent);
    let confirmed = resolved && state == Reachable;
    Some(Host { entry: LocalEntry::Host(port, address), port, mac, resolved, confirmed })
}

/// An entry of a bridge's forwarding table: the bridge, and the address.
fn bridge_entry(message: Message) -> Option<(IfIndex, Mac)> {
    let of_bridge = message.payload.first() == Some(&(libc::AF_BRIDGE as u8));
    let bridge = number(attribute(message, NDA_MASTER).filter(|_| of_bridge)?)?;
    Some((IfIndex(bridge), mac(message)?))
}

/// The bridges, and the interfaces that are stacked on them.
fn with_their_vlans(
    netlink: &mut Netlink,
    mut bridges: HashSet<IfIndex>,
) -> io::Result<HashSet<IfIndex>> {
    let stacked = netlink.dump(libc::RTM_GETLINK, &[0; link::HEADER], &[], |message| {
        let find = |wanted| link::attribute(message.payload, wanted);
        let lower = IfIndex(number(find(libc::IFLA_LINK)?)?);
        let index = IfIndex(LinkHeader::parse(message.payload).ok()?.index);
        (bridges.contains(&lower) && find(libc::IFLA_LINK_NETNSID).is_none()).then_some(index)
    })?;
    bridges.extend(stacked);
    Ok(bridges)
}

fn is_of_use_elsewhere(address: IpAddr) -> bool {
    let link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !link_local && !address.is_multicast() && !address.is_loopback()
}
