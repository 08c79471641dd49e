//! What the daemon cannot do at present, mostly for lack of disk, descriptors or kernel memory.
//!
//! No such fault ends the daemon. The part that meets one reports it here and keeps trying. A fault
//! is logged when it begins and when it ends, and is a warning in `fabricctl status` in between.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::Path;
use std::time::Duration;

use fabric_core::types::Time;
use tokio::sync::mpsc::Sender;
use tokio::sync::watch;

use super::input::{Input, Task};
use super::journal::Journal;

/// How often a part that has failed tries again, unless routing waits for it.
pub const RETRY: Duration = Duration::from_secs(1);

/// How long a start, a command or an exit waits for a disk. `fabricctl` waits far longer.
pub const DISK_PATIENCE: Duration = Duration::from_secs(5);

/// A part of the daemon that can fail and recover by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Sockets,
    Keys,
    ControlSocket,
    StateFile,
    Log,
    Audit,
    Ports,
    Announcements,
    Record,
    Aliases,
    Database,
}

impl Part {
    /// Completes both "cannot ..." and "can ... again".
    fn job(self) -> &'static str {
        match self {
            Part::Sockets => "open sockets for new sessions",
            Part::Keys => "listen with every MD5 key",
            Part::ControlSocket => "take commands from fabricctl",
            Part::StateFile => "store drains",
            Part::Log => "write the log",
            Part::Audit => "read our routes back from the kernel",
            Part::Record => "record what the chip is sent, for the next run",
            Part::Aliases => "give the chip the MAC addresses of unnumbered neighbors",
            Part::Database => "reach SONiC's database",
            Part::Ports => "follow the kernel's ports",
            Part::Announcements => "read the kernel's routes and hosts to announce",
        }
    }

    /// Whether the kernel and our picture of it may differ while this part fails.
    fn reads_kernel(self) -> bool {
        matches!(self, Part::Audit | Part::Ports | Part::Announcements)
    }
}

/// Each failing part, with its warning.
pub type Warnings = BTreeMap<Part, String>;

/// The standing faults. Any thread may hold a clone, and reporting never waits for the speaker.
#[derive(Clone, Default)]
pub struct Faults(watch::Sender<Warnings>);

impl Faults {
    pub fn begin(&self, part: Part, cause: impl Display) {
        let warning = format!("cannot {}: {cause:#}", part.job());
        self.0.send_if_modified(|standing| standing.insert(part, warning).is_none());
    }

    pub fn end(&self, part: Part) {
        self.0.send_if_modified(|standing| standing.remove(&part).is_some());
    }

    /// Begins or ends a fault, according to the outcome of the part's latest attempt.
    pub fn report<T>(&self, part: Part, outcome: &Result<T, impl Display>) {
        match outcome {
            Ok(_) => self.end(part),
            Err(cause) => self.begin(part, cause),
        }
    }

    pub fn has(&self, part: Part) -> bool {
        self.0.borrow().contains_key(&part)
    }

    pub fn warnings(&self) -> Warnings {
        self.0.borrow().clone()
    }

    pub fn kernel_is_unread(&self) -> bool {
        self.0.borrow().keys().any(|part| part.reads_kernel())
    }

    /// Tells the daemon whenever a fault has begun or ended.
    pub fn forward_to(&self, inputs: Sender<Input>) -> Task {
        let mut changes = self.0.subscribe();
        Task::spawn(async move {
            while inputs.send(Input::FaultsChanged).await.is_ok() && changes.changed().await.is_ok()
            {
            }
        })
    }
}

/// Logs each fault when it begins and when it ends, and says when to try again.
#[derive(Default)]
pub struct FaultLog {
    logged: Warnings,
    retry_at: Option<Time>,
}

impl FaultLog {
    pub fn follow(&mut self, faults: &Faults, now: Time, journal: &mut Journal) {
        let standing = faults.warnings();
        for (_, warning) in standing.iter().filter(|(part, _)| !self.logged.contains_key(part)) {
            journal.warn("system", warning.clone());
        }
        for part in self.logged.keys().filter(|part| !standing.contains_key(part)) {
            journal.inform("system", format!("can {} again", part.job()));
        }
        if !standing.is_empty() {
            self.retry_at.get_or_insert(now + RETRY);
        }
        self.logged = standing;
    }

    pub fn retry_at(&self) -> Option<Time> {
        self.retry_at
    }

    pub fn retried(&mut self) {
        self.retry_at = None;
    }
}

pub fn disk_is_slow(path: &Path) -> anyhow::Error {
    let (path, seconds) = (path.display(), DISK_PATIENCE.as_secs());
    anyhow::anyhow!("{path}: the disk has not answered for {seconds} s")
}

/// Reports why a session got no socket.
pub fn no_socket(faults: &Faults, error: &io::Error) {
    let advice = match error.raw_os_error() {
        Some(libc::EMFILE) => "; raise the limit on open files (LimitNOFILE, or ulimit -n)",
        Some(libc::ENFILE) => "; raise fs.file-max",
        _ => "",
    };
    faults.begin(Part::Sockets, format!("{error}{advice}"));
}
