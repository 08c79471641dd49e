//! BGP messages as values, and the bytes that carry them.

mod as_path;
mod attributes;
mod community;
mod message;
mod next_hop;
mod notification;
mod open;

pub use as_path::{AsPath, Segment};
pub use attributes::{Aggregator, Attributes, Origin, RareAttributes, UnknownAttribute};
pub use community::{Community, ExtendedCommunity, LargeCommunity};
pub use message::{Message, RefreshKind, RouteRefresh, Update};
pub use next_hop::NextHop;
pub use notification::{ErrorCode, Notification};
pub use open::{Capabilities, GracefulRestart, Open};
