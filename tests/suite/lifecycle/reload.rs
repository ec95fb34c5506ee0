//! What a reload restarts, and what it refuses.

use std::io::{Read, Write};
use std::net::TcpStream;

use penstock::internal::agent::metrics::Health;
use penstock::internal::agent::{Agent, Plan, State, Until};
use penstock::internal::component::metrics::EVENTS_READ;
use penstock::internal::config::{Diagnostics, Document, Environment};
use rustix::process::Signal;

use super::rig::*;
use crate::net::rig::own_address;
use crate::support::{Sandbox, wait_for};

const SECOND_FLOW: &str = "a1.sources = r1 r2\na1.channels = c1 c2\na1.sinks = k1 k2\n\
    a1.sources.r2.type = exec\na1.sources.r2.command = sh source.sh\na1.sources.r2.channels = c2\n\
    a1.sources.r2.batchTimeout = 1\na1.channels.c2.type = memory\na1.sinks.k2.type = file_roll\n\
    a1.sinks.k2.channel = c2\na1.sinks.k2.sink.directory = out2\n";

fn with_command() -> Sandbox {
    let sandbox = Sandbox::new(&["in"]);
    sandbox.write("source.sh", "echo started; exec sleep 600");
    sandbox
}

#[test]
fn only_the_changed_components_restart() {
    let live = Live::start_in(with_command(), &[NETCAT]);
    let mut client = TcpStream::connect(live.address()).unwrap();
    let mut send = |line: &str| {
        client.write_all(line.as_bytes()).unwrap();
        client.read_exact(&mut [0; 3]).unwrap();
    };
    send("one\n");
    live.expect_output("out", "one\n");
    live.reload(&["# A comment", NETCAT], "reloaded: nothing has changed");
    live.reload(
        &[NETCAT, SECOND_FLOW],
        "reloaded: added channel c2, sink k2, source r2",
    );
    live.expect_output("out2", "started\n");
    let elsewhere = "a1.sinks.k1.sink.directory = elsewhere";
    live.reload(
        &[NETCAT, SECOND_FLOW, elsewhere],
        "reloaded: restarted sink k1",
    );
    send("two\n");
    live.expect_output("elsewhere", "two\n");
    live.reload(
        &[NETCAT, elsewhere],
        "reloaded: removed channel c2, sink k2, source r2",
    );
    send("three\n");
    live.expect_output("elsewhere", "two\nthree\n");
    assert_eq!(live.output("out2"), "started\n");
    live.stop()
        .0
        .says("source r1: 3 events read")
        .says("sink k1: 3 events written");
}

#[test]
fn a_changed_source_gets_the_port_of_the_old_one() {
    let address = own_address();
    let port = format!(
        "a1.sources.r1.bind = {}\na1.sources.r1.port = {}",
        address.ip(),
        address.port()
    );
    let live = Live::start(&[NETCAT, &port]);
    live.reload(
        &[NETCAT, &port, "a1.sources.r1.max-line-length = 99"],
        "restarted source r1",
    );
    assert_eq!(live.address(), address.to_string());
    live.send(0..3);
    live.expect_output("out", &numbers(0..3));
}

#[test]
fn a_change_that_cannot_start_leaves_everything_running() {
    let (live, taken) = (
        Live::start_in(with_command(), &[NETCAT, SECOND_FLOW]),
        SilentPeer::new(),
    );
    let mut client = TcpStream::connect(live.address()).unwrap();
    let port = format!("a1.sources.r1.port = {}", taken.port());
    let avro = format!(
        "a1.sinks.k1.type = avro\na1.sinks.k1.hostname = 127.0.0.1\na1.sinks.k1.port = {}\n\
         a1.sinks.k1.ssl = true\na1.sinks.k1.truststore = source.sh",
        taken.port()
    );
    for (change, reason) in [
        (
            "a1.sinks.k1.type = nonsense",
            "the configuration has 1 error, 1 warning; the first error is at agent.conf:21: there is no sink",
        ),
        (&port, "source r1 cannot start: cannot listen"),
        (
            "a1.sources.r2.type = spooldir\na1.sources.r2.spoolDir = missing",
            "source r2 cannot start",
        ),
        (
            "a1.channels.c1.dataDirs = agent.conf/data",
            "channel c1 cannot be opened",
        ),
        (&avro, "sink k1 cannot start"),
    ] {
        live.reload(
            &[NETCAT, SECOND_FLOW, change],
            &format!("runs on as it was: {reason}"),
        );
    }
    client.write_all(b"still here\n").unwrap();
    live.expect_output("out", "still here\n");
    live.expect_output("out2", "started\n");
}

