//! The RIB alone: a switch with neighbors on ports of their own, and a map for a data plane.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::*;
use crate::nexthop::{Address, Link, NextHops, Port, Ports};
use crate::types::{Asn, Family, IfIndex, Role, RouterId};
use crate::wire::{AsPath, LargeCommunity};

const OWN_ASN: u32 = 65000;
const SETTLE_TIME: Duration = Duration::from_millis(100);
const BOTH: PerFamily<bool> = PerFamily([true; 2]);
/// The ASN that originates the one prefix of these tests.
const ORIGIN: u32 = 900;

fn rack() -> IpNet {
    "10.1.0.0/24".parse().unwrap()
}

/// Neighbor n is AS n + 1, on port n.
fn address(neighbor: u32, host: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 255, neighbor as u8, host)
}

struct Switch {
    rib: Rib,
    roles: Vec<Role>,
    ports: Ports,
    next_hops: NextHops,
    now: Time,
    routes: BTreeMap<IpNet, Forwarding>,
    /// What the data plane says of each route that it is given.
    answer: Installation,
}

struct Around<'a> {
    next_hops: &'a mut NextHops,
    ports: &'a Ports,
    routes: &'a mut BTreeMap<IpNet, Forwarding>,
    answer: Installation,
}

impl Surroundings for Around<'_> {
    fn install(&mut self, prefix: IpNet, new: Option<&Forwarding>, _: &Selection) -> Installation {
        match new {
            Some(forwarding) => self.routes.insert(prefix, forwarding.clone()),
            None => self.routes.remove(&prefix),
        };
        self.answer
    }

    fn resolve(&mut self, from: NeighborId, field: NextHopField) -> Option<NextHop> {
        self.next_hops.track(from, field, self.ports)
    }
}

impl Switch {
    fn new(roles: &[Role]) -> Switch {
        Switch::with(roles, |_| {})
    }

    fn with(roles: &[Role], edit: impl FnOnce(&mut Settings)) -> Switch {
        let mut settings = Settings {
            asn: Asn(OWN_ASN),
            router_id: RouterId(Ipv4Addr::new(10, 0, 0, 1)),
            max_paths: 64,
            suppresses_hunting: true,
            settle_time: SETTLE_TIME,
            detours: true,
            aggregates: Vec::new(),
            weighted_ecmp: false,
            capacity_floor: CapacityFloor::default(),
            resolve_via_default: false,
            global_routing: None,
            anchors: true,
        };
        edit(&mut settings);
        let mut switch = Switch {
            rib: Rib::new(settings, Pace::default(), NextHopSets::default(), []),
            roles: roles.to_vec(),
            ports: Ports::default(),
            next_hops: NextHops::default(),
            now: Time::START,
            routes: BTreeMap::new(),
            answer: Installation::Installed,
        };
        (0..roles.len() as u32).for_each(|neighbor| switch.connect(neighbor));
        switch.rib.start_aggregating();
        switch
    }

    fn connect(&mut self, neighbor: u32) {
        let (id, index, own) =
            (NeighborId(neighbor), IfIndex(neighbor), IpAddr::V4(address(neighbor, 1)));
        let name = format!("swp{neighbor}");
        self.ports.replace(
            index,
            Some(Port {
                index,
                name,
                up: true,
                loopback: false,
                mtu: None,
                speed: None,
                device: Default::default(),
                table: 254,
            }),
        );
        self.ports.add_address(Address::plain(index, IpNet::new(own, 24).unwrap()));
        self.rib.add_neighbor(id);
        self.set_bfd_failed(neighbor, false);
        let import = ImportSettings {
            policy: None,
            allowas_in: 0,
            local_as: None,
            transit: true,
            multihop: false,
            drained: false,
            keep_unknown_attributes: true,
        };
        self.rib.set_import(id, import);
        let export = ExportSettings {
            role: self.roles[id.index()],
            asn: Asn(neighbor + 1),
            internal: false,
            policy: None,
            check_peer_asn_in_path: true,
            next_hops: PerFamily([Some(own.into()), None]),
            families: PerFamily([true, false]),
            extended_next_hop: false,
            add_path: PerFamily([false; 2]),
            link_local_form: Default::default(),
            link_bandwidth: Default::default(),
            drained: false,
            local_as: None,
            as_override: false,
            default_originate: PerFamily([false; 2]),
        };
        self.rib.set_export(id, export);
        self.rib.allow_detours(id);
    }

