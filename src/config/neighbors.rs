//! Expands the `neighbors` list, and folds each entry's group and the node's defaults into it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use fabric_core::settings::{Bfd, DefaultRoute, LocalAs, MAX_NEIGHBORS, Neighbor, Peer, Timers};
use fabric_core::types::{PerFamily, Role, link_local};
use humantime::format_duration;
use ipnet::IpNet;

use super::checks::{
    Checked, HOUR, MAX_NAME, ReadKey, SECOND, look_up, number, seconds, span, switched, text,
};
use super::file::{self, File, SessionFamily};
use super::policies::Policies;
use crate::ports::Ports;
use crate::yaml::{At, Prefix, ShortOr, Text, Word};

const DEFAULT_DYNAMIC_NEIGHBORS: usize = 64;
const MAX_DESCRIPTION: usize = 255;
const TEN_MS: Duration = Duration::from_millis(10);

pub fn resolve(file: &File, policies: &Policies, read_key: ReadKey) -> Checked<Vec<Neighbor>> {
    // A fault in the defaults or in a group is reported even while no neighbor uses them.
    Layers { file, own: &file::Neighbor::default(), group: None, vrf: None }.check(policies)?;
    for group in file.groups.values() {
        let identity = [group.interface.is_some(), group.address.is_some(), group.prefix.is_some()];
        if identity.contains(&true) || group.group.is_some() {
            return Err(group.problem(
                "a group holds only settings: `interface`, `address`, `prefix` and `group` belong \
                 on a neighbor",
            ));
        }
        Layers { file, own: group, group: None, vrf: None }.check(policies)?;
    }

    let mut lines = BTreeMap::new();
    let mut neighbors = Vec::new();
    let of_vrfs = file
        .vrfs
        .iter()
        .flat_map(|(name, vrf)| vrf.neighbors.iter().map(move |it| (it, Some(name.as_str()))));
    for (entry, vrf) in file.neighbors.iter().map(|it| (it, None)).chain(of_vrfs) {
        let layers = Layers::of(entry, file, vrf)?;
        let peers = peers(entry, &layers)?;
        let mut settings = layers.settings(peers[0].clone(), role(entry, &layers)?, policies)?;
        settings.local_address = local_address(&peers[0], &layers)?;
        if let Some(at) = layers.first(|it| it.md5_key_file.as_ref()) {
            settings.md5_key = Some(read_key(&at.0).map_err(|cause| at.problem(cause))?);
        }
        check_in_vrf(&settings, file)
            .and_then(|()| check_reach(&settings))
            .map_err(|cause| entry.problem(cause))?;
        if settings.passive && matches!(file.listen, Some(ShortOr::Short(false))) {
            return Err(entry.problem("this neighbor has to dial in, but `listen` is false"));
        }
        for peer in peers {
            if let Some(Some(line)) = lines.insert(peer.to_string(), entry.line) {
                return Err(entry.problem(format!("{peer} is already a neighbor, on line {line}")));
            }
            neighbors.push(Neighbor { peer, ..settings.clone() });
        }
        if neighbors.len() > MAX_NEIGHBORS {
            return Err(entry.problem(format!("there are more than {MAX_NEIGHBORS} neighbors")));
        }
    }
    if let Some((peer, range)) = keyless_in_keyed_range(&neighbors) {
        let cause = format!("{peer} needs an MD5 key, since {range} has one and covers it");
        return Err(At { value: (), line: lines[&peer.to_string()] }.problem(cause));
    }
    neighbors.sort_by(|a, b| a.peer.cmp(&b.peer));
    Ok(neighbors)
}

/// Refuses the settings that make no sense for a neighbor that is, or is not, at the end of a cable.
fn check_reach(neighbor: &Neighbor) -> Result<(), String> {
    let Neighbor { peer, role, multihop, .. } = neighbor;
    if multihop.is_some() && peer.port_name().is_some() {
        Err(format!("{peer} is on a link, so it cannot be multihop: give it an `address` alone"))
    } else if *multihop == Some(u8::MAX) && neighbor.ttl_security {
        Err("ttl_security needs to know how far away it may be: write `multihop: {hops: 4}`".into())
    } else if *role == Role::Global && peer.port_name().is_none() {
        Err(format!(
            "{peer} is global, and its packets are known by their port: give it an `interface`"
        ))
    } else if *role == Role::Global && neighbor.default_originate.is_some() {
        Err("a global neighbor is offered only minimal paths, so it takes no default_originate"
            .into())
    } else if neighbor.add_path && !role.is_reflection() {
        Err(format!("add_path is for a `reflector` or a `client`, and {peer} is {role}"))
    } else if neighbor.link_state && !role.is_reflection() {
        Err(format!("link-state is for a `reflector` or a `client`, and {peer} is {role}"))
    } else if neighbor.default_originate.is_some() && role.is_reflection() {
        Err(format!("a {role} takes no default_originate: put the default route in `networks`"))
    } else {
        Ok(())
    }
}

