//! A router of the benchmark, and its config for each daemon, tuned for speed.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

use fabric_core::types::{Family, Role};
use ipnet::IpNet;
use support::{Daemon, Kind};

/// Long enough that a peer which is busy with a large table keeps its sessions.
const LONG_HOLD: u32 = 90;

pub struct Router {
    pub asn: u32,
    /// The one family of prefixes that it carries.
    pub family: Family,
    /// The peers' hold time in seconds. Ours keeps its default of 9.
    pub hold: u32,
    /// Its links go down and come back.
    pub flaps: bool,
    /// It announces its router id, as the switches of a real fabric do.
    pub announces_id: bool,
    pub networks: Vec<IpNet>,
    pub sessions: Vec<Session>,
    /// In place of the daemon that is being measured.
    pub daemon: Option<Daemon>,
    /// The end of its config, if it is ours. It begins in the list of neighbors.
    pub more: Vec<String>,
}

/// Scripted neighbors have ASNs from this range, and routers from above it.
pub const SCRIPTED: Range<u32> = 10_000..20_000;

pub struct Session {
    pub port: String,
    pub role: Role,
    pub local: IpAddr,
    pub remote: IpAddr,
    pub remote_asn: u32,
}

impl Session {
    pub fn is_link_local(&self) -> bool {
        matches!(self.remote, IpAddr::V6(address) if address.is_unicast_link_local())
    }
}

impl Router {
    pub fn new(asn: u32, family: Family) -> Router {
        let (flaps, announces_id, networks, sessions, daemon, more) = Default::default();
        Router {
            asn,
            family,
            hold: LONG_HOLD,
            flaps,
            announces_id,
            networks,
            sessions,
            daemon,
            more,
        }
    }

    pub fn config(&self, daemon: Daemon) -> String {
        let lines = match daemon.kind {
            Kind::Bird => self.bird(daemon == Daemon::BIRD3),
            Kind::Frr => self.frr(daemon == Daemon::FRR8),
            _ => self.ours(),
        };
        lines.join("\n") + "\n"
    }

    pub fn id(&self) -> Ipv4Addr {
        Ipv4Addr::from(0x0a00_0000 + self.asn)
    }

    fn id_prefix(&self) -> IpNet {
        IpAddr::V4(self.id()).into()
    }

    /// What a peer originates. It has no use for its router id in an IPv6 fabric.
    fn peer_networks(&self) -> impl Iterator<Item = IpNet> {
        let id = (self.announces_id && self.family == Family::Ipv4).then(|| self.id_prefix());
        self.networks.iter().copied().chain(id)
    }

    /// Nothing is tuned.
    fn ours(&self) -> Vec<String> {
        let anchor = self.announces_id.then(|| self.id_prefix());
        let networks = self.networks.iter().chain(&anchor);
        let networks: Vec<_> = networks.map(IpNet::to_string).collect();
        let mut lines = vec![
            format!("asn: {}", self.asn),
            format!("router_id: {}", self.id()),
            match self.family {
                // The anchor is an IPv4 route.
                Family::Ipv6 if self.announces_id => "families: [ipv4, ipv6]".to_owned(),
                family => format!("families: [{family}]"),
            },
            format!("networks: {networks:?}"),
            // One link is cut again and again, and has to be used again each time.
            "quarantine: {flaps: 100}".to_owned(),
            "neighbors:".to_owned(),
        ];
        lines.extend(self.sessions.iter().map(|session| {
            let Session { port, role, remote, remote_asn, .. } = session;
            let port = if session.is_link_local() { &format!("interface: {port}, ") } else { "" };
            format!("  - {{{port}address: \"{remote}\", remote_asn: {remote_asn}, role: {role}}}")
        }));
        lines.extend(self.more.iter().cloned());
        lines
    }

