//! The little that outlives the process: drains by command, whether it stopped for good, and where
//! its routes are.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fabric_core::fib::backend::Place;
use fabric_core::speaker::event::Drains;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const OWNER_ONLY: u32 = 0o600;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    version: u32,
    /// The boot in which a run began that has not stopped for good.
    pub running_in_boot: Option<String>,
    pub drains: Drains,
    /// Where that run and those before it have kept routes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub places: Vec<Place>,
}

impl State {
    pub fn new(running_in_boot: Option<String>, drains: Drains, places: Vec<Place>) -> State {
        State { version: VERSION, running_in_boot, drains, places }
    }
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

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A missing file holds no drains. One that cannot be understood is an error.
    pub fn load(&self) -> Result<State> {
        let read = || {
            let state: State = match fs::read(&self.path) {
                Err(error) if is_missing(&error) => return Ok(State::default()),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            ensure!(state.version == VERSION, "it has version {}, not {VERSION}", state.version);
            Ok(state)
        };
        read().with_context(|| format!("cannot read {}", self.path.display()))
    }

    pub fn save(&self, state: &State) -> Result<()> {
        let written = replace_whole(&self.path, |file| {
            file.write_all(&serde_json::to_vec_pretty(state)?)?;
            file.sync_data()
        });
        written.with_context(|| self.path.display().to_string())?;
        self.sync_directory();
        Ok(())
    }

    /// Forgets every drain. Unlike [`save`](Self::save), this works on a full disk.
    pub fn remove(&self) -> io::Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if !is_missing(&error) => return Err(error),
            _ => self.sync_directory(),
        }
        Ok(())
    }

    /// Keeps a power cut from bringing the old file back, on file systems that can do so.
    fn sync_directory(&self) {
        let _ = File::open(&self.directory).and_then(|directory| directory.sync_all());
    }
}

/// Replaces the file whole, or not at all, and returns it still open. Only its owner can read it.
pub fn replace_whole(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<File> {
    let draft = path.with_added_extension("new");
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut options = File::options();
        options
            .write(true)
            .create(true)
            .truncate(true)
            .mode(OWNER_ONLY)
            .custom_flags(libc::O_NOFOLLOW);
        let mut file = options.open(&draft)?;
        fill(&mut file)?;
        fs::rename(&draft, path).map(|()| file)
    };
    write().inspect_err(|_| _ = fs::remove_file(&draft))
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_saved_is_loaded_and_a_damaged_file_is_named() {
        let directory = tempfile::tempdir().unwrap();
        let file = StateFile::new(None, &directory.path().join("leaf1.sock"));
        assert_eq!(file.load().unwrap(), State::default());

        let drains = Drains { neighbors: ["swp1".to_owned()].into(), ..Drains::default() };
        let state = State::new(
            Some("boot".into()),
            drains,
            vec![Place { table: 254, metric: 20, protocol: 186 }],
        );
        file.save(&state).unwrap();
        assert_eq!(file.load().unwrap(), state);

        for damaged in ["{\"version\": 1, \"dra", "{\"version\": 2}"] {
            std::fs::write(&file.path, damaged).unwrap();
            assert!(file.load().unwrap_err().to_string().contains("leaf1.sock.state"));
        }
    }
}
