//! The few calls of librdkafka that the `rdkafka` crate does not wrap, or wraps with a panic.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{BaseProducer, Producer, ProducerContext};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

use crate::channel::Signal;

/// A client that raises a signal when it has something to be polled for.
pub(super) struct Watched<Client> {
    client: Client,
    /// Our own reference to the queue that polling serves.
    queue: *mut c::rd_kafka_queue_t,
    /// Keeps alive what the callback points to.
    _signal: Arc<Signal>,
}

impl<Context: ProducerContext> Watched<BaseProducer<Context>> {
    pub fn producer(client: BaseProducer<Context>, signal: &Arc<Signal>) -> Option<Self> {
        // SAFETY: the pointer is that of a live client.
        let queue = unsafe { c::rd_kafka_queue_get_main(client.client().native_ptr()) };
        Self::new(client, queue, signal)
    }
}

impl<Context: ConsumerContext> Watched<BaseConsumer<Context>> {
    /// `None` if it has no group.
    pub fn consumer(client: BaseConsumer<Context>, signal: &Arc<Signal>) -> Option<Self> {
        // SAFETY: the pointer is that of a live client.
        let queue = unsafe { c::rd_kafka_queue_get_consumer(client.client().native_ptr()) };
        Self::new(client, queue, signal)
    }

    /// The first and the next offset of a partition, as of its last fetch. It asks no broker.
    pub fn known_bounds(&self, topic: &str, partition: i32) -> Option<(u64, u64)> {
        let (topic, mut low, mut high) = (CString::new(topic).ok()?, -1, -1);
        let client = self.client.client().native_ptr();
        // SAFETY: every pointer is to something that outlives the call.
        let result = unsafe {
            c::rd_kafka_get_watermark_offsets(
                client,
                topic.as_ptr(),
                partition,
                &mut low,
                &mut high,
            )
        };
        let high = high.try_into().ok().filter(|_| result == NO_ERROR)?;
        Some((low.try_into().unwrap_or(0), high))
    }

    /// The ids of those `topics` that exist and have one, which they do since Kafka 2.8.
    /// `None` if no broker answers in time.
    pub fn topic_ids<'a>(
        &self,
        topics: impl IntoIterator<Item = &'a str>,
        timeout: Duration,
    ) -> Option<BTreeMap<String, u128>> {
        let names = topics.into_iter().map(|name| CString::new(name).ok());
        let names: Vec<_> = names.collect::<Option<_>>()?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let millis = timeout.as_millis().try_into().unwrap_or(c_int::MAX);
        let client = self.client.client().native_ptr();
        let operation = c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let mut complaint = [0; 128];
        // SAFETY: the request copies its topics and options, and counts its reference to the
        // queue. Each thing made here is destroyed once, after its last use.
        unsafe {
            let topics =
                c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            let options = c::rd_kafka_AdminOptions_new(client, operation);
            let (text, room) = (complaint.as_mut_ptr(), complaint.len());
            c::rd_kafka_AdminOptions_set_request_timeout(options, millis, text, room);
            let queue = c::rd_kafka_queue_new(client);
            c::rd_kafka_DescribeTopics(client, topics, options, queue);
            c::rd_kafka_AdminOptions_destroy(options);
            c::rd_kafka_TopicCollection_destroy(topics);
            let answer = c::rd_kafka_queue_poll(queue, millis);
            let mut ids = None;
            if !answer.is_null() {
                ids = (c::rd_kafka_event_error(answer) == NO_ERROR).then(|| ids_in(answer));
                c::rd_kafka_event_destroy(answer);
            }
            c::rd_kafka_queue_destroy(queue);
            ids
        }
    }
}

/// # Safety
///
/// `answer` must be the live result of a `DescribeTopics` that succeeded.
unsafe fn ids_in(answer: *mut c::rd_kafka_event_t) -> BTreeMap<String, u128> {
    let (mut ids, mut count) = (BTreeMap::new(), 0);
    // SAFETY: the `count` descriptions, with their names and ids, belong to the answer.
    unsafe {
        let result = c::rd_kafka_event_DescribeTopics_result(answer);
        let topics = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        for topic in (0..count).map(|index| *topics.add(index)) {
            let id = c::rd_kafka_TopicDescription_topic_id(topic);
            let high = c::rd_kafka_Uuid_most_significant_bits(id) as u64;
            let low = c::rd_kafka_Uuid_least_significant_bits(id) as u64;
            let id = u128::from(high) << 64 | u128::from(low);
            if id != 0 && c::rd_kafka_TopicDescription_error(topic).is_null() {
                let name = CStr::from_ptr(c::rd_kafka_TopicDescription_name(topic));
                ids.insert(name.to_string_lossy().into(), id);
            }
        }
    }
    ids
}

impl<Client> Watched<Client> {
    fn new(client: Client, queue: *mut c::rd_kafka_queue_t, signal: &Arc<Signal>) -> Option<Self> {
        unsafe extern "C" fn raise(_: *mut c::rd_kafka_t, signal: *mut c_void) {
            // SAFETY: `Watched` holds the signal until it has turned this callback off.
            unsafe { &*signal.cast::<Signal>() }.raise();
        }
        if queue.is_null() {
            return None;
        }
        let target = Arc::as_ptr(signal).cast_mut().cast();
        // SAFETY: the queue is live, and the callback calls nothing of librdkafka's.
        unsafe { c::rd_kafka_queue_cb_event_enable(queue, Some(raise), target) };
        Some(Self {
            client,
            queue,
            _signal: Arc::clone(signal),
        })
    }

    /// Whether polling has anything to do. The signal is only raised when that becomes so.
    pub fn has_events(&self) -> bool {
        // SAFETY: the queue is live until `drop`.
        unsafe { c::rd_kafka_queue_length(self.queue) > 0 }
    }
}

impl<Client> Deref for Watched<Client> {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl<Client> Drop for Watched<Client> {
    fn drop(&mut self) {
        // SAFETY: the client is dropped only after this. The callback runs under the queue's lock,
        // which turning it off takes, so none is under way afterwards.
        unsafe {
            c::rd_kafka_queue_cb_event_enable(self.queue, None, ptr::null_mut());
            c::rd_kafka_queue_destroy(self.queue);
        }
    }
}

/// The value of a record's last header of that name. The crate's own way to it panics if any
/// header's name is not UTF-8.
pub(super) fn last_header<'a>(record: &'a BorrowedMessage<'_>, name: &CStr) -> Option<&'a [u8]> {
    let (mut headers, mut value, mut len) = (ptr::null_mut(), ptr::null(), 0);
    // SAFETY: the headers and their values belong to the record, which the result borrows.
    unsafe {
        let is_found = c::rd_kafka_message_headers(record.ptr(), &mut headers) == NO_ERROR
            && c::rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut len)
                == NO_ERROR;
        (is_found && !value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), len))
    }
}
