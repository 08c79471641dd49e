//! Keeps a config file equal to what CONFIG_DB says.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use fabric_import::Weight;
use fabric_import::config_db::{OTHER_TABLES, ROUTING_TABLES, Tables};
use fabricbgpd::dataplane::sonic::{self, Database};
use redis::{Connection, RedisResult};

use crate::log;

/// One change of the config is many writes, which have ended after this much quiet.
const QUIET: Duration = Duration::from_millis(50);
const LONGEST_CHANGE: Duration = Duration::from_secs(1);

fn is_read(key: &str) -> bool {
    ROUTING_TABLES.iter().chain(OTHER_TABLES).any(|start| key.starts_with(start))
}

/// CONFIG_DB, and Redis's news of changes to it.
pub struct ConfigDb {
    reader: Connection,
    news: Receiver<RedisResult<()>>,
}

impl ConfigDb {
    pub fn open(socket: &Path) -> RedisResult<ConfigDb> {
        let mut listener = sonic::open(socket, Database::Config)?;
        let pattern = |table| format!("__keyspace@{}__:{table}*", Database::Config as u8);
        let patterns = Vec::from_iter(ROUTING_TABLES.iter().chain(OTHER_TABLES).map(pattern));
        listener
            .send_packed_command(&redis::cmd("PSUBSCRIBE").arg(patterns).get_packed_command())?;
        listener.recv_response()?.extract_error()?;
        // After each timeout the crate would pass over one message, as the answer that is still owed.
        listener.set_read_timeout(None)?;
        let (tell, news) = mpsc::sync_channel(1);
        std::thread::Builder::new()
            .spawn(move || while tell.send(listener.recv_response().map(drop)).is_ok() {})?;
        Ok(ConfigDb { reader: sonic::open(socket, Database::Config)?, news })
    }

    /// Waits so long for a change, and then until the writes have ended. Returns whether there was one.
    pub fn wait(&mut self, longest: Duration) -> RedisResult<bool> {
        let Ok(first) = self.news.recv_timeout(longest) else { return Ok(false) };
        first?;
        let began = Instant::now();
        while began.elapsed() < LONGEST_CHANGE
            && let Ok(next) = self.news.recv_timeout(QUIET)
        {
            next?;
        }
        Ok(true)
    }

    /// `None` while `config reload` has emptied it, and has yet to fill it.
    pub fn read(&mut self) -> RedisResult<Option<Tables>> {
        let mut tables = Tables::default();
        for (key, fields) in sonic::hashes(&mut self.reader, "*|*", is_read)? {
            if let Some((table, key)) = key.split_once('|') {
                tables.insert(table, key, fields);
            }
        }
        let mark: Option<String> =
            redis::cmd("GET").arg("CONFIG_DB_INITIALIZED").query(&mut self.reader)?;
        Ok((mark.as_deref() != Some("0") && tables.row("DEVICE_METADATA", "localhost").is_some())
            .then_some(tables))
    }
}

/// The config that is made from the tables.
pub struct Generated {
    pub file: PathBuf,
    /// What could not be carried over, as last logged.
    lost: Vec<String>,
}

impl Generated {
    pub fn new(folder: &Path) -> Generated {
        Generated { file: folder.join("config_db.yaml"), lost: Vec::new() }
    }

    /// Tables that give no config which the daemon takes leave the file as it was.
    pub fn write(&mut self, tables: &Tables, fpm: &str) -> Result<()> {
        let folder = self.file.parent().context("the config has no folder")?;
        let import = fabric_import::tables(tables, Some(folder)).map_err(|cause| anyhow!(cause))?;
        let lost = import.remarks.iter().filter(|it| it.weight == Weight::Lost);
        let lost = Vec::from_iter(lost.map(|remark| format!("CONFIG_DB {remark}")));
        lost.iter().filter(|it| !self.lost.contains(it)).for_each(log);
        self.lost = lost;

        std::fs::create_dir_all(folder)?;
        import.write_keys(folder)?;
        let text = format!(
            "# Made from CONFIG_DB by fabric-sonic, and made again at each change there.\n{}",
            import.yaml
        );
        let text = text.replacen("\nfpm: true\n", &format!("\n{fpm}\n"), 1);
        fabricbgpd::config::parse(&text, &self.file)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.persist(&self.file).map_err(|it| it.error)?;
        Ok(())
    }
}

/// The config's lines for the chip, with what orchagent has learned of its size.
pub fn chip_settings(database: &Path, state: &mut Connection) -> RedisResult<String> {
    let field = "MAX_NEXTHOP_GROUP_COUNT";
    let groups: Option<String> =
        redis::cmd("HGET").arg("SWITCH_CAPABILITY|switch").arg(field).query(state)?;
    let groups = groups.and_then(|it| it.parse::<usize>().ok()).filter(|&groups| groups >= 8);
    let budget = groups.map(|groups| format!("\nbudget: {{groups: {}}}", groups.min(1 << 20)));
    let path = serde_json::Value::from(database.to_string_lossy());
    Ok(format!("fpm: {{database: {path}}}{}", budget.unwrap_or_default()))
}
