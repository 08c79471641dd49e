//! Checks what the node or a VRF announces by itself: `announce` and `aggregates`.

use std::collections::{BTreeMap, BTreeSet};

use fabric_core::settings::{Aggregate, Announce, FromPorts, FromTable};

use super::checks::{Checked, switched, table};
use super::file;
use super::policies::Policies;
use crate::ports::Ports;
use crate::yaml::{At, List, Text};

const MAX_ANNOUNCED_PORTS: usize = 65_536;

fn port_names(written: &At<List<Text<String>>>) -> Checked<BTreeSet<String>> {
    let mut names = Vec::new();
    for Text(ranges) in &written.0 {
        let ports: Ports = ranges.parse().map_err(|cause: String| written.problem(cause))?;
        names.extend_from_slice(ports.names());
        if names.len() > MAX_ANNOUNCED_PORTS {
            return Err(written.problem(format!("that is more than {MAX_ANNOUNCED_PORTS} ports")));
        }
    }
    Ok(names.into_iter().collect())
}

pub fn from_ports(written: &file::FromPorts, policies: &Policies) -> Checked<FromPorts> {
    let interfaces = written.interfaces.as_ref().map(port_names).transpose()?;
    Ok(FromPorts { interfaces, policy: policies.find(written.policy.as_ref())? })
}

pub fn announce(written: &file::Announce, policies: &Policies) -> Checked<Announce> {
    let from_ports = |written: &file::FromPorts| from_ports(written, policies);
    let from_table = |written: &file::FromTable| {
        let policy = policies.find(written.policy.as_ref())?;
        Ok(FromTable { table: table(written.table)?, policy })
    };
    let filtered = |written: &file::Filtered| policies.find(written.policy.as_ref());
    let announce = Announce {
        static_routes: written.r#static.as_ref().map_or(Ok(None), |it| switched(it, filtered))?,
        connected: written.connected.as_ref().map_or(Ok(None), |it| switched(it, from_ports))?,
        kernel: written.kernel.as_ref().map_or(Ok(None), |it| switched(it, from_table))?,
        hosts: written.hosts.as_ref().map_or(Ok(None), |it| switched(it, from_ports))?,
    };
    match (&written.hosts, &announce.hosts) {
        (Some(at), Some(FromPorts { interfaces: None, .. })) => {
            Err(at.problem("name the ports that face hosts, as in `hosts: {interfaces: swp1-24}`"))
        }
        _ => Ok(announce),
    }
}

pub fn aggregates(written: &[At<file::Aggregate>]) -> Checked<Vec<Aggregate>> {
    let mut aggregates = BTreeMap::new();
    for at in written {
        let aggregate = Aggregate { prefix: at.prefix.0, summary_only: at.summary_only };
        if aggregates.insert(aggregate.prefix, aggregate).is_some() {
            return Err(at.problem(format!("the aggregate {} appears twice", aggregate.prefix)));
        }
    }
    Ok(aggregates.into_values().collect())
}
