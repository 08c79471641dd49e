//! Follows the kernels' routes, hop by hop and along every ECMP member.

use ipnet::IpNet;

use super::{Network, SwitchId};
use crate::nexthop::Gateway;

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
    fates: Vec<Option<Fate>>,
}

impl<'a> Forwarding<'a> {
    pub fn towards(network: &'a Network, prefix: IpNet) -> Self {
        Forwarding { network, prefix, next_hops: None, fates: vec![None; network.switch_count()] }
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
        if let Some(known) = self.fates[switch] {
            return known;
        }
        // That is what it means to meet this switch again before its fate is known.
        self.fates[switch] = Some(Fate::Looped);
        let (network, prefix) = (self.network, self.prefix);
        let gateways = self.gateways(switch).into_iter();
        let onward =
            |gateway| match network.follow(switch, gateway).map(|(_, next)| self.fate(next)) {
                Some(Fate::Delivered { hops }) => Fate::Delivered { hops: hops + 1 },
                other => other.unwrap_or(Fate::Dropped),
            };
        let fate = match network.config(switch).networks.binary_search(&prefix) {
            Ok(_) => Fate::Delivered { hops: 0 },
            Err(_) => gateways.map(onward).max().unwrap_or(Fate::Dropped),
        };
        self.fates[switch] = Some(fate);
        fate
    }
}
