//! The intent file, as it is written. The doc comments here are the JSON Schema's descriptions.

mod hosts;
mod name_pattern;
mod values;

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU16;
use std::path::PathBuf;

use fabric_core::types::Family;
use fabricbgpd::ports::Ports;
use fabricbgpd::yaml::{
    AddressAndPort, AsNumber, At, List, Percent, Prefix, ShortOr, Span, Text, Word, given,
};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Daemon, GlobalRouting, Platform, Scheme, Speed, State, Tier};
pub use hosts::{HostKinds, Positions};
pub use name_pattern::{Field, NamePattern};
pub use values::{Count, Endpoint, Entries, KeyFile, Name, PortName};

pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Intent)
}

/// The settings that the whole fabric, a tier and a node can each have.
#[derive(Clone, Copy, Default)]
pub struct Layer<'a> {
    pub daemon: Option<&'a At<Word<Daemon>>>,
    pub platform: Option<&'a At<Word<Platform>>>,
    pub bfd: Option<&'a At<ShortOr<bool, Bfd>>>,
    pub timers: Option<&'a At<Timers>>,
    pub md5_key_file: Option<&'a At<Text<KeyFile>>>,
    pub detours: Option<&'a At<bool>>,
    pub quarantine: Option<&'a At<bool>>,
    pub bmp: Option<&'a At<List<AddressAndPort>>>,
    pub mtu: Option<&'a At<u16>>,
    pub metrics: Option<&'a At<ShortOr<bool, Metrics>>>,
}

impl<'a> Layer<'a> {
    pub fn is_empty(self) -> bool {
        matches!(
            self,
            Layer {
                daemon: None,
                platform: None,
                bfd: None,
                timers: None,
                md5_key_file: None,
                detours: None,
                quarantine: None,
                bmp: None,
                mtu: None,
                metrics: None
            }
        )
    }

    pub fn over(self, below: Layer<'a>) -> Layer<'a> {
        Layer {
            daemon: self.daemon.or(below.daemon),
            platform: self.platform.or(below.platform),
            bfd: self.bfd.or(below.bfd),
            timers: self.timers.or(below.timers),
            md5_key_file: self.md5_key_file.or(below.md5_key_file),
            detours: self.detours.or(below.detours),
            quarantine: self.quarantine.or(below.quarantine),
            bmp: self.bmp.or(below.bmp),
            mtu: self.mtu.or(below.mtu),
            metrics: self.metrics.or(below.metrics),
        }
    }
}

/// Adds the fields of a [`Layer`] to a struct. `serde(flatten)` would lose their lines.
macro_rules! with_layer {
    ($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($fields)*
            /// The routing daemon: fabricbgpd (the default), frr or bird.
            pub daemon: Option<At<Word<Daemon>>>,
            /// What a switch runs: linux (the default) or sonic, which adds a config_db.json.
            pub platform: Option<At<Word<Platform>>>,
            /// BFD, on the links whose two ends both have it. `true` is 3 x 100ms.
            pub bfd: Option<At<ShortOr<bool, Bfd>>>,
            /// BGP timers. The default is a keepalive of 3s and a hold time of 9s.
            pub timers: Option<At<Timers>>,
            /// The file on the node that holds the TCP MD5 key, for links whose two ends have one.
            pub md5_key_file: Option<At<Text<KeyFile>>>,
            /// `false` keeps traffic from ever going down and up again, as lossless RoCE needs.
            pub detours: Option<At<bool>>,
            /// `false` keeps a link in use although it flaps, loses packets or counts errors.
            pub quarantine: Option<At<bool>>,
            /// The BMP collectors that fabricbgpd reports to, each as ADDRESS:PORT.
            pub bmp: Option<At<List<AddressAndPort>>>,
            /// The MTU of the ports. By default it is left alone.
            pub mtu: Option<At<u16>>,
            /// Serve Prometheus metrics on the management address, where fabricbgpd runs.
            pub metrics: Option<At<ShortOr<bool, Metrics>>>,
        }

        impl $name {
            pub fn layer(&self) -> Layer<'_> {
                Layer {
                    daemon: self.daemon.as_ref(),
                    platform: self.platform.as_ref(),
                    bfd: self.bfd.as_ref(),
                    timers: self.timers.as_ref(),
                    md5_key_file: self.md5_key_file.as_ref(),
                    detours: self.detours.as_ref(),
                    quarantine: self.quarantine.as_ref(),
                    bmp: self.bmp.as_ref(),
                    mtu: self.mtu.as_ref(),
                    metrics: self.metrics.as_ref(),
                }
            }
        }
    };
}

