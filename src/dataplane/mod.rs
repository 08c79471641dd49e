//! The back ends of the FIB: Linux itself, and SONiC's fpmsyncd with the database beside it.

pub mod fpm;
pub mod netlink;
pub mod sonic;
