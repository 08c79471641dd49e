//! `fabric-gen trace`: follows the live tables from one host or address to another.
//!
//! It asks the kernels and no daemon, so it sees what packets meet, pins and hosts' rules included,
//! whichever daemon a node runs. It sends no packet.

mod ends;
mod explain;
mod hash;
mod lookup;
mod walk;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use fabric_core::types::printable;
use fabricbgpd::text::table;
use serde::Serialize;

use self::ends::{Endpoint, Place};
use self::walk::{Fate, Step};
use crate::live::{Access, Live};
use crate::model::{Fabric, Machine, NodeId};
use crate::wording::{count, say};

#[derive(clap::Args)]
pub struct Args {
    /// The intent file
    intent: PathBuf,
    /// A node, a host, HOST:NIC, or an address of one of them
    from: String,
    /// The same, or any other address
    to: String,
    #[command(flatten)]
    access: Access,
    /// Follow the one flow with this source port
    #[arg(long, value_name = "PORT", visible_alias = "sport")]
    source_port: Option<u16>,
    /// Its destination port. The default is RoCE's
    #[arg(
        long,
        value_name = "PORT",
        visible_alias = "dport",
        default_value_t = 4791,
        requires = "source_port"
    )]
    destination_port: u16,
    /// Its protocol
    #[arg(
        long,
        value_name = "PROTOCOL",
        default_value = "udp",
        ignore_case = true,
        requires = "source_port"
    )]
    protocol: Protocol,
    /// Take the IPv6 addresses of what is given by name
    #[arg(long, short = '6')]
    ipv6: bool,
    /// The tenant whose `ports` have these addresses. A host's own tenant needs no naming
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Tcp = 6,
    Udp = 17,
}

#[derive(Clone, Copy, Serialize)]
struct Flow {
    protocol: Protocol,
    source_port: u16,
    destination_port: u16,
}

#[derive(Clone, Copy, Serialize)]
struct Packet {
    source: IpAddr,
    destination: IpAddr,
    flow: Option<Flow>,
}

#[derive(Serialize)]
struct Trace {
    #[serde(flatten)]
    packet: Packet,
    paths: u64,
    /// Of the flows between the two addresses, from 0 to 1: those that arrive or are handed over,
    /// and those of which that cannot be told.
    delivered: f64,
    unknown: f64,
    steps: Vec<Step>,
    notes: Vec<String>,
    /// For a tenant: the ways of its packets from one switch to another, once they are wrapped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tunnels: Vec<Trace>,
    #[serde(skip)]
    ends: [String; 2],
}

/// Where paths end: how, with what share of the flows, and how many paths.
fn fates(steps: &[Step]) -> impl Iterator<Item = (&Fate, f64, u64)> {
    steps.iter().flat_map(|step| {
        let of_exits =
            step.out.iter().filter_map(|exit| Some((exit.fate.as_ref()?, exit.share, step.paths)));
        step.fate.iter().map(|fate| (fate, step.share, step.paths)).chain(of_exits)
    })
}

