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
use fabricbgpd::daemon::RESTART_STATUS;
use nix::sys::prctl::set_pdeathsig;
use nix::unistd::{dup2_stderr, dup2_stdout, geteuid, setsid};
use serde::{Deserialize, Serialize};
use socket2::SockRef;

use super::{Lab, Signal, become_privileged, by_short_path, wait_for};
use crate::model::Fabric;

const CONVERGENCE: Duration = Duration::from_secs(120);
const SOCKET: &str = "keeper.sock";
/// How often it looks for daemons that have exited to be restarted.
const ROUND: Duration = Duration::from_millis(200);

/// Answered by hanging up, after the error if there was one.
#[derive(Serialize, Deserialize)]
enum Request {
    Grow(PathBuf),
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

/// Starts a keeper, and waits until its lab is ready. If that fails, the keeper has said why.
pub fn spawn(intent: &Path, dir: &Path) -> Result<bool> {
    let mut keeper = Command::new(env::current_exe()?);
    keeper.args(["lab", "keep", "--"]).arg(intent).arg(dir);
    let mut keeper = keeper.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut stdout = BufReader::new(keeper.stdout.take().context("no pipe")?);
    let ready = stdout.read_line(&mut String::new())? > 0;
    if !ready {
        keeper.wait()?;
    }
    Ok(ready)
}

/// Gives the intent's lab the nodes and cables that it lacks, and leaves the running nodes'
/// configs and new ports alone. False if that lab is not up.
pub fn grow(intent: &Path) -> Result<bool> {
    let dir = dir_of(&crate::load::load(intent)?)?;
    let up = is_up(&dir);
    if up {
        ask(&dir, &Request::Grow(path::absolute(intent)?))?;
    }
    Ok(up)
}

/// Returns once nothing of the lab is left. False if it was not up.
pub fn stop(dir: &Path) -> Result<bool> {
    let was_up = is_up(dir);
    // With no keeper to answer, the janitor is already at work.
    _ = ask(dir, &Request::Stop);
    wait_for(CONVERGENCE, || {
        ensure!(!is_up(dir), "{} is in use", dir.display());
        Ok(was_up)
    })
}

fn ask(dir: &Path, request: &Request) -> Result<()> {
    let keeper = by_short_path(dir, SOCKET, UnixStream::connect)?;
    serde_json::to_writer(&keeper, request)?;
    keeper.shutdown(Shutdown::Write)?;
    let error = io::read_to_string(keeper)?;
    ensure!(error.is_empty(), error);
    Ok(())
}

pub fn keep(intent: &Path, dir: &Path) -> Result<()> {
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
    let fabric = add_and_start(&mut lab, intent)?;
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
        match serde_json::from_reader(&client) {
            Ok(Request::Stop) => {
                drop(lab);
                return Ok(());
            }
            Ok(Request::Grow(intent)) => {
                if let Err(error) = add_and_start(&mut lab, &intent) {
                    _ = write!(client, "{error:#}");
                }
            }
            Err(error) => _ = write!(client, "{error}"),
        }
    }
}

fn add_and_start(lab: &mut Lab, intent: &Path) -> Result<Fabric> {
    let fabric = crate::load::load(intent)?.with_stand_ins();
    let added = lab.add_fabric(&fabric)?;
    for node in &added {
        node.namespaces().publish(&lab.dir().join("namespaces").join(node.name()))?;
    }
    super::start_all(&added)?;
    Ok(fabric)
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
