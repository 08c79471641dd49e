//! Only a link-local source can advertise, whatever it sends.
#![no_main]

use fabricbgpd::linux::ra::packet::Packet;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for source in ["fe80::1", "::", "2001:db8::1"] {
        let packet = Packet::parse(source.parse().unwrap(), data);
        assert!(source == "fe80::1" || packet != Some(Packet::Advertisement));
    }
});
