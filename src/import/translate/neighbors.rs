//! Turns FRR's neighbors, groups and listen ranges into ours.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use fabric_core::settings::Secret;
use fabric_core::types::{Asn, Family, PerFamily, Role};
use fabricbgpd::ports::Ports;
use ipnet::IpNet;

use super::policies::{Policies, Use};
use super::rule::{Action, Changes, Rule};
use super::{Extras, roles};
use crate::frr::{Frr, Named, Peer, RemoteAs, Set};
use crate::lines::Lines;
use crate::yaml::{Map, Value};

/// FRR's, for all ranges together.
const LISTEN_LIMIT: u32 = 100;
const NO_POLICY: &str =
    "it lacks a policy, so as in FRR no route passes that way (ebgp-requires-policy)";
const NO_PROFILE: &str = "it lacks a policy, and the file does not say whether FRR then passes routes: \
    if it does, add `frr defaults datacenter` or `no bgp ebgp-requires-policy`, and import again";
/// These say who a neighbor is, so they never move to its group.
const OWN_KEYS: [&str; 5] = ["interface", "address", "prefix", "max_neighbors", "description"];

/// A neighbor or a range, with its group's settings folded in.
pub struct Member {
    name: String,
    range: Option<IpNet>,
    pub peer: Peer,
}

pub fn members(frr: &Frr, lines: &mut Lines) -> Vec<Member> {
    let mut group = |named: &Named| {
        let group = frr.peers.get(&named.name).filter(|peer| peer.is_group);
        if group.is_none() {
            lines.lose(named.line, "there is no such peer group");
        }
        group
    };
    let mut members = Vec::new();
    for (name, peer) in
        frr.peer_order.iter().map(|name| (name, &frr.peers[name])).filter(|it| !it.1.is_group)
    {
        let peer = peer
            .group
            .as_ref()
            .and_then(&mut group)
            .map_or_else(|| peer.clone(), |group| peer.over(group));
        members.push(Member { name: name.clone(), range: None, peer });
    }
    for (prefix, named) in &frr.listen_ranges {
        let own = Peer { line: Some(named.line), group: Some(named.clone()), ..Peer::default() };
        let peer = group(named).map(|group| own.over(group));
        members.extend(peer.map(|peer| Member {
            name: prefix.to_string(),
            range: Some(*prefix),
            peer,
        }));
    }
    for (name, group) in frr.peers.iter().filter(|(_, peer)| peer.is_group) {
        if !members.iter().any(|it| it.peer.group.as_ref().is_some_and(|it| it.name == *name)) {
            lines.note(group.line, "the group has no members, so all of it is left out");
        }
    }
    members
}

pub struct Neighbors<'a, 'b> {
    pub frr: &'a Frr,
    pub own_asn: Asn,
    pub extras: &'b Extras,
    pub has_valley_tag: bool,
    pub key_folder: Option<&'b Path>,
    pub policies: &'b mut Policies<'a>,
    pub lines: &'b mut Lines,
    pub keys: BTreeMap<String, Secret>,
}

impl Neighbors<'_, '_> {
    /// Returns `groups` and `neighbors`. What all the members of a group have in common moves there.
    pub fn translate(&mut self, members: &[Member]) -> (Map, Vec<Map>) {
        let entry = |member| Some((member, self.entry(member)?));
        let mut entries = Vec::from_iter(members.iter().filter_map(entry));
        let mut groups = Map::default();
        for name in self.frr.peer_order.iter().filter(|name| self.frr.peers[*name].is_group) {
            let is_member =
                |member: &Member| member.peer.group.as_ref().is_some_and(|it| it.name == *name);
            let mut own =
                Vec::from_iter(entries.iter_mut().filter(|it| is_member(it.0)).map(|it| &mut it.1));
            let Some(mut common) = own.first().map(|first| (**first).clone()) else { continue };
            common.0.retain(|(key, value)| {
                !OWN_KEYS.contains(&key.as_str()) && own.iter().all(|it| it.get(key) == Some(value))
            });
            for entry in &mut own {
                entry.0.retain(|(key, _)| common.get(key).is_none());
                entry.0.insert(1, ("group".into(), Value::text(name)));
            }
            groups.set(name, common);
        }
        (groups, entries.into_iter().map(|(_, entry)| entry).collect())
    }

