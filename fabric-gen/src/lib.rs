//! Turns a short intent into the configs, lab and proof of a Clos fabric.
//!
//! This is not a public API: it serves the `fabric-gen` command and the tests.
#![doc(hidden)]

pub mod lab;
pub mod model;