fn is_delivered(fate: &Fate) -> bool {
    matches!(fate, Fate::Arrives | Fate::HandedOver)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let fabric = crate::load::load_and_warn(&args.intent)?;
    let [from, to] = ends::resolve(
        &fabric,
        [&args.from, &args.to].map(|it| it.trim()),
        args.ipv6,
        args.tenant.as_deref(),
    )?;
    let live = Live::new(&fabric, &args.intent, &args.access)?;
    let Args { protocol, destination_port, .. } = args;
    let flow = args.source_port.map(|source_port| Flow { protocol, source_port, destination_port });
    let trace = Trace::new(&live, [from, to], flow);
    match args.json {
        true => say(serde_json::to_string_pretty(&trace)?),
        false => say(trace.text().trim_end()),
    }
    Ok(if trace.is_whole() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Both ends of each tunnel that the packets enter.
fn tunnel_ends(fabric: &Fabric, steps: &[Step]) -> Vec<[Endpoint; 2]> {
    let pairs = steps.iter().flat_map(|step| {
        let near = if let Machine::Node(id) = step.machine { Some(id) } else { None };
        step.out.iter().filter_map(move |exit| Some([near?, exit.tunnel?]))
    });
    let end = |id: NodeId| Endpoint {
        address: fabric.nodes[id].router_id.0.into(),
        place: Place::Node(id),
    };
    BTreeSet::from_iter(pairs).into_iter().map(|pair| pair.map(end)).collect()
}

fn percent(share: f64) -> String {
    format!("{}%", (share * 1000.0).round() / 10.0)
}

fn words(fate: &Fate) -> String {
    match fate {
        Fate::Arrives => "arrives".into(),
        Fate::HandedOver => "handed over".into(),
        Fate::Ends(why) => format!("ENDS: {why}"),
        Fate::Unknown(why) => format!("UNKNOWN: {why}"),
    }
}

impl Trace {
    fn new(live: &Live, [from, to]: [Endpoint; 2], flow: Option<Flow>) -> Trace {
        let (fabric, packet) =
            (live.fabric, Packet { source: from.address, destination: to.address, flow });
        let steps = walk::walk(live, [from, to], packet);
        let share = |is_meant: fn(&Fate) -> bool| {
            let sum = fates(&steps).filter(|it| is_meant(it.0)).fold(0.0, |sum, it| sum + it.1);
            (sum * 1e6_f64).round() / 1e6
        };
        let owner = |end: Endpoint| {
            end.tenant(fabric)
                .map_or("no tenant".into(), |it| format!("the tenant {}", fabric.tenants[it].name))
        };
        let notes = match (from.tenant(fabric), to.tenant(fabric)) {
            (None, None) => explain::notes(live, &steps, to, flow.is_some()),
            (near, far) if near == far || to.place == Place::Elsewhere => Vec::new(),
            _ => vec![format!(
                "{} belongs to {}, and {} to {}",
                from.address,
                owner(from),
                to.address,
                owner(to)
            )],
        };
        // The outer source port is a hash that the kernel does not reveal, so a tunnel has no one flow.
        let tunnels =
            tunnel_ends(fabric, &steps).into_iter().map(|ends| Trace::new(live, ends, None));
        Trace {
            packet,
            paths: fates(&steps).fold(0, |sum: u64, it| sum.saturating_add(it.2)),
            delivered: share(is_delivered),
            unknown: share(|fate| matches!(fate, Fate::Unknown(_))),
            notes,
            tunnels: tunnels.collect(),
            ends: [from, to].map(|it| it.describe(fabric)),
            steps,
        }
    }

    fn is_whole(&self) -> bool {
        fates(&self.steps).all(|it| is_delivered(it.0)) && self.tunnels.iter().all(Trace::is_whole)
    }

    fn text(&self) -> String {
        let [from, to] = &self.ends;
        let verdict = match (self.paths, self.delivered, self.unknown) {
            (_, 1.0, _) if !self.is_whole() => "but a tunnel on the way loses packets".into(),
            (1, 1.0, _) => "which gets there".into(),
            (_, 1.0, _) => "which all get there".into(),
            (_, 0.0, 0.0) => "and nothing gets there".into(),
            (_, share, 0.0) => format!("and only {} of the flows get there", percent(share)),
            (.., unknown) => {
                format!("and the fate of {} of the flows is unknown", percent(unknown))
            }
        };
        let mut rows =
            vec![["HOP", "NODE", "ROUTE", "OUT", "WEIGHT", "SHARE", "TO"].map(String::from)];
        for step in &self.steps {
            let mut head =
                [step.hop.to_string(), step.node.clone(), step.route.clone().unwrap_or_default()];
            let exits = step.out.iter().map(|exit| {
                let to = exit
                    .fate
                    .as_ref()
                    .map_or(exit.to.clone(), |it| format!("{}, {}", exit.to, words(it)));
                [exit.port.clone(), exit.weight.to_string(), percent(exit.share), to]
            });
            let end = step
                .fate
                .iter()
                .map(|fate| [String::new(), String::new(), percent(step.share), words(fate)]);
            for [port, weight, share, to] in exits.chain(end) {
                let [hop, node, route] = std::mem::take(&mut head);
                rows.push([hop, node, route, port, weight, share, to]);
            }
        }
        let notes: String = self.notes.iter().map(|note| printable(note) + "\n").collect();
        let tunnels: String =
            self.tunnels.iter().map(|it| format!("The tunnel from {}", it.text())).collect();
        format!(
            "{from} to {to}: {}, {verdict}.\n\n{}\n{notes}{tunnels}",
            count(self.paths as usize, "path"),
            table(rows)
        )
    }
}