    pub fn entry(&mut self, member: &Member) -> Option<Map> {
        let peer = &member.peer;
        let default = |family| self.frr.has_by_default(family);
        let families =
            PerFamily::from_fn(|family| peer.families[family].is_active.unwrap_or(default(family)));
        let (Some(mut entry), Some(remote_as)) = (self.identity(member), peer.remote_as) else {
            self.lines.lose(peer.line, "a neighbor needs an address or a port, and a remote-as, so all of this one is left out");
            return None;
        };
        let has_evpn = peer.has_evpn == Some(true);
        if !families.any() && !has_evpn {
            self.lines
                .note(peer.line, "it carries neither unicast nor EVPN, so all of it is left out");
            return None;
        }
        let remote_asn = match remote_as {
            RemoteAs::External => None,
            RemoteAs::Internal => Some(self.own_asn),
            RemoteAs::Number(asn) => Some(asn),
        };
        let is_internal = remote_asn == Some(self.own_asn);
        let role = self.role(member, is_internal);
        self.remark_on_limits(member, families, role);
        entry.set("role", Value::text(role));
        entry.set_some("remote_asn", remote_asn.map(Value::plain));
        entry.set_some("description", peer.description.as_ref().map(Value::text));
        entry.set_some(
            "families",
            (families != PerFamily([true; 2]) || has_evpn).then(|| {
                Value::texts(
                    families.iter().map(|it| it.to_string()).chain(has_evpn.then(|| "evpn".into())),
                )
            }),
        );
        let own_id = self.frr.router_id.map(Value::text);
        let is_between_loopbacks = is_internal
            && own_id.is_some()
            && peer.settings.get("local_address") == own_id.as_ref();
        entry.set_some("multihop", (is_between_loopbacks && !role.is_reflection()).then_some(true));
        entry.set_some("shutdown", self.frr.is_shut_down.then_some(true));
        peer.settings.0.iter().for_each(|(key, value)| entry.set(key, value.clone()));
        entry.set_some("bandwidth", self.bandwidth(member).map(Value::text));
        entry.set_some("bfd", self.bfd(peer));
        entry.set_some("md5_key_file", self.key_file(member));
        entry.set_some("transit", member.range.map(|_| true));
        // FRR leaves that check to the neighbor, which may have allowas-in.
        entry.set_some(
            "check_peer_asn_in_path",
            (role != Role::Uplink && !is_internal && !peer.checks_peer_asn).then_some(false),
        );
        let limits: Option<Vec<_>> =
            families.iter().map(|family| peer.families[family].max_prefixes).collect();
        if limits.is_none()
            && families.iter().any(|family| peer.families[family].max_prefixes.is_some())
        {
            self.lines.lose(
                peer.line,
                "only one of its families has a limit: set `max_accepted_prefixes` for both",
            );
        }
        if let Some(limits) = limits {
            let prefixes = limits.iter().map(|it| it.prefixes);
            match limits.iter().all(|it| it.counts_rejected) {
                true => entry.set_some(
                    "max_prefixes",
                    prefixes.reduce(u32::saturating_add).map(Value::plain),
                ),
                false => entry.set_some("max_accepted_prefixes", prefixes.max().map(Value::plain)),
            }
        }
        for (key, usage) in [("import", Use::Import), ("export", Use::Export)] {
            let name = self.policy(member, families, usage, is_internal);
            entry.set_some(
                key,
                name.or((role == Role::External).then(|| "accept-all".into())).map(Value::text),
            );
        }
        entry.set_some("default_originate", self.default_route(peer, families));
        entry.set_some(
            "prefer_global_next_hop",
            self.changes_on_import(peer).any(|it| *it == Set::PreferGlobal).then_some(true),
        );
        Some(entry)
    }

