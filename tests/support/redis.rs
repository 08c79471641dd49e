//! Debian's Redis in a node, with SONiC's databases.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use fabricbgpd::dataplane::sonic::{self, Database};
use redis::Commands;
use serde_json::Value;

use crate::{Daemon, Kind, Node, eventually, must};

pub struct Redis {
    process: Child,
    /// As seen from outside the node.
    pub(crate) socket: PathBuf,
}

impl Redis {
    /// As the node's programs see it.
    pub const SOCKET: &str = "/run/redis.sock";

    #[track_caller]
    pub fn start(node: &Node) -> Redis {
        let fetch = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/fetch");
        assert!(must(Command::new(fetch).arg("redis").status()).success());
        let package = Daemon { kind: Kind::default(), release: Some("redis") };
        let mut command = Command::new(must(package.locate("redis-server")));
        command.args(["--port", "0", "--unixsocket", Redis::SOCKET, "--dir", "/run", "--save", ""]);
        command.args(["--notify-keyspace-events", "AKE"]).stdout(Stdio::null());
        let redis = Redis {
            process: must(node.spawn(&mut command)),
            socket: node.dir().join("redis.sock"),
        };
        eventually(|| Ok(sonic::open(&redis.socket, Database::Config)?));
        redis
    }

    #[track_caller]
    fn open(&self, database: Database) -> redis::Connection {
        must(sonic::open(&self.socket, database))
    }

    #[track_caller]
    pub fn set(&self, database: Database, key: &str, fields: &[(&str, &str)]) {
        must(self.open(database).hset_multiple::<_, _, _, ()>(key, fields));
    }

    #[track_caller]
    pub fn get(&self, database: Database, key: &str) -> HashMap<String, String> {
        must(self.open(database).hgetall(key))
    }

    #[track_caller]
    pub fn delete(&self, database: Database, key: &str) {
        must(self.open(database).del::<_, ()>(key));
    }

    /// Merges a `config_db.json` into CONFIG_DB, as `config load` does.
    #[track_caller]
    pub fn load(&self, json: &str) {
        let tables: HashMap<String, HashMap<String, HashMap<String, Value>>> =
            must(serde_json::from_str(json));
        let mut writes = redis::pipe();
        for (table, rows) in &tables {
            for (key, fields) in rows {
                let key = format!("{table}|{key}");
                if fields.is_empty() {
                    writes.hset(&key, "NULL", "NULL");
                }
                for (field, value) in fields {
                    match value.as_array() {
                        Some(items) => {
                            let items = Vec::from_iter(items.iter().filter_map(Value::as_str));
                            writes.hset(&key, format!("{field}@"), items.join(","))
                        }
                        None => {
                            writes.hset(&key, field, value.as_str().expect("every value is text"))
                        }
                    };
                }
            }
        }
        must(writes.exec(&mut self.open(Database::Config)));
    }

    /// As on a switch where `config warm_restart enable bgp` was given, and fpmsyncd has run before.
    pub fn enable_warm_restart(&self) {
        self.set(Database::State, "WARM_RESTART_ENABLE_TABLE|bgp", &[("enable", "true")]);
        self.set(Database::State, "WARM_RESTART_TABLE|bgp", &[("restore_count", "0")]);
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
