//! `fabric-gen size`: from a number of hosts to the smallest fabric, and its intent.

mod design;
mod dragonfly;
mod hardware;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use fabricbgpd::text::table;
use serde::Serialize;

use crate::intent::Name;
use crate::wording::{count, ratio, say};
use design::{Demand, Design, Ratio};
use dragonfly::Groups;
use hardware::Hardware;

/// The search takes time in the square of these.
const MAX_PORTS: u32 = 1024;
const MAX_HOST_PORTS: u64 = 200_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// How many host ports are needed now, or with --nics how many hosts
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=2_000_000))]
    hosts: u32,
    /// The NICs of each host. Each is a rail, with leaves of its own, and the hosts are routed
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=64))]
    nics: Option<u32>,
    /// Ports per switch, all of one speed, before any is broken out
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(4..=512))]
    ports: u32,
    #[command(flatten)]
    hardware: hardware::Args,
    /// The most that a leaf's bandwidth down may be, to its bandwidth up
    #[arg(long, value_name = "RATIO", default_value = "1:1", value_parser = parse_ratio)]
    oversubscription: Ratio,
    /// Leave room to grow with no recabling: to `2x` the hosts, or by `50%`
    #[arg(long, default_value = "1x", value_parser = parse_growth)]
    growth: f64,
    /// Make it a Dragonfly+, and set that beside a Clos of three tiers
    #[arg(long)]
    dragonfly: bool,
    /// The fabric's name in the intent
    #[arg(long, default_value = "fabric")]
    name: Name,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_ratio(text: &str) -> Result<Ratio, String> {
    let (down, up) = text.split_once(':').unwrap_or((text, "1"));
    match Option::zip(down.trim().parse::<f64>().ok(), up.trim().parse::<f64>().ok()) {
        Some((down, up)) if up > 0.0 && (0.1..=100.0).contains(&(down / up)) => {
            Ok(Ratio(down / up))
        }
        _ => Err("write down:up, such as 2:1, from 1:10 to 100:1".into()),
    }
}

fn parse_growth(text: &str) -> Result<f64, String> {
    let factor = match text.strip_suffix('%') {
        Some(percent) => percent.trim().parse().map(|percent: f64| 1.0 + percent / 100.0),
        None => text.trim_end_matches(['x', 'X']).parse(),
    };
    let factor = factor.ok().filter(|factor| (1.0..=100.0).contains(factor));
    factor.ok_or_else(|| "write a factor from 1x to 100x, or a share such as 50%".into())
}

/// What `--json` prints.
#[derive(Debug, Serialize)]
struct Sizing {
    tiers: u32,
    switches: u32,
    pods: Option<u32>,
    rails: Option<u32>,
    leaves: u32,
    spines: u32,
    superspines: u32,
    leaf_down_ports: u32,
    leaf_up_ports: u32,
    /// Cables between a leaf and each of its spines.
    links_per_pair: u32,
    /// Cables between a spine and each of its super-spines.
    superspine_links_per_pair: Option<u32>,
    links: u32,
    host_ports: u32,
    /// With every leaf or pod that the ports allow. With rails these are hosts, and not their ports.
    max_hosts: u32,
    oversubscription: String,
    oversubscription_with_a_spine_lost: String,
    /// Of the ports in use, the share that joins two switches.
    fabric_ports_percent: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dragonfly: Option<Groups>,
    intent: String,
}

