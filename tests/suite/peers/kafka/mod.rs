//! Kafka's components against a real broker.

mod cluster;
mod faults;
mod flume;
mod lifecycle;
mod security;
mod sink;
mod source;

use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rdkafka::Message;
use serde_json::Value;
use tempfile::TempDir;

use super::kafka_broker::Broker;
use crate::support::Sandbox;

const EARLIEST: &str = "kafka.consumer.auto.offset.reset = earliest";
const QUICK_TAKEOVER: &str = "kafka.consumer.session.timeout.ms = 3000
                              kafka.consumer.heartbeat.interval.ms = 200";
const JSON_ROLL: &str = "type = file_roll \n sink.directory = out \n sink.serializer = jsonl";

struct Shared {
    broker: Broker,
    _dir: TempDir,
}

impl Deref for Shared {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}

/// The broker of the tests that run at the same time. The last of them stops it.
fn broker() -> Arc<Shared> {
    static RUNNING: Mutex<Weak<Shared>> = Mutex::new(Weak::new());
    let mut running = RUNNING.lock();
    running.upgrade().unwrap_or_else(|| {
        let _dir = TempDir::new().unwrap();
        let broker = Broker::start(_dir.path());
        let shared = Arc::new(Shared { broker, _dir });
        *running = Arc::downgrade(&shared);
        shared
    })
}

fn numbered(numbers: Range<usize>) -> impl Iterator<Item = String> {
    numbers.map(|number| format!("{number:07} {:.<92}", ""))
}

fn lines(numbers: Range<usize>) -> String {
    numbered(numbers).map(|line| line + "\n").collect()
}

/// The values in a topic, as lines.
fn values(broker: &Broker, topic: &str) -> String {
    let records = broker.records(topic);
    let text = records.iter().map(|it| it.payload_view::<str>().unwrap());
    text.map(|value| format!("{}\n", value.unwrap())).collect()
}

/// How many of the first `total` numbered lines are missing from `output`, and how many repeated.
fn tally(output: &str, total: usize) -> (usize, usize) {
    let mut counts: HashMap<_, _> = numbered(0..total).map(|line| (line, 0usize)).collect();
    for line in output.lines() {
        // A kill may tear the line that was being written.
        counts
            .get_mut(line)
            .into_iter()
            .for_each(|count| *count += 1);
    }
    let lost = counts.values().filter(|count| **count == 0).count();
    (lost, counts.values().map(|it| it.saturating_sub(1)).sum())
}

fn parse(jsonl: &str) -> Vec<Value> {
    let events = jsonl.lines().map(serde_json::from_str);
    events.collect::<Result<_, _>>().unwrap()
}

fn dead_letters(sandbox: &Sandbox) -> Vec<Value> {
    let taken = sandbox.run("take home/.penstock/a1/dead-letters --format jsonl");
    parse(&taken.exited(0).stdout)
}

fn reason(letter: &Value) -> &str {
    letter["headers"]["penstock.reason"].as_str().unwrap()
}
