//! The lines that begin with `neighbor`.

use std::net::IpAddr;

use fabric_core::types::{Asn, Family};

use super::Outcome::{Carried, Lost, Needless, Note};
use super::model::{Applied, BfdTimers, Frr, Named, Peer, PeerFamily, PrefixLimit, RemoteAs};
use super::{Parsed, UNKNOWN, number, value};
use crate::lines::LineId;
use crate::yaml::{Map, Value};

const MULTIHOP: &str =
    "only the routes of BGP, `static_routes` and connected subnets lead to its next hops";

/// `is_on` is false after `no`.
pub(super) fn line(
    frr: &mut Frr,
    id: LineId,
    family: Family,
    name: &str,
    words: &[&str],
    is_on: bool,
) -> Parsed {
    if !frr.peers.contains_key(name) {
        frr.peer_order.push(name.to_owned());
    }
    let peer = frr.peers.entry(name.to_owned()).or_default();
    peer.line.get_or_insert(id);
    match (words, is_on) {
        (["activate"], _) => peer.families[family].is_active = Some(is_on),
        (["interface", port], true) if name.parse::<IpAddr>().is_ok() => {
            peer.port = Some((*port).to_owned())
        }
        (["interface"] | ["interface", "v6only"], true) => {}
        (["interface", "v6only", rest @ ..] | ["interface", rest @ ..] | rest, true) => {
            return session(peer, id, rest)
                .transpose()
                .unwrap_or_else(|| of_family(peer, family, id, rest));
        }
        (["shutdown"], false) => peer.settings.set("shutdown", false),
        (["capability", "extended-nexthop" | "dynamic"], false) => return Ok(Needless),
        (["enforce-first-as"], false) => {
            return Ok(Note("a path has to begin with its neighbor's ASN"));
        }
        (["send-community", ..], false) => {
            return Ok(Lost("set `remove_communities` in its export policy"));
        }
        (_, false) => return Ok(Lost(UNKNOWN)),
    }
    Ok(Carried)
}

/// `None` if the line is not about the session.
fn session(peer: &mut Peer, id: LineId, words: &[&str]) -> Result<Option<super::Outcome>, String> {
    let settings = &mut peer.settings;
    match *words {
        ["peer-group"] => peer.is_group = true,
        ["peer-group", group] => peer.group = Some(Named::new(id, group)),
        ["remote-as", "external"] => peer.remote_as = Some(RemoteAs::External),
        ["remote-as", "internal"] => peer.remote_as = Some(RemoteAs::Internal),
        ["remote-as", "auto"] => {
            peer.remote_as = Some(RemoteAs::External);
            return Ok(Some(Note("any ASN is taken but our own: for iBGP, set `remote_asn`")));
        }
        ["remote-as", asn] => peer.remote_as = Some(RemoteAs::Number(value(asn, "an ASN")?)),
        ["description", ref text @ ..] if !text.is_empty() => {
            peer.description = Some(text.join(" "))
        }
        ["password", key] => peer.password = Some(Named::new(id, key)),
        ["password", ..] => {
            return Ok(Some(Lost("put the key in a file, and name that in `md5_key_file`")));
        }
        ["shutdown"] => settings.set("shutdown", true),
        ["shutdown", "message", ref text @ ..] if !text.is_empty() => {
            settings.set("shutdown", Value::text(text.join(" ")))
        }
        ["graceful-shutdown"] => settings.set("drained", true),
        ["passive"] => settings.set("passive", true),
        ["port", port] => settings.set("port", Value::plain(value::<u16>(port, "a port")?)),
        ["ttl-security", "hops", "1"] => settings.set("ttl_security", true),
        ["timers", "connect", _] => return Ok(Some(Needless)),
        ["timers", keepalive, hold] => {
            settings.set("timers", timers(number(keepalive)?, number(hold)?))
        }
        ["local-as", asn, ref options @ ..] if !options.contains(&"dual-as") => {
            let asn = Value::plain(value::<Asn>(asn, "an ASN")?);
            let mut full = Map::default().with("asn", asn.clone());
            for option in ["no-prepend", "replace-as"].into_iter().filter(|it| options.contains(it))
            {
                full.set(&option.replace('-', "_"), true);
            }
            settings.set("local_as", if options.is_empty() { asn } else { full.into() });
        }
        ["update-source", source] => match source.parse::<IpAddr>() {
            Ok(address) => settings.set("local_address", Value::text(address)),
            Err(_) => {
                return Ok(Some(Lost("write that port's address as `local_address`")));
            }
        },
        ["bfd"] => _ = peer.bfd.get_or_insert_default(),
        ["bfd", "profile", profile] => peer.bfd_profile = Some(Named::new(id, profile)),
        ["bfd", multiplier, receive, transmit] => {
            peer.bfd = Some(BfdTimers {
                multiplier: number(multiplier)?,
                receive: number(receive)?,
                transmit: number(transmit)?,
            });
        }
        ["sender-as-path-loop-detection"] => peer.checks_peer_asn = true,
        ["ebgp-multihop" | "disable-connected-check" | "enforce-multihop"] => {
            settings.set_some("multihop", settings.get("multihop").is_none().then_some(true));
            return Ok(Some(Note(MULTIHOP)));
        }
        ["ebgp-multihop", hops] | ["ttl-security", "hops", hops] => {
            settings.set(
                "multihop",
                Map::default().with("hops", Value::plain(value::<u8>(hops, "a count of hops")?)),
            );
            settings.set_some("ttl_security", (words[0] == "ttl-security").then_some(true));
            return Ok(Some(Note(MULTIHOP)));
        }
        ["advertisement-interval", "0"]
        | ["capability", "extended-nexthop" | "dynamic" | "software-version" | "fqdn"]
        | ["solo" | "enforce-first-as" | "graceful-restart" | "graceful-restart-helper"] => {
            return Ok(Some(Needless));
        }
        ["advertisement-interval", _] => return Ok(Some(Note("changes are sent at once"))),
        _ => return Ok(None),
    }
    Ok(Some(Carried))
}

