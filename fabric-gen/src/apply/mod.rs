//! `fabric-gen apply`: rolls a changed intent onto the running fabric, all of it or none.
//!
//! This file asks the machines, has the plan made, and refuses what cannot be done. No node is
//! confirmed before the last stage has been verified. If this program dies or loses the network on
//! the way, every node that it has changed goes back to its old config by itself.

mod execution;
mod follow;
mod keys;
mod remote;
mod safety;
mod turn;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use execution::{Execution, Patience};
use humantime::format_duration;
use safety::Actual;

use crate::lab::{self, Request};
use crate::live::{Access, Finding, Kind, Live, Survey};
use crate::model::{Daemon, End, Far, Machine, NodeId, Platform};
use crate::rollout::{MachinePlan, Plan, Situation, Standing};
use crate::setup::{Adjustment, Step};
use crate::wording::{count, listed, say, section, some_of};

#[derive(clap::Args)]
pub struct Args {
    /// The changed intent
    intent: PathBuf,
    #[command(flatten)]
    access: Access,
    /// Refuse to leave a leaf or a pod with less than this share of its uplinks, such as 75%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    min_capacity: Option<f64>,
    /// How long the fabric has to pass its check after each stage
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// A changed node that hears nothing for this long rolls back by itself [default: 3 x --wait]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    confirm_within: Option<Duration>,
    /// Leave out the switches that do not answer, and change the others
    #[arg(long)]
    skip_unreachable: bool,
    /// Run the checks and show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if the simulator shows racks cut off, a node is renumbered, or a drained link
    /// keeps its traffic
    #[arg(long)]
    force: bool,
    /// Keep the planned paths in step with the fabric's links and with the files of flows, and change
    /// nothing else, until interrupted
    #[arg(long, conflicts_with_all = ["dry_run", "force", "min_capacity"])]
    follow: bool,
    /// With --follow, the time between two looks
    #[arg(long, value_name = "TIME", default_value = "1s", requires = "follow", value_parser = humantime::parse_duration)]
    interval: Duration,
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number.filter(|it| (0.0..=100.0).contains(it)).ok_or_else(|| "write 0% to 100%".into())
}

const SHORTEST_CONFIRMATION: Duration = Duration::from_secs(10);

pub fn run(args: Args) -> Result<ExitCode> {
    let mut fabric = crate::load::load_and_warn(&args.intent)?;
    let sonic = fabric.nodes.iter().find(|node| node.platform == Platform::Sonic);
    if let Some(node) = sonic.filter(|_| !args.access.is_lab()) {
        bail!(
            "{} runs SONiC, whose ports and config only SONiC may change: load what `build` writes",
            node.name
        );
    }
    if args.follow {
        return follow::run(&args, &fabric);
    }
    if fabric.has_planned_paths() {
        fabric.planned_paths = follow::look(&args, &fabric)?.0.paths;
        say(&fabric.planned_paths);
    }
    let live = Live::new(&fabric, &args.intent, &args.access)?;
    let lab_dir = args.access.is_lab().then(|| lab::dir_of(&fabric)).transpose()?;
    let apply = Apply { args: &args, live: &live, lab_dir };
    let before = live.survey(&fabric);
    let plan = apply.plan(&before).context("no running config was changed")?;

    let (losses, left) = (plan.notes.losses(), plan.notes.left());
    let warnings =
        section("MAY LOSE PACKETS", &losses, SHOWN) + &section("Left to you", &left, SHOWN);
    if !warnings.is_empty() {
        say(warnings.strip_suffix('\n').unwrap_or(&warnings));
    }
    if args.dry_run && !plan.stages.is_empty() {
        (0..plan.stages.len()).for_each(|index| execution::announce(&live, &plan, index));
        let verdict = if losses.is_empty() { ", and no packet should be lost" } else { "" };
        say(format_args!("The checks pass{verdict}. Nothing was changed."));
        return Ok(ExitCode::SUCCESS);
    }
    if !args.dry_run {
        apply.carry_out(&plan, before)?;
    }
    let rest = if left.is_empty() { "" } else { ", but for what is left to you above" };
    match plan.machines.len() {
        0 => say(format_args!("Every node of {} already runs this intent{rest}.", fabric.name)),
        changed => say(format_args!(
            "Applied to {}, verified and confirmed{rest}.",
            count(changed, "node")
        )),
    }
    Ok(ExitCode::SUCCESS)
}

/// Of the losses, and of the tasks that are left.
const SHOWN: usize = 40;

struct Apply<'a> {
    args: &'a Args,
    live: &'a Live<'a>,
    /// In the lab, `apply` also does what people would at a real site, such as cabling.
    lab_dir: Option<PathBuf>,
}

