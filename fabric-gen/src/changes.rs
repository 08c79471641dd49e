//! What differs between two records of a fabric, and which of that renumbers or recables it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;

use ipnet::IpNet;
use serde::Serialize;

use crate::record::{Cable, Node, Record};

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Changes {
    pub added_nodes: Vec<String>,
    pub removed_nodes: Vec<String>,
    pub added_cables: Vec<String>,
    pub removed_cables: Vec<String>,
    /// Changes of a node's state, daemon or management address, and of a link's drain.
    pub altered: Vec<String>,
    /// Numbers that change on something that stays, or that pass to something else.
    pub renumbered: Vec<String>,
    /// Ports that lead elsewhere, and cables that go while both their nodes stay.
    pub recabled: Vec<String>,
}

impl Changes {
    pub fn between(old: &Record, new: &Record) -> Changes {
        let mut changes = Changes::default();
        let [old_names, new_names] = [old, new].map(|record| names(record).collect::<HashSet<_>>());
        let missing = |record, among: &HashSet<&str>| {
            names(record).filter(|name| !among.contains(name)).map(str::to_owned).collect()
        };
        changes.added_nodes = missing(new, &old_names);
        changes.removed_nodes = missing(old, &new_names);
        changes.compare_nodes(old, new);
        changes.compare_cables(old, new, &new_names);
        changes
    }

    pub fn disturbances(&self) -> impl Iterator<Item = &String> {
        self.renumbered.iter().chain(&self.recabled)
    }

    fn compare_nodes(&mut self, old: &Record, new: &Record) {
        let by_name: HashMap<_, _> = new.speakers().map(|node| (&node.name, node)).collect();
        let by_id: HashMap<_, _> = new.speakers().map(|node| (node.router_id, node)).collect();
        for was in old.speakers() {
            match (by_name.get(&was.name), by_id.get(&was.router_id)) {
                (Some(is), _) => self.compare_node(was, is),
                (None, Some(heir)) => self.renumbered.push(format!(
                    "{}: its router id {} passes to {}",
                    was.name, was.router_id, heir.name
                )),
                (None, None) => {}
            }
        }
    }

    fn compare_node(&mut self, was: &Node, is: &Node) {
        let name = &was.name;
        self.altered.extend(change(name, "state", was.state, is.state));
        self.altered.extend(change(name, "daemon", was.daemon, is.daemon));
        let [old, new] =
            [was, is].map(|it| it.management.map_or("none".into(), |it| it.to_string()));
        self.altered.extend(change(name, "management address", old, new));
        self.renumbered.extend(change(name, "ASN", was.asn, is.asn));
        self.renumbered.extend(change(name, "router id", was.router_id, is.router_id));
        self.compare_addresses(name, "loopback", &was.loopbacks, &is.loopbacks);
        self.compare_addresses(name, "rack", &was.racks, &is.racks);
    }

    /// Gaining an address, as with a new family, disturbs nothing.
    fn compare_addresses(&mut self, owner: &str, what: &str, was: &[IpNet], is: &[IpNet]) {
        for old in was.iter().filter(|old| !is.contains(old)) {
            let new = is.iter().find(|new| new.addr().is_ipv4() == old.addr().is_ipv4());
            let new = new.map_or("none".to_owned(), IpNet::to_string);
            self.renumbered.push(format!("{owner}: {what} {old} -> {new}"));
        }
    }

    fn compare_cables(&mut self, old: &Record, new: &Record, staying: &HashSet<&str>) {
        let (old_ends, new_ends) = (by_end(old), by_end(new));
        let same = |ends: &Ends, cable: &Cable| {
            ends.get(cable.a.as_str()).is_some_and(|it| it.0 == cable.b)
        };
        let label = |cable: &Cable| format!("{} - {}", cable.a, cable.b);
        self.added_cables = new.cables().filter(|it| !same(&old_ends, it)).map(label).collect();
        let staying_cables = old.cables().filter(|it| same(&new_ends, it));
        let was_drained = BTreeSet::from_iter(staying_cables.filter(|it| it.drained).map(label));
        let is_drained = BTreeSet::from_iter(new.cables().filter(|it| it.drained).map(label));
        self.altered.extend(is_drained.difference(&was_drained).map(|it| format!("{it}: drained")));
        self.altered
            .extend(was_drained.difference(&is_drained).map(|it| format!("{it}: undrained")));
        for cable in old.cables() {
            let ends = [
                (&cable.a, &cable.b, &cable.a_addresses),
                (&cable.b, &cable.a, &cable.b_addresses),
            ];
            let mut now =
                ends.into_iter().filter_map(|end| Some((end, new_ends.get(end.0.as_str())?)));
            if same(&new_ends, cable) {
                for ((end, _, was), (_, is)) in now {
                    self.compare_addresses(end, "address", was, is);
                }
                continue;
            }
            self.removed_cables.push(label(cable));
            if let Some(((end, was, _), (is, _))) = now.next() {
                self.recabled.push(format!("{end}: leads to {is}, not {was}"));
            } else if cable.ends().iter().all(|(node, _)| staying.contains(node)) {
                self.recabled.push(format!("{}: no longer leads to {}", cable.a, cable.b));
            }
        }
    }
}

fn names(record: &Record) -> impl Iterator<Item = &str> {
    let servers = record.servers.iter().map(|server| server.name.as_str());
    record.speakers().map(|node| node.name.as_str()).chain(servers)
}

/// For each `node:port`, the far end and the port's own addresses.
type Ends<'a> = HashMap<&'a str, (&'a str, &'a [IpNet])>;

fn by_end(record: &Record) -> Ends<'_> {
    let mut ends = Ends::with_capacity(2 * record.cables().count());
    for Cable { a, b, a_addresses, b_addresses, .. } in record.cables() {
        ends.insert(a, (b, a_addresses));
        // An external router's ports are not ours to know.
        if b.contains(':') {
            ends.insert(b, (a, b_addresses));
        }
    }
    ends
}

fn change<T: PartialEq + Display>(owner: &str, what: &str, was: T, is: T) -> Option<String> {
    (was != is).then(|| format!("{owner}: {what} {was} -> {is}"))
}
