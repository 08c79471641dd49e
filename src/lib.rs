//! The internals of `fabricbgpd`, shared with `fabricctl`, `fabric-gen` and the tests.
//!
//! This is not a public API: every module is hidden and may change in any release. The stable
//! interfaces are the commands, the config file, the JSON output and the metrics.
#![doc(hidden)]

pub mod config;
pub mod control;
pub mod daemon;
pub mod dataplane;
pub mod linux;
pub mod ports;
pub mod text;
pub mod yaml;
