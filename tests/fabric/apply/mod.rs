//! `fabric-gen apply` on a running lab.

mod links;
mod random;
mod setup;
mod stages;
