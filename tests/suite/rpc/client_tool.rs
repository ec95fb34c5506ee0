//! `penstock avro-client`.

use std::fs::File;

use penstock::Event;

use crate::net::rig::{Served, bodies, drain, own_address};
use crate::support::{PENSTOCK, Process, Sandbox};

fn target(source: &Served) -> String {
    format!(
        "avro-client -H {} -p {}",
        source.address.ip(),
        source.address.port()
    )
}

#[test]
fn it_sends_a_file_or_standard_input_with_headers() {
    let (sandbox, source) = (Sandbox::new(&[]), Served::new("avro", ""));
    sandbox.write("lines", b"\xef\xbb\xbfone\r\n\n\xfftwo");
    sandbox.write("headers", "město = Plzeň\n");
    let expected = [&b"one"[..], b"", b"\xfftwo"].map(Event::new);
    let args = target(&source);
    sandbox
        .run(&format!(
            "{args} -F lines -R headers --conf conf -Xmx20m -Dflume.root.logger=INFO"
        ))
        .exited(0);
    assert_eq!(
        drain(&source.channel),
        expected
            .clone()
            .map(|event| event.with_header("město", "Plzeň"))
    );
    let lines = File::open(sandbox.path("lines")).unwrap();
    Process::start(sandbox.command(PENSTOCK, &args).stdin(lines))
        .wait()
        .exited(0);
    assert_eq!(drain(&source.channel), expected);
}

#[test]
fn it_renames_a_directorys_files_only_once_they_are_delivered() {
    let (sandbox, source) = (Sandbox::new(&[]), Served::new("avro", ""));
    sandbox.write("in/a", "one\n");
    sandbox.write("in/b", "two\n");
    let nobody = own_address();
    let args = format!(
        "avro-client -H {} -p {} --dirname in",
        nobody.ip(),
        nobody.port()
    );
    sandbox
        .run(&args)
        .exited(1)
        .says("stopped after 0 events")
        .says("refused");
    assert_eq!(sandbox.list("in"), ["a", "b"]);
    for _ in 0..2 {
        sandbox
            .run(&format!("{} --dirname in", target(&source)))
            .exited(0);
    }
    assert_eq!(sandbox.list("in"), ["a.COMPLETED", "b.COMPLETED"]);
    assert_eq!(bodies(&drain(&source.channel)), ["one", "two"]);
}

#[test]
fn client_properties_choose_the_protocol_and_the_hosts() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("lines", "one\ntwo\n");
    for (kind, client, hosts, keys) in [
        ("thrift", "thrift", "up", "protocol = binary"),
        (
            "avro",
            "default_failover",
            "down up",
            "compression-type = deflate",
        ),
        ("avro", "default_loadbalance", "down up", ""),
    ] {
        let source = Served::new(kind, keys);
        let (up, down) = (source.address, own_address());
        sandbox.write("client", format!("client.type = {client}\nhosts = {hosts}\nhosts.up = {up}\nhosts.down = {down}\n{keys}"));
        sandbox
            .run("avro-client -P client -F lines")
            .exited(0)
            .never_says("warning");
        assert_eq!(bodies(&drain(&source.channel)), ["one", "two"]);
    }
}

#[test]
fn what_it_cannot_send_is_a_failure() {
    let (sandbox, source) = (
        Sandbox::new(&[]),
        Served::new("avro", "maxRequestBytes = 2000"),
    );
    let args = target(&source);
    sandbox
        .run(&format!("{args} -F missing"))
        .exited(1)
        .says("missing");
    sandbox.write("lines", format!("short\n{}\n", "x".repeat(3000)));
    sandbox
        .run(&format!("{args} -F lines"))
        .exited(1)
        .says("stopped after 1 event:")
        .says("is 2000");
    sandbox.run("avro-client -F lines").exited(2);
}
