//! Avro container files.

use apache_avro::types::Value;
use penstock::internal::connectors;
use penstock::internal::ingest::{ORIGIN_HEADER, REASON_HEADER};
use penstock::{Event, Limits, MemoryChannel};

use crate::sinks::rig::{Rig, avro_events, numbered};

const DATUM: &str = "sink.serializer = org.apache.flume.sink.hdfs.AvroEventSerializer$Builder";

fn datum(schema: &str, body: &[u8]) -> Event {
    Event::new(body).with_header("flume.avro.schema.literal", schema)
}

fn values(rig: &Rig) -> Vec<Vec<Value>> {
    let read = |file: &Vec<u8>| {
        apache_avro::Reader::new(&file[..])
            .unwrap()
            .map(Result::unwrap)
            .collect()
    };
    rig.files("out").iter().map(read).collect()
}

fn reasons(rig: &Rig) -> Vec<String> {
    let letters = rig.dead_letters.take().unwrap().take(100).unwrap();
    assert!(
        letters
            .iter()
            .all(|letter| letter.headers.get(ORIGIN_HEADER) == Some("sink out"))
    );
    letters
        .iter()
        .map(|letter| letter.headers.get(REASON_HEADER).unwrap().into())
        .collect()
}

#[test]
fn events_come_back_from_every_codec() {
    let mut events = numbered(30);
    events.push(
        Event::new([0xff, 0])
            .with_header("a", "ž")
            .with_header("b", ""),
    );
    for codec in ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"] {
        let rig = Rig::new();
        rig.put(&events);
        let settings = format!(
            "sink.serializer = avro_event \n sink.serializer.compressionCodec = {codec} \n \
             sink.serializer.syncIntervalBytes = 1000 \n sink.rollSize = 3000"
        );
        rig.finish(&mut *rig.file_roll("out", &settings)).unwrap();
        let files = rig.files("out");
        assert!(files.len() > 1, "{codec}");
        assert!(codec != "null" || files.iter().all(|file| file.len() <= 3000));
        assert!(memchr::memmem::find(&files[0], codec.as_bytes()).is_some());
        assert_eq!(
            files
                .iter()
                .flat_map(|file| avro_events(file))
                .collect::<Vec<_>>(),
            events
        );
    }
}

#[test]
fn a_new_schema_starts_a_new_file_and_a_bad_event_goes_to_dead_letters() {
    let rig = Rig::new();
    rig.put(&[
        datum("\"int\"", b"\x02"),
        datum("\"int\"", b"two"),
        datum("{", b"\x02"),
        datum("\"int\"", b"\x06"),
        Event::new("\x02"),
        datum("\"string\"", b"\x04hi"),
        Event::new("\x02").with_header("flume.avro.schema.url", "file:///schema.avsc"),
        datum("\"null\"", b""),
    ]);
    rig.finish(&mut *rig.file_roll("out", DATUM)).unwrap();
    let expected = [
        vec![Value::Int(1), Value::Int(3)],
        vec!["hi".into()],
        vec![Value::Null],
    ];
    assert_eq!(values(&rig), expected);
    let (reasons, expected) = (
        reasons(&rig),
        ["not a datum", "not a schema", "is missing", "never fetched"],
    );
    assert_eq!(reasons.len(), expected.len(), "{reasons:?}");
    assert!(
        reasons
            .iter()
            .zip(expected)
            .all(|(reason, text)| reason.contains(text)),
        "{reasons:?}"
    );
}

#[test]
fn the_schema_can_come_from_a_local_file_only() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("schema"), "\u{feff}\"int\"\r\n").unwrap();
    let url = format!("file://{}/schema", dir.path().display());
    let rig = Rig::new();
    rig.put(&[
        Event::new("\x02"),
        Event::new("\x04").with_header("flume.avro.schema.url", &url),
        Event::new("\x06").with_header("flume.avro.schema.hash", "8f5c393f1ad57572"),
        Event::new("\x08").with_header("flume.avro.schema.hash", "0000000000000000"),
    ]);
    let settings = format!("{DATUM} \n sink.serializer.schemaURL = {url}");
    rig.finish(&mut *rig.file_roll("out", &settings)).unwrap();
    assert_eq!(values(&rig), [[1, 2, 3].map(Value::Int)]);
    assert_eq!(reasons(&rig).len(), 1);

    let remote = settings.replace("file://", "hdfs://");
    let refusal = connectors::SINKS.from_text(&format!(
        "type = file_roll \n sink.directory = /out \n {remote}"
    ));
    assert!(
        refusal
            .err()
            .unwrap()
            .to_string()
            .contains("only a local file")
    );
}

#[test]
fn full_dead_letters_hold_the_take_back() {
    let mut limits = Limits::default();
    limits.capacity = 2;
    let rig = Rig {
        dead_letters: MemoryChannel::new(limits).into(),
        ..Rig::new()
    };
    let mut put = rig.dead_letters.put().unwrap();
    put.put("an earlier letter").unwrap();
    put.commit().unwrap();
    let mut events = vec![Event::new("bad"); 5];
    events.push(datum("\"int\"", b"\x02"));
    rig.put(&events);
    let mut sink = rig.file_roll("out", DATUM);
    let mut bodies = Vec::new();
    // Each time that the sink is held up, an operator takes one letter away.
    for _ in 0..20 {
        let is_done = rig.finish(&mut *sink).is_ok();
        let mut take = rig.dead_letters.take().unwrap();
        let letters = take.take(if is_done { 2 } else { 1 }).unwrap();
        bodies.extend(letters.iter().map(|letter| letter.body.to_vec()));
        take.commit().unwrap();
    }
    assert_eq!(bodies[1..], [b"bad"; 5]);
    assert_eq!(values(&rig), [[Value::Int(1)]]);
}
