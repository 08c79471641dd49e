//! Leaves with VRFs that EVPN joins, on the links or through reflectors.
//!
//! Each leaf has one host, a router of the tenant whose VRF its port is in. After every kernel
//! operation no table may hold anything of another tenant's, and once the fabric is quiet each must
//! hold just what a search finds for it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use fastrand::Rng;

use super::chaos::expect_seeds_to_pass;
use super::design::rack;
use super::*;
use crate::fib::backend::{Audit, Place, Target};
use crate::nexthop::{Device, DeviceKind, Port};
use crate::policy::{Action, AnyCommunity, Changes, Policy, Rule};
use crate::settings::{Config, Evpn, MAIN_TABLE, Neighbor, Peer, Vrf};
use crate::types::{IfIndex, Pace};
use crate::wire::{Community, ExtendedCommunity, RouteDistinguisher};

const FIRST_TABLE: u32 = 1000;
const NEWS_OF_A_PORT: Duration = Duration::from_millis(5);

/// How a leaf's config has a tenant.
#[derive(Clone, Copy, PartialEq)]
enum Membership {
    Joined,
    /// It exports as usual, and imports only a target that nobody has.
    Deaf,
    Absent,
}

struct Cloud {
    design: Design,
    leaves: usize,
    reflectors: Vec<SwitchId>,
    /// By leaf and tenant, as is the next.
    memberships: Vec<Vec<Membership>>,
    has_vxlan: Vec<Vec<bool>>,
    /// The tenant of each leaf's host.
    owners: Vec<usize>,
    network: Network,
}

fn vxlan(tenant: usize) -> IfIndex {
    IfIndex(1001 + 2 * tenant as u32)
}

/// The first two are the tenant's alone. All leaves announce the third, in all tenants.
fn networks(leaf: SwitchId, tenant: usize) -> [IpNet; 3] {
    [
        format!("172.{tenant}.{leaf}.0/24"),
        format!("fd01:{tenant:x}:{leaf}::/64"),
        "192.168.0.0/24".into(),
    ]
    .map(|text| prefix(&text))
}

fn tenant_of(prefix: IpNet) -> Option<usize> {
    match prefix.addr() {
        IpAddr::V4(address) => (address.octets()[0] == 172).then(|| address.octets()[1].into()),
        IpAddr::V6(address) => Some(address.segments()[1].into()),
    }
}

impl Cloud {
    fn running(mut design: Design, tenants: usize, reflectors: &[SwitchId], seed: u64) -> Cloud {
        let leaves = design.nodes.iter().filter(|node| node.tier == 0).count();
        for switch in 0..design.nodes.len() {
            let anchor = design.anchor(switch);
            design.nodes[switch].networks.push(anchor);
        }
        for (leaf, host) in design.add(-1, leaves).into_iter().enumerate() {
            design.join(leaf, host);
            design.nodes[host].networks.push(rack(leaf));
        }
        design.keepalives = true;
        let sides = design.nodes.iter_mut().flat_map(|node| &mut node.sides);
        sides.for_each(|side| side.settings.quarantine = false);
        let mut cloud = Cloud {
            design,
            leaves,
            reflectors: reflectors.into(),
            memberships: vec![vec![Membership::Joined; tenants]; leaves],
            has_vxlan: vec![vec![true; tenants]; leaves],
            owners: vec![0; leaves],
            network: Network::new(Topology::default(), Delays::default(), seed),
        };
        let topology = Topology {
            configs: (0..cloud.design.nodes.len()).map(|switch| cloud.config(switch)).collect(),
            loopbacks: cloud
                .switches()
                .map(|it| (it, vec![cloud.design.anchor(it).addr()]))
                .collect(),
            ..cloud.design.topology()
        };
        cloud.network = Network::new(topology, Delays::default(), seed);
        for leaf in 0..leaves {
            (0..tenants).for_each(|tenant| cloud.set_devices(leaf, tenant));
            cloud.set_host_port(leaf);
        }
        cloud.network.start_all();
        cloud.network.settle(QUIET).unwrap();
        cloud
    }

    fn switches(&self) -> std::ops::Range<SwitchId> {
        0..self.design.nodes.len() - self.leaves
    }

    fn host(&self, leaf: SwitchId) -> SwitchId {
        self.switches().end + leaf
    }

