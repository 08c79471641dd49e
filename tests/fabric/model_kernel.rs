//! The simulator's model of the kernel, held against the real one.

use fabric_core::fib::backend::{
    Audit, Mode, NexthopId, Op, Place, Rule, Snapshot, Spread, Target,
};
use fabric_core::nexthop::weights::unless_equal;
use fabric_core::nexthop::{Address, Gateway, Port};
use fabric_core::settings::MAIN_TABLE;
use fabric_core::simulator::Kernel;
use fabric_core::types::IfIndex;
use fabricbgpd::dataplane::netlink::Writer;
use fastrand::Rng;
use support::*;

const PROTOCOL: u8 = 186;

/// Ids 1 to 4 are mostly gateways and 5 to 8 mostly groups, so that most operations make sense.
/// A gateway keeps its family, as the FIB's do.
fn operation(random: &mut Rng, ports: &[Port; 2]) -> Op {
    let protocol = PROTOCOL;
    let mode = if random.bool() { Mode::Create } else { Mode::Replace };
    let mut id = |first| {
        NexthopId(if random.u8(..10) == 0 { random.u32(1..9) } else { first + random.u32(..4) })
    };
    let (gateway, group, members) = (id(1), id(5), [id(1), id(1), id(1)]);
    let prefix = parse(["10.1.0.0/24", "10.2.0.0/24", "fd00:1::/64"][random.usize(..3)]);
    let place = Place { table: 254, metric: random.u32(20..22), protocol };
    match random.u8(..13) {
        0..3 => {
            let address = parse(if gateway.0 == 1 { "10.255.0.1" } else { "fe80::2" });
            let port = ports[random.usize(..2)].index;
            Op::Gateway { id: gateway, gateway: Gateway { port, address }, protocol, mode }
        }
        3..6 => {
            let members: Box<[_]> = members[..random.usize(1..=3)].into();
            let weights = unless_equal(members.iter().map(|_| random.u16(1..=2)).collect());
            Op::Group {
                id: group,
                members,
                spread: Spread { weights, buckets: None },
                protocol,
                mode,
            }
        }
        6..10 => {
            let target = if random.u8(..5) == 0 { Target::Discard } else { Target::Nexthop(group) };
            Op::Route { prefix, place, target, source: None, mode }
        }
        10 => Op::DeleteNexthop(if random.bool() { gateway } else { group }),
        11 => {
            let rule = Rule { from: prefix, port: None, table: random.u32(18600..18602), protocol };
            if random.bool() { Op::Rule(rule) } else { Op::DeleteRule(rule) }
        }
        _ => Op::DeleteRoute { prefix, place },
    }
}

fn sorted(
    Snapshot { nexthops, routes, mut rules, .. }: Snapshot,
) -> impl PartialEq + std::fmt::Debug {
    let mut routes = routes.unwrap();
    routes.sort_by_key(|route| (route.prefix, route.place.metric));
    rules.sort();
    (nexthops, routes, rules)
}

#[test]
fn the_model_refuses_and_forgets_what_linux_does() {
    let net = Net::cabled(&["a:e1 b:e1", "a:e2 b:e2"]);
    let (node, far) = (net.node("a"), net.node("b"));
    node.add_address("e1", "10.255.0.0/31");
    let mut real = must(node.enter(|| Ok(Writer::open()?)));
    let mut ports = ["e1", "e2"].map(|name| {
        let index = IfIndex(must(node.enter(|| Ok(nix::net::if_::if_nametoindex(name)?))));
        Port {
            index,
            name: name.into(),
            up: true,
            loopback: false,
            mtu: None,
            speed: None,
            device: Default::default(),
            table: MAIN_TABLE,
        }
    });
    let mut model = Kernel::default();
    model.add_address(Address::plain(ports[0].index, parse("10.255.0.0/31")));
    let random = &mut Rng::with_seed(1);
    for round in 0..12 {
        // One port has no carrier in every third round.
        ports[1].up = round % 3 != 2;
        if ports[1].up {
            far.restore("e2")
        } else {
            far.cut("e2")
        }
        for port in &ports {
            let state = || node.ip(&format!("link show {}", port.name)).contains("state UP");
            expect_eq(state, port.up);
            model.set_port(port.clone());
        }
        for _ in 0..300 {
            let op = operation(random, &ports);
            let refusals = must(real.apply(std::slice::from_ref(&op)));
            assert_eq!(model.apply(vec![op.clone()]).len(), refusals.len(), "{op:?} {refusals:?}");
            let found = must(real.audit(Audit::Everything, &[PROTOCOL]));
            assert_eq!(sorted(model.snapshot(Audit::Everything)), sorted(found), "{op:?}");
        }
    }
}
