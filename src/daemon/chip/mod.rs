//! The threads that talk to a chip's driver. None runs unless the config has a chip.

mod aliases;
mod link;
mod offloads;
mod recorder;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use fabric_core::fpm::{Action, Event};
use fabric_core::settings::{Config, Driver};
use fabric_core::speaker::Speaker;
use tokio::sync::mpsc::Sender;

use self::aliases::Aliases;
use self::link::Link;
use self::offloads::Offloads;
use self::recorder::{RecordFile, Recorder};
use super::faults::Faults;
use super::input::Input;

/// How long an exit waits for the last words to reach fpmsyncd and the disk.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Chip {
    record_path: PathBuf,
    urgent: Sender<Input>,
    faults: Faults,
    fpm: Option<Fpm>,
    offloads: Option<Offloads>,
}

struct Fpm {
    link: Link,
    recorder: Recorder,
    aliases: Aliases,
}

impl Chip {
    pub fn new(record_path: PathBuf, urgent: Sender<Input>, faults: Faults) -> Chip {
        Chip { record_path, urgent, faults, fpm: None, offloads: None }
    }

    /// Starts and ends threads as `config` needs. A failure leaves what runs as it was.
    pub fn provide(&mut self, config: &Config) -> Result<()> {
        match config.chip.as_ref().map(|chip| &chip.driver) {
            Some(Driver::Fpm { address, database, .. }) => {
                // No reload may move it or take it away.
                if self.fpm.is_none() {
                    self.fpm = Some(self.start_fpm(*address, database.clone())?);
                }
                self.fpm.iter().for_each(|fpm| fpm.link.set_database(database.clone()));
                self.offloads = None;
            }
            Some(Driver::Switchdev) => {
                let place = config.kernel.place();
                if self.offloads.as_ref().is_none_or(|offloads| offloads.place != place) {
                    self.offloads = Some(Offloads::start(place, self.urgent.clone())?);
                }
            }
            None => self.offloads = None,
        }
        Ok(())
    }

    fn start_fpm(&self, address: SocketAddr, database: Option<PathBuf>) -> Result<Fpm> {
        let (urgent, faults) = (&self.urgent, &self.faults);
        let file = RecordFile::new(self.record_path.clone(), address);
        let aliases = Aliases::start(urgent.clone(), faults.clone())?;
        let recorder = Recorder::start(file.clone(), urgent.clone(), faults.clone())?;
        let link = Link::start(address, database, file, urgent.clone(), faults.clone())?;
        Ok(Fpm { link, recorder, aliases })
    }

    pub fn follow(&mut self, event: &Event) {
        if let (Some(fpm), Event::Connected(_)) = (&mut self.fpm, event) {
            fpm.link.connected();
        }
    }

    pub fn act(&mut self, action: Action) {
        let Some(fpm) = &mut self.fpm else { return };
        match action {
            Action::Record(entries) => fpm.recorder.append(entries),
            Action::Send(messages) => fpm.link.send(messages),
            Action::Aliases(neighbors) => fpm.aliases.set(neighbors),
            Action::TableSent => fpm.link.table_sent(),
        }
    }

    /// Call this when the speaker has no action left, so that its record has nothing that is yet to
    /// be appended.
    pub fn keep_record(&mut self, speaker: &Speaker) {
        if let (Some(fpm), Some(record)) = (&mut self.fpm, speaker.fpm_record()) {
            fpm.recorder.replace_if_due(record);
        }
    }

    pub fn read_offloads(&self) {
        self.offloads.iter().for_each(Offloads::read);
    }

    pub async fn finish(&mut self) {
        let Some(Fpm { link, recorder, aliases, .. }) = self.fpm.take() else { return };
        let threads = [link.into_thread(), recorder.into_thread(), aliases.into_thread()];
        let began = Instant::now();
        while began.elapsed() < EXIT_PATIENCE && !threads.iter().all(|it| it.is_finished()) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}
