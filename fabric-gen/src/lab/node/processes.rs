//! Starting, signalling and stopping the routing daemon of a node.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Node, SOCKET};
use crate::lab::daemon::{Daemon, Kind};
use crate::lab::namespaces::{bind, on_own_thread};
use crate::lab::{by_short_path, wait_for};
use crate::output::FRR_KEYS_SCRIPT;

const PATIENCE: Duration = Duration::from_secs(60);

/// A node's daemon and its processes, of which FRR has several. The last one speaks BGP.
#[derive(Default)]
pub struct Processes {
    daemon: Daemon,
    running: Vec<(&'static str, Child)>,
}

impl Drop for Processes {
    fn drop(&mut self) {
        for (_, child) in &mut self.running {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

impl Node {
    pub fn daemon(&self) -> Daemon {
        self.processes().daemon
    }

    /// Chooses the daemon and writes its config. A running daemon is not told.
    pub fn configure(&self, daemon: Daemon, config: &str) -> Result<()> {
        self.processes().daemon = daemon;
        Ok(fs::write(self.config_path(), config)?)
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir().join(self.daemon().config_file())
    }

    /// What the daemon has printed, over all its lives.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    fn log_path(&self) -> PathBuf {
        self.dir().join("daemon.log")
    }

    /// Starts those of the daemon's processes that are not running, and waits until it takes
    /// commands.
    pub fn start(&self) -> Result<()> {
        let config = format!("/run/{}", self.daemon().config_file());
        match self.daemon().kind {
            Kind::Fabricbgpd => self.start_ours(&[]),
            Kind::Frr => self.start_frr(&[]),
            Kind::Bird => self.start_bird(&[]),
            Kind::Gobgp => {
                self.launch(
                    "gobgpd",
                    &["--config-file", &config, "--pprof-disable", "--log-plain"],
                )?;
                wait_for(PATIENCE, || self.run("gobgp", &["global"])).map(drop)
            }
            Kind::Exabgp => {
                fs::write(self.dir().join("exabgp.env"), EXABGP_ENVIRONMENT)?;
                self.launch("python3-exabgp", &["--env", "/run/exabgp.env", &config])
            }
        }
    }

    /// Starts the daemon after a graceful restart. Only BIRD has to be told.
    pub fn start_warm(&self) -> Result<()> {
        match self.daemon().kind {
            Kind::Bird => self.start_bird(&["-R"]),
            _ => self.start(),
        }
    }

    pub fn start_ours(&self, flags: &[&str]) -> Result<()> {
        self.launch(
            "fabricbgpd",
            &[&["--config", "/run/fabricbgpd.yaml", "--socket", SOCKET], flags].concat(),
        )?;
        self.await_socket("fabricbgpd.sock")
    }

    fn start_bird(&self, flags: &[&str]) -> Result<()> {
        fs::create_dir_all(self.dir().join("bird"))?;
        self.launch("bird", &[&["-f", "-c", "/run/bird.conf"], flags].concat())?;
        self.await_socket("bird/bird.ctl")
    }

    pub fn start_frr(&self, zebra_flags: &[&str]) -> Result<()> {
        if !self.dir().join("pam.d").exists() {
            self.make_room_for_frr()?;
        }
        let config = fs::read_to_string(self.config_path())?;
        // Only a release that has mgmtd beside its zebra needs it.
        let mgmtd = self.shell("z=$(command -v zebra); test -e \"${z%/*}/mgmtd\"").is_ok();
        let programs = [
            ("mgmtd", mgmtd),
            ("zebra", true),
            ("staticd", config.contains("ip route ") || config.contains("ipv6 route ")),
            ("bfdd", config.contains("bfd")),
            ("bgpd", true),
        ];
        for (program, _) in programs.into_iter().filter(|&(_, needed)| needed) {
            let flags = [
                "-u",
                "root",
                "-g",
                "root",
                "-P",
                "0",
                "--log",
                "stdout",
                "--log-level",
                "informational",
            ];
            self.launch(
                program,
                &[&flags[..], if program == "zebra" { zebra_flags } else { &[] }].concat(),
            )?;
            // A program that finds zebra missing waits seconds before it tries again.
            self.await_socket(&format!("frr/{program}.vty"))?;
        }
        self.run("vtysh", &["-f", "/run/frr.conf"])?;
        if self.dir().join(FRR_KEYS_SCRIPT).exists() {
            self.shell(&format!(
                "umask 077; sh /run/{FRR_KEYS_SCRIPT} > /run/keys.conf; vtysh -f /run/keys.conf"
            ))?;
        }
        Ok(())
    }

    /// FRR insists on its own groups and PAM service, and writes to fixed places outside /run.
    fn make_room_for_frr(&self) -> Result<()> {
        // An image may have this folder, empty and owned by the user frr.
        _ = fs::remove_dir(self.dir().join("frr"));
        for dir in ["frr", "pam.d", "var-tmp", "var-lib/frr"] {
            fs::create_dir_all(self.dir().join(dir))?;
        }
        fs::write(self.dir().join("group"), "root:x:0:\nfrr:x:0:root\nfrrvty:x:0:root\n")?;
        fs::write(self.dir().join("pam.d/frr"), FRR_PAM_SERVICE)?;
        on_own_thread(|| {
            self.namespaces().enter_all()?;
            bind(Path::new("/run/group"), "/etc/group")?;
            bind(Path::new("/run/pam.d"), "/etc/pam.d")?;
            bind(Path::new("/run/var-lib"), "/var/lib")?;
            bind(Path::new("/run/var-tmp"), "/var/tmp")?;
            // An installed FRR would read the host's own configs.
            match Path::new("/etc/frr").exists() {
                true => bind(Path::new("/run/var-lib/frr"), "/etc/frr"),
                false => Ok(()),
            }
        })
    }

    fn launch(&self, program: &'static str, args: &[&str]) -> Result<()> {
        let mut processes = self.processes();
        processes.running.retain_mut(|(_, child)| matches!(child.try_wait(), Ok(None)));
        if processes.running.iter().any(|&(name, _)| name == program) {
            return Ok(());
        }
        let log = File::options().create(true).append(true).open(self.log_path())?;
        let mut command = Command::new(program);
        command.args(args).process_group(0).env_remove("NOTIFY_SOCKET");
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let daemon = processes.daemon;
        let child = self.spawn_beside(daemon, &mut command);
        let child = child.map_err(|error| daemon.locate(program).err().unwrap_or(error))?;
        processes.running.push((program, child));
        Ok(())
    }

    fn await_socket(&self, name: &str) -> Result<()> {
        let exited = wait_for(PATIENCE, || match self.exit_status() {
            Some(status) => Ok(Some(status)),
            None => by_short_path(self.dir(), name, UnixStream::connect).map(|_| None),
        })?;
        exited.map_or(Ok(()), |status| {
            bail!("the daemon of {} ended with {status}:\n{}", self.name(), self.log())
        })
    }

    /// How the process that speaks BGP ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.processes().running.last_mut()?.1.try_wait().ok()?
    }

    /// The daemon's running processes, as this process sees them. The last one speaks BGP.
    pub fn pids(&self) -> Vec<u32> {
        let mut processes = self.processes();
        let children = processes.running.iter_mut().map(|(_, child)| child);
        children
            .filter_map(|child| matches!(child.try_wait(), Ok(None)).then(|| child.id()))
            .collect()
    }

    /// Signals the process that speaks BGP.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.pids().pop().filter(|_| self.exit_status().is_none());
        send(pid.with_context(|| format!("no daemon runs in {}", self.name()))?, signal)
    }

    pub fn wait_for_exit(&self) -> Result<ExitStatus> {
        wait_for(PATIENCE, || self.exit_status().with_context(|| format!("{} runs", self.name())))
    }

    /// Signals all of the daemon's processes, and waits until they have ended.
    pub fn stop_with(&self, signal: Signal) -> Result<()> {
        for pid in self.pids().into_iter().rev() {
            send(pid, signal)?;
            wait_for(PATIENCE, || {
                ensure!(!self.pids().contains(&pid), "{} outlives {signal}", self.name());
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn send(pid: u32, signal: Signal) -> Result<()> {
    Ok(kill(Pid::from_raw(pid.try_into()?), signal)?)
}

const EXABGP_ENVIRONMENT: &str =
    "[exabgp.daemon]\nuser = 'root'\ndrop = false\n[exabgp.api]\ncli = false\n";

const FRR_PAM_SERVICE: &str = "auth sufficient pam_permit.so\naccount sufficient pam_permit.so\n";
