//! Events as Kafka records, and records as events.

use std::borrow::Cow;
use std::ffi::CString;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};

use super::native;
use crate::codec::escapes::{Expander, TIMESTAMP};
use crate::codec::{Collector, Malformed, avro};
use crate::config::{Settings, clip, key, keys};
use crate::event::{EventBatch, EventRef, HeaderMap, Headers};
use crate::ingest::interceptor::Rejection;

const KEY: &str = "key";
const PARTITION: &str = "partition";
const OFFSET: &str = "offset";
/// Ends the name of a header that has the exact bytes of another, which were not UTF-8.
const EXACT: &str = ".base64";

keys! {
    pub(super) PARTITION_KEYS;
    /// The partition for events whose header names none. Without it, the header `key` chooses.
    DEFAULT_PARTITION: Option<i32> = key("defaultPartitionId");
    /// The header that names an event's partition.
    PARTITION_HEADER: Option<String> = key("partitionIdHeader");
}

/// Says why `name` cannot be a topic's.
pub(super) fn check_topic(name: &str) -> Result<(), String> {
    let is_allowed = |c: u8| c.is_ascii_alphanumeric() || b"._-".contains(&c);
    if (1..=249).contains(&name.len())
        && name.bytes().all(is_allowed)
        && !matches!(name, "." | "..")
    {
        return Ok(());
    }
    let start = clip(name, 260);
    Err(format!(
        "{start:?} is not a topic's name, which is 1 to 249 letters, digits, `.`, `_` or `-`"
    ))
}

#[derive(Clone)]
pub(super) enum Topic {
    Fixed(String),
    Escaped(Box<Expander>),
}

/// How events become records.
#[derive(Clone)]
pub(super) struct Encoder {
    topic: Topic,
    /// The header that overrides `topic`.
    pub topic_header: Option<String>,
    pub timestamp_header: Option<String>,
    /// The names of event headers, each with that of the record header that it becomes.
    pub copied_headers: Vec<(String, String)>,
    as_flume_event: bool,
    default_partition: Option<i32>,
    partition_header: Option<String>,
    value: Vec<u8>,
}

pub(super) struct Record<'a> {
    pub topic: &'a str,
    pub partition: Option<i32>,
    pub key: Option<Cow<'a, [u8]>>,
    pub value: &'a [u8],
    pub timestamp: Option<i64>,
    pub headers: Option<OwnedHeaders>,
    pub chosen: Chosen,
}

/// What of a record's destination the event chose. If that does not exist the event is at fault,
/// and otherwise the configuration or the cluster is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Chosen {
    pub topic: bool,
    pub partition: bool,
}

impl Encoder {
    /// Reads [`PARTITION_KEYS`].
    pub fn new(settings: &Settings, topic: Topic, as_flume_event: bool) -> Self {
        Self {
            topic,
            topic_header: None,
            timestamp_header: None,
            copied_headers: Vec::new(),
            as_flume_event,
            default_partition: settings.get(DEFAULT_PARTITION),
            partition_header: settings.get(PARTITION_HEADER),
            value: Vec::new(),
        }
    }

    /// The record, or why the event can never be one. The topic's name is not checked.
    pub fn encode<'a>(&'a mut self, event: EventRef<'a>) -> Result<Record<'a>, String> {
        let header = |name: &Option<String>| event.headers.get(name.as_ref()?);
        let (topic, is_chosen) = match (header(&self.topic_header), &mut self.topic) {
            (Some(named), Topic::Fixed(fixed)) => (named, named != fixed),
            (Some(named), Topic::Escaped(_)) => (named, true),
            (None, Topic::Fixed(fixed)) => (fixed.as_str(), false),
            (None, Topic::Escaped(expander)) => {
                let expanded = expander.expand(event.headers)?;
                (str::from_utf8(expanded).unwrap_or_default(), true)
            }
        };
        let partition = header(&self.partition_header).map(|text| {
            let number = text.parse().ok().filter(|number| *number >= 0);
            number.ok_or_else(|| format!("{text:?} is not a partition's number"))
        });
        let mut headers: Option<OwnedHeaders> = None;
        for (ours, theirs) in &self.copied_headers {
            if let Some(value) = exact_header(event.headers, ours) {
                let header = Header {
                    key: theirs,
                    value: Some(&*value),
                };
                headers = Some(headers.unwrap_or_default().insert(header));
            }
        }
        let value = if self.as_flume_event {
            self.value.clear();
            avro::write_event(event, &mut self.value);
            &self.value
        } else {
            event.body
        };
        Ok(Record {
            topic,
            chosen: Chosen {
                topic: is_chosen,
                partition: partition.is_some(),
            },
            partition: partition.transpose()?.or(self.default_partition),
            key: exact_header(event.headers, KEY),
            value,
            timestamp: header(&self.timestamp_header)
                .and_then(|text| text.parse().ok())
                .filter(|millis| *millis > 0),
            headers,
        })
    }
}

