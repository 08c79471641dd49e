//! Whether each tenant's table has what the tenant has on other switches, and nothing of another's.
//!
//! A server may be off, and an external router need not announce all that it may. So a prefix is
//! expected only while the switch at which it enters has it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;

use super::answers::Answers;
use super::{Finding, Kind};
use crate::lab::{Entry, Routes, resolve_routes};
use crate::model::{Fabric, Node, NodeId, TenantId};

const FAMILIES: [(&str, &str); 2] = [("ipv4 tables", "-4"), ("ipv6 tables", "-6")];

pub fn questions(node: &Node) -> Vec<(&'static str, String)> {
    let of_families = FAMILIES.iter().filter(|_| !node.tenants().is_empty());
    of_families
        .map(|&(name, flag)| (name, format!("ip -json {flag} route show table all")))
        .collect()
}

/// The prefixes in one VRF.
#[derive(Default)]
struct Table {
    /// Those that lead to a port of this switch, and those that lead into a tunnel.
    own: BTreeSet<IpNet>,
    tunneled: BTreeSet<IpNet>,
}

/// What one switch has for its tenants.
#[derive(Default)]
pub struct Tables {
    by_tenant: BTreeMap<TenantId, Table>,
    /// The other switches that the main table leads to.
    loopbacks: BTreeSet<IpAddr>,
}

impl Tables {
    pub fn read(fabric: &Fabric, node: &Node, answers: &Answers, main: &Routes) -> Result<Tables> {
        let tenants = node.tenants();
        if tenants.is_empty() {
            return Ok(Tables::default());
        }
        let mut entries = HashMap::<String, [Vec<Entry>; 2]>::new();
        for (family, (name, _)) in FAMILIES.into_iter().enumerate() {
            for mut entry in answers.json::<Vec<Entry>>(name)? {
                entries.entry(entry.table.take().unwrap_or_default()).or_default()[family]
                    .push(entry);
            }
        }
        let nexthops = crate::lab::nexthops_by_id(answers.json("nexthops")?);
        let mut tables = Tables::default();
        for id in tenants {
            let (tenant, table) = (&fabric.tenants[id], tables.by_tenant.entry(id).or_default());
            // `ip` prints a table's name if somebody has given it one, which is then the VRF's.
            let found =
                entries.remove(&tenant.table.to_string()).or_else(|| entries.remove(&tenant.name));
            for (prefix, route) in resolve_routes(found.unwrap_or_default(), &nexthops)? {
                match route.hops.first().filter(|_| route.kind == "unicast") {
                    Some(hop) if hop.port == tenant.bridge() => table.tunneled.insert(prefix),
                    Some(_) => table.own.insert(prefix),
                    None => false,
                };
            }
        }
        let reached = |it: &&Node| {
            main.get(&it.router_id.host_route()).is_some_and(|route| !route.hops.is_empty())
        };
        tables.loopbacks =
            fabric.switches().filter(reached).map(|it| it.router_id.0.into()).collect();
        Ok(tables)
    }
}

/// `seen` has the switches that have answered. One that the underlay does not reach is a finding already.
pub fn judge(fabric: &Fabric, seen: &BTreeMap<NodeId, &Tables>) -> Vec<Finding> {
    let mut entering = BTreeMap::<TenantId, Vec<(NodeId, IpNet)>>::new();
    let mut owners = HashMap::<IpNet, BTreeSet<TenantId>>::new();
    for id in (0..fabric.nodes.len()).filter(|_| fabric.has_tenants()) {
        for (tenant, prefixes) in fabric.tenant_prefixes(id) {
            prefixes.iter().for_each(|&it| _ = owners.entry(it).or_default().insert(tenant));
            let table = seen.get(&id).and_then(|it| it.by_tenant.get(&tenant));
            let held =
                prefixes.into_iter().filter(|it| table.is_some_and(|table| table.own.contains(it)));
            entering.entry(tenant).or_default().extend(held.map(|prefix| (id, prefix)));
        }
    }
    let mut findings = Vec::new();
    for (&id, tables) in seen {
        for (tenant, table) in &tables.by_tenant {
            let is_reached = |origin: NodeId| {
                tables.loopbacks.contains(&fabric.nodes[origin].router_id.0.into())
            };
            let wanted = entering.get(tenant).into_iter().flatten().filter(|it| is_reached(it.0));
            let missing = wanted
                .map(|it| it.1)
                .filter(|it| !table.own.contains(it) && !table.tunneled.contains(it));
            let foreign = table
                .tunneled
                .iter()
                .copied()
                .filter(|it| owners.get(it).is_some_and(|it| !it.contains(tenant)));
            for (kind, message, prefixes) in [
                (Kind::TenantRoute, "no route to", BTreeSet::from_iter(missing)),
                (Kind::TenantLeak, "it has another tenant's", BTreeSet::from_iter(foreign)),
            ] {
                let finding = Finding::new(
                    kind,
                    &fabric.nodes[id].name,
                    Some(&fabric.tenants[*tenant].name),
                    message,
                );
                findings.extend(
                    (!prefixes.is_empty()).then(|| finding.about(Vec::from_iter(prefixes))),
                );
            }
        }
    }
    findings
}

/// While one of a tenant's devices is broken, its missing routes say nothing new.
pub fn drop_effects_of_faults(findings: &mut Vec<Finding>) {
    let faults = findings.iter().filter(|it| it.kind == Kind::TenantFault);
    let broken = BTreeSet::from_iter(faults.map(|it| it.port.clone()));
    findings.retain(|it| it.kind != Kind::TenantRoute || !broken.contains(&it.port));
}
