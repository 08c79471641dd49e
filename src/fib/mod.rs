//! Turns wanted routes into kernel operations. It knows nothing of BGP.

pub mod kernel;