#[test]
fn a_change_that_fails_only_after_the_old_component_has_stopped_is_undone() {
    let two_dirs = "a1.channels.c1.dataDirs = data, more";
    let live = Live::start_in(with_command(), &[TAILDIR, SINK_DOWN, two_dirs]);
    live.append("in/a.log", &numbers(0..500));
    live.agent.wait_for_log("ERROR sink k1");
    let no_command = "a1.sources.r1.type = exec\na1.sources.r1.command = ./missing";
    live.reload(&[no_command, two_dirs], "as it was: source r1 cannot start");
    live.reload(&[TAILDIR], "is not the whole channel");
    live.append("in/a.log", &numbers(500..1000));
    live.reload(&[TAILDIR, two_dirs], "reloaded: restarted sink k1");
    live.expect_output("out", &numbers(0..1000));
}

#[test]
fn skipping_the_invalid_never_drops_a_running_component() {
    let sandbox = with_command();
    let broken = "a1.sinks.k2.type = nonsense";
    sandbox.write("agent.conf", pipeline(&[NETCAT, SECOND_FLOW, broken]));
    let live = Live::run(sandbox, "-f agent.conf --no-reload-conf --skip-invalid");
    live.reload(
        &[NETCAT, SECOND_FLOW, broken, SINK_DOWN],
        "reloaded: restarted sink k1",
    );
    live.reload(&[NETCAT, SECOND_FLOW], "added sink k2");
    live.reload(
        &[NETCAT, SECOND_FLOW, broken],
        "sink k2 is running, and would have to be left out",
    );
    live.expect_output("out2", "started\n");
}

#[test]
fn a_file_source_repeats_nothing_however_it_and_its_channels_change() {
    let both = "a1.channels = c1 c2\na1.sinks = k1 k2\na1.sources.r1.channels = c1 c2\n\
        a1.channels.c2.type = file\na1.sinks.k2.type = file_roll\na1.sinks.k2.channel = c2\n\
        a1.sinks.k2.sink.directory = out2";
    let stamped = "a1.sources.r1.interceptors = i\na1.sources.r1.interceptors.i.type = host";
    for source in ["", TAILDIR] {
        let live = Live::start(&[source, MEMORY, SINK_DOWN, both]);
        live.save("in/a.log", &numbers(0..3000));
        // The memory channel is full, and its events are not secured.
        live.expect_output("out2", &numbers(0..1000));
        live.reload(
            &[source, MEMORY, SINK_DOWN, both, stamped],
            "reloaded: restarted source r1",
        );
        let larger = "a1.channels.c1.capacity = 5000";
        live.reload(
            &[source, MEMORY, SINK_DOWN, both, larger],
            "restarted channel c1, sink k1, source r1",
        );
        live.expect_output("out2", &numbers(0..3000));
        let only_c2 = "a1.sources.r1.channels = c2";
        live.reload(
            &[source, MEMORY, both, larger, only_c2],
            "restarted sink k1, source r1",
        );
        live.expect_output("out", &numbers(0..3000));
        let live = live.restart(Signal::TERM);
        match source {
            TAILDIR => live.append("in/a.log", "3000\n"),
            _ => live.save("in/b.log", "3000\n"),
        }
        live.expect_output("out2", &numbers(0..3001));
    }
}

#[test]
fn a_restarted_source_retires_no_input_whose_events_are_only_in_memory() {
    for source in ["", TAILDIR] {
        let live = Live::start(&[source, MEMORY, SINK_DOWN]);
        live.save("in/a.log", &numbers(0..50));
        live.agent.wait_for_log("ERROR sink k1");
        for header in ["true", "false"] {
            let change = format!("a1.sources.r1.fileHeader = {header}");
            live.reload(
                &[source, MEMORY, SINK_DOWN, &change],
                "reloaded: restarted source r1",
            );
            // Time for the new source to do wrong.
            std::thread::sleep(std::time::Duration::from_millis(300));
        }
        live.save("agent.conf", &pipeline(&[source, MEMORY]));
        live.restart(Signal::KILL)
            .expect_output("out", &numbers(0..50));
    }
}

