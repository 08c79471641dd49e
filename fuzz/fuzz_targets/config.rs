//! The config reader, and the parsers of the values in it.
#![no_main]

use std::path::Path;

use fabric_core::policy::{AsPathPattern, CommunityPattern, PrefixRange};
use fabric_core::types::Asn;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let file = format!("name: n\nasn: 1\nrouter_id: 1.1.1.1\n{text}");
    _ = fabricbgpd::config::parse_with_keys(&file, Path::new("fuzz.yaml"), &|_| {
        Err("no keys here".into())
    });
    _ = text.parse::<Asn>();
    _ = text.parse::<AsPathPattern>();
    _ = text.parse::<CommunityPattern>();
    _ = text.parse::<PrefixRange>();
});
