//! The netcat and syslog sources.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, UdpSocket};
use std::time::Duration;

use rustix::process::Signal;

use super::client::connect;
use super::rig::{Served, address_of, agent_config, bodies, drain, memory, shown};
use crate::source_rig::{numbered, text};
use crate::support::{Sandbox, wait_for};

/// Sends `bytes`, and gives all that the source answers.
fn talk(address: SocketAddr, bytes: &[u8]) -> Vec<u8> {
    let (mut stream, mut answer) = (connect(address), Vec::new());
    stream.write_all(bytes).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    answer
}

fn udp_client(source: &Served) -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(source.address).unwrap();
    socket
}

#[test]
fn netcat_answers_each_line_once_even_a_cut_or_unterminated_one() {
    let source = Served::new("netcat", "max-line-length = 4");
    assert_eq!(
        talk(source.address, b"a\r\n\nabcde\n\xfflast"),
        b"OK\nOK\nOK\nOK\n"
    );
    assert_eq!(
        bodies(&drain(&source.channel)),
        ["a", "", "abc", "de", "\u{fffd}la", "st"]
    );
    assert_eq!(source.count("lines cut"), 2);

    let source = Served::new("netcat", "ack-every-event = false \n encoding = GBK");
    assert_eq!(talk(source.address, b"\xd6\xd0\n"), b"");
    assert_eq!(bodies(&source.expect(1)), ["中"]);

    let source = Served::new("netcat", "encoding = UTF-16");
    assert_eq!(
        talk(source.address, b"\xff\xfe\x0a\x01\r\0\n\0"),
        b"\0O\0K\0\n"
    );
    assert_eq!(bodies(&source.expect(1)), ["Ċ"]);
}

#[test]
fn a_full_channel_pushes_back_and_a_client_that_reads_late_misses_nothing() {
    let keys = "maxBufferedBytes = 65536";
    let source = Served::on(memory(20_000, Duration::ZERO), "netcat", keys);
    let lines = numbered("line", 0..200_000);
    let (address, input) = (source.address, text(&lines));
    let client = std::thread::spawn(move || talk(address, input.as_bytes()));
    wait_for("a full channel", || source.count("events read") > 20_000);
    assert!(source.count("events read") < 50_000);
    assert!(bodies(&source.expect(lines.len())) == lines);
    assert!(client.join().unwrap() == b"OK\n".repeat(lines.len()));
}

#[test]
fn netcat_tells_a_client_past_the_limit_and_closes_an_idle_one() {
    let source = Served::new("netcat", "maxConnections = 1");
    let mut first = connect(source.address);
    first.write_all(b"a\n").unwrap();
    assert_eq!(bodies(&source.expect(1)), ["a"]);
    let mut refusal = String::new();
    connect(source.address)
        .read_to_string(&mut refusal)
        .unwrap();
    assert_eq!(refusal, "FAILED: too many connections\n");
    first.write_all(b"b\n").unwrap();
    assert_eq!(bodies(&source.expect(1)), ["b"]);

    let source = Served::new("netcat", "idleTimeout = 50");
    assert_eq!(connect(source.address).read(&mut [0]).unwrap(), 0);
}

#[test]
fn unfinished_messages_past_the_budget_end_only_their_own_connection() {
    let source = Served::new(
        "syslogtcp",
        "maxBufferedBytes = 65536 \n eventSize = 1000000",
    );
    let (mut modest, mut greedy) = (connect(source.address), connect(source.address));
    modest.write_all(b"<8>- h mod").unwrap();
    greedy.write_all(&[b'x'; 40_000]).unwrap();
    assert!(!matches!(greedy.read(&mut [0]), Ok(1..)));
    assert_eq!(
        source.expect(1)[0].headers.get("flume.syslog.status"),
        Some("Incomplete")
    );
    modest.write_all(b"est\n").unwrap();
    assert_eq!(bodies(&source.expect(1)), ["modest"]);
}

