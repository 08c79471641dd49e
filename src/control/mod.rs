//! How operators and their tools talk to a running daemon.

pub mod api;