impl Sizing {
    fn new(args: &Args) -> Result<Sizing> {
        let eventually = (f64::from(args.hosts) * args.growth - 1e-6).ceil() as u32;
        let (hardware, rails) = (Hardware::new(&args.hardware)?, args.nics.unwrap_or(1));
        let Hardware { host_breakout, breakout, .. } = hardware;
        ensure!(
            args.ports * breakout.max(host_breakout) <= MAX_PORTS,
            "the limit is {MAX_PORTS} ports a switch, once they are broken out"
        );
        ensure!(
            u64::from(eventually) * u64::from(rails) <= MAX_HOST_PORTS,
            "the limit is {MAX_HOST_PORTS} host ports"
        );
        // A port up carries as much as so many ports down.
        let worth = f64::from(host_breakout) / f64::from(breakout);
        let most = Ratio(args.oversubscription.0 * worth);
        let demand =
            Demand { hosts: eventually, rails, cages: args.ports, host_breakout, breakout, most };
        let (design, shape) = match args.dragonfly {
            true => (Design::smallest_dragonfly(demand), "three or more groups"),
            false => (Design::smallest(demand), "three tiers"),
        };
        let design = design
            .with_context(|| {
                format!(
                    "{shape} of {}-port switches cannot hold {eventually} hosts at {}: \
                     use more ports, more oversubscription, or several planes",
                    args.ports,
                    ratio(args.oversubscription.0, 1.0)
                )
            })?
            .cut_down_to(args.hosts, rails);
        let intent = intent(args, hardware, design);
        crate::load::parse(&intent, Path::new("the intent"))
            .context("this fabric is too large to build")?;

        let [leaves, spines, superspines] = design.tiers();
        let three_tiers = superspines > 0;
        let dragonfly = args.dragonfly.then(|| Groups::of(design, demand, args.hosts));
        let most_leaves = match &dragonfly {
            Some(groups) => groups.most_leaves,
            None if three_tiers => demand.ports() / design.spine_links * design.leaves,
            None => demand.ports() / design.leaf_links,
        };
        let (host_ports, fabric_ports) = (leaves * design.down, 2 * design.links());
        let leaf_ratio = |up: u32| ratio(design.down.into(), f64::from(up) * worth);
        Ok(Sizing {
            tiers: if three_tiers { 3 } else { 2 },
            switches: design.switches(),
            pods: if rails > 1 {
                Some(leaves / rails)
            } else {
                design.has_spines_per_pod().then_some(design.pods)
            },
            rails: args.nics.filter(|&nics| nics > 1),
            leaves,
            spines,
            superspines,
            leaf_down_ports: design.down,
            leaf_up_ports: design.up(),
            links_per_pair: design.leaf_links,
            superspine_links_per_pair: three_tiers.then_some(design.spine_links),
            links: design.links(),
            host_ports,
            max_hosts: most_leaves / rails * design.down,
            oversubscription: leaf_ratio(design.up()),
            oversubscription_with_a_spine_lost: leaf_ratio(design.up() - design.leaf_links),
            fabric_ports_percent: (1000.0 * f64::from(fabric_ports)
                / f64::from(fabric_ports + host_ports))
            .round()
                / 10.0,
            dragonfly,
            intent,
        })
    }

    fn table(&self) -> String {
        let (pod, pods) =
            if self.dragonfly.is_some() { ("group", "groups") } else { ("pod", "pods") };
        let per_pod = |all: u32| {
            self.pods.map(|pods| format!(", {} a {pod}", all / pods)).unwrap_or_default()
        };
        let cables = |per_pair: u32| format!("{} a pair", count(per_pair as usize, "cable"));
        let rows = [
            ("switches", Some(format!("{} in {} tiers", self.switches, self.tiers))),
            (pods, self.pods.map(|pods| pods.to_string())),
            ("rails", self.rails.map(|rails| rails.to_string())),
            ("leaves", Some(format!("{}{}", self.leaves, per_pod(self.leaves)))),
            (
                "spines",
                Some(format!(
                    "{}{}",
                    self.spines,
                    if self.tiers > 2 || self.dragonfly.is_some() {
                        per_pod(self.spines)
                    } else {
                        String::new()
                    }
                )),
            ),
            ("super-spines", (self.tiers > 2).then(|| self.superspines.to_string())),
            (
                "ports of a leaf",
                Some(format!("{} down + {} up", self.leaf_down_ports, self.leaf_up_ports)),
            ),
            ("leaf to spine", Some(cables(self.links_per_pair))),
            ("spine to super-spine", self.superspine_links_per_pair.map(cables)),
            (
                "links",
                Some(format!(
                    "{}, taking {}% of the ports in use",
                    self.links, self.fabric_ports_percent
                )),
            ),
            (
                "host ports",
                Some(format!(
                    "{}, and can grow to {}",
                    self.host_ports,
                    self.max_hosts * self.rails.unwrap_or(1)
                )),
            ),
            ("oversubscription", Some(self.oversubscription.clone())),
            ("with a spine lost", Some(self.oversubscription_with_a_spine_lost.clone())),
        ];
        let of_groups = self.dragonfly.iter().flat_map(|it| it.rows(self.switches, self.links));
        table(
            rows.into_iter()
                .chain(of_groups)
                .filter_map(|(name, value)| Some([name.to_owned(), value?])),
        )
    }
}

