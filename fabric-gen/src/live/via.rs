//! Runs a shell script on a node, through the command that `--via` names.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Read;
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::wording::quote;

const MAX_OUTPUT: u64 = 256 << 20;
/// Quoted twice, a piece stays below Linux's 128 KiB for one argument.
const UPLOAD_PIECE: usize = 16 << 10;
const PRELUDE: &str = "PATH=$PATH:/usr/local/bin:/usr/sbin:/sbin\n";

/// A command line with `{node}` or `{address}` in it.
#[derive(Clone, Debug)]
pub struct Template(Vec<String>);

impl std::str::FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match shlex::split(text) {
            Some(words) if text.contains("{node}") || text.contains("{address}") => Ok(Template(words)),
            Some(_) => Err("put {node} where the node's name goes, as in 'ssh {node}', or {address} for its management address".into()),
            None => Err("a quote is not closed".into()),
        }
    }
}

enum Way {
    /// With the management address of each machine that has one.
    Given(Template, HashMap<String, IpAddr>),
    /// This program, and the intent whose lab is up.
    Lab(OsString, OsString),
}

pub struct Via {
    way: Way,
    timeout: Duration,
    /// ssh hands its arguments to a shell on the node, and `docker exec` does not.
    has_shell: OnceLock<bool>,
}

pub struct Output {
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The line most likely to say what went wrong.
    pub fn complaint(&self) -> &str {
        let mut lines = self.stderr.lines().rev().chain(self.stdout.lines().rev());
        lines.find(|line| !line.trim().is_empty()).unwrap_or("no answer")
    }
}

impl Via {
    pub fn given(template: Template, addresses: HashMap<String, IpAddr>, timeout: Duration) -> Via {
        Via { way: Way::Given(template, addresses), timeout, has_shell: OnceLock::new() }
    }

    pub fn lab(intent: &Path, timeout: Duration) -> Result<Via> {
        let way = Way::Lab(std::env::current_exe()?.into(), std::path::absolute(intent)?.into());
        Ok(Via { way, timeout, has_shell: false.into() })
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Fails unless the script exits with 0. Nothing goes by standard input, which `docker exec`
    /// does not pass on unless told to.
    pub fn run(&self, node: &str, script: &str) -> Result<Output> {
        let script = format!("{PRELUDE}{script}");
        match self.has_shell(node)? {
            true => self.execute(node, &["sh", "-c", &quote(&script)]),
            false => self.execute(node, &["sh", "-c", &script]),
        }
    }

    /// Replaces the content of the file that the shell word `file` names.
    pub fn upload(&self, node: &str, file: &str, text: &str) -> Result<()> {
        self.run_all(node, &writing(file, text))
    }

    /// Runs commands in as few round trips as their length allows, up to the first that fails.
    pub fn run_all(&self, node: &str, mut commands: &[String]) -> Result<()> {
        while !commands.is_empty() {
            let mut length = 0;
            let fitting = commands.iter().take_while(|command| {
                length += command.len();
                length <= UPLOAD_PIECE
            });
            let (now, later) = commands.split_at(fitting.count().max(1));
            self.run(node, &format!("set -e\n{}", now.join("\n")))?;
            commands = later;
        }
        Ok(())
    }

    fn has_shell(&self, node: &str) -> Result<bool> {
        if let Some(&known) = self.has_shell.get() {
            return Ok(known);
        }
        let output = self.execute(node, &["echo", "'probe'"])?;
        ensure!(output.stdout.contains("probe"), "--via does not run the command that follows it");
        Ok(*self.has_shell.get_or_init(|| !output.stdout.contains("'probe'")))
    }

    fn execute(&self, node: &str, args: &[&str]) -> Result<Output> {
        let words: Vec<OsString> = match &self.way {
            Way::Given(template, addresses) => {
                let address = addresses.get(node).map_or(node.to_owned(), IpAddr::to_string);
                let fill =
                    |word: &String| word.replace("{node}", node).replace("{address}", &address);
                template.0.iter().map(|word| fill(word).into()).collect()
            }
            Way::Lab(program, intent) => {
                let (program, intent) = (program.clone(), intent.clone());
                vec![program, "lab".into(), "exec".into(), intent, node.into(), "--".into()]
            }
        };
        let program = words.first().context("--via names no command")?;
        let mut command = Command::new(program);
        command.args(&words[1..]).args(args).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child =
            command.spawn().with_context(|| format!("cannot run {}", program.display()))?;

        let group = Pid::from_raw(child.id().try_into()?);
        let stdout = read_aside(child.stdout.take().context("no pipe")?);
        let stderr = read_aside(child.stderr.take().context("no pipe")?);
        let (sender, exited) = mpsc::channel();
        thread::spawn(move || sender.send(child.wait()));
        let Ok(status) = exited.recv_timeout(self.timeout) else {
            _ = killpg(group, Signal::SIGKILL);
            bail!("no answer within {}", humantime::format_duration(self.timeout));
        };
        // An ssh master that stays in the background can hold on to standard error.
        let stdout = stdout.recv_timeout(self.timeout).unwrap_or_default();
        let stderr = stderr.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
        let output = Output { stdout, stderr };
        ensure!(status?.success(), "{}", output.complaint());
        Ok(output)
    }
}

/// Commands that put a text into the file that the shell word `file` names.
pub fn writing(file: &str, mut text: &str) -> Vec<String> {
    let mut commands = vec![format!(": > {file}")];
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(UPLOAD_PIECE));
        commands.push(format!("printf %s {} >> {file}", quote(piece)));
        text = rest;
    }
    commands
}

fn read_aside(pipe: impl Read + Send + 'static) -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        _ = pipe.take(MAX_OUTPUT).read_to_end(&mut bytes);
        sender.send(String::from_utf8_lossy(&bytes).into_owned())
    });
    receiver
}

#[cfg(test)]
mod tests {
    use super::*;

    fn via(template: &str, timeout: Duration) -> Via {
        let addresses = HashMap::from([("a".to_owned(), "192.0.2.1".parse().unwrap())]);
        Via::given(template.parse().unwrap(), addresses, timeout)
    }

    #[test]
    fn text_arrives_unchanged_with_or_without_a_shell_on_the_way() {
        let text = "é '\"$(echo x)\\ %s\n".repeat(3000);
        let like_ssh = r#"sh -c 'eval "$*"' {node}"#;
        for template in [like_ssh, "env NODE={node}"] {
            let dir = tempfile::tempdir().unwrap();
            let file = dir.path().join("it's here");
            let word = quote(file.to_str().unwrap());
            via(template, Duration::from_secs(60)).upload("leaf1", &word, &text).unwrap();
            assert_eq!(std::fs::read_to_string(file).unwrap(), text);
        }
    }

    #[test]
    fn a_machine_is_reached_at_its_management_address_or_else_by_its_name() {
        let via = via("env AT={address}", Duration::from_secs(60));
        let reached = ["a", "b"].map(|node| via.run(node, "printf %s $AT").unwrap().stdout);
        assert_eq!(reached, ["192.0.2.1", "b"]);
    }

    #[test]
    fn a_node_that_hangs_or_fails_is_an_error_with_its_cause() {
        let hanging = via("sh -c 'sleep 600' {node}", Duration::from_millis(50));
        assert_eq!(hanging.run("a", "").err().unwrap().to_string(), "no answer within 50ms");
        let failing =
            via("sh -c 'echo no route to $0 >&2; exit 255' {node}", Duration::from_secs(60));
        assert_eq!(failing.run("a", "").err().unwrap().to_string(), "no route to a");
    }
}