/// A tenant's neighbor has plain eBGP on a link.
fn check_in_vrf(neighbor: &Neighbor, file: &File) -> Result<(), String> {
    let cause = match neighbor {
        Neighbor { vrf: None, .. } => return Ok(()),
        Neighbor { peer: Peer::Range { .. }, .. } => {
            "cannot be a `prefix`: give its `interface` or `address`"
        }
        Neighbor { role, .. } if role.is_reflection() => "cannot be a `reflector` or a `client`",
        Neighbor { multihop: Some(_), .. } => "has to be on a link, so it cannot be multihop",
        Neighbor { remote_asn: Some(asn), .. } if *asn == file.asn.0 => "cannot have our own ASN",
        Neighbor { bfd: Some(_), .. } => "cannot have BFD",
        Neighbor { evpn: true, .. } => "cannot carry EVPN",
        Neighbor { default_originate: Some(default), .. } if default.condition.is_some() => {
            "cannot have a `policy` in `default_originate`, which is judged by the fabric's routes"
        }
        Neighbor { md5_key: Some(_), peer, .. } if peer.port_name().is_some() => {
            "can have an MD5 key only with an `address` that is not link-local"
        }
        _ => return Ok(()),
    };
    Err(format!("a neighbor in a VRF {cause}"))
}

/// The kernel would drop its calls, as it demands a key of a whole range.
fn keyless_in_keyed_range(neighbors: &[Neighbor]) -> Option<(&Peer, IpNet)> {
    let addresses = |neighbor: &Neighbor| match neighbor.peer {
        Peer::Address(address) => Some(IpNet::from(address)),
        Peer::Range { prefix, .. } => Some(prefix),
        Peer::Interface(_) | Peer::LinkLocal { .. } | Peer::InVrf { .. } => None,
    };
    let keyed = neighbors.iter().filter(|it| it.md5_key.is_some());
    let keyed: BTreeSet<_> = keyed.filter_map(addresses).collect();
    neighbors.iter().filter(|it| it.md5_key.is_none()).find_map(|neighbor| {
        let mut covering = std::iter::successors(addresses(neighbor), IpNet::supernet);
        Some((&neighbor.peer, covering.find(|range| keyed.contains(range))?))
    })
}

fn role(entry: &At<file::Neighbor>, layers: &Layers) -> Checked<Role> {
    layers.first(|it| it.role).map(|Word(role)| role).ok_or_else(|| {
        entry.problem(
            "this neighbor needs a role, its own or its group's: `uplink` (a tier up, such as a \
             leaf's spine), `downlink` (a tier down, or a host), `lateral` (in the fabric, with no \
             tier) or `external` (outside it: nothing is exchanged without a policy). A route reflector \
             is a `reflector`, and its neighbors are each a `client`. A spine of another Dragonfly+ group is `global`",
        )
    })
}

/// At least one.
fn peers(entry: &At<file::Neighbor>, layers: &Layers) -> Checked<Vec<Peer>> {
    if let (Some(max), None) = (entry.max_neighbors, entry.prefix) {
        return Err(max.problem("max_neighbors goes with `prefix`"));
    }
    let address = entry.address.map(|at| at.0.to_canonical());
    let expand = |at: &file::PortRanges| at.0.parse::<Ports>().map_err(|cause| at.problem(cause));
    let ports = entry.interface.as_ref().map(expand).transpose()?;
    let ports = ports.as_ref().map(|ports| ports.names().iter().cloned());
    let peers = match (ports, address, entry.prefix) {
        (Some(ports), None, None) => Ok(ports.map(Peer::Interface).collect()),
        (Some(ports), Some(address), None) => match link_local(address) {
            Some(address) => {
                Ok(ports.map(|interface| Peer::LinkLocal { interface, address }).collect())
            }
            None => Err(format!("{address} is not link-local, so leave `interface` out")),
        },
        (None, Some(address), None) if link_local(address).is_some() => {
            Err(format!("{address} is link-local, so it needs `interface` too"))
        }
        (None, Some(address), None) if is_unicast(address) => Ok(vec![match layers.vrf {
            Some(vrf) => Peer::InVrf { vrf: vrf.into(), address },
            None => Peer::Address(address),
        }]),
        (None, Some(address), None) => Err(format!("{address} cannot be a neighbor's address")),
        (None, None, Some(Prefix(prefix))) if link_local(prefix.addr()).is_some() => {
            Err(format!("{prefix} is link-local: name the ports with `interface` instead"))
        }
        (None, None, Some(Prefix(prefix))) => Ok(vec![Peer::Range { prefix, max: layers.cap()? }]),
        _ => Err("a neighbor needs exactly one of `interface`, `address` and `prefix`".into()),
    };
    peers.map_err(|cause| entry.problem(cause))
}

