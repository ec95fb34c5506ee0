//! Avro and Thrift against real Flume, in both directions.

use std::fmt::Write as _;
use std::net::{SocketAddr, TcpStream};

use penstock::Event;

use super::flume::{Flume, java};
use crate::net::rig::{Served, drain, own_address};
use crate::rpc::rig::{LAYERINGS, Sending, keys_of_both_ends, numbered};
use crate::rpc::samples;
use crate::support::{PENSTOCK, Process, Sandbox};

/// Java keeps headers in no order.
fn with_sorted_headers(events: Vec<Event>) -> Vec<Event> {
    let sorted = |event: Event| {
        let mut headers: Vec<_> = event.headers.view().iter().collect();
        headers.sort_unstable();
        Event {
            headers: headers.into_iter().collect(),
            body: event.body,
        }
    };
    events.into_iter().map(sorted).collect()
}

/// A Flume agent of several pipelines, each a source, a memory channel and a sink.
#[derive(Default)]
struct Relays {
    config: String,
    addresses: Vec<SocketAddr>,
}

impl Relays {
    /// Adds a pipeline that sends to `to`, and returns where it listens.
    fn add(
        &mut self,
        kind: &str,
        [source, sink]: &[String; 2],
        capacity: usize,
        to: SocketAddr,
    ) -> SocketAddr {
        let (n, address) = (self.addresses.len(), own_address());
        let (ip, port, to_ip, to_port) = (address.ip(), address.port(), to.ip(), to.port());
        for (part, keys) in [
            (
                "sources.r",
                format!("type = {kind}\nchannels = c{n}\nbind = {ip}\nport = {port}\n{source}"),
            ),
            (
                "channels.c",
                format!("type = memory\ncapacity = 100000\ntransactionCapacity = {capacity}"),
            ),
            (
                "sinks.k",
                format!(
                    "type = {kind}\nchannel = c{n}\nhostname = {to_ip}\nport = {to_port}\nbatch-size = {capacity}\n{sink}"
                ),
            ),
        ] {
            for line in keys.lines().filter(|line| !line.is_empty()) {
                writeln!(self.config, "a1.{part}{n}.{line}").unwrap();
            }
        }
        self.addresses.push(address);
        address
    }

    fn start(mut self, sandbox: &Sandbox) -> Flume {
        for (kind, letter) in [("sources", 'r'), ("channels", 'c'), ("sinks", 'k')] {
            let names: Vec<_> = (0..self.addresses.len())
                .map(|n| format!("{letter}{n}"))
                .collect();
            writeln!(self.config, "a1.{kind} = {}", names.join(" ")).unwrap();
        }
        let mut flume = Flume::start(&sandbox.path("flume"), &self.config);
        for address in self.addresses {
            flume.wait_until("its sources", || TcpStream::connect(address).is_ok());
        }
        flume
    }
}

fn received(flume: &mut Flume, source: &Served, count: usize) -> Vec<Event> {
    flume.wait_until("its sink", || source.channel.stats().events >= count as u64);
    with_sorted_headers(drain(&source.channel))
}

#[test]
#[ignore = "needs Flume"]
fn events_pass_intact_from_our_sink_through_flume_to_our_source_in_every_layering() {
    let (sandbox, mut relays) = (Sandbox::new(&[]), Relays::default());
    let pipelines = LAYERINGS.map(|(kind, keys, has_tls)| {
        let keys = keys_of_both_ends(keys, has_tls);
        let source = Served::new(kind, &keys[0]);
        (
            kind,
            relays.add(kind, &keys, 100, source.address),
            keys,
            source,
        )
    });
    let mut flume = relays.start(&sandbox);
    let events = [samples(), numbered(0..5000)].concat();
    for (kind, relay, [_, keys], _) in &pipelines {
        assert_eq!(
            Sending::new(&events, kind, *relay, keys).deliver(),
            Ok(()),
            "{kind} {keys}"
        );
    }
    for (kind, _, [_, keys], source) in &pipelines {
        assert!(
            received(&mut flume, source, events.len()) == events,
            "{kind} {keys}"
        );
    }
}

#[test]
#[ignore = "needs Flume"]
fn what_flume_refuses_for_good_is_split_or_set_aside() {
    let (sandbox, mut relays) = (Sandbox::new(&[]), Relays::default());
    let pipelines = ["avro", "thrift"].map(|kind| {
        let source = Served::new(kind, "");
        (
            kind,
            relays.add(kind, &Default::default(), 30, source.address),
            source,
        )
    });
    let mut flume = relays.start(&sandbox);
    for (kind, relay, source) in &pipelines {
        let mut sending = Sending::new(&numbered(0..1000), kind, *relay, "");
        assert!(!sending.deliver_with_retries().is_empty());
        assert!(
            received(&mut flume, source, 1000) == numbered(0..1000),
            "{kind}"
        );
    }

    let [(_, avro_relay, avro_source), (_, relay, source)] = &pipelines;
    let events = [16_384_001, 16_383_900].map(|bytes| Event::new(vec![7; bytes]));
    let mut sending = Sending::new(&events, "thrift", *relay, "");
    sending.deliver().unwrap();
    assert_eq!(sending.dead_letters.stats().events, 1);
    assert!(received(&mut flume, source, 1) == events[1..]);

    sandbox.write("lines", "line\n".repeat(500));
    let args = format!(
        "avro-client -H {} -p {} -F lines",
        avro_relay.ip(),
        avro_relay.port()
    );
    Process::start(&mut sandbox.command(PENSTOCK, &args))
        .wait()
        .exited(0);
    assert!(received(&mut flume, avro_source, 500) == vec![Event::new("line"); 500]);
}

#[test]
#[ignore = "needs Flume"]
fn flumes_sdk_sends_to_our_source_in_every_layering() {
    let (sandbox, mut send) = (Sandbox::new(&[]), java(256));
    send.arg("Send");
    let sources = LAYERINGS.map(|(kind, keys, has_tls)| {
        let [source_keys, client_keys] = keys_of_both_ends(keys, has_tls);
        let source = Served::new(kind, &source_keys);
        let (client, address) = (kind.replace("avro", "default"), source.address);
        let file = sandbox.path(address.to_string());
        sandbox.write(
            &file,
            format!("client.type = {client}\nhosts = h\nhosts.h = {address}\n{client_keys}"),
        );
        send.arg(file);
        source
    });
    Process::start(&mut send).wait().exited(0);
    for (source, layering) in sources.iter().zip(LAYERINGS) {
        assert!(
            with_sorted_headers(drain(&source.channel)) == samples(),
            "{layering:?}"
        );
    }
}

#[test]
#[ignore = "needs Flume"]
fn avros_own_client_and_server_shake_hands_with_ours_when_the_hashes_differ() {
    let (source, relay) = (Served::new("avro", ""), own_address());
    let mut command = java(256);
    command.arg("OtherProtocol");
    for address in [relay, source.address] {
        command.args([address.ip().to_string(), address.port().to_string()]);
    }
    let java = Process::start(&mut command);
    java.wait_for_log("listening");
    Sending::new(&samples(), "avro", relay, "")
        .deliver()
        .unwrap();
    assert!(with_sorted_headers(drain(&source.channel)) == samples());
}