    fn config(&self, switch: SwitchId) -> Config {
        let mut config = self.design.config(switch);
        if !self.switches().contains(&switch) {
            return config;
        }
        config.neighbors.iter_mut().for_each(|it| it.evpn = self.reflectors.is_empty());
        for far in self.switches().filter(|&far| far != switch) {
            let role = match [far, switch].map(|it| self.reflectors.contains(&it)) {
                [true, _] => Role::Reflector,
                [false, true] => Role::Client,
                [false, false] => continue,
            };
            let peer = Peer::Address(self.design.anchor(far).addr());
            config.neighbors.push(Neighbor { evpn: true, ..Neighbor::new(peer, role) });
        }
        if let Some(memberships) = self.memberships.get(switch) {
            let present =
                memberships.iter().enumerate().filter(|(_, it)| **it != Membership::Absent);
            config.vrfs = present.map(|(tenant, &it)| vrf(&config, switch, tenant, it)).collect();
            if config.chip.is_some() {
                // A chip takes no EVPN routes.
                config.vrfs.iter_mut().for_each(|vrf| vrf.evpn = None);
            }
            let owner = self.owners[switch];
            config.neighbors.retain_mut(|it| {
                if it.role == Role::Downlink {
                    (it.vrf, it.evpn) = (Some(name(owner)), false);
                }
                it.vrf.is_none() || memberships[owner] != Membership::Absent
            });
        }
        config.neighbors.sort_by(|a, b| a.peer.cmp(&b.peer));
        config
    }

    fn change(&mut self, change: Change) {
        self.network.change(change).unwrap();
    }

    fn reload(&mut self, leaf: SwitchId) {
        self.change(Change::Reload(leaf, Arc::new(self.config(leaf))));
    }

    fn set_devices(&mut self, leaf: SwitchId, tenant: usize) {
        let (vrf, table) = (IfIndex(vxlan(tenant).0 - 1), FIRST_TABLE + tenant as u32);
        let port = |index, name, up, device| Port {
            index,
            name,
            up,
            loopback: false,
            mtu: None,
            speed: None,
            table,
            device,
        };
        let device = Device { kind: DeviceKind::Vrf, ..Device::default() };
        self.change(Change::Device(leaf, port(vrf, name(tenant), true, device)));
        let kind = DeviceKind::Vxlan { vni: 100 + tenant as u32, local: None };
        let device = Device { kind, master: Some(vrf), mac: Some([2, 0, 0, 0, 0, leaf as u8]) };
        let is_up = self.has_vxlan[leaf][tenant];
        self.change(Change::Device(
            leaf,
            port(vxlan(tenant), format!("vni{tenant}"), is_up, device),
        ));
    }

    fn set_host_port(&mut self, leaf: SwitchId) {
        let (cable, table) =
            (self.design.cable(leaf, self.host(leaf)), FIRST_TABLE + self.owners[leaf] as u32);
        self.change(Change::Enslave { switch: leaf, cable, table });
        // A write that was on its way to the kernel names the port as it was, until the daemon has
        // heard of the move. No daemon can close that gap, so it alone is left unwatched.
        self.network.run_for(NEWS_OF_A_PORT);
        expect_isolation(&self.network, leaf);
    }

    /// Where the kernel sends each prefix of a tenant. The leaf itself stands for its host.
    fn table(&self, leaf: SwitchId, tenant: usize) -> BTreeMap<IpNet, BTreeSet<SwitchId>> {
        let kernel = self.network.kernel(leaf);
        let routes = kernel.snapshot(Audit::Everything).routes.unwrap().into_iter();
        let leaf_at = |address: IpAddr| {
            (0..self.leaves).find(|&it| self.design.anchor(it).addr() == address.to_canonical())
        };
        let of_tenant = routes.filter(|route| route.place.table == FIRST_TABLE + tenant as u32);
        let used = of_tenant.filter_map(|route| {
            let Target::Nexthop(id) = route.target else { return None };
            let gateways = kernel.members(id).into_iter();
            Some((
                route.prefix,
                gateways.map(|(it, _)| leaf_at(it.address).unwrap_or(leaf)).collect(),
            ))
        });
        used.collect()
    }

