use super::*;
use crate::channel::Seq;
use crate::wal::LogId;
use crate::{Event, codec::Collector};

const COMPACT: Dialect = Dialect::Thrift(ThriftProtocol::Compact);
const BINARY: Dialect = Dialect::Thrift(ThriftProtocol::Binary);
const OFFER: Offer = Offer {
    request_bytes: 1 << 24,
};

/// What Flume's client and source said to each other.
macro_rules! capture {
    ($name:literal) => {
        [
            include_bytes!(concat!("../../../tests/wire/", $name, "/client.bin")).as_slice(),
            include_bytes!(concat!("../../../tests/wire/", $name, "/server.bin")),
        ]
    };
}
const CAPTURES: [(Dialect, [&[u8]; 2]); 3] = [
    (Dialect::Avro, capture!("avro")),
    (COMPACT, capture!("thrift-compact")),
    (BINARY, capture!("thrift-binary")),
];

fn captured_events() -> [Event; 5] {
    [
        Event::new("first event").with_header("host", "web-01"),
        Event::new("second event")
            .with_header("a", "1")
            .with_header("b", "2"),
        Event::new([0, 1, 2, 255]).with_header("město", "北京"),
        Event::new(""),
        Event::new("last event"),
    ]
}

/// Feeds a server `step` bytes at a time. Returns the calls, and the replies.
fn serve(dialect: Dialect, input: &[u8], step: usize) -> (Vec<Result<Call, Malformed>>, Vec<u8>) {
    let (mut frames, mut server) = (Frames::new(dialect, 1 << 24), Server::new(dialect, OFFER));
    let (mut calls, mut replies) = (Vec::new(), Vec::new());
    for mut piece in input.chunks(step) {
        while let Ok(Some(frame)) = frames.read(&mut piece) {
            let Ok(request) = server.read(frame) else {
                return (calls, replies);
            };
            let answer = match &request.call {
                Some(Err(error)) => Answer::Error(error.to_string()),
                _ => Answer::Ok,
            };
            request.envelope.write(&answer, &mut replies);
            calls.extend(request.call);
        }
    }
    (calls, replies)
}

fn events_of(calls: Vec<Result<Call, Malformed>>) -> Vec<Event> {
    let events = |call: Call| Vec::from_iter(call.events.iter().map(|event| event.to_event()));
    calls
        .into_iter()
        .flat_map(|call| events(call.unwrap()))
        .collect()
}

fn messages(dialect: Dialect, mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut frames = Frames::new(dialect, 1 << 24);
    std::iter::from_fn(|| Some(frames.read(&mut bytes).unwrap()?.message.to_vec())).collect()
}

fn framed(dialect: Dialect, message: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    if dialect == Dialect::Avro {
        write_handshake(1, false, &mut bytes);
        bytes.extend([0, 0, 0, 2, 0, 0, 0, 1]);
    }
    frames::write_buffer(&mut bytes, |out| out.extend(message));
    bytes
}

fn refusal(dialect: Dialect, message: &[u8]) -> &'static str {
    let (mut calls, replies) = serve(dialect, &framed(dialect, message), 1 << 20);
    let why = calls.remove(0).unwrap_err().0;
    let message = &messages(dialect, &replies).pop().unwrap();
    let (_, answer) = dialect.read_reply(Frame { serial: 2, message }).unwrap();
    assert_eq!(answer, Answer::Error(why.into()));
    why
}

#[test]
fn flumes_calls_decode_and_get_flumes_replies_however_they_are_cut() {
    for (dialect, [client, server]) in CAPTURES {
        for step in [1, 3, 7, 1000] {
            let (calls, replies) = serve(dialect, client, step);
            assert_eq!(events_of(calls), captured_events());
            assert_eq!(replies, server);
        }
    }
}

