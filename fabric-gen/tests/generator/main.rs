//! `fabric-gen build`, `diff`, `size` and `simulate --traffic`, tested from outside. Nothing here
//! needs a namespace.

mod dragonfly;
mod growth;
mod hosts;
mod import;
mod outputs;
mod overlay;
mod planned;
mod refusals;
mod size;
mod sonic;
mod steering;
mod traffic;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const SMALL: &str = include_str!("../../../examples/small.yaml");
const DC1: &str = include_str!("../../../examples/dc1.yaml");
const BACK_END: &str = include_str!("../../../examples/back-end.yaml");
const FRONT_END: &str = include_str!("../../../examples/front-end.yaml");
const GPU: &str = include_str!("../../../examples/gpu.yaml");

/// A folder in which `intent.yaml` is built into `out`.
struct Desk(TempDir);

impl Desk {
    fn new() -> Desk {
        Desk(tempfile::tempdir().unwrap())
    }

    #[track_caller]
    fn built(intent: &str) -> Desk {
        let desk = Desk::new();
        desk.build(intent).unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    #[track_caller]
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path("out").join(name)).unwrap()
    }

    fn record(&self) -> Value {
        serde_json::from_str(&self.read("fabric.json")).unwrap()
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fabric-gen"));
        command.args(args.split(' ')).current_dir(&self.0);
        command
    }

    /// What it prints on success, or its complaint when it exits with 1.
    #[track_caller]
    fn run(&self, args: &str) -> Result<String, String> {
        let output = self.command(args).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        match output.status.code() {
            Some(0) => Ok(text(output.stderr) + &text(output.stdout)),
            Some(1) => Err(text(output.stderr)),
            _ => panic!("{output:?}"),
        }
    }

    #[track_caller]
    fn build(&self, intent: &str) -> Result<String, String> {
        self.write("intent.yaml", intent);
        self.run("build intent.yaml --out out")
    }

    /// Every file of the build, hidden ones too.
    fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut dirs) = (BTreeMap::new(), vec![self.path("out")]);
        while let Some(dir) = dirs.pop() {
            for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
                match fs::read(&path) {
                    Ok(content) => {
                        _ = files.insert(path.strip_prefix(&self.0).unwrap().into(), content)
                    }
                    Err(_) => dirs.push(path),
                }
            }
        }
        files
    }
}

#[track_caller]
fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in:\n{}", text.as_ref());
}

#[track_caller]
fn plan(intent: &str) -> fabric_gen::model::Fabric {
    fabric_gen::parse(intent, Path::new("intent.yaml"))
        .unwrap_or_else(|error| panic!("{error}\n{intent}"))
}
