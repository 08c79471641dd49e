//! Better choices than even ECMP, for traffic that is a few huge flows. All are off by default.

pub mod adaptive;
pub mod bandwidth;
mod reading;
mod speed;
pub mod weights;

pub use reading::Reading;
pub use speed::Speed;
