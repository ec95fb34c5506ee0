//! The network sources with real clients, and beside real Flume.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::net::{SocketAddr, UdpSocket};

use rustix::process::Signal;

use super::flume::Flume;
use super::volume::Volume;
use crate::net::client::{Http, connect, request};
use crate::net::power::Clients;
use crate::net::rig::{
    Served, address_of, agent, agent_config, bodies, drain, own_address, server_tls, store,
};
use crate::net::{decoders, http_source, json};
use crate::source_rig::{numbered, text};
use crate::support::{Process, Sandbox, wait_for};

#[test]
#[ignore = "needs curl"]
fn curl_posts_large_and_compressed_bodies_with_a_token_and_a_client_certificate() {
    let sandbox = Sandbox::new(&["out"]);
    let (ca, tls) = (store("ca.pem"), server_tls());
    let keys = format!("{tls}\nbearerToken = t0ken\ntruststore = {ca}\nneed-client-auth = true");
    let (agent, address) = agent(&sandbox, "http", &keys);
    // Large enough for curl to send `Expect: 100-continue`.
    let lines = numbered("žluť", 0..60_000);
    let json = format!("[{{\"body\":\"{}\"}}]", lines.join("\"},{\"body\":\""));
    sandbox.write("events.json", json);
    Process::start(&mut sandbox.command("gzip", "-k events.json"))
        .wait()
        .exited(0);
    let curl = |args: &str| {
        let mut curl =
            sandbox.command("curl", &format!("-sS --noproxy * -w %{{http_code}} {args}"));
        curl.args([
            "--cacert",
            &ca,
            &format!("https://localhost:{}/", address.port()),
        ]);
        if args.contains("P12") {
            curl.args(["--cert", &format!("{}:changeit", store("client.p12"))]);
        }
        Process::start(&mut curl).wait()
    };
    let admitted = "--cert-type P12 --oauth2-bearer t0ken --data-binary @events.json";
    curl(admitted).exited(0).says("200");
    curl(&format!(
        "{admitted}.gz --tls-max 1.2 -H Content-Encoding:gzip"
    ))
    .exited(0)
    .says("200");
    curl("--cert-type P12 --data-binary @events.json").says("401");
    curl("--oauth2-bearer t0ken -d [{}]").says("000");
    wait_for("the output", || {
        sandbox.output("out") == text(&lines).repeat(2)
    });
    agent.stop(Signal::TERM).exited(0).never_says("t0ken");
}

#[test]
#[ignore = "needs nc"]
fn nc_sends_a_file_over_tcp_and_lines_over_udp() {
    let sandbox = Sandbox::new(&[]);
    let nc = |flags: &str, to: SocketAddr, lines: &[String]| {
        sandbox.write("input", text(lines));
        let mut nc = sandbox.command("nc.openbsd", &format!("{flags} {} {}", to.ip(), to.port()));
        nc.stdin(File::open(sandbox.path("input")).unwrap());
        Process::start(&mut nc).wait().exited(0).stdout
    };
    let (source, lines) = (Served::new("netcat", ""), numbered("line", 0..100_000));
    assert!(nc("-N", source.address, &lines) == "OK\n".repeat(lines.len()));
    assert!(bodies(&drain(&source.channel)) == lines);
    let source = Served::new("netcatudp", "");
    nc("-u -q 1", source.address, &lines[..3]);
    assert_eq!(bodies(&source.expect(3)), lines[..3]);
}

#[test]
#[ignore = "needs util-linux logger"]
fn logger_works_in_both_formats_and_framings() {
    let sandbox = Sandbox::new(&[]);
    let message = format!("žluť{}", "x".repeat(20_000));
    for (kind, transport) in [
        ("syslogudp", "--udp"),
        ("syslogtcp", "--tcp"),
        ("syslogtcp", "--tcp --octet-count"),
        ("multiport_syslogtcp", "--tcp --octet-count"),
    ] {
        let source = Served::new(kind, "timeZone = +05:30");
        for (format, start) in [("--rfc3164", "app: "), ("--rfc5424=notq", "app - - - ")] {
            let (ip, port) = (source.address.ip(), source.address.port());
            let args = format!(
                "{transport} {format} -n {ip} -P {port} -S 30000 -t app -p local3.err {message}"
            );
            let before = jiff::Timestamp::now().as_millisecond();
            Process::start(sandbox.command("logger", &args).env("TZ", "IST-5:30"))
                .wait()
                .exited(0);
            let events = source.expect(1);
            assert!(
                bodies(&events) == [format!("{start}{message}")],
                "{transport} {format}"
            );
            let header = |name| events[0].headers.get(name).unwrap();
            assert_eq!([header("Facility"), header("Severity")], ["19", "3"]);
            let times = before - 1000..=jiff::Timestamp::now().as_millisecond();
            assert!(
                times.contains(&header("timestamp").parse().unwrap()) && !header("host").is_empty()
            );
        }
    }
}

