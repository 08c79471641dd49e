//! Routers outside the fabric, their cables, and the aggregates that borders make for them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use fabric_core::types::Family;
use fabricbgpd::yaml::At;
use ipnet::IpNet;

use super::cables::other_address;
use super::pools::is_routable;
use super::{Checked, Planner, settings, tenants};
use crate::intent::ExternalLink;
use crate::model::{Daemon, External, Far, NodeId};

impl Planner<'_> {
    pub(super) fn add_externals(&mut self) -> Checked<()> {
        let mut borders = Vec::new();
        for (index, (name, written)) in self.intent.external.0.iter().enumerate() {
            if self.ids.contains_key(&name.0.0) || self.names.contains(&name.0.0) {
                return Err(name.problem(format!("`{}` is already the name of a node", name.0.0)));
            }
            if written.links.is_empty() || written.max_prefixes == Some(0) {
                return Err(name.problem("an external router needs a link, and room for a prefix"));
            }
            self.fabric.externals.push(External {
                name: name.0.0.clone(),
                asn: written.asn.0,
                accept: self.prefixes(written.accept.as_ref())?,
                announce: self.prefixes(written.announce.as_ref())?,
                max_prefixes: written.max_prefixes,
                md5_key_file: written.md5_key_file.as_ref().map(|file| file.0.0.clone()),
                bfd: settings::bfd(written.bfd.as_ref())?,
            });
            for link in &written.links {
                borders
                    .extend(self.add_external_link(index, link)?.map(|node| (node, index, link)));
            }
        }
        // Those for a tenant's external router are made in its VRF.
        borders.retain(|&(_, index, _)| {
            tenants::of_external(self.intent, &self.fabric.externals[index].name).is_none()
        });
        self.add_border_aggregates(&borders)
    }

    fn add_external_link(
        &mut self,
        index: usize,
        link: &At<ExternalLink>,
    ) -> Checked<Option<NodeId>> {
        let at = &link.at.0;
        let Some(node) = self.node_named(&at.node, link)? else { return Ok(None) };
        let end = self.add_port(node, &at.port, Far::External(index), link.speed.map(|it| it.0));
        self.check_port_is_free(end, link)?;

        let mut addresses: Vec<IpNet> =
            link.ip.iter().flat_map(|it| &it.0).map(|it| it.0).collect();
        addresses.sort();
        self.check_one_per_family(&addresses, link)?;
        let mut peers: Vec<_> = link.peer.iter().flat_map(|it| &it.0).map(|it| it.0).collect();
        for ours in &addresses {
            let on_link =
                |peer: &IpAddr| is_routable(*ours) && ours.contains(peer) && *peer != ours.addr();
            let peer = match peers.iter().position(on_link) {
                Some(found) => peers.remove(found),
                None => other_address(*ours, link).map_err(|problem| {
                    link.problem(format!("{}: give a `peer` within it", problem.cause))
                })?,
            };
            self.port_mut(end).peer_addresses.push(peer);
        }
        if let Some(stray) = peers.first() {
            return Err(
                link.problem(format!("the peer {stray} is not another host in an `ip` subnet"))
            );
        }
        let external = &self.fabric.externals[index];
        let mut wanted = external.accept.iter().chain(&external.announce).map(Family::of);
        if addresses.is_empty() {
            if self.fabric.nodes[node].daemon == Daemon::Bird {
                return Err(link.problem(format!(
                    "{} runs BIRD, which cannot discover an unnumbered neighbor: give an `ip`",
                    at.node
                )));
            }
        } else if let Some(family) =
            wanted.find(|&it| addresses.iter().all(|ip| Family::of(ip) != it))
        {
            self.fabric.warnings.push(format!(
                "{}:{} has no {family} address, so it exchanges no {family} routes with {}",
                at.node, at.port, external.name
            ));
        }
        self.port_mut(end).addresses = addresses;
        Ok(Some(node))
    }

    /// A prefix that the fabric carries anyway is passed on. Any other becomes an aggregate.
    fn add_border_aggregates(
        &mut self,
        borders: &[(NodeId, usize, &At<ExternalLink>)],
    ) -> Checked<()> {
        if borders.is_empty() {
            return Ok(());
        }
        let Planner { fabric, intent, .. } = self;
        let is_shared = |it: &&External| tenants::of_external(intent, &it.name).is_none();
        let own =
            fabric.nodes.iter().flat_map(|node| node.announced().chain(node.summaries.clone()));
        let learned =
            fabric.externals.iter().filter(is_shared).flat_map(|external| external.accept.clone());
        let carried: BTreeSet<IpNet> = own.chain(learned).collect();
        let dial_in = fabric.nodes.iter().flat_map(|node| &node.dial_in).flat_map(|it| &it.ranges);
        let ranges: BTreeSet<IpNet> =
            fabric.nodes.iter().flat_map(|node| &node.ranges).chain(dial_in).copied().collect();
        for external in fabric.externals.iter().filter(is_shared) {
            for prefix in &external.announce {
                let overlaps = |range: &IpNet| range.contains(prefix) || prefix.contains(range);
                if !carried.range(prefix..).next().is_some_and(|next| prefix.contains(next))
                    && !ranges.iter().any(overlaps)
                {
                    fabric.warnings.push(format!(
                        "{prefix} will not be announced to {}: the fabric has nothing inside it",
                        external.name
                    ));
                }
            }
        }
        for &(node, external, link) in borders {
            let node = &mut fabric.nodes[node];
            for prefix in
                fabric.externals[external].announce.iter().filter(|it| !carried.contains(it))
            {
                // BIRD's aggregate is a static route, which is right only if it can never be empty.
                if node.daemon == Daemon::Bird && !node.announced().any(|own| prefix.contains(&own))
                {
                    return Err(link.problem(format!(
                        "{} runs BIRD, which cannot withdraw the aggregate {prefix} when it is empty",
                        node.name
                    )));
                }
                node.border_aggregates.push(*prefix);
            }
        }
        for node in &mut fabric.nodes {
            node.border_aggregates.sort();
            node.border_aggregates.dedup();
        }
        Ok(())
    }
}
