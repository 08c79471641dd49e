//! Turns a short intent into the configs, lab and proof of a Clos fabric.
//!
//! This is not a public API: it serves the `fabric-gen` command and the tests.
#![doc(hidden)]

pub mod apply;
pub mod build;
mod causes;
pub mod changes;
pub mod diff;
mod flows;
pub mod import;
pub mod intent;
pub mod lab;
pub mod live;
mod load;
mod matching;
pub mod model;
pub mod output;
pub mod package;
mod parallel;
mod pins;
mod plan;
pub mod planned;
pub mod record;
mod report;
mod rollout;
mod setup;
pub mod sim;
pub mod size;
pub mod status;
pub mod trace;
pub mod verify;
pub mod wording;

pub use load::{load, load_and_warn, parse};