    fn set_bfd_failed(&mut self, neighbor: u32, bfd_has_failed: bool) {
        let remote = address(neighbor, 2).into();
        let link = Link {
            prefers_global: false,
            port: Some(IfIndex(neighbor)),
            remote,
            allows_recursion: false,
            is_outdated: false,
            internal: false,
            bfd_has_failed,
            bandwidth: None,
        };
        self.next_hops.set_link(NeighborId(neighbor), link, &self.ports);
        while let Some(changed) = self.next_hops.poll_changed() {
            self.rib.next_hop_changed(changed);
        }
        self.wait(Duration::ZERO);
    }

    /// The neighbor announces the rack, by these ASes between its own and the origin.
    fn announce(&mut self, neighbor: u32, between: &[u32]) {
        let asns = [&[neighbor + 1], between, &[ORIGIN]].concat();
        let attributes = Attributes {
            as_path: AsPath::from_sequence(asns.into_iter().map(Asn)),
            ..Attributes::default()
        };
        let announced =
            [(IpAddr::V4(address(neighbor, 2)).into(), vec![rack()])].into_iter().collect();
        self.receive(neighbor, Update { attributes, announced, ..Update::default() });
    }

    fn withdraw(&mut self, neighbor: u32) {
        self.receive(neighbor, Update { withdrawn: vec![rack()], ..Update::default() });
    }

    fn receive(&mut self, neighbor: u32, update: Update) {
        let sender = Rc::new(Sender {
            role: self.roles[neighbor as usize],
            asn: Asn(neighbor + 1),
            internal: false,
            router_id: RouterId(address(neighbor, 2)),
            address: address(neighbor, 2).into(),
            port: Some(IfIndex(neighbor)),
        });
        let mut resolve = |from, field| self.next_hops.track(from, field, &self.ports);
        self.rib.receive(NeighborId(neighbor), &sender, BOTH, &update, &mut resolve);
        self.wait(Duration::ZERO);
    }

    fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
        let Switch { next_hops, ports, routes, answer, .. } = self;
        let mut around = Around { next_hops, ports, routes, answer: *answer };
        self.rib.work(self.now, &mut around);
        while self.rib.has_work() {
            self.rib.work(self.now, &mut around);
        }
    }

    /// The neighbors that the rack is forwarded to.
    fn forwarded_to(&self) -> Vec<u32> {
        let next_hops = self.routes.get(&rack()).and_then(Forwarding::next_hops);
        next_hops.iter().flat_map(|set| &set.gateways).map(|gateway| gateway.port.0).collect()
    }

    /// What the neighbor is sent now: `-` for a withdrawal, or else the AS path.
    fn sent(&mut self, neighbor: u32) -> Vec<String> {
        let updates = self.rib.take_updates(NeighborId(neighbor)).unwrap_or_default();
        let withdrawn =
            updates.withdrawn.iter().flat_map(|it| &it[Family::Ipv4]).map(|_| "-".to_owned());
        withdrawn
            .chain(updates.announced.iter().map(|it| it.attributes.as_path.to_string()))
            .collect()
    }

    fn decision(&self, neighbor: u32) -> Decision {
        self.rib.decision(NeighborId(neighbor), self.rib.table().find(&rack()).unwrap()).unwrap()
    }
}

/// A leaf that has the rack from both of its spines, and has told its server, neighbor 2.
fn leaf() -> Switch {
    let mut leaf = Switch::new(&[Role::Uplink, Role::Uplink, Role::Downlink]);
    leaf.announce(0, &[]);
    leaf.announce(1, &[]);
    leaf.wait(SETTLE_TIME);
    assert_eq!(leaf.sent(2), ["65000 1 900"]);
    leaf
}

#[test]
fn equal_paths_share_the_traffic_and_a_longer_one_does_not() {
    let mut switch = Switch::new(&[Role::Uplink; 3]);
    switch.announce(0, &[]);
    switch.announce(1, &[7]);
    switch.announce(2, &[]);
    assert_eq!(switch.forwarded_to(), [0, 2]);
}

#[test]
fn a_path_with_our_own_asn_is_kept_but_not_used() {
    let mut switch = Switch::new(&[Role::Uplink]);
    switch.announce(0, &[OWN_ASN]);
    let adj_in = switch.rib.adj_in(NeighborId(0));
    assert_eq!((adj_in.received().len(), adj_in.accepted_count()), (1, 0));
    assert_eq!(switch.forwarded_to(), [0u32; 0]);
}

