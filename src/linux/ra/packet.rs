//! Router solicitations and advertisements as bytes (RFC 4861). The kernel sees to the checksum.

use std::net::Ipv6Addr;

use fabric_core::types::Mac;

pub const SOLICITATION: u8 = 133;
pub const ADVERTISEMENT: u8 = 134;

const SOURCE_LINK_LAYER_ADDRESS: u8 = 1;
/// Where an advertisement has its router lifetime.
const LIFETIME: usize = 6;
/// Options are measured in units of this many bytes.
const OPTION_UNIT: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    Solicitation,
    Advertisement,
}

impl Packet {
    /// Makes the checks of sections 6.1.1 and 6.1.2, but for that of the hop limit.
    pub fn parse(source: Ipv6Addr, bytes: &[u8]) -> Option<Packet> {
        let packet = match bytes {
            [SOLICITATION, 0, ..] => Packet::Solicitation,
            [ADVERTISEMENT, 0, ..] if source.is_unicast_link_local() => Packet::Advertisement,
            _ => return None,
        };
        let mut options = bytes.get(packet.fixed_size()..)?;
        while !options.is_empty() {
            let &[kind, units @ 1..=255] = options.first_chunk()? else { return None };
            if kind == SOURCE_LINK_LAYER_ADDRESS && source.is_unspecified() {
                return None;
            }
            options = options.get(usize::from(units) * OPTION_UNIT..)?;
        }
        Some(packet)
    }

    /// All fields are zero but an advertisement's router lifetime, in seconds.
    ///
    /// Naming our MAC saves the neighbor a round trip, and corrects it at once after a change.
    pub fn build(self, mac: Option<Mac>, lifetime: u16) -> Vec<u8> {
        let mut bytes = vec![0; self.fixed_size()];
        bytes[0] = match self {
            Packet::Solicitation => SOLICITATION,
            Packet::Advertisement => ADVERTISEMENT,
        };
        if self == Packet::Advertisement {
            bytes[LIFETIME..][..2].copy_from_slice(&lifetime.to_be_bytes());
        }
        if let Some(mac) = mac {
            bytes.extend([SOURCE_LINK_LAYER_ADDRESS, 1].into_iter().chain(mac));
        }
        bytes
    }

    /// That of an advertisement that has parsed.
    pub fn lifetime(bytes: &[u8]) -> u16 {
        u16::from_be_bytes([bytes[LIFETIME], bytes[LIFETIME + 1]])
    }

    /// All routers, or all nodes.
    pub fn destination(self) -> Ipv6Addr {
        let group = match self {
            Packet::Solicitation => 2,
            Packet::Advertisement => 1,
        };
        Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, group)
    }

    fn fixed_size(self) -> usize {
        match self {
            Packet::Solicitation => 8,
            Packet::Advertisement => 16,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINK_LOCAL: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);
    const MAC: Option<Mac> = Some([2, 0, 0, 0, 0, 1]);

    #[test]
    fn what_is_built_parses() {
        for packet in [Packet::Solicitation, Packet::Advertisement] {
            for mac in [None, MAC] {
                assert_eq!(Packet::parse(LINK_LOCAL, &packet.build(mac, 0)), Some(packet));
            }
        }
    }

    #[test]
    fn an_advertisement_needs_a_link_local_source() {
        let bytes = Packet::Advertisement.build(None, 0);
        assert_eq!(Packet::parse("2001:db8::1".parse().unwrap(), &bytes), None);
    }

    #[test]
    fn a_solicitation_from_nowhere_may_not_name_a_mac() {
        let parse = |mac| Packet::parse(Ipv6Addr::UNSPECIFIED, &Packet::Solicitation.build(mac, 0));
        assert_eq!((parse(None), parse(MAC)), (Some(Packet::Solicitation), None));
    }

    #[test]
    fn a_bad_code_an_empty_option_or_a_cut_is_refused() {
        let good = Packet::Advertisement.build(MAC, 0);
        for (at, value) in [(1, 1), (17, 0), (17, 2)] {
            let mut bytes = good.clone();
            bytes[at] = value;
            assert_eq!(Packet::parse(LINK_LOCAL, &bytes), None, "byte {at} = {value}");
        }
        for length in (0..good.len()).filter(|&length| length != 16) {
            assert_eq!(Packet::parse(LINK_LOCAL, &good[..length]), None, "{length} bytes");
        }
    }
}
