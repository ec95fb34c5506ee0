//! Monitoring against real Flume, promtool and Chromium.

use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::chromium::Chromium;
use super::flume::{Flume, java};
use crate::monitoring::rig::{Watched, at, configuration, count, lines, penstock};
use crate::net::client::{Http, request};
use crate::net::rig::own_address;
use crate::support::{Process, Sandbox, wait_for};

/// Runs `test`, and all that it starts, in a network namespace that has only loopback. Flume's
/// monitoring server, and ours with Flume's options, listen on all interfaces.
#[allow(unsafe_code)]
fn with_only_loopback(test: fn()) {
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

const ODD_NAME: &str = "<img/src=x/onerror=alert(1)>\"\\北";

/// [`ODD_NAME`] as a properties file needs it.
fn odd_sink() -> String {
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

/// One source for 64 channels, each with its sink. The first sink has an odd name, and the last a
/// peer that never answers.
fn wide(hung: SocketAddr) -> String {
    let names: Vec<_> = (0..64).map(|n| format!("c{n}")).collect();
    let source = format!(
        "type = stress; size = 9; maxEventsPerSecond = 20; channels = {}",
        names.join(" ")
    );
    let mut components = vec![("sources.r1".into(), source)];
    for (n, name) in names.iter().enumerate() {
        components.push((
            format!("channels.{name}"),
            "type = memory; capacity = 100000".into(),
        ));
        let null = format!("type = null; channel = {name}");
        components.push(match n {
            0 => (odd_sink(), null),
            63 => (
                "sinks.hung".into(),
                format!(
                    "type = http; channel = c63; requestTimeout = 600000; endpoint = http://{hung}/"
                ),
            ),
            _ => (format!("sinks.k{n}"), null),
        });
    }
    let components = components
        .iter()
        .map(|(name, keys): &(String, String)| (&**name, &**keys));
    configuration(&components.collect::<Vec<_>>())
}

#[test]
#[ignore = "needs Chromium and root"]
fn the_page_draws_the_agent_marks_what_is_stuck_and_notices_its_end() {
    with_only_loopback(|| {
        let sandbox = Sandbox::new(&[]);
        let hung = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let agent = Watched::start(&sandbox, &wide(hung.local_addr().unwrap()));
        let mut page = Chromium::start(&sandbox);
        let health = || Http::connect(agent.address).send(&request("GET /health", "", b""));
        wait_for("the sink to count as stuck", || {
            health().unwrap().status() == 503
        });

        let url = format!("http://{}/", agent.address);
        page.call("Page.navigate", json!({"url": url}));
        page.wait_until("document.querySelectorAll('.card').length == 129");
        let points = page.evaluate("document.querySelector('#in polyline').points.length");
        assert!(
            points.as_u64().unwrap() >= 4,
            "history starts with the agent"
        );
        let texts = |page: &mut Chromium, selector: &str| {
            page.evaluate(&format!(
                "[...document.querySelectorAll('{selector}')].map(it => it.textContent)"
            ))
        };
        assert_eq!(texts(&mut page, ".card.bad .name"), json!(["c63", "hung"]));
        assert_eq!(
            texts(&mut page, "#troubles a"),
            json!(["sink hung", "channel c63"])
        );
        assert_eq!(texts(&mut page, ".sink .name")[0], ODD_NAME);
        assert_eq!(
            page.evaluate("document.querySelectorAll('main img').length"),
            0
        );
        assert_eq!(
            page.evaluate("document.querySelectorAll('.edges path[d]').length"),
            128
        );
        page.wait_until("parseFloat(document.querySelector('#in b').textContent) > 0");
        let waiting = page.evaluate("document.querySelector('#waiting b').textContent");
        page.wait_until(&format!(
            "document.querySelector('#waiting b').textContent != {waiting}"
        ));

        let mut backgrounds = BTreeSet::new();
        for (width, scheme) in [(340, "dark"), (1400, "light")] {
            let screen =
                json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
            page.call("Emulation.setDeviceMetricsOverride", screen);
            let scheme = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            page.call("Emulation.setEmulatedMedia", scheme);
            page.wait_until(&format!(
                "innerWidth == {width} && document.documentElement.scrollWidth <= innerWidth"
            ));
            backgrounds.insert(
                page.evaluate("getComputedStyle(document.body).backgroundColor")
                    .to_string(),
            );
        }
        assert_eq!(backgrounds.len(), 2);
        assert_eq!(page.complaints, [Value::Null; 0]);
        assert!(
            page.requested_urls
                .iter()
                .all(|requested| requested.starts_with(&url))
        );

        drop(agent);
        page.wait_until("!document.querySelector('#unreachable').hidden");
        assert_eq!(texts(&mut page, "#verdict"), json!(["Unreachable"]));
    });
}