/// FRR sends keepalives at least every third of the hold time.
pub fn timers(keepalive: u32, hold: u32) -> Map {
    let keepalive = keepalive.min(hold / 3);
    let mut timers = Map::default();
    timers.set_some("keepalive", (keepalive > 0).then(|| Value::seconds(keepalive)));
    timers.with("hold", Value::seconds(hold))
}

fn of_family(peer: &mut Peer, family: Family, id: LineId, words: &[&str]) -> Parsed {
    for (bends, word) in
        peer.families[family].bends_loop_check.iter_mut().zip(["allowas-in", "as-override"])
    {
        *bends |= words.first() == Some(&word);
    }
    let PeerFamily { filters, default_originate, max_prefixes, removes_private_asns, .. } =
        &mut peer.families[family];
    match *words {
        [kind @ ("route-map" | "prefix-list" | "filter-list"), name, way @ ("in" | "out")] => {
            let filters = &mut filters[usize::from(way == "out")];
            *match kind {
                "route-map" => &mut filters.route_map,
                "prefix-list" => &mut filters.prefix_list,
                _ => &mut filters.filter_list,
            } = Some(Named::new(id, name));
        }
        ["default-originate"] => *default_originate = Some(Applied { line: id, map: None }),
        ["default-originate", "route-map", name] => {
            *default_originate = Some(Applied { line: id, map: Some(Named::new(id, name)) });
        }
        ["maximum-prefix", .., "warning-only"] => {
            return Ok(Lost("alert on the metric neighbor_prefixes_received"));
        }
        ["maximum-prefix", limit, ref options @ ..] => {
            let counts_rejected = options.contains(&"force");
            *max_prefixes = Some(PrefixLimit { prefixes: number(limit)?, counts_rejected });
            return Ok(Note(match counts_rejected {
                true => {
                    "the limit is for both families together, and a neighbor over it is kept out for 30 s"
                }
                false => {
                    "each family gets the higher limit, and a neighbor over it is kept out for 30 s"
                }
            }));
        }
        ["allowas-in"] => peer.settings.set("allowas_in", Value::plain(3)),
        ["allowas-in", "origin"] => {
            peer.settings.set("allowas_in", Value::plain(1));
            return Ok(Note(
                "our ASN may stand once anywhere in a path, and not only at its origin",
            ));
        }
        ["allowas-in", count] => {
            peer.settings.set("allowas_in", Value::plain(value::<u8>(count, "a count")?))
        }
        ["as-override"] => peer.settings.set("as_override", true),
        ["remove-private-AS", "all"] => *removes_private_asns = true,
        ["remove-private-AS"] => {
            *removes_private_asns = true;
            return Ok(Note("private ASNs are removed also from a path that has public ones"));
        }
        ["soft-reconfiguration", "inbound"] | ["next-hop-self" | "send-community", ..] => {
            return Ok(Needless);
        }
        ["route-reflector-client"] => peer.is_client = true,
        ["addpath-tx-all-paths"] => {
            return Ok(Note(
                "a `client` or `reflector` gets a path for each next hop, and others get the best",
            ));
        }
        ["weight", _] => return Ok(Lost("set `local_pref` in its import policy")),
        ["distribute-list", ..] => return Ok(Lost("match a prefix list in its policy")),
        _ => return Ok(Lost(UNKNOWN)),
    }
    Ok(Carried)
}
