//! Whether the counts are true.

use penstock::internal::codec::rpc::{Answer, Dialect};

use super::rig::{Watched, assert_counts, at, configuration, count, lines, penstock, sample};
use crate::net::client::{Http, request};
use crate::net::rig::own_address;
use crate::rpc::rig::{Wire, numbered};
use crate::support::{Process, Sandbox, wait_for};

const SPOOL: &str = "type = spooldir; spoolDir = in; channels = c1; batchSize = 100";

#[test]
fn every_event_is_counted_once_on_its_way_through() {
    let sandbox = Sandbox::new(&["out"]);
    sandbox.write("in/a", lines(250));
    let filter = "interceptors = i1; interceptors.i1.type = regex_filter; \
        interceptors.i1.regex = 0$; interceptors.i1.excludeEvents = true";
    let sink = "type = file_roll; channel = c1; sink.directory = out; sink.rollInterval = 0";
    let agent = Watched::start(
        &sandbox,
        &configuration(&[
            ("sources.r1", &format!("{SPOOL}; {filter}")),
            ("channels.c1", "type = file; capacity = 20000"),
            // Takes that straddle two files are given back, which is no failed attempt.
            ("sinks.k1", &format!("{sink}; sink.rollSize = 700")),
        ]),
    );
    agent.wait_for_count("SINK.k1 EventDrainSuccessCount", 225);
    agent.wait_for_count("SOURCE.r1 EventAcceptedCount", 250);
    let files = sandbox.list("out").len() as u64;
    assert!(files > 1);
    assert_counts(
        &agent.json("/metrics"),
        &[
            ("SOURCE.r1 EventReceivedCount", 250),
            ("SOURCE.r1 EventAcceptedCount", 250),
            ("SOURCE.r1 AppendBatchReceivedCount", 3),
            ("SOURCE.r1 AppendBatchAcceptedCount", 3),
            ("SOURCE.r1 AppendReceivedCount", 0),
            ("SOURCE.r1 EventReadFail", 0),
            ("CHANNEL.c1 EventPutAttemptCount", 225),
            ("CHANNEL.c1 EventPutSuccessCount", 225),
            ("CHANNEL.c1 EventTakeSuccessCount", 225),
            ("CHANNEL.c1 ChannelSize", 0),
            ("CHANNEL.c1 ChannelCapacity", 20000),
            ("SINK.k1 EventDrainAttemptCount", 225),
            ("SINK.k1 EventDrainSuccessCount", 225),
            ("SINK.k1 ConnectionCreatedCount", files),
            ("SINK.k1 ConnectionClosedCount", files - 1),
            ("SINK.k1 EventWriteFail", 0),
        ],
    );
    let text = agent.prometheus();
    assert_eq!(
        sample(&text, "source_dropped_by_interceptors_total", "r1"),
        25.0
    );
    assert!(sample(&text, "channel_disk_bytes", "c1") > 0.0);
    assert!(sample(&text, "channel_sync_duration_seconds_count", "c1") > 0.0);
}

