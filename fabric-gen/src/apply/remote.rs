//! The steps of a roll-out on one node.
//!
//! Until it is confirmed, the new config lives only in the daemon and in a file beside the old one.
//! So a node that rolls back by itself, or reboots, is just as it was.

use std::time::Duration;

use anyhow::{Context, Result};
use fabric_core::api;

use crate::live::{Live, Speaker, quote};
use crate::model::{NodeId, session_name};
use crate::output::{Renderer, SETUP_SCRIPT};

pub struct Remote<'a> {
    live: &'a Live<'a>,
    id: NodeId,
    /// The config file, as one shell word.
    file: String,
    /// The ports that gain a session.
    new_ports: Vec<&'a str>,
}

impl<'a> Remote<'a> {
    pub fn new(live: &'a Live<'a>, id: NodeId, speaker: &Speaker, status: &api::Status) -> Self {
        let file = match status.config_file.starts_with('/') {
            true => status.config_file.clone(),
            false => format!("/proc/{}/cwd/{}", status.pid, status.config_file),
        };
        let daemon = live.fabric.nodes[id].daemon;
        let sessions = live.fabric.sessions(id).into_iter();
        let new = sessions.filter(|it| !speaker.sessions.contains_key(&session_name(daemon, it)));
        Remote {
            live,
            id,
            file: quote(&file),
            new_ports: new.map(|it| it.port.name.as_str()).collect(),
        }
    }

    pub fn name(&self) -> &'a str {
        &self.live.fabric.nodes[self.id].name
    }

    /// Uploads the config, and sets up the new ports. Ports that an operator has shut stay shut.
    pub fn prepare(&self, renderer: &Renderer) -> Result<()> {
        let (via, file) = (&self.live.via, &self.file);
        self.run(r#"cp -p "$f" "$f.new""#)?;
        via.upload(
            self.name(),
            &format!("{file}.setup"),
            &renderer.node_file(self.id, SETUP_SCRIPT)?,
        )?;
        let ports = self.new_ports.join(" ");
        self.run(&format!(r#"trap 'rm "$f.setup"' EXIT; sh "$f.setup" lo {ports}"#))
            .context("its set-up failed")?;
        via.upload(self.name(), &format!("{file}.new"), &self.live.configs[self.id])
    }

    /// Loads the new config, or on a second call only gives it more time.
    pub fn activate(&self, confirm_within: Duration) -> Result<api::Reload> {
        let printed = self.run(&format!(
            r#"cp -p "$f" "$f.old"; cp -p "$f.new" "$f.next"
            trap 'mv "$f.old" "$real"' EXIT
            mv "$f.next" "$real"
            fabricctl --json reload --confirm-within {}ms"#,
            confirm_within.as_millis()
        ))?;
        Ok(serde_json::from_str(&printed)?)
    }

    /// The reload makes it right also if the time ran out a moment ago.
    pub fn confirm(&self) -> Result<()> {
        self.run(r#"mv "$f.new" "$real"; fabricctl confirm 2>&1 || true; fabricctl reload"#)
            .map(drop)
    }

    /// Does nothing to a daemon that has no unconfirmed config.
    pub fn roll_back(&self) -> Result<()> {
        self.run(
            r#"rm -f "$f.new" "$f.setup"
            status=$(fabricctl --json status)
            echo "$status" | grep -q '"rollback_in_seconds": *null' || fabricctl rollback"#,
        )
        .map(drop)
    }

    fn run(&self, script: &str) -> Result<String> {
        // A connection that breaks must not leave the two files swapped.
        let prelude =
            format!("set -e; trap '' HUP PIPE; f={}; real=$(readlink -f \"$f\")", self.file);
        Ok(self.live.via.run(self.name(), &format!("{prelude}\n{script}"))?.stdout)
    }
}