#[test]
fn a_batch_is_written_as_flume_writes_it_and_flumes_reply_is_understood() {
    for (dialect, [client, server]) in CAPTURES {
        let (events, mut call) = (captured_events(), Vec::new());
        dialect.write_call(2, None, 3, events[1..].iter().map(Into::into), &mut call);
        assert_eq!(messages(dialect, &call)[0], messages(dialect, client)[1]);
        let message = &messages(dialect, server)[1];
        assert_eq!(
            dialect.read_reply(Frame { serial: 2, message }),
            Ok((2, Answer::Ok))
        );
    }
}

#[test]
fn any_batch_and_claim_round_trip() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let dialect = [Dialect::Avro, COMPACT, BINARY][seed as usize % 3];
        let count = rng.usize(..40);
        let mut event = |_| {
            let headers = (0..rng.choice([0, 0, 1, 1, 50]).unwrap())
                .map(|n| (format!("č{n}"), "北".repeat(rng.usize(..2))));
            Event {
                headers: headers.collect(),
                body: vec![rng.u8(..); rng.usize(..300)],
            }
        };
        let events: Vec<_> = (0..count).map(&mut event).collect();
        let span = |stream, seqs: std::ops::Range<u64>| Span {
            stream,
            seqs: Seq(seqs.start)..Seq(seqs.end),
        };
        let whole = Claim {
            low_water: Seq(5),
            spans: vec![span(Some(LogId(u64::MAX)), 7..20), span(None, 30..100)],
        };
        let claim = whole.part(2..2 + count);
        assert!(claim.events().eq(whole.events().skip(2).take(count)));
        let mut bytes = Vec::new();
        if dialect == Dialect::Avro {
            write_handshake(1, false, &mut bytes);
        }
        dialect.write_call(
            u32::MAX,
            Some(&claim),
            count,
            events.iter().map(Into::into),
            &mut bytes,
        );
        let (calls, _) = serve(dialect, &bytes, 50);
        assert_eq!(calls[0].as_ref().unwrap().claim, Some(claim));
        assert_eq!(events_of(calls), events);
    }
}

