//! The steps of a roll-out on one machine.
//!
//! Until it is confirmed, the new config lives only in the daemon and in a file beside the old one,
//! and no file that lasts over a reboot is touched. So a node that rolls back by itself, or
//! reboots, runs what it did before.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use fabric_core::api;
use serde::de::DeserializeOwned;

use crate::live::{Live, quote, writing};
use crate::model::Machine;
use crate::output::SETUP_SCRIPT;
use crate::rollout::MachinePlan;
use crate::setup::{Adjustment, LOOPBACK, Step};

pub struct Remote<'a> {
    live: &'a Live<'a>,
    machine: Machine,
    pub plan: &'a MachinePlan,
    /// The config file of its fabricbgpd, as one shell word.
    config_file: Option<String>,
}

impl<'a> Remote<'a> {
    pub fn new(
        live: &'a Live<'a>,
        machine: Machine,
        plan: &'a MachinePlan,
        status: Option<&api::Status>,
    ) -> Self {
        let config_file = status.map(|status| match status.config_file.starts_with('/') {
            true => quote(&status.config_file),
            false => quote(&format!("/proc/{}/cwd/{}", status.pid, status.config_file)),
        });
        Remote { live, machine, plan, config_file }
    }

    pub fn name(&self) -> &'a str {
        self.live.fabric.name_of(self.machine)
    }

    pub fn runs_fabricbgpd(&self) -> bool {
        self.config_file.is_some()
    }

    pub fn run(&self, script: &str) -> Result<String> {
        // A connection that breaks must not end a script half way.
        Ok(self.live.via.run(self.name(), &format!("set -e; trap '' HUP PIPE\n{script}"))?.stdout)
    }

    pub fn ask<T: DeserializeOwned>(&self, command: &str) -> Result<T> {
        Ok(serde_json::from_str(&self.run(&format!("fabricctl --json {command}"))?)?)
    }

    /// Runs a script in which `$f` is the config file, unless there is none for it to change.
    fn with_config(&self, script: &str) -> Result<()> {
        match self.config_file.as_ref().filter(|_| self.plan.reloads) {
            Some(file) => {
                self.run(&format!("f={file}; real=$(readlink -f \"$f\")\n{script}")).map(drop)
            }
            None => Ok(()),
        }
    }

    fn deferral(&self) -> &'static str {
        if self.plan.can_defer_resets { "--defer-resets" } else { "" }
    }

    /// Where the new set-up script lies during the roll-out.
    fn staged_script(&self) -> String {
        format!("/run/fabric-gen.{}.{SETUP_SCRIPT}", self.live.fabric.name)
    }

    fn needs_script(&self) -> bool {
        let is_script = |it: &Adjustment| matches!(&it.step, Step::WriteFile { name, .. } if name == SETUP_SCRIPT);
        self.plan.adjustments().any(|it| !it.comes_last() || is_script(it))
    }

    /// The commands for these adjustments. Ports that an operator has shut stay shut.
    pub fn adjusting<'b>(
        &self,
        adjustments: impl Iterator<Item = &'b Adjustment> + Clone,
    ) -> String {
        let ports = adjustments.clone().filter_map(|it| it.port.as_deref());
        let ports: BTreeSet<&str> =
            ports.filter(|port| !self.plan.shut_ports.contains(*port)).chain([LOOPBACK]).collect();
        let commands: String =
            adjustments.filter_map(Adjustment::command).map(|it| it + "\n").collect();
        format!("{commands}sh {} {}\n", self.staged_script(), Vec::from_iter(ports).join(" "))
    }

    /// Uploads the config, and makes the adjustments that disturb nothing.
    pub fn prepare(&self) -> Result<()> {
        let (via, name) = (&self.live.via, self.name());
        if self.needs_script() {
            let files = self.live.renderer.setup_files(self.machine)?;
            let (_, script) =
                files.iter().find(|(name, _)| name == SETUP_SCRIPT).context("it has no script")?;
            via.upload(name, &self.staged_script(), script)?;
            self.run(&self.adjusting(self.plan.first.iter())).context("its set-up failed")?;
        }
        if let Some(file) = self.config_file.as_ref().filter(|_| self.plan.reloads) {
            self.with_config(r#"cp -p "$f" "$f.new""#)?;
            via.upload(name, &format!("{file}.new"), &self.live.wanted[&self.machine].config)?;
        }
        Ok(())
    }

    /// Loads the new config, or on a second call only gives it more time.
    pub fn activate(&self, confirm_within: Duration) -> Result<()> {
        self.with_config(&format!(
            r#"cp -p "$f" "$f.old"; cp -p "$f.new" "$f.next"
            trap 'mv "$f.old" "$real"' EXIT
            mv "$f.next" "$real"
            fabricctl reload {} --confirm-within {}ms"#,
            self.deferral(),
            confirm_within.as_millis()
        ))
    }

    /// The reload makes it right also if the time ran out a moment ago.
    pub fn confirm(&self) -> Result<()> {
        let deferral = self.deferral();
        self.with_config(&format!(
            r#"mv "$f.new" "$real"; fabricctl confirm 2>&1 || true; fabricctl reload {deferral}"#
        ))
    }

    /// Removes what only the old config needed, and brings the installed files up to date.
    pub fn finish(&self) -> Result<()> {
        if self.plan.last.is_empty() && !self.needs_script() {
            return Ok(());
        }
        let files = self.live.renderer.setup_files(self.machine)?;
        let mut commands = vec![format!("rm -f {}", self.staged_script())];
        for adjustment in &self.plan.last {
            match &adjustment.step {
                Step::WriteFile { name, path } => {
                    let (_, text) =
                        files.iter().find(|file| file.0 == *name).context("it has no such file")?;
                    commands.extend(replacing(path, text));
                }
                Step::RemoveFile { path } => commands.push(format!("rm -f {}", quote(path))),
                _ => commands.extend(adjustment.command()),
            }
        }
        self.live.via.run_all(self.name(), &commands)
    }

    /// Does nothing to a daemon that has no unconfirmed config.
    pub fn roll_back(&self) -> Result<()> {
        self.with_config(
            r#"rm -f "$f.new"
            status=$(fabricctl --json status)
            echo "$status" | grep -q '"rollback_in_seconds": *null' || fabricctl rollback"#,
        )
    }

    /// Undoes [`Self::prepare`].
    pub fn restore(&self) -> Result<()> {
        if !self.needs_script() {
            return Ok(());
        }
        let undoing = self.plan.first.iter().rev().filter_map(Adjustment::undo);
        self.live.via.run_all(
            self.name(),
            &Vec::from_iter(undoing.chain([format!("rm -f {}", self.staged_script())])),
        )
    }
}

/// Commands that replace a file whole or not at all. It keeps its mode, and a new one gets 644.
fn replacing(path: &str, text: &str) -> Vec<String> {
    let (file, staged) = (quote(path), quote(&format!("{path}.new")));
    let start =
        format!("if [ -e {file} ]; then cp -p {file} {staged}; else (umask 022; : > {staged}); fi");
    let end = format!("mv {staged} \"$(readlink -f {file})\"");
    [start].into_iter().chain(writing(&staged, text)).chain([end]).collect()
}
