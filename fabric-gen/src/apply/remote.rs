//! The steps of a roll-out on one machine.
//!
//! Until it is confirmed, the new config lives only in the daemon and in a file beside the old one,
//! and no file that lasts over a reboot is touched. So a node that rolls back by itself, or
//! reboots, runs what it did before.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use fabric_core::api;
use serde::de::DeserializeOwned;

use crate::live::{Live, writing};
use crate::model::Machine;
use crate::output::SETUP_SCRIPT;
use crate::rollout::MachinePlan;
use crate::setup::{Adjustment, LOOPBACK, Step};
use crate::wording::quote;

const IS_UNCONFIRMED: &str = r#"fabricctl --json status | grep -q '"rollback_in_seconds": *[0-9]'"#;

pub struct Remote<'a> {
    live: &'a Live<'a>,
    machine: Machine,
    pub plan: &'a MachinePlan,
    /// The config file of its fabricbgpd, as one shell word.
    config_file: Option<String>,
    /// Whether we have begun on it. Otherwise there is nothing to undo, and another run may be at work.
    is_claimed: AtomicBool,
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
        Remote { live, machine, plan, config_file, is_claimed: false.into() }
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
        // One that was in use may have been shut since the plan was made.
        let was_in_use =
            |port| self.plan.with_link.iter().any(|it| it.port.as_deref() == Some(port));
        let ports = ports.into_iter().map(|port| match was_in_use(port) {
            true => format!("$(ip link show dev {port} up | grep -q . && echo {port})"),
            false => port.to_owned(),
        });
        let commands: String =
            adjustments.filter_map(Adjustment::command).map(|it| it + "\n").collect();
        format!("{commands}sh {} {}\n", self.staged_script(), Vec::from_iter(ports).join(" "))
    }

    /// Keeps another `apply` off the node, first by a file that says until when, and then by the
    /// unconfirmed reload.
    fn claim(&self, time: Duration) -> Result<()> {
        self.with_config(&format!(
            r#"now=$(date +%s); expiry=$(cat "$f.claim" 2> /dev/null || true)
            if [ "${{expiry:-$now}}" -lt "$now" ]; then rm -f "$f.claim"; fi
            if (set -C; echo $((now + {})) > "$f.claim") 2> /dev/null; then
                if ! {IS_UNCONFIRMED}; then exit 0; fi
                rm "$f.claim"
            elif [ ! -e "$f.claim" ]; then
                echo "cannot write beside $f" >&2; exit 1
            fi
            echo 'another apply is changing it' >&2; exit 1"#,
            time.as_secs()
        ))?;
        self.is_claimed.store(true, Relaxed);
        Ok(())
    }

    pub fn is_claimed(&self) -> bool {
        self.is_claimed.load(Relaxed)
    }

    /// Uploads the config, and makes the adjustments that disturb nothing.
    pub fn prepare(&self, confirm_within: Duration) -> Result<()> {
        let (via, name) = (&self.live.via, self.name());
        self.claim(confirm_within)?;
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
            fabricctl reload {} --confirm-within {}ms
            rm -f "$f.claim""#,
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

    /// Goes back to the old config and ends no session, or on a second call only gives that more time.
    pub fn begin_rollback(&self, finish_within: Duration) -> Result<()> {
        if !self.plan.can_defer_resets {
            return self.finish_rollback();
        }
        let time = finish_within.as_millis();
        // If somebody has confirmed the new config meanwhile, only the file still has the old one.
        let has_changes = !self.plan.changes.is_empty();
        self.with_config(&format!(
            r#"if {IS_UNCONFIRMED}; then fabricctl rollback --finish-within {time}ms; fi
            if {has_changes} && ! cmp -s "$f" "$f.new" && fabricctl config | cmp -s - "$f.new"; then
                fabricctl confirm 2>&1 || true; fabricctl reload --defer-resets
            fi"#
        ))
    }

    pub fn finish_rollback(&self) -> Result<()> {
        self.with_config(&format!(
            r#"rm -f "$f.new" "$f.claim"; fabricctl status > /dev/null
            if {IS_UNCONFIRMED}; then fabricctl rollback; fi"#
        ))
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