    fn bird(&self, threaded: bool) -> Vec<String> {
        let Router { asn, family, hold, .. } = self;
        let routes: String =
            self.peer_networks().map(|it| format!(" route {it} blackhole;")).collect();
        let mut lines = vec![
            "log stderr { warning, error, fatal };".to_owned(),
            format!("router id {};", self.id()),
            "protocol device {}".to_owned(),
            format!("protocol static {{ {family};{routes} }}"),
            "protocol kernel {".to_owned(),
            "  merge paths on limit 64; scan time 3600;".to_owned(),
            format!("  {family} {{ import none; export where source = RTS_BGP; }};"),
            "}".to_owned(),
        ];
        if threaded {
            lines.insert(0, format!("threads {};", crate::process::cores()));
        }
        let extended =
            self.family == Family::Ipv4 && self.sessions.iter().any(Session::is_link_local);
        let extended = if extended { " extended next hop;" } else { "" };
        // Valley-free: what came from an uplink goes to no uplink.
        for (role, export) in [(Role::Uplink, "where proto !~ \"up*\""), (Role::Downlink, "all")] {
            lines.extend([
                format!("template bgp fabric_{role} {{"),
                format!("  local as {asn}; direct; hold time {hold}; enable extended messages;"),
                "  connect delay time 1; connect retry time 1; error wait time 1, 1;".to_owned(),
                format!("  {family} {{ import all; export {export};{extended} }};"),
                "}".to_owned(),
            ]);
        }
        lines.extend(self.sessions.iter().map(|session| {
            let Session { port, role, local, remote, remote_asn } = session;
            let neighbor = format!("neighbor {remote} as {remote_asn}; source address {local};");
            format!("protocol bgp {port} from fabric_{role} {{ {neighbor} interface \"{port}\"; }}")
        }));
        lines
    }

    fn frr(&self, old: bool) -> Vec<String> {
        let uplinks = self.sessions.iter().filter(|session| session.role == Role::Uplink);
        let uplinks: Vec<_> = uplinks.map(|session| session.remote_asn.to_string()).collect();
        let mut lines =
            vec!["frr defaults datacenter".to_owned(), "log stdout warnings".to_owned()];
        // FRR can leave a link that has returned out of its kernel groups. Here only 8 does.
        lines.extend((old && self.flaps).then(|| "no zebra nexthop kernel enable".to_owned()));
        // Valley-free: what came from an uplink goes to no uplink.
        if !uplinks.is_empty() {
            lines.push(format!("bgp as-path access-list RISING deny ^({})_", uplinks.join("|")));
        }
        lines.extend([
            "bgp as-path access-list RISING permit .*".to_owned(),
            format!("router bgp {}", self.asn),
            format!(" bgp router-id {}", self.id()),
            " no bgp default ipv4-unicast".to_owned(),
            " no bgp ebgp-requires-policy".to_owned(),
            " no bgp network import-check".to_owned(),
            " bgp bestpath as-path multipath-relax".to_owned(),
            " coalesce-time 0".to_owned(),
            format!(" timers bgp {} {}", self.hold / 3, self.hold),
        ]);
        for role in [Role::Uplink, Role::Downlink] {
            let settings = [
                "peer-group",
                "remote-as external",
                "advertisement-interval 0",
                "timers connect 1",
            ];
            lines.extend(settings.map(|setting| format!(" neighbor {role} {setting}")));
            if self.sessions.iter().any(Session::is_link_local) {
                lines.push(format!(" neighbor {role} capability extended-nexthop"));
            }
        }
        for session @ Session { port, role, remote, .. } in &self.sessions {
            // FRR answers a fixed link-local address, but dials only one that it has discovered.
            if session.is_link_local() && !SCRIPTED.contains(&session.remote_asn) {
                lines.push(format!(" neighbor {port} interface v6only peer-group {role}"));
                continue;
            }
            lines.push(format!(" neighbor {remote} peer-group {role}"));
            lines.extend(
                session.is_link_local().then(|| format!(" neighbor {remote} interface {port}")),
            );
        }
        lines.push(format!(" address-family {} unicast", self.family));
        lines.extend(self.peer_networks().map(|prefix| format!("  network {prefix}")));
        let settings = [
            "maximum-paths 64",
            "neighbor uplink activate",
            "neighbor uplink filter-list RISING out",
            "neighbor downlink activate",
        ];
        lines.extend(settings.map(|setting| format!("  {setting}")));
        lines
    }
}
