//! The background process that owns a lab between `lab up` and `lab down`.
//!
//! Its folder is named after the fabric, and holds its socket and links to every node's namespaces.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fabricbgpd::daemon::RESTART_STATUS;
use nix::sys::prctl::set_pdeathsig;
use nix::unistd::{dup2_stderr, dup2_stdout, geteuid, setsid};
use serde::{Deserialize, Serialize};
use socket2::SockRef;

use super::intended::BOOT_FOLDERS;
use super::{Lab, Signal, become_privileged, by_short_path, wait_for};
use crate::model::{Fabric, HostChoice};

const CONVERGENCE: Duration = Duration::from_secs(120);
const SOCKET: &str = "keeper.sock";
/// How often it looks for daemons that have exited to be restarted.
const ROUND: Duration = Duration::from_millis(200);

/// Holds the lab's choice of hosts.
const HOSTS_FILE: &str = "hosts";

/// Answered by hanging up, after the error if there was one. Each path is that of an intent.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Add the machines and cables that the lab lacks, and leave the others and their new ports alone.
    Grow(PathBuf),
    /// The same, and change the stand-ins and the management addresses.
    PrepareSite(PathBuf),
    /// Remove the machines and cables that the intent lacks.
    Prune(PathBuf),
    Stop,
}

pub fn dir_of(fabric: &Fabric) -> Result<PathBuf> {
    let dir = env::temp_dir().join(format!("fabric-lab-{}-{}", geteuid(), fabric.name));
    if let Ok(found) = dir.symlink_metadata() {
        let ours = found.is_dir() && found.uid() == geteuid().as_raw();
        ensure!(ours, "{} is not yours: set TMPDIR to another folder", dir.display());
    }
    Ok(path::absolute(dir)?)
}

/// The janitor holds the folder's lock for as long as anything of the lab is left.
pub fn is_up(dir: &Path) -> bool {
    File::open(dir).is_ok_and(|dir| dir.try_lock_shared().is_err())
}

pub fn hosts_in(dir: &Path) -> HostChoice {
    let stored = fs::read(dir.join(HOSTS_FILE)).ok();
    stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

pub fn has_machine(dir: &Path, name: &str) -> bool {
    dir.join("namespaces").join(name).exists()
}

/// Starts a keeper, and waits until its lab is ready. If that fails, the keeper has said why.
pub fn spawn(intent: &Path, dir: &Path, hosts: HostChoice) -> Result<bool> {
    let mut keeper = Command::new(env::current_exe()?);
    let hosts = hosts.to_possible_value().context("a hidden choice of hosts")?;
    keeper.args(["lab", "keep", "--"]).arg(intent).arg(dir).arg(hosts.get_name());
    let mut keeper = keeper.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut stdout = BufReader::new(keeper.stdout.take().context("no pipe")?);
    let ready = stdout.read_line(&mut String::new())? > 0;
    if !ready {
        keeper.wait()?;
    }
    Ok(ready)
}

/// Returns once nothing of the lab is left. False if it was not up.
pub fn stop(dir: &Path) -> Result<bool> {
    let was_up = is_up(dir);
    // With no keeper to answer, the janitor is already at work.
    _ = send(dir, &Request::Stop);
    wait_for(CONVERGENCE, || {
        ensure!(!is_up(dir), "{} is in use", dir.display());
        Ok(was_up)
    })
}

pub fn send(dir: &Path, request: &Request) -> Result<()> {
    let keeper = by_short_path(dir, SOCKET, UnixStream::connect)?;
    serde_json::to_writer(&keeper, request)?;
    keeper.shutdown(Shutdown::Write)?;
    let error = io::read_to_string(keeper)?;
    ensure!(error.is_empty(), error);
    Ok(())
}

pub fn keep(intent: &Path, dir: &Path, hosts: HostChoice) -> Result<()> {
    become_privileged()?;
    // Until the lab is ready, whatever ends `lab up` ends the lab.
    set_pdeathsig(Signal::SIGKILL)?;
    // A crash of the machine leaves the folder behind.
    if dir.exists() && !is_up(dir) {
        fs::remove_dir_all(dir)?;
    }
    let made = DirBuilder::new().mode(0o700).create(dir);
    made.with_context(|| format!("cannot make {}", dir.display()))?;
    let mut lab = Lab::in_dir(dir.to_owned())?;
    let requests = by_short_path(dir, SOCKET, UnixListener::bind)?;
    symlink(fs::canonicalize("/proc/self")?.join("ns/user"), dir.join("user"))?;
    fs::write(dir.join(HOSTS_FILE), serde_json::to_vec(&hosts)?)?;
    let fabric = load(intent)?;
    add_and_start(&mut lab, &fabric, hosts)?;
    if let Err(error) = wait_for(CONVERGENCE, || lab.check_ecmp(&fabric)) {
        eprintln!("warning: the lab stays up, but has not converged: {error:#}");
    }
    report_ready_and_detach()?;

    SockRef::from(&requests).set_read_timeout(Some(ROUND))?;
    loop {
        let Ok((mut client, _)) = requests.accept() else {
            restart_daemons(&lab);
            continue;
        };
        let outcome = match serde_json::from_reader(&client) {
            Ok(Request::Stop) => {
                drop(lab);
                return Ok(());
            }
            Ok(Request::Grow(intent)) => {
                load(&intent).and_then(|it| add_and_start(&mut lab, &it, hosts))
            }
            Ok(Request::PrepareSite(intent)) => load(&intent).and_then(|fabric| {
                add_and_start(&mut lab, &fabric, hosts)?;
                lab.follow_site(&fabric, hosts)
            }),
            Ok(Request::Prune(intent)) => load(&intent).and_then(|it| prune(&mut lab, &it, hosts)),
            Err(error) => Err(error.into()),
        };
        if let Err(error) = outcome {
            _ = write!(client, "{error:#}");
        }
    }
}

fn load(intent: &Path) -> Result<Fabric> {
    Ok(crate::load::load(intent)?.with_stand_ins())
}

fn prune(lab: &mut Lab, fabric: &Fabric, hosts: HostChoice) -> Result<()> {
    for name in lab.prune(fabric, hosts)? {
        fs::remove_dir_all(lab.dir().join("namespaces").join(name))?;
    }
    Ok(())
}

fn add_and_start(lab: &mut Lab, fabric: &Fabric, hosts: HostChoice) -> Result<()> {
    let mut added = lab.add_machines(fabric, hosts)?;
    for node in &added {
        // So `apply` finds the node's own boot files, and never those of this machine.
        BOOT_FOLDERS.iter().try_for_each(|(own, hosts)| node.hide(own, hosts))?;
        node.namespaces().publish(&lab.dir().join("namespaces").join(node.name()))?;
    }
    added.retain(|node| node.config_path().exists());
    super::start_all(&added)
}

fn report_ready_and_detach() -> Result<()> {
    set_pdeathsig(None)?;
    setsid()?;
    env::set_current_dir("/")?;
    let null = File::options().write(true).open("/dev/null")?;
    dup2_stderr(&null)?;
    writeln!(io::stdout(), "ready")?;
    Ok(dup2_stdout(&null)?)
}

/// As systemd does after `fabricctl restart`. A daemon that then fails says why in its log.
fn restart_daemons(lab: &Lab) {
    for node in lab.nodes() {
        if node.exit_status().and_then(|status| status.code()) == Some(RESTART_STATUS.into()) {
            _ = node.start();
        }
    }
}