#[test]
fn a_changed_secret_or_key_file_counts_as_a_change() {
    let sandbox = Sandbox::new(&["in"]);
    let keys = ["11", "22"].map(|byte| byte.repeat(32));
    sandbox.write("new.key", &keys[0]);
    sandbox.write("old.key", &keys[0]);
    sandbox.write("secret", "first-secret");
    let more = "a1.configfilters = f\na1.configfilters.f.type = external\na1.configfilters.f.command = cat\n\
        a1.sources.r1.interceptors = i\na1.sources.r1.interceptors.i.type = static\n\
        a1.sources.r1.interceptors.i.value = ${f['secret']}\n\
        a1.channels.c1.encryption.keyFile = new.key\na1.channels.c1.encryption.oldKeyFiles = old.key\n\
        a1.channels.c1.maxEventSize = 100";
    let live = Live::start_in(sandbox, &[TAILDIR, SINK_DOWN, more]);
    let dead_letter = "x".repeat(200) + "\n";
    live.append("in/a.log", &(numbers(0..10) + &dead_letter));
    live.agent.wait_for_log("state/dead-letters");
    live.hang_up("nothing has changed");
    live.write("secret", "second-secret");
    live.hang_up("reloaded: restarted source r1");
    live.write("new.key", &keys[1]);
    live.hang_up("reloaded: restarted channel c1");
    live.append("in/a.log", &(dead_letter + &numbers(10..20)));
    live.reload(&[TAILDIR, more], "reloaded: restarted sink k1");
    live.expect_output("out", &numbers(0..20));
    let (outcome, sandbox) = live.stop();
    outcome.says("2 left");
    // The second dead letter needs the new key.
    sandbox
        .run("dump state/dead-letters --key-file old.key")
        .exited(1);
    sandbox
        .run("dump state/dead-letters --key-file old.key --key-file new.key")
        .exited(0);
}

#[test]
fn a_renewed_certificate_restarts_its_source_and_a_broken_one_does_not() {
    let sandbox = Sandbox::new(&["in"]);
    let store = include_str!("../net/stores/server.pem");
    sandbox.write("server.pem", store);
    sandbox.write("key.pem", include_str!("../net/stores/server-key.pem"));
    let tls = "a1.sources.r1.type = http\na1.sources.r1.ssl = true\n\
        a1.sources.r1.keystore = server.pem\na1.sources.r1.keystore-key = key.pem";
    let live = Live::start_in(sandbox, &[NETCAT, tls]);
    let address = live.address();
    live.write("server.pem", &store[..100]);
    live.hang_up("not reloaded");
    TcpStream::connect(address).unwrap();
    live.write("server.pem", format!("{store}\n"));
    live.hang_up("reloaded: restarted source r1");
}

#[test]
fn an_observer_follows_the_agent_across_reloads() {
    let sandbox = Sandbox::new(&[]);
    let document = |sink: &str, capacity: u64| {
        let text = format!(
            "a1.sources = r1\na1.channels = c1\na1.sinks = {sink}\na1.sources.r1.type = seq\n\
             a1.sources.r1.totalEvents = 5\na1.sources.r1.channels = c1\na1.channels.c1.type = file\n\
             a1.channels.c1.capacity = {capacity}\na1.sinks.{sink}.type = null\na1.sinks.{sink}.channel = c1"
        );
        let mut document = Document::default();
        document.add("test", text.as_bytes(), &mut Diagnostics::default());
        document
    };
    let (environment, diagnostics) = (Environment::default(), &mut Diagnostics::default());
    let state = State::new("a1", Some(&sandbox.path("state")), &[]);
    let plan = Plan::new(
        &document("k1", 20_000),
        "a1",
        &environment,
        state,
        diagnostics,
    );
    let observer = plan.observer();
    let healths = || Vec::from_iter(observer.snapshot().components.iter().map(|it| it.health));
    assert_eq!(healths(), [Health::Starting; 3]);
    let agent = Agent::open(plan).unwrap();
    let (stopper, mut reloader) = (agent.stopper(), agent.reloader());
    let running = std::thread::spawn(move || agent.run(Until::Stopped));
    let has_moved = |count| {
        let components = observer.snapshot().components;
        let stats = components[1].channel.as_ref().unwrap().stats();
        components[0].counters.value(&EVENTS_READ) == Some(count) && stats.taken_events == count
    };
    wait_for("the first events", || has_moved(5));

    let plan = reloader.plan(&document("k2", 30_000), &environment, diagnostics);
    reloader.reload(plan).unwrap();
    wait_for("the source to start again", || has_moved(10));
    let snapshot = observer.snapshot();
    assert!(
        snapshot
            .components
            .iter()
            .map(|it| &it.name)
            .eq(["r1", "c1", "k2"])
    );
    assert!(snapshot.is_ready);
    assert_eq!(healths(), [Health::Healthy; 3]);
    stopper.stop();
    assert!(running.join().unwrap().failure.is_none());
    assert_eq!(healths(), [Health::Stopped; 3]);
}
