//! What the templates of the whole fabric can see. Users write against these names too.

use std::collections::BTreeMap;

use minijinja::value::Serde;
use minijinja::{Value, context};

use super::node_context::Whole;
use crate::model::{End, Fabric, Far, Tier};
use crate::record::Record;
use crate::report::{Mark, Report};

pub fn context(fabric: &Fabric, record: &Record, marks: &[Mark]) -> Value {
    // There can be millions of cables, so they share their nodes' names.
    let names: Vec<Value> = fabric.nodes.iter().map(|node| node.name.as_str().into()).collect();
    let end = |end: End| [names[end.node].clone(), fabric.port(end).name.as_str().into()];
    let links: Vec<[Value; 4]> = fabric
        .links
        .iter()
        .map(|link| {
            let ([a, a_port], [b, b_port]) = (end(link.a), end(link.b));
            [a, a_port, b, b_port]
        })
        .collect();
    let links = Value::make_object_iterable(links, |links| {
        Box::new(links.iter().map(|link| Value::from(link.to_vec())))
    });
    let external_links: Vec<_> = fabric
        .ends()
        .filter_map(|border| match fabric.port(border).far {
            Far::External(index) => {
                let [node, port] = end(border);
                Some(vec![node, port, fabric.externals[index].name.as_str().into()])
            }
            _ => None,
        })
        .collect();
    context! {
        fabric => Serde(Whole::from(fabric)),
        nodes => Serde(record.speakers().collect::<Vec<_>>()),
        servers => Serde(&record.servers),
        externals => Serde(&fabric.externals),
        links,
        external_links,
        report => Serde(Report::new(fabric, record, marks)),
        inventory_groups => Serde(inventory_groups(fabric)),
    }
}

fn inventory_groups(fabric: &Fabric) -> BTreeMap<String, Vec<&str>> {
    let mut groups: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for node in &fabric.nodes {
        let tier = match node.tier {
            Tier::Leaf => "leaves".to_owned(),
            Tier::Host => "routed_hosts".to_owned(),
            tier => format!("{tier}s"),
        };
        let names = [
            Some(tier),
            Some(format!("daemon_{}", node.daemon)),
            node.place.plane.map(|plane| format!("plane_{plane}")),
            node.place.pod.map(|pod| format!("pod_{pod}")),
            node.kind.as_deref().map(kind_group),
        ];
        for name in names.into_iter().flatten() {
            groups.entry(name).or_default().push(&node.name);
        }
    }
    for server in &fabric.servers {
        let names = [
            Some("servers".to_owned()),
            server.is_routed.then(|| "routed_servers".to_owned()),
            server.kind.as_deref().map(kind_group),
        ];
        for name in names.into_iter().flatten() {
            groups.entry(name).or_default().push(&server.name);
        }
    }
    groups
}

/// Ansible allows no hyphen in the name of a group.
fn kind_group(kind: &str) -> String {
    format!("kind_{}", kind.replace('-', "_"))
}
