//! Netlink framing, extended acknowledgements, and messages about links, neighbors, nexthops and routes.
#![no_main]

use fabricbgpd::linux::netlink::{link, message, nexthop, route, tunnel};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for message in message::messages(data) {
        _ = message.verdict().map(|errno| message.reason(errno));
        _ = tunnel::is_disturbed_by(message, 186);
    }
    _ = (link::device(data), link::vrf_table(data));
    _ = nexthop::parse(data);
    _ = route::parse(data).map(route::Route::planned);
});
