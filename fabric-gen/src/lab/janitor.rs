//! The process that cleans up after a lab, even one whose owner was killed.
//!
//! It is the first process of the PID namespace that all of the lab's programs run in, and waits
//! on a pipe that only the owner holds. When that closes, it ends them and removes the folder.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{io, thread};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};

use super::namespaces::on_own_thread;

const SCRIPT: &str = r#"read -r _; [ $$ = 1 ] && kill -KILL -1; wait; exec rm -rf -- "$1""#;

pub struct Janitor {
    process: Option<Child>,
    pid: u32,
}

impl Janitor {
    /// Takes charge of `dir`, which stays locked until it is gone.
    pub fn start(dir: &Path) -> Result<Janitor> {
        let lock = File::open(dir).with_context(|| format!("cannot open {}", dir.display()))?;
        lock.try_lock().with_context(|| format!("another lab is using {}", dir.display()))?;
        let process = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWPID).context("cannot make a PID namespace")?;
            let mut command = Command::new("/bin/sh");
            command.args(["-c", SCRIPT, "fabric-lab-janitor"]).arg(dir).process_group(0);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(lock);
            command.spawn().context("cannot run /bin/sh")
        })?;
        Ok(Janitor { pid: process.id(), process: Some(process) })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        drop(process.stdin.take());
        if let Some(mut stdout) = process.stdout.take() {
            _ = io::copy(&mut stdout, &mut io::sink());
        }
        // Its work is done, but it cannot be reaped before everything else in its namespace is,
        // and our caller may still hold a child.
        thread::spawn(move || process.wait());
    }
}
