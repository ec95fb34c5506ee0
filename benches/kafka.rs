//! Into and out of a real Kafka broker on the same machine, beside Flume with the same configuration.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rdkafka::producer::{BaseRecord, Producer};
use tempfile::TempDir;

use crate::flume::Flume;
use crate::job::{TAILDIR, config, tuned_java, unordered_fingerprint, warm_rates};
use crate::kafka_broker::{Broker, finish, send, with_flume_kafka};
use crate::report::{Row, Target::AtLeast};
use crate::support::{self, LINE_BYTES, Samples, Usage, bytes_in, files_in};

const EVENTS: usize = 2_000_000;
const RUNS: usize = 3;
const PARTITIONS: i32 = 3;

const FILE_ROLL: &str = "type = file_roll \n sink.directory = out";

struct Bench {
    broker: Broker,
    dir: TempDir,
    input: PathBuf,
    events: usize,
}

pub fn run() {
    let dir = support::scratch();
    let (input, events) = (dir.path().join("input.log"), support::scaled(EVENTS));
    support::write_lines(&input, events);
    let broker = Broker::start_at_full_speed(&dir.path().join("broker"));
    let bench = Bench {
        broker,
        dir,
        input,
        events,
    };
    let servers = format!("kafka.bootstrap.servers = {}", bench.broker.address());
    let sink =
        format!("type = org.apache.flume.sink.kafka.KafkaSink \n {servers} \n topic = TOPIC");
    let source = format!(
        "type = org.apache.flume.source.kafka.KafkaSource \n {servers} \n topic = TOPIC
         groupId = GROUP \n kafka.consumer.auto.offset.reset = earliest"
    );
    let channel = format!(
        "a1.channels = c
         a1.channels.c.type = org.apache.flume.channel.kafka.KafkaChannel
         a1.channels.c.{servers} \n a1.channels.c.topic = TOPIC \n a1.channels.c.groupId = GROUP\n"
    );
    let with_channel = |list: &str, name: &str, keys: &str, wiring: &str| {
        let keys = keys.lines().chain([wiring]);
        let keys: String = keys
            .map(|it| format!("a1.{list}.{name}.{}\n", it.trim()))
            .collect();
        format!("{channel}a1.{list} = {name}\n{keys}")
    };

    // The first warms the broker's compiler up.
    let bare = (0..=support::runs(RUNS)).map(|run| bench.bare_producer(&format!("bare{run}")));
    let bare: Samples = bare.collect::<Vec<_>>().into_iter().skip(1).collect();
    let to_sink = config(TAILDIR, "file", &[sink]);
    bench
        .write(
            "TAILDIR, file channel, Kafka sink",
            "sink",
            &to_sink,
            Some(10.0),
        )
        .against("a bare producer", &bare, AtLeast(0.8))
        .record();
    let from_source = config(&source, "file", &[FILE_ROLL.into()]);
    bench.read(
        "Kafka source, file channel, `file_roll`",
        "sink0",
        &from_source,
    );

    let to_channel = with_channel("sources", "r1", TAILDIR, "channels = c");
    bench
        .write("TAILDIR, Kafka channel", "channel", &to_channel, None)
        .against("a bare producer", &bare, None)
        .record();
    let from_channel = with_channel("sinks", "k0", FILE_ROLL, "channel = c");
    bench.read("Kafka channel, `file_roll`", "channel0", &from_channel);
}

impl Bench {
    /// The records a second of librdkafka alone, connected, with `acks=all` and the lines already in memory.
    fn bare_producer(&self, topic: &str) -> f64 {
        self.broker.create_topic(topic, PARTITIONS, &[]);
        let lines = fs::read(&self.input).unwrap();
        support::settle();
        let producer = self.broker.producer();
        let patience = Duration::from_secs(60);
        (producer.client().fetch_metadata(Some(topic), patience)).unwrap();
        let start = Instant::now();
        for line in lines.chunks(LINE_BYTES) {
            send(
                &producer,
                BaseRecord::to(topic).payload(&line[..LINE_BYTES - 1]),
            );
        }
        finish(&producer);
        let rate = self.events as f64 / start.elapsed().as_secs_f64();
        self.broker.delete_topic(topic);
        rate
    }

