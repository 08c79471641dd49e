//! What a server's templates can see. Users write templates against these names: only add to them.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;

use super::node_context::Whole;
use crate::model::{Fabric, HostRoutes};

#[derive(Serialize)]
pub struct Context<'a> {
    fabric: Whole<'a>,
    pub server: Server<'a>,
}

#[derive(Serialize)]
pub struct Server<'a> {
    name: &'a str,
    kind: Option<&'a str>,
    management: Option<IpAddr>,
    pub nics: Vec<Nic<'a>>,
}

#[derive(Serialize)]
pub struct Nic<'a> {
    pub name: &'a str,
    /// The port that it is cabled to, as `leaf1:swp1`.
    leaf: String,
    mtu: Option<u16>,
    /// For the packets from its addresses.
    table: u32,
    /// Of its routes in the main table.
    metric: u32,
    subnets: Vec<Subnet>,
}

/// A NIC's part in one family.
#[derive(Serialize)]
struct Subnet {
    address: IpNet,
    network: IpNet,
    gateway: IpAddr,
    routes: Vec<IpNet>,
}

impl<'a> Context<'a> {
    pub fn new(fabric: &'a Fabric, routes: &HostRoutes, index: usize) -> Self {
        let server = &fabric.servers[index];
        let nics = server.nics.iter().map(|nic| {
            let leaf = &fabric.nodes[nic.leaf.node];
            let subnet = |(&address, &gateway): (&IpNet, &IpAddr)| {
                let routes =
                    routes.of(leaf, nic).filter(|it| it.addr().is_ipv4() == gateway.is_ipv4());
                Subnet { address, network: address.trunc(), gateway, routes: routes.collect() }
            };
            Nic {
                name: &nic.name,
                leaf: fabric.label(nic.leaf),
                mtu: leaf.settings.mtu,
                table: nic.table,
                metric: nic.metric(),
                subnets: nic.addresses.iter().zip(&nic.gateways).map(subnet).collect(),
            }
        });
        let (name, kind, management) = (&server.name, server.kind.as_deref(), server.management);
        Context {
            fabric: fabric.into(),
            server: Server { name, kind, management, nics: nics.collect() },
        }
    }
}
