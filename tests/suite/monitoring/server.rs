//! What is served, where, and to what kind of client.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener};

use super::rig::{Watched, configuration, get, penstock};
use crate::net::client::{Http, connect, request};
use crate::support::{Process, Sandbox, wait_for};

fn quiet() -> String {
    configuration(&[
        ("channels.c1", "type = memory"),
        ("sinks.k1", "type = null; channel = c1"),
    ])
}

#[test]
fn paths_and_methods_are_answered_as_flume_answers_them() {
    let sandbox = Sandbox::new(&[]);
    let agent = Watched::start(&sandbox, &quiet());
    assert_eq!(agent.address.ip(), Ipv4Addr::LOCALHOST);
    for (line, status, content_type) in [
        ("GET /metrics", 200, "application/json;charset=utf-8"),
        ("POST /METRICS?x=1", 200, "application/json;charset=utf-8"),
        (
            "GET /metrics?format=prometheus",
            200,
            "text/plain; version=0.0.4",
        ),
        ("GET /", 200, "text/html;charset=utf-8"),
        ("GET /health", 200, "text/plain"),
        ("GET /live", 200, "text/plain"),
        ("GET /metrics/", 404, "text/plain"),
        ("GET /../agent.conf", 404, "text/plain"),
        ("TRACE /metrics", 403, "text/plain"),
        ("OPTIONS /metrics", 403, "text/plain"),
    ] {
        let answer = Http::connect(agent.address)
            .send(&request(line, "", b""))
            .unwrap();
        assert_eq!(answer.status(), status, "{line}");
        let header = |name| answer.header(name).unwrap();
        assert!(header("content-type").starts_with(content_type), "{line}");
        assert!(header("content-security-policy").starts_with("default-src 'none'"));
    }
}

#[test]
fn nothing_listens_on_the_network_unless_asked() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("agent.conf", quiet());
    let tcp_sockets = |options: &str| {
        let agent = Process::start(&mut penstock(
            &sandbox,
            &format!("agent -f agent.conf {options}"),
        ));
        agent.wait_for_log("a1 started");
        let status = penstock(&sandbox, "status --format json").output().unwrap();
        let pid = &serde_json::from_slice::<serde_json::Value>(&status.stdout).unwrap()["pid"];
        let table =
            |name| fs::read_to_string(format!("/proc/{pid}/net/{name}")).unwrap_or_default();
        let tables = table("tcp") + &table("tcp6");
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        let targets = descriptors.flat_map(|entry| fs::read_link(entry.path()));
        let is_tcp = |target: &std::path::PathBuf| {
            let inodes = tables
                .lines()
                .filter_map(|line| line.split_whitespace().nth(9));
            inodes
                .map(|inode| format!("socket:[{inode}]"))
                .any(|it| target.as_os_str() == &*it)
        };
        targets.filter(is_tcp).count()
    };
    assert_eq!(tcp_sockets(""), 0);
    assert_eq!(tcp_sockets("-Dflume.monitoring.type=ganglia"), 0);
    // The listing can miss a socket while other tests open theirs.
    wait_for("the listener", || tcp_sockets("--metrics 0") == 1);
}

#[test]
fn a_port_that_is_taken_keeps_the_agent_from_starting() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("agent.conf", quiet());
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = taken.local_addr().unwrap();
    Process::start(&mut penstock(
        &sandbox,
        &format!("agent -f agent.conf --metrics {address}"),
    ))
    .wait()
    .exited(1)
    .says(&format!("cannot serve metrics on {address}"));
}

#[test]
fn no_event_error_or_secret_is_served() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("in/private-file", "private-body\n");
    sandbox.write("private-dir", "a file where a directory is wanted");
    sandbox.write(
        "agent.conf",
        configuration(&[
            (
                "sources.r1",
                "type = spooldir; spoolDir = in; channels = c1; fileHeader = true",
            ),
            ("channels.c1", "type = file"),
            (
                "sinks.k1",
                "type = file_roll; channel = c1; sink.directory = private-dir/${env:TOKEN}",
            ),
        ]),
    );
    let mut command = penstock(&sandbox, "agent -f agent.conf --metrics 0");
    let agent = Watched::run(command.env("TOKEN", "private-token"));
    agent.wait_for_count("SINK.k1 EventWriteFail", 2);
    for path in [
        "/metrics",
        "/metrics?all",
        "/metrics?format=prometheus",
        "/overview",
        "/health",
    ] {
        let text = agent.get(path).text();
        assert!(text.contains("k1"), "{path}: {text}");
        assert!(
            !text.contains("private") && !text.contains("os error"),
            "{path}: {text}"
        );
    }
    let status = Process::start(&mut penstock(&sandbox, "status")).wait();
    status
        .says("private-dir/${env:TOKEN}")
        .never_says("private-token");
}

#[test]
fn idle_and_broken_clients_keep_nobody_out_and_are_not_all_kept() {
    let sandbox = Sandbox::new(&[]);
    let agent = Watched::start(&sandbox, &quiet());
    let mut idle: Vec<_> = (0..100).map(|_| connect(agent.address)).collect();
    for client in &mut idle[90..] {
        let _ = client.write_all(b"GET /metrics HT");
    }
    let _ = connect(agent.address).write_all(&[0xff; 100_000]);
    assert_eq!(agent.get("/health").status(), 200);
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    let cookies = format!("Cookie: {}\r\n", "a".repeat(16_000));
    assert_eq!(get(agent.address, "/metrics", &cookies).status(), 200);
}
