//! `fabric-gen lab`, run as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use nix::sys::signal::killpg;
use nix::unistd::{Pid, geteuid};
use support::{Daemon, Signal, assert_has, expect_eq, must};
use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// A folder with the programs and the three-line intent, for a user who is not root.
struct Desk(TempDir);

impl Desk {
    fn new() -> Desk {
        let desk = Desk(must(tempfile::tempdir()));
        for program in ["fabric-gen", "fabricbgpd", "fabricctl"] {
            // By another process, as a file that we hold open for writing could not be run.
            let mut copy = Command::new("cp");
            assert!(
                must(copy.arg(must(Daemon::OURS.locate(program))).arg(desk.0.path()).status())
                    .success()
            );
        }
        must(fs::write(desk.0.path().join("small.yaml"), "name: small\nspines: 2\nleaves: 4\n"));
        must(fs::create_dir(desk.0.path().join("tmp")));
        for dir in [desk.0.path(), &desk.0.path().join("tmp")] {
            must(fs::set_permissions(dir, fs::Permissions::from_mode(0o777)));
        }
        desk
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(self.0.path().join("fabric-gen"));
        command.arg("lab").args(args.split(' ')).current_dir(&self.0);
        command.env("TMPDIR", self.0.path().join("tmp"));
        // Root in a user namespace has no other user to become, and is no real root anyway.
        if geteuid().is_root()
            && must(fs::read_to_string("/proc/self/uid_map")).contains("4294967295")
        {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn output(&self, args: &str) -> Output {
        must(self.command(args).output())
    }

    #[track_caller]
    fn lab(&self, args: &str) -> String {
        let output = self.output(args);
        assert!(output.status.success(), "{output:?}");
        must(String::from_utf8(output.stdout))
    }

    #[track_caller]
    fn complaint(&self, args: &str) -> String {
        let output = self.output(args);
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        must(String::from_utf8(output.stderr))
    }

    /// Files of the lab, and processes that run one of the desk's programs.
    fn leftovers(&self) -> usize {
        let runs_ours = |process: &Path| {
            fs::read_link(process.join("exe")).is_ok_and(|exe| exe.starts_with(&self.0))
        };
        let processes =
            must(fs::read_dir("/proc")).flatten().filter(|entry| runs_ours(&entry.path()));
        processes.count() + must(fs::read_dir(self.0.path().join("tmp"))).count()
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        _ = self.command("down small.yaml").output();
    }
}

#[test]
fn the_demo_shows_a_fabric_cuts_a_link_and_cleans_up() {
    let desk = Desk::new();
    let shown = desk.lab("demo small.yaml");
    for part in
        ["Sessions of leaf1", "dev up1, via fe80::", "All 24 pings", "Cutting leaf4:up1", "packets"]
    {
        assert_has(&shown, part);
    }
    assert_eq!(desk.leftovers(), 0);
}

#[test]
fn an_interrupted_or_killed_demo_leaves_nothing_behind() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let desk = Desk::new();
        let mut demo =
            must(desk.command("demo small.yaml").process_group(0).stdout(Stdio::piped()).spawn());
        let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| must(line).contains("full ECMP")));

        must(killpg(Pid::from_raw(demo.id().cast_signed()), signal));

        must(demo.wait());
        expect_eq(|| desk.leftovers(), 0);
    }
}

#[test]
fn a_lab_stays_up_for_commands_until_it_is_taken_down() {
    let desk = Desk::new();
    assert_has(desk.complaint("exec small.yaml leaf1 -- true"), "is not up");

    desk.lab("up small.yaml");
    assert_has(desk.complaint("exec small.yaml leaf9 -- true"), "no node \"leaf9\"");
    assert_has(desk.lab("exec small.yaml leaf1 -- fabricctl neighbors"), "spine2");
    assert_eq!(desk.lab("exec small.yaml leaf3 -- uname -n"), "leaf3\n");
    assert_eq!(
        desk.output("exec small.yaml leaf1 -- timeout 0.01 sleep 9").status.code(),
        Some(124)
    );

    desk.lab("exec small.yaml leaf1 -- fabricctl restart");
    desk.lab("exec small.yaml leaf1 -- fabricctl wait --timeout 60s");

    must(fs::write(desk.0.path().join("grown.yaml"), "name: small\nspines: 2\nleaves: 5\n"));
    assert_has(desk.lab("up grown.yaml"), "already up");
    assert_has(desk.lab("exec grown.yaml leaf5 -- fabricctl neighbors"), "up2");
    desk.lab("exec grown.yaml spine2 -- ip link show dev down5");

    desk.lab("down small.yaml");
    expect_eq(|| desk.leftovers(), 0);
    assert_has(desk.lab("down small.yaml"), "is not up");
}
