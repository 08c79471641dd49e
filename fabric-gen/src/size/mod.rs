//! `fabric-gen size`: from a number of hosts to the smallest fabric, and its intent.

mod design;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use fabricbgpd::text::table;
use serde::Serialize;

use crate::intent::Name;
use crate::wording::{count, ratio, say};
use design::{Design, Ratio};

#[derive(clap::Args)]
pub struct Args {
    /// How many host ports are needed now
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=2_000_000))]
    hosts: u32,
    /// Ports per switch, all of one speed
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(4..=512))]
    ports: u32,
    /// The most that a leaf's bandwidth down may be, to its bandwidth up
    #[arg(long, value_name = "RATIO", default_value = "1:1", value_parser = parse_ratio)]
    oversubscription: Ratio,
    /// Leave room to grow with no recabling: to `2x` the hosts, or by `50%`
    #[arg(long, default_value = "1x", value_parser = parse_growth)]
    growth: f64,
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
    /// With every leaf or pod that the ports allow.
    max_hosts: u32,
    oversubscription: String,
    oversubscription_with_a_spine_lost: String,
    /// Of the ports in use, the share that joins two switches.
    fabric_ports_percent: f64,
    intent: String,
}

impl Sizing {
    fn new(args: &Args) -> Result<Sizing> {
        let eventually = (f64::from(args.hosts) * args.growth - 1e-6).ceil() as u32;
        let design = Design::smallest(eventually, args.ports, args.oversubscription)
            .with_context(|| {
                format!(
                    "three tiers of {}-port switches cannot hold {eventually} hosts at {}: \
                     use more ports, more oversubscription, or several planes",
                    args.ports,
                    ratio(args.oversubscription.0, 1.0)
                )
            })?
            .cut_down_to(args.hosts);
        let intent = intent(&args.name, design, args.ports);
        crate::load::parse(&intent, Path::new("the intent"))
            .context("this fabric is too large to build")?;

        let [leaves, spines, superspines] = design.tiers();
        let three_tiers = superspines > 0;
        let most_leaves = match three_tiers {
            true => args.ports / design.spine_links * design.leaves,
            false => args.ports / design.leaf_links,
        };
        let (host_ports, fabric_ports) = (leaves * design.down, 2 * design.links());
        let leaf_ratio = |up: u32| ratio(design.down.into(), up.into());
        Ok(Sizing {
            tiers: if three_tiers { 3 } else { 2 },
            switches: design.switches(),
            pods: three_tiers.then_some(design.pods),
            leaves,
            spines,
            superspines,
            leaf_down_ports: design.down,
            leaf_up_ports: design.up(),
            links_per_pair: design.leaf_links,
            superspine_links_per_pair: three_tiers.then_some(design.spine_links),
            links: design.links(),
            host_ports,
            max_hosts: most_leaves * design.down,
            oversubscription: leaf_ratio(design.up()),
            oversubscription_with_a_spine_lost: leaf_ratio(design.up() - design.leaf_links),
            fabric_ports_percent: (1000.0 * f64::from(fabric_ports)
                / f64::from(fabric_ports + host_ports))
            .round()
                / 10.0,
            intent,
        })
    }

    fn table(&self) -> String {
        let per_pod =
            |all: u32| self.pods.map(|pods| format!(", {} a pod", all / pods)).unwrap_or_default();
        let cables = |per_pair: u32| format!("{} a pair", count(per_pair as usize, "cable"));
        let rows = [
            ("switches", Some(format!("{} in {} tiers", self.switches, self.tiers))),
            ("pods", self.pods.map(|pods| pods.to_string())),
            ("leaves", Some(format!("{}{}", self.leaves, per_pod(self.leaves)))),
            ("spines", Some(format!("{}{}", self.spines, per_pod(self.spines)))),
            ("super-spines", self.pods.map(|_| self.superspines.to_string())),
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
                Some(format!("{}, and can grow to {}", self.host_ports, self.max_hosts)),
            ),
            ("oversubscription", Some(self.oversubscription.clone())),
            ("with a spine lost", Some(self.oversubscription_with_a_spine_lost.clone())),
        ];
        table(rows.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])))
    }
}

fn intent(name: &Name, design: Design, ports: u32) -> String {
    let range = |first: u32, last: u32| match first == last {
        true => format!("swp{first}"),
        false => format!("swp{first}-{last}"),
    };
    let split = |count: u32, down: u32, links: u32| {
        let (down, up) = (range(1, down), range(down + 1, ports));
        format!("{{count: {count}, down: {down}, up: {up}, links: {links}}}")
    };
    let mut lines = vec![format!("name: \"{}\"", name.0)];
    if design.per_group > 0 {
        lines.push(format!("pods: {}", design.pods));
    }
    lines.push(format!("leaves: {}", split(design.leaves, design.down, design.leaf_links)));
    if design.per_group > 0 {
        let down = design.leaves * design.leaf_links;
        lines.push(format!("spines: {}", split(design.spines, down, design.spine_links)));
        lines.push(format!("superspines: {{per_group: {}, down: swp1-{ports}}}", design.per_group));
    } else {
        lines.push(format!("spines: {{count: {}, down: swp1-{ports}}}", design.spines));
    }
    if design.down > 253 {
        lines.push("pools: {rack_length: 22}".into());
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
