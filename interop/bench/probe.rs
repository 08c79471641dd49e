//! Asks a node's kernel how it forwards, often and cheaply enough to time a daemon by it.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fabric_core::fib::backend::{NexthopId, NexthopKind};
use fabric_core::types::{Family, PerFamily};
use fabricbgpd::linux::netlink::message::{Request, attributes, family_code, number};
use fabricbgpd::linux::netlink::{Netlink, nexthop, route};
use ipnet::IpNet;
use nix::libc;
use support::{Node, must};

const PATIENCE: Duration = Duration::from_secs(180);

/// The prefixes that are watched at a time.
const SAMPLE: PerFamily<usize> = PerFamily([64, 8]);

/// Enough that all of eight next hops are drawn nearly every time.
const FLOWS: usize = 48;

const ROUTE_HEADER: usize = 12;
const RTM_F_FIB_MATCH: u32 = 0x2000;
const RTA_IP_PROTO: u16 = 27;
const RTA_SPORT: u16 = 28;

pub struct Probe {
    node: String,
    netlink: Netlink,
}

/// How many next hops a route has, or the nexthop object that knows.
#[derive(Clone, Copy)]
enum Hops {
    Count(usize),
    Object(NexthopId),
}

impl Probe {
    pub fn open(node: &Node) -> Probe {
        Probe { node: node.name().to_owned(), netlink: must(node.enter(|| Ok(Netlink::open()?))) }
    }

    /// Waits until each prefix has exactly `width` next hops, and returns when that was seen.
    ///
    /// Only a sample is watched, to leave the CPU to the daemon. Then the whole table is read, and
    /// if any prefix is behind, the clock runs on.
    pub fn await_width(&mut self, prefixes: &[IpNet], width: usize) -> Instant {
        let start = Instant::now();
        let mut seen = self.await_sample(start, prefixes, width);
        loop {
            let table = must(self.table());
            let behind = prefixes.iter().filter(|prefix| *table.get(prefix).unwrap_or(&0) != width);
            let behind: Vec<_> = behind.copied().collect();
            if behind.is_empty() {
                return seen;
            }
            seen = self.await_sample(start, &behind, width);
        }
    }

    /// The same for a sample alone, which has the last prefix in it.
    fn await_sample(&mut self, start: Instant, prefixes: &[IpNet], width: usize) -> Instant {
        let sample = SAMPLE[Family::of(&prefixes[0])];
        for &prefix in prefixes.iter().rev().step_by(prefixes.len().div_ceil(sample)) {
            loop {
                let (found, waited) = (must(self.width(prefix)), start.elapsed());
                assert!(
                    waited < PATIENCE,
                    "{} has {found} paths to {prefix}, not {width}",
                    self.node
                );
                if found == width {
                    break;
                }
                sleep((waited / 100).min(Duration::from_millis(10)));
            }
        }
        Instant::now()
    }

    fn width(&mut self, prefix: IpNet) -> io::Result<usize> {
        match prefix {
            IpNet::V4(_) => self.listed_width(prefix),
            // Asked for the matching IPv6 route, the kernel names any with the same gateway.
            IpNet::V6(_) => self.drawn_width(prefix),
        }
    }

    /// The ports that random flows leave on.
    fn drawn_width(&mut self, prefix: IpNet) -> io::Result<usize> {
        let mut ports = BTreeSet::new();
        for _ in 0..FLOWS {
            let mut request = Vec::new();
            look_up(&mut request, prefix, 0)
                .bytes(RTA_IP_PROTO, &[libc::IPPROTO_UDP as u8])
                .bytes(RTA_SPORT, &fastrand::u16(1..).to_be_bytes());
            let port = |payload: &[u8]| {
                number(attributes(payload, ROUTE_HEADER).find(|it| it.0 == libc::RTA_OIF)?.1)
            };
            let Some(port) = self.ask(&request, port)? else { return Ok(0) };
            ports.insert(port);
        }
        Ok(ports.len())
    }

    fn listed_width(&mut self, prefix: IpNet) -> io::Result<usize> {
        let mut request = Vec::new();
        look_up(&mut request, prefix, RTM_F_FIB_MATCH);
        Ok(match self.ask(&request, read_route)?.filter(|&(found, _)| found == prefix) {
            None => 0,
            Some((_, Hops::Count(count))) => count,
            Some((_, Hops::Object(id))) => {
                request.clear();
                Request::new(&mut request, nexthop::RTM_GETNEXTHOP, 0, &[0; 8])
                    .u32(nexthop::NHA_ID, id.0);
                self.ask(&request, nexthop::parse)?.map_or(0, |found| members(&found.kind))
            }
        })
    }

    fn ask<T>(&mut self, request: &[u8], read: fn(&[u8]) -> Option<T>) -> io::Result<Option<T>> {
        let mut answer = None;
        self.netlink.send(request)?;
        self.netlink.take(|message| {
            answer = message.verdict().is_none().then(|| read(message.payload)).flatten();
        })?;
        Ok(answer)
    }

    fn table(&mut self) -> io::Result<HashMap<IpNet, usize>> {
        let before = nexthop::dump(&mut self.netlink)?;
        let routes = self.netlink.dump(libc::RTM_GETROUTE, &[0; ROUTE_HEADER], &[], |message| {
            read_route(message.payload)
        })?;
        // A route may have moved to a new group meanwhile. Any other counts as it was at first.
        let objects = nexthop::dump(&mut self.netlink)?.into_iter().chain(before);
        let objects: HashMap<_, _> = objects.map(|it| (it.id, members(&it.kind))).collect();
        let width = |hops| match hops {
            Hops::Count(count) => count,
            Hops::Object(id) => objects.get(&id).copied().unwrap_or(0),
        };
        Ok(routes.into_iter().map(|(prefix, hops)| (prefix, width(hops))).collect())
    }
}

fn look_up(out: &mut Vec<u8>, prefix: IpNet, flags: u32) -> Request<'_> {
    let mut header = [0; ROUTE_HEADER];
    (header[0], header[1]) = (family_code(Family::of(&prefix)), prefix.max_prefix_len());
    header[8..].copy_from_slice(&flags.to_ne_bytes());
    let mut request = Request::new(out, libc::RTM_GETROUTE, 0, &header);
    request.address(libc::RTA_DST, prefix.addr());
    request
}

fn members(kind: &NexthopKind) -> usize {
    match kind {
        NexthopKind::Group(members, _) => members.len(),
        NexthopKind::Gateway(_) => 1,
        NexthopKind::Other => 0,
    }
}

fn read_route(payload: &[u8]) -> Option<(IpNet, Hops)> {
    let route = route::parse(payload)?;
    let listed = attributes(payload, ROUTE_HEADER).find_map(|(kind, value)| match kind {
        libc::RTA_MULTIPATH => Some(count_hops(value)),
        libc::RTA_OIF => number(value).map(|_| 1),
        _ => None,
    });
    Some((route.prefix, route.nexthop.map_or(Hops::Count(listed.unwrap_or(0)), Hops::Object)))
}

/// Each `struct rtnexthop` starts with its own length.
fn count_hops(list: &[u8]) -> usize {
    let next =
        |rest: &&'_ [u8]| rest.first_chunk().map(|length| usize::from(u16::from_ne_bytes(*length)));
    let (mut rest, mut count) = (list, 0);
    while let Some(length @ 1..) = next(&rest) {
        (rest, count) = (rest.get(length..).unwrap_or_default(), count + 1);
    }
    count
}