fn intent(args: &Args, hardware: Hardware, design: Design) -> String {
    let (Hardware { host_breakout, breakout, .. }, cages) = (hardware, args.ports);
    let (three_tiers, rails) = (design.per_group > 0, args.nics.filter(|&nics| nics > 1));
    let split = |down: u32, down_breakout: u32, links: u32| {
        let last = down.div_ceil(down_breakout);
        let (down, up) =
            (hardware.ports(1, last, down_breakout), hardware.ports(last + 1, cages, breakout));
        format!("down: {down}, up: {up}, links: {links}")
    };
    let mut lines = vec![format!("name: \"{}\"", args.name.0)];
    lines.extend(hardware.speeds.map(|[_, link]| format!("speed: {link}")));
    lines.extend((breakout > 1).then(|| format!("breakout: {breakout}")));
    let racks = design.tiers()[0] / rails.unwrap_or(1);
    if design.is_dragonfly {
        lines.push(format!("dragonfly: {{groups: {}}}", design.pods));
    } else if rails.is_some() {
        lines.push(format!("pods: {racks}"));
    } else if three_tiers {
        lines.push(format!("pods: {}", design.pods));
    }
    lines.extend(
        rails.into_iter().flat_map(|rails| [format!("rails: {rails}"), "detours: false".into()]),
    );
    let mut addresses = design.down + 3;
    if args.nics.is_some() {
        let speed = hardware
            .speeds
            .filter(|[nic, link]| nic != link)
            .map(|[nic, _]| format!(", speed: {nic}"));
        let count = args.hosts.div_ceil(racks);
        lines.push(format!("hosts: {{count: {count}, routed: true{}}}", speed.unwrap_or_default()));
        addresses = 2 * design.down + 2;
    }
    let count = if rails.is_some() { String::new() } else { format!("count: {}, ", design.leaves) };
    let own_breakout =
        (host_breakout != breakout).then(|| format!(", breakout: {{down: {host_breakout}}}"));
    let ports = split(design.down, host_breakout, design.leaf_links);
    lines.push(format!("leaves: {{{count}{ports}{}}}", own_breakout.unwrap_or_default()));
    let all_ports = hardware.ports(1, cages, breakout);
    if design.has_spines_per_pod() {
        let ports = split(design.leaves * design.leaf_links, breakout, design.spine_links);
        lines.push(format!("spines: {{count: {}, {ports}}}", design.spines));
        lines.extend(three_tiers.then(|| {
            format!("superspines: {{per_group: {}, down: {all_ports}}}", design.per_group)
        }));
    } else {
        lines.push(format!("spines: {{count: {}, down: {all_ports}}}", design.spines));
        lines.extend(rails.map(|rails| format!("capacity: {{leaves: {rails}}}")));
    }
    if addresses > 256 {
        lines.push(format!(
            "pools: {{rack_length: {}}}",
            (32 - addresses.next_power_of_two().ilog2()).min(22)
        ));
    }
    lines.join("\n") + "\n"
}

pub fn run(args: Args) -> Result<ExitCode> {
    let sizing = Sizing::new(&args)?;
    if args.json {
        say(serde_json::to_string_pretty(&sizing)?);
    } else {
        // With the table as a comment, the whole output can be saved as the intent.
        sizing.table().lines().for_each(|line| say(format_args!("# {line}")));
        say(format_args!("\n{}", sizing.intent.trim_end()));
    }
    Ok(ExitCode::SUCCESS)
}
