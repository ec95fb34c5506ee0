use std::fs::File;

use rdkafka::Message;
use rdkafka::message::Headers;
use serde_json::{Value, json};

use super::{broker, dead_letters, lines, reason, tally, values};
use crate::kafka::{CHANNEL, FILE, SINK, SPOOLDIR, agent, kafka};
use crate::monitoring::rig::{Watched, penstock};
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

/// A sandbox whose file channel `queue` holds the events.
pub fn with_events(events: &[Value]) -> Sandbox {
    let sandbox = Sandbox::new(&[]);
    let text: String = events.iter().map(|event| format!("{event}\n")).collect();
    sandbox.write("events", text);
    let mut put = sandbox.command(PENSTOCK, "put queue --format jsonl");
    put.stdin(File::open(sandbox.path("events")).unwrap());
    Process::start(&mut put).wait().exited(0);
    sandbox
}

pub const QUEUE: &str = "type = file \n dataDirs = queue";

#[test]
#[ignore = "needs Kafka"]
fn headers_choose_topic_partition_key_and_time_and_bad_choices_are_dead_letters() {
    let broker = broker();
    // Or the broker may delete records of 1970 before they are read.
    let for_ever = [("retention.ms", "-1")];
    broker.create_topic("chosen-shop-1970", 3, &for_ever);
    broker.create_topic("chosen-other", 1, &for_ever);
    let event = |body, extra: Value| {
        let mut headers = json!({"app": "shop", "timestamp": "1000000000", "p": "0"});
        let all = headers.as_object_mut().unwrap();
        all.extend(extra.as_object().unwrap().clone());
        json!({"headers": headers, "body": body})
    };
    let sandbox = with_events(&[
        event("full", json!({"p": "2", "key": "ключ", "trace": "t-1"})),
        event("no name", json!({"topic": "../x"})),
        event("no topic", json!({"topic": "chosen-missing"})),
        event("no partition", json!({"p": "3"})),
        event("no number", json!({"p": "first"})),
        event("no time", json!({"timestamp": "noon"})),
        event("moved", json!({"topic": "chosen-other"})),
    ]);
    let keys =
        "kafka.topic = chosen-%{app}-%Y \n partitionIdHeader = p \n timestampHeader = timestamp
                header.trace = X-Trace \n kafka.producer.max.block.ms = 500";
    sandbox.run_until_idle(agent("", QUEUE, &kafka(SINK, &broker.address(), keys)));

    assert_eq!(values(&broker, "chosen-other"), "moved\n");
    let [record] = &broker.records("chosen-shop-1970")[..] else {
        panic!("{}", values(&broker, "chosen-shop-1970"));
    };
    assert_eq!(
        (record.partition(), record.key()),
        (2, Some("ключ".as_bytes()))
    );
    assert_eq!(record.timestamp().to_millis(), Some(1_000_000_000));
    let header = record.headers().unwrap().get(0);
    assert_eq!((header.key, header.value), ("X-Trace", Some(&b"t-1"[..])));
    let letters = dead_letters(&sandbox);
    let expected = [
        "not a topic's name",
        "no such topic",
        "no such partition",
        "partition's number",
        "noon",
    ];
    assert_eq!(letters.len(), expected.len());
    for (letter, expected) in letters.iter().zip(expected) {
        assert!(reason(letter).contains(expected), "{letter}");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_partition_that_was_just_added_gets_its_events() {
    let (broker, sandbox) = (broker(), Sandbox::new(&[]));
    broker.create_topic("widened", 1, &[]);
    let source = format!("{SPOOLDIR} \n basenameHeader = true");
    let keys = "kafka.topic = widened \n partitionIdHeader = basename";
    let sink = kafka(SINK, &broker.address(), keys);
    sandbox.write("agent.conf", agent(&source, FILE, &sink));
    sandbox.write("in/0", lines(0..2));
    sandbox.write("later", lines(2..5));
    let _process = sandbox.start("agent -f agent.conf");
    wait_for("the first partition", || broker.ends("widened") == [2]);
    broker.widen_topic("widened", 2);
    std::fs::rename(sandbox.path("later"), sandbox.path("in/1")).unwrap();
    wait_for("the new partition", || broker.ends("widened") == [2, 3]);
}

/// 999 lines, with one of `bytes` in their middle.
fn with_a_long_line(bytes: usize) -> (Sandbox, String) {
    let sandbox = Sandbox::new(&[]);
    let text = [lines(0..500), "x".repeat(bytes) + "\n", lines(500..999)];
    sandbox.write("in/a.log", text.concat());
    (
        sandbox,
        format!("{SPOOLDIR} \n deserializer.maxLineLength = 9000000"),
    )
}

#[test]
#[ignore = "needs Kafka"]
fn one_oversized_event_among_a_thousand_is_kept_with_its_reason_and_the_rest_arrive() {
    let broker = broker();
    // The client refuses the first, and the broker the others, together with their batches.
    for (topic, bytes, kind) in [
        ("oversized-client", 2_000_000, SINK),
        ("oversized-broker", 300_000, SINK),
        ("oversized-channel", 300_000, CHANNEL),
    ] {
        broker.create_topic(topic, 2, &[("max.message.bytes", "200000")]);
        let (sandbox, source) = with_a_long_line(bytes);
        let writer = kafka(kind, &broker.address(), &format!("kafka.topic = {topic}"));
        sandbox.run_until_idle(match kind {
            SINK => agent(&source, FILE, &writer),
            _ => agent(&source, &(writer + "\n parseAsFlumeEvent = false"), ""),
        });
        assert_eq!(tally(&values(&broker, topic), 999), (0, 0), "{topic}");
        let [letter] = &dead_letters(&sandbox)[..] else {
            panic!("{topic} should have one dead letter");
        };
        assert_eq!(letter["body"].as_str().unwrap().len(), bytes);
        assert!(reason(letter).contains("too large"));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn without_room_for_dead_letters_the_stall_is_named_and_nothing_is_repeated() {
    let broker = broker();
    broker.create_topic("stalled", 1, &[]);
    let (sandbox, source) = with_a_long_line(2_000_000);
    std::fs::rename(sandbox.path("in/a.log"), sandbox.path("later")).unwrap();
    let sink = kafka(SINK, &broker.address(), "kafka.topic = stalled");
    sandbox.write("agent.conf", agent(&source, QUEUE, &sink));
    let args = "agent -f agent.conf --state-dir state --metrics 0";
    let watched = Watched::run(&mut penstock(&sandbox, args));
    let process = &watched.process;
    sandbox.write("state/dead-letters", "a file where a directory should be");
    std::fs::rename(sandbox.path("later"), sandbox.path("in/a.log")).unwrap();
    process.wait_for_log("ERROR sink k1: cannot move an event to dead letters");
    wait_for("the stall in the metrics", || {
        watched.get("/health").text().contains("sink k1 is failing")
    });
    let status = Process::start(&mut penstock(&sandbox, "status")).wait();
    status.says("dead letters").says("too large");
    std::fs::remove_file(sandbox.path("state/dead-letters")).unwrap();
    process.wait_for_log("events moved to dead letters: 1");
    wait_for("the rest", || broker.ends("stalled")[0] >= 999);
    assert_eq!(values(&broker, "stalled"), lines(0..999));
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_that_takes_only_small_batches_gets_every_event_once() {
    let broker = broker();
    broker.create_topic("narrow", 1, &[("max.message.bytes", "20000")]);
    let sandbox = Sandbox::new(&[]);
    sandbox.write("in/a.log", lines(0..20_000));
    let sink = kafka(SINK, &broker.address(), "kafka.topic = narrow");
    let outcome = sandbox.run_until_idle(agent(SPOOLDIR, FILE, &sink));
    outcome.never_says("dead letters");
    assert_eq!(tally(&values(&broker, "narrow"), 20_000), (0, 0));
}
