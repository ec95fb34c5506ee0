//! The `avro` and `thrift` sinks.

use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc;
use std::time::Duration;

use penstock::internal::codec::rpc::{Answer, Dialect, Offer, Request, Server};
use penstock::internal::ingest::REASON_HEADER;
use penstock::{Channel, Event, FileChannel, FileChannelConfig, disk::SimDisk};

use super::rig::{KINDS, LAYERINGS, Sending, THRIFT, Wire, keys_of_both_ends, numbered, put};
use super::samples;
use crate::net::rig::{Served, drain, memory, own_address, roomy};
use crate::support::wait_for;

/// A receiver that shakes hands on one connection, and leaves each call to the test.
fn mock(dialect: Dialect) -> (SocketAddr, mpsc::Receiver<(Request, Wire)>) {
    let listener = TcpListener::bind(own_address()).unwrap();
    let (address, (calls, received)) = (listener.local_addr().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        let stream = listener.accept().unwrap().0;
        let mut wire = Wire::new(stream.try_clone().unwrap(), dialect);
        let mut server = Server::new(
            dialect,
            Offer {
                request_bytes: 1 << 20,
            },
        );
        while let Ok(request) = wire.read(|frame| server.read(frame).unwrap()) {
            let call = (request, Wire::new(stream.try_clone().unwrap(), dialect));
            match call.0.call {
                Some(_) => drop(calls.send(call)),
                None => reply(call, &Answer::Ok),
            }
        }
    });
    (address, received)
}

fn reply((request, mut wire): (Request, Wire), answer: &Answer) {
    let mut bytes = Vec::new();
    request.envelope.write(answer, &mut bytes);
    wire.write(&bytes).unwrap();
}

/// Polls the sink until the mock has had `count` more calls.
fn await_calls(
    sending: &mut Sending,
    calls: &mpsc::Receiver<(Request, Wire)>,
    count: usize,
) -> Vec<(Request, Wire)> {
    let mut received = Vec::new();
    wait_for("calls", || {
        sending.sink.poll(&sending.signal.waker()).unwrap();
        received.extend(calls.try_iter());
        received.len() >= count
    });
    received
}

#[test]
fn events_arrive_intact_through_every_layering() {
    for (kind, keys, has_tls) in LAYERINGS {
        let [source_keys, sink_keys] = keys_of_both_ends(keys, has_tls);
        let source = Served::new(kind, &source_keys);
        Sending::new(&samples(), kind, source.address, &sink_keys)
            .deliver()
            .unwrap();
        assert!(drain(&source.channel) == samples(), "{kind} {sink_keys}");
    }
}

#[test]
fn ends_that_disagree_say_so_and_lose_nothing() {
    let [_, tls] = keys_of_both_ends("", true);
    let deflate = "compression-type = deflate";
    for (source_keys, sink_keys, hint) in [
        (deflate, "", "compression-type"),
        ("", deflate, "compression-type"),
        ("", &tls, "TLS"),
    ] {
        let source = Served::new("avro", source_keys);
        let mut sending = Sending::new(&numbered(0..5), "avro", source.address, sink_keys);
        let error = sending.deliver().unwrap_err();
        assert!(error.contains(hint), "{error}");
        assert_eq!(drain(&sending.channel), numbered(0..5));
    }
}

#[test]
fn an_outage_is_an_error_only_while_there_is_something_to_send() {
    let mut sending = Sending::new(&[], "avro", own_address(), "");
    sending.deliver().unwrap();
    put(&sending.channel, &numbered(0..5));
    assert!(
        sending
            .deliver()
            .unwrap_err()
            .contains("cannot deliver to 127.")
    );
    assert_eq!(drain(&sending.channel), numbered(0..5));
    assert_eq!(sending.dead_letters.stats().events, 0);
}

#[test]
fn calls_overlap_and_a_failure_returns_its_batch_and_all_after_it() {
    for (kind, dialect) in KINDS {
        let (address, calls) = mock(dialect);
        let mut sending = Sending::new(&numbered(0..50), kind, address, "batch-size = 10");
        let mut unanswered = await_calls(&mut sending, &calls, 1);
        // Until Thrift's first reply, the receiver may be Flume.
        if dialect == THRIFT {
            assert_eq!(sending.channel.usage().dequeued(), 10);
        }
        reply(unanswered.remove(0), &Answer::Ok);
        unanswered.extend(await_calls(&mut sending, &calls, 4 - unanswered.len()));
        let answers = [Answer::Ok, Answer::Failed, Answer::Ok];
        for (call, answer) in unanswered.into_iter().zip(answers) {
            reply(call, &answer);
        }
        assert!(sending.deliver().unwrap_err().contains("FAILED"));
        assert_eq!(drain(&sending.channel), numbered(20..50));
    }
}

#[test]
fn a_receiver_that_hangs_times_out_and_does_not_hold_up_a_stop() {
    let (address, _calls) = mock(THRIFT);
    let mut sending = Sending::new(&numbered(0..5), "thrift", address, "request-timeout = 1000");
    assert!(
        sending
            .deliver()
            .unwrap_err()
            .contains("no answer within 1000 ms")
    );
    assert_eq!(drain(&sending.channel), numbered(0..5));

    let (address, calls) = mock(Dialect::Avro);
    let mut sending = Sending::new(
        &numbered(0..5),
        "avro",
        address,
        "request-timeout = 3600000",
    );
    let _unanswered = await_calls(&mut sending, &calls, 1);
    sending.run(|sink, waker| sink.stop(waker)).unwrap();
    assert_eq!(drain(&sending.channel), numbered(0..5));

    let silent = TcpListener::bind(own_address()).unwrap();
    let mut sending = Sending::new(
        &numbered(0..5),
        "avro",
        silent.local_addr().unwrap(),
        "connect-timeout = 1000",
    );
    assert!(sending.deliver().unwrap_err().contains("within 1000 ms"));
}

