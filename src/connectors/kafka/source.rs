//! The Kafka source.
//!
//! Each read epoch of a partition is a stream of the writer, so the channels' cursors say which
//! records they have. The group's offsets follow once a crash can no longer lose those.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;

use super::background::Reporter;
use super::client::{CONSUMER_KEYS, ClientSettings, KEY_KEYS, List, Reset, SERVER_KEYS, Side};
use super::consumer::{self, Chunk, Consumer, Partition, ReadEpoch, Topics};
use super::record::{Decoder, check_topic};
use crate::channel::record;
use crate::component::Activity;
use crate::component::Need;
use crate::config::{Component, Family, Settings, key, keys};
use crate::flume::java_regex::Pattern;
use crate::ingest::source::{BACKOFF_KEYS, BATCHES_PER_POLL, Source, SourcePlan};
use crate::ingest::{BatchId, ChannelWriter, Position, SourceRange, StreamId};

keys! {
    KEYS;
    /// The topics to read.
    TOPICS: Option<List> = key("kafka.topics").old(&["topic"]);
    /// A Java pattern for the whole names of the topics to read. It beats `kafka.topics`.
    TOPIC_PATTERN: Option<String> = key("kafka.topics.regex");
    /// The most events in one transaction.
    BATCH_SIZE: usize = key("batchSize").default("1000").at_least(1);
    /// Whether a record holds a whole event in Flume's Avro format, rather than a body.
    pub(super) AS_FLUME_EVENT: bool = key("useFlumeEventFormat").default("false");
    /// Whether events get a header with their record's topic.
    SET_TOPIC_HEADER: bool = key("setTopicHeader").default("true");
    /// That header.
    TOPIC_HEADER: String = key("topicHeader").default("topic");
    /// The record header that is copied to the event's header `NAME`.
    COPIED_HEADERS: Family<String> = key("header.<NAME>");
    /// Records are put as soon as they arrive.
    _BATCH_DURATION: () = key("batchDurationMillis");
}

pub(crate) const SOURCE: Component<SourcePlan> = Component {
    alias: "kafka",
    classes: &["org.apache.flume.source.kafka.KafkaSource"],
    help: "Reads [Kafka](kafka.md) topics as a member of a consumer group.",
    keys: &[SERVER_KEYS, KEYS, KEY_KEYS, CONSUMER_KEYS, BACKOFF_KEYS],
    configure,
};

/// The most records in a chunk, whatever `batchSize` says.
const LARGEST_BATCH: usize = 100_000;
/// How long stopping waits for a memory channel to deliver, before it commits what is safe.
const STOP_LIMIT: Duration = Duration::from_millis(2500);

fn configure(settings: &Settings) -> Option<SourcePlan> {
    settings.needs(Need::Preflight);
    let client = ClientSettings::configure(settings, Side::Consumer(Reset::Latest), None);
    let copied = settings.members(COPIED_HEADERS).into_iter();
    let decoder = Decoder {
        as_flume_event: settings.get(AS_FLUME_EVENT),
        tells_origin: true,
        topic_header: topic_header(settings),
        copied_headers: copied
            .filter_map(|(ours, theirs)| Some((ours, CString::new(theirs).ok()?)))
            .collect(),
    };
    let options = consumer::Options {
        client,
        decoder,
        batch_size: settings.get(BATCH_SIZE).min(LARGEST_BATCH),
        counters: settings.counters().clone(),
        topics: topics(settings)?,
    };
    let reporter = Reporter::new(&format!("source {}", settings.name()));
    Some(SourcePlan::new(move |_| {
        options.client.load()?;
        Ok(Box::new(KafkaSource {
            options: options.clone(),
            reporter: Arc::clone(&reporter),
            consumer: None,
            streams: BTreeMap::new(),
            unsecured: VecDeque::new(),
            stopping_since: None,
        }))
    }))
}

pub(super) fn topic_header(settings: &Settings) -> Option<String> {
    let name = settings.get(TOPIC_HEADER);
    settings.get(SET_TOPIC_HEADER).then_some(name)
}

pub(super) fn topics(settings: &Settings) -> Option<Topics> {
    if settings.is_set(TOPIC_PATTERN) {
        return settings
            .parse(TOPIC_PATTERN, Pattern::whole)
            .map(Topics::Matching);
    }
    let Some(List(names)) = settings.get(TOPICS) else {
        settings.error(TOPICS, "no topic is named", "set it, or kafka.topics.regex");
        return None;
    };
    if let Err(problem) = names.iter().try_for_each(|name| check_topic(name)) {
        settings.error(TOPICS, problem, "correct it, or use kafka.topics.regex");
    }
    Some(Topics::Listed(names))
}

