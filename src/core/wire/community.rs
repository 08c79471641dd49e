//! The three kinds of community, and how people write them.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

/// RFC 1997. Written `65000:100`, or by its well-known name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Community(pub u32);

impl Community {
    pub const GRACEFUL_SHUTDOWN: Self = Self(0xffff_0000);
    pub const BLACKHOLE: Self = Self(0xffff_029a);
    pub const NO_EXPORT: Self = Self(0xffff_ff01);
    pub const NO_ADVERTISE: Self = Self(0xffff_ff02);
    pub const NO_EXPORT_SUBCONFED: Self = Self(0xffff_ff03);

    const NAMES: [(Self, &str); 5] = [
        (Self::GRACEFUL_SHUTDOWN, "graceful-shutdown"),
        (Self::BLACKHOLE, "blackhole"),
        (Self::NO_EXPORT, "no-export"),
        (Self::NO_ADVERTISE, "no-advertise"),
        (Self::NO_EXPORT_SUBCONFED, "no-export-subconfed"),
    ];

    pub const fn new(asn: u16, value: u16) -> Self {
        Self((asn as u32) << 16 | value as u32)
    }
}

impl fmt::Display for Community {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMES.iter().find(|(known, _)| known == self) {
            Some((_, name)) => f.write_str(name),
            None => write!(f, "{}:{}", self.0 >> 16, self.0 & 0xffff),
        }
    }
}

impl FromStr for Community {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase().replace('_', "-");
        let named = Self::NAMES.iter().find(|(_, known)| *known == name).map(|(known, _)| *known);
        let numbered = || {
            let [asn, value] = fields(text)?;
            Some(Self::new(asn.parse().ok()?, value.parse().ok()?))
        };
        named.or_else(numbered).ok_or_else(|| {
            format!(
                "{text:?} is not a community: write two numbers up to 65535, such as 65000:100, \
                 or one of {}",
                Self::NAMES.map(|(_, name)| name).join(", ")
            )
        })
    }
}

/// RFC 4360. Route targets and origins are written `rt:65000:100` and `soo:10.0.0.1:7`, the
/// mark of an anchor `anchor:10.0.0.1`, and any kind as 16 hexadecimal digits after `0x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExtendedCommunity(pub u64);

impl ExtendedCommunity {
    const TWO_BYTE_AS: u8 = 0;
    const IPV4_ADDRESS: u8 = 1;
    const FOUR_BYTE_AS: u8 = 2;
    const ROUTE_ORIGIN: u8 = 3;
    const SUBTYPES: [(u8, &str); 2] = [(2, "rt"), (Self::ROUTE_ORIGIN, "soo")];

    /// The Route Origin (RFC 4360 5) that marks what lies behind a router: the reserved AS 65535, and
    /// its id as a number. The kind with an IPv4 address would say it better, but FRR 10.3 takes
    /// that for non-transitive and removes it.
    pub fn origin_router(address: Ipv4Addr) -> Self {
        let [a, b, c, d] = address.octets();
        Self(u64::from_be_bytes([Self::TWO_BYTE_AS, Self::ROUTE_ORIGIN, 0xff, 0xff, a, b, c, d]))
    }

    pub fn as_origin_router(self) -> Option<Ipv4Addr> {
        let address = Ipv4Addr::from(self.0 as u32);
        (self == Self::origin_router(address)).then_some(address)
    }

    /// Whether it may cross into another AS.
    pub fn is_transitive(self) -> bool {
        self.0.to_be_bytes()[0] & 0x40 == 0
    }

    fn from_fields([name, global, local]: [&str; 3]) -> Option<Self> {
        let &(subtype, _) = Self::SUBTYPES.iter().find(|(_, known)| *known == name)?;
        let wide =
            |global: u32| Some(u64::from(global) << 16 | u64::from(local.parse::<u16>().ok()?));
        let (kind, value) = if let Ok(asn) = global.parse::<u16>() {
            (Self::TWO_BYTE_AS, u64::from(asn) << 32 | u64::from(local.parse::<u32>().ok()?))
        } else if let Ok(address) = global.parse::<Ipv4Addr>() {
            (Self::IPV4_ADDRESS, wide(address.into())?)
        } else {
            (Self::FOUR_BYTE_AS, wide(global.parse().ok()?)?)
        };
        Some(Self(u64::from(kind) << 56 | u64::from(subtype) << 48 | value))
    }
}

