//! Reads the set-up that a live machine has, and says where that is not the wanted one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use super::answers::Answers;
use super::port_state::PortState;
use super::{Finding, Kind};
use crate::lab::Route;
use crate::model::{Fabric, Machine, Node};
use crate::output::{NETWORKD_FOLDER, SETUP_SCRIPT, SYSCTL_FILE, networkd_prefix};
use crate::setup::{Adjustment, BRIDGE, File, LOOPBACK, PortSetup, Setup, Step};
use crate::wording::quote;
use crate::wording::some_of;

const NETWORKD: &str = "/etc/systemd/network/";
/// Those that `fabricctl status` judges, beside the wanted ones.
const SYSCTLS: &str = "net/ipv4/ip_forward net/ipv6/conf/all/forwarding \
    net/ipv?/fib_multipath_hash_* net/ipv4/conf/*/rp_filter net/ipv4/conf/*/forwarding";
/// A node's `sysctl.conf` has had this comment in every release.
const SYSCTL_MARK: &str = "Tiers that share a seed polarise";

pub fn questions(fabric: &Fabric, machine: Machine, wanted: &Setup) -> Vec<(&'static str, String)> {
    let paths: Vec<String> = wanted.sysctls.keys().map(|path| quote(path)).collect();
    let (name, fabric_name) = (fabric.name_of(machine), &fabric.name);
    let (sysctl_mark, script_mark) = match machine {
        Machine::Node(_) => (SYSCTL_MARK.to_owned(), format!("of {name}. Made by fabric-gen")),
        Machine::Server(_) => (
            format!("of the fabric {fabric_name}. Made by fabric-gen"),
            format!("of {name} in the fabric {fabric_name}. Made by fabric-gen"),
        ),
    };
    // The lab keeps its scripts in /run.
    let folders = ["/etc/fabric", &format!("/etc/fabric/{fabric_name}"), "/etc/fabricbgpd", "/run"];
    let scripts = folders.map(|folder| format!("{folder}/{SETUP_SCRIPT}")).join(" ");
    // A node has a file for each port. They become the shell's arguments, so that one process reads all.
    let files = format!(
        "IFS='\n'; set -- $(for file in {NETWORKD}{}*; do [ ! -e \"$file\" ] || echo \"$file\"; done; \
         grep -lsF '{sysctl_mark}' /etc/sysctl.d/*.conf; grep -lsF '{script_mark}' {scripts}); \
         unset IFS; [ $# = 0 ] || sha256sum \"$@\"",
        networkd_prefix(fabric, machine)
    );
    let mut questions = vec![
        ("sysctls", format!("(cd /proc/sys && grep -sH . {SYSCTLS} {})", paths.join(" "))),
        ("files", files),
        ("mtu lines", "[ $# = 0 ] || grep -h -e ^MTUBytes= -e ' mtu [0-9]' \"$@\"".into()),
        ("networkd", "[ ! -e /run/systemd/netif/state ] || echo yes".into()),
    ];
    if matches!(machine, Machine::Server(_)) {
        questions.extend([
            ("ipv4 rules", "ip -json -4 rule".into()),
            ("ipv6 rules", "ip -json -6 rule".into()),
        ]);
    }
    questions
}

pub fn runs_networkd(answers: &Answers) -> bool {
    answers.lines("networkd").next().is_some()
}

#[derive(Deserialize)]
struct Rule {
    src: Option<String>,
    oif: Option<String>,
}