with_layer! {
    /// A Clos fabric, or any other shape given as switches and cables.
    pub struct Intent {
        /// Names the lab, the containerlab topology and the report.
        pub name: Text<Name>,
        /// Disjoint copies of the fabric. Node names then start with `pl1-`, `pl2-`...
        pub planes: Option<At<Count>>,
        /// Node names then start with `p1-`, `p2-`... Without super-spines, pods share the spines.
        pub pods: Option<At<Count>>,
        /// One leaf per rail, pod and plane. Each host of a pod has a NIC on all of them.
        pub rails: Option<At<Count>>,
        /// Hosts per leaf, per pair of leaves when dual-homed, or per pod with rails. A list
        /// gives several kinds of host, each on its own leaves.
        pub hosts: Option<At<HostKinds<Hosts>>>,
        /// Leaves per pod.
        pub leaves: Option<At<ShortOr<Count, Switches>>>,
        /// Spines per pod, per group of a Dragonfly+, or else per plane.
        pub spines: Option<At<ShortOr<Count, Switches>>>,
        /// Spine N of every pod joins super-spine group N.
        pub superspines: Option<At<ShortOr<Count, Superspines>>>,
        /// In place of pods under super-spines: groups whose spines are cabled to each other.
        #[serde(default, deserialize_with = "given")]
        pub dragonfly: Option<At<Dragonfly>>,
        /// In place of the tiers, a list of switches. Each is numbered by its position.
        #[serde(default)]
        pub switches: Vec<At<ShortOr<Text<Name>, Switch>>>,
        /// The cables between `switches`, or further cables in a Clos.
        #[serde(default)]
        pub cables: Vec<At<Cable>>,
        /// Links to drain, each by one of its ends, such as `leaf1:swp49`.
        #[serde(default)]
        pub drained_links: Vec<At<Text<Endpoint>>>,
        /// The speed of every link that has none of its own, such as 400G.
        pub speed: Option<Text<Speed>>,
        /// How many ports of a switch share one cage and its optic, where their names do not show it.
        pub breakout: Option<Count>,
        /// ipv4, ipv6 or, by default, both.
        pub families: Option<At<List<Word<Family>>>>,
        /// Links between switches are unnumbered by default, or numbered with a /31 and a /127.
        pub addressing: Option<Word<Addressing>>,
        /// Every switch has a unique ASN by default, or spines share one as in RFC 7938.
        pub asn_plan: Option<At<Word<AsnPlan>>>,
        /// Each spine announces one prefix upwards for all the racks of its pod.
        pub summaries: Option<At<bool>>,
        /// The switches that reflect each prefix to all others, so that the links carry only loopbacks.
        pub reflectors: Option<At<List<Text<Name>>>>,
        /// The links carry every prefix too. Set it while `reflectors` are added, changed or removed.
        pub links_carry_all: Option<At<bool>>,
        /// The reflectors send a path for each next hop. Turning it off halves their bytes, and leaves a prefix with one way in.
        pub add_path: Option<At<bool>>,
        /// The switches that tell every leaf of a dead link, ahead of slow spines.
        pub relays: Option<At<List<Text<Name>>>>,
        /// Weigh paths by their bandwidth.
        pub weighted_ecmp: Option<At<bool>>,
        /// Count each Gbit/s as one Mbit/s, which FRR needs. The default is true if a switch runs FRR.
        pub scaled_weights: Option<At<bool>>,
        /// Keep flows on their paths when another path fails.
        pub resilient_hashing: Option<At<bool>>,
        /// Move weight off a congested uplink.
        pub adaptive_weights: Option<At<bool>>,
        /// A switch with less than this for a prefix is a last resort. `true` is 50 percent.
        pub capacity_floor: Option<At<ShortOr<bool, CapacityFloor>>>,
        /// Give each pair of hosts one path, by `destination` or by `source-destination`, or plan the paths of known flows.
        pub pinned_paths: Option<At<ShortOr<Word<Scheme>, PlannedPaths>>>,
        #[serde(default)]
        pub pools: Pools,
        #[serde(default)]
        pub capacity: Capacity,
        /// Overrides, by node name or by a pattern with `*` and `?`.
        #[serde(default)]
        pub nodes: Entries<Text<String>, Override>,
        /// Routers outside the fabric, by name.
        #[serde(default)]
        pub external: Entries<Text<Name>, External>,
        /// Tenants by name, each with a VRF on its switches and EVPN between them.
        #[serde(default)]
        pub tenants: Entries<Text<Name>, Tenant>,
        /// A folder of your own templates, relative to this file.
        pub templates: Option<At<PathBuf>>,
    }
}

