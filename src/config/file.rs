//! The config file as it is written. The doc comments here are what an editor shows its user.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use fabric_core::policy::{Action, AnyCommunity, AsPathPattern, CommunityPattern, PrefixRange};
use fabric_core::settings::{LogFormat, LogLevel};
use fabric_core::types::{Family, Role, Speed};
use fabric_core::wire::bandwidth::BandwidthForm;
use fabric_core::wire::{LinkLocalForm, Origin, RouteDistinguisher, RouteTarget};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::yaml::{
    AddressAndPort, AsNumber, At, List, Percent, Prefix, ShortOr, Span, Text, Word, given,
};

pub type Name = At<Text<String>>;
/// Port names with ranges. A few bytes can stand for thousands, so they are expanded only where
/// the total is being counted.
pub type PortRanges = At<Text<String>>;

/// Takes a section whose entries are all commented out.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    value: D,
) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}

/// The configuration of one fabricbgpd node.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "fabricbgpd configuration")]
pub struct File {
    /// The name told to neighbors. Default: the hostname.
    pub name: Option<Name>,
    /// Our AS number, as 4200000001 or in asdot as 64086.59905.
    pub asn: AsNumber,
    /// The BGP identifier, written as an IPv4 address.
    pub router_id: At<Text<Ipv4Addr>>,
    /// Prefixes that are always announced.
    #[serde(default, deserialize_with = "or_empty")]
    pub networks: List<Prefix>,
    /// The widest ECMP, from 1 to 1024. Default: 256, or with a chip `budget.width`.
    pub max_paths: Option<At<usize>>,
    /// Mark our routes with our router id if that is announced, and repair all that lies behind a
    /// far switch when its own changes. Default: true.
    pub anchor: Option<bool>,
    /// Let a default route resolve a next hop that is on none of our links. Default: false.
    pub resolve_via_default: Option<bool>,
    /// The rules that stop path hunting. false gives plain BGP. Default: true.
    pub offer_rules: Option<bool>,
    /// Advertise to an uplink a way round a failure through another uplink. Default: true.
    pub detours: Option<bool>,
    /// The hold-down time of the rules against path hunting. Default: 100ms.
    pub settle_time: Option<At<Span>>,
    /// Ask all neighbors to send their traffic elsewhere. Default: false.
    pub drained: Option<bool>,
    /// After a cold start, stay drained for this long from the first session on. Default: 0s.
    pub drained_start: Option<At<Span>>,
    /// Drain a link while it flaps, loses packets or counts errors. Default: true.
    pub quarantine: Option<ShortOr<bool, Quarantine>>,
    /// Where to take calls from neighbors. false only ever dials. Default: port 179 of every address.
    pub listen: Option<ShortOr<bool, Listen>>,
    /// Keep forwarding through a restart, ours or a neighbor's. Default: true.
    pub graceful_restart: Option<ShortOr<bool, GracefulRestart>>,
    /// Pass on transitive attributes that we do not know. Default: true.
    pub keep_unknown_attributes: Option<bool>,
    /// How routes are written to the kernel.
    #[serde(default, deserialize_with = "or_empty")]
    pub kernel: Kernel,
    /// Also send the routes to SONiC's fpmsyncd, for the switch's chip. Default: false.
    pub fpm: Option<At<ShortOr<bool, Fpm>>>,
    /// The kernel's own driver programs a chip. Default: false.
    pub switchdev: Option<At<ShortOr<bool, Switchdev>>>,
    /// What the chip of `fpm` or `switchdev` can hold.
    pub budget: Option<At<Budget>>,
    /// Routes that need no neighbor.
    #[serde(default, deserialize_with = "or_empty")]
    pub static_routes: Vec<At<StaticRoute>>,
    /// Weigh paths by their bandwidth, and advertise the sum. Default: false.
    pub weighted_ecmp: Option<bool>,
    /// Keep flows on their paths when another path leaves. Default: false.
    pub resilient_hashing: Option<ShortOr<bool, Resilient>>,
    /// Advertise a prefix as drained while we have less than this for it. `true` is 50 percent.
    pub capacity_floor: Option<ShortOr<bool, CapacityFloor>>,
    /// Move weight off a congested uplink while others have room. Default: false.
    pub adaptive_weights: Option<At<ShortOr<bool, Adaptive>>>,
    /// Fixed paths, each used while BGP has it. The first entry that matches a packet counts.
    #[serde(default, deserialize_with = "or_empty")]
    pub pins: Vec<At<Pins>>,
    /// What to announce while it exists on this machine.
    #[serde(default, deserialize_with = "or_empty")]
    pub announce: Announce,
    /// Summaries, each announced with a discard route while a more specific route exists.
    #[serde(default, deserialize_with = "or_empty")]
    pub aggregates: Vec<At<Aggregate>>,
    /// Prometheus metrics. Off by default.
    pub metrics: Option<Metrics>,
    /// BMP collectors (RFC 7854), which are told of every session and its routes.
    #[serde(default, deserialize_with = "or_empty")]
    pub bmp: Vec<At<ShortOr<AddressAndPort, Collector>>>,
    /// What is written to standard error.
    #[serde(default, deserialize_with = "or_empty")]
    pub log: Log,
    /// Named lists of prefixes, each optionally with `ge N` and `le N`.
    #[serde(default, deserialize_with = "or_empty")]
    pub prefix_lists: BTreeMap<String, List<Text<PrefixRange>>>,
    /// Named lists of rules. A route that no rule accepts is rejected.
    #[serde(default, deserialize_with = "or_empty")]
    pub policies: BTreeMap<String, At<Vec<At<Rule>>>>,
    /// The default of every neighbor's `families`.
    pub families: Option<At<List<Word<SessionFamily>>>>,
    /// The default of every neighbor's `timers`.
    #[serde(default, deserialize_with = "or_empty")]
    pub timers: Timers,
    /// The default of every neighbor's `bfd`.
    pub bfd: Option<ShortOr<bool, Bfd>>,
    /// Named settings for neighbors to share.
    #[serde(default, deserialize_with = "or_empty")]
    pub groups: BTreeMap<String, At<Neighbor>>,
    /// Whom to speak BGP with.
    #[serde(default, deserialize_with = "or_empty")]
    pub neighbors: Vec<At<Neighbor>>,
    /// Tenants, each by the name of its Linux VRF device.
    #[serde(default, deserialize_with = "or_empty")]
    pub vrfs: BTreeMap<String, At<Vrf>>,
    /// The VRF device in which to serve metrics and to dial BMP collectors. Default: none.
    pub management_vrf: Option<Name>,
    /// Pass the notices of dead links that neighbors send on to the others. Default: false.
    pub relay: Option<bool>,
    /// For a spine's router id, our ports that no longer lead to a leaf which has lost that spine.
    #[serde(default, deserialize_with = "or_empty")]
    pub far_links: BTreeMap<String, At<List<Text<String>>>>,
    /// How to route over the neighbors that are `global`.
    pub dragonfly: Option<At<Dragonfly>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SessionFamily {
    Ipv4,
    Ipv6,
    Evpn,
    #[serde(rename = "link-state", alias = "link_state")]
    LinkState,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Vrf {
    /// Join it to the VRFs that have this VNI on other switches, by EVPN. Default: it stays here.
    pub vni: Option<At<u32>>,
    /// Such as 10.0.0.1:7. Default: the router id, and the low 16 bits of the VNI.
    pub route_distinguisher: Option<Text<RouteDistinguisher>>,
    /// Such as 65000:7. It stands for both of the next two keys.
    #[serde(deserialize_with = "given")]
    pub route_targets: Option<At<List<Text<RouteTarget>>>>,
    /// Take the routes with one of these. Default: any whose number is the VNI.
    #[serde(deserialize_with = "given")]
    pub import_targets: Option<At<List<Text<RouteTarget>>>>,
    /// What its routes carry. Default: the low 16 bits of our ASN, and the VNI.
    #[serde(deserialize_with = "given")]
    pub export_targets: Option<At<List<Text<RouteTarget>>>>,
    /// The policy for the routes that it gets by EVPN.
    pub import: Option<Name>,
    /// The policy for the routes that it sends by EVPN.
    pub export: Option<Name>,
    /// Prefixes that are always announced in it.
    #[serde(deserialize_with = "or_empty")]
    pub networks: List<Prefix>,
    /// What to announce while it exists in this VRF.
    #[serde(deserialize_with = "or_empty")]
    pub announce: VrfAnnounce,
    /// Summaries, each announced with a discard route while a more specific route exists.
    #[serde(deserialize_with = "or_empty")]
    pub aggregates: Vec<At<Aggregate>>,
    /// The tenant's own routers and servers.
    #[serde(deserialize_with = "or_empty")]
    pub neighbors: Vec<At<Neighbor>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VrfAnnounce {
    /// The subnets of its ports that are up.
    #[serde(default, deserialize_with = "given")]
    pub connected: Option<At<ShortOr<bool, FromPorts>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GracefulRestart {
    /// How long neighbors keep our routes while we are away. Default: 120s.
    pub restart_time: Option<At<Span>>,
    /// How long a returned neighbor has to send its routes again. Default: 120s.
    pub stale_time: Option<At<Span>>,
    /// How long we wait for neighbors after our own restart. Default: 30s.
    pub selection_deferral: Option<At<Span>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Quarantine {
    /// So many failures within two minutes make a link bad. Default: 3.
    pub flaps: Option<At<usize>>,
    /// How long a bad link has to be up and clean. It doubles each time. Default: 30s.
    pub probation: Option<At<Span>>,
    /// The most of the links of one role that are out, but at least one. Default: 50.
    pub percent: Option<Percent>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Kernel {
    /// The routing table's number. Default: 254, the main table.
    pub table: Option<At<u32>>,
    /// Default: 20.
    pub metric: Option<At<u32>>,
    /// The number that marks routes and nexthops as ours. Default: 186, bgp.
    pub protocol: Option<At<u8>>,
    /// The source address of this machine's own packets, at most one for each family.
    #[serde(default)]
    pub preferred_source: At<List<Text<IpAddr>>>,
    /// Past this many nexthop groups, origins share them. Default: 16384.
    pub max_groups: Option<At<usize>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Listen {
    /// One or several. Default: every address.
    #[serde(default, deserialize_with = "given")]
    pub address: Option<At<List<Text<IpAddr>>>>,
    /// Default: 179.
    pub port: Option<At<u16>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fpm {
    /// Where fpmsyncd listens. Default: 127.0.0.1:2620.
    pub address: Option<AddressAndPort>,
    /// Send nexthop groups, which SONiC knows from 202505 on. Default: by the release that runs here.
    pub groups: Option<bool>,
    /// Give IPv4 routes their IPv6 next hops, and not 169.254.0.1 as FRR does. Default: false.
    pub ipv6_next_hops: Option<bool>,
    /// Advertise a route only once it is acknowledged. Default: true.
    pub acknowledgements: Option<ShortOr<bool, Acknowledgements>>,
    /// The socket of SONiC's Redis. Default: /var/run/redis/redis.sock on SONiC, and else none.
    pub database: Option<Text<PathBuf>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Switchdev {
    /// Advertise a route only once the kernel flags it as offloaded. Default: true.
    pub acknowledgements: Option<ShortOr<bool, Acknowledgements>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acknowledgements {
    /// A route that has none after this long counts as refused. Default: 10s.
    pub timeout: Option<At<Span>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// ECMP groups. Default: 768.
    pub groups: Option<At<usize>>,
    /// The members of all groups together. Default: 16000.
    pub members: Option<At<usize>>,
    /// The members of one group, and so the most that `max_paths` can be. Default: 64.
    pub width: Option<At<usize>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StaticRoute {
    pub prefix: Prefix,
    /// One or several gateways, each on a connected subnet or written ADDRESS%PORT.
    #[serde(default)]
    pub via: List<Text<String>>,
    /// Drop its packets. Default: false.
    #[serde(default)]
    pub discard: bool,
    /// Use it only while there is no other route to the prefix. Default: false, which wins over BGP.
    #[serde(default)]
    pub last_resort: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resilient {
    /// The hash buckets of each group: several times the widest ECMP. Default: 512.
    pub buckets: Option<At<u16>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CapacityFloor {
    /// The fewest next hops that are enough.
    pub next_hops: Option<At<usize>>,
    /// The least bandwidth that is enough, out of that of the links which could carry the prefix.
    pub percent: Option<Percent>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Adaptive {
    /// The time between readings of the uplinks' counters. Default: 25ms.
    pub interval: Option<At<Span>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dragonfly {
    /// minimal, spread or adaptive. Default: adaptive.
    pub routing: Option<Word<fabric_core::settings::GlobalRouting>>,
    /// The time between readings of the global links' counters. Default: 25ms.
    pub interval: Option<At<Span>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pins {
    /// The source prefixes. Default: any source.
    #[serde(default, deserialize_with = "given")]
    pub from: Option<List<Prefix>>,
    /// For each neighbor, by name, the hosts to send to it, each as a /32 or /128.
    pub via: BTreeMap<String, At<List<Prefix>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Announce {
    /// The subnets of ports that are up.
    #[serde(default, deserialize_with = "given")]
    pub connected: Option<At<ShortOr<bool, FromPorts>>>,
    /// Those of `static_routes` that are in use, but for those of last resort.
    #[serde(default, deserialize_with = "given")]
    pub r#static: Option<ShortOr<bool, Filtered>>,
    /// Other programs' routes in a kernel table.
    #[serde(default, deserialize_with = "given")]
    pub kernel: Option<ShortOr<bool, FromTable>>,
    /// A /32 or /128 for each entry in the ARP and ND tables of some ports.
    #[serde(default, deserialize_with = "given")]
    pub hosts: Option<At<ShortOr<bool, FromPorts>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FromPorts {
    /// Names or ranges. Needed for `hosts`; for `connected` the default is every port.
    #[serde(default, deserialize_with = "given")]
    pub interfaces: Option<At<List<Text<String>>>>,
    /// Announce only what this policy accepts.
    pub policy: Option<Name>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filtered {
    /// Announce only what this policy accepts.
    pub policy: Option<Name>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FromTable {
    /// The routing table's number. Default: 254, the main table.
    pub table: Option<At<u32>>,
    /// Announce only what this policy accepts.
    pub policy: Option<Name>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Aggregate {
    pub prefix: Prefix,
    /// Hide the more specific routes from uplinks and external neighbors.
    #[serde(default)]
    pub summary_only: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Collector {
    /// Where it listens, such as 192.0.2.9:1790.
    pub address: AddressAndPort,
    /// The address to dial from, by which most collectors tell routers apart. Default: the kernel's choice.
    pub local_address: Option<Text<IpAddr>>,
    /// Send the routes as they were received. Default: true.
    pub pre_policy: Option<bool>,
    /// Send the routes that the import policy accepts, as it has changed them. Default: true.
    pub post_policy: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Metrics {
    /// An address and port, such as 127.0.0.1:9179.
    pub listen: AddressAndPort,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Log {
    /// Default: text.
    pub format: Word<LogFormat>,
    /// Default: info.
    pub level: Word<LogLevel>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Every key given must match, each by any one of its values. Default: every route.
    #[serde(default, rename = "match")]
    pub conditions: Match,
    /// What to change on the route.
    pub set: Option<Set>,
    pub action: Word<Action>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Match {
    /// Prefixes, each optionally with `ge N` and `le N`.
    #[serde(deserialize_with = "given")]
    pub prefix: Option<List<Text<PrefixRange>>>,
    /// Names from `prefix_lists`.
    #[serde(deserialize_with = "given")]
    pub prefix_list: Option<At<List<Text<String>>>>,
    /// Such as 65000:100, 65000:* or no-export.
    #[serde(deserialize_with = "given")]
    pub community: Option<At<List<Text<CommunityPattern>>>>,
    /// Such as rt:65000:100 or soo:10.0.0.1:7.
    #[serde(deserialize_with = "given")]
    pub extended_community: Option<At<List<Text<CommunityPattern>>>>,
    /// Such as 4200000001:1:2 or 4200000001:1:*.
    #[serde(deserialize_with = "given")]
    pub large_community: Option<At<List<Text<CommunityPattern>>>>,
    /// Patterns for the whole path, of ASNs, ranges, ? and *, such as "* 65001 *".
    #[serde(deserialize_with = "given")]
    pub as_path: Option<List<Text<AsPathPattern>>>,
    /// The last AS of the path. Our own ASN matches our own routes.
    #[serde(deserialize_with = "given")]
    pub origin_asn: Option<List<AsNumber>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Set {
    /// The highest wins. A route without one counts as 100.
    pub local_pref: Option<u32>,
    pub med: Option<u32>,
    pub origin: Option<Word<Origin>>,
    /// Standard, extended or large communities.
    pub add_communities: List<Text<AnyCommunity>>,
    /// Communities, patterns such as 65000:*, or `all`. Removed before any are added.
    pub remove_communities: List<Text<CommunityPattern>>,
    /// How many more times to put our ASN (on import, the neighbor's) in front of the path.
    pub prepend: Option<At<u8>>,
    pub remove_private_asns: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Timers {
    /// Default: a third of `hold`.
    pub keepalive: Option<At<Span>>,
    /// Whole seconds, 0s for none. Default: 9s, or three times `keepalive` if that is more.
    pub hold: Option<At<Span>>,
    /// The first wait before dialling again. Default: 250ms.
    pub connect_retry: Option<At<Span>>,
    /// Close a session whose neighbor has read nothing for this long. Default: 60s, or twice
    /// `hold` if that is more.
    pub send_hold: Option<At<Span>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bfd {
    /// The time between packets, at least 10ms. Default: 100ms.
    pub interval: Option<At<Span>>,
    /// How many packets in a row may be lost. Default: 3.
    pub multiplier: Option<At<u8>>,
}

/// A neighbor, or a group, which takes every key but `interface`, `address`, `prefix` and `group`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Neighbor {
    /// A port or a range such as swp49-52. Without `address`, the neighbor is discovered.
    pub interface: Option<PortRanges>,
    /// The neighbor's address. A link-local one needs `interface` too.
    pub address: Option<At<Text<IpAddr>>>,
    /// Accept sessions from any address in this prefix.
    pub prefix: Option<Prefix>,
    /// The most sessions to accept from `prefix`. Default: 64.
    pub max_neighbors: Option<At<usize>>,
    /// Take the settings of this group, where the neighbor has none of its own.
    pub group: Option<Name>,
    /// Where the neighbor stands in the fabric.
    pub role: Option<Word<Role>>,
    /// Default: any ASN but our own. Our own makes the session iBGP.
    pub remote_asn: Option<AsNumber>,
    /// Go by another ASN to this neighbor (RFC 7705).
    pub local_as: Option<At<ShortOr<AsNumber, LocalAs>>>,
    /// Put our ASN in place of the neighbor's in the paths that it is sent. Default: false.
    pub as_override: Option<bool>,
    /// Have no session with it: true, or what to tell it. Default: false.
    #[schemars(extend("type" = ["boolean", "string"]))]
    pub shutdown: Option<At<Text<String>>>,
    /// The TCP port to dial. Default: 179.
    pub port: Option<At<u16>>,
    pub description: Option<Name>,
    /// The hostname that the neighbor should give. Another one is reported.
    pub expect_host: Option<Name>,
    /// Our end of the session.
    pub local_address: Option<At<Text<IpAddr>>>,
    /// It may be beyond a router: true, or a map. Default: false, but true for a
    /// reflector or client that has no `interface`.
    pub multihop: Option<At<ShortOr<bool, Multihop>>>,
    /// Exchange a path for each next hop with a reflector or client (RFC 7911). Default: true.
    pub add_path: Option<At<bool>>,
    /// Never dial; wait to be dialled. Default: false.
    pub passive: Option<bool>,
    /// Any of ipv4, ipv6, evpn and link-state. Default: ipv4 and ipv6.
    pub families: Option<At<List<Word<SessionFamily>>>>,
    pub timers: Timers,
    /// true gives 3 x 100ms. Default: the node's, but false for a multihop neighbor.
    pub bfd: Option<ShortOr<bool, Bfd>>,
    /// The policy for received routes: a name from `policies`, accept-all or reject-all.
    pub import: Option<Name>,
    /// The policy for sent routes: a name from `policies`, accept-all or reject-all.
    pub export: Option<Name>,
    /// Close the session when the neighbor sends more prefixes than this, detours aside. Default: 4000000.
    pub max_prefixes: Option<At<usize>>,
    /// The same for the prefixes of one family that the import policy accepts, as FRR and BIRD count.
    pub max_accepted_prefixes: Option<At<usize>>,
    /// A file that holds the TCP MD5 key, relative to this file.
    pub md5_key_file: Option<At<Text<PathBuf>>>,
    /// Send with TTL 255 and accept nothing less (RFC 5082). Default: false.
    pub ttl_security: Option<bool>,
    /// How often our own ASN may stand in a received path. Default: 0.
    pub allowas_in: Option<u8>,
    /// Hold back routes whose path has the neighbor's ASN. Turn it off for a neighbor that
    /// uses allowas_in. Default: true.
    pub check_peer_asn_in_path: Option<bool>,
    /// Send a default route, whether or not we have one. Default: false.
    pub default_originate: Option<ShortOr<bool, DefaultRoute>>,
    /// false accepts only what the neighbor originates. Default: true, but false for `prefix`.
    pub transit: Option<bool>,
    /// The link's speed, such as 400G, for weights and the capacity floor. Default: the port's.
    pub bandwidth: Option<Text<Speed>>,
    /// Move traffic off this link, in both directions. Default: false.
    pub drained: Option<bool>,
    /// false exempts this link from quarantine. Default: the node's, but false for `prefix`.
    pub quarantine: Option<bool>,
    /// Let a neighbor on an `interface` find us by router advertisements. Default: true.
    pub router_advertisements: Option<ShortOr<bool, RouterAdvertisements>>,
    /// Of its global and its link-local IPv6 next hop, use the global one. Default: false.
    pub prefer_global_next_hop: Option<bool>,
    /// How to write a next hop that has only a link-local address. Default: twice.
    pub link_local_next_hop: Option<Word<LinkLocalForm>>,
    /// Which type of link-bandwidth community to send. Default: transitive.
    pub link_bandwidth: Option<Word<BandwidthForm>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Multihop {
    /// How many links away it may be, from 1 to 255. Default: 255.
    pub hops: Option<At<u8>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouterAdvertisements {
    /// For how long hosts may use us as their default router: 0s, or 90s to 9000s. Default: 0s.
    pub lifetime: Option<At<Span>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LocalAs {
    pub asn: AsNumber,
    /// Do not put it in front of the paths that we receive. Default: false.
    #[serde(default)]
    pub no_prepend: bool,
    /// Leave our real ASN out of the paths that we send. Default: false.
    #[serde(default)]
    pub replace_as: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DefaultRoute {
    /// Default: both.
    pub families: Option<List<Word<Family>>>,
    /// Send it only while this policy accepts some route of ours, of the same family.
    pub policy: Option<Name>,
}
