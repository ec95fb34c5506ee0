//! An agent that serves metrics on loopback, and has a run directory of its own.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::net::SocketAddr;
use std::process::Command;

use serde_json::Value;

use crate::net::client::{Http, Message, request};
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

/// The configuration of agent `a1`. Each component is such as `("sources.r1", "type = seq; ...")`.
pub fn configuration(components: &[(&str, &str)]) -> String {
    let (mut text, mut lists) = (String::new(), BTreeMap::<_, String>::new());
    for (component, keys) in components {
        let (list, name) = component.split_once('.').unwrap();
        write!(lists.entry(list).or_default(), " {name}").unwrap();
        for key in keys.split(';').map(str::trim) {
            writeln!(text, "a1.{component}.{key}").unwrap();
        }
    }
    for (list, names) in lists {
        writeln!(text, "a1.{list} ={names}").unwrap();
    }
    text
}

/// Keys such as `bind` and `port` for `address`.
pub fn at(host_key: &str, address: SocketAddr) -> String {
    format!("{host_key} = {}; port = {}", address.ip(), address.port())
}

/// `penstock`, which sees no agent but those of the sandbox.
pub fn penstock(sandbox: &Sandbox, args: &str) -> Command {
    let mut command = sandbox.command(PENSTOCK, args);
    command.env("PENSTOCK_RUN_DIR", sandbox.path("run"));
    command
}

pub fn get(address: SocketAddr, path: &str, headers: &str) -> Message {
    let request = request(&format!("GET {path}"), headers, b"");
    Http::connect(address).send(&request).unwrap()
}

pub struct Watched {
    pub process: Process,
    pub address: SocketAddr,
}

impl Watched {
    /// Saves `configuration` as `agent.conf`, and returns once the agent is ready.
    pub fn start(sandbox: &Sandbox, configuration: &str) -> Self {
        sandbox.write("agent.conf", configuration);
        Self::run(&mut penstock(sandbox, "agent -f agent.conf --metrics 0"))
    }

    pub fn run(command: &mut Command) -> Self {
        let process = Process::start(command);
        process.wait_for_log("a1 started");
        let log = process.log();
        let (_, rest) = log.split_once("metrics are at http://").expect(&log);
        let address = rest.split_once('/').unwrap().0.parse().unwrap();
        let watched = Self { process, address };
        wait_for("readiness", || watched.get("/ready").status() == 200);
        watched
    }

    pub fn get(&self, path: &str) -> Message {
        get(self.address, path, "")
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_slice(&self.get(path).body).unwrap()
    }

    pub fn prometheus(&self) -> String {
        get(
            self.address,
            "/metrics",
            "Accept: text/plain;version=0.0.4\r\n",
        )
        .text()
    }

    /// Waits until a key of Flume's JSON, such as `SINK.k1 EventWriteFail`, has reached `least`.
    #[track_caller]
    pub fn wait_for_count(&self, key: &str, least: u64) {
        wait_for(key, || count(&self.json("/metrics?all"), key) >= least);
    }
}

/// The number at a key such as `SINK.k1 EventWriteFail`.
#[track_caller]
pub fn count(json: &Value, key: &str) -> u64 {
    let (component, key) = key.split_once(' ').unwrap();
    let value = json[component][key].as_str();
    let value = value.unwrap_or_else(|| panic!("no {component} {key} in {json}"));
    value.parse().unwrap()
}

#[track_caller]
pub fn assert_counts(json: &Value, expected: &[(&str, u64)]) {
    let found = expected.iter().map(|(key, _)| (*key, count(json, key)));
    assert_eq!(found.collect::<Vec<_>>(), expected);
}

/// The sample of Prometheus's metric `penstock_NAME` for a component.
#[track_caller]
pub fn sample(text: &str, name: &str, component: &str) -> f64 {
    let (start, label) = (
        format!("penstock_{name}{{"),
        format!("component=\"{component}\""),
    );
    let line = (text.lines()).find(|line| line.starts_with(&start) && line.contains(&label));
    let line = line.unwrap_or_else(|| panic!("no {name} of {component} in:\n{text}"));
    line.rsplit_once(' ').unwrap().1.parse().unwrap()
}

pub fn lines(count: usize) -> String {
    (0..count).map(|n| format!("line {n}\n")).collect()
}