fn local_address(peer: &Peer, layers: &Layers) -> Checked<Option<IpAddr>> {
    let Some(at) = layers.first(|it| it.local_address) else { return Ok(None) };
    let local = at.0.to_canonical();
    let routable = is_unicast(local) && link_local(local).is_none();
    let fits = match peer {
        Peer::Interface(_) | Peer::LinkLocal { .. } => link_local(local).is_some(),
        Peer::Address(address) | Peer::InVrf { address, .. } => {
            routable && address.is_ipv4() == local.is_ipv4()
        }
        Peer::Range { prefix, .. } => routable && prefix.addr().is_ipv4() == local.is_ipv4(),
    };
    match fits {
        true => Ok(Some(local)),
        false => Err(at.problem(format!("{local} is not the kind of address that reaches {peer}"))),
    }
}

/// It has to outlast a few lost advertisements, which go every 30 s. RFC 4861 6.2.1 sets the most.
fn router_lifetime(written: &file::RouterAdvertisements) -> Checked<Duration> {
    let lifetime = written.lifetime.filter(|at| !at.0.is_zero());
    Ok(seconds("lifetime, unless 0s,", lifetime, 90..=9000)?.unwrap_or_default())
}

pub fn is_unicast(address: IpAddr) -> bool {
    !address.is_unspecified() && !address.is_multicast() && address != Ipv4Addr::BROADCAST
}

/// The places that a setting may come from. The nearest one wins, key by key.
struct Layers<'a> {
    own: &'a file::Neighbor,
    group: Option<&'a file::Neighbor>,
    file: &'a File,
    vrf: Option<&'a str>,
}

impl<'a> Layers<'a> {
    fn of(own: &'a file::Neighbor, file: &'a File, vrf: Option<&'a str>) -> Checked<Self> {
        let find = |at: &file::Name| {
            look_up("group", &at.0, &file.groups).map_err(|cause| at.problem(cause))
        };
        let group = own.group.as_ref().map(find).transpose()?;
        Ok(Layers { own, group: group.map(|at| &at.value), file, vrf })
    }

    fn nearest_first(&self) -> impl Iterator<Item = &'a file::Neighbor> + Clone + use<'a> {
        [self.own].into_iter().chain(self.group)
    }

