//! Updates the output folder whole or not at all.
//!
//! Files are first written to a staging folder. Only when all are there do they move into place.
//! A signal waits until that is done or undone. Unchanged files are not touched, and files that an
//! earlier build did not make are neither removed nor, in a folder that holds no build, replaced.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::record;

/// Lists the files of the last build, so that the next can remove those it no longer makes.
const MANIFEST: &str = ".fabric-gen-files";
const STAGING: &str = ".fabric-gen-staging";

pub struct Folder {
    dir: PathBuf,
    staging: PathBuf,
    /// Whether `dir` has yet to be made, by renaming the staging folder.
    fresh: bool,
    holds_a_build: bool,
    /// Each file of this build, and whether it was staged.
    files: Mutex<Vec<(String, bool)>>,
    _lock: File,
    signals: HeldSignals,
}

/// Holds back the signals that end a program, in this thread and those it starts, until dropped.
struct HeldSignals {
    before: SigSet,
    waiting: SignalFd,
}

impl HeldSignals {
    fn new() -> Result<HeldSignals> {
        let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
        let waiting = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;
        Ok(HeldSignals { before: signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?, waiting })
    }

    fn check(&self) -> Result<()> {
        let mut waiting = [PollFd::new(self.waiting.as_fd(), PollFlags::POLLIN)];
        ensure!(poll(&mut waiting, PollTimeout::ZERO) != Ok(1), "interrupted");
        Ok(())
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        _ = self.before.thread_set_mask();
    }
}

impl Folder {
    pub fn open(dir: &Path) -> Result<Folder> {
        let open = || -> Result<Folder> {
            let signals = HeldSignals::new()?;
            let dir = std::path::absolute(dir)?;
            let fresh = !dir.try_exists()?;
            ensure!(fresh || dir.is_dir(), "it is not a folder");
            let staging = match dir.file_name().filter(|_| fresh) {
                Some(name) => dir.with_file_name(format!("{STAGING}-{}", name.display())),
                None => dir.join(STAGING),
            };
            fs::create_dir_all(&staging)?;
            let lock = File::open(&staging)?;
            ensure!(lock.try_lock().is_ok(), "another build is writing there");
            // What a killed build left behind.
            for entry in fs::read_dir(&staging)? {
                let path = entry?.path();
                fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path))?;
            }
            let holds_a_build = [record::FILE, MANIFEST].iter().any(|name| dir.join(name).exists());
            Ok(Folder {
                dir,
                staging,
                fresh,
                holds_a_build,
                files: Mutex::default(),
                _lock: lock,
                signals,
            })
        };
        open().with_context(|| format!("cannot write to {}", dir.display()))
    }

    /// `name` is relative to the folder.
    pub fn add(&self, name: &str, content: &[u8]) -> Result<()> {
        self.signals.check()?;
        let target = self.dir.join(name);
        let add = || -> Result<()> {
            let changed = self.fresh
                || match fs::read(&target) {
                    Ok(_) if !self.holds_a_build => bail!("it exists, and no build made it"),
                    Ok(old) => old != content,
                    Err(error) if error.kind() == ErrorKind::NotFound => true,
                    Err(error) => bail!(error),
                };
            if changed {
                self.stage(name, content)?;
            }
            self.files.lock().unwrap_or_else(PoisonError::into_inner).push((name.into(), changed));
            Ok(())
        };
        add().with_context(|| format!("cannot write {}", target.display()))
    }

    fn stage(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let path = self.staging.join(name);
        let mode = if name.ends_with(".sh") { 0o777 } else { 0o666 };
        let create = || OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
        making_parents(&path, create)?.write_all(content)
    }

    /// Returns how many files were written or removed.
    pub fn commit(mut self) -> Result<usize> {
        let mut files =
            std::mem::take(self.files.get_mut().unwrap_or_else(PoisonError::into_inner));
        files.sort_unstable();
        let names: BTreeSet<&str> = files.iter().map(|(name, _)| name.as_str()).collect();
        let manifest: String = names.iter().flat_map(|name| [name, "\n"]).collect();
        let old_manifest = fs::read_to_string(self.dir.join(MANIFEST)).unwrap_or_default();
        let inside =
            |name: &&str| Path::new(name).components().all(|it| matches!(it, Component::Normal(_)));
        let stale: Vec<&str> =
            old_manifest.lines().filter(inside).filter(|it| !names.contains(it)).collect();
        let mut staged: Vec<&str> =
            files.iter().filter(|file| file.1).map(|file| file.0.as_str()).collect();
        let count = staged.len() + stale.len();
        // The record goes last: it says that the rest is in place.
        staged.sort_by_key(|&name| name == record::FILE);
        if manifest != old_manifest {
            self.stage(MANIFEST, manifest.as_bytes())?;
            staged.insert(staged.len().saturating_sub(1), MANIFEST);
        }

        let moved = match self.fresh {
            true => fs::rename(&self.staging, &self.dir),
            false => self.move_into_place(&staged, &stale),
        };
        moved.with_context(|| format!("cannot update {}", self.dir.display()))?;
        Ok(count)
    }

    /// What is replaced or removed waits in the staging folder, so that a failure can be undone.
    fn move_into_place(&self, staged: &[&str], stale: &[&str]) -> io::Result<()> {
        let mut done: Vec<(PathBuf, PathBuf)> = Vec::new();
        let mut rename = |from: PathBuf, to: PathBuf| {
            making_parents(&to, || fs::rename(&from, &to)).map(|()| done.push((from, to)))
        };
        let steps =
            stale.iter().map(|name| (name, false)).chain(staged.iter().map(|name| (name, true)));
        let result = steps.enumerate().try_for_each(|(number, (name, replace))| {
            let target = self.dir.join(name);
            if target.is_file() {
                rename(target.clone(), self.staging.join(format!(".old-{number}")))?;
            }
            if replace { rename(self.staging.join(name), target) } else { Ok(()) }
        });
        if result.is_err() {
            done.iter().rev().try_for_each(|(from, to)| fs::rename(to, from))?;
        }
        for name in if result.is_ok() { stale } else { staged } {
            let parents = Path::new(name).ancestors().skip(1).filter(|it| *it != Path::new(""));
            // This fails, as it should, on a folder that still holds something.
            parents.for_each(|parent| _ = fs::remove_dir(self.dir.join(parent)));
        }
        result
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.staging);
    }
}

fn making_parents<T>(path: &Path, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    attempt().or_else(|error| match path.parent() {
        Some(parent) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(parent).and_then(|()| attempt())
        }
        _ => Err(error),
    })
}