impl fmt::Display for ExtendedCommunity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(router) = self.as_origin_router() {
            return write!(f, "anchor:{router}");
        }
        let [kind, subtype, ..] = self.0.to_be_bytes();
        let name = Self::SUBTYPES.iter().find(|(known, _)| *known == subtype).map(|(_, name)| name);
        let (wide, local) = ((self.0 >> 16) as u32, self.0 as u16);
        match (name, kind) {
            (Some(name), Self::TWO_BYTE_AS) => write!(f, "{name}:{}:{}", wide >> 16, self.0 as u32),
            (Some(name), Self::IPV4_ADDRESS) => {
                write!(f, "{name}:{}:{local}", Ipv4Addr::from(wide))
            }
            // A small ASN would read back as the two-byte kind.
            (Some(name), Self::FOUR_BYTE_AS) if wide > 0xffff => write!(f, "{name}:{wide}:{local}"),
            _ => write!(f, "{:#018x}", self.0),
        }
    }
}

impl FromStr for ExtendedCommunity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let read = match (lower.strip_prefix("0x"), lower.strip_prefix("anchor:")) {
            (Some(hex), _) if hex.len() == 16 => u64::from_str_radix(hex, 16).ok().map(Self),
            (_, Some(router)) => router.parse().ok().map(Self::origin_router),
            _ => fields(&lower).and_then(Self::from_fields),
        };
        read.ok_or_else(|| {
            format!(
                "{text:?} is not an extended community: write rt:65000:100, soo:10.0.0.1:7, \
                 or 0x and 16 hexadecimal digits"
            )
        })
    }
}

/// RFC 8092. Written `4200000001:1:2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LargeCommunity(pub [u32; 3]);

impl LargeCommunity {
    /// Marks a route that has come down from an uplink and now goes up or sideways. No standard
    /// has a value for that, so this one is under the last private ASN.
    pub const DETOUR: Self = Self([4_294_967_294, 179, 1]);
    /// Marks a route that a spine has from one global link and offers on another.
    pub const NON_MINIMAL: Self = Self([4_294_967_294, 179, 2]);
}

impl fmt::Display for LargeCommunity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [global, first, second] = self.0;
        write!(f, "{global}:{first}:{second}")
    }
}

impl FromStr for LargeCommunity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match fields(text).map(|fields| fields.map(str::parse)) {
            Some([Ok(global), Ok(first), Ok(second)]) => Ok(Self([global, first, second])),
            _ => Err(format!(
                "{text:?} is not a large community: write three numbers, such as 4200000001:1:2"
            )),
        }
    }
}

fn fields<const N: usize>(text: &str) -> Option<[&str; N]> {
    text.split(':').map(str::trim).collect::<Vec<_>>().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn communities_are_read_as_people_write_them() {
        assert_eq!(" 65000:100".parse(), Ok(Community(0xfde8_0064)));
        assert_eq!("NO_EXPORT".parse(), Ok(Community::NO_EXPORT));
        assert_eq!("RT:65000:100".parse(), Ok(ExtendedCommunity(0x0002_fde8_0000_0064)));
        let mark = ExtendedCommunity(0x0003_ffff_0a00_0001);
        assert_eq!(
            ["anchor:10.0.0.1", "soo:65535:167772161"].map(str::parse),
            [Ok(mark), Ok(mark)]
        );
        assert_eq!(mark.to_string(), "anchor:10.0.0.1");
        assert_eq!("soo:10.0.0.1:7".parse(), Ok(ExtendedCommunity(0x0103_0a00_0001_0007)));
        assert_eq!("rt:65536:7".parse(), Ok(ExtendedCommunity(0x0202_0001_0000_0007)));
        assert_eq!("4200000001:1:2".parse(), Ok(LargeCommunity([4_200_000_001, 1, 2])));
    }

    #[test]
    fn numbers_that_do_not_fit_are_refused() {
        assert!("65536:1".parse::<Community>().is_err());
        assert!("1:2:3".parse::<Community>().is_err());
        assert!("rt:65536:65536".parse::<ExtendedCommunity>().is_err());
        assert!("0x12".parse::<ExtendedCommunity>().is_err());
        assert!("1:2".parse::<LargeCommunity>().is_err());
    }
}