    fn arrives(&self, from: SwitchId, to: SwitchId) -> bool {
        let fate = Forwarding::towards(&self.network, self.design.anchor(to)).fate(from);
        self.network.is_powered(from) && matches!(fate, Fate::Delivered { .. })
    }

    /// Whether the EVPN routes of one leaf get to the other. On links they never go down and up again.
    fn hears(&self, from: SwitchId, to: SwitchId) -> bool {
        let above = |leaf| {
            let cables =
                self.network.cables_at(leaf).filter(|&(cable, _)| self.network.carries(cable));
            BTreeSet::from_iter(cables.map(|(_, far)| far))
        };
        let serves = |reflector| {
            [from, to].iter().all(|&it| self.arrives(it, reflector) && self.arrives(reflector, it))
        };
        match self.reflectors[..] {
            [] => !above(from).is_disjoint(&above(to)),
            _ => self.reflectors.iter().any(|&it| serves(it)),
        }
    }

    fn expected(&self, leaf: SwitchId, tenant: usize) -> BTreeMap<IpNet, BTreeSet<SwitchId>> {
        let has = |leaf: SwitchId| {
            self.memberships[leaf][tenant] != Membership::Absent && self.network.is_powered(leaf)
        };
        let has_host = |leaf: SwitchId| {
            has(leaf)
                && self.owners[leaf] == tenant
                && self.network.carries(self.design.cable(leaf, self.host(leaf)))
        };
        let has_tunnels =
            |leaf: SwitchId| self.has_vxlan[leaf][tenant] && self.network.chip(leaf).is_none();
        let imports = self.memberships[leaf][tenant] == Membership::Joined && has_tunnels(leaf);
        let mut routes = BTreeMap::from_iter(has_host(leaf).then(|| (rack(leaf), [leaf].into())));
        for far in (0..self.leaves).filter(|&far| imports && far != leaf && has(far)) {
            if has_tunnels(far) && self.hears(far, leaf) && self.arrives(leaf, far) {
                let [own_ipv4, own_ipv6, _] = networks(far, tenant);
                for prefix in
                    [own_ipv4, own_ipv6].into_iter().chain(has_host(far).then(|| rack(far)))
                {
                    routes.insert(prefix, BTreeSet::from([far]));
                }
            }
        }
        routes
    }

    fn expect_tables(&self) {
        for leaf in (0..self.leaves).filter(|&it| self.network.is_powered(it)) {
            oracle::check_chip(&self.network, leaf);
            let mut tunnels = BTreeSet::new();
            for tenant in 0..self.memberships[leaf].len() {
                let table = self.table(leaf, tenant);
                assert_eq!(table, self.expected(leaf, tenant), "n{leaf}, tenant {tenant}");
                let fars = table.into_values().flatten().filter(|&far| far != leaf);
                tunnels.extend(fars.map(|far| (vxlan(tenant), far as u8)));
            }
            let found = self.network.kernel(leaf).snapshot(Audit::Everything).tunnels;
            assert_eq!(
                BTreeSet::from_iter(found.iter().map(|(it, _)| (it.port, it.mac[5]))),
                tunnels,
                "n{leaf}"
            );
        }
    }
}

fn name(tenant: usize) -> String {
    format!("Vrf{tenant:03}")
}

fn vrf(config: &Config, leaf: SwitchId, tenant: usize, membership: Membership) -> Vrf {
    let vni = 100 + tenant as u32;
    let evpn = Evpn {
        vni,
        distinguisher: RouteDistinguisher::of_address(config.router_id.0, vni as u16),
        import_targets: (membership == Membership::Deaf)
            .then(|| vec![ExtendedCommunity::route_target(1, 1)]),
        export_targets: vec![ExtendedCommunity::route_target(leaf as u16, vni)],
        import: None,
        export: None,
    };
    let networks = Vec::from_iter(BTreeSet::from(networks(leaf, tenant)));
    Vrf { name: name(tenant), networks, evpn: Some(evpn), ..Vrf::default() }
}

