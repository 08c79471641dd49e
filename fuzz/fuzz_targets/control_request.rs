//! A control request that is understood means the same when written out again.
#![no_main]

use fabric_core::api::{Lookup, Request};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(request) = serde_json::from_str::<Request>(text) {
        let again = serde_json::to_string(&request).unwrap();
        assert_eq!(serde_json::from_str::<Request>(&again).unwrap(), request);
    }
    if let Ok(lookup) = text.parse::<Lookup>() {
        assert_eq!(lookup.to_string().parse(), Ok(lookup));
    }
});