#[test]
#[ignore = "needs rsyslog"]
fn rsyslog_forwards_a_file_in_each_format() {
    let sandbox = Sandbox::new(&["state"]);
    let lines = numbered("line", 0..20_000);
    sandbox.write("input.log", text(&lines));
    let root = sandbox.path("").display().to_string();
    let mut config = format!(
        "global(workDirectory=\"{root}state\" localHostname=\"web-01\")\nmodule(load=\"imfile\")\n\
         input(type=\"imfile\" file=\"{root}input.log\" tag=\"app:\" ruleset=\"r\")\nruleset(name=\"r\") {{\n"
    );
    let sources = [
        "template=\"RSYSLOG_TraditionalForwardFormat\"",
        "template=\"RSYSLOG_ForwardFormat\"",
        "template=\"RSYSLOG_SyslogProtocol23Format\" TCP_Framing=\"octet-counted\"",
    ]
    .map(|options| {
        let source = Served::new("syslogtcp", "");
        let (ip, port) = (source.address.ip(), source.address.port());
        config += &format!(
            "action(type=\"omfwd\" protocol=\"tcp\" target=\"{ip}\" port=\"{port}\" {options})\n"
        );
        source
    });
    sandbox.write("rsyslog.conf", config + "}\n");
    let mut rsyslog = sandbox.command("/usr/sbin/rsyslogd", "-n -iNONE -f");
    let _rsyslog = Process::start(rsyslog.arg(sandbox.path("rsyslog.conf")));
    for (source, start) in sources.iter().zip(["app: ", "app: ", "app - - - "]) {
        let events = source.expect(lines.len());
        assert_eq!(bodies(&events[..1]), [format!("{start}line 0")]);
        assert!(bodies(&events) == numbered(&format!("{start}line"), 0..lines.len()));
        let headers = &events[0].headers;
        assert!(headers.get("host") == Some("web-01") && headers.get("timestamp").is_some());
    }
}

/// Shows that the expectations of the tests without peers are Flume's.
#[test]
#[ignore = "needs Flume"]
fn flume_gives_the_statuses_and_events_that_the_other_tests_expect() {
    let sandbox = Sandbox::new(&["out"]);
    let [http, tcp, udp] = [(); 3].map(|()| own_address());
    let mut config = format!(
        "a1.sources = http syslogtcp syslogudp\na1.channels = c1\na1.sinks = k1\na1.channels.c1.type = memory\n\
         a1.sinks.k1.type = file_roll\na1.sinks.k1.channel = c1\na1.sinks.k1.sink.rollInterval = 0\n\
         a1.sinks.k1.sink.serializer = header_and_text\na1.sinks.k1.sink.directory = {}\n",
        sandbox.path("out").display()
    );
    for (kind, address) in [("http", http), ("syslogtcp", tcp), ("syslogudp", udp)] {
        let (at, ip, port) = (format!("a1.sources.{kind}"), address.ip(), address.port());
        config += &format!(
            "{at}.type = {kind}\n{at}.channels = c1\n{at}.bind = {ip}\n{at}.host = {ip}\n{at}.port = {port}\n"
        );
    }
    let mut flume = Flume::start(&sandbox.path("flume"), &config);
    flume.wait_until("the sources", || {
        [http, tcp]
            .iter()
            .all(|address| std::net::TcpStream::connect(address).is_ok())
    });
    let ask = |line, headers, body: &str| {
        Http::connect(http)
            .send(&request(line, headers, body.as_bytes()))
            .unwrap()
            .status()
    };
    for (line, headers, body, status) in http_source::STATUSES {
        assert_eq!(ask(line, headers, body), *status, "{line} {body}");
    }
    let mut seen = 0;
    let mut expect = |expected: &str| {
        flume.wait_until(expected, || {
            sandbox.output("out").matches('\n').count() > seen
        });
        let output = sandbox.output("out");
        let (headers, body) = output.lines().nth(seen).unwrap()[1..]
            .split_once("} ")
            .unwrap();
        let mut headers: Vec<_> = headers.split(", ").collect();
        headers.sort_unstable();
        assert_eq!(format!("{{{}}} {body}", headers.join(", ")), expected);
        seen += 1;
    };
    for (text, _) in json::ACCEPTED {
        assert_eq!(
            ask("POST /", "Content-Type: application/json\r\n", text),
            200,
            "{text}"
        );
    }
    let shapes = || {
        decoders::SHAPES
            .iter()
            .filter(|(.., is_as_flume)| *is_as_flume)
    };
    json::ACCEPTED
        .iter()
        .flat_map(|(_, events)| *events)
        .for_each(|event| expect(event));
    // Flume keeps headers from one message to the next, so each has its own connection.
    for (message, event, _) in shapes() {
        writeln!(connect(tcp), "{message}").unwrap();
        expect(event);
    }
    let (message, event, _) = decoders::SHAPES[0];
    UdpSocket::bind("127.0.0.1:0")
        .unwrap()
        .send_to(message.as_bytes(), udp)
        .unwrap();
    expect(event);
}

#[test]
#[ignore = "needs root and xfsprogs"]
fn acknowledged_events_survive_power_cuts_on_ext4() {
    for kind in ["http", "netcat"] {
        let sandbox = Sandbox::new(&[]);
        let volume = Volume::with_size(&sandbox, "ext4", 2 << 30);
        std::fs::create_dir(sandbox.path("disk/out")).unwrap();
        let config = agent_config(kind, "").replace("= out", "= disk/out")
            + "a1.channels.c1.dataDirs = disk/data\na1.channels.c1.checkpointDir = disk/checkpoint\n";
        sandbox.write("agent.conf", &config);
        let mut acknowledged = Vec::new();
        for cut in 1..=10 {
            let agent = sandbox.start("agent -f agent.conf");
            let clients = Clients::start(kind, address_of(&agent), &cut.to_string());
            wait_for("answers", || clients.acknowledged().len() >= cut * 100);
            volume.cut_power(|| drop(agent));
            acknowledged.extend(clients.finish());
        }
        sandbox.run_until_idle(config);
        let output = sandbox.output("disk/out");
        let kept: HashSet<_> = output.lines().collect();
        acknowledged.retain(|body| !kept.contains(&**body));
        assert_eq!(acknowledged, [""; 0], "{kind} lost these");
    }
}