struct KafkaSource {
    options: consumer::Options,
    reporter: Arc<Reporter>,
    consumer: Option<Consumer>,
    /// The id of each partition's latest epoch, and its stream.
    streams: BTreeMap<Partition, (u64, StreamId)>,
    /// Batches that a crash could still lose, each with the offset after it.
    unsecured: VecDeque<(BatchId, ReadEpoch, u64)>,
    stopping_since: Option<Instant>,
}

impl KafkaSource {
    fn start(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Consumer> {
        let mut resumed = Vec::new();
        for resume in writer.take_resumed() {
            match record::deserialize::<(String, ReadEpoch)>(&resume.from.state) {
                Some((group, epoch))
                    if group == self.options.client.group
                        && self.options.topics.includes(&epoch.partition.topic)
                        && !self.streams.contains_key(&epoch.partition) =>
                {
                    let stream = (epoch.id, resume.stream);
                    self.streams.insert(epoch.partition.clone(), stream);
                    // Before a reload, more may have reached a memory channel than it has delivered.
                    let end = resume.from.offset;
                    let secured = writer.mark(resume.stream).map_or(end, |it| it.offset);
                    let inherited = writer.inherited().map(|it| (it, epoch.clone(), end));
                    self.unsecured.extend(inherited);
                    resumed.push((epoch, secured..end));
                }
                _ => writer.forget(resume.stream),
            }
        }
        let mut options = self.options.clone();
        options.batch_size = options.batch_size.min(writer.max_batch_events());
        Ok(Consumer::start(options, &self.reporter, resumed)?)
    }

    fn send(&mut self, chunk: Chunk, writer: &mut ChannelWriter) -> anyhow::Result<()> {
        let state = record::serialize(&(&self.options.client.group, &chunk.epoch));
        let stream = match self.streams.get(&chunk.epoch.partition) {
            Some(&(id, stream)) if id == chunk.epoch.id => stream,
            earlier => {
                if let Some(&(_, stream)) = earlier {
                    writer.forget(stream);
                }
                let stream = writer.open_stream(Position {
                    offset: chunk.start,
                    state: state.clone(),
                });
                let partition = chunk.epoch.partition.clone();
                self.streams.insert(partition, (chunk.epoch.id, stream));
                stream
            }
        };
        let offset = chunk.end();
        let range = SourceRange {
            stream,
            event_ends: &chunk.ends,
            end: Position { offset, state },
        };
        let batch = writer.send_but(chunk.events, chunk.rejections, Some(range))?;
        self.unsecured.push_back((batch, chunk.epoch, offset));
        Ok(())
    }

    fn report_secured(&mut self, writer: &ChannelWriter) {
        while let Some(consumer) = &self.consumer
            && let Some((_, epoch, end)) = self
                .unsecured
                .pop_front_if(|(batch, ..)| writer.is_secured(*batch))
        {
            consumer.done(&epoch, end);
        }
    }
}

impl Source for KafkaSource {
    fn poll(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        self.report_secured(writer);
        for _ in 0..BATCHES_PER_POLL {
            let consumer = match &self.consumer {
                Some(consumer) => consumer,
                None => {
                    let consumer = self.start(writer)?;
                    self.consumer.insert(consumer)
                }
            };
            self.options.counters.set_failure(consumer.partial_outage());
            if !writer.is_ready() {
                return Ok(Activity::Waiting(None));
            }
            match (consumer.next(Some(writer.waker())), consumer.outage()) {
                (Some(chunk), _) => self.send(chunk, writer)?,
                (None, Some(outage)) => bail!(outage),
                (None, None) if consumer.backlog(&[]) == Some(0) => {
                    return Ok(Activity::Idle(None));
                }
                (None, None) => return Ok(Activity::Waiting(None)),
            }
        }
        Ok(Activity::Busy)
    }

    fn stop(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        self.report_secured(writer);
        let waited = self
            .stopping_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        if !self.unsecured.is_empty() && waited < STOP_LIMIT {
            return Ok(Activity::Waiting(Some(STOP_LIMIT - waited)));
        }
        self.consumer = None;
        Ok(Activity::Idle(None))
    }
}
