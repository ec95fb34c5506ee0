//! Records as events.

use std::ffi::CString;

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::{KEY, exact_header};
use crate::codec::escapes::TIMESTAMP;
use crate::codec::{Collector, Malformed, avro};
use crate::connectors::kafka::native;
use crate::event::{EventBatch, HeaderMap, Headers};
use crate::ingest::interceptor::Rejection;

const PARTITION: &str = "partition";
const OFFSET: &str = "offset";

/// How records become events.
#[derive(Clone, Default)]
pub(in crate::connectors::kafka) struct Decoder {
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
                exact_header::set(headers, ours, value);
            }
        }
        if let Some(key) = record.key() {
            exact_header::set(headers, KEY, key);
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
pub(in crate::connectors::kafka) fn rejection(
    index: usize,
    place: &str,
    problem: Malformed,
) -> Rejection {
    let reason = format!("the record at {place} is not in Flume's event format: {problem}");
    Rejection { index, reason }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;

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
}
