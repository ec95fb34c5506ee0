//! Charsets, deserializers and compressed files, each read across restarts.

use apache_avro::types::Value;
use apache_avro::{Codec, Schema, Writer};

use crate::source_rig::{Rig, gbk, gzip, numbered, text, utf16le};
use crate::spooldir::spool;

/// Reads one file to its end, with a kill after every step.
fn read_with_kills(keys: &str, content: impl AsRef<[u8]>) -> Rig {
    let mut rig = spool(&format!("batchSize = 7\nsettleTime = 0\n{keys}"));
    rig.write("input", content);
    crate::support::wait_for("the file to be finished", || {
        rig.poll().unwrap();
        if !rig.drain() {
            rig.settle();
        }
        rig.kill();
        !rig.path("input").exists()
    });
    rig
}

pub fn read(keys: &str, content: impl AsRef<[u8]>) -> Vec<String> {
    read_with_kills(keys, content).bodies()
}

#[test]
fn characters_of_every_size_survive_every_buffer_boundary_and_restart() {
    // Over 128 KiB, the size of a read, and shifted so that each byte of each size meets its end.
    for shift in 0..10 {
        let mut lines = vec!["x".repeat(shift)];
        lines.extend((0..700).map(|_| "aé中😀".repeat(20)));
        assert_eq!(read("inputCharset = UTF-8", text(&lines)), lines);
    }
}

#[test]
fn files_as_people_save_them_give_the_clean_files_events() {
    let lines = numbered("příliš 中文 😀", 0..1000);
    let (clean, windows) = (text(&lines), text(&lines).replace('\n', "\r\n"));
    let big_endian: Vec<_> = clean.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for (keys, content) in [
        ("", windows.clone().into_bytes()),
        ("", format!("\u{feff}{clean}").into_bytes()),
        ("", clean.trim_end().into()),
        ("", utf16le(&windows)),
        ("inputCharset = UTF-16", utf16le(windows.trim_end())),
        ("inputCharset = UTF-16", big_endian),
        (
            "inputCharset = GB18030",
            encoding_rs::GB18030.encode(&windows).0.into(),
        ),
        ("", gzip(&clean)),
        (
            "",
            [
                gzip(&clean.as_bytes()[..5001]),
                gzip(&clean.as_bytes()[5001..]),
            ]
            .concat(),
        ),
        ("", gzip(utf16le(&clean))),
    ] {
        assert_eq!(
            read(keys, &content),
            lines,
            "{keys} {}",
            content[..20].escape_ascii()
        );
    }
}

#[test]
fn a_long_line_is_cut_between_characters_in_any_charset_with_no_invented_event() {
    let input = "abc\nabcdef\r\n中文中文\nab😀c\n\nend";
    let expected = ["abc", "abc", "def", "中文中", "文", "ab", "😀c", "", "end"];
    for (charset, content) in [
        ("UTF-8", input.into()),
        ("UTF-16", utf16le(input)),
        ("GBK", encoding_rs::GB18030.encode(input).0.to_vec()),
    ] {
        let mut rig = spool(&format!(
            "deserializer.maxLineLength = 3\ninputCharset = {charset}"
        ));
        rig.write("input", content);
        rig.expect(expected.len());
        assert_eq!(rig.bodies(), expected, "{charset}");
        assert_eq!(rig.count("lines cut"), 3);
    }
}

#[test]
fn a_line_longer_than_any_buffer_arrives_whole_or_in_pieces() {
    let line = "é".repeat(300_000);
    assert_eq!(
        read("bufferMaxLineLength = 300000", format!("{line}\n")),
        [line.as_str()]
    );
    let pieces = read("deserializer.maxLineLength = 500", &line);
    assert_eq!((pieces.len(), pieces.concat()), (600, line));
}