    /// What each line could say by itself, but that this neighbor cannot have.
    fn remark_on_limits(&mut self, member: &Member, families: PerFamily<bool>, role: Role) {
        let (peer, lines) = (&member.peer, &mut *self.lines);
        let [ipv4, ipv6] = peer.families.0.each_ref().map(|it| it.bends_loop_check);
        if families == PerFamily([true; 2]) && ipv4 != ipv6 {
            lines.lose(peer.line, "only one of its families has allowas-in or as-override, and the config gives it to both");
        }

        for &(line, _) in self.frr.aggregates.values().filter(|it| it.1 && role == Role::Lateral) {
            lines.lose(line, "`lateral` neighbors still get the more specific routes: make them `uplink` or `external`");
        }
    }

    fn identity(&self, member: &Member) -> Option<Map> {
        let port = |name: &str| {
            let pattern = Ports::escape(name);
            pattern
                .parse::<Ports>()
                .is_ok_and(|ports| ports.names() == [name])
                .then(|| Value::text(pattern))
        };
        let entry = Map::default();
        Some(match (member.range, member.name.parse::<IpAddr>(), &member.peer.port) {
            (Some(prefix), ..) => {
                let limit = self
                    .frr
                    .listen_limit
                    .unwrap_or(LISTEN_LIMIT)
                    .min(fabric_core::settings::MAX_NEIGHBORS as u32);
                entry.with("prefix", Value::text(prefix)).with("max_neighbors", Value::plain(limit))
            }
            (_, Ok(address), None) => entry.with("address", Value::text(address)),
            (_, Ok(address), Some(name)) => {
                entry.with("address", Value::text(address)).with("interface", port(name)?)
            }
            (_, Err(_), _) => entry.with("interface", port(&member.name)?),
        })
    }

    fn role(&mut self, member: &Member, is_internal: bool) -> Role {
        let peer = &member.peer;
        if let Some(&role) = self.extras.roles.get(&member.name) {
            return role;
        }
        // A reflector passes its clients' routes to its other iBGP neighbors too.
        if is_internal && self.frr.peers.values().any(|it| it.is_client) {
            return if peer.is_client { Role::Client } else { Role::Reflector };
        } else if peer.is_client {
            self.lines
                .lose(peer.line, "only an iBGP neighbor can be a route-reflector-client in FRR");
        }
        if self.has_valley_tag && roles::valley_tag(self.frr, peer).is_some() {
            return Role::Uplink;
        }
        let names = Vec::from_iter(
            peer.group.iter().map(|it| it.name.as_str()).chain(peer.description.as_deref()),
        );
        let guess = roles::guess(self.frr.hostname.as_deref(), &names)
            .or(member.range.map(|_| Role::Downlink));
        let text = match guess {
            _ if is_internal => return Role::Lateral,
            // `detours: false` would then keep routes from it that FRR sends.
            Some(Role::Uplink) if self.has_valley_tag => return Role::Lateral,
            Some(_) => "roles are guessed from the names of groups and neighbors: check them",
            None => {
                "a neighbor whose tier cannot be told is `lateral`, which works anywhere: `uplink` and `downlink` converge faster"
            }
        };
        self.lines.note(None, text);
        guess.unwrap_or(Role::Lateral)
    }

    fn bfd(&mut self, peer: &Peer) -> Option<Map> {
        let of_profile =
            |named: &Named| self.frr.bfd_profiles.get(&named.name).copied().unwrap_or_default();
        let timers = peer.bfd_profile.as_ref().map(of_profile).or(peer.bfd)?;
        if timers.receive != timers.transmit {
            self.lines
                .note(peer.line, "BFD has one interval for both directions, and gets the longer");
        }
        let interval = Value::plain(format!("{}ms", timers.receive.max(timers.transmit)));
        Some(
            Map::default()
                .with("interval", interval)
                .with("multiplier", Value::plain(timers.multiplier)),
        )
    }

