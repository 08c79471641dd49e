//! Netlink framing, extended acknowledgements, and nexthop and route messages.
#![no_main]

use fabricbgpd::linux::netlink::{message, nexthop, route};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for message in message::messages(data) {
        _ = message.verdict().map(|errno| message.reason(errno));
    }
    _ = nexthop::parse(data);
    _ = route::parse(data).map(route::Route::planned);
});