#[test]
fn bytes_pass_unchanged_unless_a_charset_is_set() {
    let body = |keys, content: &[u8]| read_with_kills(keys, content).events.remove(0).body;
    assert_eq!(body("", b"caf\xe9 \x80\0\r.\n"), b"caf\xe9 \x80\0\r.");
    assert_eq!(
        body("inputCharset = ISO-8859-1", b"\xe9\x80"),
        "é\u{80}".as_bytes()
    );
    assert_eq!(body("inputCharset = Cp1252", b"\xe9\x80"), "é€".as_bytes());
    assert_eq!(
        body("inputCharset = Shift_JIS", b"\x93\xfa\x96\x7b"),
        "日本".as_bytes()
    );
    assert_eq!(
        body("deserializer.outputCharset = GBK", "中😀".as_bytes()),
        gbk("中?")
    );
    assert_eq!(body("decodeErrorPolicy = IGNORE", b"a\xffb"), b"ab");
}

#[test]
fn a_byte_order_mark_outranks_the_charset_and_is_named_if_the_text_belies_it() {
    let sandbox = crate::support::Sandbox::new(&["in", "out"]);
    sandbox.write("in/right", "\u{feff}café\n");
    sandbox.write("in/wrong", b"\xef\xbb\xbfcaf\xe9\n");
    let source = "type = spooldir\nspoolDir = in\ninputCharset = ISO-8859-1";
    sandbox.write("agent.conf", crate::source_rig::pipeline(source));
    let outcome = sandbox.run("agent -f agent.conf --until-idle");
    outcome.says("not valid UTF-8, which the byte order mark");
    assert_eq!(sandbox.output("out"), "café\n");
    assert_eq!(sandbox.list("in"), ["right.COMPLETED", "wrong"]);
}

#[test]
fn lines_are_joined_by_their_first_their_continuation_or_their_last() {
    let events: Vec<_> = (0..1000)
        .map(|n| format!("E{n}\n\tat a\n\tat b;"))
        .collect();
    for rule in [
        "^E",
        "^\\\\s\ndeserializer.multiline.matches = continuation",
        ";$\ndeserializer.multiline.matches = last",
    ] {
        let keys = format!("deserializer.multiline.pattern = {rule}");
        assert_eq!(
            read(&keys, text(&events).replace('\n', "\r\n")),
            events,
            "{rule}"
        );
    }
    let capped = "deserializer.multiline.pattern = ^E\ndeserializer.multiline.maxBytes = 7";
    assert_eq!(
        read(capped, "E1\n a\n b\n 345678901\nE2\n"),
        ["E1\n a", " b", " 345678", "901", "E2"]
    );
}

#[test]
fn a_blob_is_a_whole_file_as_it_is() {
    let keys = "deserializer = org.apache.flume.sink.solr.morphline.BlobDeserializer$Builder";
    let content = gzip(text(&numbered("line", 0..3000)));
    assert_eq!(
        read_with_kills(keys, &content).events,
        [penstock::Event::new(content.clone())]
    );
    let rig = read_with_kills(&format!("{keys}\ndeserializer.maxBlobLength = 5"), &content);
    let bodies: Vec<_> = rig
        .events
        .iter()
        .map(|event| event.body.as_slice())
        .collect();
    assert_eq!(bodies, content.chunks(5).collect::<Vec<_>>());
}

