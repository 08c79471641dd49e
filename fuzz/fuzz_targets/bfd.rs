//! A BFD session takes any packets at any times, and sends only valid ones, a few at a time.
#![no_main]

use std::time::Duration;

use fabric_core::bfd::{BfdTimers, Output, Packet, Table};
use fabric_core::types::{Endpoints, Time};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = Packet::decode(data);

    let ends = Endpoints { port: None, local: [10, 0, 0, 0].into(), remote: [10, 0, 0, 1].into() };
    let timers = |millis: u8| BfdTimers {
        interval: Duration::from_millis(10 + u64::from(millis)),
        multiplier: 3,
        measures_loss: millis.is_multiple_of(2),
    };
    let (mut table, mut now) = (Table::new(0), Time::START);
    table.start(now, ends, timers(0));
    for [step, amount, packet @ ..] in data.as_chunks::<26>().0 {
        match step {
            0 => table.stop(now, ends),
            1 => table.start(now, ends, timers(*amount)),
            _ => _ = table.receive(now, ends, packet),
        }
        now = now + Duration::from_millis(u64::from(*amount).pow(2));
        for (count, output) in std::iter::from_fn(|| table.poll(now)).enumerate() {
            assert!(count < 10);
            if let Output::Send(_, bytes) = output {
                assert_eq!(Packet::decode(&bytes).unwrap().encode(), bytes);
            }
        }
    }
});
