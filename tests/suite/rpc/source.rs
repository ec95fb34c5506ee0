//! The `avro` and `thrift` sources.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use flate2::{Compression, Decompress, FlushDecompress, write::ZlibEncoder};
use penstock::disk::{Fault, SimDisk};
use penstock::internal::codec::rpc::{Answer, Dialect, write_handshake};
use penstock::internal::config::Settings;
use penstock::internal::connectors;
use penstock::internal::net::tls::{CLIENT_KEYS, ClientOptions};
use penstock::{Event, FileChannel, FileChannelConfig, Limits, MemoryChannel, internal::net};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::rig::{KINDS, Wire, assert_all_kept, keys_of_both_ends, numbered};
use crate::net::client::connect;
use crate::net::rig::{Served, drain, memory, shown};

const DEFLATE: &str = "compression-type = deflate";

fn capture(name: &str) -> [Vec<u8>; 2] {
    let dir = format!("{}/tests/wire/{name}", env!("CARGO_MANIFEST_DIR"));
    ["client", "server"].map(|side| std::fs::read(format!("{dir}/{side}.bin")).unwrap())
}

/// Sends `request`, and returns all that comes back before the connection ends.
fn exchange(source: &Served, request: &[u8]) -> Vec<u8> {
    let (mut stream, mut replies) = (connect(source.address), Vec::new());
    let _ = stream
        .write_all(request)
        .and(stream.shutdown(Shutdown::Write));
    let _ = stream.read_to_end(&mut replies);
    replies
}

fn inflate(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(4096);
    Decompress::new(true)
        .decompress_vec(bytes, &mut plain, FlushDecompress::Sync)
        .unwrap();
    plain
}

#[test]
fn recorded_clients_are_answered_as_flume_answered_them() {
    for (name, kind, keys) in [
        ("avro", "avro", ""),
        ("avro-deflate", "avro", DEFLATE),
        ("thrift-compact", "thrift", ""),
        ("thrift-binary", "thrift", "protocol = binary"),
    ] {
        let source = Served::new(kind, keys);
        let [client, server] = capture(name);
        let plain = |bytes: Vec<u8>| {
            if keys == DEFLATE {
                inflate(&bytes)
            } else {
                bytes
            }
        };
        assert_eq!(plain(exchange(&source, &client)), plain(server), "{name}");
        let events: Vec<_> = drain(&source.channel).iter().map(shown).collect();
        let expected = [
            "{host=web-01} first event",
            "{a=1, b=2} second event",
            "{město=北京} \0\x01\x02\u{fffd}",
            "{} ",
            "{} last event",
        ];
        assert_eq!(events, expected);
    }
}

#[test]
fn deflate_inside_tls_is_accepted_as_flume_before_1_10_sends_it() {
    let [source_keys, sink_keys] = keys_of_both_ends(DEFLATE, true);
    let source = Served::new("avro", &source_keys);
    let settings = Settings::from_text(&sink_keys);
    settings.declare(CLIENT_KEYS);
    let tls = ClientOptions::configure(&settings).unwrap().load().unwrap();
    let ([client, server], mut replies) = (capture("avro-deflate"), Vec::new());
    let exchange = async {
        let socket = tokio::net::TcpStream::connect(source.address).await?;
        let mut stream = tls.connect("localhost", socket).await?;
        stream.write_all(&client).await?;
        stream.flush().await?;
        stream.read_to_end(&mut replies).await
    };
    net::runtime().unwrap().block_on(exchange).unwrap();
    assert_eq!(inflate(&replies), inflate(&server));
}

#[test]
fn a_full_channel_answers_failed_and_the_connection_goes_on() {
    for (kind, dialect) in KINDS {
        let source = Served::on(memory(10, Duration::from_millis(20)), kind, "");
        let mut client = Wire::connect(source.address, dialect);
        assert_eq!(client.call(&numbered(0..8)).unwrap(), Answer::Ok);
        assert_eq!(client.call(&numbered(8..16)).unwrap(), Answer::Failed);
        assert_eq!(drain(&source.channel), numbered(0..8));
        assert_eq!(client.call(&numbered(8..16)).unwrap(), Answer::Ok);
        assert_eq!(drain(&source.channel), numbered(8..16));
    }
}