/// Sets a header to bytes. Headers are text, so other bytes also go into a second one.
fn set_exact_header(headers: &mut HeaderMap, name: &str, value: &[u8]) {
    let text = String::from_utf8_lossy(value);
    headers.insert(name, &text);
    if let Cow::Owned(_) = text {
        headers.insert(&format!("{name}{EXACT}"), &BASE64_STANDARD.encode(value));
    }
}

/// The bytes that [`set_exact_header`] was given, unless the header has been changed since.
fn exact_header<'a>(headers: Headers<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    let text = headers.get(name)?;
    let exact = || {
        let encoded = headers.get(&format!("{name}{EXACT}"))?;
        let bytes = BASE64_STANDARD.decode(encoded).ok()?;
        (String::from_utf8_lossy(&bytes) == text).then_some(bytes)
    };
    let is_lossy = text.contains(char::REPLACEMENT_CHARACTER);
    let exact = is_lossy.then(exact).flatten();
    Some(exact.map_or(Cow::Borrowed(text.as_bytes()), Cow::Owned))
}

/// How records become events.
#[derive(Clone, Default)]
pub(super) struct Decoder {
    pub as_flume_event: bool,
    /// Whether events get the headers `timestamp`, `partition` and `offset`.
    pub tells_origin: bool,
    pub topic_header: Option<String>,
    /// The names of event headers, each with that of the record header that it comes from.
    pub copied_headers: Vec<(String, CString)>,
}

impl Decoder {
    /// Adds the record's value as an event's body. `headers` is only room to work in.
    pub fn push(
        &self,
        record: &BorrowedMessage<'_>,
        topic: &str,
        headers: &mut HeaderMap,
        batch: &mut EventBatch,
    ) {
        let mut digits = itoa::Buffer::new();
        headers.assign(Headers::default());
        if self.tells_origin {
            let millis = record.timestamp().to_millis();
            let millis = millis.unwrap_or_else(|| jiff::Timestamp::now().as_millisecond());
            headers.insert(TIMESTAMP, digits.format(millis));
            if let Some(name) = &self.topic_header {
                headers.insert(name, topic);
            }
            headers.insert(PARTITION, digits.format(record.partition()));
            headers.insert(OFFSET, digits.format(record.offset()));
        }
        for (ours, theirs) in &self.copied_headers {
            if let Some(value) = native::last_header(record, theirs) {
                set_exact_header(headers, ours, value);
            }
        }
        if let Some(key) = record.key() {
            set_exact_header(headers, KEY, key);
        }
        batch.use_headers(headers.view());
        batch.push_body(record.payload().unwrap_or_default());
    }

    /// The events in a batch that [`Decoder::push`] made. Where a value should be a Flume event
    /// and is not, it stays as it is and is rejected.
    pub fn finish(&self, records: EventBatch) -> (EventBatch, Vec<(usize, Malformed)>) {
        const EMPTY_EVENT: &[u8] = &[0, 0];
        if !self.as_flume_event {
            return (records, Vec::new());
        }
        let body_bytes = records.iter().map(|record| record.body.len()).sum();
        let mut events = EventBatch::with_capacity(records.len(), body_bytes);
        let (mut collector, mut malformed) = (Collector::new(&mut events), Vec::new());
        for (index, record) in records.iter().enumerate() {
            let mut rest = record.body;
            match avro::read_event(&mut rest, &mut collector) {
                Ok(()) if rest.is_empty() => {}
                Ok(()) => malformed.push((index, Malformed("there are bytes after the event"))),
                Err(problem) => {
                    malformed.push((index, problem));
                    // It only holds the record's place.
                    let _ = avro::read_event(&mut { EMPTY_EVENT }, &mut collector);
                }
            }
        }
        let mut merged = HeaderMap::new();
        let records_with_headers = records.iter().enumerate();
        for (index, record) in records_with_headers.filter(|(_, it)| !it.headers.is_empty()) {
            merged.assign(events.get(index).map(|it| it.headers).unwrap_or_default());
            for (name, value) in record.headers.iter() {
                if !self.is_fallback(name) || merged.view().get_bytes(name).is_none() {
                    merged.insert(name, value);
                }
            }
            events.set_headers(index, merged.view());
        }
        for (index, _) in &malformed {
            if let Some(record) = records.get(*index) {
                events.set_headers(*index, record.headers);
                events.set_body(*index, record.body);
            }
        }
        (events, malformed)
    }

