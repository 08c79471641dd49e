//! The policy rules that confine packets from global links to the table of minimal paths.

use crate::fib::backend::{PortName, Rule};
use crate::fib::{Fib, MINIMAL_TABLE, Table};
use crate::nexthop::Forwarding;
use crate::settings::Config;
use crate::types::{Family, Role, Time};

/// Sends what arrives on a global link to the table of minimal paths, and discards there what has
/// no route. Linux would otherwise go on to the main table.
pub(super) fn install(now: Time, config: &Config, fib: &mut Fib) {
    let global = config.neighbors.iter().filter(|it| it.role == Role::Global);
    let ports = global.filter_map(|it| PortName::new(it.peer.port_name()?));
    let (anywhere, protocol) = (Family::ALL.map(Family::default_route), config.kernel.protocol);
    let rules =
        |port| anywhere.map(|from| Rule { from, port: Some(port), table: MINIMAL_TABLE, protocol });
    fib.set_policy_rules(ports.flat_map(rules).collect());
    for default in anywhere {
        fib.set(now, Table::MinimalLastResort, default, Some(&Forwarding::Discard));
    }
}
