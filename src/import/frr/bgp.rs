//! The lines of `router bgp`.

use fabric_core::types::{Family, parse_prefix};

use super::Outcome::{Carried, Lost, Needless, Note};
use super::model::{Applied, Frr, Named};
use super::{Block, Parsed, UNKNOWN, family, neighbor, number, value};
use crate::lines::LineId;
use crate::yaml::Value;

const OTHER_FAMILY: &str =
    "fabricbgpd carries only unicast and EVPN; keep FRR on a node that needs more";
const BMP: &str = "list the collectors by hand, under the key `bmp`";

pub(super) fn line(frr: &mut Frr, block: &mut Block, id: LineId, words: &[&str]) -> Parsed {
    *block = match (words, &*block) {
        (
            ["address-family", name @ ("ipv4" | "ipv6")]
            | ["address-family", name @ ("ipv4" | "ipv6"), "unicast"],
            _,
        ) => {
            *block = Block::Bgp(family(name));
            return Ok(Carried);
        }
        (["address-family", "l2vpn", "evpn"], _) => {
            *block = Block::Evpn;
            return Ok(Carried);
        }
        (["address-family", ..], _) => Block::LostInBgp(OTHER_FAMILY),
        (["bmp", "targets", _], _) => Block::LostInBgp(BMP),
        ([first, ..], Block::LostInBgp(BMP)) if *first != "bmp" => Block::Bgp(Family::Ipv4),
        _ => block.clone(),
    };
    match (words, &*block) {
        (_, &Block::LostInBgp(advice)) => Ok(Lost(advice)),
        (["neighbor", name, rest @ ..], &Block::Bgp(family)) => {
            neighbor::line(frr, id, family, name, rest, true)
        }
        (["no", "neighbor", name, rest @ ..], &Block::Bgp(family)) => {
            neighbor::line(frr, id, family, name, rest, false)
        }
        (["no", rest @ ..], _) => negated(frr, rest),
        (["bgp", rest @ ..], _) => setting(frr, id, rest),
        (_, &Block::Bgp(family)) => origination(frr, id, family, words),
        _ => Ok(Lost(UNKNOWN)),
    }
}

fn negated(frr: &mut Frr, words: &[&str]) -> Parsed {
    match *words {
        ["bgp", "ebgp-requires-policy"] => frr.requires_policy = Some(false),
        ["bgp", "network", "import-check", ..] => frr.checks_networks = Some(false),
        ["bgp", "default", "ipv4-unicast"] => frr.set_default_family(Family::Ipv4, false),
        ["bgp", "default", "ipv6-unicast" | "show-hostname" | "show-nexthop-hostname"]
        | ["bgp", "log-neighbor-changes" | "suppress-duplicates" | "hard-administrative-reset"]
        | ["bgp", "graceful-restart", "notification"] => return Ok(Needless),
        ["bgp", "client-to-client", "reflection"] => {
            return Ok(Lost("a reflector always passes one client's routes to the others"));
        }
        ["bgp", "deterministic-med"] => {
            return Ok(Note("the choice never depends on the order of arrival"));
        }
        ["bgp", "enforce-first-as"] => {
            return Ok(Note("a path has to begin with its neighbor's ASN"));
        }
        _ => return Ok(Lost(UNKNOWN)),
    }
    Ok(Carried)
}

