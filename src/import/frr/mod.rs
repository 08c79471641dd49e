//! Reads FRR's lines into [`Frr`], and remarks on those that have no place there.
//!
//! As in vtysh, indentation means nothing. A block lasts until its `exit`, or until a line that
//! can only stand at the top.

mod bgp;
mod lists;
mod model;
mod neighbor;
mod route_map;
mod tenants;

use fabric_core::types::{Family, parse_prefix};

pub use self::model::*;
pub use self::neighbor::timers;
use crate::lines::{LineId, Lines};

const UNKNOWN: &str =
    "the import does not know it: if the node needs it, look for a setting like it in the manual";

/// What has become of a line.
enum Outcome {
    Carried,
    Needless,
    Note(&'static str),
    Lost(&'static str),
}

/// An error is a value that cannot be read.
type Parsed = Result<Outcome, String>;

fn value<T: std::str::FromStr>(word: &str, kind: &str) -> Result<T, String> {
    word.parse().map_err(|_| format!("a value in it is not {kind}; correct it"))
}

fn number(word: &str) -> Result<u32, String> {
    value(word, "a plain number")
}

#[derive(Clone, PartialEq)]
enum Block {
    Top,
    Interface(String),
    /// With the address family, which is IPv4 outside any.
    Bgp(Family),
    Evpn,
    /// A `vni` inside that.
    Bridged,
    Vrf(String),
    /// One inside `router bgp` of which nothing can be carried over.
    LostInBgp(&'static str),
    RouteMap(String, u32),
    /// With the profile.
    Bfd(Option<String>),
    Needless,
    Lost(&'static str),
}

const ONLY_BGP: &str = "fabricbgpd speaks only BGP; keep FRR for this protocol";
const OF_A_PORT: &str = "fabricbgpd does not set up ports: put it in the port's network config";

pub fn parse(lines: &mut Lines) -> Frr {
    let (mut frr, mut block) = (Frr::default(), Block::Top);
    for (id, words) in lines.all() {
        let words = Vec::from_iter(words.iter().map(String::as_str));
        match parse_line(&mut frr, &mut block, id, &words) {
            Ok(Outcome::Carried) => {}
            Ok(Outcome::Needless) => lines.pass_over(id),
            Ok(Outcome::Note(text)) => lines.note(id, text),
            Ok(Outcome::Lost(advice)) => lines.lose(id, advice),
            Err(cause) => lines.lose(id, cause),
        }
    }
    for vrf in frr.vrfs.values_mut() {
        (vrf.bgp.is_datacenter, vrf.bgp.names_profile) = (frr.is_datacenter, frr.names_profile);
        vrf.bgp.hostname.clone_from(&frr.hostname);
    }
    frr
}

fn parse_line(frr: &mut Frr, block: &mut Block, id: LineId, words: &[&str]) -> Parsed {
    if let ["exit" | "exit-address-family" | "exit-vrf" | "exit-vni" | "end" | "quit"] = words {
        *block = match (&*block, words[0]) {
            (Block::LostInBgp(_), "exit-vni")
            | (Block::Lost(_), "exit-address-family" | "exit-vni") => block.clone(),
            (_, "end") => Block::Top,
            (Block::Bridged, "exit-vni" | "exit") => Block::Evpn,
            (Block::LostInBgp(_) | Block::Evpn | Block::Bridged, _)
            | (Block::Bgp(_), "exit-address-family") => Block::Bgp(Family::Ipv4),
            (Block::Bfd(Some(_)), _) => Block::Bfd(None),
            _ => Block::Top,
        };
        return Ok(Outcome::Carried);
    }
    let is_of_vrf = matches!(block, Block::Vrf(_))
        && matches!(words, ["ip" | "ipv6", "route" | "protocol" | "router-id", ..]);
    if !is_of_vrf && let Some(parsed) = parse_top(frr, id, words) {
        frr.bgp_of_vrf = match *words {
            ["router", "bgp", _, "vrf", name] if name != "default" => Some(name.to_owned()),
            _ => None,
        };
        let outcome;
        (*block, outcome) = parsed.unwrap_or_else(|cause| (Block::Lost(UNKNOWN), Err(cause)));
        return outcome;
    }
    match block.clone() {
        Block::Top => Ok(Outcome::Lost(UNKNOWN)),
        Block::Needless => Ok(Outcome::Needless),
        Block::Lost(advice) => Ok(Outcome::Lost(advice)),
        Block::Interface(name) => interface(frr, id, &name, words),
        Block::RouteMap(name, sequence) => route_map::line(frr.clause(&name, sequence), id, words),
        Block::Bfd(profile) => bfd(frr, block, profile, words),
        Block::Vrf(name) => tenants::device(frr.vrfs.entry(name).or_default(), words),
        Block::Bridged => Ok(Outcome::Lost(tenants::BRIDGING)),
        Block::Bgp(_) | Block::LostInBgp(_) | Block::Evpn => router_bgp(frr, block, id, words),
    }
}

fn router_bgp(frr: &mut Frr, block: &mut Block, id: LineId, words: &[&str]) -> Parsed {
    let is_of_evpn = *block == Block::Evpn && words[0] != "address-family";
    if is_of_evpn && words[0] == "vni" {
        *block = Block::Bridged;
    }
    match frr.bgp_of_vrf.clone().map(|name| frr.vrfs.entry(name).or_default()) {
        Some(vrf) if is_of_evpn => tenants::evpn_of_vrf(vrf, id, words),
        Some(vrf) => tenants::own_outcome(words)
            .map_or_else(|| bgp::line(&mut vrf.bgp, block, id, words), Ok),
        None if is_of_evpn => tenants::evpn(frr, words),
        None => bgp::line(frr, block, id, words),
    }
}

/// `None` unless the line can only stand at the top. Otherwise the block that follows it.
fn parse_top(frr: &mut Frr, id: LineId, words: &[&str]) -> Option<Result<(Block, Parsed), String>> {
    let opens = |block| Some(Ok((block, Ok(Outcome::Carried))));
    let loses = |advice| Some(Ok((Block::Lost(advice), Ok(Outcome::Lost(advice)))));
    let parsed = match *words {
        ["router", "bgp", _, "view", _] => return loses("fabricbgpd has no views"),
        ["router", "bgp", asn, "vrf", name] if name != "default" => {
            return match frr.asn.is_some_and(|(_, own)| asn.parse() == Ok(own)) {
                true => opens(Block::Bgp(Family::Ipv4)),
                false => loses(
                    "a VRF has the ASN of the `router bgp` above it: use `local_as` for its neighbors",
                ),
            };
        }
        ["router", "bgp", asn, ..] => {
            return Some(value(asn, "an ASN").map(|asn| {
                frr.asn = Some((id, asn));
                (Block::Bgp(Family::Ipv4), Ok(Outcome::Carried))
            }));
        }
        ["router", ..] => return loses(ONLY_BGP),
        ["vrf", name] => return opens(Block::Vrf(name.to_owned())),
        ["interface", _, "vrf", _] => return loses(OF_A_PORT),
        ["key", "chain", ..]
        | ["rpki" | "segment-routing"]
        | ["mpls" | "nexthop-group" | "pbr-map", ..] => {
            return loses(UNKNOWN);
        }
        ["interface", name] => return opens(Block::Interface(name.to_owned())),
        ["bfd"] => return opens(Block::Bfd(None)),
        ["line", "vty"] => return Some(Ok((Block::Needless, Ok(Outcome::Needless)))),
        ["route-map", name, action @ ("permit" | "deny"), sequence] => {
            return Some(number(sequence).map(|sequence| {
                let clause = frr.clause(name, sequence);
                (clause.line, clause.permits) = (Some(id), action == "permit");
                (Block::RouteMap(name.to_owned(), sequence), Ok(Outcome::Carried))
            }));
        }
        ["frr", "defaults", profile] => {
            (frr.is_datacenter, frr.names_profile) = (profile == "datacenter", true);
            Ok(Outcome::Carried)
        }
        ["hostname", name] => {
            frr.hostname = Some(name.to_owned());
            Ok(Outcome::Carried)
        }
        ["router-id", id] | ["ip", "router-id", id] => value(id, "an IPv4 address").map(|id| {
            frr.router_id.get_or_insert(id);
            Outcome::Carried
        }),
        [ip @ ("ip" | "ipv6"), "prefix-list", name, ref rest @ ..] => {
            lists::prefixes(frr, id, family(ip), name, rest)
        }
        ["bgp" | "ip", "as-path", "access-list", name, ref rest @ ..] => {
            lists::as_paths(frr, id, name, rest)
        }
        [
            "bgp" | "ip",
            kind @ ("community-list" | "large-community-list" | "extcommunity-list"),
            ref rest @ ..,
        ] => lists::communities(frr, id, kind, rest),
        ["access-list", ..] | ["ipv6", "access-list", ..] => {
            Ok(Outcome::Lost("write it as a prefix list"))
        }
        ["ip" | "ipv6", "route", prefix, ref rest @ ..] => static_route(frr, id, prefix, rest),
        [ip @ ("ip" | "ipv6"), "protocol", "bgp" | "any", "route-map", name] => {
            frr.kernel_maps[family(ip)] = Some(Named::new(id, name));
            Ok(Outcome::Carried)
        }
        ["ip" | "ipv6", "forwarding"] | ["no", "ip" | "ipv6", "forwarding"] => {
            Ok(Outcome::Note("fabricbgpd changes no sysctl: set forwarding in /etc/sysctl.d"))
        }
        ["fpm", ..] => Ok(Outcome::Lost("write `fpm: true`, or `fpm: {address: ADDRESS:PORT}`")),
        ["agentx"] => Ok(Outcome::Lost("there is no SNMP; use `metrics`")),
        [
            "frr" | "log" | "debug" | "service" | "domainname" | "username" | "banner" | "zebra"
            | "Building" | "Current",
            ..,
        ]
        | ["no", "service" | "zebra" | "log" | "fpm" | "debug", ..]
        | ["password", ..]
        | ["enable", "password", ..]
        | ["configure" | "conf", ..]
        | ["ip" | "ipv6", "nht", ..]
        | ["no", "ip" | "ipv6", "nht", ..]
        | ["bgp", "route-map", "delay-timer", _] => Ok(Outcome::Needless),
        _ => return None,
    };
    Some(Ok((Block::Top, parsed)))
}

fn family(word: &str) -> Family {
    if word == "ipv6" { Family::Ipv6 } else { Family::Ipv4 }
}

fn interface(frr: &mut Frr, id: LineId, name: &str, words: &[&str]) -> Parsed {
    Ok(match *words {
        ["ip" | "ipv6", "address", address, ..] => {
            let address: ipnet::IpNet = value(address, "an address with its length")?;
            frr.addresses.push((name.to_owned(), address));
            Outcome::Lost("fabricbgpd sets no addresses: put it in the port's network config")
        }
        ["no", "ipv6", "nd", "suppress-ra"] => {
            frr.advertising_ports.push((id, name.to_owned()));
            Outcome::Carried
        }
        ["ipv6", "nd", "ra-interval" | "suppress-ra", ..]
        | ["description" | "link-detect", ..]
        | ["no", "shutdown" | "link-detect"] => Outcome::Needless,
        ["ipv6", "nd", ..] => {
            Outcome::Lost("fabricbgpd advertises only itself: use radvd for hosts")
        }
        ["ip" | "ipv6", "ospf" | "ospf6" | "router" | "rip" | "pim" | "igmp", ..]
        | ["isis", ..] => Outcome::Lost(ONLY_BGP),
        _ => Outcome::Lost(OF_A_PORT),
    })
}

fn bfd(frr: &mut Frr, block: &mut Block, profile: Option<String>, words: &[&str]) -> Parsed {
    const PEERS: &str = "BFD runs only for BGP neighbors: set its timers in the neighbor's `bfd`";
    let timers = profile
        .as_ref()
        .filter(|name| !name.is_empty())
        .map(|it| frr.bfd_profiles.entry(it.clone()).or_default());
    match (words, timers) {
        (["profile", name], _) => *block = Block::Bfd(Some((*name).to_owned())),
        (["peer", ..], _) => {
            *block = Block::Bfd(Some(String::new()));
            return Ok(Outcome::Lost(PEERS));
        }
        (["detect-multiplier", count], Some(timers)) => timers.multiplier = number(count)?,
        (["receive-interval", time], Some(timers)) => timers.receive = number(time)?,
        (["transmit-interval", time], Some(timers)) => timers.transmit = number(time)?,
        (["no", "shutdown"], _) => return Ok(Outcome::Needless),
        (_, Some(_)) => return Ok(Outcome::Lost(UNKNOWN)),
        (_, None) => return Ok(Outcome::Lost(PEERS)),
    }
    Ok(Outcome::Carried)
}

fn static_route(frr: &mut Frr, line: LineId, prefix: &str, words: &[&str]) -> Parsed {
    let prefix = parse_prefix(prefix)
        .map_err(|_| "write its prefix as ADDRESS/LENGTH, with no host bits")?;
    if words.contains(&"vrf") || words.contains(&"nexthop-vrf") {
        return Ok(Outcome::Lost("a VRF has no static routes: add this one with `ip route`"));
    }
    let (distance, words) = match words.split_last() {
        Some((last, rest))
            if !matches!(rest.last(), Some(&("tag" | "table" | "label" | "color")))
                && let Ok(distance) = last.parse() =>
        {
            (distance, rest)
        }
        _ => (1, words),
    };
    let via = match *words {
        ["blackhole" | "Null0" | "null0" | "reject"] => None,
        [gateway] if gateway.parse::<std::net::IpAddr>().is_ok() => Some(gateway.to_owned()),
        [gateway, port] if gateway.parse::<std::net::IpAddr>().is_ok() && port != "bfd" => {
            Some(format!("{gateway}%{port}"))
        }
        [_] => {
            return Ok(Outcome::Lost(
                "a static route needs a gateway: add this one with `ip route`",
            ));
        }
        _ => {
            return Ok(Outcome::Lost(
                "a static route has only gateways: write it in `static_routes` without the rest",
            ));
        }
    };
    frr.static_routes.entry(prefix).or_default().push(StaticRoute { line, via, distance });
    Ok(Outcome::Carried)
}
