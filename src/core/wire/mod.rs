//! BGP messages as values, and the bytes that carry them. [`Codec`] turns one into the other.

mod as_path;
mod attributes;
pub mod bandwidth;
pub mod bmp;
mod codec;
mod community;
mod decode;
mod decode_update;
mod encode_evpn;
mod encode_link_state;
mod encode_update;
mod evpn;
mod frame;
mod link_state;
mod malformed;
mod message;
mod next_hop;
mod nlri;
mod notification;
mod open;
#[cfg(test)]
mod tests;

pub use as_path::{AsPath, Segment};
pub use attributes::{Aggregator, Attributes, Origin, RareAttributes, UnknownAttribute};
pub use codec::Codec;
pub use community::{Community, ExtendedCommunity, LargeCommunity};
pub use encode_update::TooLarge;
pub use evpn::{Details, EvpnRoute, EvpnUpdate, RouteDistinguisher, RouteKey, RouteTarget};
pub use frame::MessageType;
pub use link_state::{Adjacency, LinkStateUpdate, Router, Sequence};
pub use malformed::{ErrorHandling, Malformed, UpdateError};
pub use message::{Message, PathIds, RefreshKind, RouteRefresh, Update};
pub use next_hop::{LinkLocalForm, NextHopField};
pub use nlri::PathId;
pub use notification::{ErrorCode, Notification};
pub use open::{AddPath, Capabilities, GracefulRestart, Open};

/// A nom result. Which NOTIFICATION a failure calls for is the caller's knowledge.
type Parsed<'a, T> = nom::IResult<&'a [u8], T, ()>;

/// Runs `parser`, which must take all of `input`.
fn parse_all<'a, P>(parser: P, input: &'a [u8]) -> Option<P::Output>
where
    P: nom::Parser<&'a [u8], Error = ()>,
{
    use nom::Parser;
    nom::combinator::all_consuming(parser).parse(input).ok().map(|(_, value)| value)
}
