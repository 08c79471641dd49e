//! `fabric-gen lab up|exec|down|demo`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CloneFlags, setns};

use super::namespaces::Namespaces;
use super::node::SOCKET;
use super::{Daemon, become_privileged, demo, intended, keeper};
use crate::model::{Fabric, HostChoice};
use crate::wording::say;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start the fabric in the background, and wait until every rack has full ECMP.
    /// A lab that is up gets the nodes and cables that it lacks
    Up {
        intent: PathBuf,
        /// The hosts to run as well, beside those that speak BGP
        #[arg(long, value_name = "WHICH", default_value = "routed")]
        hosts: HostChoice,
    },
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
    Keep { intent: PathBuf, dir: PathBuf, hosts: HostChoice },
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.action {
        Action::Up { intent, hosts } => return up(&intent, hosts),
        Action::Exec { intent, node, command } => return exec(&intent, &node, &command),
        Action::Down { intent } => down(&crate::load::load(&intent)?)?,
        Action::Demo { intent } => {
            become_privileged()?;
            demo::run(&crate::load::load_and_warn(&intent)?.with_stand_ins(), &mut io::stdout())?;
        }
        Action::Keep { intent, dir, hosts } => keeper::keep(&intent, &dir, hosts)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn up(intent: &Path, hosts: HostChoice) -> Result<ExitCode> {
    let fabric = crate::load::load_and_warn(intent)?.with_stand_ins();
    let (name, dir) = (&fabric.name, keeper::dir_of(&fabric)?);
    if keeper::is_up(&dir) {
        keeper::send(&dir, &keeper::Request::Grow(std::path::absolute(intent)?))?;
        say(format!("The lab {name} was already up, and now has the new nodes and cables too."));
        say("Its running nodes keep their configs until `fabric-gen apply`.");
    } else if keeper::spawn(intent, &dir, hosts)? {
        let (nodes, cables) = intended::size(&fabric, hosts);
        say(format!("The lab {name} is up, with {nodes} nodes and {cables} cables."));
        say(format!("Each node's config and log are in {}/nodes.", dir.display()));
    } else {
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn down(fabric: &Fabric) -> Result<()> {
    let was_up = keeper::stop(&keeper::dir_of(fabric)?)?;
    say(format!("The lab {} is {}.", fabric.name, if was_up { "down" } else { "not up" }));
    Ok(())
}

fn exec(intent: &Path, node: &str, command: &[OsString]) -> Result<ExitCode> {
    let fabric = crate::load::load(intent)?;
    let dir = keeper::dir_of(&fabric)?;
    ensure!(keeper::is_up(&dir), "the lab {} is not up: run `fabric-gen lab up`", fabric.name);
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