impl Apply<'_> {
    /// Whether the lab has yet to start it.
    fn is_new(&self, machine: Machine) -> bool {
        self.lab_dir
            .as_ref()
            .is_some_and(|dir| !lab::has_machine(dir, self.live.fabric.name_of(machine)))
    }

    fn plan(&self, before: &Survey) -> Result<Plan> {
        let (args, fabric) = (self.args, self.live.fabric);
        self.check_nodes(before)?;
        let actual = Actual::new(fabric, before, |id| self.is_new(Machine::Node(id)));
        let (standings, absent_ports) = self.standings(before, &actual);
        let mut plan = Plan::new(Situation {
            fabric: &actual.fabric,
            standings,
            broken: &actual.broken,
            least_capacity: args.min_capacity,
            is_lab: self.lab_dir.is_some(),
        })?;
        if let Some(dir) = &self.lab_dir {
            for name in lab::changed_stand_ins(fabric, dir)? {
                plan.notes.about(&name).may_lose("its stand-in in the lab gets a new config");
            }
        }
        if let Some(least) = args.min_capacity {
            actual.check_capacity(before, least)?;
        }
        if plan.stages.is_empty() || plan.is_only_pins {
            return Ok(plan);
        }
        refuse("these ports do not exist", absent_ports)?;
        refuse(
            "new addresses would end the `drain` or `shutdown` of these links: end it, or list them in `drained_links`",
            &actual.forgotten_orders,
        )?;
        let is_in_use = |finding: &&Finding| {
            let end = finding
                .port
                .as_ref()
                .and_then(|port| fabric.find_end(&format!("{}:{port}", finding.node)));
            finding.kind == Kind::WrongCable && end.is_some_and(|end| actual.must_come_up(end))
        };
        refuse(
            "move these cables first, or say where they are under `ports`",
            before.findings.iter().filter(is_in_use),
        )?;
        if !args.force {
            actual
                .check_racks_stay_connected()
                .map_err(|error| anyhow!("{error:#} (--force goes ahead)"))?;
        }
        let answering: Vec<NodeId> =
            (0..fabric.nodes.len()).filter(|&id| before.speaker(id).is_some()).collect();
        keys::check(self.live, &plan, &answering)?;
        Ok(plan)
    }

    fn check_nodes(&self, before: &Survey) -> Result<()> {
        let (args, fabric) = (self.args, self.live.fabric);
        let nodes = || fabric.nodes.iter().zip(0..);
        let of_kind = |kind: Kind, names: HashSet<&String>| {
            Vec::from_iter(
                before.findings.iter().filter(|it| it.kind == kind && names.contains(&it.node)),
            )
        };
        // Some host is always down, and the others do not depend on it.
        let needed = nodes().filter(|&(node, id)| {
            node.is_switch() && !args.skip_unreachable && !self.is_new(Machine::Node(id))
        });
        refuse(
            "every switch must answer, be marked `state: absent`, or be left out with --skip-unreachable",
            of_kind(Kind::Unreachable, needed.map(|(node, _)| &node.name).collect()),
        )?;
        ensure!(nodes().any(|(_, id)| before.speaker(id).is_some()), "no node answers");
        let foreign = fabric.nodes.iter().filter(|node| node.daemon != Daemon::Fabricbgpd);
        refuse(
            "only fabricbgpd nodes are changed, so load the built configs on the others first",
            of_kind(Kind::ConfigDrift, foreign.map(|node| &node.name).collect()),
        )?;
        for (node, id) in nodes() {
            let Some(running) = before.speaker(id).and_then(|it| it.running.as_ref()) else {
                continue;
            };
            let status = &running.status;
            ensure!(
                status.rollback_in_seconds.is_none(),
                "{} has an unconfirmed config: wait, or run `fabricctl confirm` or `rollback` there",
                node.name
            );
            ensure!(
                status.name == node.name,
                "--via leads to {:?} in place of {}",
                status.name,
                node.name
            );
            ensure!(
                args.force || (status.asn, status.router_id) == (node.asn, node.router_id),
                "{} would get another ASN or router id, which ends all its sessions (--force goes ahead)",
                node.name
            );
        }
        Ok(())
    }

    /// Also gives the ports that would need a session, and are not there.
    fn standings(
        &self,
        before: &Survey,
        actual: &Actual,
    ) -> (BTreeMap<Machine, Standing>, Vec<String>) {
        let (fabric, mut absent_ports) = (self.live.fabric, Vec::new());
        let mut standings = BTreeMap::new();
        for &machine in self.live.wanted.keys() {
            let mut standing = match before.observation(machine) {
                Some(observation) => Standing::observed(observation),
                None if self.is_new(machine) => Standing::New,
                None => Standing::LeftOut,
            };
            if let Standing::Present(present) = &mut standing {
                for (port, end) in self.cabled_ports(machine) {
                    if present.setup.ports.contains_key(port) {
                        continue;
                    } else if self.lab_dir.is_some() {
                        present.adjustments.insert(
                            0,
                            Adjustment { port: Some(port.to_owned()), step: Step::SetUp },
                        );
                    } else if actual.must_come_up(end) {
                        absent_ports.push(fabric.label(end));
                    }
                }
            }
            standings.insert(machine, standing);
        }
        (standings, absent_ports)
    }

    /// A machine's ports whose other end takes part too, each with the link's end on a node.
    fn cabled_ports(&self, machine: Machine) -> Vec<(&str, End)> {
        let fabric = self.live.fabric;
        match machine {
            Machine::Server(index) => {
                fabric.servers[index].nics.iter().map(|nic| (&*nic.name, nic.leaf)).collect()
            }
            Machine::Node(node) => {
                let takes_part =
                    |server| self.live.wanted.contains_key(&server) || fabric.dials_in(server);
                let ports = fabric.nodes[node].ports.iter().zip(0..);
                let cabled = ports.filter(|(port, _)| !matches!(port.far, Far::Server(index) if !takes_part(Machine::Server(index))));
                cabled.map(|(it, port)| (&*it.name, End { node, port })).collect()
            }
        }
    }

    fn tell_lab(&self, request: fn(PathBuf) -> Request) -> Result<()> {
        let intent = std::path::absolute(&self.args.intent)?;
        self.lab_dir.iter().try_for_each(|dir| lab::send(dir, &request(intent.clone())))
    }

    fn carry_out(&self, plan: &Plan, mut before: Survey) -> Result<()> {
        let (args, live) = (self.args, self.live);
        if self.lab_dir.is_some() && !plan.is_only_pins {
            let asked = HashSet::<Machine>::from_iter(
                live.wanted
                    .keys()
                    .copied()
                    .filter(|&it| self.is_new(it) || before.observation(it).is_some()),
            );
            self.tell_lab(Request::PrepareSite)?;
            before = live.survey_some(live.fabric, |machine| asked.contains(&machine));
        }
        let actual = Actual::new(live.fabric, &before, |_| false);
        let checks = if plan.is_only_pins { Duration::ZERO } else { args.wait.saturating_mul(3) };
        let confirm_within = args.confirm_within.unwrap_or(checks.max(SHORTEST_CONFIRMATION));
        let patience = Patience { wait: args.wait, confirm_within, force: args.force };
        let no_change = MachinePlan::default();
        let mut execution = Execution::new(live, (plan, &no_change), &before, &actual, patience);
        if let Err(error) = execution.run() {
            say("Rolling back.");
            bail!("{}\n{}", format!("{error:#}").trim_end(), execution.roll_back());
        }
        execution.confirm().with_context(|| {
            let within = format_duration(confirm_within);
            format!("the change is good, but some nodes missed its confirmation and go back within {within}: apply again")
        })?;
        execution.finish().context(
            "the configs are confirmed, but some ports or boot files are not done: apply again",
        )?;
        if plan.is_only_pins {
            return Ok(());
        }
        self.tell_lab(Request::Prune)?;
        self.check_set_up(plan)
    }

    /// A set-up script goes on past what it cannot do, such as a sysctl that is read-only.
    fn check_set_up(&self, plan: &Plan) -> Result<()> {
        let has_adjustments = |machine: Machine| {
            plan.machines.get(&machine).is_some_and(|it| it.adjustments().next().is_some())
        };
        let after = self.live.survey_some(self.live.fabric, has_adjustments);
        let undone = plan.machines.iter().filter_map(|(&machine, planned)| {
            let is_shut = |it: &&Adjustment| {
                it.port.as_ref().is_some_and(|port| planned.shut_ports.contains(port))
            };
            let left = Vec::from_iter(
                after.observation(machine)?.adjustments.iter().filter(|it| !is_shut(it)),
            );
            (!left.is_empty())
                .then(|| format!("{}: {}", self.live.fabric.name_of(machine), some_of(&left, 4)))
        });
        refuse("the configs are confirmed, but this could not be done", undone)
    }
}

fn refuse(why: &str, causes: impl IntoIterator<Item = impl ToString>) -> Result<()> {
    let causes: Vec<String> = causes.into_iter().map(|cause| cause.to_string()).collect();
    ensure!(causes.is_empty(), "{why}:\n{}", listed(&causes, 10).trim_end());
    Ok(())
}