fn setting(frr: &mut Frr, id: LineId, words: &[&str]) -> Parsed {
    match *words {
        ["router-id", id] => frr.router_id = Some(value(id, "an IPv4 address")?),
        ["ebgp-requires-policy"] => frr.requires_policy = Some(true),
        ["network", "import-check", ..] => frr.checks_networks = Some(true),
        ["default", name @ ("ipv4-unicast" | "ipv6-unicast")] => {
            frr.set_default_family(family(&name[..4]), true)
        }
        ["bestpath", "as-path", "multipath-relax"]
        | ["bestpath", "as-path", "multipath-relax", "no-as-set"] => {
            frr.relaxes_multipath = true;
        }
        ["graceful-restart-disable"] => frr.settings.set("graceful_restart", false),
        [
            "graceful-restart",
            name @ ("restart-time" | "stalepath-time" | "select-defer-time"),
            time,
        ] => {
            let key = match name {
                "restart-time" => "restart_time",
                "stalepath-time" => "stale_time",
                _ => "selection_deferral",
            };
            frr.graceful_restart.set(key, Value::seconds(number(time)?));
        }
        ["graceful-shutdown"] => frr.settings.set("drained", true),
        ["max-med", "administrative", ..] => {
            frr.settings.set("drained", true);
            return Ok(Note("the node is drained by GRACEFUL_SHUTDOWN, and not by MED"));
        }
        ["max-med", "on-startup", time, ..] => {
            frr.settings.set("drained_start", Value::seconds(number(time)?));
            return Ok(Note("the start is drained by GRACEFUL_SHUTDOWN, and not by MED"));
        }
        ["shutdown", ..] => frr.is_shut_down = true,
        ["listen", "limit", limit] => frr.listen_limit = Some(number(limit)?),
        ["listen", "range", prefix, "peer-group", group] => {
            frr.listen_ranges.push((parse_prefix(prefix)?, Named::new(id, group)));
        }
        ["graceful-restart"]
        | ["graceful-restart", "preserve-fw-state" | "notification"]
        | ["bestpath", "compare-routerid"]
        | ["default", "show-hostname" | "show-nexthop-hostname"]
        | ["default", "local-preference", "100"]
        | ["default", "subgroup-pkt-queue-max", _]
        | [
            "log-neighbor-changes"
            | "deterministic-med"
            | "suppress-fib-pending"
            | "fast-external-failover",
        ]
        | ["enforce-first-as" | "fast-convergence" | "suppress-duplicates"] => return Ok(Needless),
        ["default", "local-preference", _] => {
            return Ok(Lost("set `local_pref` in each import policy"));
        }
        ["always-compare-med"] => {
            return Ok(Lost("MEDs compare only within one neighboring AS: use `local_pref`"));
        }
        ["cluster-id", _] => {
            return Ok(Note(
                "the cluster id is the router id, so each reflector is a cluster of its own",
            ));
        }
        ["route-reflector", "allow-outbound-policy"] => return Ok(Needless),
        _ => return Ok(Lost(UNKNOWN)),
    }
    Ok(Carried)
}

fn origination(frr: &mut Frr, id: LineId, family: Family, words: &[&str]) -> Parsed {
    // FRR clears the host bits.
    let prefix = |text: &str| value::<ipnet::IpNet>(text, "a prefix").map(|prefix| prefix.trunc());
    match *words {
        ["timers", "bgp", keepalive, hold] => {
            frr.timers = Some((number(keepalive)?, number(hold)?))
        }
        ["maximum-paths", count] => frr.max_paths.push((id, number(count)?)),
        ["network", text] => frr.networks.push((id, prefix(text)?)),
        ["network", text, "route-map", _] => {
            frr.networks.push((id, prefix(text)?));
            return Ok(Lost(
                "the network is announced, but without this route map: put its rules in the export policies",
            ));
        }
        ["aggregate-address", text, ref options @ ..] => {
            frr.aggregates.insert(prefix(text)?, (id, options.contains(&"summary-only")));
            if options.iter().any(|&option| option != "summary-only") {
                return Ok(Lost(
                    "the aggregate is made, but with no option other than summary-only",
                ));
            }
        }
        ["redistribute", source @ ("connected" | "static" | "kernel"), ref options @ ..] => {
            let key = ["connected", "static", "kernel"]
                .into_iter()
                .find(|&it| it == source)
                .unwrap_or_default();
            let map = options
                .windows(2)
                .find(|pair| pair[0] == "route-map")
                .map(|pair| Named::new(id, pair[1]));
            let has_more = options.len() > 2 * usize::from(map.is_some());
            frr.redistributed.entry(key).or_default()[family] = Some(Applied { line: id, map });
            if has_more {
                return Ok(Lost(
                    "the routes are announced, but without the metric: set `med` in the policy",
                ));
            }
        }
        ["redistribute", ..] => {
            return Ok(Lost(
                "announce those routes from their kernel table, by `announce: {kernel}`",
            ));
        }
        ["update-delay", ..] => {
            return Ok(Note("a route is advertised as soon as it is installed"));
        }
        ["maximum-paths", "ibgp", ..] | ["coalesce-time" | "read-quanta" | "write-quanta", _] => {
            return Ok(Needless);
        }
        ["bmp", ..] => return Ok(Lost(BMP)),
        ["distance", ..] => {
            return Ok(Lost("other programs' routes win or lose by `kernel: {metric}`"));
        }
        ["table-map", _] => return Ok(Lost("every selected route is installed: filter on import")),
        _ => return Ok(Lost(UNKNOWN)),
    }
    Ok(Carried)
}
