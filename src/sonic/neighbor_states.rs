//! STATE_DB's `NEIGH_STATE_TABLE`, which SNMP and telemetry read.

use std::collections::{BTreeMap, HashMap};

use fabric_core::api::{Neighbor, State};
use fabric_core::types::Asn;
use fabricbgpd::dataplane::sonic;
use redis::{Connection, RedisResult};

const TABLE: &str = "NEIGH_STATE_TABLE";

/// As FRR says it.
pub fn state(neighbor: &Neighbor) -> &'static str {
    match neighbor.state {
        _ if neighbor.shut_down => "Idle (Admin)",
        State::Idle => "Idle",
        State::Connect => "Connect",
        State::Active => "Active",
        State::OpenSent => "OpenSent",
        State::OpenConfirm => "OpenConfirm",
        State::Established => "Established",
    }
}

#[derive(Default)]
pub struct NeighborStates {
    /// What the table holds, by key. `None` until it has been read, since FRR may have left rows.
    rows: Option<BTreeMap<String, HashMap<String, String>>>,
}

impl NeighborStates {
    pub fn publish(
        &mut self,
        database: &mut Connection,
        neighbors: &[Neighbor],
        own_asn: Option<Asn>,
    ) -> RedisResult<()> {
        let old = match self.rows.take() {
            Some(rows) => rows,
            None => sonic::hashes(database, &format!("{TABLE}|*"), |_| true)?.into_iter().collect(),
        };
        let row = |neighbor: &Neighbor| {
            let kind =
                if neighbor.asn.is_some() && neighbor.asn == own_asn { "i-BGP" } else { "e-BGP" };
            let fields = [("state", state(neighbor)), ("peerType", kind)]
                .map(|(key, value)| (key.into(), value.into()));
            (format!("{TABLE}|{}", neighbor.name), HashMap::from(fields))
        };
        let new = BTreeMap::from_iter(neighbors.iter().map(row));
        let mut writes = redis::pipe();
        old.keys().filter(|key| !new.contains_key(*key)).for_each(|key| _ = writes.del(key));
        for (key, fields) in new.iter().filter(|&(key, fields)| old.get(key) != Some(fields)) {
            writes.hset_multiple(key, &Vec::from_iter(fields));
        }
        if !writes.is_empty() {
            writes.exec(database)?;
        }
        self.rows = Some(new);
        Ok(())
    }
}
