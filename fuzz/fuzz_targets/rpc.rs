//! Avro and Thrift RPC, as a server and as a client. Whatever call decodes must encode to one with
//! the same events and claim, and its reply must decode.

#![no_main]

use libfuzzer_sys::fuzz_target;
use penstock::internal::codec::rpc::{
    Answer, Call, Dialect, Frame, Frames, Offer, Server, ThriftProtocol, read_handshake,
    write_handshake,
};

const LIMIT: usize = 1 << 20;
const DIALECTS: [Dialect; 3] = [
    Dialect::Avro,
    Dialect::Thrift(ThriftProtocol::Compact),
    Dialect::Thrift(ThriftProtocol::Binary),
];

fn with_frame<T>(dialect: Dialect, mut bytes: &[u8], read: impl FnOnce(Frame<'_>) -> T) -> T {
    read(
        Frames::new(dialect, usize::MAX)
            .read(&mut bytes)
            .unwrap()
            .unwrap(),
    )
}

fn new_server(dialect: Dialect) -> Server {
    Server::new(
        dialect,
        Offer {
            request_bytes: LIMIT,
        },
    )
}

fn greeted_server(dialect: Dialect) -> Server {
    let (mut server, mut handshake) = (new_server(dialect), Vec::new());
    if dialect == Dialect::Avro {
        write_handshake(0, false, &mut handshake);
        with_frame(dialect, &handshake, |frame| server.read(frame)).unwrap();
    }
    server
}

fn check_round_trip(call: &Call) {
    for dialect in DIALECTS {
        let (mut bytes, mut reply) = (Vec::new(), Vec::new());
        dialect.write_call(
            7,
            call.claim.as_ref(),
            call.events.len(),
            call.events.iter(),
            &mut bytes,
        );
        let request =
            with_frame(dialect, &bytes, |frame| greeted_server(dialect).read(frame)).unwrap();
        let again = request.call.unwrap().unwrap();
        assert!(again.events.iter().eq(call.events.iter()));
        assert!(dialect != Dialect::Avro || again.claim == call.claim);
        request.envelope.write(&Answer::Failed, &mut reply);
        assert_eq!(
            with_frame(dialect, &reply, |frame| dialect.read_reply(frame)),
            Ok((7, Answer::Failed))
        );
    }
}

fn read_every_way(dialect: Dialect, server: &mut Server, frame: Frame<'_>) {
    let _ = (read_handshake(frame.message), dialect.read_reply(frame));
    if let Ok(request) = server.read(frame) {
        request.envelope.write(&Answer::Ok, &mut Vec::new());
        request.call.iter().flatten().for_each(check_round_trip);
    }
}

fuzz_target!(|bytes: &[u8]| {
    for dialect in &DIALECTS[..2] {
        // As one message, so that the fuzzer need not keep a frame's length right.
        for mut server in [new_server(*dialect), greeted_server(*dialect)] {
            read_every_way(
                *dialect,
                &mut server,
                Frame {
                    serial: 1,
                    message: bytes,
                },
            );
        }
        let (mut frames, mut server) = (Frames::new(*dialect, LIMIT), new_server(*dialect));
        'stream: for mut piece in bytes.chunks(bytes.len() % 61 + 1) {
            while !piece.is_empty() {
                match frames.read(&mut piece) {
                    Ok(Some(frame)) => read_every_way(*dialect, &mut server, frame),
                    Ok(None) => assert!(frames.held_bytes() <= bytes.len()),
                    Err(_) => break 'stream,
                }
            }
        }
    }
});
