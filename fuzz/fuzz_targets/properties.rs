//! Configuration files.

#![no_main]

use libfuzzer_sys::fuzz_target;
use penstock::internal::config::{Diagnostics, parse_properties};

fuzz_target!(|bytes: &[u8]| {
    let mut diagnostics = Diagnostics::default();
    parse_properties("agent.conf", bytes, &mut diagnostics);
    let report = diagnostics.to_string();
    assert!(
        !report.contains(|c: char| c.is_control() && c != '\n'),
        "{report:?}"
    );
});
