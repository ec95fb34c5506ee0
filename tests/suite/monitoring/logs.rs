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

#[test]
fn errors_that_differ_only_in_an_amount_are_one_error() {
    let sandbox = Sandbox::new(&[]);
    let channel = "type = file; minimumRequiredSpace = 1000000000000000000";
    let source = "type = seq; channels = c1; totalEvents = 1";
    sandbox.write(
        "agent.conf",
        configuration(&[("sources.r1", source), ("channels.c1", channel)]),
    );
    let args = "agent -f agent.conf --metrics 0 --log-format json";
    let agent = Watched::run(&mut penstock(&sandbox, args));
    for round in 1..=6 {
        agent.wait_for_count("CHANNEL.c1 EventPutErrorCount", round);
        // It changes the free space that the next error names.
        sandbox.write(format!("filler{round}"), [1; 1 << 16]);
    }
    let mut records = records(&agent.process.stop(Signal::TERM).stderr);
    records.retain(|it| it["message"].as_str().unwrap().contains("puts are refused"));
    records.retain(|it| it["level"] == "ERROR");
    let in_full = records.iter().filter(|it| it["repeats"].is_null());
    assert_eq!(in_full.count(), 1, "{records:#?}");
    assert!(records.len() > 1);
}

#[test]
fn warnings_that_differ_only_in_an_amount_are_one_warning() {
    let sandbox = Sandbox::new(&["in"]);
    let source = "type = spooldir; spoolDir = in; channels = c1; pollDelay = 10; \
        inputCharset = ISO-8859-1; deserializer.outputCharset = ISO-8859-1";
    // JSON cannot carry these bodies, so they are dead letters without any request.
    let sink = format!(
        "type = http; channel = c1; format = json; batchSize = 100; endpoint = http://{}/",
        own_address()
    );
    sandbox.write(
        "agent.conf",
        configuration(&[
            ("sources.r1", source),
            ("channels.c1", "type = memory"),
            ("sinks.k1", &sink),
        ]),
    );
    let args = "agent -f agent.conf --metrics 0 --log-format json";
    let agent = Watched::run(&mut penstock(&sandbox, args));
    for lines in 1..=5 {
        sandbox.write("next", b"\xff\n".repeat(lines));
        std::fs::rename(sandbox.path("next"), sandbox.path(format!("in/{lines}"))).unwrap();
        let total = (1..=lines as u64).sum();
        agent.wait_for_count("CHANNEL.c1 EventTakeSuccessCount", total);
    }
    let mut records = records(&agent.process.stop(Signal::TERM).exited(0).stderr);
    records.retain(|it| it["message"].as_str().unwrap().contains("moved to dead"));
    let in_full = records.iter().filter(|it| it["repeats"].is_null());
    assert_eq!(in_full.count(), 3, "{records:#?}");
    assert!(records.len() > 3);
}