#[test]
fn during_an_outage_flumes_json_and_prometheus_agree_and_after_it_all_is_well() {
    let (sandbox, receiver) = (Sandbox::new(&[]), own_address());
    sandbox.write("in/a", lines(300));
    let sink = format!("type = avro; channel = c1; {}", at("hostname", receiver));
    let agent = Watched::start(
        &sandbox,
        &configuration(&[
            ("sources.r1", SPOOL),
            (
                "channels.c1",
                "type = file; capacity = 200; transactionCapacity = 100; keep-alive = 1",
            ),
            ("sinks.k1", &sink),
        ]),
    );
    agent.wait_for_count("SOURCE.r1 EventAcceptedCount", 200);
    agent.wait_for_count("SOURCE.r1 ChannelWriteFail", 1);
    agent.wait_for_count("SINK.k1 EventWriteFail", 2);
    agent.wait_for_count("CHANNEL.c1 channel_oldest_event_age_seconds", 1);

    // Failures go on between the scrapes, so Prometheus's counts lie between two of Flume's.
    let (before, text, after) = (
        agent.json("/metrics"),
        agent.prometheus(),
        agent.json("/metrics"),
    );
    for (key, name) in [
        (
            "SOURCE.r1 EventReceivedCount",
            "source_events_received_total",
        ),
        (
            "SOURCE.r1 EventAcceptedCount",
            "source_events_accepted_total",
        ),
        (
            "SOURCE.r1 ChannelWriteFail",
            "source_channel_failures_total",
        ),
        ("CHANNEL.c1 ChannelSize", "channel_events"),
        ("CHANNEL.c1 ChannelCapacity", "channel_capacity_events"),
        (
            "CHANNEL.c1 EventPutSuccessCount",
            "channel_events_put_total",
        ),
        (
            "CHANNEL.c1 EventTakeAttemptCount",
            "channel_take_attempts_total",
        ),
        (
            "CHANNEL.c1 EventTakeSuccessCount",
            "channel_events_taken_total",
        ),
        (
            "SINK.k1 EventDrainSuccessCount",
            "sink_events_delivered_total",
        ),
        (
            "SINK.k1 ConnectionFailedCount",
            "sink_connections_failed_total",
        ),
        ("SINK.k1 EventWriteFail", "sink_write_failures_total"),
    ] {
        let component = key.split(['.', ' ']).nth(1).unwrap();
        let value = sample(&text, name, component) as u64;
        let range = count(&before, key)..=count(&after, key);
        assert!(range.contains(&value), "{key}: {value}, {range:?}");
    }
    assert_counts(
        &after,
        &[
            ("SOURCE.r1 EventReceivedCount", 300),
            ("SOURCE.r1 EventAcceptedCount", 200),
            ("CHANNEL.c1 ChannelSize", 200),
            ("SINK.k1 EventDrainSuccessCount", 0),
            ("SINK.k1 ConnectionCreatedCount", 0),
            ("SINK.k1 ChannelReadFail", 0),
        ],
    );
    assert!(count(&after, "SINK.k1 ConnectionFailedCount") >= 2);
    assert_eq!(after["CHANNEL.c1"]["ChannelFillPercentage"], "100.0");
    assert_eq!(sample(&text, "component_healthy", "k1"), 0.0);
    let health = agent.get("/health");
    assert_eq!(health.status(), 503);
    assert!(health.text().contains("sink k1 is failing"));
    assert!(
        health
            .text()
            .contains("channel c1 holds events that no sink")
    );
    assert_eq!(agent.get("/ready").status(), 200);

    let source = format!("type = avro; channels = c1; {}", at("bind", receiver));
    let downstream = [
        ("sources.r1", &*source),
        ("channels.c1", "type = memory; capacity = 1000"),
    ];
    sandbox.write("receiver.conf", configuration(&downstream));
    let _receiver = Process::start(&mut penstock(&sandbox, "agent -f receiver.conf"));
    agent.wait_for_count("SINK.k1 EventDrainSuccessCount", 300);
    wait_for("health", || agent.get("/health").status() == 200);
    assert_eq!(sample(&agent.prometheus(), "component_healthy", "k1"), 1.0);
    assert_counts(
        &agent.json("/metrics"),
        &[("SINK.k1 ConnectionCreatedCount", 1)],
    );
}

