//! Carries out the FIB's operations in batches, and reads the result back for audits.
//!
//! Every call blocks for as long as the kernel works, so the daemon gives this a thread.

use std::collections::BTreeMap;
use std::io;

use fabric_core::fib::backend::{Audit, Capabilities, KernelRoute, Op, Refusal, Snapshot};
use fabric_core::types::{IfIndex, PortCounters};

use crate::linux::checks;
use crate::linux::netlink::route::{self, Selection};
use crate::linux::netlink::{Heard, Netlink, SenderId, nexthop, rule, tunnel};

/// More requests to a system call gain nothing, and their refusals could overflow the socket.
const BATCH_REQUESTS: usize = 128;
/// Keeps a batch of wide groups well inside the send buffer.
const BATCH_BYTES: usize = 32 << 10;

pub struct Writer {
    netlink: Netlink,
    batch: Vec<u8>,
    /// Where each operation of the batch starts. A request's own offset is its sequence number.
    starts: Vec<u32>,
}

impl Writer {
    pub fn open() -> io::Result<Writer> {
        Ok(Writer { netlink: Netlink::open()?, batch: Vec::new(), starts: Vec::new() })
    }

    /// What tells our own changes from those of other programs.
    pub fn id(&self) -> SenderId {
        self.netlink.id()
    }

    /// Applies `ops` in order, and returns those that the kernel turned down.
    ///
    /// After an error it is not known which of them took effect.
    pub fn apply(&mut self, mut ops: &[Op]) -> io::Result<Vec<Refusal>> {
        let mut refusals = Vec::new();
        let mut most = BATCH_REQUESTS;
        while !ops.is_empty() {
            let (batch, rest) = ops.split_at(self.fill_batch(&ops[..most.min(ops.len())]));
            match self.netlink.send(&self.batch) {
                Ok(()) => {
                    self.read_refusals(batch, &mut refusals)?;
                    ops = rest;
                }
                // None of the batch was carried out, and a smaller one may find room.
                Err(error) if batch.len() > 1 && lacks_buffer(&error) => most = batch.len() / 2,
                Err(error) => return Err(error),
            }
        }
        Ok(refusals)
    }

    /// Reads every nexthop and, for a full audit, the routes, rules and tunnels that carry one of
    /// `protocols`.
    pub fn audit(&mut self, audit: Audit, protocols: &[u8]) -> io::Result<Snapshot> {
        let nexthops = nexthop::dump(&mut self.netlink)?;
        if audit == Audit::Nexthops {
            return Ok(Snapshot { nexthops, ..Snapshot::default() });
        }
        let mut routes = Vec::new();
        for &protocol in protocols {
            let found = route::dump(&mut self.netlink, Selection::Protocol(protocol), |it, _| {
                it.planned()
            })?;
            if routes.is_empty() { routes = found } else { routes.extend(found) }
        }
        let rules = rule::dump(&mut self.netlink, protocols)?;
        let tunnels = tunnel::dump(&mut self.netlink, protocols)?;
        Ok(Snapshot { nexthops, routes: Some(routes), rules, tunnels })
    }

    pub fn port_counters(&mut self) -> io::Result<BTreeMap<IfIndex, PortCounters>> {
        crate::linux::load::counters(&mut self.netlink)
    }

    /// Encodes as many operations as make a batch, and returns their number.
    fn fill_batch(&mut self, ops: &[Op]) -> usize {
        self.batch.clear();
        self.starts.clear();
        for op in ops {
            self.starts.push(self.batch.len() as u32);
            encode(&mut self.batch, op);
            if self.batch.len() >= BATCH_BYTES {
                break;
            }
        }
        self.starts.len()
    }

    /// No request asks for an ACK, so the kernel has answered only those that failed.
    fn read_refusals(&mut self, sent: &[Op], refusals: &mut Vec<Refusal>) -> io::Result<()> {
        let mut last_refused = None;
        loop {
            let heard = self.netlink.take(|message| {
                if let Some(errno) = message.verdict()
                    && let Some(index) = self
                        .starts
                        .partition_point(|&start| start <= message.sequence)
                        .checked_sub(1)
                    && !already_done(&sent[index], errno)
                    && last_refused.replace(index) != Some(index)
                {
                    let (op, mut reason) = (sent[index].clone(), message.reason(errno));
                    if errno == libc::EEXIST && matches!(op, Op::Route { .. }) {
                        reason += ", as another program has this prefix at our table and metric";
                    }
                    refusals.push(Refusal { op, reason });
                }
            })?;
            match heard {
                Heard::Messages => {}
                Heard::Nothing => return Ok(()),
                Heard::Overrun => return Err(io::Error::from_raw_os_error(libc::ENOBUFS)),
            }
        }
    }
}

/// Whether a send was too large for the socket's buffer, or for the kernel's free memory.
fn lacks_buffer(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMSGSIZE | libc::ENOBUFS | libc::ENOMEM))
}

fn encode(out: &mut Vec<u8>, op: &Op) {
    match *op {
        Op::Gateway { id, gateway, protocol, mode } => {
            nexthop::put_gateway(out, id, gateway, protocol, mode);
        }
        Op::TunnelGateway { id, gateway, protocol, mode } => {
            nexthop::put_onlink(out, id, gateway, protocol, mode);
        }
        Op::Tunnel { ref tunnel, protocol } => tunnel::put(out, tunnel, protocol),
        Op::DeleteTunnel(ref tunnel) => tunnel::delete(out, tunnel),
        Op::Group { id, ref members, ref spread, protocol, mode } => {
            nexthop::put_group(out, id, members, spread, protocol, mode);
        }
        Op::DeleteNexthop(id) => nexthop::delete(out, id),
        Op::Route { prefix, place, target, source, mode } => {
            route::put(out, KernelRoute { prefix, place, target, source }, mode);
        }
        Op::DeleteRoute { prefix, place } => route::delete(out, prefix, place),
        Op::Rule(wanted) => rule::put(out, wanted),
        Op::DeleteRule(unwanted) => rule::delete(out, unwanted),
    }
}

fn already_done(op: &Op, errno: i32) -> bool {
    match op {
        Op::DeleteNexthop(_) | Op::DeleteRoute { .. } | Op::DeleteRule(_) => {
            matches!(errno, libc::ENOENT | libc::ESRCH)
        }
        Op::Rule(_) => errno == libc::EEXIST,
        // The entries go with their device, and the bridge's with the device's place in it.
        Op::DeleteTunnel(_) => matches!(errno, libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP),
        _ => false,
    }
}

/// What the running kernel can do.
pub fn capabilities() -> Capabilities {
    Capabilities { replaces_groups_slowly: checks::slow_replace(), ..Capabilities::LINUX }
}