    /// Fills the topics `NAME0`, `NAME1` and so on with the input, and keeps the first.
    fn write(&self, work: &str, name: &str, config: &str, least: Option<f64>) -> Row {
        let records = |topic: &str| self.broker.ends(topic).iter().sum::<i64>() as usize;
        let run = |run: usize| {
            let topic = format!("{name}{run}");
            self.broker.create_topic(&topic, PARTITIONS, &[]);
            let usage = run_penstock(self.site().path(), &config.replace("TOPIC", &topic));
            assert_eq!(records(&topic), self.events);
            if run > 0 {
                self.broker.delete_topic(&topic);
            }
            usage
        };
        let runs: Vec<_> = (0..support::runs(RUNS)).map(run).collect();
        let topic = format!("{name}-flume");
        self.broker.create_topic(&topic, PARTITIONS, &[]);
        let ends = self.broker.watch(&topic);
        let sent = |_: &Path| ends().iter().sum::<i64>() as usize;
        let (flume, usage) = self.run_flume(&config.replace("TOPIC", &topic), sent);
        self.row(work, &runs)
            .against("Flume", &flume, least.map(AtLeast))
            .peer_usage(&[usage])
    }

    /// Empties a topic that [`Bench::write`] has filled, which also checks what that wrote.
    fn read(&self, work: &str, topic: &str, config: &str) {
        let config = |group: &str| {
            let config = config.replace("TOPIC", topic);
            config.replace("GROUP", &format!("{topic}-{group}"))
        };
        let expected = unordered_fingerprint(std::slice::from_ref(&self.input));
        let run = |run: usize| {
            let site = self.site();
            let usage = run_penstock(site.path(), &config(&run.to_string()));
            let output = files_in(&site.path().join("out"));
            assert_eq!(unordered_fingerprint(&output), expected);
            usage
        };
        let runs: Vec<_> = (0..support::runs(RUNS)).map(run).collect();
        let written = |site: &Path| bytes_in(&files_in(&site.join("out"))) as usize / LINE_BYTES;
        let (flume, usage) = self.run_flume(&config("flume"), written);
        self.row(work, &runs)
            .against("Flume", &flume, None)
            .peer_usage(&[usage])
            .record();
    }

    fn row(&self, work: &str, runs: &[Usage]) -> Row {
        let rates = Samples::of(runs, |run| self.events as f64 / run.seconds);
        Row::new(work, "events/s", &rates).usage(runs)
    }

    fn site(&self) -> TempDir {
        let site = TempDir::new_in(&self.dir).unwrap();
        for name in ["in", "out"] {
            fs::create_dir(site.path().join(name)).unwrap();
        }
        fs::hard_link(&self.input, site.path().join("in/input.log")).unwrap();
        support::settle();
        site
    }

    /// Flume gets large batches. A component ignores the keys of other types.
    fn run_flume(&self, config: &str, events_done: impl Fn(&Path) -> usize) -> (Samples, Usage) {
        let batches = "a1.sources.r1.batchSize = 1000 \n a1.sinks.k0.sink.batchSize = 1000
                       a1.sinks.k0.flumeBatchSize = 1000\n";
        let site = self.site();
        let mut java = with_flume_kafka(&tuned_java());
        java.current_dir(&site);
        let mut flume = Flume::start_with(java, site.path(), &format!("{config}{batches}"));
        let done = || events_done(site.path());
        flume.wait_until("its first output", || done() > 0);
        Usage::during(&[flume.process()], || warm_rates(self.events, done))
    }
}

/// From launch to exit, which includes connecting and joining the group.
fn run_penstock(dir: &Path, config: &str) -> Usage {
    fs::write(dir.join("agent.conf"), config).unwrap();
    support::measure(&mut support::penstock(
        dir,
        "agent -f agent.conf --until-idle",
    ))
}
