//! Keeps on disk what fpmsyncd has been told, so that the next run can delete what has gone stale.
//!
//! The file is lines of JSON: a heading, and then the record's entries as they are made. It need
//! only outlast the process, since a reboot empties the chip, so it is never synced.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use fabric_core::fpm::record::{Entry, Record};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::Sender;

use crate::daemon::faults::{Faults, Part, RETRY};
use crate::daemon::input::{Input, spawn_thread};
use crate::daemon::state::replace_whole;
use crate::linux::{checks, descriptors};

const VERSION: u32 = 1;
/// A disk that is further behind than this many writes gets the whole record once it is back.
const BACKLOG: usize = 4096;
/// The file is written anew when it has this many entries beyond twice what it began with.
const SLACK: usize = 100_000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Heading {
    version: u32,
    boot: Option<String>,
    fpmsyncd: SocketAddr,
}

#[derive(Clone)]
pub struct RecordFile {
    path: PathBuf,
    heading: Heading,
}

impl RecordFile {
    pub fn new(path: PathBuf, fpmsyncd: SocketAddr) -> RecordFile {
        RecordFile {
            path,
            heading: Heading { version: VERSION, boot: checks::boot_id(), fpmsyncd },
        }
    }

    /// Reads up to the first damaged line. A run that was killed may have left half of one.
    pub fn load(&self) -> Record {
        let mut record = Record::default();
        let Ok(file) = descriptors::with_loan(|| File::open(&self.path)) else { return record };
        let mut lines = BufReader::new(file).lines().map_while(Result::ok);
        if lines.next().and_then(|line| serde_json::from_str(&line).ok()).as_ref()
            == Some(&self.heading)
        {
            let entries = lines.map_while(|line| serde_json::from_str::<Entry>(&line).ok());
            entries.for_each(|entry| record.apply(&entry));
        }
        record
    }

    fn replace(&self, entries: &[Entry]) -> io::Result<File> {
        replace_whole(&self.path, |file| {
            append(file, &[&self.heading]).and_then(|()| append(file, entries))
        })
    }
}

fn append(file: &mut File, values: &[impl Serialize]) -> io::Result<()> {
    let mut lines = Vec::new();
    for value in values {
        serde_json::to_writer(&mut lines, value)?;
        lines.push(b'\n');
    }
    file.write_all(&lines)
}

enum Job {
    Replace(Vec<Entry>),
    Append(Vec<Entry>),
}

pub struct Recorder {
    jobs: SyncSender<Job>,
    /// The file lacks something, or has grown long, and nothing is appended until it is replaced.
    needs_replacing: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Recorder {
    pub fn start(
        file: RecordFile,
        inputs: Sender<Input>,
        faults: Faults,
    ) -> anyhow::Result<Recorder> {
        let (jobs, queue) = sync_channel(BACKLOG);
        let needs_replacing = Arc::new(AtomicBool::new(true));
        let flag = needs_replacing.clone();
        let thread = spawn_thread("recorder", inputs, move |_| {
            write(&file, queue, &flag, &faults);
            Ok(())
        })?;
        Ok(Recorder { jobs, needs_replacing, thread })
    }

    pub fn append(&self, entries: Vec<Entry>) {
        if !self.needs_replacing.load(Ordering::Relaxed) {
            self.submit(Job::Append(entries));
        }
    }

    pub fn replace_if_due(&self, record: &Record) {
        // An empty write shows whether there is room, before the whole record is copied.
        if self.needs_replacing.load(Ordering::Relaxed)
            && self.jobs.try_send(Job::Append(Vec::new())).is_ok()
        {
            self.needs_replacing.store(false, Ordering::Relaxed);
            self.submit(Job::Replace(record.entries()));
        }
    }

    fn submit(&self, job: Job) {
        if self.jobs.try_send(job).is_err() {
            self.needs_replacing.store(true, Ordering::Relaxed);
        }
    }

    /// The thread ends once it has written all that it was given.
    pub fn into_thread(self) -> JoinHandle<()> {
        self.thread
    }
}

fn write(file: &RecordFile, jobs: Receiver<Job>, needs_replacing: &AtomicBool, faults: &Faults) {
    let (mut open, mut room) = (None, 0_usize);
    for job in jobs {
        let outcome = match (job, &mut open) {
            (Job::Replace(entries), _) => {
                room = entries.len() + SLACK;
                file.replace(&entries).map(|file| open = Some(file))
            }
            (Job::Append(entries), Some(file)) => {
                if room > 0 && room <= entries.len() {
                    needs_replacing.store(true, Ordering::Relaxed);
                }
                room = room.saturating_sub(entries.len());
                append(file, &entries)
            }
            (Job::Append(_), None) => continue,
        };
        let outcome = outcome.map_err(|error| format!("{}: {error}", file.path.display()));
        faults.report(Part::Record, &outcome);
        if outcome.is_err() {
            open = None;
            std::thread::sleep(RETRY);
            needs_replacing.store(true, Ordering::Relaxed);
        }
    }
}
