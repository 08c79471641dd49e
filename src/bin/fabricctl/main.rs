//! `fabricctl`: turns each command into requests to the daemon, and prints the replies.

mod drain;
mod events;
mod fold;
mod quarantine;
mod routes;
mod show;
mod tenants;
mod wait;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Parser;
use fabric_core::api::{self, Request};
use fabric_core::types::printable;
use fabricbgpd::control::cli::{Cli, Command};
use fabricbgpd::control::{Client, ClientError};
use fabricbgpd::text::closest;
use humantime::format_duration;
use serde::Serialize;

use crate::fold::Detail;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let control = Control { client: Client::new(&cli.socket), json: cli.json };
    match control.run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads our output, such as `head`, has seen enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(io::stderr(), "fabricctl: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

fn print(text: &str) -> Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

struct Control {
    client: Client,
    json: bool,
}

impl Control {
    fn run(&self, command: Command) -> Result<()> {
        let client = &self.client;
        match command {
            Command::Status => {
                let drained = if self.json { None } else { drain::drained_links(client)? };
                self.show(&client.status()?, |status| show::status(status, drained.as_deref()))
            }
            Command::Neighbors { neighbor: None } => {
                self.show(&client.neighbors()?[..], show::neighbors)
            }
            Command::Neighbors { neighbor: Some(name) } => {
                self.show(&self.neighbor(&name)?, show::neighbor)
            }
            Command::Routes(arguments) => routes::list(self, arguments),
            Command::Vrfs => self.show(&client.status()?.vrfs[..], tenants::vrfs),
            Command::Evpn => self.show(&client.evpn_routes()?[..], tenants::evpn_routes),
            Command::Explain { target, all, vrf } => self
                .show(&client.in_vrf(vrf.as_deref()).explain(target)?, |it| {
                    routes::explanation(it, Detail::of(all))
                }),
            Command::Events(arguments) => events::list(self, &arguments),
            Command::Wait(arguments) => {
                self.show(&wait::until_ready(client, &arguments)?, show::ready)
            }
            Command::Reload { dry_run, confirm_within, defer_resets } => {
                self.reload(dry_run, confirm_within, defer_resets)
            }
            Command::Config => {
                let text = client.config()?;
                let lines = || text.lines().map(|line| printable(line) + "\n").collect();
                self.show(&serde_json::json!({"text": text}), |_| lines())
            }
            Command::Confirm => self.order(Request::Confirm, "The running config stays."),
            Command::Rollback { finish_within } => {
                let request = finish_within.map_or(Request::Rollback, |time| {
                    Request::BeginRollback { finish_within_ms: time.as_millis() as u64 }
                });
                let outcome = match finish_within {
                    None => "Rolled back.".to_owned(),
                    Some(time) => format!(
                        "Rolling back. The rest follows with `fabricctl rollback`, or in {}.",
                        humantime::format_duration(time)
                    ),
                };
                self.show(&client.reload(request)?, |undone| {
                    format!(
                        "{}{outcome} The config file itself is unchanged.\n",
                        show::changes(undone)
                    )
                })
            }
            Command::Drain { neighbor, wait, timeout, for_reload } => {
                drain::drain(self, neighbor.as_deref(), wait.then_some(timeout), for_reload)
            }
            Command::Undrain { neighbor } => drain::undrain(self, neighbor.as_deref()),
            Command::Release { neighbor } => quarantine::release(self, &neighbor),
            Command::Exempt { neighbor, undo } => quarantine::exempt(self, &neighbor, !undo),
            Command::Shutdown { neighbor, reason } => {
                let neighbor = self.neighbor(&neighbor)?.name;
                let done = format!("{neighbor} is shut down until `fabricctl enable {neighbor}`.");
                self.order(Request::Shutdown { neighbor, reason: Some(reason) }, &done)
            }
            Command::Enable { neighbor } => {
                // An order can outlive its neighbor, which the daemon then knows by that name alone.
                let neighbor = self.neighbor(&neighbor).map_or(neighbor, |found| found.name);
                let done = format!("{neighbor} may have a session again.");
                self.order(Request::Shutdown { neighbor, reason: None }, &done)
            }
            Command::Reset { neighbor, soft } => {
                // A dynamic prefix is no neighbor, but its reset can have been deferred.
                let neighbor = match client.status()?.deferred_resets.contains(&neighbor) {
                    true => neighbor,
                    false => self.neighbor(&neighbor)?.name,
                };
                let done = match soft {
                    true => format!("Exchanging routes with {neighbor} again."),
                    false => format!("Reset the session with {neighbor}."),
                };
                self.order(Request::Reset { neighbor, soft }, &done)
            }
            Command::Restart => {
                // One of them may be that a drain could not be stored, and will be lost.
                for warning in self.client.status()?.warnings {
                    eprintln!("fabricctl: warning: {}", printable(&warning));
                }
                self.exit(Request::Restart, "Exited. The kernel forwards until the next start.")
            }
            Command::Stop { reason } => self.exit(Request::Stop { reason }, "Stopped."),
            Command::Schema => print(&format!("{:#}\n", fabricbgpd::config::schema().as_value())),
        }
    }

    fn show<T: Serialize + ?Sized>(&self, reply: &T, text: impl Fn(&T) -> String) -> Result<()> {
        print(&if self.json { serde_json::to_string_pretty(reply)? + "\n" } else { text(reply) })
    }

    fn done(&self, words: &str) -> Result<()> {
        self.show(&serde_json::json!({"message": words}), |_| printable(words) + "\n")
    }

    fn order(&self, request: Request, done: &str) -> Result<()> {
        self.client.call(request)?;
        self.done(done)
    }

    /// The one with this name, or else all that have this port, address or hostname. Never none.
    fn neighbors(&self, typed: &str) -> Result<Vec<api::Neighbor>> {
        let all = self.client.neighbors()?;
        let address = typed.parse().ok();
        let known_as = |it: &&api::Neighbor| {
            it.interface.as_deref() == Some(typed)
                || it.hostname.as_deref().is_some_and(|host| api::same_host(host, typed))
                || address.is_some() && it.address == address
        };
        let found = match all.iter().find(|it| it.name == typed) {
            Some(named) => vec![named],
            None => all.iter().filter(known_as).collect(),
        };
        match (&found[..], closest(typed, all.iter().map(|it| it.name.as_str()))) {
            ([], Some(meant)) => bail!("there is no neighbor {typed}: did you mean {meant}?"),
            ([], None) => bail!("there is no neighbor {typed}: see `fabricctl neighbors`"),
            _ => Ok(found.into_iter().cloned().collect()),
        }
    }

    fn neighbor(&self, typed: &str) -> Result<api::Neighbor> {
        match &self.neighbors(typed)?[..] {
            [one] => Ok(one.clone()),
            several => {
                let names: Vec<&str> = several.iter().map(|it| it.name.as_str()).collect();
                bail!("{typed} has several sessions: name one of {}", names.join(", "))
            }
        }
    }

    fn reload(
        &self,
        dry_run: bool,
        confirm_within: Option<Duration>,
        defer_resets: bool,
    ) -> Result<()> {
        let confirm_within_ms = confirm_within.map(|time| time.as_millis() as u64);
        let reload =
            self.client.reload(Request::Reload { dry_run, confirm_within_ms, defer_resets })?;
        let verdict = match (dry_run, confirm_within.map(format_duration)) {
            (true, _) => "The file is valid. Nothing was applied.".into(),
            (_, Some(time)) => {
                format!("Reloaded. Run `fabricctl confirm` within {time}, or it is undone.")
            }
            (_, None) => "Reloaded.".to_owned(),
        };
        self.show(&reload, |reload| format!("{}{verdict}\n", show::changes(reload)))
    }

    fn exit(&self, request: Request, done: &str) -> Result<()> {
        let run = self.client.status()?.pid;
        match self.client.call(request) {
            // The daemon may be gone before its answer is out.
            Ok(_) | Err(ClientError::HungUp(_)) => wait::until_gone(&self.client, run)?,
            Err(error) => return Err(error.into()),
        }
        self.done(done)
    }
}
