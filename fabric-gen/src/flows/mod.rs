//! Flows between hosts: where they can begin and end, the files that list them, and how fast they go.

pub mod flow;
pub mod flow_file;
pub mod hosts;
pub mod jobs;
pub mod rates;
