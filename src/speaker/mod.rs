//! One whole BGP speaker, with no I/O: events in, actions out.

pub mod event;
