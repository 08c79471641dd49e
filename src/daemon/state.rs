//! The little that outlives the process: drains by command, and whether it stopped for good.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::speaker::event::Drains;

const VERSION: u32 = 1;

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    version: u32,
    /// The boot in which a run began that has not stopped for good.
    pub running_in_boot: Option<String>,
    pub drains: Drains,
}

pub struct StateFile {
    directory: PathBuf,
    path: PathBuf,
}

impl StateFile {
    /// It is named after the socket, so that daemons with different sockets can share a directory.
    pub fn new(directory: Option<&Path>, socket: &Path) -> StateFile {
        let beside_socket = socket.parent().filter(|parent| *parent != Path::new(""));
        let directory = directory.or(beside_socket).unwrap_or(Path::new(".")).to_owned();
        let path =
            directory.join(socket.file_name().unwrap_or_default()).with_added_extension("state");
        StateFile { directory, path }
    }

    /// A file that cannot be understood is an error: to start without its drains could send
    /// traffic to a switch that is being worked on.
    pub fn load(&self) -> Result<State> {
        let read = || {
            let state: State = match std::fs::read(&self.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(State::default()),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            ensure!(state.version == VERSION, "it has version {}, not {VERSION}", state.version);
            Ok(state)
        };
        let path = self.path.display();
        read().with_context(|| format!("cannot read {path} (remove it to start with no drains)"))
    }

    /// Replaces the file whole, or not at all.
    pub fn save(&self, running_in_boot: Option<&str>, drains: &Drains) -> Result<()> {
        let running_in_boot = running_in_boot.map(str::to_owned);
        let state = State { version: VERSION, running_in_boot, drains: drains.clone() };
        let write = || -> Result<()> {
            std::fs::create_dir_all(&self.directory)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
            file.write_all(&serde_json::to_vec_pretty(&state)?)?;
            file.as_file().sync_data()?;
            file.persist(&self.path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_saved_is_loaded_and_a_damaged_file_is_named() {
        let directory = tempfile::tempdir().unwrap();
        let file = StateFile::new(None, &directory.path().join("leaf1.sock"));
        assert_eq!(file.load().unwrap(), State::default());

        let drains = Drains { node: false, neighbors: ["swp1".to_owned()].into() };
        file.save(Some("boot"), &drains).unwrap();
        let state = file.load().unwrap();
        assert_eq!((state.running_in_boot.as_deref(), state.drains), (Some("boot"), drains));

        for damaged in ["{\"version\": 1, \"dra", "{\"version\": 2}"] {
            std::fs::write(&file.path, damaged).unwrap();
            assert!(file.load().unwrap_err().to_string().contains("leaf1.sock.state"));
        }
    }
}
