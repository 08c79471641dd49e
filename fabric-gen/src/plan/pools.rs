//! The pools of ASNs and addresses. A pool hands out the entry at a position, or is too small.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fabric_core::types::{Asn, Family, PerFamily, RouterId};
use fabricbgpd::yaml::{AsNumber, At, Prefix};
use ipnet::IpNet;

use super::Checked;
use crate::intent;

#[derive(Clone, Copy)]
pub struct AsnPool {
    key: &'static str,
    first: At<Asn>,
}

impl AsnPool {
    fn new(key: &'static str, given: Option<At<AsNumber>>, default: u32) -> Self {
        let first = given.map(|given| At { value: given.0, line: given.line });
        AsnPool { key, first: first.unwrap_or(Asn(default).into()) }
    }

    /// A pool ends where its kind of ASN does: a private one never runs into public numbers.
    pub fn get(self, position: u64) -> Checked<Asn> {
        let first = self.first.0;
        let last = match first {
            ..23456 => 23455,
            23456..64512 => 64511,
            64512..65535 => 65534,
            65535..4_200_000_000 => 4_199_999_999,
            _ => 4_294_967_294,
        };
        match u32::try_from(u64::from(first) + position) {
            Ok(asn) if asn <= last => Ok(Asn(asn)),
            _ => Err(self.first.problem(format!(
                "the pool \"{}: {first}\" is full: the numbering needs {position} ASNs after it, \
                 and its range ends at {last}",
                self.key
            ))),
        }
    }
}

/// Equal prefixes, cut from a larger one.
#[derive(Clone, Copy)]
pub struct PrefixPool {
    key: &'static str,
    whole: At<IpNet>,
    length: u8,
}

impl PrefixPool {
    fn new(
        key: &'static str,
        given: Option<At<Prefix>>,
        default: &str,
        length: u8,
    ) -> Checked<Self> {
        let default: IpNet = default.parse().expect("default pools are prefixes");
        let whole = given.map_or(default.into(), |given| At { value: given.0, line: given.line });
        let family = Family::of(&default);
        if Family::of(&whole) != family {
            return Err(whole.problem(format!("the pool `{key}` takes an {family} prefix")));
        }
        if !is_routable(*whole) {
            return Err(whole.problem(format!("{} holds addresses that cannot be routed", *whole)));
        }
        Ok(PrefixPool { key, whole, length })
    }

    pub fn get(self, position: u64) -> Checked<IpNet> {
        let whole = *self.whole;
        let host_bits = whole.max_prefix_len() - self.length;
        let needed_bits = (u64::BITS - position.leading_zeros()) as u8;
        if whole.prefix_len() + needed_bits > self.length {
            return Err(self.whole.problem(format!(
                "the pool \"{}: {whole}\" is full: the numbering needs a /{} or wider (`pools`)",
                self.key,
                self.length.saturating_sub(needed_bits)
            )));
        }
        let address = offset(whole.network(), u128::from(position) << host_bits);
        Ok(IpNet::new_assert(address, self.length))
    }
}

/// Whether a prefix stays clear of the unspecified, loopback, link-local and multicast ranges.
pub fn is_routable(prefix: IpNet) -> bool {
    let special = [
        "0.0.0.0/8",
        "127.0.0.0/8",
        "169.254.0.0/16",
        "224.0.0.0/4",
        "::/8",
        "fe80::/10",
        "ff00::/8",
    ];
    let mut special = special.iter().filter_map(|text| text.parse::<IpNet>().ok());
    !special.any(|range| range.contains(&prefix) || prefix.contains(&range))
}

/// The caller has checked that the result lies within a prefix of `base`.
pub fn offset(base: IpAddr, by: u128) -> IpAddr {
    match base {
        IpAddr::V4(base) => Ipv4Addr::from_bits(base.to_bits() + by as u32).into(),
        IpAddr::V6(base) => Ipv6Addr::from_bits(base.to_bits() + by).into(),
    }
}

pub struct Pools {
    pub asn: AsnPool,
    pub host_asn: AsnPool,
    loopback: PerFamily<PrefixPool>,
    rack: PerFamily<PrefixPool>,
    link: PerFamily<PrefixPool>,
    families: Vec<Family>,
}

impl Pools {
    pub fn new(given: &intent::Pools, families: &[Family]) -> Checked<Pools> {
        let rack_length = given.rack_length.unwrap_or(24.into());
        if !(8..=30).contains(&*rack_length) {
            return Err(rack_length.problem("rack_length must be from 8 to 30"));
        }
        Ok(Pools {
            asn: AsnPool::new("asn", given.asn, 4_200_000_000),
            host_asn: AsnPool::new("host_asn", given.host_asn, 4_210_000_000),
            loopback: PerFamily([
                PrefixPool::new("loopback", given.loopback, "10.0.0.0/16", 32)?,
                PrefixPool::new("loopback6", given.loopback6, "fd00::/64", 128)?,
            ]),
            rack: PerFamily([
                PrefixPool::new("rack", given.rack, "10.64.0.0/10", *rack_length)?,
                PrefixPool::new("rack6", given.rack6, "fd00:64::/48", 64)?,
            ]),
            link: PerFamily([
                PrefixPool::new("link", given.link, "100.64.0.0/10", 31)?,
                PrefixPool::new("link6", given.link6, "fd00:ff::/64", 127)?,
            ]),
            families: families.to_vec(),
        })
    }

    pub fn router_id(&self, slot: u64) -> Checked<RouterId> {
        match self.loopback[Family::Ipv4].get(slot)?.addr() {
            IpAddr::V4(address) => Ok(RouterId(address)),
            IpAddr::V6(_) => unreachable!("the pool's family was checked"),
        }
    }

    pub fn loopbacks(&self, slot: u64) -> Checked<Vec<IpNet>> {
        self.of_each_family(&self.loopback, slot)
    }

    pub fn racks(&self, position: u64) -> Checked<Vec<IpNet>> {
        self.of_each_family(&self.rack, position)
    }

    pub fn whole_racks(&self) -> Vec<IpNet> {
        self.families.iter().map(|&family| *self.rack[family].whole).collect()
    }

    pub fn whole_loopbacks(&self) -> Vec<IpNet> {
        self.families.iter().map(|&family| *self.loopback[family].whole).collect()
    }

    pub fn whole_links(&self) -> Vec<IpNet> {
        self.families.iter().map(|&family| *self.link[family].whole).collect()
    }

    pub fn links(&self, position: u64) -> Checked<Vec<IpNet>> {
        self.of_each_family(&self.link, position)
    }

    fn of_each_family(&self, pools: &PerFamily<PrefixPool>, position: u64) -> Checked<Vec<IpNet>> {
        self.families.iter().map(|&family| pools[family].get(position)).collect()
    }

    /// Pools that overlap would collide only after some growth, so they are refused at once.
    pub fn check_apart(&self, numbered: bool) -> Checked<()> {
        for &family in &self.families {
            let (loopback, rack, link) =
                (self.loopback[family], self.rack[family], self.link[family]);
            let pairs = [(loopback, rack), (loopback, link), (rack, link)];
            for (a, b) in pairs.into_iter().take(if numbered { 3 } else { 1 }) {
                if a.whole.contains(&*b.whole) || b.whole.contains(&*a.whole) {
                    let written = if b.whole.line.is_some() { b.whole } else { a.whole };
                    return Err(written.problem(format!(
                        "the pools \"{}: {}\" and \"{}: {}\" overlap",
                        a.key, *a.whole, b.key, *b.whole
                    )));
                }
            }
        }
        Ok(())
    }
}
