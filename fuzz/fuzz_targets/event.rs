//! Runs of events. Whatever decodes must encode to a run with the same events.

#![no_main]

use libfuzzer_sys::fuzz_target;
use penstock::EventBatch;
use penstock::event::{Packed, decode, encode};

fuzz_target!(|input: (u16, u16, &[u8])| {
    let (events, bytes, run) = input;
    let mut batch = EventBatch::new();
    let expected = Packed {
        events,
        bytes: bytes.into(),
    };
    if decode(run, expected, &mut batch).is_err() {
        return assert!(batch.is_empty());
    }
    let (mut encoded, mut again) = (Vec::new(), EventBatch::new());
    assert_eq!(encode(&batch, 0, &mut encoded), expected);
    decode(&encoded, expected, &mut again).unwrap();
    assert!(again.iter().eq(batch.iter()));
    batch.edit_headers(|headers| headers.insert("a", "b"));
    assert!(
        batch
            .iter()
            .all(|event| event.headers.get("a") == Some("b"))
    );
});