with_layer! {
    /// The leaves, or the spines.
    pub struct Switches {
        pub count: Option<At<Count>>,
        /// A pattern for their names, such as "dc1-su{pod}-leaf{index:02}".
        pub name: Option<At<Text<NamePattern>>>,
        /// The management address of the first. The others follow by their `{number}`.
        pub management: Option<At<Text<IpAddr>>>,
        /// The ports that face down, such as `swp1-32s0-1`. The default is `down1`, `down2`...
        pub down: Option<At<Text<Ports>>>,
        /// The ports that face up. The default is `up1`, `up2`...
        pub up: Option<At<Text<Ports>>>,
        /// Parallel cables to each switch above, or to each other group of a Dragonfly+. The default is 1.
        pub links: Option<At<Count>>,
        /// How many of their ports share one cage and its optic.
        pub breakout: Option<ShortOr<Count, Breakout>>,
        /// The speed of the links to the tier above, or to the other groups.
        pub speed: Option<Text<Speed>>,
    }
}

with_layer! {
    pub struct Superspines {
        pub per_group: At<Count>,
        /// A pattern for their names, such as "dc1-core{group}-{index}".
        pub name: Option<At<Text<NamePattern>>>,
        /// The management address of the first. The others follow by their `{number}`.
        pub management: Option<At<Text<IpAddr>>>,
        /// The ports that face down. The default is `down1`, `down2`...
        pub down: Option<At<Text<Ports>>>,
    }
}

with_layer! {
    pub struct Hosts {
        pub count: At<Count>,
        /// What they are, such as `storage`. It stands in their names, and is a group of the inventory.
        pub kind: Option<Text<Name>>,
        /// A pattern for their names, such as "gpu{number:03}".
        pub name: Option<At<Text<NamePattern>>>,
        /// The management address of the first. The others follow by their `{number}`.
        pub management: Option<At<Text<IpAddr>>>,
        /// The room that `{number}` leaves in each rack. The default is the leaves' `down` ports.
        pub capacity: Option<At<Count>>,
        /// The leaves of each pod that have them, such as `1-4`. The default is all.
        pub leaves: Option<At<List<Text<Positions>>>>,
        /// The pods that have them. The default is all.
        pub pods: Option<At<List<Text<Positions>>>>,
        /// Each NIC gets a /31 and a /127 of its leaf's rack, and each host its own set-up files.
        pub routed: Option<At<bool>>,
        /// The routing table of a routed host's first NIC. The others follow. The default is 101.
        pub first_table: Option<At<u16>>,
        /// They run a BGP speaker of their own, such as Calico or MetalLB, which dials its gateway.
        pub dial_in: Option<At<bool>>,
        /// The ASN that all who dial in have. The default is `pools.host_asn`.
        pub asn: Option<At<AsNumber>>,
        /// They may announce any prefix inside these, such as VIPs and pod ranges.
        pub ranges: Option<At<List<Prefix>>>,
        /// Each host joins two leaves (1 and 2, 3 and 4...) and speaks BGP with both.
        pub dual_homed: Option<At<bool>>,
        /// The names of a host's NICs: plane by plane, and rail by rail within a plane.
        pub up: Option<At<Text<Ports>>>,
        /// The speed of the links to the leaves.
        pub speed: Option<Text<Speed>>,
    }
}

