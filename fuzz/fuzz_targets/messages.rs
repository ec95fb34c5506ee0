//! Syslog and netcat. The events must not depend on where reads end, and little may be held back.

#![no_main]

use libfuzzer_sys::fuzz_target;
use penstock::EventBatch;
use penstock::internal::codec::messages::{Decoder, Sequel};
use penstock::internal::codec::netcat::Lines;
use penstock::internal::codec::syslog::{Format, Keep, Syslog};

fn check(decoder: impl Decoder, input: &[u8], read: usize, limit: usize) {
    let (mut whole, mut pieces) = (EventBatch::new(), EventBatch::new());
    let decoded = decoder.clone().stream(input, Sequel::End, &mut whole);
    assert_eq!(decoded.bytes, input.len());
    decoder.clone().datagram(input, &mut EventBatch::new());

    let (mut decoder, mut unused) = (decoder, Vec::new());
    for read in input.chunks(read) {
        unused.extend_from_slice(read);
        unused.drain(..decoder.stream(&unused, Sequel::More, &mut pieces).bytes);
        assert!(unused.len() <= 4 * limit + 20);
    }
    decoder.stream(&unused, Sequel::End, &mut pieces);
    assert!(whole.iter().eq(pieces.iter()), "{whole:?} {pieces:?}");
}

fuzz_target!(|input: (u8, u8, [bool; 4], &[u8])| {
    let (read, limit, kept, input) = input;
    let (read, limit) = (usize::from(read) + 1, usize::from(limit) + 1);
    let format = Format {
        max_bytes: limit,
        keep: Keep::Only(kept),
        ..Format::default()
    };
    let counters = Default::default();
    check(Syslog::new(format, &counters), input, read, limit);
    check(Lines::new(limit, &counters), input, read, limit);
});