    fn key_file(&mut self, member: &Member) -> Option<Value> {
        let password = member.peer.password.as_ref()?;
        let is_own = self.frr.peers.get(&member.name).is_some_and(|own| own.password.is_some());
        let owner = member
            .peer
            .group
            .as_ref()
            .filter(|_| !is_own)
            .map_or(&member.name, |group| &group.name);
        let safe = |it: char| {
            if it.is_ascii_alphanumeric() || it == '-' {
                it.to_string()
            } else {
                format!("_{:x}", u32::from(it))
            }
        };
        let name = owner.replace(['.', ':'], "-").chars().map(safe).collect::<String>() + ".key";
        match (Secret::new(&password.name), self.key_folder) {
            (Err(cause), _) => self.lines.lose(password.line, cause),
            (Ok(key), Some(_)) if self.keys.get(&name).is_none_or(|known| *known == key) => {
                _ = self.keys.insert(name.clone(), key)
            }
            _ => self.lines.lose(
                password.line,
                format!(
                    "put the key in the file {name} beside the config, or import with --keys DIR"
                ),
            ),
        }
        Some(Value::text(self.key_folder.unwrap_or(Path::new("")).join(name).display()))
    }

    fn policy(
        &mut self,
        member: &Member,
        families: PerFamily<bool>,
        usage: Use,
        is_internal: bool,
    ) -> Option<String> {
        let requires_policy =
            !is_internal && self.frr.requires_policy.unwrap_or(!self.frr.is_datacenter);
        let (way, mut wish) = (usize::from(usage == Use::Export), None);
        let rules = PerFamily(Family::ALL.map(|family| {
            let settings = families[family].then_some(&member.peer.families[family])?;
            let filters = &settings.filters[way];
            let named = [&filters.route_map, &filters.prefix_list, &filters.filter_list]
                .into_iter()
                .flatten()
                .next();
            wish = wish.or(named);
            if named.is_none() && requires_policy {
                match self.frr.names_profile || self.frr.requires_policy.is_some() {
                    true => self.lines.note(member.peer.line, NO_POLICY),
                    false => self.lines.lose(member.peer.line, NO_PROFILE),
                }
                return Some(Vec::new());
            }
            let removal = Changes {
                removes_private_asns: way == 1 && settings.removes_private_asns,
                ..Changes::default()
            };
            let rules = self.policies.of_filters(filters, family, usage, self.lines);
            Some([vec![Rule::new(Action::Next, removal)], rules].concat())
        }));
        self.policies.name(wish.map_or("no-private-asns", |named| &named.name), rules)
    }

    fn default_route(&mut self, peer: &Peer, families: PerFamily<bool>) -> Option<Value> {
        let applied = PerFamily::from_fn(|family| {
            peer.families[family].default_originate.as_ref().filter(|_| families[family])
        });
        let wanted = PerFamily::from_fn(|family| applied[family].is_some());
        let maps = Vec::from_iter(applied.0.into_iter().flatten().filter_map(|it| it.map.as_ref()));
        let mut settings = Map::default();
        settings.set_some("families", (wanted != families).then(|| Value::texts(wanted.iter())));
        if let Some(first) = maps.first() {
            let rules = PerFamily(applied.0.map(|applied| {
                let rules = self.policies.of_map(applied?.map.as_ref(), Use::Origination, self.lines);
                if rules.iter().any(|rule| rule.changes != Changes::default()) {
                    self.lines.lose(applied?.line, "the route map decides whether the default route is sent, but sets nothing on it");
                }
                Some(rules)
            }));
            let is_unconditional = rules
                .0
                .iter()
                .flatten()
                .all(|it| it.first().is_some_and(|it| it.conditions.is_empty()));
            let name = (!is_unconditional).then(|| self.policies.name(&first.name, rules));
            settings.set_some("policy", name.flatten().map(Value::text));
        }
        wanted.any().then(|| if settings.0.is_empty() { true.into() } else { settings.into() })
    }

    fn bandwidth(&self, member: &Member) -> Option<String> {
        let of_route_map = self.changes_on_import(&member.peer).find_map(|change| match change {
            Set::Bandwidth(Some(megabits)) => Some(format!("{megabits}M")),
            _ => None,
        });
        of_route_map.or_else(|| self.extras.bandwidths.get(&member.name).cloned())
    }

    fn changes_on_import(&self, peer: &Peer) -> impl Iterator<Item = &Set> {
        let names = peer.families.0.iter().filter_map(|it| it.filters[0].route_map.as_ref());
        let maps = names.filter_map(|map| self.policies.frr.route_maps.get(&map.name));
        maps.flat_map(|map| map.values()).flat_map(|clause| &clause.sets).map(|it| &it.1)
    }
}