fn container(codec: Codec, values: &[String]) -> Vec<u8> {
    let schema = Schema::parse_str(r#""string""#).unwrap();
    let mut writer = Writer::with_codec(&schema, Vec::new(), codec).unwrap();
    for block in values.chunks(300) {
        writer
            .extend(block.iter().map(|value| Value::String(value.clone())))
            .unwrap();
        writer.flush().unwrap();
    }
    writer.into_inner().unwrap()
}

#[test]
fn avro_records_arrive_once_even_when_a_restart_falls_inside_a_block() {
    let values = numbered("record", 0..2000);
    let encode = |value: &String| format!("{}{value}", char::from(value.len() as u8 * 2));
    let expected: Vec<_> = values.iter().map(encode).collect();
    for codec in [
        Codec::Null,
        Codec::Snappy,
        Codec::Deflate(Default::default()),
    ] {
        let rig = read_with_kills("deserializer = avro", container(codec, &values));
        assert_eq!(rig.bodies(), expected);
        // Avro's own test vectors give "string" the fingerprint -8142146995180207161.
        let hash = rig.events[1999]
            .headers
            .get("flume.avro.schema.hash")
            .unwrap();
        let hash = u64::from_str_radix(hash, 16).unwrap().swap_bytes();
        assert_eq!(hash as i64, -8142146995180207161);
    }
    let keys = "deserializer = AVRO\ndeserializer.schemaType = LITERAL";
    let rig = read_with_kills(keys, container(Codec::Null, &values[..1]));
    assert_eq!(
        rig.events[0].headers.get("flume.avro.schema.literal"),
        Some(r#""string""#)
    );
}

#[test]
fn a_schema_that_only_java_would_accept_passes_from_a_spooled_file_to_an_output_file() {
    let schema =
        br#"{"type":"error","name":"a$.E","fields":[{"name":"1","type":"int","default":""}]}"#;
    let (header, marker) = (b"Obj\x01\x02\x16avro.schema\xa0\x01", [7; 16]);
    let block = b"\x04\x04\x02\x04";
    let sandbox = crate::support::Sandbox::new(&["in", "out"]);
    sandbox.write(
        "in/a",
        [&header[..], schema, &[0], &marker, block, &marker].concat(),
    );
    let source =
        "type = spooldir\nspoolDir = in\ndeserializer = AVRO\ndeserializer.schemaType = LITERAL";
    sandbox.run_until_idle(
        crate::source_rig::pipeline(source) + "a.sinks.k.sink.serializer = avro_datum",
    );
    let output = sandbox.output_bytes("out");
    assert!(memchr::memmem::find(&output, schema).is_some());
    assert!(output[..output.len() - marker.len()].ends_with(block));
}

#[test]
fn damaged_avro_files_are_left_in_place_and_stop_nothing() {
    let mut rig = spool("deserializer = avro");
    let sound = container(Codec::Null, &numbered("record", 0..400));
    rig.write("1-text", "not Avro\n");
    rig.write("2-cut", &sound[..sound.len() - 30]);
    rig.write("3-header", &sound[..20]);
    rig.write("4-sound", &sound);
    rig.expect(700);
    assert_eq!(rig.events.len(), 700);
    assert_eq!(
        rig.names(),
        ["1-text", "2-cut", "3-header", "4-sound.COMPLETED"]
    );
}

#[test]
fn avro_records_may_nest_deeply_and_hold_any_bytes_but_not_lie_about_lengths() {
    let file = |schema: &str, record: &[u8]| {
        let schema = Schema::parse_str(schema).unwrap();
        let header = Writer::new(&schema, Vec::new()).unwrap();
        let header = header.into_inner().unwrap();
        let len = [(record.len() << 1) as u8 | 0x80, (record.len() >> 6) as u8];
        [
            &header[..],
            &[2],
            &len,
            record,
            &header[header.len() - 16..],
        ]
        .concat()
    };
    let list = r#"{"type":"record","name":"Node","fields":[{"name":"n","type":["null","Node"]}]}"#;
    let of_length = |length| [vec![2; length], vec![0]].concat();
    let mut rig = spool("deserializer = avro");
    rig.write("1-deep", file(list, &of_length(150)));
    rig.write("2-bottomless", file(list, &of_length(5000)));
    rig.write("3-lying", file(r#""bytes""#, b"\xfe\xff\xff\xff\x01"));
    rig.write("4-latin", file(r#""string""#, b"\x02\xe9"));
    rig.expect(2);
    let bodies: Vec<_> = rig.events.iter().map(|event| &event.body[..]).collect();
    assert_eq!(bodies, [&of_length(150)[..], b"\x02\xe9"]);
    assert_eq!(rig.names()[1..3], ["2-bottomless", "3-lying"]);
}

#[test]
fn a_deserializer_finds_the_same_events_whatever_the_batch_size() {
    let format =
        penstock::internal::codec::read::DESERIALIZERS.from_text("type = LINE\nmaxLineLength = 3");
    let format = format.ok().unwrap();
    for batch_size in [1, 2, 100] {
        let bodies: Vec<_> = format.bodies(b"abcd\r\n\nxyz\ne", batch_size).collect();
        assert_eq!(bodies, [&b"abc"[..], b"d", b"", b"xyz", b"e"]);
    }
}
