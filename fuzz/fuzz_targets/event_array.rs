//! The HTTP source's JSON. Whatever it reads must read the same once written as standard JSON.

#![no_main]

use libfuzzer_sys::fuzz_target;
use penstock::internal::codec::{event_array, jsonl};

fuzz_target!(|text: &[u8]| {
    let events = event_array::read(text).unwrap_or_default();
    let values = event_array::read_values(text).unwrap_or_default();
    for event in events.iter().chain(&values) {
        let mut json = b"[".to_vec();
        jsonl::write(&mut json, None, event);
        json.push(b']');
        assert!(event_array::read(&json).unwrap().iter().eq([event]));
    }
});
