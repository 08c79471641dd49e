//! The OPEN message and its capabilities.

use bytes::{BufMut, BytesMut};
use nom::Parser;
use nom::multi::{length_data, many0};
use nom::number::complete::{be_u8, be_u16, be_u32};

use super::as_path::Width;
use super::frame::frame;
use super::nlri::{UNICAST, afi, family_of};
use super::{ErrorCode, MessageType, Notification, Parsed, parse_all};
use super::{evpn, link_state};
use crate::types::{Asn, Family, PerFamily, RouterId, printable};

const VERSION: u8 = 4;

const CAPABILITIES_PARAMETER: u8 = 2;
/// In place of the first parameter's type, it says that lengths have two bytes (RFC 9072).
const EXTENDED_PARAMETERS: u8 = 255;

const MULTIPROTOCOL: u8 = 1;
const ROUTE_REFRESH: u8 = 2;
const EXTENDED_NEXT_HOP: u8 = 5;
const EXTENDED_MESSAGE: u8 = 6;
const GRACEFUL_RESTART: u8 = 64;
const FOUR_BYTE_ASN: u8 = 65;
const ADD_PATH: u8 = 69;
const ENHANCED_ROUTE_REFRESH: u8 = 70;
const HOSTNAME: u8 = 73;

/// The one entry of the extended next hop capability that matters: IPv4, unicast, by IPv6.
const IPV4_BY_IPV6: [u8; 6] = [0, 1, 0, 1, 0, 2];

/// The longest name that Linux and FRR allow. It keeps our parameters below 255 bytes.
const MAX_HOSTNAME: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Open {
    /// The real ASN, from the 4-byte capability if there is one.
    pub asn: Asn,
    /// In seconds.
    pub hold_time: u16,
    pub router_id: RouterId,
    pub capabilities: Capabilities,
}

/// What a speaker can do (RFC 5492).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// RFC 4760. A speaker that names no family at all speaks IPv4.
    pub families: PerFamily<bool>,
    /// RFC 7432.
    pub evpn: bool,
    /// Notices of dead links, for a relay.
    pub link_state: bool,
    /// RFC 6793.
    pub four_byte_asn: bool,
    /// RFC 8950: it takes IPv4 routes with an IPv6 next hop.
    pub extended_next_hop: bool,
    /// RFC 8654.
    pub extended_message: bool,
    /// RFC 2918.
    pub route_refresh: bool,
    /// RFC 7313.
    pub enhanced_route_refresh: bool,
    pub graceful_restart: Option<GracefulRestart>,
    pub add_path: AddPath,
    /// A neighbor's name comes with its control characters escaped.
    pub hostname: Option<String>,
}

/// RFC 4724. With no family, the speaker only helps others restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GracefulRestart {
    /// The R bit: it has just restarted, so nobody should wait for its End-of-RIB.
    pub restarting: bool,
    /// The N bit: a NOTIFICATION other than a hard reset is a graceful restart too (RFC 8538).
    pub notification: bool,
    /// In seconds, at most 4095.
    pub restart_time: u16,
    /// The families whose routes should be kept while it restarts.
    pub families: PerFamily<bool>,
    /// The F bits: those of `families` that it went on forwarding.
    pub forwarding: PerFamily<bool>,
    /// The same for EVPN: `None` unless its routes should be kept, and then its F bit.
    pub evpn: Option<bool>,
}

impl GracefulRestart {
    /// Whether it asks for any of its routes to be kept.
    pub fn keeps_routes(self) -> bool {
        self.families.any() || self.evpn.is_some()
    }
}

/// RFC 7911: the families in which a speaker sends, and takes, several paths to one prefix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AddPath {
    pub sends: PerFamily<bool>,
    pub receives: PerFamily<bool>,
}

impl Open {
    pub(super) fn decode(body: &[u8]) -> Result<Self, Notification> {
        let fixed: Parsed<_> = (be_u8, be_u16, be_u16, be_u32).parse(body);
        let (rest, (version, asn, hold_time, id)) = fixed.or(Err(ErrorCode::BAD_OPEN))?;
        if version != VERSION {
            return Err(Notification::with_data(ErrorCode::UNSUPPORTED_VERSION, [0, VERSION]));
        }
        let mut open = Open {
            asn: Asn(asn.into()),
            hold_time,
            router_id: RouterId(id.into()),
            capabilities: Capabilities::default(),
        };
        let mut names_a_family = false;
        for (kind, parameter) in parameters(rest).ok_or(ErrorCode::BAD_OPEN)? {
            if kind != CAPABILITIES_PARAMETER {
                return Err(ErrorCode::UNSUPPORTED_PARAMETER.into());
            }
            for (code, value) in short_items(parameter).ok_or(ErrorCode::BAD_OPEN)? {
                names_a_family |= code == MULTIPROTOCOL;
                open.add_capability(code, value).ok_or(ErrorCode::BAD_OPEN)?;
            }
        }
        open.capabilities.families[Family::Ipv4] |= !names_a_family;
        match open {
            _ if asn == 0 || open.asn == Asn(0) => Err(ErrorCode::BAD_PEER_AS.into()),
            _ if id == 0 => Err(ErrorCode::BAD_IDENTIFIER.into()),
            Open { hold_time: 1 | 2, .. } => Err(ErrorCode::UNACCEPTABLE_HOLD_TIME.into()),
            _ => Ok(open),
        }
    }

