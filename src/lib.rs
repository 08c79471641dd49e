//! The internals of `fabricbgpd`, shared with `fabricctl`, `fabric-gen` and the tests.
//!
//! This is not a public API: every module is hidden and may change in any release. The stable
//! interfaces are the commands, the config file, the JSON output and the metrics.
#![doc(hidden)]

pub mod bfd;
pub mod config;
pub mod control;
pub mod daemon;
pub mod fib;
pub mod linux;
pub mod policy;
pub mod ports;
pub mod rib;
pub mod session;
pub mod speaker;
pub mod steer;
pub mod store;
pub mod text;
pub mod timer;
pub mod types;
pub mod wire;
pub mod yaml;
