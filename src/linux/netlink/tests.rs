use fabric_core::fib::backend::{KernelRoute, Mode, NexthopId, NexthopKind, Place, Spread, Target};
use fabric_core::nexthop::Gateway;
use fabric_core::types::IfIndex;
use proptest::prelude::*;

use super::message::{Request, messages};
use super::{nexthop, route};

#[test]
fn a_batch_reads_back_as_it_was_written() {
    let gateway = Gateway { port: IfIndex(7), address: "fe80::1".parse().unwrap() };
    let members = [NexthopId(1), NexthopId(70_000)];
    let route = KernelRoute {
        prefix: "10.64.0.0/14".parse().unwrap(),
        place: Place { table: 1000, metric: 20, protocol: 186 },
        target: Target::Nexthop(NexthopId(2)),
        source: Some("10.0.0.1".parse().unwrap()),
    };
    let discard = KernelRoute {
        prefix: "::/0".parse().unwrap(),
        target: Target::Discard,
        source: None,
        ..route
    };
    let mut bytes = Vec::new();
    nexthop::put_gateway(&mut bytes, NexthopId(1), gateway, 186, Mode::Create);
    let weights = (1..).take(members.len()).collect();
    let spread = Spread { weights, buckets: Some(64) };
    nexthop::put_group(&mut bytes, NexthopId(2), &members, &spread, 186, Mode::Replace);
    route::put(&mut bytes, route, Mode::Create);
    route::put(&mut bytes, discard, Mode::Create);

    let read: Vec<_> = messages(&bytes).map(|message| message.payload).collect();
    let kind = |payload| nexthop::parse(payload).unwrap().kind;
    assert_eq!(read.len(), 4);
    assert_eq!(kind(read[0]), NexthopKind::Gateway(gateway));
    assert_eq!(kind(read[1]), NexthopKind::Group(members.to_vec(), spread));
    assert_eq!(route::parse(read[2]).unwrap().planned(), Some(route));
    assert_eq!(route::parse(read[3]).unwrap().planned(), Some(discard));
}

#[test]
fn a_refusal_is_given_in_the_kernels_words_when_it_has_any() {
    let mut error = (-libc::EINVAL).to_ne_bytes().to_vec();
    error.resize(size_of::<libc::nlmsgerr>(), 0);
    let mut bytes = Vec::new();
    Request::new(&mut bytes, libc::NLMSG_ERROR as u16, 0, &error).bytes(1, b"Invalid nexthop id\0");
    Request::new(&mut bytes, libc::NLMSG_ERROR as u16, 0, &error);

    let reasons: Vec<_> =
        messages(&bytes).map(|message| message.reason(message.verdict().unwrap())).collect();
    assert_eq!(reasons, ["Invalid nexthop id", "Invalid argument (os error 22)"]);
}

proptest! {
    #[test]
    fn no_attributes_make_a_parser_panic(
        family in prop::sample::select(vec![0u8, 2, 10]),
        length: u8,
        header in prop::sample::select(vec![8usize, 12]),
        attributes in prop::collection::vec((0u16..32, prop::collection::vec(any::<u8>(), 0..20)), 0..8),
        cut in 0usize..200,
    ) {
        let mut fixed = vec![family, length];
        fixed.resize(header, 0);
        let mut bytes = Vec::new();
        let mut request = Request::new(&mut bytes, libc::RTM_NEWROUTE, 0, &fixed);
        for (kind, value) in &attributes {
            request.bytes(*kind, value);
        }
        prop_assert_eq!(messages(&bytes[..cut.min(bytes.len() - 1)]).count(), 0);
        let payload = messages(&bytes).next().unwrap().payload;
        let payload = &payload[..cut.min(payload.len())];
        nexthop::parse(payload);
        if let Some(route) = route::parse(payload) {
            prop_assert_eq!(route.prefix, route.prefix.trunc());
        }
    }
}