#[test]
fn an_unknown_protocol_is_asked_for_and_judged_by_its_layout() {
    let request = |text: Option<&str>| {
        let mut message = vec![9; 16];
        message.push(if text.is_some() { 2 } else { 0 });
        text.inspect(|text| crate::codec::avro::binary::write_bytes(&mut message, text.as_bytes()));
        message.extend([9; 16]);
        message.extend(b"\0\0\x0cappend\0\x04hi");
        let request = Server::new(Dialect::Avro, OFFER)
            .read(Frame {
                serial: 1,
                message: &message,
            })
            .unwrap();
        let mut reply = Vec::new();
        request.envelope.write(&Answer::Ok, &mut reply);
        let handshake = read_handshake(&messages(Dialect::Avro, &reply)[0]).unwrap();
        (handshake, request.call.map(|call| call.is_ok()))
    };
    let annotated = avro_protocol::TEXT.replace(
        r#""string""#,
        r#"{"type":"string","avro.java.string":"String"}"#,
    );
    let other = avro_protocol::TEXT.replace(r#""bytes"}"#, r#""bytes"},{"name":"n","type":"int"}"#);
    assert_eq!(request(None), (HandshakeReply::TextWanted, None));
    assert_eq!(
        request(Some(&annotated)),
        (HandshakeReply::Ready(None), Some(true))
    );
    assert_eq!(
        request(Some(&other)),
        (HandshakeReply::Ready(None), Some(false))
    );
    assert_eq!(
        request(Some("[")),
        (HandshakeReply::Ready(None), Some(false))
    );
}

#[test]
fn two_agents_recognise_each_other() {
    for with_text in [false, true] {
        let mut handshake = Vec::new();
        write_handshake(1, with_text, &mut handshake);
        let (calls, reply) = serve(Dialect::Avro, &handshake, 9);
        assert!(calls.is_empty());
        assert_eq!(
            read_handshake(&messages(Dialect::Avro, &reply)[0]),
            Ok(HandshakeReply::Ready(Some(OFFER)))
        );
    }
}

#[test]
fn a_thrift_source_makes_its_offer_once_and_only_to_another_agent() {
    let claim = Claim::default();
    for dialect in [COMPACT, BINARY] {
        let mut calls = Vec::new();
        for claim in [None, Some(&claim), Some(&claim)] {
            dialect.write_call(2, claim, 0, std::iter::empty(), &mut calls);
        }
        let replies = messages(dialect, &serve(dialect, &calls, 9).1);
        let offers = replies.iter().map(|message| {
            let frame = Frame { serial: 2, message };
            assert_eq!(dialect.read_reply(frame), Ok((2, Answer::Ok)));
            dialect.read_offer(frame)
        });
        assert_eq!(Vec::from_iter(offers), [None, Some(OFFER), None]);
    }
}

#[test]
fn bad_calls_are_refused_with_the_reason() {
    let avro = |message: &[u8]| refusal(Dialect::Avro, message);
    assert!(avro(b"\0\x06put").contains("only messages"));
    assert!(avro(b"\0\x0cappend\x02\x02\xff\0\0\0").contains("not UTF-8"));
    assert!(avro(b"\0\x0cappend\x04\x02a\0\x02a\0\0\0").contains("same name"));
    assert!(avro(b"\0\x0cappend\0\xfe\xff\xff\xff\x0f").contains("cut short"));
    assert!(avro(b"\0\x0cappend\0\0\0").contains("after its last"));
    assert!(avro(b"\x02\x1cpenstock.hop.1\x08\0\x01\0\x02\0\x0cappend\0\0").contains("metadata"));
    let empty_events = [
        b"\0\x16appendBatch\xfe\xff\xff\xff\x0f".as_slice(),
        &vec![0; 2 * Collector::EVENTS + 2],
    ];
    assert!(avro(&empty_events.concat()).contains("1,000,000 events"));
    let headers = [
        b"\0\x0cappend\x82\x80\x08".as_slice(),
        &vec![0; 2 * Collector::HEADERS + 4],
    ];
    assert!(avro(&headers.concat()).contains("65,536 headers"));

    assert!(refusal(COMPACT, b"\x82\x21\x01\x03put\0").contains("only methods"));
    assert!(refusal(COMPACT, b"\x82\x21\x01\x06append\x1c\x28\0\0\0").contains("lacks"));
    let nested = [b"\x82\x21\x01\x06append\x2c".as_slice(), &[0x1c; 100_000]];
    assert!(refusal(COMPACT, &nested.concat()).contains("64 deep"));
}

#[test]
fn thrift_takes_unknown_fields_and_the_unversioned_header() {
    // The body comes first, then a true, a list of two numbers and the headers.
    let compact = b"\x82\x21\x01\x06append\x1c\x28\x02hi\x11\x19\x25\x02\x04\x0b\x02\0\0\0";
    let old = b"\0\0\0\x06append\x01\0\0\0\x01\x0c\0\x01\x0d\0\x01\x0b\x0b\0\0\0\0\x0a\0\x09\0\0\0\0\0\0\0\x01\x0b\0\x02\0\0\0\x02hi\0\0";
    for message in [compact.as_slice(), old] {
        let (calls, _) = serve(COMPACT, &framed(COMPACT, message), 100);
        assert_eq!(events_of(calls), [Event::new("hi")]);
    }
}

#[test]
fn a_frame_over_the_limit_is_refused_before_it_arrives() {
    let read = |dialect, mut bytes: &[u8]| Frames::new(dialect, 10).read(&mut bytes).map(|_| ());
    let too_large = Err(BadFrame::TooLarge {
        bytes: 11,
        limit: 10,
    });
    assert_eq!(read(COMPACT, b"\0\0\0\x0b"), too_large);
    assert_eq!(
        read(Dialect::Avro, b"\0\0\0\x01\0\0\0\x02\0\0\0\x02ab\0\0\0\x09"),
        too_large
    );
    let deflated_handshake = b"\x78\x9c\x62\x60\x00\x03\x46\x20";
    for other in [b"GET / HTTP/1.1".as_slice(), deflated_handshake] {
        assert_eq!(read(Dialect::Avro, other), Err(BadFrame::NotAvro));
    }
}
