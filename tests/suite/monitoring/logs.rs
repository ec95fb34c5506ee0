//! The log's formats, and its summaries.

use rustix::process::Signal;
use serde_json::Value;

use super::rig::{Watched, at, configuration, count, penstock};
use crate::net::rig::own_address;
use crate::support::{Process, Sandbox, wait_for};

fn records(log: &str) -> Vec<Value> {
    let record = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    log.lines().map(record).collect()
}

#[test]
fn as_json_every_line_is_a_record_even_when_the_agent_refuses_to_start() {
    let sandbox = Sandbox::new(&[]);
    let sink = ("sinks.k1", "type = nul\\u009b; channel = c1");
    sandbox.write(
        "agent.conf",
        configuration(&[("channels.c1", "type = memory"), sink]),
    );
    let refused = Process::start(&mut penstock(
        &sandbox,
        "agent -f agent.conf --log-format json",
    ));
    let records = records(&refused.wait().exited(1).never_says("\u{9b}").stderr);
    let [.., problem, last] = &records[..] else {
        panic!("{records:?}")
    };
    assert!(
        problem["message"]
            .as_str()
            .unwrap()
            .starts_with("agent.conf:")
    );
    assert!(problem["remedy"].is_string());
    assert_eq!(last["level"], "ERROR");
    assert!(
        last["time"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .is_ok()
    );
}

#[test]
fn a_warning_that_keeps_coming_is_counted_and_says_what_to_do() {
    let sandbox = Sandbox::new(&[]);
    let down = format!(
        "type = avro; channel = c1; {}",
        at("hostname", own_address())
    );
    let group = "sinks = k1 k2; processor.type = failover; processor.priority.k1 = 9; \
        processor.priority.k2 = 1; processor.maxpenalty = 1";
    sandbox.write(
        "agent.conf",
        configuration(&[
            (
                "sources.r1",
                "type = stress; channels = c1; maxEventsPerSecond = 50",
            ),
            ("channels.c1", "type = memory"),
            ("sinks.k1", &down),
            ("sinks.k2", "type = null; channel = c1"),
            ("sinkgroups.g1", group),
        ]),
    );
    let mut command = penstock(
        &sandbox,
        "agent -f agent.conf --metrics 0 --log-format json",
    );
    let agent = Watched::run(&mut command);
    let failures = || count(&agent.json("/metrics"), "SINK.k1 EventWriteFail");
    wait_for("failures", || failures() >= 7);
    let mut records = records(&agent.process.stop(Signal::TERM).exited(0).stderr);
    records.retain(|record| record["message"].as_str().unwrap().contains("takes over"));
    let (summaries, in_full): (Vec<_>, Vec<_>) =
        records.iter().partition(|it| it["repeats"].is_u64());
    assert_eq!(in_full.len(), 3);
    let repeats = summaries
        .iter()
        .map(|summary| summary["repeats"].as_u64().unwrap());
    assert!(repeats.sum::<u64>() >= 3);
    assert!(
        summaries[0]["remedy"]
            .as_str()
            .unwrap()
            .contains("start the receiver")
    );
}

#[test]
fn a_sink_that_keeps_failing_is_logged_once_and_then_summarised() {
    let sandbox = Sandbox::new(&[]);
    let sink = "type = file_roll; channel = c1; sink.directory = agent.conf/out";
    sandbox.write(
        "agent.conf",
        configuration(&[
            ("sources.r1", "type = seq; channels = c1; totalEvents = 1"),
            ("channels.c1", "type = file"),
            ("sinks.k1", sink),
        ]),
    );
    let args = "agent -f agent.conf --metrics 0 --log-format json";
    let agent = Watched::run(&mut penstock(&sandbox, args));
    agent.wait_for_count("SINK.k1 EventWriteFail", 4);
    let mut records = records(&agent.process.stop(Signal::TERM).exited(0).stderr);
    records.retain(|record| record["level"] == "ERROR");
    let [first, summary, ..] = &records[..] else {
        panic!("{records:?}")
    };
    assert!(first["repeats"].is_null() && summary["repeats"].as_u64() >= Some(1));
    assert_eq!(first["message"], summary["message"]);
    assert!(
        summary["remedy"]
            .as_str()
            .unwrap()
            .contains("check the path")
    );
}

#[test]
fn an_error_that_keeps_the_agent_from_starting_says_what_to_do() {
    let sandbox = Sandbox::new(&[]);
    let channel = ("channels.c1", "type = file; dataDirs = agent.conf/data");
    let sink = ("sinks.k1", "type = null; channel = c1");
    sandbox.write("agent.conf", configuration(&[channel, sink]));
    let refused = Process::start(&mut penstock(&sandbox, "agent -f agent.conf"));
    refused.wait().exited(1).says("remedy: check the path");
}
