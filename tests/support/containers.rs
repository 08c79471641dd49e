//! Docker containers that last only as long as their owner.

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, process};

use crate::{Daemon, Result, ensure, eventually, must};

/// What the daemons need. Many engines cannot grant all of `--privileged`.
pub const ROUTER_FLAGS: [&str; 5] = [
    "--cap-add=NET_ADMIN",
    "--cap-add=NET_RAW",
    "--cap-add=SYS_ADMIN",
    "--sysctl=net.ipv6.conf.all.disable_ipv6=0",
    "--sysctl=net.ipv6.conf.default.disable_ipv6=0",
];

/// The image that `make images` builds for a daemon, or the one in FRR10_IMAGE and its like.
pub fn image_of(daemon: Daemon) -> String {
    env::var(format!("{}_IMAGE", daemon.to_string().to_uppercase())).unwrap_or_else(
        |_| match daemon {
            Daemon::OURS => "fabricbgpd:latest".to_owned(),
            _ => format!("fabricbgpd-peer:{daemon}"),
        },
    )
}

pub fn docker(args: &[impl AsRef<str>]) -> Result<String> {
    let args: Vec<&str> = args.iter().map(AsRef::as_ref).collect();
    let output = Command::new("docker").args(&args).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "docker {}: {complaint}", args.join(" "));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// The first process of a running container, as the host sees it.
pub fn pid_of(container: &str) -> Result<u32> {
    let pid = docker(&["inspect", "--format", "{{.State.Pid}}", container])?.parse()?;
    ensure!(pid != 0, "{container} is not running");
    Ok(pid)
}

/// A container with no network that only waits for its input to end, and is then removed.
pub struct Container {
    client: Child,
    pub pid: u32,
}

impl Container {
    pub fn start(hostname: &str, image: &str) -> Container {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let serial = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = format!("fabric-lab-{}-{serial}-{hostname}", process::id());
        must(docker(&["image", "inspect", image]));
        let mut command = Command::new("docker");
        command.args(["run", "--rm", "--interactive", "--network=none"]).args(ROUTER_FLAGS);
        command.args(["--name", &name, "--hostname", hostname, "--entrypoint=cat", image]);
        let client = must(command.stdin(Stdio::piped()).spawn());
        let pid = eventually(|| {
            let pid = pid_of(&name)?;
            // Docker gives the id a moment before the container's own program has begun.
            ensure!(std::fs::read_to_string(format!("/proc/{pid}/comm"))? == "cat\n");
            Ok(pid)
        });
        Container { client, pid }
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // Waiting closes its input.
        _ = self.client.wait();
    }
}
