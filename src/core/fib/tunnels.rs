//! Keeps the kernel's entries for each [`Tunnel`] for just as long as a gateway leads into it.
//!
//! They are written ahead of each such gateway, so no route ever points at a VTEP whose MAC
//! address is unknown. Those that an earlier run has left stay while their gateways do.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use super::backend::{Mode, NexthopId, Op, Tunnel};
use super::pipeline::Pipeline;
use crate::nexthop::Gateway;
use crate::types::{Family, IfIndex};

/// The port that routes name, and the VTEP.
type Key = (IfIndex, Ipv4Addr);

fn key(tunnel: &Tunnel) -> Key {
    (tunnel.port, tunnel.vtep)
}

#[derive(Default)]
pub(super) struct Tunnels {
    /// What each would be, if a gateway needed it.
    known: BTreeMap<Key, Tunnel>,
    /// What the kernel has, or will have once it has answered.
    present: BTreeMap<Key, Tunnel>,
    /// Those of them that lack an entry, or are not as they are known now.
    damaged: BTreeSet<Key>,
    /// Some may have lost their last gateway.
    pub may_be_unused: bool,
}

impl Tunnels {
    pub fn describe(&mut self, tunnel: Tunnel) {
        self.known.insert(key(&tunnel), tunnel);
        if self.present.get(&key(&tunnel)).is_some_and(|present| *present != tunnel) {
            self.damaged.insert(key(&tunnel));
        }
    }

    pub fn forget(&mut self, tunnel: &Tunnel) {
        self.known.remove(&key(tunnel));
    }

    pub fn rewrite_all(&mut self) {
        self.damaged.extend(self.present.keys());
    }

    pub fn count(&self) -> usize {
        self.present.len()
    }

    pub fn has_work(&self) -> bool {
        !self.damaged.is_empty() || self.may_be_unused && !self.present.is_empty()
    }

    /// The operation that writes a gateway. The entries of its tunnel, if it has one, are queued first.
    pub fn prepare_gateway(
        &mut self,
        id: NexthopId,
        gateway: Gateway,
        protocol: u8,
        mode: Mode,
        pipeline: &mut Pipeline,
    ) -> Op {
        let IpAddr::V4(vtep) = gateway.address.to_canonical() else {
            return Op::Gateway { id, gateway, protocol, mode };
        };
        let key = (gateway.port, vtep);
        let Some(&tunnel) = self.present.get(&key).or(self.known.get(&key)) else {
            return Op::Gateway { id, gateway, protocol, mode };
        };
        // Whatever has taken a gateway away, such as its port going down, may have taken these too.
        self.present.insert(key, tunnel);
        pipeline.push(Op::Tunnel { tunnel, protocol });
        Op::TunnelGateway { id, gateway, protocol, mode }
    }

    pub fn mend(&mut self, protocol: u8, pipeline: &mut Pipeline) {
        for key in std::mem::take(&mut self.damaged) {
            let Some(present) = self.present.get_mut(&key) else { continue };
            let tunnel = self.known.get(&key).copied().unwrap_or(*present);
            if tunnel != *present {
                pipeline.push(Op::DeleteTunnel(std::mem::replace(present, tunnel)));
            }
            pipeline.push(Op::Tunnel { tunnel, protocol });
        }
    }

    pub fn delete_unused(
        &mut self,
        has_gateway: impl Fn(&Gateway) -> bool,
        pipeline: &mut Pipeline,
    ) {
        if std::mem::take(&mut self.may_be_unused) {
            let is_unused = |_: &Key, it: &mut Tunnel| {
                !Family::ALL.iter().any(|&family| has_gateway(&it.gateway(family)))
            };
            for (_, tunnel) in self.present.extract_if(.., is_unused) {
                pipeline.push(Op::DeleteTunnel(tunnel));
            }
        }
    }

    /// Takes what the kernel has, and returns how many that a gateway needs were missing or altered.
    pub fn audited(
        &mut self,
        found: &[(Tunnel, bool)],
        has_gateway: impl Fn(&Gateway) -> bool,
    ) -> u64 {
        let found = BTreeMap::from_iter(
            found.iter().map(|&(tunnel, is_whole)| (key(&tunnel), (tunnel, is_whole))),
        );
        for (&key, &(tunnel, _)) in &found {
            self.present.entry(key).or_insert(tunnel);
        }
        let before = self.damaged.len();
        for (key, tunnel) in &self.present {
            let is_needed = Family::ALL.iter().any(|&family| has_gateway(&tunnel.gateway(family)));
            let wanted = self.known.get(key).unwrap_or(tunnel);
            if is_needed && found.get(key) != Some(&(*wanted, true)) {
                self.damaged.insert(*key);
            }
        }
        self.may_be_unused = true;
        (self.damaged.len() - before) as u64
    }
}