/// Each route is in its own tenant's table, and leads only to a port of that VRF whose tunnel is there.
fn expect_isolation(network: &Network, switch: SwitchId) {
    let is_host = network.cables_at(switch).count() == 1;
    if is_host {
        return;
    }
    let kernel = network.kernel(switch);
    let snapshot = kernel.snapshot(Audit::Everything);
    for route in snapshot.routes.unwrap() {
        let Place { table, .. } = route.place;
        let wanted = tenant_of(route.prefix).map(|tenant| FIRST_TABLE + tenant as u32);
        assert!(wanted.is_none_or(|wanted| wanted == table), "n{switch} has {route:?}");
        let Target::Nexthop(id) = route.target else { continue };
        for (gateway, _) in kernel.members(id) {
            let port = kernel.ports().find(|port| port.index == gateway.port).unwrap();
            assert_eq!(port.table, table, "n{switch} sends {route:?} to {gateway:?}");
            let has_tunnel = || {
                snapshot.tunnels.iter().any(|(it, _)| {
                    (it.port, it.vtep.into()) == (gateway.port, gateway.address.to_canonical())
                })
            };
            assert!(
                port.device.kind == DeviceKind::Other || has_tunnel(),
                "n{switch} lacks the tunnel of {gateway:?}"
            );
        }
        let is_of_a_host = (0..8).any(|leaf| rack(leaf) == route.prefix);
        assert!(!is_of_a_host || table != MAIN_TABLE, "n{switch} has {route:?}");
    }
}

#[test]
fn a_far_failure_costs_as_many_kernel_operations_for_100_tenants_as_for_one() {
    for reflectors in [&[][..], &[4, 5]] {
        let operations = [1, 100].map(|tenants| {
            let mut cloud = Cloud::running(Design::two_tiers(3, 4, 1), tenants, reflectors, 0);
            let before = cloud.network.kernel_operations(1);
            cloud.change(Change::Cut(cloud.design.cable(0, 4)));
            cloud.network.settle(QUIET).unwrap();
            cloud.expect_tables();
            cloud.network.kernel_operations(1) - before
        });
        assert_eq!(operations[0], operations[1]);
    }
}

/// VTEPs that no route needs are forgotten once there are 16.
#[test]
fn routes_that_a_policy_has_kept_out_come_in_when_it_is_lifted() {
    let mut cloud = Cloud::running(Design::two_tiers(2, 20, 1), 1, &[], 0);
    let mut config = cloud.config(0);
    config.vrfs[0].evpn.as_mut().unwrap().import = Some(Arc::new(Policy::reject_all()));
    cloud.memberships[0][0] = Membership::Absent;
    cloud.reload(0);
    cloud.network.settle(QUIET).unwrap();
    cloud.change(Change::Reload(0, Arc::new(config)));
    cloud.network.settle(QUIET).unwrap();
    assert!(!cloud.table(0, 0).contains_key(&networks(1, 0)[0]));

    cloud.memberships[0][0] = Membership::Joined;
    cloud.reload(0);
    cloud.network.settle(QUIET).unwrap();
    cloud.expect_tables();
}

#[test]
fn the_well_known_communities_keep_a_route_from_the_other_leaves() {
    let mut cloud = Cloud::running(Design::two_tiers(2, 2, 1), 1, &[], 0);
    for community in [Community::NO_EXPORT, Community::NO_EXPORT_SUBCONFED, Community::NO_ADVERTISE]
    {
        let add_communities = vec![AnyCommunity::Standard(community)];
        let changes = Changes { add_communities, ..Changes::default() };
        let rule = Rule { conditions: Vec::new(), changes, action: Action::Accept };
        let mut config = cloud.config(0);
        config.vrfs[0].evpn.as_mut().unwrap().export =
            Some(Arc::new(Policy::new("mark", vec![rule]).unwrap()));
        cloud.change(Change::Reload(0, Arc::new(config)));
        cloud.network.settle(QUIET).unwrap();
        assert!(!cloud.table(1, 0).contains_key(&networks(0, 0)[0]), "{community:?}");

        cloud.reload(0);
        cloud.network.settle(QUIET).unwrap();
        cloud.expect_tables();
    }
}

