//! The command line of `fabricctl`. It is in the library so that man pages can be made from it.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use fabric_core::api::Lookup;

use super::{DEFAULT_SOCKET, SOCKET_VARIABLE};

/// Inspect and steer a running fabricbgpd
#[derive(Debug, Parser)]
#[command(name = "fabricctl", version)]
#[command(after_help = "Exit status: 0 success, 1 a failure or a failed check, 2 a wrong call.")]
pub struct Cli {
    /// The daemon's control socket
    #[arg(long, global = true, value_name = "PATH", display_order = 100)]
    #[arg(env = SOCKET_VARIABLE, default_value = DEFAULT_SOCKET)]
    pub socket: PathBuf,
    /// Print JSON instead of tables
    #[arg(long, global = true, display_order = 101)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show the node at a glance, with anything that needs attention
    Status,
    /// List the sessions and the health of their links, and why any are down
    #[command(alias = "neighbours")]
    Neighbors {
        /// Show everything about this one: its port, address or hostname
        neighbor: Option<String>,
    },
    /// List the routes
    Routes(Routes),
    /// Show why each path won or lost, what the kernel holds, and what each neighbor was sent
    Explain {
        /// A prefix, or an address to find the longest match for
        #[arg(value_name = "PREFIX|ADDRESS")]
        target: Lookup,
        /// Give each neighbor its own line, even where many are alike
        #[arg(long)]
        all: bool,
        /// Look in this VRF
        #[arg(long, value_name = "NAME")]
        vrf: Option<String>,
    },
    /// List the VRFs, and what keeps any from working
    Vrfs,
    /// List the EVPN routes, each with the VRF that has it or the reason why none has
    Evpn,
    /// Show recent changes of sessions, links, BFD, the kernel and the config, with their causes
    Events(Events),
    /// Return once the daemon runs, its sessions are up and its routes are in the kernel
    Wait(Wait),
    /// Read the config file again, and print what changes
    Reload {
        /// Check the file and print the changes, but apply nothing
        #[arg(long)]
        dry_run: bool,
        /// Go back to the running config unless `fabricctl confirm` comes within this time
        #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "dry_run")]
        confirm_within: Option<Duration>,
        /// A session that needs new settings, or is removed, waits for `fabricctl reset`. Not so for a new
        /// `asn`, `router_id` or `shutdown`, nor if the session is multihop or in a VRF
        #[arg(long, conflicts_with = "dry_run")]
        defer_resets: bool,
    },
    /// Print the running config, as the file was when it was loaded
    Config,
    /// Keep a reload that was made with --confirm-within
    Confirm,
    /// Undo an unconfirmed reload now
    Rollback {
        /// End no session yet. The rest is done by a plain `rollback`, or after this time
        #[arg(long, value_name = "TIME", value_parser = time)]
        finish_within: Option<Duration>,
    },
    /// Move traffic off this node, or off the links to a neighbor. It lasts until `undrain`, also over a restart
    Drain {
        /// Drain only this port or address, or all links to this hostname
        neighbor: Option<String>,
        /// Return when the traffic has left
        #[arg(long)]
        wait: bool,
        /// Stop waiting after this time, and exit 1. The drain stays
        #[arg(long, value_name = "TIME", value_parser = time, default_value = "60s")]
        #[arg(requires = "wait")]
        timeout: Duration,
        /// Undrain the link again if the unconfirmed reload is rolled back
        #[arg(long, requires = "neighbor")]
        for_reload: bool,
    },
    /// Take traffic again
    Undrain {
        /// Undrain only this port or address, or all links to this hostname
        neighbor: Option<String>,
    },
    /// End the quarantine of a link that has been repaired, and forget its record
    Release {
        /// Its port or address, or all links to this hostname
        neighbor: String,
    },
    /// Never quarantine a link. It lasts until --undo, also over a restart
    Exempt {
        /// Its port or address, or all links to this hostname
        neighbor: String,
        /// Let it be quarantined again
        #[arg(long)]
        undo: bool,
    },
    /// End a session and keep it down. It lasts until `enable`, also over a restart
    Shutdown {
        /// Its port, address or hostname
        neighbor: String,
        /// What to tell the neighbor
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Let a session that was shut down come up again
    Enable {
        /// Its port or address
        neighbor: String,
    },
    /// Close a session and open it again
    Reset {
        /// Its port, address or hostname
        neighbor: String,
        /// Keep the session, and only exchange the routes again
        #[arg(long)]
        soft: bool,
    },
    /// Make the daemon exit while the kernel keeps forwarding, for its supervisor to start it again
    Restart,
    /// Stop the daemon for good: end its sessions and remove its routes
    Stop {
        /// What to tell the neighbors
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Print the JSON Schema of the config file, for editors
    Schema,
}

#[derive(Debug, Args)]
pub struct Routes {
    /// Only this prefix, or the longest match for this address
    #[arg(value_name = "PREFIX|ADDRESS")]
    pub target: Option<Lookup>,
    /// Also the more specific prefixes
    #[arg(long, requires = "target")]
    pub longer: bool,
    /// What this neighbor has sent, accepted or not
    #[arg(long, value_name = "NEIGHBOR")]
    pub received: Option<String>,
    /// What this neighbor has been sent
    #[arg(long, value_name = "NEIGHBOR", conflicts_with = "received")]
    pub advertised: Option<String>,
    /// Give each of a prefix's paths its own line, even where many are alike
    #[arg(long, requires = "target")]
    pub all: bool,
    /// Those of this VRF. Default: the fabric's, or those of the neighbor's VRF
    #[arg(long, value_name = "NAME")]
    pub vrf: Option<String>,
}

#[derive(Debug, Args)]
pub struct Events {
    /// Only those of this neighbor or port. A hostname stands for all links to it
    pub neighbor: Option<String>,
    /// Only these topics, with commas between them
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = TOPICS)]
    pub topic: Vec<String>,
    /// Only warnings
    #[arg(long)]
    pub warnings: bool,
    /// Only those of the last so much time, such as 10m or 3d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub since: Option<Duration>,
    /// Keep printing new events; with --json, one object a line
    #[arg(long, short)]
    pub follow: bool,
}

const TOPICS: [&str; 13] = [
    "session",
    "link",
    "bfd",
    "kernel",
    "chip",
    "restart",
    "drain",
    "quarantine",
    "steering",
    "bmp",
    "relay",
    "config",
    "system",
];

#[derive(Debug, Args)]
pub struct Wait {
    /// Give up after this time, say what is missing, and exit 1
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "30s")]
    pub timeout: Duration,
    /// Be content with this many established sessions [default: all, or with --route none]
    #[arg(long, value_name = "N")]
    pub neighbors: Option<usize>,
    /// Wait for a route to this prefix or address; may be repeated
    #[arg(long, value_name = "PREFIX|ADDRESS")]
    pub route: Vec<Lookup>,
    /// The least ECMP width of each --route
    #[arg(long, value_name = "N", default_value_t = 1, requires = "route")]
    pub paths: usize,
}

const DAY: Duration = Duration::from_secs(24 * 3600);

/// A bare number is seconds, as for sleep(1).
fn time(text: &str) -> Result<Duration, String> {
    let bare = text.parse().map(Duration::from_secs).ok();
    match bare.or_else(|| humantime::parse_duration(&text.to_lowercase()).ok()) {
        Some(time) if time <= DAY => Ok(time),
        _ => Err("write a time of at most a day, such as 500ms, 30s or 5m".into()),
    }
}
