//! Better choices than even ECMP, for traffic that is a few huge flows. Pins and adaptive weights
//! are off by default.

pub mod adaptive;
pub mod global_links;
pub mod pins;
mod reading;

pub use reading::Reading;
