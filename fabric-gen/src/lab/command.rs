//! `fabric-gen lab up|exec|down|demo`.
//!
//! A lab that is up belongs to a keeper: this program, running in the background. Its folder is
//! named after the fabric, and holds the keeper's socket and links to every node's namespaces.

use std::env;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CloneFlags, setns};
use nix::sys::prctl::set_pdeathsig;
use nix::unistd::{dup2_stderr, dup2_stdout, geteuid, setsid};

use super::namespaces::Namespaces;
use super::node::SOCKET;
use super::{Daemon, Lab, Signal, become_privileged, demo, wait_for};
use crate::model::Fabric;

const CONVERGENCE: Duration = Duration::from_secs(120);
const KEEPER_SOCKET: &str = "keeper.sock";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start the fabric in the background, and wait until every rack has full ECMP
    Up { intent: PathBuf },
    /// Run a command in a node of a lab that is up, and exit as it does
    Exec {
        intent: PathBuf,
        node: String,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Stop the lab, and remove all that belongs to it
    Down { intent: PathBuf },
    /// Start the fabric, show it, cut a link under traffic, and clean up
    Demo { intent: PathBuf },
    #[command(hide = true)]
    Keep { intent: PathBuf, dir: PathBuf },
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.action {
        Action::Up { intent } => up(&intent),
        Action::Exec { intent, node, command } => exec(&intent, &node, &command),
        Action::Down { intent } => down(&crate::load(&intent)?),
        Action::Demo { intent } => {
            become_privileged()?;
            demo::run(&crate::load_and_warn(&intent)?.with_stand_ins(), &mut io::stdout())?;
            Ok(ExitCode::SUCCESS)
        }
        Action::Keep { intent, dir } => keep(&intent, &dir),
    }
}

fn dir_of(fabric: &Fabric) -> Result<PathBuf> {
    let dir = env::temp_dir().join(format!("fabric-lab-{}-{}", geteuid(), fabric.name));
    if let Ok(found) = dir.symlink_metadata() {
        let ours = found.is_dir() && found.uid() == geteuid().as_raw();
        ensure!(ours, "{} is not yours: set TMPDIR to another folder", dir.display());
    }
    Ok(std::path::absolute(dir)?)
}

/// The janitor holds the folder's lock for as long as anything of the lab is left.
fn is_up(dir: &Path) -> bool {
    File::open(dir).is_ok_and(|dir| dir.try_lock_shared().is_err())
}

fn up(intent: &Path) -> Result<ExitCode> {
    let fabric = crate::load_and_warn(intent)?.with_stand_ins();
    let dir = dir_of(&fabric)?;
    ensure!(!is_up(&dir), "the lab {} is already up: run `fabric-gen lab down`", fabric.name);
    let mut keeper = Command::new(env::current_exe()?);
    keeper.args(["lab", "keep", "--"]).arg(intent).arg(&dir);
    let mut keeper = keeper.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut ready = String::new();
    BufReader::new(keeper.stdout.take().context("no pipe")?).read_line(&mut ready)?;
    if ready.is_empty() {
        // It has said why.
        keeper.wait()?;
        return Ok(ExitCode::FAILURE);
    }
    let (nodes, cables) = (fabric.nodes.len(), fabric.links.len());
    let mut out = io::stdout();
    writeln!(out, "The lab {} is up, with {nodes} nodes and {cables} cables.", fabric.name)?;
    writeln!(out, "Each node's config and log are in {}/nodes.", dir.display())?;
    Ok(ExitCode::SUCCESS)
}

fn keep(intent: &Path, dir: &Path) -> Result<ExitCode> {
    become_privileged()?;
    // Until the lab is ready, whatever ends `lab up` ends the lab.
    set_pdeathsig(Signal::SIGKILL)?;
    let fabric = crate::load(intent)?.with_stand_ins();
    // A crash of the machine leaves the folder behind.
    if dir.exists() && !is_up(dir) {
        fs::remove_dir_all(dir)?;
    }
    let made = DirBuilder::new().mode(0o700).create(dir);
    made.with_context(|| format!("cannot make {}", dir.display()))?;
    let mut lab = Lab::in_dir(dir.to_owned())?;
    let requests = super::by_short_path(dir, KEEPER_SOCKET, UnixListener::bind)?;
    lab.add_fabric(&fabric)?;
    for node in lab.nodes() {
        node.namespaces().publish(&dir.join("namespaces").join(node.name()))?;
    }
    std::os::unix::fs::symlink(fs::canonicalize("/proc/self")?.join("ns/user"), dir.join("user"))?;
    lab.start()?;
    if let Err(error) = wait_for(CONVERGENCE, || lab.check_ecmp(&fabric)) {
        eprintln!("warning: the lab stays up, but has not converged: {error:#}");
    }

    set_pdeathsig(None)?;
    setsid()?;
    env::set_current_dir("/")?;
    let null = File::options().write(true).open("/dev/null")?;
    dup2_stderr(&null)?;
    writeln!(io::stdout(), "ready")?;
    dup2_stdout(&null)?;
    // The only request is to stop, and hanging up says that all is gone.
    let request = requests.accept()?;
    drop(lab);
    drop(request);
    Ok(ExitCode::SUCCESS)
}

fn down(fabric: &Fabric) -> Result<ExitCode> {
    let dir = dir_of(fabric)?;
    if !is_up(&dir) {
        writeln!(io::stdout(), "The lab {} is not up.", fabric.name)?;
        return Ok(ExitCode::SUCCESS);
    }
    // With no keeper to answer, the janitor is already at work.
    if let Ok(mut keeper) = super::by_short_path(&dir, KEEPER_SOCKET, UnixStream::connect) {
        _ = io::copy(&mut keeper, &mut io::sink());
    }
    wait_for(CONVERGENCE, || {
        ensure!(!is_up(&dir), "{} is in use", dir.display());
        Ok(())
    })?;
    writeln!(io::stdout(), "The lab {} is down.", fabric.name)?;
    Ok(ExitCode::SUCCESS)
}

fn exec(intent: &Path, node: &str, command: &[OsString]) -> Result<ExitCode> {
    let fabric = crate::load(intent)?;
    let dir = dir_of(&fabric)?;
    ensure!(is_up(&dir), "the lab {} is not up: run `fabric-gen lab up`", fabric.name);
    let mut nodes = fs::read_dir(dir.join("namespaces"))?.flatten();
    let Some(found) = nodes.find(|entry| entry.file_name() == node) else {
        bail!("the lab {} has no node {node:?}", fabric.name);
    };
    let namespaces = Namespaces::open(&found.path())?;
    let (path, cwd) = (Daemon::OURS.search_path()?, env::current_dir()?);
    let user = File::open(dir.join("user"))?;
    if user.metadata()?.ino() != fs::metadata("/proc/self/ns/user")?.ino() {
        setns(user, CloneFlags::CLONE_NEWUSER).context("cannot enter the user namespace")?;
    }
    namespaces.enter_all()?;
    // A folder below /run is out of the node's sight.
    _ = env::set_current_dir(cwd);
    let status = Command::new("sh")
        .args(["-c", WITH_OWN_PROC, "fabric-gen"])
        .args(command)
        .env("PATH", path)
        .env("FABRICBGPD_SOCKET", SOCKET)
        .status()?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)))
}

/// So that `ps` and `kill` agree on process ids. The kernel refuses where /proc is partly masked.
const WITH_OWN_PROC: &str = r#"
    unshare --mount-proc true 2>/dev/null && exec unshare --mount-proc -- "$@"
    exec "$@"
"#;
