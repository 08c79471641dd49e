//! Runs the commands of the tutorial, and holds their output against what it shows.

use std::process::Command;

use support::{Daemon, ensure, eventually, must};
use tempfile::TempDir;

/// The commands in a page's `console` blocks, each with the lines that follow it.
fn steps(page: &str) -> Vec<(&str, Vec<&str>)> {
    let mut steps: Vec<(&str, Vec<&str>)> = Vec::new();
    for block in page.split("```console\n").skip(1) {
        for line in block.lines().take_while(|line| *line != "```") {
            match line.strip_prefix("$ ") {
                Some(command) => steps.push((command, Vec::new())),
                None => steps.last_mut().expect("a block begins with a command").1.push(line),
            }
        }
    }
    steps
}

/// The words of a text, without those that differ from run to run: link-local addresses, times,
/// the lab's folder, and the ids of nexthop objects.
fn lasting_words(text: &str) -> Vec<&str> {
    let varies = |word: &str| {
        let word = word.trim_end_matches([',', '.', ':', ')']);
        let unit = word.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let is_time = unit != word && ["s", "ms", "m"].contains(&unit);
        word.starts_with("fe80::")
            || word.contains("/fabric-lab-")
            || is_time
            || word.starts_with("10000") && unit.is_empty()
    };
    text.split_whitespace().filter(|word| !varies(word)).collect()
}

/// An empty folder, and labs of its own.
struct Terminal(TempDir);

impl Terminal {
    /// `prelude` has the shell functions that have been defined so far.
    fn run(&self, prelude: &str, command: &str) -> String {
        let programs = must(Daemon::OURS.locate("fabric-gen")).with_file_name("");
        let tools = must(Daemon::OURS.locate("ip")).with_file_name("");
        let path =
            format!("{}:{}:{}", programs.display(), must(std::env::var("PATH")), tools.display());
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("exec 2>&1\n{prelude}\n{command}")).current_dir(&self.0);
        let output = must(shell.env("PATH", path).env("TMPDIR", self.0.path()).output());
        let text = must(String::from_utf8(output.stdout));
        assert!(output.status.success(), "`{command}` ended with {}:\n{text}", output.status);
        text
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let mut down = Command::new(must(Daemon::OURS.locate("fabric-gen")));
        _ = down
            .args(["lab", "down", "small.yaml"])
            .current_dir(&self.0)
            .env("TMPDIR", self.0.path())
            .output();
    }
}

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

#[test]
fn every_command_of_the_tutorial_prints_what_it_shows() {
    let (terminal, mut prelude) = (Terminal(must(tempfile::tempdir())), String::new());
    let steps = steps(TUTORIAL);
    assert!(steps.len() > 15, "only {} commands were found", steps.len());
    for (command, shown) in steps {
        if command.contains("() {") {
            prelude += &format!("{command}\n");
            continue;
        }
        let shown = shown.join("\n");
        let check = || {
            let printed = terminal.run(&prelude, command);
            ensure!(
                lasting_words(&printed) == lasting_words(&shown),
                "`{command}` printed:\n{printed}"
            );
            Ok(())
        };
        // A reader takes a moment between two commands. Here, one that only looks is repeated.
        let only_looks =
            ["neighbors", "routes", "explain", "verify"].iter().any(|it| command.contains(it));
        if only_looks { eventually(check) } else { must(check()) }
    }
}

#[test]
fn the_readme_shows_only_output_that_the_tutorial_has() {
    let (readme, tutorial) = (steps(include_str!("../../README.md")), steps(TUTORIAL));
    assert!(!readme.is_empty());
    for (command, shown) in readme {
        assert!(tutorial.iter().any(|(_, tested)| *tested == shown), "the output of `{command}`");
    }
}
