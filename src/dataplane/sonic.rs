//! What FPM itself has no word for, and SONiC keeps in Redis: a warm restart, the end of the table,
//! and which routes the chip has.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use fabric_core::fpm::message::Kind;
use fabric_core::fpm::{Found, VRF_PREFIX};
use ipnet::IpNet;
use redis::{Commands, Connection, ConnectionAddr, IntoConnectionInfo, RedisResult};

pub const FPMSYNCD: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 2620);
pub const REDIS: &str = "/var/run/redis/redis.sock";
const VERSION_FILE: &str = "/etc/sonic/sonic_version.yml";

const PATIENCE: Duration = Duration::from_secs(2);

/// By their numbers in Redis.
#[derive(Clone, Copy)]
pub enum Database {
    Application = 0,
    Config = 4,
    State = 6,
}

/// Such as 202505. `None` for a build of master, or a vendor's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release(Option<u32>);

impl Release {
    /// `None` unless this machine runs SONiC.
    pub fn here() -> Option<Release> {
        Some(Release::named_in(&std::fs::read_to_string(VERSION_FILE).ok()?))
    }

    fn named_in(version_file: &str) -> Release {
        let values = version_file.lines().filter_map(|line| line.split_once(':'));
        let names = values.filter(|(key, _)| ["release", "branch"].contains(key));
        Release(
            names.filter_map(|(_, value)| value.trim_matches([' ', '\'', '"']).parse().ok()).min(),
        )
    }

    /// An earlier release loses every route that names a group, so one that is not known gets none.
    pub fn knows_groups(self) -> bool {
        self.0.is_some_and(|release| (202505..300000).contains(&release))
    }
}

pub fn open(socket: &Path, database: Database) -> RedisResult<Connection> {
    let address = ConnectionAddr::Unix(socket.to_owned()).into_connection_info()?;
    let mut connection = redis::Client::open(address)?.get_connection_with_timeout(PATIENCE)?;
    connection.set_read_timeout(Some(PATIENCE))?;
    connection.set_write_timeout(Some(PATIENCE))?;
    redis::cmd("SELECT").arg(database as u8).exec(&mut connection)?;
    Ok(connection)
}

/// The hashes whose keys match and are wanted. `KEYS` would hold up every other part of the switch.
pub fn hashes(
    database: &mut Connection,
    pattern: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> RedisResult<Vec<(String, HashMap<String, String>)>> {
    let (mut cursor, mut all) = (0, Vec::new());
    loop {
        let mut keys: Vec<String>;
        (cursor, keys) = redis::cmd("SCAN")
            .arg(cursor)
            .arg("MATCH")
            .arg(pattern)
            .arg("COUNT")
            .arg(1000)
            .arg("TYPE")
            .arg("hash")
            .query::<(u64, _)>(database)?;
        keys.retain(|key| is_wanted(key));
        let mut reads = redis::pipe();
        keys.iter().for_each(|key| _ = reads.hgetall(key));
        if !keys.is_empty() {
            let values: Vec<HashMap<_, _>> = reads.query(database)?;
            all.extend(keys.into_iter().zip(values).filter(|(_, fields)| !fields.is_empty()));
        }
        if cursor == 0 {
            return Ok(all);
        }
    }
}

/// Whether the operator has turned warm restart on, for the `bgp` container or the whole switch.
pub fn is_warm_restart_enabled(state: &mut Connection) -> RedisResult<bool> {
    let mut is_enabled = false;
    for scope in ["bgp", "system"] {
        let value: Option<String> =
            state.hget(format!("WARM_RESTART_ENABLE_TABLE|{scope}"), "enable")?;
        is_enabled |= value.as_deref() == Some("true");
    }
    Ok(is_enabled)
}

pub fn suppresses_pending_routes(config: &mut Connection) -> RedisResult<bool> {
    let value: Option<String> = config.hget("DEVICE_METADATA|localhost", "suppress-fib-pending")?;
    Ok(value.as_deref() == Some("enabled"))
}

/// Whether fpmsyncd will take its next connection for a warm restart.
pub fn is_warm(state: &mut Connection) -> RedisResult<bool> {
    Ok(is_warm_restart_enabled(state)?
        && state.hexists("WARM_RESTART_TABLE|bgp", "restore_count")?)
}

/// A warm fpmsyncd waits for this, and then deletes the routes that it has not been sent again.
pub fn set_table_sent(state: &mut Connection, is_sent: bool) -> RedisResult<()> {
    let word = if is_sent { "reached" } else { "unknown" };
    let key = |family| format!("BGP_STATE_TABLE|{family}|eoiu");
    redis::pipe().hset(key("IPv4"), "state", word).hset(key("IPv6"), "state", word).exec(state)
}

/// The routes that have come by FPM, from us or from FRR before us.
pub fn routes(application: &mut Connection) -> RedisResult<Vec<Found>> {
    let mut routes = Vec::new();
    // fpmsyncd stages a route under the second name, until orchagent takes it.
    for table in ["ROUTE_TABLE:", "_ROUTE_TABLE:"] {
        for (key, fields) in hashes(application, &format!("{table}*"), |_| true)? {
            let (vrf, name) = match key[table.len()..].split_once(':') {
                Some((vrf, name)) if vrf.starts_with(VRF_PREFIX) => (Some(vrf), name),
                _ => (None, &key[table.len()..]),
            };
            let prefix = name.parse().or_else(|_| name.parse::<IpAddr>().map(IpNet::from));
            let has = |field| fields.get(field).is_some_and(|it| !it.is_empty() && it != "false");
            let kinds = [
                ("nexthop_group", Kind::Group),
                ("ifname", Kind::Inline),
                ("blackhole", Kind::Discard),
            ];
            if let Ok(prefix) = prefix
                && (has("protocol") || has("blackhole"))
            {
                let found = |(_, kind)| Found { vrf: vrf.map(str::to_owned), prefix, kind };
                routes.extend(kinds.into_iter().filter(|it| has(it.0)).map(found));
            }
        }
    }
    Ok(routes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_release_that_is_known_to_have_groups_gets_them() {
        let knows = |text| Release::named_in(text).knows_groups();
        assert!(knows("---\nbuild_version: '202505.1-ab'\nbranch: '202505'\nrelease: '202505'\n"));
        assert!(knows("branch: '202511'\nrelease: 'none'\n"));
        assert!(!knows("branch: '202411'\nrelease: '202411'\nbuild_number: 202600\n"));
        assert!(!knows("branch: 'master'\nrelease: 'none'\n"));
    }
}