#[test]
fn a_route_is_advertised_only_once_installed_and_withdrawn_without_waiting() {
    let mut switch = Switch::new(&[Role::Uplink, Role::Downlink]);
    switch.answer = Installation::Pending;
    switch.announce(0, &[]);
    assert_eq!(switch.sent(1), [""; 0]);

    switch.rib.set_installation(switch.now, &rack(), Installation::Installed);
    assert_eq!(switch.sent(1), ["65000 1 900"]);
    switch.withdraw(0);
    assert_eq!(switch.sent(1), ["-"]);
}

#[test]
fn a_route_that_the_data_plane_refuses_is_not_advertised() {
    let mut switch = Switch::new(&[Role::Uplink, Role::Downlink]);
    switch.answer = Installation::Refused;
    switch.announce(0, &[]);
    assert_eq!(switch.decision(1), Decision::Suppressed(Suppression::NotInKernel));
    assert_eq!(switch.sent(1), [""; 0]);
}

#[test]
fn paths_follow_their_next_hop_down_and_up_with_no_update() {
    let mut leaf = leaf();
    leaf.set_bfd_failed(1, true);
    assert_eq!(leaf.forwarded_to(), [0]);
    leaf.set_bfd_failed(1, false);
    assert_eq!(leaf.forwarded_to(), [0, 1]);
}

#[test]
fn a_next_hop_is_not_sent_the_route() {
    let mut leaf = leaf();
    assert_eq!(leaf.decision(1), Decision::Suppressed(Suppression::IsNextHop));
    assert_eq!(leaf.sent(1), [""; 0]);
}

#[test]
fn a_detour_goes_marked_to_the_spine_that_lacks_the_route_after_the_settle_time() {
    let mut leaf = leaf();
    leaf.withdraw(1);
    assert_eq!((leaf.forwarded_to(), leaf.decision(1)), (vec![0], Decision::Held(Hold::Detour)));
    assert_eq!(leaf.sent(1), [""; 0]);

    leaf.wait(SETTLE_TIME);
    let updates = leaf.rib.take_updates(NeighborId(1)).unwrap();
    assert!(updates.announced[0].attributes.large_communities.contains(&LargeCommunity::DETOUR));
}

#[test]
fn a_rack_that_goes_costs_one_withdrawal_and_nothing_else() {
    let mut leaf = leaf();
    leaf.withdraw(0);
    assert_eq!([leaf.sent(0), leaf.sent(2)].concat(), [""; 0]);
    leaf.withdraw(1);
    leaf.wait(SETTLE_TIME);
    assert_eq!([leaf.sent(0), leaf.sent(1), leaf.sent(2)].concat(), ["-"]);
}

#[test]
fn a_like_for_like_swap_is_told_after_the_settle_time() {
    let mut leaf = leaf();
    leaf.withdraw(0);
    assert_eq!(leaf.sent(2), [""; 0]);
    leaf.wait(SETTLE_TIME);
    assert_eq!(leaf.sent(2), ["65000 2 900"]);
}

#[test]
fn a_longer_path_to_the_same_origin_is_forwarded_on_at_once_but_held_down() {
    let mut spine = Switch::new(&[Role::Downlink; 3]);
    spine.announce(0, &[]);
    spine.announce(1, &[50, 1]);
    assert_eq!(spine.sent(2), ["65000 1 900"]);

    spine.withdraw(0);
    assert_eq!((spine.forwarded_to(), spine.sent(2)), (vec![1], vec!["-".to_owned()]));
    spine.wait(SETTLE_TIME);
    assert_eq!(spine.sent(2), ["65000 2 50 1 900"]);
}

#[test]
fn stale_paths_forward_until_they_expire() {
    let mut leaf = leaf();
    leaf.rib.mark_stale(NeighborId(1), BOTH);
    leaf.wait(SETTLE_TIME);
    assert_eq!(leaf.forwarded_to(), [0, 1]);
    leaf.rib.expire_stale(NeighborId(1), BOTH);
    leaf.wait(Duration::ZERO);
    assert_eq!(leaf.forwarded_to(), [0]);
}

#[test]
fn an_aggregate_lasts_as_long_as_a_contributor() {
    let prefix = "10.1.0.0/16".parse().unwrap();
    let mut switch = Switch::with(&[Role::Downlink], |it| {
        it.aggregates = vec![Aggregate { prefix, summary_only: true }]
    });
    switch.announce(0, &[]);
    assert_eq!(switch.routes.get(&prefix), Some(&Forwarding::Discard));
    switch.withdraw(0);
    assert!(switch.routes.is_empty());
}