    /// Whether an event's own header of that name beats the record's.
    fn is_fallback(&self, name: &str) -> bool {
        [TIMESTAMP, PARTITION, OFFSET].contains(&name) || self.topic_header.as_deref() == Some(name)
    }
}

/// Why the record at `place` goes to dead letters.
pub(super) fn rejection(index: usize, place: &str, problem: Malformed) -> Rejection {
    let reason = format!("the record at {place} is not in Flume's event format: {problem}");
    Rejection { index, reason }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;

    fn encoder(keys: &str) -> Encoder {
        let topic = Topic::Fixed("logs".into());
        Encoder::new(&Settings::from_text(keys), topic, false)
    }

    #[test]
    fn a_partition_header_beats_the_default_and_must_be_a_number() {
        let mut encoder = encoder("defaultPartitionId = 2 \n partitionIdHeader = p");
        let mut partition = |event: Event| {
            let record = encoder.encode((&event).into())?;
            Ok::<_, String>((record.partition, record.chosen.partition))
        };
        let with = |value| Event::new("").with_header("p", value);
        assert_eq!(partition(Event::new("")), Ok((Some(2), false)));
        assert_eq!(partition(with("7")), Ok((Some(7), true)));
        for bad in ["seven", "-1", "", "99999999999"] {
            assert!(partition(with(bad)).unwrap_err().contains("partition"));
        }
    }

    #[test]
    fn a_binary_key_survives_as_headers_until_it_is_changed() {
        let mut event = Event::new("");
        set_exact_header(&mut event.headers, KEY, b"\xff\x00id");
        assert_eq!(event.headers.get("key.base64"), Some("/wBpZA=="));
        let key = |event: &Event| exact_header(event.headers.view(), KEY).unwrap().to_vec();
        assert_eq!(key(&event), b"\xff\x00id");
        let changed = event.with_header(KEY, "\u{fffd}other");
        assert_eq!(key(&changed), "\u{fffd}other".as_bytes());
    }

    #[test]
    fn flume_events_keep_their_origin_but_take_the_records_key() {
        let inner = Event::new("body")
            .with_header(TIMESTAMP, "1")
            .with_header(KEY, "old");
        let mut datum = Vec::new();
        avro::write_event((&inner).into(), &mut datum);
        let record = |value: &[u8]| {
            Event::new(value)
                .with_header(TIMESTAMP, "2")
                .with_header(OFFSET, "9")
                .with_header(KEY, "new")
        };
        let longer = [&datum[..], b"!"].concat();
        let records = [&b"plain text"[..], &datum, &longer, b""].map(record);
        let decoder = Decoder {
            as_flume_event: true,
            ..Decoder::default()
        };
        let (events, malformed) = decoder.finish(records.iter().collect());
        let mut expected = records.clone();
        expected[1] = inner.with_header(KEY, "new").with_header(OFFSET, "9");
        assert_eq!(
            Vec::from_iter(events.iter().map(|it| it.to_event())),
            expected
        );
        assert_eq!(Vec::from_iter(malformed.iter().map(|it| it.0)), [0, 2, 3]);
    }

    #[test]
    fn topic_names_are_those_that_kafka_allows() {
        assert_eq!(check_topic("flume.Tweets_2-a"), Ok(()));
        for bad in ["", ".", "..", "a b", "a/b", "^a", "ž", &"x".repeat(250)] {
            assert!(check_topic(bad).is_err(), "{bad}");
        }
    }
}
