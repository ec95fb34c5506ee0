//! Monitoring against real Flume and promtool.

use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::flume::{Flume, java};
use crate::monitoring::rig::{Watched, at, configuration, count, lines, penstock};
use crate::net::client::Http;
use crate::net::rig::own_address;
use crate::support::{Process, Sandbox, wait_for};

/// Runs `test`, and all that it starts, in a network namespace that has only loopback. Flume's
/// monitoring server, and ours with Flume's options, listen on all interfaces.
#[allow(unsafe_code)]
pub fn with_only_loopback(test: fn()) {
    let thread = std::thread::spawn(move || {
        // SAFETY: it takes no pointer, and changes only this thread's view of the network.
        let result = unsafe { libc::unshare(libc::CLONE_NEWNET) };
        assert_eq!(result, 0, "a network namespace needs root");
        let mut ip = Command::new("sh");
        ip.args(["-c", "PATH=$PATH:/usr/sbin ip link set lo up"]);
        assert!(ip.status().unwrap().success());
        test();
    });
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// A pipeline with most kinds of component, whose avro source listens at the address returned.
fn pipeline(sandbox: &Sandbox) -> (String, SocketAddr) {
    sandbox.write("in/a", lines(250));
    sandbox.write("logs/a.log", lines(30));
    let dir = sandbox.path("").display().to_string();
    let listening = |kind: &str, host_key, address| {
        format!("type = {kind}; channels = c3; {}", at(host_key, address))
    };
    let avro = own_address();
    let text = configuration(&[
        (
            "sources.spool",
            &format!("type = spooldir; channels = c1; batchSize = 100; spoolDir = {dir}in"),
        ),
        (
            "sources.tail",
            &format!(
                "type = TAILDIR; channels = c2 c4; filegroups = f; filegroups.f = {dir}logs/a.log; \
                 positionFile = {dir}positions.json"
            ),
        ),
        ("sources.avro", &listening("avro", "bind", avro)),
        ("sources.http", &listening("http", "bind", own_address())),
        (
            "sources.netcat",
            &listening("netcat", "bind", own_address()),
        ),
        (
            "sources.udp",
            &listening("syslogudp", "host", own_address()),
        ),
        (
            "sources.syslog",
            &listening("syslogtcp", "host", own_address()),
        ),
        (
            "sources.exec",
            "type = exec; channels = c5; command = echo hello",
        ),
        (
            "sources.stress",
            "type = org.apache.flume.source.StressSource; channels = c5; maxTotalEvents = 1",
        ),
        (
            "channels.c1",
            &format!("type = file; dataDirs = {dir}d1; checkpointDir = {dir}p1"),
        ),
        ("channels.c2", "type = memory; capacity = 240"),
        (
            "channels.c3",
            "type = memory; capacity = 1000; transactionCapacity = 1000",
        ),
        (
            "channels.c4",
            &format!("type = spillablememory; dataDirs = {dir}d4; checkpointDir = {dir}p4"),
        ),
        ("channels.c5", "type = memory"),
        (
            "sinks.roll",
            &format!(
                "type = file_roll; channel = c1; sink.directory = {dir}out; sink.rollInterval = 0"
            ),
        ),
        (
            "sinks.down",
            &format!(
                "type = avro; channel = c2; {}",
                at("hostname", own_address())
            ),
        ),
        ("sinks.null", "type = null; channel = c3"),
        (
            "sinks.post",
            &format!(
                "type = http; channel = c4; endpoint = http://{}/",
                own_address()
            ),
        ),
        ("sinks.logger", "type = logger; channel = c5"),
    ]);
    (text, avro)
}

/// Counts that both agents must come to.
const SETTLED: &[(&str, u64)] = &[
    ("SOURCE.spool EventReceivedCount", 250),
    ("SOURCE.spool EventAcceptedCount", 250),
    ("SOURCE.spool AppendBatchReceivedCount", 3),
    ("SOURCE.spool AppendBatchAcceptedCount", 3),
    ("SOURCE.tail EventAcceptedCount", 30),
    ("SOURCE.avro EventReceivedCount", 250),
    ("SOURCE.avro EventAcceptedCount", 250),
    ("SOURCE.avro AppendReceivedCount", 1),
    ("SOURCE.avro AppendAcceptedCount", 1),
    ("SOURCE.avro AppendBatchReceivedCount", 1),
    ("SOURCE.avro AppendBatchAcceptedCount", 1),
    ("CHANNEL.c1 ChannelCapacity", 1_000_000),
    ("CHANNEL.c1 ChannelSize", 0),
    ("CHANNEL.c1 EventPutAttemptCount", 250),
    ("CHANNEL.c1 EventPutSuccessCount", 250),
    ("CHANNEL.c1 EventTakeSuccessCount", 250),
    ("CHANNEL.c1 Closed", 0),
    ("CHANNEL.c2 ChannelSize", 30),
    ("SINK.roll EventDrainAttemptCount", 250),
    ("SINK.roll EventDrainSuccessCount", 250),
    ("SINK.roll ConnectionCreatedCount", 1),
    ("SINK.down EventDrainSuccessCount", 0),
];

/// As HTTP/1.0, so that Jetty sends no chunks.
fn scrape(port: u16) -> Value {
    use std::io::Read;
    let mut client = Http::connect((Ipv4Addr::LOCALHOST, port).into());
    client.write(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut answer = String::new();
    client.0.read_to_string(&mut answer).unwrap();
    serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap_or_default()
}

#[test]
#[ignore = "needs Flume and root"]
fn flumes_json_and_ours_have_the_same_keys_and_counts_for_the_same_pipeline() {
    with_only_loopback(|| {
        let sandboxes = [(); 2].map(|()| Sandbox::new(&["out"]));
        let [(theirs, their_avro), (ours, our_avro)] = sandboxes.each_ref().map(pipeline);
        let small = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];
        let mut command = java(256);
        command.args(small).args([
            "-Dflume.monitoring.type=http",
            "-Dflume.monitoring.port=5000",
        ]);
        let mut flume = Flume::start_with(command, &sandboxes[0].path("flume"), &theirs);
        sandboxes[1].write("agent.conf", ours);
        let args = "agent -f agent.conf -Dflume.monitoring.type=http";
        let agent = Watched::run(&mut penstock(&sandboxes[1], args));
        assert_eq!(agent.address.to_string(), "0.0.0.0:41414");

        flume.wait_for_port(5000);
        flume.wait_until("its source", || {
            std::net::TcpStream::connect(their_avro).is_ok()
        });
        let mut send = java(128);
        send.args(small).arg("Send");
        for (sandbox, address) in sandboxes.iter().zip([their_avro, our_avro]) {
            sandbox.write(
                "client",
                format!("hosts = h\nhosts.h = {address}\nbatch-size = 1000"),
            );
            send.arg(sandbox.path("client"));
        }
        Process::start(&mut send).wait().exited(0);

        let keys = |json: &Value| {
            let objects = json.as_object().into_iter().flatten();
            let keys = objects.flat_map(|(component, object)| {
                assert!(object.as_object().unwrap().values().all(Value::is_string));
                let keys = object.as_object().unwrap().keys();
                keys.map(move |key| format!("{component} {key}"))
            });
            keys.collect::<BTreeSet<_>>()
        };
        let is_settled = |json: &Value| {
            let keys = keys(json);
            let has = |&(key, value): &(&str, u64)| keys.contains(key) && count(json, key) == value;
            SETTLED.iter().all(has) && count(json, "SINK.down ConnectionFailedCount") > 0
        };
        flume.wait_until("its counts", || is_settled(&scrape(5000)));
        wait_for("our counts", || is_settled(&scrape(41414)));
        // A component is listed only once it has started.
        let ours = scrape(41414);
        let components = |json: &Value| json.as_object().unwrap().len();
        flume.wait_until("its components", || {
            components(&scrape(5000)) >= components(&ours)
        });
        let theirs = scrape(5000);
        let difference = &keys(&theirs) ^ &keys(&ours);
        assert!(difference.is_empty(), "{difference:?}\n{theirs}");
        for (component, key) in [
            ("CHANNEL.c2", "ChannelFillPercentage"),
            ("CHANNEL.c1", "Open"),
            ("SINK.roll", "Type"),
        ] {
            assert_eq!(theirs[component][key], ours[component][key]);
        }

        // As Flume does, an agent with these options runs on if the port is taken.
        let second = Sandbox::new(&["out"]);
        second.write("agent.conf", pipeline(&second).0);
        let second = Process::start(&mut penstock(&second, args));
        second.wait_for_log("cannot serve metrics on 0.0.0.0:41414");
        second.wait_for_log("a1 started");
    });
}

pub const ODD_NAME: &str = "<img/src=x/onerror=alert(1)>\"\\北";

/// [`ODD_NAME`] as a properties file needs it.
pub fn odd_sink() -> String {
    format!(
        "sinks.{}",
        ODD_NAME.replace('\\', "\\\\").replace('=', "\\=")
    )
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_prometheus_text() {
    let sandbox = Sandbox::new(&["out"]);
    let odd = configuration(&[(&odd_sink(), "type = null; channel = c5")]);
    let odd = odd.replace("a1.sinks =", "a1.sinks = roll down null post logger");
    let agent = Watched::start(&sandbox, &(pipeline(&sandbox).0 + &odd));
    agent.wait_for_count("SINK.roll EventDrainSuccessCount", 250);
    let text = agent.prometheus();
    assert!(text.contains("onerror") && text.contains("_bucket{"));
    sandbox.write("metrics", text);

    let in_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join(".peers");
    let peers = std::env::var_os("PENSTOCK_PEERS").map_or_else(in_checkout, PathBuf::from);
    let mut promtool = sandbox.command(peers.join("promtool/promtool"), "check metrics");
    promtool.stdin(fs::File::open(sandbox.path("metrics")).unwrap());
    let checked = Process::start(&mut promtool).wait().exited(0);
    assert_eq!(checked.stdout + &checked.stderr, "");
}
