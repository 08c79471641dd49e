//! `fabric-gen simulate`: runs an intent's fabric in the core's simulator, and reports on it.

mod command;
mod fabric;
mod parts;
mod reach;
mod report;
mod sweep;
mod tenants;
mod traffic;

pub use command::{Args, run};
pub use fabric::without_drained;
pub use reach::{Pair, Reach};