    /// None if the capability is one that we know, and malformed.
    fn add_capability(&mut self, code: u8, value: &[u8]) -> Option<()> {
        let capabilities = &mut self.capabilities;
        match code {
            MULTIPROTOCOL => {
                let (afi, _, safi) = parse_all((be_u16, be_u8, be_u8), value)?;
                capabilities.evpn |= (afi, safi) == (evpn::AFI, evpn::SAFI);
                capabilities.link_state |= (afi, safi) == (link_state::AFI, link_state::SAFI);
                if let Some(family) = family_of(afi, safi) {
                    capabilities.families[family] = true;
                }
            }
            ROUTE_REFRESH => capabilities.route_refresh = true,
            ENHANCED_ROUTE_REFRESH => capabilities.enhanced_route_refresh = true,
            EXTENDED_MESSAGE => capabilities.extended_message = true,
            EXTENDED_NEXT_HOP => {
                let (entries, []) = value.as_chunks() else { return None };
                capabilities.extended_next_hop |= entries.contains(&IPV4_BY_IPV6);
            }
            GRACEFUL_RESTART => {
                capabilities.graceful_restart = Some(GracefulRestart::decode(value)?)
            }
            ADD_PATH => capabilities.add_path.read(value)?,
            FOUR_BYTE_ASN => {
                self.asn = Asn(parse_all(be_u32, value)?);
                capabilities.four_byte_asn = true;
            }
            // Only for show, so a bad one is not worth the session.
            HOSTNAME => {
                let name: Parsed<_> = length_data(be_u8).parse(value);
                let name = name.ok().map(|(_, name)| String::from_utf8_lossy(name));
                capabilities.hostname =
                    name.filter(|name| !name.is_empty()).map(|name| printable(&name));
            }
            _ => {}
        }
        Some(())
    }

    pub fn encode(&self, out: &mut BytesMut) {
        let capabilities = self.encode_capabilities();
        frame(out, MessageType::Open, |out| {
            out.put_u8(VERSION);
            Width::Two.put(out, self.asn);
            out.put_u16(self.hold_time);
            out.put_u32(self.router_id.0.into());
            match capabilities.len() as u8 {
                0 => out.put_u8(0),
                length => out.put_slice(&[length + 2, CAPABILITIES_PARAMETER, length]),
            }
            out.put_slice(&capabilities);
        });
    }

    fn encode_capabilities(&self) -> Vec<u8> {
        let capabilities = &self.capabilities;
        let mut out = capabilities.encode_families();
        let mut put = |wanted: bool, code: u8, value: &[u8]| {
            if wanted {
                out.extend([code, value.len() as u8].iter().chain(value));
            }
        };
        put(capabilities.route_refresh, ROUTE_REFRESH, &[]);
        put(capabilities.extended_next_hop, EXTENDED_NEXT_HOP, &IPV4_BY_IPV6);
        put(capabilities.extended_message, EXTENDED_MESSAGE, &[]);
        put(capabilities.four_byte_asn, FOUR_BYTE_ASN, &self.asn.0.to_be_bytes());
        put(capabilities.enhanced_route_refresh, ENHANCED_ROUTE_REFRESH, &[]);
        if let Some(restart) = capabilities.graceful_restart {
            put(true, GRACEFUL_RESTART, &restart.encode());
        }
        put(capabilities.add_path != AddPath::NONE, ADD_PATH, &capabilities.add_path.encode());
        if let Some(name) = &capabilities.hostname {
            let name = &name.as_bytes()[..name.floor_char_boundary(MAX_HOSTNAME)];
            // FRR insists on the length of the domain, even when there is none.
            put(true, HOSTNAME, &[&[name.len() as u8], name, &[0]].concat());
        }
        out
    }
}

