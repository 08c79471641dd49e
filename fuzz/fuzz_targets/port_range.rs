//! A port range expands to a bounded list, and each name can be written so that it means itself.
#![no_main]

use fabricbgpd::ports::{MAX_PORTS, Ports};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(ports) = text.parse::<Ports>() else { return };
    assert!(ports.names().len() <= MAX_PORTS);
    for name in ports.names().iter().take(4) {
        assert_eq!(
            Ports::escape(name).parse::<Ports>().unwrap().names(),
            std::slice::from_ref(name)
        );
    }
});