#[test]
fn a_batch_that_is_too_large_is_split_and_such_an_event_is_set_aside() {
    let small: Vec<_> = (0..300).map(|n| Event::new(format!("{n:200}"))).collect();
    let large = Event::new(vec![7; 9000]);
    for (kind, _) in KINDS {
        let source = Served::new(kind, "maxRequestBytes = 5000");
        let events = [&small[..150], std::slice::from_ref(&large), &small[150..]].concat();
        let mut sending = Sending::new(&events, kind, source.address, "");
        // Thrift has no handshake, so there the sink learns the limit by passing it.
        sending.deliver().unwrap();
        assert!(drain(&source.channel) == small);
        let [letter] = &drain(&sending.dead_letters)[..] else {
            panic!("not one dead letter")
        };
        assert_eq!(letter.body, large.body);
        assert!(
            letter
                .headers
                .get(REASON_HEADER)
                .unwrap()
                .contains("is 5000")
        );
    }
}

#[test]
fn a_receiver_that_keeps_filling_up_gets_each_event_once_and_in_order() {
    for (kind, _) in KINDS {
        let source = Served::on(memory(250, Duration::ZERO), kind, "");
        let mut sending = Sending::new(&numbered(0..2000), kind, source.address, "batch-size = 70");
        let (mut received, mut failures) = (Vec::new(), 0);
        while sending.deliver().is_err() {
            received.extend(drain(&source.channel));
            failures += 1;
        }
        received.extend(drain(&source.channel));
        assert!(failures > 0 && received == numbered(0..2000), "{kind}");
    }
}

#[test]
fn a_connection_is_renewed_after_its_interval_and_after_the_receiver_closes_it() {
    for (source_keys, sink_keys) in [
        ("", "reset-connection-interval = 1"),
        ("idleTimeout = 500", ""),
    ] {
        let source = Served::new("avro", source_keys);
        let mut sending = Sending::new(&numbered(0..5), "avro", source.address, sink_keys);
        sending.deliver_with_retries();
        std::thread::sleep(Duration::from_secs(1));
        wait_for("a second connection", || {
            put(&sending.channel, &numbered(5..6));
            sending.deliver_with_retries();
            source.count("connections") > 1 || {
                std::thread::sleep(Duration::from_secs(1));
                false
            }
        });
        assert_eq!(
            source.channel.stats().events,
            sending.channel.stats().taken_events
        );
    }
}

#[test]
fn several_sinks_on_one_channel_that_keep_rolling_back_send_each_event_once() {
    for (kind, _) in KINDS {
        keep_rolling_back(kind);
    }
}

fn keep_rolling_back(kind: &str) {
    let (source, channel) = (Served::new(kind, ""), roomy());
    let mut rng = fastrand::Rng::with_seed(1);
    let start = |rng: &mut fastrand::Rng| {
        let keys = format!("batch-size = {}", rng.usize(1..60));
        Sending::on(channel.clone(), kind, source.address, &keys)
    };
    let (mut sinks, mut total) = ([(); 3].map(|()| start(&mut rng)), 0);
    wait_for("many repeats", || {
        put(&channel, &numbered(total..total + 1000));
        total += 1000;
        let mut rollbacks = 3;
        while channel.stats().events > 0 {
            let sending = &mut sinks[rng.usize(..3)];
            let is_receiver_ahead = source.channel.stats().events > channel.stats().taken_events;
            if is_receiver_ahead && rollbacks > 0 && rng.u8(..10) == 0 {
                (*sending, rollbacks) = (start(&mut rng), rollbacks - 1);
            }
            sending.sink.poll(&sending.signal.waker()).unwrap();
        }
        source.count("repeats skipped") > 1000
    });
    let mut received = drain(&source.channel);
    received.sort_by_key(|event| (event.body.len(), event.body.clone()));
    assert!(received == numbered(0..total));
}

#[test]
fn a_sender_that_reuses_numbers_is_not_taken_for_its_original() {
    let source = Served::new("avro", "");
    let send = |channel: Channel, events: &[Event]| {
        put(&channel, events);
        Sending::on(channel, "avro", source.address, "")
            .deliver()
            .unwrap();
        drain(&source.channel)
    };
    let open = |disk: &SimDisk| {
        let mut config = FileChannelConfig::new("/channel");
        config.disk = disk.shared();
        Channel::from(FileChannel::open_with(config).unwrap())
    };
    // A memory channel counts from zero each time.
    assert_eq!(send(roomy(), &numbered(0..10)), numbered(0..10));
    assert_eq!(send(roomy(), &numbered(10..20)), numbered(10..20));

    let disk = SimDisk::new(1);
    let original = open(&disk);
    put(&original, &numbered(0..10));
    let [clone, backup] = [2, 3].map(|seed| disk.fork(seed));
    assert_eq!(send(original.clone(), &numbered(10..20)), numbered(0..20));
    // The receiver has the backlog that they share, as it would after a crash of the original.
    assert_eq!(send(open(&clone), &numbered(20..30)), numbered(20..30));
    assert_eq!(send(original, &numbered(30..40)), numbered(30..40));
    // This one is behind what the original said it was done with, so it all comes again.
    assert_eq!(
        send(open(&backup), &numbered(40..50)),
        [numbered(0..10), numbered(40..50)].concat()
    );
}