pub fn read(
    answers: &Answers,
    ports: &BTreeMap<String, PortState>,
    routes: &[(IpNet, Route)],
    wanted: &Setup,
) -> Setup {
    let rules: Vec<Rule> = ["ipv4 rules", "ipv6 rules"]
        .into_iter()
        .flat_map(|it| answers.json::<Vec<Rule>>(it))
        .flatten()
        .collect();
    let has_rule = |address: IpAddr| {
        rules.iter().any(|rule| rule.src.as_deref().and_then(|it| it.parse().ok()) == Some(address))
    };
    let port = |(name, state): (&String, &PortState)| {
        let wanted = wanted.ports.get(name);
        let is_ours = |route: &Route| match wanted.and_then(|it| it.metric) {
            // The route of a NIC with no carrier has no hop to tell its port by.
            Some(metric) => {
                route.metric == metric
                    && route.protocol == "static"
                    && route.hops.iter().all(|hop| hop.port == *name)
            }
            None => {
                name == LOOPBACK
                    && route.kind == "blackhole"
                    && route.metric == Node::DISCARD_METRIC
                    && matches!(&*route.protocol, "static" | "boot" | "")
            }
        };
        let setup = PortSetup {
            is_up: state.is_up(),
            mtu: state.mtu.and_then(|mtu| mtu.try_into().ok()),
            mac: state.mac.clone(),
            addresses: state.global_addresses().collect(),
            is_bridged: state.master.as_deref() == Some(BRIDGE),
            vrf: state.master.clone().filter(|it| it != BRIDGE),
            is_made: false,
            routes: routes.iter().filter(|(_, route)| is_ours(route)).map(|it| it.0).collect(),
            metric: None,
            has_rules: wanted.iter().flat_map(|it| &it.addresses).all(|it| has_rule(it.addr()))
                && rules.iter().any(|rule| rule.oif.as_ref() == Some(name)),
        };
        (name.clone(), setup)
    };
    let sysctls = answers.lines("sysctls").filter_map(|line| line.trim().rsplit_once(':'));
    Setup {
        ports: ports.iter().map(port).collect(),
        sysctls: sysctls.map(|(path, value)| (path.to_owned(), value.to_owned())).collect(),
        files: answers.lines("files").filter_map(file).collect(),
        sets_mtu: answers.lines("mtu lines").next().is_some(),
    }
}

/// From a line of `sha256sum`.
fn file(line: &str) -> Option<(String, File)> {
    let (digest, path) = line.split_once("  ")?;
    let name = match path.strip_prefix(NETWORKD) {
        Some(name) if name.ends_with(".network") || name.ends_with(".netdev") => {
            format!("{NETWORKD_FOLDER}{name}")
        }
        Some(_) => return None,
        None if path.ends_with(SETUP_SCRIPT) => SETUP_SCRIPT.to_owned(),
        None => SYSCTL_FILE.to_owned(),
    };
    Some((name, File { path: path.to_owned(), digest: digest.to_owned() }))
}

/// A node's sysctls and discard routes have judges of their own, and a port that is down shows as
/// its missing session.
pub fn findings(
    machine: Machine,
    name: &str,
    found: &Setup,
    adjustments: &[Adjustment],
) -> Vec<Finding> {
    let (mut findings, mut files) = (Vec::new(), BTreeSet::new());
    let is_server = matches!(machine, Machine::Server(_));
    for adjustment in adjustments {
        let port = adjustment.port.as_deref();
        let is_down = port.and_then(|it| found.ports.get(it)).is_some_and(|it| !it.is_up);
        let (kind, message) = match &adjustment.step {
            Step::WriteFile { path, .. } | Step::RemoveFile { path } => {
                files.insert(path);
                continue;
            }
            Step::Mtu { from: Some(from), to } => {
                (Kind::Mtu, format!("it is {from}, and the intent has {to}"))
            }
            Step::Sysctl { .. } | Step::AddRoutes(_) | Step::RemoveRoutes { .. } if !is_server => {
                continue;
            }
            Step::Sysctl { path, from, to } => {
                (Kind::Sysctl, format!("{} is {from}, not {to}", path.replace('/', ".")))
            }
            _ if is_down => continue,
            _ => (Kind::PortSetup, format!("still to do: {adjustment}")),
        };
        findings.push(Finding::new(kind, name, port, message));
    }
    if !files.is_empty() {
        let message =
            format!("a reboot would bring another set-up: {}", some_of(&Vec::from_iter(files), 3));
        findings.push(Finding::new(Kind::BootFile, name, None, message));
    }
    findings
}
