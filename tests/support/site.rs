//! A lab that is up, driven as a user does it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::*;

/// Every intent of a site has this one's name.
pub const SMALL: &str = "name: t\nspines: 2\nleaves: 3\n";

pub struct Site(TempDir);

impl Site {
    #[track_caller]
    pub fn up(intent: &str) -> Site {
        Site::up_with(intent, "")
    }

    #[track_caller]
    pub fn up_with(intent: &str, flags: &str) -> Site {
        // Fetches the peers, and lets this process into the lab's namespaces.
        drop(Net::default());
        let site = Site(must(tempfile::tempdir()));
        site.intend(intent);
        site.run(&format!("lab up intent.yaml {flags}")).unwrap();
        site.expect_verified();
        site
    }

    pub fn intend(&self, intent: &str) {
        must(fs::write(self.0.path().join("intent.yaml"), intent));
    }

    pub fn command(&self, args: &str) -> Command {
        let program = must(Daemon::OURS.locate("fabric-gen"));
        let mut command = Command::new(&program);
        command.env("TMPDIR", self.0.path()).env("GEN", program).current_dir(&self.0);
        command.args(args.split_whitespace());
        command
    }

    /// All that it prints, as an error if it exits with 1.
    #[track_caller]
    pub fn run(&self, args: &str) -> Result<String, String> {
        outcome(&mut self.command(args))
    }

    #[track_caller]
    pub fn shell(&self, node: &str, script: &str) -> String {
        outcome(self.command(&format!("lab exec intent.yaml {node} -- sh -ec")).arg(script))
            .unwrap()
    }

    #[track_caller]
    pub fn expect_verified(&self) {
        self.run("verify intent.yaml --wait 60s").unwrap_or_else(|findings| panic!("{findings}"));
    }

    #[track_caller]
    pub fn expect_findings(&self, parts: &[&str]) -> String {
        eventually(|| {
            let printed = self.run("verify intent.yaml --all").err().context("nothing is found")?;
            let missing = parts.iter().find(|part| !printed.contains(*part));
            ensure!(missing.is_none(), "{missing:?} is not in:\n{printed}");
            Ok(printed)
        })
    }

    /// The lab's machines, for sending traffic between them. They last as long as the `Net`.
    pub fn machines<const N: usize>(&self, names: [&str; N]) -> (Net, [Node; N]) {
        let mut net = Net::default();
        let nodes = names.map(|name| Node(must(net.lab.add_published(name, &self.dir()))));
        (net, nodes)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file beside the intent, and returns its path.
    pub fn write(&self, name: &str, text: &str) -> String {
        let path = self.path(name);
        must(fs::write(&path, text));
        path.display().to_string()
    }

    /// Applies an intent, and returns what that has printed.
    #[track_caller]
    pub fn apply(&self, intent: &str) -> String {
        self.intend(intent);
        self.run("apply intent.yaml --wait 60s").unwrap_or_else(|printed| panic!("{printed}"))
    }

    #[track_caller]
    pub fn dry_run(&self, intent: &str) -> Result<String, String> {
        self.intend(intent);
        self.run("apply intent.yaml --dry-run")
    }

    pub fn dir(&self) -> PathBuf {
        self.0.path().join(format!("fabric-lab-{}-t", must(fs::metadata(&self.0)).uid()))
    }

    /// Each node's config file, and the digest of the config that it runs.
    pub fn configs(&self, nodes: &[&str]) -> Vec<String> {
        let script = "ls /run; cat /run/fabricbgpd.yaml; fabricctl --json status | grep -e digest -e rollback";
        nodes.iter().map(|node| self.shell(node, script)).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.intend(SMALL);
        _ = self.command("lab down intent.yaml").output();
    }
}

#[track_caller]
pub fn outcome(command: &mut Command) -> Result<String, String> {
    let output = must(command.output());
    let printed = must(String::from_utf8([&output.stdout[..], &output.stderr].concat()));
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    if output.status.success() { Ok(printed) } else { Err(printed) }
}
