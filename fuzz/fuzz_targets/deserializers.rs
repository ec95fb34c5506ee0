//! The deserializers of `spooldir`. A restart after every event must change nothing.

#![no_main]

use libfuzzer_sys::fuzz_target;
use penstock::internal::codec::read::DESERIALIZERS;

const SETTINGS: [&str; 6] = [
    "type = LINE\nmaxLineLength = 3",
    "type = LINE\nmaxLineLength = 5\noutputCharset = GBK",
    "type = LINE\nmultiline.pattern = ^a\nmultiline.maxBytes = 9",
    "type = LINE\nmultiline.pattern = a$\nmultiline.matches = last",
    "type = BLOB\nmaxBlobLength = 7",
    "type = AVRO",
];

/// Random bytes would hardly get past a container's header, so this one is also put before them.
fn avro_header() -> Vec<u8> {
    let schema = br#"{"type":"record","name":"R","fields":[{"name":"f","type":["null","R",
        "string",{"type":"array","items":"null"},{"type":"map","values":"R"}]}]}"#;
    let len = [(schema.len() << 1) as u8 | 0x80, (schema.len() >> 6) as u8];
    [&b"Obj\x01\x02\x16avro.schema"[..], &len, schema, &[0; 17]].concat()
}

fuzz_target!(|input: (u8, &[u8])| {
    let (settings, content) = match SETTINGS.get(usize::from(input.0 % 7)) {
        Some(settings) => (*settings, input.1.to_vec()),
        None => ("type = AVRO", [&avro_header(), input.1].concat()),
    };
    let format = DESERIALIZERS.from_text(settings).ok().unwrap();
    let bodies = |batch_size| format.bodies(&content, batch_size).take(200);
    assert!(bodies(1).eq(bodies(200)));
});