#[test]
fn restarts_and_changes_to_one_tenant_never_touch_the_routes_of_another() {
    for reflectors in [&[][..], &[3, 4]] {
        let mut cloud = Cloud::running(Design::two_tiers(2, 3, 1), 3, reflectors, 0);
        let counts = |network: &Network| {
            let tables =
                (0..3).map(|leaf| network.kernel(leaf).snapshot(Audit::Everything).routes.unwrap());
            Vec::from_iter(
                tables.map(|it| it.iter().filter(|it| it.place.table == FIRST_TABLE).count()),
            )
        };
        let before = counts(&cloud.network);
        let settle = |cloud: &mut Cloud| {
            let watch = |network: &Network, _| assert_eq!(counts(network), before);
            cloud.network.settle_watching(QUIET, watch).unwrap();
            cloud.expect_tables();
        };
        for restarting in [&[0][..], &[3], &[3, 4], &[0, 5], &[0, 1, 2, 3, 4, 5, 6, 7]] {
            restarting.iter().for_each(|&switch| cloud.change(Change::Kill(switch)));
            cloud.network.run_for(SETTLE_TIME);
            restarting.iter().for_each(|&switch| cloud.change(Change::Start(switch)));
            settle(&mut cloud);
        }
        for membership in [Membership::Deaf, Membership::Absent, Membership::Joined] {
            cloud.memberships[1][1] = membership;
            cloud.reload(1);
            settle(&mut cloud);
        }
    }
}

#[test]
fn in_random_fabrics_no_route_ever_reaches_another_tenant() {
    expect_seeds_to_pass(run);
}

fn run(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let mut design = Design::two_tiers(random.usize(2..4), random.usize(2..5), random.usize(1..3));
    design.pace = *random.choice(&[Pace::default(), Pace { slice: 2, ..Pace::default() }]).unwrap();
    if random.u8(..3) == 0 {
        design.nodes[0].settings.chip = Some(draw::chip(random));
    }
    let reflector_count = 2 * random.usize(..2);
    let reflectors = random.choose_multiple(0..design.nodes.len(), reflector_count);
    let mut cloud = Cloud::running(design, random.usize(2..4), &reflectors, seed);
    for _ in 0..6 {
        cloud.expect_tables();
        for _ in 0..random.usize(1..6) {
            change(&mut cloud, random);
            let pause = Duration::from_millis(*random.choice(&[0, 1, 150, 2000]).unwrap());
            cloud.network.run_watching(pause, expect_isolation);
        }
        cloud.network.settle_watching(QUIET, expect_isolation).unwrap();
    }
    cloud.expect_tables();
}

fn change(cloud: &mut Cloud, random: &mut Rng) {
    let (switch, cable) =
        (random.usize(..cloud.network.switch_count()), random.usize(..cloud.design.cable_count()));
    let (leaf, tenant) = (random.usize(..cloud.leaves), random.usize(..cloud.has_vxlan[0].len()));
    match random.u8(..13) {
        12 if cloud.network.chip(0).is_some() => {
            cloud.change(Change::BreakFpm { switch: 0, restarts: random.bool() })
        }
        0 => cloud.change(Change::Cut(cable)),
        1 => (0..cloud.design.cable_count()).for_each(|it| cloud.change(Change::Mend(it))),
        2 => cloud.change(Change::PowerOff(switch)),
        3 => (0..cloud.network.switch_count()).for_each(|it| cloud.change(Change::Start(it))),
        4 => cloud.change(Change::Flush(leaf)),
        5 => {
            cloud.has_vxlan[leaf][tenant] ^= true;
            cloud.set_devices(leaf, tenant);
        }
        6 if cloud.network.speaker(switch).is_some() => {
            [Change::Kill(switch), Change::Start(switch)]
                .into_iter()
                .for_each(|it| cloud.change(it));
        }
        // The config changes under a running daemon, or between two runs. The port moves before or after.
        choice => {
            let restarts = choice < 8 && cloud.network.speaker(leaf).is_some();
            if restarts {
                cloud.change(Change::Kill(leaf));
            }
            let (moves, moves_first) = (random.bool(), random.bool());
            match moves {
                true => cloud.owners[leaf] = tenant,
                false => {
                    cloud.memberships[leaf][tenant] = random
                        .choice([Membership::Joined, Membership::Deaf, Membership::Absent])
                        .unwrap()
                }
            }
            if moves && moves_first {
                cloud.set_host_port(leaf);
            }
            cloud.reload(leaf);
            if restarts {
                cloud.change(Change::Start(leaf));
            }
            if moves && !moves_first {
                cloud
                    .network
                    .run_watching(Duration::from_millis(random.u64(..500)), expect_isolation);
                cloud.set_host_port(leaf);
            }
        }
    }
}
