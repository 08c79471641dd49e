//! Asks one machine's kernel what it does with the packet, by each port that it may arrive on.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Flow, Packet, hash};
use crate::lab::{Entry, Hop};
use crate::live::{Answers, PortState, Via};
use crate::wording::quote;

/// The other flows by which [`hash`] is checked.
const SAMPLES: u16 = 16;

/// The port that the packet arrives on. None if the machine sends it itself.
pub type Ingress = Option<String>;

#[derive(Clone)]
pub enum Decision {
    Local,
    Forward(Forwarding),
    Drop(String),
}

#[derive(Clone, PartialEq)]
pub struct Forwarding {
    pub prefix: String,
    /// It is in a table that a rule leads to, as a pinned path is.
    pub is_by_rule: bool,
    /// In the kernel's order.
    pub members: Vec<Member>,
    /// Which of them the flow takes. None without a flow, or if that cannot be known.
    pub chosen: Option<usize>,
}

#[derive(Clone, PartialEq)]
pub struct Member {
    pub hop: Hop,
    pub weight: u32,
    /// That of its nexthop object.
    id: u32,
}

pub struct Lookup {
    pub decisions: BTreeMap<Ingress, Decision>,
    pub ports: BTreeMap<String, PortState>,
    neighbors: Vec<Neighbor>,
}

#[derive(Deserialize)]
struct Neighbor {
    dst: Option<IpAddr>,
    dev: String,
    lladdr: Option<String>,
}

impl Lookup {
    /// `table` is the one that the packet is looked up in: a VRF's, that of minimal paths, or the main one.
    pub fn ask(
        via: &Via,
        name: &str,
        packet: Packet,
        ingresses: &BTreeSet<Ingress>,
        table: u32,
    ) -> Result<Lookup> {
        let (family, sysctls, forwarding) = match packet.source {
            IpAddr::V4(_) => ("-4", "/proc/sys/net/ipv4", "ip_forward"),
            IpAddr::V6(_) => ("-6", "/proc/sys/net/ipv6", "conf/all/forwarding"),
        };
        let mut questions = vec![
            ("ports".to_owned(), "ip -json link".to_owned()),
            ("neighbors".into(), format!("ip -json {family} neighbor")),
            ("nexthops".into(), "ip -json nexthop".into()),
            (
                "covering".into(),
                format!("ip -json {family} route show table {table} match {}", packet.destination),
            ),
            ("forwarding".into(), format!("cat {sysctls}/{forwarding}")),
            ("policy".into(), format!("cat {sysctls}/fib_multipath_hash_policy")),
            ("seed".into(), "cat /proc/sys/net/ipv4/fib_multipath_hash_seed 2> /dev/null".into()),
        ];
        for (index, ingress) in ingresses.iter().enumerate() {
            questions.push((format!("route {index}"), route_get("fibmatch", packet, ingress)));
            questions.extend(
                packet.flow.map(|_| (format!("choice {index}"), route_get("", packet, ingress))),
            );
        }
        let questions =
            Vec::from_iter(questions.iter().map(|(name, it)| (name.as_str(), it.clone())));
        let answers = Answers::ask(via, name, &questions)?;
        let kernel = Kernel {
            via,
            name,
            packet,
            nexthops: answers.json("nexthops").unwrap_or_default(),
            answers,
        };
        let decide = |(index, ingress): (usize, &Ingress)| {
            Ok((ingress.clone(), kernel.decision(index, ingress)?))
        };
        let ports = kernel.answers.json::<Vec<PortState>>("ports")?.into_iter();
        Ok(Lookup {
            decisions: ingresses.iter().enumerate().map(decide).collect::<Result<_>>()?,
            ports: ports.map(|port| (port.ifname.clone(), port)).collect(),
            neighbors: kernel.answers.json("neighbors")?,
        })
    }

    /// The MAC address that packets for a hop are sent to, if the kernel has found it.
    pub fn mac_of(&self, hop: &Hop) -> Option<&String> {
        self.neighbors
            .iter()
            .find(|it| it.dst == hop.gateway && it.dev == hop.port)?
            .lladdr
            .as_ref()
    }
}

fn route_get(option: &str, packet: Packet, ingress: &Ingress) -> String {
    let mut command =
        format!("ip -json route get {option} {} from {}", packet.destination, packet.source);
    command.extend(ingress.iter().map(|port| format!(" iif {}", quote(port))));
    command.extend(packet.flow.map(|Flow { protocol, source_port, destination_port }| {
        format!(" ipproto {} sport {source_port} dport {destination_port}", protocol as u8)
    }));
    command + " 2>&1"
}

struct Kernel<'a> {
    via: &'a Via,
    name: &'a str,
    packet: Packet,
    nexthops: Vec<Entry>,
    answers: Answers,
}

fn first(answers: &Answers, name: &str) -> Option<Entry> {
    answers.json::<Vec<Entry>>(name).ok()?.into_iter().next()
}

