//! Clients that go silent, against a service with less patience than a configured one.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

/// Sends `bytes` and then nothing. Gives what comes back before the source closes the connection.
fn go_silent(bytes: &[u8], keys: &str) -> String {
    let settings = Settings::from_text(keys);
    let (limits, tls) = (
        Limits::configure(&settings),
        ServerOptions::configure(&settings),
    );
    let service = Arc::new(Service {
        dialect: Dialect::Avro,
        request_bytes: 1000,
        stall: Duration::from_millis(20),
        deflates: tls.is_some(),
        tls: tls.map(|tls| tls.load().unwrap()),
        filter: None,
        warnings: limits.warnings.clone(),
    });
    let source = NetworkSource::new(&limits.budget, settings.counters()).unwrap();
    let listener = Listener::bind("127.0.0.1", 0, &limits).unwrap();
    let mut client = TcpStream::connect(listener.address()).unwrap();
    source.serve(listener, move |client, queue| {
        service.clone().serve(client, queue)
    });
    let (deadline, mut answer) = (Duration::from_secs(60), Vec::new());
    client.set_read_timeout(Some(deadline)).unwrap();
    client.write_all(bytes).unwrap();
    client.read_to_end(&mut answer).unwrap();
    limits
        .budget
        .reserve()
        .resize(limits.budget.limit())
        .unwrap();
    String::from_utf8_lossy(&answer).into()
}

#[test]
fn a_call_that_stops_arriving_is_refused_and_gives_its_memory_back() {
    let serial_buffers_and_length = [1, 1, 900].map(u32::to_be_bytes);
    let start = [serial_buffers_and_length.as_flattened(), &[0; 500]].concat();
    assert!(go_silent(&start, "").contains("the call stopped arriving"));
}

#[test]
fn a_client_that_begins_no_handshake_is_closed_under_deflate_too() {
    let stores = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/net/stores");
    let keys = format!("ssl = true\nkeystore = {stores}/server.p12\nkeystore-password = changeit");
    assert_eq!(go_silent(b"", &keys), "");
}
