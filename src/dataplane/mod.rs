//! The back ends of the FIB, which carry out its operations. So far there is one: Linux itself.

pub mod netlink;
