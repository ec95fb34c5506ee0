//! What became of the records that were sent.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};

use crate::connectors::kafka::background::Reporter;
use crate::connectors::kafka::errors::code_of;
use crate::connectors::kafka::record::Chosen;

const RECORD_OVERHEAD_BYTES: usize = 10;

/// The delivery reports that polling has brought.
#[derive(Default)]
pub(super) struct Reports {
    /// The numbers of the acknowledged records.
    pub delivered: Vec<Range<usize>>,
    pub failed: Vec<Failure>,
    /// For each partition number, the offset after its last acknowledged record, or 0.
    pub ends: Vec<u64>,
}

pub(super) struct Failure {
    pub number: usize,
    pub code: Code,
    pub topic: String,
    /// Negative if none was chosen.
    pub partition: i32,
    /// About what it adds to a record batch.
    pub bytes: usize,
    /// Whether the client refused to queue it, so that no other record has a part in that.
    pub is_from_client: bool,
}

impl Failure {
    pub fn is_about_size(&self) -> bool {
        matches!(
            self.code,
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge
        )
    }
}

pub(super) struct Listener {
    pub reporter: Arc<Reporter>,
    pub reports: Mutex<Reports>,
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, _: &str, line: &str) {
        self.reporter.log(level, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.reporter.error(&error, reason);
    }
}

impl ProducerContext for Listener {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let mut reports = self.reports.lock();
        let record = match result {
            Ok(record) => record,
            Err((error, record)) => {
                return reports.failed.push(Failure {
                    number,
                    code: code_of(error),
                    topic: record.topic().into(),
                    partition: record.partition(),
                    bytes: record.key_len() + record.payload_len() + RECORD_OVERHEAD_BYTES,
                    is_from_client: false,
                });
            }
        };
        match reports.delivered.last_mut() {
            Some(last) if last.end == number => last.end += 1,
            _ => reports.delivered.push(number..number + 1),
        }
        if let (Ok(partition), Ok(end)) = (
            record.partition().try_into(),
            (record.offset() + 1).try_into(),
        ) {
            raise_end(&mut reports.ends, partition, end);
        }
    }
}

pub(super) fn raise_end(ends: &mut Vec<u64>, partition: usize, end: u64) {
    if ends.len() <= partition {
        ends.resize(partition + 1, 0);
    }
    ends[partition] = ends[partition].max(end);
}

/// What an error says about a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// It cannot be delivered. If no other record can either, the driver takes that for an outage.
    Record,
    /// The same, if the topic or partition that it chose is really not there.
    Route,
    /// It or another of its batch can never be delivered, or the batch was too large.
    Batch,
    /// Nothing: outages end, and permissions are granted.
    Cluster,
}

pub(super) fn cause_of(code: Code, chosen: Chosen) -> Cause {
    match code {
        Code::MessageSizeTooLarge
        | Code::MessageBatchTooLarge
        | Code::InvalidRecord
        | Code::InvalidTimestamp => Cause::Batch,
        // With ACLs, a broker does not tell whether a topic that is not permitted exists.
        Code::InvalidTopic | Code::TopicAuthorizationFailed if chosen.topic => Cause::Record,
        Code::UnknownTopic | Code::UnknownTopicOrPartition if chosen.topic => Cause::Route,
        Code::UnknownPartition if chosen.topic || chosen.partition => Cause::Route,
        _ => Cause::Cluster,
    }
}

pub(super) fn explain(code: Code, topic: &str) -> String {
    let why = match code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            "it is too large for `max.request.size` or the topic's `max.message.bytes`".into()
        }
        Code::UnknownTopic | Code::UnknownTopicOrPartition => "there is no such topic".into(),
        Code::UnknownPartition => "the topic has no such partition".into(),
        Code::TopicAuthorizationFailed => {
            "the ACLs do not allow writing to it, or it does not exist".into()
        }
        Code::InvalidRecord => {
            "it is not valid there, as one without a key is in a compacted topic".into()
        }
        code => code.to_string(),
    };
    format!("Kafka refuses a record for the topic {topic}: {why}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_event_chose_can_make_it_a_dead_letter() {
        let chosen = |topic, partition| Chosen { topic, partition };
        for (code, chosen, expected) in [
            (Code::InvalidTopic, chosen(true, false), Cause::Record),
            (Code::UnknownTopic, chosen(true, false), Cause::Route),
            (Code::UnknownTopic, chosen(false, true), Cause::Cluster),
            (Code::UnknownPartition, chosen(false, true), Cause::Route),
            (Code::UnknownPartition, chosen(false, false), Cause::Cluster),
            (
                Code::TopicAuthorizationFailed,
                chosen(true, false),
                Cause::Record,
            ),
            (
                Code::TopicAuthorizationFailed,
                chosen(false, true),
                Cause::Cluster,
            ),
            (Code::NotEnoughReplicas, chosen(true, true), Cause::Cluster),
            (
                Code::MessageSizeTooLarge,
                chosen(false, false),
                Cause::Batch,
            ),
        ] {
            assert_eq!(cause_of(code, chosen), expected, "{code}");
        }
    }
}
