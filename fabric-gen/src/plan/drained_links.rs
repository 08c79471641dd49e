//! Single links that the intent drains.

use fabricbgpd::yaml::{At, Text};

use super::{Checked, suggestion};
use crate::intent::Endpoint;
use crate::model::{Daemon, End, Fabric, Far};

pub(super) fn mark(fabric: &mut Fabric, listed: &[At<Text<Endpoint>>]) -> Checked<()> {
    for written in listed {
        let label = format!("{}:{}", written.0.node, written.0.port);
        let Some(end) = fabric.find_end(&label) else {
            if fabric.absent.contains(&written.0.node) {
                continue;
            }
            let labels: Vec<String> = fabric.ends().map(|end| fabric.label(end)).collect();
            let hint = suggestion(&label, labels.iter().map(String::as_str));
            return Err(written.problem(format!("there is no link at {label}{hint}")));
        };
        let ends = match fabric.port(end).far {
            Far::Node(far) => vec![end, far],
            Far::External(_) => vec![end],
            Far::Server(_) => {
                return Err(written.problem(format!("{label} has no session of its own to drain")));
            }
        };
        // One such end is enough, since it both marks what it sends and avoids what it receives.
        if ends.iter().all(|end| fabric.nodes[end.node].daemon != Daemon::Fabricbgpd) {
            return Err(written.problem(format!("draining {label} needs fabricbgpd at one end")));
        }
        for End { node, port } in ends {
            fabric.nodes[node].ports[port].is_drained = true;
        }
    }
    Ok(())
}
