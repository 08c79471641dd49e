//! The namespaces of a node, and the privilege to make them.
//!
//! Namespaces belong to a thread, so each visit is made by a short-lived thread of its own and the
//! caller never leaves the host's.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, panic, thread};

use anyhow::{Context, Result, bail};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::sethostname;

const NO_USER_NAMESPACES: &str = "the lab needs root or user namespaces, and has neither. \
    Run it with sudo, or allow them: `sysctl kernel.unprivileged_userns_clone=1` and a \
    user.max_user_namespaces above 0, or on Ubuntu \
    `sysctl kernel.apparmor_restrict_unprivileged_userns=0`. A container must be --privileged";

/// Returns if this process may make namespaces. Otherwise it starts the program afresh, with the
/// same arguments, as the root of a new user namespace.
pub fn become_privileged() -> Result<()> {
    if on_own_thread(|| unshare(CloneFlags::CLONE_NEWNET)).is_ok() {
        return Ok(());
    }
    let as_root = || {
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user"]);
        command
    };
    let trial = as_root().args(["--net", "--mount", "true"]).output();
    let trial = trial.context("cannot run unshare: install util-linux")?;
    if !trial.status.success() {
        bail!("{NO_USER_NAMESPACES} ({})", String::from_utf8_lossy(&trial.stderr).trim());
    }
    let error = as_root().arg(env::current_exe()?).args(env::args_os().skip(1)).exec();
    Err(error).context("cannot enter a user namespace")
}

pub fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|e| panic::resume_unwind(e))
}

pub struct Namespaces {
    net: File,
    uts: File,
    mnt: File,
    pid: File,
}

impl Namespaces {
    /// New namespaces, in which `run` appears as /run. Programs join the PID namespace of `init`.
    pub fn create(hostname: &str, run: &Path, init: u32) -> Result<Namespaces> {
        on_own_thread(|| -> Result<_> {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWNS)?;
            sethostname(hostname)?;
            mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, NO_DATA)?;
            bind(run, "/run")?;
            // So that /sys/class/net shows the node's ports. The kernel refuses where parts of
            // /sys are masked, and the lab itself does not need it.
            _ = mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::MS_RDONLY, NO_DATA);
            let own = |kind| File::open(format!("/proc/thread-self/ns/{kind}"));
            let pid = File::open(format!("/proc/{init}/ns/pid"))?;
            Ok(Namespaces { net: own("net")?, uts: own("uts")?, mnt: own("mnt")?, pid })
        })
        .with_context(|| format!("cannot make the namespaces of {hostname}"))
    }

    /// Opens a folder such as /proc/PID/ns.
    pub fn open(dir: &Path) -> Result<Namespaces> {
        let open = |kind| {
            let path = dir.join(kind);
            File::open(&path).with_context(|| format!("cannot open {}", path.display()))
        };
        Ok(Namespaces {
            net: open("net")?,
            uts: open("uts")?,
            mnt: open("mnt")?,
            pid: open("pid")?,
        })
    }

    /// Makes a folder that another process can [`open`](Self::open) while this one lives.
    pub fn publish(&self, dir: &Path) -> Result<()> {
        fs::create_dir_all(dir)?;
        for (kind, file) in self.all() {
            std::os::unix::fs::symlink(path_of(file)?, dir.join(kind))?;
        }
        Ok(())
    }

    pub fn net_path(&self) -> Result<PathBuf> {
        path_of(&self.net)
    }

    pub fn enter_network(&self) -> Result<()> {
        setns(&self.net, CloneFlags::empty()).context("cannot enter the network namespace")
    }

    /// After this the calling thread can start programs, but no threads.
    pub fn enter_all(&self) -> Result<()> {
        unshare(CloneFlags::CLONE_FS)?;
        for (kind, file) in self.all() {
            setns(file, CloneFlags::empty())
                .with_context(|| format!("cannot enter the {kind} namespace"))?;
        }
        Ok(())
    }

    fn all(&self) -> [(&str, &File); 4] {
        [("net", &self.net), ("uts", &self.uts), ("mnt", &self.mnt), ("pid", &self.pid)]
    }
}

const NO_DATA: Option<&str> = None;

pub fn bind(source: &Path, target: &str) -> Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, NO_DATA)
        .with_context(|| format!("cannot mount {} on {target}", source.display()))
}

fn path_of(file: &File) -> Result<PathBuf> {
    Ok(fs::canonicalize("/proc/self")?.join("fd").join(file.as_raw_fd().to_string()))
}
