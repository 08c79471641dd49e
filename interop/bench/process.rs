//! What the kernel has on record about the daemons' processes, and about this machine.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::time::clock_getcpuclockid;
use nix::unistd::{Pid, gettid};
use support::{Node, PATIENCE, must};

pub fn cores() -> usize {
    must(std::thread::available_parallelism()).get()
}

/// The CPU time of all their processes and threads, in the kernel too.
pub fn cpu(nodes: &[Node]) -> Duration {
    let of = |pid: u32| must(must(clock_getcpuclockid(Pid::from_raw(pid.cast_signed()))).now());
    nodes.iter().flat_map(|node| node.pids()).map(|pid| Duration::from(of(pid))).sum()
}

/// Anonymous memory, in megabytes.
pub fn memory(node: &Node) -> f64 {
    node.memory() as f64 * 1024.0 / 1e6
}

/// Waits until the daemons together use little more than keepalives take, for longer than any of
/// their batching timers.
pub fn await_rest(nodes: &[Node]) {
    const SPAN: Duration = Duration::from_millis(250);
    let start = Instant::now();
    loop {
        let before = cpu(nodes);
        sleep(SPAN);
        if cpu(nodes) - before < SPAN / 20 + SPAN / 500 * nodes.len() as u32 {
            return;
        }
        assert!(start.elapsed() < 2 * PATIENCE, "the daemons never come to rest");
    }
}

/// Runs `work` on a thread that the daemons cannot push aside, nor the threads that it starts.
/// That takes root. An ordinary user gets an ordinary thread, and coarser figures.
pub fn in_real_time<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let elevated = || {
        raise_priority();
        work()
    };
    std::thread::scope(|scope| scope.spawn(elevated).join())
        .unwrap_or_else(|it| std::panic::resume_unwind(it))
}

fn raise_priority() -> bool {
    let mut chrt = Command::new("chrt");
    chrt.args(["--fifo", "--pid", "1", &gettid().to_string()]).stderr(Stdio::null());
    must(chrt.status()).success()
}

/// One line on the hardware and the kernel.
pub fn machine() -> String {
    let read = |path| must(std::fs::read_to_string(path));
    let info = read("/proc/cpuinfo");
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let release = read("/proc/sys/kernel/osrelease");
    let release = release.trim().split('-').next().unwrap_or_default();
    let priority = if in_real_time(raise_priority) { "real-time" } else { "ordinary" };
    format!("{} cores of {model}, Linux {release}, test traffic at {priority} priority", cores())
}