with_layer! {
    /// What differs on some nodes. A later pattern wins over an earlier one, and a name over both.
    pub struct Override {
        /// live (the default), drained or absent.
        pub state: Option<At<Word<State>>>,
        pub asn: Option<At<AsNumber>>,
        /// The default is the IPv4 loopback address.
        pub router_id: Option<At<Text<Ipv4Addr>>>,
        /// The address at which it is managed.
        pub management: Option<At<Text<IpAddr>>>,
        /// Replaces the loopback address of each family given.
        pub loopback: Option<At<List<Text<IpAddr>>>>,
        /// Replaces the rack prefix of each family given.
        pub rack: Option<At<List<Prefix>>>,
        /// Further prefixes to announce.
        pub networks: Option<At<List<Prefix>>>,
        /// Moves a cable from the port that the plan gives it to another: `{swp29: swp25}`.
        #[serde(default)]
        pub ports: Entries<Text<PortName>, Text<PortName>>,
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dragonfly {
    /// Each is a pod, with `leaves` and `spines` of its own. Spine N joins spine N of every other.
    pub groups: Count,
    /// When traffic also goes through third groups: minimal, spread or, by default, adaptive.
    pub routing: Option<Word<GlobalRouting>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    pub name: Text<Name>,
    /// leaf (the default, which has a rack), spine, superspine or host. Cables within a tier are lateral.
    pub tier: Option<Word<Tier>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cable {
    /// A node and its port, such as `leaf1:swp1`.
    pub a: Text<Endpoint>,
    pub b: Text<Endpoint>,
    /// The address of end `a` in each family, in a /31 or /127. End `b` gets the other one.
    pub ip: Option<List<Text<IpNet>>>,
    pub speed: Option<Text<Speed>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Addressing {
    Unnumbered,
    Numbered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AsnPlan {
    Unique,
    Shared,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CapacityFloor {
    /// The fewest next hops that are enough.
    pub next_hops: Option<u16>,
    /// The least bandwidth that is enough, out of that of the links which could carry the prefix.
    pub percent: Option<Percent>,
}

/// Where numbers come from. A pool can be widened at its end with no renumbering.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pools {
    /// Switches' ASNs count up from here. The default is 4200000000.
    pub asn: Option<At<AsNumber>>,
    /// Dual-homed hosts' ASNs count up from here. The default is 4210000000.
    pub host_asn: Option<At<AsNumber>>,
    /// The default is 10.0.0.0/16. Router ids come from here, also without IPv4.
    pub loopback: Option<At<Prefix>>,
    /// The default is fd00::/64.
    pub loopback6: Option<At<Prefix>>,
    /// The default is 10.64.0.0/10.
    pub rack: Option<At<Prefix>>,
    /// The length of an IPv4 rack prefix. The default is 24.
    pub rack_length: Option<At<u8>>,
    /// Each rack gets a /64. The default is fd00:64::/48.
    pub rack6: Option<At<Prefix>>,
    /// For numbered links. The default is 100.64.0.0/10.
    pub link: Option<At<Prefix>>,
    /// For numbered links. The default is fd00:ff::/64.
    pub link6: Option<At<Prefix>>,
}

/// The room that the numbering leaves for growth. By default it follows from the ports.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Capacity {
    pub planes: Option<At<Count>>,
    /// Leaves, or rails, per pod.
    pub leaves: Option<At<Count>>,
    /// Spines per pod under super-spines, or per group of a Dragonfly+.
    pub spines: Option<At<Count>>,
    /// Uplinks per switch, for numbered links.
    pub uplinks: Option<At<Count>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct External {
    pub asn: At<AsNumber>,
    /// Exactly these prefixes are taken from it.
    pub accept: Option<At<List<Prefix>>>,
    /// Exactly these are announced to it, while the fabric has a route to or inside them.
    pub announce: Option<At<List<Prefix>>>,
    pub links: Vec<At<ExternalLink>>,
    /// Ends a session on which more prefixes of one family are accepted.
    pub max_prefixes: Option<u32>,
    pub bfd: Option<At<ShortOr<bool, Bfd>>>,
    pub md5_key_file: Option<At<Text<KeyFile>>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExternalLink {
    /// Our switch and its port, such as `leaf1:swp25`.
    pub at: Text<Endpoint>,
    /// Our address in each family, with its length. Without one, the link is unnumbered.
    pub ip: Option<List<Text<IpNet>>>,
    /// Its address in each family. The default is the other one of a /30, /31 or /127.
    pub peer: Option<List<Text<IpAddr>>>,
    pub speed: Option<Text<Speed>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tenant {
    /// Its number on the wire, from 1 to 16777215. By default it follows from its name.
    pub vni: Option<At<u32>>,
    /// Routed hosts and those that speak BGP, by name or by a pattern with `*` and `?`.
    #[serde(default)]
    pub hosts: At<List<Text<String>>>,
    #[serde(default)]
    pub ports: Vec<At<TenantPort>>,
    /// Its own ways out: names from `external`.
    #[serde(default)]
    pub external: At<List<Text<Name>>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TenantPort {
    /// Our switch and its port, such as `leaf1:swp9`.
    pub at: Text<Endpoint>,
    /// Our addresses there, with their lengths. The port of a routed host has its own.
    #[serde(default)]
    pub ip: List<Text<IpNet>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bfd {
    pub interval: Option<Span>,
    pub multiplier: Option<u8>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Timers {
    /// The default is a third of the hold time.
    pub keepalive: Option<Span>,
    pub hold: Span,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Metrics {
    /// The default is 9179.
    pub port: NonZeroU16,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Breakout {
    pub down: Option<Count>,
    pub up: Option<Count>,
}

/// Each key takes files, or folders of them, relative to the intent.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlannedPaths {
    /// Tables with a line `from,to` for each flow. Each file is one job.
    pub flows: Option<At<List<Text<PathBuf>>>>,
    /// Files with a line for each job, which names its hosts in ring order.
    pub jobs: Option<At<List<Text<PathBuf>>>>,
}
