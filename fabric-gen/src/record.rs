//! `fabric.json`: what was built, for other tools and for the next build to compare with.
//!
//! Within a version, keys are only ever added.

use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fabric_core::types::{Asn, Family, RouterId};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::model::{self, Daemon, End, Fabric, Far, State, Tier};

pub const FILE: &str = "fabric.json";
const VERSION: u32 = 1;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub version: u32,
    pub name: String,
    pub families: Vec<Family>,
    /// The switches.
    pub nodes: Vec<Node>,
    /// The cables between switches.
    pub links: Vec<Cable>,
    /// The hosts that speak BGP.
    pub hosts: Vec<Node>,
    /// The hosts that do not.
    pub servers: Vec<Server>,
    /// The cables of both kinds of host.
    pub host_links: Vec<Cable>,
    /// Here `b` is the external router's name alone.
    pub external_links: Vec<Cable>,
    pub absent: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub tier: Tier,
    pub plane: Option<u32>,
    pub pod: Option<u32>,
    pub daemon: Daemon,
    pub config_file: String,
    pub state: State,
    pub asn: Asn,
    pub router_id: RouterId,
    pub loopbacks: Vec<IpNet>,
    pub racks: Vec<IpNet>,
    #[serde(default)]
    pub management: Option<IpAddr>,
    /// Of a host.
    #[serde(default)]
    pub kind: Option<String>,
    /// Where it serves them.
    #[serde(default)]
    pub metrics: Option<SocketAddr>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Cable {
    pub a: String,
    pub b: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speed: Option<String>,
    /// Only on a numbered link.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub a_addresses: Vec<IpNet>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub b_addresses: Vec<IpNet>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub name: String,
    pub nics: Vec<Nic>,
    #[serde(default)]
    pub kind: Option<String>,
    #[serde(default)]
    pub management: Option<IpAddr>,
    #[serde(default)]
    pub routed: bool,
    /// The ASN with which it dials in.
    #[serde(default)]
    pub asn: Option<Asn>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    pub addresses: Vec<IpNet>,
    pub gateways: Vec<IpAddr>,
}

impl Record {
    pub fn of(fabric: &Fabric) -> Record {
        let mut record = Record {
            version: VERSION,
            name: fabric.name.clone(),
            families: fabric.families.clone(),
            absent: fabric.absent.clone(),
            ..Record::default()
        };
        for node in &fabric.nodes {
            let list = if node.is_switch() { &mut record.nodes } else { &mut record.hosts };
            list.push(node.into());
        }
        for link in &fabric.links {
            let switches = fabric.joins_switches(link);
            let list = if switches { &mut record.links } else { &mut record.host_links };
            list.push(Cable::from_port(fabric, link.a, fabric.label(link.b)));
        }
        for server in &fabric.servers {
            record.add_server(fabric, server);
        }
        for end in fabric.ends() {
            if let Far::External(index) = fabric.port(end).far {
                let name = fabric.externals[index].name.clone();
                record.external_links.push(Cable::from_port(fabric, end, name));
            }
        }
        record
    }

    fn add_server(&mut self, fabric: &Fabric, server: &model::Server) {
        let mut nics = Vec::new();
        for nic in &server.nics {
            let mut cable = Cable::from_port(fabric, nic.leaf, fabric.label(nic.leaf));
            cable.a = format!("{}:{}", server.name, nic.name);
            cable.b_addresses = std::mem::replace(&mut cable.a_addresses, nic.addresses.clone());
            self.host_links.push(cable);
            let (addresses, gateways) = (nic.addresses.clone(), nic.gateways.clone());
            nics.push(Nic { name: nic.name.clone(), addresses, gateways });
        }
        let mut leaves = server.nics.iter().map(|nic| &fabric.nodes[nic.leaf.node]);
        self.servers.push(Server {
            name: server.name.clone(),
            nics,
            kind: server.kind.clone(),
            management: server.management,
            routed: server.is_routed,
            asn: leaves.find_map(|leaf| Some(leaf.dial_in.as_ref()?.asn)),
        });
    }

    /// None when nothing has been built in `dir`.
    pub fn read(dir: &Path) -> Result<Option<Record>> {
        let path = dir.join(FILE);
        let read = || -> Result<Option<Record>> {
            let file = match File::open(&path) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    return Ok(None);
                }
                opened => opened?,
            };
            let record: Record = serde_json::from_reader(BufReader::new(file))?;
            ensure!(record.version != 0, "fabric-gen did not write it");
            ensure!(record.version == VERSION, "a newer fabric-gen wrote it");
            Ok(Some(record))
        };
        read().with_context(|| format!("cannot compare with {}", path.display()))
    }

    pub fn speakers(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().chain(&self.hosts)
    }

    pub fn cables(&self) -> impl Iterator<Item = &Cable> {
        self.links.iter().chain(&self.external_links).chain(&self.host_links)
    }

    /// The cable list, for those who pull them.
    pub fn cables_as_csv(&self) -> Result<Vec<u8>> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record([
            "a_node",
            "a_port",
            "b_node",
            "b_port",
            "speed",
            "a_addresses",
            "b_addresses",
        ])?;
        for cable in self.cables() {
            let [(a, a_port), (b, b_port)] = cable.ends();
            let [a_addresses, b_addresses] = [&cable.a_addresses, &cable.b_addresses]
                .map(|all| all.iter().map(IpNet::to_string).collect::<Vec<_>>().join(" "));
            let speed = cable.speed.as_deref().unwrap_or_default();
            csv.write_record([a, a_port, b, b_port, speed, &a_addresses, &b_addresses])?;
        }
        Ok(csv.into_inner()?)
    }
}

impl From<&model::Node> for Node {
    fn from(node: &model::Node) -> Node {
        Node {
            name: node.name.clone(),
            tier: node.tier,
            plane: node.place.plane,
            pod: node.place.pod,
            daemon: node.daemon,
            config_file: node.daemon.config_file().to_owned(),
            state: node.state,
            asn: node.asn,
            router_id: node.router_id,
            loopbacks: node.loopbacks.clone(),
            racks: node.racks.clone(),
            management: node.management,
            kind: node.kind.clone(),
            metrics: node.metrics(),
        }
    }
}

impl Cable {
    fn from_port(fabric: &Fabric, a: End, b: String) -> Cable {
        let port = fabric.port(a);
        let a_addresses = port.routable_addresses().to_vec();
        let pairs = a_addresses.iter().zip(&port.peer_addresses);
        let b_addresses = pairs.map(|(a, &b)| IpNet::new_assert(b, a.prefix_len())).collect();
        let speed = port.speed.map(|speed| speed.to_string());
        Cable { a: fabric.label(a), b, speed, a_addresses, b_addresses, drained: port.is_drained }
    }

    /// The node and port of each end.
    pub fn ends(&self) -> [(&str, &str); 2] {
        [&self.a, &self.b].map(|end| end.split_once(':').unwrap_or((end, "")))
    }
}