#[test]
fn a_batch_over_the_transaction_capacity_is_accepted() {
    let mut limits = Limits::default();
    limits.transaction_capacity = 7;
    let source = Served::on(MemoryChannel::new(limits).into(), "avro", "");
    let answer = Wire::connect(source.address, Dialect::Avro).call(&numbered(0..100));
    assert_eq!(answer.unwrap(), Answer::Ok);
    assert_eq!(drain(&source.channel), numbered(0..100));
}

#[test]
fn a_call_over_the_limit_is_told_so_and_other_clients_go_on() {
    for (kind, dialect) in KINDS {
        let source = Served::new(kind, "maxRequestBytes = 5000");
        let [mut greedy, mut modest] = [(); 2].map(|()| Wire::connect(source.address, dialect));
        let answer = greedy.call(&[Event::new(vec![0; 20_000])]).unwrap();
        assert!(
            format!("{answer:?}").contains("the limit is 5000"),
            "{answer:?}"
        );
        assert_eq!(modest.call(&numbered(0..3)).unwrap(), Answer::Ok);
        assert_eq!(drain(&source.channel), numbered(0..3));
    }
}

#[test]
fn the_limit_applies_after_decompression() {
    let source = Served::new("avro", &format!("{DEFLATE}\nmaxRequestBytes = 5000"));
    let (event, mut calls) = (Event::new(vec![0; 100_000]), Vec::new());
    write_handshake(0, false, &mut calls);
    Dialect::Avro.write_call(1, None, 1, [(&event).into()].into_iter(), &mut calls);
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::default());
    deflater.write_all(&calls).unwrap();
    let request = deflater.finish().unwrap();
    assert!(request.len() < 5000);
    let replies = inflate(&exchange(&source, &request));
    assert!(String::from_utf8_lossy(&replies).contains("the limit is 5000"));
    assert_eq!(source.channel.stats().events, 0);
}

#[test]
fn the_ip_filter_closes_the_connections_that_it_does_not_admit() {
    let [client, server] = capture("avro");
    for (rules, is_admitted) in [
        ("allow:ip:127.*, deny:ip:*", true),
        ("allow:name:localhost, deny:ip:*", true),
        ("deny:ip:127.*, allow:ip:*", false),
        ("allow:ip:192.0.2.*", false),
    ] {
        let source = Served::new("avro", &format!("ipFilter = true\nipFilterRules = {rules}"));
        assert_eq!(exchange(&source, &client) == server, is_admitted, "{rules}");
        assert_eq!(source.channel.stats().events > 0, is_admitted);
    }
}

#[test]
fn protection_that_cannot_be_given_is_an_error() {
    for (keys, problem) in [
        (
            "type = thrift\nkerberos = true",
            "Kerberos is not supported",
        ),
        ("type = avro\nipFilter = true", "no rules"),
        ("type = avro\nipFilter = yes", "ipFilter"),
        ("type = thrift\nipFilter = true", "cannot honour"),
        ("type = avro\nneedClientAuth = true", "cannot honour"),
        ("type = http\nbearer-token = x", "cannot honour"),
    ] {
        let errors = connectors::SOURCES.from_text(&format!("{keys}\nbind = localhost\nport = 0"));
        assert!(
            errors.err().unwrap().to_string().contains(problem),
            "{keys}"
        );
    }
}

#[test]
fn every_event_answered_ok_survives_a_simulated_power_cut() {
    let mut checked = 0;
    for seed in 0..30 {
        let (kind, dialect) = KINDS[seed as usize % 2];
        let disk = SimDisk::new(seed);
        let open = || {
            let mut config = FileChannelConfig::new("/channel");
            (config.disk, config.max_file_size) = (disk.shared(), 64 << 10);
            config.limits.keep_alive = Duration::ZERO;
            FileChannel::open_with(config).unwrap()
        };
        let mut source = Served::on(open().into(), kind, "");
        let clients = [0, 1, 2].map(|n| (n << 32, Wire::connect(source.address, dialect)));
        disk.fail_after(fastrand::Rng::with_seed(seed).u64(10..120), Fault::PowerCut);
        let threads = clients.map(|(first, mut client)| {
            std::thread::spawn(move || {
                let mut acknowledged = Vec::new();
                client.call_until_failure(first, |events| acknowledged.extend(events));
                acknowledged
            })
        });
        let acknowledged = threads.map(|thread| thread.join().unwrap()).concat();
        source.stop();
        drop(source);
        disk.cut_power();
        disk.heal();
        disk.restart();
        assert_all_kept(&acknowledged, &drain(&open().into()));
        checked += acknowledged.len();
    }
    assert!(checked > 200);
}
