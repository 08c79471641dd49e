//! How operators and their tools talk to a running daemon: the control socket and the metrics page.
//!
//! Both are served by tasks of their own, which hand each request to the daemon's task as a
//! [`Call`]. That task never waits for a client.

mod call;
pub mod cli;
mod client;
mod history;
pub mod metrics;
mod server;
mod standby;

pub use call::{Call, MAX_CLIENTS, channel, respond};
pub use client::{Client, ClientError};
pub use history::History;
pub use server::{MAX_REQUEST_BYTES, Server, SocketFile};

pub const DEFAULT_SOCKET: &str = "/run/fabricbgpd/fabricbgpd.sock";
pub const SOCKET_VARIABLE: &str = "FABRICBGPD_SOCKET";

#[cfg(test)]
mod tests;
