//! Events as records: their topic, partition, key and value.

use std::borrow::Cow;

use rdkafka::message::{Header, OwnedHeaders};

use super::{KEY, exact_header};
use crate::codec::avro;
use crate::codec::escapes::Expander;
use crate::config::{Settings, clip, key, keys};
use crate::event::EventRef;

keys! {
    pub(in crate::connectors::kafka) PARTITION_KEYS;
    /// The partition for events whose header names none. Without it, the header `key` chooses.
    DEFAULT_PARTITION: Option<i32> = key("defaultPartitionId");
    /// The header that names an event's partition.
    PARTITION_HEADER: Option<String> = key("partitionIdHeader");
}

/// Says why `name` cannot be a topic's.
pub(in crate::connectors::kafka) fn check_topic(name: &str) -> Result<(), String> {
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
pub(in crate::connectors::kafka) enum Topic {
    Fixed(String),
    Escaped(Box<Expander>),
}

/// How events become records.
#[derive(Clone)]
pub(in crate::connectors::kafka) struct Encoder {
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

pub(in crate::connectors::kafka) struct Record<'a> {
    pub topic: &'a str,
    pub partition: Option<i32>,
    pub key: Option<Cow<'a, [u8]>>,
    pub value: &'a [u8],
    pub timestamp: Option<i64>,
    pub headers: Option<OwnedHeaders>,
    pub chosen: Chosen,
}

impl Record<'_> {
    /// Whether any partition will do.
    pub fn may_go_anywhere(&self) -> bool {
        self.partition.is_none() && self.key.is_none()
    }
}

/// What of a record's destination the event chose. If that does not exist the event is at fault,
/// and otherwise the configuration or the cluster is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::connectors::kafka) struct Chosen {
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
            if let Some(value) = exact_header::get(event.headers, ours) {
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
            key: exact_header::get(event.headers, KEY),
            value,
            timestamp: header(&self.timestamp_header)
                .and_then(|text| text.parse().ok())
                .filter(|millis| *millis > 0),
            headers,
        })
    }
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
    fn topic_names_are_those_that_kafka_allows() {
        assert_eq!(check_topic("flume.Tweets_2-a"), Ok(()));
        for bad in ["", ".", "..", "a b", "a/b", "^a", "ž", &"x".repeat(250)] {
            assert!(check_topic(bad).is_err(), "{bad}");
        }
    }
}