#[test]
fn stopping_keeps_what_a_syslog_sender_has_sent() {
    let mut source = Served::new("syslogtcp", "");
    let mut senders = [(); 5].map(|()| connect(source.address));
    for sender in &mut senders {
        sender
            .write_all(text(&numbered("<8>- h", 0..1000)).as_bytes())
            .unwrap();
    }
    source.stop();
    assert_eq!(drain(&source.channel).len(), 5000);
}

#[test]
fn syslog_sources_tell_where_a_message_came_from() {
    let keys = "portHeader = port \n clientIPHeader = ip \n keepFields = hostname, priority";
    let source = Served::new("multiport_syslogtcp", keys);
    for port in [source.address.port(), source.address.port() + 1] {
        talk(
            (source.address.ip(), port).into(),
            b"<9>1970-01-01T00:00:00Z h x",
        );
        assert_eq!(
            shown(&source.expect(1)[0]),
            format!(
                "{{Facility=1, Priority=9, Severity=1, host=h, ip=127.0.0.1, port={port}, timestamp=0}} <9>h x"
            )
        );
    }
    let source = Served::new(
        "syslogudp",
        "clientHostnameHeader = from \n timeZone = +01:00",
    );
    udp_client(&source)
        .send(b"<9>1970-01-01T01:00:01 h two\nlines\n\0")
        .unwrap();
    let event = &source.expect(1)[0];
    assert_eq!(
        (event.headers.get("timestamp"), &*event.body),
        (Some("1000"), &b"two\nlines"[..])
    );
    assert!(event.headers.get("from").unwrap().starts_with("localhost"));
}

#[test]
fn a_custom_shape_is_tried_before_the_standard_ones() {
    let keys = r"timeZone = UTC
        format.regex = <(\\d+)>()\\[(.*?)\\] (\\w+): (.*)
        format.search = /
        format.replace = -
        format.dateFormat = yyyy-MM-dd HH:mm:ss";
    let source = Served::new("syslogtcp", keys);
    talk(source.address, b"<9>[1970/01/01 00:00:02] h: x\n<9>- h y\n");
    assert_eq!(
        source.expect(2).iter().map(shown).collect::<Vec<_>>(),
        [
            "{Facility=1, Severity=1, host=h, priority=9, timestamp=2000} x",
            "{Facility=1, Severity=1, host=h, priority=9} y"
        ]
    );
}

#[test]
fn netcatudp_keeps_every_line_of_a_large_datagram() {
    let source = Served::new("netcatudp", "remoteAddress = from");
    let (client, long) = (udp_client(&source), "x".repeat(60_000));
    client.send(format!("a\r\n{long}").as_bytes()).unwrap();
    let events = source.expect(2);
    assert_eq!(bodies(&events), ["a", &long]);
    let from = format!("/{}", client.local_addr().unwrap());
    assert_eq!(events[1].headers.get("from"), Some(&*from));
}

#[test]
fn every_datagram_is_stored_or_counted_as_dropped() {
    let keys = "maxBufferedBytes = 65536 \n receiveBufferBytes = 8192";
    let source = Served::on(memory(50, Duration::ZERO), "syslogudp", keys);
    let client = udp_client(&source);
    for _ in 0..900 {
        client.send(&[b'x'; 1000]).unwrap();
    }
    let mut stored = 0;
    wait_for("all to be accounted for", || {
        stored += drain(&source.channel).len() as u64;
        stored + source.count("datagrams dropped") == 900
    });
    assert!((1..900).contains(&stored));
}

#[test]
fn stopping_with_a_full_channel_stores_and_answers_what_was_received() {
    let sandbox = Sandbox::new(&["out"]);
    let config = agent_config("netcat", "").replace("a1.sinks = k1", "a1.channels.c1.capacity = 1");
    sandbox.write("agent.conf", config);
    let agent = sandbox.start("agent -f agent.conf");
    let mut client = connect(address_of(&agent));
    client.write_all(b"a\n").unwrap();
    client.read_exact(&mut [0; 3]).unwrap();
    client.write_all(b"b\nc\n").unwrap();
    agent.stop(Signal::TERM).says("3 left");
    client.read_exact(&mut [0; 6]).unwrap();
}