#[test]
fn refused_and_unreadable_requests_are_failures_and_are_not_accepted() {
    let (sandbox, [avro, http]) = (Sandbox::new(&[]), [(); 2].map(|()| own_address()));
    let agent = Watched::start(
        &sandbox,
        &configuration(&[
            (
                "sources.r1",
                &format!("type = avro; channels = c1; {}", at("bind", avro)),
            ),
            (
                "sources.r2",
                &format!("type = http; channels = c1; {}", at("bind", http)),
            ),
            (
                "channels.c1",
                "type = memory; capacity = 100; keep-alive = 0",
            ),
        ]),
    );
    let mut wire = Wire::connect(avro, Dialect::Avro);
    assert_eq!(wire.call(&numbered(0..80)).unwrap(), Answer::Ok);
    assert_eq!(wire.call(&numbered(0..30)).unwrap(), Answer::Failed);
    assert_eq!(wire.call(&numbered(0..5)).unwrap(), Answer::Ok);
    let answer = Http::connect(http).send(&request("POST /", "", b"[{\"body\": "));
    assert_eq!(answer.unwrap().status(), 400);
    assert_counts(
        &agent.json("/metrics"),
        &[
            ("SOURCE.r1 EventReceivedCount", 115),
            ("SOURCE.r1 EventAcceptedCount", 85),
            ("SOURCE.r1 AppendBatchReceivedCount", 3),
            ("SOURCE.r1 AppendBatchAcceptedCount", 2),
            ("SOURCE.r1 ChannelWriteFail", 1),
            ("SOURCE.r1 OpenConnectionCount", 1),
            ("SOURCE.r2 EventReadFail", 1),
            ("CHANNEL.c1 ChannelSize", 85),
        ],
    );
    drop(wire);
    let open = || count(&agent.json("/metrics"), "SOURCE.r1 OpenConnectionCount");
    wait_for("the connection's end", || open() == 0);
}

#[test]
fn each_sink_of_a_channel_or_group_has_counts_of_its_own() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("in/a", lines(500));
    let down = format!(
        "type = avro; channel = c1; {}",
        at("hostname", own_address())
    );
    let group = "sinks = k1 k2; processor.type = failover; processor.priority.k1 = 9; \
        processor.priority.k2 = 1";
    let agent = Watched::start(
        &sandbox,
        &configuration(&[
            ("sources.r1", SPOOL),
            ("channels.c1", "type = memory"),
            ("sinks.k1", &down),
            ("sinks.k2", "type = null; channel = c1"),
            ("sinkgroups.g1", group),
        ]),
    );
    agent.wait_for_count("SINK.k2 EventDrainSuccessCount", 500);
    let json = agent.json("/metrics?all");
    assert!(count(&json, "SINK.k1 EventWriteFail") > 0);
    assert_counts(
        &json,
        &[
            ("SINK.k1 EventDrainSuccessCount", 0),
            ("SINK.k2 EventDrainSuccessCount", 500),
            ("SINK.k2 EventWriteFail", 0),
        ],
    );
}

#[test]
fn what_flume_does_not_count_is_exported_but_stays_out_of_its_json() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("in/a", format!("ok\n{}\n", "x".repeat(25)));
    let source = "deserializer.maxLineLength = 20; selector.type = multiplexing; \
        selector.header = none; selector.mapping.x = c1";
    let agent = Watched::start(
        &sandbox,
        &configuration(&[
            ("sources.r1", &format!("{SPOOL}; {source}")),
            (
                "sources.r2",
                "type = stress; channels = c1; size = 90; maxTotalEvents = 4",
            ),
            ("channels.c1", "type = memory; maxEventSize = 50"),
            ("sinks.k1", "type = null; channel = c1"),
        ]),
    );
    agent.wait_for_count("SOURCE.r1 EventAcceptedCount", 3);
    agent.wait_for_count("SOURCE.r2 EventAcceptedCount", 4);
    let text = agent.prometheus();
    for (name, component, value) in [
        ("source_lines_cut_total", "r1", 1.0),
        ("source_unrouted_total", "r1", 3.0),
        ("channel_events", "unrouted", 3.0),
        ("source_dead_letters_total", "r2", 4.0),
        ("channel_events", "dead-letters", 4.0),
        ("channel_damaged_events_total", "dead-letters", 0.0),
    ] {
        assert_eq!(sample(&text, name, component), value, "{name}");
    }
    let all = agent.json("/metrics?all");
    assert_counts(
        &all,
        &[
            ("SOURCE.r1 source_lines_cut_total", 1),
            ("DEAD_LETTERS.dead-letters ChannelSize", 4),
        ],
    );
    let plain = agent.json("/metrics");
    assert!(
        plain
            .as_object()
            .unwrap()
            .keys()
            .eq(["CHANNEL.c1", "SOURCE.r1"])
    );
    assert!(!plain.to_string().contains('_'), "{plain}");
}
