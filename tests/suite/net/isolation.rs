//! One client, reader of the log or resource limit holds up nothing else.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::Signal;

use super::client::{Http, connect, request};
use super::rig::{Served, address_of, agent_config, bodies};
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

/// Starts the agent of `agent.conf` after a shell command.
fn start_after(sandbox: &Sandbox, command: &str, redirection: &str) -> Process {
    let script = format!("{command} && exec \"$0\" agent -f agent.conf {redirection}");
    Process::start(sandbox.command("sh", "-c").args([&script, PENSTOCK]))
}

fn post(address: SocketAddr, body: &str) -> Option<u16> {
    let answer = Http::connect(address).send(&request("POST /", "", body.as_bytes()));
    answer.ok().map(|answer| answer.status())
}

/// The three kinds of source wait together, since a client is slow only after seconds.
#[test]
fn a_slow_client_gives_up_its_memory_to_another() {
    let keys = "maxBufferedBytes = 100000";
    let (http, thrift) = (Served::new("http", keys), Served::new("thrift", keys));
    let syslog = Served::new("syslogtcp", keys);
    let begin = |source: &Served, parts: [&[u8]; 2]| {
        let mut client = connect(source.address);
        client.write_all(&parts.concat()).unwrap();
        client
    };
    let filler = [b' '; 49_000];
    let head = b"POST / HTTP/1.1\r\nContent-Length: 50000\r\n\r\n";
    let length = 50_000u32.to_be_bytes();
    let slow_posts = [(); 2].map(|()| begin(&http, [head, &filler]));
    let slow_calls = [(); 2].map(|()| begin(&thrift, [&length, &filler]));
    let _slow_message = begin(&syslog, [b"<8>- h slow", &filler]);

    // Each trickles on, and `other` asks for more memory than they leave.
    let is_evicted = |slow: &[TcpStream; 2], other: &dyn Fn()| {
        other();
        slow.iter().any(|mut client| {
            client.set_nonblocking(true).unwrap();
            client.read(&mut [0]).is_ok()
        })
    };
    let body = format!("[{}]", " ".repeat(5000));
    wait_for("an evicted upload", || {
        is_evicted(&slow_posts, &|| _ = post(http.address, &body))
    });
    assert_eq!(post(http.address, &body), Some(200));
    wait_for("an evicted call", || {
        is_evicted(&slow_calls, &|| {
            drop(begin(&thrift, [&length, &filler[..5000]]))
        })
    });
    let mut other = begin(&syslog, [b"<8>- h other", &filler[..5000]]);
    assert!(bodies(&syslog.expect(1))[0].starts_with("slow"));
    other.write_all(b"end\n").unwrap();
    assert!(bodies(&syslog.expect(1))[0].ends_with("end"));
}

#[test]
fn a_connection_that_sends_nothing_gives_way() {
    let source = Served::new("http", "maxConnections = 1");
    let mut silent = connect(source.address);
    wait_for("a slot", || post(source.address, "[]") == Some(200));
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
}

#[cfg(feature = "hdfs")]
#[test]
fn connections_leave_a_sink_its_descriptors() {
    let sandbox = Sandbox::new(&["out"]);
    let path = format!("path = file://{}/%{{app}}", sandbox.path("out").display());
    let keys = [&path, "fileType = DataStream"].map(|key| format!("a1.sinks.k1.hdfs.{key}\n"));
    let config = agent_config("http", "").replace("file_roll", "hdfs") + &keys.concat();
    sandbox.write("agent.conf", config);
    let agent = start_after(&sandbox, "ulimit -n 128", "");
    let address = address_of(&agent);
    let _idle = [(); 62].map(|()| connect(address));
    let events = (0..80).map(|n| format!(r#"{{"headers": {{"app": "{n}"}}, "body": "x"}}"#));
    let events: String = events.collect();
    wait_for("a slot", || post(address, &events) == Some(200));
    wait_for("the files", || sandbox.list("out").len() == 80);
    agent
        .stop(Signal::TERM)
        .exited(0)
        .never_says("Too many open files");
}

#[test]
fn a_limit_on_the_size_of_files_is_kept_to() {
    let sandbox = Sandbox::new(&["out"]);
    sandbox.write("agent.conf", agent_config("http", ""));
    // In blocks of 512 bytes: 1 MB.
    let agent = start_after(&sandbox, "ulimit -f 2000", "");
    let (address, lines) = (
        address_of(&agent),
        format!("{}\n", "x".repeat(999)).repeat(100),
    );
    for _ in 0..25 {
        assert_eq!(post(address, &lines), Some(200));
    }
    wait_for("all", || sandbox.output("out").len() == 25 * lines.len());
    agent.stop(Signal::TERM).exited(0);
}

#[test]
fn a_limit_on_memory_lowers_the_largest_request() {
    let sandbox = Sandbox::new(&["out"]);
    sandbox.write("agent.conf", agent_config("http", ""));
    let agent = start_after(&sandbox, "ulimit -v 1048576", "");
    let head = b"POST / HTTP/1.1\r\nContent-Length: 100000000\r\n\r\n";
    let answer = Http::connect(address_of(&agent)).send(head).unwrap();
    assert_eq!(answer.status(), 413);
}

#[test]
fn a_log_that_is_not_read_stops_neither_events_nor_a_stop() {
    let sandbox = Sandbox::new(&["in", "out"]);
    let config = agent_config("spooldir", "spoolDir = in");
    sandbox.write("agent.conf", config);
    sandbox.write("in/a", "one\n");
    let made = sandbox.command("mkfifo", "log").status().unwrap();
    let mut pipe = std::fs::File::options();
    let mut pipe = pipe
        .read(true)
        .write(true)
        .open(sandbox.path("log"))
        .unwrap();
    assert!(made.success() && fcntl_setfl(&pipe, OFlags::NONBLOCK).is_ok());
    while pipe.write(&[b'x'; 4096]).is_ok() {}
    let agent = start_after(&sandbox, "true", "2>log");
    wait_for("the event", || sandbox.output("out") == "one\n");
    agent.stop(Signal::TERM).exited(0);
}

#[cfg(feature = "lua")]
#[test]
fn a_script_that_loops_or_hoards_costs_only_those_events_and_is_logged() {
    let sandbox = Sandbox::new(&["out"]);
    let script = "function intercept(e) while e.body == 'loop' do end \
        if e.body == 'hoard' then kept = string.rep('secret', 1e9) end \
        if e.body == 'secret' then error(e.body) end return e end";
    let keys =
        format!("interceptors = i1\ninterceptors.i1.type = lua\ninterceptors.i1.script = {script}");
    let (agent, address) = super::rig::agent(&sandbox, "http", &keys);
    assert_eq!(post(address, "secret\na\nloop\nhoard\nb\n"), Some(200));
    wait_for("the others", || sandbox.output("out") == "a\nb\n");
    let outcome = agent.stop(Signal::TERM).never_says("secret");
    outcome.says("source r1: interceptor i1: events moved to dead letters: 3");
}