    fn first<T>(&self, key: impl Fn(&'a file::Neighbor) -> Option<T>) -> Option<T> {
        self.nearest_first().find_map(key)
    }

    fn check(&self, policies: &Policies) -> Checked<()> {
        self.cap()?;
        self.settings(Peer::Interface(String::new()), Role::Lateral, policies).map(drop)
    }

    /// All but the settings that depend on the kind of peer or on other files.
    fn settings(&self, peer: Peer, role: Role, policies: &Policies) -> Checked<Neighbor> {
        let default = Neighbor::new(peer, role);
        let description = self.first(|it| it.description.as_ref());
        let max_prefixes = self.first(|it| it.max_prefixes);
        let multihop = self.multihop()?.unwrap_or(default.multihop);
        let transit = self.first(|it| it.transit).unwrap_or(default.transit);
        let is_fabric_switch = transit && role != Role::External && self.vrf.is_none();
        let (families, evpn) =
            self.families(is_fabric_switch)?.unwrap_or((default.families, false));
        Ok(Neighbor {
            vrf: self.vrf.map(String::from),
            families,
            evpn,
            link_state: self.has_link_state(),
            transit,
            multihop,
            add_path: self.first(|it| it.add_path).map_or(default.add_path, |at| at.value),
            remote_asn: self.first(|it| it.remote_asn).map(|asn| asn.0),
            local_as: self.local_as()?,
            as_override: self.first(|it| it.as_override).unwrap_or(default.as_override),
            shutdown: self.shutdown()?,
            port: number("port", self.first(|it| it.port), 1..=u16::MAX)?.unwrap_or(default.port),
            prefer_global_next_hop: self
                .first(|it| it.prefer_global_next_hop)
                .unwrap_or(default.prefer_global_next_hop),
            description: text("description", description, MAX_DESCRIPTION)?,
            expect_host: text("expect_host", self.first(|it| it.expect_host.as_ref()), MAX_NAME)?,
            // There is no address to dial in a prefix.
            passive: default.passive || self.first(|it| it.passive) == Some(true),

            timers: self.timers()?,
            bfd: self.bfd(multihop.is_none() && self.vrf.is_none())?,
            import: policies.find(self.first(|it| it.import.as_ref()))?,
            export: policies.find(self.first(|it| it.export.as_ref()))?,
            max_prefixes: number("max_prefixes", max_prefixes, 1..=u32::MAX as usize)?,
            max_accepted_prefixes: number(
                "max_accepted_prefixes",
                self.first(|it| it.max_accepted_prefixes),
                1..=u32::MAX as usize,
            )?,
            ttl_security: self.first(|it| it.ttl_security).unwrap_or(default.ttl_security),
            allowas_in: self.first(|it| it.allowas_in).unwrap_or(default.allowas_in),
            check_peer_asn_in_path: self
                .first(|it| it.check_peer_asn_in_path)
                .unwrap_or(default.check_peer_asn_in_path),
            default_originate: self.default_route(policies)?,

            bandwidth: self.first(|it| it.bandwidth).map(|Text(speed)| speed),
            drained: self.first(|it| it.drained).unwrap_or(default.drained),
            // A multihop session has no link of its own to judge.
            quarantine: multihop.is_none()
                && self.first(|it| it.quarantine).unwrap_or(
                    default.quarantine
                        && !matches!(self.file.quarantine, Some(ShortOr::Short(false))),
                ),
            router_lifetime: match self.first(|it| it.router_advertisements.as_ref()) {
                Some(written) => switched(written, router_lifetime)?,
                None => default.router_lifetime,
            },
            link_local_next_hop: self.first(|it| it.link_local_next_hop).unwrap_or_default().0,
            link_bandwidth: self.first(|it| it.link_bandwidth).unwrap_or_default().0,
            ..default
        })
    }

    /// `None` if it is not written.
    fn multihop(&self) -> Checked<Option<Option<u8>>> {
        let hops = |written: &file::Multihop| {
            Ok(number("hops", written.hops, 1..=u8::MAX)?.unwrap_or(u8::MAX))
        };
        self.first(|it| it.multihop.as_ref()).map(|at| switched(&at.value, hops)).transpose()
    }

    fn local_as(&self) -> Checked<Option<LocalAs>> {
        let Some(at) = self.first(|it| it.local_as.as_ref()) else { return Ok(None) };
        let local = match at.value {
            ShortOr::Short(asn) => LocalAs { asn: asn.0, no_prepend: false, replace_as: false },
            ShortOr::Full(file::LocalAs { asn, no_prepend, replace_as }) => {
                LocalAs { asn: asn.0, no_prepend, replace_as }
            }
        };
        let (own, remote) = (self.file.asn.0, self.first(|it| it.remote_asn).map(|asn| asn.0));
        if local.asn == own || remote == Some(local.asn) || remote == Some(own) {
            return Err(at.problem("local_as, asn and remote_asn have to be three different ASNs"));
        }
        Ok(Some(local))
    }

    fn shutdown(&self) -> Checked<Option<String>> {
        let written = self.first(|it| it.shutdown.as_ref());
        Ok(match text("shutdown", written, MAX_DESCRIPTION)? {
            Some(word) if ["false", "no", "off", "0"].contains(&&*word.to_lowercase()) => None,
            Some(word) if word.eq_ignore_ascii_case("true") => Some(String::new()),
            reason => reason,
        })
    }

    fn default_route(&self, policies: &Policies) -> Checked<Option<DefaultRoute>> {
        let Some(written) = self.first(|it| it.default_originate.as_ref()) else { return Ok(None) };
        switched(written, |written| {
            let has =
                |family| written.families.as_ref().is_none_or(|it| it.0.contains(&Word(family)));
            let condition = policies.find(written.policy.as_ref())?;
            Ok(DefaultRoute { families: PerFamily::from_fn(has), condition })
        })
    }

    fn cap(&self) -> Checked<usize> {
        let cap = number("max_neighbors", self.first(|it| it.max_neighbors), 1..=MAX_NEIGHBORS)?;
        Ok(cap.unwrap_or(DEFAULT_DYNAMIC_NEIGHBORS))
    }

    /// The unicast ones, and whether EVPN is among them. The node's own list gives that only to
    /// the fabric's switches: whoever else gets it can reach into every tenant.
    fn families(&self, is_fabric_switch: bool) -> Checked<Option<(PerFamily<bool>, bool)>> {
        let own = self.first(|it| it.families.as_ref());
        let Some(at) = own.or(self.file.families.as_ref()) else { return Ok(None) };
        let has = |family| at.0.contains(&Word(family));
        if own.is_none() && has(SessionFamily::LinkState) {
            return Err(at.problem("link-state is for the sessions with a relay: put it in the `families` of those neighbors"));
        }
        let unicast = [SessionFamily::Ipv4, SessionFamily::Ipv6].map(has);
        match (unicast, has(SessionFamily::Evpn) && (own.is_some() || is_fabric_switch)) {
            ([false, false], false) if !self.has_link_state() => {
                Err(at.problem("families needs ipv4, ipv6 or both"))
            }
            (unicast, evpn) => Ok(Some((PerFamily(unicast), evpn))),
        }
    }

    fn has_link_state(&self) -> bool {
        self.first(|it| it.families.as_ref())
            .is_some_and(|at| at.0.contains(&Word(SessionFamily::LinkState)))
    }

    fn timers(&self) -> Checked<Timers> {
        let default = Timers::default();
        let layers = self.nearest_first().map(|it| &it.timers).chain([&self.file.timers]);
        let first = |key: fn(&file::Timers) -> _| layers.clone().find_map(key);
        let (written_keepalive, written_send_hold) =
            (first(|it| it.keepalive), first(|it| it.send_hold));

        // RFC 4271 4.4 allows one KEEPALIVE a second, and 4.2 a hold time of none or at least 3 s.
        let keepalive = span("keepalive", written_keepalive, SECOND..=6 * HOUR)?;
        let hold = match first(|it| it.hold) {
            Some(at) if at.0.is_zero() => Some(Duration::ZERO),
            written => seconds("hold, unless 0s,", written, 3..=65535)?,
        };
        let hold = hold.unwrap_or_else(|| {
            let three_keepalives = keepalive.map_or(0, |keepalive| (3 * keepalive).as_secs());
            default.hold.max(Duration::from_secs(three_keepalives))
        });
        let hold_text = format_duration(hold);
        if let Some(at) = written_keepalive.filter(|at| !hold.is_zero() && at.0 >= hold) {
            return Err(at.problem(format!("keepalive must be less than hold ({hold_text})")));
        }
        // RFC 9687 4.4.
        if let Some(at) = written_send_hold.filter(|at| at.0 <= hold) {
            return Err(at.problem(format!("send_hold must be more than hold ({hold_text})")));
        }
        Ok(Timers {
            keepalive: keepalive.unwrap_or(hold / 3),
            hold,
            connect_retry: span("connect_retry", first(|it| it.connect_retry), TEN_MS..=HOUR)?
                .unwrap_or(default.connect_retry),
            send_hold: span("send_hold", written_send_hold, SECOND..=48 * HOUR)?
                .unwrap_or(default.send_hold.max(2 * hold)),
        })
    }

    /// The node's own is meant for the fabric's links, and would end a multihop session at each repair.
    fn bfd(&self, is_fabric_link: bool) -> Checked<Option<Bfd>> {
        let of_node = is_fabric_link.then_some(&self.file.bfd);
        let layers = self.nearest_first().map(|it| &it.bfd).chain(of_node).flatten();
        if matches!(layers.clone().next(), None | Some(ShortOr::Short(false))) {
            return Ok(None);
        }
        let maps = layers.filter_map(|layer| match layer {
            ShortOr::Full(settings) => Some(settings),
            ShortOr::Short(_) => None,
        });
        let default = Bfd::default();
        let interval = maps.clone().find_map(|it| it.interval);
        let multiplier = maps.clone().find_map(|it| it.multiplier);
        Ok(Some(Bfd {
            interval: span("interval", interval, TEN_MS..=60 * SECOND)?.unwrap_or(default.interval),
            multiplier: number("multiplier", multiplier, 1..=255)?.unwrap_or(default.multiplier),
        }))
    }
}
