//! Follows the kernels' routes, hop by hop and along every ECMP member.

use ipnet::IpNet;

use super::{Network, SwitchId};
use crate::nexthop::Gateway;
use crate::types::Family;

/// What becomes of a switch's packets: the worst that any choice of members leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Delivered { hops: usize },
    Dropped,
    Looped,
}

/// The forwarding of the whole network towards one prefix.
pub struct Forwarding<'a> {
    network: &'a Network,
    prefix: IpNet,
    /// In place of the kernels' ordinary routes.
    next_hops: Option<&'a dyn Fn(SwitchId) -> Vec<Gateway>>,
    /// For each switch: of packets that no rule takes by their port, and of those that one does.
    fates: Vec<[Option<Fate>; 2]>,
}

impl<'a> Forwarding<'a> {
    pub fn towards(network: &'a Network, prefix: IpNet) -> Self {
        Forwarding {
            network,
            prefix,
            next_hops: None,
            fates: vec![[None; 2]; network.switch_count()],
        }
    }

    #[cfg(test)]
    pub fn by(
        network: &'a Network,
        prefix: IpNet,
        next_hops: &'a dyn Fn(SwitchId) -> Vec<Gateway>,
    ) -> Self {
        Forwarding { next_hops: Some(next_hops), ..Forwarding::towards(network, prefix) }
    }

    fn gateways(&self, switch: SwitchId) -> Vec<Gateway> {
        match self.next_hops {
            Some(next_hops) => next_hops(switch),
            None => self.network.kernel(switch).lookup(self.prefix),
        }
    }

    /// The number of ECMP members at a switch.
    pub fn width(&self, switch: SwitchId) -> usize {
        self.gateways(switch).len()
    }

    pub fn fate(&mut self, switch: SwitchId) -> Fate {
        self.fate_in(switch, None)
    }

    /// `table` is the one that the packets' ingress port leads to.
    fn fate_in(&mut self, switch: SwitchId, table: Option<u32>) -> Fate {
        let side = usize::from(table.is_some());
        if let Some(known) = self.fates[switch][side] {
            return known;
        }
        // That is what it means to meet this switch again before its fate is known.
        self.fates[switch][side] = Some(Fate::Looped);
        let (network, prefix) = (self.network, self.prefix);
        let gateways = match table {
            Some(table) => network.kernel(switch).lookup_from(table, prefix),
            None => self.gateways(switch),
        };
        let onward = |gateway| {
            let Some((cable, next)) = network.follow(switch, gateway) else { return Fate::Dropped };
            let table =
                network.kernel(next).table_for_port(network.port(next, cable), Family::of(&prefix));
            match self.fate_in(next, table) {
                Fate::Delivered { hops } => Fate::Delivered { hops: hops + 1 },
                other => other,
            }
        };
        let fate = match network.config(switch).networks.binary_search(&prefix) {
            Ok(_) => Fate::Delivered { hops: 0 },
            Err(_) => gateways.into_iter().map(onward).max().unwrap_or(Fate::Dropped),
        };
        self.fates[switch][side] = Some(fate);
        fate
    }
}