/// The optional parameters as types and values, in either form of RFC 9072.
fn parameters(input: &[u8]) -> Option<Vec<(u8, &[u8])>> {
    match input {
        [1..=255, EXTENDED_PARAMETERS, extended @ ..] => {
            let parameters = parse_all(length_data(be_u16), extended)?;
            parse_all(many0((be_u8, length_data(be_u16))), parameters)
        }
        _ => short_items(parse_all(length_data(be_u8), input)?),
    }
}

/// Items of a type byte, a length byte and a value.
fn short_items(input: &[u8]) -> Option<Vec<(u8, &[u8])>> {
    parse_all(many0((be_u8, length_data(be_u8))), input)
}

impl Capabilities {
    /// The NOTIFICATION for a neighbor that speaks none of our families (RFC 5492 5).
    pub fn no_common_family(&self) -> Notification {
        Notification::with_data(ErrorCode::UNSUPPORTED_CAPABILITY, self.encode_families())
    }

    fn encode_families(&self) -> Vec<u8> {
        let unicast = self.families.iter().map(|family| (afi(family), UNICAST));
        let others = [
            self.evpn.then_some((evpn::AFI, evpn::SAFI)),
            self.link_state.then_some((link_state::AFI, link_state::SAFI)),
        ];
        let capability =
            |(afi, safi): (u16, u8)| [MULTIPROTOCOL, 4, (afi >> 8) as u8, afi as u8, 0, safi];
        unicast.chain(others.into_iter().flatten()).flat_map(capability).collect()
    }
}

impl GracefulRestart {
    pub const MAX_RESTART_TIME: u16 = 0x0fff;
    const RESTARTING: u16 = 0x8000;
    const NOTIFICATION: u16 = 0x4000;
    const FORWARDING: u8 = 0x80;

    fn decode(value: &[u8]) -> Option<Self> {
        let (head, entries) = parse_all((be_u16, many0((be_u16, be_u8, be_u8))), value)?;
        let mut restart = GracefulRestart {
            restarting: head & Self::RESTARTING != 0,
            notification: head & Self::NOTIFICATION != 0,
            restart_time: head & Self::MAX_RESTART_TIME,
            ..Self::default()
        };
        for (afi, safi, flags) in entries {
            if let Some(family) = family_of(afi, safi) {
                restart.families[family] = true;
                restart.forwarding[family] = flags & Self::FORWARDING != 0;
            } else if (afi, safi) == (evpn::AFI, evpn::SAFI) {
                restart.evpn = Some(flags & Self::FORWARDING != 0);
            }
        }
        Some(restart)
    }

    fn encode(self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u16(
            (u16::from(self.restarting) * Self::RESTARTING)
                | (u16::from(self.notification) * Self::NOTIFICATION)
                | self.restart_time.min(Self::MAX_RESTART_TIME),
        );
        for family in self.families.iter() {
            out.put_u16(afi(family));
            out.extend([UNICAST, u8::from(self.forwarding[family]) * Self::FORWARDING]);
        }
        if let Some(forwarding) = self.evpn {
            out.put_u16(evpn::AFI);
            out.extend([evpn::SAFI, u8::from(forwarding) * Self::FORWARDING]);
        }
        out
    }
}

impl AddPath {
    pub const NONE: AddPath =
        AddPath { sends: PerFamily([false; 2]), receives: PerFamily([false; 2]) };
    const RECEIVES: u8 = 1;
    const SENDS: u8 = 2;

    /// What we do on a session, if we offer this and the neighbor offers `theirs`.
    pub(super) fn agreed_with(self, theirs: AddPath) -> AddPath {
        AddPath {
            sends: PerFamily::from_fn(|family| self.sends[family] && theirs.receives[family]),
            receives: PerFamily::from_fn(|family| self.receives[family] && theirs.sends[family]),
        }
    }

    fn read(&mut self, value: &[u8]) -> Option<()> {
        let entries = parse_all(many0((be_u16, be_u8, be_u8)), value)?;
        // RFC 7911 4: with any other mode, the whole capability is ignored.
        if entries.iter().all(|(.., mode)| (1..=3).contains(mode)) {
            for (afi, safi, mode) in entries {
                if let Some(family) = family_of(afi, safi) {
                    self.sends[family] = mode & Self::SENDS != 0;
                    self.receives[family] = mode & Self::RECEIVES != 0;
                }
            }
        }
        Some(())
    }

    fn encode(self) -> Vec<u8> {
        let mut out = Vec::new();
        for family in Family::ALL {
            let mode = (u8::from(self.sends[family]) * Self::SENDS)
                | (u8::from(self.receives[family]) * Self::RECEIVES);
            if mode != 0 {
                out.put_u16(afi(family));
                out.extend([UNICAST, mode]);
            }
        }
        out
    }
}