impl Kernel<'_> {
    fn decision(&self, index: usize, ingress: &Ingress) -> Result<Decision> {
        let route = first(&self.answers, &format!("route {index}"));
        if route.as_ref().is_some_and(|route| route.kind.as_deref() == Some("local")) {
            return Ok(Decision::Local);
        }
        if ingress.is_some() && self.answers.json::<u8>("forwarding").is_ok_and(|it| it == 0) {
            return Ok(Decision::Drop("forwarding is off".into()));
        }
        let Some(route) = route else { return Ok(Decision::Drop(self.why_not(index)?)) };
        let is_by_rule = route.table.as_ref().is_some_and(|table| table != "main");
        // A lookup of an IPv6 route with several next hops gives them in another order.
        let covering: Vec<Entry> = self.answers.json("covering").unwrap_or_default();
        let listed = covering.iter().find(|it| it.dst == route.dst && !is_by_rule);
        let members = self.members(listed.filter(|_| !route.nexthops.is_empty()).unwrap_or(&route));
        if members.is_empty() {
            return Ok(Decision::Drop(format!(
                "the route to {} has no port with carrier",
                route.dst
            )));
        }
        let position =
            |entry: Entry| members.iter().position(|it| Some(&it.hop) == entry.hop().as_ref());
        let is_misreported = ingress.is_some()
            != hash::is_reported_as_forwarded(self.packet.destination)
            && self.answers.json::<u8>("policy").is_ok_and(|it| it == 3);
        let chosen = match self.packet.flow {
            None => None,
            Some(_) if members.len() == 1 => Some(0),
            Some(flow) if is_misreported => self.work_out_choice(&route, &members, flow, ingress),
            Some(_) => first(&self.answers, &format!("choice {index}")).and_then(position),
        };

        Ok(Decision::Forward(Forwarding { prefix: route.dst, is_by_rule, members, chosen }))
    }

    fn why_not(&self, index: usize) -> Result<String> {
        let refusal = self.answers.text(&format!("route {index}"))?.trim();
        let covering: Vec<Entry> =
            self.answers.json("covering").context("cannot read its routes")?;
        let length = |route: &&Entry| match route.dst.split_once('/') {
            Some((_, length)) => length.parse().unwrap_or(0),
            None if route.dst == "default" => 0,
            None => u8::MAX,
        };
        // Of equally long ones the kernel lists the best first, and this finds the last.
        Ok(match covering.iter().rev().max_by_key(length) {
            None => "it has no route".into(),
            // The last word in every VRF.
            Some(Entry { kind: Some(kind), dst, .. })
                if kind == "unreachable" && dst == "default" =>
            {
                "it has no route".into()
            }
            Some(Entry { kind: Some(kind), dst, .. }) => {
                format!("its best route is a {kind} route to {dst}")
            }
            Some(route) if self.members(route).is_empty() => {
                format!("the route to {} has no port with carrier", route.dst)
            }
            Some(_) => format!(
                "its kernel refuses the packet ({refusal}); check rp_filter and the port's forwarding"
            ),
        })
    }

    fn members(&self, route: &Entry) -> Vec<Member> {
        let object = |id| self.nexthops.iter().find(|it| it.id == id);
        let member = |entry: &Entry, weight: Option<u32>| {
            Some(Member { hop: entry.hop()?, weight: weight.unwrap_or(1), id: entry.id })
        };
        match route.nhid.and_then(object) {
            Some(group) if !group.group.is_empty() => {
                group.group.iter().filter_map(|it| member(object(it.id)?, it.weight)).collect()
            }
            Some(single) => member(single, None).into_iter().collect(),
            None => route
                .nexthops
                .iter()
                .chain([route])
                .filter_map(|it| member(it, it.weight))
                .collect(),
        }
    }

    fn work_out_choice(
        &self,
        route: &Entry,
        members: &[Member],
        flow: Flow,
        ingress: &Ingress,
    ) -> Option<usize> {
        #[derive(Deserialize)]
        struct Bucket {
            bucket: Entry,
        }
        let seed = self.answers.json("seed").ok().filter(|&seed: &u32| seed != 0)?;
        let samples = Vec::from_iter(
            (1..=SAMPLES).map(|it| (it.to_string(), Flow { source_port: it, ..flow })),
        );
        let ask = |flow| route_get("", Packet { flow: Some(flow), ..self.packet }, ingress);
        let mut questions =
            Vec::from_iter(samples.iter().map(|(name, flow)| (name.as_str(), ask(*flow))));
        questions.extend(
            route.nhid.map(|id| ("buckets", format!("ip -json nexthop bucket list id {id} 2>&1"))),
        );
        let answers = Answers::ask(self.via, self.name, &questions).ok()?;

        // Only a resilient group has buckets.
        let buckets: Vec<Bucket> = answers.json("buckets").unwrap_or_default();
        let weights = Vec::from_iter(members.iter().map(|member| member.weight));
        let member = |hash: u32| match buckets.len() {
            0 => hash::member(hash, &weights),
            count => members
                .iter()
                .position(|it| Some(it.id) == buckets[hash as usize % count].bucket.nhid),
        };
        let addresses = [self.packet.source, self.packet.destination];
        let agrees = |(name, flow): &(String, Flow)| {
            let ours = member(hash::of(seed, addresses, *flow, ingress.is_none()))
                .map(|it| members[it].hop.clone());
            ours.is_some() && ours == first(&answers, name).and_then(|entry| entry.hop())
        };
        member(hash::of(seed, addresses, flow, ingress.is_some()))
            .filter(|_| samples.iter().all(agrees))
    }
}
