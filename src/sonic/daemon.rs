//! The fabricbgpd process.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::log;

pub struct Daemon(Child);

impl Daemon {
    /// `is_warm` says that the chip has kept forwarding, whatever has become of the kernel.
    pub fn start(
        config: &Path,
        socket: &Path,
        state_dir: &Path,
        is_warm: bool,
        is_drained: bool,
    ) -> Result<Daemon> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name("fabricbgpd"));
        command
            .arg("--config")
            .arg(config)
            .arg("--socket")
            .arg(socket)
            .arg("--state-dir")
            .arg(state_dir);
        command
            .arg("--fpm")
            .args(is_warm.then_some("--graceful"))
            .args(is_drained.then_some("--drained"));
        // A signal to our group must not stop it for good when it should leave the chip forwarding.
        command.process_group(0).spawn().map(Daemon).context("cannot start fabricbgpd")
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.0.try_wait().ok().flatten();
        status.inspect(|status| log(format_args!("fabricbgpd has ended with {status}")))
    }

    /// For a warm restart its routes stay, in the chip and with its neighbors.
    pub fn stop(mut self, is_warm: bool) -> Result<()> {
        kill(
            Pid::from_raw(self.0.id() as i32),
            if is_warm { Signal::SIGUSR1 } else { Signal::SIGTERM },
        )?;
        self.0.wait()?;
        Ok(())
    }
}
